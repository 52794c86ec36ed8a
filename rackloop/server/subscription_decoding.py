"""From other tools' messages to samples that the store takes."""

import logging
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rackloop.collectors.wire import dcdb
from rackloop.collectors.wire.dcdb_notices import Metadata
from rackloop.collectors.wire.examon import ExamonDecoder
from rackloop.collectors.wire.line_messages import LineDecoder
from rackloop.collectors.wire.messages import Decoded, Decoder, Memo, Message, Name, refuse
from rackloop.collectors.wire.templates import Naming
from rackloop.collectors.wire.topic_filters import OWN_PREFIX, without_overlap
from rackloop.core.arrays import Ids
from rackloop.core.counters import Counters
from rackloop.core.errors import TooLarge
from rackloop.core.keys import Keys
from rackloop.core.receipt import Receipt, Refusal
from rackloop.core.samples import Admitted, Samples, events_of
from rackloop.core.series import TEXT, format_series, key_labels
from rackloop.server.subscription_config import SubscriptionConfig
from rackloop.storage.admission import admit
from rackloop.storage.catalogue import Catalogue

log = logging.getLogger(__name__)

BROKER_DROPS = "$SYS/broker/publish/messages/dropped"  # mosquitto's count, over all its clients
# Each holds more than the sensors that may have metadata, or every round of theirs would miss it.
_REMEMBERED_SERIES = 3_000_000
_ROUTES_BYTES = 512 << 20


def filters_of(configs: Sequence[SubscriptionConfig]) -> list[str]:
    special = dcdb.SPECIAL if any(config.format == "dcdb" for config in configs) else ()
    return without_overlap([*(each.topic for each in configs), *(f"{each}#" for each in special)])


class _DropCount:
    latest: int | None = None

    def decode(self, messages: list[Message], now_ns: int, faults: Receipt) -> Iterator[Decoded]:
        self.latest = int(messages[-1][1])
        return iter(())


class Router:
    """Gives each message to the decoder of its subscription. For one thread."""

    def __init__(
        self,
        configs: Sequence[SubscriptionConfig],
        described: Iterable[Metadata],
        counters: Counters,
    ) -> None:
        self._counters = counters
        self._naming = naming = Naming(config.rule() for config in configs)
        self.dcdb, examon = dcdb.DcdbDecoder(naming, described), ExamonDecoder(naming)
        self.drops = _DropCount()
        self._formats: dict[Decoder | None, str] = {None: "ignored", self.drops: "broker"}
        self._decoders: list[Decoder] = []  # one for each rule
        for config in configs:
            shared: dict[str, Decoder] = {"dcdb": self.dcdb, "examon": examon}
            decoder = shared.get(config.format) or LineDecoder(naming, config.precision)
            self._decoders.append(decoder)
            self._formats[decoder] = config.format
        self._special: Decoder | None = self.dcdb if self.dcdb in self._formats else None
        self._routes = Memo(self._route, _ROUTES_BYTES)
        self._bug = ""

    def decode(
        self, messages: list[Message], now_ns: int, faults: Receipt, retained: bool = False
    ) -> Iterator[Decoded]:
        groups: dict[Decoder | None, list[Message]] = {decoder: [] for decoder in self._formats}
        routes = self._routes
        for message in messages:
            topic, payload = message
            if not payload:  # it only clears a retained one
                decoder = None
            elif (decoder := routes.get(topic)) is None:
                # A sensor's notices are too rare to be worth a place.
                decoder = self._special if topic.startswith(dcdb.SPECIAL_BYTES) else routes[topic]
            groups[decoder].append(message)
        for decoder, group in groups.items():
            name = "rackloop_subscription_messages_total"
            self._counters.add(name, len(group), format=self._formats[decoder])
            if decoder and group:
                for decoded in self._decode(decoder, group, now_ns, faults):
                    are_notices = decoder is self.dcdb and decoded.texts  # of any age
                    if retained and not are_notices:
                        yield _without_unstamped(decoded, now_ns, faults)
                    else:
                        yield decoded._replace(samples=_kept_apart(decoded, now_ns))

    def _route(self, spelt: bytes) -> Decoder | None:
        topic = spelt.decode(errors="replace")
        if topic == BROKER_DROPS:
            return self.drops
        rule = None if topic.startswith(OWN_PREFIX) else self._naming.rule_of(topic)
        return self._decoders[self._naming.rules.index(rule)] if rule else None

    def _decode(
        self, decoder: Decoder, messages: list[Message], now_ns: int, faults: Receipt
    ) -> Iterator[Decoded]:
        """A message that meets a bug or a limit must not come back for ever, nor cost others."""
        try:
            yield from decoder.decode(messages, now_ns, faults)
        except Exception as error:
            fault = "internal", "an internal error"
            if isinstance(error, TooLarge):
                fault = "too_large", str(error)
            elif repr(error) != self._bug:
                log.exception("cannot decode MQTT messages")
                self._bug = repr(error)
            if not (half := len(messages) // 2):
                return refuse(faults, messages[0], *fault)
            yield from self._decode(decoder, messages[:half], now_ns, faults)
            yield from self._decode(decoder, messages[half:], now_ns, faults)


def _without_unstamped(decoded: Decoded, now_ns: int, faults: Receipt) -> Decoded:
    """Nobody knows how old a retained reading without a time is."""
    stamped = decoded.samples.times != now_ns
    if count := int(np.count_nonzero(~stamped)):
        key = decoded.names[decoded.samples.series[~stamped][0]].key
        example = format_series(key_labels(key))
        faults.refused["retained"] = faults.refused.get("retained", 0) + count
        faults.refusals.append(Refusal("retained", f"a retained reading has no time: {example}"))
    return decoded._replace(samples=decoded.samples.take(stamped))


def _kept_apart(decoded: Decoded, now_ns: int) -> Samples:
    """Readings of one series that the agent stamps together lie a nanosecond apart."""
    samples = decoded.samples
    rows = np.flatnonzero(samples.times == now_ns)
    if len(rows) > 1:
        numbers = dict(zip(decoded.names, range(len(decoded.names)), strict=True))
        series = np.array(list(map(numbers.__getitem__, decoded.names)))[samples.series[rows]]
        order = np.argsort(series, kind="stable")
        rank = np.arange(len(rows)) - np.searchsorted(series[order], series[order])
        samples.times[rows[order]] += rank
    return samples


class Admission:
    """Remembers the series of each name. For one thread."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._series: dict[Name, int] = {}

    def admit(self, decoded: Decoded, now_ns: int, oldest_ns: int) -> Admitted:
        names, rows, texts = decoded
        are_texts = (rows.kinds == TEXT).all()  # which come too seldom to be worth remembering
        ids = self._register(names) if are_texts else self._series_of(names)
        named = rows._replace(series=ids[rows.series])
        samples, receipt, _ = admit(
            named, lambda row: names[rows.series[row]].key, now_ns, oldest_ns
        )
        if not texts:
            return Admitted(samples, receipt)
        is_text = samples.kinds == TEXT
        strings = samples.take(is_text)
        events = list(events_of(strings, map(texts.__getitem__, strings.bits.tolist())))
        return Admitted(samples.take(~is_text), receipt, events)

    def _series_of(self, names: Sequence[Name]) -> Ids:
        try:
            return np.fromiter(map(self._series.__getitem__, names), np.int32, len(names))
        except KeyError:
            if len(self._series) > _REMEMBERED_SERIES:
                self._series = {}
        new = [name for name in dict.fromkeys(names) if name not in self._series]
        found = dict(zip(new, self._register(new).tolist(), strict=True))
        # Refused names may be long and endless, so they are not kept.
        self._series |= {name: series for name, series in found.items() if series >= 0}
        return np.array([found.get(name) or self._series[name] for name in names], np.int32)

    def _register(self, names: Sequence[Name]) -> Ids:
        keys = Keys.of([name.key for name in names])
        keys.splits[:] = [name.split for name in names]
        return self._catalogue.register(keys)
