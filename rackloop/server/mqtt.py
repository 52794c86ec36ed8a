"""The agent's connection to a broker: one thread that keeps it up and feeds the listeners."""

import logging
import secrets
import socket
import threading
import time
from collections import deque
from contextlib import closing
from typing import Protocol

from paho.mqtt.matcher import MQTTMatcher

from rackloop.collectors.broker import Broker
from rackloop.collectors.pauses import Pauses
from rackloop.collectors.wire import topics
from rackloop.core.counters import Counters
from rackloop.core.errors import RackloopError
from rackloop.server.mqtt_stream import BulkSession
from rackloop.server.version import VERSION

log = logging.getLogger(__name__)

_TURN_S = 0.05  # messages gather this long, and then share one wake-up and one commit
_IDLE_S = 0.25
_TIMEOUT_S = 5.0
_KEEPALIVE_S = 10  # the broker withdraws a hung agent's presence after one and a half of these
# A broker that crashes sends no wills, and comes back with the presences that it had saved.
_PRESENCE_S = 60
_LONGEST_PAUSE_S = 5.0
_STUCK_S = 60.0  # longer than any attempt to connect


class Listener(Protocol):
    """All methods run on the subscriber's thread, and must not wait."""

    def take(self, topic: str, payload: bytes) -> None: ...

    def refuse_large(self, topic: str) -> None:
        """In place of `take`, for a message that was too large to be read."""

    def flush(self) -> bool:
        """Pass on what was taken in this turn. True while any of it is unfinished."""


class Subscriber:
    def __init__(self, broker: Broker, counters: Counters) -> None:
        # Unique, since two agents of one name would both get its deliveries.
        self.name = f"{socket.gethostname().partition('.')[0]}-{secrets.token_hex(3)}"
        self._broker, self._counters = broker, counters
        self._listeners: dict[str, Listener] = {}
        self._matcher = MQTTMatcher()  # type: ignore[no-untyped-call]
        self._outbox: deque[tuple[str, bytes]] = deque()
        self._presence = topics.presence(self.name)
        self._announced = False
        self._renew_at_s = 0.0
        self._fault = ""  # as last logged
        self._bug = ""
        self._messages = self._connections = 0
        self._last_turn = time.monotonic()
        self._pauses = Pauses(_LONGEST_PAUSE_S)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="mqtt", daemon=True)

    def listen(self, topic_filter: str, listener: Listener) -> None:
        """Call before the start."""
        self._listeners[topic_filter] = self._matcher[topic_filter] = listener

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Send what was posted, and withdraw the presence."""
        self._stopping.set()
        self._thread.join(_TIMEOUT_S)

    def post(self, topic: str, payload: bytes) -> None:
        """Publish on the next turn, if the broker is still there. For any thread."""
        self._outbox.append((topic, payload))

    @property
    def health(self) -> str:
        if not self._thread_is_up():
            return "DOWN: its thread has ended or is stuck"
        if self._announced:
            return f"connected to {self._broker.address} as {self.name}"
        return f"DOWN: {self._fault or f'connecting to {self._broker.address}'}"

    def gauges(self) -> dict[str, float]:
        return {
            "rackloop_mqtt_connected": int(self._announced and self._thread_is_up()),
            "rackloop_mqtt_thread_up": int(self._thread_is_up()),
            "rackloop_mqtt_connections_total": self._connections,
            "rackloop_mqtt_messages_total": self._messages,
        }

    def _thread_is_up(self) -> bool:
        return self._thread.is_alive() and time.monotonic() - self._last_turn < _STUCK_S

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._last_turn = time.monotonic()
            try:
                self._serve_connection()
            except Exception as error:  # even a bug must not end the thread
                if str(error) != self._fault:
                    is_bug = not isinstance(error, RackloopError)
                    log.warning("no MQTT until this passes: %s", error, exc_info=is_bug)
                self._fault = str(error)
            self._announced = False
            self._stopping.wait(self._pauses.longer())

    def _serve_connection(self) -> None:
        session = BulkSession(
            self._broker,
            lambda message: self._take(message.topic.encode(), bytes(message.payload)),
            _KEEPALIVE_S,
            self._presence,
        )
        with closing(session):
            for topic_filter in (*self._listeners, self._presence):
                session.subscribe(topic_filter)
            session.publish(self._presence, VERSION.encode(), retain=True, expiry_s=_PRESENCE_S)
            self._note_announcement()
            self._connections += 1
            self._fault = ""
            self._pauses.reset()
            log.info("MQTT is %s", self.health)
            self._take_turns(session)

    def _note_announcement(self) -> None:
        self._announced, self._renew_at_s = True, time.monotonic() + _PRESENCE_S / 4

    def _take_turns(self, session: BulkSession) -> None:
        busy = True
        while True:
            self._last_turn = time.monotonic()
            more = self._read(session, 0 if busy and not session.is_within_a_message else _IDLE_S)
            last = self._stopping.is_set()
            unfinished = [listener.flush() for listener in self._listeners.values()]
            busy = any(unfinished) or bool(self._outbox)
            if self._outbox:
                session.post_all(self._outbox.popleft() for _ in range(len(self._outbox)))
            if last:
                return
            if not self._announced or time.monotonic() >= self._renew_at_s:
                # Without waiting: the acknowledgement would come behind all queued deliveries.
                session.post_retained(self._presence, VERSION.encode(), _PRESENCE_S)
                self._note_announcement()
            if busy and not more:
                self._stopping.wait(_TURN_S)

    def _read(self, session: BulkSession, wait_s: float) -> bool:
        """True if more may be waiting."""
        turn = session.read(wait_s)
        for topic, payload in turn.retained + turn.messages:
            self._take(topic, payload)
        for topic in turn.too_large:
            self._take(topic, None)
        return turn.full or session.is_within_a_message

    def _take(self, spelt: bytes, payload: bytes | None) -> None:
        try:
            topic = spelt.decode()
            if topic == self._presence:
                # The will of an earlier connection can come after this one's announcement.
                self._announced &= bool(payload)
                return
            self._messages += 1
            for listener in self._matcher.iter_match(topic):  # type: ignore[no-untyped-call]
                if payload is None:
                    listener.refuse_large(topic)
                else:
                    listener.take(topic, payload)
        except Exception as error:  # one message must not cost those behind it
            self._counters.add("rackloop_refused_total", cause="internal")
            if repr(error) != self._bug:
                log.exception("cannot handle an MQTT message")
            self._bug = repr(error)
