"""`rackloop control`: looking at the loops, and giving them orders."""

from typing import Annotated

from cyclopts import App, Parameter

from rackloop.cli import control_output
from rackloop.cli.control_budget import budget
from rackloop.cli.control_key import key
from rackloop.cli.control_run import run, watchdog
from rackloop.cli.options import Json, Url, Utc, time_range
from rackloop.cli.terminal import counted, note, print_as_json, printable
from rackloop.client.connection import Connection
from rackloop.client.control import find_decisions, give_order, loop_statuses
from rackloop.core.clock import SECOND, system_clock
from rackloop.core.control import Request
from rackloop.core.errors import BadInput, RackloopError
from rackloop.core.timetext import parse_duration

Name = Annotated[str, Parameter(name="LOOP", help="As `rackloop control status` lists it.")]
Targets = Annotated[str, Parameter(name="HOSTLIST", help="Racks or nodes, such as 'r[1-4]'.")]
All = Annotated[bool, Parameter(help="All of the loop's targets, in place of a hostlist.")]
Note = Annotated[str, Parameter(help="Why; it is shown with the order.")]
Wait = Annotated[str, Parameter(help="How long to wait for the outcome.")]

_WAIT = "1m"
_DONE = {
    "arm": "armed",
    "disarm": "disarmed",
    "release": "released",
    "override": "overridden",
    "resume": "resumed",
}

control = App(
    name="control",
    help="""Run, inspect, arm or disarm the control loops.

    A loop only observes until it is armed. Orders need the control scope.

    **Examples**

    ```
    rackloop control status
    rackloop control decisions warm-water r1 --since 1h
    rackloop control arm warm-water 'r[1-2]'
    rackloop control override warm-water r1 --value 36 --for 2h
    rackloop control release warm-water --all
    ```
    """,
)
control.command(run, sort_key=0)
control.command(budget, sort_key=8)
control.command(key, sort_key=9)
control.command(watchdog, sort_key=10)


@control.default
@control.command(sort_key=1)
def status(loop: Name = "", /, *, json: Json = False, url: Url = None) -> None:
    """Show who runs each loop, what is armed, and what is wrong.

    With a loop's name it also lists the latest orders.

    **Examples**

    ```
    rackloop control status
    rackloop control status warm-water --json
    ```
    """
    with Connection(url) as connection:
        statuses = loop_statuses(connection, loop or None)
    if json:
        print_as_json(statuses)
    else:
        control_output.print_statuses(statuses, system_clock(), with_orders=bool(loop))


@control.command(sort_key=2)
def decisions(
    loop: Name,
    targets: Targets = "",
    /,
    *,
    since: str | None = None,
    until: str | None = None,
    limit: int = 1000,
    utc: Utc = False,
    json: Json = False,
    url: Url = None,
) -> None:
    """Show what a loop decided, why, on which inputs, and what came of it.

    **Examples**

    ```
    rackloop control decisions warm-water
    rackloop control decisions warm-water r1 --since 1h
    ```

    Parameters
    ----------
    since
        Such as 2h (ago) or '2026-03-01 14:00'. Default: the latest decision.
    until
        Default: now.
    limit
        Show at most so many, the latest.
    """
    since_ns, until_ns = time_range(since, until, system_clock(), utc)
    filters = {"targets": targets, "since_ns": since_ns, "until_ns": until_ns, "limit": limit}
    with Connection(url) as connection:
        found = find_decisions(connection, loop, filters)
    if json:
        print_as_json(found)
    else:
        control_output.print_decisions(found, utc)
    if len(found) == limit:
        note(f"only the latest {limit:,}; raise --limit for more")


@control.command(sort_key=3)
def arm(
    loop: Name,
    targets: Targets = "",
    /,
    *,
    all: All = False,
    note: Note = "",
    wait: Wait = _WAIT,
    url: Url = None,
) -> None:
    """Let a loop write to those targets that pass the preflight.

    It tries write access, the bounds, and whether anything else writes to them. Their present
    settings are saved for `release`.

    **Examples**

    ```
    rackloop control arm warm-water r1 --note 'first trial'
    rackloop control arm warm-water --all
    ```
    """
    _order(url, loop, Request(action="arm", targets=_chosen(targets, all), note=note), wait)


@control.command(sort_key=4)
def disarm(
    loop: Name,
    targets: Targets = "",
    /,
    *,
    all: All = False,
    note: Note = "",
    wait: Wait = _WAIT,
    url: Url = None,
) -> None:
    """Stop steering targets. Cooling units are left cold, and power caps as they are.

    **Examples**

    ```
    rackloop control disarm warm-water 'r[1-2]'
    ```
    """
    _order(url, loop, Request(action="disarm", targets=_chosen(targets, all), note=note), wait)


@control.command(sort_key=5)
def release(
    loop: Name,
    targets: Targets = "",
    /,
    *,
    all: All = False,
    forget: bool = False,
    note: Note = "",
    wait: Wait = _WAIT,
    url: Url = None,
) -> None:
    """Disarm targets and give them back the settings that they had before they were armed.

    **Examples**

    ```
    rackloop control release warm-water --all
    rackloop control release warm-water r2 --forget
    ```

    Parameters
    ----------
    forget
        Write nothing and drop the saved setting, for a device that is gone.
    """
    request = Request(action="release", targets=_chosen(targets, all), forget=forget, note=note)
    _order(url, loop, request, wait)


@control.command(sort_key=6)
def override(
    loop: Name,
    targets: Targets = "",
    /,
    *,
    value: float,
    lasts: Annotated[str, Parameter(name="--for")] = "1h",
    all: All = False,
    note: Note = "",
    wait: Wait = _WAIT,
    url: Url = None,
) -> None:
    """Hold armed targets at a value for a while. Bounds, rate and emergencies still apply.

    **Examples**

    ```
    rackloop control override warm-water r1 --value 36 --for 2h
    ```

    Parameters
    ----------
    value
        In the loop's unit: degrees Celsius or watts.
    lasts
        Until the loop decides again; at most 7d.
    """
    chosen, lasts_ns = _chosen(targets, all), parse_duration(lasts)
    request = Request(action="override", targets=chosen, value=value, lasts_ns=lasts_ns, note=note)
    _order(url, loop, request, wait)


@control.command(sort_key=7)
def resume(
    loop: Name,
    targets: Targets = "",
    /,
    *,
    all: All = False,
    note: Note = "",
    wait: Wait = _WAIT,
    url: Url = None,
) -> None:
    """End overrides before their time.

    **Examples**

    ```
    rackloop control resume warm-water r1
    ```
    """
    _order(url, loop, Request(action="resume", targets=_chosen(targets, all), note=note), wait)


def _chosen(targets: str, all: bool) -> str:
    """An empty shell variable must not mean all."""
    if bool(targets) == all:
        raise BadInput("give either a hostlist, such as 'r[1-4]', or --all")
    return targets


def _order(url: str | None, loop: str, request: Request, wait: str) -> None:
    wait_s = parse_duration(wait) / SECOND
    with Connection(url) as connection:
        [status] = loop_statuses(connection, loop)
        if status.owner is None:
            note(f"no controller runs {loop} now; waiting up to {wait} for one")
        order = give_order(connection, loop, request, wait_s)
        [status] = loop_statuses(connection, loop)
    if order.outcome == "waiting" and order.action == "release" and status.owner:
        raise RackloopError(f"order {order.number} is not done yet; its controller goes on with it")
    if order.outcome == "waiting":
        lapses = order.action in ("arm", "override")
        fate = "it lapses in a few minutes" if lapses else "the next one to start will"
        raise RackloopError(f"no controller has carried out order {order.number} yet; {fate}")
    if order.count or order.outcome == "done":
        print(printable(f"{loop}: {counted(order.count, 'target')} {_DONE[order.action]}"))
    if order.action == "arm" and order.count:
        if status.has_watchdog is False:
            note(f"{loop} has no watchdog: {control_output.UNWATCHED}")
        for cause, text in status.problems.items():
            note(printable(f"{loop} has a problem with its {cause}: {text}"))
    if order.outcome != "done":
        raise RackloopError(control_output.failures(order))
