"""Series whose ids follow from their rank in one of the backend's logs of keys."""

import contextlib
import functools
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from rackloop.core.arrays import Ids, Ints, Mask, grown
from rackloop.core.errors import BadInput
from rackloop.core.interner import ABSENT
from rackloop.core.keys import Keys
from rackloop.core.labels import Column, LabelTable, Matcher
from rackloop.core.series import NAME
from rackloop.storage import key_chunks, matching
from rackloop.storage.backends.backend import Backend
from rackloop.storage.label_index import LABEL_NAMES, LabelIndex

_CACHED_VALUES = 50_000
# A table has a cell for each series and label name, whether or not the series has that label.
_USUAL_LABEL_NAMES, _MOST_CELLS = 256, 1 << 27
_COUNTED_CELLS = 2_000_000

# Is given keys, which of them are unknown, and the log's size. Says which of those to add.
Room = Callable[[Keys, Mask, int], Mask]
# By name: how many series it has, and the labels that any of them has.
Metrics = dict[str, tuple[int, frozenset[str]]]


class KeyLog:
    """Any thread may read while one registers."""

    def __init__(self, backend: Backend, log: int, first_id: int) -> None:
        self._backend, self._log, self._first = backend, log, np.int32(first_id)
        # Most metrics have the same hosts. One list for them also lets joins skip the texts.
        spell = functools.partial(KeyLog._spell, weakref.proxy(self))  # no cycle holds its memory
        self._spelt = functools.lru_cache(32)(spell)
        self._index = LabelIndex.empty()
        self._splits = np.zeros(1, np.uint16)
        self._chunks = 0
        self.size = 0  # needs no lock, so that no query delays a commit
        self._reading = threading.Lock()
        self._extending = threading.RLock()
        self.catch_up()

    def catch_up(self) -> None:
        """Take in what the log has beyond what is in memory."""
        with self._extending:
            for keys, chunks in key_chunks.read(self._backend, self._log, self._chunks):
                self._apply(keys, chunks)

    def register(self, keys: Keys, room: Room) -> Ids:
        """The series of each valid key, durable on return, or ABSENT."""
        while (series := self.try_to_register(keys, room)) is None:
            self.catch_up()
        return series

    def try_to_register(self, keys: Keys, room: Room) -> Ids | None:
        """None if another agent has extended the log."""
        with self._extending:
            ranks = self._index.find(keys)
            unknown = ranks == ABSENT
            # A series that so far was only written by name takes its first spelling.
            first_spelling = ~unknown & (keys.splits > 0) & (self._splits[ranks] == 0)
            if len(rows := np.flatnonzero(room(keys, unknown, self.size) | first_spelling)):
                news = keys.take(rows)
                chunk = key_chunks.encode(news)
                if not self._backend.append_catalogue(self._log, self._chunks, chunk):
                    return None
                ranks[rows] = self._apply(news, 1)
        return np.where(ranks == ABSENT, ranks, ranks + self._first)

    def _apply(self, keys: Keys, chunks: int) -> Ids:
        with self._reading:
            self._index = self._index.with_room(keys)
            ranks = self._index.find(keys, create=True)
            self._splits = grown(self._splits, self._index.series.size)
            rows = np.flatnonzero((self._splits[ranks] == 0) & (keys.splits > 0))
            spelt, first = np.unique(ranks[rows], return_index=True)
            self._splits[spelt] = keys.splits[rows[first]]
            self._chunks, self.size = self._chunks + chunks, self._index.series.size
        return ranks

    @contextlib.contextmanager
    def _holding_index(self) -> Iterator[LabelIndex]:
        with self._reading:
            yield self._index

    def _ranks(self, series: Ids) -> Ids:
        return np.subtract(series, self._first, dtype=np.int32)

    def select(self, matchers: Sequence[Matcher]) -> Ids:
        return matching.select(self._holding_index, matchers) + self._first

    def labels(self, series: Ids) -> LabelTable:
        ranks = self._ranks(series)
        with self._holding_index() as index:
            words = index.words_of(ranks)
            scopes = index.words.scopes[words]
            labels = np.bincount(scopes).nonzero()[0]
            check_table(len(ranks), len(labels))
            tokens = [index.column(label, ranks) for label in labels.tolist()]
            codes = np.empty(index.words.size, np.int32)
        codes[0], columns = 0, {}
        for label, name, own in zip(labels.tolist(), index.texts(labels), tokens, strict=True):
            values = words[scopes == label]
            codes[values] = np.arange(1, len(values) + 1)
            spell = self._spelt if len(values) <= _CACHED_VALUES else self._spell
            columns[name] = Column(codes[own], spell(values.astype(np.int32).tobytes()))
        return LabelTable(len(ranks), columns)

    def _spell(self, words: bytes) -> list[str]:
        return ["", *self._index.texts(np.frombuffer(words, np.int32).copy())]

    def label_names(self, series: Ids | None = None) -> list[str]:
        """In no order."""
        with self._holding_index() as index:
            if series is not None:
                return index.texts(index.labels_of(self._ranks(series)))
            return [NAME, *index.texts(index.words_in(LABEL_NAMES))] if self.size else []

    def label_values(self, label: str, series: Ids | None = None) -> list[str]:
        """In no order."""
        with self._holding_index() as index:
            token = index.word(LABEL_NAMES, label)
            if token == ABSENT:
                return []
            if series is None:
                values = index.words_in(token)
            else:
                values = index.values_of(token, self._ranks(series))
        return index.texts(values)

    def keys(self, series: Ids) -> Keys:
        ranks = self._ranks(series)
        with self._holding_index() as index:
            return index.keys(ranks)._replace(splits=self._splits[ranks].astype(np.int64))

    def splits(self, series: Ids) -> Ints:
        with self._reading:
            return self._splits[self._ranks(series)].astype(np.int64)

    def name_numbers(self, series: Ids) -> Ids:
        """Of each series' metric, among the log's words."""
        with self._holding_index() as index:
            return index.metrics(self._ranks(series))

    def metrics(self) -> Metrics:
        counts: Counter[str] = Counter()
        labels: defaultdict[str, set[str]] = defaultdict(set)
        series = self.select([])
        rows = max(1, _COUNTED_CELLS // max(1, len(self.label_names())))
        for first in range(0, len(series), rows):
            columns = dict(self.labels(series[first : first + rows]).columns)
            codes, names = columns.pop(NAME)
            for code, count in zip(*np.unique(codes, return_counts=True), strict=True):
                counts[names[code]] += int(count)
            for label, column in columns.items():
                for code in np.unique(codes[column.codes > 0]):
                    labels[names[code]].add(label)
        return {name: (count, frozenset(labels[name])) for name, count in counts.items()}


def summed(*every: Metrics) -> Metrics:
    total: Metrics = {}
    for name, (count, labels) in (item for metrics in every for item in metrics.items()):
        earlier_count, earlier_labels = total.get(name, (0, labels))
        total[name] = earlier_count + count, earlier_labels | labels
    return total


def check_table(series: int, label_names: int) -> None:
    if label_names > max(_USUAL_LABEL_NAMES, _MOST_CELLS // max(series, 1)):
        raise BadInput(
            f"these {series:,} series have {label_names:,} different label names "
            "between them, which is too many at once; select fewer series"
        )
