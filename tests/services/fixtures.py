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
