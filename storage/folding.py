"""Joining the summaries that no window's edge comes between."""

import math

import numpy as np

from rackloop.core.arrays import Floats, Ints
from rackloop.core.jit import inlined, kernel
from rackloop.storage.summaries import Field, Summaries, rounding_error

WRAPAROUND = False

_COUNT, _FIRST_AGE, _LAST_AGE, _COVERED, _SUM, _MIN, _MAX, _FIRST, _LAST, _LOST = range(len(Field))
_ABSENT = -1


def fold(summaries: Summaries, cuts: Ints) -> Summaries:
    """One row for all that end after a cut and up to the next. It ends with the last of them.

    LOST needs FIRST and LAST, and COVERED is not for this.
    """
    offsets, ends, fields, table = summaries
    places = np.full(len(Field), _ABSENT)
    places[list(fields)] = range(len(fields))
    room = int(np.minimum(offsets[1:] - offsets[:-1], len(cuts) + 1).sum())
    own_offsets, bounds = np.zeros(len(offsets), np.int64), np.zeros(room + 1, np.int64)
    _group(offsets, ends, cuts, own_offsets, bounds)
    bounds = bounds[: own_offsets[-1] + 1]
    folded = np.zeros((len(fields), len(bounds) - 1), np.int64)
    _fold(bounds, ends, places, table, table.view(float), folded, folded.view(float))
    return Summaries(own_offsets, ends[bounds[1:] - 1], fields, folded)


@kernel
def _group(offsets: Ints, ends: Ints, cuts: Ints, own_offsets: Ints, bounds: Ints) -> None:
    """Group i is rows `bounds[i]` up to `bounds[i + 1]`."""
    groups = 0
    for series in range(len(offsets) - 1):
        row, end, cut = offsets[series], offsets[series + 1], 0
        while row < end:
            while cut < len(cuts) and cuts[cut] < ends[row]:
                cut += 1
            limit = cuts[cut] if cut < len(cuts) else ends[end - 1]
            while row < end and ends[row] <= limit:
                row += 1
            groups += 1
            bounds[groups] = row
        own_offsets[series + 1] = groups


@inlined
def _total(values: Floats) -> float:
    total = error = 0.0
    for value in values:
        total, error = total + value, error + rounding_error(total, value)
    return total + error if math.isfinite(total) else total


@inlined
def _extreme(counts: Ints, values: Floats, sign: float) -> float:
    """The least after multiplying by `sign`; NaN only if all are."""
    best = math.nan
    for row in range(len(counts)):
        if counts[row] > 1 and (sign * values[row] < sign * best or best != best):
            best = values[row]
    return best


@inlined
def _lost(counts: Ints, firsts: Floats, lasts: Floats, lost: Floats) -> float:
    """Also to the resets between the rows."""
    total, error, before = 0.0, 0.0, math.nan
    for row in range(len(counts)):
        if counts[row] > 1:
            fall, before = before if firsts[row] < before else 0.0, lasts[row]
            for value in (fall, lost[row]):
                if value != 0:
                    total, error = total + value, error + rounding_error(total, value)
    return total + error if math.isfinite(total) else total


@kernel
def _fold(
    bounds: Ints, ends: Ints, places: Ints,
    ints: Ints, floats: Floats, own_ints: Ints, own_floats: Floats,
) -> None:  # fmt: skip
    """`places` says where each field is in the tables. Rows of markers alone hold only zeros."""
    for group in range(len(bounds) - 1):
        first, last = bounds[group], bounds[group + 1] - 1
        end_ns, marker = ends[last], ints[0, last] & 1
        while first < last and ints[0, first] < 2:
            first += 1
        while first < last and ints[0, last] < 2:
            last -= 1
        counts, samples = ints[0, first : last + 1], 0
        for count in counts:
            samples += count >> 1
        own_ints[0, group] = 2 * samples + marker
        for field in range(_FIRST_AGE, len(places) if samples else 0):
            at = places[field]
            if at == _ABSENT:
                continue
            values = floats[at, first : last + 1]
            row = first if field in (_FIRST_AGE, _FIRST) else last
            if field <= _LAST_AGE:
                own_ints[at, group] = ints[at, row] + (end_ns - ends[row])
            elif field == _SUM:
                own_floats[at, group] = _total(values)
            elif field <= _MAX:
                own_floats[at, group] = _extreme(counts, values, 1.0 if field == _MIN else -1.0)
            elif field <= _LAST:
                own_ints[at, group] = ints[at, row]
            else:
                firsts, lasts = floats[places[_FIRST], first:], floats[places[_LAST], first:]
                own_floats[at, group] = _lost(counts, firsts, lasts, values)
