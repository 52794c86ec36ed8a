"""Reading all agents' journals as one stream, in the order of their stamps."""

import heapq
import itertools
import logging
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import astuple

from rackloop.core.counters import Counters
from rackloop.core.errors import Damaged
from rackloop.storage.backends.backend import Backend
from rackloop.storage.journal import Record, read_record
from rackloop.storage.manifest import Journal

log = logging.getLogger(__name__)


class Cursor:
    def __init__(self, sequence: int) -> None:
        self.taken = sequence  # the first record that has not been handed out
        self.waiting: deque[Record] = deque()
        self.visited = False
        self.complete = False  # read to its end after it was closed
        self.news_s = time.monotonic()

    @property
    def fetched(self) -> int:
        return self.taken + len(self.waiting)


class Follower:
    """For one thread at a time."""

    def __init__(
        self, backend: Backend, journals: Mapping[int, Journal], counters: Counters
    ) -> None:
        self._backend = backend
        self._counters = counters
        self.cursors: dict[int, Cursor] = {}
        self.follow(journals)

    def follow(self, journals: Mapping[int, Journal]) -> None:
        self._journals = journals
        self.cursors = {
            each: self.cursors.get(each) or Cursor(journal.sealed)
            for each, journal in journals.items()
        }
        for each, cursor in self.cursors.items():
            if (end := journals[each].end) is not None:
                while cursor.waiting and cursor.fetched > end:
                    cursor.waiting.pop()
                cursor.complete &= cursor.fetched >= end

    def ends_to_agree_on(self) -> dict[int, int]:
        """Where the closed journals that have no agreed end seem to end."""
        return {
            each: cursor.fetched
            for each, cursor in self.cursors.items()
            if cursor.complete and self._journals[each].end is None
        }

    def offer(self, journal: int, sequence: int, records: Sequence[Record]) -> None:
        """Take this agent's own records, which it then need not read back."""
        cursor = self.cursors[journal]
        if sequence <= cursor.fetched:
            cursor.waiting += records[cursor.fetched - sequence :]

    def waiting(self) -> Iterator[Record]:
        return (record for cursor in self.cursors.values() for record in cursor.waiting)

    def fetch(self, own: int | None) -> int:
        """Read on, and return the stamp up to which records can be taken.

        A write that was acknowledged before another began may be missed in a journal that is read
        before the other is found. So those are read again.
        """
        journals, last_with_news = [*self.cursors], 0
        for place, journal in enumerate(journals):
            if self._read(journal, own):
                last_with_news = place
        newest = max((record.stamp for record in self.waiting()), default=-1)
        for journal in journals[:last_with_news]:
            self._read(journal, own)
        return newest

    def take(self, stamp: int) -> Iterator[tuple[int, Record]]:
        """The waiting records up to `stamp`, each with its journal."""
        queue = [
            (cursor.waiting[0].stamp, each)
            for each, cursor in self.cursors.items()
            if cursor.waiting
        ]
        heapq.heapify(queue)
        while queue and queue[0][0] <= stamp:
            _, journal = heapq.heappop(queue)
            cursor = self.cursors[journal]
            yield journal, cursor.waiting[0]
            cursor.waiting.popleft()
            cursor.taken += 1
            if cursor.waiting:
                heapq.heappush(queue, (cursor.waiting[0].stamp, journal))

    def _read(self, journal: int, own: int | None) -> bool:
        """Whether there was anything new."""
        cursor, (_, is_open, end) = self.cursors[journal], astuple(self._journals[journal])
        if cursor.complete or (journal == own and is_open and cursor.visited):
            return False
        before = cursor.fetched
        most = None if end is None else max(0, end - before)
        for blob in itertools.islice(self._backend.read_journal(journal, before), most):
            cursor.waiting.append(self._open(blob, f"record {cursor.fetched} of journal {journal}"))
            cursor.news_s = time.monotonic()
        cursor.visited, cursor.complete = True, not is_open
        return cursor.fetched > before

    def _open(self, blob: bytes, name: str) -> Record:
        try:
            return read_record(blob, name)
        except Damaged as error:
            log.error("%s; its samples are lost", error)
            self._counters.add("rackloop_store_damaged_total")
            return Record()
