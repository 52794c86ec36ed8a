"""Series whose ids follow from their rank in one of the backend's logs of keys."""

import threading
from collections.abc import Callable

import numpy as np

from rackloop.core.arrays import Ids, Mask
from rackloop.core.interner import ABSENT
from rackloop.core.keys import Keys
from rackloop.storage import key_chunks
from rackloop.storage.backends.backend import Backend
from rackloop.storage.key_table import KeyTable

# Is given keys, which of them are unknown, and the log's size. Says which of those to add.
Room = Callable[[Keys, Mask, int], Mask]


class KeyLog(KeyTable):
    """Any thread may read while one registers."""

    def __init__(self, backend: Backend, log: int, first_id: int) -> None:
        super().__init__()
        self._backend, self._log, self._first = backend, log, np.int32(first_id)
        self._chunks = 0
        self._extending = threading.RLock()
        self.catch_up()

    def catch_up(self) -> None:
        """Take in what the log has beyond what is in memory."""
        with self._extending:
            for keys, chunks in key_chunks.read(self._backend, self._log, self._chunks):
                self._apply(keys)
                self._chunks += chunks

    def register(self, keys: Keys, room: Room) -> Ids:
        """The series of each valid key, durable on return, or ABSENT."""
        while (series := self.try_to_register(keys, room)) is None:
            self.catch_up()
        return series

    def try_to_register(self, keys: Keys, room: Room) -> Ids | None:
        """None if another agent has extended the log."""
        with self._extending:
            ranks = self._index.find(keys)
            unknown = ranks == ABSENT
            # A series that so far was only written by name takes its first spelling.
            first_spelling = ~unknown & (keys.splits > 0) & (self._splits[ranks] == 0)
            if len(rows := np.flatnonzero(room(keys, unknown, self.size) | first_spelling)):
                news = keys.take(rows)
                chunk = key_chunks.encode(news)
                if not self._backend.append_catalogue(self._log, self._chunks, chunk):
                    return None
                ranks[rows] = self._apply(news)
                self._chunks += 1
        return np.where(ranks == ABSENT, ranks, self._series(ranks))

    def _ranks(self, series: Ids) -> Ids:
        return np.subtract(series, self._first, dtype=np.int32)

    def _series(self, ranks: Ids) -> Ids:
        return ranks + self._first
