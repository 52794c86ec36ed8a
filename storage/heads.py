"""The head that is being filled, the one that is being sealed, and how large they may be."""

from collections.abc import Sequence
from typing import NamedTuple

from rackloop.core.clock import DAY, HOUR, SECOND, Clock
from rackloop.core.samples import Event, Samples
from rackloop.storage.head import MOST_SAMPLES, Head

_AGE_NS = HOUR
_RECORDS = 100_000  # with the age, this bounds the replay after a crash
_SAMPLES_A_SERIES = 64  # the least that a head holds, or a large fleet would make tiny runs
_BULK_SAMPLES, _IMPORT_SAMPLES, _IMPORT_PAUSE_NS = 1000, 1_000_000, 5 * SECOND


class Frozen(NamedTuple):
    head: Head
    seals: int  # the manifest's count when it was frozen
    ends: dict[int, int]  # for each journal, the first record that the head lacks
    finished: frozenset[int]  # the closed journals of which it lacks nothing


class Heads:
    _history: int  # samples in the active head that were over a day old
    _history_ns: int  # when the last of them came

    def __init__(self, least_slots: int, series_count: int, clock: Clock) -> None:
        self._least_slots = self._budget = min(least_slots, MOST_SAMPLES)
        self._clock = clock
        self.frozen: Frozen | None = None
        self._least_history = _IMPORT_SAMPLES
        self._start(series_count)

    @property
    def all(self) -> list[Head]:
        frozen = self.frozen
        return [frozen.head, self.active] if frozen else [self.active]

    def add(self, samples: Samples, events: Sequence[Event]) -> None:
        self.active.append(samples, events)
        self.records += 1
        if samples.size >= _BULK_SAMPLES and samples.times[0] < self._clock() - DAY:
            self._history += samples.size
            self._history_ns = self._clock()
        if self.active.slots_used >= self._budget:
            wanted = _SAMPLES_A_SERIES * self.active.live_series()
            self._budget = min(max(self._least_slots, wanted), self._most_slots)

    @property
    def due(self) -> bool:
        """Whether the active head should be sealed."""
        aged = self.records > 0 and abs(self._clock() - self.active.started_ns) >= _AGE_NS
        # Until the end of an import is sealed, its days cannot be rolled up.
        aged |= self._holds_import and self._history_has_paused
        is_full = self.active.slots_used >= self._budget or self.records >= _RECORDS
        return aged or is_full or self.is_urgent

    @property
    def _holds_import(self) -> bool:
        return self._history >= max(self._least_history, self.active.samples // 2)

    @property
    def _history_has_paused(self) -> bool:
        return self._clock() - self._history_ns >= _IMPORT_PAUSE_NS

    @property
    def has_room(self) -> bool:
        """Writers may go on until memory holds a head and a quarter."""
        return 4 * sum(head.slots_used for head in self.all) < 5 * self._budget

    def freeze(
        self, seals: int, ends: dict[int, int], finished: frozenset[int], series_count: int
    ) -> None:
        self.frozen = Frozen(self.active, seals, ends, finished)
        # What is left of an import that fills this head is worth a seal, however little it is.
        goes_on = self._holds_import and not self._history_has_paused
        self._least_history = _BULK_SAMPLES if goes_on else _IMPORT_SAMPLES
        self._start(series_count)

    def _start(self, series_count: int) -> None:
        # The budget stays within what is reserved, since a head grows by copying itself.
        self._most_slots = min(max(self._budget, _SAMPLES_A_SERIES * series_count), MOST_SAMPLES)
        self.active = Head(self._most_slots * 7 // 4, self._clock())
        self.records = 0
        self.is_urgent = False  # to be sealed, however little it has
        self._history = self._history_ns = 0
