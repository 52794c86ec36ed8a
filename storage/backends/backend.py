"""What a store asks of a database: logs, immutable blobs and registers with compare-and-set.

The bytes are opaque and carry their own checksums. Every write is durable when it returns, or
`sync_lag_s` later. A call that raises Unavailable may or may not have taken effect. Any thread may
call.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from rackloop.core.errors import BadInput

FORMAT_VERSION = 1

_GLANCE_S = 0.1


def check_format(version: int, where: object) -> None:
    if version != FORMAT_VERSION:
        raise BadInput(
            f"{where} holds store format {version}, and this rackloop reads format "
            f"{FORMAT_VERSION}; install a newer rackloop"
        )


class Backend(Protocol):
    shared: bool  # whether other agents may be using it at the same time

    def append_catalogue(self, log: int, position: int, chunk: bytes) -> bool:
        """Write the chunk unless that position is taken. All writers agree on the outcome."""

    def read_catalogue(self, log: int, position: int) -> Iterator[bytes]:
        """The chunks from `position` on."""

    def append_journal(self, journal: int, sequence: int, records: Sequence[bytes]) -> None:
        """Write records from `sequence` on. The journal is listed before any of them exists.

        A journal has one writer, who after a failure moves on to a new journal.
        """

    def read_journal(self, journal: int, sequence: int) -> Iterator[bytes]:
        """The records from `sequence` up to the first gap."""

    def trim_journal(self, journal: int, sequence: int) -> None:
        """Free the records below `sequence`, or most of them."""

    def list_journals(self) -> list[int]: ...

    def drop_journal(self, journal: int) -> None:
        """Free all of the journal's records."""

    def put_blobs(self, part: int, number: int, blobs: Sequence[bytes]) -> None:
        """Write blobs from `number` on. The part is listed before any of them exists."""

    def get_blobs(self, part: int, numbers: Sequence[int]) -> list[bytes | None]: ...

    def stream_blobs(self, wanted: Sequence[tuple[int, int]]) -> Iterator[bytes | None]:
        """By part and number, in that order. It may fetch a bounded amount ahead."""

    def list_parts(self) -> list[int]: ...

    def drop_part(self, part: int) -> None:
        """Free all of the part's blobs."""

    def register_version(self, name: str) -> int:
        """Cheap, since it is asked after every write and before every query."""

    def read_register(self, name: str) -> tuple[int, bytes]:
        """The version and the value; 0 and nothing if it was never written.

        It shows every swap that has returned True. One that raised may show later, but not
        after another swap from the same version has returned True.
        """

    def swap_register(self, name: str, version: int, value: bytes) -> bool:
        """Write `version + 1`, unless the current one is no longer `version`."""

    def sync_lag_s(self) -> float:
        """For how long a power cut can still undo a write, and leave later ones. Usually 0."""

    def disk_bytes(self) -> int | None:
        """None if the backend cannot tell."""

    def close(self) -> None: ...


def await_sync(backend: Backend, meanwhile: Callable[[], None] = lambda: None) -> None:
    """Returns when all that was written so far is on disk. `meanwhile` may raise to stop."""
    synced_s = time.monotonic() + backend.sync_lag_s()
    while time.monotonic() < synced_s:
        meanwhile()
        time.sleep(_GLANCE_S)
