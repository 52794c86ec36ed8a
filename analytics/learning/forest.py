"""A random forest that answers with medians and a spread, kept as a few plain arrays.

scikit-learn grows the trees. Its own hold 70 bytes a node, and indexes that nothing checks.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesRegressor

from rackloop.analytics.learning.soundness import require, require_array
from rackloop.core.arrays import Floats
from rackloop.core.jit import kernel

Singles = NDArray[np.float32]
Shorts = NDArray[np.uint16]

_LEAVES = 1024
_NODES = 2 * _LEAVES - 1
_LEAF = 0xFFFF
_ROWS_IN_LEAF = 5
_ROWS_FOR_TREE = 8_000
_ROWS_AT_ONCE = 1024  # whose features stay in the cache from tree to tree


@dataclass(frozen=True, eq=False)
class Forest:
    """Each array has a row for each tree and a column for each node."""

    columns: Shorts  # the feature that a node asks about, or _LEAF
    children: Shorts  # for at most the threshold, and for more
    values: Singles  # the threshold; in a leaf, the median and the high quantile of its rows

    @classmethod
    def grown(
        cls, features: Singles, truth: Floats, trees: int, quantile: float, seed: int
    ) -> "Forest":
        order = np.argsort(truth, kind="stable")
        features, truth = features[order], truth[order]
        grower = ExtraTreesRegressor(
            trees,
            min_samples_leaf=_ROWS_IN_LEAF,
            max_leaf_nodes=_LEAVES,
            max_features=0.5,
            bootstrap=True,
            max_samples=min(len(truth), _ROWS_FOR_TREE),
            random_state=seed,
        )
        # Splits minimise squares, which a few large jumps would otherwise decide.
        grower.fit(features, np.arcsinh(truth / (0.2 * np.abs(truth).mean() or 1)))
        forest = cls(
            np.full((trees, _NODES), _LEAF, np.uint16),
            np.zeros((trees, _NODES, 2), np.uint16),
            np.zeros((trees, _NODES, 2), np.float32),
        )
        for number, grown in enumerate(grower.estimators_):
            tree, leaves = grown.tree_, grown.apply(features, check_input=False)
            forks = np.flatnonzero(tree.children_left > 0)
            forest.values[number] = _quantiles(leaves.astype(np.uint16), truth, [0.5, quantile])
            forest.values[number, forks, 0] = tree.threshold[forks]
            forest.columns[number, forks] = tree.feature[forks]
            forest.children[number, forks, 0] = tree.children_left[forks]
            forest.children[number, forks, 1] = tree.children_right[forks]
        return forest

    @classmethod
    def joined(cls, forests: Sequence["Forest"]) -> "Forest":
        return cls(
            np.concatenate([each.columns for each in forests]),
            np.concatenate([each.children for each in forests]),
            np.concatenate([each.values for each in forests]),
        )

    def predict(self, features: Singles) -> tuple[Floats, Floats]:
        """The median of the trees' medians, and how far above it their high quantiles lie."""
        medians, spreads = np.empty((2, len(features)))
        trees = self.columns, self.children, self.values
        scratch = np.empty((2, _ROWS_AT_ONCE), np.uint16)
        for first in range(0, len(features), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            found = np.empty((2, len(features[rows]), len(self.columns)), np.float32)
            _descend(features[rows], *trees, scratch, found)
            found[0].sort()  # vectorised, unlike the partition of np.median
            middle = found[0, :, (len(self.columns) - 1) // 2 : len(self.columns) // 2 + 1]
            medians[rows] = median = middle.mean(axis=1)
            spreads[rows] = np.maximum(found[1] - median[:, None], 0).mean(axis=1)
        return medians, spreads

    def require_sound(self, features: int) -> None:
        """Every step leads to a later node of its tree, so each descent ends."""
        require_array("trees", self.columns, np.uint16, None, _NODES)
        require_array("trees", self.children, np.uint16, *self.columns.shape, 2)
        require_array("trees", self.values, np.float32, *self.columns.shape, 2)
        forks = np.nonzero(self.columns != _LEAF)
        children = self.children[forks]
        require((self.columns[forks] < features).all(), "features in a tree")
        require(((children > forks[1][:, None]) & (children < _NODES)).all(), "children in a tree")
        require(len(self.values) and not np.isnan(self.values).any(), "leaves")


def _quantiles(leaves: Shorts, ascending: Floats, shares: list[float]) -> Floats:
    """Of the values in each leaf, in the shape (nodes, shares)."""
    grouped = ascending[np.argsort(leaves, kind="stable")]
    counts = np.bincount(leaves, minlength=_NODES)[:, None]
    places = counts.cumsum(axis=0) - counts + (counts - 1) * np.array(shares)
    return np.where(counts > 0, np.interp(places, np.arange(len(grouped)), grouped), 0)


@kernel
def _descend(
    features: Singles,
    columns: Shorts,
    children: Shorts,
    values: Singles,
    scratch: Shorts,
    found: Singles,
) -> None:
    """All rows take a step in turn, so that none waits for its own last one."""
    descending, nodes = scratch[0], scratch[1]
    for tree in range(len(columns)):
        for row in range(len(features)):
            descending[row], nodes[row] = row, 0
        left = len(features) if columns[tree, 0] != _LEAF else 0
        while left:
            count, left = left, 0
            for place in range(count):
                row = descending[place]
                node = nodes[row]
                column = columns[tree, node]
                side = np.uint8(features[row, column] > values[tree, node, 0])
                child = children[tree, node, side]
                descending[np.uint64(left)], nodes[row] = row, child
                left += columns[tree, child] != _LEAF
        for row in range(len(features)):
            found[0, row, tree] = values[tree, nodes[row], 0]
            found[1, row, tree] = values[tree, nodes[row], 1]
