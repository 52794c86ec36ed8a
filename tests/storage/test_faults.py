"""The store on a backend that fails, and on one whose bytes were damaged."""

import contextlib
import itertools

import numpy as np
import pytest

from rackloop.core.clock import DAY, HOUR, LATEST, SECOND
from rackloop.core.config import Duration
from rackloop.core.errors import Damaged, Unavailable
from rackloop.core.grid import Steps
from rackloop.core.labels import Matcher
from rackloop.storage.backends.opening import open_backend
from rackloop.storage.config import StoreConfig
from rackloop.storage.copying import Copier
from rackloop.storage.manifest import read_manifest
from rackloop.storage.promql.engine import Engine
from rackloop.storage.store import Store
from rackloop.storage.verifying import verify_store
from rackloop.storage.walking import first_manifest
from tests.agent_process import wait_until
from tests.storage.naive import NOW, NaiveStore, batch_of, contents, random_batch

WRITES = {
    "append_catalogue",
    "append_journal",
    "trim_journal",
    "put_blobs",
    "drop_part",
    "drop_journal",
    "swap_register",
}


class Failing:
    """Passes calls on. A write raises if `fails(name)`, maybe after taking effect."""

    def __init__(self, backend, fails, takes_effect=False):
        self.backend, self.fails, self.takes_effect = backend, fails, takes_effect

    def __getattr__(self, name):
        def call(*arguments):
            failing = name in WRITES and self.fails(name)
            if self.takes_effect or not failing:
                result = getattr(self.backend, name)(*arguments)
            if failing:
                raise Unavailable("the disk is full")
            return result

        return call


def until_it_works(action):
    while True:
        with contextlib.suppress(Unavailable):
            return action()


@pytest.mark.parametrize("takes_effect", [False, True])
def test_failures_at_any_write_lose_nothing(site, takes_effect):
    rng, naive, dice = np.random.default_rng(0), NaiveStore(), np.random.default_rng(1)

    def flaky(backend):
        return Failing(backend, lambda _: dice.random() < 0.12, takes_effect)

    lease = Duration(SECOND)  # a store that fails to hand its lease back is waited out
    store = site.open(flaky, lease=lease)
    for step in range(36):
        batch = random_batch(rng, days=1)
        until_it_works(lambda: store.write(batch))  # noqa: B023
        naive.write(batch)
        site.now_ns += DAY
        with contextlib.suppress(Unavailable):
            store.seal() if step % 3 else store.tidy()
        if step % 5 == 0:
            site.crash()
            store = until_it_works(lambda: site.open(flaky, lease=lease))
        assert contents(store) == naive.contents()
    store = site.open()
    wait_until(lambda: store.gauges()["rackloop_store_keeper"])
    store.seal()
    store.tidy()
    assert contents(store) == naive.contents()
    assert sorted(site.backend.list_parts()) == sorted(
        p.id for p in read_manifest(site.backend).parts
    )


def test_writers_are_held_back_while_sealing_fails(site):
    broken = {"put_blobs"}
    store = site.open(lambda backend: Failing(backend, broken.__contains__), head_samples=1000)
    numbers = itertools.count()

    def write():
        return store.write(batch_of("m", NOW + 1000 * next(numbers) + np.arange(1000), range(1000)))

    write()
    with pytest.raises(Unavailable, match="the disk is full"):
        write()
    broken.clear()
    wait_until(lambda: store.gauges()["rackloop_store_parts"])
    until_it_works(write)
    assert len(contents(store)[b"m"]) == 2000


def test_a_damaged_block_is_named_and_the_rest_stays_readable(site):
    store = site.open()
    times = NOW + np.arange(5000)
    for name in ("a", "b"):
        store.write(batch_of(name, times, range(5000)))
    store.seal()
    store.write(batch_of("a", [NOW + 9000], [1]))
    store.seal()
    part = read_manifest(site.backend).parts[0].id
    [blob] = site.backend.get_blobs(part, [0])
    site.backend.put_blobs(part, 0, [blob[:-1] + bytes([blob[-1] ^ 1])])
    site.now_ns += DAY
    store.tidy()  # must neither fail nor drop anything

    a, b = (store.catalogue.select([Matcher("__name__", "=", name)]) for name in "ab")
    with pytest.raises(Damaged, match=rf"block 0 of part {part} \(2024-10-04T12:00:00Z to"):
        store.read(a, 0, LATEST)
    assert len(store.read(b, 0, LATEST).times) == 5000
    assert len(store.read(a, NOW + 5000, LATEST).times) == 1
    assert site.count("rackloop_store_damaged_total") == 2


def test_a_damaged_journal_record_costs_only_itself(site, caplog):
    def damaging(backend):
        append = backend.append_journal
        backend.append_journal = lambda journal, sequence, records: append(
            journal, sequence, [b"garbage"] if sequence == 1 else records
        )
        return backend

    store = site.open(damaging)
    for number in range(3):
        store.write(batch_of("m", [NOW + number], [number]))
    site.crash()
    assert [sample[1] for sample in contents(site.open())[b"m"]] == [0, 2]
    assert "record 1 of journal" in caplog.text


@pytest.mark.parametrize("takes_effect", [False, True])
def test_failures_while_days_expire_lose_nothing(site, tmp_path, takes_effect):
    start_ns, dice = NOW // DAY * DAY - 4 * DAY, np.random.default_rng(2)
    store, times = site.open(), start_ns + np.arange(1, 2881) * 60 * SECOND
    for name in ("job:m", "m"):
        store.write(batch_of(name, times, np.ones(len(times)), of=name))
    site.close()
    site.now_ns += HOUR
    failing = []

    def flaky(backend):
        return Failing(backend, lambda _: failing and dice.random() < 0.2, takes_effect)

    def assert_whole(store):
        for name in ("job:m", "m"):
            counts = Engine(store).grid(f"count_over_time({name}[1d])", Steps(start_ns, DAY, 3))
            assert counts.values[counts.present].tolist() == [1440, 1440]

    store = site.open(flaky, retention=Duration(DAY))
    failing.append(True)
    while any(day.raw for day in store.days(0, LATEST)):
        with contextlib.suppress(Unavailable):
            store.tidy()
        assert_whole(store)
    failing.clear()
    site.close()
    copy = StoreConfig(data=tmp_path / "copy")
    with contextlib.closing(site.connect()) as source:
        assert not verify_store(source, "", lambda _: None).faults
        with contextlib.closing(open_backend(copy)) as target:
            Copier(source, target, "", first_manifest(source, "")).run(lambda _: None)
    with Store.open(copy, clock=lambda: site.now_ns) as copied:
        assert_whole(copied)


@pytest.mark.parametrize("labels", [{}, {"job_id": "7"}])
def test_a_store_that_has_lost_sealed_series_gives_their_ids_to_no_others(site, labels):
    site.open().write(batch_of("kept", [NOW], [1], **labels))
    site.backend.append_catalogue = lambda *_: True
    site.store.write(batch_of("lost", [NOW], [2], **labels))
    site.close()
    with contextlib.closing(site.connect()) as backend, pytest.raises(Damaged, match="lost 1 s"):
        Store(backend, StoreConfig(), site.counters, lambda: NOW)
