"""rackloop sensors."""

from typing import Annotated

import msgspec
from cyclopts import Parameter, validators

from rackloop.cli.completion import metric_names
from rackloop.cli.label_layout import label_columns, label_order
from rackloop.cli.options import JsonFormat, TableOrJson, Url, Utc
from rackloop.cli.terminal import (
    GAP,
    cut,
    note,
    print_as_json,
    print_lines,
    printable,
    room,
    table_lines,
    widest,
)
from rackloop.cli.units import metric_unit, symbol_of, with_symbols
from rackloop.client.connection import Connection
from rackloop.client.prometheus import query_instant
from rackloop.client.sensors import (
    OLD_JOBS_UNSEARCHED,
    Description,
    Sensor,
    describe,
    list_metrics,
    list_sensors,
)
from rackloop.core.clock import SECOND
from rackloop.core.series import NAME
from rackloop.core.timetext import format_clock_time

_WIDEST_LABELS = 30
_NARROWEST_HELP = 30


class _Entry(msgspec.Struct):
    name: str
    series: int | None  # None for a virtual sensor
    labels: list[str]
    unit: str
    help: str


def sensors(
    selector: Annotated[str | None, Parameter(completer=metric_names)] = None,
    /,
    *,
    limit: Annotated[int, Parameter(validator=validators.Number(gt=0))] = 1000,
    format: TableOrJson = "table",
    json: JsonFormat = False,
    utc: Utc = False,
    url: Url = None,
) -> None:
    """List the metrics that exist, or the series of one.

    Examples:

    ```
    rackloop sensors
    rackloop sensors node_load1
    rackloop sensors '{host="n01"}' --format json
    ```

    Parameters
    ----------
    selector
        A PromQL selector. Its series are listed with their newest value, however old.
    limit
        The most series to list.
    """
    format = "json" if json else format
    with Connection(url) as connection:
        if selector is None:
            _show_metrics(connection, format)
        else:
            _show_series(connection, selector, limit, format, utc)


def _show_metrics(connection: Connection, output_format: str) -> None:
    # In this order, so that a metric born in between is not taken for a virtual one.
    described = describe(connection)
    stored = {metric.name: metric for metric in list_metrics(connection)}
    entries = [
        _Entry(
            name,
            stored[name].series if name in stored else None,
            stored[name].labels if name in stored else [],
            _symbol(name, described),
            description.help,
        )
        for name, description in sorted(described.items())
    ]
    if output_format == "json":
        print_as_json(entries)
    elif entries:
        columns = {
            "metric": [each.name for each in entries],
            "series": ["virtual" if each.series is None else str(each.series) for each in entries],
            "unit": [each.unit for each in entries],
            "labels": [", ".join(each.labels) for each in entries],
            "help": [" ".join(each.help.split()) for each in entries],
        }
        columns = _fitted({title: cells for title, cells in columns.items() if any(cells)})
        print_lines(table_lines(list(columns), list(columns.values()), right=[1]))
    else:
        note("The store is empty; `rackloop push` and `rackloop import` fill it.")


def _fitted(columns: dict[str, list[str]]) -> dict[str, list[str]]:
    """On a terminal the labels and the help are cut short, and the labels may have to go."""
    if (width := room()) is None:
        return columns

    def left_for(title: str) -> int:
        others = [[other, *cells] for other, cells in columns.items() if other != title]
        return width - sum(widest(cells) + len(GAP) for cells in others)

    if {"labels", "help"} <= columns.keys() and left_for("help") < widest(columns["help"]):
        columns["labels"] = [cut(cell, _WIDEST_LABELS) for cell in columns["labels"]]
        if left_for("help") < _NARROWEST_HELP:
            del columns["labels"]
    if (last := list(columns)[-1]) in ("labels", "help"):
        most = max(len(last), left_for(last))
        columns[last] = [cut(cell, most) for cell in columns[last]]
    return columns


def _show_series(
    connection: Connection, selector: str, limit: int, output_format: str, utc: bool
) -> None:
    listing = list_sensors(connection, selector, limit)
    found, matched = listing.sensors, listing.matched
    if not matched:  # a virtual sensor has only its present value
        series = query_instant(connection, selector, None).series
        found = [Sensor(labels, times[0], values[0]) for labels, times, values in series[:limit]]
        matched = len(series)
    found = [found[row] for row in label_order([each.labels for each in found])]
    if output_format == "json":
        print_as_json(found)
    elif found:
        _print_readings(found, describe(connection, {each.labels[NAME] for each in found}), utc)
    if not found:
        from rackloop.cli.why_empty import why_unmatched

        note(why_unmatched(connection, selector))
    elif matched > limit:
        note(f"Showing {limit:,} of {matched:,} series; narrow the selector or see --limit.")
    if listing.lacks_old_jobs:
        note(OLD_JOBS_UNSEARCHED)


def _print_readings(found: list[Sensor], described: dict[str, Description], utc: bool) -> None:
    names = [each.labels[NAME] for each in found]
    symbols = [_symbol(n, described) if s.value else "" for n, s in zip(names, found, strict=True)]
    values = with_symbols(list(map(_value, found)), symbols)
    times = [
        "never" if each.time_ns is None else format_clock_time(each.time_ns // SECOND * SECOND, utc)
        for each in found
    ]
    width = room()
    if width is not None:
        width -= widest(["value", *values]) + len(GAP) + widest(times)
    caption, titles, columns = label_columns([each.labels for each in found], width)
    if len(set(names)) == 1 and (text := described.get(names[0], Description()).help):
        note(printable(text))
    print_lines(caption)
    print_lines(table_lines([*titles, "value", "time"], [*columns, values, times], [len(titles)]))


def _symbol(name: str, described: dict[str, Description]) -> str:
    return symbol_of(metric_unit(name, described.get(name, Description()).unit))


def _value(sensor: Sensor) -> str:
    if sensor.time_ns is None:
        return ""
    text = sensor.text or ""
    return (sensor.value or f'"{text[:40]}{"..." * (len(text) > 40)}"').removesuffix(".0")
