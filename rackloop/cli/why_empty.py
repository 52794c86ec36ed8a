"""Finding out why a selector or a query gave nothing."""

import difflib
import json
from collections.abc import Iterable
from urllib.parse import quote

import promql_parser as promql

from rackloop.cli.terminal import natural_order
from rackloop.client.connection import Connection
from rackloop.client.sensors import Listing, list_sensors
from rackloop.core.clock import MINUTE, SECOND
from rackloop.core.series import NAME, format_series
from rackloop.core.timetext import format_time

_LOOKBACK_NS = 5 * MINUTE
_PROBED_SERIES = 500
_EXAMPLES = 5


def why_empty(connection: Connection, expression: str, start_ns: int | None, end_ns: int) -> str:
    """The likeliest reason, as sentences. `start_ns` is None for one moment."""
    reason = "A comparison, a join or too short a [window] may have left nothing."
    for selector in _selectors(expression):
        text = _spell(selector)
        listing = list_sensors(connection, text, _PROBED_SERIES)
        if not listing.matched:
            return _why_unmatched(connection, selector)
        if all(sensor.text is not None for sensor in listing.sensors):
            return f"{text} holds text, which `rackloop export` shows and queries do not."
        if elsewhen := _why_elsewhen(text, listing, start_ns, end_ns):
            return elsewhen
        reason = f"{text} has samples {_extent(listing)}. {reason}"
    return reason


def why_unmatched(connection: Connection, selector: str) -> str:
    return " ".join(_why_unmatched(connection, each) for each in _selectors(selector))


def _selectors(expression: str) -> list[promql.VectorSelector]:
    found: dict[str, promql.VectorSelector] = {}

    def visit(node: promql.Expr) -> None:
        selector = node.vector_selector if isinstance(node, promql.MatrixSelector) else node
        if isinstance(selector, promql.VectorSelector):
            found[_spell(selector)] = selector

    try:
        promql.walk(promql.parse(expression), visit)
    except ValueError:
        return []  # the agent may know more PromQL than this parser
    return list(found.values())


def _spell(selector: promql.VectorSelector) -> str:
    """Without its offset and @."""
    operators = {"Equal": "=", "NotEqual": "!=", "Re": "=~", "NotRe": "!~"}
    terms = []
    for matcher in selector.matchers.matchers:
        label = matcher.name if matcher.name.isidentifier() else _quoted(matcher.name)
        terms.append(label + operators[str(matcher.op).rpartition(".")[2]] + _quoted(matcher.value))
    return (selector.name or "") + (f"{{{','.join(terms)}}}" if terms else "")


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _why_unmatched(connection: Connection, selector: promql.VectorSelector) -> str:
    wanted = {m.name: m.value for m in selector.matchers.matchers if m.op == promql.MatchOp.Equal}
    name = wanted.pop(NAME, selector.name)
    names = _fetch(connection, f"label/{NAME}/values")
    if name and name not in names:
        near = _near(name, names)
        hint = f"Did you mean {near}?" if near else "`rackloop sensors` lists those that exist."
        return f"No metric is called {name}. {hint}"

    metric = format_series({NAME: name}) if name else None
    labels = [label for label in _fetch(connection, "labels", metric) if label != NAME]
    for label, value in wanted.items():
        if value and label not in labels:
            return (
                f"{metric or 'The store'} has no label {label}, only: {', '.join(labels) or '-'}."
            )
        values = _fetch(connection, f"label/{quote(label, safe='')}/values", metric)
        if value and value not in values:
            near = _near(value, values) or ", ".join(sorted(values, key=natural_order)[:_EXAMPLES])
            return (
                f"No series of {metric or 'any metric'} has {label}={_quoted(value)}; try {near}."
            )
    return f"No series matches {_spell(selector)}. A pattern must match the whole value."


def _why_elsewhen(text: str, listing: Listing, start_ns: int | None, end_ns: int) -> str | None:
    if not listing.span:
        return "The store holds no samples."
    newest_ns = _newest_ns(listing)
    if newest_ns is None:
        return f"{text} has no samples left."
    if listing.span[0] <= end_ns and newest_ns >= (start_ns or end_ns) - _LOOKBACK_NS:
        return None
    until = f"--until {format_time(-(-newest_ns // SECOND) * SECOND)}"
    since = "" if start_ns is None else f"--since {_start_text(listing)} "
    return f"{text} has samples only {_extent(listing)}; try {since}{until}"


def _newest_ns(listing: Listing) -> int | None:
    times = (sensor.time_ns for sensor in listing.sensors if sensor.time_ns is not None)
    return max(times, default=None)


def _start_text(listing: Listing) -> str:
    return format_time(listing.span[0] // SECOND * SECOND) if listing.span else ""


def _extent(listing: Listing) -> str:
    return f"between {_start_text(listing)} and {format_time(_newest_ns(listing) or 0)}"


def _fetch(connection: Connection, path: str, selector: str | None = None) -> list[str]:
    return list(
        json.loads(connection.request("GET", f"/api/v1/{path}", {"match[]": selector}))["data"]
    )


def _near(word: str, known: Iterable[str]) -> str:
    """Those that are spelt alike, then those that contain the word."""
    lowered = {each.lower(): each for each in known}
    alike = difflib.get_close_matches(word.lower(), lowered, _EXAMPLES, cutoff=0.75)
    near = dict.fromkeys([*alike, *(each for each in lowered if word.lower() in each)])
    return ", ".join(lowered[each] for each in list(near)[:_EXAMPLES])
