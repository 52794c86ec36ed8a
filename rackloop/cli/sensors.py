"""rackloop sensors."""

from typing import Annotated

import msgspec
from cyclopts import Parameter, validators

from rackloop.cli.options import TableOrJson, Url
from rackloop.cli.results import label_cells, label_names, label_titles
from rackloop.cli.terminal import natural_order, note, print_json, print_table
from rackloop.cli.why_empty import why_unmatched
from rackloop.client.connection import Connection
from rackloop.client.sensors import Sensor, list_metrics, list_sensors
from rackloop.core.clock import SECOND
from rackloop.core.series import format_series
from rackloop.core.timetext import format_time


def sensors(
    selector: str | None = None,
    /,
    *,
    limit: Annotated[int, Parameter(validator=validators.Number(gt=0))] = 1000,
    format: TableOrJson = "table",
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
    with Connection(url) as connection:
        if selector is None:
            _show_metrics(connection, format)
        else:
            _show_series(connection, selector, limit, format)


def _show_metrics(connection: Connection, output_format: str) -> None:
    metrics = list_metrics(connection)
    if output_format == "json":
        print_json(msgspec.json.encode(metrics).decode())
    elif metrics:
        rows = [[each.name, str(each.series), ", ".join(each.labels)] for each in metrics]
        print_table(["metric", "series", "labels"], rows, right=[1])
    else:
        note("The store is empty; `rackloop push` and `rackloop import` fill it.")


def _show_series(connection: Connection, selector: str, limit: int, output_format: str) -> None:
    listing = list_sensors(connection, selector, limit)
    found = sorted(listing.sensors, key=lambda each: natural_order(format_series(each.labels)))
    if output_format == "json":
        print_json(msgspec.json.encode(found).decode())
    elif found:
        names = label_names(each.labels for each in found)
        rows = [[*label_cells(each.labels, names), *_reading(each)] for each in found]
        print_table([*label_titles(names), "value", "time"], rows, right=[len(names)])
    if not found:
        note(why_unmatched(connection, selector))
    elif listing.matched > limit:
        note(
            f"Showing {limit:,} of {listing.matched:,} series; narrow the selector or see --limit."
        )


def _reading(sensor: Sensor) -> list[str]:
    if sensor.time_ns is None:
        return ["", "never"]
    text = sensor.text or ""
    value = sensor.value or f'"{text[:40]}{"..." * (len(text) > 40)}"'
    return [value.removesuffix(".0"), format_time(sensor.time_ns // SECOND * SECOND)]
