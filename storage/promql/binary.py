"""Binary operators, and the matching of two vectors' rows."""

from dataclasses import replace

import numpy as np

from rackloop.core.arrays import Floats, Ints, Mask, offsets_of
from rackloop.core.grid import Grid
from rackloop.core.labels import LabelTable
from rackloop.storage.promql.budget import COPYING_POINT_BYTES, Budget
from rackloop.storage.promql.nodes import Binary, Grouping
from rackloop.storage.promql.vectors import (
    IDENTITY,
    UNNAMED,
    grouping_labels,
    merge_duplicates,
    refuse_overlap,
    sort_by_group,
    take,
    unnamed,
    without_empty_rows,
)

_ARITHMETIC: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "%": np.fmod,
    "^": np.power,
    "atan2": np.arctan2,
}
_COMPARISONS: dict[str, np.ufunc] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
_HOST, _NODE = Grouping(("host",), False), Grouping(("cluster", "host"), False)


def operate(
    node: Binary, left: Grid | Floats, right: Grid | Floats, budget: Budget
) -> Grid | Floats:
    """An operand that is no grid is a scalar, with one value a step."""
    if isinstance(left, Grid):
        if not isinstance(right, Grid):
            return _with_scalar(node, left, left.values, right)
        left, right = without_empty_rows(left), without_empty_rows(right)
        if node.operator in ("and", "or", "unless"):
            return _set_operation(node, left, right, budget)
        return _join(node, left, right, budget)
    if isinstance(right, Grid):
        return _with_scalar(node, right, left, right.values)
    return _compute(node, left, right)


def or_by_node(left: Grid, right: Grid, budget: Budget) -> Grid:
    """`or on (cluster, host)`, where a series without a cluster is of any."""
    left, right = without_empty_rows(left), without_empty_rows(right)
    if not (left.labels.size and right.labels.size):
        return left if left.labels.size else right
    of_any = take(left, np.flatnonzero(_lacks_cluster(left)))
    matched = _matched(_NODE, right, left) | _matched(_HOST, right, of_any)
    unlabelled = _lacks_cluster(right)
    matched[unlabelled] = _matched(_HOST, right, left)[unlabelled]
    return _union(left, right, matched, budget)


def add_by_node(left: Grid, right: Grid) -> Grid:
    """Each series plus the mean of its node's on the right, if it has any."""
    left, right = without_empty_rows(left), without_empty_rows(right)
    added, is_matched = _mean_of_matches(_NODE, left, right)
    spare = replace(right, present=right.present & ~_matched(_NODE, right, left))
    if (spare := without_empty_rows(spare)).labels.size:
        of_any = take(spare, np.flatnonzero(_lacks_cluster(spare)))
        loose = [_mean_of_matches(_HOST, left, each)[0] for each in (spare, of_any)]
        added = np.where(is_matched, added, np.where(_lacks_cluster(left)[:, None], *loose))
    return merge_duplicates(replace(left, labels=unnamed(left.labels), values=left.values + added))


def _lacks_cluster(grid: Grid) -> Mask:
    lacks: Mask = grid.labels.column("cluster").codes == 0
    return lacks


def _mean_of_matches(matching: Grouping, grid: Grid, other: Grid) -> tuple[Floats, Mask]:
    """For each cell of `grid`, or 0; and whether it has any."""
    groups, other_groups, count = _match(matching, grid, other)
    totals, counts = np.zeros((2, count, grid.steps.size))
    order, offsets = sort_by_group(other_groups, count)
    if len(used := np.flatnonzero(np.diff(offsets))):
        present = other.present[order]
        totals[used] = np.add.reduceat(np.where(present, other.values[order], 0), offsets[used])
        counts[used] = np.add.reduceat(present, offsets[used], dtype=np.float64)
    return (totals / counts.clip(1))[groups], (counts > 0)[groups]


def _filters(node: Binary) -> bool:
    return node.operator in _COMPARISONS and not node.returns_bool


def _compute(node: Binary, left: Floats, right: Floats) -> Floats:
    function = _ARITHMETIC.get(node.operator) or _COMPARISONS[node.operator]
    return np.asarray(function(left, right), np.float64)


def _with_scalar(node: Binary, vector: Grid, left: Floats, right: Floats) -> Grid:
    if _filters(node):
        return replace(vector, present=vector.present & _COMPARISONS[node.operator](left, right))
    return replace(vector, labels=unnamed(vector.labels), values=_compute(node, left, right))


def _match(matching: Grouping, left: Grid, right: Grid) -> tuple[Ints, Ints, int]:
    """The match group of each row of either side, and the number of groups."""
    keys = grouping_labels(left.labels, matching)
    groups, firsts = keys.followed_by(grouping_labels(right.labels, matching)).groups()
    return groups[: keys.size], groups[keys.size :], len(firsts)


def _any_present(grid: Grid, groups: Ints, count: int) -> Mask:
    order, offsets = sort_by_group(groups, count)
    used = np.flatnonzero(np.diff(offsets))
    present = np.zeros((count, grid.steps.size), np.bool_)
    if len(used) == len(groups):
        present[groups] = grid.present
    else:
        present[used] = np.logical_or.reduceat(grid.present[order], offsets[used])
    return present


def _matched(matching: Grouping, grid: Grid, other: Grid) -> Mask:
    """The cells of `grid` for which `other` has a match."""
    groups, other_groups, count = _match(matching, grid, other)
    return _any_present(other, other_groups, count)[groups]


def _set_operation(node: Binary, left: Grid, right: Grid, budget: Budget) -> Grid:
    if node.operator == "or":
        return _union(left, right, _matched(node.matching, right, left), budget)
    matched = _matched(node.matching, left, right)
    return replace(left, present=left.present & (matched == (node.operator == "and")))


def _union(left: Grid, right: Grid, matched: Mask, budget: Budget) -> Grid:
    rest = without_empty_rows(replace(right, present=right.present & ~matched))
    labels = left.labels.followed_by(rest.labels)
    budget.admit(labels.size, left.steps.size)
    values, present = np.vstack([left.values, rest.values]), np.vstack([left.present, rest.present])
    return merge_duplicates(Grid(labels, left.steps, values, present))


def _join(node: Binary, left: Grid, right: Grid, budget: Budget) -> Grid:
    swapped = node.many == "right"
    many, one = (right, left) if swapped else (left, right)
    many_groups, one_groups, count = _match(node.matching, many, one)
    refuse_overlap(
        grouping_labels(one.labels, node.matching),
        one.present & many.present.any(axis=0),
        one_groups,
        "many-to-many matching not allowed: found duplicate series on the "
        f"{'left' if swapped else 'right'} side for the match group",
    )
    # A group may still have several rows on the "one" side, at different steps: pair with each.
    order, offsets = sort_by_group(one_groups, count)
    partners = np.diff(offsets)[many_groups]
    budget.admit(int(partners.sum()), left.steps.size, COPYING_POINT_BYTES)
    many_rows = np.repeat(np.arange(many.labels.size), partners)
    nth_partner = np.arange(len(many_rows)) - offsets_of(partners)[many_rows]
    groups = many_groups[many_rows]
    many, one = take(many, many_rows), take(one, order[offsets[groups] + nth_partner])

    left, right = (one, many) if swapped else (many, one)
    present = left.present & right.present
    if _filters(node):
        values = left.values
        present &= _COMPARISONS[node.operator](left.values, right.values)
    else:
        values = _compute(node, left.values, right.values)
    if node.many is None:
        refuse_overlap(
            grouping_labels(many.labels, node.matching),
            present,
            groups,
            "many-to-one matching must be explicit (group_left/group_right): "
            "multiple matches for labels",
        )
    joined = Grid(_joined_labels(node, many.labels, one.labels), left.steps, values, present)
    complaint = "grouping labels must ensure unique matches: multiple matches for labels"
    return merge_duplicates(without_empty_rows(joined), complaint)


def _joined_labels(node: Binary, many: LabelTable, one: LabelTable) -> LabelTable:
    labels = many if _filters(node) else many.without(IDENTITY)
    if node.many is None and node.matching.exclude:
        return labels.without(node.matching.labels)
    if node.many is None:
        return labels.only((*node.matching.labels, UNNAMED))
    for label in node.copied:
        labels = labels.with_column(label, one.column(label))
    return labels
