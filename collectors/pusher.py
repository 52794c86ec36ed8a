"""The pusher: each tick, read the sources into the spool, which the sender empties."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing

from rackloop.collectors.config import PusherConfig
from rackloop.collectors.destinations import delivery_offset_s
from rackloop.collectors.orders import Orders
from rackloop.collectors.packing import Packed, Packer
from rackloop.collectors.probes import TIMEOUT_SHARE, Probe
from rackloop.collectors.sampler import Sampler
from rackloop.collectors.sender import Sender
from rackloop.collectors.source import Device, Reading, Sensor
from rackloop.collectors.spool import Spool
from rackloop.collectors.ticks import ticks
from rackloop.core.clock import SECOND, Clock, system_clock
from rackloop.core.errors import BadInput, RackloopError
from rackloop.core.series import UINT

log = logging.getLogger(__name__)

_LAST_DELIVERY_S = 3.0
_MEGABYTE = 1_000_000
_FRAME_SERIES = 50_000
# The spool's default bounds. A device's share holds half an hour, and four ticks, of 2,000 sensors.
# Where a tick fills several segments, each sample brings its name along, which doubles its size.
_DISK_BYTES, _DISK_BYTES_A_DEVICE = 256 * _MEGABYTE, 6 * _MEGABYTE
_MEMORY_BYTES, _MEMORY_BYTES_A_DEVICE = 3 * _MEGABYTE, 150_000
_MOST_DEVICES_WITH_A_SHARE = 1_000
_OWN_SENSORS = [
    Sensor("rackloop_pusher_ticks_total", UINT),
    Sensor("rackloop_pusher_backlog_bytes", UINT),
    Sensor("rackloop_pusher_dropped_samples_total", UINT),
    Sensor("rackloop_pusher_damaged_bytes_total", UINT),
    Sensor("rackloop_pusher_failed_deliveries_total", UINT),
    Sensor("rackloop_pusher_refused_deliveries_total", UINT),
]


def run_pusher(orders: Orders, clock: Clock = system_clock) -> None:
    """Run until told to stop."""
    config, probes, transport = orders.plan
    spool = open_spool(config, sum(isinstance(probe.source, Device) for probe in probes))
    with closing(spool), closing(Sampler(probes, config.interval)) as sampler:
        sender = Sender(spool, transport)
        sender.start()
        try:
            _Pusher(orders, spool, sampler, sender).run(clock)
        finally:
            sender.stop(_LAST_DELIVERY_S)


class _Pusher:
    def __init__(self, orders: Orders, spool: Spool, sampler: Sampler, sender: Sender) -> None:
        self._orders, self._spool, self._sampler, self._sender = orders, spool, sampler, sender
        self._ticks = 0

    def run(self, clock: Clock) -> None:
        last_ticks_ns: dict[int, int] = {}  # by interval, so that no tick is lost to a reload
        while not self._orders.stopping:
            config, probes, transport = self._orders.plan
            self._sampler.replace(probes, config.interval)
            self._sender.redirect(transport)
            own = Packer({**config.labels, "host": config.host_label})
            offset_s, wait_s = delivery_offset_s(config), TIMEOUT_SHARE * config.interval / SECOND
            last_ns = last_ticks_ns.get(config.interval)
            for time_ns in ticks(config.interval, clock, self._orders.wait, last_ns):
                last_ticks_ns = {config.interval: time_ns}
                self._sender.hold(offset_s)
                self._tick(time_ns, wait_s, own)
            for tick_ns, readings in self._sampler.late_answers():
                self._store(tick_ns, readings)

    def _tick(self, time_ns: int, wait_s: float, own: Packer) -> None:
        spool, sender = self._spool, self._sender
        self._ticks += 1
        figures = (self._ticks, spool.backlog_bytes, spool.dropped_samples, spool.damaged_bytes)
        unsent = [own.pack(Reading(_OWN_SENSORS, (*figures, sender.failures, sender.refusals)))]
        for tick_ns, readings in self._sampler.sample(
            time_ns, wait_s, lambda: self._orders.stopping
        ):
            if tick_ns == time_ns:
                readings, unsent = readings + unsent, []
            self._store(tick_ns, readings)

    def _store(self, tick_ns: int, readings: list[Packed]) -> None:
        for frame in _in_frames(readings):
            self._spool.append(tick_ns, frame)
            self._sender.wake()


def _in_frames(readings: list[Packed]) -> Iterator[list[Packed]]:
    """With its schemas, a frame should fit in one request."""
    start = series = 0
    for place, reading in enumerate(readings):
        if series and series + reading.vector.size > _FRAME_SERIES:
            yield readings[start:place]
            start, series = place, 0
        series += reading.vector.size
    if readings:
        yield readings[start:]


def read_each_once(sampler: Sampler) -> dict[bytes, float]:
    """The values by series key, after waiting for even the slowest device."""
    wait_s = max(state.probe.timeout_s for state in sampler.states)
    vectors = (each for _, some in sampler.sample(system_clock(), wait_s) for each in some)
    return {key: value for vector in vectors for key, value in vector.values().items()}


def read_once(config: PusherConfig, probes: Sequence[Probe]) -> dict[bytes, float]:
    for probe in probes:
        probe.source.is_read_once = True
    with closing(Sampler(probes, config.interval)) as sampler:
        values = read_each_once(sampler)
        if all(state.fault for state in sampler.states):
            raise RackloopError("no source could be read")
    return values


def open_spool(config: PusherConfig, devices: int = 0) -> Spool:
    shares = min(devices, _MOST_DEVICES_WITH_A_SHARE)
    disk_bytes = _bound(config.disk_megabytes, _DISK_BYTES + shares * _DISK_BYTES_A_DEVICE)
    memory_bytes = _bound(config.memory_megabytes, _MEMORY_BYTES + shares * _MEMORY_BYTES_A_DEVICE)
    if disk_bytes:
        folder = config.spool or config.state_folder("spool")
        try:
            return Spool(folder, disk_bytes, memory_bytes)
        except OSError as error:
            fault = f"cannot keep a spool in {folder}: {error.strerror}"
            if config.spool:
                raise BadInput(fault) from None
            log.warning("%s; keeping up to %d MB in memory", fault, memory_bytes // _MEGABYTE)
    return Spool(None, 0, memory_bytes)


def _bound(megabytes: int | None, default_bytes: int) -> int:
    return default_bytes if megabytes is None else megabytes * _MEGABYTE
