"""Reading parts, with their directories cached."""

import functools
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from rackloop.core.arrays import Ids, Ints
from rackloop.core.samples import Event
from rackloop.storage import directory
from rackloop.storage.backends.backend import Backend
from rackloop.storage.block import decode_block
from rackloop.storage.envelope import unwrap
from rackloop.storage.manifest import Part
from rackloop.storage.pieces import Piece

_CACHED_ROOTS = 8192
_CACHED_PAGES = 2048  # 48 kB each when full
_BLOBS_AT_ONCE = 64


class Selection(NamedTuple):
    """Series in the order of blocks, and the row of the result that each one fills."""

    places: Ints
    series: Ids
    rows: Ints

    @classmethod
    def of(cls, places: Ints) -> "Selection":
        rows = np.argsort(places)
        return cls(places[rows], places[rows].astype(np.int32), rows)


class Contents(NamedTuple):
    pages: Ints
    series_ranges: Ints
    event_blobs: list[int]


class PartReader:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.contents = functools.lru_cache(_CACHED_ROOTS)(self._read_root)
        self._page = functools.lru_cache(_CACHED_PAGES)(self._read_page)

    def pieces(self, part: Part, wanted: Selection, start_ns: int, end_ns: int) -> Iterator[Piece]:
        pages = directory.touching(self.contents(part).pages, wanted.places, start_ns, end_ns)
        blocks = [
            block
            for page, _ in pages
            for block in directory.touching(self._page(part, page), wanted.places, start_ns, end_ns)
        ]
        name = part.blob_name("block", "{}")
        for first in range(0, len(blocks), _BLOBS_AT_ONCE):
            some = blocks[first : first + _BLOBS_AT_ONCE]
            blobs = self._backend.get_blobs(part.id, [number for number, _ in some])
            for blob, (number, span) in zip(blobs, some, strict=True):
                series, rows = wanted.series[span], wanted.rows[span]
                yield decode_block(blob, name.format(number), series, rows, start_ns, end_ns)

    def entries(self, part: Part) -> Iterator[Ints]:
        """The directory's pages, which list every block."""
        for page in self.contents(part).pages[:, directory.BLOB].tolist():
            yield self._read_page(part, page)

    def events(self, part: Part) -> Iterator[list[Event]]:
        for number in self.contents(part).event_blobs:
            packed = unwrap(self._blob(part, number), bytes, part.blob_name("event block", number))
            yield msgspec.msgpack.decode(zlib.decompress(packed), type=list[Event])

    def _blob(self, part: Part, number: int) -> bytes | None:
        return self._backend.get_blobs(part.id, [number])[0]

    def _read_root(self, part: Part) -> Contents:
        name = part.blob_name("directory block", part.root)
        root = unwrap(self._blob(part, part.root), directory.Root, name)
        ranges = directory.unpack(root.series, columns=1)[:, 0]
        return Contents(directory.unpack(root.pages), ranges, root.event_blobs)

    def _read_page(self, part: Part, number: int) -> Ints:
        name = part.blob_name("directory block", number)
        return directory.unpack(unwrap(self._blob(part, number), bytes, name))
