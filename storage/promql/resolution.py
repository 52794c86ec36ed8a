"""Choosing, day by day, between samples and rollups; and fitting windows to what is left."""

import itertools
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from rackloop.core.arrays import Ints
from rackloop.core.clock import DAY, EARLIEST, LATEST
from rackloop.core.timetext import format_duration, format_time
from rackloop.storage.days import Day
from rackloop.storage.summaries import ALL_FIELDS, WIDTHS_NS, Field

_LEAST_GAIN = 1.5  # a rollup is read only if that takes so many times fewer values


class Stretch(NamedTuple):
    start_ns: int
    end_ns: int
    width_ns: int  # of the rollups to read; 0 for samples

    def in_days(self, days: int) -> list["Stretch"]:
        """Cut at a midnight after each so many days."""
        midnights = range((self.start_ns // DAY + days) * DAY, self.end_ns + 1, days * DAY)
        spans = itertools.pairwise([self.start_ns, *midnights, self.end_ns + 1])
        return [Stretch(start_ns, next_ns - 1, self.width_ns) for start_ns, next_ns in spans]


def plan(
    days: Sequence[Day], first_ns: int, last_ns: int, edges: Ints, fields: Sequence[Field]
) -> list[Stretch]:
    """Stretches that cover the time, with no bucket that has one of the `edges` inside it."""
    first_ns, last_ns = max(first_ns, EARLIEST), min(last_ns, LATEST)
    crossed = {width: set((edges[edges % width != 0] // DAY).tolist()) for width in WIDTHS_NS}
    widths_from = {first_ns: 0}  # by rising times, each in force until the next
    share = _LEAST_GAIN * len(fields) / len(ALL_FIELDS)
    for day in days:
        width_ns, samples = day.resolution_ns if day.remnants else 0, day.samples
        for width in WIDTHS_NS:
            rollup = day.current.get(width)
            pays = day.remnants or (rollup and share * rollup.samples <= samples)
            if pays and width > width_ns and day.number not in crossed[width]:
                width_ns = width
        start_ns = day.number * DAY
        widths_from[max(start_ns, first_ns)], widths_from[start_ns + DAY] = width_ns, 0
    changes = [next(same) for _, same in itertools.groupby(widths_from.items(), itemgetter(1))]
    changes = [(start_ns, width_ns) for start_ns, width_ns in changes if start_ns <= last_ns]
    return [
        Stretch(start_ns, next_ns - 1, width_ns)
        for (start_ns, width_ns), (next_ns, _) in itertools.pairwise([*changes, (last_ns + 1, 0)])
    ]


def coarsen(starts: Ints, ends: Ints, expired: Sequence[Day], buckets: int) -> tuple[Ints, Ints]:
    """Move edges in expired days back to a bucket's end, leaving at least so many in a window."""
    numbers = np.array([day.number for day in expired])
    widths = np.array([day.resolution_ns for day in expired])

    def width_at(times: Ints) -> Ints:
        place = numbers.searchsorted(times // DAY).clip(max=len(numbers) - 1)
        return np.where(numbers[place] == times // DAY, widths[place], 1)

    asked, ends = ends, ends - ends % width_at(ends)
    # An end that moved back to midnight has left its day.
    widths_ns = np.maximum(width_at(asked - 1), width_at(ends - 1))
    starts = np.minimum(starts, ends - buckets * widths_ns)
    starts -= starts % width_at(starts)
    return np.minimum.accumulate(starts[::-1])[::-1].copy(), ends


def expiry_warning(expired: Sequence[Day], thinned: bool) -> str:
    until = format_time(expired[-1].end_ns + 1)
    widths = sorted({day.resolution_ns for day in expired})
    resolution = " and ".join(map(format_duration, widths))
    basis = "the last sample of each bucket of its rollups" if thinned else "rollups"
    return (
        f"raw samples before {until} have expired; "
        f"that time is answered from {basis}, at a resolution of {resolution}"
    )
