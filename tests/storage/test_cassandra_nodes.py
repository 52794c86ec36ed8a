"""Three nodes with three replicas, which fail in turn."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from rackloop.core.errors import Unavailable
from rackloop.storage.backends.cassandra import CassandraBackend
from rackloop.storage.config import CassandraUrl
from tests.agent_process import wait_until
from tests.services.cassandra import CassandraCluster


@pytest.fixture(scope="module")
def three_nodes(tmp_path_factory):
    # Without hints, a moment's absence is as bad for a node as one of days.
    settings = {"hinted_handoff_enabled": False}
    with CassandraCluster(tmp_path_factory.mktemp("nodes"), 3, settings=settings) as cluster:
        yield cluster


@pytest.fixture
def cluster(three_nodes):
    for node in three_nodes.nodes:
        if not node.running:
            node.launch()
    three_nodes.wait_until_ready()
    return three_nodes


@pytest.fixture
def connect(cluster):
    url = cluster.url()
    return lambda: CassandraBackend(url, cluster.config)


def once_available(action):
    def attempt():
        with contextlib.suppress(Unavailable):
            return [action()]

    return wait_until(attempt, "a quorum")[0]


def write_everything(backend, number):
    """Conditional writes are repeated, since their coordinator may be the node that fails."""
    content = b"%d" % number
    backend.append_journal(1, number, [content])
    backend.put_blobs(1, number, [content])
    once_available(lambda: backend.append_catalogue(0, number, content))
    once_available(lambda: backend.swap_register("a", number, content))


def assert_holds(backend, count):
    contents = [b"%d" % number for number in range(count)]
    assert list(backend.read_journal(1, 0)) == contents
    assert backend.get_blobs(1, range(count)) == contents
    assert list(backend.read_catalogue(0, 0)) == contents
    assert backend.read_register("a") == (count, contents[-1])


def test_agents_that_start_at_once_create_one_store(cluster):
    def start(node):
        url = f"cassandra://{node.host}:{cluster.port}/together"
        with contextlib.closing(CassandraBackend(url, cluster.config)) as backend:
            backend.append_journal(cluster.nodes.index(node), 0, [node.host.encode()])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(start, cluster.nodes))
    with contextlib.closing(CassandraBackend(cluster.url("together"), cluster.config)) as backend:
        found = [list(backend.read_journal(number, 0)) for number in backend.list_journals()]
    assert found == [[node.host.encode()] for node in cluster.nodes]
    query = "SELECT replication FROM system_schema.keyspaces WHERE keyspace_name = 'together'"
    assert cluster.cql(query)[0][0]["datacenter1"] == "3"


def test_a_node_that_missed_a_delete_frees_its_disk_too(cluster):
    url, absent = cluster.url(), cluster.nodes[2]
    keyspace = CassandraUrl.parse(url).keyspace
    with contextlib.closing(CassandraBackend(url, cluster.config)) as backend:
        backend.put_blobs(1, 0, [os.urandom(30_000) for _ in range(100)])
        backend.append_journal(1, 0, [os.urandom(30_000) for _ in range(100)])
        wait_until(lambda: absent.nodetool("flush") or absent.disk_bytes(keyspace) > 6_000_000)
        absent.stop()
        once_available(lambda: backend.drop_part(1))
        once_available(lambda: backend.trim_journal(1, 99))
    absent.start()
    assert absent.disk_bytes(keyspace) > 6_000_000

    # Another agent, on its usual business.
    with contextlib.closing(CassandraBackend(url, cluster.config)) as backend:
        assert backend.list_parts() == []
        backend.put_blobs(2, 0, [b"later"])
        backend.drop_part(2)
        backend.trim_journal(1, 100)
    absent.nodetool("flush", keyspace)
    wait_until(lambda: absent.disk_bytes(keyspace) < 200_000, "the disk to be freed")


# Last, since it leaves a node to be started again.
def test_one_node_may_fail_but_not_two(cluster, backend):
    first, second, third = cluster.nodes
    write_everything(backend, 0)
    with third.paused():
        write_everything(backend, 1)
        assert_holds(backend, 2)
    first.kill()
    once_available(lambda: write_everything(backend, 2))
    assert_holds(backend, 3)

    second.kill()
    calls = [
        lambda: backend.append_journal(2, 0, [b"refused"]),
        lambda: backend.put_blobs(1, 100, [b"refused"]),
        lambda: backend.swap_register("b", 0, b"refused"),
        lambda: list(backend.read_journal(1, 0)),
        lambda: list(backend.read_catalogue(0, 0)),
        lambda: backend.get_blobs(1, [0]),
        lambda: backend.register_version("a"),
        backend.list_parts,
    ]
    with ThreadPoolExecutor(len(calls)) as pool:
        for call in [pool.submit(call) for call in calls]:
            assert isinstance(call.exception(), Unavailable)

    # Every node has now died without a flush, and the first has missed a write.
    third.kill()
    with pytest.raises(Unavailable):
        backend.register_version("a")
    first.launch()
    third.start()
    once_available(lambda: write_everything(backend, 3))
    once_available(lambda: assert_holds(backend, 4))
