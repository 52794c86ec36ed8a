"""Each CPU's time by mode, and the kernel's counts of processes, from /proc/stat."""

import functools
import operator
from itertools import compress, count

import msgspec

from rackloop.collectors.source import Machine, Reading, Sensor, SourceConfig
from rackloop.collectors.sources.proc_file import ProcFile, unsigned
from rackloop.core.series import FLOAT, UINT

_MODES = ("user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal")
# Older kernels stop early.
_COLUMNS = [
    *(("node_cpu_seconds_total", mode) for mode in _MODES),
    *(("node_cpu_guest_seconds_total", mode) for mode in ("user", "nice")),
]
_IDLE = _MODES.index("idle")
_TOTALS = {
    "intr": "node_intr_total",
    "ctxt": "node_context_switches_total",
    "btime": "node_boot_time_seconds",
    "processes": "node_forks_total",
    "procs_running": "node_procs_running",
    "procs_blocked": "node_procs_blocked",
}
_RESET_S = 3
_decode_floats = msgspec.json.Decoder(list[float]).decode


class Stat(ProcFile):
    file = "stat"

    def __init__(self, config: SourceConfig, machine: Machine) -> None:
        super().__init__(config, machine)
        self._cpus: list[str] = []
        self._seconds: list[float] = []  # as last reported, one CPU after another

    def parse(self, text: str) -> Reading:
        cpus, rows, totals = [], [], {}
        for line in text.splitlines():
            word, _, rest = line.partition(" ")
            if word in _TOTALS:
                totals[_TOTALS[word]] = int(rest.partition(" ")[0])
            elif word.startswith("cpu") and word != "cpu":
                cpus.append(word)
                rows.append(rest)
        seconds = _seconds(" ".join(rows))
        width = len(rows[0].split()) if rows else 0
        if width <= _IDLE or len(seconds) != width * len(cpus):
            raise ValueError("no complete table of CPU times")
        for unknown in range(width, len(_COLUMNS), -1):
            del seconds[unknown - 1 :: unknown]
        width = min(width, len(_COLUMNS))

        self._undo_falls(cpus, seconds, width)
        self._cpus, self._seconds = cpus, seconds
        values = [*seconds, *unsigned(list(totals.values()))]
        return Reading(_sensors(tuple(cpus), width, tuple(totals)), values)

    def _undo_falls(self, cpus: list[str], seconds: list[float], width: int) -> None:
        """The kernel lets iowait and others slip back, which a rate would take for a reset.

        A true reset, as after a CPU was offline, shows as a large fall of its idle time.
        """
        before = self._seconds
        if len(before) != width * len(self._cpus):
            return
        if cpus != self._cpus:
            rows = {cpu: before[n * width : (n + 1) * width] for n, cpu in enumerate(self._cpus)}
            before = [value for cpu in cpus for value in rows.get(cpu, [0.0] * width)]
        if not any(map(operator.lt, seconds, before)):
            return
        for fallen in list(compress(count(), map(operator.lt, seconds, before))):
            idle = fallen - fallen % width + _IDLE
            if round(before[idle] - seconds[idle], 2) < _RESET_S:
                seconds[fallen] = before[fallen]


def _seconds(hundredths: str) -> list[float]:
    """By way of JSON, which is about twice as quick as float(). Empty if they are not numbers."""
    if "  " in hundredths:
        hundredths = " ".join(hundredths.split())
    try:
        return _decode_floats(f"[{hundredths.strip().replace(' ', 'e-2,')}e-2]")
    except msgspec.DecodeError:
        return []


@functools.lru_cache(1)
def _sensors(cpus: tuple[str, ...], width: int, totals: tuple[str, ...]) -> list[Sensor]:
    return [
        Sensor(name, FLOAT, {"cpu": cpu.removeprefix("cpu"), "mode": mode})
        for cpu in cpus
        for name, mode in _COLUMNS[:width]
    ] + [Sensor(name, UINT) for name in totals]
