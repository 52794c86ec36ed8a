"""Other tools' senders, simulated, through a real broker into a real agent."""

import asyncio
import threading
from contextlib import ExitStack, closing

import pytest

from rackloop.collectors.wire import topics
from rackloop.core.clock import system_clock
from rackloop.core.counters import Counters
from rackloop.core.errors import Unavailable
from rackloop.core.series import series_key
from rackloop.server import mqtt_stream
from rackloop.server.ingest import Ingest
from rackloop.server.mqtt_stream import LARGEST_BYTES, Stream, Turn
from rackloop.server.subscription_config import SubscriptionConfig
from rackloop.server.subscriptions import subscribing
from rackloop.storage.config import StoreConfig
from rackloop.storage.store import Store
from tests.agent_process import AgentProcess, wait_until
from tests.collectors.stand_ins import delivery_of
from tests.server.calls import figure, query, rackloop, refused, status, stored
from tests.server.other_senders import T, job, metadata, readings
from tests.services.mosquitto import Mosquitto, password_of
from tests.services.mqtt_publisher import packet, publish, string

DCDB = """
[[subscription]]
topic = "/c/#"
format = "dcdb"
templates = ["/c/{host}/{name...}"]
"""
OTHERS = """
[[subscription]]
topic = "org/#"
format = "examon"

[[subscription]]
topic = "#"
format = "line"
templates = ["#"]
"""


def open_broker(folder, **settings):
    acl = "topic write #"
    return Mosquitto(
        folder / "broker", ["n1"], anonymous_acl=acl, allow_anonymous="true", **settings
    )


@pytest.fixture
def broker(tmp_path):
    with open_broker(tmp_path) as broker:
        yield broker


def agent_on(broker, folder, config=DCDB):
    agent = AgentProcess(folder, f'[agent]\nmqtt = "{broker.tls_url}"\n{config}')
    agent.env["RACKLOOP_CA"] = str(broker.ca_file)
    agent.env["RACKLOOP_MQTT_PASSWORD"] = password_of("rackloop-agent")
    return agent


def await_subscription(agent):
    wait_until(lambda: figure(agent, "rackloop_subscription_up"), "the agent to subscribe")


def numbered(first, last):
    return [readings("/c/n1/n", 10 * each, start_ns=T + each) for each in range(first, last)]


def await_numbers(agent, count):
    expected = sorted(f"n,host=n1,scale=0.1 value={each} {T + each}" for each in range(count))
    wait_until(lambda: len(stored(agent, "n")) >= count, "all readings", 60)
    assert stored(agent, "n") == expected


def test_all_formats_arrive_beside_frames_and_refusals_are_logged_once(broker, tmp_path):
    publish(broker, [("old", f"old value=1 {T}\nolder value=1".encode())], retain=True)
    with agent_on(broker, tmp_path / "data", DCDB + OTHERS) as agent:
        await_subscription(agent)
        wait_until(lambda: figure(agent, "rackloop_mqtt_connected"))
        with closing(broker.transport("n1")) as node:
            node.send(delivery_of("n1", [1]))
        publish(broker, [("/c/n1/x", b"123"), ("/c/n1/y", b"1234"), ("old", b"")], qos=0)
        publish(broker, [("big", bytes(LARGEST_BYTES + 1)), ("/c/n1/bare", bytes(8))])
        publish(broker, [metadata("/c/n1/temp", scale="0.001"), readings("/c/n1/temp", 45123)])
        publish(broker, [job("7", 0, ["/c/n1"]), ("org/o/node/n2/temp", b"61;1700000000.000")])
        publish(broker, [("lines", f"temp,host=n3 value=50 {T}".encode())])
        wait_until(lambda: len(stored(agent, "temp")) == 3)

        found = query(agent, "temp", time=T // 10**9)
        values = {each["metric"]["host"]: each["value"][1] for each in found}
        assert values == {"n1": "45.123", "n2": "61", "n3": "50"}
        assert [len(stored(agent, name)) for name in ("old", "bare", "number")] == [1, 1, 1]
        assert r"\"hosts\":[\"n1\"]" in rackloop("export", "dcdb_job", env=agent.env).stdout
        assert status(agent)["refused"] == {"bad_length": 2, "too_large": 1, "retained": 1}
    assert agent.log.count("refused as bad_length") == 1
    assert "b'123' on '/c/n1/x'" in agent.log
    assert "Traceback" not in agent.log


def test_nothing_is_lost_over_a_kill_and_the_session_follows_the_config(broker, tmp_path):
    with agent_on(broker, tmp_path / "data", DCDB + OTHERS) as agent:
        await_subscription(agent)
        publish(broker, [metadata("/c/n1/n", scale="0.1"), *numbered(0, 100)])
        await_numbers(agent, 100)
        publish(broker, numbered(100, 10_000))
        agent.kill()
        publish(broker, numbered(10_000, 20_000))
        agent.config_text = agent.config_text.removesuffix(OTHERS)
        agent.start()
        await_numbers(agent, 20_000)
        await_subscription(agent)
        assert figure(agent, "rackloop_subscription_sessions_lost_total") == 0
        with closing(broker.session("n1")) as session:
            assert not session.publish(topics.frames("n1", "nobody"), b"x")  # `#` was given up

        broker.kill()
        wait_until(lambda: not figure(agent, "rackloop_subscription_up"))
        broker.start()
        await_subscription(agent)
        publish(broker, numbered(20_000, 20_001))
        await_numbers(agent, 20_001)
        assert figure(agent, "rackloop_subscription_sessions_lost_total") == 1
        assert "has forgotten the subscriptions" in agent.log
        assert refused(agent, "internal") == 0


def test_a_standby_on_cassandra_takes_over_the_session_and_the_metadata(
    broker, tmp_path, cassandra_url
):
    config = f'[store]\nurl = "{cassandra_url}"\nlease = "2s"\n{DCDB}'
    with ExitStack() as running:
        agents = [running.enter_context(agent_on(broker, tmp_path / name, config)) for name in "ab"]
        up = "rackloop_subscription_up"
        leader = wait_until(lambda: next((each for each in agents if figure(each, up)), None))
        (standby,) = set(agents) - {leader}
        publish(broker, [metadata("/c/n1/n", scale="0.1"), *numbered(0, 100)])
        await_numbers(standby, 100)
        publish(broker, numbered(100, 2000))
        leader.kill()
        publish(broker, numbered(2000, 3000))
        await_numbers(standby, 3000)
        assert figure(standby, "rackloop_subscription_leader") == 1
        assert figure(standby, "rackloop_subscription_sessions_lost_total") == 0


class Inside:
    """The subscriptions in this process, where commits can be made to fail."""

    def __init__(self, broker, store):
        self.broker, self.store, self.counters = broker, store, Counters()
        self.failing, self.failed = False, threading.Event()
        commit = store.commit

        def unreliable(*arguments):
            if self.failing:
                self.failed.set()
                raise Unavailable("the disk is full")
            commit(*arguments)

        store.commit = unreliable

    def figure(self, name, **labels):
        return self.counters.totals().get(series_key(f"rackloop_{name}", labels), 0)

    def run(self, steps):
        async def main():
            configs = [SubscriptionConfig("/c/#", "dcdb")]
            login = self.broker.login("rackloop-agent")
            async with subscribing(configs, login, self.store, ingest, self.counters, system_clock):
                await asyncio.to_thread(steps)

        with closing(Ingest(self.store, self.counters, system_clock)) as ingest:
            asyncio.run(main())

    def await_subscription(self):
        wait_until(lambda: self.figure("subscription_up"))


def test_a_store_outage_leaves_the_messages_with_the_broker(broker, tmp_path, caplog):
    def outage():
        inside.await_subscription()
        inside.failing = True
        publish(broker, numbered(0, 1))
        wait_until(lambda: inside.failed.is_set() and not inside.figure("subscription_up"))
        publish(broker, numbered(1, 5000))
        assert inside.figure("subscription_messages_total", format="dcdb") == 1

    def recovery():
        inside.failed.clear()
        wait_until(inside.failed.is_set)
        inside.failing = False
        wait_until(lambda: inside.figure("samples_total") == before + 5000)

    with Store.open(StoreConfig(data=tmp_path / "data")) as store:
        inside = Inside(broker, store)
        inside.run(outage)
        assert caplog.text.count("the disk is full") == 1
        before = inside.figure("samples_total")
        inside.run(recovery)


def test_messages_that_the_broker_drops_are_reported(tmp_path, caplog):
    with (
        open_broker(tmp_path, max_queued_messages=5, more_config="sys_interval 1") as broker,
        Store.open(StoreConfig(data=tmp_path / "data")) as store,
    ):
        inside = Inside(broker, store)
        inside.run(inside.await_subscription)
        publish(broker, numbered(0, 20))
        inside.run(lambda: wait_until(lambda: inside.figure("subscription_broker_dropped_total")))
    assert inside.figure("subscription_messages_total", format="dcdb") <= 5
    assert "the broker has dropped messages" in caplog.text


def test_what_was_sent_at_qos_0_and_read_but_not_committed_comes_again(broker):
    login = broker.login("rackloop-agent")
    with closing(Stream(login, "reader")) as stream:
        stream.follow(["org/#"], [])
        wait_until(lambda: stream.read(0.1) and not stream.unanswered)
        publish(broker, [("org/a", b"1")], qos=0)
        wait_until(lambda: stream.read(0.1).messages)
    with closing(Stream(login, "reader")) as stream:
        assert wait_until(lambda: stream.read(0.1).messages) == [(b"org/a", b"1")]


def test_messages_that_come_with_the_brokers_farewell_are_kept(broker):
    with closing(Stream(broker.login("rackloop-agent"), "cut")) as stream:
        turn = Turn()
        stream._cut(packet(0x30, string("a") + b"\0last") + packet(0xE0, b"\x8e"), turn)
        assert turn.messages == [(b"a", b"last")]
        with pytest.raises(Unavailable, match="gave the session to another agent"):
            stream.read(0)


def test_packets_are_found_wherever_the_reads_end(broker, monkeypatch):
    monkeypatch.setattr(mqtt_stream, "LARGEST_BYTES", 300)
    monkeypatch.setattr(mqtt_stream, "_HEAD_BYTES", 20)
    properties = packet(0, b"\x03" + string("t" * 150))[1:]
    data = b"".join(
        [
            packet(0x32, string("a") + b"\0\1" + b"\0" + b"one"),
            b"\xd0\x00",
            packet(0x32, string("big") + b"\0\2" + b"\0" + b"\x32" * 400),
            packet(0x31, string("b") + properties + b"two"),
            packet(0x30, string("c") + b"\0"),
        ]
    )
    expected = Turn([(b"a", b"one"), (b"c", b"")], [(b"b", b"two")], [b"big"], [b"\0\1", b"\0\2"])
    with closing(Stream(broker.login("rackloop-agent"), "cut")) as stream:
        for size in range(1, len(data) + 1):
            turn = Turn()
            for start in range(0, len(data), size):
                stream._cut(data[start : start + size], turn)
            assert turn == expected, size
