"""Selecting series by PromQL label matchers."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rackloop.core.arrays import Ids, Ints
from rackloop.core.interner import ABSENT
from rackloop.core.labels import Matcher
from rackloop.storage.label_index import COUNT, LABEL_NAMES, LabelIndex
from rackloop.storage.promql.patterns import compile_pattern

# What Grafana sends for a variable with several values: a|b, maybe escaped and in brackets.
_LITERALS = r"(?:[\w\-/:,= |]|\\[.\-/])*"
_CHOICE = re.compile(rf"\(({_LITERALS})\)|({_LITERALS})")


class _Condition(NamedTuple):
    """A series passes if its value is among `values`, or, when `excludes`, if it is not."""

    label: int
    values: Ints
    excludes: bool


def select(index: LabelIndex, matchers: Sequence[Matcher]) -> Ids:
    def breadth(condition: _Condition) -> float:
        return np.inf if condition.excludes else int(index.postings[condition.values, COUNT].sum())

    # Patterns come last, so that they are tried only on the values of the series that remain.
    patterns = [matcher for matcher in matchers if _literals(matcher) is None]
    literal = [matcher for matcher in matchers if matcher not in patterns]
    conditions = [_condition(index, matcher, None) for matcher in literal]
    while patterns and all(condition.excludes for condition in conditions):
        conditions.append(_condition(index, patterns.pop(0), None))
    conditions.sort(key=breadth)
    if conditions and not conditions[0].excludes:
        series = index.series_with(conditions.pop(0).values)
    else:
        series = np.arange(index.series.size, dtype=np.int32)
    for condition in conditions:
        series = _passing(index, condition, series)
    for matcher in patterns:
        series = _passing(index, _condition(index, matcher, series), series)
    return series


def _passing(index: LabelIndex, condition: _Condition, series: Ids) -> Ids:
    passes = np.full(index.words.size, condition.excludes)
    passes[condition.values] = not condition.excludes
    return series.compress(passes[index.column(condition.label, series)])


def _literals(matcher: Matcher) -> list[str] | None:
    if matcher.operator in ("=", "!="):
        return [matcher.value]
    if choice := _CHOICE.fullmatch(matcher.value):
        return (choice[1] or choice[2] or "").replace("\\", "").split("|")
    return None


def _condition(index: LabelIndex, matcher: Matcher, among: Ids | None) -> _Condition:
    """Lists the values on which the matcher decides otherwise than on an absent label."""
    label = index.word(LABEL_NAMES, matcher.label)
    negated = matcher.operator.startswith("!")
    literals = _literals(matcher)
    matches = set(literals).__contains__ if literals is not None else _pattern(matcher.value)
    matches_absent = matches("")
    if label == ABSENT:
        values = np.zeros(0, np.int64)
    elif literals is not None and not matches_absent:
        values = np.array([index.word(label, text) for text in set(literals)], np.int64)
    else:
        values = index.words_in(label) if among is None else np.unique(index.column(label, among))
        values = values[values > 0].astype(np.int64)
        if matcher.value == ".*":
            values = values[:0]
        elif matcher.value not in (".+", ""):
            values = values[[matches(text) != matches_absent for text in index.texts(values)]]
    return _Condition(label, values[values != ABSENT], matches_absent != negated)


@functools.lru_cache(maxsize=256)
def _pattern(pattern: str) -> Callable[[str], bool]:
    fullmatch = compile_pattern(pattern).fullmatch
    return functools.lru_cache(maxsize=1 << 14)(lambda text: bool(fullmatch(text)))
