"""rackloop control budget."""

import re
import time
from typing import Annotated

from cyclopts import Parameter

from rackloop.cli.amounts import amount, percent
from rackloop.cli.options import Url
from rackloop.cli.terminal import (
    natural_order,
    note,
    print_as_json,
    print_lines,
    print_table,
)
from rackloop.client.connection import Connection
from rackloop.client.power import cut_budget, lift_cut, power_status
from rackloop.core.clock import LATEST, SECOND
from rackloop.core.errors import BadInput
from rackloop.core.power import Budget, Cut, PowerStatus, Scope
from rackloop.core.timetext import format_clock_time, parse_duration

# A bare 8 that was meant as kW would put every node at its lowest cap, and requeue jobs.
_WATTS = re.compile(r"([0-9]{1,12}(?:\.[0-9]+)?) ?(W|kW|MW)")
_FACTORS = {"W": 1, "kW": 1e3, "MW": 1e6}
_TITLES = ("", "budget", "caps", "measured", "least", "for reboots", "reserved")


def budget(
    watts: Annotated[str | None, Parameter(help="Cut to this, such as 30kW or 800W.")] = None,
    /,
    *,
    rack: Annotated[str | None, Parameter(help="A rack's budget, not the cluster's.")] = None,
    partition: Annotated[str | None, Parameter(help="A partition's budget.")] = None,
    lasts: Annotated[
        str | None, Parameter(name="--for", help="How long the cut lasts. Default: until lifted.")
    ] = None,
    lift: Annotated[bool, Parameter(help="End the cut.")] = False,
    json: Annotated[bool, Parameter(help="Print JSON, for programs.")] = False,
    url: Url = None,
) -> None:
    """Show the power budgets, or cut one for a while.

    **Examples**

    ```
    rackloop control budget
    rackloop control budget 30kW --for 2h
    rackloop control budget 8kW --rack r2
    rackloop control budget --lift --rack r2
    ```
    """
    if "" in (rack, partition):  # an empty shell variable must not mean the whole cluster
        raise BadInput("the name of the rack or partition is empty")
    if rack and partition:
        raise BadInput("give --rack or --partition, not both")
    if lift and watts is not None:
        raise BadInput("give the watts or --lift, not both")
    if watts is None and (lasts or ((rack or partition) and not lift)):
        raise BadInput("give the watts to cut to, such as 30kW")
    scope: Scope = "rack" if rack else "partition" if partition else "cluster"
    name = rack or partition or ""
    cut = None if watts is None else _cut(watts, scope, name, lasts)
    with Connection(url) as connection:
        if cut:
            cut_budget(connection, cut)
        elif lift:
            lift_cut(connection, scope, name)
        status = power_status(connection)
    if json:
        print_as_json(status)
    else:
        _show(status)
    if cut:
        _warn(cut, status)


def _cut(watts: str, scope: Scope, name: str, lasts: str | None) -> Cut:
    if not (found := _WATTS.fullmatch(watts)):
        raise BadInput(f"{watts!r} is not a power; write one with its unit: 800W, 30kW or 1.2MW")
    until_ns = None if lasts is None else min(time.time_ns() + parse_duration(lasts), LATEST)
    try:
        return Cut(
            watts=float(found[1]) * _FACTORS[found[2]], scope=scope, name=name, until_ns=until_ns
        )
    except ValueError as error:
        raise BadInput(str(error)) from None


def _show(status: PowerStatus) -> None:
    if status.time_ns is None:
        print("No power loop has run lately.")
    else:
        state = "enforced" if status.enforced else "not enforced"
        print(f"At {_clock(status.time_ns)}, {state}:")
        budgets = sorted(status.budgets, key=lambda each: (each.scope, natural_order(each.name)))
        print_table(_TITLES, list(map(_row, budgets)), right=range(1, len(_TITLES)))
    print_lines(
        f"Cut: {_title(cut)} to {amount(cut.watts, 'W')}, until "
        + (_clock(cut.until_ns) if cut.until_ns else "it is lifted")
        for cut in status.requests.cuts
    )
    print_lines(
        f"Reserved: {amount(each.watts, 'W')} for job {each.job}, until {_clock(each.until_ns)}"
        for each in status.requests.reservations
    )


def _row(each: Budget) -> list[str]:
    used = amount(each.used_watts, "W")
    if 0 < each.coverage_ratio < 1:
        used += f" on {percent(each.coverage_ratio)}"
    before = (each.budget_watts, each.allocated_watts)
    after = (each.least_watts, each.headroom_watts, each.reserved_watts)
    return [
        _title(each),
        *(amount(watts, "W") for watts in before),
        used,
        *(amount(watts, "W") for watts in after),
    ]


def _warn(cut: Cut, status: PowerStatus) -> None:
    if not status.enforced:
        note("The cut is stored, but no armed loop has been enforcing the budgets.")
    for each in status.budgets:
        if (each.scope, each.name) == (cut.scope, cut.name) and cut.watts < each.least_watts:
            note(f"The caps cannot go below {amount(each.least_watts, 'W')}.")


def _title(each: Budget | Cut) -> str:
    return f"{each.scope} {each.name}".strip()


def _clock(time_ns: int) -> str:
    return format_clock_time(time_ns // SECOND * SECOND)
