"""The agent's job table."""

from collections.abc import Iterable, Sequence
from http import HTTPStatus
from typing import Any

import msgspec
from msgspec.structs import replace

from rackloop.client.connection import AgentError, Connection, Params
from rackloop.core.job_queries import Group, GroupKey, JobQuery, Listing
from rackloop.core.jobs import Job, JobUpdate, Outcome, Queue, Refusal
from rackloop.core.limits import BODY_BYTES

PATH = "/api/rackloop/jobs"
_JOBS_A_REQUEST = 10_000
_BYTES_A_REQUEST = BODY_BYTES // 2


def put_jobs(
    connection: Connection, jobs: Sequence[Job], queue: Queue | None = None
) -> list[Refusal]:
    """All but the refused are durable when it returns. Repeating it does no harm."""
    if queue:
        return list(dict.fromkeys(_put(connection, JobUpdate(list(jobs), queue))))
    refused = []
    for first in range(0, len(jobs), _JOBS_A_REQUEST):
        refused += _put(connection, JobUpdate(list(jobs[first : first + _JOBS_A_REQUEST])))
    return refused


def _put(connection: Connection, update: JobUpdate) -> list[Refusal]:
    """In halves if it is too large for the agent, or for a proxy on the way."""
    complaint = f"it is over {_BYTES_A_REQUEST >> 20} MiB"
    if len(body := msgspec.json.encode(update)) <= _BYTES_A_REQUEST:
        try:
            answer = connection.request("POST", PATH, None, body)
            return msgspec.json.decode(answer, type=Outcome).refused
        except AgentError as error:
            if error.status != HTTPStatus.REQUEST_ENTITY_TOO_LARGE or not update.jobs:
                raise
            complaint = str(error)
    del body
    if len(update.jobs) <= 1:
        return [Refusal.of(job, complaint) for job in update.jobs]
    return [refusal for half in _halves(update) for refusal in _put(connection, half)]


def _halves(update: JobUpdate) -> list[JobUpdate]:
    jobs, queue = update.jobs, update.queue
    if not queue or len(ids := sorted(set(filter(queue.covers, _ids_of(jobs))))) <= 1:
        return [JobUpdate(jobs[: len(jobs) // 2]), JobUpdate(jobs[len(jobs) // 2 :])]
    middle = ids[len(ids) // 2]
    return [
        JobUpdate([job for job in jobs if any(map(part.covers, _ids_of([job])))], part)
        for part in (replace(queue, before_id=middle), replace(queue, from_id=middle))
    ]


def _ids_of(jobs: Iterable[Job]) -> list[str]:
    """A hook may have stored a run under its raw id, so the part with that must list it too."""
    return [id for job in jobs for id in (job.id, job.raw_id) if id is not None]


def find_jobs(connection: Connection, **filters: Any) -> list[Job]:
    """The filters are the fields of JobQuery. The earliest comes first."""
    return list_jobs(connection, JobQuery(**filters)).jobs


def list_jobs(connection: Connection, query: JobQuery) -> Listing:
    return msgspec.json.decode(connection.request("GET", PATH, _params(query)), type=Listing)


def group_jobs(connection: Connection, query: JobQuery, by: GroupKey) -> list[Group]:
    """Every group, in no order: the query's sort and limit do not apply."""
    answer = connection.request("GET", f"{PATH}/groups", {**_params(query), "by": by})
    return msgspec.json.decode(answer, type=list[Group])


def _params(query: JobQuery) -> Params:
    return {
        name: int(value) if isinstance(value, bool) else value
        for name, value in msgspec.structs.asdict(query).items()
    }
