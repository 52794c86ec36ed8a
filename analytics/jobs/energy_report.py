"""Where the energy of a period went: to jobs, to idle nodes, or to what no node's sensor sees."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rackloop.analytics.jobs.coverage import covered_seconds
from rackloop.analytics.jobs.meter import read_meter
from rackloop.analytics.jobs.placements import Nodes, look_up
from rackloop.analytics.jobs.scene import Scene, scenes
from rackloop.analytics.jobs.sensors import Sensors
from rackloop.analytics.jobs.spans import Spans, Window, cut, sums, windows
from rackloop.analytics.jobs.table_views import ALLOCATION, started_runs
from rackloop.analytics.signals import POWER
from rackloop.core.arrays import Floats, Ints, grown
from rackloop.core.clock import HOUR, SECOND
from rackloop.core.job_reports import EnergyReport, Part, ReportKey
from rackloop.storage.jobs.table import JobTable

_SERIES_A_NODE = 4


class _Columns(NamedTuple):
    """Of the table of groups. The joules of each source follow."""

    runs: int = 0
    share_seconds: int = 1
    seconds: int = 2
    covered_seconds: int = 3
    cost: int = 4
    co2_grams: int = 5


_AT = _Columns()


def energy_report(
    sensors: Sensors, table: JobTable, since_ns: int, until_ns: int, by: ReportKey, now_ns: int
) -> EnergyReport:
    books = _Books(sensors, table, since_ns, by, now_ns)
    until_ns = max(since_ns, min(until_ns, now_ns))
    for window in windows(since_ns, until_ns):
        books.add(window)
    return books.report(until_ns)


class _Books:
    def __init__(
        self, sensors: Sensors, table: JobTable, since_ns: int, by: ReportKey, now_ns: int
    ) -> None:
        self._sensors, self._table = sensors, table
        self._since_ns, self._by, self._now_ns = since_ns, by, now_ns
        self._nodes, self._keys = Nodes(sensors.twins), dict[str, int]()
        self._reporting: set[int] = set()
        self._groups = np.zeros((0, len(_AT) + len(sensors.names[POWER])))
        self._of_nodes = np.zeros(len(sensors.names[POWER]))
        self._of_meters = np.zeros(len(sensors.names["facility"]))
        self._idle = self._outside_meter = self._metered_seconds = 0.0
        self._resolution_ns = 0

    def add(self, window: Window) -> None:
        sensors, nodes = self._sensors, self._nodes
        sensors.budget.check()
        meter, whole = read_meter(sensors, window), window.whole(np.zeros(1, np.int64))
        self._of_meters += meter.integrals(whole)[:, 0]
        self._metered_seconds += covered_seconds(sensors, meter, whole).sum()
        tiles = cut(*whole, *meter.tiles)
        unmetered = tiles.take(~meter.covers(tiles))
        self._resolution_ns = max(self._resolution_ns, sensors.resolution_ns(window))

        for labels in sensors.power_labels(window):
            nodes.add(nodes.column(labels).compact().values[1:])
        start_ns, end_ns = window
        fields = dict.fromkeys([*ALLOCATION, self._by])
        runs = started_runs(self._table, list(fields), since_ns=start_ns, until_ns=end_ns - 1)
        # One that ended just as the period began belongs to the one before.
        runs = [run for run in runs if run.end_ns != start_ns or run.start_ns == start_ns]
        keys = [getattr(run, self._by) or "" for run in runs]
        for key in dict.fromkeys(keys):
            self._keys.setdefault(key, len(self._keys))
        groups = look_up(keys, self._keys)
        self._groups = grown(self._groups, len(self._keys))
        is_new = [start_ns == self._since_ns or (run.start_ns or 0) >= start_ns for run in runs]
        self._groups[:, _AT.runs] += sums(groups, np.array(is_new, float), len(self._groups))

        placements, first = nodes.place(runs, self._now_ns), 0
        for scene in scenes(
            sensors, window, nodes, runs, placements, _SERIES_A_NODE, lambda scene, _: scene
        ):
            self._add_scene(scene, groups[scene.placements.runs], unmetered)
            self._reporting.update((first + np.unique(scene.power.tiles.places)).tolist())
            first += scene.size

    def _add_scene(self, scene: Scene, groups: Ints, unmetered: Spans) -> None:
        self._of_nodes += scene.slot_joules.sum(axis=1)
        self._idle += scene.slot_joules[:, scene.occupants == 0].sum()
        if unmetered.size:
            every = unmetered.take(np.tile(np.arange(unmetered.size), scene.size))
            gaps = every.at(np.arange(scene.size).repeat(unmetered.size))
            self._outside_meter += scene.power.integrals(gaps).sum()
        columns = (
            scene.by_placement(scene.stays.seconds * scene.core_shares),
            scene.spans.seconds,
            covered_seconds(self._sensors, scene.power, scene.spans).sum(axis=0),
            *scene.charges(),
            *scene.joules(),
        )
        for place, column in enumerate(columns, _AT.share_seconds):
            self._groups[:, place] += sums(groups, column, len(self._groups))

    def report(self, until_ns: int) -> EnergyReport:
        sensors, nodes, facility = self._sensors, self._of_nodes.sum(), self._of_meters.sum()
        rows = zip(self._keys, self._groups, strict=False)
        groups = [self._part(key or None, row) for key, row in rows]
        jobs = self._part(None, self._groups.sum(axis=0))
        has_nodes, has_meter = bool(self._reporting), self._metered_seconds > 0
        seconds = (until_ns - self._since_ns) / SECOND
        return EnergyReport(
            since_ns=self._since_ns,
            until_ns=until_ns,
            nodes=len(self._reporting),
            node_energy_joules=_figure(nodes, has_nodes),
            energy_sources=_named(sensors.names[POWER], self._of_nodes),
            job_energy_joules=_figure(jobs.energy_joules or 0, has_nodes),
            idle_energy_joules=_figure(self._idle, has_nodes),
            unmeasured_energy_joules=_figure(facility + self._outside_meter - nodes, has_meter),
            facility_energy_joules=_figure(facility, has_meter),
            facility_sources=_named(sensors.names["facility"], self._of_meters),
            facility_coverage_ratio=round(float(self._metered_seconds) / (seconds or 1), 9),
            outside_meter_joules=_figure(self._outside_meter, has_meter),
            resolution_s=self._resolution_ns // SECOND or None,
            currency=sensors.settings.jobs.currency,
            jobs=jobs,
            by=self._by,
            groups=sorted(groups, key=lambda part: (-(part.energy_joules or 0), part.key or "")),
        )

    def _part(self, key: str | None, row: Floats) -> Part:
        joules, seconds, covered = row[len(_AT) :], row[_AT.seconds], row[_AT.covered_seconds]
        jobs = self._sensors.settings.jobs
        return Part(
            key=key,
            runs=int(row[_AT.runs]),
            node_hours=float(row[_AT.share_seconds]) * SECOND / HOUR,
            energy_joules=_figure(joules.sum(), covered > 0),
            energy_sources=_named(self._sensors.names[POWER], joules),
            coverage_ratio=_figure(round(covered / (seconds or 1), 9), seconds > 0),
            cost=_figure(row[_AT.cost], covered > 0 and jobs.price is not None),
            co2_grams=_figure(row[_AT.co2_grams], covered > 0 and jobs.intensity is not None),
        )


def _figure(value: float, is_known: bool) -> float | None:
    return float(value) if is_known and math.isfinite(value) else None


def _named(names: Sequence[str], joules: Floats) -> dict[str, float]:
    return {name: own for name, own in zip(names, joules.tolist(), strict=True) if own}
