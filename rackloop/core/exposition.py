"""Prometheus's text format, for `/metrics` and `rackloop push --once`."""

from collections.abc import Mapping

from rackloop.core.series import format_series, key_labels

_SPELLINGS = {"nan": "NaN", "inf": "+Inf", "-inf": "-Inf"}


def exposition(values: Mapping[bytes, float]) -> str:
    """One line for each series key, sorted, which keeps a metric's series together."""
    return "".join(
        f"{format_series(key_labels(key))} {_format_value(values[key])}\n" for key in sorted(values)
    )


def _format_value(value: float) -> str:
    # str, unlike repr, also gives a bare number for numpy's scalars.
    text = str(value).removesuffix(".0")
    return _SPELLINGS.get(text, text)
