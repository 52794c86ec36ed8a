"""One node's power limit in its BMC."""

import math
import time

import msgspec

from rackloop.collectors.devices.redfish_session import RedfishSession, Resource, error_id
from rackloop.collectors.devices.web import BadReply
from rackloop.controllers.actuators.redfish_limits import ENABLE, Limit, Place, Search
from rackloop.core.commands import Command, Status

DOUBT_S = 120.0  # for which a BMC may still act on a request that it has not settled

_ATTEMPTS = 3  # with a tag of the resource
_ANY_TAG = "*"  # safe, since the limit that is sent does not depend on the one that was read


class RedfishNode:
    """For one task at a time. It raises Problem if the limit cannot be read."""

    def __init__(self, session: RedfishSession, chassis: str | None, bounds: Limit) -> None:
        self.session = session
        self._search, self._bounds = Search(session, chassis), bounds
        self._place: Place | None = None
        self._original: float | None = None  # from before the first write, until a release
        self._stamp = (-1, -1)
        self._doubts: list[tuple[float, float]] = []  # until when, and what watts

    async def obey(self, command: Command | None) -> Status:
        fault = ""
        if command and command.stamp < self._stamp:
            fault = "refused, since a newer command has been sent"
        elif command:
            self._stamp = command.stamp
            return await (self._probe() if command.action == "probe" else self._change(command))
        _, resource, _ = await self._get()
        return self._status(resource, fault)

    async def _probe(self) -> Status:
        """Nothing but a write shows that the account may, and that the BMC has the licence."""
        place, resource, etag = await self._get()
        watts = place.limit(resource).watts
        if (held := self._status(resource).value) is None:
            return self._status(resource)
        fault = await self._patch([round(watts) if watts else None], held, resource, etag)
        return self._status((await self._get())[1], fault)

    async def _change(self, command: Command) -> Status:
        place, resource, etag = await self._get()
        before, is_release = self._status(resource), command.action == "release"
        wanted = self._original if is_release and command.value is None else command.value
        if wanted is None or wanted <= 0 or before.highest is None:
            fault = before.fault or "refused, since the limit to set is not known"
            return msgspec.structs.replace(before, fault=fault)
        self._original = before.original
        watts: int | None = None  # no limit
        allowed = place.limit(resource).highest or math.inf
        if not is_release:
            most = min(wanted, before.highest, allowed)
            watts = max(math.floor(most), math.ceil(before.lowest or 1))
        elif wanted != before.highest and wanted < allowed:  # the others stand for no limit
            watts = round(wanted)
        # Some BMCs can change their limit, and not remove it.
        choices: list[int | None] = [watts] if watts else [None, math.floor(min(wanted, allowed))]
        fault = ""
        if place.limit(resource).watts != watts:
            fault = await self._patch(choices, watts or before.highest, resource, etag)
            _, resource, _ = await self._get()
        if not fault and (held := place.limit(resource).watts) not in choices:
            fault = f"the BMC holds {_shown(held)} instead of {_shown(watts)}"
        if not fault and not is_release and not wanted - 1 < (watts or 0) <= wanted:
            fault = f"clamped to {watts} W"
        if is_release and not fault:
            self._original = None
        return self._status(resource, fault)

    async def _patch(
        self, choices: list[int | None], most: float, resource: Resource, etag: str
    ) -> str:
        """Set the first of these limits that the BMC takes. Returns why it failed, if it did."""
        assert self._place
        place = self._place
        bodies = [body for watts in choices for body in place.changes(resource, watts)]
        conflicts = 0
        while True:
            self._doubts.append((time.monotonic() + DOUBT_S, most))
            reply = await self.session.request("PATCH", place.uri, bodies[0], etag)
            if reply.status == 202 or reply.status >= 500:
                return f"the BMC answered {reply.status_text}, and may yet set the limit"
            if reply.status < 300:
                # Some answer first and act later. Until the limit shows, the doubt stays.
                if place.limit((await self._get())[1]).watts in choices:
                    self._doubts.pop()
                return ""
            self._doubts.pop()
            if reply.status in (412, 428) and etag != _ANY_TAG:
                conflicts += 1
                etag = await self._next_tag(etag) if conflicts < _ATTEMPTS else _ANY_TAG
            elif reply.status == 400 and len(bodies) > 1:
                del bodies[0]
            else:
                return f"the BMC refused the limit ({reply.status_text}, {error_id(reply)})"

    async def _next_tag(self, refused: str) -> str:
        """Readings change the tag too. If it is the same, the BMC may take no weak ones."""
        _, _, fresh = await self._get()
        return (fresh.removeprefix("W/") if fresh == refused else fresh) or _ANY_TAG

    async def _get(self) -> tuple[Place, Resource, str]:
        place = self._place = self._place or await self._search.find()
        try:
            return place, *await self.session.get_with_etag(place.uri)
        except BadReply:
            self._place = None
            raise

    def _status(self, resource: Resource, fault: str = "") -> Status:
        assert self._place
        limit, bounds = self._place.limit(resource), self._bounds
        lowest = max(filter(None, (limit.lowest, bounds.lowest)), default=None)
        highest = bounds.highest or limit.highest
        held = limit.watts or highest
        enforced = held if limit.is_enforced else highest
        self._doubts = [doubt for doubt in self._doubts if doubt[0] > time.monotonic()]
        value = enforced and max([enforced, *(watts for _, watts in self._doubts)])
        if highest is None:
            fault = fault or "the BMC does not say what the node can draw; set highest_watts"
        elif limit.watts and not limit.is_enforced:
            fault = fault or f"the BMC does not apply its limit; {ENABLE}"
        elif value != enforced:
            fault = fault or "an unconfirmed request for a higher limit may yet take effect"
        # Some BMCs forget the limit when they or their node restart.
        return Status(value, lowest, highest, self._original or held, highest, fault)


def _shown(watts: float | None) -> str:
    return f"{watts:g} W" if watts else "no limit"
