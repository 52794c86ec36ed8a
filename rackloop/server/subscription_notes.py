"""What the subscribing agent leaves for its successors, as events in the store.

The session's note follows a copy of all DCDB metadata. Both are written again now and then, so
that retention spares them and a successor need not read the events of older times.
"""

import itertools
import secrets
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from rackloop.collectors.wire.dcdb_notices import METADATA, Metadata
from rackloop.collectors.wire.messages import Decoded, Name
from rackloop.core.clock import DAY, EARLIEST, LATEST
from rackloop.core.labels import Matcher
from rackloop.core.samples import Event
from rackloop.core.series import NAME
from rackloop.storage.store import Store

SESSION = "rackloop_subscription_session"
_AT_ONCE = 20_000


class SessionNote(msgspec.Struct, frozen=True):
    # Random, so that neither a sender nor the agent of another store takes the session over.
    client_id: str = msgspec.field(default_factory=lambda: f"rackloop{secrets.token_hex(7)}")
    filters: list[str] = []  # all that the session was ever given
    noted_ns: int = 0


Note = TypeVar("Note", SessionNote, Metadata)


def recall(store: Store, now_ns: int) -> tuple[SessionNote, list[Metadata]]:
    store.catch_up()
    oldest_ns, _ = store.span() or (now_ns, now_ns)
    for doublings in itertools.count(1):
        start_ns = max(now_ns - (DAY << doublings), EARLIEST)
        notes = _latest(store, SESSION, SessionNote, lambda note: "", start_ns)
        if notes or start_ns < oldest_ns:
            break
    described = _latest(store, METADATA, Metadata, lambda metadata: metadata.topic, start_ns)
    return notes[0] if notes else SessionNote(), described


def is_due(note: SessionNote, retention_ns: int | None, now_ns: int) -> bool:
    return abs(now_ns - note.noted_ns) >= min(DAY, (retention_ns or LATEST) // 4)


def renewal(note: SessionNote, described: Iterable[Metadata]) -> Iterator[Decoded]:
    events = (replace(each, noted_ns=note.noted_ns).event() for each in described)
    while some := list(itertools.islice(events, _AT_ONCE)):
        yield Decoded.of_texts(some, note.noted_ns)
    text = msgspec.json.encode(note).decode()
    yield Decoded.of_texts([(Name.of(SESSION, {}), text)], note.noted_ns)


def _latest(
    store: Store, metric: str, kind: type[Note], subject_of: Callable[[Note], str], start_ns: int
) -> list[Note]:
    """Of each subject. That time holds several copies, which together would take gigabytes."""
    decoder = msgspec.json.Decoder(kind)

    def fold(events: Iterable[Event]) -> list[Note]:
        notes: dict[str, Note] = {}
        times: dict[str, int] = {}
        for _, time_ns, text in events:
            try:
                subject = subject_of(note := decoder.decode(text))
            except ValueError:  # any writer can use the name
                continue
            if time_ns >= times.get(subject, EARLIEST):
                notes[subject], times[subject] = note, time_ns
        return list(notes.values())

    series = store.catalogue.select([Matcher(NAME, "=", metric)])
    return store.fold_events(series, start_ns, LATEST, fold) if len(series) else []
