from dataclasses import replace
from itertools import pairwise, takewhile

import numpy as np
import pandas as pd
import pytest

from rackloop.analytics.learning import horizons
from rackloop.analytics.learning.forest import Forest
from rackloop.analytics.learning.movements import movements, windows_for
from rackloop.core.errors import Damaged


def seen(history, window):
    """The age and the value of each reading in the last rows, the newest first."""
    return [(age, value) for age, value in enumerate(history[::-1][:window]) if value == value]


def naive_target(history, windows):
    if not (known := seen(history, windows[-1])):
        return [0] * (5 + 5 * len(windows))
    age, latest = known[0]
    steady = list(takewhile(lambda each: each[1] == latest, known))
    features = [latest, age, known[:2][-1][1] - latest, steady[-1][0], known[-1][0]]
    for window in windows:
        values = [value - latest for _, value in seen(history, window)] or [0]
        steps = [abs(a - b) for a, b in pairwise(values)] or [0]
        features += [max(values), min(values), np.mean(values), values[-1], np.mean(steps)]
    return features


def naive_companion(history, windows):
    latest = (seen(history, windows[-1]) or [(0, 0)])[0][1]
    short, lagged, whole = (
        [value - latest for _, value in seen(history, window)] or [0]
        for window in (windows[1], windows[3] + 1, windows[-1])
    )
    return [np.mean(short), lagged[-1], np.mean(whole), max(whole)], latest


def test_movements_equal_the_naive_ones():
    rng, windows = np.random.default_rng(0), windows_for(12)
    readings = rng.integers(-1, 2, (2, 110, 3)).cumsum(axis=1) + 50.0
    readings[rng.random(readings.shape) < 0.25] = np.nan
    readings[1, 20:80] = np.nan
    latest, features = movements(readings, 110, 1, np.array([0, 2]), windows)
    for unit, row in np.ndindex(latest.shape):
        first, target, last = readings[unit, : row + 1].T.tolist()
        (one, one_level), (other, other_level) = (
            naive_companion(c, windows) for c in (first, last)
        )
        expected = [*naive_target(target, windows), *one, *other, one_level, other_level]
        np.testing.assert_allclose(features[unit, row], expected, atol=1e-5)
        np.testing.assert_equal(latest[unit, row], expected[0] or np.nan)


@pytest.fixture(scope="module")
def grown():
    rng = np.random.default_rng(1)
    features = rng.normal(size=(1500, 3)).astype(np.float32)
    truth = 10 * (features[:, 0] > 0) + rng.exponential(size=1500)
    return Forest.grown(features, truth, 4, 0.9, seed=0), features, truth


def naive_leaf(forest, tree, row):
    node = 0
    while forest.children[tree, node].any():
        at_most = row[forest.columns[tree, node]] <= forest.values[tree, node, 0]
        node = forest.children[tree, node, 0 if at_most else 1]
    return node


def test_a_forest_answers_with_the_quantiles_of_its_leaves(grown):
    forest, features, truth = grown
    found = np.empty((4, len(features), 2))
    for tree in range(4):
        leaves = np.array([naive_leaf(forest, tree, row) for row in features])
        for leaf in set(leaves):
            found[tree, leaves == leaf] = np.quantile(truth[leaves == leaf], [0.5, 0.9])
    medians = np.median(found[..., 0], axis=0)
    spreads = np.maximum(found[..., 1] - medians, 0).mean(axis=0)
    np.testing.assert_allclose(forest.predict(features), (medians, spreads), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "value"), [("children", 0), ("children", 60_000), ("columns", 3), ("values", None)]
)
def test_a_damaged_forest_is_refused(grown, name, value):
    forest, features, _ = grown
    whole = getattr(forest, name)
    damaged = whole[:, :5] if value is None else np.full_like(whole, value)
    forest.require_sound(features.shape[1])
    with pytest.raises(Damaged, match="unsound"):
        replace(forest, **{name: damaged}).require_sound(features.shape[1])


@pytest.mark.parametrize("statistic", ["max", "mean"])
def test_what_came_and_the_naive_guesses_equal_plain_loops(statistic):
    rng, horizon = np.random.default_rng(2), pd.Timedelta("30s")
    target = pd.Series(rng.normal(size=80), pd.date_range("2025-03-01", periods=80, freq="5s"))
    target = target.mask(rng.random(80) < 0.3).drop(target.index[30:40])
    actual = horizons.actual(target, "30s", statistic)
    guesses = horizons.baselines(target, "30s", statistic)
    times, recent = target.index, []
    for now in times:
        later = target[(times > now) & (times <= now + horizon)]
        is_known = now + horizon <= times[-1] and later.count() >= 3
        np.testing.assert_allclose(actual[now], later.agg(statistic) if is_known else np.nan)
        recent.append(target[(times > now - horizon) & (times <= now)].agg(statistic))
    np.testing.assert_allclose(guesses[f"recent {statistic}"], pd.Series(recent).ffill())
    np.testing.assert_array_equal(guesses["last value"], target.ffill())
