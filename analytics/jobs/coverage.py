"""For how long a signal was complete, given the parts, such as sockets, that its sums have."""

import numpy as np

from rackloop.analytics.jobs.measured import Layer, Measured
from rackloop.analytics.jobs.sensors import MOST_SAMPLES, Sensors
from rackloop.analytics.jobs.spans import Spans, Window
from rackloop.core.arrays import Floats, Ids, Ints, Mask
from rackloop.core.clock import DAY, HOUR, MILLISECOND, SECOND
from rackloop.storage.summaries import Field, Summaries

MISSED_NS = 30 * DAY  # after so long a silence, a part is taken to have been removed

_FIELDS = (Field.COUNT, Field.LAST_AGE, Field.COVERED)
_SERIES_A_READ = 128


def covered_seconds(sensors: Sensors, measured: Measured, spans: Spans) -> Floats:
    """For each source and span. While a part of a sum is silent, time counts in proportion."""
    due, size = measured.most_parts(spans), int(spans.places.max(initial=0)) + 1
    for source in {layer.source for layer in measured.layers}:
        layers = [layer for layer in measured.layers if layer.source == source]
        # The past is read only for the few places that have ever had more parts.
        ever = sum(_parts_ever(layer, size) for layer in layers)
        is_short = (due[source] > 0) & (due[source] + 0.5 < np.take(ever, spans.places))
        if is_short.any():
            doubtful = np.bincount(spans.places[is_short], minlength=size) > 0
            usual = sum(_parts_at_once(sensors, measured.window, it, doubtful) for it in layers)
            due[source] = np.maximum(due[source], np.take(usual, spans.places))
    return measured.complete_seconds(spans, due)


def _part_of(layer: Layer) -> Ints:
    """A number for each stored series, which copies of one sensor share."""
    term, labels = layer.term, layer.labels
    if not (term.is_sum and len(layer.series)):
        return layer.places[: len(layer.series)]
    labels = labels if term.copies_by is None else labels.only(term.copies_by)
    kinds = labels.without(["cluster", "rack", "host"]).groups()[0]
    return layer.places * labels.size + kinds


def _parts_ever(layer: Layer, size: int) -> Ints:
    _, firsts = np.unique(_part_of(layer), return_index=True)
    return np.bincount(layer.places[firsts], minlength=size)[:size].clip(not layer.term.optional)


def _parts_at_once(sensors: Sensors, window: Window, layer: Layer, wanted: Mask) -> Ints:
    """The most that each place has had lately. A series that took another's place is no more."""
    most = np.full(len(wanted), not layer.term.optional, np.int64)
    rows = np.flatnonzero(np.isin(layer.places[: len(layer.series)], np.flatnonzero(wanted)))
    since_ns, until_ns = window.midnight_ns - MISSED_NS, window.midnight_ns + DAY
    rows = rows[sensors.store.active(layer.series[rows], max(since_ns, 0), until_ns)]
    parts = _part_of(layer)
    if not len(rows):
        return most
    hours = []
    for some in np.split(rows, range(_SERIES_A_READ, len(rows), _SERIES_A_READ)):
        series, *edges = _hours(sensors, layer.series[some], max(since_ns, 0), until_ns)
        hours.append((some[series], *edges))
    rows, ends, firsts, lasts = map(np.concatenate, zip(*hours, strict=True))
    # Of a part's copies, the one that read longest stands for it in each hour.
    order = np.lexsort((firsts - lasts, ends, parts[rows]))
    is_new = (np.diff(parts[rows[order]], prepend=-1) != 0) | (np.diff(ends[order], prepend=0) != 0)
    kept = order[is_new]
    places, times = np.tile(layer.places[rows[kept]], 2), np.append(firsts[kept], lasts[kept])
    order = np.lexsort((times, places))
    np.maximum.at(most, places[order], np.where(order < len(kept), 1, -1).cumsum())
    return most


def _hours(
    sensors: Sensors, series: Ids, since_ns: int, until_ns: int
) -> tuple[Ints, Ints, Ints, Ints]:
    """For each hour of each series: its row, the hour's end, and from when to when it read."""
    sensors.budget.check()
    pieces = sensors.store.summaries(series, since_ns + 1, until_ns, HOUR, _FIELDS, MOST_SAMPLES)
    hours = Summaries.of(pieces, len(series), _FIELDS)
    hours = hours.where(hours.ints(Field.COVERED) * MILLISECOND > SECOND)
    lasts = hours.ends - hours.ints(Field.LAST_AGE)
    # A second late, so that it overlaps neither its own last hour nor a predecessor.
    firsts = lasts - hours.ints(Field.COVERED) * MILLISECOND + SECOND
    return np.arange(len(series)).repeat(np.diff(hours.offsets)), hours.ends, firsts, lasts
