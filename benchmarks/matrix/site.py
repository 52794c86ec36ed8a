"""A generated site of any size: its nodes, its jobs and its readings."""

import random
import time
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from rackloop.analytics.notifying.folding import fold
from rackloop.core.clock import DAY, HOUR, MINUTE, SECOND
from rackloop.core.job_summary import Summary
from rackloop.core.jobs import Job
from rackloop.core.labels import LabelTable

CLUSTER = "fjord"
STEP_NS = 10 * SECOND
PAST_NS, DENSE_NS = 26 * HOUR, 30 * MINUTE  # before the dense part, a reading every 5 minutes
_SEED = 20_270_104
_PROGRAMS = ("gromacs", "icon", "vasp", "train", "openfoam", "blast", "chroma")


class Size(NamedTuple):
    nodes: int
    old_jobs: int  # of the year before the nodes' readings
    days: int  # of ten meters' hourly readings


SIZES = {"small": Size(15, 100, 2), "usual": Size(150, 10_000, 36), "10x": Size(1500, 100_000, 360)}


class Site:
    def __init__(self, size):
        self.size, self.nodes = size, size.nodes
        self.rng, self._noise = random.Random(_SEED), np.random.default_rng(_SEED)
        self.now_ns = time.time_ns() // STEP_NS * STEP_NS
        self._lay_out()
        self._ids = iter(range(4_000_000, 9_000_000))
        self.old = [self._old_job(number) for number in range(size.old_jobs)]
        self._spans = []  # of each recent run: its rows, start, end and load
        runs = [job for rows in self._blocks() for job in self._runs_on(rows)]
        self.ended = [job for job in runs if job.end_ns]
        self.running = [job for job in runs if not job.end_ns]
        self.waiting = [
            self.request(self.now_ns - self.rng.randrange(600, 9000) * SECOND)
            for _ in range(2 * size.nodes)
        ]
        self._totals, self._last_ns = {}, self.now_ns - PAST_NS

    def _lay_out(self):
        """Three partitions with unlike names, in racks of unlike sizes."""
        cpu, gpu = self.nodes * 6 // 10, self.nodes * 3 // 10
        self.hosts, self.racks = [], []
        while (first := len(self.hosts)) < self.nodes:
            rack = len(set(self.racks)) + 1
            for slot, row in enumerate(range(self.nodes)[first:][: self.rng.randrange(24, 49)], 1):
                names = f"c{rack}n{slot:02}", f"gpu-{row - cpu + 1:04}", f"bigmem{row}"
                self.hosts.append(names[(row >= cpu) + (row >= cpu + gpu)])
                self.racks.append(f"row{rack % 3}-{rack}")
        edges = {"batch": (0, cpu), "accel": (cpu, cpu + gpu), "fat": (cpu + gpu, self.nodes)}
        self.partitions = {name: range(*edge) for name, edge in edges.items()}

    def request(self, submit_ns, partition="batch", count=None):
        rng, id = self.rng, str(next(self._ids))
        user, count = int(self.nodes * rng.random() ** 3), count or rng.choice([1, 1, 1, 2, 4])
        return Job(
            id=id,
            raw_id=id,
            cluster=CLUSTER,
            submit_ns=submit_ns,
            state="PENDING",
            reason="Resources",
            name=f"{_PROGRAMS[user % len(_PROGRAMS)]}_case{rng.randrange(20)}",
            user=f"u{user}",
            account=f"grant{user // 5}",
            partition=partition,
            node_count=count,
            cpus=64 * count,
            gpus=4 * count * (partition == "accel"),
            memory_bytes=count << 38,
            time_limit_s=2 * 86_400,
            priority=rng.randrange(1, 10**6),
        )

    def started(self, rows, start_ns):
        partition = next(name for name, own in self.partitions.items() if rows[0] in own)
        job = self.request(start_ns - self.rng.randrange(3000) * SECOND, partition, len(rows))
        nodes = fold(self.hosts[row] for row in rows) if len(rows) > 1 else self.hosts[rows[0]]
        return replace(job, state="RUNNING", reason=None, start_ns=start_ns, nodes=nodes)

    def _ended(self, job, end_ns):
        state = self.rng.choice(["COMPLETED"] * 7 + ["FAILED", "TIMEOUT"])
        return replace(job, end_ns=end_ns, state=state, exit_code=0)

    def _old_job(self, number):
        start_ns = self.now_ns - 368 * DAY + 365 * 86_400 * number // self.size.old_jobs * SECOND
        seconds, watts = self.rng.randrange(1, 30_000), self.rng.uniform(150, 550)
        job = self.started([self.rng.randrange(self.nodes)], start_ns)
        summary = Summary(
            computed_ns=start_ns + DAY,
            energy_joules=watts * seconds,
            energy_source="host_power_watts",
            mean_power_watts=watts,
            coverage_ratio=1,
        )
        return replace(self._ended(job, start_ns + seconds * SECOND), summary=summary)

    def _blocks(self):
        """Nodes that run their jobs together. The first is a tenth of the machine."""
        width = max(2, self.nodes // 10)
        for rows in self.partitions.values():
            while rows:
                yield rows[:width]
                rows, width = rows[width:], self.rng.choice([1, 1, 1, 2, 2, 4, 8])

    def _runs_on(self, rows):
        """Those of the first block last eight hours. The last nodes are idle now."""
        time_ns, is_wide = self.now_ns - PAST_NS, rows[0] == 0
        is_idle = rows[-1] >= self.nodes - max(2, self.nodes // 25)
        while (time_ns := time_ns + self.rng.randrange(900) * SECOND) < self.now_ns - MINUTE:
            seconds = 28_800 if is_wide else 60 + round(self.rng.lognormvariate(7.8, 1.2))
            job, end_ns = self.started(rows, time_ns), time_ns + seconds * SECOND
            is_over = end_ns < self.now_ns - MINUTE
            if is_idle and not is_over:
                return
            load = self.rng.uniform(0.3, 1)
            self._spans.append((rows, time_ns, end_ns if is_over else 2**62, load))
            yield self._ended(job, end_ns) if is_over else job
            time_ns = end_ns

    def past_times(self):
        dense_ns = self.now_ns - DENSE_NS
        sparse = np.arange(self.now_ns - PAST_NS, dense_ns, 5 * MINUTE)
        return np.append(sparse, np.arange(dense_ns, self.now_ns + 1, STEP_NS))

    def readings(self, times):
        """Each series' labels, and a row of values for each. Times go on from the last call's."""
        busy = np.zeros((self.nodes, len(times)))
        for rows, start_ns, end_ns, load in self._spans:
            if start_ns <= times[-1] and end_ns >= times[0]:
                first, last = times.searchsorted([start_ns, end_ns])
                busy[rows.start : rows.stop, first:last] = load
        busy *= 0.9 + 0.1 * np.sin(times / (40 * SECOND) + np.arange(self.nodes)[:, None] // 9)
        seconds, self._last_ns = np.diff(times, prepend=self._last_ns) / SECOND, times[-1]

        def noisy(values, size):
            return (values + self._noise.normal(0, size, values.shape)).round()

        def total(key, rates):
            totals = self._totals.get(key, 0) + (rates * seconds).cumsum(axis=1)
            self._totals[key] = totals[:, -1:]
            return totals.round(2)

        watts, every = noisy(110 + 440 * busy, 4), range(self.nodes)
        yield "host_power_watts", {}, every, watts
        yield "rapl_power_watts", {}, every, (0.7 * watts).round()
        yield "node_load1", {}, every, (64 * busy).round(2)
        yield "node_memory_MemTotal_bytes", {}, every, np.full(busy.shape, 2.0**38)
        yield "node_memory_MemAvailable_bytes", {}, every, (2.0**38 * (1 - 0.7 * busy)).round(-6)
        yield "node_perf_instructions_total", {"cpu": "0"}, every, total("work", 1e11 * busy)
        yield "node_network_receive_bytes_total", {"device": "ib0"}, every, total("ib", 1e9 * busy)
        for way in ("read", "write"):
            name = f"lustre_client_{way}_bytes_total"
            yield name, {"fs": "scratch"}, every, total(way, 3e7 * busy**2)
        for chip in "01":
            labels = {"chip": f"platform_coretemp_{chip}", "sensor": "temp1"}
            yield "node_hwmon_temp_celsius", labels, every, noisy(38 + 42 * busy, 1)
        for cpu in "0123":
            for mode, share in (("user", busy), ("idle", 1 - busy)):
                labels = {"cpu": cpu, "mode": mode}
                yield "node_cpu_seconds_total", labels, every, total((cpu, mode), share)
        for gpu in "0123":
            own = busy[rows := self.partitions["accel"]]
            yield "DCGM_FI_DEV_GPU_UTIL", {"gpu": gpu}, rows, (100 * own).round()
            yield "DCGM_FI_DEV_GPU_TEMP", {"gpu": gpu}, rows, noisy(35 + 30 * own, 1)
            yield "DCGM_FI_DEV_POWER_USAGE", {"gpu": gpu}, rows, noisy(10 + 30 * own, 1)
        for rack in sorted(set(self.racks)):
            inlet = noisy(np.full((1, len(times)), 330.0), 2) / 10
            yield "coolant_inlet_celsius", {"rack": rack}, None, inlet
        yield "facility_power_watts", {}, None, (1.1 * watts.sum(axis=0, keepdims=True)).round()

    def labels_of(self, readings):
        def places(rows):
            return [{"host": self.hosts[n], "rack": self.racks[n]} for n in rows] if rows else [{}]

        return LabelTable.from_rows(
            [
                {"__name__": name, **labels, **place}
                for name, labels, rows, _ in readings
                for place in places(rows)
            ]
        )
