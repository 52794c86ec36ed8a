"""The series of jobs, in volumes of consecutive ids that are in memory only while they are used.

One volume is open. The agent that finds it full packs it and writes its summary, and only then
may the next one get a key: so whoever adds to a volume knows the jobs of all before it.
"""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from rackloop.core.arrays import Ids, Ints, Mask
from rackloop.core.clock import MINUTE, Clock
from rackloop.core.errors import Damaged
from rackloop.core.interner import ABSENT
from rackloop.core.keys import Keys
from rackloop.core.series_ids import FIRST_JOB_SERIES
from rackloop.storage import key_chunks
from rackloop.storage.backends.backend import Backend
from rackloop.storage.envelope import unwrap, wrap
from rackloop.storage.key_chunks import CHUNK_KEYS, SUMMARIES
from rackloop.storage.key_log import KeyLog
from rackloop.storage.volume_index import Summary, VolumeIndex, job_hashes

VOLUME = 1 << 16  # series
_MOST_VOLUMES = (2**31 - FIRST_JOB_SERIES) // VOLUME - 1
_LEAST_LOADED = 16
_IDLE_NS = 15 * MINUTE


class Shelf(NamedTuple):
    """What a reader takes, in one piece."""

    full: VolumeIndex
    open: KeyLog


class JobVolumes:
    """Any thread may call."""

    shelf: Shelf

    def __init__(self, backend: Backend, most_in_memory: int, clock: Clock) -> None:
        self._backend, self._clock = backend, clock
        self._most_loaded = max(_LEAST_LOADED, most_in_memory // VOLUME)
        self._loaded: OrderedDict[int, tuple[KeyLog, int]] = OrderedDict()  # with its last use
        self._loading = threading.Lock()
        self._extending = threading.RLock()
        self._open_after(VolumeIndex.empty().extended(self._summaries(0)))
        self.catch_up()

    @property
    def size(self) -> int:
        full, open_volume = self.shelf
        return full.size * VOLUME + open_volume.size

    @property
    def size_in_memory(self) -> int:
        return len(self._loaded) * VOLUME + self.shelf.open.size

    @property
    def _has_room(self) -> bool:
        full = self.shelf.full  # the names of its metrics stay in memory
        return full.size < _MOST_VOLUMES and len(full.metrics) < self._most_loaded * VOLUME

    def catch_up(self) -> None:
        with self._extending:
            self.shelf.open.catch_up()
            while self.shelf.open.size == VOLUME and (new := self._summaries(self.shelf.full.size)):
                self._open_after(self.shelf.full.extended(new))
        self._unload()

    def register(self, keys: Keys) -> Ids:
        """The series of each valid key, durable on return. ABSENT if there is no room."""
        series, rows = np.full(keys.size, ABSENT, np.int32), np.arange(keys.size)
        with self._extending:
            while len(rows):
                if self.shelf.open.size == VOLUME:
                    self._pack()
                    continue
                some = keys.take(rows)
                for number in self.shelf.full.having(job_hashes(some)):
                    found = self.volume(number).register(some, _no_room)
                    series[rows] = np.maximum(series[rows], found)
                rows = rows[series[rows] == ABSENT]
                if not self._has_room:
                    break
                added = self.shelf.open.try_to_register(keys.take(rows), _room_in_volume)
                if added is None:
                    self.catch_up()
                else:
                    series[rows], rows = added, rows[added == ABSENT]
        return series

    def volume(self, number: int) -> KeyLog:
        shelf = self.shelf
        if number == shelf.full.size:
            return shelf.open
        # Read without the lock, so that a query of the past holds up nobody.
        log, _ = self._loaded.get(number) or (self._load(number), 0)
        with self._loading:
            self._loaded[number] = log, self._clock()
            self._loaded.move_to_end(number)
        self._unload()
        return log

    def split(self, series: Ids) -> Iterator[tuple[Ints, KeyLog]]:
        """Rows of `series` with their volume, one volume at a time."""
        numbers = (series - FIRST_JOB_SERIES) // VOLUME
        order = np.argsort(numbers, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            yield rows, self.volume(int(numbers[rows[0]]))

    def _summaries(self, first: int) -> list[Summary]:
        blobs = enumerate(self._backend.read_catalogue(SUMMARIES, first), first)
        return [unwrap(blob, Summary, key_chunks.chunk_name(SUMMARIES, at)) for at, blob in blobs]

    def _open_after(self, full: VolumeIndex) -> None:
        log = key_chunks.arrivals(full.size)
        self.shelf = Shelf(full, KeyLog(self._backend, log, _first_id(full.size)))

    def _pack(self) -> None:
        """Agents that do this at the same time write the same."""
        number, log = self.shelf.full.size, self.shelf.open
        keys = log.keys(log.select([]))
        for position, first in enumerate(range(0, VOLUME, CHUNK_KEYS)):
            chunk = key_chunks.encode(keys.take(np.arange(first, min(first + CHUNK_KEYS, VOLUME))))
            self._backend.append_catalogue(key_chunks.packed(number), position, chunk)
        self._backend.append_catalogue(SUMMARIES, number, wrap(Summary.of(log.metrics(), keys)))
        self.catch_up()

    def _load(self, number: int) -> KeyLog:
        log = KeyLog(self._backend, key_chunks.packed(number), _first_id(number))
        if log.size != VOLUME:
            raise Damaged(f"log {key_chunks.packed(number)} of the catalogue lacks series")
        return log

    def _unload(self) -> None:
        now_ns = self._clock()
        with self._loading:
            while self._loaded:
                _, used_ns = next(iter(self._loaded.values()))
                if len(self._loaded) <= self._most_loaded and abs(now_ns - used_ns) < _IDLE_NS:
                    break
                self._loaded.popitem(last=False)


def volumes_in(ranges: Iterable[Ints]) -> set[int]:
    """Those that have any id of these ranges, which are as from `directory.as_ranges`."""
    found: set[int] = set()
    for edges in ranges:
        own = edges[edges.searchsorted(FIRST_JOB_SERIES, "right") // 2 * 2 :]
        firsts = np.maximum(own[::2] - FIRST_JOB_SERIES, 0) // VOLUME
        lasts = (own[1::2] - 1 - FIRST_JOB_SERIES) // VOLUME
        found.update(np.unique(firsts).tolist())
        for row in np.flatnonzero(lasts > firsts):
            found.update(range(firsts[row], lasts[row] + 1))
    return found


def _first_id(volume: int) -> int:
    return FIRST_JOB_SERIES + volume * VOLUME


def _no_room(keys: Keys, unknown: Mask, size: int) -> Mask:
    return np.zeros_like(unknown)


def _room_in_volume(keys: Keys, unknown: Mask, size: int) -> Mask:
    return unknown & (unknown.cumsum() <= VOLUME - size)
