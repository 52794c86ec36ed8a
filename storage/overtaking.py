"""Keeping the later write on top when an earlier one reaches this agent after it.

That happens when a commit is slow, or when two agents' clocks differ.
"""

from collections import deque

import numpy as np

from rackloop.core.samples import Event, Samples
from rackloop.storage import directory
from rackloop.storage.journal import Record

_REMEMBERED_SAMPLES = 2_000_000
_RECORD_OVERHEAD = 100  # what remembering one costs, in samples


class RecentRecords:
    def __init__(self) -> None:
        self._records: deque[tuple[int, Record]] = deque()  # by stamp and journal
        self._size = 0

    def add(self, journal: int, record: Record) -> list[tuple[Samples, list[Event]]]:
        """What to append to the head: the record, and again what later ones have for its series."""
        later = []
        while self._records and _rank(*self._records[-1]) > _rank(journal, record):
            later.append(self._records.pop())
        later.reverse()
        self._records += [(journal, record), *later]
        self._size += _cost(record)
        while self._size > _REMEMBERED_SAMPLES:
            self._size -= _cost(self._records.popleft()[1])

        samples = record.samples()
        if not later:
            return [(samples, record.events)]
        # All at once, since thousands of small records may have passed a large one.
        newer = Samples.join([each.samples() for _, each in later])
        events = [event for _, each in later for event in each.events] if record.events else []
        return [(samples, record.events), (_rivals(newer, samples), events)]


def _rivals(newer: Samples, samples: Samples) -> Samples:
    newer = newer.take(directory.in_ranges(directory.as_ranges(samples.series), newer.series))
    times = np.sort(samples.times)
    return newer.take(times.take(times.searchsorted(newer.times), mode="clip") == newer.times)


def _rank(journal: int, record: Record) -> tuple[int, int]:
    return record.stamp, journal


def _cost(record: Record) -> int:
    return record.size + _RECORD_OVERHEAD * (1 + len(record.events))
