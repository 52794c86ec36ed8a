"""The store: writes go to a journal and the head, and full heads are sealed into parts."""

import functools
import logging
import sys
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Self, TypeVar

from msgspec.structs import replace

from rackloop.core.arrays import Ids, Mask
from rackloop.core.batch import Batch
from rackloop.core.clock import EARLIEST, HOUR, LATEST, SECOND, Clock, system_clock
from rackloop.core.counters import Counters
from rackloop.core.errors import Damaged, Unavailable
from rackloop.core.labels import Matcher
from rackloop.core.receipt import Receipt
from rackloop.core.samples import Event, Runs, Samples
from rackloop.core.series import NAME
from rackloop.storage.admission import admit_batch
from rackloop.storage.backends.backend import Backend
from rackloop.storage.backends.opening import open_backend
from rackloop.storage.catalogue import Catalogue
from rackloop.storage.config import StoreConfig
from rackloop.storage.days import Day, by_day
from rackloop.storage.documents import Documents
from rackloop.storage.erasure import deletion_of
from rackloop.storage.feed import Feed
from rackloop.storage.keeper import Keeper
from rackloop.storage.leases import Lease, Leases
from rackloop.storage.manifest import Manifest, change_manifest
from rackloop.storage.part_reader import PartReader
from rackloop.storage.pieces import Piece
from rackloop.storage.promql.patterns import satisfies
from rackloop.storage.replica import Replica
from rackloop.storage.retention import LASTING, Retention, believed_ns
from rackloop.storage.summaries import Field
from rackloop.storage.upkeep import KEEPER, Upkeep
from rackloop.storage.view import View

log = logging.getLogger(__name__)

T = TypeVar("T")

_WAIT_FOR_SEAL_S = 5.0


class Store:
    """Any thread may call any method. On a shared backend, `catch_up` before reading."""

    def __init__(
        self, backend: Backend, config: StoreConfig, counters: Counters, clock: Clock
    ) -> None:
        self.config = config
        self.shared = backend.shared
        self._counters = counters
        self.catalogue = Catalogue(backend, config.max_series, clock, self._note_damage)
        self.documents = Documents(backend)
        self.leases = Leases(backend, config.lease / SECOND)
        self._fenced: dict[str, int] = {}
        self._backend = backend
        self._clock = clock
        self._reader = PartReader(backend)
        self._replica = Replica(backend, self.catalogue, config.head_samples, counters, clock)
        self.catalogue.require(self._replica.picture.manifest.series)
        new_keeper = functools.partial(
            Keeper, backend, self.catalogue, self._reader, counters, clock
        )

        def retention() -> Retention:
            return Retention.at(believed_ns(clock(), self._replica.picture.manifest.parts), config)

        self._days: tuple[Manifest | None, list[Day], dict[int, int]] = None, [], {}
        self._upkeep = Upkeep(
            backend, self._replica, self.leases, new_keeper, retention, counters, clock
        )
        self._upkeep.start()

    @classmethod
    def open(
        cls, config: StoreConfig, counters: Counters | None = None, clock: Clock = system_clock
    ) -> Self:
        backend = open_backend(config)
        try:
            return cls(backend, config, counters or Counters(), clock)
        except BaseException as error:
            backend.close()
            if isinstance(error, Damaged):
                remedy = "keep it as it is, and restore a backup with `rackloop store copy`"
                raise Damaged(f"cannot open {config.place}: {error}; {remedy}") from error
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            self._upkeep.stop()
        except Unavailable as error:
            log.warning("stopping without a last seal; the journal keeps the samples: %s", error)
        finally:
            self._backend.close()

    @property
    def oldest_ns(self) -> int:
        """Older samples are refused."""
        return self.config.oldest_ns(self._clock(), self.config.retention)

    def write(self, batch: Batch, host: str = "") -> Receipt:
        """Admit, commit and make visible."""
        samples, receipt, events = admit_batch(
            batch, host, self.catalogue, self._clock(), self.oldest_ns
        )
        self.commit(samples, events)
        self.catch_up()
        return receipt

    def commit(
        self, samples: Samples, events: Iterable[Event] = (), lease: Lease | None = None
    ) -> None:
        """Make admitted samples of registered series durable; with `lease`, only as its owner."""
        sealer, deadline = self._upkeep.sealer, time.monotonic() + _WAIT_FOR_SEAL_S
        while not self._replica.heads.has_room:
            if sealer.failure or time.monotonic() > deadline:
                raise Unavailable(sealer.failure or "sealing is behind the writers")
            time.sleep(0.005)
        confirm = functools.partial(self.leases.confirm, *lease) if lease else None
        self._replica.append(samples, events, confirm)
        if self._replica.heads.due and not sealer.failure:
            sealer.wake()

    def hold(self, names: Collection[str]) -> dict[str, int]:
        """Ask for leases, and again every few seconds to keep them. Returns those that are ours.

        By then no former owner of one of them can add anything with it.
        """
        if self.leases.want(names):
            self.leases.renew()
        held = {name: token for name, token in self.leases.held().items() if name in names}
        if self.shared and not held.items() <= self._fenced.items():
            self._replica.fence()
            self._fenced = self._fenced | held
        return held

    def catch_up(self, asked_s: float | None = None) -> None:
        """Make every write that any agent has acknowledged visible, or raise Unavailable."""
        self._replica.catch_up(asked_s)

    def feed(self, name: str, terms: str, with_history: bool) -> Feed:
        """The feed of that name, where it was last saved. Read it under a lease."""
        return Feed(self._backend, self._replica, self._clock, name, terms, with_history)

    def seal(self) -> None:
        self._upkeep.seal()

    def tidy(self) -> None:
        """Do now what is otherwise done in the background, and take the clock at its word."""
        self._upkeep.tidy(Retention.at(self._clock(), self.config))

    def start_deletion(self, series: Ids, start_ns: int, end_ns: int) -> int:
        """Ask the keeper to remove samples and events. Returns a number for `deletion_is_done`.

        Those that are written in the range before it is done may be removed too.
        """
        deletion = deletion_of(series, max(start_ns, EARLIEST), min(end_ns, LATEST))
        manifest = change_manifest(
            self._backend,
            lambda now: replace(now, deletions=now.deletions | {now.version: deletion}),
        )
        self._upkeep.tidier.wake()
        return manifest.version

    def deletion_is_done(self, request: int) -> bool:
        """Raises Damaged, once, if a damaged part could not be rewritten."""

        def forget(now: Manifest) -> Manifest:
            return replace(now, deletions={k: v for k, v in now.deletions.items() if k != request})

        self.catch_up()
        deletion = self._replica.picture.manifest.deletions.get(request)
        if deletion and deletion.failure:
            change_manifest(self._backend, forget)
            raise Damaged(f"deleted everywhere but in damaged parts: {deletion.failure}")
        return deletion is None

    def select(
        self,
        matchers: Sequence[Matcher],
        start_ns: int,
        end_ns: int,
        check: Callable[[], None] | None = None,
    ) -> Ids:
        near = functools.partial(self._look, start_ns, end_ns, View.series_ranges)
        is_timed = start_ns > EARLIEST or end_ns < LATEST
        return self.catalogue.select(matchers, near if is_timed else None, check)

    def select_recent(self, matchers: Sequence[Matcher]) -> tuple[Ids, bool]:
        """Without the series of jobs that ended long ago, and whether it may lack any such."""
        near = functools.partial(self._look, self._clock() - HOUR, LATEST, View.series_ranges)
        return self.catalogue.select_recent(matchers, near)

    def read(self, series: Ids, start_ns: int, end_ns: int, max_samples: int = sys.maxsize) -> Runs:
        places = self.catalogue.places(series)
        return self._look(start_ns, end_ns, lambda view: view.read(places, max_samples))

    def days(self, start_ns: int, end_ns: int, series: Ids | None = None) -> list[Day]:
        days = self._view(start_ns, end_ns).days
        if series is not None and any(day.spared for day in days) and self._are_lasting(series):
            return [day._replace(remnants=[], current={}) if day.remnants else day for day in days]
        return days

    def resolutions(self) -> dict[int, int]:
        return self._sorted_out(self._replica.picture.manifest)[1]

    def _are_lasting(self, series: Ids) -> bool:
        return all(satisfies(name, LASTING) for name in self.catalogue.label_values(NAME, series))

    def summaries(
        self,
        series: Ids,
        start_ns: int,
        end_ns: int,
        width_ns: int,
        fields: Sequence[Field],
        max_samples: int,
    ) -> list[Piece]:
        places = self.catalogue.places(series)
        return self._look(
            start_ns, end_ns, lambda view: view.summaries(places, width_ns, fields, max_samples)
        )

    def active(self, series: Ids, start_ns: int, end_ns: int) -> Mask:
        return self._look(start_ns, end_ns, lambda view: view.active(series))

    def events(self, series: Ids, start_ns: int, end_ns: int) -> list[Event]:
        return self._look(start_ns, end_ns, lambda view: view.events(series))

    def fold_events(
        self, series: Ids, start_ns: int, end_ns: int, fold: Callable[[Iterable[Event]], T]
    ) -> T:
        """For more than memory holds. `fold` gets `View.written_events`, and may be run again."""
        return self._look(start_ns, end_ns, lambda view: fold(view.written_events(series)))

    def latest_events(self, series: Ids, start_ns: int = EARLIEST) -> list[Event]:
        return self._look(start_ns, LATEST, lambda view: view.latest_events(series))

    def span(self) -> tuple[int, int] | None:
        """The times of the oldest and the newest sample, if there are any."""
        view = self._view(EARLIEST, LATEST)
        spans = [(part.oldest_ns, part.newest_ns) for part in view.remnants + view.parts]
        spans += [head.span for head in view.heads]
        if not spans:
            return None
        return min(spans)[0], max(newest_ns for _, newest_ns in spans)

    def gauges(self) -> dict[str, float]:
        manifest, heads = self._replica.picture
        raw = [part for part in manifest.parts if not part.width_ns]
        gauges = {
            "rackloop_store_series": self.catalogue.extent.ordinary,
            "rackloop_store_job_series": self.catalogue.extent.of_jobs,
            "rackloop_store_head_samples": sum(head.samples for head in heads),
            "rackloop_store_sealed_samples": sum(part.samples for part in raw),
            "rackloop_store_parts": len(raw),
            "rackloop_store_sealed_bytes": sum(part.size for part in raw),
            "rackloop_store_rollup_bytes": sum(p.size for p in manifest.parts if p.width_ns),
            "rackloop_store_hourly_rollups": sum(bool(d.current) for d in self.days(0, LATEST)),
            "rackloop_store_journals": len(manifest.journals),
            "rackloop_store_keeper": int(KEEPER in self.leases.held()),
            "rackloop_store_disk_bytes": self._backend.disk_bytes(),
        }
        return {name: value for name, value in gauges.items() if value is not None}

    def _note_damage(self, damage: Damaged) -> None:
        log.error("%s; trying its spare", damage)
        self._counters.add("rackloop_store_damaged_total")

    def _view(self, start_ns: int, end_ns: int) -> View:
        manifest, heads = self._replica.picture
        days, _ = self._sorted_out(manifest)
        return View(self._reader, days, heads, EARLIEST, LATEST).within(start_ns, end_ns)

    def _sorted_out(self, manifest: Manifest) -> tuple[list[Day], dict[int, int]]:
        known, days, resolutions = self._days
        if known is not manifest:
            self._reader.keep_only(manifest.parts)
            days = by_day(manifest.parts)
            resolutions = {day.number: day.resolution_ns for day in days if day.remnants}
            self._days = manifest, days, resolutions
        return days, resolutions

    def _look(self, start_ns: int, end_ns: int, question: Callable[[View], T]) -> T:
        while True:
            view = self._view(start_ns, end_ns)
            try:
                return question(view)
            except Damaged:
                # Unless the keeper has freed a part under the reader, the damage is real.
                self.catch_up()
                if set(view.every_part) <= set(self._replica.picture.manifest.parts):
                    self._counters.add("rackloop_store_damaged_total")
                    raise
