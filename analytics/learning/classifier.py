"""Tells states apart, such as kinds of fault or of application, as Wintermute's classifier does."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.utils.validation import check_is_fitted

from rackloop.analytics.learning import soundness
from rackloop.analytics.learning.arguments import checked_readings, require_counts
from rackloop.analytics.learning.frames import frames_of, require_columns, sensors_of
from rackloop.analytics.learning.row_order import (
    frame_with,
    last_rows,
    rows_of,
    usual_step,
    windows,
)
from rackloop.core.arrays import Floats
from rackloop.core.errors import BadInput

_MOST_CLASSES = 100
_MOST_ROWS = 50_000
_LEAVES_BY_CLASSES = 2048  # each node holds a number for each class, and this bounds the size
_FEWEST_LEAVES = 128
_VALUES_AT_ONCE = 1 << 20
_LARGEST = 1e30  # the forest works in single precision, and adds columns up


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A random forest on six statistics of each sensor's last `window` rows.

    The classes are the values of the column `target`, which is no input, or of `y`.
    """

    def __init__(
        self,
        target: str | None = None,
        window: int = 12,
        trees: int = 40,
        random_state: int | None = 0,
    ) -> None:
        self.target = target
        self.window = window
        self.trees = trees
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """On a frame or a list of them. Rows without a class serve only as others' past."""
        require_counts(window=self.window, trees=self.trees)
        frames = frames_of(X)
        labels = self._labels(frames, y)
        inputs = [name for name in sensors_of(frames) if self.target is None or name != self.target]
        if not inputs:
            raise BadInput(f"the frame has no numeric column besides {self.target!r}")
        self.sensors_, self.step_ns_ = inputs, usual_step(frames)
        self.rows_needed_ = int(self.window)
        codes, classes = pd.factorize(labels, sort=True)
        if not 2 <= len(classes) <= _MOST_CLASSES:
            raise BadInput(f"there must be 2 to {_MOST_CLASSES} classes, not {len(classes)}")
        self.classes_ = list(classes.tolist())

        chosen = _sample(codes, np.random.default_rng(self.random_state))
        ends = np.cumsum([len(frame) for frame in frames])[:-1]
        features = []
        for frame, wanted in zip(frames, np.split(chosen, ends), strict=True):
            rows, step_ns = rows_of(frame, self.sensors_, self.step_ns_)
            grid, places = rows.regular(step_ns, self.rows_needed_)
            histories, places = windows(grid, self.rows_needed_), places[rows.ranks[wanted]]
            for some in np.array_split(places, 1 + len(places) * grid.shape[1] // 10_000):
                features.append(statistics(histories[some].swapaxes(1, 2)))
        self.forest_ = RandomForestClassifier(
            self.trees,
            max_leaf_nodes=max(_FEWEST_LEAVES, _LEAVES_BY_CLASSES // (2 + len(classes))),
            random_state=self.random_state,
        ).fit(np.concatenate(features), codes[chosen])
        return self

    def predict_proba(self, X: Any) -> pd.DataFrame:
        """A column for each class. A row without any reading has NaN."""
        check_is_fitted(self, "forest_")

        def outputs(readings: Floats, count: int) -> dict[str, Floats]:
            return {"all": self._probabilities(readings, count)}

        frame = frame_with(X, self.sensors_)
        rows, step_ns = rows_of(frame, self.sensors_, self.step_ns_)
        probabilities = rows.through(outputs, step_ns, self.rows_needed_)["all"]
        return pd.DataFrame(probabilities[rows.ranks], frame.index, self.classes_)

    def predict(self, X: Any) -> "pd.Series[Any]":
        """Each row's likeliest class, from that row and earlier ones."""
        probabilities = self.predict_proba(X)
        likeliest = probabilities.columns[probabilities.to_numpy().argmax(axis=1)]
        classes = pd.Series(likeliest, probabilities.index, name="class")
        return classes.where(probabilities.notna().to_numpy()[:, 0])

    def score(self, X: Any, y: Any = None) -> float:
        """The share of the rows with a class that get it."""
        frames = frames_of(X)
        labels = self._labels(frames, y)
        predicted = pd.concat([self.predict(frame) for frame in frames], ignore_index=True)
        return float((predicted == labels)[labels.notna()].mean())

    def outputs(self, readings: Floats, count: int) -> dict[str, Floats]:
        """`class` is the class itself if all are numbers, and otherwise its place in `classes_`."""
        probabilities = self._probabilities(readings, count)
        are_numbers = all(isinstance(each, int | float) for each in self.classes_)
        numbers = np.array(self.classes_ if are_numbers else range(len(self.classes_)), np.float64)
        highest = probabilities.max(axis=2)
        classes = np.where(np.isnan(highest), np.nan, numbers[probabilities.argmax(axis=2)])
        return {"class": classes, "probability": highest}

    def require_sound(self) -> None:
        soundness.require_inputs(self.sensors_, self.rows_needed_)
        soundness.require_forest(self.forest_, 6 * len(self.sensors_), len(self.classes_))

    def _probabilities(self, readings: Floats, count: int) -> Floats:
        readings = checked_readings(readings, count, len(self.sensors_))
        probabilities = np.full((len(readings), count, len(self.classes_)), np.nan)
        if not count:
            return probabilities
        readings = last_rows(readings, count + self.rows_needed_ - 1)
        histories = sliding_window_view(readings, self.rows_needed_, axis=1)
        units, rows = np.nonzero(np.isfinite(readings[:, -count:]).any(axis=2))
        size = max(1, _VALUES_AT_ONCE // (self.rows_needed_ * len(self.sensors_)))
        for first in range(0, len(units), size):
            some = units[first : first + size], rows[first : first + size]
            probabilities[some] = self.forest_.predict_proba(statistics(histories[some]))
        return probabilities

    def _labels(self, frames: list[pd.DataFrame], y: Any) -> "pd.Series[Any]":
        """Of the rows of one frame after those of another."""
        if y is None and self.target is None:
            raise BadInput("name the column of classes as `target`, or pass them as `y`")
        if y is None:
            for frame in frames:
                require_columns([str(self.target)], frame.columns)
            y = [frame.rename(columns=str)[str(self.target)] for frame in frames]
        elif isinstance(y, dict):
            y = list(y.values())
        several = isinstance(y, list | tuple) and len(y) and np.ndim(y[0])
        labels = pd.concat([pd.Series(each) for each in (y if several else [y])], ignore_index=True)
        if len(labels) != (rows := sum(map(len, frames))):
            raise BadInput(f"there are {rows} rows, but classes for {len(labels)}")
        return labels


def statistics(histories: Floats) -> Floats:
    """Mean, standard deviation, last less first, quartiles and latest of the readings present.

    From the shape (count, sensors, rows) to (count, 6 * sensors).
    """
    present = np.isfinite(histories)
    values = np.where(present, histories.clip(-_LARGEST, _LARGEST), np.nan)
    counts = present.sum(axis=2, keepdims=True)
    with np.errstate(invalid="ignore"):
        mean = values.sum(axis=2, where=present, keepdims=True) / counts
        spread = np.sqrt(np.square(values - mean).sum(2, where=present, keepdims=True) / counts)
    first = np.take_along_axis(values, present.argmax(axis=2, keepdims=True), 2)
    latest = np.take_along_axis(values, -1 - present[..., ::-1].argmax(axis=2, keepdims=True), 2)
    values.sort(axis=2)
    ranks = (counts - 1).clip(0) * np.array([0.25, 0.75])
    below, above = (
        np.take_along_axis(values, f(ranks).astype(int), 2) for f in (np.floor, np.ceil)
    )
    quartiles = below + (above - below) * (ranks % 1)
    columns = np.concatenate([mean, spread, latest - first, quartiles, latest], axis=2)
    return columns.reshape(len(columns), 6 * histories.shape[1])


def _sample(codes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Which rows to fit on: all that have a class, but of the common classes only so many."""
    chosen = np.zeros(len(codes), np.bool_)
    most = _MOST_ROWS if len(codes) <= _MOST_ROWS else _MOST_ROWS // (codes.max() + 1)
    for code in range(codes.max() + 1):
        chosen[random.permutation(np.flatnonzero(codes == code))[:most]] = True
    return chosen
