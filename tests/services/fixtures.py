"""Services that all the tests of one process share. pyproject.toml loads this as a plugin."""

import pytest

from tests.services.cassandra import CassandraCluster


@pytest.fixture(scope="session")
def cassandra(tmp_path_factory):
    """One node. A test that stops or kills nodes makes a CassandraCluster of its own."""
    with CassandraCluster(tmp_path_factory.mktemp("cassandra"), restartable=False) as cluster:
        yield cluster


@pytest.fixture
def cassandra_url(cassandra):
    """A keyspace of this test's own, which the first backend on it creates."""
    url = cassandra.url()
    yield url
    # Each table holds some of the node's small heap.
    cassandra.cql(f"DROP KEYSPACE IF EXISTS {url.rpartition('/')[2]}")


@pytest.fixture
def reused_cassandra_url(cassandra):
    """An empty store, for a test that leaves the schema alone. A new keyspace costs a second."""
    for table, key in _partition_keys(cassandra, "reused").items():
        where = " AND ".join(f"{column} = %s" for column in key)
        # TRUNCATE would flush, and cost as much as a new table.
        for row in cassandra.cql(f"SELECT DISTINCT {', '.join(key)} FROM reused.{table}"):
            cassandra.cql(f"DELETE FROM reused.{table} WHERE {where}", *row)
    return cassandra.url("reused")


def _partition_keys(cassandra, keyspace):
    query = "SELECT table_name, column_name, kind FROM system_schema.columns WHERE keyspace_name=%s"
    keys = {}
    for table, column, kind in cassandra.cql(query, keyspace):
        if kind == "partition_key" and table != "format":
            keys.setdefault(table, []).append(column)
    return keys
