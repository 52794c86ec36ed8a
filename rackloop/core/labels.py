"""The labels of many series as columns, and the matchers that select series."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from rackloop.core.arrays import Ids, Ints, Mask, offsets_of

FEW_VALUES = 16  # carried along without asking whether a row has them


class Matcher(NamedTuple):
    """A PromQL label matcher. An absent label counts as empty; a pattern must match whole."""

    label: str
    operator: Literal["=", "!=", "=~", "!~"]
    value: str


class Column(NamedTuple):
    """Row i has `values[codes[i]]`. Values are distinct, and `values[0]` is "": no such label."""

    codes: Ids
    values: Sequence[str]

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Column":
        """One row for each text."""
        known = {"": 0}
        codes = [known.setdefault(text, len(known)) for text in texts]
        return cls(np.array(codes, np.int32), list(known))

    def take(self, rows: Ints | Ids | Mask) -> "Column":
        return Column(self.codes[rows], self.values)

    def compact(self) -> "Column":
        """The same column with only the values in use, sorted, so that codes order as texts do."""
        used = np.zeros(len(self.values), np.bool_)
        used[0] = used[self.codes] = True
        kept = sorted(np.flatnonzero(used).tolist(), key=self.values.__getitem__)
        recoded = np.empty(len(used), np.int32)
        recoded[kept] = np.arange(len(kept))
        return Column(recoded[self.codes], [self.values[code] for code in kept])

    @classmethod
    def joined(cls, columns: Sequence["Column"]) -> "Column":
        """The rows of each in turn, with the values in the order in which they first come."""
        first = columns[0].values
        if all(each.values is first or each.values == first for each in columns):
            return cls(np.concatenate([each.codes for each in columns]), first)
        # Columns that were taken from one table share its lists, which are then translated once.
        sharing: dict[int, list[Column]] = {}
        for column in columns:
            sharing.setdefault(id(column.values), []).append(column)
        known = {"": 0}
        translations = {key: _translation(group, known) for key, group in sharing.items()}
        starts = offsets_of(np.array([len(column.codes) for column in columns])).tolist()
        codes = np.empty(starts[-1], np.int32)
        for (own, values), start in zip(columns, starts, strict=False):
            translations[id(values)].take(own, out=codes[start : start + len(own)], mode="clip")
        return cls(codes, list(known))


def _translation(columns: Sequence[Column], known: dict[str, int]) -> Ids:
    """From the codes of columns that share their values to those in `known`, which grows."""
    values = columns[0].values
    used = np.full(len(values), len(values) <= FEW_VALUES)
    for column in columns if len(values) > FEW_VALUES else ():
        used[column.codes] = True
    codes, translation = np.flatnonzero(used), np.zeros(len(values), np.int32)
    translation[codes] = [known.setdefault(values[code], len(known)) for code in codes.tolist()]
    return translation


@dataclass(frozen=True)
class LabelTable:
    """One row a series, one column a label; the metric name is the column `__name__`."""

    size: int
    columns: Mapping[str, Column]

    @classmethod
    def from_rows(cls, rows: Sequence[Mapping[str, str]]) -> "LabelTable":
        labels = sorted({label for row in rows for label in row})
        columns = {label: Column.of(row.get(label, "") for row in rows) for label in labels}
        return cls(len(rows), columns)

    def rows(self) -> list[dict[str, str]]:
        rows: list[dict[str, str]] = [{} for _ in range(self.size)]
        for label, (codes, values) in sorted(self.columns.items()):
            having = codes.nonzero()[0]
            for row, code in zip(having.tolist(), codes[having].tolist(), strict=True):
                rows[row][label] = values[code]
        return rows

    def take(self, rows: Ints | Mask) -> "LabelTable":
        size = int(np.count_nonzero(rows)) if rows.dtype == np.bool_ else len(rows)
        columns = {
            label: Column(codes[rows], values) for label, (codes, values) in self.columns.items()
        }
        return LabelTable(size, columns)

    def column(self, label: str) -> Column:
        """A label that no row has gives a column of empty values."""
        return self.columns.get(label) or Column(np.zeros(self.size, np.int32), [""])

    def texts(self, label: str) -> list[str]:
        """Each row's value of the label."""
        codes, values = self.column(label)
        return [values[code] for code in codes.tolist()]

    def only(self, labels: Collection[str]) -> "LabelTable":
        return self.without([label for label in self.columns if label not in labels])

    def without(self, labels: Collection[str]) -> "LabelTable":
        kept = {label: column for label, column in self.columns.items() if label not in labels}
        return LabelTable(self.size, kept)

    def with_column(self, label: str, column: Column) -> "LabelTable":
        return LabelTable(self.size, {**self.columns, label: column})

    @classmethod
    def joined(cls, tables: Sequence["LabelTable"]) -> "LabelTable":
        """The rows of each in turn."""
        tables = [table for table in tables if table.size]
        if len(tables) == 1:
            return tables[0]
        columns = {
            label: Column.joined([table.column(label) for table in tables])
            for label in sorted({label for table in tables for label in table.columns})
        }
        return cls(sum(table.size for table in tables), columns)

    def followed_by(self, other: "LabelTable") -> "LabelTable":
        return self.joined([self, other])

    def groups(self) -> tuple[Ints, Ints]:
        """Number the distinct rows: each row's number, and the first row with each number."""
        keys = np.zeros(self.size, np.int64)
        if self.size < 2:
            return keys, keys.copy()
        bound = 1
        for codes, values in self.columns.values():
            if bound * len(values) >= 2**63:
                keys, bound = np.unique(keys, return_inverse=True)[1], self.size
            keys = keys * len(values) + codes
            bound *= len(values)
        _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
        return numbers, firsts

    def order(self) -> Ints:
        """The rows sorted by their values, label by label in the order of the labels' names."""
        columns = [column for _, column in sorted(self.columns.items()) if self.size > 1]
        keys = [(each.compact() if len(each.values) > 2 else each).codes for each in columns]
        return np.lexsort(keys[::-1]) if keys else np.arange(self.size)
