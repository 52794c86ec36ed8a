"""What the predictive policy learns: how slowly water and parts follow, and how hot jobs run."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from rackloop.controllers.cooling.lessons import JOB_FIGURES, LAGS
from rackloop.core.arrays import Floats, Ints

_MOST_ABSENT = 100_000
_MOST_KINDS = 100_000  # whose lessons fit in a document
_LAGS_S = np.geomspace(5, 640, LAGS)[:, None]
_LAG_MEMORY_S = 12 * 3600
_GUESS_WEIGHT = 0.02  # in squared degrees: one clear step of the set point outweighs it
_CAUTION = 0.3  # standard deviations
_KIND_WEIGHT = 0.1  # of a lesson, once a kind has had ten


class Memory:
    """Some numbers for each key. They begin as NaN, and wait for a key that goes missing."""

    def __init__(self, numbers: int) -> None:
        self._keys: list[str] = []
        self._values = np.empty((numbers, 0))
        self._absent: dict[str, Floats] = {}

    def of(self, keys: Sequence[str]) -> Floats:
        """A column a key, to be changed in place."""
        if (keys := list(keys)) == self._keys:
            return self._values
        columns = {key: column for column, key in enumerate(self._keys)}
        source = np.array([columns.pop(key, -1) for key in keys], np.int64)
        values = np.full((len(self._values), len(keys)), np.nan)
        values[:, source >= 0] = self._values[:, source[source >= 0]]
        for column in np.flatnonzero(source < 0):
            values[:, column] = self._absent.pop(keys[column], np.nan)
        self._absent |= {key: self._values[:, column].copy() for key, column in columns.items()}
        for key in list(islice(self._absent, max(len(self._absent) - _MOST_ABSENT, 0))):
            del self._absent[key]
        self._keys, self._values = keys, values
        return values

    def known(self, rows: slice) -> tuple[list[str], Floats]:
        """All keys, also the missing ones, and those of their numbers."""
        absent = np.array([*self._absent.values()]).reshape(-1, len(self._values)).T
        return [*self._keys, *self._absent], np.hstack([self._values[rows], absent[rows]])

    def restore(self, keys: Sequence[str], rows: slice, values: Floats) -> None:
        self.of(keys)[rows] = values


class Lag:
    """For each rack, the time constant with which one temperature follows another.

    Models with a range of time constants run side by side, and the one that has best foreseen
    the changes is believed.
    """

    def __init__(self, guess_s: float) -> None:
        self._doubt = _GUESS_WEIGHT * np.log(_LAGS_S / guess_s) ** 2
        self._memory = Memory(2 * len(_LAGS_S))

    def errors(self) -> tuple[list[str], Floats]:
        return self._memory.known(slice(LAGS, None))

    def restore(self, racks: Sequence[str], errors: Floats) -> None:
        self._memory.restore(racks, slice(LAGS, None), errors)

    def pause(self, seconds: float) -> None:
        """Pumps and valves may have changed while nobody looked."""
        racks, errors = self.errors()
        self.restore(racks, errors * np.exp(-seconds / _LAG_MEMORY_S))

    def follow(
        self, racks: Sequence[str], before: Floats, leader: Floats, change: Floats, seconds: float
    ) -> tuple[Floats, Floats]:
        """The time constant, and where the follower should now be.

        In `seconds` the leader has gone evenly from `before` to `leader`, and the follower has
        moved by `change`, which may be NaN.
        """
        level, error = np.split(self._memory.of(racks), 2)
        lags = max(seconds, 1e-3) / _LAGS_S
        followed = -np.expm1(-lags)
        foreseen = (before - level) * followed + (leader - before) * (1 - followed / lags)
        level[:] = np.where(np.isnan(level), leader, level + foreseen)
        miss = np.nan_to_num(np.log1p((change - foreseen) ** 2))  # an outlier counts for little
        error[:] = np.nan_to_num(error) * np.exp(-seconds / _LAG_MEMORY_S) + miss
        best = np.argmin(error + self._doubt, axis=0)
        return _LAGS_S[best, 0], level[best, np.arange(len(best))]


class JobHeat:
    """For each kind of job, the share of their highest rise to which it heats parts."""

    def __init__(self) -> None:
        self.kinds = np.zeros(0, np.int64)  # sorted
        self.table = np.zeros((JOB_FIGURES, 0))  # mean share, mean square, lessons, the last's time

    def share(self, kinds: Ints) -> Floats:
        """On the high side of what was seen. A new kind is taken to be the hottest."""
        row = np.searchsorted(self.kinds, kinds)
        known = row < len(self.kinds)
        known[known] = self.kinds[row[known]] == kinds[known]
        share = np.ones(len(kinds))
        mean, square = self.table[:2, row[known]]
        share[known] = np.minimum(mean + _CAUTION * np.sqrt(np.abs(square - mean**2)), 1)
        return share

    def learn(self, kinds: Ints, shares: Floats, now_s: float) -> None:
        seen, of_part = np.unique(kinds, return_inverse=True)
        united = np.union1d(self.kinds, seen)
        table = np.zeros((JOB_FIGURES, len(united)))
        table[:, np.searchsorted(united, self.kinds)] = self.table
        mean, square, lessons, last = table
        row = np.searchsorted(united, seen)
        lessons[row] += 1
        last[row] = now_s
        weight = np.maximum(1 / lessons[row], _KIND_WEIGHT)
        for moment, values in ((mean, shares), (square, shares**2)):
            latest = np.bincount(of_part, values) / np.bincount(of_part)
            moment[row] += weight * (latest - moment[row])
        kept = np.sort(np.argsort(last)[-_MOST_KINDS:])
        self.kinds, self.table = united[kept], table[:, kept]
