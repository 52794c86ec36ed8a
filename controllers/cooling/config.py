"""The `[[cooling]]` tables."""

import math
from typing import Literal

from msgspec.structs import force_setattr

from rackloop.analytics import expressions
from rackloop.analytics.operator import check_label_names
from rackloop.controllers.actuators.snmp_config import SnmpConfig
from rackloop.controllers.controller import LoopSection
from rackloop.controllers.cooling.predictive import MARGIN, PERIOD_NS
from rackloop.controllers.cooling.proportional import Proportional
from rackloop.controllers.loop import FRESH_INTERVALS
from rackloop.core.clock import MILLISECOND, MINUTE
from rackloop.core.config import Duration, Section

MAX_RISE = 5
_BINS = 4
_NO_INTERVAL_GIVEN = Duration(MINUTE)


class ComponentConfig(Section, frozen=True, kw_only=True):
    """A `[[cooling.component]]` table: one kind of part, and a temperature series for each."""

    expr: str  # PromQL with a series for each component, in °C
    forecast: str | None = None  # a model's forecast of the same series
    hot: float  # above which a component counts as hot
    critical: float | None = None  # above which the rack goes cold at once

    def __post_init__(self) -> None:
        if not (math.isfinite(self.hot) and math.isfinite(self.critical or 0)):
            raise ValueError("a threshold must be a finite number")
        if self.critical is not None and self.critical <= self.hot:
            raise ValueError(f"`critical` ({self.critical:g}) must exceed `hot` ({self.hot:g})")
        for expression in self.inputs:
            expressions.validate(expression)

    @property
    def inputs(self) -> list[str]:
        return [self.expr] if self.forecast is None else [self.expr, self.forecast]


class CoolingConfig(LoopSection, frozen=True, kw_only=True):
    """A `[[cooling]]` table. The defaults are those that DEEP-EST ran with."""

    interval: Duration = _NO_INTERVAL_GIVEN  # between decisions; 20s for predictive
    component: list[ComponentConfig]
    by: str = "rack"  # one set point for each value of this label
    cluster: str | None = None  # of the racks; needed where another cluster uses the same names
    # How many components each rack has.
    inventory: dict[str, int] = {}  # noqa: RUF012 (msgspec copies it)
    off: str | None = None  # PromQL with a series for each node that is known to be off
    inlet: str | None = None  # PromQL for each rack's measured water temperature
    minimum: float = 35  # the lowest set point, in °C
    maximum: float = 45  # the highest
    condensation_floor: float | None = None  # the room's highest dew point and a margin
    max_rise: float = MAX_RISE  # in one interval; falls are not held back
    window: Duration = Duration(0)  # how far back readings count, besides the latest
    hot_fraction: float = 0.2  # the share of components that may run hot
    min_coverage: float = 0.5  # with fewer fresh readings, the rack goes cold
    policy: Literal["proportional", "predictive"] = "proportional"  # the one that decides
    shadow: bool = True  # whether to record what the other policy would set
    margin: float = MARGIN  # degrees below `hot` at which predictive aims
    strategy: Literal["continuous", "stepped"] = "continuous"  # of proportional
    bins: int | None = None  # of stepped; by default 4
    lost_after: Duration = Duration(5 * MINUTE)  # of trouble, until a rack's cooling counts as lost
    actuator: SnmpConfig | None = None

    def __post_init__(self) -> None:
        if self.policy == "predictive" and self.interval is _NO_INTERVAL_GIVEN:
            force_setattr(self, "interval", Duration(PERIOD_NS))
        super().__post_init__()
        if not self.component:
            raise ValueError("give at least one [[cooling.component]]")
        self._check_temperatures()
        if not 0 < self.hot_fraction < 1:
            raise ValueError("`hot_fraction` must lie between 0 and 1; write 20% as 0.2")
        if not 0 < self.min_coverage <= 1:
            raise ValueError("`min_coverage` must be above 0 and at most 1; write 50% as 0.5")
        if self.bins is not None and (self.strategy != "stepped" or self.bins < 2):
            raise ValueError('`bins` must be at least 2, and needs strategy = "stepped"')
        if self.strategy == "stepped" and self.policy != "proportional":
            raise ValueError('strategy = "stepped" is a mode of policy = "proportional"')
        if self.window % MILLISECOND:
            raise ValueError("`window` must be in whole milliseconds")
        if min(self.inventory.values(), default=0) < 0:
            raise ValueError("`inventory` counts each rack's components, so none can be negative")
        for rack in ("", *self.inventory):
            check_label_names({self.by: rack}, ("loop", "reason"))
        for expression in self.inputs:
            expressions.validate(expression)
        if self.window:
            for expression in (text for each in self.component for text in each.inputs):
                expressions.over_window("min_over_time", expression, self.window)

    def _check_temperatures(self) -> None:
        if not -math.inf < self.minimum < self.maximum < math.inf:
            raise ValueError("`minimum` must be below `maximum`, and both finite")
        floor = self.condensation_floor
        if floor is not None and not -math.inf < floor < self.maximum:
            raise ValueError("`condensation_floor` must be finite, and below `maximum`")
        if not (self.max_rise > 0 and math.isfinite(self.margin)):
            raise ValueError("`max_rise` must be above 0, and `margin` finite")
        if unit := self.actuator:
            if unit.scale > min(self.max_rise, self.maximum - self.coldest):
                raise ValueError("the actuator's `scale` is coarser than `max_rise` or the range")
            if abs(math.remainder(unit.offset, unit.scale)) > 1e-9:
                raise ValueError("the actuator's `offset` must be a multiple of its `scale`")

    @property
    def coldest(self) -> float:
        floor = self.condensation_floor
        return self.minimum if floor is None else max(self.minimum, floor)

    @property
    def lookback_ns(self) -> int:
        return FRESH_INTERVALS * self.interval

    @property
    def inputs(self) -> list[str]:
        return [*self.sensed, *(it.forecast for it in self.component if it.forecast is not None)]

    @property
    def sensed(self) -> list[str]:
        others = [text for text in (self.off, self.inlet) if text is not None]
        return [*(each.expr for each in self.component), *others]

    def rule(self) -> Proportional:
        bins = (self.bins or _BINS) if self.strategy == "stepped" else None
        return Proportional(self.coldest, self.maximum, self.hot_fraction, self.min_coverage, bins)
