"""The backend that a config names."""

import contextlib

from rackloop.core.errors import BadInput
from rackloop.storage.backends.backend import Backend
from rackloop.storage.backends.sqlite import ReadOnlySqliteBackend, SqliteBackend
from rackloop.storage.config import StoreConfig


def open_backend(config: StoreConfig) -> Backend:
    if config.url is None:
        return SqliteBackend(config.data)
    _load_driver()
    from rackloop.storage.backends.cassandra import CassandraBackend

    return CassandraBackend(config.url, config.cassandra)


def open_existing(config: StoreConfig) -> Backend:
    """For reading. Unlike an agent's start, this creates and locks nothing."""
    if config.url is None:
        return ReadOnlySqliteBackend(config.data)
    _load_driver()
    from rackloop.storage.backends.cassandra_session import Session

    query = "SELECT table_name FROM system_schema.tables WHERE keyspace_name = %s"
    with contextlib.closing(Session(config.url, config.cassandra)) as session:
        if not {("format",), ("registers",)} <= set(session.run(query, session.keyspace)):
            raise BadInput(f"{config.url} holds no store")
    return open_backend(config)


def _load_driver() -> None:
    """Only now, since the import fails without an event loop, which SQLite does not need."""
    try:
        from cassandra import DependencyException
    except ImportError as error:
        raise BadInput(f"{error}; run: pip install cassandra-driver") from None
    try:
        import cassandra.cluster  # noqa: F401
    except (DependencyException, ImportError):
        raise BadInput(
            "cassandra-driver has no event loop on this Python; install a build of it with libev, "
            "or run: pip install pyasyncore"
        ) from None
