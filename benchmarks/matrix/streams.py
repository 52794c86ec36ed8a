"""The cells of what runs by itself: MQTT, operators, the notifier and loops."""

import json
import re
import time

from benchmarks.matrix.cells import Cell
from benchmarks.matrix.loops import LOOPS
from benchmarks.matrix.writes import Tick
from rackloop.analytics import evaluation
from rackloop.analytics.notifying.config import load_notifying
from rackloop.analytics.notifying.leader import Leader
from rackloop.analytics.notifying.link import Link
from rackloop.analytics.notifying.silences import DOCUMENT as SILENCES
from rackloop.client.documents import read_document
from rackloop.client.job_credential import send_report
from rackloop.collectors.wire import topics
from rackloop.core import hostlists
from rackloop.core.applications import DOCUMENT as APPLICATIONS
from rackloop.core.applications import Report, decode_applications
from rackloop.core.clock import MINUTE, system_clock
from rackloop.core.grid import Steps
from tests.agent_process import wait_until
from tests.services.mqtt_publisher import Publisher, packets_of

LEFT_OUT = {"[[operator]]": "a plugin's cost is its own, and it reads and writes as the others do"}

_OWN = {
    "[[rule]]": "rack:receive:bytes",
    "[[aggregate]]": "heat_celsius",
    "[[smooth]]": "smooth_watts",
    "[[check]]": "NodeWarm",
    "[[peers]]": "peers",
    "[jobs]": "job_aggregation",
    **{f"[[model]] {kind}": kind for kind in ("forecast", "anomaly", "signature", "classifier")},
}


def _figure(rig, name):
    found = re.search(rf"(?m)^{name} (.*)", rig.connection.request("GET", "/metrics").decode())
    return float(found[1]) if found else 0


def mqtt(format, title, messages):
    """From the first byte to the broker until the agent has committed the last sample."""

    def run(rig, timed):
        for gauge in ("rackloop_subscription_up", "rackloop_mqtt_connected"):
            wait_until(lambda gauge=gauge: _figure(rig, gauge), gauge)
        tick = Tick(rig, "mqtt_" + re.sub(r"\W", "", title) + "_x")
        packets = packets_of(messages(rig, tick))
        goal = _figure(rig, "rackloop_samples_total") + tick.size
        deadline_s = time.monotonic() + 120
        with Publisher(rig.broker.port) as publisher, timed():
            publisher.send(packets)
            while _figure(rig, "rackloop_samples_total") < goal and time.monotonic() < deadline_s:
                time.sleep(0.01)
        wait_until(tick.is_stored, "the samples", 5)

    return Cell("MQTT", title, run, format, 3)


def _frames(rig, tick):
    agent = json.loads(rig.connection.request("GET", "/api/rackloop/status"))["mqtt"].split()[-1]
    return ((topics.frames(host, agent), tick.delivery(rows)) for host, rows in tick.by_host())


def ticks(title, names, covers=""):
    """The last of two steps, since the first also has to recall the operator's state."""

    def run(rig, timed):
        operators, last = [rig.operators[name] for name in names(rig)], []
        for operator in operators:
            first_ns, step_ns, _ = rig.last_steps(operator, 2)
            latest = evaluation.recall(operator, rig.remote, first_ns)
            [first] = evaluation.advance(operator, rig.remote, Steps(first_ns, step_ns, 1), latest)
            last.append((operator, Steps(first_ns + step_ns, step_ns, 1), first.latest()))
        with timed():
            written = [
                each
                for operator, step, latest in last
                for each in evaluation.advance(operator, rig.remote, step, latest)
            ]
        assert any(each.grid.present.any() for each in written)

    return Cell("Ticks", title, run, covers, 3 if covers else 1)


class _SecondNotifier(Link):
    """Unlike the agent's notifier it takes no check for paused, and it has its own documents."""

    def __init__(self, rig):
        super().__init__(600)
        self._prefix = f"{rig.stamp_ns()} "

    def grid(self, expression, *times):
        return super().grid(f"0 * ({expression})" if "paused" in expression else expression, *times)

    def lease(self):
        return super().lease() and 1

    def read(self, name):
        return super().read(name if name == SILENCES else self._prefix + name)

    def swap(self, name, version, value):
        return super().swap(self._prefix + name, version, value)


def notifier(title, is_first):
    def run(rig, timed):
        rig.backfill("NodeWarm")
        ahead_ns = [0]
        link = _SecondNotifier(rig)
        leader = Leader(load_notifying(rig.config), link, lambda: system_clock() + ahead_ns[0])

        def tell():
            for ahead_ns[0] in (0, 3 * MINUTE):  # beyond the longest wait of a group
                while leader.step():
                    pass

        if not is_first:
            tell()
        with timed():
            tell() if is_first else leader.step()
        assert leader.firing and all(tray.open_notices() for tray in leader.trays.of.values())

    return Cell("Ticks", title, run, "[[notify]]")


def _report_waiting(rig):
    """The widest job says on each of its nodes that it waits."""
    job = rig.site.running[0]
    hosts = hostlists.expand(job.nodes)
    for host in hosts:
        with rig.credential(job, host).connect(600) as connection:
            send_report(connection, Report("waiter", frozenset({"wait"})))

    def is_stored():
        stored = decode_applications(read_document(rig.connection, APPLICATIONS)[1]).values()
        return any(f"{hosts[-1]} waiter" in each.processes for each in stored)

    wait_until(is_stored, "the reports")


def period(name):
    def run(rig, timed):
        if name == "frequency":
            _report_waiting(rig)
        with timed():
            rig.controller.period(name)
        assert rig.controller.dials[name].held

    return Cell("Ticks", f"a period of the {name} loop", run, f"loop {name}", 3)


def _idle(rig, timed):
    rig.wait_until_idle()
    with timed():
        time.sleep(3)


CELLS = [
    mqtt("frames", "pushers' frames", _frames),
    mqtt("dcdb", "DCDB", lambda _, tick: tick.dcdb_messages()),
    mqtt("examon", "ExaMon", lambda _, tick: tick.examon_messages()),
    mqtt("examon", "ExaMon's JSON", lambda _, tick: tick.examon_json_messages()),
    mqtt("line", "line protocol", lambda _, tick: tick.line_messages()),
    *(ticks(f"`{table}`", lambda _, name=name: [name], table) for table, name in _OWN.items()),
    ticks(
        "all default rules and checks",
        lambda rig: [name for name in rig.operators if name not in _OWN.values()],
    ),
    notifier("the notifier, telling of all alerts", is_first=True),
    notifier("the notifier, finding no news", is_first=False),
    *map(period, LOOPS),
    Cell("Agent", "3 s without a request", _idle),
]
