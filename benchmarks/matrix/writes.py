"""One tick of twenty sensors on every node, in each format that an agent takes."""

import json
import struct

import cramjam
import msgspec
import numpy as np

from benchmarks.sender_loads import varint, version_1
from rackloop.collectors.wire.frames import Delivery, Frame, Schema, Vector
from rackloop.core.batch import Batch
from rackloop.core.clock import MILLISECOND
from rackloop.core.labels import LabelTable
from rackloop.core.samples import Samples
from rackloop.core.series import series_key

SENSORS = 20


class Tick:
    """Of a metric of its own, at a time of its own."""

    def __init__(self, rig, name):
        self._rig, self.name, self.time_ns = rig, name, rig.stamp_ns()
        self.size = SENSORS * rig.site.nodes
        values = iter(np.random.default_rng(self.time_ns).integers(1e4, 1e5, self.size).tolist())
        self.rows = [
            (host, str(n), next(values)) for host in rig.site.hosts for n in range(SENSORS)
        ]

    def is_stored(self):
        return self._rig.count(f'{{__name__=~"{self.name}.*"}}', self.time_ns) == self.size

    def by_host(self):
        for first in range(0, self.size, SENSORS):
            yield self.rows[first][0], self.rows[first : first + SENSORS]

    def lines(self, rows=None, host_tag="host"):
        return "".join(
            f"{self.name},{host_tag}={host},unit={unit} value={value / 100} {self.time_ns}\n"
            for host, unit, value in rows or self.rows
        ).encode()

    def cockpit(self):
        return self.lines(host_tag="hostname").replace(b",unit=", b",type=hwthread,type-id=")

    def remote_write(self):
        stamp = b"\x10" + varint(self.time_ns // MILLISECOND)
        head = bytes([0x12, 9 + len(stamp), 0x09])
        rows = (
            (
                (b"__name__", self.name.encode(), b"host", host.encode(), b"unit", unit.encode()),
                head + struct.pack("<d", value / 100) + stamp,
            )
            for host, unit, value in self.rows
        )
        return bytes(cramjam.snappy.compress_raw(version_1(rows)))

    def keys(self, rows):
        return [series_key(self.name, {"host": host, "unit": unit}) for host, unit, _ in rows]

    def labels(self):
        rows = [{"__name__": self.name, "host": host, "unit": unit} for host, unit, _ in self.rows]
        return LabelTable.from_rows(rows)

    def samples(self, series=None):
        series = np.arange(self.size) if series is None else series
        values = np.array([value for *_, value in self.rows]) / 100
        return Samples.of(series, np.full(self.size, self.time_ns), values)

    def batch(self):
        return Batch(self.keys(self.rows), self.samples())

    def delivery(self, rows=None):
        rows = rows or self.rows
        schema = Schema(self.keys(rows), bytes(len(rows)))
        vector = Vector(schema.digest(), np.array([value / 100 for *_, value in rows]).tobytes())
        frame = Frame(self.time_ns // MILLISECOND, self.time_ns, [vector])
        return msgspec.msgpack.encode(Delivery(self.name, [frame], [schema]))

    def dcdb_messages(self):
        for host, unit, value in self.rows:
            yield f"/site/{host}/{unit}/{self.name}", struct.pack("<qQ", value, self.time_ns)

    def examon_messages(self):
        seconds = f"{self.time_ns // 10**9}.{self.time_ns // MILLISECOND % 1000:03}"
        for host, unit, value in self.rows:
            topic = f"org/lab/node/{host}/plugin/pmu/chnl/data/core/{unit}/{self.name}"
            yield topic, f"{value / 100};{seconds}".encode()

    def examon_json_messages(self):
        common = {"name": self.name, "timestamp": self.time_ns // MILLISECOND}
        for host, rows in self.by_host():
            entries = [
                common | {"value": value / 100, "tags": {"node": host, "core": unit}}
                for _, unit, value in rows
            ]
            yield "org/lab/json", json.dumps(entries).encode()

    def line_messages(self):
        return ((f"lines/{host}", self.lines(rows)) for host, rows in self.by_host())
