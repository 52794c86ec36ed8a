import contextlib
import signal
import sqlite3
import subprocess
import sys

import numpy as np
import pytest

from rackloop.core.clock import DAY
from rackloop.core.config import Duration
from rackloop.core.errors import BadInput, Damaged
from rackloop.storage.backends.sqlite import SqliteBackend
from rackloop.storage.config import StoreConfig
from rackloop.storage.store import Store
from tests.storage.naive import NOW, batch_of


def test_a_folder_has_one_writer(tmp_path):
    with Store.open(StoreConfig(data=tmp_path)), pytest.raises(BadInput, match="another rackloop"):
        Store.open(StoreConfig(data=tmp_path))
    Store.open(StoreConfig(data=tmp_path)).close()


def test_the_files_are_private_in_a_folder_that_is_not(tmp_path):
    tmp_path.chmod(0o755)
    with contextlib.closing(SqliteBackend(tmp_path)):
        modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert {"lock", "store.db", "journal.db"} <= modes.keys()
    assert set(modes.values()) == {0o600}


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


@pytest.mark.parametrize("at_the_limit", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "crash"])
def test_the_journal_outlasts_a_rewrite_that_breaks_off(tmp_path, at_the_limit):
    records = [np.random.default_rng(seed).bytes(100_000) for seed in range(40)]
    with contextlib.closing(SqliteBackend(tmp_path)) as backend:
        backend.append_journal(1, 0, records)
    program = f"""if True:
        import pathlib, resource, signal
        from rackloop.storage.backends.sqlite import SqliteBackend
        backend = SqliteBackend(pathlib.Path({str(tmp_path)!r}))
        backend.append_journal(1, 40, [b"last"])
        signal.signal(signal.SIGXFSZ, signal.{at_the_limit})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        backend.close()
    """
    status = subprocess.call([sys.executable, "-c", program])
    assert status == (0 if at_the_limit == "SIG_IGN" else -signal.SIGXFSZ)
    with contextlib.closing(SqliteBackend(tmp_path)) as backend:
        assert list(backend.read_journal(1, 0)) == [*records, b"last"]


def test_a_damaged_catalogue_stops_the_start_with_its_remedy(tmp_path):
    with Store.open(StoreConfig(data=tmp_path), clock=lambda: NOW) as store:
        store.write(batch_of("m", [NOW], [1]))
    with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as database, database:
        database.execute("UPDATE catalogue SET chunk = x'00'")
    before = (tmp_path / "store.db").read_bytes()
    with pytest.raises(Damaged, match=f"open {tmp_path}: catalogue chunk 0 .* restore a backup"):
        Store.open(StoreConfig(data=tmp_path))
    assert (tmp_path / "store.db").read_bytes() == before
