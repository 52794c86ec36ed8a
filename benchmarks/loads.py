"""Line-protocol loads. All but `recorded` are generated from a seed, not measured."""

import itertools
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

SECOND = 10**9
INTERVAL = 10 * SECOND
LINES_A_REQUEST = 5000
DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# A node has five units of each of these parts, with ten fields each: 400 sensors.
PARTS = ("cpu", "gpu", "mem", "net", "disk", "fabric", "board", "fs")
UNITS = 5
FORMATS = {"counter": "%di", "temp": "%d", "decimal": "%.2f", "float": "%r", "constant": "%di"}


@dataclass
class Load:
    bodies: list[bytes]
    samples: int
    start_ns: int
    end_ns: int
    metrics: list[str]  # on which the servers' answers are compared
    writers: int = 2


def field_kinds(part):
    """40% counters, 20% decimals, 15% each temperatures and constants, 10% full floats."""
    last = ("temp", "constant")[PARTS.index(part) % 2]
    return ["counter"] * 4 + ["decimal"] * 2 + ["float", "temp", "constant", last]


class Sensors:
    """The readings of a fleet, one step at a time."""

    def __init__(self, nodes, seed):
        self.random = np.random.default_rng(seed)
        self.kinds = np.tile(
            [field_kinds(part) for part in PARTS for _ in range(UNITS)], (nodes, 1)
        )
        self.masks = {kind: self.kinds == kind for kind in FORMATS}
        size = {kind: int(mask.sum()) for kind, mask in self.masks.items()}
        self.rates = 10 ** self.random.uniform(1, 6, size["counter"])
        self.counters = (self.rates * self.random.uniform(1e3, 1e5, size["counter"])).astype(int)
        self.temperatures = self.random.uniform(30, 80, size["temp"])
        self.decimals = self.random.uniform(50, 400, size["decimal"])
        self.floats = size["float"]
        self.constants = 2 ** self.random.integers(0, 36, size["constant"])

    def advance(self):
        """The next readings of each kind."""
        normal = self.random.standard_normal
        self.counters += np.abs(self.rates * (1 + 0.1 * normal(len(self.rates)))).astype(int)
        self.temperatures += 0.3 * normal(len(self.temperatures))
        self.decimals += 0.5 * normal(len(self.decimals))
        return {
            "counter": self.counters,
            "temp": (self.temperatures + 0.3 * normal(len(self.temperatures))).round(),
            "decimal": self.decimals.round(2),
            "float": 100 * self.random.random(self.floats),
            "constant": self.constants,
        }

    def read(self):
        """Python numbers, one row a line."""
        values = np.empty(self.kinds.shape, object)
        for kind, readings in self.advance().items():
            values[self.masks[kind]] = readings
        return values

    def read_bits(self):
        """Each reading's eight bytes, one row a node."""
        bits = np.empty(self.kinds.shape, np.int64)
        for kind, readings in self.advance().items():
            bits[self.masks[kind]] = readings.view(np.int64)
        return bits.reshape(-1, len(PARTS) * UNITS * bits.shape[1])


def node_template(node, fields_a_line, tags=""):
    """A node's lines, with a % format for each value and @ for the time."""
    lines = []
    for part, unit in itertools.product(PARTS, range(UNITS)):
        fields = [f"{kind}{n}={FORMATS[kind]}" for n, kind in enumerate(field_kinds(part))]
        series = f"{part},host=n{node:04d},rack=r{node // 40},unit={unit}{tags}"
        for first in range(0, len(fields), fields_a_line):
            lines.append(f"{series} {','.join(fields[first : first + fields_a_line])} @\n")
    return "".join(lines)


def node_reports(nodes, steps, fields_a_line, start_ns, jitter_ns=0, job_steps=0, seed=1):
    """The text that each node sends at each step."""
    sensors = Sensors(nodes, seed)
    templates = [node_template(node, fields_a_line) for node in range(nodes)]
    for step in range(steps):
        for node, values in enumerate(sensors.read().reshape(nodes, -1).tolist()):
            if job_steps and (step == 0 or (step + node) % job_steps == 0):
                templates[node] = node_template(node, fields_a_line, f",job_id={step}{node:04d}")
            jitter = int(sensors.random.integers(jitter_ns + 1))
            stamp = str(start_ns + step * INTERVAL + jitter)
            yield (templates[node] % tuple(values)).replace("@", stamp)


def in_requests(reports, lines_a_request):
    lines = itertools.chain.from_iterable(report.splitlines(True) for report in reports)
    return [
        body.encode()
        for body in iter(lambda: "".join(itertools.islice(lines, lines_a_request)), "")
    ]


def fleet(
    nodes=150, steps=360, fields_a_line=10, lines_a_request=LINES_A_REQUEST, late=0.0, **shape
):
    """The standard load, or a variation. It ends at the last midnight."""
    end_ns = int(time.time()) // 86400 * 86400 * SECOND
    start_ns = end_ns - steps * INTERVAL
    reports = node_reports(nodes, steps, fields_a_line, start_ns, **shape)
    if late:
        reports, random = list(reports), np.random.default_rng(2)
        delays = (random.random(len(reports)) < late) * random.integers(
            60 * nodes, size=len(reports)
        )
        reports = [reports[row] for row in np.argsort(np.arange(len(reports)) + delays)]
    metrics = ["cpu_counter0", "gpu_decimal4", "mem_float6", "net_temp7", "fs_constant8"]
    return Load(
        in_requests(reports, lines_a_request), nodes * steps * 400, start_ns, end_ns, metrics
    )


def single_lines():
    load = fleet(nodes=10, steps=25, fields_a_line=1, lines_a_request=1)
    load.writers = 50
    return load


def recorded(frame, time_column, host_column):
    """A measured table as line protocol, in order of time."""
    frame = frame.drop_duplicates([time_column, host_column]).sort_values(
        time_column, kind="stable"
    )
    stamps, hosts = frame.pop(time_column) * SECOND, frame.pop(host_column)
    frame = frame.select_dtypes("number").dropna(axis="columns", how="all")
    lines = []
    for stamp, host, values in zip(stamps, hosts, frame.to_numpy().tolist(), strict=True):
        fields = [f"{n}={v!r}" for n, v in zip(frame.columns, values, strict=True) if v == v]
        if fields:
            lines.append(f"node,host={host} {','.join(fields)} {stamp}\n")
    span = int(stamps.min()), int(stamps.max()) + SECOND
    samples = int(frame.count().sum())
    return Load(in_requests(lines, LINES_A_REQUEST), samples, *span, ["node_cpu1_temp"])


def quanah():
    frame = pd.read_csv(DATA / "ttu-hpcc/quanah_467nodes_72h_300s.csv.gz", dtype={"job_id": str})
    return recorded(frame, "time", "node")


def cresco6():
    days = sorted((DATA / "cresco6-c6enpls/sensors").glob("*.tsv.gz"))
    frame = pd.concat(pd.read_csv(day, sep="\t") for day in days)
    return recorded(frame.drop(columns="jobid"), "timestamp_measure", "nodename")


LOADS = {
    "standard": fleet,
    "one-field": lambda: fleet(fields_a_line=1),
    "long": lambda: fleet(steps=3600),
    "ragged": lambda: fleet(jitter_ns=2 * SECOND, seed=3),
    "late": lambda: fleet(late=0.1, seed=4),
    "churn": lambda: fleet(job_steps=30, seed=5),
    "single-lines": single_lines,
    "quanah": quanah,
    "cresco6": cresco6,
}
