"""The backend that a config names."""

from rackloop.core.errors import BadInput
from rackloop.storage.backends.backend import Backend
from rackloop.storage.backends.sqlite import SqliteBackend
from rackloop.storage.config import StoreConfig


def open_backend(config: StoreConfig) -> Backend:
    if config.url is None:
        return SqliteBackend(config.data)
    _load_driver()
    from rackloop.storage.backends.cassandra import CassandraBackend

    return CassandraBackend(config.url, config.cassandra)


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
