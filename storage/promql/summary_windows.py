"""Range functions from summaries: of rollups where a plan says so, else of samples."""

from collections.abc import Iterator, Sequence

import numpy as np

from rackloop.core.arrays import Floats, Ids, Ints, Mask
from rackloop.core.clock import DAY
from rackloop.core.samples import Runs
from rackloop.storage.folding import fold
from rackloop.storage.pieces import Piece, merge
from rackloop.storage.promql import window_kernels as kernels
from rackloop.storage.promql.budget import Budget
from rackloop.storage.promql.resolution import Stretch
from rackloop.storage.promql.windows import (
    Edges,
    Points,
    in_parts,
    in_slices,
    read_runs,
    reduce_windows,
)
from rackloop.storage.reader import Reader
from rackloop.storage.summaries import Field, Summaries, summarise

_OF_THE_LAST = (Field.COUNT, Field.LAST_AGE, Field.LAST)
_OF_A_CHANGE = (*_OF_THE_LAST, Field.FIRST_AGE, Field.FIRST, Field.LOST)
FIELDS: dict[int, tuple[Field, ...]] = {
    kernels.LAST: _OF_THE_LAST,
    kernels.LAST_TIME: _OF_THE_LAST,
    kernels.COUNT: (Field.COUNT,),
    kernels.PRESENT: (Field.COUNT,),
    kernels.SUM: (Field.COUNT, Field.SUM),
    kernels.MEAN: (Field.COUNT, Field.SUM),
    kernels.MIN: (Field.COUNT, Field.MIN),
    kernels.MAX: (Field.COUNT, Field.MAX),
    kernels.RATE: _OF_A_CHANGE,
    kernels.INCREASE: _OF_A_CHANGE,
    kernels.DELTA: _OF_A_CHANGE,
}

# Each slice opens its blocks anew, so over a long time it gets more values, for enough series.
_SLICE_VALUES, _MOST_SLICE_VALUES, _SLICE_SERIES = 1 << 21, 3 << 21, 128
# Where so many buckets lie between two edges, they are joined while still in the processor's cache.
_LEAST_FOLDED, _FOLDED_VALUES = 3, 1 << 18


def read_summaries(
    reader: Reader,
    series: Ids,
    stretches: Sequence[Stretch],
    edges: Ints,
    fields: Sequence[Field],
    budget: Budget,
) -> Iterator[Summaries]:
    """For consecutive slices of `series`. No summary has one of the sorted `edges` inside it."""
    rows_each = len(edges) + sum(_rows_held(each, edges) for each in stretches if each.width_ns)

    def of_samples(chosen: Ids, start_ns: int, end_ns: int) -> Iterator[Piece]:
        cuts, done = np.append(edges[(start_ns <= edges) & (edges < end_ns)], end_ns), 0
        for runs in read_runs(reader.read, chosen, start_ns, end_ns, len(cuts), budget):
            yield summarise(runs, start_ns, cuts, fields).as_piece(done, len(chosen))
            done += len(runs.offsets) - 1

    def of_rollups(chosen: Ids, stretch: Stretch, limit: int) -> Iterator[Piece]:
        if not _is_worth_folding(stretch, edges):
            yield from reader.summaries(chosen, *stretch, fields, limit)
            return
        values_a_day = len(chosen) * len(fields) * (DAY // stretch.width_ns)
        for start_ns, end_ns, width_ns in stretch.in_days(max(1, _FOLDED_VALUES // values_a_day)):
            budget.check()
            pieces = reader.summaries(chosen, start_ns, end_ns, width_ns, fields, limit)
            cuts = edges[edges.searchsorted(start_ns) : edges.searchsorted(end_ns, "right")]
            yield fold(Summaries.of(pieces, len(chosen), fields), cuts).as_piece(0, len(chosen))

    def read(chosen: Ids, limit: int) -> tuple[Summaries, int]:
        pieces: list[Piece] = []
        for stretch in stretches:
            budget.check()
            if stretch.width_ns:
                pieces += of_rollups(chosen, stretch, limit)
            else:
                pieces += of_samples(chosen, stretch.start_ns, stretch.end_ns)
        summaries = Summaries.of(pieces, len(chosen), fields)
        return summaries, max(summaries.table.size, len(chosen) * values_before_folding)

    values_each = rows_each * len(fields)
    values_before_folding = len(fields) * max(
        (DAY // each.width_ns for each in stretches if each.width_ns), default=0
    )
    slice_values = min(max(_SLICE_VALUES, _SLICE_SERIES * values_each), _MOST_SLICE_VALUES)
    return in_slices(read, series, values_each, len(edges), budget, slice_values)


def _is_worth_folding(stretch: Stretch, edges: Ints) -> bool:
    inside = edges.searchsorted(stretch.end_ns, "right") - edges.searchsorted(stretch.start_ns)
    return _LEAST_FOLDED * (int(inside) + 1) * stretch.width_ns <= stretch.end_ns - stretch.start_ns


def _rows_held(stretch: Stretch, edges: Ints) -> int:
    """For a series, beside one for each edge."""
    span_ns = min(stretch.end_ns - stretch.start_ns, 3660 * DAY)
    if _is_worth_folding(stretch, edges):
        return span_ns // DAY + min(span_ns, DAY) // stretch.width_ns
    return span_ns // stretch.width_ns


def read_thinned(
    reader: Reader, stretches: Sequence[Stretch], series: Ids, start_ns: int, end_ns: int, most: int
) -> Runs:
    """Like `reader.read`, with the last sample of each bucket of the stretches' rollups."""
    pieces = [
        piece
        for stretch in stretches
        for piece in reader.summaries(series, *stretch, _OF_THE_LAST, most)
    ]
    rows, thinned = np.arange(len(series)), Summaries.of(pieces, len(series), _OF_THE_LAST)
    raw = reader.read(series, start_ns, end_ns, most)
    return merge([Piece(rows, _last_samples(thinned, False)), Piece(rows, raw)], len(series))


def reduce_summaries(
    function: int, summaries: Summaries, edges: Edges, honour_markers: bool, budget: Budget
) -> tuple[Floats, Mask]:
    """What `reduce_windows` gives for the samples themselves, for a function in FIELDS."""
    no_parameters = np.zeros(len(edges.ends))
    if function in (kernels.LAST, kernels.LAST_TIME):
        points = Points.of_runs(_last_samples(summaries, honour_markers))
        return reduce_windows(function, points, edges, no_parameters, budget)
    rows = summaries.where(summaries.counts() > 0)

    def over(how: int, values: Floats) -> tuple[Floats, Mask]:
        points = Points(rows.offsets, rows.ends, values)
        return reduce_windows(how, points, edges, no_parameters, budget)

    counts = rows.counts().astype(np.float64)
    match function:
        case kernels.PRESENT:
            return over(kernels.PRESENT, counts)
        case kernels.COUNT:
            return over(kernels.SUM, counts)
        case kernels.SUM | kernels.MIN | kernels.MAX:
            return over(function, rows.floats(rows.fields[1]))
        case kernels.MEAN:
            sums, present = over(kernels.SUM, rows.floats(Field.SUM))
            return sums / over(kernels.SUM, counts)[0], present
    return _extrapolate(function, rows, edges, budget)


def _extrapolate(
    function: int, rows: Summaries, edges: Edges, budget: Budget
) -> tuple[Floats, Mask]:
    spans = kernels.Spans(
        rows.offsets,
        rows.ends,
        np.cumsum(np.append(0, rows.counts())),
        rows.ends - rows.ints(Field.FIRST_AGE),
        rows.ends - rows.ints(Field.LAST_AGE),
        *map(rows.floats, (Field.FIRST, Field.LAST, Field.LOST)),
    )

    def reduce(part: slice) -> tuple[Floats, Mask]:
        starts, ends = edges.starts[part], edges.ends[part]
        shape = len(rows.offsets) - 1, len(ends)
        results, present = np.zeros(shape), np.zeros(shape, np.bool_)
        bounds = np.empty((2, len(ends)), np.int64)
        kernels.extrapolate_spans(function, spans, starts, ends, bounds, results, present)
        return results, present

    return in_parts(reduce, rows.ends, edges, budget)


def _last_samples(summaries: Summaries, honour_markers: bool) -> Runs:
    if not honour_markers:
        summaries = summaries.where(summaries.counts() > 0)
        summaries.table[0] &= ~1
    return summaries.last_samples()
