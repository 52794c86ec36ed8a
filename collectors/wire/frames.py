"""The pusher's messages, in MessagePack. Nothing here imports numpy."""

import hashlib
from typing import Annotated

import msgspec

# A delivery with more frames than this is backlog, which a busy agent turns away first.
FRESH_FRAMES = 4
_MOST_FRAMES = 100_000  # more than a segment of the spool can hold


class Schema(msgspec.Struct, array_like=True, frozen=True):
    """The series that one source reads, in the order of its values."""

    keys: list[bytes]  # from series_key
    kinds: bytes  # FLOAT, INT or UINT for each key

    def digest(self) -> bytes:
        return hashlib.blake2b(msgspec.msgpack.encode(self), digest_size=16).digest()


class Vector(msgspec.Struct, array_like=True, frozen=True):
    schema: bytes  # a Schema's digest
    values: bytes  # eight little-endian bytes for each of its keys

    @property
    def size(self) -> int:
        return len(self.values) // 8


class Frame(msgspec.Struct, array_like=True, frozen=True):
    """What the sources read in one tick."""

    sequence: int
    time_ns: int
    vectors: list[Vector]


class Delivery(msgspec.Struct, array_like=True, frozen=True):
    """Consecutive frames of one spool, with the schemas that the agent asked for."""

    spool: str
    frames: Annotated[list[Frame], msgspec.Meta(max_length=_MOST_FRAMES)]
    schemas: Annotated[list[Schema], msgspec.Meta(max_length=_MOST_FRAMES)] = []


class Confirmation(msgspec.Struct, array_like=True, frozen=True):
    """The agent's answer: frames `first` to `last` are durable, unless it lacks `missing`."""

    spool: str
    first: int
    last: int
    missing: list[bytes] = []  # schema digests; if there are any, nothing was stored
    refused: str = ""  # why some samples were refused for good; sending again cannot help

    @classmethod
    def of(cls, delivery: Delivery) -> "Confirmation":
        frames = delivery.frames
        first, last = (frames[0].sequence, frames[-1].sequence) if frames else (0, 0)
        return cls(delivery.spool, first, last)

    def is_for(self, delivery: Delivery) -> bool:
        sent = delivery.spool, delivery.frames[0].sequence, delivery.frames[-1].sequence
        return (self.spool, self.first, self.last) == sent


class Rejection(msgspec.Struct, array_like=True, frozen=True):
    """Over MQTT, what an HTTP error would say: nothing was confirmed."""

    cause: str  # its label in rackloop_refused_total
    message: str
