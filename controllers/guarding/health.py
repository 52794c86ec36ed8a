"""How a guarded loop is doing, as its log, its state, its series and the watchdog are told."""

import itertools
import logging
from collections.abc import Mapping

import numpy as np

from rackloop.controllers.guarding.audit import OUTCOMES, Sheet
from rackloop.controllers.guarding.outlet import Fault, column
from rackloop.controllers.guarding.parts import Parts
from rackloop.controllers.guarding.period import Period
from rackloop.controllers.heartbeats import Heartbeat, Unit
from rackloop.core.clock import SECOND
from rackloop.core.control import FAULTS_SHOWN, LoopState
from rackloop.core.errors import RackloopError

log = logging.getLogger(__name__)

_SILENT_PERIODS = 3  # after which a target is left to the watchdog


def error_text(error: Exception) -> str:
    return str(error) if isinstance(error, RackloopError) else repr(error)


class Health:
    def __init__(self, parts: Parts, term_ns: int, is_watched: bool) -> None:
        self.problems: dict[str, str] = {}  # by cause
        self.faults: dict[str, Fault] = {}  # by target
        self._shown: dict[str, Fault] = {}  # those first, then the unarmed targets'
        self._parts, self._term_ns, self._is_watched = parts, term_ns, is_watched
        self._silences: dict[str, int] = {}  # periods in a row, by target
        self._warnings: dict[str, str] = {}  # the loop's own problems
        self.objection = ""  # of the loop's, to being armed

    def note_problem(self, cause: str, problem: Exception | str | None) -> None:
        """Nothing ends it. Only changes are logged."""
        text = error_text(problem) if isinstance(problem, Exception) else problem or ""
        if text == self.problems.get(cause, ""):
            return
        if text:
            self.problems[cause] = text
            trace = None if isinstance(problem, RackloopError | str) else problem
            log.error("%s: %s", self._parts.name, text, exc_info=trace)
        else:
            self.problems.pop(cause, None)
            log.info("%s: the %s works again", self._parts.name, cause)

    def note_warnings(self, period: Period, has_succeeded: bool) -> None:
        """A step that failed may not have come as far as its warnings."""
        earlier = self._warnings
        self._warnings = ({} if has_succeeded else earlier) | period.warnings
        self.objection = period.objection or ("" if has_succeeded else self.objection)
        for cause in earlier | self._warnings:
            self.note_problem(cause, self._warnings.get(cause))

    def note_faults(self, faults: Mapping[str, Fault], others: Mapping[str, Fault]) -> None:
        """Those of one period. `others` are only shown, as a trial in shadow needs: no alert."""
        shown = {**faults, **{target: it for target, it in others.items() if target not in faults}}
        news = [(target, it) for target, it in shown.items() if self._shown.get(target) != it]
        for target, fault in news[:FAULTS_SHOWN]:
            log.warning("%s: %s: %s", self._parts.name, target, fault.text)
        silent = (target for target, fault in faults.items() if fault.cause == "silent")
        self._silences = {target: self._silences.get(target, 0) + 1 for target in silent}
        self.faults, self._shown = dict(faults), shown

    def report(self, state: LoopState) -> None:
        loop = self._parts.loop
        state.interval_ns, state.unit = int(loop.config.interval), loop.rails.unit
        state.inputs, state.sensed = loop.inputs, loop.config.sensed
        state.has_watchdog = None if loop.rails.safe is None else self._is_watched
        state.problems = {it: text for it, text in dict(self.problems).items() if it != "store"}
        shown = itertools.islice(self._shown.items(), FAULTS_SHOWN)
        state.faults = {target: fault.text for target, fault in shown}

    def heartbeat(self, state: LoopState) -> Heartbeat:
        parts, custody = self._parts, self._parts.custody
        assert parts.rails.safe is not None

        def is_steered(target: str) -> bool:
            return target in custody.armed and self._silences.get(target, 0) < _SILENT_PERIODS

        units = {
            target: Unit(held.device, is_steered(target))
            for target, held in custody.holdings.held.items()
            if held.armed
        }
        return Heartbeat(parts.name, (state.epoch, state.beat), parts.rails.safe, units)

    def audit_outcome(self, period: Period, has_succeeded: bool) -> None:
        parts, time_ns = self._parts, period.time_ns
        sent, in_force = dict(period.sent), dict(period.in_force)  # its thread may still run
        targets = list(in_force | sent)
        rows = Sheet(parts.name, time_ns, targets)
        rows.add("sent", column(sent, targets))
        rows.add("readback", column(in_force, targets))
        faults = Sheet(parts.name, time_ns, list(self.faults))
        causes = [fault.cause for fault in self.faults.values()]
        faults.add_coded("fault", 1, "cause", np.arange(len(causes)), causes)
        whole = Sheet(parts.name, time_ns)
        whole.add("success", has_succeeded)
        overdue_ns = time_ns + 3 * parts.loop.config.interval + 2 * self._term_ns
        whole.add("overdue_timestamp_seconds", overdue_ns / SECOND)
        for cause in self._warnings:
            whole.add("warning", 1, cause=cause)
        if self._is_watched:
            whole.add("watchdog_up", "watchdog" not in self.problems)
        series = [*rows.grids, *faults.grids, *whole.grids, *period.recorded]
        parts.audit.note(OUTCOMES, time_ns, series)
        self.audit_arming()

    def audit_arming(self) -> None:
        """Also after each order, which may be the last thing that a controller does."""
        parts, holdings = self._parts, self._parts.custody.holdings
        sheet = Sheet(parts.name, now_ns := parts.now_ns())
        armed = sum(held.armed for held in holdings.held.values())
        sheet.add("armed_targets", armed or holdings.whole)
        parts.audit.note("arming", now_ns, sheet.grids)
