"""Merging what blocks and heads hold of the same series into one run each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rackloop.core.arrays import Ints, offsets_of
from rackloop.core.jit import inlined, kernel
from rackloop.core.samples import Runs


class Piece(NamedTuple):
    """Samples for some rows of a result. Its runs may be out of order and repeat a time."""

    rows: Ints  # one for each run; a row may have several
    runs: Runs


def allocate(offsets: Ints) -> Runs:
    size = offsets[-1]
    return Runs(
        offsets, np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, np.uint8)
    )


def cut_to_size(runs: Runs) -> Runs:
    size = runs.offsets[-1]
    return Runs(runs.offsets, runs.times[:size], runs.bits[:size], runs.kinds[:size])


def joined_offsets(pieces: Sequence[Piece], size: int) -> Ints:
    counts = np.zeros(size, np.int64)
    for rows, runs in pieces:
        _add_lengths(rows, runs.offsets, counts)
    return offsets_of(counts)


def concatenate(pieces: Sequence[Piece], size: int) -> Runs:
    """`size` runs, each with its samples in the order of the pieces."""
    if len(pieces) == 1 and pieces[0].rows.tobytes() == np.arange(size).tobytes():
        return pieces[0].runs
    joined = allocate(joined_offsets(pieces, size))
    cursors = joined.offsets.copy()
    for rows, runs in pieces:
        _append(rows, runs, cursors, joined)
    return joined


def merge(pieces: Sequence[Piece], size: int) -> Runs:
    """`size` runs. Of samples with the same time, the last one of the last piece stays."""
    merged = concatenate(pieces, size)
    if longest := _longest_disorderly(merged):
        _settle(merged, np.empty((2, longest), np.int64), allocate(np.array([longest])))
    return cut_to_size(merged)


@inlined
def count_below(rising: Ints, limit: int) -> int:
    low, high = 0, len(rising)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if rising[middle] < limit else (low, middle)
    return low


@inlined
def fill(target: NDArray[np.integer], source: NDArray[np.integer]) -> None:
    for row in range(len(target)):
        target[row] = source[row]


@inlined
def _copy(source: Runs, start: int, count: int, target: Runs, place: int) -> None:
    # Slices spare the loops numba's test for negative indexes, so that they vectorise.
    end = place + count
    fill(target.times[place:end], source.times[start:])
    fill(target.bits[place:end], source.bits[start:])
    fill(target.kinds[place:end], source.kinds[start:])


@kernel
def _add_lengths(rows: Ints, offsets: Ints, counts: Ints) -> None:
    for run, row in enumerate(rows):
        counts[row] += offsets[run + 1] - offsets[run]


@kernel
def _append(rows: Ints, runs: Runs, cursors: Ints, merged: Runs) -> None:
    for run, row in enumerate(rows):
        count = runs.offsets[run + 1] - runs.offsets[run]
        _copy(runs, runs.offsets[run], count, merged, cursors[row])
        cursors[row] += count


@inlined
def _rises(times: Ints) -> bool:
    falls, later = 0, times[1:]
    for offset in range(len(later)):
        falls += later[offset] <= times[offset]
    return falls == 0


@kernel
def _longest_disorderly(runs: Runs) -> int:
    longest = 0
    for run in range(len(runs.offsets) - 1):
        times = runs.times[runs.offsets[run] : runs.offsets[run + 1]]
        if not _rises(times):
            longest = max(longest, len(times))
    return longest


@inlined
def _stretch_end(times: Ints, order: Ints, start: int) -> int:
    end = min(start + 1, len(times))
    while end < len(times) and times[order[end - 1]] <= times[order[end]]:
        end += 1
    return end


@inlined
def _stable_order(times: Ints, orders: Ints) -> int:
    """Merge the stretches that already rise, in pairs. Returns which of `orders` holds it."""
    order, spare, result = orders[0], orders[1], 0
    for place in range(len(times)):
        order[place] = place
    while _stretch_end(times, order, 0) < len(times):
        start = 0
        while start < len(times):
            middle = _stretch_end(times, order, start)
            end = _stretch_end(times, order, middle)
            left, right = start, middle
            for place in range(start, end):
                if right == end or (left < middle and times[order[left]] <= times[order[right]]):
                    spare[place], left = order[left], left + 1
                else:
                    spare[place], right = order[right], right + 1
            start = end
        order, spare, result = spare, order, 1 - result
    return result


@kernel
def _settle(runs: Runs, orders: Ints, aside: Runs) -> None:
    """Sort each run and drop overwritten samples, closing the gaps in place."""
    start = place = 0
    for run in range(1, len(runs.offsets)):
        count = runs.offsets[run] - start
        if _rises(runs.times[start : start + count]):
            if place < start:
                _copy(runs, start, count, runs, place)
            place += count
        else:
            _copy(runs, start, count, aside, 0)
            order = orders[_stable_order(aside.times[:count], orders)]
            for rank in range(count):
                row = order[rank]
                if rank + 1 == count or aside.times[order[rank + 1]] != aside.times[row]:
                    runs.times[place], runs.bits[place] = aside.times[row], aside.bits[row]
                    runs.kinds[place] = aside.kinds[row]
                    place += 1
        start, runs.offsets[run] = start + count, place
