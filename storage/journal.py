"""The records of a journal: samples and events, in the order of their arrival."""

from collections.abc import Sequence

import lz4.block
import msgspec
import numpy as np

from rackloop.core.samples import Event, Samples
from rackloop.storage.envelope import unwrap, wrap
from rackloop.storage.events import in_chunks

_RECORD_SAMPLES = 1 << 17


class _Record(msgspec.Struct, array_like=True):
    """The columns are LZ4 blocks."""

    series_steps: bytes
    times: bytes
    bits: bytes
    kinds: bytes
    events: list[Event]


def encode_records(samples: Samples, events: Sequence[Event]) -> list[bytes]:
    starts = range(0, samples.size, _RECORD_SAMPLES)
    return [
        *(_encode(samples.take(slice(start, start + _RECORD_SAMPLES)), []) for start in starts),
        *(_encode(Samples.empty(), chunk) for chunk in in_chunks(events)),
    ]


def _encode(samples: Samples, events: list[Event]) -> bytes:
    # Senders repeat their order, so ids mostly rise by one.
    steps = samples.series.copy()
    steps[1:] -= samples.series[:-1]
    series_steps, times, bits, kinds = map(lz4.block.compress, (steps, *samples[1:]))
    return wrap(_Record(series_steps, times, bits, kinds, events))


def decode_record(blob: bytes, name: str) -> tuple[Samples, list[Event]]:
    record = unwrap(blob, _Record, name)

    def column(data: bytes) -> bytearray:
        return lz4.block.decompress(data, return_bytearray=True)  # type: ignore[no-any-return]

    samples = Samples(
        np.frombuffer(column(record.series_steps), "<i4").cumsum(dtype=np.int32),
        np.frombuffer(column(record.times), "<i8"),
        np.frombuffer(column(record.bits), "<i8"),
        np.frombuffer(column(record.kinds), np.uint8),
    )
    return samples, record.events
