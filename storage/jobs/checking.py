"""What the table takes of a job, and what it refuses."""

import math
from typing import Any

from msgspec.structs import replace

from rackloop.core.clock import DAY
from rackloop.core.errors import BadInput
from rackloop.core.hostlists import terms_of
from rackloop.core.jobs import PENDING, RUNNING, Job
from rackloop.core.limits import FUTURE_NS
from rackloop.core.timetext import format_time
from rackloop.storage.jobs.fields import KINDS, OWN_KINDS, values_of
from rackloop.storage.jobs.hosts import JOB_HOSTS, host_ranges
from rackloop.storage.jobs.merging import JITTER_NS, is_waiting, without_plan

TEXT_LENGTH = 4096
LIST_LENGTH = 65_536  # of the texts that list hosts or tasks

_FIRST_NS = 365 * DAY  # an earlier time is in seconds, milliseconds or microseconds
_FINAL_STATES = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "DEADLINE"}
_LISTS = {"id", "nodes", "planned_nodes", "cpus_per_node", *(KINDS.keys() - OWN_KINDS.keys())}
_LONGEST = [LIST_LENGTH if name in _LISTS else TEXT_LENGTH for name in KINDS]


def checked(job: Job, now_ns: int) -> Job:
    """The job as it is merged. Raises BadInput."""
    for name, value, longest in zip(KINDS, values_of(job), _LONGEST, strict=False):
        if value is not None and (fault := _fault(value, longest)):
            raise BadInput(f"its {name} {fault}")
    if not job.id or job.id.split() != [job.id] or not job.id.isprintable():
        raise BadInput("its id must be printable, and neither empty nor with spaces")
    if job.state == PENDING and job.start_ns is not None and job.end_ns is None:
        job = replace(job, start_ns=None)  # the scheduler's forecast
    _check_times(job, now_ns)
    if job.planned_nodes is not None or job.planned_start_ns is not None:
        terms_of(job.planned_nodes or "", JOB_HOSTS)
        job = job if is_waiting(job) else without_plan(job)
    if job.nodes is None:
        return job
    if not (count := sum(host_ranges(job.nodes)[:, 1].tolist())):
        return replace(job, nodes=None)
    return job if job.node_count else replace(job, node_count=count)


def _fault(value: Any, longest: int) -> str | None:
    if isinstance(value, str):
        if len(value) > longest:
            return f"is longer than {longest:,} characters"
        if not value.isascii() and value.encode(errors="ignore").decode() != value:
            return "is not Unicode"
    elif isinstance(value, int):
        if not -(2**63) < value < 2**63:
            return "does not fit 64 bits"
    elif math.isinf(value):
        return "is infinite"
    return None


def _check_times(job: Job, now_ns: int) -> None:
    for name in ("submit_ns", "start_ns", "end_ns"):
        if (time_ns := getattr(job, name)) is not None:
            check_time(f"its {name}", time_ns, now_ns)
    if job.end_ns is None:
        if job.state in _FINAL_STATES and not job.summary:
            raise BadInput(f"it is {job.state} and has no end_ns")
        if job.state == RUNNING and job.start_ns is None:
            raise BadInput(f"it is {RUNNING} and has no start_ns")
    elif job.start_ns is not None and job.end_ns < job.start_ns - JITTER_NS:
        raise BadInput(
            f"it ends at {format_time(job.end_ns)}, before its start at {format_time(job.start_ns)}"
        )


def check_time(what: str, time_ns: int, now_ns: int) -> None:
    if time_ns < _FIRST_NS:
        raise BadInput(f"{what}, {time_ns}, is before 1971; it must be in nanoseconds")
    if time_ns > now_ns + FUTURE_NS:
        raise BadInput(f"{what} is more than a day ahead of the agent's clock")
