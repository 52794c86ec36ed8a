"""Nodes ranked by thermal headroom and health."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from rackloop.analytics import grids
from rackloop.analytics.notifying.folding import fold
from rackloop.controllers.namesakes import Own, Records, own_by_config, own_by_slurm
from rackloop.controllers.placement.config import PlacementConfig
from rackloop.core.arrays import Floats, Ints
from rackloop.core.errors import BadInput
from rackloop.core.grid import LOOKBACK_NS, Grid, Steps
from rackloop.core.hints import Hint
from rackloop.core.labels import LabelTable

ADVICE = ("use", "unknown", "warm", "avoid", "drain")  # by level
USE, UNKNOWN, WARM, AVOID, DRAIN = range(len(ADVICE))

_ALERTS = 'group by (cluster, rack, host, alertname, severity) (ALERTS{alertstate="firing"})'
_ANOMALIES = "group by (cluster, host, model) (model:anomalous == 1)"
_LEVELS = {"critical": DRAIN, "info": USE, "none": USE}  # by severity; any other is avoided


class Health(NamedTuple):
    """A row for each host."""

    hosts: list[str]
    headroom: Floats  # in °C; NaN if unknown
    forecast: Floats  # of the headroom
    troubles: dict[int, dict[str, int]]  # by row, the level that each alert or anomaly calls for

    def levels(self, warm_celsius: float, margin_celsius: float = 0) -> Ints:
        """`margin_celsius` is taken off each headroom."""
        least = np.fmin(self.headroom, self.forecast) - margin_celsius
        conditions = [least <= 0, least < warm_celsius, np.isnan(self.headroom)]
        levels = np.select(conditions, [AVOID, WARM, UNKNOWN], USE)
        for row, troubles in self.troubles.items():
            levels[row] = max(levels[row], *troubles.values())
        return levels


def health_inputs(config: PlacementConfig) -> list[str]:
    return [config.headroom, *filter(None, [config.forecast_headroom]), _ALERTS, _ANOMALIES]


def read_health(
    records: Records,
    config: PlacementConfig,
    hosts: Sequence[str] | None,
    time_ns: int,
    lookback_ns: int,
    slurm: str | None = None,
) -> Health:
    """Without `hosts`, of those that have a headroom. `lookback_ns` is for that alone.

    `slurm` is the name of the Slurm that has the nodes. Raises if they have namesakes, and nothing
    tells which are meant.
    """

    def read(expression: str, lookback_ns: int = LOOKBACK_NS) -> Grid:
        return grids.without_empty_rows(records.grid(expression, Steps.at(time_ns), lookback_ns))

    found = [read(config.headroom, lookback_ns), read(_ALERTS), read(_ANOMALIES)]
    own = _own(records, config, hosts, grids.stack(found).labels, slurm)
    measured, alerts, anomalies = map(own.series, found)
    hosts = list(
        dict.fromkeys(filter(None, measured.labels.texts("host")) if hosts is None else hosts)
    )
    row_of = {host: row for row, host in enumerate(hosts)}
    forecast = np.full(len(hosts), np.nan)
    if config.forecast_headroom:
        forecast = _least(own.series(read(config.forecast_headroom)), row_of)

    in_rack = defaultdict(list)
    for host, rack in zip(
        measured.labels.texts("host"), measured.labels.texts("rack"), strict=True
    ):
        if rack:
            in_rack[rack].append(host)
    troubles: dict[int, dict[str, int]] = defaultdict(dict)

    def note(labels: dict[str, str], name: str, level: int) -> None:
        struck = [labels["host"]] if "host" in labels else in_rack[labels.get("rack", "")]
        for row in (row_of[host] for host in struck if level and host in row_of):
            troubles[row][name] = max(level, troubles[row].get(name, USE))

    for labels in alerts.labels.rows():
        is_near = "host" in labels or own.may_share_racks(labels.get("cluster", ""))
        if is_near and not re.fullmatch(config.ignored_alerts, name := labels.get("alertname", "")):
            note(labels, name, _LEVELS.get(labels.get("severity", ""), AVOID))
    for labels in anomalies.labels.rows():
        note(labels, f"anomaly:{labels.get('model', '')}", AVOID)
    return Health(hosts, _least(measured, row_of), forecast, dict(troubles))


def _own(
    records: Records,
    config: PlacementConfig,
    hosts: Sequence[str] | None,
    series: LabelTable,
    slurm: str | None,
) -> Own:
    if config.cluster:
        return Own(config.cluster)
    named = set(series.column("host").values[1:] if hosts is None else hosts)
    # One node has many of these series, and some may lack the label.
    series = series.take(series.column("cluster").codes > 0)
    own = (
        own_by_slurm(slurm, named, series, records) if slurm else own_by_config(None, named, series)
    )
    if own.doubt:
        raise BadInput(f"{own.doubt}; give [placement] a `cluster`")
    return own


def _least(grid: Grid, row_of: dict[str, int]) -> Floats:
    rows = np.array([row_of.get(host, -1) for host in grid.labels.texts("host")], np.int64)
    values = grids.readings(grid)[:, 0]
    known = (rows >= 0) & np.isfinite(values)
    least = np.full(len(row_of), np.nan)
    np.fmin.at(least, rows[known], values[known])
    return least


def rank_nodes(health: Health, config: PlacementConfig, drained: Collection[str]) -> list[Hint]:
    """One for each host, the fittest first, and equals by name."""
    levels = health.levels(config.warm_celsius)
    order = np.lexsort((np.array(health.hosts), -np.fmin(health.headroom, health.forecast), levels))
    hints = []
    for rank, row in enumerate(order.tolist(), 1):
        host, troubles = health.hosts[row], sorted(health.troubles.get(row, ()))
        headroom, forecast = _figure(health.headroom[row]), _figure(health.forecast[row])
        parts = [
            "no fresh temperature" if headroom is None else f"{headroom:g} °C of headroom",
            *[f"{forecast or 0:g} °C forecast"] * (forecast is not None),
            *troubles,
            *["out of service already"] * (host in drained),
        ]
        evidence = {
            "rank": rank,
            "level": int(levels[row]),
            "headroom_celsius": headroom,
            "forecast_headroom_celsius": forecast,
            "alerts": troubles,
            "drained": host in drained,
        }
        advice, reason = ADVICE[levels[row]], ", ".join(parts)
        hints.append(
            Hint(kind="nodes", subject=host, advice=advice, reason=reason, evidence=evidence)
        )
    return hints


def warnings(health: Health, config: PlacementConfig, drained: Collection[str]) -> list[Hint]:
    """Of the nodes in service, those to drain or avoid: one hint for all with the same cause."""
    levels = health.levels(config.warm_celsius)
    groups = defaultdict(list)
    for row in np.flatnonzero(levels >= AVOID).tolist():
        if health.hosts[row] not in drained:
            groups[int(levels[row]), tuple(sorted(health.troubles.get(row, ())))].append(row)
    return [
        Hint(
            kind="nodes",
            subject=fold(health.hosts[row] for row in rows),
            advice=ADVICE[level],
            reason=", ".join(troubles) or "no thermal headroom is left, or forecast to be",
            evidence={
                "level": level,
                "nodes": len(rows),
                "headroom_celsius": _figure(np.fmin.reduce(health.headroom[rows])),
                "forecast_headroom_celsius": _figure(np.fmin.reduce(health.forecast[rows])),
                "alerts": troubles,
            },
        )
        for (level, troubles), rows in sorted(groups.items(), reverse=True)
    ]


def _figure(celsius: float) -> float | None:
    return None if np.isnan(celsius) else round(float(celsius), 1)
