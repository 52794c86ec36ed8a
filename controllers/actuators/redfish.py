"""Nodes' power caps, by way of their BMCs."""

import asyncio
import contextlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from rackloop.collectors.devices.redfish_session import RedfishSession
from rackloop.collectors.devices.shared_keys import WithSharedKeys
from rackloop.collectors.devices.web import WebLogin
from rackloop.collectors.loop_thread import CLOSING_S, LoopThread
from rackloop.collectors.source import Problem, Target
from rackloop.controllers.actuator import Limits, Readback, Stamp
from rackloop.controllers.actuators.by_host import ByHost, for_host
from rackloop.controllers.actuators.nodes import known, limits_of, readback_of
from rackloop.controllers.actuators.redfish_limits import Limit
from rackloop.controllers.actuators.redfish_node import RedfishNode
from rackloop.core.arrays import Floats
from rackloop.core.clock import MINUTE, SECOND
from rackloop.core.commands import Command, Status
from rackloop.core.config import Duration, Section
from rackloop.core.errors import BadInput


class RedfishConfig(
    Section,
    WebLogin,
    metaclass=WithSharedKeys,
    frozen=True,
    kw_only=True,
    tag="redfish",
    tag_field="type",
):
    address: ByHost  # of each host's BMC, as a template or a table by host
    chassis: ByHost | None = None  # its Id, where a BMC has several nodes
    lowest_watts: float | None = None  # lower caps are raised to this; by default the BMC's minimum
    # What a node can draw without a limit; by default the BMC's maximum, which may be its supplies'
    # capacity.
    highest_watts: float | None = None
    timeout: Duration = Duration(10 * SECOND)  # for all BMCs together

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.timeout <= 5 * MINUTE:
            raise ValueError("timeout must be more than 0s and at most 5m")
        given = [watts for watts in (self.lowest_watts, self.highest_watts) if watts is not None]
        if not all(0 < watts < math.inf for watts in given) or given != sorted(given):
            raise ValueError("lowest_watts and highest_watts must be positive, and in that order")

    def open(self) -> "RedfishActuator":
        return RedfishActuator(self)


class RedfishActuator:
    """Targets are host names, and values whole nodes' caps in watts. Making one contacts nothing.

    A BMC knows nothing of stamps, so they order only the commands of this object.
    """

    def __init__(self, config: RedfishConfig) -> None:
        self._config, self._timeout_s = config, config.timeout / SECOND
        self._nodes: dict[str, RedfishNode] = {}
        self._sessions: dict[str, RedfishSession] = {}  # by address, since BMCs allow few
        self._turns: dict[RedfishSession, asyncio.Lock] = defaultdict(asyncio.Lock)
        # On a thread of its own, so that a slow login goes on between calls.
        self._thread = LoopThread("redfish")

    def limits(self, targets: Sequence[str]) -> Limits:
        return limits_of(targets, self._thread.run(self._ask_all(dict.fromkeys(targets))))

    def read(self, targets: Sequence[str]) -> Readback:
        return readback_of(targets, self._thread.run(self._ask_all(dict.fromkeys(targets))))

    def write(self, targets: Sequence[str], values: Floats, stamp: Stamp) -> Readback:
        return self._send(targets, [Command("set", each, stamp) for each in known(values)])

    def release(self, targets: Sequence[str], originals: Floats, stamp: Stamp) -> Readback:
        return self._send(targets, [Command("release", each, stamp) for each in known(originals)])

    def probe(self, targets: Sequence[str], stamp: Stamp) -> Readback:
        return self._send(targets, [Command("probe", None, stamp)] * len(targets))

    def close(self) -> None:
        self._thread.close(self._log_out)

    def _send(self, targets: Sequence[str], commands: Sequence[Command]) -> Readback:
        by_host = dict(zip(targets, commands, strict=True))
        return readback_of(targets, self._thread.run(self._ask_all(by_host)))

    async def _ask_all(self, commands: Mapping[str, Command | None]) -> dict[str, Status]:
        deadline = asyncio.get_running_loop().time() + self._timeout_s
        asked = (self._ask(host, command, deadline) for host, command in commands.items())
        return dict(zip(commands, await asyncio.gather(*asked), strict=True))

    async def _ask(self, host: str, command: Command | None, deadline: float) -> Status:
        try:
            node = self._node(host)
            async with asyncio.timeout_at(deadline), self._turns[node.session]:
                return await node.obey(command)
        except TimeoutError:
            return Status(fault="no answer from its BMC in time")
        except (Problem, BadInput) as error:
            return Status(fault=str(error))

    def _node(self, host: str) -> RedfishNode:
        if host not in self._nodes:
            config = self._config
            if (address := for_host(config.address, host)) is None:
                raise Problem("the table of addresses lacks it")
            if address not in self._sessions:
                target = Target(host, address, self._timeout_s)
                self._sessions[address] = RedfishSession(config, target)
            chassis = for_host(config.chassis or {}, host)
            bounds = Limit(None, config.lowest_watts, config.highest_watts)
            self._nodes[host] = RedfishNode(self._sessions[address], chassis, bounds)
        return self._nodes[host]

    async def _log_out(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(CLOSING_S):
                await asyncio.gather(*(session.close() for session in self._sessions.values()))
