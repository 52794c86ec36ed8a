"""What is done to a fleet. A fault is a generator that breaks something and then mends it.

At each stage it yields what it has done, and the agents that must be in full working order.
"""

import contextlib
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from rackloop.collectors.wire import topics
from tests.fleet.fleet import MQTT_HOSTS
from tests.fleet.load import ask
from tests.server.calls import figure, status

_CROWD = 20  # requests of each kind, to each agent, that wait together while there is no quorum


def nothing(fleet):
    yield "started", fleet.agents


def kill_node(number, fleet, for_good=False):
    node = fleet.cassandra.nodes[number]
    node.kill()
    yield f"killed Cassandra node {number + 1}", fleet.agents
    if not for_good:
        node.start()
        yield "started it again", fleet.agents


def pause_node(number, fleet):
    with fleet.cassandra.nodes[number].paused():
        yield f"paused Cassandra node {number + 1}", fleet.agents
    yield "woke it", fleet.agents


def kill_agent(is_keeper, fleet):
    keeper = _keeper(fleet)
    agent = keeper if is_keeper else fleet.others(keeper)[0]
    agent.kill()
    yield f"killed the {'keeper' if is_keeper else 'other agent'}", fleet.others(agent)
    shutil.rmtree(agent.home)
    shutil.rmtree(agent.data_dir, ignore_errors=True)  # it need not have made one
    agent.home.mkdir()
    fleet.start_agent(agent)
    yield "deleted its folders and started it", fleet.agents


def pause_keeper(fleet):
    keeper = _keeper(fleet)
    with _paused(keeper):
        yield "paused the keeper past its lease", fleet.others(keeper)
    yield "woke it", fleet.agents


def kill_broker(fleet):
    """With a full queue, so that it has acknowledged messages that it dropped or now forgets."""
    agent, host = fleet.agents[0], MQTT_HOSTS[0]
    fleet.wait_for(lambda: figure(agent, "rackloop_mqtt_connected"), "the agent to connect")
    topic = topics.frames(host, status(agent)["mqtt"].rpartition(" as ")[2])
    with _paused(agent), contextlib.closing(fleet.broker.session(host)) as session:
        # The socket's buffers take megabytes before the broker's queue is used at all.
        for _ in range(20):
            session.publish(topic, bytes(2 << 20))
        assert "messages are being dropped" in fleet.broker.log
        fleet.broker.kill()
    fleet.broker.start()
    yield "overfilled the broker's queue of five, killed it and started it", fleet.agents


def pause_quorum(fleet):
    with _without_quorum(fleet):
        refusals = _expect_refusals(fleet)
    yield f"paused two nodes ({refusals}) and woke them", fleet.agents


def kill_quorum(fleet):
    nodes = fleet.cassandra.nodes[:2]
    for node in nodes:
        node.kill()
    refusals = _expect_refusals(fleet)
    for node in nodes:
        node.launch()
    fleet.cassandra.wait_until_ready()
    yield f"killed two nodes ({refusals}) and started them", fleet.agents


def stop_keeper_without_quorum(fleet):
    keeper = _keeper(fleet)
    with _without_quorum(fleet):
        began = time.monotonic()
        keeper.stop()
        seconds = time.monotonic() - began
    yield f"stopped the keeper without a quorum (in {seconds:.0f} s)", fleet.others(keeper)
    fleet.start_agent(keeper)
    yield "started it again", fleet.agents


_QUICK = [pause_keeper, partial(kill_agent, True), kill_broker, pause_quorum]
SHORT = [*_QUICK, partial(kill_node, 0, for_good=True)]
FULL = [
    *_QUICK,
    *(partial(kill_node, number) for number in range(3)),
    partial(kill_agent, False),
    partial(pause_node, 0),
    kill_quorum,
    stop_keeper_without_quorum,
]


def run(fleet, faults, report):
    """Calls `report` with what was done, the seconds to recover, and the samples compared."""
    for fault in (nothing, *faults):
        with contextlib.closing(fault(fleet)) as stages:
            for done, agents in stages:
                seconds = fleet.recover(agents)
                fleet.wait_for_a_seal(agents)
                report(done, seconds, fleet.check(agents))
    return fleet.check_for_leaks()


def _keeper(fleet):
    return fleet.wait_for(lambda: fleet.keeper(fleet.agents), "a keeper")


@contextlib.contextmanager
def _paused(agent):
    os.kill(agent.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(agent.pid, signal.SIGCONT)


@contextlib.contextmanager
def _without_quorum(fleet):
    nodes = fleet.cassandra.nodes[1:]
    with nodes[0].paused(), nodes[1].paused():
        for node in nodes:  # on a busy machine, its threads may go on answering for a moment
            os.waitid(os.P_PID, node.pid, os.WSTOPPED | os.WNOWAIT)
        yield


def _expect_refusals(fleet):
    """Writes to known and to new series, queries and exports, all at once."""
    requests = [
        (agent, *request)
        for agent in fleet.agents
        for number in range(_CROWD)
        for request in [
            ("/write", "probe v=1"),
            ("/write", f"new,id={time.time_ns()}-{number} v=1"),
            ("/api/v1/query?query=count(probe_v)",),
            ("/api/rackloop/export?match[]=number",),
        ]
    ]
    began = time.monotonic()
    with ThreadPoolExecutor(len(requests)) as pool:
        answers = list(pool.map(lambda request: ask(*request), requests))
    assert [answer and answer.status for answer in answers] == [503] * len(requests)
    return f"{len(requests)} requests got 503 within {time.monotonic() - began:.0f} s"
