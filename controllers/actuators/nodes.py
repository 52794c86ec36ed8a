"""Nodes' power caps and frequencies, by way of the actuator in each node's pusher."""

import math
from collections.abc import Sequence

import numpy as np

from rackloop.collectors.devices.addresses import Address
from rackloop.controllers.actuator import Limits, Readback, Stamp
from rackloop.controllers.actuators.by_host import ByHost, for_host
from rackloop.controllers.actuators.node_channel import Channel
from rackloop.core.arrays import Floats
from rackloop.core.clock import MINUTE, SECOND
from rackloop.core.commands import PORT, SHORTEST_SECRET, Command, ControlName, Status
from rackloop.core.config import Duration, Secret, Section


class NodesConfig(Section, frozen=True, kw_only=True, tag="nodes", tag_field="type"):
    secret: Secret  # of at least 32 characters, from which every node's key is derived
    address: ByHost = "{host}"  # HOST or HOST:PORT, as a template or a table by host
    timeout: Duration = Duration(2 * SECOND)  # for all nodes together

    def __post_init__(self) -> None:
        if len(self.secret.text.strip()) < SHORTEST_SECRET:
            raise ValueError(f"secret must have at least {SHORTEST_SECRET} characters")
        if not 0 < self.timeout <= MINUTE:
            raise ValueError("timeout must be more than 0s and at most 1m")
        for host in ["host"] if isinstance(self.address, str) else self.address:
            Address.parse(for_host(self.address, host) or "", PORT)

    def open(self, cluster: str | None = None) -> "NodeActuator":
        return NodeActuator(self, cluster=cluster)


class NodeActuator:
    """Targets are host names. A power is a whole node's cap in watts, and holds until released.

    A frequency is the ceiling of all its CPUs in hertz, and lapses after `lapse_s`.
    A node whose pusher has another label than `cluster` refuses. Making one contacts nothing.
    """

    def __init__(
        self,
        config: NodesConfig,
        control: ControlName = "power",
        lapse_s: float | None = None,
        cluster: str | None = None,
    ) -> None:
        self._channel = Channel(
            config.secret, config.address, config.timeout / SECOND, cluster or ""
        )
        self._control, self._lapse_s = control, lapse_s

    def limits(self, targets: Sequence[str]) -> Limits:
        statuses = self._channel.ask(self._control, dict.fromkeys(targets))
        return limits_of(targets, statuses)

    def read(self, targets: Sequence[str]) -> Readback:
        return readback_of(targets, self._channel.ask(self._control, dict.fromkeys(targets)))

    def write(self, targets: Sequence[str], values: Floats, stamp: Stamp) -> Readback:
        order = int(stamp.epoch), int(stamp.sequence)
        commands = [Command("set", value, order, self._lapse_s) for value in known(values)]
        return self._send(targets, commands)

    def release(self, targets: Sequence[str], originals: Floats, stamp: Stamp) -> Readback:
        order = int(stamp.epoch), int(stamp.sequence)
        return self._send(targets, [Command("release", each, order) for each in known(originals)])

    def probe(self, targets: Sequence[str], stamp: Stamp) -> Readback:
        if self._control == "frequency":  # a thermal limit that is written back would stay
            return Readback(np.full(len(targets), np.nan), {})
        order = int(stamp.epoch), int(stamp.sequence)
        return self._send(targets, [Command("probe", None, order)] * len(targets))

    def close(self) -> None:
        self._channel.close()

    def _send(self, targets: Sequence[str], commands: Sequence[Command]) -> Readback:
        by_host = dict(zip(targets, commands, strict=True))
        return readback_of(targets, self._channel.ask(self._control, by_host))


def known(values: Floats) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in map(float, values)]


def readback_of(targets: Sequence[str], statuses: dict[str, Status]) -> Readback:
    values = np.array([statuses[target].value for target in targets], np.float64)
    return Readback(values, _faults(statuses))


def limits_of(targets: Sequence[str], statuses: dict[str, Status]) -> Limits:
    rows = [(s.lowest, s.highest, s.original, s.reset) for s in map(statuses.__getitem__, targets)]
    lowest, highest, original, reset = np.array(rows, np.float64).reshape(-1, 4).T.copy()
    return Limits(lowest, highest, original, reset, _faults(statuses))


def _faults(statuses: dict[str, Status]) -> dict[str, str]:
    return {target: status.fault for target, status in statuses.items() if status.fault}
