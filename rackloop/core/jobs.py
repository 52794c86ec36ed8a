"""What is known about one run of a batch job."""

import re

import msgspec

from rackloop.core.job_summary import Summary

PENDING, RUNNING, REQUEUED = "PENDING", "RUNNING", "REQUEUED"
ENDED = "ENDED"  # and nobody has said how

_QUOTED_ID = 100  # characters
_PARENT = re.compile(r"[0-9]+(?=[_+][0-9\[])")


class Job(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """A run is its cluster, id and start, so a requeued job or a reused id has several.

    In an update, None means unknown and leaves the stored value as it is.
    """

    id: str  # as people see it: 810, 810_1, 810_[3-9%2] for tasks that wait, 900+1
    cluster: str = ""
    start_ns: int | None = None  # None until it has started
    end_ns: int | None = None  # None until it has ended; never a forecast
    end_estimated: bool | None = None  # true if it vanished, until its real end is told
    submit_ns: int | None = None
    raw_id: str | None = None  # the scheduler's own number, which cgroups bear
    state: str | None = None  # in Slurm's words, such as RUNNING, COMPLETED or REQUEUED
    reason: str | None = None  # why it waits
    planned_start_ns: int | None = None  # while it waits: when and where the scheduler means to
    planned_nodes: str | None = None  # start it
    name: str | None = None
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    comment: str | None = None
    licenses: str | None = None
    nodes: str | None = None  # a hostlist
    node_count: int | None = None  # while it waits, this and the next three are what it asks for
    cpus: int | None = None
    gpus: int | None = None
    memory_bytes: int | None = None
    cpus_per_node: str | None = None  # in the order of `nodes`, as Slurm writes it: 8(x2),4
    time_limit_s: int | None = None  # None also if there is no limit
    priority: int | None = None
    restarts: int | None = None
    exit_code: int | None = None
    scheduler_energy_joules: float | None = None
    # An update that has one only fills other fields in, and is ignored if its times or nodes are
    # no longer the run's. A change of those drops the stored one.
    summary: Summary | None = None


class Queue(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Says that an update lists every job of a cluster that had not ended at that time."""

    cluster: str
    time_ns: int
    # A queue that is too large for one update goes in parts, each for a range of ids as text.
    from_id: str = ""
    before_id: str | None = None

    def covers(self, id: str) -> bool:
        return self.from_id <= id and (self.before_id is None or id < self.before_id)


class JobUpdate(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The body of POST /api/rackloop/jobs."""

    jobs: list[Job]
    queue: Queue | None = None


class Refusal(msgspec.Struct, frozen=True):
    id: str  # empty if it has none that can be read
    reason: str

    @classmethod
    def of(cls, job: Job, reason: str) -> "Refusal":
        return cls(job.id[:_QUOTED_ID].encode(errors="replace").decode(), reason)


class Outcome(msgspec.Struct, frozen=True):
    """The answer to an update. Every job that is not refused is stored."""

    changed: int  # runs and waiting jobs that were added, changed or removed
    refused: list[Refusal]


def parent_id(id: str) -> str:
    """810 for 810_1 and 810_[3-9], 900 for 900+1, and any other id as it is."""
    found = None if id.isdecimal() else _PARENT.match(id)
    return found[0] if found else id
