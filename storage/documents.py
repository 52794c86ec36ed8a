"""Named values that change by compare-and-set and never expire: jobs, silences and the like.

Each is a register of its own. One more register lists their versions, so that an agent learns with
one read what has changed, and a copy finds them all and tells by their digests which it lacks.
"""

import contextlib
import hashlib
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from rackloop.core.errors import BadInput, Damaged, Unavailable
from rackloop.core.limits import DOCUMENT_BYTES
from rackloop.storage.backends.backend import Backend
from rackloop.storage.envelope import unwrap, wrap

_LIST = "documents"
_ATTEMPTS = 20


class Document(NamedTuple):
    version: int  # 0 if it was never written
    value: bytes


class Listed(NamedTuple):
    version: int
    digest: bytes  # of that version's value


class Documents:
    """Any thread may call."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._listed: tuple[int, dict[str, Listed]] = 0, {}
        self._unlisted: deque[tuple[str, Listed]] = deque()
        self._noting = threading.Lock()

    def read(self, name: str) -> Document:
        version, blob = self._backend.read_register(_register(name))
        return Document(version, unwrap(blob, bytes, f"the document {name!r}") if version else b"")

    def swap(self, name: str, version: int, value: bytes) -> bool:
        """Write `version + 1`, unless the current one is no longer `version`."""
        if len(value) > DOCUMENT_BYTES:
            raise BadInput(f"the document {name!r} is over the limit of {DOCUMENT_BYTES:,} bytes")
        if not version:
            self._note(name, Document(0, b""))
        swapped = self._backend.swap_register(_register(name), version, wrap(value))
        # The swap that won may have been the last thing that its agent did.
        self._note(name, Document(version + 1, value) if swapped else self.read(name))
        return swapped

    def change(self, name: str, edit: Callable[[bytes], bytes]) -> bytes:
        """Store what `edit` makes of the current value. It may be called several times."""
        for _ in range(_ATTEMPTS):
            version, value = self.read(name)
            if (changed := edit(value)) == value or self.swap(name, version, changed):
                return changed
        raise Unavailable(f"other agents keep changing the document {name!r}")

    def listing(self) -> Mapping[str, Listed]:
        """Of every document, as of its last swap that returned."""
        return self._listing()[1]

    def versions(self) -> dict[str, int]:
        return {name: listed.version for name, listed in self.listing().items()}

    def read_listed(self, name: str, listed: Listed) -> Document:
        """Raises Damaged if the store has lost what its list tells of."""
        document = self.read(name)
        if document.version < listed.version:
            raise Damaged(f"version {listed.version} of the document {name!r} is missing")
        return document

    def is_listed(self, name: str, listed: Listed) -> bool:
        """False after a swap that broke off before it was listed."""
        return self._backend.register_version(_register(name)) == listed.version

    def newer(
        self, prefix: str | tuple[str, ...], known: Mapping[str, int]
    ) -> Iterator[tuple[str, Document]]:
        """Those with that prefix whose version is beyond the known one."""
        for name, listed in self.listing().items():
            if name.startswith(prefix) and listed.version > known.get(name, 0):
                document = self.read_listed(name, listed)
                if document.version > listed.version:
                    with contextlib.suppress(Unavailable):
                        self._note(name, document)
                yield name, document

    def _listing(self) -> tuple[int, dict[str, Listed]]:
        listed = self._listed
        if self._backend.register_version(_LIST) != listed[0]:
            version, blob = self._backend.read_register(_LIST)
            listing = unwrap(blob, dict[str, Listed], "the list of documents") if version else {}
            listed = self._listed = version, listing
        return listed

    def _note(self, name: str, document: Document) -> None:
        """Threads that come together share one swap of the list, where they would fight over it."""
        own = name, Listed(document.version, hashlib.sha256(document.value).digest()[:8])
        self._unlisted.append(own)
        with self._noting:
            self._list([own, *(self._unlisted.popleft() for _ in range(len(self._unlisted)))])

    def _list(self, entries: list[tuple[str, Listed]]) -> None:
        entries.sort(key=lambda entry: entry[1].version)
        for _ in range(_ATTEMPTS):
            version, listing = self._listing()
            if not (news := dict(each for each in entries if _is_news(*each, listing))):
                return
            if self._backend.swap_register(_LIST, version, wrap(listing := listing | news)):
                self._listed = version + 1, listing
                return
        raise Unavailable("other agents keep changing the list of documents")


def _is_news(name: str, listed: Listed, listing: Mapping[str, Listed]) -> bool:
    return name not in listing or listing[name].version < listed.version


def _register(name: str) -> str:
    return f"document {name}"
