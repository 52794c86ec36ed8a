"""How one value for the whole node relates to the limits of its parts."""

import functools
import math
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Protocol

from rackloop.collectors.actuators.config import FrequencyBounds, PowerBounds
from rackloop.collectors.actuators.cpufreq import (
    find_policies,
    is_slowed_by_firmware,
    is_slowed_by_heat,
    own_ceilings,
)
from rackloop.collectors.actuators.part import Found, Setting
from rackloop.collectors.actuators.rapl import find_packages
from rackloop.collectors.actuators.survey import Survey
from rackloop.collectors.source import Absent, Machine, Problem
from rackloop.collectors.sources.kernel_files import listing, read_label
from rackloop.collectors.sources.nvml import has_driver
from rackloop.core.clock import SECOND

if TYPE_CHECKING:
    from rackloop.collectors.actuators.nvml import Boards

Ranges = Mapping[str, tuple[int, int]]  # each part's lowest and highest limit


class Quantity(Protocol):
    lowest: float  # these two are the config's
    highest: float
    longest_s: float  # that a value lasts
    shortfall: float  # by which a part may read back less than it was given

    def find(self) -> Found: ...

    def note(self, shown: Mapping[str, Setting]) -> None:
        """Is told what the parts show while nothing is set."""

    def hides_originals(self, shown: Mapping[str, Setting]) -> str:
        """Why the parts do not show their own limits now, if they do not."""

    def originals(self, survey: Survey, shown: Mapping[str, Setting]) -> Mapping[str, Setting]:
        """Of parts that showed this before any write. It may write, so `shown` must be saved."""

    def whole(self, limits: Collection[float]) -> float: ...

    def split(self, value: float, ranges: Ranges) -> dict[str, int]:
        """Never outside the ranges. Within them, the whole is at most `value`."""

    def show(self, value: float) -> str: ...

    def close(self) -> None: ...


class Power:
    longest_s = math.inf
    shortfall = 1.0  # RAPL rounds down to its unit

    def __init__(self, bounds: PowerBounds, machine: Machine) -> None:
        self.lowest: float = bounds.lowest_watts
        self.highest = bounds.highest_watts or math.inf
        self._bounds, self._machine = bounds, machine
        self._boards: Boards | None = None

    def find(self) -> Found:
        finders = {"rapl": lambda: find_packages(self._machine), "nvml": self._find_boards}
        founds = [finders[kind]() for kind in dict.fromkeys(self._bounds.parts or finders)]
        parts = [part for found in founds for part in found.parts]
        problems = [problem for found in founds for problem in found.problems]
        if parts and not self._bounds.parts:
            problems = [problem for problem in problems if not isinstance(problem, Absent)]
        return Found(parts, problems)

    def note(self, shown: Mapping[str, Setting]) -> None:
        pass

    def hides_originals(self, shown: Mapping[str, Setting]) -> str:
        return ""

    def originals(self, survey: Survey, shown: Mapping[str, Setting]) -> Mapping[str, Setting]:
        return shown

    def whole(self, limits: Collection[float]) -> float:
        return self._bounds.rest_watts + sum(limits)

    def split(self, value: float, ranges: Ranges) -> dict[str, int]:
        """Each part gets the same fraction of its range, in whole watts that add up."""
        room = sum(high - low for low, high in ranges.values())
        spare = min(max(int(value - self.whole([low for low, _ in ranges.values()])), 0), room)
        limits, covered, given = {}, 0, 0
        for name, (low, high) in sorted(ranges.items()):
            covered += high - low
            due = spare * covered // max(room, 1)
            limits[name], given = low + due - given, due
        return limits

    def show(self, value: float) -> str:
        return f"{value:g} W"

    def close(self) -> None:
        if self._boards:
            self._boards.close()

    @functools.cached_property
    def _has_gpu(self) -> bool:
        """Whether the PCI bus has a display or 3D controller of NVIDIA's."""
        root = self._machine.sysfs / "bus/pci/devices"
        return any(
            read_label(root / name / "vendor") == "0x10de"
            and read_label(root / name / "class").startswith("0x03")
            for name in listing(root)
        )

    def _find_boards(self) -> Found:
        if not has_driver(self._machine):
            if self._has_gpu:
                remedy = 'load it, or set parts = ["rapl"] and count the GPUs in rest_watts'
                return Found([], [Problem("an NVIDIA GPU has no driver", remedy)])
            return Found([], [Absent("no NVIDIA driver is loaded")])
        from rackloop.collectors.actuators.nvml import Boards  # pynvml takes 4 MB

        self._boards = self._boards or Boards(self._machine)
        return self._boards.find()


class Frequency:
    highest = math.inf
    shortfall = math.inf  # the kernel rounds down to a P-state, and shows thermal limits here too

    def __init__(self, bounds: FrequencyBounds, machine: Machine) -> None:
        self.lowest, self.longest_s = bounds.lowest_hertz, bounds.longest / SECOND
        self._machine = machine
        self._ceilings: dict[str, float] = {}  # the highest of each policy since it last had none

    def find(self) -> Found:
        return find_policies(self._machine)

    def note(self, shown: Mapping[str, Setting]) -> None:
        for name, each in shown.items():
            if each.limit >= self._ceilings.get(name, 0):
                self._ceilings[name] = each.limit if each.limit < each.rated else 0

    def hides_originals(self, shown: Mapping[str, Setting]) -> str:
        """Another's limit hides a higher ceiling of the site's, which any write would replace."""
        if is_slowed_by_heat(self._machine):
            return "the kernel is slowing a hot CPU"
        if is_slowed_by_firmware(self._machine):
            return "the firmware is slowing a CPU"
        for name, each in shown.items():
            if each.limit < (ceiling := self._ceilings.get(name, 0)):
                return (
                    f"something holds {name} below its earlier ceiling of {self.show(ceiling)}; "
                    "if that is the site's wish, restart the pusher"
                )
        return ""

    def originals(self, survey: Survey, shown: Mapping[str, Setting]) -> Mapping[str, Setting]:
        return own_ceilings(survey, shown)

    def whole(self, limits: Collection[float]) -> float:
        return max(limits)

    def split(self, value: float, ranges: Ranges) -> dict[str, int]:
        hertz = int(value // 1000 * 1000)
        return {name: min(max(hertz, low), high) for name, (low, high) in ranges.items()}

    def show(self, value: float) -> str:
        return f"{value / 1e6:g} MHz"

    def close(self) -> None:
        pass
