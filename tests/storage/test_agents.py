"""Several stores on one backend, as several agents are."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import threading
import time

import numpy as np
import pytest

from rackloop.core.clock import DAY, HOUR, LATEST, SECOND
from rackloop.core.config import Duration
from rackloop.core.counters import Counters
from rackloop.core.errors import Unavailable
from rackloop.core.keys import Keys
from rackloop.core.samples import Event, Samples
from rackloop.server.ingest import Ingest
from rackloop.storage import upkeep
from rackloop.storage.admission import admit_batch
from rackloop.storage.catalogue import Catalogue
from rackloop.storage.compaction import FAN_IN
from rackloop.storage.config import StoreConfig
from rackloop.storage.journal import make_records
from rackloop.storage.keeper import Keeper
from rackloop.storage.leases import Lease, LeaseLost
from rackloop.storage.manifest import MANIFEST, read_manifest
from rackloop.storage.overtaking import RecentRecords
from rackloop.storage.part_reader import PartReader
from rackloop.storage.replica import Replica
from rackloop.storage.retention import Retention
from rackloop.storage.store import Store
from tests.agent_process import wait_until
from tests.storage.naive import NOW, NaiveStore, batch_of, contents, random_batch

KEEP = Retention.at(NOW, StoreConfig())


class Link:
    """One agent's way to the backend. It can be cut, and can stall the agent before a call."""

    shared = True

    def __init__(self, backend):
        self.backend = backend
        self.cut = False
        self.stall_at = None
        self.stall_after = None  # the name of a call and its first argument
        self.stalled, self.resumed = threading.Event(), threading.Event()

    def close(self):
        pass

    def __getattr__(self, name):
        def call(*arguments):
            if name == self.stall_at or self.stalled.is_set():
                self.stalled.set()
                self.resumed.wait()
            if self.cut:
                raise Unavailable("no quorum")
            result = getattr(self.backend, name)(*arguments)
            if (name, *arguments[:1]) == self.stall_after:
                self.stalled.set()
            return result

        return call


@pytest.fixture
def join(backend):
    stores, ticks = [], itertools.count(step=1000)

    def join(skew_ns=0, **settings):
        link = Link(backend)
        config = StoreConfig(lease=Duration(SECOND), **settings)
        stores.append(Store(link, config, Counters(), lambda: NOW + skew_ns + next(ticks)))
        stores[-1].link = link
        wait_until(lambda: any(map(is_keeper, stores)), seconds=30)
        return stores[-1]

    yield join
    for store in stores:
        store.link.resumed.set()
        store.close()


class Bare:
    """An agent without background work, for tests that choose every step."""

    def __init__(self, backend):
        self.link, self.counters = Link(backend), Counters()
        self.catalogue = Catalogue(self.link, 100)
        self.replica = Replica(self.link, self.catalogue, 1000, self.counters, lambda: NOW)

    def write(self, time_ns):
        admitted = admit_batch(batch_of("m", [time_ns], [1]), "", self.catalogue, NOW, 0)
        self.replica.append(admitted.samples, ())

    def take_over(self):
        reader = PartReader(self.link)
        return Keeper(self.link, self.catalogue, reader, self.counters, lambda: NOW, lambda: None)

    def count_samples(self):
        self.replica.catch_up()
        manifest, heads = self.replica.picture
        return sum(each.samples for each in (*manifest.parts, *heads))


def is_keeper(store):
    return upkeep.KEEPER in store.leases.held()


def current(store):
    store.catch_up()
    return contents(store)


def values(store):
    return [bits for _, bits, _ in current(store).get(b"m", [])]


def in_background(action):
    outcome = []

    def run():
        try:
            outcome.append(action())
        except Unavailable as error:
            outcome.append(error)

    thread = threading.Thread(target=run)
    thread.start()
    return lambda: thread.join() or outcome[0]


@pytest.mark.parametrize("seed", range(2))
def test_every_agent_answers_for_all_writes_even_with_skewed_clocks(join, seed):
    rng, naive = np.random.default_rng(seed), NaiveStore()
    stores = [join(skew_ns, head_samples=3000) for skew_ns in (0, HOUR, -HOUR)]
    for _ in range(40):
        batch, writer = random_batch(rng), rng.choice(stores)
        writer.catch_up()  # as it does twice a second, which sets its hybrid clock
        writer.write(batch)
        naive.write(batch)
        if rng.random() < 0.2:
            rng.choice(stores).tidy()
        assert current(rng.choice(stores)) == naive.contents()
    assert read_manifest(stores[0].link).seals > 3
    assert current(join()) == naive.contents()


def test_the_later_of_two_writes_wins_whichever_journal_is_read_first(join):
    first, second, reader = join(), join(), join()
    second.write(batch_of("m", [NOW], [0]))  # its journal is now the one that is read first
    first.write(batch_of("m", [NOW + 1], [0]))
    reader.link.cut = True
    first.write(batch_of("m", [NOW], [1]))
    second.write(batch_of("m", [NOW], [2]))
    reader.link.cut = False
    assert values(reader) == values(first) == [2, 0]


def test_a_write_never_shows_without_one_that_was_acknowledged_before_it(backend):
    first, second, reader = Bare(backend), Bare(backend), Bare(backend)
    first.write(NOW), second.write(NOW + 1)
    assert reader.count_samples() == 2
    journals_read = []

    def read_journal(journal, sequence):
        if len(journals_read) == 1:  # just after the first one's journal had nothing new
            first.write(NOW + 2), second.replica.catch_up(), second.write(NOW + 3)
        journals_read.append(journal)
        return backend.read_journal(journal, sequence)

    reader.link.read_journal = read_journal
    assert reader.count_samples() == 4
    assert len(journals_read) == 3
    first.write(NOW + 4)
    assert reader.count_samples() == 5
    assert len(journals_read) == 3 + 2  # nothing was read before the one with news


def test_a_slow_write_does_not_replace_a_later_one(join):
    keeper, slow = join(), join()
    slow.write(batch_of("m", [NOW], [0]))
    slow.link.stall_at = "append_journal"
    outcome = in_background(lambda: slow.write(batch_of("m", [NOW, NOW + 1], [1, 1])))
    slow.link.stalled.wait()
    keeper.write(batch_of("m", [NOW], [2]))
    slow.link.resumed.set()
    outcome()
    assert values(keeper) == values(slow) == [2, 1]
    keeper.seal()
    assert values(join()) == [2, 1]


@pytest.mark.parametrize(("passing", "winner"), [(1_990_000, 2), (2_010_000, 1)])
def test_a_slow_write_loses_until_two_million_samples_have_passed_it(passing, winner):
    def record(stamp, times, value):
        samples = Samples.of(np.zeros_like(times), times, np.full(len(times), value))
        return make_records(samples, (), stamp, (1, 0))

    recent, rival = RecentRecords(), np.array([NOW])
    for each in [*record(2, rival, 2), *record(3, np.arange(passing), 3)]:
        recent.add(1, each)
    appended = [samples for samples, _ in recent.add(2, *record(1, rival, 1))]
    assert Samples.join(appended).bits[-1] == winner


def test_an_agent_that_is_cut_off_errs_and_then_catches_up_over_seals(join):
    keeper, other = join(), join()
    keeper.write(batch_of("m", [NOW], [1]))
    assert values(other) == [1]
    other.link.cut = True
    for number in (2, 3):
        keeper.write(batch_of("m", [NOW + number], [number]))
        keeper.seal()
    keeper.write(batch_of("m", [NOW + 4], [4]))
    for action in (other.catch_up, lambda: other.write(batch_of("m", [NOW + 9], [9]))):
        with pytest.raises(Unavailable):
            action()
    other.link.cut = False
    assert values(other) == [1, 2, 3, 4]
    assert other.gauges()["rackloop_store_head_samples"] == 1


def test_a_dead_agents_journal_is_sealed_and_freed(join, monkeypatch, backend):
    monkeypatch.setattr(upkeep, "_SILENT_RENEWALS", 1)
    dead, survivor = join(), join()
    dead.write(batch_of("m", [NOW], [1]))
    dead.link.cut = True
    wait_until(lambda: not any(each.open for each in read_manifest(backend).journals.values()))
    survivor.seal()
    survivor.tidy()
    assert (read_manifest(backend).journals, backend.list_journals()) == ({}, [])
    assert values(join()) == [1]


def test_a_write_that_stalls_until_its_journal_is_gone_is_still_kept(join, monkeypatch, backend):
    keeper, sleeper = join(), join()
    sleeper.write(batch_of("m", [NOW], [1]))
    sleeper.link.stall_at = "append_journal"
    outcome = in_background(lambda: sleeper.write(batch_of("m", [NOW + 1], [2])))
    monkeypatch.setattr(upkeep, "_SILENT_RENEWALS", 1)
    wait_until(lambda: not any(each.open for each in read_manifest(backend).journals.values()))
    monkeypatch.undo()
    keeper.seal()
    keeper.tidy()
    sleeper.link.resumed.set()
    assert outcome().stored == 1
    assert values(keeper) == values(sleeper) == [1, 2]


@pytest.mark.parametrize("moment", ["put_blobs", "trim_journal", "list_parts"])
def test_a_keeper_that_wakes_after_its_lease_harms_nothing(join, moment, backend):
    former, successor = join(), join()
    former.write(batch_of("m", [NOW, NOW + 1], [1, 2]))
    former.link.stall_at = moment
    outcome = in_background(lambda: (former.seal(), former.tidy()))
    wait_until(lambda: is_keeper(successor), seconds=30)
    successor.write(batch_of("m", [NOW + 1], [20]))
    successor.seal()
    successor.write(batch_of("m", [NOW + 2], [30]))
    before = read_manifest(backend)

    former.link.resumed.set()
    outcome()
    former.tidy()
    assert not is_keeper(former)
    assert read_manifest(backend).parts == before.parts
    assert values(former) == values(successor) == values(join()) == [1, 20, 30]
    successor.tidy()
    assert sorted(backend.list_parts()) == sorted(part.id for part in before.parts)


def fail_to_seal(*_):
    raise MemoryError


def test_a_keeper_that_cannot_seal_hands_over(join):
    failing, other = join(), join()
    failing.link.put_blobs = fail_to_seal
    failing.write(batch_of("m", [NOW], [1]))
    other.seal()
    wait_until(lambda: read_manifest(other.link).parts, seconds=30)
    failing.write(batch_of("m", [NOW + 1], [2]))
    assert is_keeper(other)
    assert values(failing) == values(other) == [1, 2]


def test_a_lease_that_nobody_takes_returns_to_the_agent_that_resigned(join):
    alone = join()
    alone.leases.resign(upkeep.KEEPER)
    alone.leases.renew()
    wait_until(lambda: is_keeper(alone), seconds=30)
    alone.write(batch_of("m", [NOW], [1]))
    alone.seal()
    assert read_manifest(alone.link).parts


def test_a_lease_has_one_owner_and_passes_on(join):
    first, second = join(), join()
    for store in (first, second):
        store.leases.want(["work"])
        store.leases.renew()
    token = first.leases.held()["work"]
    assert "work" not in second.leases.held()
    first.leases.confirm("work", token)
    first.link.cut = True
    wait_until(lambda: "work" in second.leases.held(), seconds=30)
    assert "work" not in first.leases.held()
    first.link.cut = False
    with pytest.raises(Unavailable, match="passed to another agent"):
        first.leases.confirm("work", token)


def test_an_agent_with_small_heads_gets_the_keeper_to_seal(join):
    keeper, small = join(), join(head_samples=1000)
    for first in range(0, 4000, 1000):
        small.write(batch_of("m", NOW + first + np.arange(1000), range(1000)))
    assert len(values(keeper)) == 4000


def test_text_that_changes_back_through_another_agent_is_kept(join):
    stores = [join(), join()]
    series = stores[0].catalogue.register(Keys.of([b"state"]))
    for step, text in enumerate(["GOOD", "BAD", "GOOD"]):
        stores[step % 2].catalogue.register(Keys.of([b"state"]))
        stores[step % 2].commit(Samples.empty(), [Event(0, NOW + step, text)])
    stores[1].catch_up()
    assert [event.text for event in stores[1].events(series, 0, LATEST)] == ["GOOD", "BAD", "GOOD"]


def test_any_agent_can_have_samples_deleted(join):
    keeper, other = join(), join()
    other.write(batch_of("m", [NOW - DAY, NOW, NOW + 1], [1, 2, 3]))
    request = other.start_deletion(other.catalogue.select([]), 0, NOW)
    wait_until(lambda: other.deletion_is_done(request), seconds=30)
    assert values(other) == values(keeper) == [3]


def test_concurrent_writers_lose_nothing_while_keepers_come_and_go(join):
    stores = [join(head_samples=2000) for _ in range(3)]
    acknowledged, stop = [], threading.Event()
    requests = itertools.count()

    def write(store):
        while not stop.is_set():
            times = NOW + 200 * next(requests) + np.arange(200)
            with contextlib.suppress(Unavailable):
                store.write(batch_of("m", times, times))
                acknowledged.extend(times.tolist())
            stop.wait(0.005)

    writers = [in_background(lambda store=store: write(store)) for store in stores]
    try:
        for _ in range(3):
            keeper = wait_until(lambda: next(filter(is_keeper, stores), None), seconds=30)
            enough = len(acknowledged) + 10_000
            wait_until(lambda: len(acknowledged) > enough, seconds=60)  # noqa: B023
            keeper.link.cut = True
            wait_until(lambda: any(is_keeper(each) for each in stores if each is not keeper))  # noqa: B023
            keeper.link.cut = False
    finally:
        stop.set()
        for finish in writers:
            finish()
    for store in stores:
        assert set(acknowledged) <= set(values(store))


def test_a_journal_that_is_closed_before_its_first_record_is_not_used(backend):
    keeper, sleeper = Bare(backend), Bare(backend)
    sleeper.link.stall_after = "swap_register", MANIFEST
    outcome = in_background(lambda: sleeper.write(NOW))
    sleeper.link.stalled.wait()
    keeper.take_over().close_journals(list(read_manifest(backend).journals))
    assert keeper.count_samples() == 0
    sleeper.link.resumed.set()
    assert outcome() is None
    assert keeper.count_samples() == 1


def test_a_former_keeper_keeps_what_its_successors_seal_lacks(backend):
    former, successor, visitor = Bare(backend), Bare(backend), Bare(backend)
    successor.write(NOW)
    frozen = successor.replica.freeze()
    visitor.write(NOW + 1)
    visitor.replica.leave()
    former.replica.freeze()
    successor.take_over().seal(frozen)
    assert former.count_samples() == 2


def test_a_starting_agent_knows_the_series_of_a_seal_that_came_meanwhile(backend):
    keeper, catalogue = Bare(backend), Catalogue(backend, 100)
    keeper.write(NOW)
    keeper.take_over().seal(keeper.replica.freeze())
    Replica(Link(backend), catalogue, 1000, Counters(), lambda: NOW)
    assert catalogue.size == 1


def test_a_former_keeper_does_not_take_freed_parts_for_damage(backend):
    former, successor = Bare(backend), Bare(backend)
    tenure = former.take_over()
    for number in range(FAN_IN):
        former.write(NOW + number)
        tenure.seal(former.replica.freeze())
    successor.replica.catch_up()
    with pytest.raises(Unavailable, match="taken over"):
        tenure.tidy(KEEP, between_slices=lambda: successor.take_over().tidy(KEEP, lambda: None))
    assert b"rackloop_store_damaged_total" not in former.counters.totals()


def test_readers_that_queued_behind_a_failure_share_it(backend):
    agent, asked_s = Bare(backend), time.monotonic()
    agent.link.cut = True
    with pytest.raises(Unavailable):
        agent.replica.catch_up()
    agent.link.cut = False
    with pytest.raises(Unavailable, match="no quorum"):
        agent.replica.catch_up(asked_s)
    assert agent.count_samples() == 0


@pytest.mark.parametrize(("lease", "stored"), [(None, 0), (("lost", 1), 5)])
def test_writers_share_an_outage_that_they_queued_behind_but_not_a_lost_lease(join, lease, stored):
    store = join()
    ingest, queued = Ingest(store, Counters(), lambda: NOW), threading.Event()

    def first_in_the_queue():
        queued.wait()
        if lease:
            store.leases.confirm(*lease)
        raise Unavailable("no quorum")

    async def write_all():
        first = ingest.submit(first_in_the_queue)
        batches = (batch_of("m", [NOW + number], [number]) for number in range(5))
        outcomes = asyncio.gather(first, *map(ingest.batch, batches), return_exceptions=True)
        asyncio.get_running_loop().call_soon(queued.set)
        refused = sum(isinstance(outcome, Unavailable) for outcome in await outcomes)
        await ingest.batch(batch_of("m", [NOW + 5], [5]))
        return refused

    with contextlib.closing(ingest):
        assert asyncio.run(write_all()) == 6 - stored
    assert len(values(store)) == stored + 1


def test_a_keeper_that_loses_its_lease_in_a_deletion_does_not_skip_the_head(join, monkeypatch):
    store = join()
    store.write(batch_of("m", [NOW, NOW + 1], [1, 2]))
    store._upkeep.sealer.stop()
    keepers = iter([wait_until(store._upkeep._keeper)])  # and after that, none
    monkeypatch.setattr(store._upkeep, "_keeper", lambda **_: next(keepers, None))
    request = store.start_deletion(store.catalogue.select([]), 0, NOW)
    store.tidy()
    assert store.deletion_is_done(request)
    assert values(store) == [2]


def test_heads_stay_bounded_while_the_keeper_cannot_seal(join, monkeypatch):
    keeper, other = join(head_samples=1000), join(head_samples=1000)
    acknowledged = []

    def write():
        times = NOW + len(acknowledged) + np.arange(100)
        with contextlib.suppress(Unavailable):
            other.write(batch_of("m", times, times))
            acknowledged.extend(times.tolist())
            return True

    def refuse(*_):
        raise Unavailable("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(keeper.link.backend, "put_blobs", refuse)
        patch.setattr("rackloop.storage.store._WAIT_FOR_SEAL_S", 0.1)
        assert not all(write() for _ in range(30))
    wait_until(write, seconds=60)
    assert values(keeper) == acknowledged


def test_an_operator_paused_after_its_lease_was_confirmed_publishes_nothing(join):
    former, successor = join(), join()

    def write(store, token, time_ns, value):
        admitted = admit_batch(batch_of("m", [time_ns], [value]), "", store.catalogue, NOW, 0)
        store.commit(admitted.samples, lease=Lease("rule", token))

    token = former.hold(["rule"])["rule"]
    write(former, token, NOW, 1)
    former.link.stall_at = "append_journal"
    with concurrent.futures.ThreadPoolExecutor() as pool:
        stale = pool.submit(write, former, token, NOW + 1, 2)
        assert former.link.stalled.wait(30)
        write(successor, wait_until(lambda: successor.hold(["rule"]), 30)["rule"], NOW + 2, 3)
        former.link.resumed.set()
        with pytest.raises(LeaseLost):
            stale.result()
    stores = former, successor, join()
    assert [values(store) for store in stores] == [[1, 3]] * 3
    successor.seal()
    assert [values(store) for store in stores] == [[1, 3]] * 3


def test_a_record_that_lands_behind_a_fence_is_void_for_a_reader_that_had_fetched_it(backend):
    writer, reader, fencer = Bare(backend), Bare(backend), Bare(backend)
    writer.write(NOW)
    assert reader.count_samples() == 1
    [journal] = read_manifest(backend).journals
    fencer.replica.fence()
    backend.append_journal(journal, 1, list(backend.read_journal(journal, 0)))
    assert [each.count_samples() for each in (reader, fencer, Bare(backend))] == [1, 1, 1]
    writer.write(NOW + 1)
    assert [each.count_samples() for each in (reader, fencer, writer)] == [2, 2, 2]
