"""The long-term power limit of each CPU package, through powercap."""

from pathlib import Path
from typing import NamedTuple

from rackloop.collectors.actuators.part import (
    Found,
    Part,
    Setting,
    check_writable,
    read_number,
    write_number,
)
from rackloop.collectors.source import Absent, Machine, Problem
from rackloop.collectors.sources.kernel_files import read_label
from rackloop.collectors.sources.rapl_zones import find_zones

_MICRO = 1_000_000
_FLOOR_SHARE = 0.25  # of the rated power; the driver names no minimum, and would take even 0
_UNLOCK = "if the BIOS has locked the limit, unlock it there or cap through Redfish"


class Package(NamedTuple):
    """Constraint 0 is the long-term one. Its maximum is the TDP, and that of 1 the peak."""

    name: str
    folder: Path

    def read(self) -> Setting:
        limit = read_number(self._limit) / _MICRO
        is_on = bool(read_number(self.folder / "enabled"))
        rated, peak = self._most_watts(0), self._most_watts(1)
        if not (rated or limit):
            raise Problem(f"{self.name} has neither a rated power nor a limit")
        rated = rated or limit
        if is_on and limit:
            held = min(limit, peak) if peak > rated else limit
        else:
            held = max(rated, peak)
        return Setting(limit, is_on, held, _FLOOR_SHARE * rated, rated)

    def check(self) -> None:
        check_writable(self._limit)

    def write(self, limit: float, is_on: bool) -> None:
        # The switch also moves the short-term limit's, and the clamp, without which the package
        # stays at its base frequency whatever the limit. Neither shows in any file.
        switch = self.folder / "enabled"
        was_on, microwatts = bool(read_number(switch)), round(limit * _MICRO)
        is_lowered = microwatts < read_number(self._limit)
        short_term = read_label(self.folder / "constraint_1_power_limit_uw")
        throttles = short_term.isdecimal() and int(short_term) / _MICRO < (self._most_watts(0) or 1)
        if is_on and not was_on and throttles:
            what = f"switching {self.name} on would apply a short-term limit below its TDP"
            raise Problem(what, "raise constraint_1_power_limit_uw")
        if was_on and not is_on:
            write_number(switch, 0, _UNLOCK)
        write_number(self._limit, microwatts, _UNLOCK)
        if is_on and (not was_on or (is_lowered and not throttles)):
            write_number(switch, 1, _UNLOCK)

    @property
    def _limit(self) -> Path:
        return self.folder / "constraint_0_power_limit_uw"

    def _most_watts(self, constraint: int) -> float:
        """0 if it is not known."""
        text = read_label(self.folder / f"constraint_{constraint}_max_power_uw")
        return int(text) / _MICRO if text.isdecimal() else 0


def find_packages(machine: Machine) -> Found:
    parts: list[Part] = [
        Package(f"package {zone.socket}" + (zone.die and f" die {zone.die}"), zone.folder)
        for zone in find_zones(machine)
        if zone.domain == "package" and zone.can_cap
    ]
    absence = Absent("no CPU package has a RAPL limit", "load intel_rapl_msr; AMD's CPUs have none")
    return Found(parts, [] if parts else [absence])
