import json
import random
import subprocess
import sys
import time
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from rackloop.analytics.job_models.predictor import JobPredictor
from rackloop.analytics.job_models.readings import SIGNALS, Readings
from rackloop.analytics.job_models.status import Status, Surroundings, in_order
from rackloop.analytics.job_models.timeline import Timeline, seconds_left, tasks_of
from rackloop.cli import jobs_figures
from rackloop.cli.hint_predict import limit_s
from rackloop.client.connection import AgentError, Connection
from rackloop.client.hints import get_hints, post_hints, system_status
from rackloop.client.jobs import find_jobs, put_jobs
from rackloop.client.power import cut_budget
from rackloop.core.clock import DAY, HOUR, MINUTE, SECOND
from rackloop.core.grid import Grid, Steps
from rackloop.core.hints import Hint
from rackloop.core.job_waits import hold_until_ns
from rackloop.core.jobs import Job
from rackloop.core.labels import LabelTable
from rackloop.core.power import Cut
from rackloop.core.system_status import SystemStatus
from tests.agent_process import AgentProcess

JOB = Job(id="", cluster="alpha", user="ada", partition="cpu", node_count=2, time_limit_s=14_400)


def starts(waiting, running=((2, 100),), idle=0):
    """Each waiting job takes 50 s."""
    timeline = Timeline(
        [(replace(JOB, node_count=nodes), nodes, left_s) for nodes, left_s in running], idle, 0
    )
    jobs = [replace(JOB, **fields) for fields in waiting]
    found = timeline.starts(jobs, np.full(len(jobs), 50.0), 1000)
    return list(zip(found.job.tolist(), found.start_s.tolist(), strict=True))


def test_jobs_start_in_turn_as_nodes_come_free():
    assert starts([{}, {}]) == [(0, 100), (1, 150)]
    assert starts([{}, {"node_count": 4}, {}], idle=2) == [(0, 0), (1, 100), (2, 150)]
    assert starts([{"reason": "Resources"}], idle=2) == [(0, 100)]
    assert starts([{"partition": "gpu"}, {"node_count": 3}, {}]) == [(2, 100)]
    assert starts([{}] * 3, running=[(1, 100), (1, 200)], idle=1) == [(0, 100), (1, 150), (2, 200)]


def test_a_held_job_starts_only_if_slurm_plans_it():
    planned = {"reason": "BeginTime", "planned_start_ns": 300 * SECOND}
    assert starts([{"reason": "JobHeldUser"}, planned], idle=9) == [(1, 300)]


def test_jobs_whose_begin_time_has_come_still_need_nodes():
    timed = {"reason": "BeginTime", "planned_start_ns": 120 * SECOND}
    assert starts([timed] * 3) == [(0, 120), (1, 170), (2, 220)]
    assert starts([timed, {}, {}, {}]) == [(1, 100), (2, 150), (0, 200), (3, 250)]


def test_jobs_that_admission_holds_keep_their_turn():
    held = {"reason": "BeginTime", "planned_start_ns": hold_until_ns(0)}
    assert starts([held, {}, held]) == [(0, 100), (1, 150), (2, 200)]


def test_arrays_count_their_tasks_and_keep_their_throttle():
    ids = ("7", "7_3", "7_[1-9:2,20%4]", "7_[0-999999999]", "7_[9-1%0]")
    assert list(map(tasks_of, ids)) == [(1, 1), (1, 1), (6, 4), (10**9, 10**9), (1, 1)]
    assert starts([{"id": "7_[1-3]"}], idle=2) == [(0, 0), (0, 50), (0, 100)]
    assert starts([{"id": "7_[1-3%1]"}], idle=9) == [(0, 0)]
    assert len(starts([{"id": "7_[0-999999999]"}])) == 19


def test_an_overdue_job_goes_on_but_not_past_its_limit():
    elapsed, limits = np.array([100, 2000, 2000, 3000]), np.array([9000, 9000, 2100, 2100])
    assert seconds_left(elapsed, np.full(4, 1000), limits).tolist() == [900, 500, 100, 60]


def test_time_limits_are_read_as_sbatch_does():
    texts = ("90", "1:30", "1:30:00", "1-12", "1-12:30", "1-0:00:05", "4h")
    assert list(map(limit_s, texts)) == [5400, 90, 5400, 129_600, 131_400, 86_405, 14_400]


def rackloop(agent, *arguments):
    command = [sys.executable, "-m", "rackloop", *arguments]
    return subprocess.run(command, env=agent.env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Four nodes. A light job has half an hour left on two, and a heavy one waits for all."""
    config = "[io]\ncapacity_bytes_per_second = { scratch = 3e6 }"
    with (
        AgentProcess(tmp_path_factory.mktemp("agent") / "data", config) as agent,
        Connection(agent.url, agent.token) as connection,
    ):
        empty = system_status(connection)
        assert (empty.jobs, empty.nodes, empty.hints) == ([], [], [])
        assert set(empty.forecast.power_watts.expected) == {None}

        now_ns, jobs = time.time_ns(), []
        for number in range(100):
            name, watts, nodes = (("light", 300, 2), ("heavy", 500, 4))[number % 2]
            start_ns, joules = now_ns - DAY * (200 - number), 3600 * watts * nodes
            times = {"start_ns": start_ns, "end_ns": start_ns + HOUR}
            job = replace(JOB, id=str(number), name=name, node_count=nodes, **times)
            jobs.append(replace(job, scheduler_energy_joules=joules))
        waiting = replace(JOB, name="heavy", node_count=4, submit_ns=now_ns)
        jobs += [
            replace(JOB, id="200", name="light", nodes="n[1-2]", start_ns=now_ns - 28 * MINUTE),
            replace(waiting, id="201", reason="Resources"),
            replace(waiting, id="202", reason="JobHeldUser"),
        ]
        assert not put_jobs(connection, jobs)
        lines = [
            f"host_power_watts,host=n{node} value={310 if node < 3 else 100} {time_ns}\n"
            f"lustre_client_write_bytes_total,host=n{node},fs=scratch "
            f"value={(node < 3) * (60 + step) * 30e6} {time_ns}\n"
            for node in range(1, 5)
            for step in range(-40, 20)
            for time_ns in [now_ns + step * 30 * SECOND]
        ]
        connection.request("POST", "/write", body="".join(lines).encode())
        cut_budget(connection, Cut(watts=1500))
        yield agent, connection


def test_the_status_foresees_the_heavy_job(site):
    status = system_status(site[1])
    (queue,), forecast = status.queue, status.forecast
    assert (queue.running, queue.waiting, queue.running_nodes, queue.waiting_nodes) == (1, 2, 2, 8)
    nodes = {node.host: (node.jobs, node.power_watts, node.cpu_ratio) for node in status.nodes}
    assert (nodes["n1"], nodes["n4"]) == ((["200"], 310, None), ([], 100, None))
    running, heavy, held = status.jobs
    assert (running.power_watts, running.io_bytes_per_second) == (620, 2e6)
    assert heavy.expected_start_ns == running.expected_end_ns
    assert held.expected_start_ns is None
    assert heavy.model.watts_per_node == pytest.approx(500, rel=0.01)

    steps, io = (0, 3, 12, 24), forecast.io_bytes_per_second["scratch"]  # of five minutes
    watts = [forecast.power_watts.expected[step] for step in steps]
    assert watts == pytest.approx([820, 820, 2000, 400], rel=0.01)
    assert np.all(np.array(forecast.power_watts.upper) >= forecast.power_watts.expected)
    assert [io.expected[step] for step in steps] == pytest.approx([2e6, 2e6, 4e6, 0])
    assert [forecast.busy_nodes[step] for step in steps] == [2, 2, 4, 0]
    assert [forecast.waiting_jobs[step] for step in steps] == [2, 2, 1, 1]
    assert [hint.subject for hint in status.hints[:2]] == ["power", "I/O on scratch"]
    for hint in status.hints[:2]:
        assert 0 <= hint.evidence["from_ns"] - heavy.expected_start_ns <= 5 * MINUTE


def test_posted_hints_are_listed_until_they_expire(site):
    hint = Hint(kind="drain", subject="n3", advice="drain", reason="It is hot.", evidence={})
    post_hints(site[1], "mine", [hint], time.time_ns() + HOUR)
    assert hint in system_status(site[1]).hints
    post_hints(site[1], "mine", [hint], time.time_ns() - 1)
    assert hint not in system_status(site[1]).hints


def test_the_commands(site):
    shown = rackloop(site[0], "hint", "status").stdout
    assert "4 nodes, 1 job running, 2 waiting" in shown and "expected to pass the budget" in shown
    (hint,) = json.loads(rackloop(site[0], "hint", "predict", "201", "--json").stdout)
    assert (hint["evidence"]["watts"], hint["evidence"]["seconds"]) == pytest.approx(
        (2000, 3600), rel=0.01
    )
    described = rackloop(site[0], "hint", "predict", "--name", "light").stdout
    assert "about 1h" in described and "300 W a node" in described and "50 earlier" in described


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("predict", {}, "give a job's id"),
        ("predict", {"id": "999"}, "there is no job '999'"),
        ("predict", {"id": "7"}, "job 7 has ended"),
        ("predict", {"node_count": 0}, "node_count"),
        ("predict", {"nodes": 1}, "unknown field"),
        ("predict", {"name": "x", "cluster": "alfa"}, "alpha"),
        ("status", {"horizon": "1s"}, "from 6m to 30d"),
        ("status", {"cluster": "alfa"}, "alpha"),
    ],
)
def test_bad_questions_are_named(site, name, params, message):
    with pytest.raises(AgentError, match=message):
        get_hints(site[1], name, params)


def test_a_long_history_is_learnt_as_soon_as_it_is_imported(site):
    job = replace(JOB, cluster="gamma", name="old", start_ns=10**18, end_ns=10**18 + MINUTE)
    assert not put_jobs(site[1], [replace(job, id=str(number)) for number in range(6000)])
    (hint,) = get_hints(site[1], "predict", {"name": "old"})
    assert hint.evidence["time_jobs"] == 6000
    assert hint.evidence["seconds"] == pytest.approx(60, rel=0.01)


def test_power_is_imported_from_a_table_without_times(site, tmp_path):
    (tmp_path / "runs.csv").write_text(
        "id,start,end,watts\n1,1700000000,1700000100,\n2,1700000000,1700000100,5\n"
    )
    (tmp_path / "power.csv").write_text("id,watts\n1,250\n3,250\n")
    options = "--cluster", "beta", "--column", "power=watts"
    done = rackloop(site[0], "jobs", "import", *sorted(tmp_path.iterdir())[::-1], *options)
    assert (done.returncode, "job 3: no ended run" in done.stderr) == (1, True)
    found = {job.id: job.scheduler_energy_joules for job in find_jobs(site[1], cluster="beta")}
    assert found == {"1": 25_000, "2": 500}


def test_of_a_large_table_only_the_named_runs_are_fetched(site, monkeypatch):
    run = replace(JOB, cluster="delta", start_ns=10**18, end_ns=10**18 + MINUTE)
    assert not put_jobs(site[1], [replace(run, id=id) for id in ("77", "78_1")])
    monkeypatch.setattr(jobs_figures, "_MOST_FETCHED", 1)
    monkeypatch.delattr(jobs_figures.StoredRuns, "_by_id")
    rows = [Job(id=id, scheduler_energy_joules=5.0) for id in ("77", "78")]
    listing = SimpleNamespace(jobs=rows, faults=[])
    (update,) = jobs_figures.StoredRuns(site[1]).with_figures(listing, "delta")
    assert (update.id, update.start_ns, update.scheduler_energy_joules) == ("77", 10**18, 5)
    assert listing.faults == ["job 78: no ended run of it is stored"]


def random_grid(rng, steps):
    rows = [
        {"host": f"n{node}", "fs": rng.choice(["", "home"])}
        for node in rng.sample(range(6), rng.choice([0, 1, 6]))
    ]
    values = rng.choices([0, 100, 500, np.nan, np.inf], k=len(rows) * steps.size)
    values = np.array(values, float).reshape(len(rows), steps.size)
    return Grid(LabelTable.from_rows(rows), steps, values, ~np.isnan(values))


def random_job(rng, number, now_ns):
    return Job(
        id=rng.choice([str(number), f"{number}_[1-5%2]"]),
        start_ns=rng.choice([None, None, now_ns - HOUR, now_ns + SECOND]),
        nodes=rng.choice([None, "n0", "n[0-3]", "n[5-8]"]),
        node_count=rng.choice([None, 0, 1, 4, 99]),
        time_limit_s=rng.choice([None, 60, 10**9]),
        reason=rng.choice([None, "Priority", "Dependency"]),
        planned_start_ns=rng.choice([None, None, now_ns - HOUR, now_ns + HOUR]),
    )


def test_any_mix_of_gaps_gives_a_sound_document():
    rng, now_ns = random.Random(5), 10**18
    steps, lately = Steps(now_ns, 5 * MINUTE, 73), Steps(now_ns - 14 * MINUTE, 2 * MINUTE, 8)
    predictors = [JobPredictor(), JobPredictor(rated_watts=600)]
    for _ in range(200):
        jobs = in_order([random_job(rng, n, now_ns) for n in range(rng.randrange(6))])
        signals = [random_grid(rng, Steps.at(now_ns)) for _ in SIGNALS]
        readings = Readings(signals, random_grid(rng, lately), random_grid(rng, lately))
        around = Surroundings(steps, np.full(73, 1000.0), {}, [])
        status = Status(jobs, rng.choice(predictors).predict(jobs), readings, around).whole()
        assert msgspec.json.decode(msgspec.json.encode(status), type=SystemStatus) == status
        forecast = status.forecast
        assert min(forecast.waiting_jobs) >= 0 <= min(forecast.busy_nodes)
        for curve in (forecast.power_watts, *forecast.io_bytes_per_second.values()):
            pairs = zip(curve.expected, curve.upper, strict=True)
            assert all(pair == (None, None) or 0 <= pair[0] <= pair[1] + 0.1 for pair in pairs)
