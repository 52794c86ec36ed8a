"""MQTT 5 sessions that are read, answered and acknowledged in bulk.

paho connects and subscribes. It would take several system calls to read each message and another
to answer it, so the packets that arrive are cut from a buffer here.
"""

import contextlib
import math
import socket
import ssl
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from paho.mqtt.client import MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.subscribeoptions import SubscribeOptions

from rackloop.collectors.broker import Broker
from rackloop.collectors.mqtt_session import Lasting, Session
from rackloop.collectors.wire.messages import Message
from rackloop.collectors.wire.topic_filters import TOPIC_BYTES

LARGEST_BYTES = 16 << 20
TURN_BYTES = 1 << 20

_UNACKNOWLEDGED = 8192
_EXPIRY_S = 7 * 86_400
_TIMEOUT_S = 5.0
_KEEPALIVE_S = 30
_PING_S = 3.0
_HEAD_BYTES = TOPIC_BYTES + 16  # holds any topic, and the packet's id after it
_PINGREQ, _PUBACK, _DISCONNECT = b"\xc0\x00", b"\x40\x02", b"\xe0\x00"
_RETAIN, _QOS = 1, 6
_MESSAGE_EXPIRY = b"\x02"
_FAILURE, _TAKEN_OVER = 0x80, 0x8E


@dataclass
class Turn:
    """What one read gave."""

    messages: list[Message] = field(default_factory=list)
    retained: list[Message] = field(default_factory=list)  # from before the subscription
    too_large: list[bytes] = field(default_factory=list)  # their topics
    ids: list[bytes] = field(default_factory=list)  # to acknowledge
    full: bool = False  # more may be waiting


class BulkSession(Session):
    """Any call may raise Unavailable, after which the session is closed.

    From the first `read` or post on, `subscribe`, `publish` and `serve` must not be used.
    """

    def __init__(
        self,
        broker: Broker,
        receive: Callable[[MQTTMessage], None],
        keepalive_s: int,
        clear_on_exit: str = "",
        lasting: Lasting | None = None,
    ) -> None:
        """`receive` gets what arrives before the first `read`."""
        super().__init__(broker, receive, _TIMEOUT_S, keepalive_s, clear_on_exit, lasting)
        self._keepalive_s = keepalive_s
        self._rest = bytearray()  # the start of a packet
        self._missing = 0  # bytes until that packet is whole, or until a discarded one ends
        self._sent_s = time.monotonic()
        self._pinged_s: float | None = None  # if nothing has been heard since

    @property
    def is_within_a_message(self) -> bool:
        return self._missing > 0

    def read(self, wait_s: float) -> Turn:
        self.keep_alive()
        turn = Turn()
        if self._ready(wait_s):
            self._pinged_s = None
            data = self._receive_bytes()
            turn.full = len(data) >= TURN_BYTES
            self._cut(data, turn)
        elif self._pinged_s and time.monotonic() - self._pinged_s > self._keepalive_s / 2:
            raise self._end("has fallen silent")
        return turn

    def keep_alive(self) -> None:
        """Call every few seconds while not reading."""
        if time.monotonic() - self._sent_s > _PING_S:
            self._send(_PINGREQ)
            self._pinged_s = self._pinged_s or self._sent_s

    def post_all(self, messages: Iterable[tuple[str, bytes]]) -> None:
        """Publish without waiting, and without knowing whether they arrive.

        What is too long for MQTT or the broker is left out, since it would end the connection.
        """
        packets = [
            _publish_packet(name, payload)
            for topic, payload in messages
            if len(name := topic.encode()) <= TOPIC_BYTES
        ]
        most = self._largest_packet or math.inf
        self._send(b"".join([packet for packet in packets if len(packet) <= most]))

    def post_retained(self, topic: str, payload: bytes, expiry_s: int) -> None:
        expiry = _MESSAGE_EXPIRY + expiry_s.to_bytes(4)
        self._send(_publish_packet(topic.encode(), payload, _RETAIN, expiry))

    def _send(self, packets: bytes) -> None:
        if not packets:  # which must not count as a sign of life
            return
        sock = self._open_socket()
        try:
            sock.settimeout(self._keepalive_s)
            sock.sendall(packets)
            sock.setblocking(False)
        except OSError as error:
            raise self._lost(sock, error.strerror or "it takes nothing") from None
        self._sent_s = time.monotonic()

    def _receive_bytes(self) -> bytes:
        sock, chunks, size = self._open_socket(), [], 0
        try:
            while size < max(TURN_BYTES, min(self._missing, LARGEST_BYTES)):
                if not (chunk := sock.recv(1 << 18)):
                    raise ConnectionError(0, "it hung up")
                chunks.append(chunk)
                size += len(chunk)
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            pass
        except OSError as error:
            if not chunks:  # otherwise the next read meets it again
                raise self._lost(sock, error.strerror or str(error)) from None
        return b"".join(chunks)

    def _lost(self, sock: socket.socket, cause: str) -> Exception:
        sock.close()
        return self._end(f"has lost the connection ({cause})")

    def _cut(self, data: bytes, turn: Turn) -> None:
        if not self._rest:
            data, self._missing = data[self._missing :], max(self._missing - len(data), 0)
            if self._missing:
                return
        elif len(data) < self._missing <= LARGEST_BYTES - len(self._rest):
            self._rest += data  # in place, or a long message would be copied at every turn
            self._missing -= len(data)
            return
        data, start, end = b"".join([self._rest, data]), 0, 0
        size, messages, ids = len(data), turn.messages, turn.ids
        try:
            while start < size:
                try:
                    kind, length, position = data[start], data[start + 1], start + 2
                    if length > 127:
                        length, position = _variable_integer(data, start + 1)
                except IndexError:  # the data ends inside a length
                    break
                end = position + length
                if end > size and (length <= LARGEST_BYTES or position + _HEAD_BYTES > size):
                    break
                start = end
                if kind >> 4 != PacketTypes.PUBLISH:
                    self._answer(kind >> 4, data[position:end])
                    continue
                after = position + 2 + (data[position] << 8 | data[position + 1])
                topic = data[position + 2 : after]
                if kind & _QOS:
                    ids.append(data[after : after + 2])
                    after += 2
                if length > LARGEST_BYTES:
                    turn.too_large.append(topic)
                    continue
                first = after + 1
                if data[after]:
                    first = sum(_variable_integer(data, after))  # past the properties
                if first > end:
                    raise ValueError
                (turn.retained if kind & _RETAIN else messages).append((topic, data[first:end]))
        except (IndexError, ValueError):
            raise self._end("sent a malformed packet") from None
        self._rest, self._missing = bytearray(data[start:]), max(end - size, 0)

    def _answer(self, kind: int, body: bytes) -> None:
        if kind == PacketTypes.DISCONNECT:
            reason = body[0] if body else 0
            taken = "gave the session to another agent"
            # The next call raises it, so that the messages before it are not lost.
            self._end(taken if reason == _TAKEN_OVER else f"hung up (reason {reason:#x})")


class Stream(BulkSession):
    """A session that the broker keeps while nobody is connected."""

    def __init__(self, broker: Broker, client_id: str) -> None:
        lasting = Lasting(client_id, _EXPIRY_S, _UNACKNOWLEDGED)
        super().__init__(broker, lambda _: None, _KEEPALIVE_S, lasting=lasting)
        self.unanswered: dict[int | None, str] = {}  # filters, by packet id
        self.denied: list[str] = []

    def follow(self, filters: Collection[str], former: Collection[str]) -> None:
        """Subscribe, and then give up the former filters. `read` takes in the answers."""
        for topic_filter in filters:
            # A sender's retained message is wanted once; the broker's figures, every time.
            once = not topic_filter.startswith("$SYS/")
            options = SubscribeOptions(1, retainHandling=int(once))
            self.unanswered[self._client.subscribe(topic_filter, options=options)[1]] = topic_filter
        if unwanted := [each for each in former if each not in filters]:
            self._client.unsubscribe(unwanted)
        while self._client.want_write():
            self._open_socket()
            self._client.loop_write()

    def acknowledge(self, turn: Turn) -> None:
        if turn.ids:
            self._send(_PUBACK + _PUBACK.join(turn.ids))

    def leave(self) -> None:
        """Wait for the broker to hang up, since a reset could cost the last acknowledgements."""
        if sock := self._socket():
            deadline = time.monotonic() + _TIMEOUT_S
            with contextlib.suppress(OSError), sock:
                sock.settimeout(_TIMEOUT_S)
                sock.sendall(_DISCONNECT)
                while sock.recv(TURN_BYTES) and time.monotonic() < deadline:
                    pass
        self.close()

    def _answer(self, kind: int, body: bytes) -> None:
        if kind == PacketTypes.SUBACK:
            topic_filter = self.unanswered.pop(int.from_bytes(body[:2]), "")
            if body[-1] >= _FAILURE:
                self.denied.append(topic_filter)
        super()._answer(kind, body)


def _publish_packet(topic: bytes, payload: bytes, flags: int = 0, properties: bytes = b"") -> bytes:
    """At QoS 0."""
    rest = b"%b%b%c%b%b" % (len(topic).to_bytes(2), topic, len(properties), properties, payload)
    head, length = [PacketTypes.PUBLISH << 4 | flags], len(rest)
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length]) + rest


def _variable_integer(data: bytes, position: int) -> tuple[int, int]:
    """Its value, and the position after it."""
    value = shift = 0
    while data[position] > 127:
        value |= (data[position] & 127) << shift
        position, shift = position + 1, shift + 7
        if shift > 21:
            raise ValueError("a length has four bytes at most")
    return value | data[position] << shift, position + 1
