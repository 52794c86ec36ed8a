"""Samples together with the names of their series, as they travel between processes."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from rackloop.core.arrays import Mask
from rackloop.core.errors import BadInput
from rackloop.core.limits import LINE_BYTES, TEXTS
from rackloop.core.samples import Event, Samples
from rackloop.core.series import UINT

_SLICE_SAMPLES = 1 << 19
_SLICE_EVENTS = 1 << 13


class _Message(msgspec.Struct, array_like=True):
    keys: list[bytes]
    series: memoryview
    times: memoryview
    bits: memoryview
    kinds: memoryview
    events: list[Event]


class Batch(NamedTuple):
    """The `series` of samples and events count into `keys`, which `series_key` makes."""

    keys: list[bytes]
    samples: Samples
    events: Sequence[Event] = ()

    def encode(self) -> bytes:
        series, times, bits, kinds = (np.ascontiguousarray(column).data for column in self.samples)
        message = _Message(self.keys, series, times, bits, kinds, list(self.events))
        return msgspec.msgpack.encode(message)

    def slices(self) -> Iterator["Batch"]:
        """In order, and each so small that other writers hardly wait while an agent takes it."""
        for first in range(0, self.samples.size, _SLICE_SAMPLES):
            yield self._with(self.samples.take(slice(first, first + _SLICE_SAMPLES)), [])
        for first in range(0, len(self.events), _SLICE_EVENTS):
            yield self._with(Samples.empty(), self.events[first : first + _SLICE_EVENTS])

    def bodies(self, most_bytes: int) -> Iterator[bytes]:
        """Encoded in parts that are no larger, nor too full, earlier times first."""
        body = self.encode()
        fits = len(body) <= most_bytes and len(self.keys) + len(self.events) <= TEXTS
        if fits or self.samples.size + len(self.events) < 2:
            yield body
            return
        del body
        times = np.append(
            self.samples.times, np.array([each.time_ns for each in self.events], np.int64)
        )
        # Between two times if possible, so that a crash leaves no step half written.
        first, last = int(times.min()), int(times.max())
        early = (
            times <= (first + last) // 2
            if first < last
            else np.arange(len(times)) < len(times) // 2
        )
        for half in (early, ~early):
            yield from self._take(half).bodies(most_bytes)

    def _take(self, rows: Mask) -> "Batch":
        """`rows` covers the samples and then the events."""
        samples = self.samples.take(rows[: self.samples.size])
        return self._with(samples, list(itertools.compress(self.events, rows[self.samples.size :])))

    def _with(self, samples: Samples, events: Sequence[Event]) -> "Batch":
        """Some of the contents, without the keys that they do not use."""
        used = np.zeros(len(self.keys), np.bool_)
        used[samples.series] = used[[event.series for event in events]] = True
        kept, numbers = np.flatnonzero(used), np.empty(len(used), np.int32)
        numbers[kept] = np.arange(len(kept))
        return Batch(
            [self.keys[each] for each in kept.tolist()],
            samples._replace(series=numbers[samples.series]),
            [event._replace(series=int(numbers[event.series])) for event in events],
        )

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
        for series, time_ns, text in message.events:
            if not (0 <= series < len(message.keys) and -(2**63) <= time_ns < 2**63):
                raise BadInput("not a batch: an event's series or time is out of range")
            if len(text) > LINE_BYTES:
                raise BadInput(f"a text is longer than the limit of {LINE_BYTES} characters")
        return cls(message.keys, samples, message.events)
