"""ClusterCockpit's dialect of line protocol: its tags, its timestamps and its messages."""

import collections
import functools
import itertools
import zlib
from collections.abc import Iterable, Iterator

import msgspec

from rackloop.collectors.wire.line_protocol import fitting_precision
from rackloop.core.keys import Keys
from rackloop.core.samples import Event

_RENAMED = {b"hostname": b"host", b"type-id": b"type_id", b"stype-id": b"stype_id"}
# Early collectors called a hardware thread `cpu`.
_LABEL_OF_TYPE = {b"socket": b"socket", b"hwthread": b"cpu", b"cpu": b"cpu", b"accelerator": b"gpu"}
_RANK_NS = 100_000


class CockpitLabels(msgspec.Struct, frozen=True):
    """Gives keys the labels that mean the same everywhere."""

    cluster: str  # for lines without that tag, or ""

    def __call__(self, keys: Keys) -> Keys:
        # A NUL would pass for a separator; any other control character is refused with the key.
        cluster = self.cluster.encode(errors="surrogatepass").replace(b"\0", b"\1")
        text, renamed = keys.text.tobytes(), []
        for start, end in itertools.pairwise(keys.offsets.tolist()):
            name, _, tags = text[start:end].partition(b"\0")
            renamed.append(name and name + _labels(tags, cluster))
        return Keys.of(renamed)._replace(splits=keys.splits)


@functools.lru_cache(1024)  # all the metrics of one core have the same tags
def _labels(tags: bytes, cluster: bytes) -> bytes:
    words = tags.split(b"\0")
    sent = list(zip(words[::2], words[1::2], strict=False))
    ours = [(_RENAMED[name], value) for name, value in sent if name in _RENAMED]
    values = dict(sent)
    # Only an index: an accelerator may be named by its PCI address instead.
    if (label := _LABEL_OF_TYPE.get(values.get(b"type", b""))) and (
        values.get(b"type-id", b"").isdigit()
    ):
        ours.append((label, values[b"type-id"]))
    if cluster and b"cluster" not in values:
        ours.append((b"cluster", cluster))
    taken = dict(ours)
    theirs = [(_clear_of(name, taken), value) for name, value in sent if name not in _RENAMED]
    return b"".join(b"\0%b\0%b" % label for label in sorted(ours + theirs))


def _clear_of(name: bytes, taken: dict[bytes, bytes]) -> bytes:
    """`host` becomes `exported_host`, so that in turn must become `exported_exported_host`."""
    bare = name
    while bare.startswith(b"exported_"):
        bare = bare.removeprefix(b"exported_")
    return b"exported_" + name if bare in taken else name


def precision_of(body: bytes) -> str:
    """A sink has one precision, and does not say which. The last timestamp shows it."""
    return _precision_of_stamp(body[-32:].rstrip().rpartition(b" ")[2])


@functools.lru_cache(64)  # a fleet's writes have the same few
def _precision_of_stamp(stamp: bytes) -> str:
    return (stamp.isdigit() and fitting_precision(stamp)) or "s"


def kept_apart(events: Iterable[Event], unit_ns: int) -> Iterator[Event]:
    """Two jobs may start in one second, and a series holds one text at a time.

    Each text is moved within its second: by its rank, which keeps the order of a request, and by
    its checksum, which tells requests apart and is the same when one is repeated.
    """
    ranks = collections.Counter[tuple[int, int]]()
    for series, time_ns, text in events:
        offset_ns = ranks[series, time_ns] * _RANK_NS + zlib.crc32(text.encode()) % _RANK_NS
        ranks[series, time_ns] += 1
        yield Event(series, time_ns + offset_ns % unit_ns, text)
