"""Samples as the JSON of Prometheus's API, `[1790000000.5,"21.25"]`, without Python per sample."""

from itertools import pairwise

import msgspec
import numpy as np

from rackloop.core.arrays import Bytes, Floats, Ints, Mask
from rackloop.core.jit import inlined, kernel
from rackloop.storage.promql.windows import Points, plain

# The longest point: a time of 21 characters, a value of 24, and punctuation.
POINT_BYTES = 52

_BATCH = 1 << 16  # bounds how long msgspec holds the GIL
_OPEN, _CLOSE, _COMMA, _QUOTE, _MINUS, _POINT, _ZERO = b'[],"-.0'
_SHORT_SCALE, _SHORT_DECIMALS, _SHORT_LIMIT = 1000, 3, 10**12


def spell_points(points: Points) -> list[memoryview]:
    """For each series, the JSON of its points with commas between. Values parse back exactly."""
    times, values = plain(points.times), plain(points.values)
    text = np.empty(len(times) * POINT_BYTES, np.uint8)
    places = np.zeros(len(times) + 1, np.int64)
    for first in range(0, len(times), _BATCH):
        some = slice(first, first + _BATCH)
        # Most readings are short decimals, which the kernel spells; msgspec does the others.
        with np.errstate(all="ignore"):
            rounded = np.rint(values[some] * _SHORT_SCALE) / _SHORT_SCALE + 0.0
        short = (rounded.view(np.int64) == values[some].view(np.int64)) & (
            np.abs(rounded) < _SHORT_LIMIT
        )
        others = np.frombuffer(_spell_floats(values[some][~short]), np.uint8)
        _write_points(times[some], values[some], short, others, text, places[first:])
    bounds = places[points.offsets].tolist()
    return [text.data[start : max(start, end - 1)] for start, end in pairwise(bounds)]


def _spell_floats(values: Floats) -> bytes:
    """The shortest exact spellings, each followed by one character."""
    numbers = values.tolist()
    if np.isfinite(values).all():
        return msgspec.json.encode(numbers)[1:]
    mixed = np.array(numbers, object)
    mixed[np.isnan(values)] = "NaN"
    mixed[values == np.inf] = "+Inf"
    mixed[values == -np.inf] = "-Inf"
    return msgspec.json.encode(mixed.tolist())[1:].replace(b'"', b"")


@kernel
def _write_points(
    times: Ints, values: Floats, short: Mask, others: Bytes, text: Bytes, places: Ints
) -> None:
    """Write each point and a comma, from `places[0]` on, and note where the next one starts."""
    place, read = places[0], 0
    for index in range(len(times)):
        text[place] = _OPEN
        if times[index] % 10**9 == 0:
            place = _write_decimal(times[index] // 10**9, 0, text, place + 1)
        else:
            place = _write_decimal(times[index], 9, text, place + 1)
        text[place], text[place + 1] = _COMMA, _QUOTE
        place += 2
        if short[index]:
            scaled = int(np.rint(values[index] * _SHORT_SCALE))
            place = _write_decimal(scaled, _SHORT_DECIMALS, text, place)
        else:
            while others[read] != _COMMA and others[read] != _CLOSE:
                text[place] = others[read]
                place, read = place + 1, read + 1
            read += 1
            if text[place - 2] == _POINT and text[place - 1] == _ZERO:
                place -= 2
        text[place], text[place + 1], text[place + 2] = _QUOTE, _CLOSE, _COMMA
        place += 3
        places[index + 1] = place


@inlined
def _write_decimal(number: int, decimals: int, text: Bytes, place: int) -> int:
    """Write `number / 10**decimals` without trailing zeros, and return the place after it."""
    if number < 0:
        text[place] = _MINUS
        place += 1
    ten = np.uint64(10)
    rest = np.uint64(abs(number))
    while decimals and rest % ten == 0:
        rest, decimals = rest // ten, decimals - 1
    digits, power = 1, ten
    while rest >= power:
        digits, power = digits + 1, power * ten
    end = place + max(digits, decimals + 1) + (decimals > 0)
    point = end - 1 - decimals if decimals else -1
    for at in range(end - 1, place - 1, -1):
        if at == point:
            text[np.uint64(at)] = _POINT
        else:
            text[np.uint64(at)] = np.uint64(_ZERO) + rest % ten
            rest //= ten
    return end
