"""Samples together with the names of their series, as they travel between processes."""

from typing import NamedTuple

import msgspec
import numpy as np

from rackloop.core.errors import BadInput
from rackloop.core.samples import Samples
from rackloop.core.series import UINT


class _Message(msgspec.Struct, array_like=True):
    keys: list[bytes]
    series: memoryview
    times: memoryview
    bits: memoryview
    kinds: memoryview


class Batch(NamedTuple):
    """`samples.series` counts into `keys`, which `series_key` makes."""

    keys: list[bytes]
    samples: Samples

    def encode(self) -> bytes:
        columns = (np.ascontiguousarray(column).data for column in self.samples)
        return msgspec.msgpack.encode(_Message(self.keys, *columns))

    @classmethod
    def decode(cls, body: bytes) -> "Batch":
        try:
            message = msgspec.msgpack.decode(body, type=_Message)
            # Copied, because the columns lie unaligned in the body.
            samples = Samples(
                np.frombuffer(message.series, "<i4").copy(),
                np.frombuffer(message.times, "<i8").copy(),
                np.frombuffer(message.bits, "<i8").copy(),
                np.frombuffer(message.kinds, np.uint8).copy(),
            )
        except ValueError as error:
            raise BadInput(f"not a batch: {error}") from None
        if len({len(column) for column in samples}) > 1:
            raise BadInput("not a batch: its columns differ in length")
        if samples.size and (samples.series.min() < 0 or samples.series.max() >= len(message.keys)):
            raise BadInput("not a batch: a sample refers to a series that it does not name")
        if samples.size and samples.kinds.max() > UINT:
            raise BadInput("not a batch: a sample has an unknown type")
        return cls(message.keys, samples)
