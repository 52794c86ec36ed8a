"""Ask rackloop, VictoriaMetrics and Prometheus the same queries about the same samples.

python -m benchmarks.queries [PART...] [--store cassandra] [--keep FOLDER] [--gzip]

Each server is restarted after loading, and has no result cache. A time is the median over one
kept-alive connection, up to the answer's last byte. rackloop keeps the blocks that it has just
read, so its first answer is timed too.
"""

import argparse
import contextlib
import gzip
import http.client
import shutil
import statistics
import sys
import tempfile
import time
import urllib.parse
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.histories import HISTORIES, HOUR
from benchmarks.query_sets import QUERIES, look_ups
from benchmarks.servers import Prometheus, Rackloop, VictoriaMetrics
from tests.agent_process import wait_until
from tests.services.cassandra import CassandraCluster

FEWEST_RUNS, MOST_RUNS, SECONDS_A_QUERY = 3, 41, 0.4
SLOW_MS = 5  # the mean covers the queries that take VictoriaMetrics longer


class Client(contextlib.closing):
    def __init__(self, server, takes_gzip=False):
        super().__init__(http.client.HTTPConnection(server.address, timeout=600))
        self.server = server
        self.headers = server.headers() | ({"Accept-Encoding": "gzip"} if takes_gzip else {})

    def __enter__(self):
        return self

    def send(self, method, path, body, headers):
        self.thing.request(method, f"/api/v1/{path}", body, self.headers | headers)
        response = self.thing.getresponse()
        answer = response.read()
        if response.status >= 300:
            sys.exit(f"{self.server.name} answers {response.status} to {path}: {answer[:500]}")
        return answer

    def write(self, body):
        headers = {"Content-Encoding": "snappy", "Content-Type": "application/x-protobuf"}
        self.send("POST", "write", body, headers)

    def time(self, path, parameters):
        """The answer's data, the first time's milliseconds, and the median of later ones."""
        body = urllib.parse.urlencode(parameters).encode()
        request = "POST", path, body, {"Content-Type": "application/x-www-form-urlencoded"}
        began = time.perf_counter()
        answer, times = self.send(*request), []
        first_ms = 1000 * (time.perf_counter() - began)
        while len(times) < FEWEST_RUNS or (sum(times) < SECONDS_A_QUERY and len(times) < MOST_RUNS):
            began = time.perf_counter()
            self.send(*request)
            times.append(time.perf_counter() - began)
        text = gzip.decompress(answer) if answer.startswith(b"\x1f\x8b") else answer
        return msgspec.json.decode(text)["data"], first_ms, 1000 * statistics.median(times)


def write(server, slabs):
    with Client(server) as client:
        for slab in slabs:
            for body in slab.bodies():
                client.write(body)


def load(server, history, end_s):
    """Leaves the server stopped, and returns the slabs that are to come after its restart."""
    slabs = history.slabs(end_s - history.seconds, end_s)
    marker = server.folder / f"loaded-{end_s}"
    if marker.exists() and not history.is_live:
        return []
    shutil.rmtree(server.folder)
    server.folder.mkdir()
    with server:
        began = time.monotonic()
        late_ms = 1000 * (end_s - HOUR * history.is_live)
        later = []
        for slab in slabs:
            if slab.times_ms.min() < late_ms:
                write(server, [slab])
            else:
                later.append(slab)
        if isinstance(server, Rackloop) and not history.is_live:
            report_rollups(server, history.rolled_up_days, began)
        server.settle()
    marker.touch()
    return later


def report_rollups(agent, days, began):
    """Waits while the agent seals, compacts and rolls up by itself."""
    written = time.monotonic()
    wait_until(
        lambda: agent.figure("head_samples") < 1000 and agent.figure("hourly_rollups") >= days,
        "the rollups",
    )
    raw, rollups = agent.figure("sealed_bytes"), agent.figure("rollup_bytes")
    print(
        f"rackloop took {agent.figure('sealed_samples') / 1e6:.0f} M samples in "
        f"{written - began:.0f} s, and rolled them up {time.monotonic() - written:.0f} s later. "
        f"Rollups add {rollups / 1e6:.1f} MB to {raw / 1e6:.1f} MB ({rollups / raw:.0%}).\n"
    )


def by_series(data, with_names):
    return {
        frozenset(
            label for label in each["metric"].items() if with_names or label[0] != "__name__"
        ): np.array(each.get("values") or [each["value"]], float)
        for each in data["result"]
    }


def agree(ours, theirs):
    """VictoriaMetrics rounds values, and keeps a metric's name where Prometheus drops it."""
    with_names = any("__name__" in each["metric"] for each in ours["result"])
    own, other = by_series(ours, with_names), by_series(theirs, with_names)
    return (
        own
        and own.keys() == other.keys()
        and all(
            np.array_equal(own[key][:, 0], other[key][:, 0])
            and np.allclose(own[key], other[key], rtol=1e-8, atol=0)
            for key in own
        )
    )


def compare(part, clients, end_s):
    print(
        f"| {part}, ms | rackloop | VictoriaMetrics | Prometheus | of VictoriaMetrics' time | "
        "first time, rackloop / VictoriaMetrics |\n|---|--:|--:|--:|--:|--:|"
    )
    pairs = []
    for query in QUERIES[part]:
        results = [each.time(*query.request(end_s)) for each in clients]
        answers, firsts, times = zip(*results, strict=True)
        if not agree(answers[0], answers[2]):
            sys.exit(f"rackloop and Prometheus disagree on {query}")
        mark = "" if agree(answers[0], answers[1]) else "*"
        pairs.append(times[:2])
        print(
            f"| {query.title} | {times[0]:,.1f} | {times[1]:,.1f}{mark} | {times[2]:,.1f} | "
            f"{times[0] / times[1]:.2f} | {firsts[0]:,.1f} / {firsts[1]:,.1f} |",
            flush=True,
        )
    mean = statistics.geometric_mean([own / other for own, other in pairs if other > SLOW_MS])
    print(
        f"\nGeometric mean where VictoriaMetrics takes over {SLOW_MS} ms: {mean:.2f}. Worst "
        f"difference: {max(own - other for own, other in pairs):+.1f} ms. All answers equal "
        "Prometheus's; * marks those of VictoriaMetrics that do not.\n"
    )


def time_look_ups(client, end_s):
    print("| look-up at a million series | results | ms |\n|---|--:|--:|")
    for title, (path, parameters, expected) in look_ups(end_s).items():
        data, _, milliseconds = client.time(path, parameters)
        listed = data["result"] if path == "query" else data
        found = sum(not str(each).startswith("signal:") for each in listed)  # those are virtual
        # Without a range, the agent's own series count too.
        if found < expected or (found > expected and "end" in parameters):
            sys.exit(f"{title}: {found} results instead of {expected}")
        print(f"| {title} | {found:,} | {milliseconds:.1f} |", flush=True)
    print()


def run(part, folder, agent, takes_gzip):
    history, servers = HISTORIES[part], [agent]
    if part in QUERIES:
        # With its usual two hours, Prometheus would compact a long import for many minutes.
        blocks = f"--storage.tsdb.min-block-duration={max(2, history.seconds // HOUR // 10)}h"
        servers += [VictoriaMetrics(folder / "victoria"), Prometheus(folder / "prometheus", blocks)]
    end_s = history.end_s()
    later = [load(server, history, end_s) for server in servers]
    with contextlib.ExitStack() as running:
        for server, slabs in zip(servers, later, strict=True):
            write(running.enter_context(server), slabs)
            if slabs and isinstance(server, VictoriaMetrics):
                server.settle()
        clients = [running.enter_context(Client(server, takes_gzip)) for server in servers]
        if part in QUERIES:
            compare(part, clients, end_s)
        elif part == "labels":
            time_look_ups(clients[0], end_s)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(HISTORIES), help=", ".join(HISTORIES))
    parser.add_argument("--store", choices=["sqlite", "cassandra"], default="sqlite")
    parser.add_argument("--keep", type=Path, help="leave the loaded data here, and reuse it today")
    parser.add_argument("--gzip", action="store_true", help="accept compressed answers")
    arguments = parser.parse_args()
    with contextlib.ExitStack() as running:
        scratch = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="rackloop-bench-")))
        if arguments.store == "cassandra":
            cluster = running.enter_context(CassandraCluster(scratch / "node", benchmark=True))
        for part in arguments.parts:
            folder = (arguments.keep or scratch) / part
            folder.mkdir(parents=True, exist_ok=True)
            if arguments.store == "cassandra":
                agent = Rackloop(scratch / f"{part}-agent", "--store", cluster.url(part))
            else:
                agent = Rackloop(folder / "rackloop")
            run(part, folder, agent, arguments.gzip)


if __name__ == "__main__":
    main()
