"""The `[pusher]` section."""

import os
import socket
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from rackloop.client.connection import DEFAULT_URL
from rackloop.collectors.broker import BrokerAddress, is_broker
from rackloop.collectors.sources import source_type
from rackloop.core.clock import DAY, HOUR, MILLISECOND, SECOND
from rackloop.core.config import Duration, Section
from rackloop.core.series import series_key
from rackloop.core.user_folders import user_folder


class PusherConfig(Section, frozen=True):
    # Agents or brokers; by default RACKLOOP_URL, else the agent on this machine.
    to: str | tuple[str, ...] | None = None
    timeout: Duration = Duration(10 * SECOND)  # for an answer, before the next one is tried
    # After a tick, the time over which a fleet delivers; by default a fifth of the interval, or
    # none on loopback.
    spread: Duration | None = None
    mqtt_password_file: Path | None = None  # otherwise RACKLOOP_MQTT_PASSWORD
    interval: Duration = Duration(10 * SECOND)  # between ticks, from 10ms to 1d
    host: str | None = None  # the label; by default the host name up to its first dot
    # For every series; a sensor's own label of the same name wins.
    labels: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)
    # The automatic ones to read; by default all that it finds.
    sources: tuple[str, ...] | None = None
    procfs: Path = Path("/proc")  # for containers and recorded trees
    sysfs: Path = Path("/sys")  # likewise
    # By default rackloop/spool/HOST under XDG_STATE_HOME or ~/.local/state.
    spool: Path | None = None
    # The spool's bound; by default 256, and 6 for each device. 0 keeps it off the disk.
    disk_megabytes: int | None = None
    # For what the disk cannot take; by default 3, and 0.15 for each device.
    memory_megabytes: int | None = None

    @property
    def host_label(self) -> str:
        return self.host or socket.gethostname().partition(".")[0]

    @property
    def addresses(self) -> list[str]:
        given = self.to or os.environ.get("RACKLOOP_URL") or DEFAULT_URL
        texts = [given] if isinstance(given, str) else given
        return [url.strip() for text in texts for url in text.split(",")]

    def state_folder(self, purpose: str) -> Path:
        # By host, because a cluster's nodes share home folders.
        return user_folder("state") / purpose / quote(self.host_label, safe="")

    def __post_init__(self) -> None:
        if self.to is not None and not (self.to and all(self.addresses)):
            raise ValueError("to has an empty address")
        for url in filter(is_broker, self.addresses):
            BrokerAddress.parse(url)
        if not 10 * MILLISECOND <= self.interval <= DAY:
            raise ValueError("interval must be between 10ms and 1d")
        if not 0 < self.timeout <= HOUR:
            raise ValueError("timeout must be more than 0s and at most 1h")
        if self.spread is not None and not 0 <= self.spread < self.interval:
            raise ValueError("spread must be shorter than the interval")
        if self.disk_megabytes is not None and self.disk_megabytes < 0:
            raise ValueError("disk_megabytes must not be negative")
        if self.memory_megabytes is not None and self.memory_megabytes < 1:
            raise ValueError("memory_megabytes must be at least 1")
        if self.spool and self.disk_megabytes == 0:
            raise ValueError("spool names a folder, but disk_megabytes = 0 rules out the disk")
        for source in self.sources or ():
            source_type(source)
        if self.host == "":
            raise ValueError("host must not be empty")
        check_labels(self.labels)
        series_key("", {"host": self.host or ""})  # refuses control characters


def check_labels(labels: Mapping[str, str]) -> None:
    if "host" in labels:
        raise ValueError("host has a setting of its own; take it out of labels")
    for label in labels:
        if not label or label.startswith("__"):
            raise ValueError(f"{label!r} cannot be a label's name")
    series_key("", labels)
