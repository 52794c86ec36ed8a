"""The agent's work on jobs, which begins once it has both jobs and sensors."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from rackloop.analytics.jobs.config import expects_jobs
from rackloop.analytics.ordering import stored_selectors
from rackloop.core.errors import RackloopError
from rackloop.core.job_queries import JobQuery
from rackloop.core.labels import Matcher
from rackloop.core.series import NAME
from rackloop.server.access import Scope
from rackloop.server.context import Context
from rackloop.storage.chore import Chore
from rackloop.storage.leases import LeaseLost

if TYPE_CHECKING:
    from rackloop.analytics.jobs.background import Summariser

LEASE = "job summaries"

_LOOK_S = 1.0
_ROUND_S = 2.0
_STRETCH_S = 0.05  # of CPU time, after which it rests as long


@contextlib.asynccontextmanager
async def working(context: Context) -> AsyncIterator[None]:
    task = asyncio.create_task(_work(context))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def _work(context: Context) -> None:
    while not await asyncio.to_thread(_has_work, context):
        await asyncio.sleep(_LOOK_S)
    chore = _Background(context).chore
    chore.start()
    chore.wake()
    try:
        if expects_jobs(context.settings.config) or not context.settings.jobs.aggregated():
            await asyncio.Future()
        await _aggregate_unasked(context)
    finally:
        await asyncio.to_thread(chore.stop)


def _has_work(context: Context) -> bool:
    try:
        if not context.jobs.select(JobQuery(started=True)).total:
            return False
        context.store.catch_up()
    except RackloopError:
        return False  # whoever asks for jobs is told why
    signals = context.settings.jobs.signals
    sources = (source for name in signals.names() for source in signals.sources(name))
    selectors = [
        [Matcher(NAME, "=", "job_cpu_seconds_total")],
        *(own for each in sources for own in stored_selectors(each.expr, context.engine.virtual)),
    ]
    return any(map(context.store.catalogue.has, selectors))


async def _aggregate_unasked(context: Context) -> None:
    """As if the config had an empty `[jobs]`, in a child of its own so that no other restarts."""
    module, scopes = "rackloop.controllers.worker", (Scope.READ, Scope.WRITE)
    context.aggregates_jobs = True
    try:
        own = context.config_in_effect.only("jobs", "signals", "virtual")
        async with context.worker("job aggregation", module, own, *scopes):
            await asyncio.Future()
    finally:
        context.aggregates_jobs = False


class _Background:
    """It runs in the agent, beside the samples, and works at most half of the time."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.chore = Chore(LEASE, self._work, _ROUND_S, context.counters)
        self._token: int | None = None
        self._summariser: Summariser | None = None
        self._resumed_s = 0.0

    def _work(self) -> None:
        from rackloop.analytics.jobs.background import Summariser

        context, summariser, self._summariser = self._context, self._summariser, None
        token, self._resumed_s = context.store.hold([LEASE]).get(LEASE), time.thread_time()
        if token is None:
            return
        if not summariser or token != self._token:
            self._token = token
            summariser = Summariser(
                *(context.store, context.engine, context.jobs, context.settings.jobs),
                *(context.counters, context.clock, self._pause),
            )
        if summariser.work():
            self.chore.wake()
        self._summariser = summariser

    def _pause(self) -> None:
        self.chore.leave_if_stopping()
        if (worked_s := time.thread_time() - self._resumed_s) >= _STRETCH_S:
            time.sleep(min(worked_s, _LOOK_S))
            if self._context.store.hold([LEASE]).get(LEASE) != self._token:
                raise LeaseLost("another agent now summarises jobs")
            self._resumed_s = time.thread_time()
