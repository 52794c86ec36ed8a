"""The string fields of a line-protocol body."""

import re
from collections.abc import Iterator

from rackloop.core.samples import Event, Samples, events_of

_ESCAPE = re.compile(r'\\([\\"])')
_AT_ONCE = 8192


class Strings:
    """Events that are made as they are read, since most repeat the last text and are dropped."""

    def __init__(self, body: bytes, rows: Samples) -> None:
        """The bits of a row are its text's start << 32 | its end."""
        self._body, self.rows = body, rows

    def __iter__(self) -> Iterator[Event]:
        for first in range(0, self.rows.size, _AT_ONCE):
            some = slice(first, first + _AT_ONCE)
            yield from events_of(self.rows.take(some), self.texts(some))

    def texts(self, rows: slice = slice(None)) -> list[str]:
        body, bits = self._body, self.rows.bits[rows]
        spans = zip((bits >> 32).tolist(), (bits & 0xFFFFFFFF).tolist(), strict=True)
        texts = [body[start:end].decode() for start, end in spans]
        return [_ESCAPE.sub(r"\1", text) if "\\" in text else text for text in texts]
