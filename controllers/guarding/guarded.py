"""A loop inside its guard. It starts no thread and never sleeps, so any clock can drive it."""

import contextlib
import logging
import time
from collections.abc import Callable, Mapping
from functools import partial

from rackloop.controllers.actuator import Actuator
from rackloop.controllers.config import TERM_NS
from rackloop.controllers.guarding.agent import Agent
from rackloop.controllers.guarding.health import Health, error_text
from rackloop.controllers.guarding.lease import Lease
from rackloop.controllers.guarding.orders import carry_out, refused, unheard
from rackloop.controllers.guarding.outlet import Fault
from rackloop.controllers.guarding.parts import Parts
from rackloop.controllers.guarding.period import Period
from rackloop.controllers.heartbeats import Heartbeat
from rackloop.controllers.loop import Loop
from rackloop.core.clock import Clock
from rackloop.core.control import STATE, LoopState, Order, Request, with_order
from rackloop.core.errors import RackloopError, Unavailable
from rackloop.core.timetext import format_time

log = logging.getLogger(__name__)

Watchdog = Callable[[Heartbeat], str]  # takes a heartbeat, and says what is wrong, if anything


def elapsed_ns() -> int:
    """It never jumps, and goes on while the machine is suspended."""
    return time.clock_gettime_ns(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class GuardedLoop:
    """Call `tick` once a period. Or call `attend` from one thread, and `work` from another."""

    def __init__(
        self,
        loop: Loop,
        agent: Agent,
        *,
        owner: str = "this program",
        clock: Clock = elapsed_ns,
        term_ns: int = TERM_NS,
        actuator: Actuator | None = None,
        watchdog: Watchdog | None = None,
    ) -> None:
        """`clock` only measures spans. `actuator` stands in for that of the loop's config."""
        self.loop, self.name = loop, loop.config.name
        self.error: Exception | None = None  # of the last period
        actuator = None if loop.config.mode == "observe" else actuator or loop.open_actuator()
        self._idle_mode = "shadow" if actuator else "observe"
        self._lease = Lease(agent, self.name, owner, term_ns, clock)
        self._parts = Parts(loop, agent, actuator, self._lease, clock)
        self._watchdog = None if loop.rails.safe is None else watchdog
        self._health = Health(self._parts, term_ns, self._watchdog is not None)
        self._period: Period | None = None
        self._tenure = 0  # the epoch under which it last worked
        self._is_new = False  # to the lease, as of the last beat
        self._owner = ""
        self._waiting: list[Order] = []
        self._last_order = 0
        self._latest_ns = 0  # the latest tick so far
        self._offsets_ns: tuple[int, int] | None = None  # of the agent's clock: first and last
        self._step_ns: int | None = None  # of the last decision, also of a former owner's
        self._unsafe: list[str] | None = None  # while cut off: those that are not yet safe
        self._unsafe_ns = 0  # the tick at which all were last made safe

    @property
    def problems(self) -> Mapping[str, str]:
        return self._health.problems

    @property
    def faults(self) -> Mapping[str, Fault]:
        return self._health.faults

    @property
    def leads(self) -> bool:
        return bool(self._lease.epoch) and self._lease.is_in_touch()

    @property
    def has_chores(self) -> bool:
        """Whether `work` has something to do before the next tick."""
        return self._is_new or any(order.number > self._last_order for order in self._waiting)

    @property
    def progress(self) -> int:
        """It rises while a long release gets on."""
        return self._parts.pieces_released

    def now_ns(self) -> int:
        return self._parts.now_ns()

    def due_ns(self) -> int:
        """The latest tick whose delay has passed."""
        config = self.loop.config
        return (self.now_ns() - (config.delay or 0)) // config.interval * config.interval

    def is_due(self, done_ns: int | None) -> bool:
        """Whether a tick has come since that one, or else since the last decision."""
        last_ns = self._step_ns if done_ns is None else done_ns
        return last_ns is None or not 0 <= last_ns - self.due_ns() <= self.loop.config.interval

    def tick(self, time_ns: int | None = None) -> None:
        """All of one period. Failures are left in `error`, `problems` and `faults`."""
        self.attend()
        if self.leads:
            self.work(self.due_ns() if time_ns is None else time_ns)

    def order(self, request: Request, by: str = "program") -> Order:
        """Place an order as the agent's API does, and carry it out if this is the owner."""
        agent, name = self._parts.agent, STATE + self.name
        now_ns = agent.now_ns()
        placed = agent.change_document(name, lambda state: with_order(state, request, by, now_ns))
        number = LoopState.decode(placed).orders[-1].number
        self.attend()
        if self.leads:
            self.work(None)
        orders = LoopState.decode(agent.document(name)).orders
        return next(order for order in orders if order.number == number)

    def attend(self) -> None:
        """Renew or seek the lease, and tell the watchdog. Cut off from the store, go safe."""
        parts, led = self._parts, self._lease.epoch
        try:
            parts.set_clock()
            state = self._lease.renew(parts.now_ns(), self._report)
            if not self._lease.epoch and parts.rails.safe is not None:
                parts.custody.look()
        except Exception as error:
            self._health.note_problem("store", error)
            if not self._lease.is_in_touch():
                self._go_safe_alone()
            return
        self._health.note_problem("store", None)
        if led != self._lease.epoch:
            self._last_order, self._step_ns = 0, state.step_ns
        if state.owner != self._owner:
            self._owner = state.owner
            log.info("%s is run by %s", self.name, state.owner)
        self._waiting, self._unsafe = state.waiting(), None
        self._is_new = self._lease.epoch != self._tenure
        if not self._lease.epoch:
            parts.audit.flush()
        elif self._watchdog and self._lease.epoch == self._tenure:
            self._health.note_problem("watchdog", self._watchdog(self._health.heartbeat(state)))

    def work(self, time_ns: int | None) -> None:
        """Carry out the waiting orders, and then take the step of that tick, if one is given."""
        parts, epoch = self._parts, self._lease.epoch
        period = self._period = Period(parts, time_ns or 0, epoch)
        self._is_new = False
        try:
            self._take_up(epoch)
            for order in self._waiting:
                if order.number > self._last_order:
                    self._carry_out(order, epoch)
            if time_ns is not None:
                self._require_later(time_ns)
                self.loop.step(period)
            self.error = None
        except Exception as error:
            self.error, self._waiting = error, []  # until the next beat
        called_off, period.is_over = period.is_over, True
        if time_ns is not None and not called_off:
            self._conclude(period)
        parts.audit.flush()
        self._health.note_problem("audit", parts.audit.problem)

    def call_off(self, why: str) -> None:
        """End the work under way, whose step can then write nothing more, and go safe."""
        if (period := self._period) and not period.is_over:
            period.is_over, self.error = True, Unavailable(why)
            self._conclude(period)

    def close(self) -> None:
        """Leave the armed targets safe, and the lease free."""
        parts = self._parts
        if self._period:
            self._period.is_over = True
        with contextlib.closing(parts.outlet):
            if self._lease.epoch:
                parts.make_safe(sorted(parts.custody.armed), "stopped")
                with contextlib.suppress(RackloopError):
                    self._lease.resign(self._report)
                    parts.audit.flush()

    def _take_up(self, epoch: int) -> None:
        parts = self._parts
        parts.permit(epoch)
        if parts.custody.epoch != epoch:
            parts.custody.take_up(epoch)
        if self._tenure != epoch:
            parts.outlet.forget([*parts.outlet.reached, *parts.targets])
            parts.audit.take_over()
            self._tenure = epoch

    def _carry_out(self, order: Order, epoch: int) -> None:
        try:
            objection = self._health.objection
            if order.action == "arm" and (problem := objection or self._tell_watchdog(epoch)):
                result = refused(order, problem)
            else:
                permit = partial(self._parts.permit, epoch)
                result = carry_out(self._parts, order, permit, partial(self._tell_watchdog, epoch))
        except Unavailable:
            raise
        except Exception as error:  # or it would hold up the loop for ever
            log.exception("%s failed to %s", self.name, order.action)
            result = refused(order, error_text(error))
        self._take_up(epoch)
        self._health.audit_arming()
        has_armed = order.action == "arm" and result.count
        changes_arming = has_armed or order.action in ("disarm", "release")
        if changes_arming and (problem := self._tell_watchdog(epoch)):
            result = unheard(result, problem)

        def settle(state: LoopState) -> None:
            state.orders = [result if it.number == order.number else it for it in state.orders]
            self._report(state)

        self._lease.change_state(epoch, settle)
        self._last_order = order.number
        what = f"{order.action} {order.targets or 'all':.200} by {order.by}"
        tally = f"{result.count} done, {result.failed} failed"
        log.info("%s: %s: %s (%s)", self.name, what, result.outcome, tally)

    def _tell_watchdog(self, epoch: int) -> str:
        """Between two beats. Returns what is wrong, if anything."""
        if not self._watchdog:
            return ""
        state = self._lease.change_state(epoch, lambda it: setattr(it, "beat", it.beat + 1))
        return self._watchdog(self._health.heartbeat(state))

    def _require_later(self, time_ns: int) -> None:
        """After the clock went back, old readings would pass for fresh ones."""
        interval_ns, offset_ns = self.loop.config.interval, self.now_ns() - self._parts.clock()
        first_ns, last_ns = self._offsets_ns or (offset_ns, offset_ns)
        self._offsets_ns = first_ns, offset_ns
        if abs(offset_ns - first_ns) < interval_ns <= last_ns - first_ns:
            self._latest_ns = time_ns  # it has only taken back a leap forward
        if time_ns < self._latest_ns - interval_ns:
            raise Unavailable(f"the agent's clock went back from {format_time(self._latest_ns)}")
        self._latest_ns = max(time_ns, self._latest_ns)

    def _conclude(self, period: Period) -> None:
        """Make safe what the step has failed or left out, and audit the outcome."""
        parts, custody, error = self._parts, self._parts.custody, self.error
        self._health.note_problem("step", error)
        self._health.note_warnings(period, has_succeeded=not error)
        if self._lease.epoch != period.epoch:
            return  # the targets and the series are another's now
        neglected = custody.armed if error else custody.armed.difference(period.sent)
        faults = period.strays | period.faults
        faults |= parts.make_safe(sorted(neglected), "failed" if error else "left_out")
        own = {it: fault for it, fault in faults.items() if it in custody.armed or custody.is_whole}
        barred = {target: Fault("config", why) for target, why in custody.barred.items()}
        self._health.note_faults(own | barred, faults)
        if period.has_decided:
            self._step_ns = period.time_ns
        if period.time_ns:
            self._health.audit_outcome(period, has_succeeded=not error)

    def _go_safe_alone(self) -> None:
        """Each period, or once if a watchdog does that: it knows whether another has taken over."""
        if self._period:
            self._period.is_over = True
        armed, tick_ns = sorted(self._parts.custody.armed), self.due_ns()
        if self._unsafe is None and armed and self.loop.rails.safe is not None:
            log.error("%s: cut off from the store; sending the safe setting", self.name)
        if self._unsafe is None or (not self._watchdog and tick_ns != self._unsafe_ns):
            self._unsafe, self._unsafe_ns = armed, tick_ns
        faults = self._parts.make_safe(self._unsafe, "cut_off")
        self._unsafe = [target for target, fault in faults.items() if fault.cause == "silent"]

    def _report(self, state: LoopState) -> None:
        self._health.report(state)
        if self._tenure == state.epoch:  # else it does not know yet
            custody = self._parts.custody
            state.mode = "armed" if custody.armed or custody.is_whole else self._idle_mode
            state.step_ns = self._step_ns
