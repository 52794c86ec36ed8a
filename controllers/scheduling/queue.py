"""The scheduler's jobs and partitions, as admission needs them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rackloop.core.job_waits import HOLD_STEP_NS, is_hold
from rackloop.core.jobs import Job, parent_id


class Entry(NamedTuple):
    """One record of the queue: a job, a component, or tasks of an array."""

    job: Job
    tasks: Sequence[int] = ()  # their numbers, if it is of an array
    throttle: int = 0  # how many of its array may run at once; 0 if all
    begin_ns: int = 0  # before which it may not start
    barred: bool = False  # a person has held it
    depends: bool = False
    requeueable: bool = False

    @property
    def size(self) -> int:
        return len(self.tasks) or 1

    def is_held(self, now_ns: int) -> bool:
        """By us, if the job is also one that the guard knows as held."""
        return is_hold(self.begin_ns, now_ns)

    def needs_renewal(self, now_ns: int) -> bool:
        return self.begin_ns - now_ns < HOLD_STEP_NS


class Queue(NamedTuple):
    waiting: Sequence[Entry]
    running: Sequence[Entry]
    partitions: Mapping[str, Sequence[str]]  # their nodes that can take jobs
    full: frozenset[str]  # nodes that have no room for another job


def families(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """By the id of the job, the array or the heterogeneous job."""
    found = defaultdict(list)
    for entry in entries:
        found[parent_id(entry.job.id)].append(entry)
    return found


def governed(family: Sequence[Entry], now_ns: int, look_ahead_ns: int) -> list[Entry]:
    """Those that nothing but admission keeps from starting soon."""
    own = [
        entry
        for entry in family
        if not entry.barred and (entry.begin_ns <= now_ns + look_ahead_ns or entry.is_held(now_ns))
    ]
    return [] if len(own) < len(family) and is_heterogeneous(family) else own


def is_heterogeneous(family: Sequence[Entry]) -> bool:
    return "+" in family[0].job.id


def tasks_in(entries: Sequence[Entry]) -> int:
    """The components of a heterogeneous job are one task together."""
    if len(entries) == 1:  # as most are
        return len(entries[0].tasks) or 1
    return 1 if entries and is_heterogeneous(entries) else sum(entry.size for entry in entries)


def tasks_held(entries: Sequence[Entry], now_ns: int) -> int:
    return tasks_in([entry for entry in entries if entry.is_held(now_ns)])
