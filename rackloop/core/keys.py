"""Many series keys in two arrays, and the rules that a key must meet."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rackloop.core.arrays import Bytes, Ints, offsets_of
from rackloop.core.causes import Cause
from rackloop.core.jit import inlined, kernel
from rackloop.core.limits import KEY_BYTES, LABELS
from rackloop.core.words import PADDING, load_word, padded, store_word

_BACKSLASH, _HASH = b"\\#"
_NAME_LABEL = int.from_bytes(b"__name__", "little")


class Keys(NamedTuple):
    """Key i is `text[offsets[i] : offsets[i + 1]]`, spelled as by `series_key`.

    `splits[i]` is how many bytes of its name were a line-protocol measurement, or 0.
    """

    text: Bytes  # padded
    offsets: Ints
    splits: Ints

    @classmethod
    def of(cls, keys: Sequence[bytes]) -> "Keys":
        lengths = np.fromiter(map(len, keys), np.int64, len(keys))
        text = io.BytesIO()
        text.writelines(keys)  # a join would take 80 bytes for each key
        return cls(padded(text.getbuffer()), offsets_of(lengths), np.zeros(len(keys), np.int64))

    @property
    def size(self) -> int:
        return len(self.splits)

    def take(self, rows: Ints) -> "Keys":
        offsets = offsets_of(self.offsets[rows + 1] - self.offsets[rows])
        taken = Keys(np.zeros(offsets[-1] + PADDING, np.uint8), offsets, self.splits[rows])
        _copy_keys(self, rows, taken)
        return taken

    def faults(self, host: str = "") -> Ints:
        """The Cause for which each key is refused, or 0. With `host`, other hosts' keys are."""
        faults = np.empty(self.size, np.int64)
        _find_faults(self, padded(f"host\0{host}".encode() if host else b""), faults)
        return faults


@kernel
def _copy_keys(keys: Keys, rows: Ints, into: Keys) -> None:
    for number, row in enumerate(rows):
        start, target = keys.offsets[row], into.offsets[number]
        for offset in range(0, keys.offsets[row + 1] - start, 8):
            store_word(into.text, target + offset, load_word(keys.text, start + offset))
    store_word(into.text, into.offsets[-1], 0)  # the last word may have run into the padding


@inlined
def word_end(text: Bytes, start: int, end: int) -> int:
    """Where the name or label that starts at `start` ends, in a key that ends at `end`."""
    while start < end and text[start]:
        start += 1
    return start


@inlined
def sorts_before(text: Bytes, start: int, other: int) -> bool:
    """Compare two words that each end in a NUL."""
    while text[start] and text[start] == text[other]:
        start, other = start + 1, other + 1
    return text[start] < text[other]  # type: ignore[no-any-return]


@kernel
def is_utf8(text: Bytes, start: int, end: int) -> bool:
    while start < end:
        lead = text[start]
        start += 1
        if lead < 0x80:
            continue
        following = 1 if lead < 0xE0 else 2 if lead < 0xF0 else 3
        if not 0xC2 <= lead <= 0xF4 or start + following > end:
            return False
        # The narrower ranges exclude overlong forms, surrogates and what lies past U+10FFFF.
        low = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        high = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        for _ in range(following):
            if not low <= text[start] <= high:
                return False
            start, low, high = start + 1, 0x80, 0xBF
    return True


@inlined
def _text_fault(text: Bytes, start: int, end: int) -> int:
    if end - start > KEY_BYTES:
        return Cause.NAME_TOO_LONG.value
    for position in range(start, end):
        if 0 < text[position] < 0x20 or text[position] == 0x7F:
            return Cause.BAD_TEXT.value
    return 0 if is_utf8(text, start, end) else Cause.BAD_TEXT.value


@inlined
def _shape_fault(text: Bytes, start: int, end: int, required: Bytes) -> int:
    """Line protocol must be able to say every stored name, hence no leading # or last backslash."""
    if text[start] == _HASH:
        return Cause.BAD_NAME.value
    words, label, wanted = 0, -1, len(required) - PADDING
    while start <= end:
        stop = word_end(text, start, end)
        if stop == start or text[stop - 1] == _BACKSLASH:
            return Cause.BAD_NAME.value
        if words % 2:
            if stop == end or (stop - start == 8 and load_word(text, start) == _NAME_LABEL):
                return Cause.BAD_NAME.value
            if label >= 0 and not sorts_before(text, label, start):
                return Cause.REPEATED_LABEL.value
            label = start
        elif words and stop - label == wanted:
            same = 0
            while same < wanted and text[label + same] == required[same]:
                same += 1
            wanted = 0 if same == wanted else wanted
        words, start = words + 1, stop + 1
    if words // 2 > LABELS:
        return Cause.TOO_MANY_LABELS.value
    return Cause.OTHER_HOST.value if wanted else 0


@kernel
def _find_faults(keys: Keys, required: Bytes, faults: Ints) -> None:
    for row in range(len(faults)):
        start, end = keys.offsets[row], keys.offsets[row + 1]
        faults[row] = _text_fault(keys.text, start, end)
        if not faults[row]:
            faults[row] = _shape_fault(keys.text, start, end, required)
