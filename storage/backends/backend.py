"""What a store asks of a database: logs, immutable blobs and one compare-and-set.

The bytes are opaque and carry their own checksums. Every write is durable when it returns.
A call that raises Unavailable may or may not have taken effect. Any thread may call.
"""

from collections.abc import Iterator, Sequence
from typing import Protocol

from rackloop.core.errors import BadInput

FORMAT_VERSION = 1


def check_format(version: int, where: object) -> None:
    if version != FORMAT_VERSION:
        raise BadInput(
            f"{where} holds store format {version}, and this rackloop reads format "
            f"{FORMAT_VERSION}; install a newer rackloop"
        )


class Backend(Protocol):
    def append_catalogue(self, position: int, chunk: bytes) -> bool:
        """Write the chunk unless that position is taken. All writers agree on the outcome."""

    def read_catalogue(self, position: int) -> Iterator[bytes]:
        """The chunks from `position` on."""

    def append_journal(self, journal: int, sequence: int, records: Sequence[bytes]) -> None:
        """Write records from `sequence` on. A journal has one writer, who may repeat a number."""

    def read_journal(self, journal: int, sequence: int) -> Iterator[bytes]:
        """The records from `sequence` up to the first gap."""

    def trim_journal(self, journal: int, sequence: int) -> None:
        """Free the records below `sequence`."""

    def put_blobs(self, part: int, number: int, blobs: Sequence[bytes]) -> None:
        """Write blobs from `number` on. The part is listed before any of them exists."""

    def get_blobs(self, part: int, numbers: Sequence[int]) -> list[bytes | None]: ...

    def list_parts(self) -> list[int]: ...

    def drop_part(self, part: int) -> None:
        """Free all of the part's blobs."""

    def read_manifest(self) -> tuple[int, bytes]:
        """The version and the manifest; 0 and nothing in a new store."""

    def swap_manifest(self, version: int, manifest: bytes) -> bool:
        """Publish `version + 1`, unless the current one is no longer `version`."""

    def disk_bytes(self) -> int: ...

    def close(self) -> None: ...
