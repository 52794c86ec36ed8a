"""Registers in Cassandra, swapped by lightweight transactions."""

from cassandra import ConsistencyLevel

from rackloop.core.errors import Unavailable
from rackloop.storage.backends.cassandra_session import Session, Statement


class Registers:
    """A swap that returns True is committed at a quorum, so plain reads at a quorum show it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        head = "SELECT version, mark FROM {keyspace}.registers WHERE name = ? AND piece = 0"
        self._head = session.prepare(head)
        self._settled_head = session.prepare(head, ConsistencyLevel.LOCAL_SERIAL)
        # Both rows, since read repair mends only what is read: once a value has been seen,
        # nobody may be told an older version.
        whole = "SELECT version, value FROM {keyspace}.registers WHERE name = ?"
        self._whole = session.prepare(whole)
        self._settled_whole = session.prepare(whole, ConsistencyLevel.LOCAL_SERIAL)
        self._swap = session.prepare("""
            BEGIN BATCH
                UPDATE {keyspace}.registers SET version = ?, mark = ? WHERE name = ? AND piece = 0
                IF version = ?;
                UPDATE {keyspace}.registers SET version = ?, value = ? WHERE name = ? AND piece = 1;
            APPLY BATCH
        """)

    def version(self, name: str) -> int:
        rows = self._session.run(self._head, name)
        return rows[0][0] if rows else 0

    def read(self, name: str) -> tuple[int, bytes]:
        rows = self._session.run(self._whole, name)
        if rows and (len(rows) < 2 or rows[0][0] != rows[1][0]):
            # Read repair spread only the version of a swap that broke off. This completes it.
            rows = self._session.run(self._settled_whole, name)
        return rows[-1] if rows else (0, b"")

    def swap(self, name: str, version: int, value: bytes) -> bool:
        def winner() -> object:
            current, mark = (self._session.run(self._settled_head, name) or [(0, None)])[0]
            if current > version + 1:
                raise Unavailable(f"{self._session.url}: a change of {name} timed out")
            return mark

        def write(mark: object) -> Statement:
            expected = version or None  # a null in a condition is compared, never written
            return self._swap.bind((version + 1, mark, name, expected, version + 1, value, name))

        return self._session.claim(write, winner)
