import pytest

from rackloop.core.counters import Counters
from rackloop.core.errors import Unavailable
from rackloop.storage.backends.opening import open_backend
from rackloop.storage.config import StoreConfig
from rackloop.storage.store import Store
from tests.storage.naive import NOW


class Site:
    """One place to store in, which stores can be opened on one after another."""

    def __init__(self, connect):
        self.connect = connect
        self.now_ns = NOW
        self.counters = Counters()
        self.store = self.backend = None

    def open(self, wrap=lambda backend: backend, **settings):
        """Close the store, if one is open, and open another."""
        self.close()
        self.backend = self.connect()
        config = StoreConfig(**settings)
        try:
            self.store = Store(wrap(self.backend), config, self.counters, lambda: self.now_ns)
        except Unavailable:
            self.backend.close()
            raise
        return self.store

    def crash(self):
        """Leave the store without its last seal."""
        self.store._upkeep.seal = lambda: None
        self.close()

    def close(self):
        store, self.store = self.store, None
        if store:
            store.close()

    def count(self, name):
        return self.counters.totals().get(name.encode(), 0)


@pytest.fixture(params=["sqlite", "cassandra"])
def connect(request, tmp_path):
    """Opens a backend, each time on the same place."""
    url = request.getfixturevalue("reused_cassandra_url") if request.param == "cassandra" else None
    return lambda: open_backend(StoreConfig(data=tmp_path / "data", url=url))


@pytest.fixture
def backend(connect):
    backend = connect()
    yield backend
    backend.close()


@pytest.fixture
def site(connect):
    site = Site(connect)
    yield site
    site.close()
