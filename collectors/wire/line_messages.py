"""Line protocol in MQTT messages: many are parsed as one body, and labelled by their topics."""

import codecs
import itertools
import secrets
from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from rackloop.collectors.wire.line_protocol import LineOptions, LineParser
from rackloop.collectors.wire.line_strings import Strings
from rackloop.collectors.wire.messages import ENTRY_BYTES, MEMO_BYTES, Decoded, Message, Name
from rackloop.collectors.wire.templates import Naming, with_labels
from rackloop.core.arrays import Ids
from rackloop.core.clock import EARLIEST
from rackloop.core.keys import Keys
from rackloop.core.receipt import Receipt
from rackloop.core.samples import Samples
from rackloop.core.series import NAME, key_labels
from rackloop.core.sized_cache import SizedCache

_MARK = 0  # the spelling of the rows that say where a message starts
_SHARED_BYTES = 4 << 20


class LineDecoder:
    """The parser only numbers the spellings of series here, since a topic adds labels to them."""

    def __init__(self, naming: Naming, precision: str | None) -> None:
        self._naming, self._options = naming, LineOptions(precision=precision)
        self._mark = secrets.token_hex(4).encode()
        self._forget()

    def decode(self, messages: list[Message], now_ns: int, faults: Receipt) -> Iterator[Decoded]:
        if self._spelt_bytes > MEMO_BYTES:
            self._forget()
        payloads = [payload.removeprefix(codecs.BOM_UTF8) for _, payload in messages]
        # Strings come back apart from numbers, so they need a mark of their own.
        fields = b'a=0,b=""' if b'"' in b"".join(payloads) else b"a=0"
        # A string that was left open ends at the comment's quote, and fails on the x after it.
        body = (b'\n#"x\n%b %b\n' % (self._mark, fields)).join([b"", *payloads])
        samples, receipt, events = self._parser.parse(body, self._options, now_ns, EARLIEST)
        for cause, count in receipt.refused.items():
            faults.refused[cause] = faults.refused.get(cause, 0) + count
        faults.refusals += receipt.refusals

        texts: list[str] = []
        if isinstance(events, Strings):
            texts = events.texts()
            samples = Samples.join([samples, events.rows._replace(bits=np.arange(len(texts)))])
        is_mark = samples.series == _MARK
        message_of_row = (np.cumsum(is_mark)[~is_mark] - 1) % len(messages)
        samples = samples.take(~is_mark)

        topics = list(map(itemgetter(0), messages))
        places = dict(zip(topics, itertools.count()))  # of one message for each topic
        topic_of_row = np.array(list(map(places.__getitem__, topics)))[message_of_row]
        pairs, series = np.unique(topic_of_row << 32 | samples.series, return_inverse=True)
        spelt = map(topics.__getitem__, (pairs >> 32).tolist()), (pairs & 0xFFFFFFFF).tolist()
        names = list(map(self._names.__getitem__, zip(*spelt, strict=True)))
        yield Decoded(names, samples._replace(series=series.astype(np.int32)), texts)

    def _forget(self) -> None:
        self._parser = LineParser(self._number)
        self._spellings = [(self._mark, 0)]  # keys and splits
        self._spelt_bytes = 0
        self._names = SizedCache(self._name, _size_of_name, MEMO_BYTES)
        # The fields of a line share their tags, and the lines of a message their topic.
        self._labels = SizedCache(self._joined_labels, _size_of_labels, _SHARED_BYTES)
        self._added = SizedCache(self._topic_labels, _size_of_added, _SHARED_BYTES)

    def _number(self, keys: Keys, _host: str) -> Ids:
        faults, text, offsets = keys.faults(), keys.text.tobytes(), keys.offsets.tolist()
        numbers, splits, rows = (-faults).astype(np.int32), keys.splits.tolist(), []
        known = len(self._spellings)
        for row in np.flatnonzero(faults == 0).tolist():
            key = text[offsets[row] : offsets[row + 1]]
            if not key.startswith(self._mark):
                rows.append(row)
                self._spellings.append((key, splits[row]))
        numbers[rows] = np.arange(known, len(self._spellings))
        self._spelt_bytes += ENTRY_BYTES * len(rows) + offsets[-1]
        return numbers

    def _name(self, spelt: tuple[bytes, int]) -> Name:
        key, split = self._spellings[spelt[1]]
        metric, nul, tags = key.partition(b"\0")
        return Name(metric + self._labels[spelt[0], nul + tags], split)

    def _joined_labels(self, spelt: tuple[bytes, bytes]) -> bytes:
        """The key of a metric without a name, with its topic's labels."""
        topic, tags = spelt
        own = key_labels(tags)
        del own[NAME]
        return Name.of("", with_labels(own, self._added[topic])).key

    def _topic_labels(self, topic: bytes) -> dict[str, str]:
        return self._naming.name(topic.decode(errors="replace"))[1]


def _size_of_name(spelt: tuple[bytes, int], name: Name) -> int:
    return ENTRY_BYTES + len(spelt[0]) + len(name.key)


def _size_of_labels(spelt: tuple[bytes, bytes], labels: bytes) -> int:
    return ENTRY_BYTES + sum(map(len, spelt)) + len(labels)


def _size_of_added(topic: bytes, labels: dict[str, str]) -> int:
    return ENTRY_BYTES + len(topic) + sum(map(len, labels.values()))
