"""The messages of DCDB's pushers.

A reading is an int64 and a uint64 time in nanoseconds. Metadata that changes what a sensor's
readings mean also changes their labels, so that one series never mixes scales or units.
"""

import struct
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np
from msgspec.structs import replace

from rackloop.collectors.wire import dcdb_notices as notices
from rackloop.collectors.wire.dcdb_notices import Metadata
from rackloop.collectors.wire.messages import Decoded, Memo, Message, Name, Unreadable, refuse
from rackloop.collectors.wire.templates import Naming, with_labels
from rackloop.core.clock import LATEST
from rackloop.core.receipt import Receipt
from rackloop.core.samples import Samples
from rackloop.core.series import FLOAT

_MAP, _METADATA = "/DCDB_MAP/", "/DCDB_MAP/METADATA/"
_JOBS, _CALIPER = "/DCDB_JOBDATA/", "/DCDB_CE/"
# Topics that lie outside any site's prefix.
SPECIAL = (_MAP, _JOBS, _CALIPER)
SPECIAL_BYTES = tuple(map(str.encode, SPECIAL))

_READING_BYTES, _VALUE_BYTES = 16, 8
_DESCRIBED_SENSORS = 2_000_000
_UNSAID = Metadata("")


class _Described(msgspec.Struct, gc=False):
    metadata: Metadata
    latest_ns: int = 0  # of its readings
    name: Name | None = None  # from its first reading on


class DcdbDecoder:
    def __init__(self, naming: Naming, described: Iterable[Metadata] = ()) -> None:
        self._naming = naming
        self._described = {each.topic.encode(): _Described(each) for each in described}
        self._plain_names: Memo[bytes, Name] = Memo(
            lambda topic: self._name(topic.decode(errors="replace"), {})
        )

    @property
    def metadata(self) -> list[Metadata]:
        return [each.metadata for each in self._described.values()]

    def decode(self, messages: list[Message], now_ns: int, faults: Receipt) -> Iterator[Decoded]:
        described, stamp = self._described, struct.pack("<q", now_ns)
        names: list[Name] = []
        scales: list[float] = []
        payloads: list[bytes] = []
        texts: list[tuple[Name, str]] = []
        for message in messages:
            topic, payload = message
            name, scale = self._plain_names.get(topic), 1.0
            try:
                if name is None and topic.startswith(SPECIAL_BYTES):
                    text = topic.decode(errors="replace")
                    if not text.startswith(_CALIPER):
                        texts += self._notice(text, payload, now_ns)
                        continue
                    name = self._caliper_event(text, payload)
                if len(payload) == _VALUE_BYTES:
                    payload += stamp
                elif len(payload) % _READING_BYTES:
                    raise Unreadable("bad_length", "DCDB readings have 8 bytes, or 16 each")
            except Unreadable as error:
                refuse(faults, message, *error.args)
                continue
            if sensor := described.get(topic):
                metadata, time_ns = sensor.metadata, int.from_bytes(payload[-8:], "little")
                # An older one was repeated by the broker after a crash, and is not at this scale.
                if time_ns > metadata.after_ns:
                    sensor.name = name = sensor.name or self._name(metadata.topic, metadata.labels)
                    sensor.latest_ns, scale = time_ns, metadata.scale
            names.append(name or self._plain_names[topic])
            scales.append(scale)
            payloads.append(payload)
        if texts:
            yield Decoded.of_texts(texts, now_ns)
        if names:
            yield _readings(names, scales, payloads)

    def _name(self, topic: str, added: dict[str, str]) -> Name:
        metric, labels = self._naming.name(topic)
        return Name.of(metric, with_labels(labels, added) if added else labels)

    def _notice(self, topic: str, payload: bytes, now_ns: int) -> list[tuple[Name, str]]:
        if topic.startswith(_JOBS):
            return [notices.read_job(payload, self._naming.host_of)]
        if topic.startswith(_METADATA):
            metadata = notices.read_metadata(topic.removeprefix(_METADATA), payload)
        else:
            metadata = notices.read_public_name(topic.removeprefix(_MAP), payload)
        spelt = metadata.topic.encode()
        former = self._described.get(spelt) or _Described(_UNSAID)
        if metadata.meaning == former.metadata.meaning:
            return []
        if spelt not in self._described and len(self._described) >= _DESCRIBED_SENSORS:
            raise Unreadable("too_many_series", f"{_DESCRIBED_SENSORS:,} sensors have metadata")
        metadata = replace(metadata, after_ns=min(former.latest_ns, now_ns - 1), noted_ns=now_ns)
        self._described[spelt] = _Described(metadata, former.latest_ns)
        self._plain_names.pop(spelt, None)
        return [metadata.event()]

    def _caliper_event(self, topic: str, payload: bytes) -> Name:
        sensor, _, event = topic.removeprefix(_CALIPER).partition("/:/")
        whole = not len(payload) % _READING_BYTES
        if not (sensor and event and whole) or (np.frombuffer(payload, "<i8")[::2] != 1).any():
            raise Unreadable("bad_event", "a Caliper event has /:/ in its topic, and the value 1")
        return self._name(sensor, {"event": event})


def _as_fraction(scale: float) -> tuple[float, float]:
    """0.001 has no exact float, and 1000 has: 45123 gives 45.123 only by division."""
    divisor = float(f"{1 / scale:.12g}")
    return (1, divisor) if divisor.is_integer() and 1 / divisor == scale else (scale, 1)


def _readings(names: list[Name], scales: list[float], payloads: list[bytes]) -> Decoded:
    counts = np.fromiter(map(len, payloads), np.int64, len(payloads)) // _READING_BYTES
    values, times = np.frombuffer(b"".join(payloads), "<i8").reshape(-1, 2).T
    series = np.arange(len(names), dtype=np.int32).repeat(counts)
    samples = Samples.of(series, np.where(times < 0, LATEST, times), values.copy())
    distinct, codes = np.unique(scales, return_inverse=True)
    multiplier, divisor = np.array([*map(_as_fraction, distinct.tolist())], np.float64)[codes].T
    if (is_scaled := multiplier != divisor).any():
        rows = is_scaled.repeat(counts)
        with np.errstate(over="ignore"):
            scaled = values[rows] * multiplier[series[rows]] / divisor[series[rows]]
        samples.bits[rows], samples.kinds[rows] = scaled.view(np.int64), FLOAT
    return Decoded(names, samples)
