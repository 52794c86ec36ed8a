"""Where a loop's set point is, on a device that speaks SNMP."""

import math

from rackloop.collectors.devices.addresses import Address
from rackloop.collectors.devices.shared_keys import WithSharedKeys
from rackloop.collectors.devices.snmp_login import SnmpLogin
from rackloop.collectors.devices.snmp_messages import encode_oid
from rackloop.core.clock import MINUTE, SECOND
from rackloop.core.config import Duration, Section

_PORT = 161

ByRack = str | dict[str, str]  # a template with {rack}, or a table by rack


class SnmpConfig(
    Section,
    SnmpLogin,
    metaclass=WithSharedKeys,
    frozen=True,
    kw_only=True,
    tag="snmp",
    tag_field="type",
):
    """The setting is `number * scale + offset`."""

    address: ByRack  # a text in which {rack} is replaced, or a table by rack
    oid: ByRack  # of the set point; also a template or a table
    scale: float = 1.0  # °C = the unit's number * scale + offset
    offset: float = 0.0  # added after scaling
    timeout: Duration = Duration(2 * SECOND)  # of one request

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (1e-9 <= self.scale < math.inf and math.isfinite(self.offset)):
            raise ValueError("scale must be above 0 (1e-9 at least), and it and offset finite")
        if not 0 < self.timeout <= MINUTE:
            raise ValueError("timeout must be more than 0s and at most 1m")
        for address in _examples(self.address):
            Address.parse(address, _PORT)
        for oid in _examples(self.oid):
            encode_oid(oid)

    def place(self, rack: str) -> tuple[Address, str]:
        """Raises ValueError if the rack has none."""
        address, oid = (
            each.replace("{rack}", rack) if isinstance(each, str) else each.get(rack)
            for each in (self.address, self.oid)
        )
        if address is None or oid is None:
            raise ValueError("the actuator has no `address` or no `oid` for it")
        encode_oid(oid)
        return Address.parse(address, _PORT), oid.lstrip(".")

    def device(self, rack: str) -> str:
        try:
            address, oid = self.place(rack)
        except ValueError:
            return f"unknown unit of {rack}"
        context = f" in {self.context}" if self.context else ""
        return f"setting {oid}{context} at {address}"


def _examples(setting: ByRack) -> list[str]:
    return [setting.replace("{rack}", "1")] if isinstance(setting, str) else [*setting.values()]
