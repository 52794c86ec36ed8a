"""Slow, obvious twins of the kernels. A window is a list of (seconds, value) pairs."""

import math
import statistics
from fractions import Fraction
from itertools import pairwise


def total(values):
    return math.fsum(values) if all(map(math.isfinite, values)) else sum(values)


def mean(values):
    return total(values) / len(values)


def variance(values):
    return statistics.pvariance(values) if all(map(math.isfinite, values)) else math.nan


def extreme(choose, values):
    return choose((value for value in values if not math.isnan(value)), default=math.nan)


def quantile(share, values):
    ordered = sorted(values, key=lambda value: (not math.isnan(value), value))
    rank = share * (len(values) - 1)
    below, weight = int(rank), rank % 1
    return ordered[below] * (1 - weight) + ordered[min(below + 1, len(values) - 1)] * weight


# Each is both an aggregation and, with `_over_time`, a function.
SUMMARIES = {
    "sum": total,
    "avg": mean,
    "count": len,
    "min": lambda values: extreme(min, values),
    "max": lambda values: extreme(max, values),
    "stdvar": variance,
    "stddev": lambda values: math.sqrt(variance(values)),
}


def extrapolated(window, start, end, counter):
    (first_time, first), (last_time, last) = window[0], window[-1]
    change = last - first
    if counter:
        change += sum(before for (_, before), (_, value) in pairwise(window) if value < before)
    sampled = last_time - first_time
    interval = sampled / (len(window) - 1)
    lead, trail = (
        gap if gap < 1.1 * interval else interval / 2
        for gap in (first_time - start, end - last_time)
    )
    if counter and change > 0 and first >= 0:
        lead = min(lead, sampled * first / change)
    return change * (lead + sampled + trail) / sampled


def irate(window):
    (then, before), (now, value) = window[-2:]
    return (value if value < before else value - before) / (now - then)


def line(window, at):
    """The slope of the least-squares line, and its value at a time."""
    if not all(math.isfinite(value) for _, value in window):
        return math.nan, math.nan
    points = [(Fraction(time), Fraction(value)) for time, value in window]
    x_mean, y_mean = (sum(column) / len(points) for column in zip(*points, strict=True))
    covariance = sum((x - x_mean) * (y - y_mean) for x, y in points)
    slope = covariance / sum((x - x_mean) ** 2 for x, _ in points)
    return float(slope), float(y_mean + slope * (at - x_mean))


def over_window(function, window, start, end):
    """None where there is no value. Quantiles are at 0.3, and predictions 60 s ahead."""
    values = [value for _, value in window]
    of_one = {f"{name}_over_time": summary for name, summary in SUMMARIES.items()} | {
        "last_over_time": lambda _: values[-1],
        "present_over_time": lambda _: 1,
        "quantile_over_time": lambda _: quantile(0.3, values),
        "changes": lambda _: sum(repr(a) != repr(b) and a != b for a, b in pairwise(values)),
        "resets": lambda _: sum(b < a for a, b in pairwise(values)),
    }
    of_two = {
        "delta": lambda: extrapolated(window, start, end, counter=False),
        "increase": lambda: extrapolated(window, start, end, counter=True),
        "rate": lambda: extrapolated(window, start, end, counter=True) / (end - start),
        "idelta": lambda: values[-1] - values[-2],
        "irate": lambda: irate(window),
        "deriv": lambda: line(window, end)[0],
        "predict_linear": lambda: line(window, end + 60)[1],
    }
    if function in of_one:
        return of_one[function](values) if values else None
    return of_two[function]() if len(values) > 1 else None


def histogram_quantile(share, buckets):
    """`buckets` maps upper bounds, all positive, to cumulative counts."""
    bounds = sorted(buckets)
    counts = [max(buckets[bound] for bound in bounds[: end + 1]) for end in range(len(bounds))]
    if len(bounds) < 2 or bounds[-1] != math.inf or counts[-1] == 0:
        return math.nan
    rank = share * counts[-1]
    for (lower, below), (upper, count) in pairwise([(0, 0), *zip(bounds, counts, strict=True)]):
        if upper == math.inf:
            return lower
        if count >= rank:
            return lower + (upper - lower) * (rank - below) / (count - below)
    raise AssertionError("the last bucket holds every rank")
