"""A store as a dictionary, and samples of every shape to compare the real one on."""

import numpy as np

from rackloop.core.batch import Batch
from rackloop.core.clock import DAY, EARLIEST, LATEST, SECOND
from rackloop.core.samples import Samples
from rackloop.core.series import FLOAT, INT, STALE_BITS, UINT, series_key

NOW = 20_000 * DAY + 43_200 * SECOND


class NaiveStore:
    def __init__(self):
        self.series = {}

    def write(self, batch):
        for series, time, bits, kind in zip(*(c.tolist() for c in batch.samples), strict=True):
            self.series.setdefault(batch.keys[series], {})[time] = bits, kind

    def contents(self, start_ns=EARLIEST, end_ns=LATEST, keys=None):
        contents = {
            key: [(time, *run[time]) for time in sorted(run) if start_ns <= time <= end_ns]
            for key, run in self.series.items()
            if keys is None or key in keys
        }
        return {key: run for key, run in contents.items() if run}


def contents(store, start_ns=EARLIEST, end_ns=LATEST, series=None):
    """What the real store holds, in the form of NaiveStore.contents."""
    series = store.catalogue.select([]) if series is None else series
    runs = as_lists(store.read(series, start_ns, end_ns))
    return {key: run for key, run in zip(store.catalogue.keys(series), runs, strict=True) if run}


def as_lists(runs):
    rows = list(zip(runs.times.tolist(), runs.bits.tolist(), runs.kinds.tolist(), strict=True))
    return [rows[start:end] for start, end in zip(runs.offsets, runs.offsets[1:], strict=False)]


def batch_of(name, times, values, **labels):
    samples = Samples.of(np.zeros(len(times), int), np.array(times), np.array(values))
    return Batch([series_key(name, labels)], samples)


def random_values(rng, size):
    """Bits and kinds that reach each of the block's encodings."""
    walk = rng.normal(size=size).cumsum()
    extremes = [-(2**63), 2**63 - 1, 0, -1, 2**62, -(2**62)]
    specials = np.array([np.nan, np.inf, -np.inf, -0.0, 0.0, 5e-324, 1.5, 1e300, 2.0**50])
    shapes = [
        lambda: (np.full(size, rng.integers(-(2**63), 2**63)), rng.integers(3)),
        lambda: (rng.integers(0, 2 ** rng.integers(1, 55), size).cumsum(), UINT),
        lambda: (1024 * rng.integers(-50, 50, size) + 7, INT),
        lambda: ((1000 * walk).astype(int).cumsum(), INT),
        lambda: (rng.integers(-(2**63), 2**63, size), rng.integers(3)),
        lambda: (rng.choice(extremes, size), INT),
        lambda: (rng.integers(0, 9, size), rng.integers(3, size=size)),
        lambda: ((10 * walk).round(rng.integers(0, 15)).view(np.int64), FLOAT),
        lambda: (np.where(walk > 2, STALE_BITS, walk.round(1).view(np.int64)), FLOAT),
        lambda: (np.where(walk > 1, walk.round(3), walk.round() + 0.0).view(np.int64), FLOAT),
        lambda: (rng.choice(specials, size).view(np.int64), FLOAT),
        lambda: (np.full(size, rng.choice(specials)).view(np.int64), FLOAT),
        lambda: (walk.view(np.int64), FLOAT),
    ]
    bits, kinds = rng.choice(shapes)()
    return bits, np.broadcast_to(kinds, size).astype(np.uint8)


def random_batch(rng, days=3):
    """Runs on a coarse grid, so that batches overwrite each other, and some off it."""
    keys = [series_key(f"m{rng.integers(4)}", {"host": f"n{rng.integers(8)}"}) for _ in range(6)]
    pieces = []
    for series in range(len(keys)):
        size = int(rng.choice([1, 2, 9, 300]))
        times = NOW - 600 * SECOND * (rng.integers(days * 144) + np.arange(size))
        times -= rng.choice([0, 0, 1]) * rng.integers(SECOND, size=size)
        pieces.append(Samples(np.full(size, series, np.int32), times, *random_values(rng, size)))
    samples = Samples.join(pieces)
    return Batch(keys, samples.take(rng.permutation(samples.size)))
