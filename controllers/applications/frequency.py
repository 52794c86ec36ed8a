"""The loop that slows down nodes whose job only waits, or is bound by memory."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from rackloop.controllers import namesakes
from rackloop.controllers.actuator import Actuator, Limits
from rackloop.controllers.actuators.nodes import NodeActuator, NodesConfig
from rackloop.controllers.controller import LoopSection
from rackloop.controllers.loop import WHOLE, Guard, Loop, Proposal, Rails
from rackloop.core.applications import DOCUMENT, Application, decode_applications, is_alive, run_of
from rackloop.core.clock import MINUTE, SECOND
from rackloop.core.config import Config, Duration
from rackloop.core.hostlists import counts_by_host, expand
from rackloop.core.job_queries import JobQuery
from rackloop.core.jobs import Job
from rackloop.core.labels import LabelTable

REASONS = ("wait", "memory_bound", "shared", "part_of_node")

_LOWEST_HERTZ, _HIGHEST_HERTZ = 1e8, 1e10
_LAPSE_INTERVALS = 5
_RETRY_NS = MINUTE  # for a node that has missed its release, by which time its ceiling has lapsed


class FrequencyConfig(LoopSection, frozen=True, kw_only=True):
    name: str = "frequency"
    interval: Duration = Duration(2 * SECOND)  # at most 10s
    # By hostlist: the nodes that may be slowed, and their CPUs as Slurm counts.
    node_cpus: dict[str, int]
    wait_hertz: float = 1.2e9  # the ceiling while all of a node's reporting processes wait
    memory_bound_hertz: float = 2e9  # while each waits or is bound by memory
    cluster: str | None = None  # of the nodes; needed where another cluster uses the same names
    actuator: NodesConfig | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not _LOWEST_HERTZ <= self.wait_hertz <= self.memory_bound_hertz <= _HIGHEST_HERTZ:
            raise ValueError(
                "it needs 1e8 <= wait_hertz <= memory_bound_hertz <= 1e10; 1.2 GHz is 1.2e9"
            )
        if self.interval > 10 * SECOND:
            raise ValueError("`interval` must be at most 10s, since a node stays slow that long")
        hosts = [host for hostlist in self.node_cpus for host in expand(hostlist)]
        if not hosts or len(set(hosts)) < len(hosts) or min(self.node_cpus.values()) < 1:
            raise ValueError('`node_cpus` must name each node once, as in { "n[01-32]" = 128 }')


def frequency_loops(config: Config) -> list[Loop]:
    if "frequency" not in config.tables:
        return []
    return [FrequencyLoop(config.section("frequency", FrequencyConfig))]


class _Nodes(NodeActuator):
    def limits(self, targets: Sequence[str]) -> Limits:
        """Arming asks no node: each is examined before its first ceiling."""
        if list(targets) == [WHOLE]:
            lowest, highest, original, reset = np.full((4, 1), np.nan)
            return Limits(lowest, highest, original, reset, {})
        return super().limits(targets)


class FrequencyLoop:
    """A ceiling lapses on its node unless it is sent again, so every failure ends at full speed."""

    rails = Rails("Hz", _LOWEST_HERTZ, _HIGHEST_HERTZ, whole=True)

    def __init__(self, config: FrequencyConfig, actuator: Actuator | None = None) -> None:
        self.config, self._actuator = config, actuator
        self.inputs: list[str] = []
        self._cpus = {host: n for hosts, n in config.node_cpus.items() for host in expand(hosts)}
        self._hertz = {"wait": config.wait_hertz, "memory_bound": config.memory_bound_hertz}
        self._ranges: dict[str, tuple[float, float]] = {}  # of the nodes that are slowed
        self._retry_ns: dict[str, int] = {}

    def open_actuator(self) -> Actuator | None:
        if self._actuator or not self.config.actuator:
            return self._actuator
        lapse_s = _LAPSE_INTERVALS * self.config.interval / SECOND
        return _Nodes(self.config.actuator, "frequency", lapse_s, self.config.cluster)

    def device(self, target: str) -> str:
        return f"frequency of {target}"

    def objections(self, targets: Sequence[str]) -> dict[str, str]:
        strangers = (target for target in targets if target != WHOLE and target not in self._cpus)
        return dict.fromkeys(strangers, "it is not among the `node_cpus` of [frequency]")

    def step(self, guard: Guard) -> None:
        verdicts = self._verdicts(guard)
        hosts = list(verdicts)
        slowed = {host for host in hosts if verdicts[host] in self._hertz}
        self._restore(guard, [host for host in guard.held() if host not in slowed])
        self._learn_ranges(guard, slowed)
        hertz = np.array([self._hertz.get(verdicts[host], math.nan) for host in hosts], np.float64)
        ranges = [self._ranges.get(host, (0, math.inf)) for host in hosts]
        lowest, highest = np.array(ranges, np.float64).reshape(-1, 2).T
        reason = np.array([REASONS.index(verdicts[host]) for host in hosts], np.int64)
        setting = guard.vet(Proposal(hosts, hertz.clip(lowest, highest), reason, REASONS))
        # Not even an override slows a node that others use.
        guard.send(hosts, np.where(np.isnan(hertz), np.nan, setting))

    def _verdicts(self, guard: Guard) -> dict[str, str]:
        """For each node on which a job could do with less speed, one of REASONS."""
        wishes = [
            (application, wished)
            for application in decode_applications(guard.site.document(DOCUMENT)).values()
            if (wished := dict(self._wishes(application, guard.time_ns)))
        ]
        if not wishes:
            return {}
        cluster = self.config.cluster
        jobs = guard.site.jobs(JobQuery(cluster=cluster, started=True, ended=False))
        if doubt := namesakes.own_by_config(cluster, self._cpus, LabelTable(0, {}), jobs).doubt:
            guard.warn(namesakes.CAUSE, f"{doubt}; give [frequency] a `cluster`", bars_arming=True)
            return {}
        running = {run_of(job): job for job in jobs if is_alive(job, guard.time_ns)}
        users = Counter(host for job in jobs for host in set(expand(job.nodes or "")))
        verdicts = {}
        for application, wished in wishes:
            job = running.get(application.run)
            for host, is_whole in self._holdings(job) if job else ():
                if host not in wished:
                    continue
                if users[host] > 1 or host in application.visited:
                    verdicts[host] = "shared"
                else:
                    verdicts[host] = wished[host] if is_whole else "part_of_node"
        return verdicts

    def _wishes(self, application: Application, now_ns: int) -> Iterator[tuple[str, str]]:
        """The busiest of a node's processes decides."""
        for host, reports in application.by_host(now_ns).items():
            if host in self._cpus and all(each.regions & self._hertz.keys() for each in reports):
                all_wait = all("wait" in each.regions for each in reports)
                yield host, "wait" if all_wait else "memory_bound"

    def _holdings(self, job: Job) -> Iterator[tuple[str, bool]]:
        """Its nodes, and whether it has all of each one's CPUs, so that no job can join it."""
        hosts = expand(job.nodes or "")
        needed = [self._cpus.get(host, math.inf) for host in hosts]
        counts = counts_by_host(job.cpus_per_node or "", len(hosts))
        for row, host in enumerate(hosts):
            yield host, counts[row] >= needed[row] if counts else (job.cpus or 0) >= sum(needed)

    def _restore(self, guard: Guard, hosts: list[str]) -> None:
        """A dead node costs a timeout, so it is not asked in every period."""
        waiting = {
            host: ns for host in hosts if (ns := self._retry_ns.get(host, 0)) > guard.time_ns
        }
        faults = guard.release([host for host in hosts if host not in waiting]).faults
        self._retry_ns = waiting | dict.fromkeys(faults, guard.time_ns + _RETRY_NS)

    def _learn_ranges(self, guard: Guard, hosts: set[str]) -> None:
        self._ranges = {host: known for host, known in self._ranges.items() if host in hosts}
        new = sorted(hosts - self._ranges.keys())
        if new := [host for host, is_armed in zip(new, guard.armed(new), strict=True) if is_armed]:
            limits = guard.limits(new)
            for host, lowest, highest in zip(new, limits.lowest, limits.highest, strict=True):
                if lowest <= highest:
                    self._ranges[host] = lowest, highest
