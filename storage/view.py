"""The store at one moment: its parts and then its heads, the later ones winning."""

import bisect
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from rackloop.core.arrays import Ids, Ints, Mask
from rackloop.core.clock import DAY, EARLIEST, LATEST
from rackloop.core.errors import BadInput
from rackloop.core.samples import Event, Runs
from rackloop.storage import directory, events
from rackloop.storage.days import Day
from rackloop.storage.head import Head
from rackloop.storage.manifest import Part
from rackloop.storage.part_reader import PartReader, Selection
from rackloop.storage.pieces import Piece, merge
from rackloop.storage.summaries import (
    Field,
    Summaries,
    bucket_ends,
    field_places,
    fullest,
    summarise,
)

_NEVER = Event(0, EARLIEST, "")


class View(NamedTuple):
    reader: PartReader
    days: list[Day]
    heads: list[Head]
    start_ns: int
    end_ns: int

    def within(self, start_ns: int, end_ns: int) -> Self:
        """A shorter time, without the days and heads that lie outside it."""
        view = self._replace(start_ns=max(start_ns, self.start_ns), end_ns=min(end_ns, self.end_ns))
        first = bisect.bisect_left(self.days, view.start_ns // DAY, key=lambda day: day.number)
        end = bisect.bisect_right(self.days, view.end_ns // DAY, key=lambda day: day.number)
        heads = [head for head in self.heads if view._overlaps(*head.span)]
        return view._replace(days=self.days[first:end], heads=heads)

    @property
    def parts(self) -> list[Part]:
        """The raw ones. Days do not share samples, and in their order a run needs no sorting."""
        raw = (part for day in self.days for part in day.spared + day.raw)
        return [part for part in raw if self._overlaps(part.oldest_ns, part.newest_ns)]

    @property
    def remnants(self) -> list[Part]:
        every = (part for day in self.days for part in day.remnants)
        return [part for part in every if self._overlaps(part.oldest_ns, part.newest_ns)]

    @property
    def every_part(self) -> list[Part]:
        """That it may read."""
        rollups = (part for day in self.days for part in (*day.current.values(), *day.remnants))
        return [*self.parts, *rollups]

    def _overlaps(self, oldest_ns: int, newest_ns: int) -> bool:
        return max(oldest_ns, self.start_ns) <= min(newest_ns, self.end_ns)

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
        if parts := self.parts:
            yield from self.reader.pieces(parts, Selection.of(places), self.start_ns, self.end_ns)
        for head in self.heads:
            yield head.read(places.astype(np.int32), self.start_ns, self.end_ns)

    def summaries(
        self, places: Ints, width_ns: int, fields: Sequence[Field], max_samples: int
    ) -> list[Piece]:
        """Pieces for `Summaries.of`, from rollups where they are up to date, else from samples.

        The view must end with a bucket or a day.
        """
        size, wanted = len(places), Selection.of(field_places(places, fields))
        unsealed = self._days_in_heads(places)
        days = {day.number: day for day in self.days}
        pieces: list[Piece] = []
        in_a_row: list[Part] = []  # rollups that are read together

        def stored(rollups: list[Part]) -> list[Piece]:
            # A day's last bucket ends at the next midnight.
            end_ns = self.end_ns + ((self.end_ns + 1) % DAY == 0)
            return list(self.reader.pieces(rollups, wanted, self.start_ns, end_ns))

        for number in sorted(days.keys() | unsealed):
            day = days.get(number) or Day(number, [], {}, [], [], [])
            rollups = [p for p in day.remnants if p.width_ns == max(width_ns, day.resolution_ns)]
            is_rolled_up = number not in unsealed and (width_ns in day.current or not day.raw)
            if is_rolled_up and day.raw:
                rollups.append(day.current[width_ns])
            if is_rolled_up and len(rollups) < 2:
                in_a_row += rollups
                continue
            # There are several only if samples came for a day that had expired.
            layers = [Summaries.of(stored([rollup]), size, fields) for rollup in rollups]
            if not is_rolled_up:
                own = self.within(day.start_ns, day.end_ns)
                cuts = bucket_ends(own.start_ns, own.end_ns, width_ns)
                layers.append(summarise(own.read(places, max_samples), own.start_ns, cuts, fields))
            pieces += [*stored(in_a_row), fullest(layers).as_piece(0, size)]
            in_a_row = []
        return pieces + stored(in_a_row)

    def _days_in_heads(self, places: Ints) -> set[int]:
        series, days = places.astype(np.int32), set()
        for head in self.heads:
            times = head.read(series, self.start_ns, self.end_ns).runs.times
            numbers = np.bincount(times // DAY - self.start_ns // DAY).nonzero()[0]
            days |= set((numbers + self.start_ns // DAY).tolist())
        return days

    def series_ranges(self) -> list[Ints]:
        """Of the series that may have samples or events in it."""
        sealed = self.reader.series_ranges(self.remnants + self.parts)
        return sealed + [head.series_ranges() for head in self.heads]

    def active(self, series: Ids) -> Mask:
        active = np.zeros(len(series), np.bool_)
        for head in self.heads:
            active |= head.has(series)
        # Parts mostly hold the same series.
        tried = set()
        for _, ranges, _ in reversed(self.reader.contents_of(self.remnants + self.parts)):
            if ranges.tobytes() not in tried:
                tried.add(ranges.tobytes())
                active |= directory.in_ranges(ranges, series)
                if active.all():
                    break
        return active

    def events(self, series: Ids) -> list[Event]:
        return events.settle(self.written_events(series))

    def written_events(self, series: Ids) -> Iterator[Event]:
        """With repeats and what was overwritten. Of two for one time, the later write is last."""
        wanted, parts = set(series.tolist()), self.parts
        sealed = (
            chunk
            for part, root in zip(parts, self.reader.contents_of(parts), strict=True)
            if root.event_blobs and directory.in_ranges(root.series_ranges, series).any()
            for chunk in self.reader.events(part)
        )
        return (
            event
            for chunks in (sealed, (head.events for head in self.heads))
            for chunk in chunks
            for event in chunk
            if event.series in wanted and self.start_ns <= event.time_ns <= self.end_ns
        )

    def latest_events(self, series: Ids) -> list[Event]:
        """Of each series, the last change in its last day. It reads back no further than that."""
        found = {event.series: event for event in self._replace(days=[]).events(series)}
        since_ns = np.array([found.get(each, _NEVER).time_ns for each in series.tolist()], np.int64)
        for day in reversed(self.days):
            is_wanted = since_ns <= day.end_ns
            series, since_ns = series[is_wanted], since_ns[is_wanted]
            if not len(series):
                break
            own = self.within(day.start_ns, day.end_ns).events(series)
            found |= {event.series: event for event in own}
            since_ns[np.isin(series, [event.series for event in own])] = LATEST
        return list(found.values())
