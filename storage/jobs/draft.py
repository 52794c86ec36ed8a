"""The runs and waiting jobs that an update concerns, while it is merged into them."""

import itertools
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from rackloop.core.jobs import Job, Queue
from rackloop.storage.jobs import merging
from rackloop.storage.jobs.merging import JITTER_NS, moment
from rackloop.storage.jobs.namesakes import Namesakes, Run

Key = tuple[str, str]  # cluster and id


class Draft:
    def __init__(self, runs: Iterable[Run], waiting: Iterable[Job], queue: Queue | None) -> None:
        self.runs = list(runs)  # new ones are added in the order of their arrival
        self.waiting = {(job.cluster, job.id): job for job in waiting}
        self._queue = queue
        self._by_id: dict[Key, Namesakes] = defaultdict(Namesakes)
        self._by_raw_id: dict[Key, Namesakes] = defaultdict(Namesakes)
        self._listed: set[Key | Run] = set()  # waiting jobs by their key
        for run in self.runs:
            self._note(run)

    def holds(self, job: Job) -> bool:
        """Whether it is stored just so, as most of a poll is. It then counts as listed."""
        key = job.cluster, job.id
        if self.waiting.get(key) == job:
            self._listed.add(key)
            return True
        same = [run for run in _near(self._by_id, key, job) if run.job == job]
        self._listed.update(same)
        return bool(same)

    def add(self, job: Job) -> None:
        key = job.cluster, job.id
        if merging.is_waiting(job):
            self.waiting[key] = merging.merged_waiting(self.waiting.get(key), job)
            self._listed.add(key)
            return
        if run := _same(_near(self._by_id, key, job), job) or self._by_other_name(job):
            run.job = merging.merged(run.job, replace(job, id=run.job.id), self._listed_ns(key))
        else:
            run = Run(merging.completed(job))
            self.runs.append(run)
        self._note(run)
        self._listed.add(run)

    def _by_other_name(self, job: Job) -> Run | None:
        """A hook on a node knows an array's task only by its raw id."""
        if job.raw_id is None or job.raw_id == job.id:
            return _same(_near(self._by_raw_id, (job.cluster, job.id), job), job)
        if run := _same(_near(self._by_id, raw_key := (job.cluster, job.raw_id), job), job):
            self._by_id[raw_key].remove(run)
            run.job = replace(run.job, id=job.id)
        return run

    def _note(self, run: Run) -> None:
        job = run.job
        self._by_id[job.cluster, job.id].note(run)
        if job.raw_id and job.raw_id != job.id:
            self._by_raw_id[job.cluster, job.raw_id].note(run)

    def settle(self, spared: set[str]) -> None:
        """Draw the conclusions. The queue says nothing about the `spared` ids."""
        for key, namesakes in self._by_id.items():
            if len(runs := namesakes.places) > 1 or key in self.waiting:
                self._settle(key, sorted(runs, key=lambda run: moment(run.job)))
        if self._queue and "" not in spared:
            self._sweep(self._queue, spared)

    def _settle(self, key: Key, runs: list[Run]) -> None:
        for run, following in itertools.pairwise(runs):
            _end_before(run, following.job, moment(following.job))
        if not (runs and (waiting := self.waiting.get(key))):
            return
        listed_ns = self._listed_ns(key) if key in self._listed else None
        for run in runs:
            if not merging.waits_after(waiting, run.job, listed_ns):
                run.job = merging.with_request(run.job, waiting)
                del self.waiting[key]
                return
        _end_before(runs[-1], waiting, listed_ns)

    def _sweep(self, queue: Queue, spared: set[str]) -> None:
        # What came just before the listing may have missed it.
        before_ns = queue.time_ns - JITTER_NS

        def is_gone(job: Job, since_ns: int | None) -> bool:
            concerned = job.cluster == queue.cluster and job.id not in spared
            return concerned and queue.covers(job.id) and (since_ns or 0) < before_ns

        for key in self.waiting.keys() - self._listed:
            if isinstance(key, tuple) and is_gone(self.waiting[key], self.waiting[key].submit_ns):
                del self.waiting[key]
        for run in self.runs:
            job = run.job
            if job.end_ns is None and run not in self._listed and is_gone(job, job.start_ns):
                run.job = merging.given_up(job, queue.time_ns)

    def _listed_ns(self, key: Key) -> int | None:
        return self._queue.time_ns if self._queue and self._queue.cluster == key[0] else None


def _near(by_key: dict[Key, Namesakes], key: Key, job: Job) -> Iterable[Run]:
    return by_key[key].near(job) if key in by_key else ()


def _same(runs: Iterable[Run], job: Job) -> Run | None:
    same = [run for run in runs if merging.same_run(run.job, job)]
    return min(same, key=lambda run: merging.distance(run.job, job), default=None)


def _end_before(run: Run, successor: Job, by_ns: int | None) -> None:
    """A job has one run at a time, so what follows a run ends it."""
    job = run.job
    if merging.real_end(job) is not None:
        return
    if (successor.submit_ns or 0) > moment(job):
        by_ns = successor.submit_ns
    by_ns = by_ns or moment(job)
    if job.end_ns is None or job.end_ns > by_ns > moment(job):
        run.job = merging.given_up(job, by_ns, successor)
