"""The destination of a copy: who may write there, and what earlier runs have finished."""

import hashlib
import secrets
import time
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from rackloop.core.errors import BadInput, Damaged, Unavailable
from rackloop.storage.backends.backend import Backend, await_sync
from rackloop.storage.documents import Documents, Listed
from rackloop.storage.envelope import unwrap, wrap
from rackloop.storage.key_chunks import FIRST_LOGS, chunk_name
from rackloop.storage.manifest import MANIFEST, UNFINISHED, Manifest, Part
from rackloop.storage.positions import Position, read_positions, save_positions

_REGISTER = "copy"


class _Ledger(msgspec.Struct, frozen=True):
    store: str
    manifests: tuple[bytes, ...] = ()  # digests of those that copies wrote; any other is an agent's
    whole: frozenset[Part] = frozenset()  # here without a fault, whether published or not
    branch: str = ""  # names the history that begins if an agent starts here; the original's is ""
    taken_ns: dict[str, int] = {}  # when what it holds of each branch was read


class CopyTarget:
    """Every write is read back, and first makes sure that nobody else has moved in."""

    def __init__(self, backend: Backend, place: str, source: Manifest, origin: Backend) -> None:
        self.place = place
        self._backend = backend
        self._documents = Documents(backend)
        self._ledger_version, blob = backend.read_register(_REGISTER)
        self._ledger = (
            unwrap(blob, _Ledger, f"the record of copies in {place}")
            if self._ledger_version
            else _Ledger(source.store, branch=secrets.token_hex(8))
        )
        self._version, self._blob = backend.read_register(MANIFEST)
        self.earlier: Manifest | None = None  # of the last complete copy
        if self._version and self._blob != UNFINISHED:
            self.earlier = unwrap(self._blob, Manifest, f"the manifest of {place}")
        self._check_is_copy_of(source)
        published = self.earlier.parts if self.earlier else ()
        self._parts = {part.id: part for part in (*published, *self._ledger.whole)}
        for part in source.parts:
            self.has(part)  # refuses before anything is written
        self._taken_ns = self._history_of(origin)
        if not self._version:
            self._swap_manifest(UNFINISHED)
        self._note(self._ledger)  # stops any other copy to this place
        self.run = self._ledger_version  # no other run has this number

    def refusal(self, reason: str) -> BadInput:
        return BadInput(f"{self.place} {reason}; copy to a new folder or keyspace")

    def has(self, part: Part) -> bool:
        """Refuses if its id is taken by another, as when a store was restored and went on."""
        if self._parts.get(part.id, part) != part:
            raise self.refusal("holds another history of this store")
        return part in self._ledger.whole

    def mark_whole(self, part: Part) -> None:
        self._note(replace(self._ledger, whole=self._ledger.whole | {part}))

    def add_chunk(self, log: int, position: int, chunk: bytes) -> None:
        self._confirm()
        self._backend.append_catalogue(log, position, chunk)
        back = next(self._backend.read_catalogue(log, position), None)
        self._expect(back == chunk, chunk_name(log, position))

    def add_records(self, journal: int, sequence: int, records: Sequence[bytes]) -> None:
        self._confirm()
        self._backend.append_journal(journal, sequence, records)
        back = list(self._backend.read_journal(journal, sequence))
        self._expect(back == records, f"journal record {sequence}")

    def add_blobs(self, part: int, number: int, blobs: Sequence[bytes]) -> None:
        self._confirm()
        self._backend.put_blobs(part, number, blobs)
        back = self._backend.get_blobs(part, range(number, number + len(blobs)))
        self._expect(back == blobs, f"part {part}")

    def add_positions(self, positions: dict[str, Position]) -> None:
        self._confirm()
        save_positions(self._backend, positions)
        back = read_positions(self._backend)[1]
        self._expect(positions.items() <= back.items(), "the table of feeds")

    def lacking_documents(self, source: Mapping[str, Listed]) -> list[str]:
        own = self._documents.listing()
        if own.keys() - source.keys():
            raise self.refusal("has jobs or other documents that the source lacks")
        return [
            name
            for name, listed in source.items()
            if name not in own
            or own[name].digest != listed.digest
            or not self._documents.is_listed(name, own[name])
        ]

    def put_document(self, name: str, value: bytes) -> None:
        self._confirm()
        if not self._documents.swap(name, self._documents.read(name).version, value):
            raise self._intrusion()
        self._expect(self._documents.read(name).value == value, f"the document {name!r}")

    def publish(self, manifest: Manifest) -> int:
        """Make `manifest` the store in one step. Returns how many parts it no longer needs."""
        blob = wrap(replace(manifest, version=self._version + 1))
        # Listed beforehand, since an agent may start here the moment that it is published.
        parts = {*self._backend.list_parts()} - {part.id for part in manifest.parts}
        journals = {*self._backend.list_journals()} - {*manifest.journals}
        whole = self._ledger.whole.intersection(manifest.parts)
        digests = _digest(self._blob), _digest(blob)
        self._note(replace(self._ledger, manifests=digests, whole=whole, taken_ns=self._taken_ns))
        await_sync(self._backend)
        self._swap_manifest(blob)
        await_sync(self._backend)
        for drop, owners in (
            (self._backend.drop_part, parts),
            (self._backend.drop_journal, journals),
        ):
            for owner in owners:
                if self._is_ours():  # otherwise the newcomer sweeps
                    drop(owner)
        return len(parts)

    def _check_is_copy_of(self, source: Manifest) -> None:
        earlier = self.earlier
        if (earlier or self._ledger).store != source.store:
            raise self.refusal("holds another store")
        if earlier is None:
            firsts = (next(self._backend.read_catalogue(log, 0), None) for log in FIRST_LOGS)
            if not self._version and any(firsts):
                raise self.refusal("holds another store")
        elif not self._ledger_version:
            raise self.refusal("is the original of this store (are FROM and TO swapped?)")
        elif _digest(self._blob) not in self._ledger.manifests:
            raise self.refusal("is in use, or an agent has written to it since it was copied")
        elif earlier.epoch > source.epoch or earlier.seals > source.seals:
            raise self.refusal("holds a later state of this store (are FROM and TO swapped?)")

    def _history_of(self, origin: Backend) -> dict[str, int]:
        """Refuses unless it covers all that is here, as that of a restored store may not."""
        digest = _digest(origin.read_register(MANIFEST)[1])  # first, as a refresh writes it last
        version, blob = origin.read_register(_REGISTER)
        theirs = unwrap(blob, _Ledger, "the source's record of copies") if version else _Ledger("")
        own, taken_ns = self._ledger.taken_ns, dict(theirs.taken_ns)
        if digest not in theirs.manifests:  # it is in use
            taken_ns[theirs.branch] = max(time.time_ns(), own.get(theirs.branch, 0) + 1)
        if any(time_ns > taken_ns.get(branch, 0) for branch, time_ns in own.items()):
            raise self.refusal("holds a later state or another history than the source")
        return taken_ns

    def _note(self, ledger: _Ledger) -> None:
        if not self._backend.swap_register(_REGISTER, self._ledger_version, wrap(ledger)):
            raise self._intrusion()
        self._ledger, self._ledger_version = ledger, self._ledger_version + 1

    def _swap_manifest(self, blob: bytes) -> None:
        if not self._backend.swap_register(MANIFEST, self._version, blob):
            raise self._intrusion()
        self._version, self._blob = self._version + 1, blob
        version, back = self._backend.read_register(MANIFEST)
        self._expect(version > self._version or back == blob, "the manifest")

    def _is_ours(self) -> bool:
        versions = [self._backend.register_version(name) for name in (MANIFEST, _REGISTER)]
        return versions == [self._version, self._ledger_version]

    def _confirm(self) -> None:
        if not self._is_ours():
            raise self._intrusion()

    def _intrusion(self) -> Unavailable:
        return Unavailable(f"an agent or another copy has started to use {self.place}")

    def _expect(self, same: bool, name: str) -> None:
        if not same:
            raise Damaged(f"{self.place} does not give {name} back as it was written")


def _digest(blob: bytes) -> bytes:
    return hashlib.sha256(blob).digest()
