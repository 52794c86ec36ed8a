"""When waiting writes go to the ingest thread, so that they share a commit and its sync."""

import asyncio
import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

PATIENCE_S = 0.002


class Gathering(Generic[T]):
    """Hands over one list at a time. For the event loop.

    Senders that were just answered mostly write again at once, so the next list waits for as many
    writes as the last one had. A lone sender therefore never waits.
    """

    def __init__(self, hand_over: Callable[[list[T]], None]) -> None:
        self._hand_over = hand_over
        self._items: list[T] = []
        self._writes = 0  # in those items
        self._writes_in_hand = 0
        self._awaited, self._until_s = 0, 0.0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, item: T) -> None:
        self._items.append(item)
        self.count_write()

    def count_write(self) -> None:
        """Call it for a write that has joined an earlier item."""
        self._writes += 1
        self._awaited -= 1
        self._consider()

    def answered(self, await_senders: bool) -> None:
        """The last list is done."""
        self._awaited = self._writes_in_hand if await_senders else 0
        self._writes_in_hand, self._until_s = 0, time.monotonic() + PATIENCE_S
        self._consider()

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if items := self._items:
            self._items, self._writes_in_hand, self._writes = [], self._writes, 0
            self._hand_over(items)

    def _consider(self) -> None:
        if self._writes_in_hand or not self._items:
            return
        if self._awaited <= 0 or time.monotonic() >= self._until_s:
            self.flush()
        elif not self._timer:
            self._timer = asyncio.get_running_loop().call_later(PATIENCE_S, self.flush)
