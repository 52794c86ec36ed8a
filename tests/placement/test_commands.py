"""The commands and routes, on an agent that has no Slurm to ask."""

import json
import time

import pytest

from rackloop.client.connection import Connection
from rackloop.client.jobs import put_jobs
from rackloop.core.clock import MINUTE, SECOND
from rackloop.core.jobs import Job
from tests.agent_process import AgentProcess, wait_until
from tests.cli.in_process import runner

CONFIG = """
[[check]]
name = "Leak"
interval = "200ms"
when = "leak > 0"
labels.severity = "critical"

[placement]
hosts = "n[1-4]"

[[placement.site]]
name = "home"
preference = 2
cluster = "c"
nodes = 4

[[placement.site]]
name = "cloud"
gpus_per_node = 8
free_nodes = "quota_free"
failures = "failed_starts"
"""


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    now_ns = time.time_ns()

    def job(id, partition, nodes, first, last, **more):
        times = {"start_ns": now_ns - first * MINUTE, "end_ns": last and now_ns - last * MINUTE}
        fields = {"name": "md", "user": "ada", "cluster": "c", "state": "COMPLETED", **times}
        return Job(id=id, partition=partition, nodes=nodes, node_count=1, **fields | more)

    def readings(name, host, value, first, last):
        ages = range(first * 60, last * 60 - 1, -30)
        return [f"{name},host={host} value={value} {now_ns - age * SECOND}" for age in ages]

    lines = ["leak,host=n4 value=1", "quota_free value=10", "failed_starts value=1"]
    for host, watts, hertz in (("n1", 400, 2.1e9), ("n2", 250, 2e9)):
        lines += readings("host_power_watts", host, watts, 200, 100)
        lines += readings("node_cpu_scaling_frequency_max_hertz", host, 2.6e9, 200, 100)
        lines += readings("node_cpu_scaling_frequency_hertz", host, hertz, 200, 100)
        governor = "node_cpu_scaling_governor,governor=userspace"
        lines += readings(governor, host, int(host == "n2"), 200, 100)
    jobs = [
        job("1", "dp-cn", "n1", 190, 130),
        job("2", "dp-cn", "n2", 190, 120),
        job("3", "dp-cn", "n3", 20, 10, state="NODE_FAIL"),
        job("4", "dp-cn", "n1", 5, None, state="RUNNING", cpus=24, time_limit_s=3600),
    ]
    with AgentProcess(tmp_path_factory.mktemp("agent") / "data", CONFIG) as agent:
        with Connection(agent.url, agent.token) as connection:
            connection.request("POST", "/write", None, "\n".join(lines).encode())
            assert not put_jobs(connection, jobs)
            alerts = {"query": "ALERTS"}
            wait_until(lambda: b"Leak" in connection.request("GET", "/api/v1/query", alerts))
            summarised = {"summarised": "true"}
            wait_until(
                lambda: (
                    connection.request("GET", "/api/rackloop/jobs", summarised).count(b"mean_power")
                    == 2
                )
            )
        yield agent


@pytest.fixture
def run(agent, monkeypatch, capsys):
    with runner(agent, monkeypatch, capsys) as run:
        yield lambda line, **more: run("hint", *line.split(), **more)


def advice(run, line):
    return [(hint["subject"], hint["advice"]) for hint in json.loads(run(f"{line} --json").stdout)]


def test_convert(run):
    assert advice(run, "convert 4") == [
        ("dp-dam", "--partition=dp-dam --nodes=1 --ntasks-per-node=48 --time=01:00:00")
    ]
    shown = run("convert --from DAM --to ESB --nodes 2 --ntasks-per-node 48 --time 4h").stdout
    assert "--nodes=8 --ntasks-per-node=8 --time=01:00:00  DAM to ESB: nodes x 4" in shown


def test_where_goes_by_summaries_and_stored_frequencies(run):
    options = "--partition=dp-cn --nodes=1 --cpu-freq="
    assert advice(run, "where 4") == [("c/dp-cn", f"{options}{khz}") for khz in (2000000, 2600000)]
    first = json.loads(run("where --name md --energy-weight 0 --json").stdout)[0]
    assert first["evidence"]["frequency_hertz"] == 2.6e9
    assert first["evidence"]["energy_joules"] == pytest.approx(400 * 3600)


def test_a_program_that_has_not_run_for_a_year_is_still_known(agent, run):
    times = {"start_ns": 10**18, "end_ns": 10**18 + MINUTE}
    old = Job(
        id="8", name="rested", partition="p", node_count=1, scheduler_energy_joules=9e3, **times
    )
    with Connection(agent.url, agent.token) as connection:
        assert not put_jobs(connection, [old])
    assert advice(run, "where --name rested") == [("p", "--partition=p --nodes=1")]


def test_nodes_and_loans_also_reach_the_status(run):
    assert advice(run, "nodes n[3-4]") == [("n3", "unknown"), ("n4", "drain")]
    assert advice(run, "lend") == [("n[2-3]", "lend until recalled"), ("n4", "keep")]

    def posted():
        hints = json.loads(run("status --json").stdout)["hints"]
        return {(hint["subject"], hint["advice"]) for hint in hints}

    wait_until(lambda: posted() >= {("n4", "drain"), ("n[2-3]", "lend until recalled")})


def test_sites(run):
    hints = json.loads(run("sites --nodes 3 --mem 4G --json").stdout)
    assert [(hint["subject"], hint["reason"]) for hint in hints] == [
        ("home", "preference 2, 3 nodes free, 1 failure in 1h"),
        ("cloud", "preference 0, 10 nodes free, 1 failure in 1h"),
    ]
    assert advice(run, "sites --nodes 4") == [("cloud", "try first"), ("home", "fallback 1")]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("convert", "give a job's id, or the module to convert from"),
        ("convert 99", "no job has the id '99'"),
        ("convert --from CM --nodes 0", "nodes"),
        ("where", "give a job's name"),
        ("where --name md --user bob", "no completed run of bob like 'md'"),
        ("where 4 --energy-weight 2", "energy_weight"),
        ("where 4 --energy-weight nan", "energy_weight"),
        ("nodes n5", "'n5' is not a compute node"),
        ("lend --partition a", "that needs [slurm]"),
        ("sites --mem lots", "--mem is not a size"),
        ("sites --prefer hone", "did you mean 'home'"),
    ],
)
def test_a_bad_question_is_told_what_is_wrong(run, line, complaint):
    assert complaint in run(line, status=1).stderr
