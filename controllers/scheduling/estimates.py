"""From the queue, the nodes' readings and the predictor to what the policy is shown."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rackloop.analytics.job_models.predictor import JobPredictor
from rackloop.controllers.scheduling.config import AdmissionConfig
from rackloop.controllers.scheduling.observation import Observation, Pool, Waiting
from rackloop.controllers.scheduling.queue import Entry, Queue, is_heterogeneous
from rackloop.controllers.scheduling.running import Inventory, Readings, Watcher
from rackloop.core.arrays import Mask
from rackloop.core.jobs import parent_id


class _Nodes(NamedTuple):
    """Of the partitions in which a job may start."""

    pool: Pool
    idle_watts: float  # the least
    span_watts: float  # the most that one can draw above idle


class Estimates:
    def __init__(self, config: AdmissionConfig) -> None:
        self.inventory = Inventory(config)
        self._watcher = Watcher(config, self.inventory)

    def observe(
        self,
        time_ns: int,
        budget_watts: float,
        queue: Queue,
        candidates: Mapping[str, Sequence[Entry]],
        readings: Readings,
        predictor: JobPredictor,
    ) -> Observation:
        """`candidates` are the waiting jobs by family. Those for other nodes are left out."""
        inventory = self.inventory
        load = self._watcher.load(time_ns, queue.running, readings, predictor)
        free = ~readings.uncooled
        free[inventory.rows(queue.full)] = False
        filled = load.committed_watts + float((inventory.rated - inventory.idle)[free].sum())
        names = {entry.job.partition or "" for family in candidates.values() for entry in family}
        found = {name: self._nodes(name, queue, readings.uncooled, free) for name in names}
        nodes = {name: each for name, each in found.items() if each}
        ranked = sorted(
            _waiting(time_ns, queue, candidates, nodes, predictor), key=lambda pair: pair[0]
        )
        return Observation(
            time_ns,
            budget_watts,
            load.drawn_watts,
            load.idle_watts,
            load.committed_watts,
            min(filled + load.turnover_watts, float(inventory.rated.sum())),
            [job for _, job in ranked],
            load.jobs,
            {name: each.pool for name, each in nodes.items()},
        )

    def _nodes(self, partitions: str, queue: Queue, uncooled: Mask, free: Mask) -> _Nodes | None:
        inventory = self.inventory
        hosts = {host for name in partitions.split(",") for host in queue.partitions.get(name, ())}
        if not len(rows := inventory.rows(frozenset(hosts))):
            return None
        others = len(hosts) - len(rows)
        others_free = sum(it not in inventory.row_of for it in hosts - queue.full) if others else 0
        pool = Pool(others + int((~uncooled[rows]).sum()), others_free + int(free[rows].sum()))
        idle = inventory.idle[rows]
        return _Nodes(pool, float(idle.min()), float((inventory.rated[rows] - idle).max()))


def _waiting(
    time_ns: int,
    queue: Queue,
    candidates: Mapping[str, Sequence[Entry]],
    nodes: Mapping[str, _Nodes],
    predictor: JobPredictor,
) -> Iterator[tuple[tuple[int, int, int, str], Waiting]]:
    """Each with its rank."""
    own = {
        key: entries
        for key, family in candidates.items()
        if (entries := [entry for entry in family if (entry.job.partition or "") in nodes])
    }
    jobs = [entry.job for family in own.values() for entry in family]
    said = predictor.predict(jobs)
    where = [nodes[job.partition or ""] for job in jobs]
    idle, span = np.array([each[1:] for each in where], np.float64).reshape(-1, 2).T
    # Below a node's idle power, a prediction is that of a job which shares its nodes.
    whole = np.array([said.watts_per_node, said.watts_per_node_upper])
    per_node = np.fmin(np.where(whole > idle, whole - idle, whole), span)
    usual, watts = (per_node * [job.node_count or 1 for job in jobs]).tolist()
    seconds, earlier = said.seconds_upper.tolist(), said.power_jobs.tolist()
    started = Counter(parent_id(entry.job.id) for entry in queue.running)
    figures = zip(watts, usual, seconds, earlier, strict=True)
    for key, family in own.items():
        records = [_record(time_ns, key, entry, *next(figures)) for entry in family]
        waiting = records[0] if len(family) == 1 else _joined(records, is_heterogeneous(family))
        if throttle := max([entry.throttle for entry in family]):
            startable = min(waiting.startable, max(throttle - started[key], 0))
            waiting = waiting._replace(startable=startable)
        # Slurm breaks ties by id. Since 23.02 its default gives all jobs one priority.
        yield (-(family[0].job.priority or 0), waiting.submit_ns, len(key), key), waiting


def _record(
    time_ns: int, key: str, entry: Entry, watts: float, usual: float, seconds: float, earlier: int
) -> Waiting:
    job, tasks = entry.job, entry.size
    return Waiting(
        key,
        watts,
        job.node_count or 1,
        job.partition or "",
        job.user or "",
        seconds,
        time_ns if job.submit_ns is None else job.submit_ns,
        tasks,
        0 if entry.depends else tasks,
        job.reason == "Resources",
        None,
        earlier,
        usual if earlier else math.inf,
    )


def _joined(records: Sequence[Waiting], together: bool) -> Waiting:
    """The records of an array, or the components of a job that start `together` as one task."""
    first, of_task = records[0], sum if together else max
    return first._replace(
        watts=of_task([it.watts for it in records]),
        nodes=max(it.nodes for it in records if it.pool == first.pool),
        seconds=max(it.seconds for it in records),
        tasks=1 if together else sum(it.tasks for it in records),
        startable=(min if together else sum)([it.startable for it in records]),
        planned=any(it.planned for it in records),
        earlier_jobs=min(it.earlier_jobs for it in records),
        usual_watts=of_task([it.usual_watts for it in records]),
    )
