"""The highest frequency of each cpufreq policy. The governor goes on choosing below it."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rackloop.collectors.actuators.part import (
    Found,
    Part,
    Setting,
    check_writable,
    read_number,
    write_number,
)
from rackloop.collectors.actuators.survey import Survey
from rackloop.collectors.source import Absent, Machine
from rackloop.collectors.sources.cpufreq import Cpufreq
from rackloop.collectors.sources.kernel_files import listing, read_label

_POLICIES = "devices/system/cpu/cpufreq"
_KILO = 1000
_NO_CEILING = (2**31 - 1) * _KILO  # what the kernel holds until somebody writes one
_GLANCES, _GLANCE_S = 50, 0.005  # for the kernel's worker to apply a write


class Policy(NamedTuple):
    name: str
    folder: Path

    def read(self) -> Setting:
        limit, floor, rated = (
            _KILO * read_number(self.folder / file)
            for file in ("scaling_max_freq", "cpuinfo_min_freq", "cpuinfo_max_freq")
        )
        return Setting(limit, True, limit, floor, max(rated, limit))

    def check(self) -> None:
        check_writable(self.folder / "scaling_max_freq")

    def write(self, limit: float, is_on: bool) -> None:
        kilohertz = int(limit // _KILO)
        # Without turbo the highest frequency is lower, and as a ceiling it would keep turbo out.
        if limit == _NO_CEILING and not self._lacks_turbo():
            kilohertz = read_number(self.folder / "cpuinfo_max_freq")
        write_number(self.folder / "scaling_max_freq", kilohertz)

    def _lacks_turbo(self) -> bool:
        boosts = (read_label(folder / "boost") for folder in (self.folder, self.folder.parent))
        return "0" in boosts or read_label(self.folder.parents[1] / "intel_pstate/no_turbo") == "1"


def find_policies(machine: Machine) -> Found:
    root = machine.sysfs / _POLICIES
    parts: list[Part] = [
        Policy(name, root / name) for name in listing(root) if name.startswith("policy")
    ]
    return Found(parts, [] if parts else [Absent(Cpufreq.absence, Cpufreq.remedy_for_absence)])


def own_ceilings(survey: Survey, shown: Mapping[str, Setting]) -> dict[str, Setting]:
    """What each policy must be given back, which is not always what it shows.

    `scaling_max_freq` shows the lowest of what was written to it and the limits of the firmware
    and the driver. The latter would stay for good if they were written back. Only lifting the
    ceiling tells them apart: a written one goes, and the others do not.
    """
    lowered = {name for name, each in shown.items() if each.limit < each.rated}
    lifted = set()
    for name in lowered:
        with survey.noting():
            survey.parts[name].write(_NO_CEILING, True)
            lifted.add(name)
    written = lowered - lifted
    for _ in range(_GLANCES):
        for name in lifted - written:
            with survey.noting():
                if survey.parts[name].read().limit > shown[name].limit:
                    written.add(name)
                    survey.parts[name].write(shown[name].limit, True)
        if lifted <= written:
            break
        time.sleep(_GLANCE_S)
    return {
        name: each if name in written else replace(each, limit=_NO_CEILING, held=each.rated)
        for name, each in shown.items()
    }


def is_slowed_by_firmware(machine: Machine) -> bool:
    """As far as the driver tells: acpi-cpufreq does, and intel_pstate does not."""
    root = machine.sysfs / _POLICIES
    for name in listing(root):
        limit, shown, steps = (
            read_label(root / name / file)
            for file in ("bios_limit", "scaling_max_freq", "scaling_available_frequencies")
        )
        if limit and limit == shown and limit in steps.split()[1:]:  # the highest comes first
            return True
    return False


def is_slowed_by_heat(machine: Machine) -> bool:
    """Whether the kernel's thermal governor lowers `scaling_max_freq`, through ACPI or directly."""
    root = machine.sysfs / "class/thermal"
    return any(
        read_label(root / name / "type").startswith(("Processor", "cpufreq-", "thermal-cpufreq-"))
        and read_label(root / name / "cur_state") not in ("", "0")
        for name in listing(root)
    )
