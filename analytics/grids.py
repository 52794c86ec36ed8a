"""Relabelling grids and lining their rows up, a column at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rackloop.core.arrays import Floats, Ints, Mask, offsets_of
from rackloop.core.errors import BadInput
from rackloop.core.grid import Grid, Steps
from rackloop.core.labels import Column, LabelTable
from rackloop.core.series import format_series


def empty(steps: Steps) -> Grid:
    shape = (0, steps.size)
    return Grid(LabelTable(0, {}), steps, np.zeros(shape), np.zeros(shape, np.bool_))


def take(grid: Grid, rows: Ints | Mask) -> Grid:
    return Grid(grid.labels.take(rows), grid.steps, grid.values[rows], grid.present[rows])


def having(table: LabelTable, labels: Mapping[str, str]) -> Mask:
    """The rows with all these labels; "" asks for a label's absence."""
    rows = np.ones(table.size, np.bool_)
    for label, value in labels.items():
        codes, values = table.columns.get(label, Column(np.zeros(table.size, np.int32), [""]))
        rows &= codes == (values.index(value) if value in values else -1)
    return rows


def select(grid: Grid, labels: Mapping[str, str]) -> Grid:
    """The rows with all these labels, which are dropped from them."""
    return relabel(take(grid, having(grid.labels, labels)), dict.fromkeys(labels, ""))


def relabel(grid: Grid, labels: Mapping[str, str]) -> Grid:
    """Set these labels on every row; "" drops one."""
    size = grid.labels.size
    columns = {label: kept for label, kept in grid.labels.columns.items() if label not in labels}
    for label, value in labels.items():
        if value:
            columns[label] = Column(np.ones(size, np.int32), ["", value])
    return replace(grid, labels=LabelTable(size, columns))


def unite(tables: Sequence[LabelTable]) -> tuple[LabelTable, list[Ints]]:
    """The distinct rows of all tables, and for each table where its rows are among them."""
    offsets = offsets_of(np.array([table.size for table in tables], np.int64))
    columns = {}
    places = np.zeros(offsets[-1], np.int64)
    for label in sorted({label for table in tables for label in table.columns}):
        known = {"": 0}
        codes = np.zeros(len(places), np.int32)
        for table, start in zip(tables, offsets, strict=False):
            if column := table.columns.get(label):
                used, inverse = np.unique(column.codes, return_inverse=True)
                shared = [known.setdefault(column.values[code], len(known)) for code in used]
                codes[start : start + table.size] = np.array(shared, np.int32)[inverse]
        columns[label] = Column(codes, list(known))
        places = np.unique(places * len(known) + codes, return_inverse=True)[1]
    firsts = np.unique(places, return_index=True)[1]
    return LabelTable(len(places), columns).take(firsts), np.split(places, offsets[1:-1])


def align(grids: Sequence[Grid]) -> list[Grid]:
    """Each grid over the same distinct rows. Equal rows of one grid merge unless they overlap."""
    labels, places = unite([grid.labels for grid in grids])
    return [_spread([grid], [rows], labels) for grid, rows in zip(grids, places, strict=True)]


def merge(grids: Sequence[Grid]) -> Grid:
    """One grid with the rows of several, which have the same steps."""
    labels, places = unite([grid.labels for grid in grids])
    return _spread(grids, places, labels)


def readings(grid: Grid) -> Floats:
    """The values with NaN where there is none, so that no comparison holds there."""
    return np.where(grid.present, grid.values, np.nan)


def _spread(grids: Sequence[Grid], places: Sequence[Ints], labels: LabelTable) -> Grid:
    steps = grids[0].steps
    values = np.zeros(labels.size * steps.size)
    counts = np.zeros(len(values), np.int64)
    for grid, rows in zip(grids, places, strict=True):
        cells = (rows[:, None] * steps.size + np.arange(steps.size))[grid.present]
        values[cells] = grid.values[grid.present]
        counts += np.bincount(cells, minlength=len(values))
    if counts.max(initial=0) > 1:
        twice = labels.take(np.array([counts.argmax() // steps.size])).rows()[0]
        raise BadInput(
            f"several series of the result become {format_series(twice)}; "
            "aggregate them, or tell them apart with label_replace"
        )
    shape = (labels.size, steps.size)
    return Grid(labels, steps, values.reshape(shape), (counts > 0).reshape(shape))
