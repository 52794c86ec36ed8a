"""Everything stored is MessagePack behind a CRC-32."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from isal import isal_zlib

from rackloop.core.errors import Damaged

T = TypeVar("T")

_CHECKSUM_BYTES = 4
_encoder = msgspec.msgpack.Encoder()
_decoder: Callable[[Any], msgspec.msgpack.Decoder[Any]] = functools.cache(msgspec.msgpack.Decoder)


def wrap(content: object) -> bytes:
    payload = _encoder.encode(content)
    return _checksum(payload) + payload


def unwrap(blob: bytes | None, kind: type[T], name: str) -> T:
    """Raises Damaged, with `name` in its message."""
    if blob is None:
        raise Damaged(f"{name} is missing")
    payload = memoryview(blob)[_CHECKSUM_BYTES:]
    if not payload or _checksum(payload) != blob[:_CHECKSUM_BYTES]:
        raise Damaged(f"{name} is damaged: its checksum does not match")
    content: T = _decoder(kind).decode(payload)
    return content


def _checksum(payload: bytes | memoryview) -> bytes:
    return isal_zlib.crc32(payload).to_bytes(_CHECKSUM_BYTES, "little")
