"""Asking many nodes at once over UDP, on one thread, in a time that dead nodes do not lengthen."""

import contextlib
import os
import selectors
import socket
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from rackloop.collectors.descriptors import allow_most_descriptors
from rackloop.collectors.source import Problem
from rackloop.controllers.actuators.by_host import ByHost
from rackloop.controllers.actuators.node_directory import Directory, Place
from rackloop.core.commands import (
    MOST_DATAGRAM_BYTES,
    NONCE_BYTES,
    Command,
    ControlName,
    Reply,
    Request,
    Status,
    node_key,
    nonce_of,
    seal,
    unseal,
)
from rackloop.core.config import Secret

_ROUNDS = 4
# A socket's default buffers take about 250 datagrams. That must cover these nodes' replies, and
# every round's requests to dead ones, which stay charged to the socket while ARP looks for them.
_NODES_A_SOCKET = 48
_SILENCE = "no answer; is its pusher running, with [actuator] and this host's key?"


@dataclass(slots=True)
class _Question:
    host: str
    key: bytes
    command: Command | None
    place: Place
    socket: socket.socket
    fault: str = _SILENCE
    has_new_ticket: bool = False


class Channel:
    def __init__(self, secret: Secret, address: ByHost, timeout_s: float, cluster: str) -> None:
        self._secret, self._timeout_s, self._cluster = secret, timeout_s, cluster
        self._directory = Directory(address)
        self._tickets: dict[str, bytes] = {}  # by host; a stale one costs one more round trip
        allow_most_descriptors()

    def ask(
        self, control: ControlName, commands: Mapping[str, Command | None]
    ) -> dict[str, Status]:
        """Both are by host."""
        places = self._directory.find(commands, self._timeout_s)
        began_s = time.monotonic()
        with contextlib.closing(_Call(control, self._cluster, self._tickets)) as call:
            for host, place in places.items():
                if isinstance(place, Problem):
                    call.statuses[host] = Status(fault=str(place))
                else:
                    call.add(host, node_key(self._secret.text, host), commands[host], place)
            call.run(began_s + self._timeout_s)
            silent = {each.host: Status(fault=each.fault) for each in call.unanswered.values()}
        self._directory.doubt(silent)
        return call.statuses | silent

    def close(self) -> None:
        self._directory.close()


class _Call:
    """It has sockets and nonces of its own, so no late reply can reach another call."""

    def __init__(self, control: ControlName, cluster: str, tickets: dict[str, bytes]) -> None:
        self.statuses: dict[str, Status] = {}
        self.unanswered: dict[bytes, _Question] = {}  # by nonce
        self._control, self._cluster, self._tickets = control, cluster, tickets
        self._opened = contextlib.ExitStack()
        self._selector = self._opened.enter_context(selectors.DefaultSelector())
        self._newest: dict[int, socket.socket] = {}  # by address family
        self._users: Counter[int] = Counter()

    def add(self, host: str, key: bytes, command: Command | None, place: Place) -> None:
        try:
            question = _Question(host, key, command, place, self._socket(place.family))
        except OSError as error:
            self.statuses[host] = Status(fault=f"cannot open a socket: {error.strerror}")
        else:
            self.unanswered[os.urandom(NONCE_BYTES)] = question

    def run(self, deadline_s: float) -> None:
        """However late it is, every node is asked once, and the answers that wait are taken."""
        for rounds_left in range(_ROUNDS, 0, -1):
            for nonce, question in self.unanswered.items():
                self._send(nonce, question)
            now_s = time.monotonic()
            self._receive(now_s + (deadline_s - now_s) / rounds_left)
            if time.monotonic() >= deadline_s:
                break

    def close(self) -> None:
        self._opened.close()

    def _receive(self, until_s: float) -> None:
        while self.unanswered:
            left_s = until_s - time.monotonic()
            for ready, _ in self._selector.select(left_s):
                with contextlib.suppress(OSError):  # at the latest, when it is empty
                    for _ in range(_NODES_A_SOCKET * _ROUNDS):
                        self._take(ready.data.recv(MOST_DATAGRAM_BYTES))
            if left_s <= 0:
                break

    def _socket(self, family: int) -> socket.socket:
        if self._users[family] % _NODES_A_SOCKET == 0:
            opened = socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
            self._newest[family] = self._opened.enter_context(opened)
            self._selector.register(opened, selectors.EVENT_READ, opened)
        self._users[family] += 1
        return self._newest[family]

    def _send(self, nonce: bytes, question: _Question) -> None:
        ticket = self._tickets.get(question.host, b"")
        request = Request(self._control, question.command, ticket, self._cluster)
        try:
            question.socket.sendto(seal(question.key, nonce, request), question.place.address)
        except OSError as error:
            question.fault = f"cannot send to it: {error.strerror}"

    def _take(self, datagram: bytes) -> None:
        nonce = nonce_of(datagram)
        question = self.unanswered.get(nonce)
        if question and (reply := unseal(question.key, datagram, Reply)):
            self._tickets[question.host] = reply.ticket
            if reply.status is not None:
                self.statuses[self.unanswered.pop(nonce).host] = reply.status
            elif not question.has_new_ticket:  # a slow node answers each repeat with one
                question.has_new_ticket = True
                self._send(nonce, question)
