import contextlib
import random
import subprocess
import sys

import pytest

from rackloop.core.errors import BadInput
from rackloop.core.labels import Matcher
from rackloop.core.series import NAME, format_series
from rackloop.storage.promql.parse import format_query, parse, selector_matchers


@pytest.mark.parametrize(
    ("literal", "value"),
    [
        (r'"a\"b\\c\n"', 'a"b\\c\n'),
        (r"'it\'s'", "it's"),
        (r"`\d+\n`", r"\d+\n"),
        (r'"\xc3\xa9 \303\251 \u00e9 \U0001F525 é"', "é é é 🔥 é"),
        ('"# offset 0s"', "# offset 0s"),
        ('"\ue0000"', "\ue0000"),
    ],
)
def test_strings_have_gos_escapes(literal, value):
    assert selector_matchers(f"x{{a={literal}}} # it's a comment")[1] == Matcher("a", "=", value)


@pytest.mark.parametrize("matcher", [("a", "!=", ""), ("a", "!~", "b|"), ("a", "=~", "(?i)b")])
def test_one_matcher_that_needs_its_label_is_enough(matcher):
    text = '{{{}{}"{}"}}'.format(*matcher)
    assert selector_matchers(text) == [matcher]
    assert format_query(text) == text


def test_any_formatted_series_selects_itself():
    labels = {NAME: "cpu.température", 'a "b"': "c\\d\n", "plain": "{}"}
    matchers = selector_matchers(format_series(labels))
    assert {label: value for label, _, value in matchers} == labels


@pytest.mark.parametrize(
    ("spelling", "plain"),
    [
        ("x offset 0s", "x"),
        ("x[300]", "x[5m]"),
        ("1_000", "1e3"),
        ('{__name__="x",}', "x"),
        ('SUM BY ("a") ((x))', "sum(x) by (a)"),
    ],
)
def test_spellings_agree(spelling, plain):
    assert parse(spelling) == parse(plain)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("", "no expression"),
        ("a b", "'a b' is not valid PromQL"),
        ("rat(x[5m])", "did you mean 'rate'"),
        ("rate(x)", "give it a range"),
        ("cpu.load", "needs quotes"),
        ("température", "in quotes"),
        ('x{a="b}', "never closed"),
        (r'x{a=~"\d"}', "double the backslash"),
        (r'x{a="\xff"}', "not valid UTF-8"),
        (r'x{a="\ud800"}', "not valid UTF-8"),
        ('x{a=~"("}', "regular expression"),
        ('{a=~".*"}', "non-empty matcher"),
        ('{a!~"b"}', "non-empty matcher"),
        ('x{a="1" or a="2"}', "between selectors"),
        ("x[1e30]", "out of range"),
        ("x offset -Inf", "out of range"),
        ("x @ -1", "before 1970"),
        ("x[0.0000000001]", "greater than 0"),
        ("histogram_count(x)", "histogram_count needs native histograms"),
        ("mad_over_time(x[5m])", "mad_over_time is an experimental"),
        ("limitk(1, x)", "limitk is an experimental"),
        ("x[5m * 2]", "durations is experimental"),
        ("x + fill(0) y", "fill modifiers"),
        pytest.param("abs(" * 200 + "x" + ")" * 200, "nested more than", id="deep"),
        pytest.param("(" * 50_000 + "x" + ")" * 50_000, "too large", id="very deep"),
        pytest.param("x+" * 50_000 + "x", "too large", id="long chain"),
        pytest.param("x" * 2_000_000, "longer than", id="long text"),
    ],
)
def test_refusals_name_their_cause(query, message, capfd):
    with pytest.raises(BadInput, match=message):
        parse(query)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("text", ["x[5m]", "x offset 1m", "sum(x)", "1"])
def test_only_a_plain_selector_has_matchers(text):
    with pytest.raises(BadInput, match="is not a selector"):
        selector_matchers(text)


def test_formatting_keeps_the_meaning():
    assert format_query("sum(x{a='b'})by(c)/2") == 'sum by (c) (x{a="b"}) / 2'
    query = r'sum by ("a.b") (rate({"c.d", e=~`\d"`}[90s] offset -1m)) > bool 0.5'
    formatted = format_query(query)
    assert r'e=~"\\d\""' in formatted
    assert 'by ("a.b")' in formatted
    assert format_query(formatted) == formatted


def test_jumbled_queries_parse_or_are_refused(capfd):
    words = (
        "x y sum rate by on offset @ start() bool group_left and 5m 0 1e300 0x1f inf nan 9e99y 1.5 "
        '99999999999 ( ( ) ) [ ] { } : , - + * == =~ "s" ` \\ # é'
    )
    draw = random.Random(4)
    for _ in range(5000):
        joint = draw.choice(["", " "])
        with contextlib.suppress(BadInput):
            parse("x " + joint.join(draw.choices(words.split(), k=draw.randrange(1, 7))))
    assert not capfd.readouterr().err, "the parser library panicked"


def test_parsing_needs_no_numba():
    code = "import sys, rackloop.storage.promql.parse; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
