"""The compiled functions against their naive twins, on resets, gaps, NaN and infinities."""

import json
import math
import random
from decimal import Decimal

import numpy as np
import pytest

from rackloop.core.clock import EARLIEST, LATEST, SECOND
from rackloop.core.grid import Steps
from rackloop.storage.config import StoreConfig
from rackloop.storage.promql import point_text, selecting, windows
from rackloop.storage.promql.engine import Engine
from rackloop.storage.promql.windows import Points
from rackloop.storage.store import Store
from tests.promql import naive
from tests.promql.script import STALE, rows_of
from tests.promql.series import START, write

BOUNDS = ["0.5", "1", "4", "+Inf"]


def make_series():
    """Counters that reset, gauges with ties, and gauges with odd values; some sampled together."""
    draw = random.Random(1)
    series = {}
    for number in range(12):
        times = range(0, 400, 10) if number < 4 else sorted(draw.sample(range(400), 3 * number))
        level, values = 0.0, {}
        for time in times:
            if number % 3 == 0:
                level = draw.random() if draw.random() < 0.1 else level + draw.random() * 100
            else:
                level = float(draw.randrange(-3, 4))
            odd = number % 3 == 2 and draw.random() < 0.2
            values[time] = draw.choice([math.nan, math.inf, -math.inf, STALE]) if odd else level
        series[f'x{{group="{min(number // 4, number % 5)}",n="{number:02}"}}'] = values
    return series


def make_buckets():
    draw = random.Random(2)
    return {
        bound: {time: float(draw.randrange(9)) for time in range(100) if draw.random() < 0.8}
        for bound in BOUNDS
    }


SERIES, BUCKETS = make_series(), make_buckets()


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with Store.open(StoreConfig(data=tmp_path_factory.mktemp("store"))) as store:
        write(store, SERIES | {f'h{{le="{bound}"}}': BUCKETS[bound] for bound in BOUNDS})
        yield Engine(store)


@pytest.fixture(params=["whole", "in pieces"], autouse=True)
def slicing(request, monkeypatch):
    if request.param == "in pieces":
        monkeypatch.setattr(windows, "SLICE_SAMPLES", 200)
        monkeypatch.setattr(windows, "_VISITS_BETWEEN_CHECKS", 200)
        monkeypatch.setattr(point_text, "_BATCH", 7)


def evaluate(engine, query, times, **options):
    steps = Steps((START + times.start) * SECOND, times.step * SECOND, len(times))
    return rows_of(engine.grid(query, steps, **options))


def assert_rows(got, expected):
    expected = {name: row for name, row in expected.items() if row != [None] * len(row)}
    assert set(got) == set(expected)
    for name, row in got.items():
        assert [value is None for value in row] == [value is None for value in expected[name]], name
        values, wanted = np.array(row, float), np.array(expected[name], float)
        np.testing.assert_allclose(values, wanted, rtol=1e-9, atol=1e-9, err_msg=name)


def latest(values, time):
    recent = [value for then, value in values.items() if time - 25 < then <= time]
    return recent[-1] if recent and recent[-1] is not STALE else None


def members_by_group(times):
    """For each group and step, the values of its members by name."""
    groups = {}
    for name, values in SERIES.items():
        steps = groups.setdefault(f"{name[1:11]}}}", [{} for _ in times])
        for members, time in zip(steps, times, strict=True):
            if (value := latest(values, time)) is not None:
                members[name] = value
    return groups


@pytest.mark.parametrize(("width", "step"), [(35, 7), (20, 50), (300, 20)])
@pytest.mark.parametrize("function", sorted({*windows.FUNCTIONS} - {"integral_over_time"}))
def test_window_function(engine, function, width, step):
    arguments = {"quantile_over_time": "0.3, {}", "predict_linear": "{}, 60"}.get(function, "{}")
    times = range(-20, 450, step)
    expected = {}
    for name, values in SERIES.items():
        samples = [(time, value) for time, value in values.items() if value is not STALE]
        expected[name if function == "last_over_time" else name[1:]] = [
            naive.over_window(
                function, [s for s in samples if end - width < s[0] <= end], end - width, end
            )
            for end in times
        ]
    query = f"{function}({arguments.format(f'x[{width}s]')})"
    assert_rows(evaluate(engine, query, times), expected)


def test_selector(engine):
    times = range(-20, 450, 5)
    expected = {name: [latest(values, time) for time in times] for name, values in SERIES.items()}
    assert_rows(evaluate(engine, "x", times, lookback_ns=25 * SECOND), expected)


@pytest.mark.parametrize("operator", [*naive.SUMMARIES, "quantile"])
def test_aggregation(engine, operator):
    times = range(-20, 450, 5)
    summary = naive.SUMMARIES.get(operator, lambda values: naive.quantile(0.3, values))
    expected = {
        group: [summary(list(members.values())) if members else None for members in steps]
        for group, steps in members_by_group(times).items()
    }
    query = f"{operator} by (group) ({'0.3, ' * (operator == 'quantile')}x)"
    assert_rows(evaluate(engine, query, times, lookback_ns=25 * SECOND), expected)


@pytest.mark.parametrize(("operator", "sign"), [("topk", -1), ("bottomk", 1)])
def test_extremes(engine, operator, sign):
    times = range(-20, 450, 5)
    expected = {name: [None] * len(times) for name in SERIES}
    for steps in members_by_group(times).values():
        for step, members in enumerate(steps):
            ranked = sorted(members.items(), key=lambda m: (math.isnan(m[1]), sign * m[1]))
            for name, value in ranked[:2]:
                expected[name][step] = value
    got = evaluate(engine, f"{operator} by (group) (2, x)", times, lookback_ns=25 * SECOND)
    assert_rows(got, expected)


def test_histogram_quantile(engine):
    expected = []
    for time in range(100):
        buckets = {float(le): BUCKETS[le][time] for le in BOUNDS if time in BUCKETS[le]}
        expected.append(naive.histogram_quantile(0.7, buckets) if buckets else None)
    got = evaluate(engine, "histogram_quantile(0.7, h)", range(100), lookback_ns=SECOND)
    assert_rows(got, {"{}": expected})


def test_points_as_text_parse_back_exactly():
    draw = np.random.default_rng(3)
    odd = [0.0, -0.0, np.nan, np.inf, -np.inf, 5e-324, -1.7976931348623157e308, 1e12, 1e22, 0.001]
    values = np.concatenate(
        [
            odd,
            draw.integers(EARLIEST, LATEST, 500).view(np.float64),
            draw.integers(-(10**6), 10**6, 500) / 10.0 ** draw.integers(-9, 6, 500),
        ]
    )
    times = draw.integers(EARLIEST, LATEST, len(values))
    times[:7] = EARLIEST, LATEST, 0, 1, -1, 4 * SECOND, -1500 * 10**6
    texts = point_text.spell_points(Points(np.array([0, 10, 10, len(values)]), times, values))
    series = [json.loads(b"[%b]" % text, parse_float=str, parse_int=str) for text in texts]
    assert [len(points) for points in series] == [10, 0, len(values) - 10]
    assert series[0][2:7] == [
        ["0", "NaN"],
        ["0.000000001", "+Inf"],
        ["-0.000000001", "-Inf"],
        ["4", "5e-324"],
        ["-1.5", "-1.7976931348623157e308"],
    ]
    points = series[0] + series[2]
    assert [Decimal(time) * SECOND for time, _ in points] == times.tolist()
    assert [repr(float(value)) for _, value in points] == list(map(repr, values.tolist()))


def test_an_instant_that_first_reads_the_last_moments_finds_what_the_steps_do(engine, monkeypatch):
    monkeypatch.setattr(selecting, "_MANY_SERIES", 1)
    times = range(0, 750, 29)
    for query in ("x", "timestamp(x offset 1m)"):
        whole = evaluate(engine, query, times)
        for column, time in enumerate(times):
            expected = {name: [row[column]] for name, row in whole.items()}
            assert_rows(evaluate(engine, query, range(time, time + 1)), expected)
