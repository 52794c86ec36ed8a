"""Adding up what runs used on each of their nodes."""

from collections.abc import Sequence

import numpy as np

from rackloop.analytics.jobs.coverage import covered_seconds
from rackloop.analytics.jobs.placements import Nodes, Placements
from rackloop.analytics.jobs.scene import Scene, scenes
from rackloop.analytics.jobs.sensors import Sensors
from rackloop.analytics.jobs.spans import sums, windows
from rackloop.analytics.jobs.table_views import ALLOCATION, among, started_runs
from rackloop.analytics.jobs.uses import GpuSet, Uses
from rackloop.analytics.signals import POWER
from rackloop.core.arrays import Ints, Mask, offsets_of
from rackloop.core.clock import DAY, HOUR, LATEST, MINUTE, SECOND
from rackloop.core.jobs import Job
from rackloop.storage.jobs.table import JobTable

LONG_NS = 12 * HOUR  # a longer run's CPU and GPU use comes from rollups
_PLOTTED = (POWER, "cpu", "gpu", "memory")
USES = ("cpu", "gpu", "memory", "capped")

_BRIEF_NS = 15 * MINUTE  # up to this, a run is looked at every second, and beyond it every ten
_SERIES_A_NODE = 256


def trace_step_ns(duration_ns: int) -> int:
    return SECOND if duration_ns <= _BRIEF_NS else 10 * SECOND * (1 + duration_ns // (30 * DAY))


class Totals:
    """Of some runs, all long or none. Its arrays have an item for each of their placements.

    Use is in busy cores (else nodes), busy GPUs and bytes. A trace is its sum over a run's nodes
    at each multiple of the run's step.
    """

    def __init__(
        self, sensors: Sensors, table: JobTable, runs: Sequence[Job], now_ns: int, plots: bool
    ) -> None:
        self.runs, self.nodes = runs, Nodes(sensors.twins)
        self.placements = own = self.nodes.place(runs, now_ns)
        self.starts = np.array([run.start_ns for run in runs], np.int64)
        self.ends = np.maximum(self.starts, np.array([run.end_ns or now_ns for run in runs]))
        self._coarse = bool((self.ends - self.starts > LONG_NS).any())

        self.steps = np.array([trace_step_ns(each) for each in (self.ends - self.starts).tolist()])
        self.first_steps = -(-self.starts // self.steps)
        self.trace_offsets = offsets_of(-(-self.ends // self.steps) - self.first_steps)
        traced = _PLOTTED if plots else (POWER, "memory")
        self.traces = {name: np.full(self.trace_offsets[-1] + 1, np.nan) for name in traced}

        size = len(own.runs)
        self.joules = np.zeros((len(sensors.names[POWER]), size))
        self.power_seconds = np.zeros_like(self.joules)
        self.ceded_seconds = np.zeros(size)  # to its neighbours, by their share of the cores
        self.charges = np.zeros((2, size))
        self.integrals = {name: np.zeros(size) for name in USES}
        self.seconds = {name: np.zeros(size) for name in USES}  # with readings
        self.gpus = np.zeros((len(GpuSet), size), np.int64)
        self.resolutions_ns = np.zeros(size, np.int64)
        if size:
            self._add_all(sensors, table, now_ns)

    def _add_all(self, sensors: Sensors, table: JobTable, now_ns: int) -> None:
        own, names = self.placements, list(self.nodes.numbers)
        keys = {(run.cluster, run.id, run.start_ns) for run in self.runs}
        oldest_ns, _ = sensors.store.span() or (LATEST, 0)
        first_ns = max(int(own.starts.min()), oldest_ns // DAY * DAY)
        for window in windows(first_ns, int(own.ends.max())):
            since_ns, until_ns = window
            if not len(there := np.flatnonzero((own.starts < until_ns) & (own.ends > since_ns))):
                continue
            used, numbers = np.unique(own.nodes[there], return_inverse=True)
            nodes = Nodes(sensors.twins)
            nodes.add(map(names.__getitem__, used.tolist()))
            hosts = among(nodes.hosts())
            found = started_runs(
                table, ALLOCATION, since_ns=since_ns, until_ns=until_ns, host=hosts
            )
            others = [run for run in found if (run.cluster, run.id, run.start_ns) not in keys]
            theirs = nodes.place(others, now_ns, grow=False)
            parts = (
                own.take(there)._replace(nodes=numbers),
                theirs._replace(runs=theirs.runs + len(self.runs)),
            )
            both = Placements._make(map(np.concatenate, zip(*parts, strict=True)))
            runs = [*self.runs, *others]
            for scene, rows, uses in scenes(
                sensors, window, nodes, runs, both, _SERIES_A_NODE, self._read
            ):
                mine = rows < len(there)
                self._add(scene, mine, there[rows[mine]], uses)

    def _read(self, scene: Scene, rows: Ints) -> tuple[Scene, Ints, Uses]:
        """Everything that may prove too much to hold."""
        return scene, rows, Uses(scene, scene.placements.runs < len(self.runs), self._coarse)

    def _add(self, scene: Scene, mine: Mask, own: Ints, uses: Uses) -> None:
        """The scene's placements that are `mine` are the `own` ones here."""
        self.joules[:, own] += scene.joules()[:, mine]
        self.charges[:, own] += scene.charges()[:, mine]
        covered = covered_seconds(scene.sensors, scene.power, scene.spans.take(mine))
        self.power_seconds[:, own] += covered
        ceded = scene.stays.seconds * (1 - scene.core_shares)
        self.ceded_seconds[own] += scene.by_placement(ceded)[mine]
        resolution_ns = scene.sensors.resolution_ns(scene.window)
        self.resolutions_ns[own] = self.resolutions_ns[own].clip(resolution_ns)
        self.gpus[:, own] |= uses.gpus[:, mine]
        origins = self.trace_offsets[:-1] - self.first_steps
        for name, measured, spans, holders, weights, seconds in uses.pieces:
            if (trace := self.traces.get(name)) is not None:
                runs = scene.placements.runs[holders]
                measured.add_values(spans, weights, origins[runs], self.steps[runs], trace)
            if name in USES:
                areas = measured.integrals(spans)[0] * weights
                self.integrals[name][own] += sums(holders, areas, len(mine))[mine]
                self.seconds[name][own] += sums(holders, seconds, len(mine))[mine]
