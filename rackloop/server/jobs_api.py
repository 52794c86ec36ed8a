"""The job table over HTTP."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, TypeVar, get_args

import msgspec
from aiohttp import web

from rackloop.client.jobs import PATH
from rackloop.collectors.wire.counting import check_count, check_json
from rackloop.core.errors import BadInput, RackloopError
from rackloop.core.job_queries import GroupKey, JobQuery
from rackloop.core.jobs import Job, JobUpdate, Outcome, Queue, Refusal
from rackloop.server.access import Scope
from rackloop.server.context import Context, Routes
from rackloop.server.responses import Refused, json_response
from rackloop.server.services import Service
from rackloop.server.uploads import Upload
from rackloop.storage.jobs import events
from rackloop.storage.jobs.grouping import groups
from rackloop.storage.jobs.table import JobTable

log = logging.getLogger(__name__)

T = TypeVar("T")

_READING_THREADS = 4
_MOST_JOBS = 250_000  # more than a body holds of real ones
_JOB = msgspec.json.Decoder(Job)


class _Update(msgspec.Struct, forbid_unknown_fields=True):
    """A JobUpdate whose jobs are read one by one, so that an odd one spoils no other."""

    jobs: list[msgspec.Raw]
    queue: Queue | None = None


class _Named(msgspec.Struct):
    id: str | int


def routes(context: Context) -> Routes:
    table = context.jobs
    # Of its own, so that a burst of hooks holds up neither listings nor queries.
    reading, writing = ThreadPoolExecutor(_READING_THREADS, "jobs"), ThreadPoolExecutor(1, "jobs")

    async def run(work: Callable[..., T], *arguments: Any, threads: Executor = reading) -> T:
        return await asyncio.get_running_loop().run_in_executor(threads, work, *arguments)

    def posting(path: str, work: Callable[[JobTable, bytes], Any]) -> web.RouteDef:
        async def handle(request: web.Request, upload: Upload) -> web.Response:
            if upload.host:
                raise Refused(403, "forbidden", "a token that is bound to a host cannot send jobs")
            answer = await run(work, table, upload.body, threads=writing)
            if isinstance(answer, Outcome) and answer.refused:
                context.counters.add("rackloop_refused_total", len(answer.refused), cause="bad_job")
            return json_response(answer)

        return context.uploads.route(path, handle)

    async def listing(request: web.Request) -> web.StreamResponse:
        selection = await run(table.select, _query(request))
        chunks = (msgspec.json.encode(jobs)[1:-1] for jobs in selection.jobs())
        first = await run(next, chunks, b"")
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        counts = selection.total, selection.other_jobs
        await response.write(b'{"total":%d,"other_jobs":%d,"jobs":[' % counts + first)
        while chunk := await run(next, chunks, b""):
            await response.write(b"," + chunk)
        await response.write_eof(b"]}")
        return response

    async def grouping(request: web.Request) -> web.Response:
        if (by := request.query.get("by")) not in get_args(GroupKey):
            raise BadInput(f"`by` must be one of {', '.join(get_args(GroupKey))}")
        return json_response(await run(groups, await run(table.select, _query(request, "by")), by))

    return {
        Scope.READ: [web.get(PATH, listing, allow_head=False), web.get(f"{PATH}/groups", grouping)],
        Scope.WRITE: [
            posting(PATH, _update),
            posting(f"{PATH}/start", lambda jobs, body: events.start(jobs, body, context.clock())),
            posting(f"{PATH}/end", lambda jobs, body: events.end(jobs, body, context.clock())),
        ],
    }


def _update(table: JobTable, body: bytes) -> Outcome:
    check_json(body)
    try:
        update = msgspec.json.decode(body, type=_Update)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"not an update of jobs: {error}") from None
    check_count(len(update.jobs), _MOST_JOBS, "jobs")
    jobs, unreadable = [], []
    for raw in update.jobs:
        try:
            jobs.append(_JOB.decode(raw))
        except ValueError as error:
            unreadable.append(Refusal(_id_in(raw), str(error)))
    return table.update(JobUpdate(jobs, update.queue), unreadable)


def _id_in(raw: msgspec.Raw) -> str:
    try:
        return str(msgspec.json.decode(raw, type=_Named).id)
    except ValueError:
        return ""


def _query(request: web.Request, *others: str) -> JobQuery:
    names = request.query.keys() - {"p", *others}  # `p` may hold the token
    values = {name: request.query.getall(name) for name in names}
    fields = {name: each[0] if len(each) == 1 else each for name, each in values.items()}
    try:
        return msgspec.convert(fields, JobQuery, strict=False)
    except ValueError as error:
        raise BadInput(f"not a query for jobs: {error}") from None


def services(context: Context) -> list[Service]:
    def load() -> None:
        try:
            context.jobs.load()
        except RackloopError as error:
            log.warning("the job table is not loaded yet: %s", error)

    @contextlib.asynccontextmanager
    async def loading(_: object) -> AsyncIterator[None]:
        task = asyncio.create_task(asyncio.to_thread(load))
        try:
            yield
        finally:
            await task

    return [Service(lambda _: True, loading)]
