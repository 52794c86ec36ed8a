"""Copying and verifying, on the backends themselves."""

import contextlib
import itertools
import shutil
import sqlite3
import threading

import numpy as np
import pytest
from msgspec.structs import replace

from rackloop.core.clock import EARLIEST, LATEST, SECOND
from rackloop.core.errors import BadInput, Damaged, RackloopError, Unavailable
from rackloop.core.samples import Event, Samples
from rackloop.core.timetext import format_time
from rackloop.storage import walking
from rackloop.storage.backends.opening import open_backend, open_existing
from rackloop.storage.config import StoreConfig
from rackloop.storage.copying import Copier, copy_store
from rackloop.storage.manifest import read_manifest
from rackloop.storage.store import Store
from rackloop.storage.verifying import verify_store
from tests.storage.naive import NOW, NaiveStore, batch_of, contents, random_batch


class Source:
    """A store in use, and what it should hold."""

    def __init__(self, config):
        self.config, self.naive, self.rng = config, NaiveStore(), np.random.default_rng(7)
        self.store = open_store(config)

    def write(self, batch=None):
        batch = batch or random_batch(self.rng, days=1)
        self.store.write(batch)
        self.naive.write(batch)

    def fill(self):
        """Parts, and a journal that overwrites some of their samples."""
        self.write()
        self.store.seal()
        self.write()
        self.write()

    def compact(self):
        self.store.seal()
        request = self.store.start_deletion(np.array([0], np.int32), EARLIEST, LATEST)
        self.store.tidy()
        assert self.store.deletion_is_done(request)
        del self.naive.series[self.store.catalogue.keys(np.array([0], np.int32))[0]]


class Watched:
    """A backend that calls `before(name)` ahead of each of its methods."""

    def __init__(self, backend, before):
        self.backend, self.before, self.shared = backend, before, backend.shared

    def __getattr__(self, name):
        self.before(name)
        return getattr(self.backend, name)


class Killed(BaseException):
    pass


@pytest.fixture
def folder(tmp_path):
    return lambda name: StoreConfig(data=tmp_path / name)


@pytest.fixture
def source(folder):
    source = Source(folder("source"))
    with source.store:
        yield source


def open_store(config):
    return Store.open(config, clock=lambda: NOW)


def ignore(_):
    pass


def copy(source, target):
    return copy_store(source, target, ignore)


def watched_copy(source, target, reading=ignore, writing=ignore):
    with (
        contextlib.closing(open_existing(source)) as origin,
        contextlib.closing(open_backend(target)) as destination,
    ):
        first = walking.first_manifest(origin, source.place)
        watched = Watched(origin, reading), Watched(destination, writing)
        return Copier(*watched, target.place, first).run(ignore)


def verify(config, reading=ignore):
    with contextlib.closing(open_existing(config)) as backend:
        return verify_store(Watched(backend, reading), config.place, ignore)


def held(config):
    """Read from a twin, since opening a copy ends its refreshes."""
    twin = config.data.with_name("twin")
    shutil.rmtree(twin, ignore_errors=True)
    with open_store(StoreConfig(data=shutil.copytree(config.data, twin))) as store:
        return contents(store)


def sql(config, file, statement, *values):
    with contextlib.closing(sqlite3.connect(config.data / file)) as database, database:
        assert database.execute(statement, values).rowcount


def once(when, action):
    """For Watched: acts before the first call of the method `when`."""
    waiting = [action]
    return lambda name: name == when and waiting and waiting.pop()()


def test_a_copy_holds_parts_journals_and_events_and_can_be_written_to(source, folder):
    source.fill()
    event = Event(0, NOW, "draining")
    source.store.commit(Samples.empty(0), [event])
    assert copy(source.config, folder("copy")).faults == []
    assert verify(folder("copy")).faults == []
    with contextlib.closing(open_existing(folder("copy"))) as backend:
        assert [each.open for each in read_manifest(backend).journals.values()] == [False]
        assert backend.register_version("leases") == 0
    for _ in range(3):  # its versions pass the ids of the source's journals
        with open_store(folder("copy")) as store:
            assert contents(store) == source.naive.contents()
            assert store.events(np.array([0], np.int32), EARLIEST, LATEST) == [event]
            batch = random_batch(source.rng)
            store.write(batch)
            source.naive.write(batch)


def test_a_refresh_moves_only_new_parts_and_drops_old_ones(source, folder):
    source.fill()
    first = copy(source.config, folder("copy"))
    calls = []
    again = watched_copy(source.config, folder("copy"), reading=calls.append)
    assert (first.new_parts, again.new_parts) == (first.parts, 0)
    assert "get_blobs" not in calls
    source.compact()
    assert copy(source.config, folder("copy")).dropped_parts > 0
    assert held(folder("copy")) == source.naive.contents()
    with contextlib.closing(open_existing(folder("copy"))) as backend:
        assert set(backend.list_parts()) == {part.id for part in read_manifest(backend).parts}
        assert backend.list_journals() == []


@pytest.mark.parametrize("when", ["read_journal", "get_blobs"])
def test_sealing_and_compacting_under_the_reader(source, folder, when):
    source.fill()
    assert watched_copy(source.config, folder("copy"), once(when, source.compact)).faults == []
    assert held(folder("copy")) == source.naive.contents()
    source.write(batch_of("late", [NOW], [1]))
    source.naive.series[source.store.catalogue.keys(np.array([0], np.int32))[0]] = {}
    assert verify(source.config, once(when, source.compact)).faults == []


def test_copies_beside_a_busy_writer_hold_what_was_acknowledged(source, folder):
    stop, acknowledged = threading.Event(), [0]
    source.write(batch_of("count", [NOW], [0]))

    def work():
        while not stop.is_set():
            number = acknowledged[-1] + 1
            source.write(batch_of("count", [NOW + number], [number], host=f"n{number % 50}"))
            acknowledged.append(number)
            if number % 3 == 0:
                source.store.seal()

    writer = threading.Thread(target=work)
    writer.start()
    try:
        while len(acknowledged) < 150 and writer.is_alive():
            before = set(acknowledged)
            assert copy(source.config, folder("copy")).faults == []
            assert verify(source.config).faults == []
            assert before <= {bits for run in held(folder("copy")).values() for _, bits, _ in run}
    finally:
        stop.set()
        writer.join()
    assert len(acknowledged) >= 150


@pytest.mark.parametrize("refresh", [False, True])
def test_interruption_before_every_write(source, folder, refresh):
    source.fill()
    earlier = source.naive.contents()
    if refresh:
        copy(source.config, folder("earlier"))
        source.compact()
        source.write()
    writes = ("append", "put", "swap", "drop")
    for limit in itertools.count(1):
        target, calls = folder(f"copy{limit}"), itertools.count()

        def kill(name, limit=limit, calls=calls):
            if name.startswith(writes) and next(calls) == limit:
                raise Killed(name)

        if refresh:
            shutil.copytree(folder("earlier").data, target.data)
        try:
            watched_copy(source.config, target, writing=kill)
            break
        except Killed as killed:
            published = str(killed).startswith("drop")
        if published or refresh:
            assert held(target) == (source.naive.contents() if published else earlier)
        else:
            with pytest.raises(RackloopError):
                held(target)
            with pytest.raises(BadInput, match="unfinished copy"):
                verify(target)
        assert copy(source.config, target).faults == []
        assert held(target) == source.naive.contents()
    assert limit > 6


def test_refused_destinations(source, folder):
    source.fill()
    for name in ("older", "used", "newer"):
        copy(source.config, folder(name))
    with open_store(folder("used")) as used, open_store(folder("other")) as other:
        used.write(batch_of("own", [NOW], [1]))
        other.write(batch_of("own", [NOW], [1]))
        with pytest.raises(BadInput, match=r"another rackloop agent is using"):
            copy(source.config, folder("used"))
    source.store.seal()
    copy(source.config, folder("newer"))
    for origin, target, reason in [
        ("source", "other", "another store"),
        ("source", "used", "written to it since"),
        ("source", "source", "onto itself"),
        ("older", "newer", "later state"),
    ]:
        with pytest.raises(BadInput, match=reason):
            copy(folder(origin), folder(target))
    assert held(folder("newer")) == source.naive.contents()
    assert b"own" in held(folder("used"))


def test_a_restored_store_refreshes_its_backup_but_not_the_original(folder):
    with open_store(folder("original")) as store:
        store.write(batch_of("old", [NOW], [1]))
    copy(folder("original"), folder("backup"))
    copy(folder("backup"), folder("restored"))
    with open_store(folder("restored")) as store:
        store.write(batch_of("new", [NOW], [1]))
    copy(folder("restored"), folder("backup"))
    assert set(held(folder("backup"))) == {b"old", b"new"}
    with pytest.raises(BadInput, match="is the original"):
        copy(folder("backup"), folder("original"))


@pytest.mark.parametrize("is_used", [False, True])
def test_an_older_backup_never_replaces_what_a_newer_one_holds(source, folder, is_used):
    source.fill()
    for name in ("oldest", "old"):
        copy(source.config, folder(name))
    source.write(batch_of("power", [NOW + 1], [1]))
    source.write(batch_of("power", [NOW + 2], [1]))
    copy(source.config, folder("new"))
    copy(folder("old"), folder("restored"))
    if is_used:
        with open_store(folder("restored")) as store:
            store.write(batch_of("power", [NOW + 3], [1]))
    with pytest.raises(BadInput, match="a later state"):
        copy(folder("restored"), folder("new"))
    assert not copy(folder("restored"), folder("oldest")).faults


def test_two_restored_stores_do_not_mix_in_one_backup(source, folder):
    source.fill()
    for number, name in enumerate(("left", "right")):
        copy(source.config, folder(name))
        with open_store(folder(name)) as store:
            store.write(batch_of("power", [NOW + number], [1]))
    copy(folder("left"), folder("backup"))
    with pytest.raises(BadInput, match="another history"):
        copy(folder("right"), folder("backup"))
    assert held(folder("backup")) == held(folder("left"))


def test_a_source_is_neither_created_nor_changed(folder):
    with pytest.raises(BadInput, match="holds no store"):
        copy(folder("source"), folder("copy"))
    assert not list(folder("source").data.parent.iterdir())
    with open_store(folder("source ?%")) as store:
        store.write(batch_of("power", [NOW], [1]))
    files = {path: path.read_bytes() for path in folder("source ?%").data.iterdir()}
    copy(folder("source ?%"), folder("copy"))
    assert files == {path: path.read_bytes() for path in files}


def test_a_destination_that_loses_a_write_is_noticed(source, folder):
    source.fill()
    lose = once("get_blobs", lambda: sql(folder("copy"), "store.db", "DELETE FROM blobs"))
    calls = []

    def writing(name):
        calls.append(name)
        if "put_blobs" in calls:
            lose(name)

    with pytest.raises(Damaged, match="back as it was written"):
        watched_copy(source.config, folder("copy"), writing=writing)


@pytest.fixture
def two_blocks(source):
    """Blobs 0 and 1 are blocks, 2 their page and 3 the root; then records 2 to 4."""
    times = NOW + SECOND * np.arange(-5000, 0)
    for name in ("power", "temperature"):
        source.write(batch_of(name, times, np.arange(5000), host="n1"))
    source.store.seal()
    for number in range(3):
        source.write(batch_of("fan", [NOW + number], [number]))
    return f"from {format_time(int(times[0]))} to {format_time(int(times[-1]))}"


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("UPDATE blobs SET blob = x'0102030405' WHERE number = 0", "checksum does not match"),
        ("DELETE FROM blobs WHERE number = 0", "is missing"),
    ],
)
def test_a_bad_block_is_named_and_the_rest_is_copied(source, folder, two_blocks, statement, cause):
    sql(source.config, "store.db", statement)
    [fault] = verify(source.config).faults
    assert (
        f'{cause}. It affects 5,000 samples {two_blocks} in 1 series:\n  power{{host="n1"}}'
        in fault
    )
    for _ in range(2):
        [fault] = copy(source.config, folder("copy")).faults
        assert cause in fault
    with open_store(folder("copy")) as store:
        rest = np.array([1, 2], np.int32)
        assert contents(store, series=rest) == contents(source.store, series=rest)


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("UPDATE blobs SET blob = (SELECT blob FROM blobs WHERE number = 1) WHERE number = 0",
         "does not hold what its directory says"),
        ("UPDATE blobs SET blob = (SELECT blob FROM blobs WHERE number = 2) WHERE number = 0",
         "does not decode"),
        ("DELETE FROM blobs WHERE number = 2", "10,000 samples from"),
        ("DELETE FROM blobs WHERE number = 3", "all 10,000 samples"),
        ("DELETE FROM catalogue WHERE position = 1", "catalogue chunk 1 is missing"),
        ("DELETE FROM catalogue WHERE position = 2", "the catalogue has lost"),
    ],
)  # fmt: skip
def test_verify_finds(source, two_blocks, statement, words):
    assert verify(source.config)[:3] == (3, 1, 10_003)
    sql(source.config, "store.db", statement)
    assert words in verify(source.config).faults[0]


def test_records_after_a_missing_one_are_copied(source, folder, two_blocks):
    sql(source.config, "journal.db", "DELETE FROM records WHERE sequence = 3")
    for faults in (verify(source.config).faults, copy(source.config, folder("copy")).faults):
        assert len(faults) == 1
        assert faults[0].startswith("record 3 of journal")
    assert [bits for _, bits, _ in held(folder("copy"))[b"fan"]] == [0, 2]


def test_a_damaged_catalogue_does_not_spoil_a_backup(source, folder, two_blocks):
    copy(source.config, folder("copy"))
    earlier = source.naive.contents()
    source.write(batch_of("new", [NOW], [1]))
    sql(source.config, "store.db", "UPDATE catalogue SET chunk = x'00' WHERE position = 3")
    with pytest.raises(Damaged, match="catalogue chunk 3"):
        copy(source.config, folder("copy"))
    assert held(folder("copy")) == earlier


@pytest.mark.parametrize(
    "statement",
    ["DELETE FROM blobs WHERE number = 0", "DELETE FROM catalogue WHERE position = 3"],
)
def test_damage_replaces_nothing_sound_in_a_backup(source, folder, two_blocks, statement):
    copy(source.config, folder("copy"))
    earlier = source.naive.contents()
    source.write(batch_of("new", [NOW], [1]))
    source.compact()
    sql(source.config, "store.db", statement)
    for _ in range(2):
        with pytest.raises(Damaged, match="keeps its earlier state"):
            copy(source.config, folder("copy"))
    assert held(folder("copy")) == earlier


def test_a_refresh_names_damage_to_the_backups_catalogue(source, folder, two_blocks):
    copy(source.config, folder("copy"))
    sql(folder("copy"), "store.db", "UPDATE catalogue SET chunk = x'00' WHERE position = 1")
    with pytest.raises(BadInput, match=r"copy has damage \(catalogue chunk 1 .*copy to a new"):
        copy(source.config, folder("copy"))


def test_to_cassandra_and_back(source, folder, cassandra, cassandra_url):
    keyspace = replace(folder("unused"), url=cassandra_url)
    with pytest.raises(BadInput, match="holds no store"):
        copy(keyspace, folder("back"))
    names = cassandra.cql("SELECT keyspace_name FROM system_schema.keyspaces")
    assert cassandra_url.rpartition("/")[2] not in str(names)

    source.fill()
    copy(source.config, keyspace)
    source.compact()
    source.write()
    assert copy(source.config, keyspace).dropped_parts > 0
    earlier = source.naive.contents()
    source.store.seal()
    with contextlib.ExitStack() as running:
        agents = []

        def start_agent():
            agents.append(running.enter_context(open_store(keyspace)))
            agents[0].tidy()

        with pytest.raises(Unavailable, match="has started to use"):
            watched_copy(source.config, keyspace, once("get_blobs", start_agent))
        with pytest.raises(BadInput, match="is in use"):
            copy(source.config, keyspace)
        assert contents(agents[0]) == earlier

        agents.append(running.enter_context(open_store(keyspace)))
        for agent in agents * 2:
            batch = random_batch(source.rng)
            agent.write(batch)
            source.naive.write(batch)
        assert copy(keyspace, folder("back")).records > 0
        assert held(folder("back")) == source.naive.contents()
        assert watched_copy(keyspace, folder("back"), once("read_journal", agents[0].seal))
        assert held(folder("back")) == source.naive.contents()
        assert verify(keyspace).faults == []
