"""Giving raw samples back the digits that PromQL's float64 rounds off large integers."""

import csv
import io
from collections.abc import Iterator

from rackloop.client import download
from rackloop.client.connection import Connection
from rackloop.client.prometheus import Answer, Series
from rackloop.collectors.tables.formulas import unguard
from rackloop.core.series import format_series
from rackloop.core.timetext import format_time

_FIRST_INEXACT = 2.0**53
_SELECTOR_BYTES = 2000  # a proxy may take only 8 KiB of URL, and escaping triples some


def restore_integers(connection: Connection, answer: Answer) -> None:
    doubtful = [
        each
        for each in answer.series
        if any(map(_FIRST_INEXACT.__le__, map(abs, map(float, each.values))))
    ]
    for batch in _batches(doubtful):
        exported = _exported(connection, batch)
        for each in batch:
            stored = exported.get(format_series(each.labels), {})
            for position, time_ns in enumerate(each.times):
                text = stored.get(format_time(time_ns), "")
                # They differ where a virtual sensor hides the stored one.
                if text.lstrip("-").isdecimal() and float(text) == float(each.values[position]):
                    each.values[position] = text
    if doubtful:
        answer.replace(answer.series)


def _batches(series: list[Series]) -> Iterator[list[Series]]:
    batch: list[Series] = []
    total = 0
    for each in series:
        size = len(format_series(each.labels).encode()) + len("&match[]=")
        if batch and total + size > _SELECTOR_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(each)
        total += size
    if batch:
        yield batch


def _exported(connection: Connection, series: list[Series]) -> dict[str, dict[str, str]]:
    """Values by series and time."""
    body = connection.request(
        "GET",
        download.PATH,
        {
            "match[]": [format_series(each.labels) for each in series],
            "start_ns": min(each.times[0] for each in series),
            "end_ns": max(each.times[-1] for each in series),
            "format": "csv",
        },
    )
    rows = csv.reader(io.StringIO(body.decode(errors="replace")))
    titles = next(rows, ["value"])
    value = titles.index("value")
    by_cells: dict[tuple[str, ...], dict[str, str]] = {}
    for row in rows:
        time = row[0].removesuffix("Z").rstrip("0").removesuffix(".") + "Z"
        by_cells.setdefault(tuple(row[1:value]), {})[time] = row[value]
    names = list(map(unguard, titles[1:value]))
    return {
        format_series({n: unguard(c) for n, c in zip(names, cells, strict=True) if c}): values
        for cells, values in by_cells.items()
    }
