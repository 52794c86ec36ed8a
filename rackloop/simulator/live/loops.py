"""The production loops, with the room in place of devices and of Slurm."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from rackloop.collectors.slurm.commands import Commands
from rackloop.collectors.slurm.config import SlurmConfig
from rackloop.controllers.actuator import Actuator, Limits, Readback, Stamp
from rackloop.controllers.cooling.config import CoolingConfig
from rackloop.controllers.cooling.loop import CoolingLoop
from rackloop.controllers.loop import Loop
from rackloop.controllers.power.config import PowerConfig
from rackloop.controllers.power.loop import PowerLoop
from rackloop.controllers.scheduling.config import AdmissionConfig
from rackloop.controllers.scheduling.loop import AdmissionLoop
from rackloop.controllers.scheduling.queue import Queue
from rackloop.controllers.scheduling.slurm_starts import MOST_TASKS
from rackloop.core.arrays import Floats, Ints
from rackloop.core.config import Config
from rackloop.core.errors import Unavailable
from rackloop.simulator.live.room import Room
from rackloop.simulator.live.scheduler import Scheduler
from rackloop.simulator.plant import FIRST_INLET

_COLDEST, _WARMEST = 20, 50  # that a cooling unit takes


def loops_of(room: Room, config: Config) -> list[tuple[Loop, str]]:
    """Each with the targets to arm, in the order in which they read each other's results."""
    [cooling] = config.tables["cooling"]
    power = config.convert(_armable(config.tables["power"]), PowerConfig, "[power]")
    admission = config.convert(_armable(config.tables["admission"]), AdmissionConfig, "[admission]")
    cooling = config.convert(_armable(cooling), CoolingConfig, "[[cooling]]")
    return [
        (CoolingLoop(cooling, _cooling_units(room)), ",".join(room.machine.racks)),
        (PowerLoop(power, _caps(room)), power.hosts),
        (_Admission(admission, room.scheduler), ""),
    ]


def _armable(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key != "mode"}


class _Dials:
    """An actuator over an array. `limits` are the first four of `Limits`, for every row."""

    def __init__(
        self,
        names: Sequence[str],
        limits: Sequence[Floats],
        get: Callable[[], Floats],
        put: Callable[[Ints, Floats], object],
    ) -> None:
        self._row_of = {name: row for row, name in enumerate(names)}
        self._limits, self._get, self._put = limits, get, put

    def limits(self, targets: Sequence[str]) -> Limits:
        lowest, highest, original, reset = (self._of(targets, each).values for each in self._limits)
        return Limits(lowest, highest, original, reset, self.read(targets).faults)

    def read(self, targets: Sequence[str]) -> Readback:
        return self._of(targets, self._get())

    def write(self, targets: Sequence[str], values: Floats, stamp: Stamp) -> Readback:
        rows = self._rows(targets)
        self._put(rows[rows >= 0], values[rows >= 0])
        return self.read(targets)

    def release(self, targets: Sequence[str], originals: Floats, stamp: Stamp) -> Readback:
        return self.write(targets, originals, stamp)

    def close(self) -> None:
        pass

    def _rows(self, targets: Sequence[str]) -> Ints:
        return np.array([self._row_of.get(target, -1) for target in targets], np.int64)

    def _of(self, targets: Sequence[str], values: Floats) -> Readback:
        strangers = (target for target in targets if target not in self._row_of)
        faults = dict.fromkeys(strangers, "the simulated machine has no such part")
        return Readback(np.append(values, np.nan)[self._rows(targets)], faults)


def _cooling_units(room: Room) -> Actuator:
    racks, set_points = room.machine.racks, room.set_points
    limits = (_COLDEST, _WARMEST, FIRST_INLET, FIRST_INLET)
    columns = [np.full(len(racks), each, np.float64) for each in limits]
    return _Dials(racks, columns, lambda: set_points, set_points.put)


def _caps(room: Room) -> Actuator:
    machine, cluster = room.machine, room.cluster
    limits = [machine.lowest_watts, *[machine.highest_watts] * 3]
    return _Dials(machine.hosts, limits, lambda: cluster.cap_watts, cluster.set_caps)


class _Holds:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def limits(self, targets: Sequence[str]) -> Limits:
        none = np.zeros(len(targets))
        return Limits(none, none + MOST_TASKS, none, none, {})

    def read(self, targets: Sequence[str]) -> Readback:
        return Readback(self._scheduler.holds(targets), {})

    def write(self, targets: Sequence[str], values: Floats, stamp: Stamp) -> Readback:
        self._scheduler.hold(targets, values)
        return self.read(targets)

    def release(self, targets: Sequence[str], originals: Floats, stamp: Stamp) -> Readback:
        return self.write(targets, originals, stamp)

    def close(self) -> None:
        pass


class _NoSlurm(Commands):
    """The demo may run where there is a real one."""

    def run(self, *_: object, **__: object) -> NoReturn:
        raise Unavailable("the demo runs none of Slurm's commands")


class _Admission(AdmissionLoop):
    def __init__(self, config: AdmissionConfig, scheduler: Scheduler) -> None:
        super().__init__(config, _NoSlurm(SlurmConfig()))
        self._scheduler = scheduler

    def open_actuator(self) -> Actuator:
        return _Holds(self._scheduler)

    def read_queue(self) -> Queue:
        return self._scheduler.queue()

    def read_settings(self) -> Mapping[str, str]:
        return {"ClusterName": "simulated", "JobSubmitPlugins": "lua"}

    def await_starts(self, held: Mapping[str, int], patience_s: float) -> bool:
        return self._scheduler.start_jobs().isdisjoint(id for id in held if not held[id])
