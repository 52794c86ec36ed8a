"""Which metrics exist, and what each series last read."""

from collections.abc import Iterator

import numpy as np

from rackloop.client.sensors import Listing, Metric, Sensor
from rackloop.collectors.wire.line_writer import spell_numbers
from rackloop.core.arrays import Ids
from rackloop.core.clock import EARLIEST, LATEST, MINUTE
from rackloop.core.series import NAME, key_labels
from rackloop.server.export import read_in_slices
from rackloop.storage.store import Store

_TABLE_SERIES = 100_000
_FIRST_LOOK_NS = 5 * MINUTE


def metrics(store: Store) -> list[Metric]:
    """Sorted by name."""
    found: dict[str, Metric] = {}
    series = store.catalogue.select([])
    for first in range(0, len(series), _TABLE_SERIES):
        columns = dict(store.catalogue.labels(series[first : first + _TABLE_SERIES]).columns)
        codes, names = columns.pop(NAME)
        for code, count in zip(*np.unique(codes, return_counts=True), strict=True):
            found.setdefault(names[code], Metric(names[code], 0, [])).series += int(count)
        for label, column in columns.items():
            for code in np.unique(codes[column.codes > 0]):
                metric = found[names[code]]
                metric.labels = sorted({*metric.labels, label})
    return [found[name] for name in sorted(found)]


def latest_readings(store: Store, series: Ids, limit: int, now_ns: int) -> Listing:
    """The first `limit` series, each with its newest sample, however old, else its last event."""
    listed, span = series[:limit], store.span()
    sensors = {
        each: Sensor(key_labels(key))
        for each, key in zip(listed.tolist(), store.catalogue.keys(listed), strict=True)
    }
    pending = listed
    for start_ns, end_ns in _ever_earlier(span, now_ns):
        candidates = pending[store.active(pending, start_ns, end_ns)]
        for some, runs in read_in_slices(store, candidates, start_ns, end_ns):
            filled = np.diff(runs.offsets) > 0
            last = runs.offsets[1:][filled] - 1
            values = spell_numbers(runs.bits[last], runs.kinds[last], suffixed=False)
            found = zip(candidates[some][filled], runs.times[last].tolist(), values, strict=True)
            for each, time_ns, value in found:
                sensors[each].time_ns, sensors[each].value = time_ns, value.decode()
        pending = pending[[sensors[each].time_ns is None for each in pending.tolist()]]
        if not len(pending):
            break
    for event in sorted(store.events(pending, EARLIEST, LATEST)):
        sensors[event.series].time_ns, sensors[event.series].text = event.time_ns, event.text
    return Listing(len(series), list(sensors.values()), span)


def _ever_earlier(span: tuple[int, int] | None, now_ns: int) -> Iterator[tuple[int, int]]:
    """Ranges that cover the span from its end, each four times as long as the one before."""
    if span is None:
        return
    oldest_ns, end_ns = span
    length_ns = _FIRST_LOOK_NS
    while end_ns >= oldest_ns:
        start_ns = max(oldest_ns, min(end_ns, now_ns) - length_ns)
        yield start_ns, end_ns
        end_ns, length_ns = start_ns - 1, 4 * length_ns
