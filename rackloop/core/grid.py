"""Values of many series at evenly spaced times: what a query gives and an operator returns."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from rackloop.core.arrays import Floats, Ints, Mask
from rackloop.core.clock import MINUTE
from rackloop.core.labels import LabelTable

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


@dataclass(frozen=True)
class Grid:
    """One row a series, one column a step. A value means nothing where `present` is false."""

    labels: LabelTable
    steps: Steps
    values: Floats
    present: Mask


class Querier(Protocol):
    """Evaluates PromQL: the engine inside an agent, or a client of one."""

    def grid(self, expression: str, steps: Steps, lookback_ns: int = LOOKBACK_NS) -> Grid:
        """A scalar comes back as one row without labels."""
