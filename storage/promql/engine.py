"""Answering PromQL queries from a store."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rackloop.core.arrays import Floats, offsets_of
from rackloop.core.errors import BadInput
from rackloop.core.grid import LOOKBACK_NS, Grid, Steps
from rackloop.core.labels import LabelTable, Matcher
from rackloop.storage.folding import fold
from rackloop.storage.pieces import allocate
from rackloop.storage.promql import aggregations, histograms, nodes, vectors, window_kernels
from rackloop.storage.promql.budget import MEMORY_BYTES, TIMEOUT_NS, Budget
from rackloop.storage.promql.evaluator import Evaluator
from rackloop.storage.promql.integrals import areas
from rackloop.storage.promql.parse import parse
from rackloop.storage.promql.point_text import spell_points
from rackloop.storage.promql.rewriting import narrow
from rackloop.storage.promql.summary_windows import reduce_summaries
from rackloop.storage.promql.virtual import VirtualSensors
from rackloop.storage.promql.windows import Points, Windows, reduce_windows
from rackloop.storage.reader import Reader
from rackloop.storage.summaries import Summaries, summarise


class Matrix(NamedTuple):
    """A range vector: series whose samples keep their own times."""

    labels: LabelTable
    points: Points


class Answer(NamedTuple):
    value: Grid | Floats | Matrix | str  # an array is a scalar, with one value a step
    warnings: list[str]
    infos: list[str]

    def as_grid(self, steps: Steps) -> Grid:
        """The value of a query that was not `instant`, with a scalar as a row without labels."""
        if isinstance(self.value, np.ndarray):
            return vectors.single_row(self.value, steps)
        assert isinstance(self.value, Grid)
        return self.value


class Engine:
    """Safe to call from any thread: it keeps nothing between queries."""

    def __init__(
        self, reader: Reader, timeout_ns: int = TIMEOUT_NS, memory_bytes: int = MEMORY_BYTES
    ) -> None:
        self.virtual = VirtualSensors()  # may be replaced at any time
        self._reader = reader
        self.timeout_ns = timeout_ns
        self.memory_bytes = memory_bytes

    def grid(self, expression: str, steps: Steps, lookback_ns: int = LOOKBACK_NS) -> Grid:
        """A scalar comes back as one row without labels. A series without values is left out."""
        return self.answer(self.parse(expression), steps, lookback_ns).as_grid(steps)

    def parse(self, expression: str, filters: Sequence[Matcher] = ()) -> nodes.Node:
        """With virtual sensors written out, and `filters` on every selector of stored series."""
        query = self.virtual.expand(parse(expression))
        return narrow(query, filters) if filters else query

    def answer(
        self,
        query: nodes.Node,
        steps: Steps,
        lookback_ns: int = LOOKBACK_NS,
        budget: Budget | None = None,
        *,
        instant: bool = False,
    ) -> Answer:
        """An `instant` query has one step, and may also give a string or a range vector."""
        # Python's own integers, which cannot overflow.
        steps, lookback_ns = Steps(*map(int, steps)), int(lookback_ns)
        if steps.step_ns <= 0 or steps.size < 0 or lookback_ns <= 0:
            raise BadInput("the step and the look-back must be positive")
        budget = budget or Budget(self.timeout_ns, self.memory_bytes)
        while True:
            resolutions = self._reader.resolutions()
            answer = _answer(Evaluator(self._reader, steps, lookback_ns, budget), query, instant)
            # Otherwise it may have looked for samples that expired meanwhile.
            if self._reader.resolutions() == resolutions:
                return answer


def _answer(evaluator: Evaluator, query: nodes.Node, instant: bool) -> Answer:
    steps = evaluator.query_steps
    value: Grid | Floats | Matrix | str
    with np.errstate(all="ignore"):  # infinities and NaN are ordinary results
        if instant and isinstance(query, nodes.String):
            value = query.value
        elif instant and isinstance(query, nodes.Range):
            value = _matrix(evaluator, query, steps)
        else:
            value = evaluator.evaluate(query, steps)
        if isinstance(value, Grid):
            value = vectors.finish(value)
    return Answer(
        value,
        [f"PromQL warning: {text}" for text in sorted(evaluator.warnings)],
        [f"PromQL info: {text}" for text in sorted(evaluator.infos)],
    )


def _matrix(evaluator: Evaluator, query: nodes.Range, steps: Steps) -> Matrix:
    if isinstance(query, nodes.Subquery):
        grid = vectors.finish(evaluator.subquery(query, steps))
        return Matrix(grid.labels, Points.of(grid))
    labels, slices = evaluator.samples(query, steps)
    pieces = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    held = 0
    for points in slices:
        held += len(points.times)
        evaluator.budget.admit(labels.size, held // labels.size, point_bytes=32)
        pieces.append((np.diff(points.offsets), points.times, points.values))
    counts, times, values = map(np.concatenate, zip(*pieces, strict=True))
    return Matrix(labels.take(counts > 0), Points(offsets_of(counts[counts > 0]), times, values))


def warm_up() -> None:
    """Compile every kernel, or load it from the cache, so that no query waits for that."""
    steps, budget, one = Steps.at(0), Budget(), np.ones(1)
    edges = Windows(steps, 1).edges()
    grid = vectors.single_row(one, steps, {"le": "+Inf"})
    reduce_windows(window_kernels.LAST, Points.of(grid), edges, one, budget)
    nothing = summarise(allocate(np.zeros(2, np.int64)), 0, steps.times())
    fold(Summaries.of([nothing.as_piece(0, 1)], 1, nothing.fields), steps.times())
    reduce_summaries(window_kernels.RATE, nothing, edges, True, budget)
    areas(Points.of(grid), 0)
    aggregations.aggregate("sum", vectors.Stream.of(grid), nodes.Grouping((), False), budget)
    histograms.reduce_buckets(grid, [one], set(), set())
    spell_points(Points.of(grid))
