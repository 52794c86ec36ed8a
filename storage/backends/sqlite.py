"""The embedded backend: two SQLite files in a folder that one process holds.

The journal has a file of its own, so that sealing never delays an acknowledgement.
"""

import contextlib
import fcntl
import itertools
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from rackloop.core.errors import BadInput, Damaged, Unavailable
from rackloop.storage.backends.backend import FORMAT_VERSION, check_format

_STORE_SCHEMA = """
    CREATE TABLE catalogue (position INTEGER PRIMARY KEY, chunk BLOB);
    CREATE TABLE parts (part INTEGER PRIMARY KEY);
    CREATE TABLE blobs (part INTEGER, number INTEGER, blob BLOB, PRIMARY KEY (part, number));
    CREATE TABLE registers (name TEXT PRIMARY KEY, version INTEGER, value BLOB);
"""
_JOURNAL_SCHEMA = """
    CREATE TABLE records (
        journal INTEGER, sequence INTEGER, record BLOB, PRIMARY KEY (journal, sequence)
    );
"""
_BLOBS_READ_AT_ONCE = 32
_BLOBS_DROPPED_AT_ONCE = 1024


class _Database:
    """One writing connection, and one for each reader at work."""

    def __init__(self, path: Path, schema: str, page_bytes: int) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._idle_readers: list[sqlite3.Connection] = []
        with self._explaining():
            self._writer = self._connect()
            try:
                self._prepare(schema, page_bytes)
            except BaseException:
                self._writer.close()
                raise

    def _prepare(self, schema: str, page_bytes: int) -> None:
        version = self._writer.execute("PRAGMA user_version").fetchone()[0]
        check_format(version or FORMAT_VERSION, self._path)
        if not version:
            self._writer.executescript(f"""
                PRAGMA page_size = {page_bytes};
                PRAGMA auto_vacuum = INCREMENTAL;
                BEGIN; {schema} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;
            """)
        # Some builds overwrite freed pages with zeros, which would double what is written.
        self._writer.executescript("""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL;
            PRAGMA secure_delete = OFF;
            PRAGMA journal_size_limit = 67108864;
        """)

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path, isolation_level="IMMEDIATE", check_same_thread=False)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise Unavailable(f"{self._path}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise Damaged(f"{self._path}: {error}") from error

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        with self._lock, self._explaining(), self._writer:
            yield self._writer

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._explaining():
            try:
                reader = self._idle_readers.pop()
            except IndexError:
                reader = self._connect()
            try:
                yield reader
            finally:
                self._idle_readers.append(reader)

    def release_free_pages(self) -> None:
        with self.writing() as database:
            database.executescript("PRAGMA incremental_vacuum")

    def close(self) -> None:
        for connection in [*self._idle_readers, self._writer]:
            connection.close()


class _ReadOnlyDatabase(_Database):
    def _prepare(self, schema: str, page_bytes: int) -> None:
        version = self._writer.execute("PRAGMA user_version").fetchone()[0]
        if not version:
            raise BadInput(f"{self._path} is not a rackloop store")
        check_format(version, self._path)

    def _connect(self) -> sqlite3.Connection:
        # Readers share an index in a file beside the database, which read-only media cannot get.
        frozen = (
            not os.access(self._path.parent, os.W_OK) and not Path(f"{self._path}-wal").exists()
        )
        uri = f"{self._path.absolute().as_uri()}?mode=ro&immutable={frozen:d}"
        return sqlite3.connect(uri, uri=True, check_same_thread=False)


def _create_private(path: Path) -> None:
    """A folder that was there before may be open to all. SQLite's side files take this mode."""
    with contextlib.suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)


class SqliteBackend:
    shared = False

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        with contextlib.ExitStack() as opened:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                _create_private(folder / "lock")
                lock = opened.enter_context((folder / "lock").open("a"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _create_private(folder / "store.db")
                _create_private(folder / "journal.db")
            except BlockingIOError:
                raise BadInput(f"another rackloop agent is using {folder}") from None
            except OSError as error:
                raise BadInput(f"cannot use {folder} for data: {error.strerror}") from None
            self._store = _Database(folder / "store.db", _STORE_SCHEMA, 4096)
            opened.callback(self._store.close)
            self._journal = _Database(folder / "journal.db", _JOURNAL_SCHEMA, 16384)
            opened.callback(self._journal.close)
            self._opened = opened.pop_all()

    def append_catalogue(self, log: int, position: int, chunk: bytes) -> bool:
        with self._store.writing() as database:
            statement = "INSERT OR IGNORE INTO catalogue VALUES (?, ?)"
            return database.execute(statement, (log << 32 | position, chunk)).rowcount == 1

    def read_catalogue(self, log: int, position: int) -> Iterator[bytes]:
        with self._store.reading() as database:
            statement = "SELECT position, chunk FROM catalogue WHERE position BETWEEN ? AND ?"
            first, last = log << 32 | position, (log + 1 << 32) - 1
            rows = database.execute(f"{statement} ORDER BY position", (first, last)).fetchall()
        # After a gap each series would get another's id, so those chunks count as damaged.
        return (chunk if at == due else b"" for due, (at, chunk) in enumerate(rows, first))

    def append_journal(self, journal: int, sequence: int, records: Sequence[bytes]) -> None:
        rows = [(journal, number, record) for number, record in enumerate(records, sequence)]
        with self._journal.writing() as database:
            database.executemany("INSERT OR REPLACE INTO records VALUES (?, ?, ?)", rows)

    def read_journal(self, journal: int, sequence: int) -> Iterator[bytes]:
        statement = "SELECT record FROM records WHERE journal = ? AND sequence = ?"
        with self._journal.reading() as database:
            for number in itertools.count(sequence):
                rows = database.execute(statement, (journal, number)).fetchall()
                if not rows:
                    return
                yield rows[0][0]

    def trim_journal(self, journal: int, sequence: int) -> None:
        with self._journal.writing() as database:
            statement = "DELETE FROM records WHERE journal = ? AND sequence < ?"
            database.execute(statement, (journal, sequence))

    def list_journals(self) -> list[int]:
        with self._journal.reading() as database:
            return [each for (each,) in database.execute("SELECT DISTINCT journal FROM records")]

    def drop_journal(self, journal: int) -> None:
        with self._journal.writing() as database:
            database.execute("DELETE FROM records WHERE journal = ?", (journal,))

    def put_blobs(self, part: int, number: int, blobs: Sequence[bytes]) -> None:
        rows = [(part, each, blob) for each, blob in enumerate(blobs, number)]
        with self._store.writing() as database:
            database.execute("INSERT OR IGNORE INTO parts VALUES (?)", (part,))
            database.executemany("INSERT OR REPLACE INTO blobs VALUES (?, ?, ?)", rows)

    def get_blobs(self, part: int, numbers: Sequence[int]) -> list[bytes | None]:
        return list(self.stream_blobs([(part, number) for number in numbers]))

    def stream_blobs(self, wanted: Sequence[tuple[int, int]]) -> Iterator[bytes | None]:
        for first in range(0, len(wanted), _BLOBS_READ_AT_ONCE):
            some = wanted[first : first + _BLOBS_READ_AT_ONCE]
            # One statement, since each takes and releases the file's lock.
            statement = f"""
                WITH wanted (part, number) AS (VALUES {",".join(["(?, ?)"] * len(some))})
                SELECT part, number, blob FROM wanted CROSS JOIN blobs USING (part, number)
            """
            with self._store.reading() as database:
                rows = database.execute(statement, [*itertools.chain(*some)]).fetchall()
            yield from map({(part, number): blob for part, number, blob in rows}.get, some)

    def list_parts(self) -> list[int]:
        with self._store.reading() as database:
            return [part for (part,) in database.execute("SELECT part FROM parts")]

    def drop_part(self, part: int) -> None:
        # In steps, since registering a new series waits for this file.
        statement = """
            DELETE FROM blobs WHERE rowid IN (SELECT rowid FROM blobs WHERE part = ? LIMIT ?)
        """
        dropped = _BLOBS_DROPPED_AT_ONCE
        while dropped == _BLOBS_DROPPED_AT_ONCE:
            with self._store.writing() as database:
                dropped = database.execute(statement, (part, _BLOBS_DROPPED_AT_ONCE)).rowcount
                if dropped < _BLOBS_DROPPED_AT_ONCE:
                    database.execute("DELETE FROM parts WHERE part = ?", (part,))
            self._store.release_free_pages()

    def register_version(self, name: str) -> int:
        with self._store.reading() as database:
            statement = "SELECT version FROM registers WHERE name = ?"
            rows = database.execute(statement, (name,)).fetchall()
        return rows[0][0] if rows else 0

    def read_register(self, name: str) -> tuple[int, bytes]:
        with self._store.reading() as database:
            statement = "SELECT version, value FROM registers WHERE name = ?"
            rows = database.execute(statement, (name,)).fetchall()
        return rows[0] if rows else (0, b"")

    def swap_register(self, name: str, version: int, value: bytes) -> bool:
        statement = (
            "UPDATE registers SET version = version + 1, value = ? WHERE name = ? AND version = ?"
        )
        with self._store.writing() as database:
            database.execute("INSERT OR IGNORE INTO registers VALUES (?, 0, x'')", (name,))
            return database.execute(statement, (value, name, version)).rowcount == 1

    def sync_lag_s(self) -> float:
        return 0.0

    def disk_bytes(self) -> int:
        return sum(path.stat().st_size for path in self._folder.glob("*.db*"))

    def close(self) -> None:
        # While running, the journal keeps its pages for the next records. Now it is all but empty,
        # so writing it anew is far quicker than releasing them one by one.
        with (
            self._opened,
            contextlib.suppress(Unavailable, Damaged),
            self._journal.writing() as database,
        ):
            database.execute("VACUUM")


class ReadOnlySqliteBackend(SqliteBackend):
    """Looks into a folder that an agent may be using: it neither locks, creates nor writes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        for name in ("store.db", "journal.db"):
            if not (folder / name).is_file():
                raise BadInput(f"{folder} holds no store: it has no {name}")
        with contextlib.ExitStack() as opened:
            self._store = _ReadOnlyDatabase(folder / "store.db", _STORE_SCHEMA, 0)
            opened.callback(self._store.close)
            self._journal = _ReadOnlyDatabase(folder / "journal.db", _JOURNAL_SCHEMA, 0)
            opened.callback(self._journal.close)
            self._opened = opened.pop_all()

    def read_catalogue(self, log: int, position: int) -> Iterator[bytes]:
        """One at a time and up to the first gap, so that a missing chunk shows."""
        statement = "SELECT chunk FROM catalogue WHERE position = ?"
        with self._store.reading() as database:
            while rows := database.execute(statement, (log << 32 | position,)).fetchall():
                yield rows[0][0]
                position += 1

    def close(self) -> None:
        self._opened.close()
