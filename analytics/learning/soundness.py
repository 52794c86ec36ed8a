"""Checks of what a stored estimator has learnt. Kernels and scikit-learn's trees check no index."""

from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier
from sklearn.tree._tree import TREE_LEAF, Tree

from rackloop.core.errors import Damaged

MOST_ROWS = 10_000  # that an output depends on


def require(holds: object, what: str) -> None:
    if not holds:
        raise Damaged(f"it has unsound {what}")


def require_array(what: str, array: Any, dtype: type, *shape: int | None) -> None:
    """None stands for any length."""
    require(type(array) is np.ndarray and (array.dtype, array.ndim) == (dtype, len(shape)), what)
    require(all(it in (None, found) for it, found in zip(shape, array.shape, strict=True)), what)


def require_indices(what: str, array: Any, end: int, *shape: int | None) -> None:
    require_array(what, array, np.int64, *shape)
    require(((array >= 0) & (array < end)).all(), what)


def require_numbers(what: str, *numbers: object) -> None:
    require(all(isinstance(it, float) and 0 <= it < np.inf for it in numbers), what)


def require_inputs(sensors: object, rows: object) -> None:
    require(type(sensors) is list and {type(it) for it in sensors} == {str}, "names of sensors")
    require(type(rows) is int and 1 <= rows <= MOST_ROWS, "windows")


def require_forest(forest: Any, features: int, classes: int) -> None:
    require(type(forest) is RandomForestClassifier and type(forest.estimators_) is list, "trees")
    require(forest.estimators_ and forest.n_jobs is None, "trees")
    for each in (forest, *forest.estimators_):
        sizes = each.n_features_in_, each.n_outputs_, each.n_classes_
        require(sizes == (features, 1, classes), "counts of features or classes")
    for each in forest.estimators_:
        require(type(each) is DecisionTreeClassifier and type(each.tree_) is Tree, "trees")
        _require_tree(each.tree_, features, classes)


def _require_tree(tree: Any, features: int, classes: int) -> None:
    count = tree.node_count
    require(0 < count <= tree.capacity and tree.value.shape == (count, 1, classes), "trees")
    forks = np.flatnonzero(tree.children_left != TREE_LEAF)
    require_indices("features in a tree", tree.feature[forks], features, None)
    for children in (tree.children_left[forks], tree.children_right[forks]):
        # Every step leads to a later node, so each descent ends.
        require(((children > forks) & (children < count)).all(), "children in a tree")
    require((tree.value >= 0).all() and np.allclose(tree.value.clip(0, 2).sum(2), 1), "leaves")
