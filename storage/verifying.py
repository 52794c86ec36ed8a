"""Checking that all of a store is there and decodes, and saying which samples a fault affects."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
from isal import isal_zlib

from rackloop.core.arrays import Ids, Ints
from rackloop.core.clock import EARLIEST, LATEST
from rackloop.core.errors import Damaged
from rackloop.core.samples import Event
from rackloop.core.series import format_series, key_labels
from rackloop.core.timetext import format_time
from rackloop.storage import directory, walking
from rackloop.storage.backends.backend import Backend
from rackloop.storage.block_decoding import decode_block
from rackloop.storage.catalogue import Catalogue
from rackloop.storage.documents import Documents
from rackloop.storage.envelope import unwrap
from rackloop.storage.jobs import pages
from rackloop.storage.jobs.page import Page
from rackloop.storage.journal import Record
from rackloop.storage.key_chunks import ORDINARY, SUMMARIES, arrivals, chunk_name
from rackloop.storage.manifest import Part
from rackloop.storage.part_reader import Contents, PartReader
from rackloop.storage.summaries import ALL_FIELDS, field_places
from rackloop.storage.walking import Progress

_NAMED_SERIES = 4
# What the codecs raise for bytes that pass their checksum and still make no sense.
_UNDECODABLE = (msgspec.DecodeError, zlib.error, ValueError, RuntimeError, IndexError)


class Verified(NamedTuple):
    series: int
    parts: int
    samples: int  # in parts and journals; one that was written twice may count twice
    size: int  # bytes
    faults: list[str]


def verify_store(backend: Backend, place: str, progress: Progress) -> Verified:
    journals = walking.first_manifest(backend, place).journals
    checker = _Checker(backend)
    faults = [fault for journal in journals for fault in checker.check_journal(journal)]
    manifest, part_faults = walking.visit_parts(backend, checker.check_part, progress)
    document_faults = list(checker.check_documents())
    return Verified(
        checker.catalogue.size if checker.catalogue else 0,
        len(manifest.parts),
        checker.journal_samples + sum(part.samples for part in manifest.parts if not part.width_ns),
        checker.journal_size + checker.document_size + sum(part.size for part in manifest.parts),
        checker.catalogue_faults + faults + part_faults + document_faults,
    )


class _Checker:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.journal_samples = self.journal_size = self.document_size = 0
        vital = ORDINARY, arrivals(len(list(walking.chunks(backend, SUMMARIES))))
        self.catalogue_faults = [
            f"{fault}. {_effect(log in vital)}, and blocks are checked by checksum only."
            for log, chunks in walking.catalogue(backend)
            for position, chunk in chunks
            if (fault := walking.fault_of(chunk, chunk_name(log, position)))
        ]
        self.catalogue = None if self.catalogue_faults else Catalogue(backend, max_series=0)

    def check_journal(self, journal: int) -> Iterator[str]:
        """A record names its own series and times, so only its neighbours tell of a lost one."""
        unplaced: list[str] = []
        after = ""
        for number, blob in walking.records(self._backend, journal):
            name = f"record {number} of journal {journal}"
            try:
                record = unwrap(blob, Record, name)
                samples = record.samples()
            except (Damaged, *_UNDECODABLE) as error:
                unplaced.append(f"{_cause(error, name)}. It held what one write brought{after}")
                continue
            arrival = format_time(record.stamp)
            yield from (f"{fault} before {arrival}." for fault in unplaced)
            unplaced, after = [], f" after {arrival}"
            self.journal_samples += record.size
            self.journal_size += len(blob or b"")
            of_events = np.array([event.series for event in record.events], np.int64)
            if lacking := self._lacking(np.append(samples.series, of_events)):
                yield f"{name}, written at {arrival}, {lacking}."
        yield from (f"{fault}." for fault in unplaced)

    def check_documents(self) -> Iterator[str]:
        documents = Documents(self._backend)
        try:
            listing = documents.listing()
        except Damaged as error:
            yield f"{error}. No job, silence or other document can be found."
            return
        for name, listed in listing.items():
            try:
                value = documents.read_listed(name, listed).value
                if name.startswith((pages.RUNS, pages.WAITING)):
                    Page.decode(name, value).check()
                self.document_size += len(value)
            except (Damaged, *_UNDECODABLE, isal_zlib.error) as error:  # type: ignore[misc]
                yield f"{_cause(error, f'the document {name!r}')}."

    def check_part(self, part: Part, progress: Progress) -> list[str]:
        span = part.oldest_ns, part.newest_ns
        try:
            contents = PartReader(self._backend).contents(part)
        except (Damaged, *_UNDECODABLE) as error:
            cause = _cause(error, part.blob_name("directory block", part.root))
            return [f"{cause}. It affects all {part.samples:,} samples of the part."]
        if lacking := self._lacking(contents.series_ranges[1::2] - 1):
            return [f"{part.blob_name('directory block', part.root)} {lacking}."]
        try:
            places = self._places(contents)
        except Damaged as error:
            return [f"{error}. It affects series of jobs {_times(*span)}."]
        if part.width_ns:
            places = field_places(places, ALL_FIELDS)
        faults = list(self._check_pages(part, contents, places, progress))
        for number in contents.event_blobs:
            name = part.blob_name("event block", number)
            try:
                self._check_events(part, contents, number, name)
            except (Damaged, *_UNDECODABLE) as error:
                faults.append(f"{_cause(error, name)}. It affects text values {_times(*span)}.")
        if contents.pages[:, directory.SAMPLES].sum() != part.samples:
            name = part.blob_name("directory block", part.root)
            faults.append(f"{name} does not list the manifest's {part.samples:,} samples.")
        return faults

    def _check_pages(
        self, part: Part, contents: Contents, places: Ints, progress: Progress
    ) -> Iterator[str]:
        for page in contents.pages:
            number = int(page[directory.BLOB])
            name = part.blob_name("directory block", number)
            try:
                [blob] = walking.blobs(self._backend, part.id, [number])
                entries = directory.unpack(unwrap(blob, bytes, name))
                _expect(directory.summary(entries, number) == page.tolist(), name)
            except (Damaged, *_UNDECODABLE) as error:
                yield self._fault(_cause(error, name), page, places)
                continue
            for first in range(0, len(entries), walking.BLOBS_AT_ONCE):
                some = entries[first : first + walking.BLOBS_AT_ONCE]
                numbers = some[:, directory.BLOB].tolist()
                blobs = walking.blobs(self._backend, part.id, numbers)
                for entry, number, blob in zip(some, numbers, blobs, strict=True):
                    name = part.blob_name("block", number)
                    try:
                        self._check_block(blob, name, entry, places)
                    except (Damaged, *_UNDECODABLE) as error:
                        yield self._fault(_cause(error, name), entry, places)
                progress(numbers[-1] / part.root)

    def _check_block(self, blob: bytes | None, name: str, entry: Ints, places: Ints) -> None:
        if self.catalogue is None:
            unwrap(blob, msgspec.Raw, name)
            return
        own = _within(places, entry)
        _expect(len(own) > 0, name)
        found, runs = decode_block(blob, name, own.astype(np.int32), own, EARLIEST, LATEST)
        _expect(len(runs.times) > 0, name)
        decoded = [found[0], found[-1], runs.times.min(), runs.times.max(), len(runs.times)]
        _expect(decoded == entry[: directory.BLOB].tolist(), name)

    def _check_events(self, part: Part, contents: Contents, number: int, name: str) -> None:
        [blob] = walking.blobs(self._backend, part.id, [number])
        packed = zlib.decompress(unwrap(blob, bytes, name))
        events = msgspec.msgpack.decode(packed, type=list[Event])
        series = np.array([event.series for event in events], np.int64)
        _expect(bool(directory.in_ranges(contents.series_ranges, series).all()), name)
        _expect(all(part.oldest_ns <= event.time_ns <= part.newest_ns for event in events), name)

    def _lacking(self, series: Ints) -> str | None:
        if self.catalogue and not self.catalogue.knows(series):
            return "refers to series that the catalogue has lost"
        return None

    def _places(self, contents: Contents) -> Ints:
        """Of the part's series, sorted."""
        if self.catalogue is None:
            return np.zeros(0, np.int64)
        return np.sort(self.catalogue.places(directory.ids_in(contents.series_ranges)))

    def _fault(self, cause: str, entry: Ints, places: Ints) -> str:
        times = _times(int(entry[directory.OLDEST]), int(entry[directory.NEWEST]))
        names = self._names(_within(places, entry).astype(np.int32))
        return f"{cause}. It affects {entry[directory.SAMPLES]:,} samples {times}{names}"

    def _names(self, series: Ids) -> str:
        """A line for each; of many, the first ones and the last."""
        if self.catalogue is None or not len(series):
            return "."
        shown = np.append(series[:-1][: _NAMED_SERIES - 1], series[-1])
        names = [format_series(key_labels(key)) for key in self.catalogue.keys(shown)]
        if len(series) > len(shown):
            names.insert(-1, f"... {len(series) - len(shown):,} more")
        return "\n  ".join([f" in {len(series):,} series:", *names])


def _effect(is_vital: bool) -> str:
    return "No series can be read" if is_vital else "It is one of two lists of some jobs' series"


def _within(places: Ints, entry: Ints) -> Ints:
    first, last = entry[directory.FIRST_PLACE], entry[directory.LAST_PLACE]
    return places[places.searchsorted(first) : places.searchsorted(last, "right")]


def _expect(agrees: bool, name: str) -> None:
    if not agrees:
        raise Damaged(f"{name} does not hold what its directory says")


def _cause(error: Exception, name: str) -> str:
    return str(error) if isinstance(error, Damaged) else f"{name} does not decode: {error}"


def _times(oldest_ns: int, newest_ns: int) -> str:
    return f"from {format_time(oldest_ns)} to {format_time(newest_ns)}"
