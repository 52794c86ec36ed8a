"""The runs that share an id, so that a report is not compared with all of thousands."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from dataclasses import dataclass

from rackloop.core.jobs import Job
from rackloop.storage.jobs.merging import BOOT_NS


@dataclass(slots=True, eq=False)
class Run:
    job: Job
    stored: Job | None = None
    page: str = ""
    row: int = 0


class Namesakes:
    """Two reports with starts are of one run only if they overlap, or begin within a boot."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self._places: dict[Run, int] = {}
        self._by_start: list[tuple[int, int, Run]] = []
        self._starts: set[tuple[int, int, Run]] = set()
        self._unstarted: set[Run] = set()
        self._reach_ns = BOOT_NS
        for run in runs:
            self.note(run)

    def note(self, run: Run) -> None:
        """A run that is new or has changed. Its former start may stay listed."""
        place, job = self._places.setdefault(run, len(self._places)), run.job
        if job.start_ns is None:
            self._unstarted.add(run)
            return
        self._reach_ns = max(self._reach_ns, (job.end_ns or 0) - job.start_ns)
        if (entry := (job.start_ns, place, run)) not in self._starts:
            self._starts.add(entry)
            insort(self._by_start, entry)

    def near(self, job: Job) -> Iterable[Run]:
        """All that the report may be about, in the order of their arrival."""
        if job.start_ns is None:
            return self._places
        latest_ns = max(job.start_ns + BOOT_NS, job.end_ns or 0)
        first = bisect_left(self._by_start, (job.start_ns - self._reach_ns,))
        end = bisect_left(self._by_start, (latest_ns + 1,))
        runs = self._unstarted.union(run for _, _, run in self._by_start[first:end])
        return sorted(runs, key=self._places.__getitem__)
