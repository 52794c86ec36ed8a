"""The table through a real agent: HTTP, `rackloop jobs` and `rackloop query --job`."""

import csv
import io
import json
import subprocess
import sys
import threading
import time

import pytest

from rackloop.client.connection import AgentError, AgentUnavailable, Connection
from rackloop.client.jobs import PATH, find_jobs, put_jobs
from rackloop.core.clock import SECOND
from rackloop.core.job_summary import Summary
from rackloop.core.jobs import Queue
from tests.agent_process import AgentProcess, wait_until
from tests.jobs.tables import EPOCH, at, brief, job

ZERO = EPOCH // SECOND + 20  # a whole minute
ODD_NAME = '=cmd|"x";+1,<b>\x1b[2J\r\n'
TOKENS = """
[[access.token]]
name = "node"
scopes = ["write"]
host = "n1"
env = "NODE_TOKEN"

[[access.token]]
name = "viewer"
scopes = ["read"]
env = "VIEWER_TOKEN"
"""


def run(id, start, end, nodes, submit=0, **fields):
    """Times are seconds from ZERO."""
    fields = {"cluster": "alpha", "user": "ada", "state": "COMPLETED"} | fields
    return job(id, start + 20, end + 20, submit + 20, nodes=nodes, **fields)


def used(joules, source, coverage, findings=None):
    return Summary(
        computed_ns=at(9000),
        energy_joules=joules,
        energy_source=source,
        coverage_ratio=coverage,
        findings=findings,
    )


JOBS = [
    run("1", 0, 3600, "n[1-2]", cpus=8, name=ODD_NAME, summary=used(7.2e6, "node", 0.5, "idle")),
    run("2", 60, 3660, "n[3-4]", summary=used(3600.0, "rapl", 1.0), state="FAILED"),
    run("3", 60, 120, "n1", user="bob", state="REQUEUED"),
    run("3", 300, 420, "n[2-3]", submit=120, user="bob"),
    run("810_1", 60, 180, "n1", user="eve", raw_id="811"),
    run("810_2", 120, 240, "n2", user="eve", raw_id="812"),
    run("810_3", 240, 300, "n4", user="eve", raw_id="810"),
    run("3", -9_000_000, -8_999_000, "n4", submit=-9_000_000, user="old"),
    job("9", submit=4000, cluster="alpha", user="bob"),
]


def samples():
    for seconds in range(ZERO, ZERO + 601, 30):
        yield f"power_watts,pdu=main value=9000 {seconds}"
        for number in range(1, 5):
            yield f"power_watts,host=n{number} value={10 ** (number - 1)} {seconds}"
        for raw_id in ("811", "77"):
            yield f"job_cpus,host=n1,job_id={raw_id} value={raw_id} {seconds}"
        for id in ("810_1", "810_2", "77"):
            yield f"job:power:sum,job_id={id} value={id[-1]} {seconds}"


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    agent = AgentProcess(tmp_path_factory.mktemp("jobs") / "data", TOKENS)
    agent.env |= {"NODE_TOKEN": "n" * 20, "VIEWER_TOKEN": "v" * 20, "TZ": "UTC"}
    with agent, Connection(agent.url, agent.token) as connection:
        assert put_jobs(connection, JOBS) == []
        connection.request("POST", "/write", {"precision": "s"}, "\n".join(samples()).encode())
        yield agent


@pytest.fixture
def connection(agent):
    with Connection(agent.url, agent.token) as connection:
        yield connection


@pytest.fixture
def post(connection):
    def post(path, **content):
        body = json.dumps(content).encode()
        return json.loads(connection.request("POST", PATH + path, None, body))

    return post


@pytest.fixture
def rackloop(agent):
    def run(*arguments, status=0):
        command = [sys.executable, "-m", "rackloop", *map(str, arguments)]
        done = subprocess.run(command, env=agent.env, capture_output=True)
        assert done.returncode == status, done.stderr
        assert b"Traceback" not in done.stderr
        return done.stdout.decode(), done.stderr.decode()

    return run


def test_start_and_end_events_may_repeat(post, connection):
    before_ns = time.time_ns()
    first = post("/start", id=41, cluster="pbs", nodes=["a", "a", "b"], user="ada", cpus="3")
    assert first["start_ns"] >= before_ns
    assert (first["id"], first["nodes"], first["node_count"], first["cpus"]) == ("41", "a,b", 2, 3)
    assert post("/start", id="41", cluster="pbs") == first
    ended = post("/end", id="41", cluster="pbs", state="failed", exit_code=1)
    assert (ended["start_ns"], ended["state"]) == (first["start_ns"], "FAILED")
    assert post("/end", id="41", cluster="pbs") == ended
    again = post("/start", id="41", cluster="pbs", nodes="c")
    assert (again["state"], again["nodes"]) == ("RUNNING", "c")
    assert post("/end", id="41", cluster="pbs")["start_ns"] == again["start_ns"]
    assert [each.nodes for each in find_jobs(connection, cluster="pbs")] == ["a,b", "c"]


def test_events_with_times(post, connection):
    post("/end", id="5.server", cluster="timed", end="2020-09-13T14:28:20+02:00")
    post("/start", id="5.server", cluster="timed", start=1_600_000_010)
    assert brief(find_jobs(connection, cluster="timed")) == [("5.server", 10, 100, "ENDED")]


@pytest.mark.parametrize(
    ("path", "content", "words"),
    [
        ("/start", {"nodes": "n1"}, "missing required field `id`"),
        ("/start", {"id": "1", "node": "n1"}, "unknown field `node`"),
        ("/start", {"id": "1", "start": "soon"}, "'soon' is not a time"),
        ("/start", {"id": "1", "nodes": "n[1"}, "brackets"),
        ("/start", {"id": "1", "nodes": [1]}, "Expected `str`"),
        ("/end", {"id": "nobody"}, "no job 'nobody'"),
        ("", {"job": []}, "not an update"),
    ],
)
def test_bad_posts(post, path, content, words):
    with pytest.raises(AgentError, match=words):
        post(path, **content)


@pytest.mark.parametrize(
    "params", [{"usr": "ada"}, {"limit": -1}, {"since_ns": 10**30}, {"host": "n["}, {"sort": "x"}]
)
def test_bad_queries(connection, params):
    with pytest.raises(AgentError) as caught:
        connection.request("GET", PATH, params)
    assert caught.value.status == 400


def test_a_job_that_cannot_be_read_spoils_no_listing(post, connection):
    put_jobs(connection, [job(id, 10, cluster="odd") for id in "ab"], Queue("odd", at(30)))
    listing = [{"id": "a", "cpus": "many"}, {"id": "c", "cluster": "odd"}]
    [refusal] = post("", jobs=listing, queue={"cluster": "odd", "time_ns": at(60)})["refused"]
    assert refusal == {"id": "a", "reason": "Expected `int | null`, got `str` - at `$.cpus`"}
    states = {each.id: each.state for each in find_jobs(connection, cluster="odd")}
    assert states == {"a": "RUNNING", "b": "ENDED", "c": "PENDING"}


class Narrow(Connection):
    """As behind a proxy that takes only small bodies."""

    def request(self, method, path, params=None, body=None):
        if len(body or b"") > 600:
            raise AgentError("too large", 413, b"")
        return super().request(method, path, params, body)


def test_a_queue_that_is_too_large_goes_in_parts_and_ends_only_what_it_lacks(agent):
    def listed(numbers):
        return [job(str(n), 10 if n % 2 else None, submit=0, cluster="wide") for n in numbers]

    with Narrow(agent.url, agent.token) as narrow:
        huge = job("huge", cluster="wide", name="x" * 600)
        [refusal] = put_jobs(
            narrow, [*listed(range(100, 140)), huge, job("99", 10, cluster="wide")]
        )
        assert (refusal.id, refusal.reason) == ("huge", "too large")
        task = job("0_1", 10, submit=0, raw_id="99", cluster="wide")
        staying = [n for n in range(100, 140) if n % 3]
        for seconds, jobs in ((30, [job("00", 10, cluster="wide")]), (60, [])):
            queue = Queue("wide", at(seconds))
            assert put_jobs(narrow, [task, *jobs, *listed(staying)], queue) == []
        ends = {each.id: each.end_ns for each in find_jobs(narrow, cluster="wide")}
    gone = {str(n): at(30) for n in range(105, 140, 6)} | {"00": at(60)}
    assert ends == dict.fromkeys(["0_1", *map(str, staying)]) | gone


@pytest.mark.parametrize(("length", "refusals"), [(65_536, 0), (65_537, 1)])
@pytest.mark.parametrize("field", ["id", "nodes", "planned_nodes", "cpus_per_node"])
def test_lists_may_have_65536_characters(connection, field, length, refusals):
    text = ("1," * length)[: length - 2] + "11"
    refused = put_jobs(connection, [job(**{"id": "long", "cluster": "long", field: text})])
    assert [each.reason for each in refused] == refusals * [
        f"its {field} is longer than 65,536 characters"
    ]


def test_jobs_are_found_by_thousands_of_scattered_hosts(connection):
    hosts = ",".join(f"n{3 + 7 * number}" for number in range(9000))
    assert [each.id for each in find_jobs(connection, host=hosts, cluster="alpha")] == ["2", "3"]


@pytest.mark.parametrize("token", ["n" * 20, "v" * 20])
def test_neither_a_nodes_token_nor_a_readers_sends_jobs(agent, token):
    with Connection(agent.url, token) as connection:
        for path in ("", "/start", "/end"):
            with pytest.raises(AgentError) as caught:
                connection.request("POST", PATH + path, None, b'{"id": "1"}')
            assert caught.value.status == 403


def test_the_table_has_units_and_no_control_characters(rackloop):
    out, err = rackloop("jobs", "--cluster", "alpha", "--sort", "node-hours", "--limit", 2)
    assert [line.split() for line in out.splitlines()] == [
        [
            "job",
            "user",
            "state",
            "start",
            "elapsed",
            "nodes",
            "energy",
            "coverage",
            "source",
            "node_hours",
            "findings",
            "name",
        ],
        [
            "2",
            "ada",
            "FAILED",
            "2020-09-13",
            "12:28:00",
            "UTC",
            "1h",
            "n[3-4]",
            "1",
            "Wh",
            "100%",
            "rapl",
            "2.0",
            "-",
            "-",
        ],
        [
            *[
                "1",
                "ada",
                "COMPLETED",
                "2020-09-13",
                "12:27:00",
                "UTC",
                "1h",
                "n[1-2]",
                "2",
                "kWh",
                "50%",
                "node",
                "2.0",
                "idle",
            ],
            r'=cmd|"x";+1,<b>\x1b[2J\x0d\x0a',
        ],
    ]
    assert err == "2 of 9 jobs; --limit 0 lists all.\n"


def test_filters_and_json(rackloop):
    def ids(*options):
        return [each["id"] for each in json.loads(rackloop("jobs", "--json", *options)[0])]

    assert ids("--user", "bob,old", "--state", "pending", "--state", "requeued") == ["9", "3"]
    assert ids("--hosts", "n4", "--since", ZERO, "--reverse") == ["2", "810_3"]
    assert ids("--finding", "idle", "--name", "<b>") == ["1"]
    assert rackloop("jobs", "--account", "x") == ("", "No job matches.\n")


def test_csv_holds_no_formula(rackloop):
    out, _ = rackloop("jobs", "--id", "1", "--format", "csv")
    [row] = csv.DictReader(io.StringIO(out, newline=""))
    assert (row["name"], row["start"]) == (f"'{ODD_NAME}", "2020-09-13T12:27:00Z")
    assert (row["energy_joules"], row["gpus"]) == ("7200000.0", "")


def test_groups(rackloop):
    options = ["jobs", "--cluster", "alpha", "--by", "user"]
    out, _ = rackloop(*options, "--sort", "energy", "--limit", 2)
    assert [line.split() for line in out.splitlines()] == [
        ["user", "runs", "waiting", "node_hours", "core_hours", "energy", "measured", "source"],
        ["ada", "2", "0", "4.0", "8.0", "2.001", "kWh", "75%", "node,", "rapl"],
        ["bob", "2", "1", "0.1", "-", "-", "0%", "-"],
    ]
    first = json.loads(rackloop(*options, "--json")[0])[0]
    assert (first["user"], first["energy_joules"]) == ("ada", 7_203_600)
    assert "groups sort by" in rackloop(*options, "--sort", "cpus", status=1)[1]


@pytest.fixture
def query(rackloop):
    """By the labels' values, the values by seconds from ZERO."""

    def query(expression, id, *options):
        out, _ = rackloop("query", expression, "--job", id, "--format", "json", *options)
        return {
            ",".join(each["metric"].values()): {
                seconds - ZERO: int(value)
                for seconds, value in each.get("values") or [each["value"]]
            }
            for each in json.loads(out)["data"]["result"]
        }

    return query


def test_each_run_of_a_requeued_job_has_its_own_nodes(query):
    assert query("sum(power_watts)", 3, "--step", "1m") == {
        "": {60: 1, 120: 1, 300: 110, 360: 110, 420: 110}
    }
    assert query("power_watts", 3, "--raw", "--until", ZERO + 330, "--hosts", "n[1-2]") == {
        "power_watts,n1": {60: 1, 90: 1, 120: 1},
        "power_watts,n2": {300: 10, 330: 10},
    }
    assert query("sum(power_watts)", 3, "--until", ZERO + 330) == {"": {330: 110}}


def test_an_array_is_the_tasks_that_run_at_each_step(query):
    assert query("sum(power_watts)", 810, "--step", "1m") == {
        "": {60: 1, 120: 11, 180: 11, 240: 1000, 300: 1000}
    }
    assert set(query("sum(power_watts)", 812)[""].values()) == {10}


def test_series_of_other_jobs_stay_out(query, rackloop):
    assert query("job_cpus", "810_1", "--step", "2m") == {"job_cpus,n1,811": {60: 811, 180: 811}}
    assert query("job:power:sum", 810, "--step", "1m") == {
        "job:power:sum,810_1": {60: 1, 120: 1, 180: 1},
        "job:power:sum,810_2": {120: 2, 180: 2},
    }
    mixed = 'power_watts{host!=""} + on() job:power:sum'
    assert query(mixed, 812, "--step", "5m") == {"": {120: 12}}
    _, err = rackloop("query", "sum(power_watts) / on() job:power:sum", "--job", 812, status=1)
    assert "no host and no job" in err


def test_what_a_query_says_of_its_job(rackloop):
    def told(id, *options, status=1):
        return rackloop("query", "power_watts", "--job", id, *options, status=status)[1]

    assert "latest of 2 jobs" in told(3, status=0)
    assert "No result. The job's runs lie from 2020-06" in told(
        3, "--until", ZERO - 8_999_500, status=0
    )
    assert "job 3 did not run then" in told(3, "--since", "1h")
    assert "job 9 has not run; it is PENDING" in told(9)
    assert "knows no run of job 4711" in told(4711)


def test_what_was_acknowledged_survives_sigkill(tmp_path):
    acknowledged = []

    def send():
        with Connection(agent.url, agent.token) as connection, pytest.raises(AgentUnavailable):
            for first in range(0, 10**7, 300):
                jobs = [job(str(n), n, state="RUNNING") for n in range(first, first + 300)]
                put_jobs(connection, [job(each.id, submit=0) for each in jobs])
                put_jobs(connection, jobs)
                acknowledged.extend(each.id for each in jobs)

    with AgentProcess(tmp_path / "data") as agent:
        (sender := threading.Thread(target=send)).start()
        try:
            wait_until(lambda: len(acknowledged) > 2500)
        finally:
            agent.kill()
            sender.join()
    with agent, Connection(agent.url, agent.token) as connection:
        ids = [each.id for each in find_jobs(connection, started=True)]
    assert ids[: len(acknowledged)] == acknowledged
    assert len(set(ids)) == len(ids)
