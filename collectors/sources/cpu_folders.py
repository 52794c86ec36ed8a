"""The CPUs' folders in sysfs."""

import re
from pathlib import Path

from rackloop.collectors.source import read_kernel_file
from rackloop.collectors.sources.kernel_files import listing

_CPUS = "devices/system/cpu"


def cpu_folders(sysfs: Path) -> dict[str, str]:
    """By the CPU's number. Those that are offline are among them."""
    root = sysfs / _CPUS
    names = (name for name in listing(root) if re.fullmatch(r"cpu\d+", name))
    return {name.removeprefix("cpu"): f"{root}/{name}" for name in names}


def online_cpus(sysfs: Path) -> str:
    """As the kernel lists them, such as "0-63,128-191". With gaps, that is too long for a label."""
    try:
        return read_kernel_file(sysfs / _CPUS / "online").strip()
    except OSError:
        return ""
