"""The five loops under their guards, with tables in place of devices and of Slurm."""

import contextlib
import threading

import numpy as np

from rackloop.collectors.slurm.config import SlurmConfig
from rackloop.controllers.actuator import Limits, Readback
from rackloop.controllers.applications.frequency import FrequencyConfig, FrequencyLoop
from rackloop.controllers.cooling.config import CoolingConfig
from rackloop.controllers.cooling.loop import CoolingLoop
from rackloop.controllers.guarding.agent import RemoteAgent
from rackloop.controllers.guarding.guarded import GuardedLoop
from rackloop.controllers.placement.config import load_placement
from rackloop.controllers.placement.loop import WeightLoop
from rackloop.controllers.power.config import PowerConfig
from rackloop.controllers.power.loop import PowerLoop
from rackloop.controllers.scheduling.config import AdmissionConfig
from rackloop.controllers.scheduling.loop import AdmissionLoop
from rackloop.controllers.scheduling.queue import Entry, Queue
from rackloop.controllers.scheduling.slurm_starts import MOST_TASKS
from rackloop.core import hostlists
from rackloop.core.clock import HOUR, system_clock
from rackloop.core.control import Request
from rackloop.core.job_waits import hold_until_ns

LOOPS = ("cooling", "power", "admission", "weights", "frequency")
_BEAT_S = 0.1


class Dials:
    """An actuator whose targets obey at once."""

    def __init__(self, lowest, highest, original):
        self._limits, self._original, self.held = (lowest, highest), original, {}

    def limits(self, targets):
        figures = (*self._limits, self._original, self._original)
        return Limits(*(np.full(len(targets), float(each)) for each in figures), {})

    def read(self, targets):
        return Readback(np.array([self.held.get(it, self._original) for it in targets], float), {})

    def write(self, targets, values, stamp):
        self.held.update(zip(targets, values.tolist(), strict=True))
        return self.read(targets)

    release = write

    def close(self):
        pass


class _Admission(AdmissionLoop):
    def __init__(self, config, site, holds):
        super().__init__(config, None)
        self._generated, self._holds = site, holds

    def read_queue(self):
        site, held, until_ns = self._generated, self._holds.held, hold_until_ns(system_clock())
        return Queue(
            [Entry(job, begin_ns=until_ns if held.get(job.id) else 0) for job in site.waiting],
            [*map(Entry, site.running)],
            {name: [site.hosts[row] for row in rows] for name, rows in site.partitions.items()},
            frozenset(host for job in site.running for host in hostlists.expand(job.nodes)),
        )

    def read_settings(self):
        return {"ClusterName": self._generated.running[0].cluster, "JobSubmitPlugins": "lua"}

    def await_starts(self, held, patience_s):
        return True


class Controller:
    def __init__(self, config, site):
        [cooling], placement = config.sections("cooling", CoolingConfig), load_placement(config)
        water, caps, holds = Dials(20, 50, 33), Dials(150, 600, 600), Dials(0, MOST_TASKS, 0)
        slurm, hosts = SlurmConfig(cluster=site.running[0].cluster), placement.hosts
        loops = [
            (CoolingLoop(cooling, water), water, ",".join(cooling.inventory)),
            (PowerLoop(config.section("power", PowerConfig), caps), caps, hosts),
            (_Admission(config.section("admission", AdmissionConfig), site, holds), holds, ""),
            (WeightLoop(placement.weights, placement, slurm), Dials(0, 4, 0), hosts),
            (FrequencyLoop(config.section("frequency", FrequencyConfig)), Dials(8e8, 3e9, 3e9), ""),
        ]
        self._agent = RemoteAgent(None, 600, 600)
        self.guards = {
            loop.config.name: GuardedLoop(loop, self._agent, term_ns=HOUR, actuator=actuator)
            for loop, actuator, _ in loops
        }
        self.dials = {loop.config.name: actuator for loop, actuator, _ in loops}
        self._targets = {loop.config.name: targets for loop, _, targets in loops}

    def arm(self, name):
        order = self.guards[name].order(Request(action="arm", targets=self._targets[name]))
        assert order.outcome == "done", order

    def period(self, name):
        (guard := self.guards[name]).tick()
        if guard.error:
            raise guard.error
        assert guard.leads and not guard.faults, guard.faults

    @contextlib.contextmanager
    def taking_orders(self, name):
        """It looks for them more often than a controller, which does so five times a lease."""
        guard, stop = self.guards[name], threading.Event()

        def attend():
            while not stop.wait(_BEAT_S):
                guard.attend()
                if guard.has_chores:
                    guard.work(None)

        (thread := threading.Thread(target=attend)).start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def close(self):
        self._agent.close()
