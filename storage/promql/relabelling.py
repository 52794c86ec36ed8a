"""label_replace and label_join, computed once for each distinct input."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rackloop.core.errors import BadInput
from rackloop.core.grid import Grid
from rackloop.core.labels import Column, LabelTable
from rackloop.core.limits import KEY_BYTES
from rackloop.core.series import NAME
from rackloop.storage.promql.patterns import compile_pattern
from rackloop.storage.promql.vectors import UNNAMED, merge_duplicates

_REFERENCE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)\})")


def check_label_name(label: str) -> None:
    if not label or "\0" in label:
        raise BadInput(f"invalid label name {label!r}")


def label_replace(grid: Grid, target: str, template: str, source: str, pattern: str) -> Grid:
    _checked(template)
    compiled = compile_pattern(pattern)
    sources = grid.labels.column(source).compact()
    matches = [compiled.fullmatch(text) for text in sources.values]
    replaced = Column.of(_checked(_expand(template, found)) if found else "" for found in matches)
    matched = np.array([found is not None for found in matches])[sources.codes]
    # Rows that do not match keep what they had.
    both = Column.joined([grid.labels.column(target), replaced.take(sources.codes)])
    size = grid.labels.size
    labels = _assign(grid.labels, target, both.take(np.arange(size) + size * matched))
    if target == NAME:
        codes, values = grid.labels.column(UNNAMED)
        labels = labels.with_column(UNNAMED, Column(codes * ~matched, values))
    return merge_duplicates(replace(grid, labels=labels))


def label_join(grid: Grid, target: str, separator: str, sources: Sequence[str]) -> Grid:
    _checked(separator)
    for source in sources:
        check_label_name(source)
    inputs = grid.labels.only(sources)
    groups, firsts = inputs.groups()
    joined = Column.of(
        _checked(separator.join(row.get(source, "") for source in sources))
        for row in inputs.take(firsts).rows()
    )
    labels = _assign(grid.labels, target, joined.take(groups))
    return merge_duplicates(replace(grid, labels=labels))


def _assign(labels: LabelTable, target: str, column: Column) -> LabelTable:
    check_label_name(target)
    return labels.without([UNNAMED] if target == NAME else []).with_column(target, column)


def _checked(value: str) -> str:
    """Nested calls could otherwise double a value's length at every level."""
    if len(value) > KEY_BYTES:
        raise BadInput(f"the query makes a label value of over {KEY_BYTES} characters")
    return value


def _expand(template: str, found: re.Match[str]) -> str:
    """Fill in `$1`, `${name}` and `$$`; a group that does not exist is empty."""

    def group(reference: re.Match[str]) -> str:
        name = reference[1] or reference[2]
        if name is None:
            return "$"
        try:
            return found.group(int(name) if name.isdecimal() else name) or ""
        except (IndexError, ValueError):
            return ""

    return _REFERENCE.sub(group, template)
