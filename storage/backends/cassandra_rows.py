"""Numbered byte strings of an owner (a journal or a part), in partitions of a bounded size."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from cassandra import ConsistencyLevel
from cassandra.query import BatchStatement, BatchType

from rackloop.storage.backends.cassandra_session import Session, Statement

_BATCH_BYTES = 512 << 10
_PAGE_BYTES = 4 << 20
_FIRST_PAGE_ROWS, _MOST_PAGE_ROWS = 4, 16
_ROWS_A_LOOKUP = 20
_ROWS_SORTED_TOGETHER = 8 * _ROWS_A_LOOKUP


class NumberedRows:
    def __init__(self, session: Session, table: str, width: int) -> None:
        self._session = session
        self._width = width
        table, partition = f"{{keyspace}}.{table}", "WHERE owner = ? AND bucket = ?"
        self._from = session.prepare(
            f"SELECT number, bytes FROM {table} {partition} AND number >= ? LIMIT ?"
        )
        # Without a limit, the node would page, and so read the partitions one after another.
        self._these = session.prepare(
            f"SELECT owner, number, bytes FROM {table} "
            f"WHERE owner IN ? AND bucket IN ? AND number IN ? LIMIT {_ROWS_A_LOOKUP}"
        )
        self._insert = session.prepare(
            f"INSERT INTO {table} (owner, bucket, number, bytes) VALUES (?, ?, ?, ?)"
        )
        self._delete = session.prepare(f"DELETE FROM {table} {partition}")
        self._delete_below = session.prepare(f"DELETE FROM {table} {partition} AND number < ?")

    def bucket(self, number: int) -> int:
        return number // self._width

    def write(self, owner: int, number: int, values: Sequence[bytes]) -> None:
        rows = [(owner, self.bucket(n), n, value) for n, value in enumerate(values, number)]
        self._session.run_all(map(self._inserting, _in_batches(rows)))

    def read(self, wanted: Sequence[tuple[int, int]]) -> Iterator[bytes | None]:
        """By owner and number."""
        step = _ROWS_SORTED_TOGETHER
        shares = [wanted[first : first + step] for first in range(0, len(wanted), step)]
        lookups = [[*self._lookups(keys)] for keys in shares]
        answers = self._session.run_each(map(self._these.bind, itertools.chain(*lookups)))
        for keys, own in zip(shares, lookups, strict=True):
            rows = itertools.chain.from_iterable(itertools.islice(answers, len(own)))
            yield from map({(owner, number): value for owner, number, value in rows}.get, keys)

    def _lookups(self, keys: Sequence[tuple[int, int]]) -> Iterator[tuple[object, ...]]:
        """Owners share one where the same numbers are wanted, as of a sensor's days."""
        numbers_of, owners_with = defaultdict(list), defaultdict(list)
        for owner, number in dict.fromkeys(keys):
            numbers_of[owner].append(number)
        for owner, numbers in numbers_of.items():
            for first in range(0, len(numbers), _ROWS_A_LOOKUP):
                owners_with[tuple(numbers[first : first + _ROWS_A_LOOKUP])].append(owner)
        for some, owners in owners_with.items():
            step, buckets = _ROWS_A_LOOKUP // len(some), [*{*map(self.bucket, some)}]
            for first in range(0, len(owners), step):
                yield owners[first : first + step], buckets, some

    def read_from(self, owner: int, number: int) -> Iterator[bytes]:
        """Up to the first gap."""
        limit = _FIRST_PAGE_ROWS
        while True:
            limit = min(limit, self._width - number % self._width)
            rows = self._session.run(self._from, owner, self.bucket(number), number, limit)
            for found, value in rows:
                if found != number:
                    return
                yield value
                number += 1
            if len(rows) < limit:
                return
            largest = max(len(value) for _, value in rows)
            limit = min(_PAGE_BYTES // (largest + 1) + 1, _MOST_PAGE_ROWS)

    def delete(self, owner: int, buckets: Iterable[int], everywhere: bool) -> None:
        """One tombstone for each bucket, where no later read has reason to look."""

        def deleting(bucket: int) -> Statement:
            statement = self._delete.bind((owner, bucket))
            if everywhere:
                statement.consistency_level = ConsistencyLevel.ALL
                statement.is_idempotent = False  # a dead replica is not worth a second wait
            return statement

        self._session.run_all(map(deleting, buckets))

    def delete_start_of_bucket(self, owner: int, below: int) -> None:
        if below % self._width:
            self._session.run(self._delete_below, owner, self.bucket(below), below)

    def _inserting(self, rows: Sequence[tuple[int, int, int, bytes]]) -> Statement:
        if len(rows) == 1:
            return self._insert.bind(rows[0])
        batch = BatchStatement(BatchType.UNLOGGED)
        batch.is_idempotent = True
        for row in rows:
            batch.add(self._insert, row)
        return batch


def _in_batches(
    rows: Sequence[tuple[int, int, int, bytes]],
) -> Iterator[Sequence[tuple[int, int, int, bytes]]]:
    """Each within one partition, which makes it one write, free of the server's batch limit."""
    start = size = 0
    for end, (_, bucket, _, value) in enumerate(rows):
        if end > start and (bucket != rows[start][1] or size + len(value) > _BATCH_BYTES):
            yield rows[start:end]
            start, size = end, 0
        size += len(value)
    if rows:
        yield rows[start:]
