"""The guard as one step of a loop sees it."""

import math
from collections.abc import Sequence

import numpy as np

from rackloop.controllers.actuator import Limits, Readback
from rackloop.controllers.guarding import preflight
from rackloop.controllers.guarding.audit import DECISIONS, Sheet
from rackloop.controllers.guarding.outlet import Fault, column, faults_of
from rackloop.controllers.guarding.parts import Parts, chosen
from rackloop.controllers.guarding.vetting import RULES, SLACK, Vetted, vetted
from rackloop.controllers.loop import Proposal, Site
from rackloop.core.arrays import Floats, Mask
from rackloop.core.control import FENCE, MEMORY
from rackloop.core.errors import Unavailable
from rackloop.core.grid import Grid


class Period:
    def __init__(self, parts: Parts, time_ns: int, epoch: int) -> None:
        self.time_ns, self.epoch = time_ns, epoch
        self.site: Site = parts.agent
        self.is_over = False
        self.sent: dict[str, float] = {}
        self.in_force: dict[str, float] = {}  # as last read in this period
        self.faults: dict[str, Fault] = {}
        self.strays: dict[str, Fault] = {}
        self.recorded: list[Grid] = []
        self.warnings: dict[str, str] = {}  # by cause
        self.objection = ""  # to arming
        self._parts, self._rails, self._custody = parts, parts.rails, parts.custody
        self._ceilings: dict[str, float] | None = None  # of the vetted targets

    @property
    def has_decided(self) -> bool:
        return self._ceilings is not None

    def armed(self, targets: Sequence[str]) -> Mask:
        custody = self._custody
        if custody.is_whole:
            return np.array([target not in custody.barred for target in targets], np.bool_)
        return np.array([target in custody.armed for target in targets], np.bool_)

    def held(self) -> list[str]:
        return list(self._custody.holdings.held)

    def overrides(self, targets: Sequence[str]) -> Floats:
        ordered = self._custody.holdings.overrides.items()
        return column(
            {name: it.value for name, it in ordered if self.time_ns < it.until_ns}, targets
        )

    def limits(self, targets: Sequence[str]) -> Limits:
        self._permit()
        limits = self._parts.outlet.limits(targets)
        held = self._custody.holdings.held.items()
        saved = column({target: each.original for target, each in held}, targets)
        return limits._replace(original=np.where(np.isnan(saved), limits.original, saved))

    def read(self, targets: Sequence[str]) -> Readback:
        self._permit()
        answer = self._parts.outlet.read(targets)
        self._note(targets, answer)
        armed = self.armed(targets)
        self._parts.outlet.watch(chosen(targets, ~armed), answer.values[~armed])
        if not self._rails.fenced:
            self._look_for_strays(chosen(targets, armed), answer.values[armed])
        return answer

    def recall(self, kind: str = MEMORY) -> bytes:
        return self._parts.lease.keep(kind, self._permit())[FENCE.size :]

    def remember(self, memory: bytes, kind: str = MEMORY) -> None:
        self._parts.lease.keep(kind, self._permit(), memory)

    def record(self, series: Sequence[Grid]) -> None:
        self.recorded += series

    def warn(self, cause: str, text: str, bars_arming: bool = False) -> None:
        if text:
            self.warnings[cause] = text
            self.objection = text if bars_arming else self.objection

    def vet(self, proposal: Proposal) -> Floats:
        self._permit()
        parts, targets = self._parts, list(proposal.targets)
        if self.has_decided or len(set(targets)) != len(proposal.setting):
            raise ValueError("a period has one proposal, with one setting for each target")
        armed = self.armed(targets)
        if not self._rails.fenced:
            self._read_once(targets)
        before = column(parts.imagined, targets)
        before[armed] = self._starting_points(chosen(targets, armed))
        result = vetted(proposal, self._rails, self.overrides(targets), before)
        parts.imagined = dict(zip(targets, result.setting.tolist(), strict=True))
        parts.targets = targets
        ceilings = np.fmax(before + self._rails.most_rise, result.setting)
        self._ceilings = dict(zip(targets, ceilings.tolist(), strict=True))
        self._audit(proposal, result, armed)
        return result.setting

    def send(self, targets: Sequence[str], values: Floats) -> Readback:
        self._permit()
        rows = self.armed(targets) & ~np.isnan(values)
        self._require_vetted(chosen(targets, rows), values[rows])
        if unfit := self._take_on(chosen(targets, rows)):
            rows &= np.array([target not in unfit for target in targets], np.bool_)
        own = chosen(targets, rows)
        self.sent.update(zip(own, values[rows].tolist(), strict=True))
        answer = self._parts.correct(own, values[rows], self._permit, self._read_once)
        self._note(own, answer)
        in_force = np.full(len(targets), np.nan)
        in_force[rows] = answer.values
        return Readback(in_force, answer.faults | unfit)

    def release(self, targets: Sequence[str]) -> Readback:
        self._permit()
        rows = np.array([target in self._custody.armed for target in targets], np.bool_)
        in_force = np.full(len(targets), np.nan)
        if not (own := chosen(targets, rows)):
            return Readback(in_force, {})
        answer = self._parts.restore(own, self._permit)
        self._note(own, answer)
        in_force[rows] = answer.values
        return Readback(in_force, answer.faults)

    def _permit(self) -> int:
        if self.is_over:
            raise Unavailable("the period is over")
        return self._parts.permit(self.epoch)

    def _note(self, targets: Sequence[str], answer: Readback) -> None:
        self.in_force.update(zip(targets, answer.values.tolist(), strict=True))
        self.faults |= faults_of(targets, answer)

    def _read_once(self, targets: Sequence[str]) -> Readback:
        self.read([target for target in targets if target not in self.in_force])
        return Readback(column(self.in_force, targets), {})

    def _look_for_strays(self, targets: Sequence[str], values: Floats) -> None:
        outlet, unit = self._parts.outlet, self._rails.unit
        for target, value in zip(targets, values.tolist(), strict=True):
            if abs(value - (left := outlet.reached.get(target, math.nan))) > SLACK:
                text = f"something else changed it from {left:g} to {value:g} {unit}"
                self.strays[target] = Fault("stray", text)

    def _starting_points(self, targets: Sequence[str]) -> Floats:
        """For the rate: what this guard left there, so that a stray write lifts no ceiling."""
        before = column(self._parts.outlet.reached, targets)
        if math.isfinite(self._rails.most_rise):
            unknown = np.isnan(before)
            before[unknown] = self._read_once(chosen(targets, unknown)).values
        return np.nan_to_num(before, nan=self._rails.lowest)

    def _require_vetted(self, targets: Sequence[str], values: Floats) -> None:
        rails = self._rails
        ceilings = np.minimum(column(self._ceilings or {}, targets), rails.highest)
        inside = (values >= rails.lowest - SLACK) & (values <= ceilings + SLACK)
        if not inside.all():
            row = int(inside.argmin())
            raise ValueError(
                f"{values[row]:g} {rails.unit} for {targets[row]} is outside what was vetted"
            )

    def _take_on(self, targets: Sequence[str]) -> dict[str, str]:
        """Save the originals of targets that are new to a loop that is armed as a whole."""
        if not (new := [target for target in targets if target not in self._custody.armed]):
            return {}
        originals, faults = preflight.examine(self._parts, new, self._permit)
        self._custody.hold(originals)
        self.faults |= {target: Fault("refused", text) for target, text in faults.items()}
        return faults

    def _audit(self, proposal: Proposal, result: Vetted, armed: Mask) -> None:
        sheet = Sheet(self._parts.name, self.time_ns, proposal.targets)
        sheet.add_coded("reason", 1, "reason", proposal.reason, proposal.reasons)
        sheet.add("proposed", proposal.setting)
        sheet.add("setting", result.setting)
        sheet.add_coded("changed", np.where(result.rule, 1, np.nan), "rule", result.rule, RULES)
        sheet.add("armed", armed.astype(np.float64))
        for name, values in proposal.inputs.items():
            sheet.add("input", values, input=name)
        for name, values in proposal.shadows.items():
            sheet.add("shadow", values, policy=name)
        self._parts.audit.note(DECISIONS, self.time_ns, sheet.grids)
        if armed.any():
            self._parts.audit.flush()  # so that a crash leaves no write without its reason
