"""The line protocol that export writes."""

import json
import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rackloop.collectors.wire.line_writer import LineWriter, spell_numbers
from rackloop.core.samples import Runs, Samples
from rackloop.core.series import series_key
from tests.shared_data import shared

TYPES = {"float": np.float64, "int": np.int64, "uint": np.uint64}


def columns(values, dtype):
    zeros = np.zeros(len(values), np.int64)
    return Samples.of(zeros, zeros, np.array(values, dtype))[2:]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(allow_nan=False)), st.booleans())
def test_floats_are_exact_and_shortest(numbers, suffixed):
    texts = spell_numbers(*columns(numbers, np.float64), suffixed)
    assert [float(text).hex() for text in texts] == [number.hex() for number in numbers]
    for text, number in zip(texts, numbers, strict=True):
        assert not math.isfinite(number) or digits(text.decode()) == digits(repr(number))


def digits(text):
    return text.partition("e")[0].replace(".", "").strip("-0")


def test_spellings():
    floats = columns([1.0, -0.0, 100.0, math.nan, math.inf, -math.inf], np.float64)
    assert b" ".join(spell_numbers(*floats, True)) == b"1 -0 100 NaN +Inf -Inf"
    assert b" ".join(spell_numbers(*floats, False)) == b"1.0 -0.0 100.0 NaN +Inf -Inf"
    assert spell_numbers(*columns([-(2**63)], np.int64), True)[0] == b"-9223372036854775808i"
    assert spell_numbers(*columns([2**64 - 1], np.uint64), True)[0] == b"18446744073709551615u"


def test_encode_cases_of_the_corpus():
    """Those with one field and a time, whose names the store would take."""
    cases = json.loads(shared("line-protocol/corpus-nonfuzz.json").read_text())["encode"]
    checked, differing = 0, []
    for case in cases.values() if isinstance(cases, dict) else cases:
        point, expected = case["input"]["point"], case["output"].get("result")
        if not isinstance(expected, str) or case["input"]["precision"] != "1ns":
            continue
        if len(point["fields"]) != 1 or point.get("time") is None:
            continue
        [field] = point["fields"]
        [(kind, value)] = field["value"].items()
        tags = {tag["key"]: tag["value"] for tag in point["tags"]}
        words = [point["name"], field["key"], *tags, *tags.values()]
        if kind not in (*TYPES, "string") or not all(w and w.isprintable() for w in words):
            continue
        writer = LineWriter()
        key = series_key(f"{point['name']}_{field['key']}", tags)
        head = writer.head(key, len(point["name"].encode()))
        if kind == "string":
            line = writer.event(head, point["time"], value)
        else:
            runs = Runs(np.array([0, 1]), np.array([point["time"]]), *columns([value], TYPES[kind]))
            line = writer.samples([head], runs)
        checked += 1
        if line.decode() != expected + "\n":
            differing.append((line, expected))
    assert checked > 30
    # Go turns to exponents sooner.
    assert differing == [(b"cpu value=6632243 1000000000\n", "cpu value=6.632243e+06 1000000000")]
