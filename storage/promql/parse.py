"""From the text of a query to its tree. Imports no numba, so that config checks start quickly."""

import functools
import re
from datetime import UTC, datetime, timedelta
from typing import Literal, cast

import promql_parser as library

from rackloop.core.clock import MINUTE
from rackloop.core.config import suggest
from rackloop.core.errors import BadInput
from rackloop.core.labels import Matcher
from rackloop.core.series import NAME
from rackloop.storage.promql import nodes
from rackloop.storage.promql.patterns import satisfies
from rackloop.storage.promql.screening import Screened, screen

MAX_DEPTH = 150
SUBQUERY_STEP_NS = MINUTE
_LONGEST_REMEMBERED = 4096

FUNCTIONS = """
    abs absent absent_over_time acos acosh asin asinh atan atanh avg_over_time ceil changes clamp
    clamp_max clamp_min cos cosh count_over_time day_of_month day_of_week day_of_year days_in_month
    deg delta deriv exp floor histogram_fraction histogram_quantile hour idelta increase irate
    integral_over_time add_by_node or_by_node
    label_join label_replace last_over_time ln log10 log2 max_over_time min_over_time minute month
    pi predict_linear present_over_time quantile_over_time rad rate resets round scalar sgn sin
    sinh sort sort_desc sqrt stddev_over_time stdvar_over_time sum_over_time tan tanh time
    timestamp vector year
""".split()  # noqa: SIM905
AGGREGATIONS = """
    avg bottomk count count_values group max min quantile stddev stdvar sum topk
""".split()  # noqa: SIM905

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_OPERATORS: list[tuple[library.MatchOp, Literal["=", "!=", "=~", "!~"]]] = [
    (library.MatchOp.Equal, "="),
    (library.MatchOp.NotEqual, "!="),
    (library.MatchOp.Re, "=~"),
    (library.MatchOp.NotRe, "!~"),
]


class Unsupported(BadInput):
    """Valid in Prometheus only with native histograms or an experimental feature."""


def parse(expression: str) -> nodes.Node:
    """Trees are immutable, and dashboards repeat their queries."""
    return (_remembered if len(expression) <= _LONGEST_REMEMBERED else _parse)(expression)


def _parse(expression: str) -> nodes.Node:
    screened = screen(expression)
    return _Converter(screened).convert(_parse_screened(screened), MAX_DEPTH)


_remembered = functools.lru_cache(maxsize=512)(_parse)


def selector_matchers(text: str) -> list[Matcher]:
    """The matchers of a plain selector such as `power{rack="r1"}`."""
    node = parse(text)
    if not isinstance(node, nodes.Selector) or node.shift != nodes.Shift(0, None):
        raise BadInput(f'{text[:200]!r} is not a selector; write one like name{{host="n1"}}')
    return list(node.matchers)


def format_query(expression: str) -> str:
    """The same query, evenly spaced and indented, without its comments."""
    parse(expression)
    screened = screen(expression)
    return screened.restored(_parse_screened(screened).prettify())


def _parse_screened(screened: Screened) -> library.Expr:
    try:
        return library.parse(screened.text)
    except (ValueError, OverflowError) as error:
        raise _explain(screened.restored(str(error)), screened) from None
    except BaseException as error:
        # A panic in the library's Rust is no Exception, and its class cannot be imported.
        if type(error).__name__ != "PanicException":
            raise
        raise BadInput(f"parse error: {error}") from None


def _explain(message: str, screened: Screened) -> BadInput:
    if unknown := re.match(r"unknown function with name '(.*)'", message):
        message = f"unknown function {unknown[1]!r}{suggest(unknown[1], FUNCTIONS + AGGREGATIONS)}"
    elif message.startswith("expected type matrix"):
        message += "; give it a range, as in name[5m]"
    elif re.search(r"inside brackets: '[-+*/%^(]'|\boffset\s*\(", f"{message} {screened.text}"):
        return Unsupported("arithmetic in durations is experimental and not supported")
    elif re.search(r"\b[a-zA-Z_]\w*\.\w", screened.text):
        message += '; a name with a dot needs quotes, as in {"cpu.load"}'
    elif message == "invalid promql query":
        message = f"{screened.restored(screened.text).strip()[:200]!r} is not valid PromQL"
    return BadInput(f"parse error: {message}")


def _nanoseconds(duration: timedelta | None) -> int:
    return (duration or timedelta()) // timedelta(microseconds=1) * 1000


def _range_ns(duration: timedelta | None) -> int:
    if (range_ns := _nanoseconds(duration)) <= 0:
        raise BadInput("parse error: duration must be greater than 0")
    return range_ns


def _shift(source: library.VectorSelector | library.SubqueryExpr) -> nodes.Shift:
    offset_ns = _nanoseconds(source.offset)
    if source.at is None:
        return nodes.Shift(offset_ns, None)
    if source.at.at is not None:
        return nodes.Shift(offset_ns, _nanoseconds(source.at.at - _EPOCH))
    is_start = source.at.type == library.AtModifierType.Start
    return nodes.Shift(offset_ns, "start" if is_start else "end")


def _require(name: str, supported: list[str]) -> str:
    if name in supported:
        return name
    if name.startswith("histogram_") and name != "histogram_quantiles":
        raise Unsupported(f"{name} needs native histograms, which are not supported")
    raise Unsupported(f"{name} is an experimental function and not supported")


class _Converter:
    def __init__(self, screened: Screened) -> None:
        self._original = screened.original

    def convert(self, source: library.Expr, depth: int) -> nodes.Node:
        if not depth:
            raise BadInput(f"the query is nested more than {MAX_DEPTH} deep")
        try:
            return self._convert(source, depth - 1)
        except OverflowError:
            raise BadInput("parse error: a time or a duration is out of range") from None

    def _convert(self, source: library.Expr, depth: int) -> nodes.Node:
        match source:
            case library.NumberLiteral():
                return nodes.Number(source.val)
            case library.StringLiteral():
                return nodes.String(self._original(source.val))
            case library.ParenExpr():
                return self.convert(source.expr, depth)
            case library.UnaryExpr():
                return nodes.Binary("*", nodes.Number(-1.0), self.convert(source.expr, depth))
            case library.VectorSelector():
                return nodes.Selector(self._matchers(source), _shift(source))
            case library.MatrixSelector(vector_selector=selector):
                range_ns = _range_ns(source.range)
                return nodes.RangeSelector(self._matchers(selector), _shift(selector), range_ns)
            case library.SubqueryExpr():
                operand = self.convert(source.expr, depth)
                step_ns = _nanoseconds(source.step) or SUBQUERY_STEP_NS
                return nodes.Subquery(operand, _shift(source), _range_ns(source.range), step_ns)
            case library.Call():
                function = _require(source.func.name, FUNCTIONS)
                return nodes.Call(function, tuple([self.convert(a, depth) for a in source.args]))
            case library.AggregateExpr():
                return self._aggregation(source, depth)
        return self._binary(cast(library.BinaryExpr, source), depth)

    def _matchers(self, source: library.VectorSelector) -> tuple[Matcher, ...]:
        if source.matchers.or_matchers:
            raise BadInput("parse error: `or` goes between selectors, not between their matchers")
        matchers = [Matcher(NAME, "=", source.name)] if source.name else []
        for matcher in source.matchers.matchers:
            operator = next(text for op, text in _OPERATORS if op == matcher.op)
            label, value = self._original(matcher.name), self._original(matcher.value)
            matchers.append(Matcher(label, operator, value))
        # A list, so that every pattern is checked.
        if all([satisfies("", matcher) for matcher in matchers]):  # noqa: C419
            raise BadInput("parse error: a selector needs a name or a non-empty matcher")
        return tuple(matchers)

    def _labels(self, labels: list[str] | None) -> tuple[str, ...]:
        return tuple(map(self._original, labels or ()))

    def _aggregation(self, source: library.AggregateExpr, depth: int) -> nodes.Aggregation:
        grouping = nodes.Grouping((), exclude=False)
        if modifier := source.modifier:
            exclude = modifier.type == library.AggModifierType.Without
            grouping = nodes.Grouping(self._labels(modifier.labels), exclude)
        return nodes.Aggregation(
            _require(str(source.op), AGGREGATIONS),
            self.convert(source.expr, depth),
            self.convert(source.param, depth) if source.param else None,
            grouping,
        )

    def _binary(self, source: library.BinaryExpr, depth: int) -> nodes.Binary:
        left, right = self.convert(source.lhs, depth), self.convert(source.rhs, depth)
        modifier = source.modifier
        if modifier is None:
            return nodes.Binary(str(source.op), left, right)
        if (modifier.fill_values.lhs, modifier.fill_values.rhs) != (None, None):
            raise Unsupported("the fill modifiers are experimental and not supported")
        matching = nodes.Grouping((), exclude=True)
        if modifier.matching:
            exclude = modifier.matching.type == library.LabelModifierType.Exclude
            matching = nodes.Grouping(self._labels(modifier.matching.labels), exclude)
        many: Literal["left", "right"] | None = None
        if modifier.card == library.VectorMatchCardinality.ManyToOne:
            many = "left"
        elif modifier.card == library.VectorMatchCardinality.OneToMany:
            many = "right"
        copied = self._labels(modifier.group_labels)
        return nodes.Binary(
            str(source.op), left, right, matching, modifier.return_bool, many, copied
        )
