"""Answers from rollups beside those of a store that has only samples."""

import numpy as np
import pytest

from rackloop.core.batch import Batch
from rackloop.core.clock import DAY, HOUR, MINUTE, SECOND
from rackloop.core.config import Duration
from rackloop.core.grid import Steps
from rackloop.core.samples import Samples
from rackloop.core.series import STALE_BITS, series_key
from rackloop.storage.config import StoreConfig
from rackloop.storage.folding import fold
from rackloop.storage.promql import summary_windows
from rackloop.storage.promql.engine import Engine
from rackloop.storage.promql.parse import parse
from rackloop.storage.store import Store
from rackloop.storage.summaries import Field, bucket_ends, summarise
from rackloop.storage.verifying import verify_store
from tests.storage.naive import NOW, batch_of, contents

START = NOW // DAY * DAY - 4 * DAY
SUMMARISED = "avg sum count min max last present".replace(" ", "_over_time ") + "_over_time"
FUNCTIONS = [*SUMMARISED.split(), "rate", "increase", "delta"]


def history(rng, start_ns=START, end_ns=NOW, series=6):
    """Counters with resets and gauges, with gaps, jitter, markers, NaN and infinities."""
    pieces = []
    for number in range(series):
        times = np.arange(start_ns, end_ns, int(rng.choice([10, 15, 30])) * SECOND)
        times += rng.choice([0, 0, 1]) * rng.integers(SECOND, size=len(times))
        steps = rng.random(len(times)).round(rng.choice([1, 15]))
        if number % 2:
            values = steps.cumsum()
            for reset in np.sort(rng.integers(len(times), size=20)):
                values[reset:] -= values[reset]
        else:
            values = 100 * steps - 20
        values[rng.integers(len(times), size=number // 4 * 3)] = rng.choice([np.nan, np.inf])
        values.view(np.int64)[rng.random(len(times)) < 0.02 * (number % 3)] = STALE_BITS
        kept = np.ones(len(times), bool)
        for gap in rng.integers(len(times), size=12):
            kept[gap : gap + rng.choice([3, 40, len(times) // 40])] = False
        pieces.append(Samples.of(np.full(kept.sum(), number), times[kept], values[kept]))
    return Batch([series_key("m", {"n": str(n)}) for n in range(series)], Samples.join(pieces))


def settle(site):
    site.store.seal()
    site.now_ns += HOUR
    site.store.tidy()


def answer(store, expression, steps):
    found = Engine(store).answer(parse(expression), steps)
    grid = found.as_grid(steps)
    rows = zip(grid.labels.rows(), np.where(grid.present, grid.values, -7e77), strict=True)
    return {row.get("n"): values for row, values in rows}, found.warnings


def assert_same(store, plain, expression, steps, rtol=1e-11):
    (got, warnings), (expected, _) = (answer(each, expression, steps) for each in (store, plain))
    assert got.keys() == expected.keys(), expression
    for series, values in expected.items():
        np.testing.assert_allclose(got[series], values, rtol, 1e-9, err_msg=f"{expression} {steps}")
    return warnings


@pytest.fixture
def plain(tmp_path):
    """Its clock stands still, so it never rolls up."""
    with Store.open(StoreConfig(data=tmp_path / "plain"), clock=lambda: NOW) as store:
        yield store


def write(batch, *stores):
    for store in stores:
        assert not store.write(batch).refused


def raw_samples_read(store, monkeypatch):
    counts, read = [], store.read

    def counting(*arguments):
        runs = read(*arguments)
        counts.append(len(runs.times))
        return runs

    monkeypatch.setattr(store, "read", counting)
    return counts


@pytest.mark.parametrize("seed", range(2))
def test_rollups_give_the_raw_answer_through_late_data(site, plain, seed, monkeypatch):
    if seed:
        monkeypatch.setattr(summary_windows, "_FOLDED_VALUES", 300)  # a day or two at a time
    rng, store = np.random.default_rng(seed), site.open()

    def compare():
        for function in [*FUNCTIONS, "", "timestamp"]:
            for step, window in [(HOUR, "1h"), (25 * MINUTE, "10m"), (7 * HOUR, "2d")]:
                start_ns = START + int(rng.choice([0, 0, 5 * MINUTE, 77 * SECOND]))
                selector = f"m[{window}]" if function in FUNCTIONS else "m"
                shift = rng.choice(["", "", " offset 35m", f" @ {(NOW - DAY) // SECOND}"])
                steps = Steps.between(start_ns, NOW, step)
                assert not assert_same(store, plain, f"{function}({selector}{shift})", steps)
            selector = "m[100h]" if function in FUNCTIONS else "m"
            assert_same(store, plain, f"{function}({selector})", Steps.at(NOW - 123456789))

    write(history(rng), store, plain)
    settle(site)
    assert site.count("rackloop_store_rollups_total") == 4
    compare()
    write(history(rng, START + DAY - HOUR, START + DAY + HOUR, series=3), store, plain)
    compare()  # the late samples are in the head
    store.seal()
    compare()  # in parts beside stale rollups
    settle(site)
    assert site.count("rackloop_store_rollups_total") == 6
    compare()
    assert len(site.backend.list_parts()) == 3 * 4 + 1
    assert not verify_store(site.backend, "", lambda _: None).faults


@pytest.mark.parametrize("seed", range(4))
def test_folded_summaries_are_those_of_the_samples(plain, seed):
    rng = np.random.default_rng(seed)
    write(history(rng, START, START + 3 * HOUR), plain)
    runs = plain.read(plain.catalogue.select([]), START, NOW)
    fields = [field for field in Field if field != Field.COVERED]
    buckets = bucket_ends(START, START + 3 * HOUR, 20 * SECOND)  # some hold only a marker
    cuts = np.sort(rng.choice(buckets[:-1], rng.choice([0, 5, 300]), replace=False))
    got = fold(summarise(runs, START, buckets, fields), cuts)
    expected = summarise(runs, START, np.append(cuts, buckets[-1]), fields)
    assert np.array_equal(got.offsets, expected.offsets)
    assert np.array_equal(cuts.searchsorted(got.ends), cuts.searchsorted(expected.ends))
    assert np.array_equal(got.ints(Field.COUNT), expected.ints(Field.COUNT))
    got, expected = (each.where(each.counts() > 0) for each in (got, expected))
    for age in (Field.FIRST_AGE, Field.LAST_AGE):
        assert np.array_equal(got.ends - got.ints(age), expected.ends - expected.ints(age))
    for field in fields[3:]:
        np.testing.assert_allclose(got.floats(field), expected.floats(field), 1e-12)


def test_the_planner_reads_samples_only_where_it_must(site, monkeypatch):
    store, times = site.open(), np.arange(START, NOW, 10 * SECOND)
    store.write(batch_of("m", times, np.arange(len(times))))
    settle(site)
    counts = raw_samples_read(store, monkeypatch)

    def samples_for(expression, steps):
        counts.clear()
        answer(store, expression, steps)
        return sum(counts)

    hourly = Steps.between(START + HOUR, START + 4 * DAY - HOUR, HOUR)
    assert [samples_for(f"{each}(m[1h])", hourly) for each in FUNCTIONS] == [0] * len(FUNCTIONS)
    assert samples_for("m", hourly) == 0
    assert samples_for("stddev_over_time(m[1h])", hourly) == 95 * 360
    # Only the days in which the window begins and ends.
    assert samples_for("avg_over_time(m[3d])", Steps.at(START + 3 * DAY + 7 * SECOND)) == 8640


def test_expired_samples_are_answered_from_rollups_with_a_warning(site, plain):
    store = site.open()
    write(history(np.random.default_rng(5)), store, plain)
    store = site.open(retention=Duration(DAY), retention_5m=Duration(3 * DAY))
    store.tidy()
    assert len(store.read(store.catalogue.select([]), 0, START + DAY).times)  # no rollups yet
    settle(site)
    assert not len(store.read(store.catalogue.select([]), 0, START + 3 * DAY - 1).times)
    hourly = Steps.between(START + HOUR, NOW, HOUR)
    for function in FUNCTIONS:
        [warning] = assert_same(store, plain, f"{function}(m[2h])", hourly)
        assert "before 2024-10-03T00:00:00Z have expired" in warning
        assert "resolution of 5m and 1h" in warning
        for steps in (Steps.between(START, NOW, DAY), Steps.between(START, NOW, 17 * HOUR)):
            assert_same(store, plain, f"{function}(m[2d])", steps)  # whose buckets are folded
    fine = Steps.between(START + DAY + HOUR, NOW, 5 * MINUTE)
    assert "resolution of 5m" in assert_same(store, plain, "m", fine)[0]
    assert not assert_same(store, plain, "rate(m[1m])", Steps.between(NOW - DAY, NOW, MINUTE))
    assert store.active(store.catalogue.select([]), START, START + HOUR).all()


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("watts", 200),
        ("avg_over_time(watts[1m])", 200),
        ("count_over_time(watts[1m])", 6),
        ("sum_over_time(watts[7m])", 200 * 42),
        ("integral_over_time(watts[1m])", 200 * 60),
        ("integral_over_time(watts[5h])", 200 * 5 * 3600),
        ("quantile_over_time(0.5, watts[1m])", 200),
        ("rate(joules_total[1m])", 200),
        ("irate(joules_total[1m])", 200),
        ("deriv(joules_total[1m])", 200),
        ("increase(joules_total[1m])", 200 * 60),
    ],
)
def test_windows_finer_than_the_rollups_keep_their_magnitude(tmp_path, expression, value):
    now_ns, times = [NOW], np.arange(START, NOW, 10 * SECOND)
    with Store.open(StoreConfig(data=tmp_path), clock=lambda: now_ns[0]) as store:
        store.write(batch_of("watts", times, np.full(len(times), 200.0)))
        store.write(batch_of("joules_total", times, 1e9 + 2000.0 * np.arange(len(times))))
    now_ns[0] += HOUR
    kept = {"retention": Duration(DAY), "retention_5m": Duration(3 * DAY)}
    with Store.open(StoreConfig(data=tmp_path, **kept), clock=lambda: now_ns[0]) as store:
        store.tidy()
        steps = Steps.between(START + 7 * HOUR + 10 * SECOND, NOW - MINUTE, 130 * SECOND)
        got, warnings = answer(store, expression, steps)
    assert len(warnings) == 1
    np.testing.assert_allclose(got[None], value, rtol=1e-3)


def test_deleting_and_writing_again_after_expiry(site):
    store, times = site.open(), np.arange(START + 10 * SECOND, START + 4 * HOUR + 1, 10 * SECOND)
    for number in "01":
        store.write(batch_of("m", times, np.ones(len(times)), n=number))
    store = site.open(retention=Duration(DAY))
    settle(site)

    def counts():
        hours = Steps(START + HOUR, HOUR, 5)
        found, _ = answer(site.store, "count_over_time(m[1h])", hours)
        return {series: values.clip(0).tolist() for series, values in found.items()}

    store.start_deletion(np.array([1], np.int32), START + HOUR + 1, START + 2 * HOUR)
    store.tidy()
    assert counts() == {"0": [360] * 4 + [0], "1": [360, 0, 360, 360, 0]}
    store = site.open()  # keeps everything again, so the old day can be written to
    store.write(batch_of("m", times + HOUR, np.ones(len(times)), n="1"))
    store.write(batch_of("m", [START + MINUTE], [1], n="0"))
    both = {"0": [360] * 4 + [0], "1": [360] * 5}
    assert counts() == both
    site.open(retention=Duration(DAY))
    settle(site)
    assert counts() == both
    site.open(**dict.fromkeys(["retention", "retention_5m", "retention_1h"], Duration(DAY))).tidy()
    assert (counts(), site.backend.list_parts()) == ({}, [])


def test_a_deletion_reaches_the_rollups_of_samples_that_are_still_there(site):
    store, times = site.open(), np.arange(START + 10 * SECOND, START + HOUR + 1, 10 * SECOND)
    store.write(batch_of("m", times, np.ones(len(times))))
    settle(site)
    store.start_deletion(store.catalogue.select([]), START, START + MINUTE)
    for _ in range(2):
        store.tidy()
        assert answer(store, "count_over_time(m[1h])", Steps.at(START + HOUR))[0][None] == [354]
        site.now_ns += HOUR


@pytest.mark.parametrize("kept", [{"retention_5m": DAY}, {"retention": DAY, "retention_1h": DAY}])
def test_a_rollup_cannot_be_kept_for_less_than_what_is_finer(kept):
    with pytest.raises(ValueError, match="at least as long"):
        StoreConfig(**kept)


def test_aggregates_of_jobs_outlive_the_raw_retention(site):
    store, times = site.open(), np.arange(START, START + HOUR, 30 * SECOND)
    for name in ("job:power:sum", "watts"):
        store.write(batch_of(name, times, np.arange(len(times)) ** 2))
    before = contents(store)
    store = site.open(retention=Duration(DAY))
    settle(site)
    assert contents(store) == {b"job:power:sum": before[b"job:power:sum"]}
    steps = Steps(START + MINUTE, 30 * SECOND, 3)
    values, warnings = answer(store, "job:power:sum", steps)
    assert (values[None].tolist(), warnings) == ([4, 9, 16], [])
    assert answer(store, "watts", steps)[1]
    store.start_deletion(store.catalogue.select([]), START, START + MINUTE)
    store.tidy()
    assert contents(store) == {b"job:power:sum": before[b"job:power:sum"][3:]}
    assert not verify_store(site.backend, "", lambda _: None).faults
    site.open(**dict.fromkeys(["retention", "retention_5m", "retention_1h"], Duration(DAY))).tidy()
    assert site.backend.list_parts() == []


def test_sparse_samples_are_rolled_up_only_where_that_pays_or_before_they_expire(site):
    store, times = site.open(), np.arange(START, START + DAY, 5 * MINUTE)
    store.write(batch_of("m", times, np.arange(len(times))))
    settle(site)
    [day] = store.days(START, START)
    assert list(day.current) == [HOUR]
    site.open(retention=Duration(DAY)).tidy()
    [day] = site.store.days(START, START)
    assert (day.raw, day.resolution_ns) == ([], 5 * MINUTE)


@pytest.mark.parametrize("day", range(4))
def test_a_lone_window_just_after_an_expired_midnight_keeps_its_magnitude(site, day):
    store, times = site.open(), np.arange(START - HOUR, NOW, 10 * SECOND)
    store.write(batch_of("m", times, np.full(len(times), 200.0)))
    store = site.open(retention=Duration(DAY), retention_5m=Duration(3 * DAY))
    settle(site)
    steps = Steps.at(START + day * DAY + 3 * MINUTE)
    for function, value in [("count", 6), ("sum", 1200), ("integral", 12_000), ("avg", 200)]:
        got, _ = answer(store, f"{function}_over_time(m[1m])", steps)
        np.testing.assert_allclose(got[None], value, rtol=1e-2)


@pytest.mark.parametrize("minutes", [15, 60])
def test_a_slow_meter_keeps_its_energy_after_expiry(site, minutes):
    store, times = site.open(), np.arange(START, NOW, minutes * MINUTE)
    store.write(batch_of("m", times, np.full(len(times), 200.0)))
    store = site.open(retention=Duration(DAY), retention_5m=Duration(3 * DAY))
    settle(site)
    expression = f"integral_over_time(m[1d], {minutes * 60})"
    got, warnings = answer(store, expression, Steps(START + DAY, DAY, 4))
    assert warnings
    np.testing.assert_allclose(got[None], 200 * 86_400)


def test_energy_is_exact_where_samples_remain_though_the_query_begins_earlier(site, plain):
    write(history(np.random.default_rng(3), series=4), site.open(), plain)
    store = site.open(retention=Duration(DAY))
    settle(site)
    steps = Steps.between(START + HOUR, NOW, HOUR)
    for expression in ("integral_over_time(m[1h])", "integral_over_time(m[1h], 900)"):
        (got, _), (expected, _) = (answer(each, expression, steps) for each in (store, plain))
        for series, values in expected.items():
            np.testing.assert_allclose(got[series][73:], values[73:], rtol=1e-9)


def test_samples_that_expire_during_a_query_are_not_missed(site, monkeypatch):
    store, times = site.open(), np.arange(START, START + HOUR, 10 * SECOND)
    store.write(batch_of("m", times, np.ones(len(times))))
    store = site.open(retention=Duration(5 * DAY))
    settle(site)
    read = store.read

    def expire_first(*arguments):
        site.now_ns += 2 * DAY
        store.tidy()
        monkeypatch.undo()
        return read(*arguments)

    monkeypatch.setattr(store, "read", expire_first)
    got, warnings = answer(store, "m", Steps.at(START + 31 * MINUTE))
    assert (got[None].tolist(), len(warnings)) == ([1], 1)


def test_huge_values_have_a_mean(site):
    store, times = site.open(), np.arange(START, START + DAY, 10 * SECOND)
    store.write(batch_of("m", times, np.full(len(times), 1e308)))
    settle(site)
    got, _ = answer(store, "avg_over_time(m[1h])", Steps(START + HOUR, HOUR, 3))
    np.testing.assert_allclose(got[None], 1e308)
