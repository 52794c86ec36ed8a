"""Scores how far a unit's readings are from anything that it did while healthy."""

import math
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.base import BaseEstimator
from sklearn.model_selection import KFold
from sklearn.utils.validation import check_is_fitted

from rackloop.analytics.learning import normal_states, soundness
from rackloop.analytics.learning.arguments import checked_readings, require_counts
from rackloop.analytics.learning.frames import Outputs, Rows, frames_of, sensors_of
from rackloop.analytics.learning.normal_states import PAST_ROWS
from rackloop.analytics.learning.row_order import (
    frame_with,
    last_rows,
    named_as_in,
    rows_of,
    usual_step,
    windows,
)
from rackloop.core.arrays import Floats
from rackloop.core.errors import BadInput

# The weights of the rows in a score, oldest first, for levels, surprises and discords. A discord
# is the least noisy, so it can follow a fault's start and end closely.
_FADING = np.exp(np.arange(-11, 1)[:, None] / [3, 3, 1])
_FADING /= _FADING.sum(axis=0)
_EARLIER_ROWS = PAST_ROWS + len(_FADING) - 1
_FEWEST_ROWS = 20
_FOLDS = 4
_EPISODE_ROWS, _MOST_EPISODES = 64, 512
_RARE, _GLITCH_RANGES = 0.001, 10  # so few readings widen a range by at most this factor
_HEALTHY = 0.99  # the share of training rows that are trusted to be
_DISCORD = 0.35  # its share of a usual squared score
_LEAST_ERROR = 1e-4  # squared, so a hundredth of a range: what flawless training data count as
_LEAST_BLAME = 1e-12
_VALUES_AT_ONCE = 1 << 18


class AnomalyDetector(BaseEstimator):  # type: ignore[misc]
    """Learns from healthy rows, without labels. Usual rows score about 1, and higher is worse.

    A row's state is its readings, and by how much each differs from what the rows before it
    predict. The score is the distance from the nearest of `states` typical ones over the last few
    rows, and counts more where a sensor leaves those that it usually follows. A row is anomalous
    above `margin` times what one training row in a hundred scores.
    """

    def __init__(self, states: int = 512, margin: float = 1.5, random_state: int | None = 0):
        self.states = states
        self.margin = margin
        self.random_state = random_state

    def fit(self, X: Any, y: object = None) -> Self:
        """On a frame, or a list of them from units of one kind. A column that is empty is left."""
        require_counts(states=self.states)
        if not isinstance(self.margin, int | float) or not 0 < self.margin < math.inf:
            raise BadInput(f"margin must be a positive number, not {self.margin!r}")
        frames = frames_of(X)
        self.sensors_, self.step_ns_ = sensors_of(frames), usual_step(frames)
        self.rows_needed_ = _EARLIER_ROWS + 1
        random = np.random.default_rng(self.random_state)
        episodes = self._episodes(frames, random)
        self.centres_, self.scales_ = _ranges(episodes[:, _EARLIER_ROWS:])
        scaled = self._scaled(episodes)
        own = scaled[:, _EARLIER_ROWS - PAST_ROWS :]
        self.normal_ = normal_states.learn(own, self.states, random)

        # What is usual is measured on a stretch of time, or on units, that the model has not seen.
        errors = []
        for seen, unseen in KFold(_FOLDS).split(own):
            model = normal_states.learn(own[seen], self.states, random)
            errors.append(normal_states.errors(scaled[unseen], *model))
        self._calibrate(np.concatenate(errors))
        return self

    def score(self, X: Any, y: object = None) -> "pd.Series[float]":
        """From each row and earlier ones. A row without any reading keeps the score before it."""
        frame, rows, outputs = self._through(X, self.outputs)
        scores = pd.Series(outputs["score"]).ffill().fillna(1.0).to_numpy()
        return pd.Series(scores[rows.ranks], frame.index, name="score")

    def predict(self, X: Any) -> "pd.Series[bool]":
        """Whether each row's score is above `threshold_`."""
        return (self.score(X) > self.threshold_).rename("anomalous")

    def contributions(self, X: Any) -> pd.DataFrame:
        """Each sensor's part of each row's squared score; NaN where the sensor has no reading."""

        def parts(readings: Floats, count: int) -> dict[str, Floats]:
            return {"parts": self._explained(readings, count)[1]}

        frame, rows, outputs = self._through(X, parts)
        columns = named_as_in(frame, self.sensors_)
        return pd.DataFrame(outputs["parts"][rows.ranks], frame.index, columns)

    def explain(self, X: Any, top: int = 3) -> pd.DataFrame:
        """The names of the sensors most at fault in each row, in the columns 1, 2 and so on."""
        require_counts(top=top)
        parts = self.contributions(X)
        order = np.argsort(-parts.to_numpy(), axis=1, kind="stable")[:, :top]
        names = parts.columns.to_numpy(object)[order]
        names[np.take_along_axis(parts.isna().to_numpy(), order, axis=1)] = None
        return pd.DataFrame(names, parts.index, range(1, order.shape[1] + 1))

    def outputs(self, readings: Floats, count: int) -> dict[str, Floats]:
        scores, parts = self._explained(readings, count)
        worst = np.where(np.isnan(parts), -1, parts).argmax(axis=2)
        unknown = scores * 0
        return {
            "score": scores,
            "anomalous": (scores > self.threshold_) + unknown,
            "sensor": worst + unknown,
        }

    def require_sound(self) -> None:
        soundness.require_inputs(self.sensors_, self.rows_needed_)
        soundness.require(self.rows_needed_ == _EARLIER_ROWS + 1, "windows")
        soundness.require_numbers("threshold", self.threshold_)
        sensors, (predictor, typical, couplings) = len(self.sensors_), self.normal_
        for each in (self.centres_, self.scales_):
            soundness.require_array("ranges", each, np.float64, sensors)
        for each, shape in (
            (predictor, (len(normal_states.SPANS) * sensors + 1, sensors)),
            (typical, (None, 2 * sensors)),
            (couplings, (sensors, sensors)),
            (self.usual_, (3, sensors)),
            (self.weights_, (3, sensors)),
        ):
            soundness.require_array("states", each, np.float64, *shape)
            soundness.require(np.isfinite(each).all(), "states")

    def _through(self, X: Any, outputs: Outputs) -> tuple[pd.DataFrame, Rows, dict[str, Floats]]:
        check_is_fitted(self, "threshold_")
        frame = frame_with(X, self.sensors_)
        rows, step_ns = rows_of(frame, self.sensors_, self.step_ns_)
        return frame, rows, rows.through(outputs, step_ns, self.rows_needed_)

    def _explained(self, readings: Floats, count: int) -> tuple[Floats, Floats]:
        """The scores, and each sensor's part of their squares."""
        readings = checked_readings(readings, count, len(self.sensors_))
        readings = last_rows(readings, count + _EARLIER_ROWS)
        units, _, sensors = readings.shape
        scores, parts = np.empty((units, count)), np.empty((units, count, sensors))
        rows_at_once = max(4 * _EARLIER_ROWS, _VALUES_AT_ONCE // sensors)
        units_at_once = max(1, rows_at_once // readings.shape[1])
        for unit in range(0, units, units_at_once):
            for row in range(0, count, rows_at_once):
                some = np.s_[unit : unit + units_at_once, row : row + rows_at_once]
                scaled = self._scaled(readings[some[0], row : some[1].stop + _EARLIER_ROWS])
                errors = normal_states.errors(scaled, *self.normal_)
                scores[some], parts[some] = self._smoothed(errors)
        return scores, parts

    def _smoothed(self, errors: Floats) -> tuple[Floats, Floats]:
        """As `_explained`. A missing reading counts as a usual one."""
        unknown = np.isnan(errors)
        recent = sliding_window_view(np.where(unknown, self.usual_, errors), len(_FADING), axis=1)
        faded = np.einsum("urksw,wk->urks", recent, _FADING) * self.weights_
        levels, surprises, discords = np.moveaxis(faded, 2, 0)
        missing = unknown[:, len(_FADING) - 1 :, 0]
        squares = np.where(missing.all(axis=2), np.nan, faded.sum(axis=(2, 3)))
        # A faulty sensor spoils the prediction of others, so blame takes an odd level as well.
        blame = np.sqrt(surprises * (levels + discords)) + _LEAST_BLAME
        blame[missing] = np.nan
        shares = blame / np.nansum(blame, axis=2, keepdims=True)
        return np.sqrt(squares), shares * squares[..., None]

    def _calibrate(self, errors: Floats) -> None:
        known = ~np.isnan(errors)
        usual = np.minimum(errors, 1).sum((0, 1), where=known) / known.sum((0, 1)).clip(1)
        # Noisy sensors weigh less, but quiet ones at most twice the average: they drift.
        self.usual_, self.weights_ = usual, np.empty_like(usual)
        for kinds, share in ((slice(2), 1 - _DISCORD), (slice(2, 3), _DISCORD)):
            weights = 1 / (usual[kinds] + max(usual[kinds].mean(), _LEAST_ERROR))
            total = (np.maximum(usual[kinds], _LEAST_ERROR) * weights).sum()
            self.weights_[kinds] = weights * share / total
        scores, _ = self._smoothed(errors)
        self.threshold_ = self.margin * max(1.0, float(np.nanquantile(scores, _HEALTHY)))

    def _scaled(self, readings: Floats) -> Floats:
        """Logarithmic far outside the range, so that one wild reading is soon forgotten."""
        with np.errstate(over="ignore"):
            scaled = (readings - self.centres_) / self.scales_
        scaled[np.isinf(readings)] = np.nan
        return np.arcsinh(scaled.clip(-1e300, 1e300, out=scaled), out=scaled)

    def _episodes(self, frames: list[pd.DataFrame], random: np.random.Generator) -> Floats:
        """Runs of rows as units, each after the earlier rows that its scores need."""
        grids = []
        for frame in frames:
            rows, step_ns = rows_of(frame, self.sensors_, self.step_ns_)
            grids.append(rows.regular(step_ns, _EARLIER_ROWS)[0])
        total = sum(int((~np.isnan(grid)).any(axis=1).sum()) for grid in grids)
        if total < _FEWEST_ROWS:
            raise BadInput(f"fitting takes at least {_FEWEST_ROWS} rows with readings, not {total}")
        length = min(_EPISODE_ROWS, total // (2 * _FOLDS))
        episodes = [
            episode
            for grid in grids
            for episode in windows(grid, _EARLIER_ROWS + length)[(len(grid) - 1) % length :: length]
            if not np.isnan(episode[_EARLIER_ROWS:]).all()
        ]
        chosen = np.sort(random.permutation(len(episodes))[:_MOST_EPISODES])
        return np.array([episodes[number] for number in chosen])


def _ranges(readings: Floats) -> tuple[Floats, Floats]:
    """Each sensor's median and range; NaN for one without readings, which is then never read.

    A range suits bursty sensors better than a standard deviation, of which every burst is many.
    """
    centres, scales = np.full((2, readings.shape[2]), np.nan)
    for sensor, column in enumerate(readings.reshape(-1, readings.shape[2]).T):
        if not len(values := np.sort(column[~np.isnan(column)])):
            continue
        centres[sensor] = centre = values[len(values) // 2]
        rare = min(math.ceil(_RARE * len(values)), (len(values) - 1) // 2)
        whole, inner = values[-1] - values[0], values[-1 - rare] - values[rare]
        # Rounding noise is no range, and a change in a constant is judged by the constant's size.
        whole, inner = (span * (span > 1e-12 * abs(centre)) for span in (whole, inner))
        usual = inner or abs(centre) / 4
        scales[sensor] = min(whole, _GLITCH_RANGES * usual) or whole or usual or 1.0
    return centres, scales
