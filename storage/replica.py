"""This agent's picture of the store: the manifest, and heads with what the journals add to it."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rackloop.core.clock import Clock
from rackloop.core.counters import Counters
from rackloop.core.errors import Unavailable
from rackloop.core.samples import Event, Samples
from rackloop.storage.backends.backend import Backend
from rackloop.storage.catalogue import Catalogue
from rackloop.storage.envelope import wrap
from rackloop.storage.events import Repeats
from rackloop.storage.follower import Follower
from rackloop.storage.head import Head
from rackloop.storage.heads import Frozen, Heads
from rackloop.storage.journal import Record, make_records
from rackloop.storage.manifest import MANIFEST, Journal, Manifest, change_manifest, read_manifest
from rackloop.storage.outage import Outage
from rackloop.storage.overtaking import RecentRecords

log = logging.getLogger(__name__)

_WAITING_SAMPLES = 500_000  # of its own, before a writer stops to catch up


class Picture(NamedTuple):
    """What a reader takes, in one piece."""

    manifest: Manifest
    heads: list[Head]


class Replica:
    """Any thread may call. It writes to a journal of its own, which the manifest lists."""

    picture: Picture
    heads: Heads
    _manifest: Manifest
    _follower: Follower

    def __init__(
        self,
        backend: Backend,
        catalogue: Catalogue,
        head_slots: int,
        counters: Counters,
        clock: Clock,
    ) -> None:
        self._backend = backend
        self._catalogue = catalogue
        self._head_slots = head_slots
        self._counters = counters
        self._clock = clock
        self._lock = threading.RLock()
        self._repeats = Repeats()
        self._stamp = 0  # a hybrid clock: the time, or just after any stamp that has been seen
        self._journal: int | None = None
        self._sequence = 0
        self._usable = False  # whether the journal may be written to
        self._untaken_samples = 0
        self._caught_up_s = -1.0  # when the last round that succeeded began
        self._outage = Outage()
        self._restart(read_manifest(backend))
        catalogue.catch_up()  # after the manifest, whose parts may have newer series
        self.catch_up()

    def append(
        self, samples: Samples, events: Iterable[Event], confirm: Callable[[], None] | None = None
    ) -> None:
        """Durable on return, and visible at the latest after a `catch_up`.

        `confirm` may raise to stop the write. If it passed, the write is either visible when
        another agent's later `fence` returns, or never.
        """
        asked_s = time.monotonic()
        with self._lock:
            self._outage.check(asked_s)
            if events and self._backend.shared:
                self.catch_up()  # a repeat here may be a change after another agent's text
            changes = self._repeats.changes(events)
            if not samples.size and not changes:
                return
            try:
                # A journal is closed after a silence, which its writer learns by writing.
                if not any(self._write(samples, changes, confirm) for _ in range(2)):
                    raise Unavailable("the keeper closed this agent's journal")
            except BaseException:
                self._repeats.forget()
                raise

    def catch_up(self, asked_s: float | None = None) -> None:
        """Take in every write that any agent has acknowledged, or raise Unavailable.

        That is by now, or by `asked_s` on the monotonic clock for a caller that has been queueing.
        """
        asked_s = asked_s or time.monotonic()
        with self._lock:
            if self._caught_up_s > asked_s:
                return  # done by another thread while this one waited
            began_s = time.monotonic()
            with self._outage.attempt(asked_s):
                # A failure may be a power cut that took the journal's end, so it is given up.
                is_usable, self._usable = self._usable, False
                while True:
                    stamp = self._follower.fetch(self._journal if is_usable else None)
                    # Asked last: a journal that seemed to end may have been trimmed by a seal.
                    if self._backend.register_version(MANIFEST) != self._manifest.version:
                        self._adopt(read_manifest(self._backend))
                    elif self._backend.shared and self._follower.ends_to_agree_on():
                        self._adopt(change_manifest(self._backend, self._with_ends))
                    else:
                        break
                self._take(stamp)
            self._usable, self._caught_up_s = is_usable, began_s

    def freeze(self) -> Frozen:
        """Set the head aside for sealing, unless one is waiting already."""
        with self._lock:
            self.catch_up()
            return self.heads.frozen or self._freeze()

    def progress(self) -> tuple[Manifest, dict[int, int]]:
        """The manifest, and for each of its journals the first record that readers lack."""
        with self._lock:
            self.catch_up()
            return self._manifest, {each: own.taken for each, own in self._follower.cursors.items()}

    def silent_journals(self, silence_s: float) -> list[int]:
        """Other agents' open journals that have had no record for so long."""
        with self._lock:
            return [
                journal
                for journal, cursor in self._follower.cursors.items()
                if journal != self._journal
                and self._manifest.is_open(journal)
                and time.monotonic() - cursor.news_s >= silence_s
            ]

    def fence(self) -> None:
        """Take in what other agents have written, and void what they have under way.

        A live one notices, and writes again to a new journal.
        """

        def close_others(now: Manifest) -> Manifest:
            others = [each for each in now.journals if each != self._journal and now.is_open(each)]
            return now.closing(*others) if others else now

        with self._lock:
            change_manifest(self._backend, close_others)
            self.catch_up()

    def leave(self) -> None:
        """Close this agent's journal."""
        with self._lock:
            if self._manifest.is_open(self._journal):
                self._usable = False
                change_manifest(self._backend, lambda now: now.closing(self._journal))

    def _write(
        self, samples: Samples, events: Sequence[Event], confirm: Callable[[], None] | None
    ) -> bool:
        """False if the journal turns out to be closed, so that the records may never be read."""
        if not (self._usable and self._manifest.is_open(self._journal)):
            self._open_journal()
        assert self._journal is not None
        if confirm:
            confirm()  # with the journal listed, so that a later fence closes it
        self._stamp = max(self._stamp + 1, self._clock())
        records = make_records(samples, events, self._stamp, self._catalogue.extent)
        # After a failure nobody knows which records arrived, so the journal is given up.
        self._usable = False
        self._backend.append_journal(self._journal, self._sequence, [*map(wrap, records)])
        # The keeper closes a journal and then reads it; so if it is still open, they will be read.
        if (
            self._backend.shared
            and self._backend.register_version(MANIFEST) != self._manifest.version
        ):
            self.catch_up()
        if not self._manifest.is_open(self._journal):
            return False
        self._follower.offer(self._journal, self._sequence, records)
        self._usable, self._sequence = True, self._sequence + len(records)
        self._untaken_samples += samples.size + len(events)
        if not self._backend.shared and self.picture.manifest is self._manifest:
            self._take(self._stamp, (records[0], samples))
        elif not self._backend.shared or self._untaken_samples >= _WAITING_SAMPLES:
            self.catch_up()
        return True

    def _open_journal(self) -> None:
        def join(now: Manifest) -> Manifest:
            journals = now.closing(self._journal).journals | {now.version: Journal()}
            if self._journal is not None and not self._sequence:
                journals.pop(self._journal, None)  # nothing in it was acknowledged
            return replace(now, journals=journals)

        self._usable = False
        self._journal, self._sequence = change_manifest(self._backend, join).version, 0
        self.catch_up()
        if (cursor := self._follower.cursors.get(self._journal)) and cursor.fetched:
            self._open_journal()  # a power cut undid a listing of this id, but not its records

    def _with_ends(self, now: Manifest) -> Manifest:
        # A seal trims, so after one a journal may only have seemed to end.
        unsealed = now.seals == self._manifest.seals
        return now.ending(self._follower.ends_to_agree_on()) if unsealed else now

    def _adopt(self, manifest: Manifest) -> None:
        self._catalogue.catch_up()
        if self._manifest.deletions:
            self._repeats.forget()  # a text that was deleted is no longer a repeat
        frozen = self.heads.frozen
        if frozen and _is_sealed_exactly(frozen, manifest):
            self.heads.frozen = None
        elif manifest.seals != self._manifest.seals:
            self._restart(manifest)
        self._manifest = manifest
        self._follower.follow(manifest.journals)

    def _restart(self, manifest: Manifest) -> None:
        """Begin again where the parts end. Readers keep the old picture until this is whole."""
        self._manifest = manifest
        self.heads = Heads(self._head_slots, self._catalogue.size_in_memory, self._clock)
        self._follower = Follower(self._backend, manifest.journals, self._counters)
        self._recent = RecentRecords()
        self._repeats.forget()

    def _take(self, stamp: int, written: tuple[Record, Samples] | None = None) -> None:
        """`written` is a write's first record and all its samples, to spare their unpacking."""
        if self._backend.shared and any(map(self._lacks_series, self._follower.waiting())):
            self._catalogue.catch_up()
        for journal, record in self._follower.take(stamp):
            if self._backend.shared and self._lacks_series(record):
                log.error("a record of journal %d is void, since a power cut took series", journal)
                self._counters.add("rackloop_store_damaged_total")
                self.heads.is_urgent = True  # a later replay would find others under those ids
                continue
            if self._backend.shared:
                for samples, events in self._recent.add(journal, record):
                    self.heads.add(samples, events)
            elif written and record is written[0] and record.size == written[1].size:
                self.heads.add(written[1], record.events)
            else:
                self.heads.add(record.samples(), record.events)
            if journal != self._journal:
                self._stamp = max(self._stamp, record.stamp)
                self._repeats.changes(record.events)
        self._untaken_samples = 0
        self.picture = Picture(self._manifest, self.heads.all)

    def _lacks_series(self, record: Record) -> bool:
        ordinary, of_jobs = self._catalogue.extent
        return record.series_count > ordinary or record.job_series_count > of_jobs

    def _freeze(self) -> Frozen:
        cursors = self._follower.cursors.items()
        ends = {journal: cursor.taken for journal, cursor in cursors}
        finished = frozenset(
            each for each, cursor in cursors if cursor.complete and not cursor.waiting
        )
        self.heads.freeze(self._manifest.seals, ends, finished, self._catalogue.size_in_memory)
        self.picture = Picture(self._manifest, self.heads.all)
        assert self.heads.frozen
        return self.heads.frozen


def _is_sealed_exactly(frozen: Frozen, manifest: Manifest) -> bool:
    sealed = {each: journal.sealed for each, journal in manifest.journals.items() if journal.sealed}
    ends = {each: end for each, end in frozen.ends.items() if end and each not in frozen.finished}
    # Another keeper's seal may have come before the first record of a journal that is now finished.
    gone = frozen.finished.isdisjoint(manifest.journals)
    return manifest.seals == frozen.seals + 1 and sealed == ends and gone
