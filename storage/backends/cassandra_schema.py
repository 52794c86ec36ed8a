"""Creates what a keyspace lacks, and checks what it has. Several agents may do so at once."""

import itertools
import logging
import time
import uuid

import cassandra

from rackloop.core.errors import BadInput, Unavailable
from rackloop.storage.backends.backend import FORMAT_VERSION, check_format
from rackloop.storage.backends.cassandra_session import Session

log = logging.getLogger(__name__)

# Rows in a partition. One of blobs is usually about 15 MB; the others stay under 100 MB.
BUCKET_WIDTHS = {"catalogue": 32, "journals": 32, "blobs": 512}

_USUAL_REPLICATION = 3
_SCHEMA_CHANGE_S = 60
_SPREADING_S = 20  # for a new table to reach every node
_UNKNOWN_TABLE = (cassandra.InvalidRequest, cassandra.CoordinationFailure)
_TABLE_IDS = uuid.UUID("6f0c2b1e-5d57-4c0b-9a43-7d1f3e8a2c95")

_FORMAT = "(key int PRIMARY KEY, version int, store uuid, widths frozen<map<text, int>>)"
_NUMBERED = """(
    owner bigint, bucket bigint, number bigint, bytes blob, mark uuid,
    PRIMARY KEY ((owner, bucket), number)
)"""
# The version has a row of its own, so that asking for it never reads the value.
_REGISTERS = """(
    name text, piece int, version bigint, mark uuid, value blob, PRIMARY KEY (name, piece)
)"""
# A delete frees disk when compaction brings it together with its data. Levelled compaction does
# so as writes go on, and at every flush while a table is smaller than one SSTable; journals
# always are. Deletes are repeated until all replicas have them, so the grace only serves hints.
_OPTIONS = """
    compaction = {{'class': 'LeveledCompactionStrategy', 'sstable_size_in_mb': {megabytes}}}
    AND compression = {{'enabled': false}}
    AND bloom_filter_fp_chance = 0.01
    AND gc_grace_seconds = 86400
    AND memtable_flush_period_in_ms = 600000
    AND speculative_retry = '50ms'
"""
_TABLES = {
    "catalogue": f"{_NUMBERED} WITH {_OPTIONS.format(megabytes=160)}",
    "journals": f"{_NUMBERED} WITH {_OPTIONS.format(megabytes=960)}",
    "blobs": f"{_NUMBERED} WITH {_OPTIONS.format(megabytes=160)}",
    "registers": f"{_REGISTERS} WITH {_OPTIONS.format(megabytes=160)}",
}


def prepare_keyspace(session: Session, replication: int | None) -> dict[str, int]:
    """The bucket widths that the store was created with."""
    deadline = time.monotonic() + _SPREADING_S
    while True:
        try:
            return _prepare(session, replication)
        except Unavailable as error:
            if not _is_unknown_table(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def _is_unknown_table(error: Unavailable) -> bool:
    # A node that lists a table but has not opened it yet fails inside, with only this text to tell.
    return (
        isinstance(error.__cause__, _UNKNOWN_TABLE) or "Unknown CF" in f"{error} {error.__cause__}"
    )


def _prepare(session: Session, replication: int | None) -> dict[str, int]:
    _create_keyspace(session, replication)
    _check_replication(session, replication)
    format_id = uuid.uuid5(_TABLE_IDS, session.keyspace)
    _create_table(session, "format", f"{_FORMAT} WITH ID = {format_id}")
    store, widths = _read_format(session)
    # Two nodes that create a table at once would each invent an id for it, and then disagree.
    for name, definition in _TABLES.items():
        _create_table(session, name, f"{definition} AND ID = {uuid.uuid5(store, name)}")
    with session.explaining():
        session.cluster.control_connection.wait_for_schema_agreement()
    # Agreement can be reported while another agent's change is still on its way.
    for node, name in itertools.product(session.local_nodes, _TABLES):
        key = "name = 'none'" if name == "registers" else "owner = 0 AND bucket = -1"
        try:
            session.run(f'SELECT mark FROM "{session.keyspace}".{name} WHERE {key}', host=node)
        except Unavailable as error:
            if _is_unknown_table(error):
                raise
            break  # a node is down or hangs, which the store can bear
    return widths


def _create_keyspace(session: Session, replication: int | None) -> None:
    if session.keyspace in session.cluster.metadata.keyspaces:
        return
    nodes = len(session.local_nodes)
    copies = replication or min(_USUAL_REPLICATION, nodes)
    if copies > nodes:
        raise Unavailable(
            f"{session.url}: replication = {copies} needs as many nodes, "
            f"and datacenter {session.datacenter!r} has {nodes}"
        )
    strategy = {"class": "NetworkTopologyStrategy", session.datacenter: copies}
    session.run(
        f'CREATE KEYSPACE IF NOT EXISTS "{session.keyspace}" WITH replication = %s',
        strategy,
        timeout=_SCHEMA_CHANGE_S,
    )
    with session.explaining():
        session.cluster.refresh_keyspace_metadata(session.keyspace)


def _create_table(session: Session, name: str, definition: str) -> None:
    # Looking first lets a user without the right to create open a store that exists.
    query = "SELECT id FROM system_schema.tables WHERE keyspace_name = %s AND table_name = %s"
    if not session.run(query, session.keyspace, name):
        session.run(
            f'CREATE TABLE IF NOT EXISTS "{session.keyspace}".{name} {definition}',
            timeout=_SCHEMA_CHANGE_S,
        )


def _read_format(session: Session) -> tuple[uuid.UUID, dict[str, int]]:
    table = f'"{session.keyspace}".format'
    with session.explaining():
        session.cluster.control_connection.wait_for_schema_agreement()
    # The version is read alone, since a later format may have other columns.
    while not (rows := session.run(f"SELECT version FROM {table} WHERE key = 0")):
        insert = session.prepare(
            f"INSERT INTO {table} (key, version, store, widths) VALUES (0, ?, ?, ?) IF NOT EXISTS"
        )
        session.claim(
            lambda store: insert.bind((FORMAT_VERSION, store, BUCKET_WIDTHS)),  # noqa: B023
            winner=lambda: None,  # any will do
        )
    check_format(rows[0][0], session.url)
    [(store, widths)] = session.run(f"SELECT store, widths FROM {table} WHERE key = 0")
    return store, dict(widths)


def _check_replication(session: Session, replication: int | None) -> None:
    query = "SELECT replication, durable_writes FROM system_schema.keyspaces WHERE keyspace_name=%s"
    for strategy, durable in session.run(query, session.keyspace):
        setting = strategy.get(session.datacenter) or strategy.get("replication_factor", "0")
        copies = int(setting.partition("/")[0])
        if not copies:
            raise BadInput(f"{session.url} has no replica in datacenter {session.datacenter!r}")
        # Compare-and-set holds within one datacenter, and the driver takes any that answers first.
        others = strategy.keys() - {"class", "replication_factor", session.datacenter}
        if others and not session.names_datacenter:
            raise BadInput(
                f"{session.url} has replicas in several datacenters; "
                "give all its agents the same datacenter in [store.cassandra]"
            )
        if not durable:
            raise BadInput(f"{session.url} skips the commit log; set its durable_writes to true")
        wanted = replication or max(copies, min(_USUAL_REPLICATION, len(session.local_nodes)))
        if copies != wanted:
            log.warning(
                "%s has replication %d, not %d; change it with ALTER KEYSPACE and a full repair",
                *(session.url, copies, wanted),
            )
