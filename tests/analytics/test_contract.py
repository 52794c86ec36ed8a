import numpy as np
import pytest

from rackloop.analytics import grids
from rackloop.analytics.contract import BrokenContract, check_operator
from rackloop.analytics.jobs.aggregation import JobAggregation
from rackloop.analytics.jobs.config import load_jobs
from rackloop.analytics.operator import OperatorSection
from rackloop.core.clock import MINUTE
from rackloop.core.config import Config
from rackloop.core.grid import Grid, Steps
from rackloop.core.job_reports import Occupancy
from rackloop.core.jobs import Job
from rackloop.core.series import NAME
from tests.analytics.local_agent import operators

CHECK = "[[check]]\nname = 'Hot'\n"
AGGREGATE = "[[aggregate]]\nname = 'a'\nexpr = 'x'\nstatistics = ['sum', 'max', 'std', 'p90']\n"
BUILT_IN = {
    "rule": "[[rule]]\nname = 'r'\nexpr = 'sum by (rack) (rate(x[3m]))'",
    "feedback": "[[rule]]\nname = 'r'\nexpr = '(r + x) or x + 0'\nfeedback = true",
    "above": CHECK + "expr = 'x'\nabove = 60\nclear = 40\nfor = '1m'",
    "below": CHECK + "expr = 'x'\nbelow = 30",
    "missing": CHECK + "expr = 'x'\nmissing = '2m'",
    "when": CHECK + "when = 'x > 50'\nfor = '2m'",
    "aggregate": AGGREGATE + "levels = ['rack', 'cluster']\nforget_after = '3m'",
    "window": AGGREGATE + "levels = ['host', 'rack']\nwindow = '2m'",
    "smooth": "[[smooth]]\nname = 's'\nexpr = 'x'\nranges = ['20s', '50s']\nlookback = '2m'",
    "smooth expression": "[[smooth]]\nname = 's'\nexpr = 'max(x)'\nranges = ['5m']",
    "cooling": "[[cooling]]\nname = 'c'\nwindow = '2m'\ncomponent = [{ expr = 'x', hot = 70 }]",
}


@pytest.mark.parametrize("kind", BUILT_IN)
def test_a_built_in_operator_keeps_the_contract(kind):
    check_operator(lambda: operators(BUILT_IN[kind])[0])


def test_aggregating_by_socket_keeps_the_contract():
    cpus = [{"host": f"n{cpu // 4}", "cpu": str(cpu % 4)} for cpu in range(8)]
    series = [{NAME: "x", **cpu} for cpu in cpus]
    series += [{NAME: "node_cpu_topology_info", "socket": s, **cpu} for s in "01" for cpu in cpus]
    check_operator(lambda: operators(AGGREGATE + "levels = ['socket']")[0], series[:-1])


def test_job_aggregation_keeps_the_contract():
    jobs = [
        Job(cluster="c", id=name, start_ns=0, nodes=nodes)
        for name, nodes in (("1", "n[0-3]"), ("2", "n4"))
    ]
    settings = load_jobs(Config({"jobs": {"signals": ["power", "memory"]}}))
    table = OperatorSection(name="jobs")
    check_operator(lambda: JobAggregation(table, settings, lambda *_: Occupancy(jobs, {})))


class Copy:
    name, interval_ns, inputs, outputs = "copy", MINUTE, ("x",), ({NAME: "copy"},)

    def __init__(self, work):
        self.work, self.calls = work, 0

    def evaluate(self, querier, steps, latest):
        self.calls += steps.size
        return [grids.relabel(self.work(self, querier, steps), {NAME: "copy"})]


def with_values(change):
    def work(operator, querier, steps):
        grid = querier.grid("x", steps)
        values = np.broadcast_to(change(operator, grid), grid.values.shape)
        return Grid(grid.labels, steps, values, grid.present)

    return work


def counting(operator, grid):
    return np.arange(operator.calls - grid.steps.size, operator.calls)


BROKEN = [
    (with_values(counting), "with a restart"),
    (with_values(lambda _, grid: grid.steps.size), "one step at a time"),
    (with_values(lambda _, grid: grid.values.sum(axis=0)), "one step at a time"),
    (with_values(lambda _, grid: grids.readings(grid).max(axis=0)), "it raised ValueError"),
    (lambda _, querier, steps: querier.grid("x offset -1m", steps), "one step at a time"),
    (lambda _, querier, steps: querier.grid("x or y", steps), "beyond its `inputs`"),
    (lambda _, querier, steps: querier.grid("x", Steps.at(steps.end_ns)), "each step asked for"),
    (lambda _, querier, steps: grids.empty(steps), "nothing was checked"),
]


@pytest.mark.parametrize(("work", "message"), BROKEN)
def test_a_breach_is_named(work, message):
    with pytest.raises(BrokenContract, match=message):
        check_operator(lambda: Copy(work))


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [("outputs", [{NAME: "other"}], "not among its `outputs`"), ("inputs", ["copy"], "own output")],
)
def test_declarations_are_held_to(attribute, value, message):
    operator = Copy(with_values(lambda _, grid: grid.values))
    setattr(operator, attribute, value)
    with pytest.raises(BrokenContract, match=message):
        check_operator(lambda: operator)
