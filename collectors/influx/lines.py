"""InfluxDB's answers as the line protocol that wrote them. Numbers pass through as text."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from rackloop.collectors.influx.api import Chunk
from rackloop.collectors.wire.line_writer import LineWriter

_SUFFIXES = {"integer": b"i", "unsigned": b"u"}
_NULL = b"null"
# In a line these would be taken for something else, so the agent could not refuse them itself.
_UNSAYABLE = re.compile(r"[\0\n]|\\\Z|\A\Z")


class Field(NamedTuple):
    name: str
    type: str  # float, integer, unsigned, boolean or string


class ChunkLines:
    """For the answer to one query."""

    def __init__(self, measurement: str, fields: Sequence[Field]) -> None:
        self._writer = LineWriter()
        self._measurement = measurement
        self._fields = fields
        self._sayable = [not _UNSAYABLE.search(field.name) for field in fields]
        # Each field up to its value, cut from the line of a measurement called m.
        self._starts = [
            self._writer.head(b"m_" + field.name.encode(), 1)[2:] if sayable else b""
            for field, sayable in zip(fields, self._sayable, strict=True)
        ]
        self._patterns = [
            start.replace(b"%", b"%%") + b"%b" + _SUFFIXES.get(field.type, b"")
            for field, start in zip(fields, self._starts, strict=True)
        ]

    def __call__(self, chunk: Chunk) -> tuple[bytes, int]:
        """The lines, and how many values were left out because no line can name them."""
        tags = [word for tag in (chunk.tags or {}).items() if tag[1] for word in tag]
        words = [self._measurement, *tags]
        named = not (any(map(_UNSAYABLE.search, words)) or words[0].startswith(("#", "\t")))
        sayable = [named and each for each in self._sayable]
        unsaid = 0
        if not all(sayable):
            cells = (zip(sayable, row[1:], strict=False) for row in chunk.rows())
            unsaid = sum(not fine and cell is not None for row in cells for fine, cell in row)
        columns = list(itertools.compress(range(len(sayable)), sayable))
        if not columns:
            return b"", unsaid
        series = self._writer.head("\0".join(words).encode(), 0).removesuffix(b"value=")
        spell = self._texts if self._fields[0].type == "string" else self._numbers
        return spell(series, columns, chunk), unsaid

    def _texts(self, series: bytes, columns: list[int], chunk: Chunk) -> bytes:
        return b"".join(
            self._writer.event(series + self._starts[column], row[0], text)
            for row in chunk.texts()
            for column in columns
            if (text := row[column + 1]) is not None
        )

    def _numbers(self, series: bytes, columns: list[int], chunk: Chunk) -> bytes:
        """The columns without gaps share their lines, and each other one has lines of its own."""
        cells, width = chunk.cells(), 1 + len(self._fields)
        times, has_gaps = cells[::width], _NULL in bytes(chunk.values)
        series = series.replace(b"%", b"%%")
        pieces, full = [], {}
        for column in columns:
            values = cells[column + 1 :: width]
            if not (has_gaps and _NULL in values):
                full[self._patterns[column]] = values
            elif values.count(_NULL) < len(values):
                there = list(map(_NULL.__ne__, values))
                kept = (list(itertools.compress(each, there)) for each in (values, times))
                pieces.append(_filled(series + self._patterns[column], *kept))
        if full:
            pieces.append(_filled(series + b",".join(full), *full.values(), times))
        return b"".join(pieces)


def _filled(pattern: bytes, *columns: list[bytes]) -> bytes:
    """A line for each row. The last column has the times."""
    cells = [b""] * (len(columns) * len(columns[0]))
    for position, column in enumerate(columns):
        cells[position :: len(columns)] = column
    return (pattern + b" %b\n") * len(columns[0]) % tuple(cells)
