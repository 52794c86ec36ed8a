"""Any amount of history as text or columns, series by series, in bounded memory."""

from collections.abc import Collection, Iterator

import numpy as np

from rackloop.client import columns
from rackloop.collectors.tables.writer import CsvWriter
from rackloop.collectors.wire.line_writer import LineWriter
from rackloop.core.arrays import Ids, offsets_of
from rackloop.core.errors import BadInput
from rackloop.core.samples import Event, Runs
from rackloop.core.series import FLOAT, STALE_BITS
from rackloop.server.event_groups import EventGroups
from rackloop.storage.events import in_chunks
from rackloop.storage.store import Store

READ_SAMPLES = 2_000_000
_GROUP_SERIES = 1024
_FIRST_SERIES = 64
_MOST_SERIES = 1 << 16
_PIECE_BYTES = 2 << 20
_PIECE_SAMPLES = 1 << 16
_LINE_BYTES_BESIDE_HEAD = 50


def export_pieces(
    store: Store, series: Ids, start_ns: int, end_ns: int, file_format: str
) -> Iterator[bytes]:
    """Whole lines, in an order that depends on `series` and the data alone. Nothing if empty."""
    groups = [series[at : at + _GROUP_SERIES] for at in range(0, len(series), _GROUP_SERIES)]
    events = EventGroups(store, groups, start_ns, end_ns)
    writer: LineWriter | CsvWriter = LineWriter()
    if file_format == "csv":
        writer = CsvWriter(store.catalogue.label_names(series), bool(events))
    header = writer.header
    for group, own_events in zip(groups, events, strict=True):
        for piece in _group_pieces(store, writer, group, own_events, start_ns, end_ns):
            yield header + piece
            header = b""


def column_pieces(
    store: Store, series: Ids, start_ns: int, end_ns: int, contents: Collection[str]
) -> Iterator[bytes]:
    """Messages of `client.columns`. An empty piece is a chance to stop."""
    # In the order of blocks, so that each is decoded once.
    series = series[np.argsort(store.catalogue.places(series))]
    yield columns.encode_labels(store.catalogue.labels(series))
    if "samples" in contents:
        for some, runs in read_in_slices(store, series, start_ns, end_ns):
            yield b""
            for part in _cut(runs, _PIECE_SAMPLES):
                yield columns.encode_runs(some.start, part)
    if "events" in contents:
        firsts = range(0, len(series), _MOST_SERIES)
        groups = [series[first : first + _MOST_SERIES] for first in firsts]
        events = EventGroups(store, groups, start_ns, end_ns)
        for first, group, own_events in zip(firsts, groups, events, strict=True):
            rows = {each: row for row, each in enumerate(group.tolist(), first)}
            yield b""
            for chunk in in_chunks(own_events):
                yield columns.encode_events([e._replace(series=rows[e.series]) for e in chunk])


def _cut(runs: Runs, samples: int) -> Iterator[Runs]:
    """Parts of that many samples. Each has all the runs, most of them empty."""
    for first in range(0, len(runs.times), samples):
        offsets = np.clip(runs.offsets - first, 0, samples)
        yield Runs._make([offsets, *(column[first : first + samples] for column in runs[1:])])


def read_in_slices(
    store: Store, series: Ids, start_ns: int, end_ns: int
) -> Iterator[tuple[slice, Runs]]:
    """Runs for slices of `series`, without staleness markers. A long one comes in several."""
    position, width = 0, min(len(series), _FIRST_SERIES)
    while position < len(series):
        some = slice(position, position + width)
        try:
            runs = store.read(series[some], start_ns, end_ns, READ_SAMPLES)
        except BadInput:
            if width > 1:
                width //= 2
                continue
            for half in halve(store, start_ns, end_ns):
                yield from ((some, runs) for _, runs in read_in_slices(store, series[some], *half))
            position += 1
            continue
        yield some, without_markers(runs)
        position += width
        # Aim at half the limit, since a read that exceeds it is wasted.
        fitting = width * READ_SAMPLES // (2 * len(runs.times) + 1)
        width = max(1, min(fitting, 16 * width, _MOST_SERIES, len(series) - position))


def _group_pieces(
    store: Store,
    writer: LineWriter | CsvWriter,
    series: Ids,
    own_events: list[Event],
    start_ns: int,
    end_ns: int,
) -> Iterator[bytes]:
    catalogue = store.catalogue
    heads = list(map(writer.head, catalogue.keys(series), catalogue.splits(series).tolist()))
    lines = max(1, _PIECE_BYTES // (max(map(len, heads)) + _LINE_BYTES_BESIDE_HEAD))
    for some, runs in read_in_slices(store, series, start_ns, end_ns):
        for part in _cut(runs, lines):
            yield writer.samples(heads[some], part)

    positions = {each: position for position, each in enumerate(series.tolist())}
    events = sorted((positions[event.series], event.time_ns, event.text) for event in own_events)
    for first in range(0, len(events), lines):
        yield b"".join(
            writer.event(heads[position], time_ns, text)
            for position, time_ns, text in events[first : first + lines]
        )


def halve(store: Store, start_ns: int, end_ns: int) -> list[tuple[int, int]]:
    """Two ranges in place of one that holds too many samples for one read."""
    oldest_ns, newest_ns = store.span() or (start_ns, end_ns)
    start_ns, end_ns = max(start_ns, oldest_ns), min(end_ns, newest_ns)
    if start_ns >= end_ns:
        raise BadInput(f"too many samples share the time {start_ns}")
    middle_ns = (start_ns + end_ns) // 2
    return [(start_ns, middle_ns), (middle_ns + 1, end_ns)]


def without_markers(runs: Runs) -> Runs:
    """A staleness marker is no reading."""
    kept = (runs.bits != STALE_BITS) | (runs.kinds != FLOAT)
    if kept.all():
        return runs
    return Runs(offsets_of(kept)[runs.offsets], runs.times[kept], runs.bits[kept], runs.kinds[kept])
