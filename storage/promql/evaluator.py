"""Walking the tree of one query, with every step of a node computed at once."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from rackloop.core.arrays import Floats, Ids
from rackloop.core.clock import SECOND
from rackloop.core.errors import BadInput
from rackloop.core.grid import Grid, Steps
from rackloop.core.labels import LabelTable
from rackloop.core.series import NAME
from rackloop.storage.promql import aggregations, nodes, pointwise, vectors, windows
from rackloop.storage.promql.binary import add_by_node, operate, or_by_node
from rackloop.storage.promql.budget import COPYING_POINT_BYTES, Budget
from rackloop.storage.promql.histograms import reduce_buckets
from rackloop.storage.promql.relabelling import label_join, label_replace
from rackloop.storage.promql.selecting import COARSEST_REACH_NS, Selecting
from rackloop.storage.promql.vectors import Stream, single_row, unnamed
from rackloop.storage.promql.window_kernels import INTEGRAL, LAST, LAST_TIME
from rackloop.storage.promql.windows import Points, Windows
from rackloop.storage.reader import Reader

_COUNTER_SUFFIXES = ("_total", "_sum", "_count", "_bucket")

# Above this many points, it pays to ask first which of the selected series were alive.
_FEW_POINTS = 100_000
_LONGEST_STEP_S = 1e9


@dataclass
class Evaluator:
    """A vector evaluates to a Grid, and a scalar to an array with one value a step."""

    reader: Reader
    query_steps: Steps
    lookback_ns: int
    budget: Budget
    warnings: set[str] = field(default_factory=set)
    infos: set[str] = field(default_factory=set)
    _labelled: tuple[Ids, LabelTable] | None = None

    def evaluate(self, node: nodes.Node, steps: Steps) -> Grid | Floats:
        result = self._evaluate(node, steps)
        return result.gather(self.budget) if isinstance(result, Stream) else result

    def subquery(self, node: nodes.Subquery, steps: Steps) -> Grid:
        """Its operand at the multiples of its own step, wherever the outer steps lie."""
        covered = self._windows(node, steps)
        first_ns = -(-covered.first_ns // node.step_ns) * node.step_ns
        inner = Steps.between(first_ns, covered.last_ns, node.step_ns)
        return self._vector(node.operand, inner)

    def samples(
        self, node: nodes.RangeSelector, steps: Steps
    ) -> tuple[LabelTable, Iterable[Points]]:
        """The series under a range selector, and their samples a slice at a time."""
        covered = self._windows(node, steps)
        series = self._select(node, covered)
        return self.reader.catalogue.labels(series), self._selecting().samples(series, covered)

    def _select(self, node: nodes.Selector | nodes.RangeSelector, covered: Windows) -> Ids:
        first_ns = covered.first_ns - COARSEST_REACH_NS
        series = self.reader.select(node.matchers, first_ns, covered.last_ns, self.budget.check)
        if len(series) * covered.ends.size > _FEW_POINTS:
            series = series[self.reader.active(series, first_ns, covered.last_ns)]
        self.budget.admit(len(series), 0)
        return series

    def _labels(self, series: Ids) -> LabelTable:
        """Queries often select the same series again, as in `x / x offset 1h`."""
        if not (self._labelled and np.array_equal(self._labelled[0], series)):
            self._labelled = series, self.reader.catalogue.labels(series)
        return self._labelled[1]

    def _selecting(self) -> Selecting:
        return Selecting(self.reader, self.budget, self.warnings, self.infos)

    def _evaluate(self, node: nodes.Node, steps: Steps) -> Stream | Grid | Floats:
        if not steps.size:
            return Stream(LabelTable(0, {}), steps, [])
        self.budget.check()
        self.budget.admit(1, steps.size, point_bytes=100)
        if not windows.fits_int64(steps):
            raise BadInput("the query reaches outside the years 1678 to 2261")
        match node:
            case nodes.Number():
                return np.full(steps.size, node.value)
            case nodes.Selector():
                return self._over_windows(LAST, node, steps)
            case nodes.Virtual():
                return self._virtual(node, steps)
            case nodes.Call():
                return self._call(node.function, node.arguments, steps)
            case nodes.Aggregation():
                return self._aggregate(node, steps)
            case nodes.Binary():
                left = self.evaluate(node.left, steps)
                with self.budget.holding((left.values if isinstance(left, Grid) else left).nbytes):
                    right = self.evaluate(node.right, steps)
                return operate(node, left, right, self.budget)
        kind = "a string" if isinstance(node, nodes.String) else "a range vector"
        raise BadInput(
            f"expected a scalar or an instant vector, got {kind}, which has no value at a step"
        )

    def _virtual(self, node: nodes.Virtual, steps: Steps) -> Grid:
        shifted = self._shifted(node.shift, steps)
        own = shifted if shifted.step_ns else Steps.at(shifted.start_ns)
        value = self.evaluate(node.operand, own)
        grid = value if isinstance(value, Grid) else single_row(value, own)
        grid = vectors.as_metric(grid, node.name, node.matchers)
        if own.size == steps.size:
            return replace(grid, steps=steps)
        self.budget.admit(grid.labels.size, steps.size)
        values, present = grid.values.repeat(steps.size, 1), grid.present.repeat(steps.size, 1)
        return Grid(grid.labels, steps, values, present)

    def _vector(self, node: nodes.Node, steps: Steps) -> Grid:
        result = self.evaluate(node, steps)
        if not isinstance(result, Grid):
            raise BadInput("expected an instant vector, got a scalar; wrap it in vector()")
        return result

    def _scalars(self, arguments: Sequence[nodes.Node], steps: Steps) -> list[Floats]:
        return [cast(Floats, self.evaluate(argument, steps)) for argument in arguments]

    def _windows(self, node: nodes.Selector | nodes.Range, steps: Steps) -> Windows:
        width_ns = self.lookback_ns if isinstance(node, nodes.Selector) else node.range_ns
        return Windows(self._shifted(node.shift, steps), width_ns)

    def _shifted(self, shift: nodes.Shift, steps: Steps) -> Steps:
        """With `@`, the step is 0."""
        match shift.at:
            case None:
                ends = steps
            case "start":
                ends = Steps(self.query_steps.start_ns, 0, steps.size)
            case "end":
                ends = Steps(self.query_steps.end_ns, 0, steps.size)
            case at_ns:
                ends = Steps(at_ns, 0, steps.size)
        return ends._replace(start_ns=ends.start_ns - shift.offset_ns)

    def _over_windows(
        self,
        function: int,
        node: nodes.Selector | nodes.Range,
        steps: Steps,
        parameters: Floats | None = None,
    ) -> Stream:
        covered, selecting = self._windows(node, steps), self._selecting()
        each_step = np.zeros(steps.size) if parameters is None else parameters
        if isinstance(node, nodes.Subquery):
            if function == INTEGRAL:
                # Its own step is known, and the first area of a window needs the value before.
                each_step = np.maximum(each_step, node.step_ns)
                node = replace(node, range_ns=node.range_ns + int(each_step[0]))
            grid = self.subquery(node, steps)
            slices = windows.grid_slices(grid, steps)
            values = selecting.reduce_points(function, slices, covered.edges(), each_step)
            return Stream(grid.labels, steps, values)
        series, is_range = self._select(node, covered), isinstance(node, nodes.RangeSelector)
        values = selecting.reduced(function, series, covered, each_step, is_range)
        return Stream(self._labels(series), steps, values)

    def _aggregate(self, node: nodes.Aggregation, steps: Steps) -> Grid:
        if node.parameter is None:
            operand = cast(Stream | Grid, self._evaluate(node.operand, steps))
            stream = operand if isinstance(operand, Stream) else Stream.of(operand)
            return aggregations.aggregate(node.operator, stream, node.grouping, self.budget)
        if isinstance(node.parameter, nodes.String):
            grid = self._vector(node.operand, steps)
            return aggregations.count_values(grid, node.parameter.value, node.grouping, self.budget)
        (parameters,) = self._scalars([node.parameter], steps)
        grid = self._vector(node.operand, steps)
        self.budget.admit(grid.labels.size, steps.size, COPYING_POINT_BYTES)
        if node.operator == "quantile":
            self._check_quantiles(parameters)
            return aggregations.quantile(grid, parameters, node.grouping)
        return aggregations.extremes(grid, parameters, node.grouping, node.operator == "topk")

    def _call(
        self, function: str, arguments: Sequence[nodes.Node], steps: Steps
    ) -> Stream | Grid | Floats:
        if function in windows.FUNCTIONS:
            return self._range_function(function, arguments, steps)
        match function, arguments:
            case "pi", _:
                return np.full(steps.size, math.pi)
            case "time", _:
                return _seconds(steps)
            case "or_by_node" | "add_by_node", [first, second]:
                left = self._vector(first, steps)
                with self.budget.holding(left.values.nbytes):
                    right = self._vector(second, steps)
                    if function == "add_by_node":
                        return add_by_node(left, right)
                    return or_by_node(left, right, self.budget)
            case "vector", _:
                return single_row(self._scalars(arguments, steps)[0], steps)
            case "timestamp", [nodes.Selector() as selector]:
                stream = self._over_windows(LAST_TIME, selector, steps)
                return stream._replace(labels=unnamed(stream.labels))
            case "absent_over_time", [operand]:
                return _absent(
                    operand, self._vector(nodes.Call("present_over_time", (operand,)), steps)
                )
            case "histogram_quantile" | "histogram_fraction", [*limits, operand]:
                parameters = self._scalars(limits, steps)
                if function == "histogram_quantile":
                    self._check_quantiles(parameters[0])
                grid = self._vector(operand, steps)
                return reduce_buckets(grid, parameters, self.warnings, self.infos)
            case _, []:  # a calendar function of the step's own time
                return single_row(pointwise.FUNCTIONS[function](_seconds(steps)), steps)
        texts = [argument.value for argument in arguments if isinstance(argument, nodes.String)]
        scalars = [] if texts else self._scalars(arguments[1:], steps)
        grid = self._vector(arguments[0], steps)
        match function:
            case "absent":
                return _absent(arguments[0], grid)
            case "label_join":
                return label_join(grid, texts[0], texts[1], texts[2:])
            case "label_replace":
                return label_replace(grid, *texts)
            case "scalar":
                alone = np.count_nonzero(grid.present, axis=0) == 1
                return np.where(alone, grid.values.sum(axis=0, where=grid.present), np.nan)
            case "sort" | "sort_desc":
                keys = grid.values[:, 0] if function == "sort" else -grid.values[:, 0]
                return vectors.take(grid, np.argsort(keys, kind="stable"))
            case "timestamp":
                values = np.tile(_seconds(steps), (grid.labels.size, 1))
            case _:
                values = pointwise.FUNCTIONS[function](grid.values, *scalars)
        present = grid.present & ~(scalars[0] > scalars[1]) if function == "clamp" else grid.present
        return Grid(unnamed(grid.labels), steps, values, present)

    def _range_function(
        self, function: str, arguments: Sequence[nodes.Node], steps: Steps
    ) -> Stream:
        (operand,) = (node for node in arguments if isinstance(node, nodes.Range))
        scalars = self._scalars([node for node in arguments if node is not operand], steps)
        parameters = scalars[0] if scalars else None
        if function == "quantile_over_time":
            self._check_quantiles(scalars[0])
        elif function == "integral_over_time" and scalars:
            if not 0 < scalars[0].min() == scalars[0].max() < _LONGEST_STEP_S:
                raise BadInput("integral_over_time takes one positive number of seconds to bridge")
            parameters = np.ceil(scalars[0] * SECOND)
        elif function == "predict_linear":
            # It looks ahead from the step, which `offset` and `@` set apart from the window's end.
            ends = self._windows(operand, steps).ends
            lag, drift = steps.start_ns - ends.start_ns, steps.step_ns - ends.step_ns
            parameters = scalars[0] + lag / SECOND + drift / SECOND * np.arange(steps.size)
        stream = self._over_windows(windows.FUNCTIONS[function], operand, steps, parameters)
        if function in ("rate", "increase") and isinstance(operand, nodes.RangeSelector):
            self._check_counters(stream.labels)
        if function == "last_over_time":
            return stream
        return stream._replace(labels=unnamed(stream.labels))

    def _check_counters(self, labels: LabelTable) -> None:
        codes, names = labels.column(NAME)
        if len(codes) and not (name := names[codes[0]]).endswith(_COUNTER_SUFFIXES):
            self.infos.add(
                "metric might not be a counter, name does not end in "
                f'{"/".join(_COUNTER_SUFFIXES)}: "{name}"'
            )

    def _check_quantiles(self, quantiles: Floats) -> None:
        if len(wrong := quantiles[~((quantiles >= 0) & (quantiles <= 1))]):
            self.warnings.add(f"quantile value should be between 0 and 1, got {wrong[0]:g}")


def _seconds(steps: Steps) -> Floats:
    whole, fraction = np.divmod(steps.times(), SECOND)
    seconds: Floats = whole + fraction / SECOND
    return seconds


def _absent(operand: nodes.Node, grid: Grid) -> Grid:
    """1 where `grid` is empty, with the labels that its selector fixes."""
    if isinstance(operand, nodes.Subquery) and isinstance(operand.operand, nodes.Virtual):
        operand = operand.operand  # a range of a virtual sensor
    matchers = getattr(operand, "matchers", ())
    uses = Counter(matcher.label for matcher in matchers)
    labels = {
        label: value
        for label, operator, value in matchers
        if operator == "=" and label != NAME and uses[label] == 1
    }
    ones = single_row(np.ones(grid.steps.size), grid.steps, labels)
    return replace(ones, present=ones.present & ~grid.present.any(axis=0))
