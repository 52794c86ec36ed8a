"""One set of jobs on a real Slurm, as every way of following it sees them."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from rackloop.client.connection import Connection
from rackloop.client.jobs import find_jobs
from rackloop.collectors.slurm.commands import Commands
from rackloop.collectors.slurm.config import SlurmConfig
from rackloop.collectors.slurm.rest import Rest
from rackloop.collectors.slurm.turns import take_turn
from rackloop.controllers.cooling.job_starts import schedule_of
from rackloop.core.clock import SECOND
from rackloop.core.config import Duration
from rackloop.core.errors import Unavailable
from rackloop.core.hostlists import expand
from tests.agent_process import PATIENCE_SECONDS, AgentProcess, wait_until
from tests.services.slurm import NAME, NODES, SlurmCluster, slurm  # noqa: F401

HOOK = Path(__file__).parents[2] / "deploy/slurm/rackloop-hook"
RACKLOOP = Path(sys.executable).with_name("rackloop")
ODD_NAME, ODD_COMMENT = "a|b\nc", "x|y\nz"
WATTS = {"n1": 100, "n2": 200, "n3": 400, "n4": 800}
FOLLOWERS = ["commands", "rest", "hooks"]
LATECOMERS = ["late commands", "late rest", "imported text", "imported json"]


class Site:
    """One agent follows Slurm itself. The other hears the rest, each as a cluster of its own."""

    def __init__(self, cluster, folder, stack):
        self.slurm, self.folder = cluster, folder
        config = f'[slurm]\ninterval = "1s"\nconf = "{cluster.env["SLURM_CONF"]}"\n'
        config += '[jobs]\ninterval = "1s"\nsignals = ["power"]\n'
        with cluster.inside():
            self.own = stack.enter_context(AgentProcess(folder / "own", config))
            self.other = stack.enter_context(AgentProcess(folder / "other"))
        now_s = int(time.time())
        lines = "".join(
            f"host_power_watts,host={node} value={watts} {second}\n"
            for node, watts in WATTS.items()
            for second in range(now_s - 60, now_s + 600)
        )
        with self.connection(self.own) as connection:
            connection.request("POST", "/write", {"precision": "s"}, lines.encode())

    @contextmanager
    def connection(self, agent):
        with self.slurm.inside(), Connection(agent.url, agent.token) as connection:
            yield connection

    def jobs(self, way):
        agent, cluster = (self.own, NAME) if way == "commands" else (self.other, way)
        with self.connection(agent) as connection:
            return find_jobs(connection, cluster=cluster)

    def rackloop(self, *arguments):
        with self.slurm.inside():
            env = self.other.env | self.slurm.env
            return subprocess.Popen([RACKLOOP, *arguments], env=env, stdout=subprocess.DEVNULL)

    def feed(self, way, *options):
        url = f'url = "{self.slurm.rest_url}"\n' if "rest" in way else ""
        config = self.folder / f"{way}.toml"
        config.write_text(f'[slurm]\ninterval = "1s"\ncluster = "{way}"\n{url}')
        return self.rackloop("jobs", "feed", "--config", config, *options)

    def hook(self, cluster):
        settings = {
            **self.slurm.env,
            "RACKLOOP_URL": self.other.url,
            "RACKLOOP_TOKEN": self.other.token,
            "RACKLOOP_PROGRAM": RACKLOOP,
            "RACKLOOP_CLUSTER": cluster,
            "RACKLOOP_HOOK_LOG": self.folder / "hook.log",
        }
        path = self.folder / f"{cluster}.env"
        path.write_text("".join(f"{name}='{value}'\n" for name, value in settings.items()))
        return f"exec {HOOK} '{path}'"

    def wait_for_runs(self, ways, count, **like):
        def counted(way):
            runs = [job for job in self.jobs(way) if job.start_ns and not job.end_estimated]
            return sum(all(bool(getattr(job, k)) == v for k, v in like.items()) for job in runs)

        for way in ways:
            wait_until(lambda way=way: counted(way) >= count, f"{count} runs by {way}", 60)


def finished(process):
    assert process.wait(PATIENCE_SECONDS) == 0


def accounted(cluster, ids, array):
    """Each run's start, end and state, from sacct and without the code under test."""
    fields = "JobID,Start,End,State,Submit,Eligible"
    text = cluster.run("sacct", "-XDnP", "-j", ",".join(ids), "-o", fields)
    rows = [line.split("|") for line in text.splitlines()]
    return sorted(
        (id, max(int(start), int(submit)), int(end), state.split()[0])
        for id, start, end, state, submit, eligible in rows
        # For some seconds, accounting knows an array's last task by the array's id, and lacks
        # the time at which a requeued run became eligible, so that no query by time finds it.
        if start.isdecimal() and end.isdecimal() and eligible.isdecimal() and id != array
    )


def seen(jobs):
    return sorted(
        (job.id, job.start_ns // SECOND, job.end_ns and job.end_ns // SECOND, job.state)
        for job in jobs
        if job.start_ns
    )


@pytest.fixture(scope="module")
def site(slurm, tmp_path_factory):  # noqa: F811
    with ExitStack() as stack:
        stack.callback(slurm.clear)
        yield Site(slurm, tmp_path_factory.mktemp("site"), stack)


@pytest.fixture(scope="module")
def story(site):
    """Jobs start, one is requeued and one shrinks, and then they all end."""
    cluster, gate = site.slurm, site.folder / "gate"
    script = f"while [ ! -e {gate} ]; do sleep 0.2; done"
    for hook in ("PrologSlurmctld", "EpilogSlurmctld"):
        cluster.set_hook(hook, site.hook("hooks"))
    with site.feed("rest") as rest_feed:
        try:
            odd = [f"--job-name={ODD_NAME}", f"--comment={ODD_COMMENT}"]
            ids = SimpleNamespace(
                plain=cluster.submit(
                    *("-w", "n[1-2]", "-n3", "--mem=100", "-t", "30", "-L", "power:5", *odd),
                    script=f"{script}; exit 3",
                ),
                array=cluster.submit("-w", "n3", "--array=0-2%2", script=script),
                het=cluster.submit("-w", "n1", ":", "-w", "n[3-4]", script=script),
                requeued=cluster.submit("-w", "n4", script=script),
                resized=cluster.submit("-w", "n[1-3]", script=script),
                held=cluster.submit("--hold", "-N2", "-n4", "--array=3-9%2"),
                later=cluster.submit("--begin=now+1hour"),
            )
            site.wait_for_runs(FOLLOWERS, 7)
            midway = {way: site.jobs(way) for way in FOLLOWERS}
            # Runs of one job are told apart by their seconds.
            latest_ns = max(job.start_ns or 0 for job in midway["commands"])
            wait_until(lambda: time.time_ns() > latest_ns + 3 * SECOND)

            cluster.run("scontrol", "update", f"job={ids.resized}", "NumNodes=1")
            cluster.run("scontrol", "requeue", ids.requeued)
            cluster.run_again(ids.requeued)
            gate.touch()
            waiting = {f"{ids.held}_[3-9%2]", ids.later}
            wait_until(lambda: cluster.states().keys() == waiting, "the jobs to end")
            ran = [ids.plain, ids.array, ids.het, ids.requeued, ids.resized]
            truth = wait_until(
                lambda: len(runs := accounted(cluster, ran, ids.array)) == 10 and runs
            )
            for way in ("commands", "rest"):
                wait_until(lambda way=way: seen(site.jobs(way)) == truth, f"the ends by {way}", 60)
            wait_until(lambda: len({*seen(site.jobs("hooks"))} & {*truth}) >= 8, "the hooks", 60)
            site.wait_for_runs(["hooks"], 9, end_ns=True)  # the resized run's end is an estimate
        finally:
            rest_feed.terminate()
            for hook in ("PrologSlurmctld", "EpilogSlurmctld"):
                cluster.set_hook(hook, "")
    assert rest_feed.returncode == 0

    with site.connection(site.other) as connection:
        for way in LATECOMERS[:2]:
            take_turn(connection, way, int(time.time()) - 10 * 86400)
    columns = "JobName,JobID,JobIDRaw,Comment,State,Submit,Start,End,NodeList,AllocTRES"
    sacct = ["env", "-uSLURM_TIME_FORMAT", "sacct", "-D", "-Snow-1hour", "-Enow+1hour"]
    (site.folder / "text").write_text(cluster.run(*sacct, "-P", "-o", columns))
    (site.folder / "json").write_text(cluster.run(*sacct, "--json"))
    late = [site.feed(way, "--once") for way in LATECOMERS[:2]] + [
        site.rackloop("jobs", "import", site.folder / kind, "--cluster", f"imported {kind}")
        for kind in ("text", "json")
    ]
    for process in late:
        finished(process)
    return SimpleNamespace(ids=ids, midway=midway, truth=truth)


@pytest.mark.parametrize("way", FOLLOWERS + LATECOMERS)
def test_every_run_has_its_nodes_and_times(site, story, way):
    ids, jobs = story.ids, [job for job in site.jobs(way) if job.start_ns]
    nodes = defaultdict(list)
    for job in jobs:
        nodes[job.id].append(expand(job.nodes))
    assert nodes == {
        ids.plain: [["n1", "n2"]],
        **{f"{ids.array}_{task}": [["n3"]] for task in range(3)},
        f"{ids.het}+0": [["n1"]],
        f"{ids.het}+1": [["n3", "n4"]],
        ids.requeued: [["n4"], ["n4"]],
        ids.resized: [["n1", "n2", "n3"], ["n1"]],
    }
    for run, true_run in zip(seen(jobs), story.truth, strict=True):
        if way == "hooks" and true_run[3] == "REQUEUED":  # Slurm tells an epilog no such end
            assert run[3] == "REQUEUED" and run[2] >= true_run[2]
        elif way == "hooks" and true_run[3] == "RESIZING":  # and runs no hook for a resize
            assert run[:3] == true_run[:3]
        else:
            assert run == true_run


@pytest.mark.parametrize("way", FOLLOWERS + LATECOMERS)
def test_details_arrive(site, story, way):
    jobs = {job.id: job for job in site.jobs(way)}
    job = jobs[story.ids.plain]
    assert (job.name, job.comment, job.licenses) == (ODD_NAME, ODD_COMMENT, "power:5")
    assert (job.cpus, job.node_count, job.state) == (3, 2, "FAILED")
    assert jobs[f"{story.ids.array}_2"].raw_id == story.ids.array  # the last task inherits it
    assert jobs[f"{story.ids.array}_0"].raw_id != story.ids.array
    if "imported" not in way:
        assert (job.user, job.exit_code, job.time_limit_s) == ("root", 3, 1800)
        assert job.cpus_per_node == "2,1"


@pytest.mark.parametrize("way", FOLLOWERS)
def test_a_running_job_has_no_end(story, way):
    running = [job for job in story.midway[way] if job.start_ns]
    assert len(running) == 7
    assert {(job.state, job.end_ns) for job in running} == {("RUNNING", None)}


@pytest.mark.parametrize("way", ["commands", "rest"])
def test_waiting_jobs_are_kept_until_they_start(site, story, way):
    ids = story.ids
    wait_until(lambda: len([job for job in site.jobs(way) if not job.start_ns]) == 2)
    waiting = {job.id: job for job in site.jobs(way) if not job.start_ns}
    held, later = waiting[f"{ids.held}_[3-9%2]"], waiting[ids.later]
    assert (held.state, held.reason, held.node_count, held.cpus) == ("PENDING", "JobHeldUser", 2, 4)
    assert (later.reason, later.end_ns) == ("BeginTime", None)


def test_an_agent_catches_up_on_what_it_missed(site, story):
    cluster = site.slurm
    site.own.stop()
    for hook in ("Prolog", "Epilog"):
        cluster.set_hook(hook, site.hook("node hooks"))
    job_id = cluster.submit("-w", "n[2-3]", "--array=5")
    task = f"{job_id}_5"
    cluster.wait_for(task, "RUNNING")
    site.wait_for_runs(["node hooks"], 1)
    wait_until(lambda: time.time_ns() > site.jobs("node hooks")[0].start_ns + SECOND)
    # From here on only accounting knows of that run.
    cluster.run("scontrol", "requeuehold", task)
    truth = wait_until(lambda: accounted(cluster, [job_id], job_id))
    with cluster.inside():
        site.own.start()
    site.wait_for_runs(["commands"], 11, end_ns=True)
    assert seen(site.jobs("commands")) == sorted(story.truth + truth)

    site.wait_for_runs(["node hooks"], 1, end_ns=True)
    (run,) = site.jobs("node hooks")
    assert (run.id, run.nodes, run.state) == (task, "n[2-3]", "REQUEUED")
    assert run.start_ns == truth[0][1] * SECOND
    assert (site.folder / "hook.log").read_text() == ""


def test_a_stopped_controller_is_a_failure_and_no_empty_queue(slurm):  # noqa: F811
    second = Duration(SECOND)
    commands = Commands(SlurmConfig(conf=Path(slurm.env["SLURM_CONF"]), timeout=second))
    os.kill(slurm.pid("slurmctld"), signal.SIGSTOP)
    try:
        with slurm.inside(), pytest.raises(Unavailable, match="squeue gave no answer in 1 s"):
            commands.queue()
    finally:
        os.kill(slurm.pid("slurmctld"), signal.SIGCONT)


def test_the_clusters_name_is_found(slurm):  # noqa: F811
    with slurm.inside():
        assert Rest(SlurmConfig(url=slurm.rest_url)).describe() == (NAME, True)


def test_without_slurmdbd_the_queue_is_still_read():
    with SlurmCluster(accounting=False) as cluster, cluster.inside():
        job_id = cluster.submit("-w", "n2", script="true")
        cluster.wait_for(job_id, None)
        commands = Commands(SlurmConfig(conf=Path(cluster.env["SLURM_CONF"])))
        rest = Rest(SlurmConfig(url=cluster.rest_url))
        assert commands.describe() == (NAME, False)
        assert rest.describe() == (NAME, False)
        for way in (commands, rest):
            (job,) = way.queue().jobs
            assert (job.id, job.state, job.nodes, job.exit_code) == (job_id, "COMPLETED", "n2", 0)


def test_aggregates_cover_each_runs_nodes_and_time(site, story):
    """Last, since aggregation waits some seconds for word of the jobs."""
    last_s, expected = max(end for _, _, end, _ in story.truth), defaultdict(dict)
    ran = {run[0] for run in story.truth}
    for job in site.jobs("commands"):
        watts = [WATTS[node] for node in expand(job.nodes)] if job.id in ran else None
        for second in range(job.start_ns // SECOND, job.end_ns // SECOND) if watts else ():
            for stat, value in ("sum", sum(watts)), ("min", min(watts)), ("max", max(watts)):
                expected[job.id, stat][second + 1] = value
    assert expected[f"{story.ids.het}+1", "sum"]

    def series(selector):
        form = {"query": f"{selector}[1h]", "time": str(last_s + 60)}
        with site.connection(site.own) as connection:
            return json.loads(connection.post_form("/api/v1/query", form))["data"]["result"]

    def has_passed_the_end():
        marks = series('rackloop_operator_interval_seconds{operator="job_aggregation"}')
        return any(each["values"][-1][0] > last_s for each in marks)

    wait_until(has_passed_the_end, "the aggregation")
    assert expected == {
        (each["metric"]["job_id"], each["metric"]["stat"]): {t: float(v) for t, v in each["values"]}
        for each in series('job:power_watts{cluster="test",stat=~"sum|min|max"}')
        if each["metric"]["job_id"] in ran
    }


def test_backfilling_tells_the_cooling_policy_where_a_job_will_start(slurm):  # noqa: F811
    def listed():
        with slurm.inside():
            return Commands(SlurmConfig(conf=Path(slurm.env["SLURM_CONF"]))).queue().jobs

    slurm.clear()
    try:
        for nodes, minutes in (("n[1-2]", 60), ("n[3-4]", 2)):
            job_id = slurm.submit("--exclusive", f"--nodelist={nodes}", f"--time={minutes}")
            slurm.wait_for(job_id, "RUNNING")
        slurm.submit("--exclusive", "--nodes=2", "--time=5")
        wait_until(lambda: any(job.planned_start_ns for job in listed()), "a plan")
        waits = schedule_of(listed(), NODES, time.time_ns()).starts_in_s
        assert (waits <= 180).tolist() == [False, False, True, True]
    finally:
        slurm.clear()
