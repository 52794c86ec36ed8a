"""The messages of ExaMon's publishers: `value;seconds` under keys and values, or JSON."""

import contextlib
import gzip
import io
import json
import math
import re
import zlib
from collections.abc import Iterator, Mapping
from decimal import Decimal
from operator import attrgetter

import msgspec
import numpy as np

from rackloop.collectors.wire.counting import check_count, check_json
from rackloop.collectors.wire.messages import Decoded, Memo, Message, Name, Unreadable, refuse
from rackloop.collectors.wire.templates import METRIC, Naming, clashes, with_labels
from rackloop.core.causes import Cause
from rackloop.core.clock import LATEST, MILLISECOND, SECOND
from rackloop.core.errors import TooLarge
from rackloop.core.limits import BODY_BYTES, LINE_BYTES
from rackloop.core.receipt import Receipt
from rackloop.core.samples import Samples
from rackloop.core.series import FLOAT, INT, TEXT, UINT
from rackloop.core.timetext import epoch_unit_ns, looks_like_epoch

Value = int | float | str

_UNZIPPED_AT_ONCE = 4 << 20
_MOST_FAULTY = 500_000  # entries of a message that is read one by one
_GZIP = b"\x1f\x8b"
_COMMAND = re.compile(rb"(?:^|/)chnl/cmd(?:/|$)")
_TIME = re.compile(rb"\d{1,20}(?:\.\d{0,30})?(?:[eE]\+?\d\d?)?")
_NUMBER = re.compile(
    rb"""\s* [-+]? (?:
        (?P<integer> 0 | [1-9]\d{0,19} )
        | (?: \d+\.\d* | \.\d+ | \d+(?=e) ) (?: e[-+]?\d+ )?
        | (?P<word> nan | inf | infinity )
    ) \s*""",
    re.IGNORECASE | re.VERBOSE,
)
_BOOLEANS = {b"True": 1, b"False": 0}
_KINDS = {int: INT, bool: INT, float: FLOAT, str: TEXT}


class _Entry(msgspec.Struct, gc=False):
    name: str
    value: int | float | bool | str | None
    timestamp: msgspec.Raw  # milliseconds
    tags: msgspec.Raw = msgspec.Raw(b"{}")


_ENTRY, _ENTRIES = msgspec.json.Decoder(_Entry), msgspec.json.Decoder(_Entry | list[_Entry])
_TAGS = msgspec.json.Decoder(dict[str, str | int | float | None])


class _Rows:
    def __init__(self) -> None:
        self.names: list[Name] = []
        self.times: list[int] = []
        self.values: list[Value] = []
        self.unzipped_bytes = 0


class ExamonDecoder:
    def __init__(self, naming: Naming) -> None:
        self._naming = naming
        self._topics = Memo(self._name_of_topic)
        self._entries = Memo(self._name_of_entry)

    def decode(self, messages: list[Message], now_ns: int, faults: Receipt) -> Iterator[Decoded]:
        # Publishers give all the values of a tick one time.
        seconds: Memo[bytes, int] = Memo(lambda stamp: _time_ns(stamp, SECOND))
        milliseconds: Memo[bytes, int] = Memo(lambda stamp: _time_ns(stamp, MILLISECOND))
        rows, topics = _Rows(), self._topics
        for message in messages:
            topic, payload = message
            if (name := topics[topic]) is None:
                continue
            try:
                if payload[:2] == _GZIP:
                    payload = _gunzip(payload)
                    rows.unzipped_bytes += len(payload)
                text, separator, stamp = payload.rpartition(b";")
                if stamp not in seconds and payload.rstrip()[-1:] in (b"}", b"]"):
                    self._take_json(topic, payload, milliseconds, rows, faults)
                elif not separator:
                    raise Unreadable("bad_request", "an ExaMon message is value;seconds, or JSON")
                elif text:
                    time_ns, value = seconds[stamp], _value(text)
                    rows.names.append(name)
                    rows.times.append(time_ns)
                    rows.values.append(value)
            except Unreadable as error:
                refuse(faults, (topic, payload), *error.args)
            except TooLarge as error:
                refuse(faults, (topic, payload), "too_large", str(error))
            if rows.unzipped_bytes >= _UNZIPPED_AT_ONCE:
                yield _columns(rows)
                rows = _Rows()
        yield _columns(rows)

    def _take_json(
        self, topic: bytes, payload: bytes, times: Memo[bytes, int], rows: _Rows, faults: Receipt
    ) -> None:
        check_json(payload)
        with contextlib.suppress(ValueError, RecursionError, Unreadable):
            entries = _ENTRIES.decode(payload)
            entries = entries if isinstance(entries, list) else [entries]
            return self._take_entries(topic, entries, times, rows)
        # One by one, so that a bad entry costs no other. Publishers write NaN, which is no JSON.
        try:
            sent = json.loads(payload, parse_constant=str)
            sent = sent if isinstance(sent, list) else [sent]
            check_count(len(sent), _MOST_FAULTY, "entries if any of them is faulty")
            pieces = list(map(json.dumps, sent))
        except TooLarge:
            raise
        except (ValueError, RecursionError) as error:
            raise Unreadable("bad_request", f"not JSON ({error})") from None
        for piece in map(str.encode, pieces):
            try:
                self._take_entries(topic, [_ENTRY.decode(piece)], times, rows)
            except (ValueError, RecursionError) as error:
                refuse(faults, (topic, piece), "bad_request", f"not ExaMon's JSON ({error})")
            except Unreadable as error:
                refuse(faults, (topic, piece), *error.args)
        return None

    def _take_entries(
        self, topic: bytes, entries: list[_Entry], known_times: Memo[bytes, int], rows: _Rows
    ) -> None:
        """All of them, or none."""
        values = list(map(attrgetter("value"), entries))
        if not {*map(type, values)} <= {int, float, bool}:
            entries = [entry for entry in entries if entry.value not in (None, "")]
            values = [entry.value for entry in entries]
            values = [_value(each.encode()) if isinstance(each, str) else each for each in values]
        tags = map(bytes, map(attrgetter("tags"), entries))
        spellings = zip([topic] * len(entries), map(attrgetter("name"), entries), tags, strict=True)
        names = list(map(self._entries.__getitem__, spellings))
        stamps = map(bytes, map(attrgetter("timestamp"), entries))
        rows.times += list(map(known_times.__getitem__, stamps))
        rows.names += names
        rows.values += values

    def _name_of_topic(self, spelt: bytes) -> Name | None:
        if _COMMAND.search(spelt):
            return None
        topic = spelt.decode(errors="replace")
        return Name.of(*self._naming.name(topic, _read_pairs(topic)))

    def _name_of_entry(self, spelling: tuple[bytes, str, bytes]) -> Name:
        topic, metric, tags = spelling
        # In the spelling of topics, so that a publisher can change its format and keep its series.
        sent = {
            _as_level(key): _as_level(str(value))
            for key, value in _TAGS.decode(tags).items()
            if value is not None
        }
        rule = self._naming.rule_of(topic.decode(errors="replace"))
        labels = with_labels(_labels(sent), rule.labels if rule else {})
        return Name.of(re.sub("[ +#]", "_", metric), labels)


def _as_level(text: str) -> str:
    return re.sub("[ +#/]", "_", text)


def _read_pairs(topic: str) -> dict[str, str] | None:
    """The labels and the name, which is the last level, or the last two if one is left over."""
    levels = topic.split("/")
    paired = (len(levels) - 1) // 2 * 2
    tags = dict(zip(levels[:paired:2], levels[1:paired:2], strict=True))
    if not all(levels) or 2 * len(tags) < paired:
        return None
    return {**_labels(tags), METRIC: "/".join(levels[paired:])}


def _labels(tags: Mapping[str, str]) -> dict[str, str]:
    labels = {
        f"exported_{key}" if clashes(key, ("host", METRIC)) else key: value
        for key, value in tags.items()
    }
    return {"host" if key == "node" else key: value for key, value in labels.items()}


def _gunzip(payload: bytes) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(payload)) as file:
            plain = file.read(BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Unreadable("bad_encoding", f"damaged gzip ({error})") from None
    if len(plain) > BODY_BYTES:
        raise Unreadable("too_large", f"a message may have {BODY_BYTES} bytes after gunzip")
    return plain


def _time_ns(stamp: bytes, unit_ns: int) -> int:
    """Exact, which a float would not be."""
    if not _TIME.fullmatch(stamp := stamp.strip().strip(b'"')):
        raise Unreadable(Cause.BAD_TIMESTAMP.label, "the time is not a number")
    number = Decimal(stamp.decode())
    if looks_like_epoch(str(int(number))) and epoch_unit_ns(float(number)) != unit_ns:
        raise Unreadable(
            Cause.WRONG_PRECISION.label, "ExaMon's times are seconds, and milliseconds in JSON"
        )
    return min(int(number * unit_ns), LATEST)


def _value(text: bytes) -> Value:
    """Whatever no 64-bit number gives back is text, as 007 is."""
    if text.isdigit() and len(text) < 20 and text[:1] != b"0":
        return int(text)
    if found := _NUMBER.fullmatch(text):
        if found["integer"]:
            if -(2**63) <= (integer := int(text)) < 2**64:
                return integer
        elif math.isfinite(number := float(text)) or found["word"]:
            return number
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if len(text) > LINE_BYTES:
        raise Unreadable("too_large", f"a text may have {LINE_BYTES} bytes")
    try:
        return text.decode()
    except UnicodeError:
        raise Unreadable(Cause.BAD_TEXT.label, "the value is not UTF-8") from None


def _columns(rows: _Rows) -> Decoded:
    count = len(rows.values)
    values = np.array(rows.values, object)
    kinds = np.fromiter(map(_KINDS.__getitem__, map(type, rows.values)), np.uint8, count)
    bits = np.zeros(count, np.int64)
    try:
        bits[kinds == INT] = values[kinds == INT]
    except OverflowError:
        wide = np.flatnonzero(kinds == INT)
        kinds[wide[values[wide] >= 2**63]] = UINT
        kinds[wide[(values[wide] >= 2**64) | (values[wide] < -(2**63))]] = TEXT
        bits.view(np.uint64)[wide] = values[wide] % 2**64
    bits.view(np.float64)[kinds == FLOAT] = values[kinds == FLOAT]
    texts = list(map(str, values[kinds == TEXT]))
    bits[kinds == TEXT] = np.arange(len(texts))
    samples = Samples(np.arange(count, dtype=np.int32), np.array(rows.times, np.int64), bits, kinds)
    return Decoded(rows.names, samples, texts)
