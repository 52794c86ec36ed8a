"""Turning a head into parts, one for each day that it touches."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from rackloop.core.arrays import Ints
from rackloop.core.clock import DAY, EARLIEST, LATEST
from rackloop.core.samples import Event, Runs
from rackloop.storage.catalogue import Catalogue
from rackloop.storage.head import Head
from rackloop.storage.manifest import Part
from rackloop.storage.part_writer import BLOCK_SAMPLES, PartWriter
from rackloop.storage.pieces import merge

SLICE_SAMPLES = 400_000
_BLOCK_SERIES, _LEAST_BLOCK_SAMPLES = 100, 8_000


def seal(
    head: Head, catalogue: Catalogue, new_part: Callable[[], PartWriter], now_ns: int
) -> list[Part]:
    writers: defaultdict[int, PartWriter] = defaultdict(new_part)
    places = np.sort(catalogue.places_to_seal(head.series()))
    series = places.astype(np.int32)
    for rows in slices(head.counts(series).cumsum(), SLICE_SAMPLES):
        runs = merge([head.read(series[rows], EARLIEST, LATEST)], len(series[rows]))
        for day, own_places, own_runs in _by_day(places[rows], runs):
            writers[day].add_runs(own_places, own_runs, _block_samples(own_runs))
    events: defaultdict[int, list[Event]] = defaultdict(list)
    for event in head.events:
        events[event.time_ns // DAY].append(event)
    for day, own_events in events.items():
        writers[day].add_events(own_events)
    return [writers[day].finish(0, now_ns) for day in sorted(writers)]


def slices(running_totals: Ints, size: int) -> Iterator[slice]:
    """Consecutive rows whose totals come to about `size`."""
    ends = np.flatnonzero(np.diff(running_totals // size, append=-1)) + 1
    return itertools.starmap(slice, itertools.pairwise([0, *ends.tolist()]))


def _block_samples(runs: Runs) -> int:
    """A large fleet's runs are short, and a query for one host should not read hundreds."""
    samples = _BLOCK_SERIES * len(runs.times) // (len(runs.offsets) - 1)
    return min(max(samples, _LEAST_BLOCK_SAMPLES), BLOCK_SAMPLES)


def _by_day(places: Ints, runs: Runs) -> Iterator[tuple[int, Ints, Runs]]:
    first_day = int(runs.times[runs.offsets[:-1]].min()) // DAY
    last_day = int(runs.times[runs.offsets[1:] - 1].max()) // DAY
    if first_day == last_day:
        yield first_day, places, runs
        return
    # A narrow type gets numpy's radix sort.
    days = (runs.times // DAY - first_day).astype(np.min_scalar_type(last_day - first_day))
    order = np.argsort(days, kind="stable")
    owners = np.repeat(places, np.diff(runs.offsets))
    for rows in np.split(order, np.flatnonzero(np.diff(days[order])) + 1):
        own = owners[rows]
        offsets = np.flatnonzero(np.diff(own, prepend=-1, append=-1))
        own_runs = Runs(offsets, runs.times[rows], runs.bits[rows], runs.kinds[rows])
        yield first_day + int(days[rows[0]]), own[offsets[:-1]], own_runs
