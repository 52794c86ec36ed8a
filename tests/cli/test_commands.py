"""query, sensors and status, and what all commands share."""

import json
import re
import subprocess
import sys
import tracemalloc

import pytest

from rackloop.cli.main import COMMANDS
from rackloop.cli.query import default_step
from rackloop.cli.terminal import print_table
from rackloop.core.timetext import parse_duration

START, END = "2024-03-14T10:00:00Z", "2024-03-14T10:02:00Z"
RANGE = ("--since", START, "--until", END, "--step", "1m")
HISTORY = r"""
power,host=n10 value=100 1710410400
power,host=n10 value=101.23456789 1710410520
power,host=n2 value=200 1710410460
odd,host=\=SUM(A1),note=[bold]x[/] value=-1 1710410400
big,host=n2 value=9007199254740993i 1710410400
state,host=n2 value="idle" 1710410400
"""


@pytest.fixture(scope="module", autouse=True)
def history(rackloop):
    rackloop("import", "-", "--precision", "s", stdin=HISTORY)


def cells(output):
    return [line.split() for line in output.splitlines()]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(rackloop, command):
    examples = rackloop(command, "--help").stdout.partition("Examples")[2]
    assert f"rackloop {command}" in examples


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["query", "power"], ["query", "power", *RANGE, "--format", "plot"], ["status"],
     ["sensors", "power"], ["export", "power"], ["import", "-"]],
)  # fmt: skip
def test_client_commands_load_nothing_heavy(module_agent, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "rackloop", *arguments]
    done = subprocess.run(command, env=module_agent.env, input="", capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "cyclopts" in loaded
    assert not loaded & {"numpy", "numba", "aiohttp", "pandas"}


def test_instant_table(rackloop):
    assert cells(rackloop("query", "power", "--until", END).stdout) == [
        ["metric", "host", "value"],
        ["power", "n2", "200"],
        ["power", "n10", "101.235"],
    ]
    assert cells(rackloop("query", "sort(power)", "--until", END).stdout)[1][1] == "n10"
    assert cells(rackloop("query", "1 + 1").stdout) == [["value"], ["2"]]


def test_range_table_leaves_gaps_empty(rackloop):
    assert cells(rackloop("query", "power", *RANGE).stdout)[1:4] == [
        ["time", '{host="n2"}', '{host="n10"}'],
        [START, "100"],
        ["2024-03-14T10:01:00Z", "200", "100"],
    ]


def test_csv_and_json_keep_every_digit(rackloop):
    arguments = ("query", 'power{host="n10"}', "--until", END, "--format")
    csv = rackloop(*arguments, "csv").stdout
    assert csv == f"time,__name__,host,value\n{END},power,n10,101.23456789\n"
    [result] = json.loads(rackloop(*arguments, "json").stdout)["data"]["result"]
    assert result["value"] == [1710410520, "101.23456789"]


@pytest.mark.parametrize("output", ["table", "csv", "json"])
def test_samples_a_nanosecond_apart_keep_their_times(rackloop, output):
    lines = "".join(f"fine value={n} 171041040000000000{n}\n" for n in (1, 2, 3))
    rackloop("import", "-", stdin=lines)
    shown = rackloop("query", "fine[5m]", "--until", END, "--format", output).stdout
    assert re.findall(r"0\.00000000(\d)\D+(\d)", shown) == [("1", "1"), ("2", "2"), ("3", "3")]


def test_plot(rackloop):
    plot = rackloop("query", "power", *RANGE, "--format", "plot").stdout
    assert all(part in plot for part in ("200┤", "10:02:00", '* {host="n2"}'))
    assert "no finite" in rackloop("query", "0/0", *RANGE, "--format", "plot").stderr


def test_text_stays_text(rackloop):
    assert "[bold]x[/]" in rackloop("query", "odd", "--until", END).stdout
    csv = rackloop("query", "odd", "--until", END, "--format", "csv").stdout
    assert csv.endswith(",odd,'=SUM(A1),[bold]x[/],-1\n")
    escape = r'label_replace(vector(1), "a", "\x1b[2J", "", "")'
    assert r"\x1b[2J" in rackloop("query", escape).stdout


@pytest.mark.parametrize(
    ("expression", "hint"),
    [
        ("sum(powr)", "Did you mean power?"),
        ('rate(power{node="n2"}[5m])', "no label node; it has host"),
        ('power{host="N2"}', "try n2"),
        ('power{host=~"n"}', "match the whole value"),
        ("power offset 1m", f"from {START} to {END}; try --until {END}"),
        ("state", "holds text"),
        ("vector(1) > 2", "A comparison"),
    ],
)
def test_an_empty_result_says_why(rackloop, expression, hint):
    done = rackloop("query", expression)
    assert done.stdout == ""
    assert hint in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sum("], "parse error"),
        (["power", "--since", "yesterday-ish"], "is not a time"),
        (["power", "--since", "1h", "--until", "2h"], "is after --until"),
        (["power", "--since", "2024"], "does not look like an epoch"),
        (["power", "--since", "20240314"], "does not look like an epoch"),
        (["power", "--until", "202403141000"], "does not look like an epoch"),
        (["power", "--step", "1m"], "needs a range"),
        (["power", "--since", "1h", "--step", "0s"], "--step 0s"),
    ],
)
def test_a_mistake_is_one_line(rackloop, arguments, message):
    [line] = rackloop("query", *arguments, status=1).stderr.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("length", "step"), [("1m", "1s"), ("1h", "30s"), ("3d", "30m"), ("1y", "3d")]
)
def test_default_step(length, step):
    assert default_step(parse_duration(length)) == parse_duration(step)


def test_steps_that_miss_every_sample_are_pointed_out(rackloop):
    days = ("--since", "2024-03-13", "--until", "2024-03-16", "--step", "1d")
    assert "last_over_time(NAME[1d])" in rackloop("query", "power", *days).stderr
    assert "200" in rackloop("query", "last_over_time(power[1d])", *days).stdout


def test_one_long_last_cell_does_not_lengthen_the_other_rows(capsys):
    rows = [["a", "x" * 100_000], *[["b", "y"]] * 1000]
    tracemalloc.start()
    print_table(["name", "labels"], rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert capsys.readouterr().out.endswith("\nb     y\n")
    assert peak < 5_000_000


def test_sensors(rackloop):
    assert ["odd", "1", "host,", "note"] in cells(rackloop("sensors").stdout)
    metrics = json.loads(rackloop("sensors", "--format", "json").stdout)
    assert {"name": "power", "series": 2, "labels": ["host"]} in metrics
    assert cells(rackloop("sensors", '{host="n2"}').stdout)[1:] == [
        ["big", "n2", "9007199254740993", START],
        ["power", "n2", "200", "2024-03-14T10:01:00Z"],
        ["state", "n2", '"idle"', START],
    ]
    assert "1 of 2 series" in rackloop("sensors", "power", "--limit", 1).stderr
    assert "Did you mean power?" in rackloop("sensors", "Power").stderr


def test_status(rackloop):
    assert ["history", START] in [row[:2] for row in cells(rackloop("status").stdout)]
    assert json.loads(rackloop("status", "--format", "json").stdout)["series"] >= 5


def test_a_closed_pipe_is_quiet(module_agent):
    command = [sys.executable, "-m", "rackloop", "export", "power"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=module_agent.env, **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141
