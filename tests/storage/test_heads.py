import numpy as np

from rackloop.core.clock import DAY, MINUTE
from rackloop.core.samples import Samples
from rackloop.storage import head
from rackloop.storage.heads import Heads
from tests.storage.naive import NOW


def test_the_tail_of_an_import_is_sealed_however_short():
    now_ns = NOW
    heads = Heads(10**7, 1, lambda: now_ns)

    def add_history(size):
        zeros = np.zeros(size, np.int64)
        heads.add(Samples.of(zeros, zeros + NOW - 2 * DAY, zeros), [])

    add_history(1_000_000)
    heads.freeze(0, {}, frozenset(), 1)
    add_history(2000)
    assert not heads.due
    now_ns += MINUTE
    assert heads.due

    heads.freeze(1, {}, frozenset(), 1)
    add_history(2000)
    now_ns += MINUTE
    assert not heads.due  # a few late samples are no import


def test_a_read_that_skips_old_pages_still_finds_late_and_early_samples(monkeypatch):
    monkeypatch.setattr(head, "_MILESTONE_PAGES", 1)
    rng, own, written = np.random.default_rng(4), head.Head(8, 0), []
    for now in range(0, 600, 10):
        series = rng.integers(0, 5, rng.integers(1, 20)).astype(np.int32)
        times = now + rng.choice([-90, 0, 5, 30], len(series), p=[0.1, 0.6, 0.28, 0.02])
        own.append(Samples.of(series, times, times), [])
        written += zip(series.tolist(), times.tolist(), strict=True)
    for start in range(-100, 640, 5):
        runs = own.read(np.arange(6, dtype=np.int32), start, start + 50).runs
        assert [each.tolist() for each in np.split(runs.times, runs.offsets[1:-1])] == [
            [time for of, time in written if of == series and start <= time <= start + 50]
            for series in range(6)
        ]
