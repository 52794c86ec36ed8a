"""The pusher's side and the shipped ACL, on a real broker."""

import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec
import pytest

from rackloop.collectors.broker import Broker, BrokerAddress
from rackloop.collectors.failover import Failover
from rackloop.collectors.mqtt_transport import MqttTransport
from rackloop.collectors.sender import Sender
from rackloop.collectors.transport import TooLarge
from rackloop.collectors.wire import topics
from rackloop.collectors.wire.frames import Confirmation
from rackloop.core.errors import BadInput, Unavailable
from tests.agent_process import wait_until
from tests.collectors.stand_ins import delivery_of, spool_of
from tests.services.mosquitto import Mosquitto, password_of


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("broker"), ["n1", "n2"]) as broker:
        yield broker


@pytest.fixture
def announced(broker):
    """A session that is present as the agent `a`, and the deliveries that it gets."""
    received = []
    with closing(broker.session("rackloop-agent", received.append)) as session:
        session.subscribe(topics.frames(topics.ANY, "a"))
        session.publish(topics.presence("a"), b"1", retain=True)
        yield session, received
        session.publish(topics.presence("a"), b"", retain=True)


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("mqtt://broker", ("broker", 1883, False, "")),
        ("mqtts://nodes@broker/", ("broker", 8883, True, "nodes")),
        ("mqtts://[::1]:9", ("::1", 9, True, "")),
    ],
)
def test_addresses(url, address):
    assert BrokerAddress.parse(url) == address


@pytest.mark.parametrize(
    "url",
    [
        *("mqtt://u:hunter2@b", "u:hunter2@b", "mqtt://u:hunter2/x@b", "mqtt://b?password=hunter2"),
        *("mqtt://u:hunter2", "http://b", "b", "mqtt://", "mqtt://b:99999", "mqtt://a..b"),
    ],
)
def test_a_bad_address_is_refused_without_being_quoted(url):
    with pytest.raises(BadInput, match="broker's address") as raised:
        BrokerAddress.parse(url)
    assert "hunter2" not in str(raised.value)


def test_a_password_file_comes_before_the_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("RACKLOOP_MQTT_PASSWORD", "from the variable")
    assert Broker.load("mqtt://b", "n1", None).password == "from the variable"
    for cause in ("cannot read", "must hold a password"):
        with pytest.raises(BadInput, match=cause):
            Broker.load("mqtt://b", "n1", tmp_path / "password")
        (tmp_path / "password").touch()
    (tmp_path / "password").write_text("hunter2\n")
    login = Broker.load("mqtt://b", "n1", tmp_path / "password")
    assert (login.user, login.password) == ("n1", "hunter2")
    assert "hunter2" not in repr(login)


@pytest.mark.parametrize("host", ["a/b", "+", "#"])
def test_a_host_that_cannot_be_a_topic_level_is_refused(broker, host):
    with pytest.raises(BadInput, match="cannot name a host"):
        broker.transport(host)


@pytest.mark.parametrize(
    ("url", "password", "trusted", "cause"),
    [
        ("mqtts://127.0.0.1:{tls}", "wrong", True, "refuses the user 'n1'"),
        ("mqtts://127.0.0.1:{tls}", "", True, "refuses an anonymous client"),
        (
            "mqtts://n2@127.0.0.1:{tls}",
            password_of("n2"),
            True,
            "'n2' publish to rackloop/frames/n1",
        ),
        ("mqtts://127.0.0.1:{tls}", password_of("n1"), False, "not trusted"),
        ("mqtts://localhost:{tls}", password_of("n1"), True, "not valid for 'localhost'"),
        ("mqtt://127.0.0.1:{tls}", password_of("n1"), True, "write mqtts://"),
        ("mqtts://127.0.0.1:{plain}", password_of("n1"), True, "write mqtt://"),
    ],
)
def test_a_mistake_gives_one_clear_line_and_costs_no_frame(
    broker, announced, monkeypatch, caplog, url, password, trusted, cause
):
    monkeypatch.setenv("RACKLOOP_MQTT_PASSWORD", password)
    monkeypatch.setenv("RACKLOOP_CA", str(broker.ca_file) if trusted else "")
    login = Broker.load(url.format(tls=broker.tls_port, plain=broker.port), "n1", None)
    spool = spool_of("n1", [1])
    with closing(MqttTransport(login, "n1", 60)) as transport:
        sender = Sender(spool, transport)
        assert all(sender.attempt() > 0 for _ in range(3))
    [line] = caplog.messages
    assert cause in line
    assert spool.backlog_bytes


@pytest.mark.parametrize(
    "topic",
    [
        topics.frames("n2", "a"),
        topics.presence("a"),
        topics.presence("n1"),
        topics.confirmations("n1", "a"),
        topics.confirmations("n2", "a"),
        topics.rejections("n2", "a"),
    ],
)
def test_a_node_may_publish_nothing_but_its_own_frames(broker, topic):
    with closing(broker.session("n1")) as session, pytest.raises(Unavailable, match="its ACL"):
        session.publish(topic, b"x")


def test_a_node_reads_only_presence_and_its_own_answers(broker, announced):
    (agent, _), seen = announced, []
    with closing(broker.session("n1", seen.append)) as n1, closing(broker.session("n2")) as n2:
        n1.subscribe("#")
        n2.publish(topics.frames("n2", "a"), b"x")
        for host in ("n2", "n1"):
            agent.publish(topics.confirmations(host, "a"), b"x")
        assert n1.serve_until(lambda: len(seen) >= 2)
    assert [each.topic for each in seen] == [topics.presence("a"), topics.confirmations("n1", "a")]


def test_late_repeated_and_garbled_answers_are_passed_over(broker, announced):
    (agent, received), delivery = announced, delivery_of("n1", [1, 2])
    right = Confirmation(delivery.spool, 0, 1, refused="the right one")
    answers = [
        ("a", Confirmation("an earlier spool", 0, 1)),
        ("a", Confirmation(delivery.spool, 0, 0)),
        ("a", Confirmation(delivery.spool, 0, 1, missing=[b"asked for before"])),
        ("a", "garbled"),
        ("another agent", Confirmation(delivery.spool, 0, 1)),
        ("a", right),
    ]
    with closing(broker.transport("n1")) as node, ThreadPoolExecutor() as pool:
        outcome = pool.submit(node.send, delivery)
        assert agent.serve_until(lambda: received)
        for name, answer in answers:
            agent.publish(topics.confirmations("n1", name), msgspec.msgpack.encode(answer))
        assert outcome.result() == right


def test_a_presence_with_nobody_behind_it_costs_no_timeout(broker, announced):
    agent, _ = announced
    agent.publish(topics.presence("a"), b"", retain=True)
    agent.publish(topics.presence("stale"), b"1", retain=True)
    with closing(broker.transport("n1")) as node, pytest.raises(Unavailable, match="has gone"):
        node.send(delivery_of("n1", [1]))
    agent.publish(topics.presence("stale"), b"", retain=True)


def test_a_presence_that_is_not_renewed_lapses_on_an_open_connection(broker, announced):
    agent, _ = announced
    agent.publish(topics.presence("a"), b"1", retain=True, expiry_s=1)

    def is_forgotten():
        with pytest.raises(Unavailable) as raised:
            node.send(delivery_of("n1", [1]))
        return "no agent has announced itself" in str(raised.value)

    with closing(broker.transport("n1", timeout_s=0.3)) as node:
        wait_until(is_forgotten)


def test_a_limit_on_payloads_that_the_broker_does_not_announce_is_learnt(tmp_path):
    with (
        Mosquitto(tmp_path, ["n1"], more_config="message_size_limit 100") as broker,
        closing(broker.session("n1")) as session,
    ):
        with pytest.raises(TooLarge):
            session.publish(topics.frames("n1", "a"), bytes(101))
        assert not session.publish(topics.frames("n1", "a"), bytes(100))


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("max_qos 0", "only QoS 0"), ("retain_available false", "Retain not supported")],
)
def test_a_broker_that_lacks_a_feature_is_named_as_the_cause(tmp_path, setting, cause):
    with (
        Mosquitto(tmp_path, more_config=setting) as broker,
        pytest.raises(Unavailable, match=cause),
        closing(broker.session("rackloop-agent")) as session,
    ):
        session.publish(topics.presence("a"), b"1", retain=True)


def test_failed_attempts_leave_no_garbage_for_a_long_outage_to_pile_up(broker):
    with closing(broker.transport("n1", user="unknown")) as node:
        sender = Sender(spool_of("n1", [1]), Failover("n1", {"broker": node}))
        sender.attempt()
        gc.collect()
        gc.disable()
        try:
            for _ in range(200):
                sender.attempt()
            assert gc.collect() < 200
        finally:
            gc.enable()
