"""Opening a store in order to read it. Unlike an agent's start, this creates and locks nothing."""

import contextlib

from rackloop.core.errors import BadInput
from rackloop.storage.backends.backend import Backend
from rackloop.storage.backends.opening import _load_driver, open_backend
from rackloop.storage.backends.sqlite import ReadOnlySqliteBackend
from rackloop.storage.config import StoreConfig


def open_existing(config: StoreConfig) -> Backend:
    if config.url is None:
        return ReadOnlySqliteBackend(config.data)
    _load_driver()
    from rackloop.storage.backends.cassandra_session import Session

    query = "SELECT table_name FROM system_schema.tables WHERE keyspace_name = %s"
    with contextlib.closing(Session(config.url, config.cassandra)) as session:
        if not {("format",), ("registers",)} <= set(session.run(query, session.keyspace)):
            raise BadInput(f"{config.url} holds no store")
    return open_backend(config)
