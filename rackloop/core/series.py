"""What names a series, and the types that its values can have."""

import re
from collections.abc import Mapping

from rackloop.core.errors import BadInput

NAME = "__name__"

# The type of one sample. Its eight bytes are a float64, an int64 or a uint64.
FLOAT, INT, UINT = 0, 1, 2
TEXT = 3  # marks a row that stands for an event while a write is decoded; never stored

# The NaN with which Prometheus marks the end of a series, as bits.
STALE_BITS = 0x7FF0000000000002

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def series_key(name: str, labels: Mapping[str, str] | None = None) -> bytes:
    """The one spelling of a series: its name, then its non-empty labels by name, NUL between."""
    words = [name]
    for label in sorted((labels or {}).items()):
        if label[1]:
            words += label
    if _CONTROL.search("".join(words)):
        raise BadInput(f"a control character in the name or labels {words!r}")
    return "\0".join(words).encode()


def key_labels(key: bytes) -> dict[str, str]:
    """The labels of a key, with the name under `__name__`."""
    words = [NAME, *key.decode(errors="replace").split("\0")]
    return dict(zip(words[::2], words[1::2], strict=False))


def format_series(labels: Mapping[str, str]) -> str:
    """`name{label="value",...}`, as a PromQL selector."""
    name = labels.get(NAME, "")
    terms = [
        f"{label if _is_plain(label) else _quote(label)}={_quote(value)}"
        for label, value in sorted(labels.items())
        if label != NAME
    ]
    if name and not _is_plain(name.replace(":", "_")):
        name, terms = "", [_quote(name), *terms]
    return f"{name}{{{','.join(terms)}}}" if terms or not name else name


def _is_plain(word: str) -> bool:
    return word.isascii() and word.isidentifier()


def _quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
