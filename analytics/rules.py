"""Recording rules: a PromQL expression stored as a metric of its own."""

import re

from rackloop.analytics import expressions, grids
from rackloop.analytics.operator import OperatorSection, check_label_names
from rackloop.core.config import Duration
from rackloop.core.grid import LOOKBACK_NS, Grid, Querier, Steps
from rackloop.core.series import NAME


class RuleConfig(OperatorSection, frozen=True, kw_only=True):
    """A `[[rule]]` table. `name` is the metric's."""

    expr: str
    lookback: Duration = Duration(LOOKBACK_NS)
    labels: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"[a-zA-Z_:][\w:]*", self.name, re.ASCII):
            raise ValueError(f"{self.name!r} is not a metric name; use letters, digits, _ and :")
        if self.name == "ALERTS" or self.name.startswith("rackloop_"):
            raise ValueError("the names ALERTS and rackloop_* are rackloop's own")
        if not self.lookback:
            raise ValueError("`lookback` must be longer than 0s")
        check_label_names(self.labels)
        expressions.validate(self.expr)


class Rule:
    def __init__(self, config: RuleConfig) -> None:
        self.config = config
        self.name = config.name
        self.interval_ns = int(config.interval)
        self.inputs = [config.expr]
        self.outputs = [{NAME: config.name}]

    def evaluate(self, querier: Querier, steps: Steps, latest: Grid) -> list[Grid]:
        result = querier.grid(self.config.expr, steps, self.config.lookback)
        return [grids.relabel(result, {**self.config.labels, NAME: self.name})]
