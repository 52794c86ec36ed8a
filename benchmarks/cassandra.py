"""Store the same readings in one Cassandra node through the agent, and as a row each like DCDB.

python -m benchmarks.cassandra [--nodes N] [--steps N] [--batches N...]

CPU time runs from the first write until Cassandra has flushed and has no compaction left to do.
It covers the agent's stop, which seals, and neither writer's start. The row writer is handed its
readings already parsed. Disk is measured after a major compaction, which is not charged.
"""

import argparse
import collections
import math
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import uvloop
from cassandra.concurrent import execute_concurrent
from cassandra.query import BatchStatement, BatchType

from benchmarks.ingest import send
from benchmarks.loads import SECOND, fleet
from benchmarks.servers import Rackloop
from rackloop.storage.backends.cassandra_session import Session
from tests.services.cassandra import CassandraCluster

WEEK_NS = 7 * 86400 * SECOND
BATCHES_IN_FLIGHT = 128
# DCDB stores integers and a scale for each sensor. Floats lose digits, which favours its disk.
SCALES = {"counter": 1, "temp": 1, "constant": 1, "decimal": 100, "float": 10**6}
DCDB_TABLE = """
    CREATE TABLE {}.sensordata (
        sid varchar, ws smallint, ts bigint, value bigint, PRIMARY KEY (sid, ws, ts)
    ) WITH COMPACT STORAGE AND CLUSTERING ORDER BY (ws DESC, ts DESC) AND gc_grace_seconds = 600
    AND compaction = {{
        'class': 'TimeWindowCompactionStrategy',
        'compaction_window_unit': 'DAYS', 'compaction_window_size': 1
    }}
"""


class Result(NamedTuple):
    writer_cpu_s: float
    cassandra_cpu_s: float
    disk_bytes: int
    answers: list  # the count and the sum of some metrics


class Meter:
    """What the node spends on one keyspace, from now on."""

    def __init__(self, cluster, keyspace):
        self.cluster, self.keyspace, self.node = cluster, keyspace, cluster.nodes[0]
        self.wait_until_idle()
        self.start_cpu_s = self.cpu_so_far()

    def cpu_so_far(self):
        return sum(psutil.Process(self.node.pid).cpu_times()[:2])

    def wait_until_idle(self):
        """No compaction or compilation is under way."""
        while psutil.Process(self.node.pid).cpu_percent(0.5) > 10:
            pass

    def finish(self):
        """The CPU seconds and the bytes on disk."""
        self.node.nodetool("flush", self.keyspace)
        self.wait_until_idle()
        cpu_s = self.cpu_so_far() - self.start_cpu_s
        self.node.nodetool("compact", self.keyspace)
        self.wait_until_idle()
        return cpu_s, self.node.disk_bytes(self.keyspace)


def through_agent(cluster, load):
    agent = Rackloop(cluster.folder / "agent", "--store", cluster.url("blocks"))
    with agent:
        meter = Meter(cluster, "blocks")
        uvloop.run(send(agent, load))
    costs = agent.cpu_s - agent.start_cpu_s, *meter.finish()
    with agent:
        answers = [agent.count_and_sum(name, load.start_ns, load.end_ns) for name in load.metrics]
    cluster.cql("DROP KEYSPACE blocks")
    return Result(*costs, answers)


def scale_of(metric):
    return SCALES[metric.split("_")[1].rstrip("0123456789")]


def rows_by_sensor(load):
    """Each sensor's rows, under its MQTT topic, which ends in the metric's name."""
    sensors = collections.defaultdict(list)
    for line in b"".join(load.bodies).decode().splitlines():
        series, fields, stamp = line.split(" ")
        part, *tags = series.split(",")
        place, time_ns = "/".join(tag.partition("=")[2] for tag in tags), int(stamp)
        for field in fields.split(","):
            name, text = field.split("=")
            metric = f"{part}_{name}"
            value = round(float(text.rstrip("i")) * scale_of(metric))
            sensors[f"/{place}/{metric}"].append((time_ns // WEEK_NS, time_ns, value))
    return sensors


def as_rows(cluster, sensors, batch_rows, metrics):
    replication = {"class": "NetworkTopologyStrategy", "replication_factor": 1}
    cluster.cql("CREATE KEYSPACE dcdb WITH replication = %s", replication)
    cluster.cql(DCDB_TABLE.format("dcdb"))
    session = Session(cluster.url("dcdb"), cluster.config)  # tuned as the agent's is
    driver = session.cluster.connect()
    insert = driver.prepare("INSERT INTO dcdb.sensordata (sid, ws, ts, value) VALUES (?, ?, ?, ?)")

    def messages():
        for first in range(0, max(map(len, sensors.values())), batch_rows):
            for topic, rows in sensors.items():
                batch = BatchStatement(BatchType.UNLOGGED)
                for row in rows[first : first + batch_rows]:
                    batch.add(insert, (topic, *row))
                yield batch, None

    meter, start_cpu_s = Meter(cluster, "dcdb"), time.process_time()
    for _ in execute_concurrent(driver, messages(), BATCHES_IN_FLIGHT, results_generator=True):
        pass
    costs = time.process_time() - start_cpu_s, *meter.finish()
    session.close()

    def count_and_sum(metric):
        query = "SELECT count(value), sum(value) FROM dcdb.sensordata WHERE sid = %s"
        rows = [cluster.cql(query, topic)[0] for topic in sensors if topic.endswith(f"/{metric}")]
        return sum(count for count, _ in rows), sum(total for _, total in rows) / scale_of(metric)

    answers = [count_and_sum(metric) for metric in metrics]
    cluster.cql("DROP KEYSPACE dcdb")
    return Result(*costs, answers)


def print_row(name, result, agent, samples):
    agent_cpu_s = agent.writer_cpu_s + agent.cassandra_cpu_s
    cpu_s = result.writer_cpu_s + result.cassandra_cpu_s
    cells = [
        name,
        f"{result.writer_cpu_s / samples * 1e9:,.0f}",
        f"{result.cassandra_cpu_s / samples * 1e9:,.0f}",
        f"{samples / cpu_s:,.0f}",
        f"{result.disk_bytes / samples:.2f}",
    ]
    ratios = [
        f"{cpu_s / agent_cpu_s:.1f}x",
        f"{result.cassandra_cpu_s / agent_cpu_s:.1f}x",
        f"1/{result.disk_bytes / agent.disk_bytes:.1f}",
    ]
    print(f"| {' | '.join(cells + ([''] * 3 if result is agent else ratios))} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=20, help="of 400 sensors each")
    parser.add_argument("--steps", type=int, default=360, help="of 10 s each")
    parser.add_argument(
        "--batches", type=int, nargs="+", default=[10, 60], help="readings in a sensor's message"
    )
    arguments = parser.parse_args()
    load = fleet(nodes=arguments.nodes, steps=arguments.steps)
    with (
        tempfile.TemporaryDirectory(prefix="rackloop-bench-") as folder,
        CassandraCluster(Path(folder), benchmark=True) as cluster,
    ):
        # Many small requests of both kinds, so that the JVM has compiled what each one needs.
        warm_up = fleet(nodes=5, steps=150, lines_a_request=20)
        as_rows(cluster, rows_by_sensor(warm_up), 10, [])
        through_agent(cluster, warm_up)
        through_agent(cluster, load)  # large records and blobs take other paths

        print(f"{load.samples:,} samples of {arguments.nodes * 400:,} sensors\n")
        print("| writer | its CPU, ns a sample | Cassandra's | samples a CPU-second | bytes a sample | rackloop's samples a CPU-second | the same, if the row writer were free | rackloop's disk |")  # fmt: skip # noqa: E501
        print("|---|--:|--:|--:|--:|--:|--:|--:|")
        agent = through_agent(cluster, load)
        print_row("rackloop agent", agent, agent, load.samples)
        sensors = rows_by_sensor(load)
        for batch_rows in arguments.batches:
            rows = as_rows(cluster, sensors, batch_rows, load.metrics)
            for theirs, ours in zip(rows.answers, agent.answers, strict=True):
                if theirs[0] != ours[0] or not math.isclose(theirs[1], ours[1], rel_tol=1e-6):
                    sys.exit(f"the rows give {rows.answers}, rackloop {agent.answers}")
            print_row(f"a row a reading, {batch_rows} a batch", rows, agent, load.samples)


if __name__ == "__main__":
    main()
