"""Reading series a slice at a time, and reducing their samples to one value a step."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rackloop.core.arrays import Floats, Ids, Ints, Item, Mask, offsets_of
from rackloop.core.clock import SECOND
from rackloop.core.errors import BadInput
from rackloop.core.grid import Grid, Steps
from rackloop.core.samples import Runs
from rackloop.core.series import STALE_BITS
from rackloop.storage.promql import window_kernels as kernels
from rackloop.storage.promql.budget import Budget

T = TypeVar("T")

FUNCTIONS = {
    "avg_over_time": kernels.MEAN,
    "changes": kernels.CHANGES,
    "count_over_time": kernels.COUNT,
    "delta": kernels.DELTA,
    "deriv": kernels.SLOPE,
    "idelta": kernels.IDELTA,
    "increase": kernels.INCREASE,
    "integral_over_time": kernels.INTEGRAL,
    "irate": kernels.IRATE,
    "last_over_time": kernels.LAST,
    "max_over_time": kernels.MAX,
    "min_over_time": kernels.MIN,
    "predict_linear": kernels.PREDICTION,
    "present_over_time": kernels.PRESENT,
    "quantile_over_time": kernels.QUANTILE,
    "rate": kernels.RATE,
    "resets": kernels.RESETS,
    "stddev_over_time": kernels.DEVIATION,
    "stdvar_over_time": kernels.VARIANCE,
    "sum_over_time": kernels.SUM,
}

SLICE_SAMPLES = 1 << 20
_USUAL_INTERVAL_NS = 10 * SECOND
_SAMPLE_BYTES = 64  # a sample while it is read, sorted and reduced
_VISITS_BETWEEN_CHECKS = 50_000_000
_THINNING = 61  # visits are counted for one in so many samples
_REREADING = (kernels.QUANTILE, kernels.SLOPE, kernels.PREDICTION)
_ADDING_RESETS = (kernels.RATE, kernels.INCREASE)
_INT64 = range(-(2**63), 2**63)


class Points(NamedTuple):
    """Series i is rows `offsets[i]` up to `offsets[i + 1]`, with times rising."""

    offsets: Ints
    times: Ints
    values: Floats

    @classmethod
    def of(cls, grid: Grid, rows: slice | Ints = slice(None)) -> "Points":
        present = grid.present[rows]
        if present.all():
            offsets = np.arange(len(present) + 1) * grid.steps.size
            times = _clipped_times(grid.steps)[np.newaxis].repeat(len(present), axis=0)
            return cls(offsets, times.ravel(), grid.values[rows].ravel())
        times = np.broadcast_to(_clipped_times(grid.steps), present.shape)
        offsets = offsets_of(np.count_nonzero(present, axis=1))
        return cls(offsets, times[present], grid.values[rows][present])

    @classmethod
    def of_runs(cls, runs: Runs) -> "Points":
        return cls(runs.offsets, runs.times, runs.floats())

    def after(self, time_ns: int) -> "Points":
        return self._without(np.flatnonzero(self.times <= max(time_ns, _INT64[0])))

    def without_markers(self) -> "Points":
        return self._without((self.values.view(np.int64) == STALE_BITS).nonzero()[0])

    def _without(self, rows: Ints) -> "Points":
        if not len(rows):
            return self
        offsets = self.offsets - np.searchsorted(rows, self.offsets)
        return Points(offsets, np.delete(self.times, rows), np.delete(self.values, rows))


class Edges(NamedTuple):
    """For each step, the times after its start up to and including its end. Neither falls."""

    starts: Ints
    ends: Ints


class Windows(NamedTuple):
    """Evenly spaced and of one width."""

    ends: Steps  # a step of 0 keeps the window in one place
    width_ns: int

    @property
    def first_ns(self) -> int:
        return self.ends.start_ns - self.width_ns + 1

    @property
    def last_ns(self) -> int:
        return self.ends.end_ns

    def edges(self) -> Edges:
        starts = self.ends._replace(start_ns=self.first_ns - 1)
        return Edges(_clipped_times(starts), _clipped_times(self.ends))


def plain(array: NDArray[Item]) -> NDArray[Item]:
    """Contiguous and writable, or numba would compile a kernel again for this kind of array."""
    return array if array.flags.carray else array.copy()


def fits_int64(steps: Steps) -> bool:
    numbers = steps.start_ns, steps.step_ns, steps.end_ns
    return _INT64[0] <= min(numbers) and max(numbers) <= _INT64[-1]


def _clipped_times(steps: Steps) -> Ints:
    """No sample lies at int64's ends, so a window may be cut off there."""
    if fits_int64(steps):
        return steps.times()
    exact = steps.start_ns + steps.step_ns * np.arange(steps.size, dtype=object)
    return np.array(np.clip(exact, _INT64[0], _INT64[-1]), np.int64)


def in_slices(
    read: Callable[[Ids, int], tuple[T, int]],
    series: Ids,
    values_each: int,
    steps: int,
    budget: Budget,
    slice_values: int = SLICE_SAMPLES,
) -> Iterator[T]:
    """What `read` gives for consecutive slices of `series`, each with about `slice_values`.

    It is told the most samples that it may hold, and also returns how many values it gave.
    """
    done = 0
    while done < len(series):
        budget.check()
        chosen = series[done : done + max(1, slice_values // max(values_each, steps))]
        try:
            result, values = read(chosen, budget.memory_bytes // _SAMPLE_BYTES)
        except BadInput:
            if len(chosen) == 1:
                raise
            values_each = 8 * slice_values // len(chosen)  # denser than expected
            continue
        yield result
        done += len(chosen)
        # Slices grow gradually, as the next series may be denser than these.
        values_each = max(values // len(chosen), slice_values // (8 * len(chosen)))


def read_runs(
    read: Callable[[Ids, int, int, int], Runs],
    series: Ids,
    first_ns: int,
    last_ns: int,
    steps: int,
    budget: Budget,
) -> Iterator[Runs]:
    """A slice at a time, by `Reader.read` or its like."""

    def read_slice(chosen: Ids, most: int) -> tuple[Runs, int]:
        runs = read(chosen, first_ns, last_ns, most)
        return runs, len(runs.times)

    samples_each = (last_ns - first_ns) // _USUAL_INTERVAL_NS + 1
    return in_slices(read_slice, series, samples_each, steps, budget)


def grid_slices(grid: Grid, steps: Steps) -> Iterator[Points]:
    """A subquery's values as samples, in slices that stay small when reduced to `steps`."""
    stride = max(1, SLICE_SAMPLES // max(grid.steps.size, steps.size))
    for first in range(0, grid.labels.size, stride):
        yield Points.of(grid, slice(first, first + stride))


def reduce_windows(
    function: int, points: Points, edges: Edges, parameters: Floats, budget: Budget
) -> tuple[Floats, Mask]:
    """Apply one of the window kernels' functions, which takes one parameter a step."""
    starts, ends = edges
    series = len(points.offsets) - 1
    scratch = np.empty((2, (points.offsets[1:] - points.offsets[:-1]).max(initial=0)))
    offsets, times, values = plain(points.offsets), plain(points.times), plain(points.values)

    def reduce(part: slice) -> tuple[Floats, Mask]:
        size = len(ends[part])
        results, present = np.zeros((series, size)), np.empty((series, size), np.bool_)
        kernels.evaluate_windows(
            function,
            offsets,
            times,
            values,
            starts[part],
            ends[part],
            plain(parameters[part]),
            np.empty((2, size), np.int64),
            np.empty((5, size)),
            scratch,
            results,
            present,
        )
        return results, present

    revisited = times if function in _REREADING else times[:0]
    if function in _ADDING_RESETS and _may_take_long(times, edges):
        revisited = times[1:][values[1:] < values[:-1]]  # of a gauge, that is half of them
    return in_parts(reduce, revisited, edges, budget)


def in_parts(
    reduce: Callable[[slice], tuple[Floats, Mask]], revisited: Ints, edges: Edges, budget: Budget
) -> tuple[Floats, Mask]:
    """Call `reduce` on as few runs of steps as let the query stop in time.

    `revisited` are the times of what it goes through again for each window that holds them.
    """
    budget.check()
    if not _may_take_long(revisited, edges):
        return reduce(slice(None))
    some = np.sort(revisited[::_THINNING])
    inside = some.searchsorted(edges.ends, "right") - some.searchsorted(edges.starts, "right")
    numbers = inside.cumsum() * _THINNING // _VISITS_BETWEEN_CHECKS
    parts = []
    for first, last in pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1), len(numbers)]):
        parts.append(reduce(slice(first, last)))
        budget.check()
    results, present = zip(*parts, strict=True)
    return np.hstack(results), np.hstack(present)


def _may_take_long(revisited: Ints, edges: Edges) -> bool:
    if not len(revisited):
        return False
    overlap = int(edges.starts.searchsorted(edges.ends[0])) + 1
    return len(revisited) * overlap > _VISITS_BETWEEN_CHECKS
