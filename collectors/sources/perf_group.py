"""perf_event_open(2): counters of one CPU that run together and are read in one system call."""

import ctypes
import errno
import fcntl
import os
import struct

# The number of the system call, and PERF_EVENT_IOC_ENABLE.
_ARCHITECTURES = {"x86_64": (298, 0x2400), "aarch64": (241, 0x2400), "ppc64le": (319, 0x20002400)}
# perf_event_attr as first published: type, size, config, read_format and flags.
_ATTRIBUTES = struct.Struct("=IIQ16xQQ16x")
_TIME_ENABLED, _TIME_RUNNING, _GROUP = 1, 2, 8
_DISABLED = 1
_EVERY_PROCESS = _NO_LEADER = -1
_CLOSE_ON_EXEC = 8
_RANGE = 2**64  # of a counter
_LIBC = ctypes.CDLL(None, use_errno=True)


class Stopped(Exception):
    """The group counts no more, or backwards.

    The kernel does not restart it when its CPU is back online.
    """


def open_event(type_: int, config: int, cpu: int, leader: int) -> int:
    if os.uname().machine not in _ARCHITECTURES:
        raise OSError(errno.ENOSYS, "unknown architecture")
    call, _ = _ARCHITECTURES[os.uname().machine]
    read_format = _TIME_ENABLED | _TIME_RUNNING | _GROUP
    flags = _DISABLED if leader == _NO_LEADER else 0
    attributes = _ATTRIBUTES.pack(type_, _ATTRIBUTES.size, config, read_format, flags)
    descriptor: int = _LIBC.syscall(
        ctypes.c_long(call),
        ctypes.create_string_buffer(attributes),
        *map(ctypes.c_long, (_EVERY_PROCESS, cpu, leader, _CLOSE_ON_EXEC)),
    )
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def enable(leader: int) -> None:
    fcntl.ioctl(leader, _ARCHITECTURES[os.uname().machine][1], 0)


class Group:
    def __init__(self, cpu: int, lowest_descriptor: int) -> None:
        self.cpu = cpu
        self.metrics: list[str] = []
        self._lowest_descriptor = lowest_descriptor
        self._descriptors: list[int] = []
        self._layout = struct.Struct("")
        self._last: tuple[int, ...] = ()  # number of events, time enabled, time running, counts
        self._missed: list[int] | None = None  # the estimate of what the kernel did not count

    def add(self, metric: str, type_: int, config: int) -> None:
        leader = self._descriptors[0] if self._descriptors else _NO_LEADER
        opened = open_event(type_, config, self.cpu, leader)
        try:
            moved = fcntl.fcntl(opened, fcntl.F_DUPFD_CLOEXEC, self._lowest_descriptor)
        finally:
            os.close(opened)
        self._descriptors.append(moved)
        self.metrics.append(metric)

    def start(self, totals: dict[str, int]) -> None:
        """Count on from `totals`, which are by metric."""
        self._last = (0,) * (3 + len(self.metrics))
        self._layout = struct.Struct(f"={len(self._last)}Q")
        self._missed = [totals.get(metric, 0) for metric in self.metrics] if totals else None
        enable(self._descriptors[0])

    def read(self) -> tuple[int, ...] | None:
        """The totals, or None if other groups have had the hardware since the last ones.

        Each interval is scaled on its own. Scaling the whole count would let it fall.
        """
        try:
            now = self._layout.unpack(os.read(self._descriptors[0], self._layout.size))
        except (struct.error, OSError):  # taking a CPU offline splits up its groups
            raise Stopped from None
        last = self._last
        enabled, running = now[1] - last[1], now[2] - last[2]
        if enabled <= 0 or running < 0 or any(map(int.__lt__, now[3:], last[3:])):
            raise Stopped
        if not running:
            return None
        if running < enabled:
            self._missed = [
                missed + (count - before) * (enabled - running) // running
                for missed, count, before in zip(
                    self._missed or [0] * len(self.metrics), now[3:], last[3:], strict=True
                )
            ]
        self._last = now
        return self.totals() if self._missed else now[3:]

    def totals(self) -> tuple[int, ...]:
        counts = self._last[3:]
        if not self._missed:
            return counts
        return tuple(total % _RANGE for total in map(int.__add__, counts, self._missed))

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())
