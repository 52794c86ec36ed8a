"""From a decision to the fewest writes, in an order that never lets too much start."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from rackloop.controllers.loop import Guard, Proposal
from rackloop.controllers.scheduling.config import AdmissionConfig
from rackloop.controllers.scheduling.observation import Decision, Observation
from rackloop.controllers.scheduling.queue import Entry, tasks_held
from rackloop.controllers.scheduling.report import REASONS
from rackloop.controllers.scheduling.slurm_starts import RACK, REQUEUE, STARTS, is_fence
from rackloop.core.clock import MINUTE, SECOND
from rackloop.core.power import REQUESTS, Requests, Reservation

MOST_HELD = 30_000  # jobs, whose records fit in the guard's document

_CHANGES_A_SECOND, _LEAST_CHANGES = 70, 500  # each is a call to slurmctld
_RESERVATION_NS = 10 * MINUTE
_REASONS = (*REASONS, "tight", "starting", "holding", "uncooled", "emergency")


class Change(NamedTuple):
    target: str
    setting: int
    reason: str
    loosens: bool = False
    watts: float = np.nan
    room_watts: float = np.nan


def plan(
    config: AdmissionConfig,
    seen: Observation,
    decision: Decision,
    candidates: Mapping[str, Sequence[Entry]],
    uncooled: Sequence[str],
    known: frozenset[str],
) -> list[Change]:
    """`known` are the targets that the guard holds."""
    holds, renewals, releases, now_ns = [], [], [], seen.time_ns
    room = MOST_HELD - sum(not is_fence(target) for target in known)
    for job, verdict in zip(seen.waiting, decision.verdicts, strict=True):
        family, is_known = candidates[job.key], job.key in known
        held = tasks_held(family, now_ns) if is_known else 0
        if held == verdict.held and not (held and _lapses(family, held == job.tasks, now_ns)):
            continue
        change = Change(
            job.key,
            verdict.held,
            verdict.reason,
            verdict.held < held,
            job.watts,
            verdict.room_watts,
        )
        if change.loosens:
            releases.append(change)
        elif held == verdict.held:
            renewals.append(change)
        elif is_known or (room := room - 1) >= 0:
            holds.append(change)
    most = max(_CHANGES_A_SECOND * config.interval // SECOND, _LEAST_CHANGES)
    behind = len(holds) > most
    fence = decision.fence or behind
    reason = "stopped" if decision.memory.stopped else "holding" if behind else "tight"
    if not fence:
        reason = "starting" if decision.memory.tight else "ample"
    return [
        Change(STARTS, int(fence), reason, not fence),
        *(Change(RACK + rack, 1, "uncooled") for rack in uncooled),
        *(
            Change(REQUEUE + job.id, 1, "uncooled" if job.uncooled else "emergency")
            for job in decision.requeue
        ),
        *(holds + renewals)[:most],
        *releases[:most],
    ]


def _lapses(family: Sequence[Entry], whole: bool, now_ns: int) -> bool:
    """Also if one component of a heterogeneous job has lost its hold."""
    return any(it.needs_renewal(now_ns) if it.is_held(now_ns) else whole for it in family)


def proposal(changes: Sequence[Change]) -> Proposal:
    targets, settings, reasons, _, watts, room = zip(*changes, strict=True)
    return Proposal(
        targets,
        np.array(settings, np.float64),
        np.array([_REASONS.index(reason) for reason in reasons], np.int64),
        _REASONS,
        {"added_watts": np.array(watts), "free_watts": np.array(room)},
    )


def carry_out(
    guard: Guard, changes: Sequence[Change], settings: Sequence[float], needed: set[str]
) -> None:
    """`needed` are the targets that stay held. The guard forgets the others, and undoes them."""
    wanted = dict(zip((change.target for change in changes), settings, strict=True))
    loosening = {change.target for change in changes if change.loosens}
    if wanted[STARTS]:  # an override may say so
        loosening.discard(STARTS)
    else:
        loosening.add(STARTS)

    def send(targets: Sequence[str]) -> bool:
        """Whether Slurm has answered."""
        values = np.array([wanted[target] for target in targets], np.float64)
        return not np.isnan(guard.send(targets, values).values).any()

    if not send([target for target in wanted if target not in loosening]):
        return
    known = set(guard.held())
    send([target for target in wanted if target in loosening and target in known])
    if done := known - needed - {it for it in wanted if wanted[it]}:
        guard.release(sorted(done))


def reserve(guard: Guard, requests: Requests, earlier: str, job: str, watts: float) -> None:
    """Have the power loop keep watts for this job, and no longer for the earlier one."""
    own = [each for each in requests.reservations if each.job in (earlier, job)]
    fresh = []
    if job and watts > 0:
        fresh = [Reservation(job=job, watts=watts, until_ns=guard.time_ns + _RESERVATION_NS)]
        # The power loop takes a changed one for new, and would keep its watts a second time.
        if [each.job for each in own] == [job] and own[0].watts >= watts * 0.9:
            return
    if not (own or fresh):
        return

    def edit(document: bytes) -> bytes:
        cuts, reservations = msgspec.structs.astuple(Requests.decode(document).at(guard.time_ns))
        others = [each for each in reservations if each.job not in (earlier, job)]
        return msgspec.json.encode(Requests(cuts, (*others, *fresh)))

    guard.site.change_document(REQUESTS, edit)
