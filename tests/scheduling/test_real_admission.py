"""The admission loop on a real Slurm, whose budget feeds two of its four nodes."""

import json
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import pytest

from rackloop.collectors.slurm.commands import Commands
from rackloop.collectors.slurm.config import SlurmConfig
from rackloop.controllers.scheduling import acting
from rackloop.controllers.scheduling.config import AdmissionConfig
from rackloop.controllers.scheduling.loop import AdmissionLoop
from rackloop.controllers.scheduling.report import Report
from rackloop.core.clock import HOUR, MILLISECOND, MINUTE, SECOND
from rackloop.core.config import Duration
from rackloop.core.control import FENCE, HOLDINGS, MEMORY, Holdings
from rackloop.core.job_waits import hold_until_ns
from rackloop.core.power import REQUESTS, Cut, Requests
from tests.agent_process import AgentProcess, wait_until
from tests.analytics.local_agent import batch_of, local_agent
from tests.cli.in_process import runner
from tests.controllers.guard_rig import MemoryAgent, order
from tests.server.calls import call, query
from tests.services.slurm import NODES, SlurmCluster

LUA = Path(__file__).parents[2] / "deploy/slurm/job_submit.lua"
ONLY_SOME = """
local shipped = slurm_job_submit
function slurm_job_submit(job, ...)
    return job.name == "delayed" and shipped(job, ...) or slurm.SUCCESS
end
"""
CONFIG = """
[control]
lease = "1s"
in_agent = false

[admission]
hosts = "n[1-4]"
idle_watts = 100
rated_watts = 500
budget_watts = 1300
interval = "500ms"
delay = "100ms"
"""


class ClusterWithPlugin(SlurmCluster):
    def _write_config(self):
        super()._write_config()
        (self.folder / "job_submit.lua").write_text(LUA.read_text() + ONLY_SOME)
        with (self.folder / "slurm.conf").open("a") as conf:
            conf.write("JobSubmitPlugins=lua\n")


@pytest.fixture(scope="module")
def cluster():
    with ClusterWithPlugin(accounting=False) as own:
        yield own


class Rig:
    def __init__(self, slurm, store):
        self.slurm, self.store, self.agent = slurm, store, MemoryAgent(store)

    def start(self, interval_ns=SECOND // 5, **more):
        config = AdmissionConfig(
            hosts="n[1-4]",
            idle_watts=100,
            rated_watts=500,
            interval=Duration(interval_ns),
            **{"budget_watts": 1300} | more,
        )
        commands = Commands(SlurmConfig(conf=Path(self.slurm.env["SLURM_CONF"])))
        self.agent.time_ns = max(time.time_ns(), self.agent.time_ns)
        self.guard = self.agent.guard(AdmissionLoop(config, commands), term_ns=1)
        self.guard.attend()
        self.agent.advance(0.001)
        self.tick()

    def tick(self):
        self.agent.time_ns = max(time.time_ns(), self.agent.time_ns)
        self.guard.tick(self.agent.time_ns)
        assert self.guard.leads and self.guard.error is None
        assert not self.guard.faults

    def arm(self):
        assert order(self.guard, "arm").outcome == "done"
        self.tick()

    def until(self, what, condition):
        wait_until(lambda: self.tick() or condition(), what)

    def put(self, name, value, **labels):
        at_ns = self.agent.time_ns // MILLISECOND * MILLISECOND
        assert not self.store.write(batch_of(name, [value], [at_ns], **labels)).refused

    def cut(self, *watts):
        cuts = tuple(Cut(watts=each) for each in watts)
        self.agent.documents[REQUESTS] = msgspec.json.encode(Requests(cuts))

    @property
    def report(self):
        return Report.decode(self.agent.documents[MEMORY + "admission"][FENCE.size :])

    def reasons(self):
        return {row.key: row.reason for row in self.report.rows}


@pytest.fixture
def slurm(cluster):
    with cluster.inside():
        yield cluster
    cluster.clear()
    for name in fences(cluster):
        cluster.run("scontrol", "delete", f"ReservationName={name}")


@pytest.fixture
def rig(slurm, tmp_path):
    with local_agent(tmp_path) as store:
        yield Rig(slurm, store)


def submit(slurm, *options):
    return slurm.submit("--exclusive", *options)


def running(slurm):
    return {id for id, state in slurm.states().items() if state == "RUNNING"}


def begins(slurm):
    lines = slurm.run("squeue", "-h", "-r", "-t", "PD", "-O", "JobArrayID,EligibleTime")
    pairs = map(str.split, lines.splitlines())
    return {id: int(at) * SECOND for id, at in pairs if at.isdecimal() and int(at) > time.time()}


def held(slurm):
    return {id for id, at in begins(slurm).items() if at > time.time_ns() + 10 * MINUTE}


def fences(slurm):
    shown = slurm.run("scontrol", "-o", "show", "reservations").splitlines()
    found = [dict(it.partition("=")[::2] for it in line.split()) for line in shown if "=" in line]
    return {each["ReservationName"]: each["Nodes"] for each in found}


def test_unarmed_it_advises_and_slurm_is_untouched(rig, slurm):
    slurm.run("scontrol", "update", "PartitionName=batch", "State=DOWN")
    try:
        jobs = [submit(slurm) for _ in range(3)]
        slurm.run("scontrol", "update", f"JobId={','.join(jobs)}", "Priority=1")  # a tie
        rig.start()
        rig.tick()
    finally:
        slurm.run("scontrol", "update", "PartitionName=batch", "State=UP")
    assert rig.reasons() == dict(zip(jobs, ("fits", "fits", "power"), strict=True))
    assert not rig.report.armed
    assert (begins(slurm), fences(slurm)) == ({}, {})


def test_arrays_go_task_by_task_and_heterogeneous_jobs_whole(rig, slurm):
    rig.start()
    rig.arm()
    array, mixed = submit(slurm, "--array=1-7:2"), submit(slurm, "-N1", ":", "--exclusive", "-N1")
    rig.until("two tasks", lambda: running(slurm) == {f"{array}_1", f"{array}_3"})
    assert held(slurm) == {f"{array}_5", f"{array}_7", f"{mixed}+0", f"{mixed}+1"}
    slurm.run("scancel", f"{array}_1")
    rig.until("the third", lambda: running(slurm) == {f"{array}_3", f"{array}_5"})
    slurm.run("scancel", array)
    rig.until("both components", lambda: running(slurm) == {f"{mixed}+0", f"{mixed}+1"})
    rig.tick()
    assert list(Holdings.decode(rig.agent.documents[HOLDINGS + "admission"]).held) == ["starts"]


def test_the_fence_waits_for_a_burst_of_submissions_but_not_for_ever(rig, slurm):
    rig.start()
    rig.arm()
    fenced = []
    for _ in range(3):
        submit(slurm)
        rig.guard.tick(rig.agent.time_ns)
        fenced.append(rig.report.fenced)
    assert fenced == [True, True, False]


def test_starts_stop_above_the_high_threshold_and_resume_below_the_low_one(rig, slurm):
    def reason_at(watts):
        rig.agent.advance(0.01)
        rig.put("signal:power_watts", watts - 300, host="n1")
        rig.tick()
        return rig.reasons()[job]

    rig.start(budget_watts=1900, resume=0.5)
    rig.arm()
    job = submit(slurm)
    assert (reason_at(1880), reason_at(1000), held(slurm)) == ("stopped", "stopped", {job})
    assert reason_at(400) == "fits"
    slurm.wait_for(job, "RUNNING")


def test_it_tells_when_it_can_hold_no_more_jobs(rig, slurm, monkeypatch):
    monkeypatch.setattr(acting, "MOST_HELD", 2)
    rig.start(budget_watts=5000, energy_kwh=0.001)  # which lets none go
    rig.arm()
    jobs = {submit(slurm), submit(slurm)}
    rig.tick()
    assert (held(slurm), rig.guard.problems.get("queue")) == (jobs, None)
    submit(slurm)
    rig.tick()
    assert (held(slurm), "only 2 jobs" in rig.guard.problems["queue"]) == (jobs, True)
    slurm.run("scancel", jobs.pop())
    rig.until("the third job's hold", lambda: len(held(slurm)) == 2)
    assert "queue" not in rig.guard.problems


def test_a_job_waits_while_the_energy_budget_does_not_cover_it(rig, slurm):
    rig.start(budget_watts=5000, energy_kwh=0.001)
    rig.arm()
    job = submit(slurm)
    rig.tick()
    assert (rig.reasons(), held(slurm)) == ({job: "energy"}, {job})
    rig.start(budget_watts=5000, energy_kwh=1e6)
    rig.until("the job", lambda: running(slurm) == {job})


def test_it_tells_of_a_job_that_slips_through_the_open_fence(rig, slurm):
    rig.start()
    rig.arm()
    slurm.run("scontrol", "delete", "ReservationName=rackloop_admission_starts")
    wait_until(lambda: int(time.time()) * SECOND > rig.report.time_ns)
    slurm.wait_for(submit(slurm), "RUNNING")
    rig.tick()
    assert "New jobs started unasked (1)" in next(rig.report.general_hints()).reason
    rig.tick()
    assert rig.report.figures["slipped_jobs"] == 0
    assert "were not delayed" in rig.guard.problems["submit plugin"]


def test_it_undoes_only_what_it_did(rig, slurm):
    rig.cut(450)
    rig.start()
    rig.arm()
    before, timed = submit(slurm, "--hold"), submit(slurm, "--begin=now+3hours")
    after, moved, plain = (submit(slurm) for _ in range(3))
    slurm.run(
        *("scontrol", "create", "reservation", "ReservationName=theirs", "StartTime=now+1days"),
        *("Duration=5", "Users=root", "Nodes=n1"),
    )
    rig.tick()
    assert held(slurm) == {timed, after, moved, plain}
    assert begins(slurm)[plain] < time.time_ns() + HOUR
    slurm.run("scontrol", "hold", after)
    slurm.run("scontrol", "update", f"JobId={moved}", "StartTime=now+2hours")
    theirs = {id: begins(slurm)[id] for id in (timed, moved)}
    rig.start()  # another controller
    assert order(rig.guard, "release").outcome == "done"
    slurm.wait_for(plain, "RUNNING")
    assert (begins(slurm), list(fences(slurm))) == (theirs, ["theirs"])
    reasons = slurm.run("squeue", "-h", f"--jobs={before},{after}", "-o", "%r").split()
    assert sorted(reasons) == ["JobHeldAdmin", "JobHeldUser"]


def test_holds_are_renewed_and_an_override_lets_a_job_through(rig, slurm):
    rig.start()
    rig.arm()
    job = submit(slurm, "-N3")
    rig.tick()
    assert rig.reasons() == {job: "too_large"}
    lapsing = hold_until_ns(time.time_ns()) - 30 * MINUTE
    slurm.run("scontrol", "update", f"JobId={job}", f"StartTime=uts{lapsing // SECOND}")
    rig.tick()
    assert begins(slurm)[job] > time.time_ns() + 29 * MINUTE
    slurm.run("scontrol", "update", "PartitionName=batch", "State=DOWN")
    assert order(rig.guard, "override", job, value=0, lasts_ns=HOUR).outcome == "done"
    for _ in range(3):
        rig.tick()
    slurm.run("scontrol", "update", "PartitionName=batch", "State=UP")
    rig.until("the job", lambda: running(slurm) == {job})


def test_a_job_that_the_plugin_delays_is_held_in_time_and_never_begins_early(rig, slurm):
    job = submit(slurm, "--job-name=delayed")
    own = begins(slurm)
    assert 30 * SECOND < own[job] - time.time_ns() <= 45 * SECOND
    rig.cut(450)
    rig.start(30 * SECOND)
    rig.arm()
    assert (held(slurm), rig.guard.problems) == ({job}, {})
    assert order(rig.guard, "release").outcome == "done"
    assert begins(slurm) == own


def test_a_rack_without_cooling_is_fenced_and_rid_of_best_effort_jobs(rig, slurm):
    kept, spared = submit(slurm, "-w", "n1", "--no-requeue"), submit(slurm, "-w", "n3")
    lost = submit(slurm, "-w", "n2")
    wait_until(lambda: len(running(slurm)) == 3)
    rig.start(budget_watts=5000, best_effort=["batch"])
    for host, rack in zip(NODES, "aabb", strict=True):
        rig.put("signal:power_watts", 200, host=host, rack=rack)
    rig.put("rackloop_cooling_lost", 1, rack="a")
    rig.arm()
    assert fences(slurm) == {"rackloop_admission_rack_a": "n[1-2]"}
    assert running(slurm) == {kept, spared}
    slurm.wait_for(lost, "PENDING")
    rig.put("rackloop_cooling_lost", 0, rack="a")
    rig.until("the fence to go", lambda: not fences(slurm))


def test_jobs_wait_and_then_run_across_a_crash_of_the_controller(
    slurm, tmp_path, monkeypatch, capsys
):
    def controller():
        command = [sys.executable, "-m", "rackloop", "control", "run"]
        return subprocess.Popen(command, env=agent.env | slurm.env)

    def hints(path="admit"):
        return call(agent, "GET", f"/api/rackloop/hints/{path}")

    with (
        AgentProcess(tmp_path / "data", CONFIG) as agent,
        runner(agent, monkeypatch, capsys) as run,
    ):
        assert "no admission loop" in hints().body.decode()
        with controller() as first:
            try:
                wait_until(lambda: hints().status == 200)
                run("control", "arm", "admission", "--all")
                wait_until(lambda: fences(slurm))
                slurm.run("scontrol", "update", "PartitionName=batch", "State=DOWN")
                jobs = [submit(slurm) for _ in range(4)]
                wait_until(lambda: held(slurm) == set(jobs[2:]))
                slurm.run("scontrol", "update", "PartitionName=batch", "State=UP")
                wait_until(lambda: running(slurm) == set(jobs[:2]))
                [hint] = json.loads(run("hint", "admit", jobs[2], "--json").stdout)
                assert "job_submit.lua" in run("control", "arm", "admission", "--all").stderr
                assert "job_submit.lua" in run("control", "status").stdout
            finally:
                first.kill()
        assert (hint["advice"], hint["reason"]) == (
            "hold",
            "It would add up to 400 W, and 100 W are free.",
        )
        status = hints("status").json
        assert jobs[3] in [each["subject"] for each in status["hints"]]
        assert status["forecast"]["power_watts"]["limit"][0] == 1300
        slurm.run("scancel", *jobs[:2])
        with controller() as second:
            try:
                wait_until(lambda: running(slurm) == set(jobs[2:]))
                wait_until(lambda: query(agent, "rackloop_admission_held_jobs == 0"))
            finally:
                second.kill()


def test_caps_are_lowered_before_a_job_that_needs_their_watts_is_let_go(rig, slurm):
    def power_loop(allocated, reserved):
        rig.agent.advance(0.01)
        figures = {"budget": 1180, "headroom": 0, "least": 600}
        for name, watts in (figures | {"allocated": allocated, "reserved": reserved}).items():
            rig.put(f"rackloop_power_{name}_watts", watts, scope="cluster")
        rig.put("rackloop_power_coverage_ratio", 1, scope="cluster")
        rig.put("rackloop_power_enforced", 1)

    def reserved():
        return Requests.decode(rig.agent.document(REQUESTS)).reservations

    first = submit(slurm)
    slurm.wait_for(first, "RUNNING")
    rig.start()
    power_loop(1180, 0)
    rig.arm()
    second = submit(slurm)
    rig.tick()
    assert (rig.reasons(), held(slurm)) == ({second: "squeezing"}, {second})
    assert [(each.job, each.watts) for each in reserved()] == [(second, 400)]
    power_loop(780, 400)
    rig.until("the start", lambda: running(slurm) == {first, second})
    rig.tick()
    assert not reserved()
