import itertools
import threading

import numpy as np
import pytest

from rackloop.core.batch import Batch
from rackloop.core.clock import DAY, EARLIEST, HOUR, LATEST
from rackloop.core.config import Duration
from rackloop.core.errors import BadInput
from rackloop.core.keys import Keys
from rackloop.core.samples import Event, Samples
from rackloop.core.series import series_key
from rackloop.storage import directory, upkeep
from rackloop.storage.batch_cache import BatchCache
from rackloop.storage.compaction import FAN_IN
from rackloop.storage.keeper import Keeper
from rackloop.storage.part_reader import PartReader
from tests.agent_process import wait_until
from tests.storage.naive import NOW, NaiveStore, batch_of, contents, random_batch


def parts(store):
    return store.gauges()["rackloop_store_parts"]


@pytest.mark.parametrize("seed", range(4))
def test_any_history_equals_a_dictionary(site, seed):
    rng, naive = np.random.default_rng(seed), NaiveStore()
    store = site.open(head_samples=3000)
    for _ in range(40):
        batch = random_batch(rng)
        assert store.write(batch).stored == batch.samples.size
        naive.write(batch)
        match rng.integers(8):
            case 0:
                store.seal()
            case 1:
                site.crash()
                store = site.open(head_samples=3000)
            case 2:
                store = site.open(head_samples=3000)
            case 3:
                site.now_ns += HOUR
                store.tidy()
        some = rng.permutation(store.catalogue.select([]))[:5]
        span = sorted(rng.choice(batch.samples.times, 2).tolist())
        assert contents(store, *span, some) == naive.contents(*span, store.catalogue.keys(some))
    assert contents(store) == naive.contents()
    assert site.count("rackloop_store_compactions_total")


def test_a_writer_keeps_its_arrays_and_may_use_them_again(site):
    store, naive = site.open(), NaiveStore()
    naive.write(batch := random_batch(np.random.default_rng(0))._replace(events=()))
    series = store.catalogue.register(Keys.of(batch.keys))[batch.samples.series]
    original = batch.samples._replace(series=series)
    lent = Samples._make(column.copy() for column in original)
    store.commit(lent)
    assert all(map(np.array_equal, lent, original))
    for column in lent:
        column.fill(0)
    store.catch_up()
    assert contents(store) == naive.contents()


def test_long_series_and_many_blocks(site, monkeypatch):
    monkeypatch.setattr(directory, "PAGE_ENTRIES", 4)
    rng, store = np.random.default_rng(0), site.open()
    series = np.repeat(np.arange(3000), [150_000, *[100] * 2998, 450_000])
    keys = [series_key(f"m{number % 7}", {"n": str(number)}) for number in range(3000)]
    times, values = NOW - np.arange(len(series))[::-1], rng.integers(100, size=len(series))
    samples = Samples.of(series, times, values)
    for half in (slice(0, None, 2), slice(1, None, 2)):
        store.write(Batch(keys, samples.take(half)))
        store.seal()
    for expected_parts in (2, 1):
        assert parts(store) == expected_parts
        runs = store.read(store.catalogue.select([]), EARLIEST, LATEST)
        assert np.array_equal(runs.times, times)
        assert np.array_equal(runs.bits, values)
        site.now_ns += DAY
        store.tidy()


def test_a_first_read_of_many_days_takes_three_trips_and_the_next_none(site, monkeypatch):
    times = [NOW - day * DAY for day in range(20, 0, -1)]
    site.open().write(batch_of("m", times, range(20)))
    store, trips = site.open(), []
    stream, reader = site.backend.stream_blobs, threading.current_thread()

    def counted(wanted):
        trips.append(threading.current_thread())
        return stream(wanted)

    monkeypatch.setattr(site.backend, "stream_blobs", counted)
    series = store.catalogue.select([])
    for _ in range(2):
        assert store.read(series, EARLIEST, LATEST).times.tolist() == times
    assert trips.count(reader) <= 3


def test_a_fleets_short_runs_are_sealed_in_small_blocks(site):
    store, hosts, steps = site.open(), 500, 64
    keys = [series_key("m", {"host": str(host)}) for host in range(hosts)]
    times = np.repeat(NOW + np.arange(steps), hosts)
    store.write(Batch(keys, Samples.of(np.tile(np.arange(hosts), steps), times, times)))
    store.seal()
    [page] = store._reader.entries(*store._replica.picture.manifest.parts)
    assert page[:, directory.SAMPLES].tolist() == [8000] * 4


def test_the_cache_of_directories_is_bounded_in_bytes():
    loads = []

    def load(keys):
        loads.append(keys)
        return [key * 10_000 for key in keys]

    cache = BatchCache(load, len, 25_000)
    for keys in ("ab", "a", "cb", "abc"):
        assert cache.get(keys) == [key * 10_000 for key in keys]
    assert loads == [["a", "b"], ["c"], ["a"]]


def test_the_ends_of_time(site):
    times = [EARLIEST, -1, 0, NOW + DAY]
    store = site.open()
    receipt = store.write(batch_of("m", [EARLIEST - 1, *times, NOW + DAY + 1], range(6)))
    assert (receipt.stored, receipt.refused) == (4, {"time_out_of_range": 1, "in_the_future": 1})
    store = site.open()
    assert [sample[0] for sample in contents(store, -(2**70), 2**70)[b"m"]] == times
    assert store.span() == (EARLIEST, NOW + DAY)


def test_a_running_day_is_merged_in_tiers_and_a_finished_one_whole(site):
    store = site.open()
    for number in range(FAN_IN + 2):
        store.write(batch_of("m", [NOW, NOW + number], [number, number]))
        store.seal()
        store.tidy()
    before = contents(store)
    assert parts(store) == 3
    site.now_ns += DAY
    store.tidy()
    assert (parts(store), len(site.backend.list_parts())) == (1, 3)  # with two rollups
    assert contents(store) == before
    assert before[b"m"][0][1] == FAN_IN + 1


def test_the_directories_of_merged_parts_leave_memory(site):
    store = site.open()
    for number in range(FAN_IN):
        store.write(batch_of("m", [NOW + number], [number]))
        store.seal()
        contents(store)
    store.tidy()
    assert len(contents(store)[b"m"]) == FAN_IN
    assert len(store._reader._roots._values) == len(store._reader._pages._values) == parts(store)
    assert len(store._reader._blocks._values) == 1


def test_a_quiet_head_is_sealed_by_age(site):
    store = site.open()
    store.write(batch_of("m", [NOW], [1]))
    site.now_ns += HOUR
    wait_until(lambda: parts(store) == 1)


def test_nothing_expires_without_a_retention(site):
    store = site.open()
    store.write(batch_of("m", [NOW], [1]))
    store.seal()
    site.now_ns += 10_000 * DAY
    store.tidy()
    assert len(contents(store)[b"m"]) == 1


def test_retention_refuses_and_drops_whole_days(site):
    store = site.open(retention=Duration(2 * DAY))
    receipt = store.write(batch_of("m", [NOW - 3 * DAY, NOW - DAY, NOW], [0, 1, 2], host="n1"))
    assert receipt.refused == {"past_retention": 1}
    assert 'retention: m{host="n1"} at 2024-10-01T12:00:00Z' in receipt.refusals[0].message
    store.seal()
    site.now_ns += DAY + DAY // 2
    store.tidy()
    assert [sample[1] for run in contents(store).values() for sample in run] == [2]
    assert len(site.backend.list_parts()) == 1 + 2  # and the expired day's rollups


def test_active_series(site):
    store = site.open()
    for name, age in (("old", 5 * DAY), ("recent", DAY), ("unsealed", 0)):
        store.seal()
        store.write(batch_of(name, [NOW - age], [1]))
    series = store.catalogue.select([])
    assert store.active(series, NOW - 2 * DAY, NOW).tolist() == [False, True, True]
    assert store.active(series, 0, NOW - 2 * DAY).tolist() == [True, False, False]


def test_a_read_is_bounded(site):
    store = site.open()
    store.write(batch_of("m", NOW - np.arange(100), np.arange(100)))
    with pytest.raises(BadInput, match="over 99 samples"):
        store.read(store.catalogue.select([]), EARLIEST, LATEST, max_samples=99)


def test_text_is_kept_when_it_changes(site):
    store = site.open()
    series = store.catalogue.register(Keys.of([b"state"]))

    def write(*changes):
        store.commit(Samples.empty(), [Event(0, NOW + offset, text) for offset, text in changes])
        store.catch_up()

    def history():
        return [(time_ns - NOW, text) for _, time_ns, text in store.events(series, 0, LATEST)]

    write((0, "GOOD"), (10, "GOOD"), (20, "BAD"))
    write((30, "BAD"))
    assert history() == [(0, "GOOD"), (20, "BAD")]
    write((25, "LATE"), (40, "BAD"))
    site.crash()
    store = site.open()
    store.seal()
    write((50, "BAD"), (0, "FIXED"))
    store = site.open()
    site.now_ns += DAY
    store.tidy()
    assert parts(store) == 1
    assert history() == [(0, "FIXED"), (20, "BAD"), (25, "LATE"), (40, "BAD")]


def test_readers_see_every_acknowledged_sample_through_seals_and_compactions(site):
    store = site.open(head_samples=1000)
    acknowledged, finished = 0, threading.Event()

    def write():
        nonlocal acknowledged
        try:
            for first in range(0, 24_000, 400):
                store.write(batch_of("m", NOW + np.arange(first, first + 400), np.arange(400)))
                acknowledged = first + 400
        finally:
            finished.set()

    writer = threading.Thread(target=write)
    writer.start()
    while not finished.is_set():
        at_least = acknowledged
        times = store.read(store.catalogue.select([]), EARLIEST, LATEST).times
        assert len(times) >= at_least
        assert np.array_equal(times, NOW + np.arange(len(times)))
    writer.join()
    assert acknowledged == 24_000
    assert site.count("rackloop_store_compactions_total")


@pytest.mark.parametrize("seed", range(3))
def test_deletion_removes_exactly_its_series_and_range(site, seed):
    rng, naive, store = np.random.default_rng(seed), NaiveStore(), site.open(head_samples=3000)
    for _ in range(3):
        for _ in range(5):
            batch = random_batch(rng)
            store.write(batch)
            naive.write(batch)
        series = rng.permutation(store.catalogue.select([]))[:8]
        start_ns, end_ns = sorted(rng.choice(batch.samples.times, 2).tolist())
        delete(store, series, start_ns, end_ns)
        for key, run in naive.contents(start_ns, end_ns, store.catalogue.keys(series)).items():
            for time_ns, *_ in run:
                del naive.series[key][time_ns]
        assert contents(store) == naive.contents()
    store.commit(Samples.empty(), [Event(0, NOW, "text")])
    series = store.catalogue.select([])
    delete(store, series, EARLIEST, LATEST)
    store.tidy()
    assert (store.span(), site.backend.list_parts()) == (None, [])
    store.commit(Samples.empty(), [Event(0, NOW + 1, "text")])
    store.catch_up()
    assert store.events(series, EARLIEST, LATEST) == [Event(0, NOW + 1, "text")]


def test_a_long_deletion_lets_compaction_go_on(site, monkeypatch):
    monkeypatch.setattr(upkeep, "_LONGEST_UNTIDY_S", 0)
    store, left = site.open(), []
    store._upkeep.tidier.stop()
    monkeypatch.setattr(store._upkeep.tidier, "leave_if_stopping", lambda: None)
    series = store.catalogue.register(Keys.of([b"doomed", b"spared"]))
    for days, second in itertools.product((5, 4, 3), range(3)):
        store.commit(Samples.of(series, np.full(2, NOW - days * DAY + second), np.ones(2)))
        store.seal()
    site.now_ns += HOUR
    tidy = Keeper.tidy

    def noting(keeper, *arguments):
        tidy(keeper, *arguments)
        store.catch_up()
        left.append((parts(store), len(store.read(series[:1], EARLIEST, LATEST).times)))

    monkeypatch.setattr(Keeper, "tidy", noting)
    request = store.start_deletion(series[:1], EARLIEST, LATEST)
    store.tidy()
    assert store.deletion_is_done(request)
    assert left == [(3, 6), (3, 3), (3, 0)]
    assert len(store.read(series, EARLIEST, LATEST).times) == 9


def test_the_latest_texts_are_found_without_reading_earlier_days(site, monkeypatch):
    store, read = site.open(), []
    series = store.catalogue.register(Keys.of([b"daily", b"ended", b"late", b"fresh", b"none"]))
    for days in range(9, 0, -1):
        writers = [0, 2, 3, *[1] * (days >= 5)]
        store.commit(
            Samples.empty(), [Event(each, NOW - days * DAY, f"{days}") for each in writers]
        )
    store.seal()
    store.commit(Samples.empty(), [Event(2, NOW - 7 * DAY + 1, "late"), Event(3, NOW, "fresh")])
    store.catch_up()
    events = PartReader.events
    monkeypatch.setattr(PartReader, "events", lambda *it: read.append(it[1].day) or events(*it))
    found = {event.series: event.text for event in store.latest_events(series)}
    assert found == {0: "1", 1: "5", 2: "1", 3: "fresh"}
    assert read == [NOW // DAY - 1, NOW // DAY - 5]


def delete(store, series, start_ns, end_ns):
    request = store.start_deletion(series, start_ns, end_ns)
    wait_until(lambda: store.deletion_is_done(request), seconds=30)
