"""rackloop store delete."""

import sys
import time
from typing import Annotated

from cyclopts import Parameter

from rackloop.cli.options import Url, time_range
from rackloop.cli.terminal import note
from rackloop.client.connection import AgentUnavailable, Connection
from rackloop.client.deletion import Plan, Request, is_done, submit
from rackloop.core.clock import system_clock
from rackloop.core.errors import BadInput, Unavailable
from rackloop.core.timetext import format_time

_POLL_S = 0.2
_GOES_ON = "The store has the request, and its keeper carries it out."


def delete(
    selector: str,
    /,
    *,
    since: str | None = None,
    until: str | None = None,
    yes: Annotated[bool, Parameter(alias="-y")] = False,
    url: Url = None,
) -> None:
    """Delete samples for good, through a running agent.

    It shows what would go and asks first. It needs the owner's token or the control scope.

    **Examples**

    ```
    rackloop store delete '{host="test01"}'
    rackloop store delete inlet_celsius --since '2026-03-01 14:00' --until '2026-03-01 15:00'
    rackloop store delete '{db="scratch"}' --until 30d --yes
    ```

    Parameters
    ----------
    selector
        A PromQL selector.
    since
        The first time to delete: 2h (ago), '2026-03-01 14:00' (local) or an epoch number.
        Default: the oldest stored time.
    until
        The last time to delete. Default: the newest stored time.
    yes
        Do not ask.
    """
    start_ns, end_ns = time_range(since, until, system_clock())
    with Connection(url) as connection:
        plan = submit(connection, Request(selector, start_ns, end_ns, dry_run=True))
        more = plan.series - len(plan.examples)
        names = [*plan.examples, *[f"... {more:,} more"] * (more > 0)]
        note("\n  ".join([f"This deletes {_extent(plan)}:", *names]))
        if not yes:
            _ask()
        plan = submit(connection, Request(selector, plan.start_ns, plan.end_ns, plan.known_series))
        _wait(connection, plan)
    print(f"Deleted {_extent(plan)}.")


def _extent(plan: Plan) -> str:
    times = f"from {format_time(plan.start_ns)} to {format_time(plan.end_ns)}"
    return f"the samples of {plan.series:,} series {times}"


def _ask() -> None:
    if not sys.stdin.isatty():
        raise BadInput("nothing was deleted: there is no terminal to ask on, so add --yes")
    print("It cannot be undone. Delete? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise BadInput("nothing was deleted")


def _wait(connection: Connection, plan: Plan) -> None:
    from rich.console import Console

    try:
        with Console(stderr=True).status("deleting"):
            while not is_done(connection, plan):
                time.sleep(_POLL_S)
    except KeyboardInterrupt:
        note(_GOES_ON)
        raise
    except AgentUnavailable as error:
        raise Unavailable(f"{error}\n{_GOES_ON}") from None
