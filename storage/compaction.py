"""Merging the parts of a day, so that a series' history lies in few blocks."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from rackloop.core.arrays import Ids, Ints
from rackloop.core.clock import EARLIEST, LATEST, MICROSECOND, MINUTE, SECOND
from rackloop.core.samples import Runs
from rackloop.storage import directory
from rackloop.storage.catalogue import Catalogue
from rackloop.storage.days import Day, by_day
from rackloop.storage.erasure import Erasure
from rackloop.storage.manifest import Part
from rackloop.storage.part_reader import PartReader, Selection
from rackloop.storage.part_writer import BLOCK_SAMPLES, PartWriter
from rackloop.storage.pieces import merge
from rackloop.storage.sealing import SLICE_SAMPLES, slices
from rackloop.storage.summaries import ALL_FIELDS, field_places, field_starts

FAN_IN = 8

# A day is finished when its last hour has been sealed and no import is still adding to it.
_AFTER_MIDNIGHT_NS = 70 * MINUTE
_SHORTEST_QUIET_NS, _LONGEST_QUIET_NS = 3 * SECOND, 10 * MINUTE
_CHEAP_SAMPLES = 10_000_000
# Smaller blocks take longer to write, but a query for one host reads less that it does not want.
_LASTING_BLOCK_SAMPLES = BLOCK_SAMPLES // 2
_REST = 2  # times as long as the last slice took
_LONGEST_REST_S = 0.5


def is_finished(day: Day, now_ns: int) -> bool:
    # The more work it would be to do again, the longer to wait for more of an import.
    quiet_ns = min(max(day.samples * MICROSECOND, _SHORTEST_QUIET_NS), _LONGEST_QUIET_NS)
    is_quiet = abs(now_ns - day.raw[-1].made_ns) > quiet_ns  # the clock may have been set back
    return is_quiet and now_ns > day.end_ns + _AFTER_MIDNIGHT_NS


def due_merges(parts: Sequence[Part], now_ns: int) -> Iterator[list[Part]]:
    """Groups to merge. Each is consecutive among its day's raw parts, which keeps who wins."""
    for day in by_day(parts):
        if len(day.raw) < 2:
            continue
        # A trickle of late samples is not worth rewriting a large day for.
        first = day.raw[0].samples
        if is_finished(day, now_ns) and first <= max(
            FAN_IN * (day.samples - first), _CHEAP_SAMPLES
        ):
            yield day.raw
            continue
        for _, peers in itertools.groupby(day.raw, lambda part: part.level):
            if len(group := list(peers)) >= FAN_IN:
                yield group


def rewrite(
    parts: Sequence[Part],
    reader: PartReader,
    catalogue: Catalogue,
    writer: PartWriter,
    erasure: Erasure | None,
    between_slices: Callable[[], None],
) -> None:
    for places, runs in merged_slices(parts, reader, catalogue, between_slices):
        spared = erasure.spare_runs(places.astype(np.int32), runs) if erasure else runs
        writer.add_runs(places, spared, _LASTING_BLOCK_SAMPLES)
    for part in parts:
        for events in reader.events(part):
            writer.add_events(erasure.spare_events(events) if erasure else events)


def merged_slices(
    parts: Sequence[Part],
    reader: PartReader,
    catalogue: Catalogue,
    between_slices: Callable[[], None],
    series: Ids | None = None,
) -> Iterator[tuple[Ints, Runs]]:
    """The samples of all or some series, a few series at a time in the order of their places."""
    worked_s = 0.0
    for places in _slices_of_places(parts, reader, catalogue, series):
        # Nobody waits for this work, so it leaves most of the time to those who do.
        time.sleep(min(_REST * worked_s, _LONGEST_REST_S))
        between_slices()
        began_s = time.monotonic()
        pieces = reader.pieces(parts, Selection.of(places), EARLIEST, LATEST, cached=False)
        yield places, merge(list(pieces), len(places))
        worked_s = time.monotonic() - began_s


def _slices_of_places(
    parts: Sequence[Part], reader: PartReader, catalogue: Catalogue, series: Ids | None
) -> Iterator[Ints]:
    pages = [page for part in parts for page in reader.entries(part)]
    if not pages:
        return
    blocks = np.concatenate(pages)
    blocks = blocks[np.argsort(blocks[:, directory.LAST_PLACE])]
    ranges = directory.united(reader.series_ranges(parts))
    own = (
        directory.ids_in(ranges) if series is None else series[directory.in_ranges(ranges, series)]
    )
    places = np.sort(catalogue.places(own))
    if parts[0].width_ns:
        places = field_places(places, ALL_FIELDS)
    # A block that straddles two slices is decoded twice, so take several from each part.
    size = max(SLICE_SAMPLES, 4 * BLOCK_SAMPLES * min(len(parts), 3 * FAN_IN))
    start = 0
    for rows in slices(blocks[:, directory.SAMPLES].cumsum(), size):
        end = int(places.searchsorted(blocks[rows.stop - 1, directory.LAST_PLACE], "right"))
        if end > start:
            # A block holds a series once, so it must not hold two fields of a rollup.
            yield from np.split(places[start:end], field_starts(places[start:end]))
        start = end
