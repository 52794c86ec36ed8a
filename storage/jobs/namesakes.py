"""The runs that share an id, so that a report is not compared with all of thousands."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterable
from dataclasses import dataclass

from rackloop.core.jobs import Job
from rackloop.storage.jobs.merging import BOOT_NS, EPILOG_NS, JITTER_NS, real_end

_FEW_RUNS = 16  # which need no index
_NEAREST = 16  # runs on either side of each of a report's times


@dataclass(slots=True, eq=False)
class Run:
    job: Job
    stored: Job | None = None
    page: str = ""
    row: int = 0


class Namesakes:
    __slots__ = ("_arrivals", "_index", "places")

    def __init__(self) -> None:
        self.places: dict[Run, int] = {}  # in the order of their arrival
        self._arrivals = 0
        self._index: _Index | None = None

    def note(self, run: Run) -> None:
        """A run that is new or has changed."""
        place = self.places.setdefault(run, self._arrivals)
        self._arrivals += 1
        if self._index:
            self._index.note(run, place)

    def remove(self, run: Run) -> None:
        del self.places[run]
        if self._index:
            self._index.remove(run)

    def near(self, job: Job) -> Iterable[Run]:
        """Those that the report may be about, in the order of their arrival."""
        if len(self.places) <= _FEW_RUNS:
            return self.places
        if not self._index:
            self._index = _Index(self.places)
        return sorted(set(self._index.near(job)), key=self.places.__getitem__)


class _Index:
    def __init__(self, places: dict[Run, int]) -> None:
        self._starts, self._ends, self._submissions = _Times(), _Times(), _Times()
        self._reach_ns = BOOT_NS
        for run, place in places.items():
            self.note(run, place)

    def note(self, run: Run, place: int) -> None:
        job = run.job
        self._starts.put(run, place, job.start_ns)
        self._ends.put(run, place, job.end_ns)
        self._submissions.put(run, place, job.submit_ns if job.start_ns is None else None)
        if job.start_ns is not None:
            self._reach_ns = max(self._reach_ns, (job.end_ns or 0) - job.start_ns)

    def remove(self, run: Run) -> None:
        for times in (self._starts, self._ends, self._submissions):
            times.remove(run)

    def near(self, job: Job) -> list[Run]:
        """Within the distances at which `same_run` can hold."""
        start_ns, end_ns = job.start_ns, job.end_ns
        if start_ns is None:
            return [
                *self._starts.around(end_ns, math.inf, JITTER_NS),
                *self._ends.around(end_ns, EPILOG_NS, EPILOG_NS),
                *self._submissions.around(job.submit_ns, JITTER_NS, JITTER_NS),
            ]
        runs = self._starts.around(start_ns, self._reach_ns, max(BOOT_NS, (end_ns or 0) - start_ns))
        if real_end(job) is None:
            return runs + self._ends.around(start_ns, JITTER_NS, math.inf)
        return runs + self._ends.around(end_ns, EPILOG_NS, EPILOG_NS)


class _Times:
    """Runs in the order of one of their times."""

    def __init__(self) -> None:
        self._sorted: list[tuple[int, int, Run]] = []
        self._entries: dict[Run, tuple[int, int, Run]] = {}

    def put(self, run: Run, place: int, time_ns: int | None) -> None:
        self.remove(run)
        if time_ns is not None:
            self._entries[run] = entry = time_ns, place, run
            insort(self._sorted, entry)

    def remove(self, run: Run) -> None:
        if entry := self._entries.pop(run, None):
            del self._sorted[bisect_left(self._sorted, entry)]

    def around(self, time_ns: int | None, before_ns: float, after_ns: float) -> list[Run]:
        if time_ns is None:
            return []
        middle = bisect_left(self._sorted, (time_ns,))
        nearest = self._sorted[max(middle - _NEAREST, 0) : middle + _NEAREST]
        return [run for own_ns, _, run in nearest if -before_ns <= own_ns - time_ns <= after_ns]
