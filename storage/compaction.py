"""Merging the parts of a day, so that a series' history lies in few blocks."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from rackloop.core.arrays import Ints
from rackloop.core.clock import DAY, EARLIEST, HOUR, LATEST, MINUTE
from rackloop.storage import directory
from rackloop.storage.catalogue import Catalogue
from rackloop.storage.erasure import Erasure
from rackloop.storage.manifest import Part
from rackloop.storage.part_reader import PartReader, Selection
from rackloop.storage.part_writer import BLOCK_SAMPLES, PartWriter
from rackloop.storage.pieces import merge
from rackloop.storage.sealing import SLICE_SAMPLES, slices

FAN_IN = 8

# A day is finished when its last hour has been sealed and no import is still adding to it.
_AFTER_MIDNIGHT_NS = 70 * MINUTE
_QUIET_NS = HOUR // 6
_CHEAP_SAMPLES = 10_000_000
_REST = 2  # times as long as the last slice took
_LONGEST_REST_S = 0.5


def due_merges(parts: Sequence[Part], now_ns: int) -> Iterator[list[Part]]:
    """Groups to merge. Each is consecutive among its day's parts, which keeps who wins."""
    days = defaultdict(list)
    for part in parts:
        days[part.day].append(part)
    for day, own in days.items():
        finished = now_ns >= max((day + 1) * DAY + _AFTER_MIDNIGHT_NS, own[-1].made_ns + _QUIET_NS)
        # A trickle of late samples is not worth rewriting a large day for.
        later = sum(part.samples for part in own[1:])
        worthwhile = own[0].samples <= max(FAN_IN * later, _CHEAP_SAMPLES)
        if finished and worthwhile and len(own) > 1:
            yield own
            continue
        for _, peers in itertools.groupby(own, lambda part: part.level):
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
    worked_s = 0.0
    for places in _slices_of_places(parts, reader, catalogue):
        # Nobody waits for this work, so it leaves most of the time to those who do.
        time.sleep(min(_REST * worked_s, _LONGEST_REST_S))
        between_slices()
        began_s = time.monotonic()
        wanted = Selection.of(places)
        pieces = [
            piece for part in parts for piece in reader.pieces(part, wanted, EARLIEST, LATEST)
        ]
        runs = merge(pieces, len(places))
        writer.add_runs(places, erasure.spare_runs(wanted.series, runs) if erasure else runs)
        worked_s = time.monotonic() - began_s
    for part in parts:
        for events in reader.events(part):
            writer.add_events(erasure.spare_events(events) if erasure else events)


def _slices_of_places(
    parts: Sequence[Part], reader: PartReader, catalogue: Catalogue
) -> Iterator[Ints]:
    pages = [page for part in parts for page in reader.entries(part)]
    if not pages:
        return
    blocks = np.concatenate(pages)
    blocks = blocks[np.argsort(blocks[:, directory.LAST_PLACE])]
    series = np.arange(catalogue.size, dtype=np.int32)
    present = np.zeros(len(series), np.bool_)
    for part in parts:
        present |= directory.in_ranges(reader.contents(part).series_ranges, series)
    places = np.sort(catalogue.places(series[present]))
    # A block that straddles two slices is decoded twice, so take several from each part.
    size = max(SLICE_SAMPLES, 8 * BLOCK_SAMPLES * min(len(parts), 3 * FAN_IN))
    start = 0
    for rows in slices(blocks[:, directory.SAMPLES].cumsum(), size):
        end = int(places.searchsorted(blocks[rows.stop - 1, directory.LAST_PLACE], "right"))
        if end > start:
            yield places[start:end]
        start = end
