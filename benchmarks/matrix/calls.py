"""The cells of the Python client, the application's calls and the estimators."""

import importlib
import io
import operator
import secrets
import subprocess
import sys

import numpy as np
import pandas as pd

from benchmarks.matrix.cells import Cell
from benchmarks.matrix.commands import in_a_job
from benchmarks.matrix.writes import Tick
from rackloop import analytics
from rackloop.analytics.job_models.predictor import JobPredictor
from rackloop.client import deletion, models
from rackloop.client.control import give_order
from rackloop.client.job_credential import send_report
from rackloop.core.applications import Holder, Report
from rackloop.core.clock import DAY, HOUR, MINUTE
from rackloop.core.control import Request
from rackloop.core.grid import Steps
from rackloop.core.hints import Hint
from rackloop.core.job_queries import JobQuery
from rackloop.core.operator_state import Health
from rackloop.core.power import Cut, Reservation
from tests.agent_process import wait_until

_REGION = "never waits for the agent; see Applications"
_REGIONS = "io_region start_io stop_io wait_region memory_bound_region safe_region"
LEFT_OUT = {
    **{f"application.{name}": _REGION for name in _REGIONS.split()},
    **{
        f"demo.{name}": "only the demo has it" for name in ("demo_status", "set_fault", "mail_text")
    },
    "columns.reading": "`Client.read`, `events` and `series` are this",
}


def is_some(result):
    return bool(len(result) if hasattr(result, "__len__") else result)


def is_done(result):
    return result is None


def call(name, given=lambda rig: (), check=is_some, *, note="", owner=None, **cell):
    """`given` makes the arguments, but for a function's connection. Iterators are run through."""
    holder, function = name.split(".")

    def run(rig, timed):
        arguments = given(rig)
        if owner or holder in ("Client", "Remote"):
            own = owner(rig) if owner else rig.frames if holder == "Client" else rig.remote
        else:
            own = importlib.import_module(f"rackloop.client.{holder}")
            arguments = (rig.connection, *arguments)
        with timed():
            result = getattr(own, function)(*arguments)
            result = list(result) if hasattr(result, "__next__") else result
        assert check(result), repr(result)[:300]

    title = f"`{name}`" + (f", {note}" if note else "")
    return Cell("Python", title, run, name, **{"repeats": 3} | cell)


def fixed(*arguments):
    return lambda rig: arguments


def _last_day(rig):
    return rig.site.now_ns - DAY, rig.site.now_ns


def _wide_frame(rig):
    frame = rig.frames.query("node_load1", "30m", step="10s", columns="host")
    return frame, "from_pandas"


def _by_number(rig):
    tick = Tick(rig, "by_remote")
    return [tick.samples(rig.remote.register(tick.labels()))]


def _one_start(rig):
    return [[rig.site.started([rig.site.nodes - 1], rig.stamp_ns())]]


def _active(rig):
    return "anomaly", models.read_model(rig.connection, "anomaly").active


def _as_trainer(rig):
    wait_until(lambda: models.is_trainer(rig.connection), "the lease")
    return ()


def _report(rig, timed):
    with rig.credential(rig.site.running[0], rig.site.hosts[0]).connect(600) as connection, timed():
        assert send_report(connection, Report("p", wants_attributes=True)).attributes


def _order(rig, timed):
    with rig.controller.taking_orders("weights"), timed():
        assert (
            give_order(rig.connection, "weights", Request(action="resume"), 600).outcome == "done"
        )


def application(name, expression):
    """A whole program, since a process makes its link only once."""

    def run(rig, timed):
        program = f"from rackloop import application; assert application.{expression}"
        with in_a_job(rig), timed():
            subprocess.run([sys.executable, "-c", program], check=True)

    return Cell("Python", f"a program with `application.{name}`", run, f"application.{name}")


def _frame(rig):
    """Ten rows for each node, of twelve sensors that follow one load."""
    if "frame" not in rig.kept:
        rows, random = max(600, 10 * rig.site.nodes), np.random.default_rng(5)
        load = np.sin(np.arange(rows) / 17) + random.normal(0, 0.05, rows).cumsum() % 1
        values = 50 + load[:, None] * np.arange(1, 13) + random.normal(0, 0.3, (rows, 12))
        times = pd.date_range("2026-05-01", periods=rows, freq="10s", tz="UTC")
        rig.kept["frame"] = pd.DataFrame(values, times).add_prefix("s").assign(busy=load > 0.5)
    return rig.kept["frame"].astype(float)


def estimator(name, methods, **settings):
    def fitted(rig):
        if name not in rig.kept:
            rig.kept[name] = getattr(analytics, name)(**settings).fit(_frame(rig))
        return rig.kept[name]

    def unfitted(rig):
        rig.kept[name] = getattr(analytics, name)(**settings)
        return rig.kept[name]

    for method in ["fit", *methods.split()]:
        yield call(
            f"{name}.{method}",
            lambda rig: [_frame(rig)],
            lambda result: result is not None and np.size(result) > 0,
            owner=unfitted if method == "fit" else fitted,
            uses_store=False,
            repeats=1 if method == "fit" else 3,
        )


def _predictor(rig):
    return rig.kept.setdefault("predictor", JobPredictor(600))


_stored = operator.attrgetter("stored")

CELLS = [
    call("Client.query", fixed("signal:power_watts", "1d", None, "5m")),
    call("Client.read", fixed("host_power_watts")),
    call("Client.events", fixed("node_state")),
    call("Client.series", fixed("node_cpu_seconds_total")),
    call("Client.metrics"),
    call("Client.labels", lambda rig: [rig.frames.query("node_cpu_seconds_total")]),
    call("Client.write", _wide_frame),
    call(
        "Remote.grid",
        lambda rig: ["signal:cpu_ratio", Steps.at(rig.stamp_ns())],
        lambda it: it.present.any(),
    ),
    call("Remote.readings", lambda rig: ["node_load1", *_last_day(rig)], lambda it: len(it.times)),
    call("Remote.write", lambda rig: [Tick(rig, "by_remote").batch()], _stored),
    call("Remote.register", lambda rig: [Tick(rig, "by_remote").labels()]),
    call("Remote.store", _by_number, _stored),
    call("Remote.leases"),
    call("Remote.pauses"),
    call("Remote.note_health", lambda rig: [{"peers": Health(rig.stamp_ns())}], is_done),
    call("Remote.operator_tables"),
    call("prometheus.query_instant", fixed("node_load1", None), lambda it: it.series),
    call(
        "prometheus.query_range",
        lambda rig: ["node_load1", *_last_day(rig), HOUR],
        lambda it: it.series,
    ),
    call("download.download", fixed("node_load1", None, None, "csv")),
    call("upload.send_batch", lambda rig: [Tick(rig, "by_remote").batch().encode()], _stored),
    call(
        "upload.send_slices", lambda rig: [Tick(rig, "by_remote").batch()], lambda it: it[0].stored
    ),
    call(
        "upload.send_lines",
        lambda rig: [io.BytesIO(Tick(rig, "by_remote").lines())],
        lambda it: it[0].stored,
    ),
    call("sensors.list_metrics"),
    call("sensors.list_sensors", fixed("node_load1", 100_000), lambda it: it.sensors),
    call("sensors.describe"),
    call("sensors.label_names"),
    call("sensors.label_values", fixed("host")),
    call("jobs.put_jobs", _one_start, operator.not_, note="one start"),
    call("jobs.find_jobs", note="all"),
    call(
        "jobs.list_jobs",
        fixed(JobQuery(sort="energy", descending=True, limit=50)),
        lambda it: it.jobs,
    ),
    call("jobs.group_jobs", fixed(JobQuery(), "account")),
    call(
        "job_reports.job_report", lambda rig: [rig.site.running[0].id], lambda it: it.energy_joules
    ),
    call("job_reports.job_page", lambda rig: [rig.site.ended[-1].id]),
    call(
        "job_reports.energy_report",
        lambda rig: [*_last_day(rig), "user"],
        lambda it: it.job_energy_joules,
    ),
    call("job_reports.occupancy", _last_day, lambda it: it.runs),
    call("hints.get_hints", fixed("nodes")),
    call(
        "hints.post_hints",
        lambda rig: [
            "own",
            [Hint(kind="own", subject="a", advice="b", reason="c", evidence={})],
            rig.stamp_ns() + MINUTE,
        ],
        is_done,
    ),
    call("hints.system_status", check=lambda it: it.nodes),
    call("control.agent_time_ns"),
    call("control.agent_loops_config", check=lambda it: it.tables),
    call("control.armed_inputs"),
    call("control.loop_statuses"),
    call("control.find_decisions", lambda rig: ["power", {"since_ns": rig.site.now_ns - HOUR}]),
    Cell("Python", "`control.give_order`", _order, "control.give_order"),
    call("power.power_status", check=lambda it: it.budgets),
    call("power.cut_budget", fixed(Cut(watts=1e7)), is_done, repeats=1),
    call("power.lift_cut", check=is_done, repeats=1),
    call(
        "power.reserve",
        lambda rig: [Reservation(job="1", watts=1, until_ns=rig.stamp_ns() + HOUR)],
        is_done,
    ),
    call("power.unreserve", fixed("1"), is_done, repeats=1),
    call("models.list_models"),
    call("models.read_model", fixed("anomaly"), lambda it: it.versions),
    call("models.fetch_version", _active, lambda it: it.estimator),
    call(
        "models.store_version",
        lambda rig: ["anomaly", models.fetch_version(rig.connection, *_active(rig))],
        lambda it: it.number,
    ),
    call("models.activate_version", _active, is_done),
    call("models.note_problem", lambda rig: ["classifier", secrets.token_hex()], is_done),
    call("models.is_trainer", _as_trainer),
    call("documents.read_document", fixed("alert silences"), all),
    call(
        "documents.change_document",
        lambda rig: ["large", lambda _: secrets.token_bytes(2000 * rig.site.nodes)],
    ),
    call(
        "deletion.submit", fixed(deletion.Request("node_load1", dry_run=True)), lambda it: it.series
    ),
    call(
        "job_credential.ask_credential",
        lambda rig: [Holder(rig.site.running[0].id, rig.site.hosts[0])],
    ),
    Cell("Python", "`job_credential.send_report`", _report, "job_credential.send_report", 3),
    application("attributes", "attributes(wait_s=60).node_count"),
    application("set_monitoring", "set_monitoring('regions', wait_s=60)"),
    *estimator("Forecaster", "predict predict_upper forecast actual baselines score", target="s11"),
    *estimator("CSTransformer", "transform heatmap", blocks=6),
    *estimator("AnomalyDetector", "score predict contributions explain"),
    *estimator("Classifier", "predict predict_proba score", target="busy"),
    *estimator("PeerGroups", "predict fit_predict expected deviations score outliers", load="s11"),
    call(
        "JobPredictor.learn",
        lambda rig: [rig.site.old],
        is_done,
        owner=_predictor,
        uses_store=False,
        repeats=1,
    ),
    call(
        "JobPredictor.learn_power",
        lambda rig: [rig.site.old[: rig.site.nodes]],
        is_done,
        owner=_predictor,
        uses_store=False,
        repeats=1,
    ),
    call(
        "JobPredictor.predict", lambda rig: [rig.site.waiting], owner=_predictor, uses_store=False
    ),
]
LAST = [
    call(
        "deletion.is_done",
        lambda rig: [
            deletion.submit(rig.connection, deletion.Request("meter_watts", rig.site.now_ns - HOUR))
        ],
        lambda answer: isinstance(answer, bool),
        repeats=1,
    )
]
