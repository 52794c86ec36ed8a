"""Keeping the later write on top when an earlier one reaches this agent after it.

That happens when a commit is slow, or when two agents' clocks differ.
"""

from collections import deque

import numpy as np

from rackloop.core.samples import Event, Samples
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
        appends = [(samples, record.events)]
        for _, newer in later:
            own = newer.samples()
            rivals = np.isin(own.series, samples.series) & np.isin(own.times, samples.times)
            appends.append((own.take(rivals), newer.events if record.events else []))
        return appends


def _rank(journal: int, record: Record) -> tuple[int, int]:
    return record.stamp, journal


def _cost(record: Record) -> int:
    return record.size + _RECORD_OVERHEAD * (1 + len(record.events))
