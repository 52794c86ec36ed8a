"""What queries need from a store."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from rackloop.core.arrays import Ids, Mask
from rackloop.core.labels import LabelTable, Matcher
from rackloop.core.samples import Runs
from rackloop.storage.days import Day
from rackloop.storage.pieces import Piece
from rackloop.storage.summaries import Field


class SeriesIndex(Protocol):
    def matching(self, series: Ids, matchers: Sequence[Matcher]) -> Mask: ...

    def labels(self, series: Ids) -> LabelTable: ...

    def label_names(self, series: Ids | None = None) -> list[str]:
        """Sorted names that these series use, or that any does."""

    def label_values(self, label: str, series: Ids | None = None) -> list[str]:
        """Sorted values that these series have for `label`, or that any has."""


class Reader(Protocol):
    """Safe to call from any thread. Time ranges include both ends and may exceed int64."""

    @property
    def catalogue(self) -> SeriesIndex: ...

    def select(
        self,
        matchers: Sequence[Matcher],
        start_ns: int,
        end_ns: int,
        check: Callable[[], None] | None = None,
    ) -> Ids:
        """The series that satisfy every matcher, in rising order; all of them for none.

        It may leave out those that have nothing in the range. `check` may raise to stop it.
        """

    def read(self, series: Ids, start_ns: int, end_ns: int, max_samples: int = ...) -> Runs:
        """One run for each of `series`, which are distinct, in their order.

        Raises BadInput rather than hold more than `max_samples`, Damaged for a bad block,
        and Unavailable if the backend cannot be reached.
        """

    def days(self, start_ns: int, end_ns: int, series: Ids | None = None) -> list[Day]:
        """Those in the range that have parts or rollups, in order.

        They have no remnants if the samples of all of `series` are exempt from expiry.
        """

    def resolutions(self) -> Mapping[int, int]:
        """By their numbers, those of all days whose samples have expired."""

    def summaries(
        self,
        series: Ids,
        start_ns: int,
        end_ns: int,
        width_ns: int,
        fields: Sequence[Field],
        max_samples: int,
    ) -> list[Piece]:
        """For `Summaries.of`, the buckets that end in the range, which ends with one or a day."""

    def active(self, series: Ids, start_ns: int, end_ns: int) -> Mask:
        """Which series have samples in or near the range, found without reading any."""
