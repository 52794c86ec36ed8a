"""A query can stop only between calls of a kernel, so none may be long."""

import numpy as np
import pytest

from rackloop.core.clock import SECOND
from rackloop.core.grid import Steps
from rackloop.core.samples import Runs
from rackloop.storage.promql import window_kernels as kernels
from rackloop.storage.promql import windows
from rackloop.storage.promql.budget import Budget
from rackloop.storage.promql.summary_windows import FIELDS, reduce_summaries
from rackloop.storage.promql.windows import Points, Windows, reduce_windows
from rackloop.storage.summaries import summarise

SAMPLES, MOST_VISITS = 2000, 100_000
TIMES = np.arange(1, SAMPLES + 1) * SECOND
GAUGE, COUNTER = np.resize([1.0, 2.0], SAMPLES), np.arange(float(SAMPLES))
# Most steps lie before the first sample, as for a new sensor.
EDGES = Windows(Steps(-9 * SAMPLES * SECOND, SECOND, 10 * SAMPLES), SAMPLES * SECOND).edges()


def of_samples(function, values, budget):
    points = Points(np.array([0, SAMPLES]), TIMES, values)
    return reduce_windows(function, points, EDGES, np.full(len(EDGES.ends), 0.5), budget)


def of_summaries(function, values, budget):
    runs = Runs(np.array([0, SAMPLES]), TIMES, values.view(np.int64), np.zeros(SAMPLES, np.uint8))
    summaries = summarise(runs, 0, TIMES, FIELDS[function])
    return reduce_summaries(function, summaries, EDGES, False, budget)


def visits_between_checks(monkeypatch, reduce, function, values):
    """The samples in the windows of each stretch of work. Cutting it up changes no result."""
    whole, visits = reduce(function, values, Budget()), [0]

    def counted(kernel, ends_at):
        def count(*given):
            starts, ends = given[ends_at - 1 : ends_at + 1]
            inside = TIMES.searchsorted(ends, "right") - TIMES.searchsorted(starts, "right")
            visits[-1] += int(inside.sum())
            kernel(*given)

        return count

    monkeypatch.setattr(windows, "_VISITS_BETWEEN_CHECKS", MOST_VISITS)
    monkeypatch.setattr(kernels, "evaluate_windows", counted(kernels.evaluate_windows, 5))
    monkeypatch.setattr(kernels, "extrapolate_spans", counted(kernels.extrapolate_spans, 3))
    np.testing.assert_equal(
        reduce(function, values, Budget(abandoned=lambda: visits.append(0))), whole
    )
    return list(filter(None, visits))


@pytest.mark.parametrize(
    ("reduce", "function", "most"),
    [
        (of_samples, kernels.QUANTILE, MOST_VISITS),
        (of_samples, kernels.SLOPE, MOST_VISITS),
        (of_samples, kernels.PREDICTION, MOST_VISITS),
        (of_samples, kernels.RATE, 2 * MOST_VISITS),  # every other sample is a reset
        (of_samples, kernels.INCREASE, 2 * MOST_VISITS),
        (of_summaries, kernels.RATE, MOST_VISITS),
    ],
)
def test_long_windows_are_worked_off_in_short_parts(monkeypatch, reduce, function, most):
    assert most / 2 < max(visits_between_checks(monkeypatch, reduce, function, GAUGE)) < 1.5 * most


def test_the_rate_of_a_counter_takes_one_pass(monkeypatch):
    assert len(visits_between_checks(monkeypatch, of_samples, kernels.RATE, COUNTER)) == 1
