"""Numbering the series that somebody meets, so that its arrays need no row for all the others."""

from typing import NamedTuple

import numpy as np

from rackloop.core.arrays import Ids, grown
from rackloop.core.jit import kernel
from rackloop.core.series_ids import REMEMBERED_JOB_SERIES, count_of_jobs

_PAGE_BITS = 12
_PAGE = 1 << _PAGE_BITS  # ids
_SLOTS, _ENTRIES = range(2)  # elements of `used`


class _Table(NamedTuple):
    starts: Ids  # for each page of ids, where it lies in `slots`
    slots: Ids  # its first page stays 0, and stands for all that have not been met
    series: Ids  # by slot
    used: Ids


class Slots:
    """Slots count from 1 in order of appearance. For one thread at a time."""

    def __init__(self) -> None:
        self._table = _Table(
            np.zeros(2**31 // _PAGE, np.int32),
            np.zeros(2 * _PAGE, np.int32),
            np.zeros(_PAGE, np.int32),
            np.array([1, _PAGE], np.int32),
        )
        self._of_jobs = 0
        self.size = 1  # the rows that an array needs

    @property
    def series(self) -> Ids:
        """By slot. Slot 0 has none."""
        return self._table.series[: self.size]

    @property
    def is_crowded(self) -> bool:
        """With series of jobs, most of which will have ended."""
        return self._of_jobs > REMEMBERED_JOB_SERIES

    def find(self, series: Ids) -> Ids:
        """0 for those that have no slot."""
        slots = np.empty(len(series), np.int32)
        _find(self._table, np.require(series, np.int32, ["C", "W"]), slots)
        return slots

    def take(self, series: Ids) -> Ids:
        """Gives a slot to those that have none."""
        slots, row = np.empty(len(series), np.int32), 0
        while (row := _take(self._table, series, row, slots)) < len(series):
            starts, pages, owners, used = self._table
            pages, owners = grown(pages, used[_ENTRIES] + _PAGE), grown(owners, used[_SLOTS] + 1)
            self._table = _Table(starts, pages, owners, used)
        if (size := self._table.used.item(_SLOTS)) > self.size:
            self._of_jobs += count_of_jobs(self._table.series[self.size : size])
            self.size = size
        return slots


@kernel
def _find(table: _Table, series: Ids, slots: Ids) -> None:
    for row, each in enumerate(series):
        slots[row] = table.slots[table.starts[each >> _PAGE_BITS] + (each & (_PAGE - 1))]


@kernel
def _take(table: _Table, series: Ids, first: int, slots: Ids) -> int:
    """Returns the row at which the room ran out, or the end."""
    for row in range(first, len(series)):
        page, offset = series[row] >> _PAGE_BITS, series[row] & (_PAGE - 1)
        slot = table.slots[table.starts[page] + offset]
        if not slot:
            slot = table.used[_SLOTS]
            if slot == len(table.series) or table.used[_ENTRIES] == len(table.slots):
                return row
            if not table.starts[page]:
                table.starts[page] = table.used[_ENTRIES]
                table.used[_ENTRIES] += _PAGE
            table.slots[table.starts[page] + offset] = slot
            table.series[slot], table.used[_SLOTS] = series[row], slot + 1
        slots[row] = slot
    return len(series)
