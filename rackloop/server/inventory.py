"""Which metrics exist, and what each series last read."""

from collections.abc import Iterator

import numpy as np

from rackloop.client.sensors import Listing, Metric, Sensor
from rackloop.collectors.wire.line_writer import spell_numbers
from rackloop.core.arrays import Ids, Ints, Mask
from rackloop.core.clock import EARLIEST, LATEST, MINUTE
from rackloop.core.errors import BadInput
from rackloop.core.samples import Runs
from rackloop.core.series import key_labels
from rackloop.server.export import halve, without_markers
from rackloop.storage.store import Store

# The search widens, since a read of years lists all their blocks before it finds them too many.
_STEPS_NS = [5 * MINUTE << 2 * number for number in range(10)]
_READ_SAMPLES = 500_000


def metrics(store: Store) -> list[Metric]:
    """Sorted by name."""
    metrics = sorted(store.catalogue.metrics().items())
    return [Metric(name, count, sorted(labels)) for name, (count, labels) in metrics]


def latest_readings(store: Store, series: Ids, limit: int, now_ns: int) -> Listing:
    """The first `limit` series, each with its newest sample, however old, else its last event."""
    listed = series[:limit]
    keys = store.catalogue.keys(listed)
    sensors = [Sensor(key_labels(key)) for key in keys]
    pending = np.ones(len(listed), np.bool_)
    oldest_ns, newest_ns = store.span() or (now_ns, now_ns)
    newest_first = _ranges([min(now_ns, newest_ns) - step for step in _STEPS_NS])[::-1]
    for rows, runs in _search(store, listed, pending, newest_first, backwards=True):
        filled = np.diff(runs.offsets) > 0
        last = runs.offsets[1:][filled] - 1
        values = spell_numbers(runs.bits[last], runs.kinds[last], suffixed=False)
        for row, time_ns, value in zip(rows[filled], runs.times[last], values, strict=True):
            sensors[row].time_ns, sensors[row].value = int(time_ns), value.decode()
        pending[rows[filled]] = False

    span = None
    oldest_first = _ranges([oldest_ns + step for step in _STEPS_NS])
    for _, runs in _search(store, listed, ~pending, oldest_first, backwards=False):
        if len(runs.times):
            span = int(runs.times.min()), max(s.time_ns for s in sensors if s.time_ns is not None)
            break

    by_series = dict(zip(listed.tolist(), sensors, strict=True))
    for event in store.latest_events(listed[pending]):
        by_series[event.series].time_ns, by_series[event.series].text = event.time_ns, event.text
    return Listing(len(series), sensors, span)


def _ranges(cuts_ns: list[int]) -> list[tuple[int, int]]:
    """All of time, in order."""
    starts = sorted({EARLIEST, *(cut for cut in cuts_ns if cut > EARLIEST)})
    return list(zip(starts, [*(start - 1 for start in starts[1:]), LATEST], strict=True))


def _search(
    store: Store, series: Ids, wanted: Mask, ranges: list[tuple[int, int]], backwards: bool
) -> Iterator[tuple[Ints, Runs]]:
    """Rows of `series` and their runs, range by range, halving a range that holds too much.

    The caller may clear `wanted` as it goes.
    """
    for start_ns, end_ns in ranges:
        rows = np.flatnonzero(wanted)
        if not len(rows):
            return
        try:
            runs = store.read(series[rows], start_ns, end_ns, _READ_SAMPLES + 10 * len(rows))
        except BadInput:
            halves = halve(store, start_ns, end_ns)
            yield from _search(store, series, wanted, halves[:: -1 if backwards else 1], backwards)
        else:
            yield rows, without_markers(runs)
