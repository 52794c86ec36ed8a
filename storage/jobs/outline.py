"""What is known of a page without decoding it, so that most queries pass over years of jobs."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rackloop.core.arrays import Ints
from rackloop.core.job_queries import JobQuery
from rackloop.storage.jobs.columns import MISSING

# The bits of a row's stage.
STARTED, ENDED, HAS_SUMMARY = 1, 2, 4
STAGES = 8


def stages_in(query: JobQuery) -> list[int]:
    wanted = {STARTED: query.started, ENDED: query.ended, HAS_SUMMARY: query.summarised}
    return [
        stage
        for stage in range(STAGES)
        if all(has in (None, bool(stage & bit)) for bit, has in wanted.items())
    ]


class Span(NamedTuple):
    first_ns: int  # MISSING if a row lacks the time
    last_ns: int

    @classmethod
    def of(cls, times: Ints) -> "Span":
        return cls(int(times.min()), int(times.max())) if len(times) else cls(MISSING, MISSING)

    def ranks(self, descending: bool) -> tuple[float, float]:
        """Bounds for the best and the worst place of its rows in an order; lower is better."""
        if self.first_ns == MISSING:
            return -math.inf, math.inf
        first, last = float(self.first_ns), float(self.last_ns)
        return (-last, -first) if descending else (first, last)


class Outline(NamedTuple):
    counts: list[int]  # of the rows, by stage
    begins: Span
    ends: Span
    first_id: bytes  # as text, and with the raw ids
    last_id: bytes

    @classmethod
    def of(cls, stages: Ints, begins: Ints, ends: Ints, ids: Sequence[bytes]) -> "Outline":
        counts = np.bincount(stages, minlength=STAGES).tolist()
        first_id, last_id = min(ids, default=b""), max(ids, default=b"")
        return cls(counts, Span.of(begins), Span.of(ends), first_id, last_id)

    def count(self, stages: Sequence[int]) -> int:
        return sum(map(self.counts.__getitem__, stages))

    def may_overlap(self, query: JobQuery) -> bool:
        if query.until_ns is not None and self.begins.first_ns > query.until_ns:
            return False
        is_open = self.ends.first_ns == MISSING
        return query.since_ns is None or is_open or self.ends.last_ns >= query.since_ns

    def all_overlap(self, query: JobQuery) -> bool:
        return (query.until_ns is None or self.begins.last_ns <= query.until_ns) and (
            query.since_ns is None or self.ends.first_ns >= query.since_ns
        )

    def may_begin_an_id(self, start: bytes) -> bool:
        return self.first_id[: len(start)] <= start <= self.last_id

    def may_have_any(self, sorted_ids: Sequence[bytes]) -> bool:
        place = bisect.bisect_left(sorted_ids, self.first_id)
        return place < len(sorted_ids) and sorted_ids[place] <= self.last_id
