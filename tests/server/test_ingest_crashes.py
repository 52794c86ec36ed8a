"""SIGKILL under load: every acknowledged sample is there once, bit for bit."""

import contextlib
import http.client
import itertools
import random
import threading
import time

import numpy as np

from rackloop.core.clock import EARLIEST, LATEST
from rackloop.core.series import FLOAT, UINT
from rackloop.storage.config import StoreConfig
from rackloop.storage.store import Store
from tests.agent_process import AgentProcess, wait_until

KILLS = 50
WRITERS = 3
HOSTS = 100
START_NS = 1_790_000_000 * 10**9

# Two or three requests fill a head, so that sealing and compaction never rest.
CONFIG = "[store]\nhead_samples = 20000"
STEPS_A_REQUEST = 40


def values(times):
    """A sample's value follows from its time: any uint64, and a float of full precision."""
    mixed = times.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return mixed, (mixed >> np.uint64(11)) / 3.0


def request_times(request):
    return START_NS + (request * STEPS_A_REQUEST * HOSTS + np.arange(STEPS_A_REQUEST * HOSTS))


def body(request):
    times = request_times(request)
    rows = zip(times.tolist(), *(column.tolist() for column in values(times)), strict=True)
    job = request // 50  # keeps the catalogue growing too
    return "".join(
        f"node,host=n{time_ns % HOSTS},job={job} count={count}u,level={level!r} {time_ns}\n"
        for time_ns, count, level in rows
    )


def test_no_acknowledged_sample_is_lost(tmp_path):
    agent, rng = AgentProcess(tmp_path / "data", CONFIG), random.Random(0)
    requests, acknowledged = itertools.count(), []

    def write():
        headers = {"Authorization": f"Bearer {agent.token}"}
        gone = contextlib.suppress(OSError, http.client.HTTPException)
        with gone, contextlib.closing(agent.connect()) as connection:
            for request in requests:
                connection.request("POST", "/write", body(request), headers)
                with connection.getresponse() as response:
                    response.read()
                    if response.status == 204:
                        acknowledged.append(request)

    for _ in range(KILLS):
        agent.start()
        writers = [threading.Thread(target=write) for _ in range(WRITERS)]
        enough = len(acknowledged) + rng.randint(1, 14)
        try:
            for writer in writers:
                writer.start()
            wait_until(lambda: len(acknowledged) >= enough)  # noqa: B023
            time.sleep(rng.uniform(0, 0.02))
        finally:
            agent.kill()
            for writer in writers:
                writer.join()

    with Store.open(StoreConfig(data=agent.data_dir)) as store:
        assert store.gauges()["rackloop_store_sealed_samples"] > 0
        series = store.catalogue.select([])
        labels = store.catalogue.labels(series).rows()
        expected = np.concatenate([request_times(request) for request in acknowledged])
        for column, (name, kind) in enumerate([("node_count", UINT), ("node_level", FLOAT)]):
            own = [number for number, row in enumerate(labels) if row["__name__"] == name]
            runs = store.read(series[own], EARLIEST, LATEST)
            hosts = np.repeat([int(labels[n]["host"][1:]) for n in own], np.diff(runs.offsets))
            assert len(np.unique(runs.times)) == len(runs.times)
            assert np.isin(expected, runs.times).all()
            assert np.array_equal(hosts, runs.times % HOSTS)
            assert np.array_equal(runs.bits, values(runs.times)[column].view(np.int64))
            assert (runs.kinds == kind).all()
