"""An agent's parts and two racks of nodes in one process, on a clock that the caller moves."""

import time
import tomllib
from collections import Counter
from contextlib import ExitStack

from msgspec.structs import asdict

from rackloop.analytics.jobs.aggregation import JobAggregation
from rackloop.analytics.jobs.background import Summariser
from rackloop.analytics.jobs.config import load_jobs
from rackloop.analytics.jobs.table_views import EXTENT, started_runs
from rackloop.analytics.local import Local
from rackloop.analytics.notifying import silences
from rackloop.analytics.notifying.channel import Answer
from rackloop.analytics.notifying.config import load_notifying
from rackloop.analytics.notifying.leader import Leader
from rackloop.analytics.notifying.notices import title_of
from rackloop.analytics.notifying.sender import Sender
from rackloop.analytics.ordering import Plan
from rackloop.analytics.runner import Runner
from rackloop.controllers.cooling.config import CoolingConfig
from rackloop.controllers.cooling.loop import CoolingLoop
from rackloop.controllers.guarding.guarded import GuardedLoop
from rackloop.controllers.loading import load_operators, virtual_sensors, without_loops
from rackloop.controllers.power.config import PowerConfig
from rackloop.controllers.power.loop import PowerLoop
from rackloop.core.clock import SECOND
from rackloop.core.config import Config
from rackloop.core.control import Request
from rackloop.core.counters import Counters
from rackloop.core.job_reports import Occupancy
from rackloop.core.jobs import JobUpdate, Queue
from rackloop.storage.jobs.table import JobTable
from rackloop.storage.promql.engine import Engine
from rackloop.storage.store import Store
from tests.soak.room import HOSTS, RACKS

CONFIG = """
[jobs]
interval = "{interval}"
signals = ["power"]
[[rule]]
name = "rack:power:watts"
expr = "sum by (rack) (host_power_watts)"
interval = "{interval}"
[[smooth]]
name = "rack_watts"
expr = "rack:power:watts"
ranges = ["1h"]
interval = "{interval}"
[[check]]
name = "Hot"
expr = "temperature_celsius"
above = 85
interval = "{interval}"
labels.severity = "critical"
[[notify]]
type = "smtp"
host = "127.0.0.1"
from = "rackloop@example.org"
to = ["ops@example.org"]
[[cooling]]
name = "cooling"
interval = "{interval}"
inventory = {{ r1 = 4, r2 = 4 }}
condensation_floor = 22
component = [{{ expr = "temperature_celsius", hot = 70, critical = 99 }}]
[power]
interval = "{interval}"
hosts = "n[1-8]"
budget_watts = 2600
"""
_LATE_NS = 20 * SECOND  # after a tick, when all its work is due


class Agent(Local):
    """What operators, the notifier and guards ask of an agent, without HTTP."""

    def __init__(self, store, clock):
        self.engine, self.table = Engine(store), JobTable(store.documents, clock)
        super().__init__(store, self.engine, clock)
        self.now_ns, self.write, self.held = clock, store.write, {}
        self.read, self.swap = store.documents.read, store.documents.swap
        self.change = self.change_document = store.documents.change
        self.lease, self.pauses, self.note_health = lambda: 1, dict, lambda _: None

    def leases(self):
        return self.held

    def store(self, samples, leases=None):
        return super().store(samples)

    def document(self, name):
        return self.read(name).value

    def silences(self):
        return silences.decode_silences(self.document(silences.DOCUMENT))

    def jobs(self, query):
        return self.table.find(**asdict(query))

    def occupancy(self, since_ns, until_ns):
        runs = started_runs(self.table, EXTENT, since_ns=since_ns, until_ns=until_ns)
        return Occupancy(runs, {})


class Site:
    """The room has the true time. The agent's clock is `error_ns` ahead of it."""

    def __init__(self, room, store_config, interval):
        self.room, self.error_ns, self.counters = room, 0, Counters()
        self.config = Config(tomllib.loads(CONFIG.format(interval=interval)))
        self.notices = Counter()
        self._store_config, self._parts = store_config, ExitStack()

    def clock(self):
        return self.room.now_ns + _LATE_NS + self.error_ns

    def __enter__(self):
        self.store = Store.open(self._store_config, self.counters, self.clock)
        self._parts.enter_context(self.store)
        self.agent = Agent(self.store, self.clock)
        self.reload()
        [cooling] = self.config.sections("cooling", CoolingConfig)
        power = self.config.section("power", PowerConfig)
        self.interval_ns, self.guards = int(power.interval), []
        for loop in CoolingLoop(cooling, self.room.units), PowerLoop(power, self.room.caps):
            guard = GuardedLoop(loop, self.agent, owner="site", clock=lambda: self.room.now_ns)
            self._parts.callback(guard.close)
            self.guards.append(guard)
        return self

    def __exit__(self, *_):
        self._parts.close()

    def reload(self):
        """Operators, notifier and job summaries start again from what the store has."""
        agent, config = self.agent, without_loops(self.config)
        agent.engine.virtual = sensors = virtual_sensors(config)
        operators = [
            JobAggregation(it.config, it.settings, agent.occupancy)
            if isinstance(it, JobAggregation)
            else it
            for it in load_operators(config)
        ]
        agent.held = {operator.name: 1 for operator in operators}
        self.runner = Runner(Plan(operators, sensors), agent, self.clock)
        notifying = load_notifying(config)
        self._leader = Leader(notifying, agent, self.clock)
        [receiver], trays = notifying.receivers, self._leader.trays.of.values()
        self._sender = Sender(receiver, self, list(trays), agent, self.clock)
        parts = self.store, agent.engine, agent.table, load_jobs(config), self.counters
        self.summariser = Summariser(*parts, self.clock)

    def arm(self):
        for guard, targets in zip(self.guards, (RACKS, HOSTS), strict=True):
            order = guard.order(Request(action="arm", targets=",".join(targets)), by="operator")
            assert order.outcome == "done", order

    def send(self, notice, only=()):
        self.notices[title_of(notice)] += 1
        return Answer("ok")

    def period(self):
        """Returns the receipt for the nodes' readings."""
        room = self.room
        receipt = self.agent.write(room.advance(self.interval_ns))
        if jobs := room.job_news():
            self.agent.table.update(JobUpdate(jobs, Queue("", min(room.now_ns, self.clock()))))
        self.runner.renew_leases()
        while self.runner.poll():
            time.sleep(0.002)
        for guard in self.guards:
            guard.tick()
        while self._leader.step():
            pass
        while self._sender.step():
            pass
        return receipt
