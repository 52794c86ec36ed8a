"""A fleet that ticks, fails and returns all at once."""

import threading
from collections import Counter
from types import SimpleNamespace

import pytest

from rackloop.client.connection import AgentUnavailable
from rackloop.collectors.config import PusherConfig
from rackloop.collectors.destinations import delivery_offset_s
from rackloop.collectors.sender import Sender
from rackloop.collectors.wire.frames import FRESH_FRAMES
from rackloop.core.clock import SECOND
from rackloop.core.config import Duration
from tests.agent_process import wait_until
from tests.collectors.stand_ins import MemoryAgent, numbered, spool_of

HOSTS = [f"n{number:04}" for number in range(2500)]


def offsets(**settings):
    return [delivery_offset_s(PusherConfig(host=host, **settings)) for host in HOSTS]


def test_a_fleet_delivers_in_even_groups_over_a_fifth_of_the_interval():
    groups = Counter(offsets(to="mqtts://broker"))
    assert (min(groups), max(groups), len(groups)) == (0, 1.95, 40)
    assert max(groups.values()) < 1.5 * len(HOSTS) / len(groups)
    assert offsets(to="monitor:8086") == offsets(to="mqtts://broker")


@pytest.mark.parametrize("to", ["http://127.0.0.1:1", "localhost:1", "mqtt://[::1]"])
def test_an_agent_on_this_machine_gets_readings_at_once_unless_a_spread_is_set(to):
    assert set(offsets(to=to)) == {0}
    assert max(offsets(to=to, spread=Duration(8 * SECOND))) == 7.95


def test_a_held_sender_waits_for_its_turn_but_not_past_a_stop():
    agent, spool, other = MemoryAgent(), spool_of("n1", [1]), spool_of("n2", [2])
    held, prompt = Sender(spool, agent), Sender(other, agent)
    held.hold(3600)
    held.start()
    prompt.start()
    wait_until(lambda: not other.backlog_bytes)
    assert agent.numbers == [2]
    for sender in (held, prompt):
        sender.stop(60)
    assert agent.numbers == [2, 1]


def test_a_thousand_senders_do_not_retry_together():
    def down(delivery):
        raise AgentUnavailable("down")

    retries = Counter()
    for host in HOSTS[:1000]:
        sender = Sender(spool_of(host, [1]), SimpleNamespace(send=down))
        retries[int(sum(sender.attempt() for _ in range(8)))] += 1
    assert max(retries.values()) < 100  # in any one second


def test_fresh_frames_pass_backlogs_that_the_agent_has_no_room_for():
    room, attempts = threading.Event(), Counter()

    class Busy(MemoryAgent):
        def send(self, delivery):
            if len(delivery.frames) > FRESH_FRAMES and not room.is_set():
                attempts[delivery.spool] += 1
                raise AgentUnavailable("overloaded")
            return super().send(delivery)

    fleet = [(spool_of(host, range(50)), Busy()) for host in HOSTS[:100]]
    senders = [Sender(spool, agent) for spool, agent in fleet]
    for sender in senders:
        sender.start()
    try:
        wait_until(lambda: len(attempts) == len(fleet))
        for (spool, _), sender in zip(fleet, senders, strict=True):
            spool.append(50 * SECOND, numbered(50))
            sender.wake()
        wait_until(lambda: all(50 in agent.numbers for _, agent in fleet))
        assert all(agent.numbers == [46, 47, 48, 49, 50] for _, agent in fleet)
        room.set()
        wait_until(lambda: not any(spool.backlog_bytes for spool, _ in fleet))
    finally:
        for sender in senders:
            sender.stop(60)
    assert all(sorted(agent.numbers) == list(range(51)) for _, agent in fleet)


@pytest.mark.parametrize(("answer_s", "least_s", "most_s"), [(0.01, 0, 0), (2, 100, 1000)])
def test_slow_answers_space_a_backlog_out(monkeypatch, answer_s, least_s, most_s):
    agent, clock = MemoryAgent(), SimpleNamespace(now=0.0, rested=0.0)

    def send(delivery):
        clock.now += answer_s
        return agent.send(delivery)

    def rest(seconds):
        clock.now += seconds + 1e-6
        clock.rested += seconds

    fake_time = SimpleNamespace(monotonic=lambda: clock.now)
    monkeypatch.setattr("rackloop.collectors.sender.time", fake_time)
    sender = Sender(spool_of("n1", range(1600), sensors=400), SimpleNamespace(send=send))
    monkeypatch.setattr(sender._work, "wait", rest)
    assert sender.attempt() == 0
    assert least_s <= clock.rested <= most_s
    assert len(agent.samples) == 1600 * 400
