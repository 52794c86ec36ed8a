"""What queries need from a store."""

from collections.abc import Sequence
from typing import Protocol

from rackloop.core.arrays import Ids, Mask
from rackloop.core.labels import LabelTable, Matcher
from rackloop.core.samples import Runs


class SeriesIndex(Protocol):
    def select(self, matchers: Sequence[Matcher]) -> Ids:
        """The series that satisfy every matcher, in rising order; all of them for none."""

    def labels(self, series: Ids) -> LabelTable: ...

    def label_names(self, series: Ids | None = None) -> list[str]:
        """Sorted names that these series use, or that any does."""

    def label_values(self, label: str, series: Ids | None = None) -> list[str]:
        """Sorted values that these series have for `label`, or that any has."""


class Reader(Protocol):
    """Safe to call from any thread. Time ranges include both ends and may exceed int64."""

    @property
    def catalogue(self) -> SeriesIndex: ...

    def read(self, series: Ids, start_ns: int, end_ns: int, max_samples: int = ...) -> Runs:
        """One run for each of `series`, which are distinct, in their order.

        Raises BadInput rather than hold more than `max_samples`, Damaged for a bad block,
        and Unavailable if the backend cannot be reached.
        """

    def active(self, series: Ids, start_ns: int, end_ns: int) -> Mask:
        """Which series have samples in or near the range, found without reading any."""
