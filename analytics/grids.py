"""Relabelling grids and lining their rows up, a column at a time."""

from collections.abc import Mapping, Sequence

import numpy as np

from rackloop.analytics.rows import unite as unite
from rackloop.core.arrays import Floats, Ints, Mask
from rackloop.core.errors import BadInput
from rackloop.core.grid import Grid, Steps
from rackloop.core.labels import Column, LabelTable
from rackloop.core.series import format_series


def empty(steps: Steps) -> Grid:
    shape = (0, steps.size)
    return Grid(LabelTable(0, {}), steps, np.zeros(shape), np.zeros(shape, np.bool_))


def take(grid: Grid, rows: Ints | Mask) -> Grid:
    if rows.dtype == np.bool_:
        if rows.all():
            return grid
        rows = np.flatnonzero(rows)
    values, present = grid.values.take(rows, axis=0), grid.present.take(rows, axis=0)
    return Grid(grid.labels.take(rows), grid.steps, values, present)


def without_empty_rows(grid: Grid) -> Grid:
    return take(grid, any_step(grid.present))


def any_step(cells: Mask) -> Mask:
    """`any` along each row, which numpy does slowly for a single column."""
    return cells[:, 0] if cells.shape[1] == 1 else np.any(cells, axis=1)


def having(table: LabelTable, labels: Mapping[str, str]) -> Mask:
    """The rows with all these labels; "" asks for a label's absence."""
    rows = np.ones(table.size, np.bool_)
    for label, value in labels.items():
        codes, values = table.column(label)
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
    return Grid(LabelTable(size, columns), grid.steps, grid.values, grid.present)


def stack(grids: Sequence[Grid]) -> Grid:
    """The rows of one after those of another, equal or not. They have the same steps."""
    return Grid(
        LabelTable.joined([grid.labels for grid in grids]),
        grids[0].steps,
        np.concatenate([grid.values for grid in grids], dtype=np.float64),
        np.concatenate([grid.present for grid in grids]),
    )


def align(grids: Sequence[Grid]) -> list[Grid]:
    """Each grid over the same distinct rows. Equal rows of one grid merge unless they overlap."""
    labels, places = unite([grid.labels for grid in grids])
    return [spread(grid, rows, labels) for grid, rows in zip(grids, places, strict=True)]


def merge(grids: Sequence[Grid]) -> Grid:
    """One grid with the rows of several, which have the same steps."""
    return align([stack(grids)])[0]


def readings(grid: Grid) -> Floats:
    """The values with NaN where there is none, so that no comparison holds there."""
    return np.where(grid.present, grid.values, np.nan)


def spread(grid: Grid, rows: Ints, labels: LabelTable) -> Grid:
    """The grid under other labels, among which its own are at `rows`. The rest are absent."""
    shape = (labels.size, grid.steps.size)
    values, present = np.zeros(shape), np.zeros(shape, np.bool_)
    if not len(rows) or (rows[-1] == len(rows) - 1 and (rows[1:] > rows[:-1]).all()):
        np.copyto(values[: len(rows)], grid.values, where=grid.present)
        present[: len(rows)] = grid.present
        return Grid(labels, grid.steps, values, present)
    cells = (rows[:, None] * shape[1] + np.arange(shape[1]))[grid.present]
    values.ravel()[cells], present.ravel()[cells] = grid.values[grid.present], True
    if np.count_nonzero(present) < len(cells):
        twice = labels.take(np.array([np.bincount(cells).argmax() // shape[1]])).rows()[0]
        raise BadInput(
            f"several series of the result become {format_series(twice)}; "
            "aggregate them, or tell them apart with label_replace"
        )
    return Grid(labels, grid.steps, values, present)
