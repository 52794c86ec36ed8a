"""What the predictive policy takes hours to learn, in a form that outlasts its process."""

import math
import zlib
from typing import NamedTuple

import msgspec
import numpy as np

from rackloop.core.arrays import Floats, Ints
from rackloop.core.errors import Damaged

MAGIC = b"cooling lessons 1\n"
LAGS, JOB_FIGURES = 22, 4

_MOST_BYTES = 64 << 20  # once inflated
_Stored = tuple[list[str], bytes, bytes, list[str], bytes, bytes, bytes, float]


class Lessons(NamedTuple):
    """Each table has a column for each of the keys before it. NaN is unknown."""

    racks: list[str]
    water_errors: Floats  # a row for each lag that is tried
    part_errors: Floats
    parts: list[str]
    peaks: Floats  # one row
    kinds: Ints  # of jobs, ascending
    heat: Floats
    time_s: float  # of the last observation

    def encode(self) -> bytes:
        water, part, peaks, heat = (
            table.astype("<f4").tobytes()
            for table in (self.water_errors, self.part_errors, self.peaks, self.heat)
        )
        stored = self.racks, water, part, self.parts, peaks, self.kinds.astype("<i8").data, heat
        return MAGIC + zlib.compress(msgspec.msgpack.encode((*stored, self.time_s)), 1)

    @classmethod
    def decode(cls, document: bytes) -> "Lessons":
        """Raises Damaged."""
        try:
            if not document.startswith(MAGIC):
                raise ValueError("they are of another version or kind of loop")
            inflater = zlib.decompressobj()
            packed = inflater.decompress(document[len(MAGIC) :], _MOST_BYTES)
            if not inflater.eof:
                raise ValueError("they are cut short or too long")
            racks, water, part, parts, peaks, numbers, figures, time_s = msgspec.msgpack.decode(
                packed, type=_Stored
            )
            kinds = np.frombuffer(numbers, "<i8")
            heat = _table(figures, JOB_FIGURES, len(kinds))
            if not ((kinds[1:] > kinds[:-1]).all() and (heat >= 0).all()):
                raise ValueError("they tell of jobs what cannot be")
            if math.isnan(time_s):
                raise ValueError("they have no time")
            errors = _table(water, LAGS, len(racks)), _table(part, LAGS, len(racks))
            return cls(racks, *errors, parts, _table(peaks, 1, len(parts)), kinds, heat, time_s)
        except (zlib.error, ValueError, msgspec.DecodeError) as error:
            raise Damaged(f"the stored lessons cannot be read: {error}") from None


def _table(figures: bytes, rows: int, columns: int) -> Floats:
    table = np.frombuffer(figures, "<f4").reshape(rows, columns)
    if np.isinf(table).any():
        raise ValueError("a figure is infinite")
    return table.astype(np.float64)
