"""PromQL over Prometheus's HTTP API, with values left as the text that the agent sent."""

import json
from decimal import Decimal
from typing import Any, NamedTuple

from rackloop.client.connection import Connection
from rackloop.core.clock import SECOND
from rackloop.core.errors import RackloopError
from rackloop.core.timetext import format_duration, format_time


class Series(NamedTuple):
    labels: dict[str, str]
    points: list[tuple[int, str]]  # nanoseconds and value


class Answer(NamedTuple):
    text: str  # JSON, as Prometheus's API defines it
    document: dict[str, Any]  # the same, with times as decimals: a float would lose nanoseconds

    @property
    def kind(self) -> str:
        """vector, matrix, scalar or string."""
        return str(self.document["data"]["resultType"])

    @property
    def warnings(self) -> list[str]:
        return [*self.document.get("warnings", []), *self.document.get("infos", [])]

    def series(self) -> list[Series]:
        results = self.document["data"]["result"]
        if self.kind in ("scalar", "string"):
            results = [{"metric": {}, "value": results}]
        return [
            Series(
                result["metric"],
                [
                    (int(seconds * SECOND), value)
                    for seconds, value in result.get("values") or [result["value"]]
                ],
            )
            for result in results
        ]


def query_instant(connection: Connection, expression: str, time_ns: int | None) -> Answer:
    """At the agent's own present if `time_ns` is None."""
    time = None if time_ns is None else format_time(time_ns)
    return _ask(connection, "/api/v1/query", query=expression, time=time)


def query_range(
    connection: Connection, expression: str, start_ns: int, end_ns: int, step_ns: int
) -> Answer:
    start, end, step = format_time(start_ns), format_time(end_ns), format_duration(step_ns)
    return _ask(
        connection, "/api/v1/query_range", query=expression, start=start, end=end, step=step
    )


def _ask(connection: Connection, path: str, **form: str | None) -> Answer:
    text = connection.post_form(path, form).decode(errors="replace")
    try:
        return Answer(text, json.loads(text, parse_float=Decimal))
    except json.JSONDecodeError:
        raise RackloopError(f"{connection.url} does not answer like a rackloop agent") from None
