"""Samples as line protocol that the agent reads back bit for bit."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from rackloop.core.arrays import Bytes, Ints
from rackloop.core.samples import Runs
from rackloop.core.series import FLOAT, INT, UINT

Texts = NDArray[np.object_]  # of bytes


class LineWriter:
    """One line a sample or event."""

    header = b""

    def head(self, key: bytes, split: int) -> bytes:
        """A series' lines up to the value. Its name's first `split` bytes are the measurement."""
        name, *words = key.split(b"\0")
        has_field = 0 < split < len(name)
        measurement, field = (name[:split], name[split + 1 :]) if has_field else (name, b"value")
        tags = b"".join(
            b",%b=%b" % (_escape(label), _escape(value))
            for label, value in zip(words[::2], words[1::2], strict=True)
        )
        return b"%b%b %b=" % (_escape_measurement(measurement), tags, _escape(field))

    def samples(self, heads: Sequence[bytes], runs: Runs) -> bytes:
        return join_columns(
            np.array(heads, object).repeat(np.diff(runs.offsets)),
            spell_numbers(runs.bits, runs.kinds, suffixed=True),
            b" ",
            _spell(runs.times).split(b",")[:-1],
            b"\n",
        )

    def event(self, head: bytes, time_ns: int, text: str) -> bytes:
        escaped = text.replace("\\", "\\\\").replace('"', '\\"')
        return b'%b"%b" %d\n' % (head, escaped.encode(), time_ns)


def spell_numbers(bits: Ints, kinds: Bytes, suffixed: bool) -> Texts:
    """The shortest text that gives each value back.

    If `suffixed`, integers end in i or u; otherwise a point or an exponent marks the floats.
    """
    texts = np.empty(len(bits), object)
    for kind, values, end, suffixed_end in (
        (FLOAT, bits.view(np.float64), b".0,", b","),
        (INT, bits, b",", b"i,"),
        (UINT, bits.view(np.uint64), b",", b"u,"),
    ):
        rows = kinds == kind
        joined = _spell(values[rows])
        texts[rows] = (joined.replace(end, suffixed_end) if suffixed else joined).split(b",")[:-1]
    floats = np.where(kinds == FLOAT, bits.view(np.float64), 0)
    texts[np.isnan(floats)] = b"NaN"
    texts[floats == np.inf] = b"+Inf"
    texts[floats == -np.inf] = b"-Inf"
    return texts


def join_columns(first: Texts | list[bytes], *others: Texts | list[bytes] | bytes) -> bytes:
    """Row after row, with no Python for each. Plain bytes stand in every row."""
    table = np.empty((len(first), 1 + len(others)), object)
    for position, column in enumerate((first, *others)):
        table[:, position] = column
    return b"".join(table.ravel().tolist())


def _spell(numbers: NDArray[Any]) -> bytes:
    """Each number followed by a comma."""
    return msgspec.json.encode(numbers.tolist())[1:-1] + b"," if len(numbers) else b""


def _escape_measurement(word: bytes) -> bytes:
    return word.replace(b",", b"\\,").replace(b" ", b"\\ ")


def _escape(word: bytes) -> bytes:
    return _escape_measurement(word).replace(b"=", b"\\=")
