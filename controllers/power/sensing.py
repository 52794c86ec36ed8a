"""Reading a period's scene from the store."""

from collections.abc import Mapping

import numpy as np

from rackloop.analytics import grids
from rackloop.analytics.signals import FRESH_NS, series_name
from rackloop.controllers.loop import Site
from rackloop.controllers.namesakes import Own, own_by_config
from rackloop.controllers.power.config import PowerConfig
from rackloop.controllers.power.occupants import Occupants
from rackloop.controllers.power.scene import Scene
from rackloop.core.arrays import Floats, Ints
from rackloop.core.clock import MILLISECOND, SECOND
from rackloop.core.errors import RackloopError
from rackloop.core.grid import Grid, Steps
from rackloop.core.job_queries import JobQuery
from rackloop.core.power import EVENTS, REQUESTS, Requests, Reservation, decode_events

_POWER, _WORK, _CPU, _GPU = (f"signal:{series_name(it)}" for it in ("power", "work", "cpu", "gpu"))
# The cooling loop's death must not lift a rack's caps, nor a failed step, which ends its series.
COOLING_LOST = "max by (cluster, rack) (last_over_time(rackloop_cooling_lost[1d])) == 1"

_FRESH_INTERVALS = 3
_SAMPLING_NS, _MOST_STEPS = 10 * SECOND, 6
_BUSY = 0.1  # of its processors


def lost_cooling(site: Site, time_ns: int) -> Grid:
    return grids.without_empty_rows(site.grid(COOLING_LOST, Steps.at(time_ns)))


def uncooled_racks(lost: Grid, own: Own) -> set[str]:
    places = zip(lost.labels.texts("cluster"), lost.labels.texts("rack"), strict=True)
    return {rack for cluster, rack in places if rack and own.may_share_racks(cluster)}


class Sensing:
    def __init__(self, config: PowerConfig, row_of: Mapping[str, int]) -> None:
        self._config, self._row_of = config, row_of
        self.inputs = [_POWER, _WORK, _CPU, _GPU, COOLING_LOST]
        self._occupants = Occupants(row_of)
        self._known = Scene.blank(len(row_of))._replace(partial=True)
        self._served: set[Reservation] = set()  # whose jobs have been seen to run
        self._own = Own(config.cluster)
        self.failure = ""  # of the last scene

    @property
    def doubt(self) -> str:
        return self._own.doubt and f"{self._own.doubt}; give [power] a `cluster`"

    def scene(self, site: Site, time_ns: int) -> Scene:
        """After a failure or in doubt it is partial, with the last known cuts and lost racks."""
        self.failure = ""
        try:
            return self._read(site, time_ns)
        except (RackloopError, OSError) as error:
            self.failure = f"it holds its caps, since it cannot read: {error}"
            return self._known

    def _read(self, site: Site, time_ns: int) -> Scene:
        requests = Requests.decode(site.document(REQUESTS))
        self._known = self._known._replace(requests=Requests(requests.cuts))
        lost, cluster = lost_cooling(site, time_ns), self._config.cluster
        try:
            meters = grids.without_empty_rows(self._query(site, _POWER, time_ns))
            jobs = site.jobs(JobQuery(cluster=cluster, started=True, ended=False))
            self._own = own = own_by_config(cluster, self._row_of, meters.labels, jobs)
        finally:
            self._known = self._known._replace(uncooled=uncooled_racks(lost, self._own))
        if own.doubt:
            return self._known
        self._note_racks(meters := own.series(meters))
        work, cpu, gpu = (
            self._means(own.series(self._query(site, it, time_ns))) for it in (_WORK, _CPU, _GPU)
        )
        stress = np.clip(np.fmax(cpu, gpu), 0, 1)
        occupancy = self._occupants.of(jobs, decode_events(site.document(EVENTS)), stress > _BUSY)

        running = {id for job in jobs for id in (job.id, job.raw_id)}
        self._served = {
            each for each in requests.reservations if each.job in running or each in self._served
        }
        waiting = tuple(each for each in requests.reservations if each not in self._served)
        return Scene(
            self._means(meters),
            work,
            stress,
            *occupancy,
            Requests(requests.cuts, waiting),
            self._known.uncooled,
            self._known.racks,
        )

    def _query(self, site: Site, expression: str, time_ns: int) -> Grid:
        interval_ns = int(self._config.interval)
        count = min(max(interval_ns // _SAMPLING_NS, 1), _MOST_STEPS)
        step_ns = interval_ns // count // MILLISECOND * MILLISECOND
        steps = Steps(time_ns - (count - 1) * step_ns, step_ns, count)
        return site.grid(expression, steps, max(_FRESH_INTERVALS * interval_ns, FRESH_NS))

    def _rows(self, grid: Grid) -> Ints:
        """Each series' node, or -1."""
        codes, hosts = grid.labels.column("host")
        return np.array([self._row_of.get(host, -1) for host in hosts], np.int64)[codes]

    def _means(self, grid: Grid) -> Floats:
        """Over the period, of the nodes that have a reading at its end."""
        sound = grid.present & np.isfinite(grid.values)
        rows = self._rows(grid)
        fresh = sound[:, -1] & (rows >= 0)
        own = np.where(sound, grid.values, 0)[fresh].sum(axis=1) / sound[fresh].sum(axis=1)
        means = np.full(len(self._row_of), np.nan)
        np.fmax.at(means, rows[fresh], own)
        return means

    def _note_racks(self, meters: Grid) -> None:
        """A node stays in its rack when its sensors stop."""
        racks = list(self._known.racks) or [""] * len(self._row_of)
        codes, names = meters.labels.column("rack")
        for row, code in zip(self._rows(meters).tolist(), codes.tolist(), strict=True):
            if row >= 0 and code:
                racks[row] = names[code]
        self._known = self._known._replace(racks=racks)
