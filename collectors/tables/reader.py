"""Turning a table's cells into readings."""

import re
from collections.abc import Iterator
from typing import NamedTuple, TextIO

import numpy as np

from rackloop.collectors.tables.cells import Cells, combine, read_cells
from rackloop.collectors.tables.formulas import unguard
from rackloop.collectors.tables.layout import Field, read_layout
from rackloop.collectors.tables.numbers import MISSING, TEXT, NumberReader
from rackloop.collectors.tables.options import TableOptions
from rackloop.collectors.tables.times import TimeReader
from rackloop.core.arrays import Bytes, Ints
from rackloop.core.errors import BadInput
from rackloop.core.series import NAME, series_key

_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*\s?[%°µA-Za-z/]{1,5}")
_TITLE_UNIT = re.compile(r"[\[(](\D+)[\])]$")
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_JOB = re.compile(r"job.?ids?", re.IGNORECASE)


class Rows(NamedTuple):
    """Consecutive rows. `bits` and `kinds` are indexed by field, then by row."""

    lines: Ints
    subjects: Ints  # the number of each row's set of labels
    times: Ints
    bits: Ints  # for TEXT, a key of `texts`
    kinds: Bytes
    texts: dict[int, str]


class TableReader:
    """Reads one table. Raises BadInput, naming the line, where it would have to guess."""

    def __init__(self, text: TextIO, options: TableOptions, unit_ns: int | None = None) -> None:
        self.layout = layout = read_layout(text, options)
        self._text = text
        self._options = options
        self._tags = _parse_tags(options.tag, layout.labels)
        self._times = TimeReader(options.timezone, options.time_format, unit_ns)
        self._numbers = NumberReader(options.decimal, layout.header.separator, layout.exported)
        self._subjects: list[dict[str, str]] = []
        self._subject_numbers: dict[tuple[str, ...], int] = {}
        # For each field, the place of its first number and of its first text.
        self._first_number: dict[Field, str] = {}
        self._first_text: dict[Field, str] = {}

    def __iter__(self) -> Iterator[Rows]:
        fields = self.layout.fields
        for columns in read_cells(self._text, self.layout):
            times = self._times.read(_joined([columns[index] for index in self.layout.times]))
            self._check_assumed_labels(columns)
            numeric = [field.position for field in fields if not field.is_text]
            for position in numeric:
                columns[position] = _without_unit(columns[position])
            self._numbers.learn_decimal_mark([columns[position] for position in numeric])
            shape = (len(fields), len(times))
            bits, kinds = np.empty(shape, np.int64), np.empty(shape, np.uint8)
            texts: dict[int, str] = {}
            for index, field in enumerate(fields):
                column = columns[field.position]
                distinct_bits, distinct_kinds = self._readings(field, column, texts)
                bits[index], kinds[index] = (
                    distinct_bits[column.codes],
                    distinct_kinds[column.codes],
                )
            yield Rows(columns[0].lines, self._number_subjects(columns), times, bits, kinds, texts)
        self._check_text_columns()

    def key(self, subject: int, field: int) -> bytes:
        labels = self._subjects[subject].copy()
        name = (self._options.prefix or "") + labels.pop(NAME, "") + self.layout.fields[field].name
        return series_key(name, labels)

    def notes(self) -> list[str]:
        """What was decided on the user's behalf."""
        notes = []
        if self.layout.assumed_labels:
            notes.append(f"taken as labels: {', '.join(self.layout.assumed_labels)}")
        if self._times.met_unzoned_date and not self._options.timezone:
            notes.append("dates without a zone were read as UTC (see --timezone)")
        if self._first_text and not self.layout.exported:
            titles = ", ".join(map(self._title, self._first_text))
            notes.append(f"kept as text, which export shows and queries do not: {titles}")
        filled = self._first_number | self._first_text
        if empty := [self._title(field) for field in self.layout.fields if field not in filled]:
            notes.append(f"no readings in: {', '.join(empty)}")
        return notes

    def _readings(self, field: Field, column: Cells, texts: dict[int, str]) -> tuple[Ints, Bytes]:
        """Bits and kind of each of the column's distinct cells."""
        if not field.is_text:
            bits, kinds = self._numbers.read(column.texts)
            self._check_numbers(field, column, kinds)
            if field not in self._first_text:
                return bits, kinds
        cells = list(map(unguard, column.texts)) if self.layout.exported else column.texts
        hashes = list(map(hash, cells))
        texts.update(zip(hashes, cells, strict=True))
        kinds = np.array([TEXT if cell else MISSING for cell in cells], np.uint8)
        if any(cells):
            self._first_text.setdefault(field, column.place(int(np.argmax(kinds == TEXT))))
        return np.array(hashes), kinds

    def _check_numbers(self, field: Field, column: Cells, kinds: Bytes) -> None:
        """A column holds numbers or text. A mixture is more likely a mistake than either."""
        if (kinds < TEXT).any():
            self._first_number.setdefault(field, column.place(int(np.argmax(kinds < TEXT))))
        if not (kinds == TEXT).any():
            return
        code = int(np.argmax(kinds == TEXT))
        place = self._first_text.setdefault(field, column.place(code))
        if field in self._first_number or _WITH_UNIT.fullmatch(column.texts[code]):
            raise BadInput(
                f"{place} is not a number; correct or empty the cell, "
                f"or name {column.title!r} with --label, --text or --skip"
            )

    def _check_assumed_labels(self, columns: list[Cells]) -> None:
        """Numbers below `node` may be the machines' names, or their power."""
        for label in self.layout.assumed_labels:
            column = columns[self.layout.labels[label]]
            cells = list(filter(None, column.texts))
            if cells and all(map(_NUMBER.fullmatch, cells)):
                raise BadInput(
                    f"{column.place(column.texts.index(cells[0]))} may be a name or a reading; "
                    f"pass --label {column.title!r}, or rename a column of readings"
                )

    def _check_text_columns(self) -> None:
        """Until the user has sorted the text columns, any may say which device a row is about."""
        if self.layout.exported or self._options.label or self._options.text:
            return
        for field, place in self._first_text.items():
            if _JOB.fullmatch(self._title(field)) and self.layout.assumed_labels:
                continue
            raise BadInput(
                f"{place} is text; if it says what was measured, name {self._title(field)!r} "
                "with --label, otherwise with --text or --skip"
            )

    def _number_subjects(self, columns: list[Cells]) -> Ints:
        labelled = [columns[position] for position in self.layout.labels.values()]
        lines = columns[0].lines
        codes, distinct = combine(labelled, len(lines))
        for code, cells in enumerate(distinct):
            if cells in self._subject_numbers:
                continue
            values = map(unguard, cells) if self.layout.exported else cells
            labels = dict(zip(self.layout.labels, values, strict=True)) | self._tags
            try:
                if labels.get(NAME) == "":
                    raise BadInput("the row has no metric name")
                for word in (*labels, *labels.values()):
                    series_key(word)  # refuses control characters
            except BadInput as error:
                raise BadInput(f"line {lines[np.argmax(codes == code)]}: {error}") from None
            self._subject_numbers[cells] = len(self._subjects)
            self._subjects.append(labels)
        return np.array([self._subject_numbers[cells] for cells in distinct])[codes]

    def _title(self, field: Field) -> str:
        return self.layout.header.cells[field.position]


def _without_unit(column: Cells) -> Cells:
    """`55.1 W` below `power.draw [W]`, as nvidia-smi writes it, is the number 55.1."""
    if not (unit := _TITLE_UNIT.search(column.title)):
        return column
    suffix = re.compile(rf"(?<=\d)\s?{re.escape(unit[1])}$")
    return column._replace(texts=[suffix.sub("", text) for text in column.texts])


def _joined(columns: list[Cells]) -> Cells:
    """A date column and a time column as one."""
    if len(columns) == 1:
        return columns[0]
    codes, distinct = combine(columns, len(columns[0].lines))
    title = " and ".join(column.title for column in columns)
    return Cells(title, [" ".join(cells).strip() for cells in distinct], codes, columns[0].lines)


def _parse_tags(specs: list[str], labels: dict[str, int]) -> dict[str, str]:
    tags: dict[str, str] = {}
    for spec in specs:
        label, _, value = spec.partition("=")
        if not label or not value or label == NAME:
            raise BadInput(f"--tag {spec}: write LABEL=VALUE, such as host=n01")
        if label in labels or label in tags:
            raise BadInput(f"the label {label!r} is given twice")
        tags[label] = value
    return tags
