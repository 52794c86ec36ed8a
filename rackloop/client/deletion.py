"""Deleting samples: the bodies and answers of /api/rackloop/deletions."""

import msgspec

from rackloop.client.connection import Connection

PATH = "/api/rackloop/deletions"


class Request(msgspec.Struct, forbid_unknown_fields=True):
    """A misspelt limit is refused, since ignoring it would delete more."""

    selector: str
    start_ns: int | None = None  # by default the oldest stored time
    end_ns: int | None = None  # by default the newest
    known_series: tuple[int, int] | None = None  # from a dry run: younger ones are spared
    dry_run: bool = False


class Plan(msgspec.Struct):
    series: int
    examples: list[str]
    start_ns: int
    end_ns: int
    known_series: tuple[int, int]
    number: int | None = None  # to ask about, once it has been started


class State(msgspec.Struct):
    done: bool


def submit(connection: Connection, request: Request) -> Plan:
    headers = {"Content-Type": "application/json"}
    body = connection.request("POST", PATH, body=msgspec.json.encode(request), headers=headers)
    return msgspec.json.decode(body, type=Plan)


def is_done(connection: Connection, plan: Plan) -> bool:
    return msgspec.json.decode(connection.request("GET", f"{PATH}/{plan.number}"), type=State).done
