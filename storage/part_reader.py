"""Reading parts, with their directories and the latest queries' blocks cached."""

import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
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
_CACHED_BLOCK_BYTES = 64 << 20
_TABLES_AT_ONCE = 512  # of a directory; 48 kB each when full
_SAMPLES_AT_ONCE = 1 << 20  # in the blocks that are decoded together

_Held = TypeVar("_Held")
_Blob = tuple[Part, int]  # with its number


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
        self._blocks = BatchCache(self._read_blocks, _bytes_held, _CACHED_BLOCK_BYTES)

    def keep_only(self, parts: Sequence[Part]) -> None:
        """Otherwise the directories of merged and expired parts would slowly fill the caches."""
        ids = {part.id for part in parts}
        self._roots.forget(lambda part: part.id not in ids)
        self._pages.forget(lambda page: page[0].id not in ids)
        # Those that dashboards keep asking for are back at once, and the others free their memory.
        self._blocks.forget(lambda _: True)

    def contents(self, part: Part) -> Contents:
        return self._roots.get([part])[0]

    def contents_of(self, parts: Sequence[Part]) -> list[Contents]:
        return self._roots.get(parts)

    def series_ranges(self, parts: Sequence[Part]) -> list[Ints]:
        return [root.series_ranges for root in self.contents_of(parts)]

    def pieces(
        self,
        parts: Sequence[Part],
        selection: Selection,
        start_ns: int,
        end_ns: int,
        *,
        cached: bool = True,
    ) -> Iterator[Piece]:
        """In the order of the parts, whose blocks are all asked for at once."""
        search = selection.places, start_ns, end_ns
        pages, _ = _touched([(part, part.root) for part in parts], self._lists_of_pages, *search)
        keys, entries = _touched(pages, self._pages.get, *search)
        blocks = self._blocks.stream(keys) if cached else self._read_blocks(keys)
        first, samples_so_far = 0, entries[:, 0].cumsum()
        while first < len(keys):
            end = int(samples_so_far.searchsorted(samples_so_far[first] + _SAMPLES_AT_ONCE))
            some, spans = [*itertools.islice(blocks, end - first)], entries[first:end, 1:]
            yield decode_blocks(some, spans, selection.wanted, start_ns, end_ns)
            first = end

    def _lists_of_pages(self, roots: list[_Blob]) -> list[Ints]:
        return [root.pages for root in self.contents_of([part for part, _ in roots])]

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
        roots = [(part, part.root) for part in parts]
        for root in self._read(roots, directory.Root, "directory block"):
            ranges = directory.unpack(root.series, columns=1)[:, 0]
            yield Contents(directory.unpack(root.pages), ranges, root.event_blobs)

    def _read_pages(self, pages: list[_Blob]) -> Iterator[Ints]:
        return map(directory.unpack, self._read(pages, bytes, "directory block"))

    def _read_blocks(self, blocks: list[_Blob]) -> Iterator[Block]:
        return self._read(blocks, Block, "block")

    def _read(self, wanted: list[_Blob], kind: type[_Held], what: str) -> Iterator[_Held]:
        blobs = self._backend.stream_blobs([(part.id, number) for part, number in wanted])
        for (part, number), blob in zip(wanted, blobs, strict=True):
            yield _opened(blob, kind, part, what, number)


def _touched(
    tables: list[_Blob],
    read: Callable[[list[_Blob]], list[Ints]],
    places: Ints,
    start_ns: int,
    end_ns: int,
) -> tuple[list[_Blob], Ints]:
    """What these tables list that may hold such samples; and of each its samples and span."""
    blobs, entries = [], [np.empty((0, 3), np.int64)]
    for first in range(0, len(tables), _TABLES_AT_ONCE):
        some = tables[first : first + _TABLES_AT_ONCE]
        found = directory.touching(read(some), places, start_ns, end_ns)
        blobs += [(some[table][0], number) for table, number in found[:, :2].tolist()]
        entries.append(found[:, 2:])
    return blobs, np.concatenate(entries)


def _bytes_held(block: Block) -> int:
    """Its noise is a view, which keeps the whole blob beside the copies of the other streams."""
    copies = block.descriptions, block.kinds, block.gaps, block.residuals, block.floats
    return 2 * sum(map(len, copies)) + len(block.noise)


def _opened(blob: bytes | None, kind: type[_Held], part: Part, what: str, number: int) -> _Held:
    try:
        return unwrap(blob, kind, "")
    except Damaged as error:
        # Spelling a name takes longer than opening a block, so only a damaged one gets it.
        raise Damaged(f"{part.blob_name(what, number)}{error}") from None
