"""rackloop query."""

from typing import Literal

from rackloop.cli import results
from rackloop.cli.options import Url, time_range
from rackloop.cli.terminal import note, print_json
from rackloop.client.connection import Connection
from rackloop.client.prometheus import query_instant, query_range
from rackloop.core.clock import DAY, MILLISECOND, SECOND, system_clock
from rackloop.core.errors import BadInput
from rackloop.core.timetext import parse_duration

_MOST_STEPS = 150
_ROUND_STEPS = "1s 5s 10s 15s 30s 1m 2m 5m 10m 15m 30m 1h 2h 3h 6h 12h"


def query(
    expression: str,
    /,
    *,
    since: str | None = None,
    until: str | None = None,
    step: str | None = None,
    format: Literal["table", "csv", "json", "plot"] = "table",
    url: Url = None,
) -> None:
    """Evaluate a PromQL expression, now or over a range of time.

    Examples:

    ```
    rackloop query node_load1
    rackloop query 'topk(5, power_usage)' --until '2026-03-01 14:00'
    rackloop query 'sum(power_usage)' --since 2h --format plot
    rackloop query 'avg by (rack) (inlet_temp)' --since 7d --step 1h --format csv
    ```

    Parameters
    ----------
    expression
        PromQL. Quote it against the shell.
    since
        Start of the range: 2h (ago), now-1d, '2026-03-01 14:00' (local) or an epoch number.
        Without it, the expression is evaluated at one moment.
    until
        End of the range, or that one moment. Default: now.
    step
        Time between evaluations, such as 5m. Default: a round one that gives up to 150.
    format
        json is the answer of Prometheus's HTTP API.
    """
    # Rounded up, for tidy times that miss no sample.
    now_ns = -(-system_clock() // SECOND) * SECOND
    start_ns, end_ns = time_range(since, until if since is None else until or "now", now_ns)
    if start_ns is None and (step or format == "plot"):
        raise BadInput(f"{'--step' if step else 'a plot'} needs a range; add --since 1h, say")

    step_ns = 0
    with Connection(url) as connection:
        if start_ns is None or end_ns is None:
            answer = query_instant(connection, expression, end_ns)
        else:
            step_ns = _parse_step(step) if step else default_step(end_ns - start_ns)
            if not step:
                start_ns += (end_ns - start_ns) % step_ns  # so that the end is a step
            answer = query_range(connection, expression, start_ns, end_ns, step_ns)
        series = answer.series()
        for warning in answer.warnings:
            note(f"warning: {warning}")
        if not series:
            from rackloop.cli.why_empty import why_empty

            end_ns = now_ns if end_ns is None else end_ns
            note(f"No result. {why_empty(connection, expression, start_ns, end_ns, step_ns)}")

    if format == "json":
        print_json(answer.text)
    elif format == "csv":
        results.print_csv(series)
    elif series and format == "plot":
        from rackloop.cli.plot import print_plot

        print_plot(series, step_ns)
    elif series and answer.kind == "matrix":
        results.print_range(series)
    elif series:
        # An expression that sorts or ranks has chosen its own order.
        keep_order = expression.lstrip().startswith(("sort", "topk", "bottomk"))
        results.print_instant(series if keep_order else results.by_labels(series))


def default_step(length_ns: int) -> int:
    for step_ns in map(parse_duration, _ROUND_STEPS.split()):
        if length_ns <= _MOST_STEPS * step_ns:
            return step_ns
    return -(-length_ns // (_MOST_STEPS * DAY)) * DAY


def _parse_step(text: str) -> int:
    step_ns = parse_duration(text)
    if not step_ns or step_ns % MILLISECOND:
        raise BadInput(f"--step {text}: it must be a whole number of milliseconds, at least one")
    return step_ns
