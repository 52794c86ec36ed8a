"""The operator that aggregates signals over each running job's nodes."""

from collections.abc import Callable

import numpy as np

from rackloop.analytics import grids, rows
from rackloop.analytics.jobs.config import JobSettings
from rackloop.analytics.jobs.live_readings import LiveReadings
from rackloop.analytics.jobs.placements import Nodes
from rackloop.analytics.operator import OperatorSection
from rackloop.analytics.signals import Source, series_name
from rackloop.analytics.statistics import Groups
from rackloop.client import job_reports
from rackloop.client.connection import Connection
from rackloop.core.arrays import Floats, Mask
from rackloop.core.errors import BadInput
from rackloop.core.grid import Grid, Querier, Steps
from rackloop.core.job_reports import Occupancy
from rackloop.core.labels import Column, LabelTable
from rackloop.core.series import NAME

REPORTING = "job:reporting_nodes"
STATISTICS = ("sum", "mean", "median", "min", "max")
DECILES = ("p10", "p20", "p30", "p40", "p60", "p70", "p80", "p90")

_MOST_CELLS = 1 << 22


def ask_agent(since_ns: int, until_ns: int) -> Occupancy:
    """The one that RACKLOOP_URL names."""
    with Connection() as connection:
        return job_reports.occupancy(connection, since_ns, until_ns)


class JobAggregation:
    def __init__(
        self,
        config: OperatorSection,
        settings: JobSettings,
        occupancy: Callable[[int, int], Occupancy],
    ) -> None:
        self.config, self.settings = config, settings
        self.name = config.name
        self.interval_ns = int(config.interval)
        self._occupancy = occupancy
        self._sources = {name: settings.signals.sources(name) for name in settings.aggregated()}
        every_source = [source for own in self._sources.values() for source in own]
        self.inputs = [text for source in every_source for text in source[1:] if text]
        names = [*(f"job:{series_name(name)}" for name in self._sources), REPORTING]
        self.outputs = [{NAME: name} for name in names]

    def evaluate(self, querier: Querier, steps: Steps, latest: Grid) -> list[Grid]:
        occupancy = self._occupancy(int(steps.start_ns), int(steps.end_ns))
        jobs = _Jobs(occupancy, steps)
        results = [grids.empty(steps)]
        if jobs.running.any():
            readings = LiveReadings(querier, steps, jobs.nodes, self.inputs)
            for signal, sources in self._sources.items():
                results += jobs.aggregate(signal, sources, readings)
        return results


class _Jobs:
    """Those that run at some steps. The runs of one id share their series."""

    def __init__(self, occupancy: Occupancy, steps: Steps) -> None:
        self._steps, self.nodes = steps, Nodes(occupancy.twins)
        runs, times = occupancy.runs, steps.times()
        placements = self.nodes.place(runs, steps.end_ns)
        if steps.size > 1 and len(placements.runs) * steps.size > _MOST_CELLS:
            raise BadInput("too many jobs and steps at once")  # so it is given fewer
        self._where = placements.nodes
        # A reading at the moment of the start is still that of the job before.
        self.running = (placements.starts[:, None] < times) & (times <= placements.ends[:, None])
        self._busy = np.zeros((len(self.nodes.numbers), steps.size), np.bool_)
        placed, when = np.nonzero(self.running)
        self._busy[self._where[placed], when] = True

        ids, clusters = Column.of(r.id for r in runs), Column.of(r.cluster for r in runs)
        names = LabelTable(len(runs), {"job_id": ids, "cluster": clusters})
        jobs, firsts = rows.distinct(names)
        self._labels, self._jobs = names.take(firsts), jobs[placements.runs]
        is_wide = np.bincount(placements.runs, minlength=len(runs))[placements.runs] > 1
        self._is_wide = self._count(self.running & is_wide[:, None]) > 0

    def aggregate(self, signal: str, sources: list[Source], readings: LiveReadings) -> list[Grid]:
        results = []
        values = np.full(self._busy.shape, np.nan)
        for source in sources:
            if not (lacking := self._busy & np.isnan(values)).any():
                break
            own = readings.read(source.expr, lacking)
            if not (found := lacking & ~np.isnan(own)).any():
                continue
            if source.plus:
                own += np.nan_to_num(readings.read(source.plus, found))
            np.copyto(values, own, where=found)
            counts = self._count(found[self._where] & self.running)
            labels = {NAME: REPORTING, "signal": signal, "source": source.name}
            results.append(grids.relabel(self._rows([""], [counts], counts > 0), labels))
        if results:
            of_jobs = np.where(self.running, values[self._where], np.nan)
            groups = Groups(of_jobs, self._jobs, self._labels.size)
            known = groups.counts > 0
            for names, present in ((STATISTICS, known), (DECILES, known & self._is_wide)):
                if present.any():
                    own_rows = self._rows(list(names), list(map(groups.statistic, names)), present)
                    results.append(grids.relabel(own_rows, {NAME: f"job:{series_name(signal)}"}))
        return results

    def _count(self, cells: Mask) -> Floats:
        """For each job and step, of its placements."""
        placed, when = np.nonzero(cells)
        size, steps = self._labels.size, self._steps.size
        counts = np.bincount(self._jobs[placed] * steps + when, minlength=size * steps)
        return counts.reshape(size, steps).astype(np.float64)

    def _rows(self, statistics: list[str], values: list[Floats], present: Mask) -> Grid:
        """Each statistic in turn, of the jobs that have it."""
        jobs = np.flatnonzero(grids.any_step(present))
        every = np.tile(jobs, len(statistics))
        stat = Column.of(statistics).take(np.arange(len(statistics)).repeat(len(jobs)))
        labels = self._labels.take(every).with_column("stat", stat)
        taken = np.concatenate([each.take(jobs, axis=0) for each in values])
        return Grid(labels, self._steps, taken, present.take(every, axis=0))
