"""The agent's side in this process, where a handler or a commit can be upset, on a real broker."""

import asyncio
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import msgspec
import pytest

from rackloop.collectors.sender import Sender
from rackloop.collectors.transport import TooLarge
from rackloop.collectors.wire import topics
from rackloop.collectors.wire.frames import Delivery, Frame, Rejection, Schema, Vector
from rackloop.core.clock import system_clock
from rackloop.core.counters import Counters
from rackloop.core.errors import Unavailable
from rackloop.core.series import series_key
from rackloop.server import mqtt, mqtt_frames, mqtt_stream
from rackloop.server.ingest import Ingest
from rackloop.server.mqtt import Subscriber
from rackloop.storage.config import StoreConfig
from rackloop.storage.store import Store
from tests.agent_process import wait_until
from tests.collectors.stand_ins import delivery_of, spool_of
from tests.services.mosquitto import SHARED_ACCOUNT_ACL, Mosquitto


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path / "broker", ["n1", "nodes"], SHARED_ACCOUNT_ACL) as broker:
        yield broker


def refused(counters, cause):
    return counters.totals().get(series_key("rackloop_refused_total", {"cause": cause}), 0)


def await_connection(subscriber, number=1):
    wait_until(lambda: subscriber.gauges()["rackloop_mqtt_connections_total"] >= number)


def send(broker, host, numbers, **options):
    with closing(broker.transport(host, user="nodes", **options)) as node:
        return node.send(delivery_of(host, numbers))


class Picky(list):
    def take(self, topic, payload):
        if payload == b"3":
            raise RuntimeError("a bug")
        self.append(payload)

    def flush(self):
        return False


def test_messages_arrive_after_a_broker_restart_and_after_a_handler_raises(broker):
    counters, listener = Counters(), Picky()
    subscriber = Subscriber(broker.login("rackloop-agent"), counters)
    subscriber.listen(topics.frames("n1", topics.ANY), listener)

    def publish(*payloads):
        with closing(broker.session("n1")) as session:
            for payload in payloads:
                session.publish(topics.frames("n1", "x"), payload)
        wait_until(lambda: payloads[-1] in listener)

    subscriber.start()
    try:
        await_connection(subscriber)
        publish(b"1")
        broker.kill()
        wait_until(lambda: subscriber.health.startswith("DOWN: the broker"))
        assert subscriber.gauges()["rackloop_mqtt_connected"] == 0
        broker.start()
        await_connection(subscriber, 2)
        publish(b"2", b"3", b"4")
        assert (listener, refused(counters, "internal")) == ([b"1", b"2", b"4"], 1)
        assert subscriber.gauges()["rackloop_mqtt_thread_up"] == 1
    finally:
        subscriber.stop()
    assert subscriber.gauges()["rackloop_mqtt_thread_up"] == 0
    assert "thread" in subscriber.health


def test_a_presence_that_a_late_will_emptied_is_announced_again(broker):
    subscriber, seen = Subscriber(broker.login("rackloop-agent"), Counters()), []
    subscriber.start()
    try:
        await_connection(subscriber)
        with closing(broker.session("rackloop-agent", seen.append)) as session:
            session.subscribe(topics.presence(topics.ANY))
            session.publish(topics.presence(subscriber.name), b"", retain=True)
            assert session.serve_until(lambda: len(seen) == 3)
            subscriber.stop()
            assert session.serve_until(lambda: len(seen) == 4)
    finally:
        subscriber.stop()
    assert [bool(message.payload) for message in seen] == [True, False, True, False]


def test_a_crashed_broker_forgets_a_dead_agents_presence_and_keeps_a_live_ones(broker, monkeypatch):
    def present():
        seen = []
        with closing(broker.session("n1", seen.append)) as session:
            session.subscribe(topics.presence(topics.ANY))
            session.subscribe("the retained messages come before the answer to this")
        return {topics.agent_of(message.topic) for message in seen}

    monkeypatch.setattr(mqtt, "_PRESENCE_S", 2)
    live, dead = (Subscriber(broker.login("rackloop-agent"), Counters()) for _ in range(2))
    with ExitStack() as stack:
        for subscriber in live, dead:
            subscriber.start()
            stack.callback(subscriber.stop)
            await_connection(subscriber)
        broker.save()
        broker.kill()
        dead.stop()
        broker.start()
        await_connection(live, 2)
        renewals = []
        watcher = stack.enter_context(closing(broker.session("n1", renewals.append)))
        watcher.subscribe(topics.presence(live.name))
        assert watcher.serve_until(lambda: len(renewals) >= 3)
        wait_until(lambda: present() == {live.name})


class GatedAgent:
    """A real store behind the broker, whose commits wait until `gate` is set."""

    def __init__(self, broker, folder):
        self.counters, self.gate, self.entered = Counters(), threading.Event(), threading.Event()
        self.fault = None
        self.subscriber = Subscriber(broker.login("rackloop-agent"), self.counters)
        self._folder = folder

    def run(self, scenario):
        with Store.open(StoreConfig(data=self._folder)) as store:
            commit = store.commit

            def gated_commit(*arguments):
                self.entered.set()
                self.gate.wait()
                if self.fault:
                    raise self.fault
                commit(*arguments)

            store.commit = gated_commit
            with closing(Ingest(store, self.counters, system_clock)) as ingest:
                asyncio.run(self._serve(ingest, scenario))

    async def _serve(self, ingest, scenario):
        async with mqtt_frames.taking_frames(self.subscriber, ingest, (), self.counters):
            try:
                await asyncio.to_thread(await_connection, self.subscriber)
                await asyncio.to_thread(scenario)
            finally:
                self.gate.set()

    @property
    def samples(self):
        return self.counters.totals().get(series_key("rackloop_samples_total"), 0)


def test_nothing_is_confirmed_before_its_commit_or_when_that_fails(broker, tmp_path):
    agent = GatedAgent(broker, tmp_path / "data")

    def scenario():
        with pytest.raises(Unavailable, match="no confirmation"):
            send(broker, "a", [1], timeout_s=2)
        assert agent.entered.wait(60)
        agent.fault = Unavailable("the disk is full")
        agent.gate.set()
        with pytest.raises(Unavailable, match="the disk is full"):
            send(broker, "b", [1])
        assert refused(agent.counters, "unavailable") == 2
        agent.fault = None
        assert not send(broker, "c", [1]).refused

    agent.run(scenario)
    assert agent.samples == 1


def test_a_filling_queue_turns_away_backlog_first_and_then_everything(
    broker, tmp_path, monkeypatch
):
    monkeypatch.setattr(mqtt_frames, "BACKLOG_BYTES", 1000)
    monkeypatch.setattr(mqtt_frames, "QUEUE_BYTES", 8000)  # room for two small deliveries
    agent = GatedAgent(broker, tmp_path / "data")

    def scenario():
        with ThreadPoolExecutor() as pool, ExitStack() as stack:
            stack.callback(agent.gate.set)
            waiting = [pool.submit(send, broker, "a", [1])]
            assert agent.entered.wait(60)
            with pytest.raises(Unavailable, match=r"too many deliveries.*backlog is \d+ MiB"):
                send(broker, "b", range(5))
            waiting.append(pool.submit(send, broker, "c", [1]))
            wait_until(lambda: agent.subscriber.gauges()["rackloop_mqtt_messages_total"] == 3)
            with pytest.raises(Unavailable, match=r"too many deliveries.*limit is \d+ MiB"):
                send(broker, "d", [1])
        assert not any(future.result().refused for future in waiting)

    agent.run(scenario)
    assert (agent.samples, refused(agent.counters, "overload")) == (2, 2)


def test_a_burst_that_overfills_the_queue_waits_for_room(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(mqtt_frames, "QUEUE_BYTES", 8000)
    monkeypatch.setattr(mqtt_frames, "_PATIENCE_S", 60)
    agent = GatedAgent(broker, tmp_path / "data")

    def scenario():
        with ThreadPoolExecutor() as pool, ExitStack() as stack:
            stack.callback(agent.gate.set)
            waiting = [pool.submit(send, broker, host, [1]) for host in "abcde"]
            wait_until(lambda: agent.subscriber.gauges()["rackloop_mqtt_messages_total"] >= 3)
        assert not any(future.result().refused for future in waiting)

    agent.run(scenario)
    assert (agent.samples, refused(agent.counters, "overload")) == (5, 0)


def test_a_message_that_is_too_large_to_read_is_refused_as_that(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(mqtt_stream, "LARGEST_BYTES", 1000)
    agent = GatedAgent(broker, tmp_path / "data")
    agent.gate.set()

    def scenario():
        with pytest.raises(TooLarge, match="a message may have"):
            send(broker, "a", range(100))
        assert not send(broker, "a", [1]).refused

    agent.run(scenario)
    assert (agent.samples, refused(agent.counters, "too_large")) == (1, 1)


@pytest.mark.parametrize(("largest_packet", "topic_bytes"), [(2000, 1980), (10**6, 65_535)])
def test_an_answer_that_cannot_be_sent_costs_no_connection(tmp_path, largest_packet, topic_bytes):
    def scenario():
        name = agent.subscriber.name
        host = "h" * (topic_bytes - len(topics.frames("", name)))
        with closing(broker.session("nodes")) as session:
            session.publish(topics.frames(host, name), b"?")
        wait_until(lambda: refused(agent.counters, "bad_request"))
        assert not send(broker, "a", [1]).refused
        assert agent.subscriber.gauges()["rackloop_mqtt_connections_total"] == 1

    settings = {"more_acl": SHARED_ACCOUNT_ACL, "max_packet_size": largest_packet}
    with Mosquitto(tmp_path / "broker", ["nodes"], **settings) as broker:
        agent = GatedAgent(broker, tmp_path / "data")
        agent.gate.set()
        agent.run(scenario)


SHAPES = {
    "keys": lambda count: Delivery("s", [], [Schema([b"ab"] * count, bytes(count))]),
    "schemas": lambda count: Delivery("s", [], [Schema([b"ab"], b"ab")] * count),
    "vectors": lambda count: Delivery("s", [Frame(0, 0, [Vector(b"ab", b"ab")] * count)]),
    "frames": lambda count: Delivery("s", [Frame(999, 999, [Vector(b"ab", b"ab")])] * count),
    "values": lambda count: Delivery("s", [Frame(0, 0, [Vector(b"ab", bytes(100 * count))])]),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_full_queue_takes_no_more_memory_than_its_limit(shape, monkeypatch):
    for limit in "QUEUE_BYTES", "BACKLOG_BYTES":
        monkeypatch.setattr(mqtt_frames, limit, 1 << 20)
    monkeypatch.setattr(mqtt_frames.FrameListener, "flush", lambda _: False)
    answers, topic = [], topics.frames("n1", "a")
    subscriber = SimpleNamespace(name="a", post=lambda topic, answer: answers.append(answer))
    usual, huge = (msgspec.msgpack.encode(shape(count)) for count in (500, 20_000))

    async def fill():
        listener = mqtt_frames.FrameListener(subscriber, None, (), Counters())
        listener.take(topic, huge)
        tracemalloc.start()
        try:
            while len(answers) < 2:
                listener.take(topic, usual)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert 1 << 19 < asyncio.run(fill()) < 1 << 20
    causes = [msgspec.msgpack.decode(each, type=Rejection).cause for each in answers]
    assert causes == ["too_large", "overload"]


def test_a_fleets_backlogs_drain_through_a_small_queue_newest_first(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(mqtt_frames, "BACKLOG_BYTES", 100_000)
    agent, hosts = GatedAgent(broker, tmp_path / "data"), [f"h{number}" for number in range(60)]
    agent.gate.set()
    spools, confirmed = [spool_of(host, range(30)) for host in hosts], {}

    class Recording:
        def __init__(self, node):
            self._node = node

        def send(self, delivery):
            answer = self._node.send(delivery)
            if not answer.missing:
                confirmed.setdefault(answer.spool, []).append((answer.first, answer.last))
            return answer

    def scenario():
        with ExitStack() as stack:
            for host, spool in zip(hosts, spools, strict=True):
                node = stack.enter_context(closing(broker.transport(host, user="nodes")))
                sender = Sender(spool, Recording(node))
                sender.start()
                stack.callback(sender.stop, 60)
            wait_until(lambda: not any(spool.backlog_bytes for spool in spools))

    agent.run(scenario)
    assert list(confirmed.values()) == [[(26, 29), (0, 25)]] * len(hosts)
    assert agent.samples == 30 * len(hosts)
