"""The pusher: each tick, read the sources into the spool, which the sender empties."""

import logging
import os
import threading
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from rackloop.collectors.config import PusherConfig
from rackloop.collectors.destinations import delivery_offset_s
from rackloop.collectors.packing import Packer
from rackloop.collectors.sampler import Sampler
from rackloop.collectors.sender import Sender
from rackloop.collectors.source import Machine, Reading, Sensor, Source
from rackloop.collectors.sources import SOURCES
from rackloop.collectors.spool import Spool
from rackloop.collectors.ticks import ticks
from rackloop.collectors.transport import Transport
from rackloop.core.clock import SECOND, Clock, system_clock
from rackloop.core.errors import BadInput, RackloopError
from rackloop.core.series import UINT

log = logging.getLogger(__name__)

_LAST_DELIVERY_S = 3.0
_TIMEOUT_SHARE = 0.8  # of the interval, so that a hung source costs no tick
_MEGABYTE = 1_000_000
_OWN_SENSORS = [
    Sensor("rackloop_pusher_ticks_total", UINT),
    Sensor("rackloop_pusher_backlog_bytes", UINT),
    Sensor("rackloop_pusher_dropped_samples_total", UINT),
    Sensor("rackloop_pusher_damaged_bytes_total", UINT),
    Sensor("rackloop_pusher_failed_deliveries_total", UINT),
    Sensor("rackloop_pusher_refused_deliveries_total", UINT),
]


def run_pusher(
    config: PusherConfig,
    sources: Mapping[str, Source],
    transport: Transport,
    stop: threading.Event,
    clock: Clock = system_clock,
) -> None:
    """Run until `stop` is set."""
    own, offset_s = Packer(_labels(config)), delivery_offset_s(config)
    with closing(open_spool(config)) as spool, closing(_sampler(config, sources)) as sampler:
        sender = Sender(spool, transport)
        sender.start()
        try:
            for count, time_ns in enumerate(ticks(config.interval, clock, stop.wait), 1):
                sender.hold(offset_s)
                figures = (count, spool.backlog_bytes, spool.dropped_samples, spool.damaged_bytes)
                unsent = [
                    own.pack(Reading(_OWN_SENSORS, (*figures, sender.failures, sender.refusals)))
                ]
                for readings in sampler.sample():
                    if readings:
                        spool.append(time_ns, readings + unsent)
                        sender.wake()
                        unsent = []
                    elif stop.is_set():
                        break
        finally:
            sender.stop(_LAST_DELIVERY_S)


def read_once(config: PusherConfig, sources: Mapping[str, Source]) -> dict[bytes, float]:
    """One reading of every source, by series key."""
    values: dict[bytes, float] = {}
    with closing(_sampler(config, sources)) as sampler:
        for readings in sampler.sample():
            for reading in readings:
                values |= reading.values()
        if sampler.all_failing:
            raise RackloopError("no source could be read")
    return values


def open_sources(config: PusherConfig) -> dict[str, Source]:
    if not config.procfs.is_dir():
        raise BadInput(f"procfs: {config.procfs} is not a folder")
    machine = Machine(config.procfs, config.sysfs)
    return {name: SOURCES[name](machine) for name in config.sources}


def open_spool(config: PusherConfig) -> Spool:
    disk_bytes = config.disk_megabytes * _MEGABYTE
    memory_bytes = config.memory_megabytes * _MEGABYTE
    if disk_bytes:
        folder = config.spool or _default_spool(config)
        try:
            return Spool(folder, disk_bytes, memory_bytes)
        except OSError as error:
            fault = f"cannot keep a spool in {folder}: {error.strerror}"
            if config.spool:
                raise BadInput(fault) from None
            log.warning("%s; keeping up to %d MB in memory", fault, config.memory_megabytes)
    return Spool(None, 0, memory_bytes)


def _default_spool(config: PusherConfig) -> Path:
    # Path.home() would raise for a user without one.
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    # By host, because a cluster's nodes share home folders.
    return Path(state, "rackloop", "spool", quote(config.host_label, safe=""))


def _labels(config: PusherConfig) -> dict[str, str]:
    return {**config.labels, "host": config.host_label}


def _sampler(config: PusherConfig, sources: Mapping[str, Source]) -> Sampler:
    return Sampler(sources, _labels(config), _TIMEOUT_SHARE * config.interval / SECOND)
