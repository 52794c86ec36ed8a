"""A node's actuator: it answers sealed requests, and passes fresh commands to its controls."""

import hashlib
import math
import os
import struct
import time
from collections import Counter
from collections.abc import Callable

from rackloop.collectors.actuators.config import ActuatorConfig
from rackloop.collectors.actuators.control import Control
from rackloop.collectors.actuators.quantities import Frequency, Power, Quantity
from rackloop.collectors.actuators.record import RecordFile
from rackloop.collectors.config import PusherConfig
from rackloop.collectors.source import Machine
from rackloop.core.commands import Reply, Request, Status, nonce_of, seal, unseal

FRESH_S = 5.0

_IDLE_S = 60.0  # between looks at parts that nobody steers, which spares the jobs
_TICKET = struct.Struct("<8sd")  # the run that issued it, and when


def uptime_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # which, unlike monotonic, counts a suspend


class Gate:
    """Freshness needs no shared clock: a command must quote a recent reply of this very run."""

    def __init__(self, key: bytes, clock: Callable[[], float] = uptime_s) -> None:
        self.counts: Counter[str] = Counter()
        self._key, self._clock, self._run = key, clock, os.urandom(8)

    def answer(self, datagram: bytes, handle: Callable[[Request], Status]) -> bytes | None:
        if (request := unseal(self._key, datagram, Request)) is None:
            self.counts["seal"] += 1
            return None
        status = handle(request) if not request.command or self._is_fresh(request.ticket) else None
        reply = Reply(_TICKET.pack(self._run, self._clock()), status)
        return seal(self._key, nonce_of(datagram), reply)

    def _is_fresh(self, ticket: bytes) -> bool:
        run, issued_s = _TICKET.unpack(ticket) if len(ticket) == _TICKET.size else (b"", 0)
        is_fresh: bool = run == self._run and 0 <= self._clock() - issued_s <= FRESH_S
        self.counts["ticket"] += not is_fresh
        return is_fresh


class Node:
    """For one thread. Making one writes nothing."""

    def __init__(
        self, config: ActuatorConfig, pusher: PusherConfig, clock: Callable[[], float] = uptime_s
    ) -> None:
        key, machine = bytes.fromhex(config.key.text), Machine(pusher.procfs, pusher.sysfs)
        quantities: dict[str, Quantity] = {}
        if config.power:
            quantities["power"] = Power(config.power, machine)
        if config.frequency:
            quantities["frequency"] = Frequency(config.frequency, machine)
        folder = config.state or pusher.state_folder("actuator")
        key_id = hashlib.sha256(key).hexdigest()[:16]
        self.controls = {
            name: Control(quantity, RecordFile(folder / f"{name}.json"), key_id, clock)
            for name, quantity in quantities.items()
        }
        self.gate, self._cluster = Gate(key, clock), pusher.labels.get("cluster", "")
        self._clock, self._idle_due_s = clock, -math.inf

    def answer(self, datagram: bytes) -> bytes | None:
        return self.gate.answer(datagram, self._handle)

    def tend(self) -> None:
        if is_due := self._clock() >= self._idle_due_s:
            self._idle_due_s = self._clock() + _IDLE_S
        for control in self.controls.values():
            if is_due or not control.is_idle:
                control.tend()

    def until_lapse_s(self) -> float:
        lapses_s = (control.lapses_s for control in self.controls.values())
        return min(lapses_s, default=math.inf) - self._clock()

    def close(self) -> None:
        for control in self.controls.values():
            control.close()

    def _handle(self, request: Request) -> Status:
        if self._cluster and request.cluster not in ("", self._cluster):
            return Status(fault=f"the address leads to its namesake in {self._cluster!r}")
        if (control := self.controls.get(request.control)) is None:
            return Status(fault=f"this node's config has no [actuator.{request.control}]")
        return control.obey(request.command) if request.command else control.tend()
