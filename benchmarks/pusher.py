"""The pusher's CPU and memory beside node_exporter's, reading the same files at the same rate.

Run `python -m benchmarks.pusher` in the repository's root.
"""

import argparse
import ctypes
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.node_exporter import NodeExporter, parse_exposition, write_node_tree
from rackloop.client.connection import Connection
from tests.agent_process import AgentProcess, wait_until

_WARM_UP_SCRAPES = 5


class Cost(NamedTuple):
    sensors: int
    seconds_a_tick: float
    peak_bytes: int

    @property
    def seconds_a_sensor(self) -> float:
        return self.seconds_a_tick / self.sensors


def cpu_seconds(pid: int) -> float:
    """User and system time of all threads, far finer than /proc's hundredths of a second."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise ProcessLookupError(pid)
    return time.clock_gettime(clock.value)


def peak_bytes(pid: int) -> int:
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(kibibytes)


def query(agent: AgentProcess, expression: str) -> list[dict]:
    with Connection(agent.url, agent.token) as connection:
        answer = connection.request("GET", "/api/v1/query", {"query": expression})
    return json.loads(answer)["data"]["result"]


def compare(
    agent: AgentProcess, host: str, procfs: Path, interval_s: float, ticks: int
) -> tuple[Cost, Cost]:
    """The pusher's cost and node_exporter's. Only `node_*` series from the files are counted."""

    def next_midpoint() -> None:
        time.sleep(interval_s - (time.time() - interval_s / 2) % interval_s)

    command = [sys.executable, "-m", "rackloop", "push", "--interval", f"{interval_s}s"]
    command += ["--procfs", str(procfs), "--host", host]
    with NodeExporter(procfs) as exporter, subprocess.Popen(command, env=agent.env) as pusher:
        try:
            stored = wait_until(lambda: query(agent, f'{{__name__=~"node_.+",host="{host}"}}'))
            for _ in range(_WARM_UP_SCRAPES):
                scraped = parse_exposition(exporter.scrape().decode())
            pids = (pusher.pid, exporter.process.pid)
            # Scrapes fall between the pusher's ticks, so that neither disturbs the other.
            next_midpoint()
            start_s, before = time.time(), [cpu_seconds(pid) for pid in pids]
            for _ in range(ticks):
                exporter.scrape()
                next_midpoint()
            spent = [cpu_seconds(pid) - base for pid, base in zip(pids, before, strict=True)]
            window = f"{round(1000 * (time.time() - start_s))}ms"
            [delivered] = query(agent, f'count_over_time(node_load1{{host="{host}"}}[{window}])')
            peaks = [peak_bytes(pid) for pid in pids]
        finally:
            pusher.terminate()
    if int(delivered["value"][1]) != ticks:
        sys.exit(f"the agent holds {delivered['value'][1]} of {ticks} ticks; is the machine busy?")
    names = {series["metric"]["__name__"] for series in stored}
    theirs = sum(series.partition("{")[0] in names for series in scraped)
    return Cost(len(stored), spent[0] / ticks, peaks[0]), Cost(theirs, spent[1] / ticks, peaks[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interval", type=float, default=1, help="seconds between ticks")
    parser.add_argument("--ticks", type=int, default=60, help="ticks on each tree")
    options = parser.parse_args()
    rows = [
        "| files | program | sensors | CPU a tick, ms | CPU a sensor, µs | ratio | peak RSS, MB |",
        "|---|---|---:|---:|---:|---:|---:|",
    ]
    with tempfile.TemporaryDirectory() as folder, AgentProcess(Path(folder, "data")) as agent:
        trees = {"this machine": Path("/proc"), "128 cores": Path(folder, "proc")}
        write_node_tree(trees["128 cores"])
        for tree, procfs in trees.items():
            ours, theirs = compare(agent, tree, procfs, options.interval, options.ticks)
            rows += [
                f"| {tree} | {program} | {cost.sensors} | {cost.seconds_a_tick * 1e3:.2f} "
                f"| {cost.seconds_a_sensor * 1e6:.2f} "
                f"| {cost.seconds_a_sensor / theirs.seconds_a_sensor:.2f} "
                f"| {cost.peak_bytes / 1e6:.1f} |"
                for program, cost in {"rackloop push": ours, "node_exporter": theirs}.items()
            ]
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
