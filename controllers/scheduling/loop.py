"""The admission loop, as the guard runs it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rackloop.analytics import grids
from rackloop.analytics.job_models.following import Follower
from rackloop.collectors.slurm.commands import Commands
from rackloop.collectors.slurm.config import SlurmConfig, load_slurm
from rackloop.controllers import namesakes
from rackloop.controllers.actuator import Actuator
from rackloop.controllers.loop import Guard, Loop, Rails, Site
from rackloop.controllers.power.config import PowerConfig
from rackloop.controllers.scheduling import acting
from rackloop.controllers.scheduling.config import AdmissionConfig
from rackloop.controllers.scheduling.energy import metered
from rackloop.controllers.scheduling.estimates import Estimates
from rackloop.controllers.scheduling.observation import Decision, Observation
from rackloop.controllers.scheduling.policy import decide
from rackloop.controllers.scheduling.queue import Entry, Queue, families, governed
from rackloop.controllers.scheduling.report import Report, Row
from rackloop.controllers.scheduling.sensing import INPUTS, Scene, Sensing
from rackloop.controllers.scheduling.slurm_queue import await_starts, read_queue
from rackloop.controllers.scheduling.slurm_starts import (
    MOST_TASKS,
    RACK,
    STARTS,
    SlurmStarts,
    is_fence,
)
from rackloop.controllers.scheduling.submit_plugin import SubmitPlugin
from rackloop.core.clock import MINUTE, SECOND
from rackloop.core.config import Config
from rackloop.core.grid import Grid, Steps
from rackloop.core.hostlists import expand
from rackloop.core.job_queries import JobQuery
from rackloop.core.jobs import Job, parent_id
from rackloop.core.labels import LabelTable
from rackloop.core.series import NAME

_BURST_NS, _MOST_BURSTS = 2 * SECOND, 2
_LONGEST_OPENING_NS = 5 * SECOND
_CURRENT_NS = 2 * MINUTE  # and three periods, for which a report stands
_SETTINGS_NS = 5 * MINUTE  # for which Slurm's config is taken to stand


def admission_loop(config: Config) -> Loop:
    tables = config.section("power", PowerConfig).rack if "power" in config.tables else ()
    racks = {rack.name: expand(rack.hosts) for rack in tables}
    own, slurm = config.section("admission", AdmissionConfig), load_slurm(config) or SlurmConfig()
    return AdmissionLoop(own, Commands(slurm), slurm.cluster, racks)


class AdmissionLoop:
    rails = Rails("held", 0, MOST_TASKS, resolution=1, whole=True, released_at_once=2000)
    inputs = INPUTS

    def __init__(
        self,
        config: AdmissionConfig,
        commands: Commands,
        cluster: str | None = None,
        racks: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.config, self._commands, self._cluster = config, commands, cluster
        self._estimates = Estimates(config)
        inventory = self._estimates.inventory
        self._sensing = Sensing(config, inventory, racks or {})
        self._follower = Follower(self._find, float(inventory.rated.max()))
        self._site: Site | None = None
        self._report, self._epoch = Report(), 0
        self._bursts = 0  # periods in a row
        self._fences: dict[str, frozenset[str]] = {}  # their nodes, by target
        self._settings: Mapping[str, str] = {}
        self._settings_ns, self._plugin = 0, SubmitPlugin(config)

    def open_actuator(self) -> Actuator:
        return SlurmStarts(
            self.config,
            self._commands,
            lambda target: self._fences.get(target, frozenset()),
            lambda key: self._report.begins_ns.get(key, 0),
        )

    def read_queue(self) -> Queue:
        """With `open_actuator` and the next two, all that another scheduler must replace."""
        return read_queue(self._commands, self._cluster)

    def read_settings(self) -> Mapping[str, str]:
        return self._commands.settings()

    def await_starts(self, held: Mapping[str, int], patience_s: float) -> bool:
        return await_starts(self._commands, held, patience_s)

    def device(self, target: str) -> str:
        return f"Slurm's {target}" if is_fence(target) else f"job {target}"

    def objections(self, targets: Sequence[str]) -> dict[str, str]:
        return {}

    def step(self, guard: Guard) -> None:
        config, time_ns, self._site = self.config, guard.time_ns, guard.site
        if self._epoch != guard.epoch:
            self._report, self._epoch = Report.decode(guard.recall()), guard.epoch
        last, known = self._report, frozenset(guard.held())
        if not self._settings or abs(time_ns - self._settings_ns) >= _SETTINGS_NS:
            self._settings, self._settings_ns = self.read_settings(), time_ns
        cluster = self._cluster or self._settings["ClusterName"]
        scene = self._sensing.scene(guard.site, time_ns, last.memory.squeezing, cluster)
        guard.warn(namesakes.CAUSE, scene.doubt, bars_arming=True)
        predictor = self._follower.current(time_ns)
        queue = self.read_queue()  # last, to be the freshest
        candidates = self._candidates(queue, known, time_ns)
        seen = self._estimates.observe(
            time_ns, scene.budget_watts, queue, candidates, scene.readings, predictor
        )
        self._plugin.watch(queue, seen)
        guard.warn("submit plugin", self._plugin.lack(self._settings))
        meter = metered(config, last.meter, time_ns, seen.drawn_watts)
        seen = _with_orders(seen, guard)._replace(caps=scene.caps)
        if meter:
            seen = seen._replace(energy=meter.energy(seen.idle_watts))
        decision = decide(config, seen, last.memory)
        if self._awaits_burst(decision, candidates, time_ns):
            decision = decision._replace(fence=True)

        self._place_fences(queue, scene)
        racks = [rack for rack in scene.uncooled if self._fences[RACK + rack]]
        changes = acting.plan(config, seen, decision, candidates, racks, known)
        figures = _figures(seen, decision, scene) | {"slipped_jobs": _slipped(last, seen, queue)}
        if figures["held_jobs"] > (most := acting.MOST_HELD):
            guard.warn("queue", f"it can hold only {most:,} jobs; the others can start unasked")
        settings = guard.vet(acting.proposal(changes)).tolist()
        armed = bool(guard.armed([STARTS])[0])
        begins_ns = last.begins_ns | _own_begins_ns(candidates, time_ns)
        report = Report(
            time_ns=time_ns,
            until_ns=time_ns + config.look_ahead_ns + _CURRENT_NS,
            memory=decision.memory,
            meter=meter,
            begins_ns={key: ns for key, ns in begins_ns.items() if time_ns < ns},
            armed=armed,
            fenced=bool(settings[0]),
            figures=figures,
            uncooled={rack: len(self._fences[RACK + rack]) for rack in scene.uncooled},
            requeued=[(job.id, job.drawn_watts, job.uncooled) for job in decision.requeue],
            rows=_rows(seen, decision),
        )
        guard.remember(report.encode())
        self._report = report
        guard.record(self._series(report))
        if armed:
            spare = scene.caps.spare_watts if scene.caps else 0
            watts = min(decision.reserve.watts, spare) if decision.reserve else 0
            earlier, job = last.memory.squeezing, decision.memory.squeezing
            acting.reserve(guard, scene.requests, earlier, job, watts)
            held = {parent_id(entry.job.id) for entry in queue.waiting if entry.is_held(time_ns)}
            # The guard forgets a target's override with the target.
            held.update(job.key for job in seen.waiting if job.ordered is not None)
            acting.carry_out(guard, changes, settings, {*held, *self._fences})
            if report.memory.tight and not report.fenced:
                self._fence_again(guard, report)

    def _awaits_burst(
        self, decision: Decision, candidates: Mapping[str, Sequence[Entry]], time_ns: int
    ) -> bool:
        """While someone is submitting job after job, an open fence would let the next ones in."""
        arriving = any(
            time_ns - _BURST_NS <= (entry.job.submit_ns or 0) >= entry.begin_ns - SECOND
            for family in candidates.values()
            for entry in family
        )
        waits = arriving and decision.memory.tight and not decision.fence
        self._bursts = self._bursts + 1 if waits and self._bursts < _MOST_BURSTS else 0
        return self._bursts > 0

    def _fence_again(self, guard: Guard, report: Report) -> None:
        """As soon as the jobs that were let go have started, so that few others slip in."""
        held = {row.key: row.held for row in report.rows if row.key in report.memory.trials}
        patience_s = min(self.config.interval // 2, _LONGEST_OPENING_NS) / SECOND
        if np.isnan(guard.overrides([STARTS])[0]) and self.await_starts(held, patience_s):
            guard.send([STARTS], np.ones(1))

    def _find(self, **filters: Any) -> list[Job]:
        assert self._site
        return self._site.jobs(JobQuery(**filters))

    def _candidates(
        self, queue: Queue, known: frozenset[str], time_ns: int
    ) -> dict[str, list[Entry]]:
        found = {}
        for key, family in families(queue.waiting).items():
            if key not in known:  # a begin time that looks like a hold is then a coincidence
                family = [entry for entry in family if not entry.is_held(time_ns)]
            if family and (own := governed(family, time_ns, self.config.look_ahead_ns)):
                found[key] = own
        return found

    def _place_fences(self, queue: Queue, scene: Scene) -> None:
        """Slurm refuses a reservation that names a node which it does not know."""
        in_service = frozenset().union(*queue.partitions.values())
        self._fences = {STARTS: in_service.intersection(self._estimates.inventory.hosts)}
        for rack, hosts in scene.uncooled.items():
            self._fences[RACK + rack] = in_service.intersection(hosts)

    def _series(self, report: Report) -> list[Grid]:
        figures = report.figures | {"stopped": report.memory.stopped, "fenced": report.fenced}
        if meter := report.meter:
            for name in ("budget_joules", "used_joules", "projected_joules"):
                figures[f"energy_{name}"] = getattr(meter, name)
        steps, series = Steps.at(report.time_ns), []
        for name, value in figures.items():
            cells = np.full((1, 1), value, np.float64)
            grid = Grid(LabelTable(1, {}), steps, cells, np.isfinite(cells))
            labels = {NAME: f"rackloop_admission_{name}", "loop": self.config.name}
            series.append(grids.relabel(grid, labels))
        return series


def _own_begins_ns(candidates: Mapping[str, Sequence[Entry]], time_ns: int) -> dict[str, int]:
    return {
        key: entry.begin_ns
        for key, family in candidates.items()
        for entry in family
        if time_ns < entry.begin_ns and not entry.is_held(time_ns)
    }


def _with_orders(seen: Observation, guard: Guard) -> Observation:
    ordered = guard.overrides([job.key for job in seen.waiting]).tolist()
    waiting = [
        job if math.isnan(held) else job._replace(ordered=int(held))
        for job, held in zip(seen.waiting, ordered, strict=True)
    ]
    return seen._replace(waiting=waiting)


def _slipped(last: Report, seen: Observation, queue: Queue) -> int:
    """The jobs that came and started since a period that rationed the starts."""
    if not (last.armed and last.memory.tight and seen.time_ns <= last.until_ns):
        return 0
    since_ns = last.time_ns // SECOND * SECOND  # Slurm tells whole seconds
    new = {entry.job.id for entry in queue.running if (entry.job.submit_ns or 0) > since_ns}
    known = {row.key for row in last.rows}
    return sum(job.id in new and parent_id(job.id) not in known for job in seen.running)


def _figures(seen: Observation, decision: Decision, scene: Scene) -> dict[str, float]:
    return {
        "budget_watts": seen.budget_watts,
        "drawn_watts": round(seen.drawn_watts),
        "committed_watts": round(seen.committed_watts),
        "coverage_ratio": float(np.isfinite(scene.readings.watts).mean()),
        "waiting_jobs": len(seen.waiting),
        "held_jobs": sum(verdict.held > 0 for verdict in decision.verdicts),
        "too_large_jobs": sum(verdict.reason == "too_large" for verdict in decision.verdicts),
    }


def _rows(seen: Observation, decision: Decision) -> list[Row]:
    return [
        Row(
            *(job.key, reason, job.tasks, held, job.nodes, math.ceil(job.watts), round(room, 0)),
            *(job.submit_ns, job.earlier_jobs),
        )
        for job, (held, reason, room) in zip(seen.waiting, decision.verdicts, strict=True)
    ]
