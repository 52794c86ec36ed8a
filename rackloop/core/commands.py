"""The datagrams between a controller and a node's actuator, and the keys that seal them."""

import hmac
from typing import Literal, TypeVar

import msgspec

PORT = 8687
NONCE_BYTES = 16
MOST_DATAGRAM_BYTES = 1200  # passes any network in one piece
SHORTEST_SECRET = 32

ControlName = Literal["power", "frequency"]  # in watts, and in hertz

_VERSION = b"\x01"
_HEAD_BYTES = len(_VERSION) + NONCE_BYTES
_SEAL_BYTES = 32


class Command(msgspec.Struct, frozen=True, array_like=True):
    action: Literal["set", "release", "probe"]  # a probe writes what is there already
    value: float | None  # for a release, the original as the controller remembers it
    stamp: tuple[int, int]  # epoch and sequence
    lapse_s: float | None = None  # for a frequency


class Request(msgspec.Struct, frozen=True, array_like=True):
    control: ControlName
    command: Command | None = None  # without one, it only asks
    ticket: bytes = b""  # from a recent reply, which proves that the command is recent too
    cluster: str = ""  # of the node that is meant; one that is labelled otherwise refuses


class Status(msgspec.Struct, frozen=True, array_like=True):
    """None is unknown."""

    value: float | None = None  # the most that the node may hold without another command
    lowest: float | None = None
    highest: float | None = None
    original: float | None = None
    reset: float | None = None
    fault: str = ""


class Reply(msgspec.Struct, frozen=True, array_like=True):
    ticket: bytes
    status: Status | None  # None asks for the command again, with this ticket


Message = TypeVar("Message", Request, Reply)


def node_key(secret: str, host: str) -> bytes:
    """One node's key tells nothing of the secret, or of another's."""
    return hmac.digest(secret.strip().encode(), f"rackloop node {host}".encode(), "sha256")


def seal(key: bytes, nonce: bytes, message: Request | Reply) -> bytes:
    head, body = _VERSION + nonce, msgspec.msgpack.encode(message)
    return head + _digest(key, type(message), head + body) + body


def nonce_of(datagram: bytes) -> bytes:
    """A reply repeats its request's, so that no recording of one can answer another."""
    return datagram[len(_VERSION) : _HEAD_BYTES]


def unseal(key: bytes, datagram: bytes, kind: type[Message]) -> Message | None:
    """None unless a holder of the key sealed it, as that kind of message."""
    head, rest = datagram[:_HEAD_BYTES], datagram[_HEAD_BYTES:]
    digest, body = rest[:_SEAL_BYTES], rest[_SEAL_BYTES:]
    if head.startswith(_VERSION) and hmac.compare_digest(digest, _digest(key, kind, head + body)):
        try:
            return msgspec.msgpack.decode(body, type=kind)
        except msgspec.DecodeError:
            pass
    return None


def _digest(key: bytes, kind: type, content: bytes) -> bytes:
    return hmac.digest(key, (b"Q" if kind is Request else b"A") + content, "sha256")
