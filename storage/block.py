"""A block: the runs of some series, compressed together. docs/formats.md has the layout."""

from typing import NamedTuple

import lz4.block
import msgspec
import numpy as np
from pcodec import ChunkConfig, DeltaSpec, ModeSpec, standalone

from rackloop.core.arrays import Bytes, Ids, Ints
from rackloop.core.jit import inlined, kernel
from rackloop.core.samples import Runs
from rackloop.core.series import FLOAT
from rackloop.core.words import PADDING, minus, padded, plus, product, shift_right
from rackloop.storage.envelope import unwrap, wrap
from rackloop.storage.pieces import Piece, allocate, cut_to_size
from rackloop.storage.residuals import (
    NOT_DECIMAL,
    add_predictions,
    choose_predictor,
    common_step,
    count_noise_bits,
    join_noise,
    scale_decimals,
    split_noise,
    subtract_predictions,
    unscale_decimals,
)

# Each run is described by these eight integers.
_SERIES_STEP, _COUNT, _FIRST_TIME, _INTERVAL, _FORM, _FIRST, _STEP, _CONSTANT = range(8)
_FIELDS = 8
_LONGEST_DESCRIPTION = 1 + 10 * _FIELDS

# In place of an interval: the run's gaps come next in the stream, or are the last ones there.
_OWN_GAPS, _SHARED_GAPS = -1, -2

# A form holds the number of noise bits, then the predictor, and at the top the scale.
_NOISE_BITS, _PREDICTOR_SHIFT, _SCALE_SHIFT = 0x3F, 6, 8
# Scales. The number of decimal places is added to the last.
_INTEGERS, _RAW_FLOATS, _DECIMALS = 0, 1, 2

_INTEGER_TYPES: dict[int, type[np.number]] = {2: np.int16, 4: np.int32, 8: np.int64}

_GAPS = ChunkConfig(delta_spec=DeltaSpec.no_op(), compression_level=6)
_RESIDUALS = ChunkConfig(
    mode_spec=ModeSpec.classic(), delta_spec=DeltaSpec.no_op(), compression_level=6
)
_FLOATS = ChunkConfig(compression_level=4)


class _Block(msgspec.Struct, array_like=True):
    runs: int
    descriptions: bytes
    kinds: bytes
    gaps: bytes
    width: int  # of a residual, in bytes
    residuals: bytes
    noise: memoryview
    floats: bytes


class _Streams(NamedTuple):
    gaps: Ints
    residuals: Ints
    floats: Ints
    noise: Bytes


def encode_block(series: Ids, runs: Runs) -> bytes:
    """No run may be empty."""
    size = len(runs.times)
    room = np.empty((4, size), np.int64)
    streams = _Streams(room[0], room[1], room[2], np.empty(8 * size + PADDING, np.uint8))
    descriptions = np.zeros((len(series), _FIELDS), np.int64)
    gaps, residuals, floats, noise, magnitude = _describe(
        series, runs, room[3], descriptions, streams
    )
    packed = np.empty(len(series) * _LONGEST_DESCRIPTION, np.uint8)
    width = 2 if magnitude < 2**15 else 4 if magnitude < 2**31 else 8
    block = _Block(
        len(series),
        packed[: _pack(descriptions, packed)].tobytes(),
        lz4.block.compress(runs.kinds),
        _compress(streams.gaps[:gaps], _GAPS),
        width,
        _compress(streams.residuals[:residuals].astype(_INTEGER_TYPES[width]), _RESIDUALS),
        streams.noise.data[: (noise + 7) // 8],
        _compress(streams.floats[:floats].view(np.float64), _FLOATS),
    )
    return wrap(block)


def decode_block(
    blob: bytes | None, name: str, wanted: Ids, rows: Ints, start_ns: int, end_ns: int
) -> Piece:
    """The samples in a time range of the `wanted` series, which are in the order of blocks."""
    block = unwrap(blob, _Block, name)
    descriptions, chosen = (
        np.empty((block.runs, _FIELDS), np.int64),
        np.empty((2, len(wanted)), np.int64),
    )
    _unpack(np.frombuffer(block.descriptions, np.uint8), descriptions)
    count, size, gaps, residuals, floats = _choose(
        descriptions, wanted, wanted.argsort(), rows, chosen
    )
    runs = allocate(np.full(count + 1, size))
    if count:
        streams = _Streams(
            _decompress(block.gaps, gaps, np.int64),
            _decompress(block.residuals, residuals, _INTEGER_TYPES[block.width]).astype(np.int64),
            _decompress(block.floats, floats, np.float64).view(np.int64),
            padded(block.noise),
        )
        kinds = np.frombuffer(lz4.block.decompress(block.kinds), np.uint8)
        _restore(descriptions, streams, kinds, chosen[0, :count], start_ns, end_ns, runs)
    return Piece(chosen[1, :count], cut_to_size(runs))


def _compress(numbers: np.ndarray, config: ChunkConfig) -> bytes:
    return standalone.simple_compress(numbers, config) if len(numbers) else b""


def _decompress(data: bytes, count: int, dtype: type[np.number]) -> np.ndarray:
    """Only the first `count` numbers."""
    numbers = np.empty(count, dtype)
    if count:
        standalone.simple_decompress_into(data, numbers)
    return numbers


@inlined
def _describe_times(times: Ints, gaps: Ints, size: int, last: int) -> int:
    """Write the run's gaps at `size`, after those at `last`. Returns its _INTERVAL."""
    own, earlier, later = gaps[size:], gaps[last:size], times[1:]
    interval = later[0] - times[0] if len(later) else 0
    uneven = unshared = 0
    for row in range(len(later)):
        own[row] = later[row] - times[row]
        uneven |= own[row] ^ interval
    if not uneven:
        return interval
    for row in range(min(len(later), len(earlier))):
        unshared |= own[row] ^ earlier[row]
    return _OWN_GAPS if unshared or len(later) > len(earlier) else _SHARED_GAPS


@inlined
def _describe_values(bits: Ints, is_float: bool, values: Ints, into: Ints, residuals: Ints) -> None:
    places = scale_decimals(bits, values) if is_float else NOT_DECIMAL
    source = bits if places == NOT_DECIMAL else values
    scale = _INTEGERS if places == NOT_DECIMAL else _DECIMALS + places
    first, step, predictor, noise_bits = source[0], common_step(source), 0, 0
    into[_FIRST], into[_STEP] = first, step
    if step and is_float and places == NOT_DECIMAL:
        scale, into[_FIRST], into[_STEP] = _RAW_FLOATS, 0, 0
    elif step:
        for row in range(len(values)):
            values[row] = minus(source[row], first)
        for row in range(len(values) if step > 1 else 0):
            values[row] //= step
        predictor, into[_CONSTANT] = choose_predictor(values)
        subtract_predictions(values, predictor, into[_CONSTANT], residuals)
        noise_bits = count_noise_bits(residuals[: len(values) - 1])
    into[_FORM] = scale << _SCALE_SHIFT | predictor << _PREDICTOR_SHIFT | noise_bits


@kernel
def _describe(
    series: Ids, runs: Runs, scratch: Ints, descriptions: Ints, streams: _Streams
) -> tuple[int, int, int, int, int]:
    """Returns the length of each stream (bits for the noise), and a bound on the residuals."""
    gaps = last_gaps = residuals = floats = noise = 0
    for run in range(len(series)):
        start, end = runs.offsets[run], runs.offsets[run + 1]
        description, bits = descriptions[run], runs.bits[start:end]
        description[_SERIES_STEP] = series[run] - (series[run - 1] if run else 0)
        description[_COUNT], description[_FIRST_TIME] = end - start, runs.times[start]
        description[_INTERVAL] = _describe_times(
            runs.times[start:end], streams.gaps, gaps, last_gaps
        )
        if description[_INTERVAL] == _OWN_GAPS:
            last_gaps, gaps = gaps, gaps + len(bits) - 1
        is_float, values = runs.kinds[start] == FLOAT, scratch[: len(bits)]
        _describe_values(bits, is_float, values, description, streams.residuals[residuals:])
        if description[_FORM] >> _SCALE_SHIFT == _RAW_FLOATS:
            raw = streams.floats[floats:]
            for row in range(len(bits)):
                raw[row] = bits[row]
            floats += len(bits)
        elif description[_STEP]:
            own = streams.residuals[residuals : residuals + len(bits) - 1]
            noise_bits = description[_FORM] & _NOISE_BITS
            if noise_bits:
                split_noise(own, noise_bits, streams.noise, noise)
            residuals, noise = residuals + len(own), noise + len(own) * noise_bits
    magnitude = 0
    for row in range(residuals):
        magnitude |= streams.residuals[row] ^ (streams.residuals[row] >> 63)
    return gaps, residuals, floats, noise, magnitude


@kernel
def _choose(
    descriptions: Ints, wanted: Ids, by_id: Ints, rows: Ints, chosen: Ints
) -> tuple[int, int, int, int, int]:
    """Note each wanted run and its row in `chosen`.

    Returns their number, their samples, and how much of each stream is needed to reach the last.
    """
    series = count = size = gaps = residuals = floats = 0
    needed = gaps, residuals, floats
    for run in range(len(descriptions)):
        description, length = descriptions[run], descriptions[run, _COUNT]
        series += description[_SERIES_STEP]
        gaps += length - 1 if description[_INTERVAL] == _OWN_GAPS else 0
        floats += length if description[_FORM] >> _SCALE_SHIFT == _RAW_FLOATS else 0
        residuals += length - 1 if description[_STEP] else 0
        low, high = 0, len(wanted)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if wanted[by_id[middle]] < series else (low, middle)
        if low < len(wanted) and wanted[by_id[low]] == series:
            chosen[0, count], chosen[1, count] = run, rows[by_id[low]]
            count, size, needed = count + 1, size + length, (gaps, residuals, floats)
    return count, size, needed[0], needed[1], needed[2]


@inlined
def _restore_times(description: Ints, gaps: Ints, times: Ints) -> None:
    time, interval = description[_FIRST_TIME], description[_INTERVAL]
    if interval >= 0:
        for row in range(len(times)):
            times[row] = time + row * interval
        return
    times[0], later = time, times[1:]
    for row in range(len(later)):
        time += gaps[row]
        later[row] = time


@inlined
def _restore_values(description: Ints, residuals: Ints, floats: Ints, bits: Ints) -> None:
    scale, predictor = (
        description[_FORM] >> _SCALE_SHIFT,
        description[_FORM] >> _PREDICTOR_SHIFT & 3,
    )
    first, step = description[_FIRST], description[_STEP]
    if scale == _RAW_FLOATS:
        for row in range(len(bits)):
            bits[row] = floats[row]
    elif step:
        add_predictions(residuals, predictor, description[_CONSTANT], first, step, bits)
    else:
        for row in range(len(bits)):
            bits[row] = first
    if scale >= _DECIMALS:
        unscale_decimals(bits, scale - _DECIMALS)


@inlined
def _keep_range(runs: Runs, size: int, kinds: Bytes, start_ns: int, end_ns: int) -> int:
    """Finish the run that was restored at `size`. Returns how many samples are in the range."""
    times, bits, own_kinds = runs.times[size:], runs.bits[size:], runs.kinds[size:]
    first, end = 0, len(kinds)
    while end and times[end - 1] > end_ns:
        end -= 1
    while first < end and times[first] < start_ns:
        first += 1
    for row in range(end - first if first else 0):
        times[row], bits[row] = times[first + row], bits[first + row]
    kept = kinds[first:end]
    for row in range(len(kept)):
        own_kinds[row] = kept[row]
    return len(kept)


@kernel
def _restore(
    descriptions: Ints, streams: _Streams, kinds: Bytes, chosen: Ints,
    start_ns: int, end_ns: int, runs: Runs,
) -> None:  # fmt: skip
    gaps = last_gaps = residuals = floats = noise = start = done = runs.offsets[0] = 0
    for run in range(chosen[-1] + 1):
        description, count = descriptions[run], descriptions[run, _COUNT]
        if description[_INTERVAL] == _OWN_GAPS:
            last_gaps, gaps = gaps, gaps + count - 1
        noise_bits = description[_FORM] & _NOISE_BITS
        if run == chosen[done]:
            if noise_bits:
                own = streams.residuals[residuals : residuals + count - 1]
                join_noise(own, noise_bits, streams.noise, noise)
            size = runs.offsets[done]
            _restore_times(description, streams.gaps[last_gaps:], runs.times[size : size + count])
            bits = runs.bits[size : size + count]
            _restore_values(
                description, streams.residuals[residuals:], streams.floats[floats:], bits
            )
            done += 1
            kept = _keep_range(runs, size, kinds[start : start + count], start_ns, end_ns)
            runs.offsets[done] = size + kept
        if description[_FORM] >> _SCALE_SHIFT == _RAW_FLOATS:
            floats += count
        elif description[_STEP]:
            residuals, noise = residuals + count - 1, noise + (count - 1) * noise_bits
        start += count


@kernel
def _pack(descriptions: Ints, packed: Bytes) -> int:
    """For each run, a byte that marks the fields which differ from the last run's, and by what."""
    size = 0
    for run in range(len(descriptions)):
        marks, size = size, size + 1
        packed[marks] = 0
        for field in range(_FIELDS):
            change = minus(descriptions[run, field], descriptions[run - 1, field] if run else 0)
            packed[marks] |= (change != 0) << field
            zigzag = product(change, 2) ^ (change >> 63)
            while zigzag:
                rest = shift_right(zigzag, 7)
                packed[size] = zigzag & 0x7F | (rest != 0) << 7
                zigzag, size = rest, size + 1
    return size


@kernel
def _unpack(packed: Bytes, descriptions: Ints) -> None:
    position = 0
    for run in range(len(descriptions)):
        marks, position = packed[position], position + 1
        for field in range(_FIELDS):
            zigzag, shift, more = 0, 0, marks >> field & 1
            while more:
                zigzag |= np.int64(packed[position] & 0x7F) << shift  # type: ignore[assignment]
                more, shift, position = packed[position] >> 7, shift + 7, position + 1
            change = shift_right(zigzag, 1) ^ -(zigzag & 1)
            descriptions[run, field] = plus(descriptions[run - 1, field] if run else 0, change)
