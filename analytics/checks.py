"""Health checks: an alert for each series that is above or below a threshold, or has gone."""

import hashlib
import math

import msgspec
import numpy as np

from rackloop.analytics import expressions, grids
from rackloop.analytics.alerts import ALERTS, Alerts, Evidence, follow
from rackloop.analytics.operator import OperatorSection, check_label_names
from rackloop.core.arrays import Floats, Mask
from rackloop.core.clock import MILLISECOND
from rackloop.core.config import Duration
from rackloop.core.grid import LOOKBACK_NS, Grid, Querier, Steps
from rackloop.core.labels import LabelTable
from rackloop.core.series import NAME

# A check's memory: its alerts without the configured labels, which may change under them.
_SINCE = "rackloop_alert_since_timestamp_seconds"
_CONDITION = "rackloop_condition"
_RESERVED = ("alertname", "alertstate", _CONDITION)

# The alert of a `missing` check that has never seen a series.
_NOTHING = {"missing": "everything"}


class CheckConfig(OperatorSection, frozen=True, kw_only=True):
    """A `[[check]]` table. `name` is the alert's."""

    expr: str
    above: float | None = None
    below: float | None = None
    missing: Duration | None = None
    clear: float | None = None
    wait: Duration = msgspec.field(default=Duration(0), name="for")
    lookback: Duration | None = None
    labels: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)
    ignore: list[dict[str, str]] = []  # noqa: RUF012

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(value is not None for value in (self.above, self.below, self.missing)) != 1:
            raise ValueError("give exactly one of `above`, `below` and `missing`")
        if not all(math.isfinite(value or 0) for value in (self.above, self.below, self.clear)):
            raise ValueError("a threshold must be a finite number")
        if 0 in (self.missing, self.lookback):
            raise ValueError("`missing` and `lookback` must be longer than 0s")
        if self.missing and (self.clear is not None or self.lookback):
            raise ValueError("`clear` and `lookback` go with `above` or `below`, not `missing`")
        if self.clear is not None and self.above is not None and self.clear > self.above:
            raise ValueError(f"`clear` ({self.clear:g}) cannot exceed `above` ({self.above:g})")
        if self.clear is not None and self.below is not None and self.clear < self.below:
            raise ValueError(f"`clear` ({self.clear:g}) cannot be under `below` ({self.below:g})")
        if not all(self.ignore):
            raise ValueError("an empty table in `ignore` would ignore every series")
        check_label_names(self.labels, _RESERVED)
        expressions.validate(self.expr)
        if not self.missing and expressions.is_condition(self.expr):
            raise ValueError(
                "`expr` gives nothing while all is well, and missing data resolves no alert; "
                "let it give the reading, and state the condition as `above`, `below` or `missing`"
            )


class Check:
    def __init__(self, config: CheckConfig) -> None:
        self.config = config
        self.name = config.name
        self.interval_ns = int(config.interval)
        self.inputs = [config.expr]
        self.outputs = [{NAME: metric, "alertname": config.name} for metric in (ALERTS, _SINCE)]
        # Alerts raised under another condition are dropped: no reading might ever resolve them.
        condition = repr((config.expr.split(), config.above, config.below, config.missing))
        digest = hashlib.blake2b(condition.encode(), digest_size=4).hexdigest()
        self._memory = {NAME: _SINCE, "alertname": config.name, _CONDITION: digest}

    def evaluate(self, querier: Querier, steps: Steps, latest: Grid) -> list[Grid]:
        config = self.config
        before = nothing = grids.empty(latest.steps)
        if config.missing:
            before = self._read(querier, latest.steps)
            absent = np.zeros((1, 1), np.bool_)
            nothing = Grid(LabelTable.from_rows([_NOTHING]), latest.steps, np.zeros((1, 1)), absent)
        now, pending, firing, before, _ = grids.align(
            [
                self._read(querier, steps),
                self._watched(grids.select(latest, {**self._memory, "alertstate": "pending"})),
                self._watched(grids.select(latest, {**self._memory, "alertstate": "firing"})),
                before,
                nothing,
            ]
        )
        since_s = np.where(firing.present, firing.values, pending.values)[:, 0]
        since_ns = np.rint(since_s * 1000).astype(np.int64) * MILLISECOND
        state = Alerts(pending.present[:, 0], firing.present[:, 0], since_ns)
        wait_ns = np.full(now.labels.size, config.wait, np.int64)

        if config.missing:
            everything = grids.having(now.labels, _NOTHING)
            known = (before.present[:, 0] | state.pending | state.firing) & ~everything
            evidence = _silence(now.present, known, everything)
            wait_ns[everything] += config.missing
        else:
            evidence = self._thresholds(grids.readings(now))

        rows = evidence.bad.any(axis=1) | state.pending | state.firing
        alerts = follow(
            Alerts(state.pending[rows], state.firing[rows], since_ns[rows]),
            Evidence(*(mask[rows] for mask in evidence)),
            steps.times(),
            wait_ns[rows],
        )
        return self._record(now.labels.take(rows), steps, alerts)

    def _read(self, querier: Querier, steps: Steps) -> Grid:
        lookback_ns = self.config.missing or self.config.lookback or LOOKBACK_NS
        result = self._watched(querier.grid(self.config.expr, steps, lookback_ns))
        return grids.relabel(result, dict.fromkeys((NAME, *_RESERVED), ""))

    def _watched(self, grid: Grid) -> Grid:
        for labels in self.config.ignore:
            grid = grids.take(grid, ~grids.having(grid.labels, labels))
        return grid

    def _thresholds(self, values: Floats) -> Evidence:
        above, below, clear = self.config.above, self.config.below, self.config.clear
        if above is not None:
            good = values <= above
            return Evidence(values > above, good, good if clear is None else values < clear)
        assert below is not None
        good = values >= below
        return Evidence(values < below, good, good if clear is None else values > clear)

    def _record(self, labels: LabelTable, steps: Steps, alerts: Alerts) -> list[Grid]:
        since_s = alerts.since_ns // MILLISECOND / 1000
        public = {**self.config.labels, NAME: ALERTS, "alertname": self.name}
        return [
            grids.relabel(Grid(labels, steps, values, present), {**fixed, "alertstate": state})
            for state, present in (("pending", alerts.pending), ("firing", alerts.firing))
            for fixed, values in ((public, np.ones(present.shape)), (self._memory, since_s))
        ]


def _silence(present: Mask, known: Mask, everything: Mask) -> Evidence:
    """A series is missed once it has been seen. The row `everything` is, until any has."""
    seen = np.logical_or.accumulate(present, axis=1) | known[:, None]
    bad = seen & ~present
    bad[everything] = ~seen.any(axis=0)
    return Evidence(bad, ~bad, ~bad)
