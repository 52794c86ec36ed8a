"""The records of a journal: samples and events, in the order of their arrival.

A sample is a tag byte and then only what cannot be guessed from the sample before it. That is
several times quicker than LZ4 on the columns.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from rackloop.core.arrays import Bytes
from rackloop.core.jit import inlined, kernel
from rackloop.core.samples import Event, Samples
from rackloop.core.series import FLOAT
from rackloop.core.words import (
    PADDING,
    leading_zeros,
    load_word,
    padded,
    shift_right,
    store_word,
    trailing_zeros,
)
from rackloop.storage.envelope import unwrap
from rackloop.storage.events import in_chunks

WRAPAROUND = False

_RECORD_SAMPLES = 1 << 17
_LONGEST_SAMPLE = 1 + 4 + 8 + 8

# A tag holds the length of the value, the kind, and whether a series and a time come before it.
_LENGTH, _KIND_SHIFT, _HAS_SERIES, _HAS_TIME = 0x0F, 4, 0x40, 0x80


class Record(msgspec.Struct, array_like=True):
    stamp: int = 0  # the writer's hybrid clock
    series_count: int = 0  # how many ordinary series the writer knew
    size: int = 0
    packed: memoryview = memoryview(b"")
    events: list[Event] = []
    job_series_count: int = 0

    def samples(self) -> Samples:
        samples = Samples.empty(self.size)
        _unpack(padded(self.packed), samples)
        return samples


def make_records(
    samples: Samples, events: Sequence[Event], stamp: int, extent: tuple[int, int]
) -> list[Record]:
    records, (ordinary, of_jobs) = [], extent
    for start in range(0, samples.size, _RECORD_SAMPLES):
        some = samples.take(slice(start, start + _RECORD_SAMPLES))
        packed = np.empty(some.size * _LONGEST_SAMPLE + PADDING, np.uint8)
        used = packed.data[: _pack(some, packed)]
        records.append(Record(stamp, ordinary, some.size, used, [], of_jobs))
    for chunk in in_chunks(events):
        records.append(Record(stamp, ordinary, events=chunk, job_series_count=of_jobs))
    return records


def read_record(blob: bytes, name: str) -> Record:
    return unwrap(blob, Record, name)


@inlined
def _spare_bits(length: int) -> int:
    return (64 - 8 * length) & 63


@kernel
def _pack(samples: Samples, packed: Bytes) -> int:
    """Senders repeat their order, so a series is mostly the last one plus one."""
    size = series = time = 0
    for row in range(len(samples.times)):
        tag, start, size = np.int64(samples.kinds[row]) << _KIND_SHIFT, size, size + 1
        if samples.series[row] != series + 1:
            store_word(packed, size, samples.series[row])
            tag, size = tag | _HAS_SERIES, size + 4
        if samples.times[row] != time:
            store_word(packed, size, samples.times[row])
            tag, size = tag | _HAS_TIME, size + 8
        series, time, bits = samples.series[row], samples.times[row], samples.bits[row]
        # An integer's zero bytes are at its top, a float's at its bottom.
        is_float = samples.kinds[row] == FLOAT
        length = 8 - (trailing_zeros(bits) if is_float else leading_zeros(bits)) // 8
        store_word(packed, size, shift_right(bits, _spare_bits(length) * is_float))
        packed[start], size = tag | length, size + length
    return size


@kernel
def _unpack(packed: Bytes, samples: Samples) -> None:
    position = series = time = 0
    for row in range(len(samples.times)):
        tag, position, series = packed[position], position + 1, series + 1
        if tag & _HAS_SERIES:
            series, position = load_word(packed, position) & 0xFFFFFFFF, position + 4
        if tag & _HAS_TIME:
            time, position = load_word(packed, position), position + 8
        kind, length = tag >> _KIND_SHIFT & 3, tag & _LENGTH
        bits = load_word(packed, position) << _spare_bits(length) if length else 0
        samples.series[row], samples.times[row], samples.kinds[row] = series, time, kind
        samples.bits[row] = bits if kind == FLOAT else shift_right(bits, _spare_bits(length))
        position += length
