"""`rackloop backfill`."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rackloop.analytics import evaluation
from rackloop.analytics.alerts import FIRING
from rackloop.analytics.checks import Check
from rackloop.analytics.operator import Operator
from rackloop.analytics.tally import SeriesTally, Tally
from rackloop.cli.options import Url
from rackloop.cli.progress import progress
from rackloop.cli.terminal import natural_order, printable
from rackloop.client.remote import Remote
from rackloop.controllers.cooling import REASON, SETPOINT, CoolingLoops
from rackloop.controllers.loading import load_operators
from rackloop.core.clock import SECOND, system_clock
from rackloop.core.config import Config
from rackloop.core.errors import BadInput, RackloopError
from rackloop.core.grid import Steps
from rackloop.core.series import NAME, format_series
from rackloop.core.timetext import format_duration, format_time, parse_time

_LISTED_ALERTS = 5
_LISTED_RACKS = 20


def backfill(
    *, since: str, until: str = "now", config: Path | None = None, url: Url = None
) -> None:
    """Run rules, checks and controllers over stored history.

    They give the values that they would have given live. What they wrote in the range before is
    replaced, so a backfill can be repeated, with other thresholds too. It steers nothing.

    Examples:

    ```
    rackloop backfill --since 6h
    rackloop backfill --since 2026-03-01 --until 2026-03-08 --config rules.toml
    ```

    Parameters
    ----------
    since
        The start: 2h (ago), now-1d, '2026-03-01 14:00' (local unless zoned) or an epoch number.
    until
        The end, included.
    config
        A file with `[[rule]]`, `[[check]]` or `[[cooling]]` tables. Default: the agent's own.
    """
    now_ns = system_clock() // SECOND * SECOND
    start_ns, end_ns = parse_time(since, now_ns), min(parse_time(until, now_ns), now_ns)
    if start_ns > end_ns:
        raise BadInput(f"--since must not be after --until or now, here {format_time(end_ns)}")
    with Remote(url) as agent:
        operators = load_operators(
            Config.load(config) if config else Config(agent.operator_tables())
        )
        if not operators:
            raise BadInput(
                f"{config or 'the agent'} has no [[rule]], [[check]] or [[cooling]] to run; "
                "name a file that has with --config"
            )
        print(f"Backfill from {format_time(start_ns)} to {format_time(end_ns)}")
        queries = []
        for operator in operators:
            steps = evaluation.aligned_steps(operator.interval_ns, start_ns, end_ns)
            tally = _run(operator, agent, steps)
            for line in _summary(operator, steps, tally):
                print(printable(line), flush=True)
            if tally.series({}):
                queries.append(_query_to_try(operator, steps, agent.url if url else None))
    print("\nTry:" if queries else "\nNothing came of it; `rackloop sensors` lists what is stored.")
    for query in queries:
        print(f"  {query}")


def _run(operator: Operator, agent: Remote, steps: Steps) -> Tally:
    tally, done = Tally(), 0
    try:
        with progress(operator.name, steps.size) as show:
            for written in evaluation.backfill(operator, agent, steps):
                tally.add(written)
                show(done := done + written.grid.steps.size)
    except RackloopError as error:
        stopped = format_time(steps.start_ns + done * steps.step_ns)
        raise RackloopError(f"{operator.name} stopped at {stopped}: {error}") from None
    return tally


def _summary(operator: Operator, steps: Steps, tally: Tally) -> Iterator[str]:
    interval = format_duration(operator.interval_ns)
    if not steps.size:
        lines = [f"not run, since no multiple of {interval} lies in the range"]
    elif isinstance(operator, Check):
        lines = list(_alerts(operator, tally))
    elif isinstance(operator, CoolingLoops):
        lines = list(_set_points(operator, tally))
    else:
        lines = list(_samples(tally))
    if steps.size and not tally.had_input:
        lines.insert(0, "its query found no data in this range")
    yield ""
    yield f"{operator.name} ({steps.size:,} steps of {interval})"
    yield from (f"  {line}" for line in lines)


def _samples(tally: Tally) -> Iterator[str]:
    if series := tally.series({}):
        yield f"{len(series):,} series, {sum(each.samples for each in series):,} samples"
        yield _spread(series)


def _alerts(check: Check, tally: Tally) -> Iterator[str]:
    firing = sorted(tally.series(FIRING), key=lambda each: -each.samples)
    if not firing:
        yield "never fired"
        return
    yield f"fired {_times(sum(each.stretches for each in firing))}, for {len(firing):,} series"
    common = {*FIRING, "alertname", *check.config.labels}
    for each in firing[:_LISTED_ALERTS]:
        own = {label: value for label, value in each.labels.items() if label not in common}
        lasted = format_duration(each.samples * check.interval_ns)
        series = format_series(own) if own else check.name
        yield f"{series} {_times(each.stretches)}, {lasted} in all"
    if len(firing) > _LISTED_ALERTS:
        yield f"and {len(firing) - _LISTED_ALERTS:,} more, none for longer"


def _set_points(loops: CoolingLoops, tally: Tally) -> Iterator[str]:
    by = loops.config.by
    racks = {each.labels.get(by, ""): each for each in tally.series({NAME: SETPOINT})}
    if not racks:
        return
    yield f"set points (C, observed only): {_spread(list(racks.values()))}"
    if list(racks) != [""]:
        for rack in sorted(racks, key=natural_order)[:_LISTED_RACKS]:
            yield f"{by} {rack or '(none)'}: {_spread([racks[rack]])}"
    if len(racks) > _LISTED_RACKS:
        yield f"and {len(racks) - _LISTED_RACKS:,} more"
    reasons: Counter[str] = Counter()
    for each in tally.series({NAME: REASON}):
        reasons[each.labels["reason"]] += each.samples
    yield "decisions: " + ", ".join(f"{count:,} {why}" for why, count in reasons.most_common())


def _spread(series: list[SeriesTally]) -> str:
    lowest, highest = min(each.lowest for each in series), max(each.highest for each in series)
    if lowest > highest:
        return "every value is NaN"
    mean = sum(each.total for each in series) / sum(each.samples for each in series)
    return f"from {lowest:,.6g} to {highest:,.6g}, mean {mean:,.6g}"


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def _query_to_try(operator: Operator, steps: Steps, url: str | None) -> str:
    expression = format_series(operator.outputs[0])
    if isinstance(operator, Check):
        expression = f"count by (alertstate) ({expression})"
    words = ["rackloop", "query", expression, "--since", format_time(steps.start_ns)]
    words += ["--until", format_time(steps.end_ns), "--format", "plot"]
    return shlex.join(words + (["--url", url] if url else []))
