"""The one record that says which parts and journals are the store."""

import secrets
from collections.abc import Callable, Collection, Mapping

import msgspec
from msgspec.structs import replace

from rackloop.core.clock import DAY
from rackloop.core.errors import BadInput, Unavailable
from rackloop.core.timetext import format_duration, format_time
from rackloop.storage.backends.backend import Backend
from rackloop.storage.envelope import unwrap, wrap

MANIFEST = "manifest"  # its register
UNFINISHED = b"an unfinished copy"  # stands there until a first copy is complete

SPARED = -1  # the `source` of a part with what is left of a day's samples when they expire

_ATTEMPTS = 10


class Part(msgspec.Struct, array_like=True, frozen=True):
    """Immutable blocks from one UTC day, written by one seal or one compaction, or its rollup."""

    id: int
    root: int  # the number of the blob that leads to the others
    oldest_ns: int
    newest_ns: int
    samples: int
    size: int  # bytes
    level: int  # how many merges it took to make
    made_ns: int  # when the last of its samples were sealed, or rolled up
    series: int = 0  # how many it has
    seal: int = 0  # the manifest's count after the last seal that has samples in it
    width_ns: int = 0  # of a rollup's buckets
    source: int = 0  # of a rollup: the id of the last of the day's parts that it summarises

    @property
    def day(self) -> int:
        return self.oldest_ns // DAY

    def blob_name(self, what: str, number: object) -> str:
        span = f"{format_time(self.oldest_ns)} to {format_time(self.newest_ns)}"
        kind = f"{format_duration(self.width_ns)} rollup" if self.width_ns else "part"
        return f"{what} {number} of {kind} {self.id} ({span})"


class Journal(msgspec.Struct, array_like=True, frozen=True):
    sealed: int = 0  # the first record that is in no part
    open: bool = True  # only while it is may its writer acknowledge a record
    end: int | None = None  # agreed on after it was closed; records from here on are void


class Deletion(msgspec.Struct, array_like=True, frozen=True):
    """A request to the keeper, which removes it when the samples are gone."""

    series: bytes  # ranges of ids, packed as in a part's root
    start_ns: int
    end_ns: int
    failure: str = ""


class Manifest(msgspec.Struct, frozen=True):
    store: str = ""  # drawn at random for a new store, and kept by its copies
    version: int = 0
    epoch: int = 0  # rises with each new keeper; the high half of its parts' ids
    seals: int = 0
    retired: int = 0  # journals that seals have finished and removed
    series: tuple[int, int] = 0, 0  # the catalogue's Extent at the last seal
    seal_wanted: bool = False
    journals: dict[int, Journal] = {}  # by id, which is the version that added it
    parts: tuple[Part, ...] = ()  # of two with the same sample, the later one wins
    deletions: dict[int, Deletion] = {}  # by the version that added it
    deleted: tuple[tuple[int, int], ...] = ()  # the time range of each that was carried out

    def is_open(self, journal: int | None) -> bool:
        return journal in self.journals and self.journals[journal].open

    def closing(self, *journals: int | None) -> "Manifest":
        closed = {
            each: replace(own, open=False)
            for each, own in self.journals.items()
            if each in journals
        }
        return replace(self, journals=self.journals | closed)

    def without(self, parts: Collection[Part]) -> "Manifest":
        return replace(self, parts=tuple(part for part in self.parts if part not in parts))

    def ending(self, ends: Mapping[int, int]) -> "Manifest":
        """The first end that is published for a journal stands."""
        ended = {
            each: replace(own, end=ends[each])
            for each, own in self.journals.items()
            if each in ends and own.end is None
        }
        return replace(self, journals=self.journals | ended) if ended else self


def read_manifest(backend: Backend) -> Manifest:
    version, blob = backend.read_register(MANIFEST)
    if blob == UNFINISHED:
        raise BadInput("the store is an unfinished copy; repeat `rackloop store copy` to finish it")
    return unwrap(blob, Manifest, "the manifest") if version else Manifest()


def change_manifest(backend: Backend, edit: Callable[[Manifest], Manifest]) -> Manifest:
    """Publish what `edit` makes of the current manifest, unless it returns that very object.

    It is given the manifest with its next version already set.
    """
    for _ in range(_ATTEMPTS):
        current = read_manifest(backend)
        draft = replace(
            current, store=current.store or secrets.token_hex(8), version=current.version + 1
        )
        changed = edit(draft)
        if changed is draft:
            return current
        if backend.swap_register(MANIFEST, current.version, wrap(changed)):
            return changed
    raise Unavailable("other agents keep changing the manifest")
