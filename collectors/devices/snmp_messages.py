"""The bytes of SNMP's requests and replies (RFC 3416).

pysnmp decodes a value in 40 times the time that this takes, on the loop that all devices share.
The tests compare the two. Whatever is malformed raises ValueError or IndexError.
"""

import functools
import re
import struct
from collections.abc import Iterable
from typing import NamedTuple

INTEGER, OCTETS, NULL, OID, SEQUENCE = 0x02, 0x04, 0x05, 0x06, 0x30
COUNTER32, GAUGE32, TIME_TICKS, OPAQUE, COUNTER64 = 0x41, 0x42, 0x43, 0x44, 0x46
NO_SUCH_OBJECT, NO_SUCH_INSTANCE, END_OF_MIB_VIEW = 0x80, 0x81, 0x82
GET, RESPONSE, SET, GET_BULK, REPORT = 0xA0, 0xA2, 0xA3, 0xA5, 0xA8

# Some agents put 64 bits into an INTEGER or a gauge. In a 32-bit counter they would count as gains.
_BITS = {INTEGER: 64, GAUGE32: 64, COUNTER64: 64, COUNTER32: 32, TIME_TICKS: 32}
_OID = re.compile(rb"(?:[\x80-\xff]{0,4}[\0-\x7f]){1,128}")  # RFC 2578's limits
_OPAQUE_FLOATS = {b"\x9f\x78\x04": ">f", b"\x9f\x79\x08": ">d"}  # net-snmp's extension


class Value(NamedTuple):
    tag: int
    octets: bytes

    @property
    def said(self) -> float | bytes | None:
        """A number, a string, or None for anything else."""
        tag, octets = self
        if tag == OCTETS:
            return octets
        if tag in _BITS and 0 < len(octets) <= 9:
            number = int.from_bytes(octets, signed=tag == INTEGER)
            return number if number.bit_length() <= _BITS[tag] else None
        layout = _OPAQUE_FLOATS.get(octets[:3]) if tag == OPAQUE else None
        if layout and len(octets) == 3 + octets[2]:
            return float(struct.unpack(layout, octets[3:])[0])
        return None


NOTHING = Value(NULL, b"")
# An OID stays encoded. One lies under another exactly if its bytes start with the other's.
Binding = tuple[bytes, Value]


class Pdu(NamedTuple):
    tag: int
    request_id: int
    status: int  # in GET_BULK, the non-repeaters
    position: int  # of the binding at fault, from 1; in GET_BULK, the repetitions
    bindings: Iterable[Binding]

    def encode(self) -> bytes:
        bindings = (wrap(SEQUENCE, wrap(OID, oid), wrap(*value)) for oid, value in self.bindings)
        numbers = map(integer, (self.request_id, self.status, self.position))
        return wrap(self.tag, *numbers, wrap(SEQUENCE, *bindings))

    @classmethod
    def decode(cls, tag: int, octets: bytes) -> "Pdu":
        *numbers, listed = fields(octets, INTEGER, INTEGER, INTEGER, SEQUENCE)
        bindings = []
        for _, binding in split(listed):
            (oid_tag, oid), value = split(binding)
            if oid_tag != OID or not _OID.fullmatch(oid):
                raise ValueError("not an OID")
            bindings.append((oid, Value(*value)))
        request_id, status, position = map(header_number, numbers)
        return cls(tag, request_id, status, position, bindings)


def wrap(tag: int, *parts: bytes) -> bytes:
    octets = b"".join(parts)
    if len(octets) < 0x80:
        return bytes((tag, len(octets))) + octets
    length = len(octets).to_bytes((len(octets).bit_length() + 7) // 8)
    return bytes((tag, 0x80 | len(length))) + length + octets


def integer(number: int) -> bytes:
    return wrap(INTEGER, number.to_bytes(number.bit_length() // 8 + 1, signed=True))


def header_number(octets: bytes) -> int:
    """One of the protocol's own, which have 32 bits."""
    if (number := int.from_bytes(octets, signed=True)).bit_length() > 32:
        raise ValueError("too large")
    return number


def first(octets: bytes, at: int = 0) -> tuple[int, bytes, int]:
    """The tag, the content and the end of the element that starts there."""
    start, length = at + 2, octets[at + 1]
    if length & 0x80:
        start += length & 0x7F
        length = int.from_bytes(octets[at + 2 : start])
    end = start + length
    if end > len(octets):
        raise ValueError("cut short")
    return octets[at], octets[start:end], end


def split(octets: bytes) -> list[tuple[int, bytes]]:
    elements, at = [], 0
    while at < len(octets):
        tag, content, at = first(octets, at)
        elements.append((tag, content))
    return elements


def fields(octets: bytes, *tags: int) -> list[bytes]:
    """The contents of elements that must have these tags."""
    elements = split(octets)
    if tuple(tag for tag, _ in elements) != tags:
        raise ValueError("unexpected fields")
    return [content for _, content in elements]


@functools.cache
def encode_oid(text: str) -> bytes:
    if not re.fullmatch(r"\.?[0-2](\.[0-9]{1,10}){1,127}", text):
        raise ValueError(f"{text!r} is not a numeric OID; `snmptranslate -On` converts a name")
    top, second, *others = map(int, text.lstrip(".").split("."))
    if max(second, *others, 0) >= 2**32 or (top < 2 and second >= 40):
        raise ValueError(f"the OID {text} has a number that is too large")
    return bytes(
        (number >> shift) & 0x7F | (0x80 if shift else 0)
        for number in (40 * top + second, *others)
        for shift in range(max(number.bit_length() - 1, 0) // 7 * 7, -1, -7)
    )


def numbers_of(index: bytes) -> list[int]:
    """The numbers in the tail of an encoded OID."""
    numbers, number = [], 0
    for octet in index:
        number = number << 7 | octet & 0x7F
        if octet < 0x80:
            numbers.append(number)
            number = 0
    return numbers
