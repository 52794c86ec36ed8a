"""Finding out why a selector or a query gave nothing."""

import difflib
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

import promql_parser as promql

from rackloop.cli.terminal import natural_order
from rackloop.client.connection import Connection
from rackloop.client.sensors import list_sensors
from rackloop.core.clock import MINUTE, SECOND
from rackloop.core.series import NAME, format_series
from rackloop.core.timetext import format_duration, format_time
from rackloop.storage.promql.screening import screen

_LOOKBACK_NS = 5 * MINUTE
_PROBED_SERIES = 500
_EXAMPLES = 5
_OPERATORS = [
    (promql.MatchOp.Equal, "="),
    (promql.MatchOp.NotEqual, "!="),
    (promql.MatchOp.Re, "=~"),
    (promql.MatchOp.NotRe, "!~"),
]


class _Selector(NamedTuple):
    text: str  # without its offset and @
    wanted: dict[str, str]  # the labels that it matches with =


def why_empty(
    connection: Connection, expression: str, start_ns: int | None, end_ns: int, step_ns: int = 0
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
    for selector in _selectors(expression):
        listing = list_sensors(connection, selector.text, _PROBED_SERIES)
        if not listing.matched:
            return _why_unmatched(connection, selector)
        if not listing.span:
            if any(sensor.text is not None for sensor in listing.sensors):
                return f"{selector.text} holds text, which `rackloop export` shows, but no numbers."
            return f"{selector.text} has no samples."
        oldest_ns, newest_ns = listing.span
        # Whole seconds that enclose the samples.
        oldest = format_time(oldest_ns // SECOND * SECOND)
        newest = format_time(-(-newest_ns // SECOND) * SECOND)
        fact = f"{selector.text} has samples from {oldest} to {newest}"
        if listing.matched > _PROBED_SERIES:
            fact += f" in its first {_PROBED_SERIES} series"
        if oldest_ns > end_ns or newest_ns <= first_ns - _LOOKBACK_NS:
            since = "" if start_ns is None else f"--since {oldest} "
            return f"{fact}; try {since}--until {newest}"
        facts.append(f"{fact}.")
    return " ".join([*facts, reason])


def why_unmatched(connection: Connection, selector: str) -> str:
    return " ".join(_why_unmatched(connection, each) for each in _selectors(selector))


def _selectors(expression: str) -> list[_Selector]:
    """Of an expression that the agent has accepted. Its own parser would load numpy."""
    screened = screen(expression)
    found: dict[str, _Selector] = {}

    def visit(node: promql.Expr) -> None:
        selector = node.vector_selector if isinstance(node, promql.MatrixSelector) else node
        if not isinstance(selector, promql.VectorSelector):
            return
        terms, wanted = [], {NAME: selector.name} if selector.name else {}
        for matcher in selector.matchers.matchers:
            label, value = screened.original(matcher.name), screened.original(matcher.value)
            operator = next(text for kind, text in _OPERATORS if kind == matcher.op)
            spelling = label if label.isascii() and label.isidentifier() else _quoted(label)
            terms.append(spelling + operator + _quoted(value))
            if operator == "=" and value:
                wanted[label] = value
        text = (selector.name or "") + (f"{{{','.join(terms)}}}" if terms else "")
        found[text] = _Selector(text, wanted)

    with suppress(ValueError):
        promql.walk(promql.parse(screened.text), visit)
    return list(found.values())


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _why_unmatched(connection: Connection, selector: _Selector) -> str:
    name = selector.wanted.get(NAME)
    names = _fetch(connection, f"label/{NAME}/values")
    if name and name not in names:
        near = _near(name, names)
        hint = f"Did you mean {near}?" if near else "`rackloop sensors` lists those that exist."
        return f"No metric is called {name}. {hint}"

    metric = format_series({NAME: name}) if name else None
    labels = _fetch(connection, "labels", metric)
    for label, value in selector.wanted.items():
        if label not in labels:
            others = ", ".join(each for each in labels if each != NAME) or "none"
            return f"{metric or 'The store'} has no label {label}; it has {others}."
        values = _fetch(connection, f"label/{quote(label, safe='')}/values", metric)
        if value not in values:
            near = _near(value, values) or ", ".join(sorted(values, key=natural_order)[:_EXAMPLES])
            return (
                f"No series of {metric or 'any metric'} has {label}={_quoted(value)}; try {near}."
            )
    return f"No series matches {selector.text}. A pattern must match the whole value."


def _fetch(connection: Connection, path: str, selector: str | None = None) -> list[str]:
    return list(
        json.loads(connection.request("GET", f"/api/v1/{path}", {"match[]": selector}))["data"]
    )


def _near(word: str, known: Iterable[str]) -> str:
    """Those that are spelt alike, then those that contain the word."""
    lowered = {each.lower(): each for each in known}
    alike = difflib.get_close_matches(word.lower(), lowered, _EXAMPLES, cutoff=0.75)
    longer = sorted((each for each in lowered if word.lower() in each), key=len)
    near = dict.fromkeys([*alike, *longer])
    return ", ".join(lowered[each] for each in list(near)[:_EXAMPLES])
