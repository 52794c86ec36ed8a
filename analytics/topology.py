"""Giving each CPU's series the core and the socket that an info series has for that CPU."""

import numpy as np

from rackloop.analytics import grids, rows
from rackloop.core.arrays import Ints, Mask
from rackloop.core.grid import Grid, Querier, Steps
from rackloop.core.labels import LabelTable

DEFAULT = "node_cpu_topology_info"

_CPU = ("cluster", "host", "cpu")
_NOWHERE = -1


def placed(
    labels: LabelTable, querier: Querier, topology: str, steps: Steps, lookback_ns: int
) -> tuple[LabelTable, Ints, Mask]:
    """A row for each series and each place that it has: its labels, its row in `labels`, and when.

    A series that names its socket itself stays as it is. A CPU has one place at a time.
    """
    own = np.flatnonzero(labels.column("socket").codes)
    members = [(labels.take(own), own, np.ones((len(own), steps.size), np.bool_))]
    cpus = np.flatnonzero((labels.column("cpu").codes > 0) & (labels.column("socket").codes == 0))
    if len(cpus):
        info = querier.grid(f"timestamp({topology}\n)", steps, lookback_ns)
        # An expression may have summed the cluster's label away.
        join = _CPU if labels.column("cluster").codes.any() else _CPU[1:]
        known, (wanted, offered) = rows.unite(
            [labels.only(join).take(cpus), info.labels.only(join)]
        )
        places = _newest(info, offered, known.size).take(wanted, axis=0)
        while len(left := np.flatnonzero(grids.any_step(places != _NOWHERE))):
            cpus, places = cpus[left], places[left]
            chosen = places.max(axis=1)
            there = places == chosen[:, None]
            joined = {**labels.take(cpus).columns}
            joined |= {
                label: info.labels.column(label).take(chosen) for label in ("core", "socket")
            }
            members.append((LabelTable(len(cpus), joined), cpus, there))
            places[there] = _NOWHERE
    tables, origins, times = zip(*members, strict=True)
    return LabelTable.joined(tables), np.concatenate(origins), np.concatenate(times)


def _newest(info: Grid, cpus: Ints, size: int) -> Ints:
    """For each CPU and step, its row of `info`. After a change, the old one is still in view."""
    found, steps = np.nonzero(info.present)
    order = np.argsort(info.values[found, steps], kind="stable")
    found, steps = found[order], steps[order]
    places = np.full((size, info.steps.size), _NOWHERE)
    places[cpus[found], steps] = found  # the last assignment stands
    return places
