"""The store: writes go to the journal and the head, and full heads are sealed into parts."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, TypeVar

from rackloop.core.arrays import Ids, Mask
from rackloop.core.batch import Batch
from rackloop.core.clock import EARLIEST, HOUR, LATEST, Clock, system_clock
from rackloop.core.counters import Counters
from rackloop.core.errors import Damaged, Unavailable
from rackloop.core.receipt import Receipt
from rackloop.core.samples import Event, Runs, Samples
from rackloop.storage.admission import admit_batch
from rackloop.storage.backends.backend import Backend
from rackloop.storage.backends.opening import open_backend
from rackloop.storage.catalogue import Catalogue
from rackloop.storage.chore import Chore
from rackloop.storage.config import StoreConfig
from rackloop.storage.events import Repeats
from rackloop.storage.head import MOST_SAMPLES, Head
from rackloop.storage.journal import decode_record, encode_records
from rackloop.storage.keeper import Keeper
from rackloop.storage.manifest import Manifest, read_manifest
from rackloop.storage.part_reader import PartReader
from rackloop.storage.view import View

log = logging.getLogger(__name__)

T = TypeVar("T")

_JOURNAL = 0
_HEAD_AGE_NS = HOUR
_HEAD_RECORDS = 100_000  # with the age, this bounds the replay after a crash
_SAMPLES_A_SERIES = 64  # the least that a head holds, or a large fleet would make tiny runs
_WAIT_FOR_SEAL_S = 5.0


class _Frozen(NamedTuple):
    head: Head
    end: int  # the first record of the journal that it lacks


class Store:
    """Any thread may call any method."""

    def __init__(
        self, backend: Backend, config: StoreConfig, counters: Counters, clock: Clock
    ) -> None:
        self.config = config
        self.catalogue = Catalogue(backend, config.max_series)
        self._backend = backend
        self._counters = counters
        self._clock = clock
        self._reader = PartReader(backend)
        self._keeper = Keeper(backend, self.catalogue, self._reader, counters, clock, self._adopt)
        self._repeats = Repeats()
        self._writing = threading.Lock()
        self._sealing = threading.Lock()
        self._tidying = threading.Lock()
        self._state = threading.Condition()  # guards the manifest and the list of heads
        self._manifest = read_manifest(backend)
        self._frozen: list[_Frozen] = []
        self._sequence = self._manifest.sealed.get(_JOURNAL, 0)
        self._budget = min(config.head_samples, MOST_SAMPLES)
        self._start_head()
        self._sealer = Chore("sealing", self._seal_what_is_due, 1.0, counters)
        self._tidier = Chore("compaction", self.tidy, 60.0, counters)
        self._replay()
        self._sealer.start()
        self._tidier.start()

    @classmethod
    def open(
        cls, config: StoreConfig, counters: Counters | None = None, clock: Clock = system_clock
    ) -> Self:
        backend = open_backend(config)
        try:
            return cls(backend, config, counters or Counters(), clock)
        except BaseException:
            backend.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._tidier.stop()
        self._sealer.stop()
        try:
            self.seal()
            self._keeper.sweep()  # a compaction may have been cut short
        except Unavailable as error:
            log.warning("stopping without a last seal; the journal keeps the samples: %s", error)
        finally:
            self._backend.close()

    @property
    def oldest_ns(self) -> int:
        """Where retention ends."""
        retention = self.config.retention
        return EARLIEST if retention is None else max(EARLIEST, self._clock() - retention)

    def write(self, batch: Batch, host: str = "") -> Receipt:
        samples, receipt = admit_batch(batch, host, self.catalogue, self._clock(), self.oldest_ns)
        self.commit(samples)
        return receipt

    def commit(self, samples: Samples, events: Sequence[Event] = ()) -> None:
        """Make admitted samples of registered series durable, and then visible."""
        with self._writing:
            self._wait_for_room()
            changes = self._repeats.changes(events)
            if records := encode_records(samples, changes):
                try:
                    self._backend.append_journal(_JOURNAL, self._sequence, records)
                except BaseException:
                    self._repeats.forget()
                    raise
                self._take(samples, changes, len(records))

    def seal(self) -> None:
        """Put everything that was written so far into parts."""
        with self._writing:
            self._freeze()
        self._seal_frozen()

    def tidy(self) -> None:
        """Apply retention and compact, as happens every minute by itself."""
        with self._tidying:
            self._keeper.tidy(self.oldest_ns, self._tidier.leave_if_stopping)

    def read(self, series: Ids, start_ns: int, end_ns: int, max_samples: int = sys.maxsize) -> Runs:
        places = self.catalogue.places(series)
        return self._look(start_ns, end_ns, lambda view: view.read(places, max_samples))

    def active(self, series: Ids, start_ns: int, end_ns: int) -> Mask:
        return self._look(start_ns, end_ns, lambda view: view.active(series))

    def events(self, series: Ids, start_ns: int, end_ns: int) -> list[Event]:
        return self._look(start_ns, end_ns, lambda view: view.events(series))

    def span(self) -> tuple[int, int] | None:
        """The times of the oldest and the newest sample, if there are any."""
        view = self._view(EARLIEST, LATEST)
        spans = [(part.oldest_ns, part.newest_ns) for part in view.parts]
        spans += [head.span for head in view.heads]
        if not spans:
            return None
        return max(view.start_ns, min(spans)[0]), max(newest_ns for _, newest_ns in spans)

    def gauges(self) -> dict[str, float]:
        view = self._view(EARLIEST, LATEST)
        return {
            "rackloop_store_series": self.catalogue.size,
            "rackloop_store_head_samples": sum(head.samples for head in view.heads),
            "rackloop_store_sealed_samples": sum(part.samples for part in view.parts),
            "rackloop_store_parts": len(view.parts),
            "rackloop_store_disk_bytes": self._backend.disk_bytes() or 0,
        }

    def _view(self, start_ns: int, end_ns: int) -> View:
        with self._state:
            parts = list(self._manifest.parts)
            heads = [*(frozen.head for frozen in self._frozen), self._head]
        start_ns, end_ns = max(start_ns, self.oldest_ns), min(end_ns, LATEST)
        return View(self._reader, parts, heads, start_ns, end_ns).overlapping()

    def _look(self, start_ns: int, end_ns: int, question: Callable[[View], T]) -> T:
        while True:
            view = self._view(start_ns, end_ns)
            try:
                return question(view)
            except Damaged:
                # Unless compaction has freed a part under the reader, the damage is real.
                if set(view.parts) <= set(self._manifest.parts):
                    self._counters.add("rackloop_store_damaged_total")
                    raise

    def _replay(self) -> None:
        for blob in self._backend.read_journal(_JOURNAL, self._sequence):
            try:
                samples, events = decode_record(blob, f"journal record {self._sequence}")
            except Damaged as error:
                log.error("%s; its samples are lost", error)
                self._counters.add("rackloop_store_damaged_total")
                samples, events = Samples.empty(), []
            self._take(samples, events, 1)

    def _take(self, samples: Samples, events: Sequence[Event], records: int) -> None:
        self._sequence += records
        self._head.append(samples, events, self.catalogue.size)
        if self._head_is_full() and not self._frozen:
            self._freeze()

    def _head_is_full(self) -> bool:
        if self._head.slots_used >= self._budget:
            wanted = _SAMPLES_A_SERIES * self._head.live_series()
            self._budget = min(max(self.config.head_samples, wanted), MOST_SAMPLES)
        records = self._sequence - self._head_start
        return self._head.slots_used >= self._budget or records >= _HEAD_RECORDS

    def _wait_for_room(self) -> None:
        """Memory holds at most one head and a half."""
        deadline = time.monotonic() + _WAIT_FOR_SEAL_S
        with self._state:
            while self._frozen and 2 * self._head.slots_used >= self._budget:
                if self._sealer.failure or time.monotonic() > deadline:
                    raise Unavailable(self._sealer.failure or "sealing is behind the writers")
                self._state.wait(0.01)

    def _start_head(self) -> None:
        most = max(self._budget, _SAMPLES_A_SERIES * self.catalogue.size)
        self._head = Head(min(most, MOST_SAMPLES) * 5 // 4, self._clock())
        self._head_start = self._sequence

    def _freeze(self) -> None:
        """The caller holds `_writing`."""
        if self._sequence > self._head_start:
            with self._state:
                self._frozen.append(_Frozen(self._head, self._sequence))
                self._start_head()
            self._sealer.wake()

    def _seal_what_is_due(self) -> None:
        self._seal_frozen()
        aged = abs(self._clock() - self._head.started_ns) >= _HEAD_AGE_NS
        # A writer that holds the lock may be waiting for this thread.
        if aged and self._writing.acquire(blocking=False):
            try:
                self._freeze()
            finally:
                self._writing.release()

    def _seal_frozen(self) -> None:
        with self._sealing:
            while self._frozen:
                head, end = self._frozen[0]
                try:
                    self._keeper.seal(head, {_JOURNAL: end})
                finally:
                    self._tidier.wake()

    def _adopt(self, manifest: Manifest) -> None:
        with self._state:
            self._manifest = manifest
            sealed = manifest.sealed.get(_JOURNAL, 0)
            self._frozen = [frozen for frozen in self._frozen if frozen.end > sealed]
            self._state.notify_all()
