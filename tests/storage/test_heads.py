import numpy as np

from rackloop.core.clock import DAY, MINUTE
from rackloop.core.samples import Samples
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
