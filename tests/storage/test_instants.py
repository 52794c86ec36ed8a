"""Instant queries of many series, which read the last moments first."""

from unittest.mock import Mock

import numpy as np
import pytest

from rackloop.core.batch import Batch
from rackloop.core.clock import MINUTE, SECOND
from rackloop.core.grid import Steps
from rackloop.core.samples import Samples
from rackloop.core.series import STALE_BITS, series_key
from rackloop.storage import head
from rackloop.storage.config import StoreConfig
from rackloop.storage.promql.engine import Engine
from rackloop.storage.promql.parse import parse
from rackloop.storage.store import Store
from tests.storage.naive import NOW

SERIES = 600


def write_some(store, rng, now_ns, model):
    """With late, early and overwritten samples, and staleness markers."""
    rows = rng.integers(SERIES, size=SERIES) * rng.integers(SERIES, size=SERIES) // SERIES
    times = now_ns - rng.choice([0, 0, 0, 10, 20, 30, 200, -10], len(rows)) * SECOND
    samples = Samples.of(rows, times, rng.random(len(rows)))
    samples.bits[rng.random(len(rows)) < 0.1] = STALE_BITS
    keys = [series_key("m", {"n": str(number)}) for number in range(SERIES)]
    assert not store.write(Batch(keys, samples)).refused
    for row, time_ns, bits in zip(rows.tolist(), times.tolist(), samples.bits, strict=True):
        model.setdefault(str(row), {})[time_ns] = None if bits == STALE_BITS else bits.view(float)


def naive_instant(model, at_ns):
    found = {}
    for number, samples in model.items():
        near = [time_ns for time_ns in samples if at_ns - 5 * MINUTE < time_ns <= at_ns]
        if near and samples[max(near)] is not None:
            found[number] = samples[max(near)]
    return found


def instant(store, query, at_ns):
    grid = Engine(store).answer(parse(query), Steps.at(at_ns)).as_grid(Steps.at(at_ns))
    rows = zip(grid.labels.texts("n"), grid.values[:, 0], grid.present[:, 0], strict=True)
    return {number: value for number, value, is_present in rows if is_present}


@pytest.mark.parametrize("seed", range(2))
def test_each_series_has_its_last_sample_through_seals_and_deletions(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(head, "_MILESTONE_PAGES", 1)
    rng, model = np.random.default_rng(seed), {}
    with Store.open(StoreConfig(data=tmp_path), clock=lambda: NOW) as store:
        monkeypatch.setattr(store, "read", reads := Mock(wraps=store.read))
        for tick, now_ns in enumerate(range(NOW - 10 * MINUTE, NOW, 10 * SECOND)):
            write_some(store, rng, now_ns, model)
            if tick == 20:
                store.seal()
            if tick == 35:
                store.start_deletion(store.catalogue.select([]), now_ns - MINUTE, NOW)
                store.tidy()
                for number, samples in model.items():
                    model[number] = {t: v for t, v in samples.items() if t < now_ns - MINUTE}
            for query, at_ns in [
                ("m", now_ns),
                ("m offset 1m", now_ns - MINUTE),
                (f"m @ {now_ns // SECOND - 30}", now_ns - 30 * SECOND),
                ("last_over_time(m[10s:10s])", now_ns // (10 * SECOND) * 10 * SECOND),
            ]:
                assert instant(store, query, now_ns) == naive_instant(model, at_ns), (query, tick)
    spans_ns = [call.args[2] - call.args[1] for call in reads.call_args_list]
    assert sum(span_ns < MINUTE for span_ns in spans_ns) > 100
