"""Samples and events on their way to InfluxDB: their lines, and the count of what was refused."""

import logging
import re
from collections.abc import Callable, Sequence

import numpy as np

from rackloop.collectors.influx.api import Influx
from rackloop.collectors.influx.booleans import Booleans, Field
from rackloop.collectors.influx.delivery import Refusal, deliver
from rackloop.collectors.wire.line_writer import LineWriter
from rackloop.core.arrays import Ids, Mask, grown
from rackloop.core.counters import Counters
from rackloop.core.samples import Event, Runs, Samples
from rackloop.core.series import FLOAT, INT, NAME, STALE_BITS, UINT, key_labels, series_key
from rackloop.storage.catalogue import Catalogue
from rackloop.storage.slots import Slots

log = logging.getLogger(__name__)

_LINES_A_REQUEST = 20_000
_LOGGED_COMPLAINTS = 100
_EXPORTED_DB = re.compile(r"(exported_)+db")
_CONFLICTING_FIELD = re.compile(r'field ".*?" on measurement ".*?"|column \S+')


class Output:
    def __init__(
        self,
        name: str,
        influx: Influx,
        catalogue: Catalogue,
        counters: Counters,
        between_requests: Callable[[], None],
    ) -> None:
        self._name = name
        self._influx = influx
        self._catalogue = catalogue
        self._counters = counters
        self._between_requests = between_requests
        self._writer = LineWriter()
        self._booleans = Booleans()
        self._logged: set[str] = set()
        self._forget_series()
        counters.add("rackloop_forward_samples_total", 0, forward=name)

    def _forget_series(self) -> None:
        self._slots = Slots()
        self._owners: dict[bytes, int] = {}  # of each head, so that no two series merge
        # By slot: its series' lines up to the value, and 1 plus the split from which that was made.
        self._heads = np.zeros(0, object)
        self._spelt = np.zeros(0, np.int32)
        self._merging: Mask = np.zeros(0, np.bool_)
        self._suspect: Mask = np.zeros(0, np.bool_)

    def send(self, samples: Samples, events: Sequence[Event]) -> None:
        """Of two with one series and time, the later in the order given is sent later."""
        if self._slots.is_crowded:
            self._forget_series()
        # From here on, slots stand for the series.
        samples = self._sayable(samples._replace(series=self._slots.take(samples.series)))
        # Unsigned numbers and earlier refusals go apart, where they cannot spoil a request.
        apart = self._suspect.copy()
        apart[samples.series[samples.kinds == UINT]] = True
        for group in (samples.take(~apart[samples.series]), samples.take(apart[samples.series])):
            for first in range(0, group.size, _LINES_A_REQUEST):
                some = group.take(slice(first, first + _LINES_A_REQUEST))
                runs = Runs(np.arange(some.size + 1), *some[1:])
                text = self._writer.samples(self._heads[some.series].tolist(), runs)
                self._count(some.series, self._deliver_numbers(text.splitlines(keepends=True)))
        for first in range(0, len(events), _LINES_A_REQUEST):
            texts = events[first : first + _LINES_A_REQUEST]
            series = self._slots.take(np.array([event.series for event in texts], np.int32))
            rows = np.flatnonzero(self._distinct(series)).tolist()
            lines = [self._writer.event(self._heads[series[row]], *texts[row][1:]) for row in rows]
            if lines:
                self._count(series[rows], self._deliver(lines))

    def log_once(self, subject: str, message: str) -> None:
        if subject not in self._logged and len(self._logged) < _LOGGED_COMPLAINTS:
            self._logged.add(subject)
            log.warning("forward %s %s", self._name, message)

    def _deliver(self, lines: Sequence[bytes]) -> list[Refusal]:
        self._between_requests()
        return list(deliver(self._influx, lines))

    def _deliver_numbers(self, lines: Sequence[bytes]) -> list[Refusal]:
        tried: set[Field] = set()
        while True:
            refusals = self._deliver(self._booleans.respelt(lines))
            if not self._booleans.learn((each.message for each in refusals), tried):
                return refusals

    def _count(self, series: Ids, refusals: Sequence[Refusal]) -> None:
        stored = len(series)
        for cause, count, message, line in refusals:
            field = _CONFLICTING_FIELD.search(message) if cause == "type_conflict" else None
            self._refuse(cause, count, message, field[0] if field else "")
            stored -= count
            if line is not None:
                self._suspect[series[line]] = True
        self._counters.add("rackloop_forward_samples_total", stored, forward=self._name)

    def _refuse(self, cause: str, count: int, message: str, subject: str = "") -> None:
        self._counters.add("rackloop_forward_refused_total", count, forward=self._name, cause=cause)
        self.log_once(
            cause + subject, f"drops samples as {cause}, and counts further ones: {message}"
        )

    def _sayable(self, samples: Samples) -> Samples:
        samples = samples.take(self._distinct(samples.series))
        odd = (samples.kinds == FLOAT) & ~np.isfinite(samples.bits.view(np.float64))
        if len(lost := samples.series[odd & (samples.bits != STALE_BITS)]):
            example = self._heads[lost[0]].decode()
            self._refuse("not_finite", len(lost), f"InfluxDB has no NaN or infinity: {example}")
        # InfluxDB 1 has no unsigned type, so only a sender's own `u` is kept where `i` would do.
        unspelt = self._spelt[samples.series] == 1
        samples.kinds[(samples.kinds == UINT) & (samples.bits >= 0) & unspelt] = INT
        return samples.take(~odd)

    def _distinct(self, series: Ids) -> Mask:
        """Makes the heads, and refuses the rows whose series InfluxDB would take for another."""
        size, ids = self._slots.size, self._slots.series
        self._heads, self._spelt = grown(self._heads, size), grown(self._spelt, size)
        self._merging, self._suspect = grown(self._merging, size), grown(self._suspect, size)
        new = np.unique(series[self._spelt[series] != self._catalogue.splits(ids[series]) + 1])
        if len(new):
            splits = self._catalogue.splits(ids[new])
            keys = map(self._as_sent, self._catalogue.keys(ids[new]))
            for each, key, split in zip(new.tolist(), keys, splits.tolist(), strict=True):
                head = self._heads[each] = self._writer.head(key, split)
                self._merging[each] = self._owners.setdefault(head, each) != each
            self._spelt[new] = splits + 1
        if len(lost := series[self._merging[series]]):
            example = self._heads[lost[0]].decode()
            self._refuse("name_collision", len(lost), f"two values of db both give {example}")
        return ~self._merging[series]

    def _as_sent(self, key: bytes) -> bytes:
        """A series that was written to a database of this name goes back without that label."""
        labels, bucket = key_labels(key), self._influx.bucket
        if labels.get("db") not in (bucket.name, bucket.database):
            return key
        name = labels.pop(NAME)
        tags = {
            label.removeprefix("exported_") if _EXPORTED_DB.fullmatch(label) else label: value
            for label, value in labels.items()
            if label != "db"
        }
        return series_key(name, tags)
