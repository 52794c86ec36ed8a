"""Time an agent whose store has the series of very many jobs, beside one with 30,000.

python -m benchmarks.job_series [--jobs N] [--cassandra]
"""

import argparse
import contextlib
import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.servers import Rackloop
from rackloop.core.batch import Batch
from rackloop.core.clock import DAY, SECOND
from rackloop.core.samples import Samples
from rackloop.storage.config import StoreConfig
from rackloop.storage.store import Store
from tests.services.cassandra import CassandraCluster

JOBS_A_DAY, HOSTS, AT_ONCE, RUNS = 3000, 2000, 125, 5
STATISTICS = ["sum", "mean", "median", "min", "max", *(f"p{n}0" for n in (1, 2, 3, 4, 6, 7, 8, 9))]


def keys_of(job):
    """A hundred: on each of four nodes, and the aggregates of five signals."""
    hosts = [f"n{(job * 37 + node) % HOSTS:04}" for node in range(4)]
    return [
        *(f"job_usage{n}\0host\0{host}\0job_id\0{job}" for host in hosts for n in range(7)),
        *(f"job:signal{n}\0job_id\0{job}\0stat\0{stat}" for n in range(5) for stat in STATISTICS),
        *(f"job:reporting_nodes\0job_id\0{job}\0signal\0signal{n}" for n in range(7)),
    ]


def fill(config, jobs, end_ns):
    """One sample for each series, since the series are what is measured. Returns CPU seconds."""
    cpu_s = 0
    with Store.open(config) as store:
        for first in range(0, jobs, AT_ONCE):
            keys = [key.encode() for job in range(first, first + AT_ONCE) for key in keys_of(job)]
            series = np.arange(len(keys), dtype=np.int32)
            times = np.full(len(keys), time_of(first, jobs, end_ns))
            began_s = time.process_time()
            receipt = store.write(Batch(keys, Samples.of(series, times, np.ones(len(keys)))))
            cpu_s += time.process_time() - began_s
            assert not receipt.refused, receipt
            if (first + AT_ONCE) % JOBS_A_DAY == 0:
                store.seal()
        store.seal()
        store.tidy()
    return cpu_s


def time_of(job, jobs, end_ns):
    return end_ns - (jobs - 1 - job) // AT_ONCE * AT_ONCE * DAY // JOBS_A_DAY


def measure(folder, url, jobs):
    end_ns = time.time_ns() // DAY * DAY - SECOND
    cpu_s = fill(StoreConfig(data=folder / "data", url=url), jobs, end_ns)
    figures = {"A new series, µs of CPU": f"{cpu_s / jobs * 1e4:.1f}"}
    queries = {
        "The running jobs": ('count(job:signal0{stat="sum"})', AT_ONCE),
        "One old job by its id, at any time": (
            'count(last_over_time({job_id="777",__name__="job:signal0"}[3y]))', len(STATISTICS),
        ),
        "A day's jobs": ('count(last_over_time(job:signal0{stat="sum"}[1d]))', JOBS_A_DAY),
        "Ten days' jobs": ('count(last_over_time(job:signal0{stat="sum"}[10d]))', 10 * JOBS_A_DAY),
    }  # fmt: skip
    with Rackloop(folder, *(["--store", url] if url else [])) as agent:
        figures["Start, s"] = f"{agent.start_s:.2f}"
        memory_bytes = psutil.Process(agent.process.pid).memory_info().rss
        figures["Memory after it, MB"] = f"{memory_bytes / 1e6:.0f}"

        def timed(path, **parameters):
            began_s = time.perf_counter()
            answer = json.loads(agent.get(path, **parameters))
            return 1000 * (time.perf_counter() - began_s), answer

        timed("/api/v1/query", query="count(last_over_time(rackloop_store_series[1d]))")
        for name, (query, count) in queries.items():
            runs = [timed("/api/v1/query", query=query, time=end_ns // SECOND) for _ in range(RUNS)]
            assert runs[0][1]["data"]["result"][0]["value"][1] == str(count), runs[0]
            again = statistics.median(ms for ms, _ in runs[1:])
            figures[f"{name}: first / again, ms"] = f"{runs[0][0]:.0f} / {again:.0f}"
        figures["The list of metrics, ms"] = f"{timed('/api/rackloop/sensors')[0]:.0f}"
    figures["Peak memory, MB"] = f"{agent.peak_bytes / 1e6:.0f}"
    return figures


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--jobs", type=int, default=300_000, help="a multiple of 3,000")
    parser.add_argument("--cassandra", action="store_true")
    options, columns = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as temporary, contextlib.ExitStack() as stack:
        for jobs in (10 * JOBS_A_DAY, options.jobs):
            folder = Path(tempfile.mkdtemp(dir=temporary))
            url = None
            if options.cassandra:
                url = stack.enter_context(CassandraCluster(folder, benchmark=True)).url()
            columns[f"{jobs:,} jobs"] = measure(folder, url, jobs)
    print(f"| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in next(iter(columns.values())):
        print(f"| {name} | {' | '.join(each[name] for each in columns.values())} |")


if __name__ == "__main__":
    main()
