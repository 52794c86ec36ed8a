"""What an agent holds: the answers of GET /api/rackloop/sensors."""

import msgspec

from rackloop.client.connection import Connection

PATH = "/api/rackloop/sensors"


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


def list_metrics(connection: Connection) -> list[Metric]:
    return msgspec.json.decode(connection.request("GET", PATH), type=list[Metric])


def list_sensors(connection: Connection, selector: str, limit: int) -> Listing:
    body = connection.request("GET", PATH, {"match[]": selector, "limit": limit})
    return msgspec.json.decode(body, type=Listing)
