"""The backend that a config names."""

from rackloop.storage.backends.backend import Backend
from rackloop.storage.backends.sqlite import SqliteBackend
from rackloop.storage.config import StoreConfig


def open_backend(config: StoreConfig) -> Backend:
    return SqliteBackend(config.data)
