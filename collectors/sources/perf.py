"""Each CPU's performance counters, through perf_event_open."""

import errno
from collections import Counter
from typing import TYPE_CHECKING

from rackloop.collectors.descriptors import allow_most_descriptors
from rackloop.collectors.source import (
    Absent,
    Machine,
    Problem,
    Reading,
    Sensor,
    Source,
    SourceConfig,
)
from rackloop.collectors.sources.cpu_folders import online_cpus
from rackloop.collectors.sources.live import is_live
from rackloop.collectors.sources.perf_events import Event, default_events, parse_event
from rackloop.core.errors import BadInput
from rackloop.core.hostlists import expand
from rackloop.core.series import UINT

if TYPE_CHECKING:
    from rackloop.collectors.sources.perf_group import Group

MOST_EVENTS = 64
# A group runs whole or not at all, and the watchdog may hold one of only four counters.
_GROUP_SIZE = 3
# Low descriptors are left to sockets, because select() takes none from 1,024 on.
_SELECT_LIMIT = 1024
_FEWEST_SPARE_DESCRIPTORS = 256
_MORE_DESCRIPTORS = "raise the limit on open files (LimitNOFILE= in systemd), or count fewer events"


class PerfConfig(SourceConfig, frozen=True, kw_only=True):
    events: tuple[str, ...] | None = None  # by default a few that take no programmable counter

    def __post_init__(self) -> None:
        if self.events is None:
            return
        if not 0 < len(self.events) <= MOST_EVENTS:
            raise ValueError(f"events must list from 1 to {MOST_EVENTS} events")
        [(metric, count)] = Counter(parse_event(e).metric for e in self.events).most_common(1)
        if count > 1:
            raise ValueError(f"{count} events would be called {metric}")


class Perf(Source):
    Config = PerfConfig

    def __init__(self, config: PerfConfig, machine: Machine) -> None:
        super().__init__(config, machine)
        self._online: str | None = None  # as when all its CPUs were opened
        self._events: list[Event] = []
        self._groups: list[Group] = []
        self._totals: dict[int, dict[str, int]] = {}  # of closed groups, by CPU and metric
        self._refused: dict[str, Problem] = {}
        self._counted: list[Group] = []
        self._sensors: list[Sensor] = []

    def read(self) -> Reading:
        if not self._events:
            if not is_live(self.machine):
                raise Absent("a recorded tree has no performance counters")
            asked = [parse_event(text) for text in self.config.events or ()]
            self._events = asked or default_events(self.machine)
        if (online := online_cpus(self.machine.sysfs)) != self._online:
            self._follow(online)

        from rackloop.collectors.sources.perf_group import Stopped

        counted, stopped = [], set()
        values: list[int] = []
        for group in self._groups:
            try:
                if totals := group.read():
                    counted.append(group)
                    values += totals
            except Stopped:
                stopped.add(group.cpu)
        if stopped:
            self._close(stopped)
        if counted != self._counted:
            self._counted, self._sensors = counted, _sensors(counted)
        return Reading(self._sensors, values, list(self._refused.values()))

    def close(self) -> None:
        self._close({group.cpu for group in self._groups})

    def _close(self, cpus: set[int]) -> None:
        for group in self._groups:
            if group.cpu in cpus:
                totals = zip(group.metrics, group.totals(), strict=False)  # none if never started
                self._totals.setdefault(group.cpu, {}).update(totals)
                group.close()
        self._groups = [group for group in self._groups if group.cpu not in cpus]
        self._online = None

    def _follow(self, online: str) -> None:
        if not online:
            raise Absent("sysfs lists no CPUs")
        try:
            cpus = set(map(int, expand(f"[{online}]")))
        except (BadInput, ValueError):
            raise Problem("the list of online CPUs in sysfs is garbled") from None
        opened = {group.cpu for group in self._groups}
        self._close(opened - cpus)
        lowest_descriptor = _make_room(len(cpus) * len(self._events))
        if not opened:
            self._refused.clear()
        try:
            for cpu in sorted(cpus - opened):
                self._open(cpu, lowest_descriptor)
        except BaseException:
            self.close()
            raise
        if not self._groups:
            raise next(iter(self._refused.values()), Absent("the kernel counts no events"))
        # One that went offline meanwhile has no group, and is tried again.
        self._online = online if cpus == {group.cpu for group in self._groups} else None

    def _open(self, cpu: int, lowest_descriptor: int) -> None:
        from rackloop.collectors.sources.perf_group import Group  # ctypes takes half a megabyte

        # Events that need no counter are kept apart, so that they never wait for one.
        always_on = Group(cpu, lowest_descriptor)
        in_turn = [Group(cpu, lowest_descriptor)]
        try:
            for event in self._events:
                if not event.needs_counter:
                    self._add(event, always_on)
                    continue
                if len(in_turn[-1].metrics) == _GROUP_SIZE or not self._join(event, in_turn[-1]):
                    in_turn.append(Group(cpu, lowest_descriptor))
                    self._add(event, in_turn[-1])
        finally:
            groups = [group for group in (always_on, *in_turn) if group.metrics]
            self._groups += groups
        for group in groups:
            group.start(self._totals.get(cpu, {}))

    def _join(self, event: Event, group: "Group") -> bool:
        """Some events work only on particular counters, and so not beside each other."""
        try:
            group.add(event.metric, event.type, event.config)
        except OSError:
            return False
        return True

    def _add(self, event: Event, group: "Group") -> None:
        try:
            group.add(event.metric, event.kernel_type(self.machine.sysfs), event.config)
        except PermissionError:
            # Most pushers are unprivileged, which is no fault unless the config asks for perf.
            raise Absent(
                "counting on whole CPUs is not permitted",
                "give the pusher CAP_PERFMON (CAP_SYS_ADMIN before Linux 5.8) or set the sysctl "
                "kernel.perf_event_paranoid to 0, and allow perf_event_open in SystemCallFilter=",
            ) from None
        except OSError as error:
            if error.errno == errno.ENOSYS:
                raise Absent("perf_event_open is not available here") from None
            if error.errno in (errno.EMFILE, errno.ENFILE):
                raise Problem("too many open files", _MORE_DESCRIPTORS) from None
            if self.config.events:
                self._refused[event.name] = Problem(
                    f"the kernel does not count {event.name} ({error.strerror})",
                    "`perf list` shows what this CPU has; a virtual machine may have no counters",
                )


def _make_room(needed: int) -> int:
    """Raise the soft limit on open files, and give the lowest descriptor that counters may use."""
    limit = allow_most_descriptors()
    if limit - needed < _FEWEST_SPARE_DESCRIPTORS:
        what = f"{needed:,} counters do not fit under the limit of {limit:,} open files"
        raise Problem(what, _MORE_DESCRIPTORS)
    return min(_SELECT_LIMIT, limit - needed)


def _sensors(groups: "list[Group]") -> list[Sensor]:
    labelled = ((group, {"cpu": str(group.cpu)}) for group in groups)
    return [Sensor(metric, UINT, labels) for group, labels in labelled for metric in group.metrics]
