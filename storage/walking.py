"""Reading all of a store while its agents write, seal and compact, without holding them up.

Walk the journals, then the parts, then the catalogue. Samples only move from journals into parts
and series are only added, so that order misses nothing that was acknowledged before it began.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec

from rackloop.core.errors import BadInput, Damaged
from rackloop.storage.backends.backend import Backend
from rackloop.storage.envelope import unwrap
from rackloop.storage.key_chunks import ORDINARY, SUMMARIES, arrivals, packed
from rackloop.storage.manifest import MANIFEST, UNFINISHED, Manifest, Part, read_manifest

BLOBS_AT_ONCE = 64
_LONGEST_GAP = 16  # entries of a log; a longer one looks like its end

Progress = Callable[[float], None]  # is told the share that is done, from 0 to 1


class Entry(NamedTuple):
    """Of a log."""

    number: int
    blob: bytes | None


def first_manifest(backend: Backend, place: str) -> Manifest:
    version, blob = backend.read_register(MANIFEST)
    if not version:
        raise BadInput(f"{place} holds no store")
    if blob == UNFINISHED:
        raise BadInput(f"{place} is an unfinished copy; repeat `rackloop store copy` to finish it")
    return unwrap(blob, Manifest, f"the manifest of {place}")


def fault_of(blob: bytes | None, name: str) -> str | None:
    """Says so if a chunk, record or blob is missing or fails its checksum."""
    try:
        unwrap(blob, msgspec.Raw, name)
    except Damaged as error:
        return str(error)
    return None


def chunks(backend: Backend, log: int) -> Iterator[Entry]:
    return _entries(functools.partial(backend.read_catalogue, log), 0, _LONGEST_GAP)


def catalogue(backend: Backend, was_open: int = 0) -> Iterator[tuple[int, Iterable[Entry]]]:
    """The logs, each with its chunks, but not the spares before the volume that `was_open`.

    A catalogue that takes the chunks in this order is a whole one after each.
    """
    summaries = list(chunks(backend, SUMMARIES))
    full = len(summaries)
    filled = range(min(was_open, full), full + 1)
    for log in (ORDINARY, *map(arrivals, filled), *map(packed, range(full))):
        yield log, chunks(backend, log)
    yield SUMMARIES, summaries


def records(backend: Backend, journal: int) -> Iterator[Entry]:
    """The unsealed records, skipping those that are sealed and trimmed in the meantime."""
    seals = read_manifest(backend).seals

    def sealed() -> int | None:
        """None when no record is needed any more."""
        now = read_manifest(backend)
        # The second seal began after this call, so a slow reader need not chase the writer.
        if journal not in now.journals or now.seals >= seals + 2:
            return None
        return now.journals[journal].sealed

    read = functools.partial(backend.read_journal, journal)
    # In Cassandra, a write that was never acknowledged may leave gaps at the end.
    longest_gap = 0 if backend.shared else _LONGEST_GAP
    end, start = -1, sealed()
    while start is not None and start > end:
        end = start
        for entry in _entries(read, start, longest_gap):
            if entry.blob is None and ((now := sealed()) is None or now > entry.number):
                break
            yield entry
            end = entry.number + 1
        start = sealed()


def blobs(backend: Backend, part: int, numbers: list[int]) -> list[bytes | None]:
    """None for each that is missing, or that the database itself finds damaged."""
    try:
        return backend.get_blobs(part, numbers)
    except Damaged:
        if len(numbers) == 1:
            return [None]
        return [blobs(backend, part, [number])[0] for number in numbers]


def visit_parts(
    backend: Backend, visit: Callable[[Part, Progress], list[str]], progress: Progress
) -> tuple[Manifest, list[str]]:
    """A manifest all of whose parts have been visited, and the faults that `visit` found in them.

    A fault in a part that the keeper has freed meanwhile is none: its successor is visited.
    """
    faults: dict[Part, list[str]] = {}
    while True:
        manifest = read_manifest(backend)
        # The newest first, since compaction replaces those soonest.
        waiting = [part for part in reversed(manifest.parts) if part not in faults]
        total, done = sum(part.size for part in waiting), 0
        for part in waiting:
            found = visit(part, functools.partial(_scaled, progress, done, part.size, total))
            if found and part not in read_manifest(backend).parts:
                break
            faults[part], done = found, done + part.size
        else:
            return manifest, [fault for part in manifest.parts for fault in faults[part]]


def _scaled(progress: Progress, done: int, size: int, total: int, share: float) -> None:
    progress((done + share * size) / total)


def _entries(
    read: Callable[[int], Iterator[bytes]], number: int, longest_gap: int
) -> Iterator[Entry]:
    def has(number: int) -> bool:
        try:
            return next(read(number), None) is not None
        except Damaged:
            return False

    while True:
        try:
            for blob in read(number):
                yield Entry(number, blob)
                number += 1
        except Damaged:
            yield Entry(number, None)
            number += 1
            if not any(map(has, range(number, number + longest_gap))):
                return
            continue
        if not any(map(has, range(number + 1, number + 1 + longest_gap))):
            return
        if not has(number):  # asked again, since a writer may have added both just now
            yield Entry(number, None)
            number += 1
