"""The keys of some series in memory, and the questions that they answer."""

import abc
import contextlib
import functools
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from rackloop.core.arrays import Ids, Ints, grown
from rackloop.core.errors import BadInput
from rackloop.core.interner import ABSENT
from rackloop.core.keys import Keys
from rackloop.core.labels import Column, LabelTable, Matcher
from rackloop.core.series import NAME
from rackloop.storage import matching
from rackloop.storage.label_index import LABEL_NAMES, LabelIndex

_CACHED_VALUES = 50_000
# A table has a cell for each series and label name, whether or not the series has that label.
_USUAL_LABEL_NAMES, _MOST_CELLS = 256, 1 << 27
_COUNTED_CELLS = 2_000_000

# By name: how many series it has, and the labels that any of them has.
Metrics = dict[str, tuple[int, frozenset[str]]]


class KeyTable(abc.ABC):
    """A key's rank is its order of arrival. Any thread may read while one adds."""

    def __init__(self) -> None:
        # Most metrics have the same hosts. One list for them also lets joins skip the texts.
        spell = functools.partial(KeyTable._spell, weakref.proxy(self))  # no cycle holds its memory
        self._spelt = functools.lru_cache(32)(spell)
        self._index = LabelIndex.empty()
        self._splits = np.zeros(1, np.uint16)
        self.size = 0  # needs no lock, so that no query delays a commit
        self._reading = threading.Lock()

    @abc.abstractmethod
    def _ranks(self, series: Ids) -> Ids: ...

    @abc.abstractmethod
    def _series(self, ranks: Ids) -> Ids: ...

    def _apply(self, keys: Keys) -> Ids:
        with self._reading:
            self._index = self._index.with_room(keys)
            ranks = self._index.find(keys, create=True)
            self._splits = grown(self._splits, self._index.series.size)
            rows = np.flatnonzero((self._splits[ranks] == 0) & (keys.splits > 0))
            spelt, first = np.unique(ranks[rows], return_index=True)
            self._splits[spelt] = keys.splits[rows[first]]
            self.size = self._index.series.size
        return ranks

    @contextlib.contextmanager
    def _holding_index(self) -> Iterator[LabelIndex]:
        with self._reading:
            yield self._index

    def select(self, matchers: Sequence[Matcher]) -> Ids:
        return self._series(matching.select(self._holding_index, matchers))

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
        ranks = None if series is None else self._ranks(series)
        with self._holding_index() as index:
            if ranks is not None:
                return index.texts(index.labels_of(ranks))
            return [NAME, *index.texts(index.words_in(LABEL_NAMES))] if self.size else []

    def label_values(self, label: str, series: Ids | None = None) -> list[str]:
        """In no order."""
        ranks = None if series is None else self._ranks(series)
        with self._holding_index() as index:
            token = index.word(LABEL_NAMES, label)
            if token == ABSENT:
                return []
            values = index.words_in(token) if ranks is None else index.values_of(token, ranks)
        return index.texts(values)

    def keys(self, series: Ids) -> Keys:
        ranks = self._ranks(series)
        with self._holding_index() as index:
            return index.keys(ranks)._replace(splits=self._splits[ranks].astype(np.int64))

    def splits(self, series: Ids) -> Ints:
        ranks = self._ranks(series)
        with self._reading:
            return self._splits[ranks].astype(np.int64)

    def name_numbers(self, series: Ids) -> Ids:
        """Of each series' metric, among the table's words."""
        ranks = self._ranks(series)
        with self._holding_index() as index:
            return index.metrics(ranks)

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
    for metrics in every:
        add_metrics(total, metrics)
    return total


def add_metrics(total: Metrics, more: Metrics) -> None:
    for name, (count, labels) in more.items():
        earlier_count, earlier_labels = total.get(name, (0, labels))
        total[name] = earlier_count + count, earlier_labels | labels


def check_table(series: int, label_names: int) -> None:
    if label_names > max(_USUAL_LABEL_NAMES, _MOST_CELLS // max(series, 1)):
        raise BadInput(
            f"these {series:,} series have {label_names:,} different label names "
            "between them, which is too many at once; select fewer series"
        )
