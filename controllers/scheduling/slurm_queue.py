"""Slurm's queue as it is now. The job table may be half a minute behind."""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache

from msgspec.structs import replace

from rackloop.collectors.slurm.commands import Commands
from rackloop.collectors.slurm.nodes import nodes_by_commands
from rackloop.collectors.slurm.values import gpus_in, is_absent, parse_tres, seconds
from rackloop.controllers.scheduling.queue import Entry, Queue, families, tasks_in
from rackloop.core.clock import SECOND
from rackloop.core.errors import Unavailable
from rackloop.core.jobs import PENDING, RUNNING, Job, parent_id

BRIEF_FIELDS = ("JobID", "JobArrayID", "Reason", "PriorityLong", "EligibleTime", "Dependency")
FIELDS = (
    *BRIEF_FIELDS,
    *("State", "SubmitTime", "StartTime", "NumNodes", "tres-alloc", "tres-per-node", "TimeLimit"),
    *("Requeue", "BatchFlag", "NodeList", "Cluster", "Partition", "QOS", "UserName", "Account"),
    "Name",
)
_GLANCES, _MOST_AWAITED = 5, 1000
_MOST_NAMED = 100  # jobs; squeue compares each of the queue with each that is named
_THROTTLE = re.compile(r"%(\d+)\]")


def read_queue(commands: Commands, cluster: str | None = None) -> Queue:
    """`cluster` stands in for Slurm's own name, as it does in the job table."""
    # In this order, a task that starts meanwhile is counted twice rather than not at all.
    records = _records(row for row in _brief_rows(commands) if "_" in row[1])
    waiting, running = [], []
    for row in commands.queue_rows(FIELDS, "--states=PENDING,RUNNING,CONFIGURING"):
        try:
            entry = _entry(row, cluster)
        except ValueError as error:
            raise Unavailable(f"squeue shows the job {row[0]} oddly: {error}") from None
        if entry.job.state != PENDING:
            running.append(entry)
        elif "_" not in entry.job.id:
            waiting.append(entry)
        else:
            waiting += _tasks_of(entry, records.pop(parent_id(entry.job.id), []))
    partitions, full = defaultdict(list), []
    for node in nodes_by_commands(commands):
        for name in () if node.is_out_of_service else node.partitions:
            partitions[name].append(node.name)
        if node.is_out_of_service or node.states[0] == "ALLOCATED":
            full.append(node.name)
    return Queue(waiting, running, partitions, frozenset(full))


def read_families(commands: Commands, keys: Collection[str]) -> dict[str, list[Entry]]:
    """The waiting records of these, without what they ask for."""
    # Of one id alone, squeue complains if the job is gone.
    named = [f"--jobs={','.join([*keys, min(keys)])}"] if 0 < len(keys) <= _MOST_NAMED else []
    return _records(row for row in _brief_rows(commands, *named) if parent_id(row[1]) in keys)


def _brief_rows(commands: Commands, *filters: str) -> list[list[str]]:
    """Unless it lists each task, squeue merges an array's, whatever their holds and begin times."""
    return commands.queue_rows(BRIEF_FIELDS, "--states=PENDING", "--array", *filters)


def _records(brief_rows: Iterable[list[str]]) -> dict[str, list[Entry]]:
    records: dict[str, list[list[str]]] = defaultdict(list)
    for row in brief_rows:
        records[row[0]].append(row)
    entries = []
    for rows in records.values():
        raw_id, id, reason, priority, eligible, dependency = rows[0]
        tasks = sorted(int(row[1].partition("_")[2]) for row in rows) if "_" in id else ()
        job = Job(id=id, raw_id=raw_id, reason=reason)
        begin_ns, depends = _time_ns(eligible) or 0, _text(dependency) is not None
        entries.append(Entry(job, tasks, 0, begin_ns, priority == "0", depends))
    return families(entries)


def await_starts(commands: Commands, held: Mapping[str, int], patience_s: float) -> bool:
    """Whether, within that time, only so many tasks of each of these jobs are left waiting."""
    deadline = time.monotonic() + patience_s
    while 0 < len(held) <= _MOST_AWAITED and time.monotonic() < deadline:
        time.sleep(patience_s / _GLANCES)
        waiting = read_families(commands, held)
        if all(tasks_in(family) <= held.get(key, 0) for key, family in waiting.items()):
            return True
    return False


def _tasks_of(array: Entry, records: Sequence[Entry]) -> list[Entry]:
    throttle = int(found[1]) if (found := _THROTTLE.search(array.job.id)) else 0
    return [
        each._replace(
            job=replace(array.job, id=each.job.id, raw_id=each.job.raw_id, reason=each.job.reason),
            throttle=throttle,
        )
        for each in records
    ]


def _entry(row: Sequence[str], cluster: str | None) -> Entry:
    raw_id, id, reason, priority, eligible, dependency, state, submit, start, nodes = row[:10]
    tres, gres, limit, requeue, batch, hosts, own_cluster, partition, qos = row[10:19]
    user, account, name = row[19:]
    waits, asked = state == PENDING, parse_tres(tres)
    node_count = int(nodes.rpartition("-")[2])
    job = Job(
        id=id,
        raw_id=raw_id,
        cluster=cluster or own_cluster,
        state=PENDING if waits else RUNNING,
        reason=reason,
        priority=int(priority),
        submit_ns=_time_ns(submit),
        start_ns=None if waits else _time_ns(start),
        nodes=hosts or None,
        node_count=node_count,
        cpus=asked.cpus,
        gpus=asked.gpus or _gpus_in(gres) * node_count,
        time_limit_s=_limit_s(limit),
        partition=partition,
        qos=_text(qos),
        user=user,
        account=_text(account),
        name=name,
    )
    begin_ns, depends = _time_ns(eligible) or 0, _text(dependency) is not None
    return Entry(job, (), 0, begin_ns, priority == "0", depends, requeue == "1" and batch != "0")


def _time_ns(text: str) -> int | None:
    return int(text) * SECOND if text.isdecimal() else None


def _text(text: str) -> str | None:
    return None if text in ("", "(null)") else text


@lru_cache(1 << 10)
def _limit_s(text: str) -> int | None:
    return None if is_absent(text) or text == "NOT_SET" else seconds(text)


_gpus_in = lru_cache(1 << 10)(gpus_in)
