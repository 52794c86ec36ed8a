"""Samples as columns: in any order (`Samples`), or series by series in time order (`Runs`)."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rackloop.core.arrays import Bytes, Floats, Ids, Ints, Mask
from rackloop.core.receipt import Receipt
from rackloop.core.series import FLOAT, INT, UINT

_KINDS = {"f": (FLOAT, np.float64), "i": (INT, np.int64), "u": (UINT, np.uint64)}


class Samples(NamedTuple):
    """One row a sample. `bits` holds its eight bytes, and `kinds` says how to read them."""

    series: Ids
    times: Ints
    bits: Ints
    kinds: Bytes

    @classmethod
    def of(
        cls, series: NDArray[np.integer], times: NDArray[np.integer], values: NDArray[np.number]
    ) -> "Samples":
        """Samples whose kind is that of the `values` array."""
        kind, dtype = _KINDS[values.dtype.kind]
        return cls(
            np.ascontiguousarray(series, np.int32),
            np.ascontiguousarray(times, np.int64),
            np.ascontiguousarray(values, dtype).view(np.int64),
            np.full(len(values), kind, np.uint8),
        )

    @classmethod
    def empty(cls, size: int = 0) -> "Samples":
        return cls(
            np.empty(size, np.int32),
            np.empty(size, np.int64),
            np.empty(size, np.int64),
            np.empty(size, np.uint8),
        )

    @classmethod
    def join(cls, pieces: Sequence["Samples"]) -> "Samples":
        if len(pieces) < 2:
            return pieces[0] if pieces else cls.empty()
        return cls(*(np.concatenate(column) for column in zip(*pieces, strict=True)))

    @property
    def size(self) -> int:
        return len(self.times)

    def take(self, rows: slice | Mask | Ints) -> "Samples":
        return Samples(self.series[rows], self.times[rows], self.bits[rows], self.kinds[rows])


class Runs(NamedTuple):
    """Run i is rows `offsets[i]` up to `offsets[i + 1]`, with times strictly rising."""

    offsets: Ints
    times: Ints
    bits: Ints
    kinds: Bytes

    def floats(self) -> Floats:
        """The values as PromQL sees them. Treat the result as read-only."""
        if not self.kinds.any():
            return self.bits.view(np.float64)
        values = self.bits.astype(np.float64)
        if (self.kinds != INT).any():
            np.copyto(values, self.bits.view(np.float64), where=self.kinds == FLOAT)
            np.copyto(values, self.bits.view(np.uint64), where=self.kinds == UINT)
        return values


class Event(NamedTuple):
    """The text that a series held from a time on."""

    series: int
    time_ns: int
    text: str


def events_of(rows: Samples, texts: Iterable[str]) -> Iterator[Event]:
    """One for each row. Calling Event itself would take three times as long."""
    fields = zip(rows.series.tolist(), rows.times.tolist(), texts, strict=True)
    return map(tuple.__new__, itertools.repeat(Event), fields)


class Admitted(NamedTuple):
    """What a write leaves to be committed."""

    samples: Samples
    receipt: Receipt
    events: Iterable[Event] = ()  # false if there are none; may be read only once
