"""Kernels that read decimal numbers from padded text, with floats rounded correctly."""

from typing import Any

import numpy as np
from numba.core import types

from rackloop.core.arrays import Bytes
from rackloop.core.jit import inlined, kernel
from rackloop.core.words import (
    below,
    bits_of,
    high_product,
    leading_zeros,
    load_word,
    plus,
    product,
    shift_right,
    trailing_zeros,
)

WRAPAROUND = False

SIGN_BIT = -(2**63)
INFINITY_BITS = 0x7FF0000000000000
EXACT_DIGITS = 19  # so many always fit an unsigned word

_ZERO, _POINT, _PLUS, _MINUS, _LOWER_E = b"0.+-e"
_ONES = 0x0101010101010101
_HIGH_BITS = _ONES * 0x80 - 2**64
_TENS = 10 ** np.arange(9, dtype=np.int64)
_EXACT_TENS = np.array([float(10**power) for power in range(23)])
_LOWEST_POWER, _HIGHEST_POWER = -342, 308

_strtod: Any = types.ExternalFunction("strtod", types.float64(types.uintp, types.uintp))


def _leading_word(power: int) -> tuple[int, int]:
    """10**power as word * 2**exponent, with the word's top bit set and the rest cut off."""
    scale = 1300
    scaled = (10**power << scale) if power >= 0 else (1 << scale) // 10**-power
    spare = scaled.bit_length() - 64
    return (scaled >> spare) - 2**64, spare - scale


_POWERS = np.array([_leading_word(power) for power in range(_LOWEST_POWER, _HIGHEST_POWER + 1)])


@inlined
def read_digits(text: Bytes, position: int, value: int) -> tuple[int, int]:
    """Append the digits at `position` to `value`, modulo 2**64. Returns it and their end."""
    while True:
        word = load_word(text, position) ^ (_ONES * _ZERO)
        count = trailing_zeros((plus(word, _ONES * 0x76) | word) & _HIGH_BITS) >> 3
        if count == 0:
            return value, position
        # Digits pair up to hundreds, then to ten thousands, in three multiplications.
        word <<= 64 - 8 * count
        word = shift_right(product(word, 10 << 8 | 1), 8) & 0x00FF00FF00FF00FF
        word = shift_right(product(word, 100 << 16 | 1), 16) & 0x0000FFFF0000FFFF
        word = shift_right(product(word, 10000 << 32 | 1), 32)
        value = plus(product(value, _TENS[count]), word)
        position += count
        if count < 8:
            return value, position


@inlined
def fits_unsigned(text: Bytes, start: int, end: int, value: int) -> bool:
    """Whether the digits from `start` to `end`, read as `value`, are below 2**64."""
    while end - start > EXACT_DIGITS and text[start] == _ZERO:
        start += 1
    if end - start <= EXACT_DIGITS:
        return True
    # Twenty digits that begin with 1 have the top bit set, unless they wrapped around.
    return end - start == EXACT_DIGITS + 1 and text[start] == _ZERO + 1 and value < 0


@inlined
def fits_signed(text: Bytes, start: int, end: int, magnitude: int, negative: bool) -> bool:
    in_range = magnitude >= 0 or (negative and magnitude == SIGN_BIT)
    return in_range and fits_unsigned(text, start, end, magnitude)


@inlined
def read_float(text: Bytes, start: int, whole: int, position: int) -> tuple[int, int]:
    """Finish the unsigned float at `start`, whose first digits gave `whole` and end at `position`.

    Returns its bits and its end, which is `start` if there is no number.
    """
    digits, mantissa, power = position - start, whole, 0
    if text[position] == _POINT:
        mantissa, end = read_digits(text, position + 1, whole)
        power = position + 1 - end
        digits, position = digits - power, end
    if digits == 0:
        return 0, start
    if text[position] | 0x20 == _LOWER_E:
        sign = text[position + 1]
        first = position + (2 if sign == _PLUS or sign == _MINUS else 1)
        exponent, position = read_digits(text, first, 0)
        if position == first:
            return 0, start
        if position - first > 4:
            return _by_library(text, start), position
        power += -exponent if sign == _MINUS else exponent
    if digits <= EXACT_DIGITS and below(mantissa, 1 << 53) and -22 <= power <= 0:
        # Both operands are exact, so the one division rounds correctly.
        return bits_of(mantissa / _EXACT_TENS[-power]), position
    return _long_float(text, start, digits, mantissa, power), position


@inlined
def _by_library(text: Bytes, start: int) -> int:
    return bits_of(_strtod(text[start:].ctypes.data, 0))


@kernel
def _long_float(text: Bytes, start: int, digits: int, mantissa: int, power: int) -> int:
    """Multiply by the leading word of the power of ten; where that cannot decide, ask libc."""
    position = start
    while digits > EXACT_DIGITS and (text[position] == _ZERO or text[position] == _POINT):
        digits -= text[position] == _ZERO
        position += 1
    if digits > EXACT_DIGITS or mantissa == 0 or not _LOWEST_POWER <= power <= _HIGHEST_POWER:
        return _by_library(text, start)
    shift = leading_zeros(mantissa)
    top = high_product(mantissa << shift, _POWERS[power - _LOWEST_POWER, 0])
    spare = 11 - leading_zeros(top)  # bits below the 53 that a float keeps
    rest, half = top & ((1 << spare) - 1), 1 << (spare - 1)
    exponent = _POWERS[power - _LOWEST_POWER, 1] + 64 - shift + spare + 1075
    # The exact product lies less than two above `top`.
    if half - 2 <= rest <= half or not 0 < exponent < 2046:
        return _by_library(text, start)
    # The mantissa's leading one adds one to the exponent, as does a carry out of it.
    return ((exponent - 1) << 52) + shift_right(top, spare) + (rest > half)  # type: ignore[no-any-return]
