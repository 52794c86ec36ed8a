"""How a part's blocks are found: a root blob lists pages, and each page lists blocks."""

import zlib

import msgspec
import numpy as np

from rackloop.core.arrays import Ids, Ints, Mask

PAGE_ENTRIES = 1024

# An entry describes a block in a page, or a page in the root. Places are `Catalogue.places`.
FIRST_PLACE, LAST_PLACE, OLDEST, NEWEST, SAMPLES, BLOB = range(6)
_COLUMNS = 6


class Root(msgspec.Struct, array_like=True):
    pages: bytes
    series: bytes  # ranges of ids: the first of each, and the one after its last
    event_blobs: list[int]


def pack(table: Ints) -> bytes:
    """Column by column, each number less the one before it."""
    return zlib.compress(np.diff(table.T.ravel(), prepend=0).astype("<i8").data)


def unpack(packed: bytes, columns: int = _COLUMNS) -> Ints:
    return np.frombuffer(zlib.decompress(packed), "<i8").cumsum().reshape(columns, -1).T


def summary(entries: Ints, blob: int) -> list[int]:
    """The entry for a page."""
    places = entries[0, FIRST_PLACE], entries[-1, LAST_PLACE]
    times = entries[:, OLDEST].min(), entries[:, NEWEST].max()
    return [*places, *times, entries[:, SAMPLES].sum(), blob]


def touching(entries: Ints, places: Ints, start_ns: int, end_ns: int) -> list[tuple[int, slice]]:
    """The blob of each entry that may hold such samples, and which of the sorted places."""
    firsts = np.searchsorted(places, entries[:, FIRST_PLACE])
    ends = np.searchsorted(places, entries[:, LAST_PLACE], "right")
    in_range = (entries[:, NEWEST] >= start_ns) & (entries[:, OLDEST] <= end_ns)
    rows = np.flatnonzero((firsts < ends) & in_range)
    spans = map(slice, firsts[rows].tolist(), ends[rows].tolist())
    return list(zip(entries[rows, BLOB].tolist(), spans, strict=True))


def as_ranges(series: Ids) -> Ints:
    """The edges of the ranges of consecutive ids."""
    present = np.zeros(int(series.max(initial=0)) + 2, np.int8)
    present[series] = 1
    return np.flatnonzero(np.diff(present, prepend=0))


def in_ranges(edges: Ints, series: Ids | Ints) -> Mask:
    return (np.searchsorted(edges, series, "right") % 2).astype(np.bool_)
