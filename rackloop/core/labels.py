"""The labels of many series as columns, and the matchers that select series."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from rackloop.core.arrays import Ids, Ints, Mask


class Matcher(NamedTuple):
    """A PromQL label matcher. An absent label counts as empty; a pattern must match whole."""

    label: str
    operator: Literal["=", "!=", "=~", "!~"]
    value: str


class Column(NamedTuple):
    """Row i has `values[codes[i]]`. Values are distinct, and `values[0]` is "": no such label."""

    codes: Ids
    values: Sequence[str]


@dataclass(frozen=True)
class LabelTable:
    """One row a series, one column a label; the metric name is the column `__name__`."""

    size: int
    columns: Mapping[str, Column]

    @classmethod
    def from_rows(cls, rows: Sequence[Mapping[str, str]]) -> "LabelTable":
        columns = {}
        for label in sorted({label for row in rows for label in row}):
            known = {"": 0}
            codes = [known.setdefault(row.get(label, ""), len(known)) for row in rows]
            columns[label] = Column(np.array(codes, np.int32), list(known))
        return cls(len(rows), columns)

    def rows(self) -> list[dict[str, str]]:
        rows: list[dict[str, str]] = [{} for _ in range(self.size)]
        for label, (codes, values) in sorted(self.columns.items()):
            for row, code in zip(rows, codes.tolist(), strict=True):
                if code:
                    row[label] = values[code]
        return rows

    def take(self, rows: Ints | Mask) -> "LabelTable":
        size = int(np.count_nonzero(rows)) if rows.dtype == np.bool_ else len(rows)
        columns = {
            label: Column(codes[rows], values) for label, (codes, values) in self.columns.items()
        }
        return LabelTable(size, columns)
