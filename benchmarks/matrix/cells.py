"""A cell: one feature through one interface, and what it costs."""

import contextlib
import os
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

_QUICK_S = 0.4  # of CPU; a slower cell is not repeated


class Cell(NamedTuple):
    interface: str
    name: str
    run: Callable  # given the rig and `timed`, with which it encloses what counts; it asserts
    covers: str = ""  # a command, route, call, page or kind, as tests/test_matrix.py lists them
    repeats: int = 1  # the figures are their medians
    uses_store: bool = True


class Cost(NamedTuple):
    """In seconds."""

    wall: float
    cpu: float  # of the client, and of the agent with its children
    node: float  # Cassandra's CPU
    first: float  # the CPU of the first of the repeats


class Meter:
    """All processes are this one's descendants, but for those that `pids_apart` gives."""

    def __init__(self, node_pid=None):
        self._node_pid = node_pid
        self.pids_apart = {node_pid}
        self._costs = []

    def measure(self, cell, rig):
        self._costs = costs = []
        while len(costs) < cell.repeats and (len(costs) < 2 or costs[-1][1] < _QUICK_S):
            cell.run(rig, self.timed)
            assert costs, "nothing was timed"
        wall, cpu, node = np.median(costs, axis=0) if len(costs) > 2 else costs[-1]
        return Cost(*(round(float(each), 5) for each in (wall, cpu, node, costs[0][1])))

    @contextlib.contextmanager
    def timed(self):
        others = self._others()
        wall, own = time.perf_counter(), time.process_time()
        yield
        wall, own = time.perf_counter() - wall, time.process_time() - own
        descendants, node = self._others() - others
        self._costs.append((wall, own + descendants, node))

    def _others(self):
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        living = sum(cpu_of(pid) for pid in _children(os.getpid()) if pid not in self.pids_apart)
        node = cpu_of(self._node_pid) if self._node_pid else 0
        return np.array([ended.ru_utime + ended.ru_stime + living, node])


def cpu_of(pid):
    """Seconds, with its descendants'. Its CPU clock is exact, where /proc counts in hundredths."""
    try:
        reaped = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]
        own = time.clock_gettime(~pid << 3 | 2)
        return own + sum(map(int, reaped)) / 100 + sum(map(cpu_of, _children(pid)))
    except OSError:  # it has just ended
        return 0


def _children(pid):
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            yield from map(int, (thread / "children").read_text().split())
