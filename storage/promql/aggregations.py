"""Aggregation operators: sum, topk and the rest."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rackloop.core.arrays import Floats, Ints, Mask
from rackloop.core.errors import BadInput
from rackloop.core.grid import Grid
from rackloop.core.labels import Column, LabelTable
from rackloop.core.series import NAME
from rackloop.storage.promql import group_kernels as kernels
from rackloop.storage.promql.budget import Budget
from rackloop.storage.promql.nodes import Grouping
from rackloop.storage.promql.relabelling import check_label_name
from rackloop.storage.promql.vectors import (
    UNNAMED,
    Stream,
    grouping_labels,
    sort_by_group,
    take,
    without_empty_rows,
)
from rackloop.storage.promql.window_kernels import MEAN_SCALE
from rackloop.storage.promql.windows import plain

# The operators that need only a running state for each group.
RUNNING = {
    "avg": kernels.SUM,
    "count": kernels.COUNT,
    "group": kernels.COUNT,
    "max": kernels.MAX,
    "min": kernels.MIN,
    "stddev": kernels.VARIANCE,
    "stdvar": kernels.VARIANCE,
    "sum": kernels.SUM,
}


def aggregate(operator: str, stream: Stream, grouping: Grouping, budget: Budget) -> Grid:
    """One of the RUNNING operators."""
    groups, labels = _group(stream.labels, grouping)
    budget.admit(labels.size, stream.steps.size)
    counts, totals, extras = (np.zeros((labels.size, stream.steps.size)) for _ in range(3))
    scale = MEAN_SCALE if operator == "avg" else 1.0
    done = 0
    for values, present in stream.slices:
        kernels.accumulate(
            RUNNING[operator],
            groups[done : done + len(values)],
            plain(values),
            plain(present),
            scale,
            counts,
            totals,
            extras,
        )
        done += len(values)
    if operator in ("sum", "avg"):
        np.add(totals, extras, out=totals, where=np.isfinite(totals))
    match operator:
        case "avg":
            totals /= counts * scale
        case "count":
            totals = counts
        case "group":
            totals.fill(1)
        case "stdvar":
            totals = extras / counts
        case "stddev":
            totals = np.sqrt(extras / counts)
    return Grid(labels, stream.steps, totals, counts > 0)


def quantile(grid: Grid, quantiles: Floats, grouping: Grouping) -> Grid:
    groups, labels = _group(grid.labels, grouping)
    shape = (labels.size, grid.steps.size)
    results, found = np.empty(shape), np.empty(shape, np.bool_)
    valid = (quantiles >= 0) & (quantiles <= 1)
    for chosen, rows in _equal_groups(groups, labels.size):
        values, present = _by_step(grid, rows)
        sizes = np.count_nonzero(present, axis=2)
        np.copyto(values, np.nan, where=~present)
        values.sort()
        # Prometheus puts NaNs first. Here they lie last, so they shift the ranks instead.
        numbers = values.shape[2] - np.count_nonzero(np.isnan(values), axis=2)
        ranks = np.where(valid, quantiles, 0) * (sizes - 1)
        weights = ranks - np.floor(ranks)
        below = ranks.astype(np.int64) - (sizes - numbers)
        lower, upper = _pick(values, below), _pick(values, np.minimum(below + 1, numbers - 1))
        results[chosen] = np.where(below < 0, np.nan, lower * (1 - weights) + upper * weights)
        found[chosen] = sizes > 0
    return Grid(labels, grid.steps, np.where(valid, results, quantiles * np.inf), found)


def extremes(grid: Grid, counts: Floats, grouping: Grouping, largest: bool) -> Grid:
    """topk and bottomk. Among equal values the earlier row wins, and NaN loses to any number."""
    if np.isnan(counts).any():
        raise BadInput("the number of series for topk or bottomk is NaN")
    groups, labels = _group(grid.labels, grouping)
    # Smaller keys win: numbers, then NaN as infinity, then absent values as NaN.
    keys = np.minimum(-grid.values if largest else grid.values, np.finfo(np.float64).max)
    np.copyto(keys, np.inf, where=np.isnan(keys))
    np.copyto(keys, np.nan, where=~grid.present)
    kept = np.empty_like(grid.present)
    for _, rows in _equal_groups(groups, labels.size):
        some, present = _by_step(replace(grid, values=keys), rows)
        wanted = np.minimum(np.clip(counts, 0, None), present.sum(axis=2)).astype(np.int64)
        worst = _pick(np.sort(some), wanted - 1)[..., np.newaxis]
        winners, tied = some < worst, some == worst
        places_left = wanted - np.count_nonzero(winners, axis=2)
        winners |= tied & (tied.cumsum(axis=2, dtype=np.int32) <= places_left[..., np.newaxis])
        kept[rows] = winners.transpose(0, 2, 1)
    order = np.lexsort((keys[:, 0], groups))
    return take(replace(grid, present=kept), order[np.count_nonzero(kept, axis=1)[order] > 0])


def count_values(grid: Grid, label: str, grouping: Grouping, budget: Budget) -> Grid:
    check_label_name(label)
    grid = without_empty_rows(grid)
    groups, labels = _group(grid.labels.without([label]), grouping)
    rows, steps = np.nonzero(grid.present)
    budget.admit(1, len(rows), point_bytes=80)
    numbers, codes = np.unique(grid.values[rows, steps], return_inverse=True)
    pairs, places = np.unique(groups[rows] * len(numbers) + codes, return_inverse=True)
    shape = (len(pairs), grid.steps.size)
    budget.admit(*shape)
    counts = np.bincount(places * shape[1] + steps, minlength=shape[0] * shape[1]).reshape(shape)
    pair_groups, pair_codes = np.divmod(pairs, len(numbers))
    texts = Column.of(map(_spell, numbers)).take(pair_codes)
    labels = labels.take(pair_groups).with_column(label, texts)
    return Grid(labels, grid.steps, counts.astype(np.float64), counts > 0)


def _spell(number: np.float64) -> str:
    text = np.format_float_positional(number, trim="-")
    return {"nan": "NaN", "inf": "+Inf", "-inf": "-Inf"}.get(text, text)


def _group(labels: LabelTable, grouping: Grouping) -> tuple[Ints, LabelTable]:
    """Each row's group, and each group's labels."""
    kept = grouping_labels(labels, grouping)
    groups, firsts = kept.groups()
    if NAME in kept.columns and UNNAMED in labels.columns:
        kept = kept.with_column(UNNAMED, labels.columns[UNNAMED])
    return groups, kept.take(firsts)


def _equal_groups(groups: Ints, count: int) -> Iterator[tuple[Ints, Ints]]:
    """Groups of one size with their rows as a matrix, so that one sort serves them all."""
    order, offsets = sort_by_group(groups, count)
    sizes = np.diff(offsets)
    for size in np.unique(sizes):
        chosen = np.flatnonzero(sizes == size)
        yield chosen, order[offsets[chosen, np.newaxis] + np.arange(size)]


def _by_step(grid: Grid, rows: Ints) -> tuple[Floats, Mask]:
    """Copies of these rows, indexed by group, step and member."""
    values, present = grid.values[rows].transpose(0, 2, 1), grid.present[rows].transpose(0, 2, 1)
    return np.ascontiguousarray(values), np.ascontiguousarray(present)


def _pick(members: Floats, places: Ints) -> Floats:
    return np.take_along_axis(members, np.maximum(places, 0)[..., np.newaxis], axis=2)[..., 0]
