"""Which reports are about the same run, and what they add up to.

Hooks, polls and accounting tell of a run in any order, more than once, and with times that differ
a little. A report with a submit time is the scheduler's own record, and outranks a hook's.
"""

from typing import Any

import msgspec
from msgspec.structs import replace

from rackloop.core.clock import DAY, HOUR, MINUTE, SECOND
from rackloop.core.job_summary import Summary
from rackloop.core.jobs import ENDED, PENDING, REQUEUED, RUNNING, Job
from rackloop.storage.jobs.fields import given

JITTER_NS = 2 * SECOND  # between two reports of one moment
EPILOG_NS = 10 * MINUTE  # a hook may tell of an end this late
LONGEST_WAIT_NS = 90 * DAY  # where only times can tell whether it is still the same job
_LONGEST_RUN_NS = 365 * DAY  # likewise
BOOT_NS = HOUR  # Slurm moves a start to when the last node has booted

_NO_OUTCOME = {None, ENDED, PENDING, RUNNING, "CONFIGURING", "SUSPENDED", "COMPLETING"}


def is_waiting(job: Job) -> bool:
    return job.start_ns is None and job.end_ns is None


def moment(run: Job) -> int:
    """When it left the queue, as far as is known."""
    return run.start_ns or run.end_ns or 0


def real_end(run: Job) -> int | None:
    return None if run.end_estimated else run.end_ns


def same_run(one: Job, other: Job) -> bool:
    if one.start_ns is not None and one.start_ns == other.start_ns:
        return True
    if _differ(one.restarts, other.restarts):
        return False
    if one.start_ns is None and other.start_ns is None:
        if one.submit_ns and other.submit_ns:
            return not _differ(one.submit_ns, other.submit_ns, JITTER_NS)
        slack_ns = JITTER_NS if one.submit_ns or other.submit_ns else EPILOG_NS
        return not _differ(one.end_ns, other.end_ns, slack_ns)
    if one.start_ns is None or other.start_ns is None:
        return _ends(one, other) if one.start_ns is None else _ends(other, one)

    first, second = (one, other) if one.start_ns < other.start_ns else (other, one)
    # Slurm gives a requeued job a new submit time.
    if (second.submit_ns or 0) > (first.submit_ns or moment(first) + JITTER_NS):
        return False
    gap_ns, end_ns = moment(second) - moment(first), real_end(first)
    counted = first.restarts is not None and second.restarts is not None
    if gap_ns <= JITTER_NS:
        # Events alone are all by one clock, so there a start after an end is another run.
        by_events = not (counted or first.submit_ns or second.submit_ns)
        return not (by_events and end_ns and moment(second) > end_ns)
    if end_ns:
        return moment(second) < end_ns - JITTER_NS  # two runs of a job cannot overlap
    return counted and gap_ns <= BOOT_NS


def _ends(ending: Job, run: Job) -> bool:
    """Whether a report with an end and no start is about that run."""
    if not -JITTER_NS <= moment(ending) - moment(run) <= _LONGEST_RUN_NS:
        return False
    if (ending.submit_ns or 0) > (run.submit_ns or moment(run) + JITTER_NS):
        return False
    in_the_queue = ending.state == "CANCELLED" and not ending.nodes
    if in_the_queue and ending.submit_ns and not run.submit_ns:
        return False
    slack_ns = JITTER_NS if in_the_queue and run.state == REQUEUED else EPILOG_NS
    return not _differ(real_end(run), ending.end_ns, slack_ns)


def distance(stored: Job, new: Job) -> tuple[int, int]:
    """Among several that may be the same run, the nearest is."""
    gap_ns = abs(moment(stored) - moment(new))
    if stored.start_ns and new.start_ns:
        return gap_ns, 0
    if (end_ns := real_end(stored)) and new.end_ns:
        return abs(end_ns - new.end_ns), stored.start_ns is None
    return JITTER_NS, gap_ns  # an end goes to an open run, unless it repeats a known one


def waits_after(waiting: Job, run: Job, listed_ns: int | None) -> bool:
    """False if it is what became that run, or older still. `listed_ns`: when it surely waited."""
    if (waiting.submit_ns or 0) > moment(run):
        return True
    if listed_ns and listed_ns > (real_end(run) or moment(run)) + JITTER_NS:
        return True
    if waiting.restarts is not None and run.restarts is not None:
        return waiting.restarts > run.restarts
    return run.state == REQUEUED


def merged_waiting(old: Job | None, new: Job) -> Job:
    if old and not _differ(old.submit_ns, new.submit_ns):
        if (old.restarts or 0) > (new.restarts or 0) and new.restarts is not None:
            return old
        # The scheduler's own record also tells that it has given up a plan.
        new = replace(without_plan(old) if new.submit_ns else old, **_given(new))
    elif old and (old.submit_ns or 0) > (new.submit_ns or 0):
        return old
    return new if new.state else replace(new, state=PENDING)


def without_plan(job: Job) -> Job:
    return replace(job, planned_start_ns=None, planned_nodes=None)


def with_request(run: Job, waiting: Job) -> Job:
    """What was known while it waited fills the gaps."""
    if _differ(run.submit_ns, waiting.submit_ns) or _differ(run.restarts, waiting.restarts):
        return run
    if not run.submit_ns and _differ(moment(run), waiting.submit_ns, LONGEST_WAIT_NS):
        return run
    request = replace(without_plan(waiting), reason=None, nodes=None, summary=None)
    return replace(request, **_given(run))


def merged(old: Job, new: Job, listed_ns: int | None) -> Job:
    """`listed_ns`: when the new report surely held."""
    if old.end_ns is None:
        base = replace(old, state=None) if new.end_ns else old
    elif old.end_estimated and _knows_better(new, old, listed_ns):
        state = old.state if new.end_ns and old.state == REQUEUED and not new.state else None
        base = replace(old, end_ns=None, end_estimated=None, state=state)
    else:
        base = old
    known, news = _given(base), _given(new)
    if _differ(real_end(base), real_end(new), JITTER_NS):
        # A hook's end that is off by so much may be that of another run.
        for job, fields in ((base, known), (new, news)):
            if job.start_ns is None and job.submit_ns is None:
                fields.pop("restarts", None)
    for fields in (known, news) if base.end_ns or new.end_ns else ():
        if fields.get("state") in _NO_OUTCOME:
            fields.pop("state", None)

    outdated = base.end_ns is not None and real_end(new) is None
    hearsay = new.submit_ns is None and (old.submit_ns is not None or new.start_ns is None)
    if new.summary or (outdated and new.state):
        fields = news | known
    elif outdated or hearsay:
        fields = known | news | {n: known[n] for n in ("start_ns", "end_ns", "state") if n in known}
    else:
        fields = known | news
    fields["end_estimated"] = (new if base.end_ns is None else base).end_estimated
    if new.submit_ns and new.start_ns and not (old.submit_ns or new.summary):
        fields["start_ns"] = new.start_ns
    # While it is being requeued, Slurm shows a run with those of the next.
    if old.submit_ns and (new.submit_ns or 0) > moment(old):
        fields["submit_ns"] = old.submit_ns
    if "restarts" in known and "restarts" in news:
        fields["restarts"] = min(known["restarts"], news["restarts"])
    run = completed(Job(**fields))
    return replace(run, summary=_summary(old, new, run))


def _knows_better(new: Job, estimated: Job, listed_ns: int | None) -> bool:
    if new.end_ns is None:
        return (listed_ns or 0) > (estimated.end_ns or 0)  # it had not gone after all
    return not (new.end_estimated or new.summary)


def _summary(old: Job, new: Job, run: Job) -> Summary | None:
    extent = _extent(run)
    kept = old.summary if _extent(old) == extent else None
    if not new.summary or (kept and kept.computed_ns > new.summary.computed_ns):
        return kept
    fits = all(own in (None, now) for own, now in zip(_extent(new), extent, strict=True))
    outdated = new.end_ns is None and new.state is not None and run.end_ns is not None
    return new.summary if fits and not outdated else kept


def _extent(run: Job) -> tuple[object, ...]:
    return run.start_ns, run.end_ns, run.nodes


def completed(run: Job) -> Job:
    """With a state that fits its times."""
    if run.end_ns is None:
        return replace(run, state=run.state or RUNNING, end_estimated=None)
    state = ENDED if run.state in _NO_OUTCOME else run.state
    return replace(run, state=state, end_ns=max(run.end_ns, moment(run)))


def given_up(run: Job, by_ns: int, successor: Job | None = None) -> Job:
    """A run whose end nobody told: it was over by that time, and by its time limit."""
    if run.time_limit_s and run.time_limit_s > 0:
        by_ns = min(by_ns, moment(run) + run.time_limit_s * SECOND)
    again = successor and (
        (successor.restarts or 0) > (run.restarts or 0)
        or (run.submit_ns and run.submit_ns == successor.submit_ns)
    )
    state = REQUEUED if again else run.state
    return completed(replace(run, end_ns=by_ns, end_estimated=True, state=state, summary=None))


def _differ(one: int | None, other: int | None, beyond: int = 0) -> bool:
    return one is not None and other is not None and abs(one - other) > beyond


def _given(job: Job) -> dict[str, Any]:
    return given(Job.__struct_fields__, msgspec.structs.astuple(job))
