"""Where Slurm keeps its jobs' cgroups, and which job a process belongs to."""

import errno
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rackloop.collectors.source import Machine, read_kernel_file
from rackloop.collectors.sources.kernel_files import listing

# A build for several slurmd on a host, such as Debian's, puts the node's name in the path.
_V1_TOP = re.compile(r"slurm(?:_([\w.-]+))?", re.ASCII)
_V2_TOP = re.compile(r"(?:([\w.-]+)_)?slurmstepd\.scope", re.ASCII)
# From Slurm 26.05 on, the folder is named by the job's SLUID, which does not hold its id.
_JOB = re.compile(r"job_([0-9]+)|s[0-9A-Z]{13}")
_MEMBERSHIP = re.compile(
    rf"^\d+:[^:]*:(?:/\.\.)*(?P<folder>"
    rf"/(?:{_V1_TOP.pattern}/uid_\d+|[^/\n]+\.slice/{_V2_TOP.pattern})/(?:{_JOB.pattern}))(?:/|$)",
    re.ASCII | re.MULTILINE,
)
_PID = re.compile(r"^[0-9]{1,10}$", re.MULTILINE)
_STEP_DAEMON = re.compile(r"slurmstepd: \[([0-9]+)\.")
_V1_CONTROLLERS = ("cpuacct", "memory", "cpuset")
V2 = ""  # in place of a controller, since all share one folder
SHOW_PROCESSES = "let the pusher see all processes (ProtectProc=default in systemd; no hidepid)"


class JobCgroup(NamedTuple):
    node: str  # Slurm's name for this host, where the path has it
    folders: dict[str, str]  # by controller


def job_cgroups(sysfs: Path) -> dict[str, JobCgroup] | None:
    """By their paths within a hierarchy. None if Slurm has made no cgroup at all."""
    tops = list(_tops(f"{sysfs}/fs/cgroup"))
    jobs: dict[str, JobCgroup] = {}
    for controller, root, top, node in tops:
        parents = [top]
        if controller != V2:
            parents = [f"{top}/{uid}" for uid in listing(root + top) if uid.startswith("uid_")]
        for parent in parents:
            for name in filter(_JOB.fullmatch, listing(root + parent)):
                path = f"{parent}/{name}"
                jobs.setdefault(path, JobCgroup(node, {})).folders[controller] = root + path
    return jobs if tops else None


def job_id_of_cgroup(machine: Machine, path: str) -> str | None:
    """The raw id, which for a task of an array or a part of a heterogeneous job is its own."""
    name = path.rpartition("/")[2]
    if name.startswith("job_"):
        return name.removeprefix("job_")
    folder = f"{machine.sysfs}/fs/cgroup{path}"
    for step in listing(folder):
        if step.startswith("step_"):
            for pid in _PID.findall(text_or_nothing(f"{folder}/{step}/slurm/cgroup.procs")):
                if title := _STEP_DAEMON.match(text_or_nothing(f"{machine.procfs}/{pid}/cmdline")):
                    return title[1]
    return None


def job_id_of_process(machine: Machine, pid: int) -> str | None:
    try:
        membership = _MEMBERSHIP.search(text_or_nothing(f"{machine.procfs}/{pid}/cgroup"))
        return job_id_of_cgroup(machine, membership["folder"]) if membership else None
    except (OSError, ValueError):  # it is hidden, or no path
        return None


def hides_processes(machine: Machine) -> bool:
    return not os.access(machine.procfs / "1/cgroup", os.R_OK)


def is_deserted(cgroup: JobCgroup) -> bool:
    """Whether it and all below it are known to hold no process."""
    known = False
    for top in cgroup.folders.values():
        for folder, _, files in os.walk(top):
            if "cgroup.procs" in files:
                if text_or_nothing(f"{folder}/cgroup.procs"):
                    return False
                known = True
    return known


def text_or_nothing(path: str) -> str:
    """Jobs and processes end at any moment, and a controller may be off."""
    try:
        return read_kernel_file(path)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENODEV, errno.ESRCH):
            return ""
        raise


def _tops(cgroups: str) -> Iterator[tuple[str, str, str, str]]:
    """The controller, its root, the path below that and the node's name."""
    for name in listing(cgroups):
        folder = f"{cgroups}/{name}"
        if name in _V1_CONTROLLERS:
            for top in filter(None, map(_V1_TOP.fullmatch, listing(folder))):
                yield name, folder, f"/{top[0]}", top[1] or ""
        elif name.endswith(".slice"):
            for top in filter(None, map(_V2_TOP.fullmatch, listing(folder))):
                yield V2, cgroups, f"/{name}/{top[0]}", top[1] or ""
