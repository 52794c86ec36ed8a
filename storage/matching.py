"""Selecting series by PromQL label matchers."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from rackloop.core.arrays import Ids, Ints
from rackloop.core.interner import ABSENT
from rackloop.core.labels import Matcher
from rackloop.storage.label_index import COUNT, LABEL_NAMES, LabelIndex
from rackloop.storage.promql.patterns import compile_pattern

# What Grafana sends for a variable with several values: a|b, maybe escaped and in brackets.
_LITERALS = r"(?:[\w\-/:,= |]++|\\[.\-/+*?()\[\]{}^$])*+"
_CHOICE = re.compile(rf"\(({_LITERALS})\)|({_LITERALS})")

_SCAN_GAIN = 8  # how much quicker a series is tested in a scan than found through its postings

Reading = Callable[[], AbstractContextManager[LabelIndex]]


class _Condition(NamedTuple):
    """A series passes if it has one of `values`, or, when `excludes`, if it has none."""

    values: Ints
    excludes: bool


def select(reading: Reading, matchers: Sequence[Matcher]) -> Ids:
    """The index is held only for short steps, so that no pattern keeps a new series waiting."""
    with reading() as index:
        known = index.series.size  # later ones may have values that no condition has seen
    # Patterns come last, so that they are tried only on the values of the series that remain.
    patterns = [matcher for matcher in matchers if _literals(matcher) is None]
    literal = [matcher for matcher in matchers if matcher not in patterns]
    conditions = [_condition(reading, matcher, None) for matcher in literal]
    while patterns and all(condition.excludes for condition in conditions):
        conditions.append(_condition(reading, patterns.pop(0), None))
    with reading() as index:
        series = _satisfying(index, conditions)
    series = series[: series.searchsorted(np.int32(known))]
    for matcher in patterns:
        condition = _condition(reading, matcher, series)
        with reading() as index:
            series = _passing(index, condition, series)
    return series


def _satisfying(index: LabelIndex, conditions: list[_Condition]) -> Ids:
    everything = index.series.size

    def breadth(condition: _Condition) -> int:
        listed = int(index.postings[condition.values, COUNT].sum())
        return everything - listed if condition.excludes else listed

    ranked = sorted(((breadth(each), each) for each in conditions), key=lambda pair: pair[0])
    rest = [condition for passing, condition in ranked if passing < everything]
    listed = (each for passing, each in ranked if _SCAN_GAIN * passing < everything)
    if first := next((condition for condition in listed if not condition.excludes), None):
        series = index.series_with(first.values)
    else:
        series = np.arange(everything, dtype=np.int32)
    for condition in rest:
        series = series if condition is first else _passing(index, condition, series)
    return series


def _passing(index: LabelIndex, condition: _Condition, series: Ids) -> Ids:
    listed = np.zeros(index.words.size, np.bool_)
    listed[condition.values] = True
    return index.having(series, listed, not condition.excludes)


def choices(matcher: Matcher) -> frozenset[str] | None:
    """The only values that satisfy it, if it lists them."""
    return None if matcher.operator.startswith("!") else _literals(matcher)


def satisfying(matcher: Matcher, values: Collection[str]) -> set[str]:
    if (listed := choices(matcher)) is not None:
        return {value for value in listed if value in values}
    matches = _matches(matcher)
    return {value for value in values if matches(value) != matcher.operator.startswith("!")}


def _matches(matcher: Matcher) -> Callable[[str], bool]:
    """Its value or pattern, without regard to a negation."""
    literals = _literals(matcher)
    return literals.__contains__ if literals is not None else _pattern(matcher.value)


def _literals(matcher: Matcher) -> frozenset[str] | None:
    if matcher.operator in ("=", "!="):
        return frozenset([matcher.value])
    return _alternatives(matcher.value)


@functools.lru_cache(maxsize=32)
def _alternatives(pattern: str) -> frozenset[str] | None:
    choice = _CHOICE.fullmatch(pattern)
    return choice and frozenset((choice[1] or choice[2] or "").replace("\\", "").split("|"))


def _condition(reading: Reading, matcher: Matcher, among: Ids | None) -> _Condition:
    """Lists the values on which the matcher decides otherwise than on an absent label."""
    literals, matches = _literals(matcher), _matches(matcher)
    matches_absent = matches("")
    excludes = matches_absent != matcher.operator.startswith("!")
    with reading() as index:
        label = index.word(LABEL_NAMES, matcher.label)
        if label == ABSENT or (literals is None and matcher.value == ".*"):
            return _Condition(np.zeros(0, np.int64), excludes)
        if literals is not None and not matches_absent:
            return _Condition(index.known_words(label, literals), excludes)
        values = index.words_in(label) if among is None else index.values_of(label, among)
    if matcher.value in (".+", ""):
        return _Condition(values, excludes)
    differs = [matches(text) != matches_absent for text in index.texts(values)]
    return _Condition(values[np.array(differs, np.bool_)], excludes)


@functools.lru_cache(maxsize=256)
def _pattern(pattern: str) -> Callable[[str], bool]:
    # Given bytes, it need not turn a match's offsets into characters, which takes most of the time.
    fullmatch: Callable[[Any], object] = compile_pattern(pattern).fullmatch
    return functools.lru_cache(maxsize=1 << 14)(lambda text: bool(fullmatch(text.encode())))
