"""The three places in which Redfish keeps a chassis's power limit."""

import contextlib
from typing import NamedTuple

from rackloop.collectors.devices.points import number_in
from rackloop.collectors.devices.redfish_nodes import contents, nodes
from rackloop.collectors.devices.redfish_parts import chassis_meter, last_segment, power_controls
from rackloop.collectors.devices.redfish_session import (
    RedfishSession,
    Resource,
    inner,
    is_expanded,
    link,
    text,
)
from rackloop.collectors.devices.web import BadReply
from rackloop.collectors.source import Problem

ENABLE = "enable power capping in the BMC, and check its licence"

_ACTIVE_MODES = ("Automatic", "Manual")  # HPE Cray takes the first, and Lenovo the second


class Limit(NamedTuple):
    """None is unknown, or for `watts`, no limit."""

    watts: float | None
    lowest: float | None
    highest: float | None
    is_enforced: bool = True  # some BMCs keep a limit that they do not apply


class Control(NamedTuple):
    """A member of a chassis's Controls."""

    uri: str

    def limit(self, control: Resource) -> Limit:
        is_on = control.get("ControlMode") != "Disabled"
        return Limit(
            _watts(control, "SetPoint") if is_on else None,
            _watts(control, "AllowableMin", "SettingRangeMin"),
            _watts(control, "AllowableMax", "SettingRangeMax"),
        )

    def changes(self, control: Resource, watts: int | None) -> list[Resource]:
        """The bodies to try, until one is accepted."""
        if "ControlMode" not in control:
            return [{"SetPoint": watts}]
        if watts is None:
            return [{"ControlMode": "Disabled"}]
        modes = sorted(_ACTIVE_MODES, key=lambda mode: mode != control["ControlMode"])
        return [{"ControlMode": mode, "SetPoint": watts} for mode in modes]


class Excerpt(NamedTuple):
    """A control that only the chassis's EnvironmentMetrics shows, as in OpenBMC."""

    uri: str

    def limit(self, metrics: Resource) -> Limit:
        return Control(self.uri).limit(_excerpt(metrics))

    def changes(self, metrics: Resource, watts: int | None) -> list[Resource]:
        bodies = Control(self.uri).changes(_excerpt(metrics), watts)
        return [{"PowerLimitWatts": body} for body in bodies]


class PowerControl(NamedTuple):
    """An entry of the older Power resource."""

    uri: str
    place: int

    def limit(self, power: Resource) -> Limit:
        entry = _power_controls(power).get(self.place, {})
        if "LimitInWatts" not in inner(entry, "PowerLimit"):
            raise Problem(f"{self.uri} has no PowerLimit", ENABLE)
        watts = _watts(entry["PowerLimit"], "LimitInWatts")
        is_enforced = inner(entry, "Status").get("State") != "Disabled"
        return Limit(watts, None, _watts(entry, "PowerCapacityWatts"), is_enforced)

    def changes(self, power: Resource, watts: int | None) -> list[Resource]:
        # To some BMCs 0 is the tightest of limits, so it only goes to one that holds it already.
        shown = inner(_power_controls(power).get(self.place), "PowerLimit").get("LimitInWatts")
        spellings = [None, 0] if watts is None and shown == 0 else [watts]
        untouched: list[Resource] = [{}] * self.place
        return [
            {"PowerControl": [*untouched, {"PowerLimit": {"LimitInWatts": each}}]}
            for each in spellings
        ]


Place = Control | Excerpt | PowerControl


class Search:
    """It keeps what it has read, so that a BMC too slow for one call gets there in several."""

    def __init__(self, session: RedfishSession, chassis_id: str | None) -> None:
        self._session, self._chassis_id = session, chassis_id
        self._resources: dict[str, Resource] = {}
        self._collections: dict[str, list[Resource]] = {}

    async def find(self) -> Place:
        try:
            place = await self._find()
        except Problem:
            self._forget()
            raise
        self._forget()
        return place

    async def _find(self) -> Place:
        chassis = await self._members("/redfish/v1/Chassis")
        node = self._node_among(chassis)
        for uri, control in (await self._members(link(chassis[node], "Controls"))).items():
            kind = text(control, "ControlType"), text(control, "PhysicalContext")
            is_settable = "SetPoint" in control and control.get("Implementation") != "Monitored"
            if kind == ("Power", "Chassis") and is_settable:
                return Control(uri)
        if uri := link(chassis[node], "EnvironmentMetrics"):
            with contextlib.suppress(BadReply):
                excerpt = _excerpt(await self._get(uri))
                if "SetPoint" in excerpt and "DataSourceUri" not in excerpt:
                    return Excerpt(uri)
        # Some servers hang their only Power resource on their main board.
        powered = [uri for uri, each in chassis.items() if link(each, "Power")]
        is_board = len(powered) == 1 and powered[0] in contents(node, chassis)
        if uri := link(chassis[powered[0] if is_board else node], "Power"):
            power = await self._get(uri)
            controls = list(power_controls(power))
            if whole := chassis_meter(controls):
                return PowerControl(uri, list(_power_controls(power))[controls.index(whole)])
        raise Problem(f"{node} offers no power limit", "check that the node is on, and the licence")

    def _node_among(self, chassis: dict[str, Resource]) -> str:
        if self._chassis_id is None:
            found = nodes(chassis, all_known=True)
        else:
            found = [uri for uri in chassis if last_segment(uri) == self._chassis_id]
        if len(found) != 1:
            names = ", ".join(map(last_segment, found or chassis)) or "none"
            remedy = f"set chassis; the BMC has {names}"
            raise Problem("cannot tell which chassis is the node", remedy)
        return found[0]

    async def _members(self, uri: str) -> dict[str, Resource]:
        if uri not in self._collections:
            self._collections[uri] = await self._session.members(uri) if uri else []
        return {
            link(member).rstrip("/"): member
            if is_expanded(member)
            else await self._get(link(member))
            for member in self._collections[uri]
            if link(member)
        }

    async def _get(self, uri: str) -> Resource:
        if uri not in self._resources:
            self._resources[uri] = await self._session.get(uri)
        return self._resources[uri]

    def _forget(self) -> None:
        self._resources, self._collections = {}, {}


def _excerpt(metrics: Resource) -> Resource:
    return inner(metrics, "PowerLimitWatts")


def _power_controls(power: Resource) -> dict[int, Resource]:
    """By their places in the array, which may have gaps."""
    array = power.get("PowerControl")
    numbered = enumerate(array if isinstance(array, list) else [array])
    return {place: entry for place, entry in numbered if isinstance(entry, dict)}


def _watts(resource: Resource, *names: str) -> float | None:
    """Firmware writes 0 as well as null for what it does not have."""
    numbers = (number_in(resource.get(name)) for name in names)
    return next((float(number) for number in numbers if number and number > 0), None)
