"""query, sensors and status, and what all commands share."""

import bz2
import gzip
import json
import lzma
import re
import subprocess
import sys
import tracemalloc

import cramjam
import pytest

from rackloop.cli.terminal import print_table
from tests.cli.in_process import runner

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


@pytest.fixture
def run(module_agent, monkeypatch, capsys):
    with runner(module_agent, monkeypatch, capsys) as run:
        yield run


def cells(output):
    return [line.split() for line in output.splitlines()]


@pytest.mark.parametrize("command", ["status", "sensors", "query power"])
def test_json_is_short_for_its_format(rackloop, command):
    assert json.loads(rackloop(*command.split(), "--json").stdout)


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["query", "power"], ["query", "power", *RANGE, "--format", "plot"], ["status"],
     ["query", "big[5m]", "--until", END], ["sensors", "power"], ["export", "power"],
     ["import", "-"]],
)  # fmt: skip
def test_client_commands_load_nothing_heavy(module_agent, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "rackloop", *arguments]
    done = subprocess.run(command, env=module_agent.env, input="", capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "cyclopts" in loaded
    assert not loaded & {"numpy", "numba", "aiohttp", "pandas"}


def test_instant_table(run):
    assert cells(run("query", "power", "--until", END).stdout) == [
        ["metric", "host", "value"],
        ["power", "n2", "200"],
        ["power", "n10", "101.235"],
    ]
    assert cells(run("query", "sort(power)", "--until", END).stdout)[1][1] == "n10"
    assert cells(run("query", "1 + 1").stdout) == [["value"], ["2"]]


def test_range_table_leaves_gaps_empty(run):
    assert run("query", "power", *RANGE).stdout.splitlines() == [
        "power by host",
        "time                      n2      n10",
        "2024-03-14 10:00:00 UTC           100",
        "2024-03-14 10:01:00 UTC  200      100",
        "2024-03-14 10:02:00 UTC  200  101.235",
    ]


def test_csv_and_json_keep_every_digit(run):
    arguments = ("query", 'power{host="n10"}', "--until", END, "--format")
    csv = run(*arguments, "csv").stdout
    assert csv == f"time,__name__,host,value\n{END},power,n10,101.23456789\n"
    [result] = json.loads(run(*arguments, "json").stdout)["data"]["result"]
    assert result["value"] == [1710410520, "101.23456789"]


@pytest.mark.parametrize("output", ["table", "csv", "json"])
def test_samples_a_nanosecond_apart_keep_their_times(rackloop, output):
    lines = "".join(f"fine value={n} 171041040000000000{n}\n" for n in (1, 2, 3))
    rackloop("import", "-", stdin=lines)
    shown = rackloop("query", "fine[5m]", "--until", END, "--format", output).stdout
    assert re.findall(r"0\.00000000(\d)\D+(\d)", shown) == [("1", "1"), ("2", "2"), ("3", "3")]


def test_plot(run):
    plot = run("query", "power", *RANGE, "--format", "plot").stdout
    assert all(part in plot for part in ("200┤", "10:01:30", "* n2  + n10"))
    assert "no finite" in run("query", "0/0", *RANGE, "--format", "plot").stderr


def test_text_stays_text(run):
    assert "[bold]x[/]" in run("query", "odd", "--until", END).stdout
    csv = run("query", "odd", "--until", END, "--format", "csv").stdout
    assert csv.endswith(",odd,'=SUM(A1),[bold]x[/],-1\n")
    escape = r'label_replace(vector(1), "a", "\x1b[2J", "", "")'
    assert r"\x1b[2J" in run("query", escape).stdout


@pytest.mark.parametrize(
    ("expression", "hint"),
    [
        ("integral_over_time(powr[1h])", "Did you mean power?"),
        ("sum(powr)", "Did you mean power?"),
        ('rate(power{node="n2"}[5m])', "no label node; it has host"),
        ('power{host="N2"}', "try n2"),
        ('power{host=~"n"}', "match the whole value"),
        ("power offset 1m", f"from {START} to {END}; try --until {END}"),
        ("state", "holds text"),
        ("vector(1) > 2", "A comparison"),
    ],
)
def test_an_empty_result_says_why(run, expression, hint):
    done = run("query", expression)
    assert done.stdout == ""
    assert hint in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sum("], "parse error"),
        (["power{host=n2}"], """write 'name{host="n1"}'"""),
        (["power{gpu=0}"], """write 'name{host="n1"}'"""),
        (["power", "--since", "yesterday-ish"], "is not a time"),
        (["power", "--since", "1h", "--until", "2h"], "is after --until"),
        (["power", "--since", "2024"], "does not look like an epoch"),
        (["power", "--since", "20240314"], "does not look like an epoch"),
        (["power", "--until", "202403141000"], "does not look like an epoch"),
        (["power", "--step", "1m"], "needs a range"),
        (["power", "--since", "1h", "--step", "0s"], "--step 0s"),
        (["power", "--raw"], "needs a range"),
        (["power", "--until", END, "--format", "plot"], "needs a range"),
        (["sum(power)", "--since", "1h", "--raw"], "takes a selector"),
        (["power", "--since", "1h", "--raw", "--step", "1m"], "takes no --step"),
        (["power", "--hosts", ""], "list of hosts is empty"),
        (["power", "--hosts", "n[1-"], "brackets"),
        (["power", "--unit", "furlong"], "unknown unit"),
        (["power", "--until", END, "--unit", "kW"], "has no known unit"),
        (["power", "--watch", "0"], "--watch 0"),
        (["power", "--since", "1h", "--format", "plot", "--watch"], "only on a terminal"),
    ],
)
def test_a_mistake_is_one_line(run, arguments, message):
    [line] = run("query", *arguments, status=1).stderr.splitlines()
    assert message in line


def test_surplus_arguments_are_named(run):
    assert (
        "Too many arguments: by '(host)'." in run("query", "sum", "by", "(host)", status=2).stderr
    )


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (b"PK\x03\x04\x14\x00", "workbook"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "workbook"),
        ("time\tpower\n".encode("utf-16"), "UTF-16"),
        (gzip.compress("a b=1\n".encode("utf-16")), "UTF-16"),
        (lzma.compress(b"a b=1\n", preset=0), "xzcat"),
        (bz2.compress(b"a b=1\n"), "bzcat"),
        (bytes(cramjam.zstd.compress(b"a b=1\n")), "zstdcat"),
    ],
    ids=["xlsx", "xls", "utf-16", "gzipped", "xz", "bzip2", "zstd"],
)
@pytest.mark.parametrize("command", ["import", "jobs import"])
def test_a_file_of_another_kind_is_named_in_one_line(run, tmp_path, command, content, what):
    (tmp_path / "file").write_bytes(content)
    [line] = run(*command.split(), tmp_path / "file", status=1).stderr.splitlines()
    assert what in line


@pytest.mark.parametrize("name", ["a.xlsx", "a.JSON", "a.tsv.gz", "a.csv.xz"])
def test_an_export_takes_no_name_that_belies_it(run, tmp_path, name):
    assert "writes no" in run("export", "power", "--output", tmp_path / name, status=1).stderr
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.lp", "a.csv", "a.csv.gz", "a.parquet"])
@pytest.mark.parametrize("choice", [["no_such_metric"], ["power", "--since", "1h"]])
def test_an_export_of_nothing_fails_and_leaves_the_file(run, tmp_path, name, choice):
    (tmp_path / name).write_text("older")
    assert "nothing to export" in run("export", *choice, "-o", tmp_path / name, status=1).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


def test_an_export_to_dev_stdout_does_not_replace_what_the_shell_appends_to(module_agent, tmp_path):
    (path := tmp_path / "all.lp").write_text("older\n")
    command = [sys.executable, "-m", "rackloop", "export", "big", "-o", "/dev/stdout"]
    with path.open("a") as file:
        subprocess.run(command, env=module_agent.env, stdout=file, check=True)
    assert path.read_text().startswith("older\nbig,host=n2 ")


def test_an_export_of_a_virtual_sensor_points_to_query(run):
    assert "rackloop query" in run("export", "signal:power_watts").stderr


def test_steps_that_miss_every_sample_are_pointed_out(run):
    days = ("--since", "2024-03-13", "--until", "2024-03-16", "--step", "1d")
    assert "last_over_time(NAME[1d])" in run("query", "power", *days).stderr
    assert "200" in run("query", "last_over_time(power[1d])", *days).stdout


def test_one_long_last_cell_does_not_lengthen_the_other_rows(capsys):
    rows = [["a", "x" * 100_000], *[["b", "y"]] * 1000]
    tracemalloc.start()
    print_table(["name", "labels"], rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert capsys.readouterr().out.endswith("\nb     y\n")
    assert peak < 5_000_000


def test_sensors(run):
    assert ["odd", "1", "host,", "note"] in cells(run("sensors").stdout)
    metrics = json.loads(run("sensors", "--format", "json").stdout)
    assert {"name": "power", "series": 2, "labels": ["host"], "unit": "", "help": ""} in metrics
    assert cells(run("sensors", '{host="n2"}').stdout)[1:] == [
        ["big", "n2", "9007199254740993", "2024-03-14", "10:00:00", "UTC"],
        ["power", "n2", "200", "2024-03-14", "10:01:00", "UTC"],
        ["state", "n2", '"idle"', "2024-03-14", "10:00:00", "UTC"],
    ]
    assert "1 of 2 series" in run("sensors", "power", "--limit", 1).stderr
    assert "Did you mean power" in run("sensors", "Power").stderr


def test_status(rackloop):
    assert ["history", START] in [row[:2] for row in cells(rackloop("status").stdout)]
    assert json.loads(rackloop("status", "--format", "json").stdout)["series"] >= 5


@pytest.mark.parametrize("arguments", [["export", "power"], ["query", "power", *RANGE]])
def test_a_closed_pipe_is_quiet(module_agent, arguments):
    command = [sys.executable, "-m", "rackloop", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=module_agent.env, **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


def test_so_is_one_that_took_the_errors_too(module_agent):
    command = [sys.executable, "-m", "rackloop", "query", "no_such_metric"]
    env = module_agent.env | {"PYTHONUNBUFFERED": ""}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=env, **pipes) as process:
        process.stdout.close()
    assert process.returncode == 141
