"""Correlation-wise Smoothing (Netti et al. 2021), as its authors' Python code defines it."""

import math
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from rackloop.analytics.learning import soundness
from rackloop.analytics.learning.arguments import checked_readings, require_counts
from rackloop.analytics.learning.frames import (
    Rows,
    frame_of,
    frames_of,
    require_columns,
    sensors_of,
)
from rackloop.analytics.learning.heat_maps import heat_map
from rackloop.analytics.learning.row_order import usual_step
from rackloop.core.arrays import Floats, Ints
from rackloop.core.errors import BadInput
from rackloop.core.jit import inlined, kernel

_RANGE_MARGIN = 1e-4  # keeps a constant sensor from dividing by zero


class CSTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Sums up many sensors in `blocks` levels (real) and as many trends (imaginary).

    Sensors are scaled to 0..1 and ordered so that neighbours are correlated, and a block is the
    mean of some neighbours. `window` counts rows. Missing readings are left out of the means.
    """

    def __init__(self, blocks: int = 20, window: int = 60) -> None:
        self.blocks = blocks
        self.window = window

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the order and the ranges from a frame, an array or a list of either."""
        require_counts(blocks=self.blocks, window=self.window)
        frames = frames_of(X)
        self.sensors_ = sensors_of(frames)
        values = np.concatenate([Rows.of(each, self.sensors_, False).values for each in frames])
        self.step_ns_ = usual_step(frames)
        self.rows_needed_ = int(self.window) + 1
        self.n_features_in_ = len(self.sensors_)
        self.minimum_, self.maximum_ = np.fmin.reduce(values), np.fmax.reduce(values)
        self.order_ = _order(_correlations(values, self.maximum_ > self.minimum_) + 1)
        self.edges_ = _edges(len(self.sensors_), int(self.blocks))
        ordered = [self.sensors_[column] for column in self.order_]
        self.blocks_ = [ordered[first:end] for first, end in self.edges_]
        return self

    def transform(self, X: Any) -> Any:
        """A signature for each row: a frame on the same index, or an array for an array."""
        check_is_fitted(self)
        frame, named = frame_of(X), isinstance(X, pd.DataFrame | pd.Series)
        by_position = not named or self.sensors_ == [str(n) for n in range(len(self.sensors_))]
        if by_position and frame.shape[1] == len(self.sensors_):
            frame = frame.set_axis(self.sensors_, axis=1)
        elif not named:
            raise BadInput(f"expected {len(self.sensors_)} columns, not {frame.shape[1]}")
        require_columns(self.sensors_, frame.columns)
        rows = Rows.of(frame, self.sensors_, timed=False)
        signatures = self.signatures(rows.values[None], len(frame))[0, rows.ranks]
        if not named:
            return signatures
        return pd.DataFrame(signatures, frame.index, self.get_feature_names_out())

    def heatmap(self, X: Any) -> Any:
        """The signatures of a frame as a plotly figure, which a notebook shows."""
        return heat_map(frame_of(self.transform(X)), self.blocks_)

    def get_feature_names_out(self, input_features: object = None) -> NDArray[np.object_]:
        check_is_fitted(self)
        blocks = range(len(self.edges_))
        return np.array([f"{part}_{k}" for part in ("real", "imaginary") for k in blocks], object)

    def outputs(self, readings: Floats, count: int) -> dict[str, Floats]:
        columns = np.moveaxis(self.signatures(readings, count), 2, 0)
        return dict(zip(self.get_feature_names_out(), columns, strict=True))

    def require_sound(self) -> None:
        soundness.require_inputs(self.sensors_, self.rows_needed_)
        sensors = len(self.sensors_)
        for each in (self.minimum_, self.maximum_):
            soundness.require_array("ranges", each, np.float64, sensors)
        soundness.require_indices("order of sensors", self.order_, sensors, sensors)
        soundness.require_indices("blocks", self.edges_, sensors + 1, None, 2)

    def signatures(self, readings: Floats, count: int) -> Floats:
        """As `outputs`, in one array of the shape (units, count, 2 * blocks)."""
        readings = checked_readings(readings, count, len(self.sensors_))
        signatures = np.empty((len(readings), count, 2 * len(self.edges_)))
        scales = 1 / (self.maximum_ - self.minimum_ + _RANGE_MARGIN)
        _sign(
            readings,
            self.rows_needed_ - 1,
            self.minimum_,
            scales,
            self.order_,
            self.edges_,
            np.empty((2, len(scales))),
            signatures,
        )
        return signatures


def _correlations(values: Floats, varies: NDArray[np.bool_]) -> Floats:
    """Pearson's, over the rows where both sensors have a reading; 0 where it is undefined."""
    if len(values) < 2 or np.isnan(values).any():
        pearson = pd.DataFrame(values).corr().to_numpy()
    else:
        with np.errstate(all="ignore"):
            pearson = np.atleast_2d(np.corrcoef(values.T))
    return np.where(np.outer(varies, varies), np.nan_to_num(pearson), 0.0)


def _order(similarity: Floats) -> Ints:
    overall = similarity.mean(axis=1)
    order = [int(overall.argmax())]
    while len(order) < len(overall):
        merit = similarity[order[-1]] * overall
        merit[order] = -np.inf
        order.append(int(merit.argmax()))
    return np.array(order)


def _edges(sensors: int, blocks: int) -> Ints:
    """Each block's first place in the order, and the one after its last."""
    blocks = min(blocks, sensors)
    width = sensors / blocks  # rounded first, as in the reference, which moves some edges
    return np.array(
        [(math.floor(k * width), min(math.ceil((k + 1) * width), sensors)) for k in range(blocks)]
    )


@inlined
def _scaled(value: float, minimum: float, scale: float) -> float:
    """NaN stays."""
    scaled = (value - minimum) * scale
    scaled = 0.0 if scaled < 0.0 else scaled
    return 1.0 if scaled > 1.0 else scaled


@kernel
def _sign(
    readings: Floats,
    window: int,
    minimum: Floats,
    scales: Floats,
    order: Ints,
    edges: Ints,
    scratch: Floats,
    signatures: Floats,
) -> None:
    units, rows, sensors = readings.shape
    count, blocks = signatures.shape[1], len(edges)
    levels, trends = scratch[0], scratch[1]
    for unit in range(units):
        for output in range(count):
            now = rows - count + output
            levels[:] = 0.0
            trends[:] = 0.0  # counts the readings at first
            for row in range(max(now - window + 1, 0), now + 1):
                values = readings[unit, row]
                for sensor in range(sensors):
                    scaled = _scaled(values[sensor], minimum[sensor], scales[sensor])
                    levels[sensor] += scaled if scaled == scaled else 0.0
                    trends[sensor] += 1.0 if scaled == scaled else 0.0
            for sensor in range(sensors):
                levels[sensor] /= trends[sensor]
                first, last = max(now - window, 0), now
                while first < last and np.isnan(readings[unit, first, sensor]):
                    first += 1
                while first < last and np.isnan(readings[unit, last, sensor]):
                    last -= 1
                start = _scaled(readings[unit, first, sensor], minimum[sensor], scales[sensor])
                end = _scaled(readings[unit, last, sensor], minimum[sensor], scales[sensor])
                trends[sensor] = (end - start) / window
            for block in range(blocks):
                level, trend, present = 0.0, 0.0, 0.0
                for place in range(edges[block, 0], edges[block, 1]):
                    if not np.isnan(levels[order[place]]):
                        level += levels[order[place]]
                        trend += trends[order[place]]
                        present += 1.0
                signatures[unit, output, block] = level / present
                signatures[unit, output, blocks + block] = trend / present
