"""What an agent holds: its metrics, their labels and their newest readings."""

from collections.abc import Collection
from urllib.parse import quote

import msgspec

from rackloop.client.connection import Connection
from rackloop.core.series import NAME

PATH = "/api/rackloop/sensors"
RECENT_JOBS = "recent_jobs"  # keeps a listing of Prometheus's API from reading all jobs' series
OLD_JOBS_UNSEARCHED = "Older jobs were not searched; name one with job_id to see its series."
_FEW_METRICS = 8


class Metric(msgspec.Struct):
    name: str
    series: int
    labels: list[str]


class Sensor(msgspec.Struct):
    """A series and its newest sample or event. Numbers are text, which keeps them exact."""

    labels: dict[str, str]
    time_ns: int | None = None
    value: str | None = None
    text: str | None = None


class Listing(msgspec.Struct):
    matched: int  # may exceed the length of `sensors`
    sensors: list[Sensor]
    span: tuple[int, int] | None  # the times of the oldest and the newest sample of `sensors`
    lacks_old_jobs: bool = False  # there were too many to search them all


class Description(msgspec.Struct):
    type: str = ""
    help: str = ""
    unit: str = ""


class _Metadata(msgspec.Struct):
    data: dict[str, list[Description]]


class _Words(msgspec.Struct):
    data: list[str]


def list_metrics(connection: Connection) -> list[Metric]:
    return msgspec.json.decode(connection.request("GET", PATH), type=list[Metric])


def list_sensors(connection: Connection, selector: str, limit: int) -> Listing:
    body = connection.request("GET", PATH, {"match[]": selector, "limit": limit})
    return msgspec.json.decode(body, type=Listing)


def describe(
    connection: Connection, names: Collection[str] | None = None
) -> dict[str, Description]:
    """At least those of `names` that exist; by default, every metric and virtual sensor."""
    described: dict[str, list[Description]] = {}
    for name in [None] if names is None or len(names) > _FEW_METRICS else names:
        body = connection.post_form("/api/v1/metadata", {"metric": name})
        described |= msgspec.json.decode(body, type=_Metadata).data
    return {name: entries[0] for name, entries in described.items() if entries}


def label_names(connection: Connection, selector: str | None = None) -> list[str]:
    return _words(connection, "labels", selector)


def label_values(connection: Connection, label: str, selector: str | None = None) -> list[str]:
    return _words(connection, f"label/{quote(label, safe='')}/values", selector)


def _words(connection: Connection, path: str, selector: str | None) -> list[str]:
    """Of the series of jobs, only the recent ones count, unless the selector names its jobs."""
    # The names of all labels and metrics are known without reading any job's series.
    is_known = selector is None and path in ("labels", f"label/{NAME}/values")
    form = {"match[]": selector, RECENT_JOBS: None if is_known else "true"}
    body = connection.post_form(f"/api/v1/{path}", form)
    return msgspec.json.decode(body, type=_Words).data
