"""`rackloop demo` and a pusher in real time.

In the first third the demo is stopped and killed, and so is each of its children, and reloads
change its operators, which starts their process anew. The rest is one unbroken run, in which a leak
would show. Writes, queries, faults and reloads with other changes go on throughout.
"""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import psutil

from benchmarks.servers import TOKEN, Rackloop
from benchmarks.soak_gauges import Gauges
from benchmarks.soak_reloads import Configs
from benchmarks.soak_traffic import Traffic
from rackloop.client.control import loop_statuses
from rackloop.client.demo import BUDGET, PUMP, set_fault
from rackloop.client.jobs import find_jobs
from rackloop.client.prometheus import query_instant, query_range
from rackloop.client.remote import Remote
from rackloop.core.clock import HOUR, MINUTE, SECOND
from rackloop.core.errors import RackloopError
from rackloop.dashboards.catalogue import filled_queries

PAGES = ["/", "/metrics", "/api/v1/alerts"] + [
    f"/api/rackloop/{path}"
    for path in [
        "jobs",
        "models",
        "power",
        "hints/status",
        "hints/nodes",
        "alerts",
        "sensors",
        "operators/states",
    ]
]


class Demo(Rackloop):
    def command(self):
        python = ["env", "OPENBLAS_NUM_THREADS=1", sys.executable]  # as the command sets it
        return [*python, "-m", "benchmarks.soak_agent", self.data, self.address]

    def children(self):
        listed = json.loads(self.get("/api/rackloop/status"))["children"]
        return {child["name"]: child["pid"] for child in listed if child["pid"]}

    def restart(self, how):
        self.process.send_signal(how)
        status = self.process.wait()
        assert how == signal.SIGKILL or status == 0, f"the demo ended with status {status}"
        self.__enter__()


class Soak:
    def __init__(self, demo, pusher, agent, configs, minutes):
        self.demo, self.pusher, self.agent = demo, pusher, agent
        self.configs, self.minutes = configs, minutes
        self.traffic, self.gauges = Traffic(agent, steady=200, churning=100), Gauges()
        self.done, self.failures = Counter(), Counter()
        self.began_ns = time.time_ns() // SECOND * SECOND
        self._questions = itertools.count()
        self._pages = itertools.cycle(PAGES)
        self._faults = itertools.cycle(
            [(PUMP, True), (BUDGET, True), (PUMP, False), (BUDGET, False), (BUDGET, False)]
        )

    @property
    def minute(self):
        return (time.time_ns() - self.began_ns) / MINUTE

    def run(self):
        minutes = self.minutes
        periods_s = {self.write: 2, self.ask: 1, self.measure: 10}
        periods_s[self.reload] = min(45, 2 * minutes)
        periods_s |= {self.switch_a_fault: 90, self.import_again: 4 * minutes}
        due_s = dict.fromkeys(periods_s, 0)
        blows = [(0.07, self.stop), (0.15, self.kill), (0.25, self.kill_children)]
        while self.minute < minutes:
            if blows and self.minute >= blows[0][0] * minutes:
                self._do(blows.pop(0)[1])
            for task, period_s in periods_s.items():
                if 60 * self.minute >= due_s[task]:
                    due_s[task] = 60 * self.minute + period_s
                    self._do(task)
            time.sleep(max(0, min(due_s.values()) - 60 * self.minute))

    def _do(self, task):
        try:
            task()
            self.done[task.__name__] += 1
        except (RackloopError, OSError, psutil.Error) as error:
            self.failures[f"{task.__name__}: {error}"] += 1
            print(f"minute {self.minute:.1f}: {task.__name__}: {error}", flush=True)

    def write(self):
        now_ns = time.time_ns() // SECOND * SECOND
        self.traffic.tick([now_ns], replaced=20)
        self.traffic.late(now_ns, self.done["write"] % 2 * 30 * HOUR + 5 * MINUTE, SECOND)

    def import_again(self):
        self.traffic.import_again(self.began_ns - HOUR)

    def ask(self):
        """The dashboards' queries in turn, and the pages."""
        number, now_ns = next(self._questions), time.time_ns()
        with self.agent.connection() as connection:
            [job] = find_jobs(connection, started=True, sort="start", descending=True, limit=1)
            queries = filled_queries(rack="esb1", host=f"esb1n{number % 34 + 1:02}", job_id=job.id)
            _, panel, expr = queries[number % len(queries)]
            if panel.kind in ("stat", "ranking"):
                query_instant(connection, expr, now_ns)
            else:
                query_range(connection, expr, now_ns - HOUR, now_ns, 30 * SECOND)
            if number % 3 == 0:
                connection.request("GET", next(self._pages))

    def measure(self):
        pids = {"agent": self.demo.process.pid, "pusher": self.pusher.pid, **self.demo.children()}
        for name, pid in pids.items():
            self.gauges.note_process(self.minute, name, psutil.Process(pid))
        self.gauges.note_store(self.minute, self.demo.data / "simulated-store")
        self.gauges.note(self.minute, "series", self.demo.figure("series"))
        (self.demo.folder / "gauges.json").write_text(json.dumps(self.gauges.taken))

    def reload(self):
        if 0.1 < self.minute < self.minutes - 0.2:  # each config needs time to leave its traces
            folder = self.demo.folder
            processes = {folder / "log": self.demo.process, folder / "pusher.log": self.pusher}
            self.configs.reload(self.agent, processes, self.minute < self.minutes / 3)

    def switch_a_fault(self):
        with self.agent.connection() as connection:
            set_fault(connection, *next(self._faults))

    def stop(self):
        self.demo.restart(signal.SIGTERM)
        self.configs.note_start()

    def kill(self):
        self.demo.restart(signal.SIGKILL)
        self.configs.note_start()

    def kill_children(self):
        for pid in self.demo.children().values():
            os.kill(pid, signal.SIGKILL)

    def reconcile(self, steady_since_ns):
        """Prints what was counted. Returns what is amiss."""
        agent, now_ns, amiss = self.agent, time.time_ns(), list(self.failures)
        print(f"{self.traffic.written:,} samples written, {self.traffic.compare():,} remain, exact")
        ticks = agent.readings("rackloop_pusher_ticks_total", self.began_ns, now_ns).values
        print(f"{len(ticks):,} of the pusher's {ticks[-1] - ticks[0] + 1:,.0f} ticks are stored")
        if (np.diff(ticks) != 1).any():
            amiss.append("the pusher's ticks")
        amiss += self.configs.reconcile(agent, self.began_ns)
        regular = {
            "soak:kept": self.began_ns,
            "soak:altered": self.began_ns,
            "facility_power_watts": self.began_ns,
            # A guard's acts come when they come.
            'rackloop_operator_interval_seconds{operator!~".* acts"}': steady_since_ns,
        }
        for selector, since_ns in regular.items():
            found = agent.readings(selector, since_ns, now_ns)
            gaps = [np.diff(run) for run in np.split(found.times, found.offsets[1:-1])]
            missing = sum(int((each // each.min() - 1).sum()) for each in gaps if len(each))
            print(f"{selector}: {len(found.times):,} steps, {missing} missing")
            amiss += [selector] * bool(missing)
        with agent.connection() as connection:
            ended = find_jobs(connection, ended=True, started=True, until_ns=now_ns)
            loops = {loop.name: loop.mode for loop in loop_statuses(connection)}
        bare = [job.id for job in ended if not job.summary and job.end_ns < now_ns - 2 * MINUTE]
        refused = json.loads(self.demo.get("/api/rackloop/status"))["refused"]
        log = (self.demo.folder / "log").read_text()
        print(f"{len(ended):,} jobs ended, {len(bare)} unsummarised; loops: {loops}")
        print(f"refused: {refused}; {log.count('Traceback')} tracebacks; done: {dict(self.done)}")
        faults = {"job summaries": bare, "refusals": refused, "the log": "Traceback" in log}
        faults["the loops"] = set(loops.values()) != {"armed"}
        return amiss + [name for name, found in faults.items() if found]


@contextlib.contextmanager
def _pusher(demo, config):
    command = [sys.executable, "-m", "rackloop", "push", "--to", f"http://{demo.address}"]
    command += ["--interval", "2s", "--host", "soak", "--spool", demo.folder / "spool"]
    command += ["--config", config]
    env = {**os.environ, "RACKLOOP_TOKEN": TOKEN}
    with (
        (demo.folder / "pusher.log").open("w") as log,
        subprocess.Popen(command, env=env, stdout=log, stderr=log) as pusher,
    ):
        try:
            yield pusher
        finally:
            pusher.terminate()


def run(folder, minutes):
    """Returns what is amiss."""
    folder.mkdir()
    configs = Configs(folder)
    with (
        Demo(folder, configs.agent_file) as demo,
        _pusher(demo, configs.pusher_file) as pusher,
        Remote(f"http://{demo.address}", TOKEN) as agent,
    ):
        soak = Soak(demo, pusher, agent, configs, minutes)
        print(f"The demo runs for {minutes:g} minutes.", flush=True)
        soak.run()
        edges = [minutes * share for share in (0.4, 0.6, 0.8, 1)]
        # Each reload starts the notifier anew, and only some of its lives need to write a mail.
        rising = soak.gauges.report(edges, "minutes", unjudged={"series", "notifier: memory, MB"})
        return rising + soak.reconcile(soak.began_ns + int(edges[0] * MINUTE))
