"""Send the same bytes to rackloop, VictoriaMetrics and InfluxDB, and print what each one paid.

python -m benchmarks.ingest [LOAD...] [--runs N] [--influxdb LOAD...]
"""

import argparse
import asyncio
import math
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from benchmarks.loads import LOADS, fleet
from benchmarks.servers import InfluxDB, Rackloop, VictoriaMetrics


async def send(server, load):
    bodies = iter(load.bodies)
    headers = "".join(f"{name}: {value}\r\n" for name, value in server.headers().items())
    start = f"POST /write?db=bench HTTP/1.1\r\nHost: {server.address}\r\n{headers}".encode()

    async def write():
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        for body in bodies:
            writer.writelines([start + b"Content-Length: %d\r\n\r\n" % len(body), body])
            answer = await reader.readuntil(b"\r\n\r\n")
            if not re.match(rb"HTTP/1.1 204", answer):
                raise RuntimeError(f"{server.name}: {answer + await reader.read(1000)!r}")
        writer.close()

    await asyncio.gather(*(write() for _ in range(load.writers)))


def measure(kind, load):
    with tempfile.TemporaryDirectory(prefix="rackloop-bench-") as folder:
        server = kind(Path(folder))
        with server:
            server.prepare()
            began = time.perf_counter()
            uvloop.run(send(server, load))
            wall_s = time.perf_counter() - began
        figures = {
            "cpu_s": server.cpu_s,
            "running_cpu_s": server.cpu_s - server.start_cpu_s,
            "wall_s": wall_s,
            "peak_bytes": server.peak_bytes,
            "disk_bytes": server.disk_bytes(),
        }
        with server:
            server.settle()
            answers = [
                server.count_and_sum(name, load.start_ns, load.end_ns) for name in load.metrics
            ]
        if kind is VictoriaMetrics:
            figures["disk_bytes"] = server.disk_bytes()
        return figures, answers


def compare(name, kinds, runs):
    load = LOADS[name]()
    results = {kind: [] for kind in kinds}
    expected = None
    for _ in range(runs):
        for kind in kinds:
            figures, answers = measure(kind, load)
            results[kind].append(figures)
            expected = expected or answers
            for (count, total), (own_count, own_total) in zip(answers, expected, strict=True):
                if count != own_count or not math.isclose(total, own_total, rel_tol=1e-6):
                    sys.exit(f"{name}: {kind.name} answers {answers}, rackloop {expected}")
    medians = {
        kind: {key: statistics.median(run[key] for run in figures) for key in figures[0]}
        for kind, figures in results.items()
    }
    peer = medians[VictoriaMetrics]
    for kind, own in medians.items():
        disk = own["disk_bytes"]
        cells = [
            f"{name}, {load.samples / 1e6:.1f} M",
            kind.name,
            *(
                f"{own[key] / load.samples * 1e9:,.0f} ({peer[key] / own[key]:.2f}x)"
                for key in ("cpu_s", "running_cpu_s")
            ),
            f"{disk / load.samples:.2f} ({disk / peer['disk_bytes']:.2f}x)",
            f"{own['peak_bytes'] / 1e6:,.0f}",
            f"{len(load.bodies) / own['wall_s']:,.0f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loads", nargs="*", default=list(LOADS), help=", ".join(LOADS))
    parser.add_argument("--runs", type=int, default=3, help="the median of so many is printed")
    parser.add_argument("--influxdb", nargs="*", default=["standard", "one-field", "single-lines"])
    arguments = parser.parse_args()
    measure(Rackloop, fleet(nodes=2, steps=10))  # fills the cache of compiled kernels
    print("| load, samples | server | CPU ns a sample | without start-up | bytes a sample | peak MB | requests/s |")  # fmt: skip # noqa: E501
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in arguments.loads:
        influxdb = [InfluxDB] if name in arguments.influxdb else []
        compare(name, [Rackloop, VictoriaMetrics, *influxdb], arguments.runs)


if __name__ == "__main__":
    main()
