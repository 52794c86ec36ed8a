"""The loop that has Slurm take warm and ailing nodes last."""

import contextlib
from collections.abc import Sequence

import numpy as np

from rackloop.analytics.signals import FRESH_NS
from rackloop.collectors.slurm.commands import Commands
from rackloop.collectors.slurm.config import SlurmConfig
from rackloop.controllers.actuator import Actuator
from rackloop.controllers.actuators.slurm_weights import SlurmWeights
from rackloop.controllers.loop import FRESH_INTERVALS, Guard, Loop, Proposal, Rails
from rackloop.controllers.placement import health
from rackloop.controllers.placement.config import PlacementConfig, WeightsConfig, load_placement
from rackloop.core import hostlists
from rackloop.core.config import Config
from rackloop.core.errors import Unavailable

_HYSTERESIS_CELSIUS = 2.0


def weight_loops(config: Config) -> list[Loop]:
    placement = load_placement(config)
    if placement.weights is None:
        return []
    return [WeightLoop(placement.weights, placement, config.section("slurm", SlurmConfig))]


class WeightLoop:
    """Its settings are the levels of `health`, which the actuator turns into weights."""

    rails = Rails("levels", health.USE, health.DRAIN, resolution=1, fenced=False)

    def __init__(
        self, config: WeightsConfig, placement: PlacementConfig, slurm: SlurmConfig
    ) -> None:
        self.config, self._placement, self._slurm = config, placement, slurm
        self._cluster = slurm.cluster
        self.inputs = health.health_inputs(placement)
        self._hosts = list(dict.fromkeys(hostlists.expand(config.hosts)))

    def open_actuator(self) -> Actuator | None:
        return None if self._slurm.url else SlurmWeights(Commands(self._slurm))

    def device(self, target: str) -> str:
        return f"Slurm weight of {target}"

    def objections(self, targets: Sequence[str]) -> dict[str, str]:
        strangers = set(targets).difference(self._hosts)
        return dict.fromkeys(strangers, "it is not among the `hosts` of [placement.weights]")

    def step(self, guard: Guard) -> None:
        hosts, warm = self._hosts, self._placement.warm_celsius
        lookback_ns = max(FRESH_INTERVALS * self.config.interval, FRESH_NS)
        seen = health.read_health(
            guard.site, self._placement, hosts, guard.time_ns, lookback_ns, self._slurm_name()
        )
        before = np.nan_to_num(guard.read(hosts).values)
        # A level rises at once, and falls only when the headroom has cleared it by a margin.
        due, cautious = seen.levels(warm), seen.levels(warm, _HYSTERESIS_CELSIUS)
        levels = np.where(before >= cautious, cautious, due)
        inputs = {"headroom_celsius": seen.headroom, "forecast_headroom_celsius": seen.forecast}
        proposal = Proposal(hosts, levels.astype(np.float64), levels, health.ADVICE, inputs)
        guard.send(hosts, guard.vet(proposal))

    def _slurm_name(self) -> str | None:
        if not (self._cluster or self._slurm.url or self.config.mode == "observe"):
            with contextlib.suppress(Unavailable):  # the actuator reports that
                self._cluster = Commands(self._slurm).settings()["ClusterName"]
        return self._cluster
