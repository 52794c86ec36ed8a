"""The power loop, as the guard runs it."""

import math
from collections.abc import Sequence

import numpy as np

from rackloop.controllers import namesakes
from rackloop.controllers.actuator import Actuator
from rackloop.controllers.actuators.nodes import NodesConfig
from rackloop.controllers.loop import Guard, Loop, Rails
from rackloop.controllers.power.config import PowerConfig
from rackloop.controllers.power.manager import PowerManager
from rackloop.controllers.power.sensing import Sensing
from rackloop.controllers.power.series import PowerSeries
from rackloop.core.config import Config

_MOST_NODE_WATTS = 1e6  # each node has its own, far lower limit


def power_loops(config: Config) -> list[Loop]:
    return [PowerLoop(config.section("power", PowerConfig))] if "power" in config.tables else []


class PowerLoop:
    """`actuator` stands in for the one that the config names."""

    def __init__(self, config: PowerConfig, actuator: Actuator | None = None) -> None:
        self.config, self._actuator = config, actuator
        self._manager = manager = PowerManager(config)
        self._sensing = Sensing(config, manager.row_of)
        self._series = PowerSeries(config, manager.hosts)
        self.inputs = self._sensing.inputs
        lowest = math.ceil(np.nan_to_num(manager.bounds.lowest, nan=1).min())
        most_rise = config.most_rise_watts or math.inf
        self.rails = Rails("W", lowest, _MOST_NODE_WATTS, most_rise, resolution=1)

    def open_actuator(self) -> Actuator | None:
        if self._actuator or not (table := self.config.actuator):
            return self._actuator
        return table.open(self.config.cluster) if isinstance(table, NodesConfig) else table.open()

    def device(self, target: str) -> str:
        return f"power of {target}"

    def objections(self, targets: Sequence[str]) -> dict[str, str]:
        if not (self._actuator or self.config.actuator):
            return dict.fromkeys(targets, "[power] has no `actuator`")
        strangers = (target for target in targets if target not in self._manager.row_of)
        return dict.fromkeys(strangers, "it is not among the `hosts` of [power]")

    def step(self, guard: Guard) -> None:
        scene = self._sensing.scene(guard.site, guard.time_ns)
        guard.warn(namesakes.CAUSE, self._sensing.doubt, bars_arming=True)
        guard.warn("reading of inputs", self._sensing.failure)
        outcome = self._manager.steer(guard, scene)
        guard.record(self._series.of(guard.time_ns, outcome, scene.power_watts))
