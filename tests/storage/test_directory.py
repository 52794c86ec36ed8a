"""Finding a part's blocks, and keeping them open."""

import tracemalloc

import numpy as np
import pytest

from rackloop.core.clock import DAY, HOUR
from rackloop.storage import directory, part_reader
from rackloop.storage.config import StoreConfig
from rackloop.storage.store import Store
from tests.storage.naive import NOW, batch_of


def random_table(rng):
    """Neighbours may share a place, as the blocks of one long series do."""
    size = rng.integers(12)
    places = np.sort(rng.integers(40, size=2 * size)).reshape(size, 2)
    times = np.sort(rng.integers(20, size=(size, 2)))
    return np.hstack([places, times, rng.integers(1000, size=(size, 2))])


def naive_touching(tables, places, start_ns, end_ns):
    for number, table in enumerate(tables):
        for lowest, highest, oldest_ns, newest_ns, samples, blob in table.tolist():
            ranks = [rank for rank, place in enumerate(places) if lowest <= place <= highest]
            if ranks and newest_ns >= start_ns and oldest_ns <= end_ns:
                yield [number, blob, samples, ranks[0], ranks[-1] + 1]


@pytest.mark.parametrize("wanted", [0, 1, 5, 40])
def test_many_tables_are_searched_as_each_entry_alone(wanted):
    rng = np.random.default_rng(wanted)
    for _ in range(100):
        tables = [random_table(rng) for _ in range(rng.integers(1, 5))]
        places = np.sort(rng.choice(40, wanted, replace=False))
        search = tables, places, *np.sort(rng.integers(20, size=2)).tolist()
        assert directory.touching(*search).tolist() == list(naive_touching(*search))


def test_the_smallest_blocks_stay_within_the_caches_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(part_reader, "_CACHED_BLOCK_BYTES", 200_000)
    times = np.arange(NOW - 400 * DAY, NOW, 6 * HOUR)
    with Store.open(StoreConfig(data=tmp_path), clock=lambda: NOW) as store:
        store.write(batch_of("m", times, np.random.default_rng(0).random(len(times))))
        store.seal()
        series, blocks = store.catalogue.select([]), store._reader._blocks
        store.read(series, NOW - DAY, NOW)  # tracing would slow the kernels' compilation
        tracemalloc.start()
        try:
            assert np.array_equal(store.read(series, 0, NOW).times, times)
            held, _ = tracemalloc.get_traced_memory()
            blocks.forget(lambda _: True)
            held -= tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
    assert 100_000 < held <= 200_000
