"""A hash table in arrays that numbers byte strings 0, 1, 2... and compares them in full.

A string is interned within a scope, which is any int32. Texts that are looked up need PADDING.
"""

from typing import NamedTuple

import numpy as np

from rackloop.core.arrays import Bytes, Ids, Ints, grown
from rackloop.core.jit import inlined, kernel
from rackloop.core.words import PADDING, high_product, load_word, product, store_word

WRAPAROUND = False

ABSENT = -1

_MIXER = 0x2545F4914F6CDD1D


class Interner(NamedTuple):
    used: Ints  # the number of tokens, in an array, so that kernels can change it
    buckets: Ids  # a token plus one, or 0
    scopes: Ids
    offsets: Ints  # token t is text[offsets[t] : offsets[t + 1]]
    text: Bytes

    @classmethod
    def empty(cls) -> "Interner":
        return cls(
            np.zeros(1, np.int64),
            np.zeros(2048, np.int32),
            np.zeros(1024, np.int32),
            np.zeros(1025, np.int64),
            np.zeros(1 << 16, np.uint8),
        )

    @property
    def size(self) -> int:
        return int(self.used[0])

    @property
    def text_size(self) -> int:
        return int(self.offsets[self.size])

    def with_room(self, tokens: int, text_bytes: int) -> "Interner":
        """This table, or a larger successor, in which so much more can be interned."""
        table = self._replace(text=grown(self.text, self.text_size + text_bytes + PADDING))
        if self.size + tokens <= len(self.scopes):
            return table
        capacity = 1 << (self.size + tokens - 1).bit_length()
        table = table._replace(
            buckets=np.zeros(2 * capacity, np.int32),
            scopes=grown(self.scopes, capacity),
            offsets=grown(self.offsets, capacity + 1)[: capacity + 1],
        )
        _fill_buckets(table)
        return table

    def spelling(self, token: int) -> bytes:
        return self.text[self.offsets[token] : self.offsets[token + 1]].tobytes()


@inlined
def _first_bytes(word: int, count: int) -> int:
    return word & ~(-1 << (8 * count))


@inlined
def spells(table: Interner, token: int, text: Bytes, start: int, length: int) -> bool:
    """Whether the token's first `length` bytes stand in `text` at `start`."""
    own = table.offsets[token]
    while length >= 8:
        if load_word(table.text, own) != load_word(text, start):
            return False
        own, start, length = own + 8, start + 8, length - 8
    return _first_bytes(load_word(table.text, own) ^ load_word(text, start), length) == 0


@inlined
def stands_at(table: Interner, token: int, scope: int, text: Bytes, position: int) -> int:
    """The length of the token if it is of this scope and stands at `position`, else 0."""
    length: int = table.offsets[token + 1] - table.offsets[token]
    if table.scopes[token] != scope or position + length + 8 > len(text):
        return 0
    return length if spells(table, token, text, position, length) else 0


@inlined
def _bucket(table: Interner, scope: int, text: Bytes, start: int, end: int) -> int:
    """The bucket that holds this string, or the empty one where it belongs."""
    mixed = product(scope + 1, _MIXER)
    for position in range(start, end, 8):
        word = load_word(text, position)
        mixed ^= word if end - position >= 8 else _first_bytes(word, end - position)
        mixed = product(mixed, _MIXER) ^ high_product(mixed, _MIXER)
    mask = len(table.buckets) - 1
    bucket = mixed & mask
    while table.buckets[bucket]:
        token = table.buckets[bucket] - 1
        if (
            table.scopes[token] == scope
            and table.offsets[token + 1] - table.offsets[token] == end - start
            and spells(table, token, text, start, end - start)
        ):
            break
        bucket = (bucket + 1) & mask
    return bucket


@kernel
def intern(table: Interner, scope: int, text: Bytes, start: int, end: int, create: bool) -> int:
    """The string's token; ABSENT if it is new and `create` is false or the table is full."""
    bucket = _bucket(table, scope, text, start, end)
    if table.buckets[bucket] or not create:
        return table.buckets[bucket] - 1  # type: ignore[no-any-return]
    token: int = table.used[0]
    own = table.offsets[token]
    if token == len(table.scopes) or own + end - start + PADDING > len(table.text):
        return ABSENT
    for offset in range(0, end - start, 8):
        store_word(table.text, own + offset, load_word(text, start + offset))
    table.offsets[token + 1] = own + end - start
    table.scopes[token] = scope
    table.buckets[bucket] = token + 1
    table.used[0] = token + 1
    return token


@kernel
def _fill_buckets(table: Interner) -> None:
    for token in range(table.used[0]):
        start, end = table.offsets[token], table.offsets[token + 1]
        table.buckets[_bucket(table, table.scopes[token], table.text, start, end)] = token + 1
