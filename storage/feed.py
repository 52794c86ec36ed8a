"""Everything that is written to the store, at least once, for a reader that may fall behind.

A feed reads the journals, so it finds a sample however old its time is. Nothing waits for it: where
a seal has trimmed records that it has not read, it owes the time ranges of that seal's parts.
"""

import heapq
import itertools
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from rackloop.core.clock import HOUR, MINUTE, Clock
from rackloop.core.errors import Damaged
from rackloop.core.samples import Event, Samples
from rackloop.storage.backends.backend import Backend
from rackloop.storage.envelope import unwrap
from rackloop.storage.journal import Record
from rackloop.storage.manifest import Manifest
from rackloop.storage.positions import Position, read_positions, save_positions
from rackloop.storage.replica import Replica

_BATCH_BYTES = 1 << 20
_RECORD_BYTES = 1000  # beside its samples and events
_MOST_RANGES = 1000


class _Trimmed(Exception):
    pass


class Feed:
    """For one thread at a time.

    A new feed begins with what is not sealed yet. One `with_history` also owes all that is stored,
    and does so again whenever its `terms` change.
    """

    def __init__(
        self,
        backend: Backend,
        replica: Replica,
        clock: Clock,
        name: str,
        terms: str,
        with_history: bool,
    ) -> None:
        self._backend = backend
        self._replica = replica
        self._clock = clock
        self._name = name
        saved = read_positions(backend)[1].get(name)
        if saved and (saved.terms == terms or not with_history):
            self.position = replace(saved, terms=terms)
        elif with_history:
            self.position = Position(terms, clock())
        else:
            manifest, _ = replica.progress()
            self.position = _after_seals(Position(terms, clock()), manifest)
        if self.position != saved:
            self.save()

    def save(self) -> None:
        save_positions(self._backend, {self._name: self.position})

    def news(self) -> Iterator[tuple[Samples, list[Event]]]:
        """What was written up to now, in order. Asking for more marks the last as delivered."""
        while True:
            now_ns = self._clock()
            manifest, ends = self._replica.progress()
            try:
                if manifest.retired != self.position.retired:
                    raise _Trimmed  # a journal is gone, and nobody can tell what it held
                yield from self._batches(ends)
                break
            except _Trimmed:
                self._owe_seals()
        position = _after_seals(self.position, manifest)
        self.position = position if position.owed else replace(position, complete_ns=now_ns)

    def deletions(self) -> list[tuple[int, int]]:
        """The time ranges in which samples were deleted since this was last asked."""
        deleted, known = self._replica.progress()[0].deleted, self.position.deleted
        self.position = replace(self.position, deleted=len(deleted))
        return list(deleted[known:])

    def next_debt(self) -> tuple[int, int] | None:
        """A time range to read from the store and deliver. It stays the same until `settle`."""
        if not self.position.owed:
            return None
        (start_ns, end_ns), *others = self.position.owed
        if end_ns - start_ns >= HOUR:
            halves = (start_ns, start_ns + HOUR - 1), (start_ns + HOUR, end_ns)
            self.position = replace(self.position, owed=(*halves, *others))
        return self.position.owed[0]

    def settle(self) -> None:
        self.position = replace(self.position, owed=self.position.owed[1:])

    def owe(self, ranges: Iterable[tuple[int, int]]) -> None:
        """These in place of its debts, for a reader that takes them in an order of its own."""
        self.position = replace(self.position, owed=tuple(_merged(ranges)))

    def _batches(self, ends: dict[int, int]) -> Iterator[tuple[Samples, list[Event]]]:
        journals = (self._records(journal, end) for journal, end in ends.items())
        batch: list[Record] = []
        cursors, size = dict(self.position.cursors), 0
        for _, journal, sequence, record in heapq.merge(*journals):
            batch.append(record)
            cursors[journal] = sequence + 1
            size += _RECORD_BYTES + len(record.packed) + sum(len(e.text) for e in record.events)
            if size >= _BATCH_BYTES:
                yield _joined(batch)
                self.position = replace(self.position, cursors=dict(cursors))
                batch, size = [], 0
        if batch:
            yield _joined(batch)
            self.position = replace(self.position, cursors=cursors)

    def _records(self, journal: int, end: int) -> Iterator[tuple[int, int, int, Record]]:
        """Each after its stamp, journal and sequence number, by which records are ordered."""
        first = self.position.cursors.get(journal, 0)
        blobs = itertools.chain(self._backend.read_journal(journal, first), [None])
        for sequence, blob in zip(range(first, end), blobs, strict=False):
            try:
                record = unwrap(blob, Record, f"record {sequence} of journal {journal}")
            except Damaged:
                own = self._replica.progress()[0].journals.get(journal)
                if own and own.sealed <= sequence:
                    raise  # really damaged; the next seal makes it a debt like any other
                raise _Trimmed from None
            yield record.stamp, journal, sequence, record

    def _owe_seals(self) -> None:
        manifest, _ = self._replica.progress()
        position = self.position
        raw = (part for part in manifest.parts if not part.source)
        missed = [(part.oldest_ns, part.newest_ns) for part in raw if part.seal > position.seals]
        # The first range may be half delivered, so nothing is merged into it.
        owed = (*position.owed[:1], *_merged([*position.owed[1:], *missed]))
        self.position = replace(_after_seals(position, manifest), owed=owed)


def _after_seals(position: Position, manifest: Manifest) -> Position:
    cursors = {
        each: max(position.cursors.get(each, 0), journal.sealed)
        for each, journal in manifest.journals.items()
    }
    return replace(position, seals=manifest.seals, retired=manifest.retired, cursors=cursors)


def _joined(records: list[Record]) -> tuple[Samples, list[Event]]:
    events = [event for record in records for event in record.events]
    return Samples.join([record.samples() for record in records]), events


def _merged(ranges: Iterable[tuple[int, int]], gap_ns: int = MINUTE) -> list[tuple[int, int]]:
    """A bounded number of ranges that cover them all."""
    merged: list[tuple[int, int]] = []
    for start_ns, end_ns in sorted(ranges):
        if merged and start_ns - merged[-1][1] <= gap_ns:
            merged[-1] = merged[-1][0], max(merged[-1][1], end_ns)
        else:
            merged.append((start_ns, end_ns))
    return merged if len(merged) <= _MOST_RANGES else _merged(merged, 2 * gap_ns)
