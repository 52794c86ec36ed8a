"""Passwords and TLS, on a node that demands both."""

import contextlib

import pytest
import trustme
from msgspec.structs import replace

from rackloop.core.errors import BadInput, Unavailable
from rackloop.storage.backends.cassandra import CassandraBackend
from rackloop.storage.config import PASSWORD_VARIABLE, CassandraConfig
from tests.agent_process import wait_until
from tests.services.cassandra import CassandraCluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    # It also has Cassandra's default kind of commit log, which saves starting a node for that.
    settings = {"commitlog_sync": "periodic", "commitlog_sync_period": "200ms"}
    folder = tmp_path_factory.mktemp("secure")
    with CassandraCluster(folder, secure=True, restartable=False, settings=settings) as cluster:
        yield cluster


def connect(cluster, url=None, **changes):
    config = replace(cluster.config, **changes)
    return contextlib.closing(CassandraBackend(url or cluster.url("secure"), config))


def test_large_values_travel_over_tls(cluster):
    records = [bytes([number]) * 2_800_000 for number in range(6)]
    with connect(cluster) as backend:
        backend.append_journal(1, 0, records)
        assert list(backend.read_journal(1, 0)) == records


def test_a_commit_log_that_is_not_synced_is_reported(cluster, caplog):
    with connect(cluster) as backend:
        assert backend.sync_lag_s() == 0.3
        assert "set commitlog_sync: batch" in caplog.text


def test_series_that_a_power_cut_took_are_written_again(cluster):
    def lose(position):
        row = "owner = 0 AND bucket = 0 AND number = %s"
        cluster.cql(f"DELETE FROM secure.catalogue WHERE {row}", position)

    def chunks():
        backend.register_version("a")
        return list(backend.read_catalogue(0, 0))

    with connect(cluster) as backend, connect(cluster) as other:
        assert backend.append_catalogue(0, 0, b"lost")
        lose(0)
        assert backend.append_catalogue(0, 1, b"after the gap")
        wait_until(lambda: chunks() == [b"lost", b"after the gap"])

        assert other.append_catalogue(0, 2, b"of an agent that died")
        assert list(backend.read_catalogue(0, 2))
        lose(2)
        wait_until(lambda: chunks()[2:] == [b"of an agent that died"])

        assert backend.append_catalogue(0, 3, b"lost")
        lose(3)
        assert other.append_catalogue(0, 3, b"in its place")
        with pytest.raises(Unavailable, match="restart this agent"):
            wait_until(lambda: not chunks())
        with pytest.raises(Unavailable, match="restart this agent"):
            backend.append_journal(2, 0, [b"samples with the wrong ids"])


def test_a_user_needs_rights_on_its_keyspace_only(cluster, monkeypatch, caplog):
    cluster.cql("CREATE ROLE agent WITH LOGIN = true AND PASSWORD = ' sésame '")
    monkeypatch.setenv(PASSWORD_VARIABLE, " sésame ")
    login = {"username": "agent", "password_file": None}
    with pytest.raises(BadInput, match="no CREATE permission"):
        connect(cluster, cluster.url(), **login)
    with connect(cluster):
        for right in ("SELECT", "MODIFY"):
            cluster.cql(f"GRANT {right} ON KEYSPACE secure TO agent")

    def swap():
        with contextlib.suppress(BadInput), connect(cluster, **login) as backend:
            assert backend.sync_lag_s() == 15  # it may not look, and assumes the default
            return backend.swap_register("a", 0, b"value")

    wait_until(swap, "the node's cache of permissions to expire")
    assert "grant this user SELECT on system_views.settings" in caplog.text


def test_a_wrong_login_is_named_and_the_password_is_not(cluster, tmp_path, caplog):
    (tmp_path / "password").write_text("not-the-password\n")
    with pytest.raises(BadInput, match="refuses user 'cassandra'") as refusal:
        connect(cluster, password_file=tmp_path / "password")
    assert "not-the-password" not in f"{refusal.value}{caplog.text}"
    with pytest.raises(BadInput, match="demands a login"):
        connect(cluster, username="", password_file=None)


def test_the_certificate_must_be_trusted_and_name_the_host(cluster, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    with pytest.raises(BadInput, match="not trusted"):
        connect(cluster, tls_ca=tmp_path / "other.pem")
    with pytest.raises(BadInput, match="not valid for 'localhost'"):
        connect(cluster, f"cassandra://localhost:{cluster.port}/secure")
    with pytest.raises(Unavailable, match="without TLS"):
        CassandraBackend(cluster.url("secure"), CassandraConfig())
