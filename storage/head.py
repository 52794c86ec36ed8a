"""Unsealed samples in memory: for each series a chain of small pages, in order of arrival."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rackloop.core.arrays import Bytes, Ids, Ints, grown, offsets_of
from rackloop.core.clock import EARLIEST, LATEST
from rackloop.core.jit import kernel
from rackloop.core.samples import Event, Runs, Samples
from rackloop.storage.pieces import Piece, allocate, cut_to_size

PAGE = 16

# Columns of `chains`, and elements of `totals`.
_COUNT, _FIRST_PAGE, _LAST_PAGE = 0, 1, 2
_PAGES, _OLDEST, _NEWEST, _SERIES = 0, 1, 2, 3

_SLOT_BYTES = 17
_EVENT_BYTES = 200  # beside its text


class _Pages(NamedTuple):
    slots: Ints  # a time and a value a row, so that appending touches one cache line
    kinds: Bytes
    following: Ids  # the next page of the same series


class Head:
    """One thread appends while others read: a slot, once written, never changes."""

    def __init__(self, slots: int, started_ns: int) -> None:
        """Memory for `slots` is reserved, and taken from the system only as it is filled."""
        pages = slots // PAGE + 1
        self._pages = _Pages(
            np.empty((pages * PAGE, 2), np.int64),
            np.empty(pages * PAGE, np.uint8),
            np.empty(pages, np.int32),
        )
        self._chains = np.zeros((0, 3), np.int32)
        self._totals = np.array([0, LATEST, EARLIEST, 0])
        self._event_slots = 0
        self._lock = threading.Lock()
        self.started_ns = started_ns
        self.samples = 0
        self.events: list[Event] = []

    @property
    def slots_used(self) -> int:
        return int(self._totals[_PAGES]) * PAGE + self._event_slots

    @property
    def series_count(self) -> int:
        return int(self._totals[_SERIES])

    @property
    def span(self) -> tuple[int, int]:
        """The oldest and newest time; the wrong way round while the head is empty."""
        return int(self._totals[_OLDEST]), int(self._totals[_NEWEST])

    def append(self, samples: Samples, events: Sequence[Event], series_count: int) -> None:
        with self._lock:
            self._chains = grown(self._chains, series_count)
            row = _append(samples, 0, self._chains, self._pages, self._totals)
            while row < samples.size:
                self._pages = _Pages(*(grown(each, len(each) + 1) for each in self._pages))
                row = _append(samples, row, self._chains, self._pages, self._totals)
            self.samples += samples.size
            if events:
                self.events += events
                size = sum(len(event.text) + _EVENT_BYTES for event in events)
                self._event_slots += size // _SLOT_BYTES
                times = [event.time_ns for event in events]
                self._totals[_OLDEST] = min(self.span[0], *times)
                self._totals[_NEWEST] = max(self.span[1], *times)

    def series(self) -> Ids:
        with self._lock:
            return np.flatnonzero(self._chains[:, _COUNT]).astype(np.int32)

    def counts(self, series: Ids) -> Ids:
        return self._chains_of(series)[:, _COUNT]

    def _chains_of(self, series: Ids) -> Ids:
        with self._lock:
            self._chains = grown(self._chains, int(series.max(initial=0)) + 1)
            return self._chains[series]

    def read(self, series: Ids, start_ns: int, end_ns: int) -> Piece:
        chains = self._chains_of(series)
        runs = allocate(offsets_of(chains[:, _COUNT]))
        _gather(chains, self._pages, start_ns, end_ns, runs)
        runs = cut_to_size(runs)
        if 2 * len(runs.times) < chains[:, _COUNT].sum():
            runs = Runs(*(column.copy() for column in runs))  # frees the unused room
        return Piece(np.arange(len(series)), runs)


@kernel
def _append(samples: Samples, first: int, chains: Ids, pages: _Pages, totals: Ints) -> int:
    """Returns the row at which the pages ran out, or the end."""
    used, oldest, newest = totals[_PAGES], totals[_OLDEST], totals[_NEWEST]
    row = first
    while row < len(samples.times) and used < len(pages.following):
        series, time = samples.series[row], samples.times[row]
        count = chains[series, _COUNT]
        if count % PAGE == 0:
            if count:
                pages.following[chains[series, _LAST_PAGE]] = used
            else:
                chains[series, _FIRST_PAGE] = used
                totals[_SERIES] += 1
            chains[series, _LAST_PAGE] = used
            used += 1
        slot = chains[series, _LAST_PAGE] * PAGE + count % PAGE
        pages.slots[slot, 0], pages.slots[slot, 1] = time, samples.bits[row]
        pages.kinds[slot] = samples.kinds[row]
        chains[series, _COUNT] = count + 1
        oldest, newest = min(oldest, time), max(newest, time)
        row += 1
    totals[_PAGES], totals[_OLDEST], totals[_NEWEST] = used, oldest, newest
    return row


@kernel
def _gather(chains: Ids, pages: _Pages, start_ns: int, end_ns: int, runs: Runs) -> None:
    size = 0
    for run in range(len(chains)):
        page = chains[run, _FIRST_PAGE]
        for remaining in range(chains[run, _COUNT], 0, -PAGE):
            for slot in range(page * PAGE, page * PAGE + min(remaining, PAGE)):
                time = pages.slots[slot, 0]
                runs.times[size], runs.bits[size] = time, pages.slots[slot, 1]
                runs.kinds[size] = pages.kinds[slot]
                size += start_ns <= time <= end_ns
            page = pages.following[page]
        runs.offsets[run + 1] = size
