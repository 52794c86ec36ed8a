"""Reading series a slice at a time, and reducing their samples to one value a step."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rackloop.core.arrays import Floats, Ids, Ints, Item, Mask, offsets_of
from rackloop.core.clock import SECOND
from rackloop.core.errors import BadInput
from rackloop.core.grid import Grid, Steps
from rackloop.core.series import STALE_BITS
from rackloop.storage.promql import window_kernels as kernels
from rackloop.storage.promql.budget import Budget
from rackloop.storage.reader import Reader

FUNCTIONS = {
    "avg_over_time": kernels.MEAN,
    "changes": kernels.CHANGES,
    "count_over_time": kernels.COUNT,
    "delta": kernels.DELTA,
    "deriv": kernels.SLOPE,
    "idelta": kernels.IDELTA,
    "increase": kernels.INCREASE,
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
_REREADING = (kernels.QUANTILE, kernels.SLOPE, kernels.PREDICTION)
_INT64 = range(-(2**63), 2**63)


class Points(NamedTuple):
    """Series i is rows `offsets[i]` up to `offsets[i + 1]`, with times rising."""

    offsets: Ints
    times: Ints
    values: Floats

    @classmethod
    def of(cls, grid: Grid, rows: slice | Ints = slice(None)) -> "Points":
        present = grid.present[rows]
        times = np.broadcast_to(_clipped_times(grid.steps), present.shape)
        offsets = offsets_of(np.count_nonzero(present, axis=1))
        return cls(offsets, times[present], grid.values[rows][present])

    def without_markers(self) -> "Points":
        markers = np.flatnonzero(self.values.view(np.int64) == STALE_BITS)
        if not len(markers):
            return self
        offsets = self.offsets - np.searchsorted(markers, self.offsets)
        return Points(offsets, np.delete(self.times, markers), np.delete(self.values, markers))


class Windows(NamedTuple):
    """For each step, the times after `start` up to and including `end`."""

    ends: Steps  # a step of 0 keeps the window in one place
    width_ns: int

    @property
    def first_ns(self) -> int:
        return self.ends.start_ns - self.width_ns + 1

    @property
    def last_ns(self) -> int:
        return self.ends.end_ns

    def edges(self) -> tuple[Ints, Ints]:
        starts = self.ends._replace(start_ns=self.first_ns - 1)
        return _clipped_times(starts), _clipped_times(self.ends)


def plain(array: NDArray[Item]) -> NDArray[Item]:
    """Contiguous and writable, or numba would compile a kernel again for this kind of array."""
    return array if array.flags.carray else array.copy()


def fits_int64(steps: Steps) -> bool:
    return all(int(number) in _INT64 for number in (steps.start_ns, steps.step_ns, steps.end_ns))


def _clipped_times(steps: Steps) -> Ints:
    """No sample lies at int64's ends, so a window may be cut off there."""
    if fits_int64(steps):
        return steps.times()
    exact = steps.start_ns + steps.step_ns * np.arange(steps.size, dtype=object)
    return np.array(np.clip(exact, _INT64[0], _INT64[-1]), np.int64)


def read_slices(reader: Reader, series: Ids, windows: Windows, budget: Budget) -> Iterator[Points]:
    """The samples that the windows cover, for consecutive slices of `series`."""
    first_ns, last_ns, steps = windows.first_ns, windows.last_ns, windows.ends.size
    samples_each = (last_ns - first_ns) // _USUAL_INTERVAL_NS + 1
    done = 0
    while done < len(series):
        budget.check()
        chosen = series[done : done + max(1, SLICE_SAMPLES // max(samples_each, steps))]
        limit = budget.memory_bytes // _SAMPLE_BYTES
        try:
            runs = reader.read(chosen, first_ns, last_ns, limit)
        except BadInput:
            if len(chosen) == 1:
                raise
            samples_each = 8 * SLICE_SAMPLES // len(chosen)  # denser than expected
            continue
        yield Points(runs.offsets, runs.times, runs.floats())
        done += len(chosen)
        # Slices grow gradually, as the next series may be denser than these.
        samples_each = max(len(runs.times) // len(chosen), SLICE_SAMPLES // (8 * len(chosen)))


def grid_slices(grid: Grid, steps: Steps) -> Iterator[Points]:
    """A subquery's values as samples, in slices that stay small when reduced to `steps`."""
    stride = max(1, SLICE_SAMPLES // max(grid.steps.size, steps.size))
    for first in range(0, grid.labels.size, stride):
        yield Points.of(grid, slice(first, first + stride))


def reduce_windows(
    function: int, points: Points, windows: Windows, parameters: Floats, budget: Budget
) -> tuple[Floats, Mask]:
    """Apply one of the window kernels' functions, which takes one parameter a step."""
    starts, ends = windows.edges()
    series, steps = len(points.offsets) - 1, len(ends)
    scratch = np.empty((2, np.diff(points.offsets).max(initial=0)))
    offsets, times, values = plain(points.offsets), plain(points.times), plain(points.values)
    stride = steps
    if function in _REREADING:
        overlap = min(steps, windows.width_ns // max(windows.ends.step_ns, 1) + 1)
        stride = max(1, min(steps, steps * _VISITS_BETWEEN_CHECKS // (len(times) * overlap + 1)))
    results, present = [], []
    for first in range(0, steps, stride):
        budget.check()
        part = slice(first, first + stride)
        size = len(ends[part])
        results.append(np.zeros((series, size)))
        present.append(np.empty((series, size), np.bool_))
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
            results[-1],
            present[-1],
        )
    if len(results) == 1:
        return results[0], present[0]
    return np.hstack(results), np.hstack(present)
