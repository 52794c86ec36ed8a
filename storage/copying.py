"""Copying a store from one backend to another, byte for byte, while agents use the source."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

from msgspec.structs import replace

from rackloop.core.errors import BadInput, Damaged, Unavailable
from rackloop.storage import job_volumes, key_chunks, walking
from rackloop.storage.backends.backend import Backend
from rackloop.storage.backends.opening import open_backend, open_existing
from rackloop.storage.catalogue import Extent
from rackloop.storage.config import StoreConfig
from rackloop.storage.copy_target import CopyTarget
from rackloop.storage.documents import Documents
from rackloop.storage.key_chunks import CHUNK_KEYS, ORDINARY, SUMMARIES, chunk_name
from rackloop.storage.manifest import Manifest, Part
from rackloop.storage.positions import positions_for_copy
from rackloop.storage.walking import Entry, Progress

_BATCH_BYTES = 4 << 20
_BATCH_RECORDS = 1024


class Copied(NamedTuple):
    parts: int  # in the copy
    new_parts: int
    dropped_parts: int
    records: int
    size: int  # bytes that were written
    faults: list[str]


def copy_store(source: StoreConfig, target: StoreConfig, progress: Progress) -> Copied:
    if (source.url or source.data.resolve()) == (target.url or target.data.resolve()):
        raise BadInput(f"cannot copy {source.place} onto itself")
    with closing(open_existing(source)) as reading:
        manifest = walking.first_manifest(reading, source.place)
        with closing(open_backend(target)) as writing:
            return Copier(reading, writing, target.place, manifest).run(progress)


class Copier:
    """One run. Until its last steps it only adds to the destination what no manifest there lists.

    Documents belong to no manifest: each is replaced whole, just before it is published.
    """

    def __init__(self, source: Backend, destination: Backend, place: str, first: Manifest) -> None:
        self._source = source
        self._destination = destination
        self._first = first
        self._target = CopyTarget(destination, place, first, source)
        self._new_parts: set[Part] = set()
        self._size = 0

    def run(self, progress: Progress) -> Copied:
        self._copy_catalogue()  # also now, since it shows a history that has diverged
        positions = positions_for_copy(self._source)
        # An agent numbers journals by the manifest's version, which starts anew in a copy.
        ids = dict(zip(sorted(self._first.journals), itertools.count(-self._target.run << 32)))
        copied = {journal: self._copy_journal(journal, ids[journal]) for journal in ids}
        manifest, faults = walking.visit_parts(self._source, self._copy_part, progress)
        self._protect_earlier(manifest, faults)
        faults += self._copy_catalogue() or self._lost_series(manifest)
        if any(journal < 0 and journal not in ids for journal in manifest.journals):
            raise Unavailable("the source is a copy that was refreshed meanwhile; try again")

        journals, records = {}, 0
        for journal, (end, damage) in copied.items():
            own = manifest.journals.get(journal)
            if own and own.sealed < end:
                journals[ids[journal]] = replace(own, open=False)
                records += end - own.sealed
                faults += [fault for number, fault in damage.items() if number >= own.sealed]
        # A deletion that is under way is finished by the first agent on the copy.
        pending = [each for each in manifest.deletions.values() if not each.failure]
        deletions = dict(enumerate(pending, -len(pending)))
        faults += self._copy_documents()
        if positions:
            self._target.add_positions(positions)
        dropped = self._target.publish(
            replace(manifest, seal_wanted=False, journals=journals, deletions=deletions)
        )
        new_parts = len(self._new_parts.intersection(manifest.parts))
        return Copied(len(manifest.parts), new_parts, dropped, records, self._size, faults)

    def _protect_earlier(self, manifest: Manifest, faults: list[str]) -> None:
        """A damaged part must not replace the sound parts or records that it was made of."""
        if earlier := self._target.earlier:
            new_parts = set(manifest.parts) - set(earlier.parts)
            if not all(map(self._target.has, new_parts)):
                raise self._stop(faults[-1])

    def _lost_series(self, manifest: Manifest) -> list[str]:
        """Chunks that are gone from the end of a log leave no gap to be found."""

        def count(log: int) -> int:
            return sum(keys.size for keys, _ in key_chunks.read(self._source, log, 0))

        full = sum(1 for _ in self._source.read_catalogue(SUMMARIES, 0))
        of_jobs = full * job_volumes.VOLUME + count(key_chunks.arrivals(full))
        extent = Extent(count(ORDINARY), of_jobs)
        if (loss := extent.loss_since(manifest.series)) and self._target.earlier:
            raise self._stop(loss)
        return [loss] if loss else []

    def _stop(self, fault: str) -> Damaged:
        kept = f"{self._target.place} keeps its earlier state"
        return Damaged(f"{fault}; {kept}, so copy the rest to a new folder or keyspace")

    def _copy_catalogue(self) -> list[str]:
        # An earlier copy must stay usable if this one breaks off, and shows a divergence there.
        was_open = sum(1 for _ in self._destination.read_catalogue(SUMMARIES, 0))
        logs = walking.catalogue(self._source, was_open)
        return [fault for log, chunks in logs for fault in self._copy_log(log, chunks)]

    def _packed_as_spare(self, log: int, present: list[bytes]) -> list[Entry] | None:
        """The same keys as a full volume's arrivals, in eight writes instead of thousands."""
        chunks = list(walking.chunks(self._source, log + 1))
        blobs = [blob for _, blob in chunks]
        is_whole = len(blobs) * CHUNK_KEYS >= job_volumes.VOLUME
        is_sound = is_whole and not any(walking.fault_of(blob, "") for blob in blobs)
        return chunks if is_sound and blobs[: len(present)] == present else None

    def _copy_log(self, log: int, chunks: Iterable[Entry]) -> list[str]:
        faults = []
        present = list(self._destination.read_catalogue(log, 0))
        if key_chunks.is_arrivals(log):
            chunks = self._packed_as_spare(log, present) or chunks
        position = -1
        for position, chunk in chunks:
            if fault := walking.fault_of(chunk, chunk_name(log, position)):
                faults.append(fault)
            if position < len(present):
                if not fault and chunk != present[position]:
                    damage = walking.fault_of(present[position], chunk_name(log, position))
                    differs = "has a catalogue that differs from the source's"
                    raise self._target.refusal(f"has damage ({damage})" if damage else differs)
            elif fault and self._target.earlier and not key_chunks.has_spare(log):
                raise self._stop(fault)  # no agent opens a store with such a chunk
            else:
                self._target.add_chunk(log, position, chunk or b"")
                self._size += len(chunk or b"")
        if position + 1 < len(present):
            raise self._target.refusal("has series that the source lacks")
        return faults

    def _copy_documents(self) -> list[str]:
        documents, faults = Documents(self._source), []
        try:
            listing = documents.listing()
        except Damaged as error:
            return [str(error)]
        for name in self._target.lacking_documents(listing):
            try:
                version, value = documents.read_listed(name, listing[name])
            except Damaged as error:
                faults.append(str(error))
                continue
            if version:
                self._target.put_document(name, value)
                self._size += len(value)
        return faults

    def _copy_journal(self, journal: int, new_id: int) -> tuple[int, dict[int, str]]:
        """The number after its last record, and faults by number."""
        end, faults = 0, {}
        for start, batch in _batches(walking.records(self._source, journal)):
            for number, record in enumerate(batch, start):
                if fault := walking.fault_of(record, f"record {number} of journal {journal}"):
                    faults[number] = fault
            # An empty record holds a missing one's place, so that those after it are read.
            records = [record or b"" for record in batch]
            self._target.add_records(new_id, start, records)
            end, self._size = start + len(records), self._size + sum(map(len, records))
        return end, faults

    def _copy_part(self, part: Part, progress: Progress) -> list[str]:
        if self._target.has(part):
            return []
        self._new_parts.add(part)
        faults, count = [], part.root + 1
        for first in range(0, count, walking.BLOBS_AT_ONCE):
            numbers = list(range(first, min(first + walking.BLOBS_AT_ONCE, count)))
            blobs = walking.blobs(self._source, part.id, numbers)
            present = self._destination.get_blobs(part.id, numbers)  # from an interrupted run
            wanted = []
            for number, blob, own in zip(numbers, blobs, present, strict=True):
                if fault := walking.fault_of(blob, part.blob_name("blob", number)):
                    faults.append(fault)
                if blob and blob != own and not (fault and own):
                    wanted.append(Entry(number, blob))
            for start, batch in _batches(wanted):
                written = [blob for blob in batch if blob]
                self._target.add_blobs(part.id, start, written)
                self._size += sum(map(len, written))
            progress((numbers[-1] + 1) / count)
        if not faults:
            self._target.mark_whole(part)
        return faults


def _batches(entries: Iterable[Entry]) -> Iterator[tuple[int, list[bytes | None]]]:
    """Of consecutive numbers and a bounded size, each with its first number."""
    batch: list[bytes | None] = []
    start = size = 0
    for number, blob in entries:
        full = size >= _BATCH_BYTES or len(batch) == _BATCH_RECORDS
        if batch and (full or number != start + len(batch)):
            yield start, batch
            batch = []
        if not batch:
            start, size = number, 0
        batch.append(blob)
        size += len(blob or b"")
    if batch:
        yield start, batch
