"""From the series that a model's queries give to an array of units, steps and sensors.

Training, evaluation, backfills and live ticks all arrange their readings here.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from rackloop.analytics import rows
from rackloop.analytics.models.config import ForecastConfig, ModelConfig
from rackloop.core.arrays import Floats, Ints
from rackloop.core.errors import BadInput
from rackloop.core.grid import Grid
from rackloop.core.labels import LabelTable
from rackloop.core.series import NAME, format_series

MOST_SENSORS = 500

_MOMENTS = 9  # at which a query's series are looked at
_LARGEST = 1e30  # from here on a number is no reading, and would overflow a forest


class Source(msgspec.Struct, frozen=True):
    """What one query gives."""

    on: list[str]  # the labels that it shares with the units
    sensors: dict[str, dict[str, str]]  # by name, the labels that pick each among a unit's series


class Layout(msgspec.Struct, frozen=True):
    sources: list[Source]  # one for each query

    @classmethod
    def of_target(cls, table: ForecastConfig) -> "Layout":
        return cls([Source([], {table.target: {}})])

    @classmethod
    def find(cls, table: ModelConfig, answers: Sequence[Sequence[Grid]]) -> "Layout":
        """`answers` has, for some stretches of time, what each query gave."""
        sources: list[Source] = []
        target = getattr(table, "target", None)
        taken, shared = {target}, list(table.by)
        for query, own in zip(table.queries(), zip(*answers, strict=True), strict=True):
            if not (labels := LabelTable.joined([grid.labels for grid in own])).size:
                raise BadInput(f"{query!r} has no readings where {table.queries()[0]!r} has")
            on = [label for label in shared if labels.column(label).codes.any()]
            if query == target:
                _require_one_target(table, own, on)
                sensors: dict[str, dict[str, str]] = {query: {}}
            else:
                found = _sensors(query, labels.only(_telling(own, on)))
                sensors = {name: picks for name, picks in found.items() if name not in taken}
            taken |= sensors.keys()
            shared = shared if sources else on
            sources.append(Source(on, sensors))
        return cls(sources)

    def names(self) -> list[str]:
        return [name for source in self.sources for name in source.sensors]

    def columns(self) -> list[slice]:
        """Those of each source."""
        ends = np.cumsum([len(source.sensors) for source in self.sources]).tolist()
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    def arrange(self, table: ModelConfig, answers: Sequence[Grid]) -> tuple[LabelTable, Floats]:
        """The units and their readings. A row is all NaN where the first query has no reading."""
        first, columns = answers[0], self.columns()
        is_forecast = isinstance(table, ForecastConfig)
        named = first.labels.without([NAME]) if is_forecast else first.labels.only(table.by)
        units, (unit,) = rows.unite([named])
        readings = np.empty((units.size, first.steps.size, columns[-1].stop))
        for grid, source, own in zip(answers, self.sources, columns, strict=True):
            if grid is first and is_forecast:
                readings[:, :, 0] = _gathered(_finite(grid), unit, units.size)
            elif source.sensors:
                readings[:, :, own] = _joined(grid, source, units)
        readings[np.isnan(readings[:, :, columns[0]]).all(axis=2)] = np.nan
        return units, readings


def _joined(grid: Grid, source: Source, units: LabelTable) -> Floats:
    """A series serves every unit that agrees with it in the labels that they share."""
    keys, (wanted, key) = rows.unite([units.only(source.on), grid.labels.only(source.on)])
    known = LabelTable.from_rows(list(source.sensors.values()))
    _, (_, sensor) = rows.unite([known, grid.labels.only(known.columns)])
    used = sensor < known.size
    cells = _gathered(
        _finite(grid)[used], (key * known.size + sensor)[used], keys.size * known.size
    )
    return cells.reshape(keys.size, known.size, grid.steps.size)[wanted].swapaxes(1, 2)


def _finite(grid: Grid) -> Floats:
    return np.where(grid.present & (abs(grid.values) < _LARGEST), grid.values, np.nan)


def _gathered(values: Floats, places: Ints, size: int) -> Floats:
    """Rows with one place are copies of a sensor, as after new labels. The highest counts."""
    gathered = np.full((size, values.shape[1]), np.nan)
    gathered[places] = values
    copies = np.bincount(places, minlength=size)[places] > 1
    np.fmax.at(gathered, places[copies], values[copies])
    return gathered


def _telling(answers: Sequence[Grid], on: list[str]) -> list[str]:
    """The few labels that tell apart the series which a unit usually has at one time."""
    moments = [(grid, step) for grid in answers for step in np.flatnonzero(grid.present.any(0))]
    tables = [
        grid.labels.take(grid.present[:, step])
        for grid, step in moments[:: max(1, len(moments) // _MOMENTS)]
    ]
    everything = LabelTable.joined(tables)

    def count(table: LabelTable, labels: list[str]) -> int:
        return len(rows.distinct(table.only(labels))[1])

    telling: list[str] = []
    # Those with few values first: `gpu` means the same on every host, and `UUID` does not.
    for label in sorted(everything.columns, key=lambda it: (count(everything, [it]), it)):
        more = [count(it, [*on, *telling, label]) > count(it, [*on, *telling]) for it in tables]
        if 2 * sum(more) > len(more):
            telling.append(label)
    return telling


def _require_one_target(table: ModelConfig, answers: Sequence[Grid], on: list[str]) -> None:
    if isinstance(table, ForecastConfig):
        on = list({label for grid in answers for label in grid.labels.columns} - {NAME})
    if extra := _telling(answers, on):
        raise BadInput(
            f"`target` gives a unit several series, which differ in {extra[0]}; "
            "aggregate them, or give each a model"
        )


def _sensors(query: str, picks: LabelTable) -> dict[str, dict[str, str]]:
    picks, _ = rows.unite([picks])
    if picks.size > MOST_SENSORS:
        raise BadInput(
            f"{query!r} makes {picks.size:,} sensors, by {', '.join(picks.columns)}, and the limit "
            f"is {MOST_SENSORS}; aggregate them, or name the label of a unit in `by`"
        )
    return {
        ("" if NAME in own else query) + (format_series(own) if own else ""): own
        for own in picks.take(picks.order()).rows()
    }
