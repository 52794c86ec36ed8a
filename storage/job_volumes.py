"""The series of jobs, in volumes of consecutive ids that are in memory only while they are used.

One volume is open. The agent that finds it full packs it and writes its summary, and only then
may the next one get a key: so whoever adds to a volume knows the jobs of all before it.
"""

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rackloop.core.arrays import Ids, Ints, Mask
from rackloop.core.causes import Cause
from rackloop.core.clock import MINUTE, Clock
from rackloop.core.errors import Damaged
from rackloop.core.interner import ABSENT
from rackloop.core.keys import Keys
from rackloop.core.labels import Matcher
from rackloop.core.series_ids import FIRST_JOB_SERIES
from rackloop.storage import directory, key_chunks
from rackloop.storage.backends.backend import Backend
from rackloop.storage.envelope import unwrap, wrap
from rackloop.storage.extract import Extract
from rackloop.storage.key_chunks import CHUNK_KEYS, SUMMARIES
from rackloop.storage.key_log import KeyLog
from rackloop.storage.key_table import KeyTable
from rackloop.storage.volume_index import Summary, VolumeIndex, job_hashes

VOLUME = 1 << 16  # series
_MOST_VOLUMES = (2**31 - FIRST_JOB_SERIES) // VOLUME - 1
_LEAST_LOADED = 16
_IDLE_NS = 15 * MINUTE
# Series are extracted where at most one in so many of a volume is wanted.
_SPARSE, _SPARSE_IF_LOADED = 4, 32

# Gives ranges of ids, as from `directory.as_ranges`, outside which series may be left out.
Near = Callable[[], Iterable[Ints]]
Check = Callable[[], None]  # is called between volumes, and may raise


class Shelf(NamedTuple):
    """What a reader takes, in one piece."""

    full: VolumeIndex
    open: KeyLog


class JobVolumes:
    """Any thread may call."""

    shelf: Shelf

    def __init__(
        self,
        backend: Backend,
        most_in_memory: int,
        clock: Clock,
        on_damage: Callable[[Damaged], None] | None,
    ) -> None:
        self._backend, self._clock, self._on_damage = backend, clock, on_damage
        self._most_loaded = max(_LEAST_LOADED, most_in_memory // VOLUME)
        self._loaded: OrderedDict[int, tuple[KeyLog, int]] = OrderedDict()  # with its last use
        self._extract, self._sifted_ns = Extract(), clock()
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
        return len(self._loaded) * VOLUME + self._extract.size + self.shelf.open.size

    @property
    def _has_room(self) -> bool:
        full = self.shelf.full  # the names of its metrics stay in memory
        return full.size < _MOST_VOLUMES and len(full.metrics) < self._most_loaded * VOLUME

    def catch_up(self) -> None:
        with self._extending:
            self.shelf.open.catch_up()
            while self.shelf.open.size == VOLUME:
                if not (new := list(self._summaries(self.shelf.full.size))):
                    break
                self._open_after(self.shelf.full.extended(new))
        self._unload()

    def register(self, keys: Keys) -> Ids:
        """The series of each valid key, durable on return, or minus the Cause of its refusal.

        The keys of a job in a volume that cannot be read are refused, lest one get two ids.
        """
        series = self._extract.find(keys)
        rows = np.flatnonzero(series == ABSENT)
        with self._extending:
            while len(rows):
                self.pack_if_full()
                series[rows] = self._find_in_full(keys.take(rows))
                rows = rows[series[rows] == ABSENT]
                if not self._has_room:
                    series[rows] = -Cause.TOO_MANY_JOB_SERIES
                    break
                added = self.shelf.open.try_to_register(keys.take(rows), _room_in_volume)
                if added is None:
                    self.catch_up()
                else:
                    series[rows], rows = added, rows[added == ABSENT]
        return series

    def pack_if_full(self) -> None:
        with self._extending:
            while self.shelf.open.size == VOLUME:
                self._pack()

    def select(self, matchers: Sequence[Matcher], near: Near | None, check: Check) -> Ids:
        self._unload()
        full, open_volume = self.shelf
        volumes = full.possible(matchers) if full.size else set()
        found = [open_volume.select(matchers) if open_volume.size else np.zeros(0, np.int32)]
        if volumes and near:
            few, volumes = _wanted(volumes, near())
            if len(few):
                extract, held = self._extracted(few, check)
                missed = np.unique(_volume_of(few[~held]))
                few, own = few[~np.isin(_volume_of(few), missed)], extract.select(matchers)
                found.append(own[directory.in_ranges(directory.as_ranges(few), own)])
                volumes.update(missed.tolist())
        for number in volumes:
            found.append(self._volume(number).select(matchers))
            check()
        return np.sort(np.concatenate(found)) if len(found) > 1 else found[0]

    def newest_first(self, matchers: Sequence[Matcher]) -> list[int]:
        """The volumes that may have such series, after the open one."""
        full = self.shelf.full
        return [full.size, *sorted(full.possible(matchers), reverse=True)]

    def tables(self, volumes: Iterable[int]) -> Iterator[KeyTable]:
        return map(self._volume, volumes)

    def split(self, series: Ids) -> Iterator[tuple[Ints, KeyTable]]:
        """Rows of `series` with a table that has them, one table at a time."""
        extract, held = self._extracted(series, lambda: None)
        if held.any():
            yield np.flatnonzero(held), extract
        rest = np.flatnonzero(~held)
        for number, rows in by_volume(series[rest]):
            yield rest[rows], self._volume(number)

    def _find_in_full(self, keys: Keys) -> Ids:
        full, jobs = self.shelf.full, job_hashes(keys)
        series, in_doubt = np.full(keys.size, ABSENT, np.int32), np.zeros(keys.size, np.bool_)
        for number in (volumes := full.having(jobs)):
            try:
                volume = self._volume(number, keep=len(volumes) <= _LEAST_LOADED)
            except Damaged:
                in_doubt |= np.isin(jobs, full.jobs_in(number))
            else:
                series = np.maximum(series, self._find(keys, volume))
        series[in_doubt & (series == ABSENT)] = -Cause.DAMAGED_JOB
        return series

    def _find(self, keys: Keys, volume: KeyLog) -> Ids:
        """Series that are written to are extracted, and those in the extract take a spelling."""
        found, extract = volume.register(keys, _no_room), self._extract
        own = found[found != ABSENT]
        if _SPARSE * len(own) > VOLUME or not self._fits(extract, len(own)):
            own = own[extract.use(own, self._clock())]
        extract.add(own, volume, self._clock())
        return found

    def _fits(self, extract: Extract, more: int) -> bool:
        return 2 * (extract.size + more) <= self._most_loaded * VOLUME

    def _extracted(self, series: Ids, check: Check) -> tuple[Extract, Mask]:
        """Takes in those that are few in their full volume, and says which of them it has."""
        extract, full_volumes = self._extract, self.shelf.full.size
        lacking = np.flatnonzero(~(held := extract.use(series, self._clock())))
        sparse = [
            (number, lacking[rows])
            for number, rows in by_volume(series[lacking])
            if number < full_volumes
            and len(rows) * (_SPARSE_IF_LOADED if number in self._loaded else _SPARSE) <= VOLUME
        ]
        for number, rows in sparse:
            if not self._fits(extract, len(rows)):
                break
            volume = self._volume(number, keep=len(sparse) <= _LEAST_LOADED)
            extract.add(series[rows], volume, self._clock())
            held[rows] = True
            check()
        return extract, held

    def _volume(self, number: int, keep: bool = True) -> KeyLog:
        shelf = self.shelf
        if number == shelf.full.size:
            return shelf.open
        # Read without the lock, so that a query of the past holds up nobody.
        log, _ = self._loaded.get(number) or (self._load(number), 0)
        if keep:
            with self._loading:
                self._loaded[number] = log, self._clock()
                self._loaded.move_to_end(number)
            self._unload()
        return log

    def _summaries(self, first: int) -> Iterator[Summary]:
        blobs = enumerate(self._backend.read_catalogue(SUMMARIES, first), first)
        return (self._summary(number, blob) for number, blob in blobs)

    def _summary(self, number: int, blob: bytes) -> Summary:
        try:
            return unwrap(blob, Summary, key_chunks.chunk_name(SUMMARIES, number))
        except Damaged as damage:
            if not self._on_damage:
                raise
            self._on_damage(damage)
            volume = self._load(number)
            return Summary.of(volume.metrics(), volume.keys(volume.select([])))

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
        try:
            return self._read(key_chunks.packed(number), number)
        except Damaged as damage:
            if self._on_damage:
                self._on_damage(damage)
                with contextlib.suppress(Damaged):
                    return self._read(key_chunks.arrivals(number), number)
            raise

    def _read(self, log: int, number: int) -> KeyLog:
        volume = KeyLog(self._backend, log, _first_id(number))
        if volume.size != VOLUME:
            raise Damaged(f"log {log} of the catalogue lacks series")
        return volume

    def _unload(self) -> None:
        now_ns = self._clock()
        if abs(now_ns - self._sifted_ns) >= _IDLE_NS:
            self._sifted_ns = now_ns
            self._extract = self._extract.without_idle(now_ns, _IDLE_NS)
        with self._loading:
            room = self._most_loaded - self._extract.size // VOLUME
            while self._loaded:
                _, used_ns = next(iter(self._loaded.values()))
                if len(self._loaded) <= room and abs(now_ns - used_ns) < _IDLE_NS:
                    break
                self._loaded.popitem(last=False)


def _wanted(volumes: set[int], ranges: Iterable[Ints]) -> tuple[Ids, set[int]]:
    """Of the ranges in these volumes: the ids where they are few, and the volumes with many."""
    numbers = np.fromiter(volumes, np.int64)
    bounds = FIRST_JOB_SERIES + VOLUME * np.union1d(numbers, numbers + 1)
    overlapping = [np.zeros(0, np.int64)]
    for own in ranges:
        first, end = own.searchsorted(bounds[[0, -1]], "right").tolist()
        overlapping.append(own[first // 2 * 2 : end + end % 2])
    edges = directory.united(overlapping)
    cuts = np.union1d(edges, bounds)
    pieces = np.column_stack([cuts[:-1], cuts[1:]])
    pieces = pieces[directory.in_ranges(edges, cuts[:-1]) & np.isin(_volume_of(cuts[:-1]), numbers)]
    owners = _volume_of(pieces[:, 0])
    are_many = _SPARSE * np.bincount(owners, pieces[:, 1] - pieces[:, 0]) > VOLUME
    few = directory.ids_in(pieces[~are_many[owners]].ravel())
    return few, set(np.flatnonzero(are_many).tolist())


def by_volume(series: Ids) -> list[tuple[int, Ints]]:
    """Each volume with its rows of `series`."""
    numbers = _volume_of(series)
    order = np.argsort(numbers, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
    return [(int(numbers[rows[0]]), rows) for rows in groups if len(rows)]


def _volume_of(series: Ids | Ints) -> Ids | Ints:
    return (series - FIRST_JOB_SERIES) // VOLUME


def _first_id(volume: int) -> int:
    return FIRST_JOB_SERIES + volume * VOLUME


def _no_room(keys: Keys, unknown: Mask, size: int) -> Mask:
    return np.zeros_like(unknown)


def _room_in_volume(keys: Keys, unknown: Mask, size: int) -> Mask:
    return unknown & (unknown.cumsum() <= VOLUME - size)
