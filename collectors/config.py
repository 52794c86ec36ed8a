"""The `[pusher]` section."""

import socket
from pathlib import Path

from rackloop.collectors.sources import SOURCES
from rackloop.core.clock import DAY, MILLISECOND, SECOND
from rackloop.core.config import Duration, Section, suggest
from rackloop.core.series import series_key


class PusherConfig(Section, frozen=True):
    to: str | None = None  # the agent; by default RACKLOOP_URL, else the one on this machine
    interval: Duration = Duration(10 * SECOND)
    host: str | None = None  # by default the host name up to its first dot
    labels: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)
    sources: tuple[str, ...] = tuple(SOURCES)
    procfs: Path = Path("/proc")
    sysfs: Path = Path("/sys")
    spool: Path | None = None  # by default under the user's state folder
    disk_megabytes: int = 256  # 0 keeps the spool off the disk
    memory_megabytes: int = 3  # for what the disk cannot take

    @property
    def host_label(self) -> str:
        return self.host or socket.gethostname().partition(".")[0]

    def __post_init__(self) -> None:
        if not 10 * MILLISECOND <= self.interval <= DAY:
            raise ValueError("interval must be between 10ms and 1d")
        if self.disk_megabytes < 0:
            raise ValueError("disk_megabytes must not be negative")
        if self.memory_megabytes < 1:
            raise ValueError("memory_megabytes must be at least 1")
        if self.spool and not self.disk_megabytes:
            raise ValueError("spool names a folder, but disk_megabytes = 0 rules out the disk")
        if not self.sources:
            raise ValueError(f"sources is empty; choose from {', '.join(SOURCES)}")
        for source in self.sources:
            if source not in SOURCES:
                raise ValueError(f"unknown source {source!r}{suggest(source, SOURCES)}")
        if self.host == "":
            raise ValueError("host must not be empty")
        if "host" in self.labels:
            raise ValueError("host has a setting of its own; take it out of labels")
        for label in self.labels:
            if not label or label.startswith("__"):
                raise ValueError(f"{label!r} cannot be a label's name")
        series_key("", {**self.labels, "host": self.host or ""})  # refuses control characters
