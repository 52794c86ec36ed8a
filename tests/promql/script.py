"""Runs scripts in the language of Prometheus's promqltest: `load`, `clear` and `eval`."""

import math
import re
from dataclasses import dataclass, field

import numpy as np

from rackloop.core.batch import Batch
from rackloop.core.errors import BadInput
from rackloop.core.grid import Grid, Steps
from rackloop.core.samples import Samples
from rackloop.core.series import NAME, STALE_BITS, format_series, series_key
from rackloop.core.timetext import parse_duration
from rackloop.storage.promql import nodes
from rackloop.storage.promql.engine import Engine, Matrix
from rackloop.storage.promql.parse import Unsupported, parse, selector_matchers
from rackloop.storage.promql.patterns import compile_pattern

STALE = np.int64(STALE_BITS).view(np.float64)
NUMBER = r"[-+]?(?:inf|nan|[\d.]+(?:e[-+]?\d+)?)"
SERIES = re.compile(r'([^\s{]*\s*\{(?!\{)(?:"(?:[^"\\]|\\.)*"|[^"}])*\}|[^\s{]+)\s*(.*)')
EVAL = re.compile(
    r"eval_?(\w*) (?:instant(?: at (\S+))?|range from (\S+) to (\S+) step (\S+))\s+(.*)"
)


@dataclass
class Command:
    line: int
    head: str
    body: list[str] = field(default_factory=list)


@dataclass
class Outcome:
    passed: int = 0
    unsupported: int = 0
    failures: list[str] = field(default_factory=list)


def run_script(text, fresh_store):
    """`fresh_store()` gives an empty store; it is called at the start and after each `clear`."""
    outcome = Outcome()
    store, native = None, []
    for command in read_commands(text):
        if command.head == "clear":
            store, native = None, []
            continue
        store = store or fresh_store()
        if command.head.startswith("load"):
            native += load(store, command)
        elif needs_more(command, native):
            outcome.unsupported += 1
        else:
            try:
                check(Engine(store), command)
                outcome.passed += 1
            except (AssertionError, BadInput) as error:
                outcome.failures.append(f"line {command.line}: {command.head}\n    {error}")
    return outcome


def read_commands(text):
    commands = []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if re.match(r"(clear$|load(_with_nhcb)? |eval(_\w+)? )", line):
            commands.append(Command(number, line))
        elif line and not line.startswith("#"):
            commands[-1].body.append(line)
    return commands


def duration(text):
    return parse_duration(text if text[-1].isalpha() else f"{text}s")


def read_series(line):
    selector, values = SERIES.fullmatch(line).groups()
    # The extra matcher lets a selector with no labels, or only empty ones, parse.
    name, _, rest = selector.partition("{")
    matchers = selector_matchers(f'{name}{{_="_",{rest or "}"}')
    return {label: value for label, _, value in matchers if value and label != "_"}, values


def expand(text):
    """`1+2x2 _ stale` is 1, 3, 5, a gap and a staleness marker."""
    values = []
    for word in text.split():
        if word.startswith("_"):
            values += [None] * int(word[2:] or 1)
        elif word == "stale":
            values.append(STALE)
        else:
            pattern = rf"({NUMBER})(?:({NUMBER})?x(\d+))?"
            first, change, times = re.fullmatch(pattern, word, re.IGNORECASE).groups()
            values.append(float(first))
            for _ in range(int(times or 0)):
                values.append(values[-1] + float(change or 0))
    return values


def load(store, command):
    """Write the float series, and return the labels of the native histograms."""
    word, interval = command.head.split()
    native, keys, rows = [], [], []
    for line in command.body:
        labels, values = read_series(line)
        if "{{" in values:
            native.append(labels)
            continue
        if word == "load_with_nhcb" and labels[NAME].endswith("_bucket"):
            native.append(labels | {NAME: labels[NAME].removesuffix("_bucket"), "le": ""})
        for step, value in enumerate(expand(values)):
            if value is not None:
                rows.append((len(keys), step * duration(interval), value))
        keys.append(series_key(labels.pop(NAME), labels))
    if rows:
        receipt = store.write(Batch(keys, Samples.of(*map(np.array, zip(*rows, strict=True)))))
        assert not receipt.refused, receipt
    return native


def needs_more(command, native):
    """Whether the query is refused by name, or selects a native histogram."""
    try:
        query = parse(EVAL.fullmatch(command.head)[6])
    except BadInput as error:
        return isinstance(error, Unsupported)
    return any(selects(matchers, labels) for matchers in selectors(query) for labels in native)


def selectors(node):
    if isinstance(node, nodes.Selector | nodes.RangeSelector):
        yield node.matchers
    for child in [*vars(node).values(), *getattr(node, "arguments", ())]:
        if isinstance(child, nodes.Node):
            yield from selectors(child)


def selects(matchers, labels):
    for label, operator, value in matchers:
        pattern = value if "~" in operator else re.escape(value)
        if bool(compile_pattern(pattern).fullmatch(labels.get(label, ""))) == operator.startswith(
            "!"
        ):
            return False
    return True


def check(engine, command):
    mode, at, start, end, step, expression = EVAL.fullmatch(command.head).groups()
    expects = {mode} | {line.split()[1] for line in command.body if line.startswith("expect ")}
    lines = [line for line in command.body if not line.startswith("expect")]
    instant = start is None
    if instant:
        steps = Steps.at(duration(at or "0"))
    else:
        steps = Steps.between(duration(start), duration(end), duration(step))
    try:
        answer = engine.answer(parse(expression), steps, instant=instant)
    except BadInput:
        if "fail" in expects:
            return
        raise
    assert "fail" not in expects, "it should have failed"
    assert bool(answer.warnings) == ("warn" in expects), f"warnings: {answer.warnings}"
    assert answer.infos or "info" not in expects, "it should have given an info"
    assert not isinstance(answer.value, Matrix)
    if not isinstance(answer.value, Grid) and instant:
        lines = [f"{{}} {line}" for line in lines]
    expected = {}
    for labels, values in map(read_series, lines):
        expected[format_series(labels)] = expand(values)
    got = rows_of(answer.as_grid(steps))
    assert_same(got, expected, "ordered" in expects)
    if instant and not re.search(r"start\(|end\(", expression):
        # The same step in the middle of a range must give the same values.
        minute = duration("1m")
        around = engine.grid(expression, Steps(steps.start_ns - minute, minute, 3))
        middle = {name: row[1:2] for name, row in rows_of(around).items() if row[1] is not None}
        assert_same(middle, expected, ordered=False)


def rows_of(grid):
    """Each series' values by its name, with None where it is absent."""
    rows = np.where(grid.present, grid.values, None).tolist()
    by_name = dict(zip(map(format_series, grid.labels.rows()), rows, strict=True))
    assert len(by_name) == len(rows), "two rows have the same labels"
    return by_name


def assert_same(got, expected, ordered):
    complaint = f"got {got}, expected {expected}"
    assert list(got) == list(expected) if ordered else set(got) == set(expected), complaint
    for name, values in got.items():
        wanted = expected[name] + [None] * (len(values) - len(expected[name]))
        assert len(values) == len(wanted) and all(map(close, values, wanted)), complaint


def close(value, wanted):
    if value is None or wanted is None:
        return value is wanted
    return math.isclose(value, wanted, rel_tol=1e-6) or (math.isnan(value) and math.isnan(wanted))
