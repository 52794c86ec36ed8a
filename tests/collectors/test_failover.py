import os
import signal
import subprocess
import sys
from collections import Counter

import pytest

from rackloop.client.connection import AgentUnavailable
from rackloop.collectors.failover import SHUNNED_S, Failover, stable_share
from rackloop.collectors.transport import TooLarge
from tests.agent_process import AgentProcess, wait_until
from tests.collectors.stand_ins import MemoryAgent, delivery_of
from tests.server.calls import stored

HOSTS = [f"n{number:04}" for number in range(900)]
DELIVERY = delivery_of("n1", [1])


class Fallible(MemoryAgent):
    error = None
    asked = 0

    def send(self, delivery):
        self.asked += 1
        if self.error:
            raise self.error
        return super().send(delivery)


@pytest.fixture
def agents():
    return {name: Fallible() for name in "abc"}


def chosen(failover, agents):
    for agent in agents.values():
        agent.deliveries.clear()
    failover.send(DELIVERY)
    [name] = [name for name, agent in agents.items() if agent.deliveries]
    return name


def test_hosts_spread_evenly_and_only_those_of_a_dead_agent_move(agents):
    fleet = [Failover(host, agents) for host in HOSTS]
    before = [chosen(failover, agents) for failover in fleet]
    assert all(250 < count < 350 for count in Counter(before).values())
    agents["a"].error = AgentUnavailable("dead")
    after = [chosen(failover, agents) for failover in fleet]
    moves = Counter((old, new) for old, new in zip(before, after, strict=True) if old != new)
    assert set(moves) == {("a", "b"), ("a", "c")}
    assert min(moves.values()) > 110


def test_a_host_stays_with_what_works_and_returns_much_later(agents, caplog):
    now = [0.0]
    failover = Failover("n1", agents, lambda: now[0])
    home = chosen(failover, agents)
    agents[home].error = AgentUnavailable("overloaded", 503, 1)
    refuge = chosen(failover, agents)
    agents[home].error, agents[home].asked = None, 0
    now[0] += SHUNNED_S - 1
    assert (chosen(failover, agents), agents[home].asked) == (refuge, 0)
    now[0] += 2
    assert chosen(failover, agents) == home != refuge
    assert caplog.messages == [f"delivering to {refuge} instead: overloaded"]


def test_when_all_fail_the_error_names_each_and_any_that_returns_is_used(agents):
    failover = Failover("n1", agents)
    for wait_s, (name, agent) in enumerate(agents.items(), 3):
        agent.error = AgentUnavailable(f"{name} is busy", 503, wait_s)
    with pytest.raises(AgentUnavailable, match="a is busy; and b is busy; and c is busy") as raised:
        failover.send(DELIVERY)
    assert raised.value.retry_after_s == 3
    agents["b"].error = None
    assert chosen(failover, agents) == "b"


def test_a_delivery_that_is_too_large_is_not_offered_around(agents):
    for agent in agents.values():
        agent.error = TooLarge("too large")
    with pytest.raises(TooLarge):
        Failover("n1", agents).send(DELIVERY)
    assert sum(agent.asked for agent in agents.values()) == 1


def test_a_pusher_leaves_a_paused_agent_and_then_a_killed_one(tmp_path):
    agents = [AgentProcess(tmp_path / name) for name in "ab"]
    first, second = sorted(agents, key=lambda agent: stable_share("n1", agent.url))
    second.token = second.env["RACKLOOP_TOKEN"] = first.token
    config = tmp_path / "pusher.toml"
    config.write_text('[pusher]\nhost = "n1"\ninterval = "100ms"\ntimeout = "3s"\n')
    command = [sys.executable, "-m", "rackloop", "push", "--config", config]
    command += ["--to", agents[0].url, "--to", agents[1].url]

    def ticks(agent):
        lines = stored(agent, "rackloop_pusher_ticks_total")
        return {int(line.split("value=")[1].split("u")[0]) for line in lines}

    with first, second, subprocess.Popen(command, env=first.env) as pusher:
        try:
            wait_until(lambda: ticks(first))
            os.kill(first.pid, signal.SIGSTOP)
            wait_until(lambda: ticks(second))
            os.kill(first.pid, signal.SIGCONT)
            latest = max(ticks(second))
            second.kill()
            wait_until(lambda: max(ticks(first)) > latest)
            second.start()
        finally:
            os.kill(first.pid, signal.SIGCONT)
            pusher.terminate()
        assert pusher.wait() == 0
        every = ticks(first) | ticks(second)
        assert every == set(range(1, max(every) + 1))
