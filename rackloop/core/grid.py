"""Values of many series at evenly spaced times: what a query gives and an operator returns."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import msgspec
import numpy as np

from rackloop.core.arrays import Floats, Ints, Mask
from rackloop.core.clock import MINUTE
from rackloop.core.errors import BadInput
from rackloop.core.labels import Column, LabelTable

LOOKBACK_NS = 5 * MINUTE


class Steps(NamedTuple):
    start_ns: int
    step_ns: int
    size: int

    @classmethod
    def at(cls, time_ns: int) -> "Steps":
        return cls(time_ns, 1, 1)

    @classmethod
    def between(cls, start_ns: int, end_ns: int, step_ns: int) -> "Steps":
        """From `start_ns` up to and including `end_ns`."""
        return cls(start_ns, step_ns, max(0, (end_ns - start_ns) // step_ns + 1))

    @property
    def end_ns(self) -> int:
        """The time of the last step."""
        return self.start_ns + (self.size - 1) * self.step_ns

    def times(self) -> Ints:
        return self.start_ns + self.step_ns * np.arange(self.size, dtype=np.int64)


class _Message(msgspec.Struct, array_like=True):
    rows: int
    labels: dict[str, tuple[memoryview, list[str]]]
    steps: Steps
    values: memoryview
    present: memoryview


@dataclass(frozen=True)
class Grid:
    """One row a series, one column a step. A value means nothing where `present` is false."""

    labels: LabelTable
    steps: Steps
    values: Floats
    present: Mask

    def encode(self) -> bytes:
        labels = {}
        for label, (codes, values) in self.labels.columns.items():
            # A column may share its values with the whole catalogue; only those in use travel.
            used = np.union1d(codes, [0])
            codes = np.searchsorted(used, codes).astype("<i4")
            labels[label] = (codes.data, [values[code] for code in used.tolist()])
        return msgspec.msgpack.encode(
            _Message(
                int(self.labels.size),
                labels,
                Steps(*map(int, self.steps)),
                np.ascontiguousarray(self.values, "<f8").ravel().data,
                np.packbits(self.present).data,
            )
        )

    @classmethod
    def decode(cls, body: bytes) -> "Grid":
        try:
            message = msgspec.msgpack.decode(body, type=_Message)
            shape = (message.rows, message.steps.size)
            # Copied, because the columns lie unaligned in the body.
            columns = {
                label: Column(np.frombuffer(codes, "<i4").reshape(message.rows).copy(), values)
                for label, (codes, values) in message.labels.items()
            }
            values = np.frombuffer(message.values, "<f8").reshape(shape).copy()
            bits = np.unpackbits(np.frombuffer(message.present, np.uint8))
            present = bits[: values.size].reshape(shape).view(np.bool_)
        except ValueError as error:
            raise BadInput(f"not a grid: {error}") from None
        return cls(LabelTable(message.rows, columns), message.steps, values, present)


class Querier(Protocol):
    """Evaluates PromQL: the engine inside an agent, or a client of one."""

    def grid(self, expression: str, steps: Steps, lookback_ns: int = LOOKBACK_NS) -> Grid:
        """A scalar comes back as one row without labels."""
