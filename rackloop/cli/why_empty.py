"""Finding out why a selector or a query gave nothing."""

import difflib
from collections.abc import Collection, Iterable

from rackloop.cli.expression import Expression, Selector, quoted
from rackloop.cli.terminal import natural_order, some_of
from rackloop.client.connection import Connection
from rackloop.client.prometheus import host_matcher
from rackloop.client.sensors import OLD_JOBS_UNSEARCHED, label_names, label_values, list_sensors
from rackloop.core.clock import MINUTE, SECOND
from rackloop.core.series import NAME, format_series
from rackloop.core.timetext import format_duration, format_time

_LOOKBACK_NS = 5 * MINUTE
_PROBED_SERIES = 500
_PROBED_HOSTS = 50
_EXAMPLES = 5
_FILTERED = "its expression or a matcher may have left nothing"


def why_empty(
    connection: Connection,
    expression: str,
    start_ns: int | None,
    end_ns: int,
    step_ns: int = 0,
    hosts: Collection[str] | None = None,
    if_virtual: str = _FILTERED,
) -> str:
    """The likeliest reason, as sentences. `start_ns` is None for one moment."""
    reason = "A comparison, a join, a gap or too short a [window] may have left nothing."
    if step_ns > _LOOKBACK_NS and "[" not in expression:
        step = format_duration(step_ns)
        reason = (
            f"Points are {step} apart and each sees only its last 5m; "
            f"write last_over_time(NAME[{step}]) to take in the samples between. {reason}"
        )
    first_ns = end_ns if start_ns is None else start_ns
    facts = []
    for selector in Expression(expression).selectors():
        text, where = selector.text(), ""
        listing = list_sensors(connection, text, 0 if hosts else _PROBED_SERIES)
        if listing.lacks_old_jobs and not (listing.span and listing.span[0] <= first_ns):
            # What was searched says nothing about the time that was asked for.
            unmatched = [] if listing.matched else [_why_unmatched(connection, selector)]
            facts += [*unmatched, OLD_JOBS_UNSEARCHED]
            continue
        if not listing.matched:
            return _why_unmatched(connection, selector, if_virtual)
        if hosts:
            having = label_values(connection, "host", text)
            if not (probed := sorted(set(having) & set(hosts), key=natural_order)[:_PROBED_HOSTS]):
                others = f"try {_suggest(next(iter(hosts)), having)}" if having else "it has none"
                return f"{text} is on none of those hosts; {others}."
            listing = list_sensors(connection, selector.text(host_matcher(probed)), _PROBED_SERIES)
            where = f" on {some_of(probed, 3)}"
        if not listing.span:
            if any(sensor.text is not None for sensor in listing.sensors):
                return f"{text} holds text, which `rackloop export` shows, but no numbers."
            return f"{text} has no samples{where}."
        oldest_ns, newest_ns = listing.span
        # Whole seconds that enclose the samples.
        oldest = format_time(oldest_ns // SECOND * SECOND)
        newest = format_time(-(-newest_ns // SECOND) * SECOND)
        fact = f"{text} has samples{where} from {oldest} to {newest}"
        if listing.lacks_old_jobs:
            fact += " for recent jobs"
        elif listing.matched > _PROBED_SERIES:
            fact += f" in its first {_PROBED_SERIES} series"
        if oldest_ns > end_ns or newest_ns <= first_ns - _LOOKBACK_NS:
            since = "" if start_ns is None else f"--since {oldest} "
            return f"{fact}; try {since}--until {newest}"
        facts.append(f"{fact}.")
    return " ".join([*facts, reason])


def why_unmatched(connection: Connection, selector: str) -> str:
    return " ".join(_why_unmatched(connection, each) for each in Expression(selector).selectors())


def _why_unmatched(connection: Connection, selector: Selector, if_virtual: str = _FILTERED) -> str:
    name = selector.wanted.get(NAME)
    names = label_values(connection, NAME)
    if name and name not in names:
        near = _near(name, names)
        hint = f"Did you mean {near}?" if near else "`rackloop sensors` lists those that exist."
        return f"No metric is called {name}. {hint}"

    metric = format_series({NAME: name}) if name else None
    if metric and not list_sensors(connection, metric, 0).matched:
        return f"{metric} is a virtual sensor; {if_virtual}."
    labels = label_names(connection, metric)
    for label, value in selector.wanted.items():
        if label not in labels:
            others = ", ".join(each for each in labels if each != NAME) or "none"
            return f"{metric or 'The store'} has no label {label}; it has {others}."
        alone = format_series({NAME: name, label: value} if name else {label: value})
        if not (value and label_values(connection, label, alone)):
            near = _suggest(value, label_values(connection, label, metric))
            return f"No series of {metric or 'any metric'} has {label}={quoted(value)}; try {near}."
    return f"No series matches {selector.text()}. A pattern must match the whole value."


def _suggest(word: str, known: list[str]) -> str:
    return _near(word, known) or ", ".join(sorted(known, key=natural_order)[:_EXAMPLES])


def _near(word: str, known: Iterable[str]) -> str:
    """Those that are spelt alike, then those that contain the word."""
    lowered = {each.lower(): each for each in known}
    alike = difflib.get_close_matches(word.lower(), lowered, _EXAMPLES, cutoff=0.75)
    longer = sorted((each for each in lowered if word.lower() in each), key=len)
    near = dict.fromkeys([*alike, *longer])
    return ", ".join(lowered[each] for each in list(near)[:_EXAMPLES])
