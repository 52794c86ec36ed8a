"""Thousands of simulated pushers in one event loop. They speak the real protocols."""

import asyncio
import re

import msgspec
import numpy as np
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5

from benchmarks.loads import PARTS, UNITS, Sensors, field_kinds
from rackloop.collectors.wire import topics
from rackloop.collectors.wire.frames import Confirmation, Delivery, Frame, Schema, Vector
from rackloop.core.series import FLOAT, INT, series_key
from tests.services.mosquitto import password_of

SENSORS = [
    (f"{part}_{kind}{number}", str(unit), INT if kind in ("counter", "constant") else FLOAT)
    for part in PARTS
    for unit in range(UNITS)
    for number, kind in enumerate(field_kinds(part))
]


def host_name(node):
    return f"n{node:05d}"


def schema_of(node):
    place = {"host": host_name(node), "rack": f"r{node // 40}"}
    keys = [series_key(name, {**place, "unit": unit}) for name, unit, _ in SENSORS]
    return Schema(keys, bytes(kind for *_, kind in SENSORS))


class OverHttp:
    """A kept-alive connection for each pusher."""

    def __init__(self, agent):
        self.agent, self.connections = agent, {}
        headers = "".join(f"{name}: {value}\r\n" for name, value in agent.headers().items())
        self.start = f"POST /api/rackloop/frames HTTP/1.1\r\nHost: agent\r\n{headers}".encode()

    async def deliver(self, node, body):
        """The confirmation's bytes, or None for a rejection."""
        if node not in self.connections:
            self.connections[node] = await asyncio.open_connection("127.0.0.1", self.agent.port)
        reader, writer = self.connections[node]
        writer.write(self.start + b"Content-Length: %d\r\n\r\n" % len(body) + body)
        head = await reader.readuntil(b"\r\n\r\n")
        answer = await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))
        if not head.startswith((b"HTTP/1.1 200", b"HTTP/1.1 503")):
            raise RuntimeError(answer)
        return answer if head.startswith(b"HTTP/1.1 200") else None

    def close(self):
        for _, writer in self.connections.values():
            writer.close()


class OverMqtt:
    """One connection for all pushers; the agent sees only their topics."""

    def __init__(self, broker):
        loop = asyncio.get_running_loop()
        self.agent, self.answers = loop.create_future(), {}
        self.client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
        self.client.username_pw_set("nodes", password_of("nodes"))
        self.client.on_message = lambda *call: loop.call_soon_threadsafe(self.receive, call[-1])
        self.client.connect("127.0.0.1", broker.port)
        filters = topics.presence("+"), topics.confirmations("+", "+"), topics.rejections("+", "+")
        self.client.subscribe([(each, 0) for each in filters])
        self.client.loop_start()

    def receive(self, message):
        if message.topic.startswith(topics.presence("")):
            if not self.agent.done():
                self.agent.set_result(topics.agent_of(message.topic))
        elif (
            answer := self.answers.pop(topics.host_of(message.topic), None)
        ) and not answer.done():
            answer.set_result(message.payload if "/confirmations/" in message.topic else None)

    async def deliver(self, node, body):
        answer = self.answers[host_name(node)] = asyncio.get_running_loop().create_future()
        self.client.publish(topics.frames(host_name(node), await self.agent), body)
        try:
            return await asyncio.wait_for(answer, 10)
        except TimeoutError:
            return None

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


class Pushers:
    def __init__(self, nodes, transport):
        self.nodes, self.transport = nodes, transport
        self.sensors = Sensors(nodes, seed=1)
        self.digests = [schema_of(node).digest() for node in range(nodes)]
        self.offsets = np.random.default_rng(1).random(nodes)
        self.ticks = self.repeats = 0

    async def send(self, times_ns, spread_s=0.0, at_once=None):
        """One delivery from each pusher, with a frame for each time, until all are confirmed."""
        readings = [await asyncio.to_thread(self.sensors.read_bits) for _ in times_ns]
        room = asyncio.Semaphore(at_once or self.nodes)

        async def push(node):
            await asyncio.sleep(self.offsets[node] * spread_s)
            frames = [
                Frame(self.ticks + n, time_ns, [Vector(self.digests[node], bits[node].tobytes())])
                for n, (time_ns, bits) in enumerate(zip(times_ns, readings, strict=True))
            ]
            async with room:
                await self.deliver(node, frames)

        await asyncio.gather(*map(push, range(self.nodes)))
        self.ticks += len(times_ns)

    async def deliver(self, node, frames):
        schemas = []
        for _ in range(100):
            delivery = Delivery(host_name(node), frames, schemas)
            answer = await self.transport.deliver(node, msgspec.msgpack.encode(delivery))
            confirmation = answer and msgspec.msgpack.decode(answer, type=Confirmation)
            if not confirmation or not confirmation.is_for(delivery):
                self.repeats += 1
                await asyncio.sleep(1)
            elif confirmation.missing:
                schemas = [schema_of(node)]
            elif confirmation.refused:
                raise RuntimeError(confirmation.refused)
            else:
                return
        raise RuntimeError(f"{host_name(node)} gets no confirmation")
