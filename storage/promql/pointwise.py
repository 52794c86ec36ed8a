"""Functions of each value by itself: mathematics and the calendar."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from rackloop.core.arrays import Floats

Dates = NDArray[np.datetime64]


def _round(values: Floats, nearest: Floats | float = 1.0) -> Floats:
    # Dividing by the inverse gives 0.3 where multiplying by 0.1 gives 0.30000000000000004.
    inverse = 1 / nearest
    return np.floor(values * inverse + 0.5) / inverse


def _calendar(unit: str, within: str, first: int) -> Callable[[Floats], Floats]:
    """The number of the `unit` in its `within`, in UTC, counted from `first`."""
    return lambda seconds: _between(_floor(seconds, within), _floor(seconds, unit), unit) + first


def _floor(seconds: Floats, unit: str) -> Dates:
    return seconds.astype("datetime64[s]").astype(f"datetime64[{unit}]")


def _between(earlier: Dates | np.datetime64, later: Dates, unit: str) -> Floats:
    kind = f"datetime64[{unit}]"
    counts: Floats = (later.astype(kind) - earlier.astype(kind)) / np.array(1, f"m8[{unit}]")
    return counts


def _days_in_month(seconds: Floats) -> Floats:
    month = _floor(seconds, "M")
    return _between(month, month + np.timedelta64(1, "M"), "D")


_EPOCH = np.datetime64("1970-01-01")  # a Thursday

# Each takes a vector's values, then any scalar arguments with one value a step.
FUNCTIONS: dict[str, Callable[..., Floats]] = {
    "abs": np.abs,
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": np.arctanh,
    "ceil": np.ceil,
    "clamp": lambda values, low, high: np.maximum(low, np.minimum(high, values)),
    "clamp_max": np.minimum,
    "clamp_min": np.maximum,
    "cos": np.cos,
    "cosh": np.cosh,
    "deg": np.degrees,
    "exp": np.exp,
    "floor": np.floor,
    "ln": np.log,
    "log10": np.log10,
    "log2": np.log2,
    "rad": np.radians,
    "round": _round,
    "sgn": np.sign,
    "sin": np.sin,
    "sinh": np.sinh,
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
    "day_of_month": _calendar("D", within="M", first=1),
    "day_of_week": lambda seconds: (_between(_EPOCH, _floor(seconds, "D"), "D") + 4) % 7,
    "day_of_year": _calendar("D", within="Y", first=1),
    "days_in_month": _days_in_month,
    "hour": _calendar("h", within="D", first=0),
    "minute": _calendar("m", within="h", first=0),
    "month": _calendar("M", within="Y", first=1),
    "year": lambda seconds: _between(_EPOCH, _floor(seconds, "Y"), "Y") + 1970,
}
