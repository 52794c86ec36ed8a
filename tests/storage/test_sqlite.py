import contextlib
import sqlite3

import numpy as np
import pytest

from rackloop.core.clock import DAY
from rackloop.core.config import Duration
from rackloop.core.errors import BadInput, Damaged
from rackloop.storage.config import StoreConfig
from rackloop.storage.store import Store
from tests.storage.naive import NOW, batch_of


def test_a_folder_has_one_writer(tmp_path):
    with Store.open(StoreConfig(data=tmp_path)), pytest.raises(BadInput, match="another rackloop"):
        Store.open(StoreConfig(data=tmp_path))
    Store.open(StoreConfig(data=tmp_path)).close()


def test_a_later_format_is_refused_untouched(tmp_path):
    Store.open(StoreConfig(data=tmp_path)).close()
    with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as database:
        database.execute("PRAGMA user_version = 99")
    before = (tmp_path / "store.db").read_bytes()
    with pytest.raises(BadInput, match="format 99"):
        Store.open(StoreConfig(data=tmp_path))
    assert (tmp_path / "store.db").read_bytes() == before


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "store.db").write_text("something else" * 100)
    with pytest.raises(Damaged, match=r"store\.db"):
        Store.open(StoreConfig(data=tmp_path))


def test_sealing_and_retention_free_the_disk(tmp_path):
    def size():
        return sum(path.stat().st_size for path in tmp_path.iterdir())

    noise = np.random.default_rng(0).random(500_000)
    with Store.open(StoreConfig(data=tmp_path), clock=lambda: NOW) as store:
        store.write(batch_of("m", NOW - np.arange(len(noise)), noise))
    assert 3_000_000 < size() < 3_800_000
    config = StoreConfig(data=tmp_path, retention=Duration(DAY))
    with Store.open(config, clock=lambda: NOW + 2 * DAY) as store:
        store.tidy()
    assert size() < 200_000
