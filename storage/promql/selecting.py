"""Reading a selector's series and reducing them to one value a step, from samples or rollups."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from rackloop.core.arrays import Floats, Ids, Mask
from rackloop.core.clock import DAY, HOUR, SECOND
from rackloop.core.samples import Runs
from rackloop.core.timetext import format_duration
from rackloop.storage import gaps
from rackloop.storage.days import Day
from rackloop.storage.pieces import Piece, merge
from rackloop.storage.promql import resolution, summary_windows
from rackloop.storage.promql import window_kernels as kernels
from rackloop.storage.promql.budget import Budget
from rackloop.storage.promql.integrals import areas, read_areas
from rackloop.storage.promql.windows import Edges, Points, Windows, read_runs, reduce_windows
from rackloop.storage.reader import Reader
from rackloop.storage.summaries import WIDTHS_NS

# These grow with the window, so they are scaled back where it had to be changed.
_ADDITIVE = (kernels.SUM, kernels.COUNT, kernels.INCREASE, kernels.DELTA, kernels.INTEGRAL)
COARSEST_REACH_NS = 3 * HOUR  # how much earlier a window may begin where samples have expired
_MANY_SERIES, _LATELY_NS = 500, 30 * SECOND

Values = Iterator[tuple[Floats, Mask]]


@dataclass
class Selecting:
    """For one query. Each method yields for consecutive slices of the series."""

    reader: Reader
    budget: Budget
    warnings: set[str]
    infos: set[str]

    def samples(self, series: Ids, windows: Windows) -> Iterator[Points]:
        """Those in the windows, without staleness markers."""
        first_ns, last_ns = windows.first_ns, windows.last_ns
        expired = self._expired(self.reader.days(first_ns, last_ns, series), series, thinned=True)
        slices = self._points(series, first_ns, last_ns, 1, expired)
        return (points.without_markers().after(first_ns - 1) for points in slices)

    def reduced(
        self, function: int, series: Ids, windows: Windows, parameters: Floats, is_range: bool
    ) -> Values:
        """A staleness marker ends a series, unless the selector `is_range`."""
        first_ns, last_ns, edges = windows.first_ns, windows.last_ns, windows.edges()
        days = self.reader.days(first_ns, last_ns, series)
        expired: list[Day] = []
        if any(day.remnants for day in days):
            thinned = function not in (*summary_windows.FIELDS, kernels.INTEGRAL)
            near = self.reader.days(first_ns - COARSEST_REACH_NS, last_ns, series)
            coarse = [day for day in near if day.remnants]
            edges = Edges(*resolution.coarsen(*edges, coarse, buckets=2 if thinned else 1))
            first_ns, last_ns = int(edges.starts[0]) + 1, int(edges.ends[-1])
            days = self.reader.days(first_ns, last_ns, series)
            expired = self._expired(days, series, thinned)
        values = self._within(function, series, windows, edges, days, parameters, is_range)
        if expired and function in _ADDITIVE:
            shares = windows.width_ns / (edges.ends.astype(float) - edges.starts)
            return ((totals * shares, present) for totals, present in values)
        return values

    def _within(
        self, function: int, series: Ids, windows: Windows, edges: Edges, days: list[Day],
        parameters: Floats, is_range: bool,
    ) -> Values:  # fmt: skip
        """The `edges` fit what is left of the `days`."""
        first_ns, last_ns = int(edges.starts[0]) + 1, int(edges.ends[-1])
        fields, expired = summary_windows.FIELDS.get(function), [d for d in days if d.remnants]
        is_close_up = windows.ends.step_ns < WIDTHS_NS[0] and windows.width_ns < HOUR
        if fields and (expired or (not is_close_up and any(day.current for day in days))):
            # The last sample's own time tells whether it came after a window's start.
            only_ends = function in (kernels.LAST, kernels.LAST_TIME)
            cuts = np.unique(edges.ends if only_ends else np.concatenate(edges))
            stretches = resolution.plan(days, first_ns, last_ns, cuts, fields)
            if any(stretch.width_ns for stretch in stretches):
                slices = summary_windows.read_summaries(
                    self.reader, series, stretches, cuts, fields, self.budget
                )
                reduce = summary_windows.reduce_summaries
                values = (
                    reduce(function, each, edges, not is_range, self.budget) for each in slices
                )
                if function == kernels.MEAN and not expired:
                    return self._without_overflow(values, series, edges, parameters)
                return values
        if function == kernels.INTEGRAL:
            first_ns -= int(parameters[0]) or gaps.CONTEXT_NS
            if expired:
                rule = expired[-1].end_ns, int(parameters[0])
                estimate = functools.partial(read_areas, self.reader, *rule)
                runs = read_runs(estimate, series, first_ns, last_ns, len(edges.ends), self.budget)
                return self.reduce_points(kernels.SUM, map(Points.of_runs, runs), edges, parameters)
        is_instant = not is_range and len(edges.ends) == 1 and not expired
        if is_instant and len(series) >= _MANY_SERIES and _ends_unsealed(days, first_ns, last_ns):
            runs = read_runs(self._latest, series, first_ns, last_ns, 1, self.budget)
            return self.reduce_points(function, map(Points.of_runs, runs), edges, parameters)
        read = self._points(series, first_ns, last_ns, len(edges.ends), expired)
        marked = map(Points.without_markers, read) if is_range else read
        return self.reduce_points(function, marked, edges, parameters)

    def _latest(self, series: Ids, first_ns: int, last_ns: int, most: int) -> Runs:
        """Runs that end as `read`'s do. A series with a recent sample needs no earlier one."""
        recent = self.reader.read(series, last_ns - _LATELY_NS + 1, last_ns, most)
        if not len(silent := np.flatnonzero(np.diff(recent.offsets) == 0)):
            return recent
        earlier = self.reader.read(series[silent], first_ns, last_ns - _LATELY_NS, most)
        return merge([Piece(np.arange(len(series)), recent), Piece(silent, earlier)], len(series))

    def _without_overflow(
        self, means: Values, series: Ids, edges: Edges, parameters: Floats
    ) -> Values:
        """Samples near the largest float have a mean, though their sum is infinite."""
        span = int(edges.starts[0]) + 1, int(edges.ends[-1])
        for values, present in means:
            own, series = series[: len(values)], series[len(values) :]
            if np.isinf(values).any():
                read = map(Points.without_markers, self._points(own, *span, len(edges.ends), []))
                yield from self.reduce_points(kernels.MEAN, read, edges, parameters)
            else:
                yield values, present

    def reduce_points(
        self, function: int, slices: Iterable[Points], edges: Edges, parameters: Floats
    ) -> Values:
        """The parameter of an integral is its longest step in nanoseconds, or 0."""
        for points in slices:
            if function == kernels.INTEGRAL:
                points, gap_ends = areas(points, int(parameters[0]))
                if (gap_ends > edges.starts[0]).any():
                    self._note_gaps(int(parameters[0]))
            how = kernels.SUM if function == kernels.INTEGRAL else function
            yield reduce_windows(how, points, edges, parameters, self.budget)

    def _points(
        self, series: Ids, first_ns: int, last_ns: int, steps: int, expired: list[Day]
    ) -> Iterator[Points]:
        read = self.reader.read
        if expired:
            stretches = [
                resolution.Stretch(max(day.start_ns, first_ns), min(day.end_ns, last_ns), width_ns)
                for day in self.reader.days(first_ns, last_ns, series)
                if (width_ns := day.resolution_ns)
            ]
            read = functools.partial(summary_windows.read_thinned, self.reader, stretches)
        return map(Points.of_runs, read_runs(read, series, first_ns, last_ns, steps, self.budget))

    def _expired(self, days: list[Day], series: Ids, thinned: bool) -> list[Day]:
        expired = [day for day in days if day.remnants]
        if expired and len(series):
            self.warnings.add(resolution.expiry_warning(expired, thinned))
        return expired

    def _note_gaps(self, longest_step_ns: int) -> None:
        if longest_step_ns:
            rule = f"steps over {format_duration(min(longest_step_ns, 36500 * DAY))}"
        else:
            rule = "gaps; to bridge longer steps, give their seconds as a second argument"
        self.infos.add(f"integral_over_time left out {rule}")


def _ends_unsealed(days: list[Day], first_ns: int, last_ns: int) -> bool:
    """Whether the range's last moments can be read apart without decoding a block twice."""
    ends_ns = (part.newest_ns for day in days for part in day.raw)
    return max([first_ns, *ends_ns]) <= last_ns - _LATELY_NS
