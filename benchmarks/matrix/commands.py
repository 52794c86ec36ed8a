"""The cells of the commands, each from its launch to its exit."""

import contextlib
import os
import secrets
import shlex
import subprocess
import sys
import time

from benchmarks.matrix.cells import Cell
from benchmarks.matrix.writes import Tick
from rackloop.client.job_credential import write_credential
from rackloop.core.clock import HOUR, SECOND
from rackloop.core.control import Request

_DEMO = "the demo has one size and one backend; see Demo"
LEFT_OUT = {
    "up": "it is `agent` with `push` for a child",
    **dict.fromkeys(["demo", "demo start", "demo end", "demo mail"], _DEMO),
    "jobs feed": "needs Slurm; what it sends is `POST …/jobs` of the whole queue",
    "jobs hook": "needs Slurm; what it sends is `put_jobs` of one start",
    "control run": "it never ends; each loop's period is a cell",
    "control watchdog": "it never ends, and uses no store",
    "dashboards push": "needs Grafana, and sends what `dashboards export` writes",
    "simulate cooling": "uses no store, and its machine has one size; see Cooling",
    "simulate power": "uses no store, and its machine has one size; see Power policies",
    "simulate schedule": "uses no store, and its machine has one size; see Admission",
}


def command(name, arguments="", expect="", *, note="", around=None, uses_store=True):
    """Its output must hold `expect`. The context `around` may give further words."""

    def run(rig, timed):
        with around(rig) if around else contextlib.nullcontext({}) as words:
            line = [sys.executable, "-m", "rackloop", *name.split()]
            line += shlex.split(rig.fill(arguments, **words))
            with timed():
                done = subprocess.run(line, capture_output=True, stdin=subprocess.DEVNULL)
        output = done.stderr + done.stdout
        assert done.returncode == 0, output[-1000:]
        assert rig.fill(expect, **words).encode() in output, output[:1000]

    return Cell("Command", f"`{name}`" + (f", {note}" if note else ""), run, name, 1, uses_store)


def order(action, arguments="--all", before=None):
    """For every node of the power loop, which is armed again afterwards."""

    @contextlib.contextmanager
    def around(rig):
        if before:
            rig.controller.guards["power"].order(before)
        with rig.controller.taking_orders("power"):
            yield {}
        rig.controller.arm("power")

    return command(f"control {action}", f"power {arguments}", "", around=around)


@contextlib.contextmanager
def _lines(rig):
    ticks = [Tick(rig, "imported") for _ in range(20)]
    (rig.folder / "lines.lp").write_bytes(b"".join(tick.lines() for tick in ticks))
    yield {}
    assert ticks[-1].is_stored()


@contextlib.contextmanager
def _table(rig):
    now_s, random = int(time.time()), rig.site.rng.random
    rows = (
        f"{now_s - 10 * step},{host},{random():.3f},{400 * random():.1f},{step}\n"
        for step in range(120)
        for host in rig.site.hosts
    )
    (rig.folder / "table.csv").write_text("time,host,table_a,table_b,table_c\n" + "".join(rows))
    yield {}
    assert rig.count("table_b", now_s * SECOND) == rig.site.nodes


@contextlib.contextmanager
def _accounting(rig):
    jobs = rig.site.old[: len(rig.site.old) // 5]
    rows = (
        f"{job.id}|{job.user}|{job.state}|{job.start_ns // SECOND}|{job.end_ns // SECOND}|old{n}\n"
        for n, job in enumerate(jobs)
    )
    (rig.folder / "sacct.txt").write_text("JobID|User|State|Start|End|NodeList\n" + "".join(rows))
    yield {"count": f"{len(jobs):,}"}


@contextlib.contextmanager
def _silence(rig):
    body = f'{{"id": "short", "hosts": "none", "end_ns": {rig.stamp_ns() + HOUR}}}'
    rig.connection.request("POST", "/api/rackloop/alerts/silences", body=body.encode())
    yield {}


@contextlib.contextmanager
def in_a_job(rig):
    credential = rig.credential(rig.site.running[0], rig.site.hosts[0])
    write_credential(credential, path := rig.folder / "job", os.getuid())
    os.environ["RACKLOOP_JOB_FILE"] = str(path)
    try:
        yield {}
    finally:
        del os.environ["RACKLOOP_JOB_FILE"]


@contextlib.contextmanager
def _private(rig):
    (folder := rig.folder / f"private{secrets.token_hex(4)}").mkdir(0o700)
    (secret := rig.folder / "secret").write_text(secrets.token_hex(32))
    secret.chmod(0o600)
    yield {"private": folder, "uid": os.getuid()}
    assert any(folder.iterdir())


_OVERRIDE = Request(action="override", value=400, lasts_ns=HOUR)

CELLS = [
    command("status", "", "series"),
    command("query", "signal:power_watts", "$last_host"),
    command("query", "'sum(host_power_watts)' --since 1d --format plot", "W", note="a plot"),
    command("query", "node_load1 --since 1d --format csv", "$last_host", note="a day as CSV"),
    command("query", "node_load1 --since 1d", "$last_host", note="a day as a table"),
    command("query", "node_load1 --job $ended --raw --format csv", "$host", note="a job's samples"),
    command("sensors", "", "node_load1"),
    command("sensors", "node_cpu_seconds_total", "idle", note="of one metric"),
    command("export", "host_power_watts", "$last_host"),
    command("export", "node_load1 --output $private/a.parquet", note="Parquet", around=_private),
    command("jobs", "", "50 of"),
    command("jobs", "--by user", "node_hours", note="by user"),
    command("jobs", "--format csv", "$ended", note="all as CSV"),
    command("job", "$ended", "Wh"),
    command("job", "$running --html $private/job.html", note="as HTML", around=_private),
    command("report", "", "idle"),
    command("alerts", "", "NodeWarm"),
    command("alerts silence", "GpuHot --hosts '$some_hosts' --comment why", "GpuHot"),
    command("alerts silences", "", "new fans"),
    command("alerts unsilence", "short", around=_silence),
    command("alerts test", "", "command"),
    command("operators", "", "NodeWarm"),
    command("operators run", "heat_celsius", "$last_host"),
    command("operators resume", "smooth_watts", "smooth_watts"),
    command("operators pause", "smooth_watts", "smooth_watts"),
    command("backfill", "--since 15m --only job_aggregation", "job_aggregation"),
    command("model", "", "classifier"),
    command("model list", "", "classifier"),
    command("model train", "forecast --since $dense", "forecast"),
    command("model evaluate", "forecast --since 10m", "last value"),
    command("model activate", "anomaly 1", "anomaly"),
    command("control", "", "admission"),
    command("control status", "", "admission"),
    command("control decisions", "power --limit 100000", "$last_host"),
    command("control budget", "", "cluster"),
    order("override", "--all --value 400"),
    order("resume", before=_OVERRIDE),
    order("disarm"),
    order("release"),
    order("arm", "'$hosts'", before=Request(action="release")),
    command("hint predict", "$waiting", "W"),
    command("hint status", "", "batch"),
    command("hint admit", "", "cluster"),
    command("hint convert", "--from DAM --to ESB --nodes 2", "--nodes=8"),
    command("hint where", "$ended", "--partition"),
    command("hint nodes", "", "use"),
    command("hint lend", "", "idle node"),
    command("hint sites", "--nodes 2", "home"),
    command(
        "app credential", "$running --host $host --user $uid --into $private/a", around=_private
    ),
    command("app region", "wait -- echo done", "done", around=in_a_job),
    command("app advice", "--json", "", around=in_a_job),
    command("app attributes", "", "connected", around=in_a_job),
    command("app monitoring", "detailed", "detailed", around=in_a_job),
    command("dashboards export", "$private", around=_private),
    command("check", "$config", "is valid", uses_store=False),
    command(
        "control key",
        "'$hosts' --secret $folder/secret --into $private",
        around=_private,
        uses_store=False,
    ),
    command("map", "Enode,A,A --shape ${nodes}x2x32 --json", "[", uses_store=False),
    command("completion", "bash", "complete", uses_store=False),
    command("doctor", "", "meminfo", uses_store=False),
    command("push", "--once", "node_load1", uses_store=False),
    command("import", "$folder/lines.lp", around=_lines),
    command("import", "$folder/table.csv", note="CSV", around=_table),
]
LAST = [
    command("store verify", "$store", "samples"),
    command("store copy", "$store $folder/copy", "Copied"),
    command("store delete", """'{host="$last_host"}' --yes""", "series"),
    command("jobs import", "$folder/sacct.txt --cluster before", "$count", around=_accounting),
]
