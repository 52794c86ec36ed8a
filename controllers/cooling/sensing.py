"""From PromQL to the racks and components that a cooling policy is shown."""

import math
from typing import NamedTuple

import numpy as np

from rackloop.analytics import expressions, grids
from rackloop.controllers.cooling.config import ComponentConfig, CoolingConfig
from rackloop.controllers.cooling.observation import Observation
from rackloop.controllers.namesakes import Own, spoken
from rackloop.core.arrays import Floats, Ints, Mask
from rackloop.core.clock import SECOND
from rackloop.core.errors import BadInput, RackloopError, Unavailable
from rackloop.core.grid import Grid, Querier, Steps
from rackloop.core.labels import LabelTable
from rackloop.core.limits import FUTURE_NS
from rackloop.core.series import NAME

_DEAD_CELSIUS = 0  # dead sensors report this or less, and no part that runs is so cold
_CLOCK_SLACK_NS = 30 * SECOND
# The check knows the site's meters and limits, and people see the same as the loop.
_LOW_FLOW = 'ALERTS{alertname="CoolantFlowLow", alertstate="firing"}'


class Kind(NamedTuple):
    """The components of one table: a row each, and a column a step."""

    labels: LabelTable
    measured: Floats
    lowest: Floats
    highest: Floats
    is_forecast: Mask
    is_ahead: Mask  # it has readings from the future; one column
    hot: Floats
    critical: Floats


class Survey(NamedTuple):
    """Some steps of all racks. A rack without components has no loop."""

    racks: LabelTable
    known_rows: Ints  # of the racks that were known before
    counts: Ints  # the components that each has, by its inventory or else the most ever seen
    running: Ints  # those of them that are not known to be off
    kinds: list[Kind]
    rack: Ints  # of each component, one kind after the other
    parts: Kind  # all kinds together, with only the labels `cluster` and `host`
    doubt: str  # why the readings of some racks were left out

    def observation(self, step: int, setting: Floats, target: Floats) -> Observation:
        parts, running = self.parts, self.running[:, step].clip(1)
        temperatures = parts.lowest[:, step], parts.highest[:, step], parts.hot, parts.critical
        return Observation(self.rack, *temperatures, running, setting, target)


def survey(
    config: CoolingConfig, querier: Querier, steps: Steps, known: Grid, is_live: bool = False
) -> Survey:
    """`known` has the counts of the step before, by rack."""
    kinds = [_read(config, querier, steps, component, is_live) for component in config.component]
    off = _own(config, querier, config.off, steps) if config.off else grids.empty(steps)
    listed = LabelTable.from_rows([{config.by: rack} for rack in config.inventory])
    tables = [off.labels, *(kind.labels for kind in kinds)]
    racks, (listed_rows, known_rows, off_rows, *rows) = grids.unite(
        [listed, known.labels, *(each.only([config.by]) for each in tables)]
    )
    rack = np.concatenate(rows)
    hosts = kinds[0].labels.only(["cluster", "host"])
    for kind in kinds[1:]:
        hosts = hosts.followed_by(kind.labels.only(["cluster", "host"]))
    columns = zip(*(kind[1:] for kind in kinds), strict=True)
    parts = Kind(hosts, *(np.concatenate(column) for column in columns))

    is_fresh = ~np.isnan(parts.lowest)
    fresh = np.zeros((racks.size, steps.size), np.int64)
    np.add.at(fresh, rack, is_fresh)
    inventory = np.array([*config.inventory.values()], np.int64)[:, None]
    mixed = np.zeros(fresh.shape, np.bool_)
    mixed[listed_rows] = (fresh[listed_rows] > inventory) & (inventory > 0)
    doubt = _keep_namesakes(config, racks, list(zip(kinds, rows, strict=True)), mixed)
    parts.measured[mixed[rack]] = parts.lowest[mixed[rack]] = np.nan
    is_fresh[mixed[rack]], fresh[mixed] = False, 0
    counts = np.maximum.accumulate(fresh, axis=1)
    counts[known_rows] = np.maximum(counts[known_rows], known.values)
    counts[listed_rows] = np.maximum(fresh[listed_rows], inventory)
    running = counts
    if off.labels.size:
        idle = _components_off(off, off_rows, hosts, rack, is_fresh, racks.size)
        running = np.maximum(counts - idle, fresh)
    return Survey(racks, known_rows, counts, running, kinds, rack, parts, doubt)


def _keep_namesakes(
    config: CoolingConfig, racks: LabelTable, kinds: list[tuple[Kind, Ints]], overfull: Mask
) -> str:
    """Clears `overfull` but for racks whose components are of several clusters, and names one."""
    doubt = ""
    for rack in np.flatnonzero(overfull.any(axis=1)).tolist():
        clusters = max(
            (
                set(kind.labels.take((rows == rack) & _is_read(kind)).texts("cluster"))
                for kind, rows in kinds
            ),
            key=len,
        )
        if len(clusters) < 2:
            overfull[rack] = False
        elif not doubt:
            doubt = (
                f"{config.by} {racks.texts(config.by)[rack]} has components of {spoken(clusters)}, "
                "and more than `inventory` lists, so it is kept cold; give [[cooling]] a `cluster`"
            )
    return doubt


def _is_read(kind: Kind) -> Mask:
    return grids.any_step(~np.isnan(kind.lowest))


def _own(config: CoolingConfig, querier: Querier, expr: str, steps: Steps) -> Grid:
    return Own(config.cluster).series(querier.grid(expr, steps, config.lookback_ns))


def _components_off(
    off: Grid, off_rack: Ints, hosts: LabelTable, rack: Ints, is_fresh: Mask, racks: int
) -> Ints:
    """A node that is off has as few as any that reports in its rack. One that reports is not."""
    names, (off_name, name) = grids.unite([off.labels.only(["host"]), hosts.only(["host"])])
    # A name in another rack is another node, such as of another cluster.
    places = np.concatenate([off_name, name]) * racks + np.concatenate([off_rack, rack])
    nodes, numbers = np.unique(places, return_inverse=True)
    off_node, node = np.split(numbers, [len(off_name)])
    is_named, node_rack = names.column("host").codes[nodes // racks] > 0, nodes % racks
    reporting, said_off = np.zeros((2, nodes.size, off.steps.size), np.int64)
    np.add.at(reporting, node, is_fresh)
    np.add.at(said_off, off_node, off.present)

    nobody = len(rack) + 1
    fewest = np.full((racks, off.steps.size), nobody)
    np.minimum.at(
        fewest, node_rack, np.where((reporting > 0) & is_named[:, None], reporting, nobody)
    )
    nodes_off = np.zeros(fewest.shape, np.int64)
    np.add.at(nodes_off, node_rack, (said_off > 0) & (reporting == 0) & is_named[:, None])
    return nodes_off * np.where(fewest == nobody, 1, fewest)


def _read(
    config: CoolingConfig, querier: Querier, steps: Steps, kind: ComponentConfig, is_live: bool
) -> Kind:
    labels, measured, lowest, highest = _temperatures(config, querier, steps, kind.expr)
    is_ahead = np.zeros((labels.size, 1), np.bool_)
    if is_live:
        is_ahead[:, 0] = _are_ahead(config, querier, steps.start_ns, kind.expr, labels)
        measured, lowest = np.where(is_ahead, np.nan, [measured, lowest])
    least, most, is_shared = _forecasts(config, querier, steps, kind.forecast, labels)
    least = np.where(is_shared[:, None], np.maximum(least, lowest), least)
    # A forecast is as fresh as the sensor that it is made from, and no fresher.
    is_forecast = ~np.isnan(least) & ~np.isnan(lowest)
    lowest, highest = np.where(is_forecast, least, lowest), np.fmax(highest, most)
    critical = math.inf if kind.critical is None else kind.critical
    thresholds = np.full(labels.size, kind.hot), np.full(labels.size, critical)
    return Kind(labels, measured, lowest, highest, is_forecast, is_ahead, *thresholds)


def _are_ahead(
    config: CoolingConfig, querier: Querier, time_ns: int, expr: str, parts: LabelTable
) -> Mask:
    """What such a part shows for now is old: its node's clock is fast, or the agent's slow."""
    latest_ns = time_ns + (config.delay or 0) + 2 * config.interval + _CLOCK_SLACK_NS
    later = querier.grid(expr, Steps.at(latest_ns + FUTURE_NS), FUTURE_NS)
    names = _label_names(parts)
    _, (theirs, own) = grids.unite([later.labels.only(names), parts.only(names)])
    return np.isin(own, theirs[later.present[:, 0]])


def _forecasts(
    config: CoolingConfig, querier: Querier, steps: Steps, expr: str | None, parts: LabelTable
) -> tuple[Floats, Floats, Mask]:
    """For each part, the lowest and the highest in the window; of several models, the warmest.

    And whether it shares them with other parts, in which case they cannot vouch for it.
    """
    least, most = np.full((2, parts.size, steps.size), np.nan)
    try:
        found = expr and _temperatures(config, querier, steps, expr)
    except Unavailable:
        raise
    except RackloopError:
        found = None  # the readings will do, and the share of forecasts shows it
    if not found:
        return least, most, np.zeros(parts.size, np.bool_)
    labels, _, lowest, highest = found
    shared = _label_names(labels) & _label_names(parts)
    both, (theirs, own) = grids.unite([labels.only(shared), parts.only(shared)])
    least, most = np.full((2, both.size, steps.size), np.nan)
    np.fmax.at(least, theirs, lowest)
    np.fmax.at(most, theirs, highest)
    return least[own], most[own], np.bincount(own)[own] > 1


def _label_names(table: LabelTable) -> set[str]:
    return {name for name, column in table.columns.items() if name != NAME and column.codes.any()}


def _temperatures(
    config: CoolingConfig, querier: Querier, steps: Steps, expr: str
) -> tuple[LabelTable, Floats, Floats, Floats]:
    """The latest of each series, and its lowest and highest in the window."""
    newest = _own(config, querier, expr, steps)
    if not config.window:
        now = _plausible(newest)
        return newest.labels, now, now, np.fmax(now, _spikes(config, querier, expr, newest))
    extremes = [
        Own(config.cluster).series(
            querier.grid(expressions.over_window(name, expr, config.window), steps)
        )
        for name in ("min_over_time", "max_over_time")
    ]
    aligned = grids.align([grids.relabel(grid, {NAME: ""}) for grid in (newest, *extremes)])
    now, least, most = map(_plausible, aligned)
    lowest = np.where(np.isnan(now), np.nan, np.fmin(now, least))
    return aligned[0].labels, now, lowest, np.fmax(now, most)


def _spikes(config: CoolingConfig, querier: Querier, expr: str, newest: Grid) -> Floats:
    """Each series' highest reading since the tick before, if the expression has raw readings."""
    try:
        since = expressions.over_window("max_over_time", expr, config.interval)
    except BadInput:
        return np.full(newest.values.shape, np.nan)
    grid = querier.grid(since, newest.steps)
    both, (theirs, own) = grids.unite([it.labels.without([NAME]) for it in (grid, newest)])
    highest = np.full((both.size, newest.steps.size), np.nan)
    highest[theirs] = _plausible(grid)
    return highest[own]


def _plausible(grid: Grid) -> Floats:
    return np.where(grid.present & (grid.values > _DEAD_CELSIUS), grid.values, np.nan)


def low_flows(config: CoolingConfig, querier: Querier, time_ns: int, racks: LabelTable) -> Mask:
    alerts = Own(config.cluster).series(querier.grid(_LOW_FLOW, Steps.at(time_ns)))
    _, (theirs, own) = grids.unite([alerts.labels.only([config.by]), racks])
    return np.isin(own, theirs[alerts.present[:, 0]])


def inlets(config: CoolingConfig, querier: Querier, time_ns: int, racks: LabelTable) -> Floats:
    """Of several sensors of a rack, the warmest."""
    if not config.inlet:
        return np.full(racks.size, np.nan)
    grid = _own(config, querier, config.inlet, Steps.at(time_ns))
    both, (theirs, own) = grids.unite([grid.labels.only([config.by]), racks])
    warmest = np.full(both.size, np.nan)
    np.fmax.at(warmest, theirs, _plausible(grid)[:, 0])
    return warmest[own]
