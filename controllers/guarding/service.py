"""Running guarded loops by the real clock, so that none that hangs can hold up its guard."""

import functools
import logging
import os
import socket
import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from rackloop.controllers.config import ControlConfig
from rackloop.controllers.guarding.agent import RemoteAgent
from rackloop.controllers.guarding.guarded import GuardedLoop, elapsed_ns
from rackloop.controllers.heartbeats import tell_watchdog
from rackloop.controllers.loop import Loop
from rackloop.core.clock import MILLISECOND, SECOND
from rackloop.core.errors import Unavailable
from rackloop.core.timetext import format_duration

log = logging.getLogger(__name__)

_BEATS = 5  # in a term
_SHORTEST_DEADLINE_NS = 20 * SECOND  # enough for a few devices' timeouts
_DEADLINES_UNTIL_HUNG = 3
_GLANCE_NS = 100 * MILLISECOND


def run_loops(
    loops: Sequence[Loop], control: ControlConfig, stop: threading.Event, url: str | None = None
) -> None:
    """Until `stop` is set. Raises if a step hangs: only the end of the process ends its thread."""
    with ThreadPoolExecutor(len(loops), "guard") as pool:
        runs = [pool.submit(_run, loop, control, stop, url) for loop in loops]
        try:
            wait(runs, return_when=FIRST_EXCEPTION)
        finally:
            stop.set()
    for run in runs:
        run.result()


def _run(loop: Loop, control: ControlConfig, stop: threading.Event, url: str | None) -> None:
    deadline_ns = max(loop.config.interval, _SHORTEST_DEADLINE_NS)
    watchdog = functools.partial(tell_watchdog, control.watchdog) if control.watchdog else None
    owner = f"{socket.gethostname()}, process {os.getpid()}"
    with RemoteAgent(url, deadline_ns / SECOND, control.lease / SECOND / 2) as agent:
        guarded = GuardedLoop(loop, agent, owner=owner, term_ns=control.lease, watchdog=watchdog)
        try:
            keep_running(guarded, control.lease // _BEATS, deadline_ns, stop)
        finally:
            guarded.close()


def keep_running(
    guarded: GuardedLoop, beat_ns: int, deadline_ns: int, stop: threading.Event
) -> None:
    """This thread keeps the lease and the deadline. Orders and steps run in another."""
    worker: threading.Thread | None = None
    began_ns = next_beat_ns = elapsed_ns()
    done_ns, progress = None, guarded.progress
    while not stop.is_set():
        if elapsed_ns() >= next_beat_ns:
            next_beat_ns = elapsed_ns() + beat_ns
            guarded.attend()
        if guarded.progress != progress:
            began_ns, progress = elapsed_ns(), guarded.progress
        if worker and worker.is_alive():
            _enforce(guarded, elapsed_ns() - began_ns, deadline_ns)
        elif not guarded.leads:
            done_ns = None
        elif (is_due := guarded.is_due(done_ns)) or guarded.has_chores:
            done_ns = guarded.due_ns() if is_due else done_ns
            worker = threading.Thread(
                target=guarded.work, args=(done_ns if is_due else None,), daemon=True
            )
            began_ns = elapsed_ns()
            worker.start()
        until_tick_ns = guarded.due_ns() + guarded.loop.config.interval - guarded.now_ns()
        until_tick_ns += guarded.loop.config.delay or 0
        stop.wait(min(until_tick_ns, _GLANCE_NS) / SECOND)


def _enforce(guarded: GuardedLoop, taken_ns: int, deadline_ns: int) -> None:
    if taken_ns > deadline_ns:
        guarded.call_off(f"a step took longer than {format_duration(deadline_ns)}")
    if taken_ns > _DEADLINES_UNTIL_HUNG * deadline_ns:
        raise Unavailable(f"the loop {guarded.name!r} hangs")
