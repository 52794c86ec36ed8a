"""The routes of job predictions and of the system status."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from aiohttp import web

from rackloop.controllers.power.config import PowerConfig
from rackloop.controllers.power.schedule import lowest_budget, moments_between
from rackloop.core import power
from rackloop.core.arrays import Floats
from rackloop.core.clock import DAY, MINUTE
from rackloop.core.config import suggest
from rackloop.core.errors import BadInput, RackloopError
from rackloop.core.grid import Steps
from rackloop.core.hints import DOCUMENTS, PATH, Hint, Posted
from rackloop.core.job_queries import JobQuery
from rackloop.core.timetext import parse_duration
from rackloop.server.access import Scope
from rackloop.server.context import Context, Routes
from rackloop.server.parameters import parameters
from rackloop.server.responses import json_response
from rackloop.server.services import Service
from rackloop.server.sharing import caught_up
from rackloop.storage.chore import Chore
from rackloop.storage.jobs.table import JobTable

if TYPE_CHECKING:
    from rackloop.analytics.job_models.following import Follower
    from rackloop.analytics.job_models.predictor import JobPredictor

log = logging.getLogger(__name__)


# Hints of the agent's own for the status. Loops post theirs in documents.
HINT_SOURCES: list[Callable[[Context], list[Hint]]] = []

_LEARNING_PERIOD_S = 60.0
_SHORTEST_NS, _LONGEST_NS = 6 * MINUTE, 30 * DAY
_BUDGETS = 'rackloop_power_budget_watts{scope="cluster"} or rackloop_admission_budget_watts'

_followers: dict[JobTable, "Follower"] = {}


class _StatusQuestion(msgspec.Struct, forbid_unknown_fields=True):
    horizon: str = "6h"
    cluster: str | None = None
    brief: bool = False


def predictor(context: Context) -> "JobPredictor":
    """It blocks until the jobs that have ended are learnt."""
    from rackloop.analytics.job_models.from_table import follower_of

    table = context.jobs
    if table not in _followers:
        _followers.setdefault(table, follower_of(table))
    return _followers[table].current(context.clock())


def routes(context: Context) -> Routes:
    # One for all, so that many callers at once take no more from ingest than one.
    thread = ThreadPoolExecutor(1, "hints")

    async def predict(request: web.Request) -> web.Response:
        def work() -> list[Hint]:
            from rackloop.analytics.job_models.questions import Question, answer

            question = parameters(request, Question)
            _check_cluster(context, question.cluster)
            return answer(question, context.jobs.find, lambda: predictor(context))

        return json_response(await asyncio.get_running_loop().run_in_executor(thread, work))

    async def status(request: web.Request) -> web.Response:
        question = parameters(request, _StatusQuestion)
        body = await asyncio.get_running_loop().run_in_executor(thread, _status, context, question)
        return web.Response(body=body, content_type="application/json")

    own = [web.get(f"{PATH}/predict", predict), web.get(f"{PATH}/status", status)]
    return {Scope.READ: caught_up(own, context.store)}


def services(context: Context) -> list[Service]:
    def learn() -> None:
        """Ahead of questions, once there is a queue or one has been asked."""
        if context.jobs in _followers or context.jobs.select(JobQuery(started=False)).total:
            predictor(context).predict([])

    @contextlib.asynccontextmanager
    async def learning(_: object) -> AsyncIterator[None]:
        chore = Chore("job predictions", learn, _LEARNING_PERIOD_S, context.counters)
        chore.start()
        chore.wake()  # so that the first question after a restart need not wait
        try:
            yield
        finally:
            await asyncio.to_thread(chore.stop)
            _followers.pop(context.jobs, None)

    return [Service(lambda _: True, learning)]


def _check_cluster(context: Context, cluster: str | None) -> None:
    if cluster and cluster not in (known := context.jobs.clusters()):
        raise BadInput(f"no job is of the cluster {cluster!r}{suggest(cluster, known)}")


def _status(context: Context, question: _StatusQuestion) -> bytes:
    from rackloop.analytics.job_models.readings import take_readings
    from rackloop.analytics.job_models.status import STEPS, Status, Surroundings, in_order

    if not _SHORTEST_NS <= (horizon_ns := parse_duration(question.horizon)) <= _LONGEST_NS:
        raise BadInput("the horizon must be from 6m to 30d")
    cluster, settings, now_ns = question.cluster or None, context.settings, context.clock()
    _check_cluster(context, cluster)
    steps = Steps(now_ns, horizon_ns // STEPS, STEPS + 1)
    # Queries run mostly without the interpreter, so the jobs are read meanwhile.
    readings = context.queries.submit(
        take_readings, context.engine, settings.jobs.signals, settings.io, now_ns, cluster
    )
    jobs = in_order(context.jobs.find(ended=False, cluster=cluster))
    said = predictor(context).predict(jobs)
    budget, hints = _budget_watts(context, steps, cluster), list(_other_hints(context, now_ns))
    around = Surroundings(steps, budget, settings.io.capacity_bytes_per_second, hints)
    status = Status(jobs, said, readings.result(), around)
    return msgspec.json.encode(status.overview() if question.brief else status.whole())


def _budget_watts(context: Context, steps: Steps, cluster: str | None) -> Floats:
    """The cluster's, by `[power]`'s schedule and the cuts."""
    config, times_ns = context.settings.config, steps.times()
    watts = np.full(steps.size, np.nan)
    if "power" in config.tables:
        table = config.section("power", PowerConfig)
        if cluster and table.cluster not in (None, cluster):
            return watts
        for step, time_ns in enumerate(times_ns.tolist()):
            moments = moments_between(time_ns, time_ns, table.zone())
            watts[step] = lowest_budget(table.budget_watts, table.schedule, moments)
    else:  # the loop may run elsewhere, or admission may be all that keeps a budget
        grid = context.engine.grid(_BUDGETS, Steps.at(steps.start_ns))
        watts[:] = min(grid.values[grid.present], default=np.nan)
    for cut in power.Requests.decode(context.store.documents.read(power.REQUESTS).value).cuts:
        if cut.scope == "cluster":
            during = times_ns < (cut.until_ns or np.inf)
            watts[during] = np.fmin(watts[during], cut.watts)
    return watts


def _other_hints(context: Context, now_ns: int) -> Iterator[Hint]:
    for source in HINT_SOURCES:
        try:
            yield from source(context)
        except RackloopError as error:
            log.warning("the status lacks the hints of %s: %s", source.__module__, error)
    for name, document in context.store.documents.newer(DOCUMENTS, {}):
        try:
            posted = msgspec.json.decode(
                document.value or b'{"until_ns":0,"hints":[]}', type=Posted
            )
        except ValueError as error:
            log.warning("the document %r holds no hints: %s", name, error)
        else:
            yield from posted.hints if now_ns < posted.until_ns else ()
