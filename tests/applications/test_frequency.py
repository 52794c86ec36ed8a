"""The frequency loop under its guard, with nodes in memory."""

import msgspec
import numpy as np
import pytest

from rackloop.controllers.actuator import Limits, Readback
from rackloop.controllers.applications.frequency import (
    FrequencyConfig,
    FrequencyLoop,
    frequency_loops,
)
from rackloop.core.applications import DOCUMENT, Application, Heard, Report, run_of
from rackloop.core.clock import HOUR, SECOND
from rackloop.core.config import Config
from rackloop.core.errors import BadInput
from rackloop.core.jobs import Job
from tests.analytics.local_agent import START
from tests.controllers.guard_rig import MemoryAgent, order

JOB = Job(id="1", nodes="n[1-2]", cpus=16, start_ns=START - HOUR)


class Nodes:
    """Each runs from 1.5 to 3 GHz."""

    def __init__(self):
        self.ceilings, self.dead, self.releases = {}, set(), 0

    def limits(self, targets):
        return Limits(*(np.full(len(targets), hertz) for hertz in (1.5e9, 3e9, 3e9, 3e9)), {})

    def write(self, targets, values, stamp):
        self.ceilings.update(zip(targets, values.tolist(), strict=True))
        return Readback(values, {})

    def release(self, targets, originals, stamp):
        self.releases += 1
        for target in set(targets) - self.dead:
            del self.ceilings[target]
        return Readback(originals, dict.fromkeys(self.dead & set(targets), "no answer"))

    def close(self):
        pass


class Rig:
    def __init__(self, armed=True):
        self.agent, self.nodes = MemoryAgent(), Nodes()
        self.agent.job_table = [JOB]
        self.guarded = self.controller()
        self.step()
        assert not armed or order(self.guarded, "arm").outcome == "done"

    def controller(self):
        config = FrequencyConfig(node_cpus={"n[1-2]": 8})
        return self.agent.guard(FrequencyLoop(config, self.nodes))

    def hear(self, *processes, visited=()):
        """Each is a host and the regions that it is in."""
        application = Application(*run_of(JOB), visited=set(visited))
        for number, (host, *regions) in enumerate(map(str.split, processes)):
            now_ns, report = self.agent.time_ns, Report("p", frozenset(regions))
            application.processes[str(number)] = Heard(host, now_ns, now_ns + 15 * SECOND, report)
        self.agent.documents[DOCUMENT] = msgspec.msgpack.encode([application])
        return self.step()

    def step(self, times=1):
        for _ in range(times):
            self.agent.advance(2)
            self.guarded.tick()
            assert self.guarded.error is None
        return self.nodes.ceilings


def test_nothing_is_written_unless_it_is_armed():
    assert Rig(armed=False).hear("n1 wait") == {}


def test_the_busiest_process_of_each_node_decides_within_the_nodes_range():
    rig = Rig()
    assert rig.hear("n1 wait", "n1 wait memory_bound", "n2") == {"n1": 1.5e9}
    assert rig.hear("n1 wait", "n1 memory_bound", "n2 wait") == {"n1": 2e9, "n2": 1.5e9}
    assert rig.hear("n1 wait", "n1 io_intensive", "n2 safe", "n3 wait") == {}


@pytest.mark.parametrize(
    ("change", "slowed"),
    [
        ({"cpus": 15}, set()),
        ({"cpus": None}, set()),
        ({"cpus": 12, "cpus_per_node": "4,8"}, {"n2"}),
        ({"nodes": "n2", "cpus": 8}, {"n2"}),
        ({"start_ns": START}, set()),  # another run
        ({"time_limit_s": 60}, set()),
    ],
    ids=str,
)
def test_only_a_whole_node_of_that_very_run_is_slowed(change, slowed):
    rig = Rig()
    rig.agent.job_table = [msgspec.structs.replace(JOB, **change)]
    assert set(rig.hear("n1 wait", "n2 wait")) == slowed


def test_another_job_on_the_node_ends_it_even_under_an_override():
    rig = Rig()
    assert len(rig.hear("n1 wait", "n2 wait")) == 2
    assert order(rig.guarded, "override", "n1", value=1.6e9, lasts_ns=HOUR).outcome == "done"
    assert rig.step() == {"n1": 1.6e9, "n2": 1.5e9}
    assert order(rig.guarded, "override", "n2", value=1.6e9, lasts_ns=HOUR).outcome == "done"
    rig.agent.job_table = [JOB, Job(id="2", nodes="n2", start_ns=START)]
    assert set(rig.step(2)) == {"n1"}
    assert rig.hear("n1 wait", "n2 wait", visited=["n1"]) == {}


def test_speed_returns_when_the_job_ends_or_falls_silent():
    rig = Rig()
    assert rig.hear("n1 wait")
    assert rig.step(7) == {}
    assert rig.hear("n1 wait")
    rig.agent.job_table = []
    assert rig.step() == {}


def test_the_next_controller_releases_what_the_last_one_slowed():
    rig = Rig()
    assert rig.hear("n1 wait")
    rig.guarded = rig.controller()
    assert rig.step(9) == {}


def test_a_dead_node_is_asked_once_a_minute():
    rig = Rig()
    rig.hear("n1 wait")
    rig.nodes.dead = {"n1"}
    rig.hear("n1")
    rig.nodes.dead = set()
    assert rig.step(29)
    assert rig.step() == {}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"wait_hertz": 1200}, "1.2 GHz is 1.2e9"),
        ({"node_cpus": {"n[1-2]": 8, "n2": 4}}, "each node once"),
        ({"node_cpus": {"n1": 0}}, "each node once"),
        ({"interval": "1m"}, "at most 10s"),
    ],
    ids=str,
)
def test_a_bad_table_is_refused(keys, cause):
    with pytest.raises(BadInput, match=cause):
        frequency_loops(Config({"frequency": {"node_cpus": {"n1": 8}} | keys}))


def test_no_node_is_slowed_while_another_cluster_has_jobs_on_the_same_names():
    rig = Rig()
    twins = (Job(id="2", cluster=name, nodes="n2", start_ns=START) for name in "ab")
    rig.agent.job_table = [JOB, *twins]
    assert rig.hear("n1 wait") == {}
    assert "give [frequency] a `cluster`" in rig.guarded.problems["choice of nodes"]
