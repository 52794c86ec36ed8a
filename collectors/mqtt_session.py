"""One connection to a broker, driven by the thread that made it.

paho's own loop is left out: its thread can die unnoticed, it would send stale messages again after
a reconnect, and its select() fails in a process with more than 1,024 files.
"""

import select
import socket
import ssl
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from rackloop.collectors.broker import PASSWORD_VARIABLE, Broker
from rackloop.collectors.transport import TooLarge
from rackloop.core.certificates import remedy_for
from rackloop.core.errors import Unavailable

_READS_A_TURN = 1000  # so that a flood cannot keep the caller from its other work
_HEADER_BYTES = 16  # the most that a packet adds to its topic and payload
# mosquitto does not announce its message_size_limit. Its versions refuse a larger payload thus:
_TOO_LARGE = ("Implementation specific error", "Packet too large")
# The standard has no such PUBACK, so paho would drop the connection without a word.
ReasonCode.names[0x95]["Packet too large"].append(PacketTypes.PUBACK)


class Lasting(NamedTuple):
    """A session that the broker keeps, with its messages, while nobody is connected to it."""

    client_id: str
    expiry_s: int
    unacknowledged: int  # how many messages may be under way


class Session:
    """Any call may raise Unavailable, after which the session is closed."""

    def __init__(
        self,
        broker: Broker,
        receive: Callable[[MQTTMessage], None],
        timeout_s: float,
        keepalive_s: int,
        clear_on_exit: str = "",
        lasting: Lasting | None = None,
    ) -> None:
        """`clear_on_exit` is a topic whose retained message goes when this connection ends."""
        self.resumed = False  # whether the broker still had the lasting session
        self._fault = ""
        self._broker, self._receive, self._timeout_s = broker, receive, timeout_s
        self._messages = 0
        self._largest_packet, self._highest_qos = 0, 2
        self._farewell = ""  # the broker's reason for hanging up
        self._acknowledgement: ReasonCode | None = None  # of the one request that is under way
        # Without a client id the broker makes one up, which no other client can guess.
        client_id, properties = "", None
        if lasting:
            client_id = lasting.client_id
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval = lasting.expiry_s
            properties.ReceiveMaximum = lasting.unacknowledged
        self._client = client = Client(
            CallbackAPIVersion.VERSION2, client_id, protocol=MQTTProtocolVersion.MQTTv5
        )
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_publish = self._on_publish
        client.on_message = self._on_message
        client.on_disconnect = self._on_disconnect
        client.connect_timeout = timeout_s
        if broker.user:
            client.username_pw_set(broker.user, broker.password or None)
        if broker.tls:
            client.tls_set_context(broker.tls)
        if clear_on_exit:
            client.will_set(clear_on_exit, b"", retain=True)
        try:
            host, port = broker.address.host, broker.address.port
            client.connect(host, port, keepalive_s, clean_start=not lasting, properties=properties)
            if sock := self._socket():
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError as error:
            raise self._end(_explain(error)) from None
        if (reason := self._acknowledged()).is_failure:
            raise self._end(self._explain_refusal(reason))
        if not self._highest_qos:
            raise self._end("allows only QoS 0; raise its max_qos")

    def subscribe(self, topic_filter: str) -> None:
        """At QoS 0: what must not be lost is confirmed from end to end."""
        self._client.subscribe(topic_filter)
        if (reason := self._acknowledged()).is_failure:
            raise self._end(f"does not let {self._who} subscribe to {topic_filter} ({reason})")

    def publish(self, topic: str, payload: bytes, retain: bool = False, expiry_s: int = 0) -> bool:
        """Wait until the broker has it, and say whether anyone may be subscribed."""
        if 0 < self._largest_packet < len(topic.encode()) + len(payload) + _HEADER_BYTES:
            raise TooLarge(
                f"the broker {self._broker.address} takes at most {self._largest_packet} bytes"
            )
        self._open_socket()
        self._client.publish(topic, payload, 1, retain, _expiring(expiry_s))
        reason = self._acknowledged()
        if reason in _TOO_LARGE:
            raise TooLarge(f"the broker {self._broker.address} refuses a message ({reason})")
        if reason.is_failure:
            hint = "; see its ACL" if reason == "Not authorized" else ""
            raise self._end(f"does not let {self._who} publish to {topic} ({reason}){hint}")
        return bool(reason != "No matching subscribers")

    def serve(self, wait_s: float = 0) -> bool:
        """Wait that long for traffic, then read and write what can be. True if more is waiting."""
        more = self._ready(wait_s, to_write=self._client.want_write())
        for _ in range(_READS_A_TURN):
            if not more:
                break
            before = self._messages
            self._client.loop_read()
            # A broker that refuses hangs up too, and its reason is the better message.
            if self._acknowledgement is not None:
                return True
            more = self._messages > before or self._ready(0)
        self._client.loop_write()
        self._client.loop_misc()
        self._open_socket()
        return more

    def serve_until(self, done: Callable[[], object]) -> bool:
        """False if the time ran out first."""
        deadline = time.monotonic() + self._timeout_s
        while not done() and (left_s := deadline - time.monotonic()) > 0:
            self.serve(left_s)
        return bool(done())

    def close(self) -> None:
        if sock := self._socket():
            farewell = ReasonCode(PacketTypes.DISCONNECT, "Disconnect with will message")
            self._client.disconnect(farewell)
            sock.close()
        # Their cycle would keep every failed connection until a collection, and those are rare.
        client = self._client
        client.on_connect = client.on_subscribe = client.on_publish = client.on_message = None
        client.on_disconnect = None

    @property
    def _who(self) -> str:
        return f"the user {self._broker.user!r}" if self._broker.user else "an anonymous client"

    def _acknowledged(self) -> ReasonCode:
        self.serve_until(lambda: self._acknowledgement is not None)
        reason, self._acknowledgement = self._acknowledgement, None
        if reason is None:
            raise self._end(f"has not answered within {self._timeout_s:g} s")
        return reason

    def _ready(self, wait_s: float, to_write: bool = False) -> bool:
        sock = self._open_socket()
        if isinstance(sock, ssl.SSLSocket) and sock.pending():
            return True
        poll = select.poll()
        poll.register(sock, select.POLLIN | (select.POLLOUT if to_write else 0))
        return bool(poll.poll(1000 * wait_s))

    def _socket(self) -> socket.socket | None:
        sock = self._client.socket()
        return sock if isinstance(sock, socket.socket) and sock.fileno() >= 0 else None

    def _open_socket(self) -> socket.socket:
        if sock := self._socket():
            return sock
        if self._farewell:
            raise self._end(f"hung up ({self._farewell})")
        hint = "" if self._broker.tls or self._messages else "; if it uses TLS, write mqtts://"
        raise self._end(f"closed the connection or fell silent{hint}")

    def _end(self, fault: str) -> Unavailable:
        self._fault = self._fault or f"the broker {self._broker.address} {fault}"
        self.close()
        return Unavailable(self._fault)

    def _explain_refusal(self, reason: ReasonCode) -> str:
        refusal = f"refuses {self._who} ({reason})"
        if reason not in ("Not authorized", "Bad user name or password"):
            return refusal
        return f"{refusal}; check the password in {PASSWORD_VARIABLE} or mqtt_password_file"

    def _on_connect(
        self, _: Client, __: Any, flags: Any, reason: ReasonCode, properties: Properties | None
    ) -> None:
        self._acknowledgement, self.resumed = reason, flags.session_present
        self._largest_packet = getattr(properties, "MaximumPacketSize", 0)
        self._highest_qos = getattr(properties, "MaximumQoS", 2)

    def _on_disconnect(
        self, _: Client, __: Any, flags: Any, reason: ReasonCode, properties: Any
    ) -> None:
        if flags.is_disconnect_packet_from_server:
            self._farewell = str(reason)

    def _on_subscribe(
        self, _: Client, __: Any, mid: int, reasons: list[ReasonCode], properties: Any
    ) -> None:
        self._acknowledgement = reasons[0]

    def _on_publish(
        self, _: Client, __: Any, mid: int, reason: ReasonCode, properties: Any
    ) -> None:
        self._acknowledgement = reason

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        self._messages += 1
        self._receive(message)


def _expiring(expiry_s: int) -> Properties | None:
    """The broker forgets the message after that long, or never if it is 0."""
    if not expiry_s:
        return None
    properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
    properties.MessageExpiryInterval = expiry_s
    return properties


def _explain(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"has a certificate that is not trusted ({error.verify_message}); {remedy_for(error)}"
        )
    if isinstance(error, ssl.SSLError | ConnectionResetError):
        return "broke off the TLS handshake; if that port has no TLS, write mqtt://"
    return f"cannot be reached: {error.strerror or error}"
