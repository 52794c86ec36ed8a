"""Pushers' frames and other tools' messages through mosquitto into an agent, in many shapes.

    python -m benchmarks.mqtt_senders [--only dcdb]

The senders are simulated by packets that are encoded beforehand and written to one socket. The
time runs from the first byte until the agent has committed the last sample. A first tick, which is
timed apart, registers the series, except those that a load calls new.
"""

import argparse
import functools
import gzip
import json
import re
import struct
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np
import psutil

from benchmarks.servers import SECOND, Rackloop
from rackloop.collectors.wire import topics
from rackloop.collectors.wire.frames import Delivery, Frame, Schema, Vector
from rackloop.core.series import series_key
from tests.services.mosquitto import Mosquitto, password_of
from tests.services.mqtt_publisher import Publisher, packets_of

HOSTS, SENSORS = 100, 100
CONFIG = """
[agent]
mqtt = "{url}"
mqtt_password_file = "password"

[[subscription]]
topic = "/hpc/#"
format = "dcdb"
templates = ["/{{cluster}}/{{rack}}/{{host}}/cpu{{cpu}}/{{name...}}"]

[[subscription]]
topic = "org/#"
format = "examon"

[[subscription]]
topic = "lines/#"
format = "line"
"""
READY = "rackloop_subscription_up", "rackloop_mqtt_connected"
START_S = int(time.time()) - 86_400
NOISE = np.random.default_rng(0).integers(30_000, 90_000, 1 << 16).tolist()


def sensors(tick):
    for host in range(HOSTS):
        for sensor in range(SENSORS):
            value = NOISE[(tick * 7919 + host * SENSORS + sensor) % len(NOISE)]
            yield f"n{host:03}", sensor % 10, f"sensor{sensor // 10}", value


def dcdb(tick, readings=1):
    times = (START_S + tick * readings + np.arange(readings)) * SECOND
    steps = np.array(NOISE[:readings]) % 100
    for host, cpu, name, value in sensors(tick):
        payload = struct.pack("<qQ", value, times[0])
        if readings > 1:
            payload = np.stack([value + steps, times], axis=1).astype("<i8").tobytes()
        yield f"/hpc/r{host[:3]}/{host}/cpu{cpu}/{name}", payload


def examon(tick):
    for host, cpu, name, value in sensors(tick):
        topic = f"org/lab/cluster/hpc/node/{host}/plugin/pmu_pub/chnl/data/core/{cpu}/{name}"
        yield topic, f"{value / 1000 if cpu % 2 else value};{START_S + tick}.{host[1:]}".encode()


def examon_json(tick, size=1, pack=bytes):
    tags = {"org": "lab", "cluster": "hpc", "plugin": "pmu_pub", "chnl": "data"}
    entries = [
        {
            "name": name,
            "value": value / 1000,
            "timestamp": (START_S + tick) * 1000,
            "tags": {**tags, "node": host, "core": str(cpu)},
        }
        for host, cpu, name, value in sensors(tick)
    ]
    for first in range(0, len(entries), size):
        some = entries[first] if size == 1 else entries[first : first + size]
        yield "org/lab/json", pack(json.dumps(some).encode())


def line(tick, size=1):
    stamp = (START_S + tick) * SECOND
    lines = [
        (host, f"{name},host={host},cpu={cpu} value={value / 1000} {stamp}\n")
        for host, cpu, name, value in sensors(tick)
    ]
    for first in range(0, len(lines), size):
        some = lines[first : first + size]
        yield f"lines/{some[0][0]}", "".join(text for _, text in some).encode()


def line_with(tick, tags="", value=None, size=1000):
    """Lines of a thousand a message, with more tags or another value."""
    for topic, payload in line(tick, size):
        payload = payload.replace(b" value=", f"{tags} value=".encode())
        yield topic, re.sub(rb"value=(\S+)", value, payload) if value else payload


def dcdb_new(tick):
    return ((f"{topic}_{tick}", payload) for topic, payload in dcdb(tick))


def dcdb_huge(tick, readings=1_000_000):
    times = START_S * SECOND + (tick * readings + np.arange(readings)) * 1000
    yield "/hpc/r0/n0/cpu0/fast", np.stack([np.resize(NOISE, readings), times], axis=1).tobytes()


@functools.lru_cache(10_000)
def schema_of(host, size, job, note):
    """Its first series belongs to a job."""
    keys = [series_key("job_power", {"host": host, "job_id": str(job)})]
    keys += [
        series_key(f"sensor{n % 10}", {"host": host, "cpu": str(n // 10), "note": note})
        for n in range(1, size)
    ]
    schema = Schema(keys, bytes(size))
    return schema, schema.digest()


def frames(tick, hosts, size, count=1, churn=False, note=""):
    """A delivery of `count` frames from each pusher."""
    for host in map("n{}".format, range(hosts)):
        schema, digest = schema_of(host, size, tick * churn, note)
        vectors = [Vector(digest, (np.resize(NOISE[tick : tick + size], size) / 100).tobytes())]
        own = [
            Frame(number, START_S * SECOND + number * SECOND // 10, vectors)
            for number in range(tick * count, (tick + 1) * count)
        ]
        delivery = Delivery("spool", own, [schema] if churn or not tick else [])
        yield topics.frames(host, "AGENT"), msgspec.msgpack.encode(delivery)


def scrambled(tick):
    """Neither rising nor falling."""
    return tick * 7919 % 10_007


# Name, QoS, samples in a tick, ticks, and the messages of a tick.
ONE = HOSTS * SENSORS
LONG = "x" * 3000
LOADS = [
    ("DCDB, 1 reading", 0, ONE, 20, dcdb),
    ("DCDB, 1 reading", 1, ONE, 20, dcdb),
    ("DCDB, 100 readings", 1, 100 * ONE, 5, lambda tick: dcdb(tick, 100)),
    ("ExaMon, 1 value", 0, ONE, 20, examon),
    ("ExaMon, 1 value", 1, ONE, 20, examon),
    ("ExaMon JSON, 1 value", 1, ONE, 20, examon_json),
    (
        "ExaMon bulk, 1,000 values, gzip",
        1,
        ONE,
        40,
        lambda tick: examon_json(tick, 1000, gzip.compress),
    ),
    ("Line protocol, 1 line", 0, ONE, 20, line),
    ("Line protocol, 1 line", 1, ONE, 20, line),
    ("Line protocol, 1,000 lines", 1, ONE, 100, lambda tick: line(tick, 1000)),
    ("Lines out of order", 1, ONE, 100, lambda tick: line(scrambled(tick), 1000)),
    ("Lines with labels of 3 kB", 1, ONE, 5, lambda tick: line_with(tick, f",note={LONG}")),
    ("Lines of strings", 1, ONE, 40, lambda tick: line_with(tick, value=rb'value="\1"')),
    ("Lines, all series new", 1, ONE, 30, lambda tick: line_with(tick, f",job_id={tick}")),
    ("DCDB, all series new", 1, ONE, 20, dcdb_new),
    ("DCDB, 1,000,000 readings", 1, 1_000_000, 10, dcdb_huge),
    ("Frames, 1 value", 1, ONE, 3, lambda tick: frames(tick, ONE, 1)),
    ("Frames, 1,000 values", 1, 10 * ONE, 50, lambda tick: frames(tick, 100, 1000)),
    ("Frames, a new schema each", 1, 10 * ONE, 8, lambda tick: frames(tick, 100, 1000, churn=True)),
    ("Frames out of order", 1, 10 * ONE, 50, lambda tick: frames(scrambled(tick), 100, 1000)),
    ("Frames with labels of 3 kB", 1, ONE, 500, lambda tick: frames(tick, 10, 1000, note=LONG)),
    ("Frames, 300,000 values", 1, 300_000, 20, lambda tick: frames(tick, 1, 300_000)),
    ("Frames, a backlog of 10,000 of 1", 1, ONE, 15, lambda tick: frames(tick, 1, 1, ONE)),
]


def figures(agent):
    return dict(re.findall(r"(?m)^(\S+) (\S+)$", agent.get("/metrics").decode()))


def cpu_s(pid):
    return sum(psutil.Process(pid).cpu_times()[:2])


def deliver(agent, broker, packets, samples):
    """Seconds, and the CPU seconds of the agent and of the broker."""
    goal = float(figures(agent)["rackloop_samples_total"]) + samples
    pids = agent.process.pid, broker.pid
    before = np.array([time.perf_counter(), *map(cpu_s, pids)])
    with Publisher(broker.port) as publisher:
        publisher.send(packets)
    # The agent's own series count as samples too, but are too few to end this early by a turn.
    while float((now := figures(agent))["rackloop_samples_total"]) < goal:
        if any(name.startswith("rackloop_refused") for name in now):
            sys.exit((agent.folder / "log").read_text())
        if time.perf_counter() - before[0] > 60:
            sys.exit(f"samples are missing:\n{broker.log}")
        time.sleep(0.02)
    return np.array([time.perf_counter(), *map(cpu_s, pids)]) - before


def measure(folder, name, qos, samples, ticks, messages_of):
    messages = [each for tick in range(1, ticks + 1) for each in messages_of(tick)]
    total = samples * ticks
    with Mosquitto(folder, anonymous_acl="topic write #", allow_anonymous="true") as broker:
        (folder / "password").write_text(password_of("rackloop-agent"))
        (folder / "agent.toml").write_text(CONFIG.format(url=broker.url))
        with Rackloop(folder, "--config", folder / "agent.toml") as agent:
            while any(float(figures(agent).get(gauge, 0)) != 1 for gauge in READY):
                time.sleep(0.02)
            address = json.loads(agent.get("/api/rackloop/status"))["mqtt"].split()[-1]
            # A backlog is refused while much is waiting, so a pusher sends one delivery at a time.
            bursts = [[each] for each in messages] if "backlog" in name else [messages]
            first, *packets = (
                packets_of(((topic.replace("AGENT", address), body) for topic, body in some), qos)
                for some in (messages_of(0), *bursts)
            )
            first_s, _, _ = deliver(agent, broker, first, samples)
            seconds, agent_s, broker_s = sum(
                deliver(agent, broker, each, total // len(packets)) for each in packets
            )
    count = len(messages)
    print(
        f"| {name} | {qos} | {count / seconds:,.0f} | {total / seconds:,.0f} "
        f"| {agent_s / count * 1e6:,.1f} | {agent_s / total * 1e9:,.0f} "
        f"| {broker_s / count * 1e6:,.1f} | {first_s:.2f} | {agent.peak_bytes / 1e6:.0f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for the names of the loads to run")
    only = parser.parse_args().only
    print(
        "| messages | QoS | messages/s | samples/s | agent CPU, µs a message | ns a sample "
        "| broker CPU, µs a message | first tick, s | agent peak MB |"
    )
    print("|---|" + "--:|" * 8)
    for load in LOADS:
        if re.search(only, load[0], re.IGNORECASE):
            with tempfile.TemporaryDirectory() as folder:
                measure(Path(folder), *load)


if __name__ == "__main__":
    main()
