"""What jobs used, over HTTP. The modules that compute it load with the first question."""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

import msgspec
from aiohttp import web

from rackloop.core.clock import DAY, HOUR
from rackloop.core.job_queries import JobQuery, Time
from rackloop.core.job_reports import PATH, Occupancy, ReportKey
from rackloop.dashboards.web.documents import job_file
from rackloop.server.access import Scope
from rackloop.server.context import Context, Routes
from rackloop.server.job_work import working
from rackloop.server.parameters import parameters
from rackloop.server.responses import error_response, json_response
from rackloop.server.services import Service
from rackloop.server.sharing import caught_up
from rackloop.storage.promql.budget import Budget

if TYPE_CHECKING:
    from rackloop.analytics.jobs.sensors import Sensors

T = TypeVar("T")

_LONGEST_PERIOD_NS = 3660 * DAY


class _Which(msgspec.Struct, forbid_unknown_fields=True):
    id: str
    cluster: str | None = None
    since_ns: Time | None = None
    until_ns: Time | None = None


class _Period(msgspec.Struct, forbid_unknown_fields=True):
    since_ns: Time
    until_ns: Time
    by: ReportKey = "account"

    def __post_init__(self) -> None:
        if not 0 <= self.since_ns <= self.until_ns <= self.since_ns + _LONGEST_PERIOD_NS:
            raise ValueError("the period must lie after 1970, and be 0 to 3,660 days long")


def routes(context: Context) -> Routes:
    # A month may take a minute, for which neither a query nor a look at one job should wait.
    for_jobs, for_periods = ThreadPoolExecutor(2, "job"), ThreadPoolExecutor(1, "report")

    async def run(
        request: web.Request, threads: ThreadPoolExecutor | None, work: "Callable[[Sensors], T]"
    ) -> T:
        budget = Budget(HOUR, abandoned=lambda: request.transport is None)

        def with_sensors() -> T:
            from rackloop.analytics.jobs.sensors import Sensors

            settings = context.settings.jobs
            return work(Sensors(context.store, context.engine, context.jobs, settings, budget))

        return await asyncio.get_running_loop().run_in_executor(threads, with_sensors)

    async def job(request: web.Request, as_file: bool = False) -> web.Response:
        which = parameters(request, _Which)

        def work(sensors: "Sensors") -> bytes | None:
            from rackloop.analytics.jobs.job_report import job_report

            query, oldest_ns = JobQuery(**msgspec.structs.asdict(which)), context.store.oldest_ns
            report = job_report(sensors, context.jobs, query, context.clock(), oldest_ns)
            if report and as_file:
                return job_file(report, context.simulated).encode()
            return msgspec.json.encode(report) if report else None

        if body := await run(request, for_jobs, work):
            if as_file:
                name = re.sub(r"[^\w.+-]", "_", which.id, flags=re.ASCII)
                headers = {"Content-Disposition": f'attachment; filename="job-{name}.html"'}
                return web.Response(body=body, content_type="text/html", headers=headers)
            return web.Response(body=body, content_type="application/json")
        return error_response(request, 404, f"no job has the id {which.id!r:.100}")

    async def energy(request: web.Request) -> web.Response:
        since_ns, until_ns, by = msgspec.structs.astuple(parameters(request, _Period))

        def work(sensors: "Sensors") -> object:
            from rackloop.analytics.jobs.energy_report import energy_report

            return energy_report(sensors, context.jobs, since_ns, until_ns, by, context.clock())

        return json_response(await run(request, for_periods, work))

    async def occupancy(request: web.Request) -> web.Response:
        period = parameters(request, _Period)

        def work(sensors: "Sensors") -> Occupancy:
            from rackloop.analytics.jobs.table_views import EXTENT, started_runs

            runs = started_runs(
                context.jobs, EXTENT, since_ns=period.since_ns, until_ns=period.until_ns
            )
            return Occupancy(runs, sensors.twins)

        return json_response(await run(request, None, work))

    async def saved_job(request: web.Request) -> web.Response:
        return await job(request, as_file=True)

    paths = {"usage": job, "usage.html": saved_job, "energy": energy, "occupancy": occupancy}
    own = [web.get(f"{PATH}/{path}", handle) for path, handle in paths.items()]
    return {Scope.READ: caught_up(own, context.store)}


def services(context: Context) -> list[Service]:
    return [
        Service(
            lambda now: [now.config.only("jobs", "slurm", "signals", "virtual")],
            lambda _: working(context),
        )
    ]
