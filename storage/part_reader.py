"""Reading parts, with their directories cached."""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np

from rackloop.core.arrays import Ints
from rackloop.core.errors import Damaged
from rackloop.core.samples import Event
from rackloop.storage import directory
from rackloop.storage.backends.backend import Backend
from rackloop.storage.batch_cache import BatchCache
from rackloop.storage.block import Block
from rackloop.storage.block_decoding import Wanted, decode_blocks
from rackloop.storage.envelope import unwrap
from rackloop.storage.manifest import Part
from rackloop.storage.pieces import Piece

_CACHED_ROOT_BYTES = 100 << 20
_CACHED_PAGE_BYTES = 100 << 20
_PAGES_AT_ONCE = 512  # 48 kB each when full
_SAMPLES_AT_ONCE = 1 << 20  # in the blocks that are decoded together

_Held = TypeVar("_Held")


class Selection(NamedTuple):
    places: Ints  # rising
    wanted: Wanted

    @classmethod
    def of(cls, places: Ints) -> "Selection":
        rows = places.argsort()
        return cls(places[rows], Wanted.of(places[rows].astype(np.int32), rows))


class Contents(NamedTuple):
    pages: Ints
    series_ranges: Ints
    event_blobs: list[int]

    @property
    def nbytes(self) -> int:
        return self.pages.nbytes + self.series_ranges.nbytes


class PartReader:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._roots = BatchCache(self._read_roots, lambda root: root.nbytes, _CACHED_ROOT_BYTES)
        self._pages = BatchCache(self._read_pages, lambda page: page.nbytes, _CACHED_PAGE_BYTES)

    def keep_only(self, parts: Sequence[Part]) -> None:
        """Otherwise the directories of merged and expired parts would slowly fill the caches."""
        ids = {part.id for part in parts}
        self._roots.forget(lambda part: part.id not in ids)
        self._pages.forget(lambda page: page[0].id not in ids)

    def contents(self, part: Part) -> Contents:
        return self._roots.get([part])[0]

    def contents_of(self, parts: Sequence[Part]) -> list[Contents]:
        return self._roots.get(parts)

    def series_ranges(self, parts: Sequence[Part]) -> list[Ints]:
        return [root.series_ranges for root in self.contents_of(parts)]

    def pieces(
        self, parts: Sequence[Part], selection: Selection, start_ns: int, end_ns: int
    ) -> Iterator[Piece]:
        """In the order of the parts, whose blocks are all asked for at once."""
        entries = list(self._touched_blocks(parts, selection.places, start_ns, end_ns))
        blobs = self._backend.stream_blobs([(part.id, entry[0]) for part, entry in entries])
        blocks, spans, gathered = [], [], 0
        for blob, (part, (number, samples, first, end)) in zip(blobs, entries, strict=True):
            blocks.append(_opened(blob, Block, part, "block", number))
            spans.append((first, end))
            if (gathered := gathered + samples) >= _SAMPLES_AT_ONCE:
                yield decode_blocks(blocks, spans, selection.wanted, start_ns, end_ns)
                blocks, spans, gathered = [], [], 0
        if blocks:
            yield decode_blocks(blocks, spans, selection.wanted, start_ns, end_ns)

    def _touched_blocks(
        self, parts: Sequence[Part], places: Ints, start_ns: int, end_ns: int
    ) -> Iterator[tuple[Part, list[int]]]:
        touched = [
            (part, number)
            for part, root in zip(parts, self.contents_of(parts), strict=True)
            for number, *_ in directory.touching(root.pages, places, start_ns, end_ns)
        ]
        for first in range(0, len(touched), _PAGES_AT_ONCE):
            some = touched[first : first + _PAGES_AT_ONCE]
            for (part, _), page in zip(some, self._pages.get(some), strict=True):
                for entry in directory.touching(page, places, start_ns, end_ns):
                    yield part, entry

    def entries(self, part: Part) -> Iterator[Ints]:
        """The directory's pages, which list every block."""
        for page in self.contents(part).pages[:, directory.BLOB].tolist():
            yield from self._read_pages([(part, page)])

    def events(self, part: Part) -> Iterator[list[Event]]:
        for number in self.contents(part).event_blobs:
            [blob] = self._backend.get_blobs(part.id, [number])
            packed = _opened(blob, bytes, part, "event block", number)
            yield msgspec.msgpack.decode(zlib.decompress(packed), type=list[Event])

    def _read_roots(self, parts: list[Part]) -> Iterator[Contents]:
        blobs = self._backend.stream_blobs([(part.id, part.root) for part in parts])
        for part, blob in zip(parts, blobs, strict=True):
            root = _opened(blob, directory.Root, part, "directory block", part.root)
            ranges = directory.unpack(root.series, columns=1)[:, 0]
            yield Contents(directory.unpack(root.pages), ranges, root.event_blobs)

    def _read_pages(self, pages: list[tuple[Part, int]]) -> Iterator[Ints]:
        blobs = self._backend.stream_blobs([(part.id, number) for part, number in pages])
        for (part, number), blob in zip(pages, blobs, strict=True):
            yield directory.unpack(_opened(blob, bytes, part, "directory block", number))


def _opened(blob: bytes | None, kind: type[_Held], part: Part, what: str, number: int) -> _Held:
    try:
        return unwrap(blob, kind, "")
    except Damaged as error:
        # Spelling a name takes longer than opening a block, so only a damaged one gets it.
        raise Damaged(f"{part.blob_name(what, number)}{error}") from None
