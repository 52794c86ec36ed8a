"""Text that a series holds, kept only when it changes."""

from collections.abc import Iterable, Iterator

from rackloop.core.clock import DAY
from rackloop.core.samples import Event

_CHUNK_CHARACTERS = 1 << 18
_SPARE_SERIES = 10_000


class Repeats:
    """Knows each series' latest text, so that a repeat of it need not be stored."""

    def __init__(self) -> None:
        self._latest: dict[int, tuple[int, int | None]] = {}  # with a hash of the text
        self._room = _SPARE_SERIES

    def changes(self, events: Iterable[Event]) -> list[Event]:
        """The first event of each day counts as a change, since retention drops whole days."""
        changes = []
        for event in events:
            if len(self._latest) > self._room:
                self._forget_before(event.time_ns - DAY)
            time_ns, former = self._latest.get(event.series, (event.time_ns, None))
            if event.time_ns < time_ns:
                # A late event may stand between the latest change and its repeats.
                self._latest[event.series] = time_ns, None
                changes.append(event)
                continue
            # With the length, since "ab" and "\u6261" are the same bytes to Python's hash.
            digest = hash((len(event.text), event.text))
            self._latest[event.series] = event.time_ns, digest
            if digest != former or event.time_ns // DAY != time_ns // DAY:
                changes.append(event)
        return changes

    def forget(self) -> None:
        """For when the changes that were handed out did not become durable."""
        self._latest.clear()

    def _forget_before(self, time_ns: int) -> None:
        """Jobs make series without end."""
        self._latest = {each: own for each, own in self._latest.items() if own[0] >= time_ns}
        self._room = 2 * len(self._latest) + _SPARE_SERIES


def settle(events: Iterable[Event]) -> list[Event]:
    """By series and time, without what was overwritten later and without repeats."""
    settled: list[Event] = []
    for _, event in sorted({event[:2]: event for event in events}.items()):
        if not settled or (settled[-1].series, settled[-1].text) != (event.series, event.text):
            settled.append(event)
    return settled


def in_chunks(events: Iterable[Event]) -> Iterator[list[Event]]:
    chunk, size = [], 0
    for event in events:
        chunk.append(event)
        size += len(event.text) + 16
        if size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
