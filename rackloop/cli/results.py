"""A query's series as tables and as CSV."""

import csv
import io
import sys
from collections.abc import Iterable, Mapping
from functools import cache

from rackloop.cli.terminal import natural_order, print_table, printable, printable_lines
from rackloop.client.prometheus import Series
from rackloop.collectors.tables.formulas import guard, label_header
from rackloop.core.series import NAME, format_series
from rackloop.core.timetext import format_time

_MOST_COLUMNS = 8
_time_text = cache(format_time)


def label_names(label_sets: Iterable[Mapping[str, str]]) -> list[str]:
    """Sorted, with the metric's name first."""
    names = {name for labels in label_sets for name in labels}
    return sorted(names, key=lambda name: (name != NAME, name))


def label_titles(names: list[str]) -> list[str]:
    return ["metric" if name == NAME else name for name in names]


def label_cells(labels: Mapping[str, str], names: list[str]) -> list[str]:
    return [labels.get(name, "") for name in names]


def by_labels(series: list[Series]) -> list[Series]:
    return sorted(series, key=lambda each: natural_order(format_series(each.labels)))


def short_names(series: list[Series]) -> tuple[str, list[str]]:
    """What all series share, and what sets each one apart."""
    shared = set.intersection(*(set(each.labels.items()) for each in series))
    own = [dict(each.labels.items() - shared) for each in series]
    return format_series(dict(shared)) if shared else "", list(map(format_series, own))


def print_instant(series: list[Series]) -> None:
    names = label_names(each.labels for each in series)
    rows = [[*label_cells(each.labels, names), _rounded(each.points[0][1])] for each in series]
    print_table([*label_titles(names), "value"], rows, right=[len(names)])


def print_range(series: list[Series]) -> None:
    """A column for each of a few series; for many, a row for each point."""
    series = by_labels(series)
    if len(series) > _MOST_COLUMNS:
        names = label_names(each.labels for each in series)
        rows = [
            [_time_text(time_ns), *label_cells(each.labels, names), _rounded(value)]
            for each in series
            for time_ns, value in each.points
        ]
        print_table(["time", *label_titles(names), "value"], rows, right=[len(names) + 1])
        return
    shared, titles = short_names(series)
    if len(series) == 1:
        titles = [shared or "value"]
    elif shared:
        print(printable(shared))
    columns = [dict(each.points) for each in series]
    rows = [
        [_time_text(time_ns), *(_rounded(column.get(time_ns, "")) for column in columns)]
        for time_ns in sorted(set().union(*columns))
    ]
    print_table(["time", *titles], rows, right=range(1, len(series) + 1))


def print_csv(series: list[Series]) -> None:
    names = label_names(each.labels for each in series)
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(["time", *map(label_header, names), "value"])
    for each in series:
        cells = list(map(guard, label_cells(each.labels, names)))
        table.writerows(
            [_time_text(time_ns), *cells, value if _is_number(value) else guard(value)]
            for time_ns, value in each.points
        )
    sys.stdout.write(printable_lines(text.getvalue()) if sys.stdout.isatty() else text.getvalue())


def _is_number(value: str) -> bool:
    """PromQL also has strings."""
    try:
        float(value)
    except ValueError:
        return False
    return True


def _rounded(value: str) -> str:
    """Six significant digits for the eye, but every digit before the point."""
    if "." not in value or not _is_number(value):
        return value
    number = float(value)
    return f"{number:.0f}" if 1e5 <= abs(number) < 1e17 else f"{number:.6g}"
