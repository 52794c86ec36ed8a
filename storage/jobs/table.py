"""Every run of every batch job, and the jobs that wait."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import msgspec

from rackloop.core.clock import Clock
from rackloop.core.errors import BadInput, Unavailable
from rackloop.core.job_queries import JobQuery
from rackloop.core.jobs import Job, JobUpdate, Outcome, Queue, Refusal
from rackloop.storage.documents import Documents
from rackloop.storage.jobs.checking import check_time, checked
from rackloop.storage.jobs.draft import Draft, Key
from rackloop.storage.jobs.page import Page
from rackloop.storage.jobs.pages import RUNS, WAITING, Overtaken, Pages, waiting_page
from rackloop.storage.jobs.selecting import Selection, select

K = TypeVar("K")
V = TypeVar("V", Job, Job | None)

_ATTEMPTS = 50
_CROWDED = "its texts and those of its neighbours in the table are too long together: {}"


class JobTable:
    """Any thread may call. Every call blocks, and first reads what other agents have changed."""

    def __init__(self, documents: Documents, clock: Clock) -> None:
        self._pages = Pages(documents)
        self._clock = clock
        self._lock = threading.Lock()
        self._listed_ns: dict[str, int] = {}  # by cluster, the time of the latest queue

    def load(self) -> None:
        """So that the first call need not."""
        self.select(JobQuery())

    def find(self, **filters: Any) -> list[Job]:
        """The filters are the fields of JobQuery. The earliest comes first."""
        return [job for some in self.select(JobQuery(**filters)).jobs() for job in some]

    def select(self, query: JobQuery) -> Selection:
        return select(self._snapshot(), query, self._clock())

    def clusters(self) -> set[str]:
        """Those that have a name."""
        words = {word for page in self._snapshot() for word in page.words("cluster")}
        return {word.decode() for word in words if word}

    def has_queue(self, cluster: str) -> bool:
        """Whether this agent has been sent the cluster's whole queue."""
        return cluster in self._listed_ns

    def _snapshot(self) -> list[Page]:
        with self._lock:
            pages = self._pages
            pages.refresh()
            return [pages[name] for name in pages.named(RUNS) + pages.named(WAITING)]

    def update(self, update: JobUpdate, unreadable: Sequence[Refusal] = ()) -> Outcome:
        """Durable when it returns. `unreadable`: jobs that were sent too, but are not in it."""
        queue = update.queue
        if queue:
            check_time("the queue's time_ns", queue.time_ns, self._clock())
        ids = {name for job in update.jobs for name in (job.id, job.raw_id) if name}
        with self._lock:
            if queue and queue.time_ns < self._listed_ns.get(queue.cluster, 0) <= self._clock():
                queue = None
            elif queue:
                self._listed_ns[queue.cluster] = queue.time_ns
            outcome = self._merge(update.jobs, ids, queue, unreadable)
            # Another agent may just have added the run of a job that was stored here as waiting.
            if outcome.changed and self._pages.refresh() and not queue:
                self._merge([], ids, None, ())
            return outcome

    def _merge(
        self, jobs: list[Job], ids: set[str], queue: Queue | None, unreadable: Sequence[Refusal]
    ) -> Outcome:
        for _ in range(_ATTEMPTS):
            self._pages.refresh()
            names = self._pages.named(WAITING) if queue else set(map(waiting_page, ids))
            waiting = {name: self._pages[name].jobs() for name in names}
            draft = Draft(
                self._pages.runs_of(ids, all_open=bool(queue)),
                (job for some in waiting.values() for job in some),
                queue,
            )
            refused, now_ns = list(unreadable), self._clock()
            for job in jobs:
                try:
                    if not draft.holds(job):
                        draft.add(checked(job, now_ns))
                except BadInput as error:
                    refused.append(Refusal.of(job, str(error)))
            draft.settle({refusal.id for refusal in refused})
            try:
                # The runs first: if it breaks off in between, no job is lost.
                changed = self._write_runs(draft, refused)
                changed += self._write_waiting(draft, waiting, refused)
            except Overtaken:
                continue
            return Outcome(changed, refused)
        raise Unavailable("other agents keep changing the job table")

    def _write_runs(self, draft: Draft, refused: list[Refusal]) -> int:
        changes: dict[str, dict[int, Job]] = defaultdict(dict)
        for run in draft.runs:
            if run.stored and run.job != run.stored:
                changes[run.page][run.row] = run.job
        changed = sum(
            self._write(name, self._pages[name].changed, rows, refused)
            for name, rows in changes.items()
        )
        new = [run.job for run in draft.runs if not run.stored]
        self._pages.append(new)
        return changed + len(new)

    def _write_waiting(
        self, draft: Draft, before: dict[str, list[Job]], refused: list[Refusal]
    ) -> int:
        after: dict[str, list[Job]] = {name: [] for name in before}
        for job in draft.waiting.values():
            after.setdefault(waiting_page(job.id), []).append(job)
        changed = 0
        for name, jobs in after.items():
            if jobs != (old := before.get(name, [])):
                stored, staying = set(old), set(jobs)
                changes: dict[Key, Job | None] = {
                    (job.cluster, job.id): None for job in old if job not in staying
                }
                changes |= {(job.cluster, job.id): job for job in jobs if job not in stored}
                changed += self._write(name, partial(_waiting_with, old), changes, refused)
        return changed

    def _write(
        self,
        name: str,
        page_with: Callable[[dict[K, V]], Page],
        changes: dict[K, V],
        refused: list[Refusal],
    ) -> int:
        """How many jobs it changes. If the page outgrows its document, the largest are refused."""
        while changes:
            try:
                self._pages.write(name, page_with(changes))
                break
            except BadInput as error:
                by_size = sorted(changes.items(), key=lambda it: len(msgspec.json.encode(it[1])))
                changes, reason = dict(by_size[: len(by_size) // 2]), _CROWDED.format(error)
                refused += [Refusal.of(job, reason) for _, job in by_size[len(changes) :] if job]
        return len(changes)


def _waiting_with(old: list[Job], changes: dict[Key, Job | None]) -> Page:
    """None removes a job."""
    jobs = {(job.cluster, job.id): job for job in old} | changes
    return Page.keeping([job for job in jobs.values() if job])
