"""Summaries of stretches of samples, from which most range functions follow exactly."""

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rackloop.core.arrays import Floats, Ints, Mask, offsets_of
from rackloop.core.clock import HOUR, MILLISECOND, MINUTE
from rackloop.core.jit import inlined, kernel
from rackloop.core.samples import Runs
from rackloop.core.series import FLOAT, INT, STALE_BITS
from rackloop.storage.gaps import bridged_step
from rackloop.storage.pieces import Piece, fill, joined_offsets

WIDTHS_NS = (5 * MINUTE, HOUR)  # of the rollups

_FIELD_SHIFT = 59  # in a place, above the metric


class Field(enum.IntEnum):
    """The first four are integers and the others floats. Staleness markers count in none."""

    COUNT = 0  # twice the number of samples, plus one if a marker came last
    FIRST_AGE = 1  # from the first sample to the summary's end
    LAST_AGE = 2
    COVERED = 3  # milliseconds up to each sample from the one before, without gaps
    SUM = 4
    MIN = 5
    MAX = 6
    FIRST = 7
    LAST = 8
    LOST = 9  # what a counter had reached before each of its resets, added up


ALL_FIELDS = tuple(Field)
_COUNT, _FIRST_AGE, _LAST_AGE, _COVERED, _SUM, _MIN, _MAX, _FIRST, _LAST, _LOST = range(len(Field))


class Summaries(NamedTuple):
    """Series i has rows `offsets[i]` up to `offsets[i + 1]`, in order of time.

    A row covers the samples after those of the row before, up to and including its end. Two rows
    may have the same end, since a day's last stretch stops just short of midnight.
    """

    offsets: Ints
    ends: Ints
    fields: Sequence[Field]  # COUNT first
    table: Ints  # the bits of each field

    @classmethod
    def of(cls, pieces: Sequence[Piece], size: int, fields: Sequence[Field]) -> "Summaries":
        """From pieces in order of time, whose rows are `size` series for each field in turn."""
        offsets = joined_offsets(pieces, size * len(fields))
        ends, cursors = np.empty(offsets[size], np.int64), offsets.copy()
        bits = np.empty(offsets[-1], np.int64)
        for rows, runs in pieces:
            _append(rows, runs, size, cursors, ends, bits)
        return cls(offsets[: size + 1], ends, fields, bits.reshape(len(fields), -1))

    def as_piece(self, first: int, size: int) -> Piece:
        """For `of`, as the series from `first` on among `size`."""
        count, rows = len(self.fields), np.arange(first, first + len(self.offsets) - 1)
        offsets = offsets_of(np.tile(np.diff(self.offsets), count))
        kinds = np.zeros(self.table.size, np.uint8)
        runs = Runs(offsets, np.tile(self.ends, count), self.table.ravel(), kinds)
        return Piece((size * np.arange(count)[:, np.newaxis] + rows).ravel(), runs)

    def runs(self, field: Field) -> Runs:
        kinds = np.full(len(self.ends), INT if field < Field.SUM else FLOAT, np.uint8)
        return Runs(self.offsets, self.ends, self.ints(field), kinds)

    def ints(self, field: Field) -> Ints:
        bits: Ints = self.table[self.fields.index(field)]
        return bits

    def floats(self, field: Field) -> Floats:
        return self.ints(field).view(np.float64)

    def counts(self) -> Ints:
        return self.table[0] >> 1  # type: ignore[no-any-return]

    def last_samples(self) -> Runs:
        """Each row's last sample, or a marker at its end. Needs LAST_AGE and LAST."""
        ended = (self.table[0] & 1).astype(np.bool_)
        times = np.where(ended, self.ends, self.ends - self.ints(Field.LAST_AGE))
        bits = np.where(ended, STALE_BITS, self.ints(Field.LAST))
        return Runs(self.offsets, times, bits, np.zeros(len(times), np.uint8))

    def where(self, kept: Mask) -> "Summaries":
        if kept.all():
            return self
        offsets = offsets_of(kept.view(np.uint8))[self.offsets]
        table = np.ascontiguousarray(self.table[:, kept])
        return Summaries(offsets, self.ends[kept], self.fields, table)


def field_places(places: Ints, fields: Sequence[Field]) -> Ints:
    """In a rollup, each field of a series is stored like a series of its own."""
    return (np.array(fields, np.int64)[:, np.newaxis] << _FIELD_SHIFT | places).ravel()


def field_starts(places: Ints) -> Ints:
    """Where in the sorted places another field begins."""
    return np.flatnonzero(np.diff(places >> _FIELD_SHIFT)) + 1


def bucket_ends(start_ns: int, end_ns: int, width_ns: int) -> Ints:
    """The multiples of the width from `start_ns` up to the first that is not before `end_ns`."""
    return np.arange(-(-start_ns // width_ns), -(-end_ns // width_ns) + 1) * width_ns


def summarise(
    runs: Runs, start_ns: int, cuts: Ints, fields: Sequence[Field] = ALL_FIELDS
) -> Summaries:
    """A row for each cut that has samples since the one before. None may follow the last.

    `start_ns` is where the runs were cut off at their beginning.
    """
    room = int(np.minimum(np.diff(runs.offsets), len(cuts)).sum())
    offsets, ends = np.zeros(len(runs.offsets), np.int64), np.empty(room, np.int64)
    table, values = np.zeros((len(Field), room), np.int64), runs.floats()
    _summarise(
        runs.offsets, runs.times, values, start_ns, cuts, offsets, ends, table, table.view(float)
    )
    return Summaries(offsets, ends[: offsets[-1]], fields, table[list(fields), : offsets[-1]])


def fullest(layers: Sequence[Summaries]) -> Summaries:
    """Of one day's summaries with the same series and end, the one with the most samples."""
    if len(layers) == 1:
        return layers[0]
    size = len(layers[0].offsets) - 1
    owners = np.concatenate([np.repeat(np.arange(size), np.diff(each.offsets)) for each in layers])
    ends = np.concatenate([each.ends for each in layers])
    table = np.hstack([each.table for each in layers])
    order = np.lexsort((table[0] >> 1, ends, owners))
    is_last = np.ones(len(order), np.bool_)
    is_last[:-1] = (np.diff(owners[order]) != 0) | (np.diff(ends[order]) != 0)
    rows = order[is_last]
    offsets = offsets_of(np.bincount(owners[rows], minlength=size))
    return Summaries(offsets, ends[rows], layers[0].fields, np.ascontiguousarray(table[:, rows]))


@kernel
def _append(rows: Ints, runs: Runs, size: int, cursors: Ints, ends: Ints, bits: Ints) -> None:
    """All fields have the same times, so only those of the first are copied."""
    for run, row in enumerate(rows):
        start, end, place = runs.offsets[run], runs.offsets[run + 1], cursors[row]
        fill(bits[place : place + end - start], runs.bits[start:end])
        if row < size:
            fill(ends[place : place + end - start], runs.times[start:end])
        cursors[row] += end - start


@inlined
def rounding_error(a: float, b: float) -> float:
    """Exactly what `a + b` loses; NaN if the sum is not finite."""
    b_part = (a + b) - a
    return (a - ((a + b) - b_part)) + (b - b_part)


@inlined
def _tidy_sum(total: float, error: float) -> float:
    """A sum of short decimals is one, but for its last bit. As such it packs in a third."""
    total += error if math.isfinite(total) else 0.0
    short = np.rint(total * 1e6) / 1e6
    return short if abs(short - total) <= abs(total) * 2.0**-51 else total


@inlined
def _summarise_values(values: Floats, row: int, ints: Ints, floats: Floats) -> tuple[int, int]:
    """Returns the places of the first and last samples that are no markers."""
    count, first, last = 0, 0, 0
    total = total_error = lost = lost_error = 0.0
    low = high = before = math.nan
    for index in range(len(values)):
        value = values[index]
        if value != value and np.float64(value).view(np.int64) == STALE_BITS:
            continue
        first, last, count = first if count else index, index, count + 1
        total, total_error = total + value, total_error + rounding_error(total, value)
        fall = before if value < before else 0.0
        lost, lost_error = lost + fall, lost_error + rounding_error(lost, fall)
        low = value if value < low or low != low else low
        high = value if value > high or high != high else high
        before = value
    ints[_COUNT, row] = 2 * count + (count == 0 or last < len(values) - 1)
    if count:
        floats[_SUM, row] = _tidy_sum(total, total_error)
        floats[_LOST, row] = _tidy_sum(lost, lost_error)
        floats[_MIN, row], floats[_MAX, row] = low, high
        floats[_FIRST, row], floats[_LAST, row] = values[first], values[last]
    return first, last


@inlined
def _covered(times: Ints, start_ns: int, first: int, end: int) -> int:
    covered = 0
    for index in range(first, end):
        covered += bridged_step(times, index)
    if first == 0 and len(times) > 1 and times[0] - bridged_step(times, 1) < start_ns:
        covered += bridged_step(times, 1)  # the sample before was only cut off, it seems
    return (covered + MILLISECOND // 2) // MILLISECOND


@kernel
def _summarise(
    offsets: Ints, all_times: Ints, all_values: Floats, start_ns: int, cuts: Ints,
    row_offsets: Ints, ends: Ints, ints: Ints, floats: Floats,
) -> None:  # fmt: skip
    row = 0
    for run in range(len(offsets) - 1):
        times = all_times[offsets[run] : offsets[run + 1]]
        values = all_values[offsets[run] : offsets[run + 1]]
        start = cut = 0
        while start < len(times):
            while cuts[cut] < times[start]:
                cut += 1
            end = start + 1
            while end < len(times) and times[end] <= cuts[cut]:
                end += 1
            first, last = _summarise_values(values[start:end], row, ints, floats)
            ends[row] = cuts[cut]
            ints[_FIRST_AGE, row] = cuts[cut] - times[start + first]
            ints[_LAST_AGE, row] = cuts[cut] - times[start + last]
            ints[_COVERED, row] = _covered(times, start_ns, start, end)
            start, row = end, row + 1
        row_offsets[run + 1] = row
