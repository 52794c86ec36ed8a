"""The events of many groups of series, in bounded memory and few passes over the store.

A read decodes all events in its time, so one for each group would take time by the square.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rackloop.core.arrays import Ids, Ints
from rackloop.core.samples import Event
from rackloop.storage.events import in_chunks
from rackloop.storage.store import Store

_READ_BYTES = 256 << 20
_EVENT_BYTES = 400  # beside its text, while a read sorts it


class EventGroups:
    def __init__(self, store: Store, groups: Sequence[Ids], start_ns: int, end_ns: int) -> None:
        self._store, self._groups, self._span = store, groups, (start_ns, end_ns)
        every = np.concatenate([np.zeros(0, np.int32), *groups])
        order = np.argsort(every)
        self._series = every[order]
        self._numbers = np.repeat(np.arange(len(groups)), list(map(len, groups)))[order]
        self._sizes = store.fold_events(every, start_ns, end_ns, self._weigh)

    def __bool__(self) -> bool:
        return any(self._sizes)

    def __iter__(self) -> Iterator[list[Event]]:
        """For each group, its events by series and time."""
        ahead: dict[int, list[Event]] = {}
        for number, size in enumerate(self._sizes):
            if size and number not in ahead:
                ahead = self._read_from(number)
            yield ahead.pop(number, [])

    def _read_from(self, first: int) -> dict[int, list[Event]]:
        found: dict[int, list[Event]] = {}
        room = _READ_BYTES
        for number, size in enumerate(self._sizes[first:], first):
            if found and size > room:
                break
            if size:
                found[number], room = [], room - size
        series = np.concatenate([self._groups[number] for number in found])
        events = self._store.events(series, *self._span)
        for number, event in zip(self._groups_of(events).tolist(), events, strict=True):
            found[number].append(event)
        return found

    def _weigh(self, events: Iterable[Event]) -> list[int]:
        sizes = np.zeros(len(self._groups), np.int64)
        for chunk in in_chunks(events):
            np.add.at(sizes, self._groups_of(chunk), [len(e.text) + _EVENT_BYTES for e in chunk])
        return sizes.tolist()

    def _groups_of(self, events: Sequence[Event]) -> Ints:
        return self._numbers[
            self._series.searchsorted(np.array([e.series for e in events], np.int32))
        ]
