"""Series of jobs, in volumes that are small enough here for a few jobs to fill many."""

import contextlib
import itertools
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rackloop.analytics.jobs.recipes import one_of
from rackloop.client.prometheus import host_matcher
from rackloop.core.batch import Batch
from rackloop.core.causes import Cause
from rackloop.core.clock import DAY, EARLIEST, HOUR, LATEST, MINUTE
from rackloop.core.config import Duration
from rackloop.core.counters import Counters
from rackloop.core.errors import BadInput, Damaged
from rackloop.core.grid import Steps
from rackloop.core.keys import Keys
from rackloop.core.labels import Matcher
from rackloop.core.samples import Event, Samples
from rackloop.core.series import key_labels, series_key
from rackloop.core.series_ids import FIRST_JOB_SERIES
from rackloop.server.export_api import _job_first
from rackloop.storage import directory, events, job_volumes, key_chunks
from rackloop.storage.backends.opening import open_backend
from rackloop.storage.catalogue import Catalogue
from rackloop.storage.config import StoreConfig
from rackloop.storage.envelope import wrap
from rackloop.storage.promql.engine import Engine
from rackloop.storage.promql.parse import selector_matchers
from rackloop.storage.slots import Slots
from rackloop.storage.store import Store
from rackloop.storage.volume_index import Summary, job_hashes
from tests.storage.naive import NOW, contents
from tests.storage.test_catalogue import naive_match
from tests.storage.test_copying import Killed, copy, held, open_store, sql, verify, watched_copy

VOLUME = 16


@pytest.fixture(autouse=True)
def small_volumes(monkeypatch):
    monkeypatch.setattr(job_volumes, "VOLUME", VOLUME)
    monkeypatch.setattr(job_volumes, "_LEAST_LOADED", 2)
    monkeypatch.setattr(job_volumes, "_SPARSE_IF_LOADED", 4)


def keys_of(*jobs):
    """A volume has those of four jobs."""
    return [
        series_key(name, {"job_id": str(job), "host": host})
        for job in jobs
        for name in ("job:watts", "job_cpus")
        for host in ("a", "b")
    ]


def write(store, jobs, time_ns):
    """Each job's value is its number."""
    keys = keys_of(*jobs)
    series = np.arange(len(keys), dtype=np.int32)
    samples = Samples.of(series, np.full(len(keys), time_ns), np.repeat(list(jobs), 4))
    assert not store.write(Batch(keys, samples)).refused


def watts(store, selector, time_ns):
    grid = Engine(store).grid(f"max by (job_id) ({selector})", Steps.at(time_ns))
    return dict(zip(grid.labels.texts("job_id"), grid.values[:, 0].tolist(), strict=True))


class Reads:
    """A backend that notes which full volumes are read."""

    def __init__(self, backend):
        self.backend, self.volumes = backend, []

    def __getattr__(self, name):
        return getattr(self.backend, name)

    def read_catalogue(self, log, position):
        if key_chunks.is_packed(log):
            self.volumes.append((log - key_chunks.packed(0)) // 2)
        return self.backend.read_catalogue(log, position)


def test_the_catalogue_answers_as_a_scan_does(backend):
    rng, values = random.Random(1), ["", "1", "2", "3", "10", "é"]
    keys = [
        series_key(rng.choice("mno"), {label: rng.choice(values) for label in ("job_id", "x")})
        for _ in range(300)
    ] + [series_key("rare", {"job_id": "1", "y": "1"}), *keys_of(*range(20, 25))]
    writers = Catalogue(backend, 30), Catalogue(backend, 30)
    series = np.concatenate(
        [rng.choice(writers).register(Keys.of(keys[at : at + 40])) for at in range(0, 321, 40)]
    )
    catalogue = Catalogue(backend, 30)
    assert catalogue.keys(series) == keys
    assert catalogue.register(Keys.of(keys)).tolist() == series.tolist()
    assert catalogue.size == len(set(keys))
    assert catalogue.labels(series).rows() == list(map(key_labels, keys))
    rows = dict(sorted(zip(series.tolist(), map(key_labels, keys), strict=True)))
    for _ in range(100 if backend.shared else 400):
        matchers = [
            Matcher(
                rng.choice(["__name__", "job_id", "job_id", "x", "y"]),
                rng.choice(["=", "!=", "=~", "!~"]),
                rng.choice([*values, "m", "rare", "1|2", "1|", "1.*", ".+", "m|job.*"]),
            )
            for _ in range(rng.randint(0, 3))
        ]
        expected = [n for n, row in rows.items() if all(naive_match(row, m) for m in matchers)]
        found = catalogue.select(matchers)
        assert found.tolist() == expected, matchers
        assert catalogue.has(matchers) == bool(expected)
        if not backend.shared:
            assert catalogue.matching(series[:50], matchers).tolist() == [
                each in expected for each in series[:50]
            ]
            assert catalogue.label_names(found) == sorted({n for at in expected for n in rows[at]})
    assert catalogue.label_names() == ["__name__", "host", "job_id", "x", "y"]
    for label in catalogue.label_names():
        expected = sorted({row[label] for row in rows.values() if label in row})
        assert catalogue.label_values(label) == catalogue.label_values(label, series) == expected
    assert catalogue.metrics()["job_cpus"] == (10, {"host", "job_id"})
    assert sum(count for count, _ in catalogue.metrics().values()) == catalogue.size


def test_racing_agents_give_each_key_one_id(backend):
    def register(seed):
        catalogue, jobs = Catalogue(backend, 10), random.Random(seed).sample(range(14), 14)
        found = {job: catalogue.register(Keys.of(keys_of(job))).tolist() for job in jobs}
        return [each for job in sorted(jobs) for each in found[job]]

    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(register, range(3))
    assert others == [first, first]
    assert sorted(first) == list(range(FIRST_JOB_SERIES, FIRST_JOB_SERIES + 56))


@pytest.mark.parametrize("later_jobs", [0, 3, 9])
def test_a_series_keeps_its_first_spelling(backend, later_jobs):
    def register(catalogue, split):
        return catalogue.register(Keys.of(keys_of(0)[2:3])._replace(splits=np.array([split])))[0]

    behind = Catalogue(backend, 10)
    series = behind.register(Keys.of(keys_of(0)))[2]
    Catalogue(backend, 10).register(Keys.of(keys_of(*range(1 + later_jobs))))
    assert register(behind, 3) == series
    Catalogue(backend, 10).register(Keys.of(keys_of(*range(20))))
    assert [register(Catalogue(backend, 10), split) for split in (3, 0, 1)] == [
        series, series, -Cause.NAME_COLLISION,
    ]  # fmt: skip


def test_only_the_volumes_that_a_query_needs_are_read(site):
    store = site.open(max_series=10)
    for day in range(5):
        write(store, range(8 * day, 8 * day + 8), NOW - (5 - day) * 2 * DAY)
    write(store, [1, 40], NOW)  # a job that runs long, and a new one
    store.seal()
    store.tidy()
    store, reads = reopened(site, max_series=10)

    def read_for(selector, time_ns, jobs):
        site.now_ns += HOUR
        store.catalogue.catch_up()
        assert store.catalogue.size_in_memory == 4
        assert watts(store, selector, time_ns) == {str(job): job for job in jobs}
        volumes = reads.copy()
        reads.clear()
        return volumes

    assert read_for("node_load1", NOW, []) == []
    assert read_for('job:watts{job_id="40"}', NOW, [40]) == []
    assert read_for("job:watts", NOW, [1, 40]) == [0]
    assert read_for('{host="a",__name__=~".*cpus"}', NOW - 6 * DAY, range(16, 24)) == [4, 5]
    assert read_for('last_over_time(job:watts{job_id=~"9|30"}[30d])', NOW, [9, 30]) == [2, 7]
    assert read_for("last_over_time(job:watts[30d])", NOW, range(41))
    assert store.catalogue.size_in_memory == 2 * VOLUME + 4


def reopened(site, **settings):
    """With the list of the volumes that it reads."""
    opened = []
    store = site.open(lambda backend: opened.append(Reads(backend)) or opened[0], **settings)
    return store, opened[0].volumes


@pytest.mark.parametrize("job", ["810_3", "123+0", "7_[1-4]", "12.pbs"])
def test_the_products_own_selectors_name_their_jobs(backend, job):
    Catalogue(backend, 10).register(Keys.of(keys_of(*range(8), job, *range(8, 20))))
    of_client = selector_matchers(f"{{job_id{host_matcher([job, 'x']).removeprefix('host')}}}")
    for matchers in ([one_of("job_id", [job, "x"])], of_client):
        catalogue = Catalogue(reads := Reads(backend), 10)
        assert catalogue.keys(catalogue.select(matchers)) == keys_of(job)
        assert reads.volumes == [2]


def test_long_jobs_keep_their_series_in_memory_and_not_their_volumes(site):
    store, running = site.open(), range(0, 80, 4)
    write(store, range(81), NOW - 3 * DAY)
    store.seal()
    write(store, running, NOW)
    store.seal()
    store, reads = reopened(site, max_series=10 * VOLUME)  # for half of the volumes
    for _ in range(4):
        assert watts(store, "job:watts", site.now_ns) == {str(job): job for job in running}
        site.now_ns += 10 * MINUTE
        write(store, running, site.now_ns)
        store.catalogue.splits(store.select([], site.now_ns, site.now_ns))
        store.seal()
    assert sorted(reads) == list(range(20))
    assert store.catalogue.size_in_memory == 4 * 20 + 4
    for _ in range(2):
        site.now_ns += 20 * MINUTE
        watts(store, "node_load1", site.now_ns)
    assert store.catalogue.size_in_memory == 4


def test_writing_to_long_jobs_reads_each_volume_once(backend):
    Catalogue(backend, 10).register(Keys.of(keys_of(*range(81))))
    catalogue = Catalogue(reads := Reads(backend), 10 * VOLUME)
    first, again = (catalogue.register(Keys.of(keys_of(*range(0, 80, 4)))) for _ in range(2))
    assert first.tolist() == again.tolist()
    assert sorted(reads.volumes) == list(range(20))
    assert catalogue.size_in_memory == 4 * 20 + 4


def test_an_extracted_series_takes_its_first_spelling(backend):
    catalogue, key = Catalogue(backend, 100), Keys.of(keys_of(0)[2:3])
    series = catalogue.register(Keys.of(keys_of(*range(9))))[2:3]
    assert catalogue.splits(series).tolist() == [0]
    assert [catalogue.register(key._replace(splits=np.array([at])))[0] for at in (3, 0, 1)] == [
        series[0], series[0], -Cause.NAME_COLLISION,
    ]  # fmt: skip
    assert catalogue.splits(series).tolist() == Catalogue(backend, 1).splits(series).tolist() == [3]


@pytest.mark.parametrize("max_series", [10, 1000])
def test_threads_get_all_that_is_near_while_the_extract_changes(tmp_path, max_series):
    ticks = itertools.count(0, MINUTE // 4)
    keys = [series_key("up", {"host": "a"}), *keys_of(*range(41))]

    def ask(seed):
        rng = np.random.default_rng(seed)
        for share in (0, 0.02, 0.1, 0.3, 1) * 4:
            rows = np.flatnonzero(rng.random(len(keys)) < share)
            own, own_keys = every[rows], [keys[row] for row in rows]
            matcher = Matcher(*[("host", "=", "a"), ("job_id", "=~", "1.*")][rng.integers(2)])
            passes = np.array([naive_match(key_labels(key), matcher) for key in keys])
            ranges = [directory.as_ranges(own[first::2]) for first in range(2 * bool(share))]
            found = catalogue.select([matcher], ranges.copy).tolist()
            assert found == sorted(set(found))
            assert {*own[passes[rows]]} <= {*found} <= {*every[passes]}
            assert catalogue.keys(own) == own_keys
            assert catalogue.labels(own).rows() == list(map(key_labels, own_keys))
            assert catalogue.places(own).tolist() == places[rows].tolist()
            assert catalogue.register(Keys.of(own_keys)).tolist() == own.tolist()

    with contextlib.closing(open_backend(StoreConfig(data=tmp_path))) as backend:
        catalogue = Catalogue(backend, max_series, ticks.__next__)
        every = catalogue.register(Keys.of(keys))
        places = catalogue.places(every)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(ask, range(3)))


def test_listings_of_recent_jobs_have_the_running_ones_and_say_what_they_lack(site):
    store = site.open()
    write(store, range(49), NOW - 3 * DAY)
    store.seal()
    write(store, [1], NOW)

    def recent(selector):
        series, lacks_some = store.select_recent(selector_matchers(selector))
        return list(map(int, store.catalogue.labels(series).texts("job_id"))), lacks_some

    assert recent('job:watts{host="a"}') == ([1, *range(16, 49)], True)
    assert recent('job:watts{host="a",job_id=~"2|30"}') == ([2, 30], False)
    assert recent('{host="a",job_id=""}') == ([], False)


def test_an_export_goes_through_a_metric_job_by_job():
    keys = [series_key("job:watts", {"host": "z"}), *keys_of(2, 1), series_key("up", {})]
    assert sorted(keys, key=_job_first) == [
        keys[0], *keys_of(1)[:2], *keys_of(2)[:2], *keys_of(1)[2:], *keys_of(2)[2:], keys[-1],
    ]  # fmt: skip


def test_the_texts_of_ended_jobs_are_forgotten(monkeypatch):
    monkeypatch.setattr(events, "_SPARE_SERIES", 10)
    repeats = events.Repeats()
    for job in range(1, 500):
        texts = [Event(series, job * HOUR, "same") for series in (0, job)]
        assert repeats.changes(texts) == texts[job > 1 and job % 24 > 0 :]
        assert len(repeats._latest) < 70


def test_a_backup_whose_refresh_broke_off_takes_new_jobs(tmp_path):
    source, first = StoreConfig(data=tmp_path / "source"), StoreConfig(data=tmp_path / "first")
    for jobs in (range(2), range(2, 13)):
        with open_store(source) as store:
            write(store, jobs, NOW)
        if not jobs[0]:
            copy(source, first)
    new_keys = keys_of(*range(100, 117))
    for limit in itertools.count(1):
        backup, appends = StoreConfig(data=tmp_path / str(limit)), itertools.count()

        def kill(name, limit=limit, appends=appends):
            if name == "append_catalogue" and next(appends) == limit:
                raise Killed

        shutil.copytree(first.data, backup.data)
        with contextlib.suppress(Killed):
            watched_copy(source, backup, writing=kill)
        with contextlib.closing(open_backend(backup)) as backend:
            series = Catalogue(backend, 10).register(Keys.of(new_keys))
            assert Catalogue(backend, 10).keys(series) == new_keys
        if next(appends) <= limit:
            break
    assert limit > 5


def test_old_jobs_take_late_samples_and_events_and_outlive_the_retention(site):
    settings = {"max_series": 10, "retention": Duration(10 * DAY)}
    write(site.open(**settings), range(30), NOW - 5 * DAY)
    store = site.open(**settings)
    write(store, [2], NOW - 2 * DAY)
    store.write(Batch(keys_of(9), Samples.empty(), [Event(0, NOW - 2 * DAY, "done")]))
    for _ in ("from the journal", "from parts"):
        site.crash()
        store = site.open(**settings)
        found = store.select([Matcher("host", "=", "a")], NOW - 2 * DAY, NOW - 2 * DAY)
        assert [each.text for each in store.events(found, EARLIEST, LATEST)] == ["done"]
        assert watts(store, "job:watts", NOW - 2 * DAY) == {"2": 2}
        store.seal()
    site.now_ns += 7 * DAY
    store.tidy()
    assert store.resolutions()
    kept = {key for key, samples in contents(store).items() if len(samples)}
    assert kept == {key for key in keys_of(*range(30)) if b"job:" in key} | set(keys_of(2))
    assert watts(store, "job:watts", NOW - 5 * DAY) == {str(job): job for job in range(30)}


def test_endless_metric_names_are_refused_and_known_series_are_not(backend):
    catalogue = Catalogue(backend, 10)
    keys = Keys.of([series_key(f"m{number}", {"job_id": "1"}) for number in range(50)])
    for _ in range(2):
        assert (catalogue.register(keys) == -Cause.TOO_MANY_JOB_SERIES).tolist() == [
            number >= 2 * VOLUME for number in range(50)
        ]


def test_the_last_ids_are_given_and_then_only_new_series_of_jobs_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(job_volumes, "VOLUME", 1 << 16)
    config, summary = StoreConfig(data=tmp_path / "data"), wrap(Summary({}, b""))
    with open_store(config) as store:
        assert not store.catalogue.size
    counting = "WITH n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < ?)"
    statement = (
        f"INSERT INTO catalogue {counting} SELECT {key_chunks.SUMMARIES << 32} + i, ? FROM n"
    )
    sql(config, "store.db", statement, job_volumes._MOST_VOLUMES - 2, summary)
    last = (1 << 14) - 1
    with open_store(config) as store:
        write(store, range(last + 1), NOW)
    with open_store(config) as store:
        known, new, ordinary = store.catalogue.register(
            Keys.of([keys_of(last)[-1], keys_of(last + 1)[0], b"load"])
        )
        assert (known, new, ordinary) == (2**31 - 2**16 - 1, -Cause.TOO_MANY_JOB_SERIES, 0)
        assert store.catalogue.extent.of_jobs > 2e9
        assert watts(store, f'job:watts{{job_id=~"0|{last}"}}', NOW) == {"0": 0, str(last): last}


def test_backups_hold_the_volumes_and_damage_stays_in_one(tmp_path):
    source, backup, restored = (StoreConfig(data=tmp_path / name) for name in "abc")
    for jobs in (range(6), range(6, 23)):
        with open_store(source) as store:
            write(store, jobs, NOW - DAY * jobs[0])
            expected = contents(store)
        assert copy(source, backup).faults == verify(backup).faults == []
        assert held(backup) == expected
    assert verify(backup).series == 4 * 23

    copy(backup, restored)
    for config, first in ((source, 100), (restored, 200)):
        with open_store(config) as store:
            store.catalogue.register(Keys.of(keys_of(*range(first, first + 9))))
        if config is source:
            copy(source, backup)
    with pytest.raises(BadInput, match="another history"):
        copy(restored, backup)

    sql(source, "store.db", "DELETE FROM catalogue WHERE position = ?", key_chunks.packed(3) << 32)
    assert "log 9 of the catalogue lacks series" in verify(source).faults[0]
    sql(source, "store.db", "DELETE FROM catalogue WHERE position = ?", 8 << 32)  # its arrivals
    with open_store(source) as store:
        assert watts(store, 'job:watts{job_id="3"}', NOW) == {"3": 3}
        with pytest.raises(Damaged, match="lacks series"):
            watts(store, "job:watts", NOW - 6 * DAY)


@pytest.mark.parametrize("harm", ["DELETE FROM catalogue", "UPDATE catalogue SET chunk = x'00'"])
def test_a_damaged_volume_is_read_as_it_arrived_so_that_writes_and_seals_go_on(tmp_path, harm):
    config = StoreConfig(data=tmp_path)
    with open_store(config) as store:
        for job in range(9):
            write(store, [job], NOW - HOUR)
    sql(config, "store.db", f"{harm} WHERE position = ?", key_chunks.packed(0) << 32)
    with Store.open(config, counters := Counters(), lambda: NOW) as store:
        write(store, [1, 5], NOW)
        store.seal()
        assert not store.gauges()["rackloop_store_head_samples"]
        assert watts(store, "job:watts", NOW) == {"1": 1, "5": 5}
        assert len(watts(store, "job:watts", NOW - HOUR)) == store.catalogue.size // 4 == 9
        assert counters.totals()[b"rackloop_store_damaged_total"]
    assert "log 3" in verify(config).faults[0]


def filled(folder, jobs=9):
    config = StoreConfig(data=folder)
    with open_store(config) as store:
        for job in range(jobs):
            write(store, [job], NOW - HOUR)
    return config


def damage(config, *logs):
    for log in logs:
        sql(config, "store.db", "UPDATE catalogue SET chunk = x'00' WHERE position = ?", log << 32)


@pytest.mark.parametrize("log", [key_chunks.packed(1), key_chunks.SUMMARIES])
@pytest.mark.parametrize("harmed", [0, 2], ids=["source", "restored"])
@pytest.mark.parametrize("is_refreshed", [False, True])
def test_a_restored_store_has_spares_too(tmp_path, log, harmed, is_refreshed):
    stores = source, backup, restored = [StoreConfig(data=tmp_path / name) for name in "abc"]
    if is_refreshed:
        copy(filled(source.data, 1), backup)
    filled(source.data)
    for step, pair in enumerate([(source, backup), (backup, restored), None]):
        if step == harmed:
            damage(stores[step], log)
        assert not pair or bool(copy(*pair).faults) == (harmed == 0)
    with open_store(restored) as store:
        write(store, [1, 5, 9], NOW)
        store.seal()
        assert watts(store, "job:watts", NOW - HOUR) == {str(job): job for job in range(9)}
        assert store.catalogue.size == 4 * 10


def test_a_spare_is_copied_in_few_writes_and_verified(tmp_path):
    copy(filled(tmp_path / "source"), backup := StoreConfig(data=tmp_path / "backup"))
    with contextlib.closing(open_backend(backup)) as backend:
        assert len(list(backend.read_catalogue(key_chunks.arrivals(1), 0))) == 1
    damage(backup, key_chunks.arrivals(1))
    assert "one of two lists" in verify(backup).faults[0]


def test_a_volume_without_a_sound_spare_holds_up_no_other_series(tmp_path):
    config = filled(tmp_path)
    with open_store(config) as store:
        write(store, [1, 5], NOW - 10 * MINUTE)
        store._upkeep.seal = lambda: None  # as in a crash
    damage(config, key_chunks.packed(0), key_chunks.arrivals(0))
    with open_store(config) as store:
        keys = [*keys_of(1, 5, 9), series_key("up")]
        receipt = store.write(Batch(keys, Samples.of(np.arange(13), np.full(13, NOW), np.ones(13))))
        assert (receipt.stored, receipt.refused) == (9, {"damaged_job": 4})
        store.seal()
        store.tidy()
        assert not store.gauges()["rackloop_store_head_samples"]
        assert watts(store, 'job:watts{job_id=~"5|9"}', NOW) == {"5": 1, "9": 1}
        assert watts(store, 'job:watts{job_id="5"}', NOW - 10 * MINUTE) == {"5": 5}
        with pytest.raises(Damaged):
            watts(store, "job:watts", NOW - 10 * MINUTE)


def test_a_chunk_that_is_gone_gives_no_series_anothers_id(tmp_path):
    config = filled(tmp_path, 3)
    sql(
        config, "store.db", "DELETE FROM catalogue WHERE position = ?", key_chunks.arrivals(0) << 32
    )
    with pytest.raises(Damaged):
        open_store(config)


@pytest.mark.parametrize("volume", [0, 1])
def test_a_summary_that_is_gone_costs_no_series(tmp_path, volume):
    source, backup = filled(tmp_path / "source"), StoreConfig(data=tmp_path / "backup")
    position = key_chunks.SUMMARIES << 32 | volume
    sql(source, "store.db", "DELETE FROM catalogue WHERE position = ?", position)
    with open_store(source) as store:
        assert watts(store, "job:watts", NOW - HOUR) == {str(job): job for job in range(9)}
    copy(source, backup)
    with open_store(backup) as store:
        assert watts(store, "job:watts", NOW - HOUR) == {str(job): job for job in range(9)}


def test_job_hashes_agree_with_their_definition():
    def naive(key):
        mixed = 0xCBF29CE484222325
        for byte in (job := key_labels(key).get("job_id", "")).encode():
            mixed = (mixed ^ byte) * 0x100000001B3 % 2**64
        return mixed >> 17 | 1 if job else 0

    rng, words = random.Random(2), ["job_id", "job_ids", "job", "a", "z", "810_3", "é" * 9]
    keys = [
        series_key(
            rng.choice(words), {each: rng.choice(words) for each in rng.sample(words, n % 4)}
        )
        for n in range(300)
    ]
    assert job_hashes(Keys.of(keys)).tolist() == list(map(naive, keys))


def test_slots_and_ranges_agree_with_sets():
    rng, slots, numbers, ranges = np.random.default_rng(3), Slots(), {}, []
    for size in (0, 1, 50, 9000, 3):
        near = rng.choice([0, FIRST_JOB_SERIES - 50, 2**31 - 30_000], size)
        series = (near + rng.integers(0, 1 + 3 * size, size)).astype(np.int32)
        assert slots.find(series).tolist() == [numbers.get(each, 0) for each in series.tolist()]
        expected = [numbers.setdefault(each, len(numbers) + 1) for each in series.tolist()]
        assert slots.take(series).tolist() == expected
        assert slots.series[1:].tolist() == list(numbers)
        ranges.append(directory.as_ranges(series))
        united = directory.united(ranges)
        assert directory.ids_in(united).tolist() == sorted(numbers)
        assert (np.diff(united) > 0).all()
