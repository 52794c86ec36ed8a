import contextlib
import itertools

import pytest

from rackloop.storage.config import StoreConfig
from rackloop.storage.store import Store


@pytest.fixture
def fresh_store(tmp_path):
    """Gives an empty store at each call, and closes the one before."""
    folders = (tmp_path / f"store{number}" for number in itertools.count())
    with contextlib.ExitStack() as current:

        def open_next():
            current.close()
            return current.enter_context(Store.open(StoreConfig(data=next(folders))))

        yield open_next


@pytest.fixture
def store(fresh_store):
    return fresh_store()
