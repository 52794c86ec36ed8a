"""The work of the agent that holds the keeper's lease: it alone adds and removes parts."""

import contextlib
import functools
import itertools
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from rackloop.core.clock import Clock
from rackloop.core.counters import Counters
from rackloop.core.errors import Damaged, Unavailable
from rackloop.storage.backends.backend import Backend, await_sync
from rackloop.storage.catalogue import Catalogue
from rackloop.storage.compaction import due_merges, is_finished, merged_slices, rewrite
from rackloop.storage.days import Day, by_day
from rackloop.storage.erasure import Erasure
from rackloop.storage.heads import Frozen
from rackloop.storage.manifest import SPARED, Manifest, Part, change_manifest
from rackloop.storage.part_reader import PartReader
from rackloop.storage.part_writer import PartWriter
from rackloop.storage.positions import POSITIONS
from rackloop.storage.retention import LASTING, Retention
from rackloop.storage.rolling import roll_up
from rackloop.storage.sealing import seal

log = logging.getLogger(__name__)

_SPARED_FOR_FEEDS = 1 / 8  # of a seal's records, until the next seal


class Keeper:
    """One tenure. One thread may seal while another tidies.

    It begins by raising the manifest's epoch, after which no earlier keeper can publish; and a
    keeper trims or frees only what a manifest that it has published no longer needs. Where the
    backend syncs late, parts reach the disk before that manifest, and it before anything is freed.
    """

    def __init__(
        self,
        backend: Backend,
        catalogue: Catalogue,
        reader: PartReader,
        counters: Counters,
        clock: Clock,
        confirm_lease: Callable[[], None],
    ) -> None:
        def claim(now: Manifest) -> Manifest:
            confirm_lease()  # between reading and swapping, so that a successor's claim wins
            return replace(now, epoch=now.epoch + 1)

        self._backend = backend
        self._catalogue = catalogue
        self._reader = reader
        self._counters = counters
        self._clock = clock
        self._lock = threading.RLock()
        self._part_numbers = itertools.count()
        self._being_written: set[int] = set()
        self._damaged_groups: set[tuple[int, ...]] = set()
        self._unneeded_parts = _Waiting(backend.sync_lag_s())
        self._unneeded_journals = _Waiting(backend.sync_lag_s())
        self.epoch = change_manifest(backend, claim).epoch

    def close_journals(self, journals: Sequence[int]) -> None:
        self._change(lambda now: now.closing(*journals))

    def seal(self, frozen: Frozen, while_waiting: Callable[[], None] = lambda: None) -> None:
        starts: dict[int, int] = {}
        series = self._catalogue.extent

        def publish(now: Manifest) -> Manifest:
            if now.seals != frozen.seals:
                raise Unavailable("the head was sealed in the meantime")
            starts.update({each: journal.sealed for each, journal in now.journals.items()})
            journals = {
                each: replace(journal, sealed=frozen.ends.get(each, 0))
                for each, journal in now.journals.items()
                if each not in frozen.finished
            }
            return replace(
                now,
                seals=now.seals + 1,
                retired=now.retired + len(now.journals) - len(journals),
                series=series,
                seal_wanted=False,
                journals=journals,
                parts=(*now.parts, *(replace(part, seal=now.seals + 1) for part in parts)),
            )

        with self._writing_parts() as new_part:
            parts = seal(frozen.head, self._catalogue, new_part, self._clock())
            self._publish(publish, while_waiting)
        self._counters.add("rackloop_store_seals_total")
        # A feed is always a moment behind, and would otherwise owe every seal.
        spared = _SPARED_FOR_FEEDS if self._backend.register_version(POSITIONS) else 0
        if self._backend.sync_lag_s():
            spared = 1  # only the seal before this one is known to be on disk
        for journal, end in frozen.ends.items():
            tail = math.ceil(spared * (end - starts.get(journal, end)))
            self._backend.trim_journal(journal, end - tail)

    def tidy(self, retention: Retention, between_slices: Callable[[], None]) -> None:
        """Compact, roll up and drop what has expired. `between_slices` may raise to stop."""

        def expire(now: Manifest) -> Manifest:
            expired = retention.expired(now.parts)
            return now.without(expired) if expired else now

        while True:
            manifest = self._change(expire)
            self.sweep()
            due = self._due(manifest, retention, between_slices)
            if not (jobs := [job for job in due if _ids(job[0]) not in self._damaged_groups]):
                return
            for group, work in jobs:
                try:
                    work()
                except Damaged as error:
                    # A successor, or a swap that seemed to fail, may have replaced and freed them.
                    if not set(group) <= set(self._change(lambda now: now).parts):
                        break
                    # The parts stay as they are: what is whole in them remains readable.
                    log.error("cannot compact or roll up: %s", error)
                    self._counters.add("rackloop_store_damaged_total")
                    self._damaged_groups.add(_ids(group))

    def _due(
        self, manifest: Manifest, retention: Retention, between_slices: Callable[[], None]
    ) -> Iterator[tuple[Sequence[Part], Callable[[], None]]]:
        """Each job with the parts that it reads. A day is compacted before it is rolled up."""
        now_ns, compacting = self._clock(), set()
        for group in due_merges(manifest.parts, now_ns):
            compacting.add(group[0].day)
            yield group, functools.partial(self._compact, group, between_slices)
        for day in by_day(manifest.parts):
            widths_ns = retention.missing_widths(day)
            if widths_ns and day.number not in compacting and is_finished(day, now_ns):
                yield day.raw, functools.partial(self._roll_up, day, widths_ns, between_slices)
            elif day.number not in compacting and retention.may_lose_samples(day):
                yield day.raw, functools.partial(self._expire, day, between_slices)

    def _expire(self, day: Day, between_slices: Callable[[], None]) -> None:
        def publish(now: Manifest) -> Manifest:
            return replace(now, parts=(*now.without([*day.raw, *day.stale]).parts, *spared))

        with self._writing_parts() as new_part:
            writer, spared = new_part(), []
            near = functools.partial(self._reader.series_ranges, day.raw)
            if len(lasting := self._catalogue.select([LASTING], near)):
                reading = self._reader, self._catalogue, between_slices
                for places, runs in merged_slices(day.raw, *reading, lasting):
                    writer.add_runs(places, runs)
            if not writer.is_empty:
                spared.append(replace(writer.finish(0, self._clock()), source=SPARED))
            self._publish(publish, between_slices)

    def _compact(self, group: Sequence[Part], between_slices: Callable[[], None]) -> None:
        self._replace(group, max(part.level for part in group) + 1, None, between_slices)
        self._counters.add("rackloop_store_compactions_total")

    def _roll_up(self, day: Day, widths_ns: list[int], between_slices: Callable[[], None]) -> None:
        def publish(now: Manifest) -> Manifest:
            if not set(day.raw) <= set(now.parts):
                raise Unavailable("the day's parts were replaced in the meantime")
            return replace(now, parts=(*now.without(day.stale).parts, *rollups))

        with self._writing_parts() as new_part:
            slices = merged_slices(day.raw, self._reader, self._catalogue, between_slices)
            rollups = roll_up(day, slices, widths_ns, new_part, self._clock())
            self._publish(publish, between_slices)
        self._counters.add("rackloop_store_rollups_total")

    def delete(
        self, request: int, between_slices: Callable[[], None], between_days: Callable[[], None]
    ) -> None:
        """Carry out a deletion in all parts, which must have all samples written before it.

        `between_days` may tidy.
        """
        manifest = self._change(lambda now: now)
        deletion = manifest.deletions[request]
        erasure, failures = Erasure.of(deletion), []
        waiting = by_day(manifest.parts)
        while waiting:
            day, has_changed = waiting.pop(0), False
            # The other rollups go with the parts that they summarise.
            for part in day.raw + day.remnants + day.spared:
                try:
                    if erasure.touches(part, self._reader):
                        own, has_changed = erasure.for_buckets(part.width_ns), True
                        self._replace([part], part.level, own, between_slices)
                except Damaged as error:
                    failures.append(str(error))
            if has_changed and waiting:
                between_days()
                last, parts = waiting[-1].number, self._change(lambda now: now).parts
                waiting = by_day(part for part in parts if day.number < part.day <= last)

        def conclude(now: Manifest) -> Manifest:
            others = {each: own for each, own in now.deletions.items() if each != request}
            failed = {request: replace(deletion, failure=failures[0])} if failures else {}
            deleted = (*now.deleted, (deletion.start_ns, deletion.end_ns))
            return replace(now, deletions=others | failed, deleted=deleted)

        self._change(conclude)

    def sweep(self) -> None:
        """Free what was replaced, has expired, or was left unpublished by a failure."""
        parts, journals = self._backend.list_parts(), self._backend.list_journals()

        def unneeded(manifest: Manifest) -> tuple[list[int], list[int]]:
            needed = {*_ids(manifest.parts), *self._being_written}
            return (
                [part for part in parts if part not in needed and part >> 32 <= self.epoch],
                [journal for journal in journals if journal not in manifest.journals],
            )

        with self._lock:
            # A new version first, so that no swap which seemed to fail can still list them.
            manifest = self._change(lambda now: replace(now) if any(unneeded(now)) else now)
            parts, journals = unneeded(manifest)
            parts, journals = self._unneeded_parts.due(parts), self._unneeded_journals.due(journals)
        for part in parts:
            self._backend.drop_part(part)
        for journal in journals:
            self._backend.drop_journal(journal)

    def _replace(
        self,
        group: Sequence[Part],
        level: int,
        erasure: Erasure | None,
        between_slices: Callable[[], None],
    ) -> None:
        with self._writing_parts() as new_part:
            writer = new_part()
            rewrite(group, self._reader, self._catalogue, writer, erasure, between_slices)
            old, successors = group[0], []
            if not writer.is_empty:
                new = writer.finish(level, max(part.made_ns for part in group))
                if old.source:  # it keeps its day, width and source
                    new = replace(old, id=new.id, root=new.root, samples=new.samples, size=new.size)
                successors.append(replace(new, seal=max(part.seal for part in group)))

            def substitute(now: Manifest) -> Manifest:
                if not old.source:
                    [day] = by_day(part for part in now.parts if part.day == old.day)
                    now = now.without([*day.current.values(), *day.stale])
                place = now.parts.index(group[-1])
                earlier = (part for part in now.parts[:place] if part not in group)
                return replace(now, parts=(*earlier, *successors, *now.parts[place + 1 :]))

            self._publish(substitute, between_slices)
        self.sweep()

    @contextlib.contextmanager
    def _writing_parts(self) -> Iterator[Callable[[], PartWriter]]:
        """Shields the new parts from the sweep until they are published or given up."""
        own = []

        def new_part() -> PartWriter:
            with self._lock:
                own.append(self.epoch << 32 | next(self._part_numbers))
                self._being_written.add(own[-1])
                return PartWriter(self._backend, own[-1])

        try:
            yield new_part
        finally:
            with self._lock:
                self._being_written.difference_update(own)

    def _publish(
        self, edit: Callable[[Manifest], Manifest], while_waiting: Callable[[], None]
    ) -> None:
        await_sync(self._backend, while_waiting)
        self._change(edit)

    def _change(self, edit: Callable[[Manifest], Manifest]) -> Manifest:
        def fenced(now: Manifest) -> Manifest:
            if now.epoch != self.epoch:
                raise Unavailable("another agent has taken over as the keeper")
            return edit(now)

        with self._lock:
            return change_manifest(self._backend, fenced)


class _Waiting:
    def __init__(self, wait_s: float) -> None:
        self._wait_s = wait_s
        self._due_s: dict[int, float] = {}

    def due(self, ids: Sequence[int]) -> list[int]:
        """Those that were among the `ids` of every call for so long."""
        now_s = time.monotonic()
        self._due_s = {each: self._due_s.get(each, now_s + self._wait_s) for each in ids}
        return [each for each in ids if self._due_s[each] <= now_s]


def _ids(parts: Sequence[Part]) -> tuple[int, ...]:
    return tuple(part.id for part in parts)
