"""The owner of the manifest: it publishes seals and compactions, and frees what is left over."""

import contextlib
import itertools
import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from rackloop.core.clock import Clock
from rackloop.core.counters import Counters
from rackloop.core.errors import Damaged, Unavailable
from rackloop.storage.backends.backend import Backend
from rackloop.storage.catalogue import Catalogue
from rackloop.storage.compaction import compact, due_merges
from rackloop.storage.head import Head
from rackloop.storage.manifest import Manifest, Part, publish, read_manifest
from rackloop.storage.part_reader import PartReader
from rackloop.storage.part_writer import PartWriter
from rackloop.storage.sealing import seal

log = logging.getLogger(__name__)


class Keeper:
    """One thread may seal while another tidies.

    Its first change raises the manifest's epoch, after which no earlier keeper can publish.
    """

    def __init__(
        self,
        backend: Backend,
        catalogue: Catalogue,
        reader: PartReader,
        counters: Counters,
        clock: Clock,
        on_publish: Callable[[Manifest], None],
    ) -> None:
        self._backend = backend
        self._catalogue = catalogue
        self._reader = reader
        self._counters = counters
        self._clock = clock
        self._on_publish = on_publish
        self._lock = threading.RLock()
        self._epoch: int | None = None
        self._part_numbers = itertools.count()
        self._being_written: set[int] = set()
        self._unmergeable: set[tuple[int, ...]] = set()

    def seal(self, head: Head, sealed: Mapping[int, int]) -> None:
        """Publish the head, which holds the journals' records below `sealed`, and trim them."""
        with self._writing_parts() as new_part:
            parts = seal(head, self._catalogue, new_part, self._clock())
            self._change(
                lambda now: replace(
                    now, sealed={**now.sealed, **sealed}, parts=(*now.parts, *parts)
                )
            )
        self._counters.add("rackloop_store_seals_total")
        for journal, sequence in sealed.items():
            self._backend.trim_journal(journal, sequence)

    def tidy(self, oldest_ns: int, between_slices: Callable[[], None]) -> None:
        """Drop what is older than `oldest_ns` and compact. `between_slices` may raise to stop."""

        def expire(now: Manifest) -> Manifest:
            return replace(now, parts=tuple(p for p in now.parts if p.newest_ns >= oldest_ns))

        manifest = self._change(expire)
        self.sweep()
        while groups := [
            group
            for group in due_merges(manifest.parts, self._clock())
            if _ids(group) not in self._unmergeable
        ]:
            for group in groups:
                try:
                    manifest = self._compact(group, between_slices)
                except Damaged as error:
                    # The parts stay as they are: what is whole in them remains readable.
                    log.error("cannot compact: %s", error)
                    self._counters.add("rackloop_store_damaged_total")
                    self._unmergeable.add(_ids(group))

    def _compact(self, group: Sequence[Part], between_slices: Callable[[], None]) -> Manifest:
        with self._writing_parts() as new_part:
            writer = new_part()
            compact(group, self._reader, self._catalogue, writer, between_slices)
            merged = writer.finish(max(part.level for part in group) + 1, self._clock())

            def substitute(now: Manifest) -> Manifest:
                kept = (part for part in now.parts if part not in group[:-1])
                return replace(now, parts=tuple(merged if p == group[-1] else p for p in kept))

            manifest = self._change(substitute)
        self._counters.add("rackloop_store_compactions_total")
        self.sweep()
        return manifest

    @contextlib.contextmanager
    def _writing_parts(self) -> Iterator[Callable[[], PartWriter]]:
        """Shields the new parts from the sweep until they are published or given up."""
        epoch = self._change(lambda now: now).epoch
        own = []

        def new_part() -> PartWriter:
            with self._lock:
                own.append(epoch << 32 | next(self._part_numbers))
                self._being_written.add(own[-1])
                return PartWriter(self._backend, own[-1])

        try:
            yield new_part
        finally:
            with self._lock:
                self._being_written.difference_update(own)

    def _change(self, edit: Callable[[Manifest], Manifest]) -> Manifest:
        with self._lock:
            # Read afresh, since a swap that seemed to fail may have taken effect.
            current = read_manifest(self._backend)
            if self._epoch not in (None, current.epoch):
                raise Unavailable("another agent has taken over sealing")
            changed = replace(edit(current), epoch=self._epoch or current.epoch + 1)
            published = current if changed == current else publish(self._backend, changed)
            if published is None:
                raise Unavailable("another agent changed the manifest")
            self._epoch = published.epoch
            self._on_publish(published)
            return published

    def sweep(self) -> None:
        """Free the parts that were replaced, that expired, or that a crash left unpublished."""
        stored = self._backend.list_parts()
        with self._lock:
            manifest = self._change(lambda now: now)
            needed = {*_ids(manifest.parts), *self._being_written}
        for part in stored:
            if part not in needed and part >> 32 <= manifest.epoch:
                self._backend.drop_part(part)


def _ids(parts: Sequence[Part]) -> tuple[int, ...]:
    return tuple(part.id for part in parts)
