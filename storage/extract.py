"""Copies of single series from many volumes, so that a long job keeps no volume in memory."""

import threading

import numpy as np

from rackloop.core.arrays import Ids, Mask, grown
from rackloop.core.interner import ABSENT
from rackloop.core.keys import Keys
from rackloop.storage.key_table import KeyTable
from rackloop.storage.slots import Slots


class Extract(KeyTable):
    """Any thread may call. It only grows, so a reader may go on with one that was replaced."""

    def __init__(self) -> None:
        super().__init__()
        self._slots = Slots()  # a rank plus 1
        self._used_ns = np.zeros(1, np.int64)  # by slot
        self._numbering = threading.Lock()

    def add(self, series: Ids, source: KeyTable, now_ns: int) -> None:
        """Those that it has already take their spelling, if they had none."""
        keys = source.keys(series)
        with self._numbering:
            self._apply(keys)
            slots = self._slots.take(series)
            self._used_ns = grown(self._used_ns, self._slots.size)
            self._used_ns[slots] = now_ns

    def use(self, series: Ids, now_ns: int) -> Mask:
        """Which of them it has."""
        with self._numbering:
            slots = self._slots.find(series)
            self._used_ns[slots] = now_ns
        return slots > 0

    def find(self, keys: Keys) -> Ids:
        """ABSENT also where a key brings its series' first spelling, which a log must take."""
        with self._numbering:
            ranks = self._index.find(keys)
            is_settled = (ranks != ABSENT) & ((keys.splits == 0) | (self._splits[ranks] > 0))
            return np.where(is_settled, self._slots.series[ranks + 1], ABSENT)

    def without_idle(self, now_ns: int, idle_ns: int) -> "Extract":
        """Itself, unless most of its series are idle."""
        with self._numbering:
            is_used = np.abs(now_ns - self._used_ns[1 : self._slots.size]) < idle_ns
            series = self._slots.series[1:][is_used]
        if 2 * len(series) >= self.size:
            return self
        smaller = Extract()
        smaller.add(series, self, now_ns)
        return smaller

    def _ranks(self, series: Ids) -> Ids:
        with self._numbering:
            return self._slots.find(series) - 1

    def _series(self, ranks: Ids) -> Ids:
        with self._numbering:
            return self._slots.series[ranks + 1]
