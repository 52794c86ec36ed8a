"""What is particular to Cassandra, on one node."""

import contextlib
import gc
import random
import weakref

import pytest
from cassandra import ConsistencyLevel, WriteTimeout, WriteType

from rackloop.core.clock import DAY, HOUR
from rackloop.core.config import Duration
from rackloop.core.errors import BadInput, Unavailable
from rackloop.storage.backends import cassandra_listing, cassandra_schema
from rackloop.storage.backends.cassandra import CassandraBackend
from rackloop.storage.config import CassandraConfig, CassandraUrl
from tests.agent_process import wait_until
from tests.storage.naive import NOW, batch_of, contents

TIMEOUT = WriteTimeout("timed out", write_type=WriteType.CAS)


@pytest.fixture
def connect(cassandra_url):
    return lambda **settings: CassandraBackend(cassandra_url, CassandraConfig(**settings))


@pytest.fixture
def keyspace(cassandra_url):
    return CassandraUrl.parse(cassandra_url).keyspace


def requests_of(backend):
    """A list that receives each request that the backend sends from now on."""
    requests = []
    backend._session._session.add_request_init_listener(requests.append)
    return requests


def test_requests_leave_memory_without_the_garbage_collector(connect):
    with contextlib.closing(connect()) as backend:
        requests = requests_of(backend)
        gc.disable()
        try:
            backend.put_blobs(1, 0, [b"block"])
            assert backend.get_blobs(1, [0]) == [b"block"]
            remaining = weakref.WeakSet(requests)
            assert len(remaining) > 2
            requests.clear()
            wait_until(lambda: not remaining)
        finally:
            gc.enable()


def test_a_later_format_is_refused_untouched(cassandra, connect, keyspace):
    connect().close()
    cassandra.cql(f"UPDATE {keyspace}.format SET version = 99 WHERE key = 0")
    cassandra.cql(f"ALTER TABLE {keyspace}.format DROP widths")
    cassandra.cql(f"DROP TABLE {keyspace}.blobs")
    with pytest.raises(BadInput, match=f"{keyspace} holds store format 99"):
        connect()
    tables = "SELECT table_name FROM system_schema.tables WHERE keyspace_name = %s"
    assert ("blobs",) not in cassandra.cql(tables, keyspace)


def test_settings_that_the_cluster_cannot_meet_are_named(cassandra, connect, keyspace, caplog):
    with pytest.raises(Unavailable, match=r"replication = 3 needs as many nodes, .* has 1"):
        connect(replication=3)
    with pytest.raises(BadInput, match="datacenter 'mars'"):
        connect(datacenter="mars")
    connect().close()
    assert not caplog.records
    connect(replication=3).close()
    assert "has replication 1, not 3" in caplog.text
    cassandra.cql(f"ALTER KEYSPACE {keyspace} WITH durable_writes = false")
    with pytest.raises(BadInput, match="durable_writes"):
        connect()


def test_a_keyspace_in_two_datacenters_needs_the_choice_of_one(connect, monkeypatch):
    def run(self, statement, *values, **options):
        rows = real_run(self, statement, *values, **options)
        if "SELECT replication" in str(statement):  # one node cannot be two datacenters
            return [({**strategy, "remote": "3"}, durable) for strategy, durable in rows]
        return rows

    real_run = cassandra_schema.Session.run
    monkeypatch.setattr(cassandra_schema.Session, "run", run)
    with pytest.raises(BadInput, match="give all its agents the same datacenter"):
        connect()
    connect(datacenter="datacenter1").close()


def test_partitions_keep_the_widths_that_the_store_recorded(
    cassandra, connect, keyspace, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setitem(cassandra_schema.BUCKET_WIDTHS, "journals", 10)
        connect().close()
    with contextlib.closing(connect()) as backend:
        # As far as three weeks of commits at 10 Hz.
        backend.append_journal(1, 18_144_000, [b"record"] * 25)
        backend.put_blobs(1, 0, [b"blob"] * 1046)
    count = "SELECT count(*) FROM {}.{} GROUP BY owner, bucket"
    assert sorted(cassandra.cql(count.format(keyspace, "journals"))) == [(5,), (10,), (10,)]
    assert sorted(cassandra.cql(count.format(keyspace, "blobs"))) == [(22,), (512,), (512,)]


def test_batches_keep_to_one_partition_and_a_size(backend):
    backend.put_blobs(1, 0, [b"listed"] * 600)
    requests = requests_of(backend)
    for size in (1000, 100_000):  # both are over the limit for a batch of several partitions
        backend.put_blobs(1, 460, [bytes(size)] * 100)
        assert backend.get_blobs(1, range(460, 560)) == [bytes(size)] * 100
    batches = [each.message.queries for each in requests if hasattr(each.message, "queries")]
    assert batches
    for batch in batches:
        assert len({tuple(values[:2]) for _, _, values in batch}) == 1
        assert sum(len(values[3]) for _, _, values in batch) < 1_000_000
    assert not any(request.warnings for request in requests)


def test_frequent_calls_take_one_routed_request(backend, monkeypatch):
    monkeypatch.setattr(cassandra_listing, "_TRUST_S", float("inf"))
    backend.append_journal(1, 0, [b"first"])
    backend.swap_register("a", 0, b"value")
    requests = requests_of(backend)
    backend.append_journal(1, 1, [b"second"])
    assert list(backend.read_journal(1, 2)) == []
    assert backend.register_version("a") == 1
    assert len(requests) == 3
    for request in requests:
        assert request.query.routing_key
        assert request.message.consistency_level == ConsistencyLevel.LOCAL_QUORUM


def test_reads_meet_no_tombstones(cassandra, backend, keyspace):
    backend.append_journal(1, 0, [b"record"] * 600)
    assert len(list(backend.read_journal(1, 0))) == 600
    for number in range(40):
        backend.put_blobs(number, 0, [b"blob"])
        backend.append_journal(2 + number, 0, [b"record"])
        assert backend.swap_register("a", number, b"")
        assert backend.append_catalogue(0, number, b"chunk")
        backend.drop_part(number)
        backend.drop_journal(2 + number)
    backend.trim_journal(1, 590)
    assert len(list(backend.read_journal(1, 590))) == 10
    assert len(list(backend.read_catalogue(0, 0))) == 40
    assert (backend.list_parts(), backend.list_journals()) == ([], [1])
    assert backend.read_register("a") == (40, b"")
    query = "SELECT table_name, max FROM system_views.tombstones_per_read WHERE keyspace_name = %s"
    most = dict(cassandra.cql(query, keyspace))
    # Cassandra's histogram starts at 1, so 0 reads as 1.
    assert max(most[table] for table in ("journals", "catalogue", "registers")) <= 1


def test_a_writer_that_was_dropped_lists_itself_again(backend, connect, monkeypatch):
    backend.append_journal(1, 0, [b"before the pause"])
    with contextlib.closing(connect()) as other:
        other.drop_journal(1)
        monkeypatch.setattr(cassandra_listing, "_TRUST_S", 0)
        backend.append_journal(1, 1, [b"after it"])
        assert other.list_journals() == [1]


@pytest.mark.parametrize("rivals", [0, 1, 2])
@pytest.mark.parametrize("applied", [False, True])
def test_a_swap_that_timed_out_never_gives_the_wrong_answer(backend, connect, applied, rivals):
    run = backend._session.run

    def losing_the_answer(*arguments):
        backend._session.run = run
        if applied:
            run(*arguments)
        with contextlib.closing(connect()) as rival:
            for _ in range(rivals):
                assert rival.swap_register("a", rival.register_version("a"), b"same")
        raise Unavailable("timed out") from TIMEOUT

    backend._session.run = losing_the_answer
    if applied + rivals > 1:  # a later swap has wiped out the evidence
        with pytest.raises(Unavailable, match="timed out"):
            backend.swap_register("a", 0, b"same")
    else:
        assert backend.swap_register("a", 0, b"same") == (rivals == 0)
    assert backend.read_register("a") == (max(1, applied + rivals), b"same")


def test_an_append_whose_answer_was_lost_knows_its_own_chunk(backend):
    run = backend._session.run

    def losing_the_answer(*arguments):
        backend._session.run = run
        run(*arguments)
        raise Unavailable("timed out") from TIMEOUT

    for first in (True, False):
        backend._session.run = losing_the_answer
        assert backend.append_catalogue(0, 0, b"same") == first


def test_sealing_and_retention_free_the_disk_without_a_ttl(cassandra, site, keyspace):
    [node], store = cassandra.nodes, site.open(retention=Duration(HOUR))
    receipt = store.write(batch_of("m", [NOW, NOW - 2 * HOUR, NOW + 25 * 365 * DAY], [1, 2, 3]))
    assert (receipt.stored, receipt.refused) == (1, {"past_retention": 1, "in_the_future": 1})
    assert [sample[1] for sample in contents(store)[b"m"]] == [1]

    def flushed_bytes(table):
        node.nodetool("flush", keyspace)  # as happens every ten minutes by itself
        return node.disk_bytes(keyspace, table)

    rng = random.Random(0)
    store.write(batch_of("n", range(NOW - 500_000, NOW), [rng.random() for _ in range(500_000)]))
    assert flushed_bytes("journals") > 3_000_000
    store.seal()
    assert flushed_bytes("blobs") > 3_000_000
    wait_until(lambda: node.disk_bytes(keyspace, "journals") < 50_000, "a small journal")
    site.now_ns += DAY
    store.tidy()
    flushed_bytes("blobs")
    wait_until(lambda: node.disk_bytes(keyspace, "blobs") < 50_000, "no more blobs")


def test_the_disk_stays_bounded_when_the_blobs_fill_several_levels(cassandra, connect, keyspace):
    """At 1/160 scale: SSTables of 1 MB, so the 15 MB that are kept reach the second level."""
    [node], rng, parts_kept, part_bytes = cassandra.nodes, random.Random(0), 60, 250_000
    with contextlib.closing(connect()) as backend:
        cassandra.cql(
            f"ALTER TABLE {keyspace}.blobs WITH memtable_flush_period_in_ms = 100 AND compaction ="
            " {'class': 'LeveledCompactionStrategy', 'sstable_size_in_mb': 1}"
        )
        node.nodetool("flush", keyspace)  # the next memtable takes the new period
        for part in range(6 * parts_kept):
            backend.put_blobs(part, 0, [rng.randbytes(part_bytes // 5) for _ in range(5)])
            if part >= parts_kept:
                backend.drop_part(part - parts_kept)
        assert len(backend.list_parts()) == parts_kept
    kept = parts_kept * part_bytes
    wait_until(lambda: kept < node.disk_bytes(keyspace, "blobs") < 3 * kept, "a bounded table")
