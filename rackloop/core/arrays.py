"""Names for the array types in use, and growing an array."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Ids = NDArray[np.int32]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

Item = TypeVar("Item", bound=np.generic)
Whole = TypeVar("Whole", np.int32, np.int64)


def grown(array: NDArray[Item], length: int) -> NDArray[Item]:
    """`array` if it has `length` rows, else a copy with at least that many, the new ones zero."""
    if len(array) >= length:
        return array
    larger = np.zeros((max(length, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def offsets_of(counts: NDArray[np.integer]) -> Ints:
    """Where each of consecutive runs of these lengths starts, and where the last one ends."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=offsets[1:])
    return offsets


def spread(firsts: NDArray[Whole], counts: Ints) -> NDArray[Whole]:
    """So many consecutive numbers from each of `firsts`, end to end."""
    shifts = (firsts - offsets_of(counts)[:-1]).astype(firsts.dtype)
    numbers = np.arange(counts.sum(), dtype=firsts.dtype)
    numbers += shifts.repeat(counts)
    return numbers
