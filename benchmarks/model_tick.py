"""A live tick of models over 20,000 simulated components, against a real agent."""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.operators import Bench, column, plan_of
from benchmarks.servers import TOKEN, Rackloop
from rackloop.analytics.models import publishing
from rackloop.client.remote import Remote
from rackloop.controllers.model_training import train_and_store
from rackloop.core.clock import DAY, HOUR, SECOND
from rackloop.core.grid import Steps
from rackloop.core.labels import Column, LabelTable
from rackloop.core.samples import Samples

STEP_NS = 10 * SECOND
START_NS = time.time_ns() // HOUR * HOUR - DAY
PARTS_A_HOST = 4
PAST_STEPS, TICKS = 150, 8
TRAINING_PARTS, TRAINING_STEPS = 64, 1080
OF_PARTS = ("part_watts", "part_load", "part_hertz", "part_memory_celsius", "part_traffic")
OF_HOSTS = ("inlet_celsius", "fan_rpm")
MODELS = f"""
[[model]]
name = "forecast"
kind = "forecast"
target = "part_celsius"
inputs = {[*OF_PARTS, *OF_HOSTS]}

[[model]]
name = "anomaly"
kind = "anomaly"
by = ["host", "gpu"]
inputs = {["part_celsius", *OF_PARTS, *OF_HOSTS]}

[[model]]
name = "signature"
kind = "signature"
by = ["host", "gpu"]
inputs = {["part_celsius", *OF_PARTS, *OF_HOSTS]}
"""


def simulate(agent, parts, first_ns, steps):
    """Each part's load jumps now and then, and its temperature follows with a lag."""
    random, rows = np.random.default_rng(0), np.arange(parts)
    of_part = {"host": column("n", rows // PARTS_A_HOST), "gpu": column("", rows % PARTS_A_HOST)}
    of_host = {"host": column("n", rows[: parts // PARTS_A_HOST])}
    series = []
    for name in ("part_celsius", *OF_PARTS, *OF_HOSTS):
        labels = of_host if name in OF_HOSTS else of_part
        size = len(labels["host"].codes)
        named = {"__name__": Column(np.ones(size, np.int32), ["", name]), **labels}
        series.append(agent.register(LabelTable(size, named)))
    series = np.concatenate(series)
    load, celsius = random.random(parts), np.full(parts, 50.0)
    for step in range(steps):
        load = np.where(random.random(parts) < 0.02, random.random(parts), load)
        celsius += 0.15 * (30 + 50 * load - celsius)
        by_host = celsius.reshape(-1, PARTS_A_HOST).mean(axis=1)
        exact = [celsius, 60 + 300 * load, 100 * load, 900 + 900 * load, 0.8 * celsius, 50 * load]
        values = np.concatenate([*exact, 20 + by_host / 20, 100 * by_host])
        values = (values + random.normal(0, 0.4, len(values))).round(1)
        agent.store(Samples.of(series, np.full(len(series), first_ns + step * STEP_NS), values))


def ticks(bench, operator):
    """The way from readings to results is also timed apart."""
    kind, spent_s = operator.config.kind, []
    series_of = publishing.SERIES_OF[kind]

    def timed(tick, active):
        began_s = time.perf_counter()
        results = list(series_of(tick, active))
        spent_s.append(time.perf_counter() - began_s)
        return results

    publishing.SERIES_OF[kind] = timed
    figures, latest = bench.tick_figures(operator, Steps(START_NS, STEP_NS, TICKS))
    title = f"{kind}, {latest.labels.size:,} series | {1000 * statistics.median(spent_s):,.0f}"
    bench.row(title, *figures)


def train_as_the_worker_does(around_ns):
    os.nice(19)
    table = plan_of(MODELS).by_name["forecast"].config
    with Remote() as agent:
        train_and_store(agent, table, around_ns - HOUR, around_ns + HOUR)


def writes_during_training(agent):
    """The time until a small write is acknowledged, 50 times a second."""
    series = agent.register(LabelTable.from_rows([{"__name__": f"x{n}"} for n in range(500)]))

    def writes_ms(goes_on):
        taken_ms = []
        while goes_on(len(taken_ms)):
            began_s = time.perf_counter()
            agent.store(Samples.of(series, np.full(500, time.time_ns()), np.ones(500)))
            taken_ms.append(1000 * (time.perf_counter() - began_s))
            time.sleep(0.02)
        return "{:.1f} ms at the median, {:.1f} at 99% and {:.1f} at most".format(
            *np.quantile(taken_ms, [0.5, 0.99, 1])
        )

    print(f"A write took {writes_ms(lambda count: count < 250)} on the idle agent,")
    worker = multiprocessing.get_context("spawn").Process(
        target=train_as_the_worker_does, args=[START_NS]
    )
    began_s = time.perf_counter()
    worker.start()
    during = writes_ms(lambda _: worker.is_alive())
    assert worker.exitcode == 0
    print(
        f"and {during} in the {time.perf_counter() - began_s:.0f} s of training on all components."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help="forecast, anomaly, signature")
    parser.add_argument("--components", type=int, default=20_000)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="rackloop-bench-") as folder,
        Rackloop(Path(folder)) as server,
        Remote(server.address, TOKEN) as agent,
    ):
        os.environ.update(RACKLOOP_URL=agent.url, RACKLOOP_TOKEN=TOKEN)
        history_ns = START_NS - DAY
        simulate(agent, TRAINING_PARTS, history_ns, TRAINING_STEPS)
        simulate(agent, options.components, START_NS - PAST_STEPS * STEP_NS, PAST_STEPS + TICKS)
        print("| model | features and prediction, ms | whole tick, ms | operator's CPU", end=" ")
        print("| agent's CPU | first tick, ms |\n|---|--:|--:|--:|--:|--:|")
        bench, trainings = Bench(server, agent), []
        for operator in plan_of(MODELS).operators:
            if options.kinds and operator.name not in options.kinds:
                continue
            began_s, until_ns = time.perf_counter(), history_ns + TRAINING_STEPS * STEP_NS
            version = train_and_store(agent, operator.config, history_ns, until_ns)
            assert version.verdict == "better", version
            trainings.append(
                f"Training the {operator.name} on {version.rows:,} rows took "
                f"{time.perf_counter() - began_s:.1f} s, and gave {version.size_bytes:,} bytes."
            )
            ticks(bench, operator)
        print("", *trainings, sep="\n")
        if not options.kinds:
            writes_during_training(agent)


if __name__ == "__main__":
    main()
