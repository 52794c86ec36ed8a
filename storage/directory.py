"""How a part's blocks are found: a root blob lists pages, and each page lists blocks."""

import zlib
from collections.abc import Sequence

import msgspec
import numpy as np

from rackloop.core.arrays import Ids, Ints, Mask, spread
from rackloop.core.jit import kernel
from rackloop.storage.pieces import count_below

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
    by_column = np.frombuffer(zlib.decompress(packed), "<i8").cumsum().reshape(columns, -1)
    return np.ascontiguousarray(by_column.T)


def summary(entries: Ints, blob: int) -> list[int]:
    """The entry for a page."""
    places = entries[0, FIRST_PLACE], entries[-1, LAST_PLACE]
    times = entries[:, OLDEST].min(), entries[:, NEWEST].max()
    return [*places, *times, entries[:, SAMPLES].sum(), blob]


def touching(tables: Sequence[Ints], places: Ints, start_ns: int, end_ns: int) -> Ints:
    """For each entry that may hold such samples: its table, blob, samples and span of `places`."""
    entries, sizes = np.concatenate(tables), np.array([len(table) for table in tables])
    found = np.empty((len(entries), 5), np.int64)
    return found[: _touching(entries, sizes, places, start_ns, end_ns, found)]


@kernel
def _touching(
    entries: Ints, sizes: Ints, places: Ints, start_ns: int, end_ns: int, found: Ints
) -> int:
    count = passed = 0
    for table, size in enumerate(sizes):
        first, passed = 0, passed + size
        for row in range(passed - size, passed):
            entry = entries[row]
            # Both rise, so most entries are passed without a search.
            if first < len(places) and places[first] < entry[FIRST_PLACE]:
                first = count_below(places, entry[FIRST_PLACE])
            if first == len(places):
                break
            is_near = entry[NEWEST] >= start_ns and entry[OLDEST] <= end_ns
            if places[first] <= entry[LAST_PLACE] and is_near:
                own = found[count]
                own[0], own[1], own[2], own[3] = table, entry[BLOB], entry[SAMPLES], first
                own[4], count = count_below(places, entry[LAST_PLACE] + 1), count + 1
    return count


def as_ranges(series: Ids) -> Ints:
    """The edges of the ranges of consecutive ids."""
    rising = np.sort(series).astype(np.int64)
    firsts = rising[np.diff(rising, prepend=-2) > 1]
    lasts = rising[np.diff(rising, append=2**32) > 1]
    return np.column_stack([firsts, lasts + 1]).ravel()


def ids_in(edges: Ints) -> Ids:
    """Of all the ranges, rising."""
    return spread(edges[::2].astype(np.int32), edges[1::2] - edges[::2])


def united(ranges: Sequence[Ints]) -> Ints:
    """The edges of what lies in any of these ranges."""
    firsts, ends = (np.sort(np.concatenate([each[at::2] for each in ranges])) for at in (0, 1))
    apart = firsts[1:] > ends[:-1]
    return np.sort(np.concatenate([firsts[:1], firsts[1:][apart], ends[:-1][apart], ends[-1:]]))


def in_ranges(edges: Ints, series: Ids | Ints) -> Mask:
    inside = np.empty(len(series), np.bool_)
    _mark_in_ranges(np.ascontiguousarray(edges), np.require(series, np.int32, ["C", "W"]), inside)
    return inside


@kernel
def _mark_in_ranges(edges: Ints, series: Ids, inside: Mask) -> None:
    passed = low = high = 0
    for row in range(len(series)):
        if not low <= series[row] < high:  # neighbours mostly lie between the same edges
            passed = count_below(edges, series[row] + 1)
            low = edges[passed - 1] if passed else 0
            high = edges[passed] if passed < len(edges) else 2**31
        inside[row] = passed & 1
