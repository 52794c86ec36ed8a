"""Giving queries threads, so that long ones cannot starve the short ones that operators send."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TypeVar

from rackloop.storage.promql.budget import Budget, NotQuick

T = TypeVar("T")

_EXPRESS_THREADS = 2
_PATIENCE_S = 0.02  # for one of the usual threads
_QUICK_CPU_S = 0.25


class QueryLanes:
    """A query that finds all threads busy is tried in an express lane.

    If it proves long there, it is stopped, and waits for a usual thread to begin again.
    """

    def __init__(self, usual: Executor) -> None:
        self._usual = usual
        self._express = ThreadPoolExecutor(_EXPRESS_THREADS, "express query")

    async def run(self, work: Callable[[], T], budget: Budget) -> T:
        def on_trial() -> T:
            with budget.on_trial(_QUICK_CPU_S):
                return work()

        loop, queued = asyncio.get_running_loop(), self._usual.submit(work)
        impatience = loop.call_later(_PATIENCE_S, queued.cancel)  # no effect once it runs
        try:
            return await asyncio.wrap_future(queued)
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task is None or task.cancelling() or not queued.cancelled():
                raise
        finally:
            impatience.cancel()
            del queued  # its error refers to this frame, and would keep the query's arrays
        with contextlib.suppress(NotQuick):
            return await loop.run_in_executor(self._express, on_trial)
        return await loop.run_in_executor(self._usual, work)
