"""The one record that says which parts are the store, and how much of the journal they hold."""

import msgspec

from rackloop.core.clock import DAY
from rackloop.core.timetext import format_time
from rackloop.storage.backends.backend import Backend
from rackloop.storage.envelope import unwrap, wrap


class Part(msgspec.Struct, array_like=True, frozen=True):
    """Immutable blocks from one UTC day, written by one seal or one compaction."""

    id: int
    root: int  # the number of the blob that leads to the others
    oldest_ns: int
    newest_ns: int
    samples: int
    size: int  # bytes
    level: int  # how many merges it took to make
    made_ns: int

    @property
    def day(self) -> int:
        return self.oldest_ns // DAY

    def blob_name(self, what: str, number: object) -> str:
        span = f"{format_time(self.oldest_ns)} to {format_time(self.newest_ns)}"
        return f"{what} {number} of part {self.id} ({span})"


class Manifest(msgspec.Struct, frozen=True):
    version: int = 0
    epoch: int = 0  # rises with each new sealer; the high half of its parts' ids
    sealed: dict[int, int] = {}  # for each journal, the first record that is in no part
    parts: tuple[Part, ...] = ()  # of two with the same sample, the later one wins


def read_manifest(backend: Backend) -> Manifest:
    version, blob = backend.read_register("manifest")
    return unwrap(blob, Manifest, "the manifest") if version else Manifest()


def publish(backend: Backend, changed: Manifest) -> Manifest | None:
    """The new manifest, or None if `changed` was not derived from the current one."""
    successor = msgspec.structs.replace(changed, version=changed.version + 1)
    return (
        successor if backend.swap_register("manifest", changed.version, wrap(successor)) else None
    )
