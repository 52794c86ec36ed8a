"""What a source of readings is. Each one is a file under `sources/`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol


class Machine(NamedTuple):
    """Where the kernel's files are: elsewhere in a container or a recorded tree."""

    procfs: Path
    sysfs: Path


class Sensor(NamedTuple):
    name: str
    kind: int  # FLOAT, INT or UINT
    labels: Mapping[str, str] = {}


class Reading(NamedTuple):
    """One value for each sensor. A sensor that has no value now is left out, never set to 0.

    Handing over the same `sensors` object while nothing comes or goes spares comparing them.
    It must not be changed afterwards.
    """

    sensors: Sequence[Sensor]
    values: Sequence[float]


class Source(Protocol):
    def read(self) -> Reading:
        """Called once a tick, from any thread but never twice at once. It may block or raise."""


def read_kernel_file(path: Path) -> str:
    """`path.read_text()` in half the system calls, which are most of a small file's cost."""
    chunks = []
    descriptor = os.open(path, os.O_RDONLY)
    try:
        # The kernel may answer with a page at a time, so only an empty read marks the end.
        while chunk := os.read(descriptor, 1 << 16):
            chunks.append(chunk)
    finally:
        os.close(descriptor)
    return b"".join(chunks).decode(errors="backslashreplace")
