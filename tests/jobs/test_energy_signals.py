"""Signals as virtual sensors, and their aggregates over jobs."""

import tomllib

import numpy as np
import pytest
from pytest import approx

from rackloop.analytics import evaluation, grids
from rackloop.analytics.jobs.aggregation import DECILES, JobAggregation
from rackloop.analytics.jobs.config import job_operators, load_jobs
from rackloop.analytics.jobs.table_views import EXTENT, started_runs
from rackloop.analytics.local import Local
from rackloop.core.clock import SECOND
from rackloop.core.config import Config
from rackloop.core.errors import BadInput
from rackloop.core.grid import Steps
from rackloop.core.hostlists import expand
from rackloop.core.job_reports import Occupancy
from rackloop.core.series import format_series
from tests.jobs.energy_site import at, every, open_site

HOUR = every(10, 0, 3600)


@pytest.fixture
def site(tmp_path):
    with open_site(tmp_path, "[jobs]") as own:
        yield own


def values(site, expression, second):
    grid = site.engine.grid(expression, Steps.at(at(second)))
    return dict(
        zip(map(format_series, grid.labels.rows()), grid.values[:, 0].tolist(), strict=True)
    )


def aggregation(site):
    def occupancy(since_ns, until_ns):
        runs = started_runs(site.table, EXTENT, since_ns=since_ns, until_ns=until_ns)
        return Occupancy(runs, site.sensors().twins)

    (configured,) = job_operators(site.config)
    return JobAggregation(configured.config, site.settings, occupancy)


def backfill(site, operator, first, last):
    steps = evaluation.aligned_steps(operator.interval_ns, at(first), at(last))
    list(evaluation.backfill(operator, Local(site.store, site.engine, site.clock), steps))


def cells(results):
    grid = grids.stack(results)
    return {
        (format_series(labels), int(grid.steps.times()[step])): grid.values[row, step]
        for row, labels in enumerate(grid.labels.rows())
        for step in np.flatnonzero(grid.present[row])
    }


def test_the_default_signals(site):
    labels = {"host": "n1", "rack": "r1"}
    for cpu, idle in (("0", 0.5), ("1", 0)):
        site.put("node_cpu_seconds_total", HOUR, idle * HOUR, cpu=cpu, mode="idle", **labels)
        site.put("node_perf_instructions_total", HOUR, 1e9 * HOUR, cpu=cpu, **labels)
        site.put("rapl_power_watts", HOUR, 70, socket=cpu, domain="package", **labels)
        site.put("DCGM_FI_DEV_POWER_USAGE", HOUR, 200, gpu=cpu, **labels)
        site.put("DCGM_FI_DEV_GPU_UTIL", HOUR, 80 * idle, gpu=cpu, **labels)
    site.put("node_hwmon_temp_celsius", HOUR, 55, chip="cpu", **labels)
    site.put("DCGM_FI_DEV_GPU_TEMP", HOUR, 71, gpu="0", **labels)
    site.put("node_memory_MemTotal_bytes", HOUR, 100, **labels)
    site.put("node_memory_MemAvailable_bytes", HOUR, 60, **labels)
    site.put("facility_energy_joules_total", every(900, -18_000, 3600), every(900, 0, 21_600) * 5)
    found = {}
    for name in site.engine.virtual.configs:
        found |= values(site, name, 2700)
    assert found == approx(
        {
            'signal:power_watts{host="n1",rack="r1",source="rapl_and_gpus_only"}': 540,
            'signal:cpu_ratio{host="n1",rack="r1"}': 0.75,
            'signal:gpu_ratio{host="n1",rack="r1"}': 0.2,
            'signal:memory_bytes{host="n1",rack="r1"}': 40,
            'signal:temperature_celsius{host="n1",rack="r1"}': 71,
            'signal:work_per_second{host="n1",rack="r1"}': 2e9,
            'signal:facility_watts{source="facility_energy_joules_total"}': 5,
        }
    )


@pytest.mark.parametrize(
    ("step", "alive", "dead"), [(1, 30, 35), (10, 45, 55), (60, 150, 200), (300, 299, 300)]
)
def test_a_dead_sensor_gives_way_at_its_own_pace(site, step, alive, dead):
    site.power("n1", every(step, 0, 1800), 500)
    site.put("ipmi_dcmi_power_consumption_watts", HOUR, 400, host="n1")
    site.put("redfish_node_power_watts", every(step, 0, 1800), 450, host="n2")
    assert sorted(values(site, "signal:power_watts", 1800 + alive).values()) == [450, 500]
    for age in range(dead, 330, 15):
        assert values(site, "signal:power_watts", 1800 + age) == {
            'signal:power_watts{host="n1",source="ipmi_dcmi"}': 400
        }


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[signals]\npowr = "x"', "did you mean 'power'"),
        ('[signals]\ncpu = "x["', r"\[signals\].*`cpu`"),
        ('[signals]\ngpu = "0.5"', "is a number"),
        ('[signals]\nfacility = "meter_kwh_total"', r"write rate\(meter_kwh_total"),
        ("[signals]\npower = []", "needs sources"),
        ('[signals]\npower = [{ name = "a+b", expr = "x" }]', "is not a name"),
        ('[signals.more]\ncpu = "x"', "cannot have a signal named 'cpu'"),
        ('[jobs]\nsignals = ["memroy"]', "did you mean 'memory'"),
        ('[jobs]\nprice = "x{"', r"\[jobs\]"),
        ("[jobs]\nprice = nan", "finite"),
        ('[jobs]\ninterval = "1ms"', "at least 100ms"),
    ],
)
def test_mistakes_in_the_config_are_named(text, complaint):
    with pytest.raises(BadInput, match=complaint):
        load_jobs(Config(tomllib.loads(text)))


def test_a_tick_waits_for_the_feeds_next_poll():
    def delays_s(text):
        return [each.config.delay / SECOND for each in job_operators(Config(tomllib.loads(text)))]

    assert delays_s("") == delays_s("[jobs]\nsignals = []") == []
    assert delays_s("[jobs]") == [10]
    assert delays_s("[slurm]") == [40]
    assert delays_s('[slurm]\ninterval = "2m"\njwt = { file = "/elsewhere" }') == [130]
    assert delays_s('[slurm]\n[jobs]\ndelay = "1s"') == [1]


def test_aggregates_agree_with_a_naive_twin_at_once_and_step_by_step(site):
    site.configure('[jobs]\nsignals = ["power", "ipc", "gpu"]\n[signals.more]\nipc = "perf_ipc"')
    rng = np.random.default_rng(5)
    for number in range(12):
        seconds = every(rng.choice([10, 60, 300]), 0, rng.choice([1100, 2000]))
        name = "host_power_watts" if number % 3 else "redfish_node_power_watts"
        site.put(name, seconds, rng.uniform(100, 500, len(seconds)), host=f"n{number}")
        site.put(
            "perf_ipc",
            seconds,
            np.where(rng.random(len(seconds)) < 0.1, np.nan, number),
            host=f"n{number}",
        )
    runs = [
        ("1", "", "n[0-6,99]", 905, 1500),
        ("2_1", "a", "n7", 960, 1080),
        ("2_1", "a", "n[8-9]", 1100, None),
        ("2_1", "b", "n[5-11]", 1000, 1390),
        ("3", "", "n98", 900, 1500),
    ]
    for id, cluster, nodes, start, end in runs:
        site.run(id, nodes, start, end, cluster=cluster)

    expected = {}
    functions = {"sum": sum, "mean": np.mean, "median": np.median, "min": min, "max": max}
    deciles = {name: lambda own, q=int(name[1:]): np.percentile(own, q) for name in DECILES}
    for second in range(900, 1530, 30):
        for signal, name in (("power", "power_watts"), ("ipc", "ipc")):
            grid = site.engine.grid(f"signal:{name}", Steps.at(at(second)))
            rows = list(zip(grid.labels.rows(), grid.values[:, 0], strict=True))
            for id, cluster, nodes, start, end in runs:
                own = [(row, v) for row, v in rows if row["host"] in expand(nodes) and v == v]
                job = {"job_id": id, "cluster": cluster} if cluster else {"job_id": id}
                if not (own and start < second <= (end or second)):
                    continue
                for stat, function in (functions | deciles if "[" in nodes else functions).items():
                    series = format_series({"__name__": f"job:{name}", "stat": stat, **job})
                    expected[series, at(second)] = function([value for _, value in own])
                for row, _ in own:
                    source = {"source": row["source"]} if "source" in row else {}
                    labels = {"__name__": "job:reporting_nodes", "signal": signal, **source, **job}
                    key = format_series(labels), at(second)
                    expected[key] = expected.get(key, 0) + 1

    operator, steps = aggregation(site), Steps(at(900), 30 * SECOND, 21)
    at_once, one_by_one = cells(operator.evaluate(site.engine, steps, grids.empty(steps))), {}
    for time_ns in steps.times().tolist():
        step = Steps(time_ns, steps.step_ns, 1)
        one_by_one |= cells(operator.evaluate(site.engine, step, grids.empty(step)))
    assert len(expected) > 1000
    assert at_once == approx(expected)
    assert one_by_one == at_once


def test_aggregates_end_with_their_job(site):
    site.power("n1", HOUR, 100)
    site.run("1", "n1", 10, 100)
    backfill(site, aggregation(site), 0, 300)
    selector = 'job:power_watts{stat="sum"}'
    assert [len(values(site, selector, second)) for second in (0, 30, 90, 120)] == [0, 1, 1, 0]
