"""What the pieces of one loop's guard share, and the acts that need no policy."""

from collections.abc import Callable, Sequence

import numpy as np

from rackloop.controllers.actuator import Actuator, Readback
from rackloop.controllers.guarding.agent import Agent
from rackloop.controllers.guarding.audit import Audit, Sheet
from rackloop.controllers.guarding.custody import Custody
from rackloop.controllers.guarding.lease import Lease
from rackloop.controllers.guarding.outlet import Fault, Outlet, Permit, column, faults_of
from rackloop.controllers.loop import Loop
from rackloop.core.arrays import Floats, Mask
from rackloop.core.clock import MILLISECOND, Clock, system_clock


class Parts:
    def __init__(
        self, loop: Loop, agent: Agent, actuator: Actuator | None, lease: Lease, clock: Clock
    ) -> None:
        self.loop, self.agent, self.lease, self.clock = loop, agent, lease, clock
        self.name, self.rails = loop.config.name, loop.rails
        self.outlet = Outlet(actuator, clock)
        self.custody = Custody(loop, agent, lease, actuator is not None)
        self.audit = Audit(agent, self.name, loop.config.interval)
        self.imagined: dict[str, float] = {}  # what unarmed targets would have been sent
        self.targets: list[str] = []  # of the last proposal
        self.pieces_released = 0  # of the releases that took several
        self._offset_ns = system_clock() - clock()
        self._act_ns = 0

    def now_ns(self) -> int:
        """By the agent's clock, as last heard."""
        return self.clock() + self._offset_ns

    def set_clock(self) -> None:
        """Move it no more than the answer demands, however long that took to come."""
        asked_ns = self.clock()
        said_ns = self.agent.now_ns()
        self._offset_ns = min(max(self._offset_ns, said_ns - self.clock()), said_ns - asked_ns)

    def permit(self, epoch: int) -> int:
        self.lease.require(epoch)
        return epoch

    def correct(
        self,
        targets: Sequence[str],
        values: Floats,
        permit: Permit,
        read: Callable[[Sequence[str]], Readback],
    ) -> Readback:
        """Write. A device that cannot be fenced is read first, and spared what it holds already."""
        if self.rails.fenced:
            return self.outlet.write(targets, values, permit)
        held = read(targets).values.copy()
        wrong = ~np.isclose(held, values, 0, 1e-9)
        self.outlet.reached.update(zip(targets, held.tolist(), strict=True))
        answer = self.outlet.write(chosen(targets, wrong), values[wrong], permit)
        held[wrong] = answer.values
        return Readback(held, answer.faults)

    def make_safe(self, targets: Sequence[str], reason: str, by: str = "") -> dict[str, Fault]:
        """It needs neither store nor lease, and passes overrides and the rate."""
        if self.rails.safe is None or not targets:
            return {}
        values, epoch = np.full(len(targets), self.rails.safe), self.lease.epoch
        try:
            answer = self.correct(targets, values, lambda: epoch, self.outlet.read)
        except Exception as error:  # of an actuator that breaks its contract
            answer = Readback(values * np.nan, dict.fromkeys(targets, repr(error)))
        self.note_act(targets, values, reason, by, answer)
        return faults_of(targets, answer)

    def restore(self, targets: Sequence[str], permit: Permit, by: str = "") -> Readback:
        """Put the originals back, and forget the targets where that worked."""
        values, most = np.full(len(targets), np.nan), self.rails.released_at_once
        if len(targets) <= most:
            return self._restore_piece(targets, permit, by)
        faults: dict[str, str] = {}
        for first in range(0, len(targets), most):
            piece = slice(first, first + most)
            answer = self._restore_piece(targets[piece], permit, by)
            values[piece], faults = answer.values, faults | answer.faults
            self.pieces_released += 1
            if answer.faults and np.isnan(answer.values).all():  # the others would wait in vain too
                silence = next(iter(answer.faults.values()))
                return Readback(values, faults | dict.fromkeys(targets[piece.stop :], silence))
        return Readback(values, faults)

    def _restore_piece(self, targets: Sequence[str], permit: Permit, by: str) -> Readback:
        held = self.custody.holdings.held
        originals = column({target: held[target].original for target in targets}, targets)
        answer = self.outlet.release(targets, originals, permit)
        self.note_act(targets, originals, "release", by, answer)
        self.custody.disarm([each for each in targets if each not in answer.faults], forget=True)
        return answer

    def note_act(
        self,
        targets: Sequence[str],
        values: Floats,
        reason: str,
        by: str = "",
        answer: Readback | None = None,
    ) -> None:
        """Audit what a person or the guard did. `answer` is that to sending the values."""
        time_ns = self._next_act_ns()
        sheet = Sheet(self.name, time_ns, targets)
        sheet.add("act", 1, reason=reason, by=by)
        sheet.add("act_setting" if answer is None else "act_sent", values)
        if answer is not None:
            sheet.add("act_readback", answer.values)
        self.audit.note("acts", time_ns, sheet.grids)

    def _next_act_ns(self) -> int:
        """Each act has a time of its own, or a later one would replace it."""
        now_ns = self.now_ns() // MILLISECOND * MILLISECOND
        crowded = 0 <= self._act_ns - now_ns < 1000 * MILLISECOND
        self._act_ns = self._act_ns + MILLISECOND if crowded else now_ns
        return self._act_ns


def chosen(targets: Sequence[str], rows: Mask) -> list[str]:
    return [target for target, wanted in zip(targets, rows.tolist(), strict=True) if wanted]
