"""Unsealed samples in memory: for each series a chain of small pages, in order of arrival."""

import bisect
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rackloop.core.arrays import Ids, Ints, Mask, grown, offsets_of
from rackloop.core.clock import EARLIEST, LATEST
from rackloop.core.jit import inlined, kernel
from rackloop.core.samples import Event, Runs, Samples
from rackloop.core.words import prefetch
from rackloop.storage import directory
from rackloop.storage.pieces import Piece, allocate, cut_to_size
from rackloop.storage.slots import Slots

WRAPAROUND = False

PAGE = 8
SAMPLE_BYTES = 12
MOST_SAMPLES = 2**28  # leaves a mark room for the last batch and for the kind

# Columns of `chains`, and elements of `totals`.
_COUNT, _FIRST_PAGE, _LAST_PAGE = 0, 1, 2
_PAGES, _TIMES, _OLDEST, _NEWEST = range(4)

_KIND_BITS = 2
_EVENT_BYTES = 200  # beside its text
_RUNS_AHEAD = 4
_MILESTONE_PAGES = 1024


class _Pages(NamedTuple):
    bits: Ints
    marks: Ids  # a sample's kind, and above it where in `times` its time is
    following: Ids  # for each page, the next of the same series
    times: Ints  # one for all consecutive samples that have it, as most do


def _reserve(pages: int) -> _Pages:
    slots = pages * PAGE
    marks, following = np.empty(slots, np.int32), np.empty(pages, np.int32)
    return _Pages(np.empty(slots, np.int64), marks, following, np.empty(slots, np.int64))


class Head:
    """One thread appends while others read: a slot, once written, never changes."""

    def __init__(self, slots: int, started_ns: int) -> None:
        """Memory for `slots` is reserved, and taken from the system only as it is filled."""
        self._pages = _reserve(slots // PAGE + 1)
        self._numbers = Slots()  # of the series that have samples or events
        self._chains = np.zeros((1, 3), np.int32)  # by those numbers
        self._ranges = 1, np.zeros(0, np.int64)  # of the first so many
        self._totals = np.array([0, 0, LATEST, EARLIEST])
        self._milestones = [(EARLIEST, 0)]  # the newest time, and the pages that were begun by then
        self._event_bytes = 0
        self._lock = threading.Lock()
        self.started_ns = started_ns
        self.samples = 0
        self.events: list[Event] = []

    @property
    def slots_used(self) -> int:
        """The memory in use, as a number of samples."""
        pages, times, *_ = self._totals.tolist()
        return int(pages * PAGE + (8 * times + self._event_bytes) // SAMPLE_BYTES)

    def live_series(self) -> int:
        """How many series are still being written: those with one of the newest pages."""
        with self._lock:
            newest = self._chains[:, _LAST_PAGE] > self._totals[_PAGES] * 3 // 4
        return int(np.count_nonzero(newest))

    @property
    def span(self) -> tuple[int, int]:
        """The oldest and newest time; the wrong way round while the head is empty."""
        return int(self._totals[_OLDEST]), int(self._totals[_NEWEST])

    def append(self, samples: Samples, events: Sequence[Event]) -> None:
        with self._lock:
            if events:
                self._numbers.take(np.array([event.series for event in events], np.int32))
            samples = Samples(self._numbers.take(samples.series), *samples[1:])
            self._chains = grown(self._chains, self._numbers.size)
            row = _append(samples, 0, self._chains, self._pages, self._totals)
            while row < samples.size:
                self._grow()
                row = _append(samples, row, self._chains, self._pages, self._totals)
            self.samples += samples.size
            if self._totals[_PAGES] >= self._milestones[-1][1] + _MILESTONE_PAGES:
                self._milestones.append((self.span[1], int(self._totals[_PAGES])))
            if events:
                self.events += events
                self._event_bytes += sum(len(event.text) + _EVENT_BYTES for event in events)
                times = [event.time_ns for event in events]
                self._totals[_OLDEST] = min(self.span[0], *times)
                self._totals[_NEWEST] = max(self.span[1], *times)

    def _grow(self) -> None:
        larger = _reserve(2 * len(self._pages.following))
        bits, marks, following, times = self._pages
        larger.bits[: len(bits)], larger.marks[: len(marks)] = bits, marks
        larger.following[: len(following)] = following
        larger.times[: self._totals[_TIMES]] = times[: self._totals[_TIMES]]
        self._pages = larger

    def series(self) -> Ids:
        """Those that have samples, in no order."""
        with self._lock:
            return self._numbers.series.compress(self._chains[: self._numbers.size, _COUNT])

    def series_ranges(self) -> Ints:
        """Of those that have samples or events."""
        with self._lock:
            series = self._numbers.series
        known, ranges = self._ranges
        if known < len(series):
            ranges = directory.united([ranges, directory.as_ranges(series[known:])])
            self._ranges = len(series), ranges
        return ranges

    def has(self, series: Ids) -> Mask:
        """Samples or events."""
        with self._lock:
            return self._numbers.find(series) > 0

    def counts(self, series: Ids) -> Ids:
        with self._lock:
            counts: Ids = self._chains[self._numbers.find(series), _COUNT]
        return counts

    def _chains_of(self, series: Ids) -> Ids:
        with self._lock:
            return self._chains.take(self._numbers.find(series), axis=0)

    def read(self, series: Ids, start_ns: int, end_ns: int) -> Piece:
        chains = self._chains_of(series)
        if passed := bisect.bisect_left(self._milestones, (start_ns, 0)):
            _skip_pages(chains, self._pages.following, self._milestones[passed - 1][1])
        runs = allocate(offsets_of(chains[:, _COUNT]))
        room = len(runs.times)
        _gather(chains, self._pages, start_ns, end_ns, runs)
        runs = cut_to_size(runs)
        if 2 * len(runs.times) < room:
            runs = Runs._make(column.copy() for column in runs)  # frees the unused room
        return Piece(np.arange(len(series)), runs)


@kernel
def _append(samples: Samples, first: int, chains: Ids, pages: _Pages, totals: Ints) -> int:
    """Returns the row at which the pages ran out, or the end."""
    used, times, row = totals[_PAGES], totals[_TIMES], first
    while row < len(samples.times) and used < len(pages.following):
        series, time = samples.series[row], samples.times[row]
        if times == 0 or time != pages.times[times - 1]:
            pages.times[times], times = time, times + 1
            totals[_OLDEST], totals[_NEWEST] = (
                min(totals[_OLDEST], time),
                max(totals[_NEWEST], time),
            )
        count = chains[series, _COUNT]
        if count % PAGE == 0:
            if count:
                pages.following[chains[series, _LAST_PAGE]] = used
            else:
                chains[series, _FIRST_PAGE] = used
            chains[series, _LAST_PAGE], used = used, used + 1
        slot = chains[series, _LAST_PAGE] * PAGE + count % PAGE
        pages.bits[slot] = samples.bits[row]
        pages.marks[slot] = (times - 1) << _KIND_BITS | samples.kinds[row]
        chains[series, _COUNT] = count + 1
        row += 1
    totals[_PAGES], totals[_TIMES] = used, times
    return row


@kernel
def _skip_pages(chains: Ids, following: Ids, begun: int) -> None:
    """Shortens the chains by the pages that were full when so many had been begun."""
    for run in range(len(chains)):
        page, count = chains[run, _FIRST_PAGE], chains[run, _COUNT]
        while count > PAGE and following[page] < begun:
            page, count = following[page], count - PAGE
        chains[run, _FIRST_PAGE], chains[run, _COUNT] = page, count


@inlined
def _prefetch_chain(chain: Ids, pages: _Pages) -> None:
    page = chain[_FIRST_PAGE]
    for _ in range(0, chain[_COUNT], PAGE):
        prefetch(pages.bits, page * PAGE)
        prefetch(pages.bits, page * PAGE + PAGE - 1)
        prefetch(pages.marks, page * PAGE)
        page = pages.following[page]


@kernel
def _gather(chains: Ids, pages: _Pages, start_ns: int, end_ns: int, runs: Runs) -> None:
    size = 0
    for run in range(len(chains)):
        if run + _RUNS_AHEAD < len(chains):
            _prefetch_chain(chains[run + _RUNS_AHEAD], pages)
        page = chains[run, _FIRST_PAGE]
        for remaining in range(chains[run, _COUNT], 0, -PAGE):
            for slot in range(page * PAGE, page * PAGE + min(remaining, PAGE)):
                time = pages.times[pages.marks[slot] >> _KIND_BITS]
                runs.times[size], runs.bits[size] = time, pages.bits[slot]
                runs.kinds[size] = pages.marks[slot] & ((1 << _KIND_BITS) - 1)
                size += start_ns <= time <= end_ns
            page = pages.following[page]
        runs.offsets[run + 1] = size
