"""Turning the tokens of a line-protocol field into the key of its series."""

import numpy as np

from rackloop.collectors.wire.label_lists import add_in_order, write_labels
from rackloop.core.arrays import Bytes, Ints
from rackloop.core.causes import Cause
from rackloop.core.interner import Interner
from rackloop.core.jit import inlined, kernel
from rackloop.core.keys import Keys
from rackloop.core.limits import LABELS
from rackloop.core.words import PADDING, load_word, padded

_SPACE, _COMMA, _EQUALS, _BACKSLASH, _UNDERSCORE = b" ,=\\_"
_VALUE_FIELD = int.from_bytes(b"value=", "little")
_DB_LABEL = np.frombuffer(b"db\0", np.uint8).copy()
_EXPORTED = np.frombuffer(b"exported_", np.uint8).copy()


def field_keys(table: Interner, fields: Ints, db: str) -> tuple[Keys, Ints]:
    """The key of each field token, and the Cause for which it has none, or 0."""
    # A NUL would pass for a separator; any other control character is refused with the key.
    db_label = padded(b"db\0" + db.encode(errors="surrogatepass").replace(b"\0", b"\1") + b"\0")
    db_label = db_label[: -PADDING if db else 0]
    # Each tag may gain a prefix, which is at most twice as long as the tag.
    room = 3 * key_bytes(table, fields) + len(db_label)
    offsets, splits = np.zeros(len(fields) + 1, np.int64), np.zeros(len(fields), np.int64)
    keys = Keys(np.empty(room.sum() + PADDING, np.uint8), offsets, splits)
    faults = np.zeros(len(fields), np.int64)
    labels, starts = np.empty(room.max(), np.uint8), np.empty(LABELS + 2, np.int64)
    _build_keys(table, fields, db_label, labels, starts, keys, faults)
    return keys, faults


def key_bytes(table: Interner, fields: Ints) -> Ints:
    """How long each field token and its line's are together."""
    lines, offsets = table.scopes[fields], table.offsets
    return offsets[fields + 1] - offsets[fields] + offsets[lines + 1] - offsets[lines]


@kernel
def _unescape(text: Bytes, start: int, into: Bytes, size: int, in_tag: bool) -> tuple[int, int]:
    """Copy up to the next separator. Returns its position and the new size of `into`."""
    while True:
        escaped = text[start] == _BACKSLASH
        byte = text[start + escaped]
        if byte == _SPACE or byte == _COMMA or (in_tag and byte == _EQUALS):
            if not escaped:
                return start, size
            start += 1
        into[size] = text[start] or 1
        start, size = start + 1, size + 1


@inlined
def _append(into: Bytes, size: int, text: Bytes) -> int:
    for offset in range(len(text)):
        into[size + offset] = text[offset]
    return size + len(text)


@inlined
def _starts_with(text: Bytes, start: int, prefix: Bytes, length: int) -> bool:
    for offset in range(length):
        if text[start + offset] != prefix[offset]:
            return False
    return True


@inlined
def _clashes_with_db(text: Bytes, start: int) -> bool:
    """`db` becomes `exported_db`, so that in turn must become `exported_exported_db`."""
    while _starts_with(text, start, _EXPORTED, len(_EXPORTED)):
        start += len(_EXPORTED)
    return _starts_with(text, start, _DB_LABEL, 2) and text[start + 2] == _EQUALS


@inlined
def _read_tags(
    text: Bytes, position: int, db_label: Bytes, labels: Bytes, starts: Ints
) -> tuple[int, int]:
    """Write each label as name NUL value NUL, with `starts` in name order.

    Returns a Cause or 0, and the number of labels.
    """
    size, count = _append(labels, 0, db_label), min(len(db_label), 1)
    starts[0] = 0
    while text[position] == _COMMA:
        if count > LABELS:
            return Cause.TOO_MANY_LABELS.value, 0
        start = size
        if len(db_label) and _clashes_with_db(text, position + 1):
            size = _append(labels, size, _EXPORTED)
        for is_name in (True, False):
            first = position + 1
            position, size = _unescape(text, first, labels, size, True)
            if position == first or (text[position] == _EQUALS) != is_name:
                return Cause.BAD_TAG.value, 0
            labels[size] = 0
            size += 1
        count = add_in_order(labels, starts, count, start)
    return 0, count


@kernel
def _build_keys(
    table: Interner, fields: Ints, db_label: Bytes, labels: Bytes, starts: Ints,
    keys: Keys, faults: Ints,
) -> None:  # fmt: skip
    text, into = table.text, keys.text
    for row, field in enumerate(fields):
        first = keys.offsets[row]
        position, size = _unescape(text, table.offsets[table.scopes[field]], into, first, False)
        keys.splits[row] = size - first
        cause, count = _read_tags(text, position, db_label, labels, starts)
        faults[row] = cause if size > first else Cause.NO_MEASUREMENT.value
        name = table.offsets[field]
        if load_word(text, name) & ~(-1 << 48) != _VALUE_FIELD:
            into[size] = _UNDERSCORE
            _, size = _unescape(text, name, into, size + 1, True)
        size = write_labels(labels, starts, count, into, size)
        keys.offsets[row + 1] = first if faults[row] else size
