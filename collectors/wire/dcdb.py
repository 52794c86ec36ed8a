"""The messages of DCDB's pushers.

A reading is an int64 and a uint64 time in nanoseconds. Metadata that changes what a sensor's
readings mean also changes their labels, so that one series never mixes scales or units.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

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

_READING_BYTES, _VALUE_BYTES = 16, 8
_DESCRIBED_SENSORS = 2_000_000


class _Sensor(NamedTuple):
    name: Name
    multiplier: float = 1
    divisor: float = 1
    metadata: Metadata | None = None


class DcdbDecoder:
    def __init__(self, naming: Naming, described: Iterable[Metadata] = ()) -> None:
        self._naming = naming
        self.described = {each.topic: each for each in described}
        self._sensors = Memo(self._sensor)
        self._latest_ns: dict[str, int] = {}  # of the sensors that have metadata

    def decode(self, messages: list[Message], now_ns: int, faults: Receipt) -> Iterator[Decoded]:
        known, stamp = self._sensors, struct.pack("<q", now_ns)
        sensors: list[_Sensor] = []
        payloads: list[bytes] = []
        texts: list[tuple[Name, str]] = []
        for message in messages:
            topic, payload = message
            try:
                sensor = known[topic]
                if sensor is None:
                    name = topic.decode(errors="replace")
                    if not name.startswith(_CALIPER):
                        texts += self._notice(name, payload, now_ns)
                        continue
                    sensor = self._caliper_event(name, payload)
                if len(payload) == _VALUE_BYTES:
                    payload += stamp
                elif len(payload) % _READING_BYTES:
                    raise Unreadable("bad_length", "DCDB readings have 8 bytes, or 16 each")
            except Unreadable as error:
                refuse(faults, message, *error.args)
                continue
            if metadata := sensor.metadata:
                time_ns = int.from_bytes(payload[-8:], "little")
                if time_ns > metadata.after_ns:
                    self._latest_ns[metadata.topic] = time_ns
                else:  # repeated by the broker after a crash, and not at this scale
                    sensor = _Sensor(Name.of(*self._naming.name(metadata.topic)))
            sensors.append(sensor)
            payloads.append(payload)
        if texts:
            yield Decoded.of_texts(texts, now_ns)
        if sensors:
            yield _readings(sensors, payloads)

    def _sensor(self, spelt: bytes) -> _Sensor | None:
        topic = spelt.decode(errors="replace")
        if topic.startswith(SPECIAL):
            return None
        metric, labels = self._naming.name(topic)
        if not (metadata := self.described.get(topic)):
            return _Sensor(Name.of(metric, labels))
        name, scale = Name.of(metric, with_labels(labels, metadata.labels)), metadata.scale
        # 0.001 has no exact float, and 1000 has: 45123 gives 45.123 only by division.
        divisor = float(f"{1 / scale:.12g}")
        if divisor.is_integer() and 1 / divisor == scale:
            return _Sensor(name, 1, divisor, metadata)
        return _Sensor(name, scale, 1, metadata)

    def _notice(self, topic: str, payload: bytes, now_ns: int) -> list[tuple[Name, str]]:
        if topic.startswith(_JOBS):
            return [notices.read_job(payload, self._naming.host_of)]
        if topic.startswith(_METADATA):
            metadata = notices.read_metadata(topic.removeprefix(_METADATA), payload)
        else:
            metadata = notices.read_public_name(topic.removeprefix(_MAP), payload)
        former = self.described.get(metadata.topic) or Metadata(metadata.topic)
        if metadata.says_the_same(former):
            return []
        if metadata.topic not in self.described and len(self.described) >= _DESCRIBED_SENSORS:
            raise Unreadable("too_many_series", f"{_DESCRIBED_SENSORS:,} sensors have metadata")
        after_ns = min(self._latest_ns.get(metadata.topic, 0), now_ns - 1)
        self.described[metadata.topic] = metadata = replace(metadata, after_ns=after_ns)
        self._sensors.pop(metadata.topic.encode(), None)
        return [metadata.event(now_ns)]

    def _caliper_event(self, topic: str, payload: bytes) -> _Sensor:
        sensor, _, event = topic.removeprefix(_CALIPER).partition("/:/")
        whole = not len(payload) % _READING_BYTES
        if not (sensor and event and whole) or (np.frombuffer(payload, "<i8")[::2] != 1).any():
            raise Unreadable("bad_event", "a Caliper event has /:/ in its topic, and the value 1")
        metric, labels = self._naming.name(sensor)
        return _Sensor(Name.of(metric, with_labels(labels, {"event": event})))


def _readings(sensors: list[_Sensor], payloads: list[bytes]) -> Decoded:
    names, multipliers, divisors, _ = zip(*sensors, strict=True)
    counts = np.fromiter(map(len, payloads), np.int64, len(payloads)) // _READING_BYTES
    values, times = np.frombuffer(b"".join(payloads), "<i8").reshape(-1, 2).T
    series = np.arange(len(names), dtype=np.int32).repeat(counts)
    samples = Samples.of(series, np.where(times < 0, LATEST, times), values.copy())
    multiplier, divisor = np.array(multipliers, np.float64), np.array(divisors, np.float64)
    if (is_scaled := multiplier != divisor).any():
        rows = is_scaled.repeat(counts)
        with np.errstate(over="ignore"):
            scaled = values[rows] * multiplier[series[rows]] / divisor[series[rows]]
        samples.bits[rows], samples.kinds[rows] = scaled.view(np.int64), FLOAT
    return Decoded(names, samples)
