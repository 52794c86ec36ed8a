"""Functions of classic histograms: series of cumulative counts with an `le` label."""

import math

import numpy as np

from rackloop.core.arrays import Floats, offsets_of
from rackloop.core.grid import Grid
from rackloop.storage.promql.group_kernels import evaluate_histograms
from rackloop.storage.promql.vectors import take, unnamed, without_empty_rows


def reduce_buckets(
    grid: Grid, parameters: list[Floats], warnings: set[str], infos: set[str]
) -> Grid:
    """histogram_quantile for one parameter, and histogram_fraction for two."""
    grid = without_empty_rows(grid)
    codes, texts = grid.labels.column("le").compact()
    bounds = np.array([_bound(text) for text in texts])[codes]
    if (malformed := np.isnan(bounds)).any():
        example = texts[codes[malformed][0]]
        warnings.add(f'bucket label "le" is missing or has a malformed value of "{example}"')
        grid, bounds = take(grid, ~malformed), bounds[~malformed]
    labels = grid.labels.without(["le"])
    groups, firsts = labels.groups()
    order = np.lexsort((bounds, groups))
    shape = (len(firsts), grid.steps.size)
    results, found = np.empty(shape), np.empty(shape, np.bool_)
    repaired = np.zeros(len(firsts), np.bool_)
    evaluate_histograms(
        len(parameters) == 2,
        offsets_of(np.bincount(groups)),
        bounds[order],
        np.ascontiguousarray(grid.values[order]),
        np.ascontiguousarray(grid.present[order]),
        np.array([parameters[0], parameters[-1]]),
        np.empty((2, len(order))),
        results,
        found,
        repaired,
    )
    if repaired.any():
        infos.add("input to histogram_quantile needed to be fixed for monotonicity")
    return Grid(unnamed(labels.take(firsts)), grid.steps, results, found)


def _bound(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
