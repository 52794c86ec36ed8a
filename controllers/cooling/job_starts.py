"""From the job table to what runs on each node, and what is planned for it."""

import math
import zlib
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter

import numpy as np

from rackloop.controllers.cooling.observation import NO_JOB, Schedule
from rackloop.core.clock import MINUTE, SECOND
from rackloop.core.hostlists import expand
from rackloop.core.jobs import Job
from rackloop.core.labels import LabelTable

# A start that is later than this is given up: the job ahead of it overruns, or the feed has died.
_OVERDUE_NS = 5 * MINUTE
_LOOK_AHEAD_NS = 30 * MINUTE
_ROUNDING_NS = MINUTE  # Slurm's backfilling plans in steps of this


def kind_of(user: str | None, name: str | None) -> int:
    """People run the same program again under the same name."""
    return zlib.crc32(f"{user}\0{name}".encode(errors="replace"))


def schedule_by_cluster(jobs: Sequence[Job], parts: LabelTable, now_ns: int) -> Schedule:
    """A component is not told of another cluster's jobs on a namesake of its node.

    A label that is no job's cluster may be another name for any that is no label.
    """
    codes, labels = parts.column("cluster").compact()
    of_jobs = {job.cluster for job in jobs}
    kinds = np.full((2, parts.size), NO_JOB)
    whole = Schedule(kinds[0], kinds[1], np.full(parts.size, np.nan))
    for code in np.unique(codes).tolist():
        label, rows = labels[code], codes == code
        others = (of_jobs if label in of_jobs else set(labels)) - {"", label} if label else set()
        own = (job for job in jobs if job.cluster not in others)
        schedule = schedule_of(own, parts.take(rows).texts("host"), now_ns)
        for column, values in zip(whole, schedule, strict=True):
            column[rows] = values
    return whole


def schedule_of(jobs: Iterable[Job], hosts: Sequence[str], now_ns: int) -> Schedule:
    """`jobs` are the running and the waiting ones; `hosts` has the node of each component."""
    jobs = [job for job in jobs if job.end_ns is None]
    runs = [(job, expand(job.nodes or "")) for job in jobs if job.start_ns is not None]
    running: dict[str, int] = {}
    for job, nodes in runs:
        kind = kind_of(job.user, job.name)
        for host in nodes:  # the order of jobs that share a node must not matter
            running[host] = max(kind, running.get(host, NO_JOB))

    planned: dict[str, tuple[float, int]] = {}
    for start_ns, job, nodes in _plans(jobs, runs, now_ns):
        plan = max(start_ns - now_ns, 0) / SECOND, kind_of(job.user, job.name)
        for host in nodes:
            planned[host] = min(plan, planned.get(host, plan))
    plans = [planned.get(host, (np.nan, NO_JOB)) for host in hosts]
    return Schedule(
        running=np.array([running.get(host, NO_JOB) for host in hosts], np.int64),
        coming=np.array([kind for _, kind in plans], np.int64),
        starts_in_s=np.array([wait_s for wait_s, _ in plans], np.float64),
    )


def _plans(
    jobs: list[Job], runs: list[tuple[Job, list[str]]], now_ns: int
) -> Iterator[tuple[int, Job, list[str]]]:
    """A job with a time but no nodes gets those whose time limits run out last before then."""
    soon = [
        (job.planned_start_ns, job)
        for job in jobs
        if job.planned_start_ns and -_OVERDUE_NS <= job.planned_start_ns - now_ns <= _LOOK_AHEAD_NS
    ]
    soon.sort(key=lambda plan: (not plan[1].planned_nodes, plan[0], -(plan[1].priority or 0)))
    freed = _freed(runs)
    taken: set[str] = set()
    for start_ns, job in soon:
        nodes = expand(job.planned_nodes or "")
        wanted = 0 if nodes else job.node_count or 1
        for partition in (job.partition or "").split(","):  # a waiting job may name several
            hosts = freed.get((job.cluster, partition), [])
            place = bisect(hosts, start_ns + _ROUNDING_NS, key=itemgetter(0))
            while place and len(nodes) < wanted:
                place -= 1
                if (host := hosts.pop(place)[1]) not in taken:
                    nodes.append(host)
        taken.update(nodes)
        yield start_ns, job, nodes


def _freed(runs: list[tuple[Job, list[str]]]) -> dict[tuple[str, str], list[tuple[float, str]]]:
    """By cluster and partition, in order: when each node's last time limit runs out."""
    last: dict[str, tuple[float, str, str]] = {}
    for run, nodes in runs:
        end_ns = (run.start_ns or 0) + (run.time_limit_s or math.inf) * SECOND
        limit = end_ns, run.cluster, run.partition or ""
        for host in nodes:
            last[host] = max(limit, last.get(host, limit))
    freed = defaultdict(list)
    for host, (end_ns, cluster, partition) in last.items():
        freed[cluster, partition].append((end_ns, host))
    return {group: sorted(hosts) for group, hosts in freed.items()}
