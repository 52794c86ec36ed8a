"""Reading samples out of blocks, many blocks to a kernel call.

Each call costs microseconds, and gives up the GIL, which a busy agent is slow to give back.
"""

from collections.abc import Sequence
from typing import NamedTuple

import lz4.block
import numpy as np
from numpy.typing import NDArray
from pcodec import standalone

from rackloop.core.arrays import Bytes, Ids, Ints
from rackloop.core.jit import inlined, kernel
from rackloop.core.samples import Runs
from rackloop.core.words import PADDING, plus, shift_right
from rackloop.storage.block import (
    CONSTANT,
    COUNT,
    DECIMALS,
    FIELDS,
    FIRST,
    FIRST_TIME,
    FORM,
    INTERVAL,
    NOISE_BITS,
    OWN_GAPS,
    PREDICTOR_SHIFT,
    RAW_FLOATS,
    SCALE_SHIFT,
    SERIES_STEP,
    STEP,
    Block,
)
from rackloop.storage.envelope import unwrap
from rackloop.storage.pieces import Piece, allocate, count_below, cut_to_size, fill
from rackloop.storage.residuals import add_predictions, join_noise, unscale_decimals

WRAPAROUND = False

# After the description of a wanted run: its block, and where it starts in that block's streams.
_BLOCK, _GAPS_AT, _RESIDUALS_AT, _FLOATS_AT, _NOISE_AT, _KINDS_AT = range(FIELDS, FIELDS + 6)
_RUN_COLUMNS = FIELDS + 6

# How much of each of a block's streams is needed; and later where each lies among the others'.
_GAPS, _RESIDUALS, _FLOATS, _NOISE, _KINDS, _WIDTH = range(6)
_NOISE_FROM = _KINDS  # among the needs: unlike the others, this stream can be entered anywhere
_UNIFORM = 1  # a block's kinds have this length if they are all the same


class Wanted(NamedTuple):
    """Series in the order of blocks."""

    series: Ids
    rows: Ints  # of the result, that each one fills
    by_id: Ints  # sorted: each one's id, and in the low half its rank

    @classmethod
    def of(cls, series: Ids, rows: Ints) -> "Wanted":
        by_id = np.sort(series.astype(np.int64) << 32 | np.arange(len(series)))
        return cls(np.require(series, np.int32, ["C", "W"]), rows, by_id)


class _Streams(NamedTuple):
    """Of all blocks, end to end. The first three are the same memory."""

    longs: Ints
    ints: Ids
    shorts: NDArray[np.int16]
    noise: Bytes
    kinds: Bytes


def decode_block(
    blob: bytes | None, name: str, series: Ids, rows: Ints, start_ns: int, end_ns: int
) -> Piece:
    block = unwrap(blob, Block, name)
    spans = np.array([(0, len(series))])
    return decode_blocks([block], spans, Wanted.of(series, rows), start_ns, end_ns)


def decode_blocks(
    blocks: Sequence[Block], spans: Ints, wanted: Wanted, start_ns: int, end_ns: int
) -> Piece:
    """The samples in a time range. Each block is searched for its span of the wanted series."""
    descriptions = [block.descriptions for block in blocks]
    searches = np.empty((4, len(blocks)), np.int64)
    searches[:2], searches[2] = spans.T, [block.runs for block in blocks]
    searches[3] = [*map(len, descriptions)]
    room = np.minimum(searches[2], searches[1] - searches[0]).sum()
    chosen, rows = np.empty((room + 1, _RUN_COLUMNS), np.int64), np.empty(room, np.int64)
    needs = np.zeros((len(blocks), _NOISE_FROM + 1), np.int64)
    packed = np.frombuffer(b"".join(descriptions), np.uint8)
    count, size = _choose(packed, searches, wanted, chosen, rows, needs)
    streams, starts = _decompress(blocks, needs.tolist())
    runs = allocate(np.full(count + 1, size))
    _restore(chosen[:count], streams, starts, start_ns, end_ns, runs)
    return Piece(rows[:count], cut_to_size(runs))


def _decompress(blocks: Sequence[Block], needs: list[list[int]]) -> tuple[_Streams, Ints]:
    """Only as much of each stream as is needed. Also returns where each one starts."""
    words = [
        gaps + floats + (residuals * block.width + 7) // 8
        for block, (gaps, residuals, floats, *_) in zip(blocks, needs, strict=True)
    ]
    longs = np.empty(sum(words), np.int64)
    by_width: dict[int, np.ndarray] = {8: longs, 4: longs.view(np.int32), 2: longs.view(np.int16)}
    noises, kinds, starts = [], [], []
    used = noise_size = kinds_size = 0
    for block, size, need in zip(blocks, words, needs, strict=True):
        gaps, residuals, floats, noise, noise_from = need
        at_floats, at_residuals = used + gaps, (used + gaps + floats) * 8 // block.width
        if gaps:
            standalone.simple_decompress_into(block.gaps, longs[used:at_floats])
        if floats:
            room = longs[at_floats : at_floats + floats].view(np.float64)
            standalone.simple_decompress_into(block.floats, room)
        if residuals:
            room = by_width[block.width][at_residuals : at_residuals + residuals]
            standalone.simple_decompress_into(block.residuals, room)
        noises.append(block.noise[noise_from // 8 : (noise + 7) // 8])
        at_noise = 8 * (noise_size - noise_from // 8)
        if len(block.kinds) == _UNIFORM:
            at_kinds = ~block.kinds[0]
        else:
            kinds.append(lz4.block.decompress(block.kinds))
            at_kinds, kinds_size = kinds_size, kinds_size + len(kinds[-1])
        starts.append((used, at_residuals, at_floats, at_noise, at_kinds, block.width))
        used, noise_size = used + size, noise_size + len(noises[-1])
    all_noise = np.frombuffer(b"".join([*noises, bytes(PADDING)]), np.uint8)
    all_kinds = np.frombuffer(b"".join(kinds), np.uint8)
    return _Streams(longs, by_width[4], by_width[2], all_noise, all_kinds), np.array(starts)


@inlined
def _unpack(packed: Bytes, position: int, description: Ints) -> int:
    """Turn the description of the run before into the next. Returns the position after it."""
    marks, position = packed[position], position + 1
    for field in range(FIELDS):
        zigzag, shift, more = 0, 0, marks >> field & 1
        while more:
            zigzag |= np.int64(packed[position] & 0x7F) << shift  # type: ignore[assignment]
            more, shift, position = packed[position] >> 7, shift + 7, position + 1
        description[field] = plus(description[field], shift_right(zigzag, 1) ^ -(zigzag & 1))
    return position


@inlined
def _extremes(series: Ids) -> tuple[int, int]:
    lowest, highest = 2**31, -1
    for each in series:
        lowest, highest = min(lowest, each), max(highest, each)
    return lowest, highest


@inlined
def _rank(wanted: Wanted, series: int, likely: int, first: int, end: int) -> int:
    """Where it is among the wanted ones from `first` up to `end`, or `end`."""
    if likely < end and wanted.series[likely] == series:
        return likely
    place = count_below(wanted.by_id, series << 32 | first)
    if place < len(wanted.by_id) and wanted.by_id[place] < (series << 32 | end):
        return wanted.by_id[place] & 0xFFFFFFFF  # type: ignore[no-any-return]
    return end


@kernel
def _choose(
    packed: Bytes, searches: Ints, wanted: Wanted, chosen: Ints, rows: Ints, needs: Ints
) -> tuple[int, int]:
    """Note each wanted run in `chosen`, whose last row is spare. Returns runs and samples.

    The rows of `searches` are each block's span, its runs, and its bytes in `packed`.
    """
    run, passed, count, size = chosen[len(chosen) - 1], 0, 0, 0
    for block in range(len(needs)):
        first, end = searches[0, block], searches[1, block]
        position, passed = passed, passed + searches[3, block]
        lowest, highest = _extremes(wanted.series[first:end])
        for column in range(_RUN_COLUMNS):
            run[column] = 0
        run[_BLOCK], series, gaps, likely, with_all = block, 0, 0, first, count + end - first
        for _ in range(searches[2, block]):
            if count == with_all:
                break
            position = _unpack(packed, position, run)
            series, length = series + run[SERIES_STEP], run[COUNT]
            if run[INTERVAL] == OWN_GAPS:
                run[_GAPS_AT], gaps = gaps, gaps + length - 1
            rank = _rank(wanted, series, likely, first, end) if lowest <= series <= highest else end
            is_wanted = rank < end
            if is_wanted:
                for column in range(_RUN_COLUMNS):
                    chosen[count, column] = run[column]
                rows[count], likely = wanted.rows[rank], rank + 1
                count, size = count + 1, size + length
                if not needs[block, _NOISE]:
                    needs[block, _NOISE_FROM] = run[_NOISE_AT]
            run[_KINDS_AT] += length
            if run[FORM] >> SCALE_SHIFT == RAW_FLOATS:
                run[_FLOATS_AT] += length
                needs[block, _FLOATS] = run[_FLOATS_AT] if is_wanted else needs[block, _FLOATS]
            elif run[STEP]:
                run[_RESIDUALS_AT] += length - 1
                run[_NOISE_AT] += (length - 1) * (run[FORM] & NOISE_BITS)
                if is_wanted:
                    needs[block, _RESIDUALS] = run[_RESIDUALS_AT]
                    needs[block, _NOISE] = run[_NOISE_AT]
            if is_wanted and run[INTERVAL] < 0:
                needs[block, _GAPS] = gaps
    return count, size


@inlined
def _restore_times(run: Ints, gaps: Ints, times: Ints) -> None:
    time, interval = run[FIRST_TIME], run[INTERVAL]
    if interval >= 0:
        for row in range(len(times)):
            times[row] = time + row * interval
        return
    times[0], later = time, times[1:]
    for row in range(len(later)):
        time += gaps[row]
        later[row] = time


@inlined
def _restore_values(run: Ints, streams: _Streams, starts: Ints, bits: Ints) -> None:
    """The run's first values, with decimals still scaled."""
    if run[FORM] >> SCALE_SHIFT == RAW_FLOATS:
        fill(bits, streams.longs[starts[_FLOATS] + run[_FLOATS_AT] :])
    elif run[STEP]:
        residuals, at = bits[1:], starts[_RESIDUALS] + run[_RESIDUALS_AT]
        if starts[_WIDTH] == 2:
            fill(residuals, streams.shorts[at:])
        elif starts[_WIDTH] == 4:
            fill(residuals, streams.ints[at:])
        else:
            fill(residuals, streams.longs[at:])
        noise_bits, predictor = run[FORM] & NOISE_BITS, run[FORM] >> PREDICTOR_SHIFT & 3
        if noise_bits:
            join_noise(residuals, noise_bits, streams.noise, starts[_NOISE] + run[_NOISE_AT])
        add_predictions(bits, predictor, run[CONSTANT], run[FIRST], run[STEP])
    else:
        constant = run[FIRST]
        for row in range(len(bits)):
            bits[row] = constant


@inlined
def _restore_kinds(all_kinds: Bytes, block_start: int, start: int, kinds: Bytes) -> None:
    """In place of its start, a block of one kind has that kind's complement."""
    if block_start >= 0:
        fill(kinds, all_kinds[block_start + start :])
    else:
        for row in range(len(kinds)):
            kinds[row] = ~block_start


@kernel
def _restore(
    chosen: Ints, streams: _Streams, all_starts: Ints, start_ns: int, end_ns: int, runs: Runs
) -> None:
    size = runs.offsets[0] = 0
    for number in range(len(chosen)):
        run = chosen[number]
        starts, times = all_starts[run[_BLOCK]], runs.times[size : size + run[COUNT]]
        _restore_times(run, streams.longs[starts[_GAPS] + run[_GAPS_AT] :], times)
        first = 0 if times[0] >= start_ns else count_below(times, start_ns)
        end = len(times) if times[len(times) - 1] <= end_ns else count_below(times, end_ns + 1)
        if first < end:
            bits, kept = runs.bits[size : size + end], end - first
            _restore_values(run, streams, starts, bits)
            if first:
                fill(times[:kept], times[first:])
                fill(bits[:kept], bits[first:])
            if run[FORM] >> SCALE_SHIFT >= DECIMALS:
                unscale_decimals(bits[:kept], (run[FORM] >> SCALE_SHIFT) - DECIMALS)
            kinds = runs.kinds[size : size + kept]
            _restore_kinds(streams.kinds, starts[_KINDS], run[_KINDS_AT] + first, kinds)
            size += kept
        runs.offsets[number + 1] = size
