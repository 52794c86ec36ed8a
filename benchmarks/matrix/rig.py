"""An agent that holds a generated site, and the cells that set it up.

The agent's operators are paused and its loops run elsewhere. Both are driven from here, so that
each tick can be timed apart, and none falls into another cell.
"""

import contextlib
import json
import os
import time
from collections import Counter, deque
from pathlib import Path
from string import Template
from unittest import mock

import numpy as np

import rackloop
from benchmarks.matrix.cells import Cell, cpu_of
from benchmarks.matrix.loops import LOOPS, Controller
from benchmarks.matrix.site import CLUSTER, DENSE_NS, PAST_NS, STEP_NS
from benchmarks.servers import TOKEN, Rackloop
from rackloop.analytics import evaluation
from rackloop.analytics.models.config import model_tables
from rackloop.analytics.notifying.folding import fold
from rackloop.analytics.rule_sets import with_rule_sets
from rackloop.client import jobs, models
from rackloop.client.connection import AgentUnavailable, Connection
from rackloop.client.job_credential import ask_credential
from rackloop.client.remote import Remote
from rackloop.client.upload import send_batch
from rackloop.controllers.loading import load_plan, operator_config, without_loops
from rackloop.controllers.model_training import train_and_store
from rackloop.core.applications import Holder
from rackloop.core.batch import Batch
from rackloop.core.clock import DAY, HOUR, MILLISECOND, MINUTE, SECOND
from rackloop.core.config import Config
from rackloop.core.grid import Steps
from rackloop.core.jobs import Queue
from rackloop.core.labels import LabelTable
from rackloop.core.samples import Event, Samples
from rackloop.core.series import series_key
from tests.agent_process import wait_until
from tests.services.mosquitto import Mosquitto, password_of

METERS = 10
_CONFIG = Path(__file__).with_name("site.toml")
_FRESH_NS = 100 * SECOND  # for which alerts and decisions may stand
_IDLE_SHARE = 0.03  # of a core


def config_text(site, broker_url):
    inventory = ", ".join(f"{rack} = {2 * n}" for rack, n in Counter(site.racks).items())
    words = {"hosts": fold(site.hosts), "nodes": site.nodes, "budget": 420 * site.nodes}
    text = Template(_CONFIG.read_text())
    return text.substitute(words, broker=broker_url, cluster=CLUSTER, inventory=inventory)


class Rig(contextlib.ExitStack):
    def __init__(self, folder, site, store_url, browser):
        """`browser` gives Chromium, once a page needs it."""
        super().__init__()
        self.folder, self.site, self.browser = folder, site, browser
        self._store_url, self._agent_life = store_url, contextlib.ExitStack()
        self.peak_bytes = 0
        self.kept = {}  # what cells keep for each other

    def open(self):
        folder, site = self.folder, self.site
        acl = {"anonymous_acl": "topic write #", "allow_anonymous": "true"}
        self.broker = self.enter_context(Mosquitto(folder / "broker", **acl))
        (folder / "password").write_text(password_of("rackloop-agent"))
        (path := folder / "site.toml").write_text(config_text(site, self.broker.url))
        self.config = with_rule_sets(Config.load(path), default_rules=True)
        self.operators = load_plan(without_loops(operator_config(self.config))).by_name
        store = ["--store", self._store_url] if self._store_url else []
        self.agent = Rackloop(folder, "--config", path, *store)
        places = {f"XDG_{kind}_HOME": str(folder / kind) for kind in ("CONFIG", "DATA", "STATE")}
        places |= {"RACKLOOP_URL": f"http://{self.agent.address}", "RACKLOOP_TOKEN": TOKEN}
        self.enter_context(mock.patch.dict(os.environ, places))
        self.callback(self.stop_agent)
        self.connection = self.enter_context(Connection(timeout_s=600))
        self.remote = self.enter_context(Remote(timeout_s=600))
        self.frames = self.enter_context(rackloop.connect())
        self.controller = self.enter_context(contextlib.closing(Controller(self.config, site)))
        self._series, self._read_ns, self._worked_ns, self._stamp_ns = None, 0, 0, 0
        self._words = {
            "folder": folder,
            "config": path,
            "store": self._store_url or self.agent.data,
            "nodes": site.nodes,
            "hosts": fold(site.hosts),
            "some_hosts": fold(site.hosts[: site.nodes // 2]),
            "host": site.hosts[0],
            "last_host": site.hosts[-1],
            "rack": site.racks[0],
            "cluster": CLUSTER,
            "ended": site.ended[0].id,
            "running": site.running[0].id,
            "waiting": site.waiting[0].id,
        }

    def start_agent(self):
        self._agent_life.enter_context(self.agent)

    def stop_agent(self):
        self._agent_life.close()
        self.peak_bytes = max(self.peak_bytes, getattr(self.agent, "peak_bytes", 0))

    def fill(self, text, **more):
        """Puts in the site's words, and times: $now, $hour_ago, $day_ago_ns and so on."""
        times = {"now": 0, "hour_ago": HOUR, "day_ago": DAY, "dense": DENSE_NS}
        times["first_day"] = self.site.size.days * DAY
        for name, ago_ns in times.items():
            more[f"{name}_ns"] = time_ns = self._read_ns - ago_ns
            more[name] = time_ns // SECOND
        return Template(text).substitute(self._words, **more)

    def stamp_ns(self):
        """A time at which nothing has been written."""
        self._stamp_ns = max(self._stamp_ns + 1, time.time_ns() // MILLISECOND)
        return self._stamp_ns * MILLISECOND

    def count(self, selector, time_ns=None):
        """Of the series that have a sample at that very time, or else of the present ones."""
        moment = (Steps.at(time_ns), MILLISECOND) if time_ns else (Steps.at(time.time_ns()),)
        return int(self.remote.grid(f"count({selector})", *moment).values.sum())

    def credential(self, job, host):
        return ask_credential(self.connection, Holder(job.id, host, CLUSTER))

    def samples_at(self, times):
        readings = list(self.site.readings(times))
        if self._series is None:
            self._series = self.remote.register(self.site.labels_of(readings))
        self._read_ns = int(times[-1])
        values = np.concatenate([values for *_, values in readings]).T.ravel()
        return Samples.of(
            np.tile(self._series, len(times)), times.repeat(len(self._series)), values
        )

    def store(self, samples):
        def receipt():
            with contextlib.suppress(AgentUnavailable):  # its sealing is behind
                return self.remote.store(samples)

        assert wait_until(receipt, "the agent to take samples").stored == samples.size

    def keep_fresh(self):
        """Before each cell, since the clock goes on."""
        if len(times := np.arange(self._read_ns + STEP_NS, time.time_ns() + 1, STEP_NS)):
            self.store(self.samples_at(times))
        if self._worked_ns and self._read_ns - self._worked_ns > _FRESH_NS:
            self.catch_up()

    def catch_up(self, span_ns=MINUTE):
        """The site's own operators, without the default ones, and a period of each loop."""
        self._worked_ns = self._read_ns
        for name in ("job_aggregation", "NodeWarm", "peers", "forecast", "anomaly", "signature"):
            self.backfill(name, span_ns)
        for name in LOOPS:
            self.controller.period(name)
            self.controller.guards[name].attend()  # a beat tells of the decision

    def backfill(self, name, span_ns=MINUTE):
        operator, since_ns = self.operators[name], self._read_ns - span_ns + 1
        steps = evaluation.aligned_steps(operator.interval_ns, since_ns, self._read_ns)
        deque(evaluation.backfill(operator, self.remote, steps), 0)

    def last_steps(self, operator, count):
        interval_ns = operator.interval_ns
        return Steps((self._read_ns // interval_ns - count + 1) * interval_ns, interval_ns, count)

    def wait_until_idle(self):
        def is_idle():
            before = cpu_of(self.agent.process.pid)
            time.sleep(0.4)
            return cpu_of(self.agent.process.pid) - before < 0.4 * _IDLE_SHARE

        wait_until(is_idle, "the agent to come to rest", 600)


def _start(rig, timed):
    with timed():
        rig.start_agent()
    rig.connection.request("POST", "/api/rackloop/operators/pause", {"name": [*rig.operators]})


def _meters(rig, timed):
    rows = [{"__name__": "meter_watts", "meter": str(number)} for number in range(METERS)]
    times = rig.site.now_ns - np.arange(24 * rig.site.size.days)[::-1] * HOUR
    values = np.random.default_rng(1).integers(9000, 12_000, METERS * len(times)) / 10
    with timed():
        series = rig.remote.register(LabelTable.from_rows(rows))
        samples = Samples.of(np.tile(series, len(times)), times.repeat(METERS), values)
        rig.store(samples)
    rig.stop_agent()  # which seals it, as a real history is
    rig.start_agent()


def _history(rig, timed):
    site = rig.site
    parts = [rig.samples_at(times) for times in np.array_split(site.past_times(), 20)]
    keys = [series_key("node_state", {"host": host}) for host in site.hosts]
    states = [
        Event(row, site.now_ns - PAST_NS + number * HOUR, ("up", "drained")[number % 2])
        for number in range(20)
        for row in range(site.nodes)
    ]
    with timed():
        for samples in parts:
            rig.store(samples)
        assert not send_batch(rig.connection, Batch(keys, Samples.empty(), states).encode()).refused


def _jobs(rig, timed):
    site = rig.site
    with timed():
        assert not jobs.put_jobs(rig.connection, site.old + site.ended)
        queue = Queue(CLUSTER, site.now_ns)
        assert not jobs.put_jobs(rig.connection, site.running + site.waiting, queue)


def _summaries(rig, timed):
    def are_done():
        return not jobs.find_jobs(rig.connection, ended=True, summarised=False, limit=1)

    with timed():
        wait_until(are_done, "the jobs' summaries", 600)
        rig.wait_until_idle()  # the old jobs have one, which is worked out again


def _stop(rig, timed):
    with timed():
        rig.stop_agent()
    assert rig.agent.process.returncode == 0


def _restart(rig, timed):
    with timed():
        rig.start_agent()
        rig.wait_until_idle()


def _train(rig, timed):
    now_ns = rig.site.now_ns
    with timed():
        for table in model_tables(rig.config):
            version = train_and_store(rig.remote, table, now_ns - DENSE_NS, now_ns)
            models.activate_version(rig.connection, table.name, version.number)


def _arm(rig, timed):
    rig.keep_fresh()
    with timed():
        for name in LOOPS:
            rig.controller.arm(name)


def _first_work(rig, timed):
    rig.keep_fresh()
    with timed():
        rig.catch_up(3 * MINUTE)
    assert rig.count('ALERTS{alertname="NodeWarm"}')


def _silences(rig, timed):
    until = {"end_ns": rig.site.now_ns + DAY, "comment": "new fans"}
    bodies = [json.dumps({"hosts": host} | until).encode() for host in rig.site.hosts[::10]]
    with timed():
        for body in bodies:
            rig.connection.request("POST", "/api/rackloop/alerts/silences", body=body)


SETUP = [
    Cell("Agent", "start on an empty store", _start, "agent"),
    Cell("Agent", "storing the meters' history", _meters),
    Cell("Agent", "storing the nodes' history", _history),
    Cell("Agent", "storing all jobs", _jobs),
    Cell("Agent", "summarising the jobs since the first reading", _summaries),
    Cell("Agent", "stop, which seals", _stop),
    Cell("Agent", "start again, until idle", _restart),
    Cell("Agent", "training four models", _train),
    Cell("Agent", "arming five loops", _arm),
    Cell("Agent", "first ticks and periods", _first_work),
    Cell("Agent", "silencing each tenth node, one by one", _silences),
]
