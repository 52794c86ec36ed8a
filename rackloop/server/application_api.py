"""The routes by which a prolog gets a job's credential, and the job's processes report."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import msgspec
from aiohttp import web

from rackloop.controllers.applications import io_phases
from rackloop.core.applications import (
    PATH,
    Application,
    Heard,
    Holder,
    Level,
    Reply,
    Report,
    run_of,
)
from rackloop.core.clock import SECOND
from rackloop.core.errors import BadInput
from rackloop.core.hints import Hint
from rackloop.core.jobs import Job
from rackloop.server import hints_api
from rackloop.server.access import Scope
from rackloop.server.application_answers import Answers
from rackloop.server.application_board import Board
from rackloop.server.context import Context, Routes
from rackloop.server.gate import GRANT
from rackloop.server.job_credentials import Claim, JobCredentials
from rackloop.server.responses import Refused, json_response
from rackloop.server.services import Service
from rackloop.storage.jobs.table import JobTable

T = TypeVar("T")

MOST_PROCESSES = 2048  # of a job

_INTERVAL_S, _DETAILED_INTERVAL_S = 5.0, 1.0
_REPORTS_A_SECOND = 50  # of a job: a larger one reports less often
_MISSED_REPORTS = 3  # after which a process counts as gone
_MOST_BODY_BYTES, _BODY_TIMEOUT_S = 4096, 10


def routes(context: Context) -> Routes:
    api = _api_of(context)
    return {
        Scope.WRITE: [web.post(f"{PATH}/credential", api.credential)],
        Scope.JOB: [web.post(f"{PATH}/report", api.report)],
    }


def services(context: Context) -> list[Service]:
    return [Service(lambda _: True, _api_of(context).board.storing)]


def _io_hints(context: Context) -> list[Hint]:
    return io_phases.io_hints(_api_of(context).answers.applications().values(), context.clock())


hints_api.HINT_SOURCES.append(_io_hints)


class _Api:
    def __init__(self, context: Context) -> None:
        self.board, self.answers = Board(context), Answers(context)
        self._credentials, self._clock = JobCredentials(context.store.documents), context.clock
        # Of its own, so that jobs hold up nothing but each other.
        self._threads = ThreadPoolExecutor(2, "applications")

    async def credential(self, request: web.Request) -> web.Response:
        holder = await _body(request, Holder)
        if (host := request[GRANT].host) and host != holder.host:
            raise Refused(403, "other_host", f"this token gets credentials only for {host}")
        token = await asyncio.to_thread(self._credentials.issue, Claim(holder, self._clock()))
        self.board.note_arrival(holder)
        return json_response({"token": token})

    async def report(self, request: web.Request) -> web.Response:
        run = asyncio.get_running_loop().run_in_executor
        job, host = await run(self._threads, self._admit, request.headers.get("Authorization", ""))
        report = await _body(request, Report)
        reply = await run(self._threads, self._reply, job, host, report)
        now_ns = self._clock()
        lasts_ns = round(_MISSED_REPORTS * max(reply.interval_s, _INTERVAL_S) * SECOND)
        self.board.note(
            job, Heard(host, now_ns, 0 if report.is_last else now_ns + lasts_ns, report)
        )
        if report.level:
            await self.board.stored()
        return json_response(reply)

    def _admit(self, authorization: str) -> tuple[Job, str]:
        claim = self._credentials.verify(authorization)
        return self.answers.job_of(claim), claim.holder.host

    def _reply(self, job: Job, host: str, report: Report) -> Reply:
        run = run_of(job)
        known = self.board.applications.get(run) or self.answers.applications().get(run)
        known = known or Application(*run)
        count, is_new = len(known.processes), f"{host} {report.process}" not in known.processes
        if is_new and count >= MOST_PROCESSES and len(known.live(self._clock())) >= MOST_PROCESSES:
            why = f"at most {MOST_PROCESSES:,} of a job's processes may report"
            raise Refused(429, "too_many_processes", why)
        level: Level = report.level or known.level
        least_s = _DETAILED_INTERVAL_S if level == "detailed" else _INTERVAL_S
        return Reply(
            level,
            max(least_s, count / _REPORTS_A_SECOND),
            self.answers.advice(job, report.safe) if report.safe else None,
            self.answers.attributes(job, level) if report.wants_attributes else None,
        )


_apis: dict[JobTable, _Api] = {}


def _api_of(context: Context) -> _Api:
    if context.jobs not in _apis:
        _apis[context.jobs] = _Api(context)
    return _apis[context.jobs]


async def _body(request: web.Request, kind: type[T]) -> T:
    if not 0 < (request.content_length or 0) <= _MOST_BODY_BYTES:
        raise BadInput(f"the body needs a Content-Length, of at most {_MOST_BODY_BYTES:,} bytes")
    try:
        async with asyncio.timeout(_BODY_TIMEOUT_S):
            return msgspec.json.decode(await request.read(), type=kind)
    except TimeoutError:
        raise Refused(503, "stalled", f"the body took over {_BODY_TIMEOUT_S:g} s") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"not a {kind.__name__.lower()}: {error}") from None
