"""Pushers and agents on a real broker."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec
import pytest

from rackloop.collectors.failover import stable_share
from rackloop.collectors.sender import Sender
from rackloop.collectors.transport import TooLarge
from rackloop.collectors.wire import topics
from rackloop.collectors.wire.frames import Delivery, Frame, Rejection, Vector
from rackloop.core.errors import Unavailable
from rackloop.server.mqtt_frames import LARGEST_BYTES
from tests.agent_process import AgentProcess, wait_until
from tests.collectors.stand_ins import delivery_of, spool_of
from tests.server.calls import figure, rackloop, refused, status, stored
from tests.services.mosquitto import SHARED_ACCOUNT_ACL, Mosquitto, password_of

FLEET = [f"f{number}" for number in range(20)]
USERS = ["n1", "n2", "n3", "n4", "relay", "nodes", *FLEET]


def agent_on(broker, folder, password=None):
    config = f'mqtt = "{broker.tls_url}"\nmqtt_password_file = "password"\nmqtt_relays = ["relay"]'
    agent = AgentProcess(folder, f"[agent]\n{config}\n")
    (agent.home / "password").write_text(f"{password or password_of('rackloop-agent')}\n")
    agent.env["RACKLOOP_CA"] = str(broker.ca_file)
    return agent


def announced_name(agent):
    wait_until(lambda: figure(agent, "rackloop_mqtt_connected"), "the agent to connect")
    return status(agent)["mqtt"].rpartition(" as ")[2]


def numbers(agent, host):
    lines = stored(agent, f'number{{host="{host}"}}')
    return sorted(int(line.split("value=")[1].split("u")[0]) for line in lines)


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("broker"), USERS, SHARED_ACCOUNT_ACL) as broker:
        yield broker


@pytest.fixture(scope="module")
def agent(broker, tmp_path_factory):
    with agent_on(broker, tmp_path_factory.mktemp("agent") / "data") as agent:
        agent.name = announced_name(agent)
        yield agent
    assert "Traceback" not in agent.log
    assert password_of("rackloop-agent") not in agent.log


def test_the_push_command_delivers_every_tick_over_tls_in_little_memory(broker, agent, tmp_path):
    command = [sys.executable, "-m", "rackloop", "push", "--to", broker.tls_url, "--host", "n1"]
    command += ["--interval", "100ms", "--spool", tmp_path]
    env = agent.env | {"RACKLOOP_MQTT_PASSWORD": password_of("n1")}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as pusher:
        try:
            wait_until(lambda: len(stored(agent, "rackloop_pusher_ticks_total")) >= 5)
            memory = Path(f"/proc/{pusher.pid}/status").read_text()
        finally:
            pusher.terminate()
        log = pusher.communicate()[1]
    ticks = {line.split()[1] for line in stored(agent, "rackloop_pusher_ticks_total")}
    assert ticks == {f"value={count}u" for count in range(1, len(ticks) + 1)}
    assert (pusher.returncode, list(tmp_path.iterdir())) == (0, [])
    assert int(memory.split("VmHWM:")[1].split()[0]) * 1024 < 35e6
    assert password_of("n1") not in log


def test_only_a_relay_reports_for_other_hosts(broker, agent):
    before = refused(agent, "other_host")
    with closing(broker.transport("n2")) as node, closing(broker.transport("relay")) as relay:
        assert 'host="victim"' in node.send(delivery_of("victim", [1])).refused
        assert not relay.send(delivery_of("victim", [2])).refused
    assert (numbers(agent, "victim"), refused(agent, "other_host")) == ([2], before + 1)


def test_a_repeated_delivery_is_stored_once(broker, agent):
    with closing(broker.transport("n3")) as node:
        for delivery in [delivery_of("n3", [3, 4]), delivery_of("n3", [1, 2])] * 2:
            assert node.send(delivery).is_for(delivery)
    assert numbers(agent, "n3") == [1, 2, 3, 4]


def encoded(host):
    return msgspec.msgpack.encode(delivery_of(host, [9]))


def with_too_few_values():
    [schema] = delivery_of("n4", [9]).schemas
    frame = Frame(0, 9, [Vector(schema.digest(), b"123")])
    return msgspec.msgpack.encode(Delivery("spool", [frame], [schema]))


@pytest.mark.parametrize(
    ("host", "payload", "cause"),
    [
        pytest.param("n4", b"", "bad_request", id="empty"),
        pytest.param("n4", b"cpu value=1", "bad_request", id="text"),
        pytest.param("n4", encoded("n4")[:-3], "bad_request", id="cut short"),
        pytest.param("n4", b"\x93\xa1\xff\x90\x90", "bad_request", id="not UTF-8"),
        pytest.param("n4", b"\x94\xa0\x90\x90" + b"\x91" * 99999, "bad_request", id="nested"),
        pytest.param("n4", with_too_few_values(), "bad_request", id="too few values"),
        pytest.param("", encoded("n4"), "bad_request", id="no host"),
        pytest.param("n4", bytes(LARGEST_BYTES + 1), "too_large", id="oversized"),
    ],
)
def test_a_bad_message_is_counted_and_answered_and_harms_nothing(
    broker, agent, host, payload, cause
):
    before, answers = refused(agent, cause), []
    with closing(broker.session("nodes", answers.append)) as session:
        session.subscribe(topics.rejections(topics.ANY, topics.ANY))
        session.publish(topics.frames(host, agent.name), payload)
        assert session.serve_until(lambda: answers)
    assert msgspec.msgpack.decode(answers[0].payload, type=Rejection).cause == cause
    assert refused(agent, cause) == before + 1
    with closing(broker.transport("n4")) as node:
        node.send(delivery_of("n4", [1]))
    assert numbers(agent, "n4") == [1]


@pytest.mark.parametrize(
    ("size", "limit"), [(LARGEST_BYTES, "the agent"), (18 << 20, "the broker")]
)
def test_a_pusher_learns_that_a_delivery_is_too_large(broker, agent, size, limit):
    delivery = Delivery("spool", [Frame(0, 0, [Vector(b"", bytes(size))])])
    with closing(broker.transport("n4")) as node, pytest.raises(TooLarge, match=limit):
        node.send(delivery)


def test_a_wrong_password_is_one_log_line_and_shows_in_status(broker, tmp_path):
    with agent_on(broker, tmp_path / "data", password="hunter2") as agent:
        wait_until(lambda: "refuses the user 'rackloop-agent'" in status(agent)["mqtt"])
        assert figure(agent, "rackloop_mqtt_connected") == 0
        assert figure(agent, "rackloop_mqtt_thread_up") == 1
        report = rackloop("check", agent.home / "rackloop.toml", env=agent.env).stdout
    assert f"logs in to {broker.tls_url} as rackloop-agent" in report
    assert agent.log.count("check the password") == 1
    assert "hunter2" not in agent.log + report


def test_pushers_spread_over_agents_and_leave_a_paused_or_killed_one(tmp_path):
    with ExitStack() as stack:
        broker = stack.enter_context(Mosquitto(tmp_path / "broker", FLEET))
        first, second = (stack.enter_context(agent_on(broker, tmp_path / name)) for name in "ab")
        names = {announced_name(agent): agent for agent in (first, second)}
        nodes = {host: stack.enter_context(closing(broker.transport(host, 4))) for host in FLEET}

        def send_all(number):
            with ThreadPoolExecutor(len(FLEET)) as pool:
                list(pool.map(lambda host: nodes[host].send(delivery_of(host, [number])), FLEET))

        send_all(1)
        for host in FLEET:
            home, other = sorted(names, key=lambda name: stable_share(host, name))
            assert (numbers(names[home], host), numbers(names[other], host)) == ([1], [])
        os.kill(first.pid, signal.SIGSTOP)
        try:
            send_all(2)
        finally:
            os.kill(first.pid, signal.SIGCONT)
        assert all(2 in numbers(second, host) for host in FLEET)
        second.kill()
        send_all(3)
        assert all(3 in numbers(first, host) for host in FLEET)
        first.stop()
        with pytest.raises(Unavailable, match=r"no agent has announced itself|has gone"):
            send_all(4)


def test_a_five_message_queue_and_a_killed_broker_lose_nothing(tmp_path, caplog):
    """The broker acknowledges what it then drops, and later forgets the rest."""
    with ExitStack() as stack:
        broker = stack.enter_context(Mosquitto(tmp_path / "broker", FLEET, max_queued_messages=5))
        agent = stack.enter_context(agent_on(broker, tmp_path / "data"))
        name = announced_name(agent)
        spools = [spool_of(host, range(20)) for host in FLEET]
        nodes = [stack.enter_context(closing(broker.transport(host, 1))) for host in FLEET]
        senders = [Sender(spool, node) for spool, node in zip(spools, nodes, strict=True)]
        backlogs = [spool.backlog_bytes for spool in spools]
        os.kill(agent.pid, signal.SIGSTOP)
        try:
            # The socket's buffers take megabytes before the broker's queue is used at all.
            with closing(broker.session(FLEET[0])) as session:
                for _ in range(20):
                    assert session.publish(topics.frames(FLEET[0], name), bytes(2 << 20))
            assert "messages are being dropped" in broker.log
            for sender in senders:
                sender.start()
                stack.callback(sender.stop, 60)
            wait_until(lambda: all(sender.failures for sender in senders))
            assert [spool.backlog_bytes for spool in spools] == backlogs
            assert "no confirmation from the agent" in caplog.text
            broker.kill()
            broker.start()
        finally:
            os.kill(agent.pid, signal.SIGCONT)
        wait_until(lambda: not any(spool.backlog_bytes for spool in spools))
        assert all(numbers(agent, host) == list(range(20)) for host in FLEET)
        assert figure(agent, "rackloop_mqtt_connections_total") == 2
