"""Which journals or parts exist, and which partitions each may have.

The list is the value of a register: a table of owners would gather a tombstone for each one
dropped. It also remembers every delete until all replicas have it, since a node that was down
would otherwise keep the data for ever.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rackloop.core.errors import Unavailable
from rackloop.storage.backends.cassandra_registers import Registers
from rackloop.storage.backends.cassandra_rows import NumberedRows
from rackloop.storage.envelope import unwrap, wrap

_MOST_BUCKETS_AHEAD = 64
_TRUST_S = 5.0  # a writer that was paused for longer may have been dropped, and must list itself


class _Extent(NamedTuple):
    """Buckets. Those from `first` to `live` are deleted, but maybe not on every replica."""

    first: int
    live: int
    end: int

    def covers(self, buckets: range) -> bool:
        return self.live <= buckets.start and buckets.stop <= self.end


class Listing:
    def __init__(self, registers: Registers, name: str, rows: NumberedRows) -> None:
        self._registers = registers
        self._name = name
        self._rows = rows
        self._changing = threading.Lock()  # spares Cassandra the contention of our own threads
        self._known: dict[int, tuple[_Extent, float]] = {}  # what we write to, and when it was seen

    def owners(self) -> list[int]:
        return sorted(owner for owner, (_, live, end) in self._read()[1].items() if live < end)

    def write(self, owner: int, number: int, values: Sequence[bytes]) -> None:
        if values:
            last = self._rows.bucket(number + len(values) - 1)
            self._reserve(owner, range(self._rows.bucket(number), last + 1))
            self._rows.write(owner, number, values)

    def free(self, owner: int, below: int | None = None) -> None:
        """Delete the owner's whole buckets under the number `below`, or else the owner."""
        extents = self._read()[1]
        extent = extents.get(owner)
        if below is None and (known := self._known.pop(owner, None)):
            extent = extent or known[0]  # we may have written on after another agent dropped it
        if extent:
            stop = extent.end if below is None else min(self._rows.bucket(below), extent.end - 1)
            if not self._delete(owner, extent, max(stop, extent.live)):
                return
        with contextlib.suppress(Unavailable):
            for other, extent in extents.items():
                if other != owner and not self._delete(other, extent, extent.live):
                    break

    def _delete(self, owner: int, extent: _Extent, stop: int) -> bool:
        """Whether every replica has the deletes. A quorum has, in any case."""
        if stop == extent.first:
            return True
        everywhere = True
        try:
            self._rows.delete(owner, range(extent.first, stop), everywhere=True)
        except Unavailable:
            everywhere = False
            self._rows.delete(owner, range(extent.live, stop), everywhere=False)

        def shrink(now: _Extent | None) -> _Extent | None:
            if now is None or now.live < extent.live:  # dropped or written anew meanwhile
                return now
            first = max(now.first, stop) if everywhere else now.first
            return _Extent(first, max(now.live, stop), now.end) if first < now.end else None

        self._change(owner, shrink)
        return everywhere

    def _reserve(self, owner: int, buckets: range) -> None:
        """Reserves ahead, so that most writes need no word with the list."""
        began = time.monotonic()
        extent, seen = self._known.get(owner, (None, 0.0))
        if extent and extent.covers(buckets) and began - seen < _TRUST_S:
            return

        def widen(now: _Extent | None) -> _Extent:
            if now and now.covers(buckets):
                return now
            first, live, end = now or (buckets.start, buckets.start, 0)
            ahead = min(buckets.stop - 1, _MOST_BUCKETS_AHEAD)
            return _Extent(
                min(first, buckets.start), min(live, buckets.start), max(end, buckets.stop + ahead)
            )

        if extent := self._change(owner, widen):
            self._known[owner] = extent, began

    def _change(
        self, owner: int, edit: Callable[[_Extent | None], _Extent | None]
    ) -> _Extent | None:
        with self._changing:
            while True:
                version, extents = self._read()
                old = extents.pop(owner, None)
                if new := edit(old):
                    extents[owner] = new
                if new == old or self._registers.swap(self._name, version, wrap(extents)):
                    return new

    def _read(self) -> tuple[int, dict[int, _Extent]]:
        version, value = self._registers.read(self._name)
        return version, unwrap(value, dict[int, _Extent], self._name) if version else {}
