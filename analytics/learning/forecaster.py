"""Forecasts of a sensor's maximum or mean over the time ahead."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from rackloop.analytics.learning import horizons, soundness
from rackloop.analytics.learning.arguments import checked_readings, require_counts
from rackloop.analytics.learning.forest import Forest, Singles
from rackloop.analytics.learning.frames import (
    Frames,
    Rows,
    duration_ns,
    frame_of,
    frames_of,
    outputs_of,
    require_columns,
    sensors_of,
    step_of,
)
from rackloop.analytics.learning.movements import movements, windows_for
from rackloop.analytics.learning.signatures import CSTransformer
from rackloop.core.arrays import Floats, Ints, Mask
from rackloop.core.clock import SECOND
from rackloop.core.errors import BadInput

_FOLDS = 5
_MOST_ROWS = 100_000
_MOST_COMPANIONS = 16
_BLOCKS = 8
_TRIAL_TREES = 25
_SHORTENED_SHARE = 1 / 3


class Forecaster(BaseEstimator):  # type: ignore[misc]
    """Predicts the maximum or mean of `target` after each row, up to `horizon` later.

    A forest learns the change from the latest reading, out of CS signatures and the recent
    movements of the target and of the sensors that foretell it best. The upper bound holds with
    the probability `coverage`. A scikit-learn `regressor` may take over the forecast itself.
    """

    def __init__(
        self,
        target: str,
        horizon: Any = "60s",
        *,
        statistic: str = "max",
        coverage: float = 0.95,
        trees: int = 100,
        regressor: Any = None,
        random_state: int | None = 0,
    ) -> None:
        self.target = target
        self.horizon = horizon
        self.statistic = statistic
        self.coverage = coverage
        self.trees = trees
        self.regressor = regressor
        self.random_state = random_state

    def fit(self, frames: Frames, y: object = None) -> Self:
        """Learn from one frame or several. Each is the history of one component."""
        self._check_settings()
        frames = frames_of(frames)
        self.sensors_, self.step_ns_ = sensors_of(frames), step_of(frames)
        if any(len(frame) >= 2 * frame.index.nunique() for frame in frames):
            raise BadInput("most rows share their time; give a list with a frame for each node")
        require_columns([str(self.target)], self.sensors_)
        self.column_ = self.sensors_.index(str(self.target))
        self.horizon_ns_ = duration_ns(self.horizon, "horizon")
        horizon_rows = horizons.steps_within(self.horizon_ns_, self.step_ns_)
        if not horizon_rows:
            raise BadInput(
                f"the horizon {self.horizon!r} ends before the next row: "
                f"rows are {self.step_ns_ / SECOND:g}s apart"
            )
        self.windows_ = windows_for(horizon_rows)
        self.rows_needed_ = int(self.windows_[-1])
        self.signer_ = CSTransformer(_BLOCKS, int(self.windows_[3])).fit(frames)
        histories = [Rows.of(frame, self.sensors_) for frame in frames]
        truths = [self._ahead(rows) for rows in histories]
        self.companions_ = _companions(histories, truths, self.column_, int(self.windows_[3]))
        self._learn(*self._examples(histories, truths))
        return self

    def predict(self, frame: pd.DataFrame) -> pd.Series:
        """A forecast for each row, from that row and earlier ones."""
        return self.forecast(frame)["forecast"]

    def predict_upper(self, frame: pd.DataFrame) -> pd.Series:
        """What the target will stay at or below, with the probability `coverage`."""
        return self.forecast(frame)["upper"]

    def forecast(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Both of them, as the columns `forecast` and `upper`.

        Where the target has no reading as far back as the features reach, they are the median
        and the bound of all that was seen in fitting.
        """
        check_is_fitted(self)
        return outputs_of(self, frame).fillna(self.usual_)

    def actual(self, frame: pd.DataFrame) -> pd.Series:
        """What `predict` aims at; NaN where the frame does not tell."""
        return horizons.actual(self._target_of(frame), self.horizon, self.statistic)

    def baselines(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The naive forecasts, one a column."""
        return horizons.baselines(self._target_of(frame), self.horizon, self.statistic)

    def score(self, frames: Frames, y: object = None) -> float:
        """Minus the mean absolute error, since scikit-learn takes more to be better."""
        errors = [self.predict(each) - self.actual(each) for each in frames_of(frames)]
        return -float(pd.concat(errors).abs().mean())

    def outputs(self, readings: Floats, count: int) -> dict[str, Floats]:
        described = self._described(readings, count)
        latest, features = described["latest"], described["features"]
        features = features.reshape(latest.size, features.shape[2])
        change, spread = self.forest_.predict(features)
        if self.regressor_ is not None and len(features):
            change = self.regressor_.predict(features)
        forecast = latest + change.reshape(latest.shape)
        margin = self.stretch_ * (spread + self.least_spread_)
        return {"forecast": forecast, "upper": forecast + margin.reshape(latest.shape)}

    def require_sound(self) -> None:
        soundness.require_inputs(self.sensors_, self.rows_needed_)
        soundness.require(self.regressor_ is None, "regressor")  # no [[model]] table gives one
        soundness.require(type(self.signer_) is CSTransformer, "signatures")
        self.signer_.require_sound()
        sensors = len(self.sensors_)
        soundness.require(type(self.column_) is int and 0 <= self.column_ < sensors, "target")
        soundness.require_indices("companions", self.companions_, sensors, None)
        soundness.require_indices("windows", self.windows_, self.rows_needed_ + 1, 6)
        soundness.require_numbers("spreads", self.stretch_, self.least_spread_)
        soundness.require(type(self.forest_) is Forest, "trees")
        features = self._described(np.empty((0, 0, sensors)), 0)["features"]
        self.forest_.require_sound(features.shape[2])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "forest_")

    def _check_settings(self) -> None:
        horizons.require_statistic(self.statistic)
        require_counts(trees=self.trees)
        if not isinstance(self.coverage, numbers.Real) or not 0.5 <= float(self.coverage) < 1:
            raise BadInput(f"coverage must be at least 0.5 and below 1, not {self.coverage!r}")

    def _target_of(self, frame: pd.DataFrame) -> pd.Series:
        frame = frame_of(frame).rename(columns=str)
        require_columns([str(self.target)], frame.columns)
        return frame[str(self.target)]

    def _ahead(self, rows: Rows) -> Floats:
        values = rows.values[:, self.column_]
        return horizons.ahead(
            rows.times_ns, values, self.horizon_ns_, self.step_ns_, self.statistic
        )

    def _described(self, readings: Floats, count: int) -> dict[str, Any]:
        """The features, in fitting as in operation, and the target's latest reading."""
        readings = checked_readings(readings, count, len(self.sensors_))
        latest, moved = movements(readings, count, self.column_, self.companions_, self.windows_)
        levels, trends = np.split(self.signer_.signatures(readings, count), 2, axis=2)
        features = np.concatenate([trends, moved, levels], axis=2, dtype=np.float32)
        return {"latest": latest, "features": np.nan_to_num(features, copy=False)}

    def _examples(
        self, histories: Sequence[Rows], truths: Sequence[Floats]
    ) -> tuple[Singles, Floats, Floats]:
        """In the order of time: features, the latest readings, and what came of them."""
        share = _MOST_ROWS / max(1, sum(np.count_nonzero(~np.isnan(each)) for each in truths))
        draws, parts = np.random.default_rng(0), []
        for rows, truth in zip(histories, truths, strict=True):
            described = rows.through(self._described, self.step_ns_, self.rows_needed_)
            features, latest = described["features"], described["latest"]
            kept = ~np.isnan(truth - latest) & (draws.random(len(truth)) < share)
            self._shorten_some(rows, features, kept, draws)
            parts.append((rows.times_ns[kept], features[kept], latest[kept], truth[kept]))
        times_ns, features, latest, truth = map(np.concatenate, zip(*parts, strict=True))
        if len(truth) < 2 * _FOLDS:
            raise BadInput(
                f"only {len(truth)} rows are followed by {self.horizon_ns_ / SECOND:g}s of "
                f"readings of {self.target!r}, and at least {2 * _FOLDS} are needed"
            )
        order = np.argsort(times_ns, kind="stable")
        return features[order].astype(np.float32, copy=False), latest[order], truth[order]

    def _shorten_some(
        self, rows: Rows, features: Floats, kept: Mask, draws: np.random.Generator
    ) -> None:
        """Or a short history would always mean what the frames begin with, such as a job."""
        drawn = draws.random(len(kept)) < _SHORTENED_SHARE
        if len(chosen := np.flatnonzero(kept & drawn & ~np.isnan(rows.values[:, self.column_]))):
            lengths = 1 + (self.rows_needed_ * draws.random(len(chosen)) ** 2).astype(np.int64)
            shortened = rows.each_alone(self._described, self.step_ns_, chosen, lengths)
            features[chosen] = shortened["features"]

    def _learn(self, features: Singles, latest: Floats, truth: Floats) -> None:
        change, coverage = truth - latest, float(self.coverage)
        seed = check_random_state(self.random_state).randint(2**31 - _FOLDS)

        def error(width: int) -> float:
            guesses = _held_out(features[:, :width], change, _TRIAL_TREES, coverage, seed)[1]
            return float(np.abs(guesses - change).mean())

        # Levels let a forest tell its few jobs and nodes apart, so they must earn their place.
        width = features.shape[1]
        relative = width - len(self.companions_) - len(self.signer_.edges_)
        self.uses_levels_ = error(width) < 0.97 * error(relative)
        chosen = features[:, : width if self.uses_levels_ else relative]
        forest, guesses, spreads = _held_out(chosen, change, int(self.trees), coverage, seed)
        self.regressor_ = None
        if self.regressor is not None:
            guesses = cross_val_predict(self.regressor, features, change, cv=KFold(_FOLDS))
            self.regressor_ = clone(self.regressor).fit(features, change)
        self.least_spread_ = 0.1 * float(spreads.mean() or np.abs(change).mean()) or 1.0
        misses = (change - guesses) / (spreads + self.least_spread_)
        self.stretch_ = _stretch(misses, coverage)
        median, bound = np.quantile(truth, [0.5, coverage]).tolist()
        self.usual_ = {"forecast": median, "upper": bound}
        self.forest_ = forest


def _held_out(
    features: Singles, change: Floats, trees: int, coverage: float, seed: int
) -> tuple[Forest, Floats, Floats]:
    """A forest, and its answer for each row from the trees that never saw that fifth of the time.

    Rows of one time go together, since the nodes of one job would give each other away.
    """
    forests, guesses, spreads = [], np.empty_like(change), np.empty_like(change)
    for fold, (seen, unseen) in enumerate(KFold(_FOLDS).split(change)):
        share = math.ceil(trees / _FOLDS)
        forests.append(Forest.grown(features[seen], change[seen], share, coverage, seed + fold))
        guesses[unseen], spreads[unseen] = forests[-1].predict(features[unseen])
    return Forest.joined(forests), guesses, spreads


def _stretch(misses: Floats, coverage: float) -> float:
    """What the spreads are multiplied by: a little more than a typical fifth of the time needs.

    The worst fifth often holds the only case of something, which most trees do know.
    """
    fifths = np.array_split(misses, _FOLDS)
    needed = np.sort([np.quantile(each, coverage, method="higher") for each in fifths])
    return max(0.0, float(needed[_FOLDS // 2 : -1].mean()))


def _companions(histories: Sequence[Rows], truths: Sequence[Floats], target: int, lag: int) -> Ints:
    """The other sensors whose last change says most about the target's next."""
    thinning = 1 + sum(map(len, truths)) // _MOST_ROWS
    before, after = [], []
    for rows, truth in zip(histories, truths, strict=True):
        now = np.arange(0, len(truth), thinning)
        before.append(rows.values[now] - rows.values[np.maximum(now - lag, 0)])
        after.append(truth[now] - rows.values[now, target])
    moved, coming = np.nan_to_num(np.concatenate(before)), np.nan_to_num(np.concatenate(after))
    with np.errstate(all="ignore"):
        merit = np.abs((coming - coming.mean()) @ moved) / moved.std(axis=0)
    merit[target] = np.nan
    useful = np.flatnonzero(np.isfinite(merit))
    return np.sort(useful[np.argsort(-merit[useful], kind="stable")[:_MOST_COMPANIONS]])
