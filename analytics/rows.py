"""Finding the equal rows of label tables, with Python for each value, not each row."""

from collections.abc import Sequence

import numpy as np

from rackloop.core.arrays import Ids, Ints, offsets_of
from rackloop.core.labels import FEW_VALUES, LabelTable

_SLOTS_A_ROW = 8  # up to this, a table with a slot for every possible key beats sorting


def unite(tables: Sequence[LabelTable]) -> tuple[LabelTable, list[Ints]]:
    """The distinct rows in the order in which they first come, and where each table's are."""
    stacked = LabelTable.joined(tables)
    places, firsts = distinct(stacked)
    ends = offsets_of(np.array([table.size for table in tables], np.int64))[1:-1]
    return stacked if len(firsts) == stacked.size else stacked.take(firsts), np.split(places, ends)


def spelt_alike(table: LabelTable, other: LabelTable) -> bool:
    """A quick test that implies the same rows in the same order."""
    return (
        table.size == other.size
        and table.columns.keys() == other.columns.keys()
        and all(
            column.values == other.columns[label].values
            and np.array_equal(column.codes, other.columns[label].codes)
            for label, column in table.columns.items()
        )
    )


def distinct(table: LabelTable) -> tuple[Ints, Ints]:
    """Number the distinct rows as they come: each row's number, and the first row with each."""
    keys, bound = _keys(table)
    rows = np.arange(table.size, dtype=np.int32)
    by_key = np.empty(bound, np.int32)
    by_key[keys[::-1]] = rows[::-1]  # the last assignment stands
    firsts = np.flatnonzero(by_key.take(keys) == rows)
    if len(firsts) == table.size:
        return firsts, firsts
    by_key[keys.take(firsts)] = rows[: len(firsts)]
    return by_key.take(keys).astype(np.int64), firsts


def _keys(table: LabelTable) -> tuple[Ints, int]:
    """A number for each row that only equal rows share, and a small bound on those numbers."""
    keys, bound = np.zeros(table.size, np.int64), 1
    room = _SLOTS_A_ROW * table.size + 1024
    for codes, values in sorted(table.columns.values(), key=lambda each: -len(each.values)):
        costly = len(values) > FEW_VALUES or bound * len(values) > room
        if costly and len(values) <= bound <= room and _follows(codes, keys, bound):
            continue
        if bound * len(values) >= 2**63:
            keys, bound = np.unique(keys, return_inverse=True)[1], table.size
        keys *= len(values)
        keys += codes
        bound *= len(values)
    if bound > room:
        return np.unique(keys, return_inverse=True)[1], table.size
    return keys, bound


def _follows(codes: Ids, keys: Ints, bound: int) -> bool:
    """Whether a label tells no more rows apart, as a host's rack does not."""
    by_key = np.empty(bound, codes.dtype)
    by_key[keys] = codes
    return np.array_equal(by_key.take(keys), codes)
