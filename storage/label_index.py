"""The catalogue in memory: series as lists of interned labels, and who has each label."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from rackloop.core.arrays import Bytes, Ids, Ints, Mask, grown, offsets_of
from rackloop.core.interner import ABSENT, Interner, intern, stands_at
from rackloop.core.jit import inlined, kernel
from rackloop.core.keys import Keys, word_end
from rackloop.core.limits import LABELS
from rackloop.core.series import NAME
from rackloop.core.words import PADDING, padded

# In `words`, a label's name has this scope, and a value has the token of its name.
LABEL_NAMES = -1
NAME_TOKEN = 0

# Columns of `postings`.
COUNT, LATEST = 0, 1

_TOKEN_BYTES = 4


class LabelIndex(NamedTuple):
    words: Interner
    series: Interner  # a series is its values' tokens as int32, the metric's first
    postings: Ids  # for each value: how many series have it, and the latest of them
    earlier: Ids  # for each token in `series.text`: the series that had it before

    @classmethod
    def empty(cls) -> "LabelIndex":
        words = Interner.empty()
        intern(words, LABEL_NAMES, padded(NAME.encode()), 0, len(NAME), True)
        index = cls(words, Interner.empty(), np.zeros((0, 2), np.int32), np.zeros(0, np.int32))
        return index.with_room(Keys.of([]))

    @property
    def tokens(self) -> Ids:
        return self.series.text.view(np.int32)

    def with_room(self, keys: Keys) -> "LabelIndex":
        text_bytes = int(keys.offsets[-1])
        word_count = keys.size + text_bytes - int(np.count_nonzero(keys.text[:text_bytes]))
        words = self.words.with_room(word_count, text_bytes)
        series = self.series.with_room(keys.size, word_count * _TOKEN_BYTES)
        if spare := len(series.text) % _TOKEN_BYTES:
            series = series._replace(text=np.append(series.text, series.text[spare:_TOKEN_BYTES]))
        postings = grown(self.postings, len(words.scopes))
        earlier = grown(self.earlier, len(series.text) // _TOKEN_BYTES)
        return LabelIndex(words, series, postings, earlier)

    def find(self, keys: Keys, create: bool = False) -> Ids:
        """The series of each key, or ABSENT. To create, keys must be valid and have room."""
        found = np.empty(keys.size, np.int32)
        spelling = np.zeros((LABELS + 1) * _TOKEN_BYTES + PADDING, np.uint8)
        latest = np.zeros(2 * LABELS + 3, np.int32)
        _find(self, self.tokens, keys, create, spelling, spelling.view(np.int32), latest, found)
        return found

    def word(self, scope: int, text: str) -> int:
        spelling = text.encode(errors="surrogatepass")
        return intern(self.words, scope, padded(spelling), 0, len(spelling), False)

    def known_words(self, scope: int, texts: Collection[str]) -> Ints:
        joined = "\0".join(texts).encode(errors="surrogatepass")
        if joined.count(0) >= len(texts):  # no word has a NUL
            proper = [text for text in texts if "\0" not in text]
            return self.known_words(scope, proper) if proper else np.zeros(0, np.int64)
        found = np.empty(len(texts), np.int64)
        return found[: _find_words(self.words, scope, padded(joined), len(joined), found)]

    def texts(self, words: Ints | Ids) -> list[str]:
        """Needs no lock, since a word never changes."""
        text, offsets = self.words.text.data, self.words.offsets
        spans = zip(offsets[words].tolist(), offsets[words + 1].tolist(), strict=True)
        return [str(text[start:end], "utf-8") for start, end in spans]

    def words_in(self, scope: int) -> Ints:
        return np.flatnonzero(self.words.scopes[1 : self.words.size] == scope) + 1

    def series_with(self, values: Ints) -> Ids:
        """The series that have any of these values of one label, in rising order."""
        found = np.empty(self.postings[values, COUNT].sum(), np.int32)
        _follow_postings(self, self.tokens, values, found)
        if len(values) > 1:
            found.sort()
        return found

    def column(self, label: int, series: Ids) -> Ids:
        """The token of each series' value for a label, or 0 if it has none."""
        values = np.zeros(len(series), np.int32)
        _fill_column(self.series.offsets, self.tokens, self.words.scopes, label, series, values)
        return values

    def having(self, series: Ids, listed: Mask, wanted: bool) -> Ids:
        """Those that have one of the listed values, or if not `wanted`, none of them."""
        kept = np.empty(len(series), np.int32)
        return kept[: _keep_having(self.series.offsets, self.tokens, series, listed, wanted, kept)]

    def words_of(self, series: Ids) -> Ints:
        """The values that any of these series has, for whichever label."""
        used = np.zeros(self.words.size, np.bool_)
        _mark_values(self.series.offsets, self.tokens, series, used)
        return used.nonzero()[0]

    def values_of(self, label: int, series: Ids) -> Ints:
        words = self.words_of(series)
        values: Ints = words[self.words.scopes[words] == label]
        return values

    def labels_of(self, series: Ids) -> Ints:
        """The tokens of the label names that any of these series has."""
        return np.bincount(self.words.scopes[self.words_of(series)]).nonzero()[0]

    def keys(self, series: Ids) -> Keys:
        """Without their splits."""
        lengths = np.empty(len(series), np.int64)
        _spell_keys(self, self.tokens, series, lengths, np.zeros(0, np.uint8))
        text = np.zeros(lengths.sum() + PADDING, np.uint8)
        _spell_keys(self, self.tokens, series, lengths, text)
        return Keys(text, offsets_of(lengths), np.zeros(len(series), np.int64))

    def metrics(self, series: Ids) -> Ids:
        return self.tokens[self.series.offsets[series] // _TOKEN_BYTES]


@inlined
def _entries(offsets: Ints, series: int) -> range:
    return range(offsets[series] // _TOKEN_BYTES, offsets[series + 1] // _TOKEN_BYTES)


@inlined
def _tokenise(
    words: Interner, text: Bytes, start: int, end: int, create: bool, latest: Ids, into: Ids
) -> int:
    """Returns the number of values, or 0 if the key has an unknown word or is malformed.

    Neighbouring keys share most words, so the `latest` at each place is tried before the hash.
    """
    count, place, scope = 0, 0, NAME_TOKEN
    while start <= end:
        token = latest[place]
        stop = start + stands_at(words, token, scope, text, start)
        if not start < stop <= end or (stop < end and text[stop]):
            stop = word_end(text, start, end)
            token = intern(words, scope, text, start, stop, create)
        if token == ABSENT or count > LABELS:
            return 0
        latest[place], place = token, place + 1
        if scope == LABEL_NAMES:
            scope = token
        else:
            into[count] = token
            count, scope = count + 1, LABEL_NAMES
        start = stop + 1
    return count if scope == LABEL_NAMES else 0


@kernel
def _find(
    index: LabelIndex, tokens: Ids, keys: Keys, create: bool,
    spelling: Bytes, spelt: Ids, latest: Ids, found: Ids,
) -> None:  # fmt: skip
    for row in range(len(found)):
        start, end = keys.offsets[row], keys.offsets[row + 1]
        count = _tokenise(index.words, keys.text, start, end, create, latest, spelt)
        next_series = index.series.used[0]
        found[row] = intern(index.series, 0, spelling, 0, count * _TOKEN_BYTES, create)
        if found[row] == next_series:
            for entry in _entries(index.series.offsets, next_series):
                index.earlier[entry] = index.postings[tokens[entry], LATEST]
                index.postings[tokens[entry], LATEST] = next_series
                index.postings[tokens[entry], COUNT] += 1


@inlined
def _spell_word(words: Interner, word: int, text: Bytes, end: int) -> int:
    start, length = words.offsets[word], words.offsets[word + 1] - words.offsets[word]
    for offset in range(length if len(text) else 0):
        text[end + offset] = words.text[start + offset]
    return end + length  # type: ignore[no-any-return]


@kernel
def _spell_keys(index: LabelIndex, tokens: Ids, series: Ids, lengths: Ints, text: Bytes) -> None:
    """Into zeros. Only measures them if `text` is empty."""
    end = 0
    for row in range(len(series)):
        start = end
        for entry in _entries(index.series.offsets, series[row]):
            label = index.words.scopes[tokens[entry]]
            if label != NAME_TOKEN:
                end = _spell_word(index.words, label, text, end + 1) + 1
            end = _spell_word(index.words, tokens[entry], text, end)
        lengths[row] = end - start


@kernel
def _follow_postings(index: LabelIndex, tokens: Ids, values: Ints, found: Ids) -> None:
    place = len(found)
    for value in values:
        series = index.postings[value, LATEST]
        for _ in range(index.postings[value, COUNT]):
            place -= 1
            found[place] = series
            entry = index.series.offsets[series] // _TOKEN_BYTES
            while tokens[entry] != value:
                entry += 1
            series = index.earlier[entry]


@kernel
def _fill_column(
    offsets: Ints, tokens: Ids, scopes: Ids, label: int, series: Ids, values: Ids
) -> None:
    for row in range(len(series)):
        for entry in _entries(offsets, series[row]):
            if scopes[tokens[entry]] == label:
                values[row] = tokens[entry]


@kernel
def _find_words(words: Interner, scope: int, text: Bytes, end: int, found: Ints) -> int:
    start = count = 0
    while start <= end:
        stop = word_end(text, start, end)
        found[count] = intern(words, scope, text, start, stop, False)
        start, count = stop + 1, count + (found[count] != ABSENT)
    return count


@kernel
def _keep_having(
    offsets: Ints, tokens: Ids, series: Ids, listed: Mask, wanted: bool, kept: Ids
) -> int:
    count = 0
    for each in series:
        has = False
        for entry in _entries(offsets, each):
            has |= listed[tokens[entry]]
        kept[count] = each
        count += has == wanted
    return count


@kernel
def _mark_values(offsets: Ints, tokens: Ids, series: Ids, used: Mask) -> None:
    for each in series:
        for entry in _entries(offsets, each):
            used[tokens[entry]] = True
