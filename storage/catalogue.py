"""Which series exist: the ordinary ones, all in memory, and those of jobs, in volumes."""

import contextlib
import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rackloop.core.arrays import Ids, Ints, Mask
from rackloop.core.causes import Cause
from rackloop.core.clock import Clock, system_clock
from rackloop.core.errors import Damaged
from rackloop.core.interner import ABSENT
from rackloop.core.keys import Keys
from rackloop.core.labels import LabelTable, Matcher
from rackloop.core.series import NAME
from rackloop.core.series_ids import FIRST_JOB_SERIES
from rackloop.storage import directory, series_room
from rackloop.storage.backends.backend import Backend
from rackloop.storage.job_volumes import Check, JobVolumes, Near, by_volume
from rackloop.storage.key_chunks import CHUNK_KEYS, ORDINARY
from rackloop.storage.key_log import KeyLog
from rackloop.storage.key_table import KeyTable, Metrics, check_table, summed
from rackloop.storage.volume_index import job_hashes

_RECENT_VOLUMES = 8


class Extent(NamedTuple):
    """How many series of each kind there are."""

    ordinary: int
    of_jobs: int

    def covers(self, series: Ids | Ints) -> Mask:
        return np.where(
            series < FIRST_JOB_SERIES,
            series < self.ordinary,
            series < FIRST_JOB_SERIES + self.of_jobs,
        )

    def loss_since(self, earlier: tuple[int, int]) -> str | None:
        lost = sum(max(then - now, 0) for then, now in zip(earlier, self, strict=True))
        return f"the catalogue has lost {lost:,} series that it had at a seal" if lost else None


class Catalogue:
    """Any thread may read while one registers."""

    def __init__(
        self,
        backend: Backend,
        max_series: int,
        clock: Clock = system_clock,
        on_damage: Callable[[Damaged], None] | None = None,
    ) -> None:
        """With `on_damage`, a damaged volume is reported there and read from its other log."""
        self.relabel: Callable[[Keys], Keys] | None = None  # set before the first write
        self.ordinary = KeyLog(backend, ORDINARY, 0)
        self._jobs = JobVolumes(backend, max_series, clock, on_damage)
        self._max_series = max_series

    @property
    def extent(self) -> Extent:
        return Extent(self.ordinary.size, self._jobs.size)

    @property
    def size(self) -> int:
        return sum(self.extent)

    @property
    def size_in_memory(self) -> int:
        return self.ordinary.size + self._jobs.size_in_memory

    def catch_up(self) -> None:
        """Take in what other agents have added."""
        self.ordinary.catch_up()
        self._jobs.catch_up()

    def require(self, sealed: tuple[int, int]) -> None:
        """Raises Damaged if series are gone, since new ones would get their ids and samples."""
        if self.extent.loss_since(sealed):
            self._jobs.pack_if_full()  # which mends the loss of a summary
        if loss := self.extent.loss_since(sealed):
            raise Damaged(loss)

    def knows(self, series: Ids | Ints) -> bool:
        """Whether all these ids have been given, by this agent or another."""
        if self.extent.covers(series).all():
            return True
        self.catch_up()
        return bool(self.extent.covers(series).all())

    def register(self, keys: Keys, host: str = "", *, final: bool = False) -> Ids:
        """The series of each key, durable on return, or minus the Cause of its refusal.

        With `host`, only series that have this host label are given. Keys that are `final`
        are not relabelled.
        """
        if self.relabel and not final:
            keys = self.relabel(keys)
        return self._register(keys, keys.faults(host))

    def register_for(self, writers: Sequence[tuple[Sequence[bytes], str]]) -> list[Ids]:
        """`register` for the keys and the host of each, with the syncs of one call."""
        keys = Keys.of([key for own, _ in writers for key in own])
        keys = self.relabel(keys) if self.relabel else keys
        faults, first = np.empty(keys.size, np.int64), 0
        for host, run in itertools.groupby(writers, lambda writer: writer[1]):
            rows = first + np.arange(sum(len(own) for own, _ in run))
            faults[rows], first = keys.take(rows).faults(host), first + len(rows)
        ends = np.cumsum([len(own) for own, _ in writers])
        return np.split(self._register(keys, faults), ends[:-1])

    def _register(self, keys: Keys, faults: Ints) -> Ids:
        series = np.full(keys.size, ABSENT, np.int32)
        valid = np.flatnonzero(faults == 0)
        for first in range(0, len(valid), CHUNK_KEYS):
            rows = valid[first : first + CHUNK_KEYS]
            series[rows] = self._find_or_add(keys.take(rows))
        faults[(series == ABSENT) & (faults == 0)] = Cause.TOO_MANY_SERIES
        faults = np.where(series < ABSENT, -series, faults)
        if len(spelt := np.flatnonzero((faults == 0) & (keys.splits > 0))):
            faults[spelt[self.splits(series[spelt]) != keys.splits[spelt]]] = Cause.NAME_COLLISION
        return np.where(faults, -faults, series).astype(np.int32)

    def _find_or_add(self, keys: Keys) -> Ids:
        of_jobs = job_hashes(keys) > 0

        def room(keys: Keys, unknown: Mask, size: int) -> Mask:
            return series_room.fitting(keys, unknown & ~of_jobs, size, self._max_series)

        series = self.ordinary.register(keys, room)
        if len(rows := np.flatnonzero(of_jobs & (series == ABSENT))):
            series[rows] = self._jobs.register(keys.take(rows))
        return series

    def select(
        self, matchers: Sequence[Matcher], near: Near | None = None, check: Check | None = None
    ) -> Ids:
        """The series that satisfy every matcher, in rising order; all of them for none.

        Without `near` or a job's id, that reads every volume which has such metrics and labels.
        """
        series = self.ordinary.select(matchers)
        of_jobs = self._jobs.select(matchers, near, check or (lambda: None))
        return np.concatenate([series, of_jobs]) if len(of_jobs) else series

    def select_recent(self, matchers: Sequence[Matcher], near: Near) -> tuple[Ids, bool]:
        """All in the newest volumes that may have any, and whether there are older volumes."""
        volumes = self._jobs.newest_first(matchers)
        tables = [self.ordinary, *self._jobs.tables(volumes[_RECENT_VOLUMES::-1])]
        series = np.concatenate([table.select(matchers) for table in tables])
        if len(volumes) <= _RECENT_VOLUMES + 1:
            return series, False
        return np.union1d(series, self._jobs.select(matchers, near, lambda: None)), True

    def has(self, matchers: Sequence[Matcher]) -> bool:
        return any(len(table.select(matchers)) for table in self._tables(matchers))

    def matching(self, series: Ids, matchers: Sequence[Matcher]) -> Mask:
        found = self.select(matchers, lambda: [directory.as_ranges(series)])
        return found.searchsorted(series, "right") > found.searchsorted(series)

    def _tables(self, matchers: Sequence[Matcher]) -> Iterator[KeyTable]:
        yield self.ordinary
        yield from self._jobs.tables(self._jobs.newest_first(matchers))

    def _split(self, series: Ids) -> Iterator[tuple[Ints | slice, KeyTable]]:
        """Rows of `series` with a table that has them."""
        if not self._jobs.size or not (is_of_job := series >= FIRST_JOB_SERIES).any():
            yield slice(None), self.ordinary
            return
        if not is_of_job.all():
            yield np.flatnonzero(~is_of_job), self.ordinary
        rows = np.flatnonzero(is_of_job)
        yield from ((rows[own], log) for own, log in self._jobs.split(series[rows]))

    def labels(self, series: Ids) -> LabelTable:
        parts = [(rows, log.labels(series[rows])) for rows, log in self._split(series)]
        if len(parts) == 1:
            return parts[0][1]
        rows, tables = zip(*parts, strict=True)
        check_table(len(series), len({label for table in tables for label in table.columns}))
        return LabelTable.joined(tables).take(np.argsort(np.concatenate(rows), kind="stable"))

    def label_names(self, series: Ids | None = None) -> list[str]:
        if series is not None:
            return _sorted(log.label_names(series[rows]) for rows, log in self._split(series))
        full, open_volume = self._jobs.shelf
        return _sorted([self.ordinary.label_names(), full.label_names(), open_volume.label_names()])

    def label_values(
        self, label: str, series: Ids | None = None, check: Check | None = None
    ) -> list[str]:
        """Without `series`, that reads every volume which has the label, unless it is the name."""
        if series is not None:
            return _sorted(log.label_values(label, series[at]) for at, log in self._split(series))
        if label == NAME:
            full, open_volume = self._jobs.shelf
            names = (log.label_values(NAME) for log in (self.ordinary, open_volume))
            return _sorted([*names, full.metrics])
        values: dict[str, None] = {}
        for table in self._tables([Matcher(label, "!=", "")]):
            values |= dict.fromkeys(table.label_values(label))
            if check:
                check()
        return sorted(values)

    def metrics(self) -> Metrics:
        full, open_volume = self._jobs.shelf
        return summed(self.ordinary.metrics(), full.metrics, open_volume.metrics())

    def keys(self, series: Ids) -> list[bytes]:
        keys = np.empty(len(series), object)
        for rows, log in self._split(series):
            text, offsets, _ = log.keys(series[rows])
            spans = itertools.starmap(slice, itertools.pairwise(offsets.tolist()))
            keys[rows] = np.fromiter(map(text.tobytes().__getitem__, spans), object)
        return list(keys)

    def splits(self, series: Ids) -> Ints:
        """How many bytes of each name were a line-protocol measurement; 0 if none was."""
        splits = np.empty(len(series), np.int64)
        for rows, log in self._split(series):
            splits[rows] = log.splits(series[rows])
        return splits

    def places(self, series: Ids) -> Ints:
        """The order of series in blocks: by metric, then by id, which is the low 32 bits."""
        metrics = np.empty(len(series), np.int64)
        for rows, log in self._split(series):
            own = series[rows]
            metrics[rows] = log.name_numbers(own) if log is self.ordinary else _hashed(log, own)
        return metrics << 32 | series

    def places_to_seal(self, series: Ids) -> Ints:
        """A series whose name is lost gets the metric 0, so that it holds up no other."""
        with contextlib.suppress(Damaged):
            return self.places(series)
        places = series.astype(np.int64)
        for _, rows in by_volume(series):
            with contextlib.suppress(Damaged):
                places[rows] = self.places(series[rows])
        return places


def _hashed(log: KeyTable, series: Ids) -> Ints:
    """A number for each series' metric that is the same in every volume."""
    _, firsts, codes = np.unique(log.name_numbers(series), return_index=True, return_inverse=True)
    names = log.labels(series[firsts]).texts(NAME)
    return np.array([zlib.crc32(name.encode()) >> 5 for name in names])[codes]


def _sorted(texts: Iterable[Iterable[str]]) -> list[str]:
    # A set would lose what order there is, and make the sort many times slower.
    return sorted(dict.fromkeys(itertools.chain.from_iterable(texts)))
