"""The store at one moment: its parts and then its heads, the later ones winning."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from rackloop.core.arrays import Ids, Ints, Mask
from rackloop.core.errors import BadInput
from rackloop.core.samples import Event, Runs
from rackloop.storage import directory, events
from rackloop.storage.head import Head
from rackloop.storage.manifest import Part
from rackloop.storage.part_reader import PartReader, Selection
from rackloop.storage.pieces import Piece, merge


class View(NamedTuple):
    reader: PartReader
    parts: list[Part]
    heads: list[Head]
    start_ns: int
    end_ns: int

    def overlapping(self) -> Self:
        """Without the parts and heads that lie outside the time range."""

        def overlaps(oldest_ns: int, newest_ns: int) -> bool:
            return max(oldest_ns, self.start_ns) <= min(newest_ns, self.end_ns)

        # Days do not share samples, and in their order a run needs no sorting.
        parts = [part for part in self.parts if overlaps(part.oldest_ns, part.newest_ns)]
        return self._replace(
            parts=sorted(parts, key=lambda part: part.day),
            heads=[head for head in self.heads if overlaps(*head.span)],
        )

    def read(self, places: Ints, max_samples: int) -> Runs:
        pieces, size = [], 0
        for piece in self._pieces(places):
            size += len(piece.runs.times)
            if size > max_samples:
                raise BadInput(
                    f"the query reads over {max_samples:,} samples at once; "
                    "select fewer series or a shorter time"
                )
            if len(piece.runs.times):
                pieces.append(piece)
        return merge(pieces, len(places))

    def _pieces(self, places: Ints) -> Iterator[Piece]:
        wanted = Selection.of(places)
        for part in self.parts:
            yield from self.reader.pieces(part, wanted, self.start_ns, self.end_ns)
        for head in self.heads:
            yield head.read(places.astype(np.int32), self.start_ns, self.end_ns)

    def active(self, series: Ids) -> Mask:
        active = np.zeros(len(series), np.bool_)
        for head in self.heads:
            active |= head.counts(series) > 0
            if head.events:
                active |= np.isin(series, [event.series for event in head.events])
        for part in reversed(self.parts):
            if not len(rest := np.flatnonzero(~active)):
                break
            active[rest] = directory.in_ranges(
                self.reader.contents(part).series_ranges, series[rest]
            )
        return active

    def events(self, series: Ids) -> list[Event]:
        wanted = set(series.tolist())
        sealed = (chunk for part in self.parts for chunk in self.reader.events(part))
        return events.settle(
            event
            for chunks in (sealed, (head.events for head in self.heads))
            for chunk in chunks
            for event in chunk
            if event.series in wanted and self.start_ns <= event.time_ns <= self.end_ns
        )
