"""What the agent knows and tells of a job. Each fact is worked out once for all who ask."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from msgspec.structs import replace

from rackloop.controllers.applications.resizing import Power, Room, advise, room_in
from rackloop.controllers.power.status import last_period
from rackloop.core.applications import (
    DOCUMENT,
    Application,
    Attributes,
    Bounds,
    Level,
    Run,
    deadline_ns,
    decode_applications,
    is_alive,
    run_of,
)
from rackloop.core.clock import DAY, MINUTE
from rackloop.core.grid import Steps
from rackloop.core.hints import Hint
from rackloop.core.hostlists import expand
from rackloop.core.jobs import ENDED, Job
from rackloop.core.power import Requests
from rackloop.server import placement_api
from rackloop.server.context import Context
from rackloop.server.job_credentials import Claim
from rackloop.server.responses import Refused

T = TypeVar("T")

_JOBS_S, _SURROUNDINGS_S = 0.1, 5.0  # for which an answer is kept, at least
_KEPT_WORKS = 20  # and this many times as long as it took
_CLOCK_SLACK_NS = MINUTE  # between the scheduler and the agent; a requeued job waits for two
_LATELY_NS = 5 * MINUTE
_PARTITIONS_PAST_NS, _PARTITIONS_JOBS = 7 * DAY, 20_000
_REPORTING = "group by (host) (signal:power_watts or node_load1)"


class Answers:
    """Any thread may call. Every call blocks."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._kept: dict[Hashable, tuple[float, Any]] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def job_of(self, claim: Claim) -> Job:
        """The run for which a credential was issued. Raises Refused unless it is under way."""
        holder = claim.holder
        job = self._running().get((holder.cluster, holder.job))
        if not (job and is_alive(job, self._context.clock()) and self._had_begun(job, claim)):
            why = f"job {holder.job} has ended, or the agent has not heard of its start yet"
            raise Refused(403, "job_not_running", why)
        if holder.host not in self._hosts(job):
            raise Refused(403, "other_host", f"{holder.host} is not a node of job {holder.job}")
        return job

    def applications(self) -> dict[Run, Application]:
        """Of running jobs, as any agent has stored them."""

        def read() -> dict[Run, Application]:
            stored = decode_applications(self._context.store.documents.read(DOCUMENT).value)
            runs = set(map(run_of, self._running().values())) if stored else set()
            return {run: each for run, each in stored.items() if run in runs}

        return self._keep("applications", _JOBS_S, read)

    def advice(self, job: Job, bounds: Bounds) -> Hint | None:
        room = self._keep((job.cluster, job.partition), _SURROUNDINGS_S, lambda: self._room(job))
        if room is None:
            return None
        return advise(job, bounds, room, self._keep("power", _SURROUNDINGS_S, self._power))

    def attributes(self, job: Job, level: Level) -> Attributes:
        return Attributes(
            app_manager_status="connected",
            io_bandwidth_bytes_per_second=self._keep("io", _SURROUNDINGS_S, self._free_bandwidth),
            # Slurm takes nodes from a running job, and adds none.
            slurm_malleable_capabilities=["shrink"] if job.raw_id else None,
            io_intensive_jobs=len(self._keep("busy", _JOBS_S, self._in_io) - {run_of(job)}),
            node_count=len(self._hosts(job)),
            deadline_ns=deadline_ns(replace(job, start_ns=self._first_start_ns(job))),
            monitoring_level=level,
        )

    def _keep(self, key: Hashable, seconds: float, work: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._kept or time.monotonic() >= self._kept[key][0]:
                began_s, value = time.thread_time(), work()
                seconds = max(seconds, _KEPT_WORKS * (time.thread_time() - began_s))
                self._kept[key] = time.monotonic() + seconds, value
            kept: T = self._kept[key][1]
            return kept

    def _running(self) -> dict[tuple[str, str], Job]:
        def find() -> dict[tuple[str, str], Job]:
            jobs = self._context.jobs.find(started=True, ended=False)
            return {(job.cluster, job.raw_id or job.id): job for job in jobs}

        return self._keep("running", _JOBS_S, find)

    def _hosts(self, job: Job) -> set[str]:
        known: dict[str | None, set[str]] = self._keep("hosts", _SURROUNDINGS_S, dict)
        if job.nodes not in known:
            known[job.nodes] = set(expand(job.nodes or ""))
        return known[job.nodes]

    def _had_begun(self, job: Job, claim: Claim) -> bool:
        """A requeued job, or a later one with the same number, needs a new credential."""
        latest_ns = claim.issued_ns + _CLOCK_SLACK_NS
        return (job.start_ns or 0) <= latest_ns or self._first_start_ns(job) <= latest_ns

    def _first_start_ns(self, job: Job) -> int:
        """Each change of size begins a new run of the same job."""
        known: dict[Run, int] = self._keep("starts", _SURROUNDINGS_S, dict)
        if (run := run_of(job)) not in known:
            start_ns = job.start_ns or 0
            for earlier in reversed(self._context.jobs.find(id=job.id, cluster=job.cluster)):
                is_same = earlier.state in ("RESIZING", ENDED) and earlier.restarts == job.restarts
                if is_same and abs((earlier.end_ns or 0) - start_ns) < _CLOCK_SLACK_NS:
                    start_ns = earlier.start_ns or 0
            known[run] = start_ns
        return known[run]

    def _busy_nodes(self) -> set[tuple[str, str]]:
        return {
            (job.cluster, host) for job in self._running().values() for host in self._hosts(job)
        }

    def _room(self, job: Job) -> Room | None:
        if (hosts := self._usable_hosts(job)) is None:
            return None
        queue = [
            each
            for each in self._context.jobs.find(started=False, ended=False, cluster=job.cluster)
            if not (job.partition and each.partition) or job.partition in each.partition.split(",")
        ]
        busy = {host for cluster, host in self._busy_nodes() if cluster in ("", job.cluster)}
        return room_in(queue, len(hosts - busy), self._context.clock())

    def _usable_hosts(self, job: Job) -> set[str] | None:
        """Of its partition. None while Slurm has not said."""
        context = self._context
        if context.settings.slurm:
            if (inventory := placement_api.recent_inventory(context)) is None:
                return None
            if inventory.cluster == job.cluster:
                nodes = (node for node in inventory.nodes if job.partition in node.partitions)
                return {node.name for node in nodes if node.takes_jobs}
        earlier = context.jobs.find(
            started=True,
            cluster=job.cluster,
            partition=job.partition,
            since_ns=context.clock() - _PARTITIONS_PAST_NS,
            descending=True,
            limit=_PARTITIONS_JOBS,
        )
        hosts = {host for nodes in {it.nodes or "" for it in earlier} for host in expand(nodes)}
        return hosts.intersection(self._now(_REPORTING, "host"))

    def _power(self) -> Power:
        now_ns = self._context.clock()
        status = last_period(self._context.engine, now_ns, Requests.decode(b""))
        is_fresh = status.budgets and (status.time_ns or 0) > now_ns - _LATELY_NS
        return Power.of(status.budgets[0] if is_fresh else None, len(self._busy_nodes()))

    def _free_bandwidth(self) -> dict[str, float | None]:
        io = self._context.settings.io
        read, written = (self._now(f"sum by (fs) ({rate})", "fs") for rate in (io.read, io.write))
        free: dict[str, float | None] = dict.fromkeys(
            [*read, *written, *io.capacity_bytes_per_second]
        )
        for name, capacity in io.capacity_bytes_per_second.items():
            if name in read or name in written:
                free[name] = max(capacity - read.get(name, 0) - written.get(name, 0), 0)
        return free

    def _in_io(self) -> set[Run]:
        now_ns = self._context.clock()
        return {
            run
            for run, each in self.applications().items()
            if any(heard.report.phase and heard.report.phase.is_open for heard in each.live(now_ns))
        }

    def _now(self, expression: str, label: str) -> dict[str, float]:
        grid = self._context.engine.grid(expression, Steps.at(self._context.clock()))
        rows = zip(grid.labels.rows(), grid.values[:, 0].tolist(), grid.present[:, 0], strict=True)
        return {labels.get(label, ""): value for labels, value, is_present in rows if is_present}
