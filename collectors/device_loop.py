"""The one event loop, on a thread of its own, on which all devices are read."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine, Sequence

from rackloop.collectors.loop_thread import CLOSING_S, LoopThread
from rackloop.collectors.probe_state import ProbeState
from rackloop.collectors.source import Device, Problem, Reading


class DeviceLoop:
    def __init__(self) -> None:
        self._thread = LoopThread("devices")
        self._reads: dict[ProbeState, asyncio.Task[None]] = {}
        self._closings: set[asyncio.Task[None]] = set()

    def read(self, states: Sequence[ProbeState], on_answer: Callable[[], None]) -> None:
        def start() -> None:
            for state in states:
                self._reads[state] = asyncio.create_task(_read(state, on_answer))

        self._thread.call_soon(start)

    def retire(self, states: Sequence[ProbeState]) -> None:
        def start() -> None:
            for state in states:
                self._close_in_background(_close(state, self._reads.pop(state, None)))

        self._thread.call_soon(start)

    def close(self) -> None:
        """Waits a little for the devices that were retired to log out."""
        self._thread.close(lambda: asyncio.gather(*self._closings))

    def _close_in_background(self, closing: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(closing)
        self._closings.add(task)
        task.add_done_callback(self._closings.discard)


async def _read(state: ProbeState, on_answer: Callable[[], None]) -> None:
    assert isinstance(state.probe.source, Device)
    began_s = time.monotonic()
    outcome: Reading | Exception
    try:
        async with asyncio.timeout(state.probe.timeout_s):
            outcome = await state.probe.source.read()
    except Exception as error:
        outcome = error
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        # That of something which it awaited. Without an answer it would never be asked again.
        outcome = Problem("its request was cancelled")
    state.finish(outcome, time.monotonic() - began_s)
    on_answer()


async def _close(state: ProbeState, reading: "asyncio.Task[None] | None") -> None:
    assert isinstance(state.probe.source, Device)
    with contextlib.suppress(Exception):
        async with asyncio.timeout(CLOSING_S):
            if reading and reading.cancel():
                await asyncio.wait([reading])
            await state.probe.source.close()
