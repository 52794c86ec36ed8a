"""The live cooling loops of one table, one a rack, as the guard runs them."""

import logging
from collections.abc import Sequence

import msgspec
import numpy as np

from rackloop.analytics import grids
from rackloop.controllers import namesakes
from rackloop.controllers.actuator import Actuator
from rackloop.controllers.cooling import series
from rackloop.controllers.cooling.choosing import Choice, Policies
from rackloop.controllers.cooling.config import CoolingConfig
from rackloop.controllers.cooling.losses import Losses
from rackloop.controllers.cooling.observation import REASONS, CoolingDecision
from rackloop.controllers.cooling.sensing import Survey, inlets, low_flows, survey
from rackloop.controllers.guarding.outlet import column
from rackloop.controllers.guarding.vetting import SLACK, on_scale
from rackloop.controllers.loop import Guard, Proposal, Rails
from rackloop.core.arrays import Floats, Mask
from rackloop.core.clock import MINUTE
from rackloop.core.control import LESSONS
from rackloop.core.errors import RackloopError
from rackloop.core.grid import Grid, Steps
from rackloop.core.labels import LabelTable

log = logging.getLogger(__name__)

LOST = "rackloop_cooling_lost"
_POLICY_FAILED = "rackloop_cooling_policy_failed"
_INLET_TOLERANCE = 3  # degrees above the maximum
_LESSONS_NS = 10 * MINUTE  # between two writes of them


class _Memory(msgspec.Struct):
    by: str = ""
    counts: dict[str, int] = {}
    lost: list[str] = []


class CoolingLoop:
    """`actuator` stands in for the one that the config names."""

    def __init__(self, config: CoolingConfig, actuator: Actuator | None = None) -> None:
        self.config, self._actuator = config, actuator
        self.inputs = config.inputs
        resolution = config.actuator.scale if config.actuator else 0
        rails = Rails(
            "°C", config.coldest, config.maximum, config.max_rise, None, resolution, False
        )
        coldest = float(on_scale(np.array([config.coldest], np.float64), rails)[0])
        self.rails = rails._replace(lowest=coldest, safe=coldest)
        self._policies = Policies(config)
        self._epoch = self._lessons_ns = 0
        self._memory = _Memory()
        self._losses = Losses(config.lost_after)
        self._settings: dict[str, float] = {}
        self._targets: dict[str, float] = {}
        self._steered: set[str] = set()  # in the last period, if that came to its end

    def open_actuator(self) -> Actuator | None:
        from rackloop.controllers.actuators.snmp import SnmpActuator  # agents need no pysnmp

        unit = self.config.actuator
        return self._actuator or (SnmpActuator(unit) if unit else None)

    def device(self, target: str) -> str:
        unit = self.config.actuator
        return unit.device(target) if unit else f"cooling unit of {target}"

    def objections(self, targets: Sequence[str]) -> dict[str, str]:
        config = self.config
        if config.condensation_floor is None:
            return dict.fromkeys(targets, "give `condensation_floor`: the dew point and a margin")
        if any(component.critical is None for component in config.component):
            return dict.fromkeys(targets, "give every [[cooling.component]] a `critical`")
        unlisted = (rack for rack in targets if not config.inventory.get(rack))
        return dict.fromkeys(unlisted, "list it in `inventory`, with its number of components")

    def step(self, guard: Guard) -> None:
        steered, self._steered = self._steered, set()
        if guard.epoch != self._epoch:
            self._recall(guard)
            steered = set()
        try:
            self._steer(guard, steered)
        finally:
            racks = list(self._memory.counts)
            lost = np.array([rack in self._losses.lost for rack in racks], np.float64)
            labels = {"cluster": self.config.cluster} if self.config.cluster else {}
            guard.record([grids.relabel(self._series(LOST, racks, lost, guard.time_ns), labels)])

    def _steer(self, guard: Guard, steered: set[str]) -> None:
        config, steps, counts = self.config, Steps.at(guard.time_ns), self._memory.counts
        known = self._series("", list(counts), np.array([*counts.values()]), guard.time_ns)
        seen = survey(config, guard.site, steps, grids.relabel(known, {"loop": ""}), is_live=True)
        guard.warn(namesakes.CAUSE, seen.doubt, bars_arming=True)
        inlet = inlets(config, guard.site, guard.time_ns, seen.racks)
        names, rows = seen.racks.texts(config.by), seen.counts[:, 0] > 0
        racks = [name for name, row in zip(names, rows, strict=True) if row]
        armed, in_force = guard.armed(names), np.full(len(names), np.nan)
        in_force[rows] = guard.read(racks).values

        # After arming, a failure or a takeover, go on from what the unit really holds. So too
        # after the guard or the watchdog has made it safe.
        anew = armed & np.array([name not in steered for name in names], np.bool_)
        was_warm = column(self._settings, names) > self.rails.lowest + self.rails.resolution
        anew |= armed & was_warm & (np.abs(in_force - self.rails.lowest) < SLACK)
        setting, target = (
            np.where(anew, in_force, column(each, names))
            for each in (self._settings, self._targets)
        )
        observation = seen.observation(0, setting, target)
        too_warm = inlet > config.maximum + _INLET_TOLERANCE
        was_lost = np.array([name in self._losses.lost for name in names], np.bool_)
        low_flow = low_flows(config, guard.site, guard.time_ns, seen.racks)
        choice = self._policies.choose(
            observation, seen, in_force, inlet, guard.site, guard.time_ns
        ).without_cooling(too_warm | was_lost | low_flow, config.coldest)
        decision = choice.decision
        one_step = CoolingDecision(*(each[:, None] for each in decision))  # type: ignore[arg-type]
        guard.record(series.decision_series(config.name, seen, steps, one_step))
        failed = np.array([choice.has_failed], np.float64)
        guard.record([self._series(_POLICY_FAILED, [""], failed, guard.time_ns)])

        allowed = guard.vet(_proposal(racks, rows, seen, choice, in_force, inlet))
        held = guard.send(racks, allowed).values
        # Corrections must not pile up behind an override or the rate.
        wished = decision.setting[rows]
        overruled = np.abs(allowed - wished) > self.rails.resolution + SLACK
        self._settings, self._targets = (
            dict(zip(racks, np.where(overruled, allowed, each).tolist(), strict=True))
            for each in (wished, decision.target[rows])
        )
        self._steered = {rack for rack, own in zip(racks, armed[rows], strict=True) if own}

        troubled = ~(held <= allowed + SLACK)
        # Low flow alone caps nothing, since a pump may slow down for an idle rack.
        critical = _is_critical(seen)
        troubled |= (critical | too_warm | (low_flow & was_lost))[rows]
        self._losses.update(
            guard.time_ns, racks, armed[rows], troubled, (critical & low_flow)[rows]
        )
        counts = dict(zip(racks, seen.counts[rows, 0].tolist(), strict=True))
        if (memory := _Memory(config.by, counts, sorted(self._losses.lost))) != self._memory:
            guard.remember(msgspec.json.encode(memory))
            self._memory = memory
        self._keep_lessons(guard)

    def _keep_lessons(self, guard: Guard) -> None:
        if abs(guard.time_ns - self._lessons_ns) < _LESSONS_NS:
            return
        self._lessons_ns = guard.time_ns
        try:
            if lessons := self._policies.lessons():
                guard.remember(lessons, LESSONS)
        except RackloopError as error:  # no reason to go cold
            log.warning("%s cannot store what it has learnt: %s", self.config.name, error)

    def _recall(self, guard: Guard) -> None:
        try:
            memory = msgspec.json.decode(guard.recall() or b"{}", type=_Memory)
        except msgspec.DecodeError:  # of another kind of loop that had this name
            memory = _Memory()
        self._memory = memory if memory.by == self.config.by else _Memory()
        self._losses = Losses(self.config.lost_after, self._memory.lost)
        try:
            self._policies.restore(guard.recall(LESSONS))
        except RackloopError as error:
            log.warning("%s cannot read what it had learnt: %s", self.config.name, error)
        self._epoch, self._lessons_ns = guard.epoch, guard.time_ns

    def _series(self, metric: str, racks: Sequence[str], values: Floats, time_ns: int) -> Grid:
        labels = LabelTable.from_rows([{self.config.by: rack} for rack in racks])
        grid = Grid(labels, Steps.at(time_ns), values[:, None], np.ones((len(racks), 1), np.bool_))
        return grids.relabel(grid, series.owned(self.config.name, metric))


def _is_critical(seen: Survey) -> Mask:
    """By rack, and by readings alone."""
    above = seen.parts.measured[:, 0] > seen.parts.critical
    return np.bincount(seen.rack[above], minlength=seen.racks.size) > 0


def _proposal(
    racks: list[str], rows: Mask, seen: Survey, choice: Choice, in_force: Floats, inlet: Floats
) -> Proposal:
    decision, running = choice.decision, seen.running[:, 0]
    hottest = np.full(seen.racks.size, np.nan)
    np.fmax.at(hottest, seen.rack, seen.parts.highest[:, 0])
    forecasts = np.bincount(seen.rack[seen.parts.is_forecast[:, 0]], minlength=seen.racks.size)
    ahead = np.bincount(seen.rack[seen.parts.is_ahead[:, 0]], minlength=seen.racks.size)
    inputs = {
        "hot_ratio": decision.hot_ratio,
        "coverage_ratio": decision.coverage_ratio,
        "forecast_ratio": forecasts / running.clip(1),
        "components": running.astype(np.float64),
        "clock_ahead": np.where(ahead > 0, ahead, np.nan),
        "hottest": hottest,
        "inlet": inlet,
        "found": in_force,
        **choice.inputs,
    }
    return Proposal(
        racks,
        decision.setting[rows],
        decision.reason[rows],
        REASONS,
        {name: values[rows] for name, values in inputs.items()},
        choice.urgent[rows],
        {name: values[rows] for name, values in choice.shadows.items()},
    )
