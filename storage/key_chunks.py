"""The catalogue's logs in the backend, and the chunks of keys that they hold."""

from collections.abc import Iterator

import msgspec
import numpy as np
from isal import isal_zlib

from rackloop.core.arrays import offsets_of
from rackloop.core.keys import Keys
from rackloop.core.words import padded
from rackloop.storage.backends.backend import Backend
from rackloop.storage.envelope import unwrap, wrap

CHUNK_KEYS = 8192
ORDINARY, SUMMARIES = 0, 1  # logs; then two for each volume of job series


def arrivals(volume: int) -> int:
    """The log of a volume while it fills, a few keys at a time."""
    return 2 + 2 * volume


def packed(volume: int) -> int:
    """The log of a full volume, in large chunks."""
    return 3 + 2 * volume


def is_packed(log: int) -> bool:
    return log > SUMMARIES and log % 2 == 1


def is_arrivals(log: int) -> bool:
    return log > SUMMARIES and log % 2 == 0


def has_spare(log: int) -> bool:
    """Whether an agent can do without it, by reading another."""
    return log == SUMMARIES or is_packed(log)


FIRST_LOGS = ORDINARY, SUMMARIES, arrivals(0)  # a store with any series has one of these


def chunk_name(log: int, position: int) -> str:
    return f"catalogue chunk {position}" + (f" of log {log}" if log else "")


class _Chunk(msgspec.Struct, array_like=True):
    """Each field is compressed."""

    text: bytes
    lengths: bytes
    splits: bytes


def encode(keys: Keys) -> bytes:
    columns = (
        keys.text[: keys.offsets[-1]],
        np.diff(keys.offsets).astype("<u2"),
        keys.splits.astype("<u2"),
    )
    return wrap(_Chunk(*(isal_zlib.compress(column.data) for column in columns)))


def read(backend: Backend, log: int, position: int) -> Iterator[tuple[Keys, int]]:
    """The keys from that chunk on, small chunks together, and how many chunks they came from."""
    gathered: list[list[bytes]] = []
    size = 0
    for number, blob in enumerate(backend.read_catalogue(log, position), position):
        chunk = unwrap(blob, _Chunk, chunk_name(log, number))
        gathered.append([*map(isal_zlib.decompress, msgspec.structs.astuple(chunk))])
        if (size := size + len(gathered[-1][1]) // 2) >= CHUNK_KEYS:
            yield _joined(gathered), len(gathered)
            gathered, size = [], 0
    if gathered:
        yield _joined(gathered), len(gathered)


def _joined(chunks: list[list[bytes]]) -> Keys:
    text, *numbers = map(b"".join, zip(*chunks, strict=True))
    lengths, splits = (np.frombuffer(column, "<u2").astype(np.int64) for column in numbers)
    return Keys(padded(text), offsets_of(lengths), splits)
