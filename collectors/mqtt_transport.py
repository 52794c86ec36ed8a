"""Delivering through a broker, to one of the agents that announce themselves there."""

import contextlib
import math
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import msgspec
from paho.mqtt.client import MQTTMessage

from rackloop.client.connection import AgentUnavailable
from rackloop.collectors.broker import Broker
from rackloop.collectors.failover import Failover
from rackloop.collectors.mqtt_session import Session
from rackloop.collectors.transport import TooLarge
from rackloop.collectors.wire import topics
from rackloop.collectors.wire.frames import Confirmation, Delivery, Rejection
from rackloop.core.errors import Unavailable

# Nothing tends the connection between deliveries. One that lapses is opened again.
_KEEPALIVE_S = 600
_RETRY_AFTER_S = 1.0

_CONFIRMATION = msgspec.msgpack.Decoder(Confirmation)
_REJECTION = msgspec.msgpack.Decoder(Rejection)


class _Agent(NamedTuple):
    send: Callable[[Delivery], Confirmation]
    lapses_s: float  # unless it announces itself again

    def close(self) -> None:
        """The session is the transport's."""


class MqttTransport:
    """For one thread."""

    def __init__(self, broker: Broker, host: str, timeout_s: float) -> None:
        topics.check_name(host)
        self._broker, self._host, self._timeout_s = broker, host, timeout_s
        self._session: Session | None = None
        self._agents: dict[str, _Agent] = {}
        self._failover = Failover(host, self._agents)
        self._awaited: tuple[str, Delivery] | None = None
        self._answer: Confirmation | Rejection | None = None

    def send(self, delivery: Delivery) -> Confirmation:
        self._catch_up()
        if not self._agents:
            raise Unavailable(
                f"no agent has announced itself at {self._broker.address}; start one with --mqtt"
            )
        return self._failover.send(delivery)

    def close(self) -> None:
        if self._session:
            self._session.close()

    def _catch_up(self) -> None:
        """Learn which agents came and went, on a new connection if the last one has ended."""
        if self._session:
            with contextlib.suppress(Unavailable):
                while self._session.serve():
                    pass
                now_s = time.monotonic()
                for name in [name for name, it in self._agents.items() if it.lapses_s < now_s]:
                    del self._agents[name]
                if not self._agents:  # only a request shows that the connection has died in silence
                    self._subscribe(self._session)
                return
        self._session = None
        self._agents.clear()
        self._session = Session(self._broker, self._take, self._timeout_s, _KEEPALIVE_S)
        self._subscribe(self._session)

    def _subscribe(self, session: Session) -> None:
        # First, so that its retained messages are here by the time the others are granted.
        session.subscribe(topics.presence(topics.ANY))
        session.subscribe(topics.confirmations(self._host, topics.ANY))
        session.subscribe(topics.rejections(self._host, topics.ANY))

    def _send_to(self, agent: str, delivery: Delivery) -> Confirmation:
        session = self._session
        assert session is not None
        who = f"the agent {agent} at {self._broker.address}"
        self._awaited, self._answer = (agent, delivery), None
        try:
            heard = session.publish(
                topics.frames(self._host, agent), msgspec.msgpack.encode(delivery)
            )
            if heard and not session.serve_until(lambda: self._answer or agent not in self._agents):
                raise Unavailable(f"no confirmation from {who} within {self._timeout_s:g} s")
        finally:
            self._awaited = None
        match self._answer:
            case Confirmation() as confirmation:
                return confirmation
            case Rejection("too_large", message):
                raise TooLarge(f"{who}: {message}")
            case Rejection(_, message):
                raise AgentUnavailable(f"{who}: {message}", retry_after_s=_RETRY_AFTER_S)
        self._agents.pop(agent, None)
        raise Unavailable(f"{who} has gone")

    def _take(self, message: MQTTMessage) -> None:
        agent = topics.agent_of(message.topic)
        if message.topic == topics.presence(agent):
            if message.payload:
                left_s = getattr(message.properties, "MessageExpiryInterval", math.inf)
                lapses_s = time.monotonic() + left_s
                self._agents[agent] = _Agent(partial(self._send_to, agent), lapses_s)
            else:
                self._agents.pop(agent, None)
        elif self._awaited and self._awaited[0] == agent and not self._answer:
            with contextlib.suppress(ValueError):  # garbled, which is as good as lost
                if message.topic == topics.rejections(self._host, agent):
                    self._answer = _REJECTION.decode(message.payload)
                elif _answers(found := _CONFIRMATION.decode(message.payload), self._awaited[1]):
                    self._answer = found


def _answers(confirmation: Confirmation, delivery: Delivery) -> bool:
    """A broker may bring an earlier answer late or twice, even the one that asked for schemas."""
    return confirmation.is_for(delivery) and not (confirmation.missing and delivery.schemas)
