"""What admission reads from the store: power, lost cooling, the budget and the power loop."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rackloop.analytics import grids
from rackloop.analytics.signals import FRESH_NS
from rackloop.controllers.loop import FRESH_INTERVALS, Site
from rackloop.controllers.namesakes import own_by_slurm, spoken
from rackloop.controllers.power.sensing import COOLING_LOST, lost_cooling, uncooled_racks
from rackloop.controllers.power.status import last_period
from rackloop.controllers.scheduling.config import POWER, AdmissionConfig
from rackloop.controllers.scheduling.observation import Caps
from rackloop.controllers.scheduling.running import Inventory, Readings
from rackloop.core.arrays import Floats
from rackloop.core.clock import MINUTE
from rackloop.core.errors import Unavailable
from rackloop.core.grid import Grid, Steps
from rackloop.core.power import REQUESTS, PowerStatus, Requests

INPUTS = [POWER, COOLING_LOST]

_CAPS_FRESH_NS = 5 * MINUTE
_ROUNDING_WATTS = 1


class Scene(NamedTuple):
    readings: Readings
    uncooled: dict[str, list[str]]  # the nodes of each rack that has lost its cooling
    budget_watts: float
    caps: Caps | None
    requests: Requests
    doubt: str  # why some readings were left out


class Sensing:
    """`racks` gives nodes by rack, besides the `rack` label of their readings."""

    def __init__(
        self, config: AdmissionConfig, inventory: Inventory, racks: Mapping[str, Sequence[str]]
    ) -> None:
        self._config, self._inventory, self._racks = config, inventory, racks
        self._labelled: dict[int, str] = {}  # a node stays in its rack when its sensors stop

    def scene(self, site: Site, time_ns: int, squeezing: str, cluster: str) -> Scene:
        """`squeezing` is the job for which watts have been reserved, and `cluster` is Slurm's."""
        inventory = self._inventory
        lookback_ns = max(FRESH_INTERVALS * self._config.interval, FRESH_NS)
        meters = grids.without_empty_rows(site.grid(POWER, Steps.at(time_ns), lookback_ns))
        own = own_by_slurm(cluster, inventory.row_of, meters.labels, site)
        if own.labels and not (own.doubt or any(map(own.counts, own.labels))):
            # That may be an earlier name of this very cluster.
            own = own._replace(doubt=f"its nodes' meters all belong to {spoken(own.labels)}")
        watts = self._watts(own.series(meters))
        lost, members = uncooled_racks(lost_cooling(site, time_ns), own), defaultdict(list)
        for row, rack in self._labelled.items() if lost else ():
            members[rack].append(inventory.hosts[row])
        uncooled = {rack: [*members[rack], *self._racks.get(rack, ())] for rack in sorted(lost)}
        mask = np.zeros(len(watts), np.bool_)
        for hosts in uncooled.values():
            mask[inventory.rows(hosts)] = True
        requests = Requests.decode(site.document(REQUESTS)).at(time_ns)
        status = last_period(site, time_ns, requests)
        caps = _caps(status, time_ns, squeezing)
        doubt = own.doubt and (
            f"{own.doubt}, so their readings are left out; label Slurm's nodes {cluster!r}, or "
            "give [slurm] their label as its `cluster`"
        )
        return Scene(Readings(watts, mask), uncooled, self._budget(status), caps, requests, doubt)

    def _watts(self, grid: Grid) -> Floats:
        row_of = self._inventory.row_of
        codes, hosts = grid.labels.column("host")
        rows = np.array([row_of.get(host, -1) for host in hosts], np.int64)[codes]
        fresh = grid.present[:, 0] & np.isfinite(grid.values[:, 0]) & (rows >= 0)
        watts = np.full(len(row_of), np.nan)
        np.fmax.at(watts, rows[fresh], grid.values[fresh, 0])
        codes, racks = grid.labels.column("rack")
        placed = zip(rows.tolist(), codes.tolist(), strict=True)
        self._labelled.update((row, racks[code]) for row, code in placed if row >= 0 and code)
        return watts

    def _budget(self, status: PowerStatus) -> float:
        config = self._config
        given = [config.budget_watts] if config.budget_watts else []
        given += [budget.budget_watts for budget in status.budgets if budget.scope == "cluster"]
        if not (given or config.energy_kwh):
            raise Unavailable("[admission] has no `budget_watts`, and no power loop reports one")
        given += [cut.watts for cut in status.requests.cuts if cut.scope == "cluster"]
        return min(given, default=math.inf)


def _caps(status: PowerStatus, time_ns: int, squeezing: str) -> Caps | None:
    if not status.enforced or time_ns - (status.time_ns or 0) > _CAPS_FRESH_NS:
        return None
    cluster, reserved = status.budgets[0], status.requests.reservations
    usable = cluster.budget_watts - cluster.headroom_watts
    own = sum(each.watts for each in reserved if each.job == squeezing)
    others = sum(each.watts for each in reserved) - own
    freed = own <= cluster.reserved_watts + _ROUNDING_WATTS and (
        0 < own <= usable - cluster.allocated_watts + _ROUNDING_WATTS
    )
    return Caps(usable - others - cluster.least_watts, squeezing if freed else "")
