"""Blocks, journal records and merges give back what went in."""

import numpy as np
import pytest

from rackloop.core.arrays import offsets_of
from rackloop.core.clock import DAY, EARLIEST, LATEST, SECOND
from rackloop.core.errors import Damaged
from rackloop.core.samples import Event, Runs, Samples
from rackloop.storage.block import Block, encode_block
from rackloop.storage.block_decoding import Wanted, decode_block, decode_blocks
from rackloop.storage.envelope import unwrap, wrap
from rackloop.storage.journal import make_records, read_record
from rackloop.storage.pieces import Piece, merge
from tests.storage.naive import NOW, as_lists, random_values


def runs_of(times, values):
    bits, kinds = zip(*values, strict=True)
    offsets = offsets_of(np.array([len(each) for each in times]))
    return Runs(offsets, *map(np.concatenate, (times, bits, kinds)))


def random_runs(rng, count):
    shared = rng.integers(1, DAY // 400, 200).cumsum()
    times = []
    for size in rng.choice([1, 2, 3, 70, 200], count):
        own = rng.integers(1, 1000, size).cumsum()
        times.append(NOW + [SECOND * np.arange(size), shared[:size], own][rng.integers(3)])
    return runs_of(times, [random_values(rng, len(each)) for each in times])


@pytest.mark.parametrize("seed", range(40))
def test_a_block_gives_back_any_of_its_series_in_any_range(seed):
    rng = np.random.default_rng(seed)
    series = rng.permutation(100)[: rng.integers(1, 40)].astype(np.int32)
    runs = random_runs(rng, len(series))
    blob = encode_block(series, runs)
    whole = decode_block(blob, "it", series, np.arange(len(series)), EARLIEST, LATEST)
    assert as_lists(whole.runs) == as_lists(runs)

    wanted = rng.permutation(100)[:50].astype(np.int32)
    start_ns, end_ns = sorted(rng.choice(runs.times, 2).tolist())
    piece = decode_block(blob, "it", wanted, wanted.astype(np.int64), start_ns, end_ns)
    assert dict(zip(piece.rows.tolist(), as_lists(piece.runs), strict=True)) == {
        own: [sample for sample in run if start_ns <= sample[0] <= end_ns]
        for own, run in zip(series.tolist(), as_lists(runs), strict=True)
        if own in wanted
    }


@pytest.mark.parametrize("seed", range(20))
def test_blocks_decoded_together_give_what_each_gives_alone(seed):
    rng = np.random.default_rng(seed)
    series, rows = rng.permutation(30).astype(np.int32), rng.permutation(30)
    spans = [sorted(rng.choice(31, 2, replace=False).tolist()) for _ in range(6)]
    counts = rng.choice([1, 20], len(spans))  # a single run is mostly of one kind
    blobs = [encode_block(rng.permutation(series)[:n], random_runs(rng, n)) for n in counts]
    span_ns = NOW + int(rng.choice([0, 500, SECOND])), NOW + int(rng.choice([50 * SECOND, DAY]))
    alone = [
        decode_block(blob, "it", series[first:end], rows[first:end], *span_ns)
        for blob, (first, end) in zip(blobs, spans, strict=True)
    ]
    blocks = [unwrap(blob, Block, "it") for blob in blobs]
    together = decode_blocks(blocks, np.array(spans), Wanted.of(series, rows), *span_ns)
    assert together.rows.tolist() == [row for piece in alone for row in piece.rows]
    assert as_lists(together.runs) == [run for piece in alone for run in as_lists(piece.runs)]


def test_steady_sensors_take_little_room():
    steps = np.arange(300)
    values = [(1000 * steps * host, np.ones(300, np.uint8)) for host in range(64)]
    runs = runs_of([NOW + SECOND * steps] * 64, values)
    assert len(encode_block(np.arange(64, dtype=np.int32), runs)) < 500


def test_any_damage_to_a_block_is_noticed():
    series = np.arange(3, dtype=np.int32)
    blob = encode_block(series, random_runs(np.random.default_rng(0), 3))
    for place in range(len(blob)):
        for bad in (blob[:place], blob[:place] + bytes([blob[place] ^ 4]) + blob[place + 1 :]):
            with pytest.raises(Damaged, match="block 7 is damaged"):
                decode_block(bad, "block 7", series, np.arange(3), EARLIEST, LATEST)


def test_journal_records_give_back_samples_and_events():
    rng = np.random.default_rng(0)
    runs = random_runs(rng, 3000)
    series = rng.choice([1, 1, 1, 0, 5000], len(runs.times)).cumsum().astype(np.int32)
    samples = Samples(
        series, np.sort(runs.times) * rng.choice([1, 1, 1, -1]), runs.bits, runs.kinds
    )
    events = [Event(number, -number, "é" * 100_000) for number in range(7)]
    decoded = [
        read_record(wrap(record), "it") for record in make_records(samples, events, 0, (0, 0))
    ]
    assert len(decoded) > 3
    for got, given in zip(Samples.join([each.samples() for each in decoded]), samples, strict=True):
        assert np.array_equal(got, given)
    assert [event for each in decoded for event in each.events] == events


@pytest.mark.parametrize("seed", range(20))
def test_merging_sorts_and_keeps_the_last_write(seed):
    rng = np.random.default_rng(seed)
    pieces, expected = [], [{} for _ in range(6)]
    for _ in range(rng.integers(1, 4)):
        rows = np.sort(rng.permutation(6)[: rng.integers(1, 7)])
        times = [rng.integers(60, size=rng.integers(40)) for _ in rows]
        times = [np.unique(each) if rng.random() < 0.5 else each for each in times]
        pieces.append(Piece(rows, runs_of(times, [random_values(rng, len(t)) for t in times])))
        for row, run in zip(rows, as_lists(pieces[-1].runs), strict=True):
            expected[row].update((sample[0], sample) for sample in run)
    assert as_lists(merge(pieces, 6)) == [sorted(run.values()) for run in expected]
