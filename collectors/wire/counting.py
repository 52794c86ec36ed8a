"""Limits on how many things one write holds, since tiny ones cost far more than their bytes.

msgspec checks a list's length only once it has built the list, so values are counted beforehand.
"""

import numpy as np

from rackloop.core import limits
from rackloop.core.arrays import Bytes
from rackloop.core.errors import TooLarge
from rackloop.core.jit import kernel
from rackloop.core.json_marks import MARKS, count_marks

# By a MessagePack value's first byte: its size without contents, and the bytes of their length.
# An array or a map has no contents here, since its members are values of their own.
_SIZES, _LENGTH_BYTES = np.ones(256, np.uint8), np.zeros(256, np.uint8)
_SIZES[0xA0:0xC0] += np.arange(32, dtype=np.uint8)
_SIZES[0xC4:0xD4] = 2, 3, 5, 3, 4, 6, 5, 9, 2, 3, 5, 9, 2, 3, 5, 9
_SIZES[0xD4:0xE0] = 3, 4, 6, 10, 18, 2, 3, 5, 3, 5, 3, 5
_LENGTH_BYTES[0xC4:0xCA] = 1, 2, 4, 1, 2, 4
_LENGTH_BYTES[0xD9:0xDC] = 1, 2, 4
_VALUE_BYTES = 56  # a Python object without its contents, and the pointer to it


def check_count(count: int, most: int, things: str) -> None:
    if count > most:
        raise TooLarge(f"a write may have {most:,} {things}; nothing was stored, send it in parts")


def check_msgpack(body: bytes) -> None:
    if len(body) > limits.VALUES:
        count = _count_values(np.frombuffer(body, np.uint8))
        check_count(count, limits.VALUES, "MessagePack values")


def decoded_bytes(body: bytes) -> int:
    """The most memory that a delivery in MessagePack takes once it is decoded."""
    return len(body) + _VALUE_BYTES * _count_values(np.frombuffer(body, np.uint8))


def check_json(body: bytes) -> None:
    if len(body) > limits.VALUES:
        check_count(count_marks(body), limits.VALUES, MARKS)


@kernel
def _count_values(body: Bytes) -> int:
    position = count = 0
    while position < len(body):
        first, length = body[position], 0
        for place in range(position + 1, min(position + 1 + _LENGTH_BYTES[first], len(body))):
            length = length << 8 | body[place]
        position, count = position + _SIZES[first] + length, count + 1
    return count
