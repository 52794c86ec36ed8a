"""The pusher's peer: node_exporter on the same six files, and a large node's tree for both."""

import http.client
import random
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from rackloop.collectors.sources.disks import LEFT_OUT

_COLLECTORS = ("cpu", "stat", "meminfo", "vmstat", "loadavg", "netdev", "diskstats")


class NodeExporter:
    """Reads only what the pusher reads: its sysfs and udev folders are empty."""

    def __init__(self, procfs: Path) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self._empty = tempfile.TemporaryDirectory()
        cpu_folder = Path(self._empty.name, "devices/system/cpu")
        cpu_folder.mkdir(parents=True)
        self.process = subprocess.Popen(
            [
                "prometheus-node-exporter",
                f"--web.listen-address=127.0.0.1:{port}",
                "--web.disable-exporter-metrics",
                f"--path.procfs={procfs}",
                f"--path.sysfs={self._empty.name}",
                f"--path.udev.data={self._empty.name}/absent",
                "--collector.disable-defaults",
                *(f"--collector.{name}" for name in _COLLECTORS),
                "--no-collector.netdev.netlink",
                "--collector.netdev.device-exclude=",  # Debian's build leaves out lo
                f"--collector.diskstats.device-exclude=^{LEFT_OUT.pattern}$",  # 1.5 keeps zram
            ],
            stderr=subprocess.DEVNULL,
        )
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)

    def __enter__(self) -> "NodeExporter":
        while True:
            try:
                self._connection.connect()
                return self
            except ConnectionRefusedError:
                if self.process.poll() is not None:
                    raise RuntimeError("node_exporter did not start") from None
                time.sleep(0.02)

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        self.process.kill()
        self.process.wait()
        self._empty.cleanup()

    def scrape(self) -> bytes:
        """Kept alive and without gzip, which is the cheapest way for node_exporter."""
        self._connection.request("GET", "/metrics")
        return self._connection.getresponse().read()


def parse_exposition(text: str) -> dict[str, float]:
    lines = (line.rsplit(" ", 1) for line in text.split("\n") if line and line[0] != "#")
    return {series: float(value) for series, value in lines}


def write_node_tree(procfs: Path, cpus: int = 128) -> None:
    """A compute node with 8 interfaces and 8 disks. Memory and load are this machine's."""
    chance = random.Random(1)

    def numbers(count: int, below: int) -> str:
        return " ".join(str(chance.randrange(below)) for _ in range(count))

    interfaces = ["lo", "bond0", "eno1", "eno2", "ib0", "ib1", "ib2", "ib3"]
    disks = [f"nvme{disk}n1{part}" for disk in range(8) for part in ("", "p1", "p2")]
    files = {
        "stat": [
            f"cpu  {numbers(10, 10**10)}",
            *(f"cpu{cpu} {numbers(10, 10**8)}" for cpu in range(cpus)),
            f"intr {numbers(1, 10**11)} {numbers(1000, 100)}",
            *(f"{word} {numbers(1, 10**9)}" for word in ("ctxt", "btime", "processes")),
            "procs_running 129",
            "procs_blocked 0",
            f"softirq {numbers(11, 10**9)}",
        ],
        "net/dev": [
            *Path("/proc/net/dev").read_text().splitlines()[:2],
            *(f"{name:>6}: {numbers(16, 10**12)}" for name in interfaces),
        ],
        "diskstats": [f"259 {n} {name} {numbers(17, 10**9)}" for n, name in enumerate(disks)],
    }
    for name in ("meminfo", "vmstat", "loadavg"):
        files[name] = Path("/proc", name).read_text().splitlines()
    (procfs / "net").mkdir(parents=True)
    for name, lines in files.items():
        (procfs / name).write_text("\n".join(lines) + "\n")
