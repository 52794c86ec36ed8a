"""Water as warm as the coming minutes allow."""

import numpy as np

from rackloop.controllers.cooling.learning import Memory
from rackloop.controllers.cooling.observation import (
    REASONS,
    CoolingDecision,
    Observation,
    Sensors,
    direction,
    overridden,
)
from rackloop.controllers.cooling.proportional import Proportional
from rackloop.controllers.cooling.rack_model import Outlook, RackModel
from rackloop.core.arrays import Floats
from rackloop.core.clock import SECOND

MARGIN = 0.5
PERIOD_NS = 20 * SECOND  # that suits it: unlike the rule's, its steps do not grow with its pace
_BELOW_CRITICAL = 3  # degrees that the hottest part is kept away from it
_MIXING = 0.65  # the share of the water's lag that is taken to be mixing; the rest is a delay
_HASTE_DOWN, _HASTE_UP = (
    2.5,
    0.7,
)  # the most by which a setting overshoots, for a degree still to go
_DEAD_BAND = 0.1
_WIDE = 1000  # degrees; more than any two temperatures differ


class Predictive:
    """The warmest water at which no more than `hot_fraction` of the parts would be hot.

    It aims `margin` degrees below their thresholds. Without `sensors` in its observation it is
    the proportional rule.
    """

    reasons = REASONS

    def __init__(
        self,
        minimum: float,
        maximum: float,
        hot_fraction: float,
        min_coverage: float,
        margin: float = MARGIN,
    ) -> None:
        self._rule = Proportional(minimum, maximum, hot_fraction, min_coverage, None)
        self._margin = margin
        self.model = RackModel()
        self._ordered = Memory(1)
        self.outlook: Outlook | None = None  # what the last decision was made on

    def decide(self, observation: Observation) -> CoolingDecision:
        seen, rule = observation, self._rule
        if seen.sensors is None:
            return rule.decide(seen)
        self.outlook = outlook = self.model.update(seen, seen.sensors)
        warmest = self._warmest(seen, outlook.coming_rise)
        setting = np.clip(
            self._hurried(seen, seen.sensors, outlook, warmest), rule.minimum, rule.maximum
        )
        inside = (rule.minimum < setting) & (setting < rule.maximum)
        held = np.clip(seen.target, rule.minimum, rule.maximum)
        setting = np.where(inside & (np.abs(setting - held) < _DEAD_BAND), held, setting)

        reason = direction(seen.target, setting)
        ahead = self._warmest(seen, outlook.rise) > warmest + _DEAD_BAND
        reason[ahead & (setting < rule.maximum)] = REASONS.index("precool")
        reason[np.isnan(seen.target)] = REASONS.index("start")
        # With no water temperature to go by, the rule's first set point provides one.
        setting = np.where(np.isnan(outlook.water), (rule.minimum + rule.maximum) / 2, setting)
        return overridden(seen, setting, setting, reason, rule.minimum, rule.min_coverage)

    def _hurried(
        self, seen: Observation, sensors: Sensors, outlook: Outlook, warmest: Floats
    ) -> Floats:
        """A setting beyond the one that is wanted, so that the water gets there in a period.

        It goes by what was ordered: the readings lag, and steering by them would oscillate.
        """
        (ordered,) = self._ordered.of(sensors.racks)
        left = np.exp(-outlook.seconds / (_MIXING * outlook.water_lag_s))
        ordered[:] = seen.setting + left * np.nan_to_num(ordered - seen.setting)
        wanted = warmest - outlook.offset
        gap = np.nan_to_num(wanted - ordered)
        haste = np.minimum(left / (1 - left), np.where(gap < 0, _HASTE_DOWN, _HASTE_UP))
        setting: Floats = wanted + haste * gap
        return setting

    def _warmest(self, seen: Observation, rise: Floats) -> Floats:
        """For each rack. A component without a reading is hot at any temperature."""
        known = ~np.isnan(rise)
        rack, rise, racks = seen.rack[known], rise[known], len(seen.components)
        # One sort ranks the components of every rack by the water that each can bear.
        bearable = np.clip(seen.hot[known] - rise, -_WIDE / 2, _WIDE / 2 - 1)
        ranked = np.append(np.sort(bearable + _WIDE * rack), 0)
        counts = np.bincount(rack, minlength=racks)
        spare = np.floor(self._rule.hot_fraction * seen.components + 1e-9).astype(np.int64)
        spare -= np.maximum(seen.components - counts, 0)
        place = np.cumsum(counts) - counts + spare.clip(0)
        warmest = ranked[place] - _WIDE * np.arange(racks) - self._margin
        np.minimum.at(warmest, rack, seen.critical[known] - _BELOW_CRITICAL - rise)
        return np.where(spare < 0, -_WIDE, warmest)
