"""One tick of each kind of operator against a real agent: query, evaluation and durable write."""

import argparse
import logging
import statistics
import tempfile
import time
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.servers import TOKEN, Rackloop
from rackloop.analytics import evaluation, grids
from rackloop.analytics.runner import Runner
from rackloop.client.remote import Remote
from rackloop.controllers.loading import load_plan
from rackloop.core.clock import DAY, HOUR, MINUTE, SECOND
from rackloop.core.config import Config
from rackloop.core.grid import Grid, Steps
from rackloop.core.labels import Column, LabelTable
from rackloop.core.samples import Samples

START_NS = time.time_ns() // HOUR * HOUR - 3 * DAY
TICKS = 6  # the first makes the series, and is shown apart
RANDOM = np.random.default_rng(0)


def column(prefix, numbers):
    used, codes = np.unique(numbers, return_inverse=True)
    return Column(codes.astype(np.int32) + 1, ["", *(f"{prefix}{each}" for each in used)])


def put(agent, name, columns, times_ns, values=None):
    size = len(next(iter(columns.values())).codes)
    named = {"__name__": Column(np.ones(size, np.int32), ["", name]), **columns}
    series = agent.register(LabelTable(size, named))
    for some in np.array_split(times_ns, 1 + size * len(times_ns) // 10**6):
        readings = RANDOM.normal(300, 30, size * len(some)).round() if values is None else values
        agent.store(Samples.of(np.tile(series, len(some)), some.repeat(size), readings))


def every(step_ns, span_ns):
    return np.arange(START_NS - span_ns % MINUTE, START_NS + span_ns + 1, step_ns)


class JobShaped:
    """5,000 jobs, 10 signals and 14 statistics, with no cost of its own to speak of."""

    interval_ns, inputs = MINUTE, ()

    def __init__(self, name, ending):
        self.name, self.ending = name, ending
        self.outputs = [{"__name__": f"{name}_{signal}"} for signal in range(10)]
        self.values = RANDOM.random((5000, 1))

    def evaluate(self, querier, steps, latest):
        jobs = np.arange(5000) + (steps.start_ns - START_NS) // MINUTE * self.ending
        labels = LabelTable(5000, {"job_id": column("", jobs), "user": column("u", jobs % 500)})
        grid = Grid(labels, steps, self.values, np.ones((5000, 1), bool))
        return [
            grids.relabel(grid, {**output, "statistic": f"s{statistic}"})
            for output in self.outputs
            for statistic in range(14)
        ]


class Bench:
    def __init__(self, server, agent):
        self.agent, self.process = agent, psutil.Process(server.process.pid)

    def timed(self, work):
        before = time.perf_counter(), time.process_time(), sum(self.process.cpu_times()[:2])
        work()
        after = time.perf_counter(), time.process_time(), sum(self.process.cpu_times()[:2])
        return [1000 * (late - early) for late, early in zip(after, before, strict=True)]

    def row(self, title, first, *later):
        figures = [f"{statistics.median(each):,.0f}" for each in zip(*later, strict=True)]
        print(f"| {title} | {' | '.join(figures)} | {first[0]:,.0f} |", flush=True)

    def tick_figures(self, operator, steps):
        """Those of each step as a live tick, and the last one's results."""
        latest = evaluation.recall(operator, self.agent, steps.start_ns)

        def tick(time_ns):
            nonlocal latest
            step = Steps(time_ns, steps.step_ns, 1)
            [written] = evaluation.advance(operator, self.agent, step, latest)
            latest = written.latest()

        figures = [self.timed(partial(tick, time_ns)) for time_ns in steps.times().tolist()]
        return figures, latest

    def ticks(self, title, operator):
        self.row(title, *self.tick_figures(operator, Steps(START_NS, MINUTE, TICKS))[0])

    def backfill(self, title, operator, span_ns):
        steps = evaluation.aligned_steps(operator.interval_ns, START_NS, START_NS + span_ns)

        def run():
            for _ in evaluation.backfill(operator, self.agent, steps):
                pass

        self.row(title, self.timed(run), self.timed(run))

    def together(self, title, plan):
        now_ns, agent = START_NS, _WithoutLeases(self.agent, plan)
        runner = Runner(plan, agent, lambda: now_ns)
        runner.renew_leases()

        def tick():
            while runner.poll():
                time.sleep(0.01)
            runner.report()

        figures = []
        for number in range(TICKS):
            now_ns = START_NS + number * MINUTE + 30 * SECOND
            figures.append(self.timed(tick))
        self.row(title, *figures)


class _WithoutLeases:
    """The agent has no operators of its own, and so no leases to give."""

    def __init__(self, agent, plan):
        self.agent, self.plan = agent, plan

    def leases(self):
        return dict.fromkeys(self.plan.by_name, 1)

    def store(self, samples, leases):
        return self.agent.store(samples)

    def __getattr__(self, name):
        return getattr(self.agent, name)


def plan_of(text):
    return load_plan(Config(tomllib.loads(text)))


def writing(bench):
    bench.ticks("700,000 results, the same series", JobShaped("steady", 0))
    bench.ticks("700,000 results, 1% new at each tick", JobShaped("churning", 50))


def many(bench):
    put(bench.agent, "tiny", {"host": column("n", np.arange(10))}, every(MINUTE, TICKS * MINUTE))
    rules = (f"[[rule]]\nname = 'tiny{n}'\nexpr = 'max(tiny) + {n}'\n" for n in range(200))
    bench.together("200 small rules at one tick", plan_of("".join(rules)))


def aggregating(bench):
    for hosts in (10, 4000):
        name, rows = f"hertz{hosts}", np.arange(hosts * 128)
        cpus = {"host": column("n", rows // 128), "rack": column("r", rows // 128 // 40)}
        cpus["cpu"] = column("", rows % 128)
        put(bench.agent, name, cpus, every(MINUTE, TICKS * MINUTE))
        places = {"socket": column("", rows % 128 // 64), "core": column("", rows % 64 // 2)}
        for time_ns in every(4 * MINUTE, TICKS * MINUTE):
            put(bench.agent, f"{name}_info", cpus | places, time_ns[None], np.ones(len(rows)))
        for number, (title, levels, wanted) in enumerate(
            [
                ("sum and max for 3 levels", "", "'sum', 'max'"),
                ("7 statistics, also by socket", "'socket',", _SEVEN),
            ]
        ):
            [operator] = plan_of(
                f"[[aggregate]]\nname = '{name}_{number}'\nexpr = '{name}'\n"
                f"levels = [{levels} 'host', 'rack', 'cluster']\nstatistics = [{wanted}]\n"
                f"topology = '{name}_info'"
            ).operators
            bench.ticks(f"aggregate {len(rows):,} CPUs: {title}", operator)


_SEVEN = "'sum', 'mean', 'min', 'max', 'std', 'median', 'p90'"


def smoothing(bench):
    for hosts, span_ns in ((100, TICKS * MINUTE), (100_000, TICKS * MINUTE), (1, 2 * DAY)):
        name = f"watts{hosts}"
        put(bench.agent, name, {"host": column("n", np.arange(hosts))}, every(10 * SECOND, span_ns))
        table = f"[[smooth]]\nname = '{name}'\nexpr = '{name}'\nranges = ['5m', '1h']"
        [operator] = plan_of(table).operators
        if hosts > 1:
            bench.ticks(f"smooth {hosts:,} series of 10 s over 2 ranges", operator)
        else:
            bench.backfill("smooth one such series: a backfill of 2 days", operator, span_ns)


def main():
    cases = {case.__name__: case for case in (writing, many, aggregating, smoothing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    chosen = parser.parse_args().cases or cases
    logging.basicConfig()
    print("| tick | ms | operator's CPU | agent's CPU | first, ms |\n|---|--:|--:|--:|--:|")
    for name in chosen:
        with (
            tempfile.TemporaryDirectory(prefix="rackloop-bench-") as folder,
            Rackloop(Path(folder)) as server,
            Remote(server.address, TOKEN) as agent,
        ):
            cases[name](Bench(server, agent))


if __name__ == "__main__":
    main()
