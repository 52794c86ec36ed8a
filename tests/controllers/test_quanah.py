"""examples/quanah.toml through the real commands, against pandas on the same file."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rackloop.client.remote import Remote
from rackloop.core.clock import SECOND
from rackloop.core.grid import Steps
from tests.shared_data import shared

EXAMPLE = Path(__file__).parents[2] / "examples" / "quanah.toml"
FILE = "ttu-hpcc/quanah_467nodes_72h_300s.csv.gz"
RANGE = ["--since", "2020-04-24T17:00Z", "--until", "2020-04-27T16:55Z"]
STEPS = Steps(1587747600 * SECOND, 300 * SECOND, 864)


def rackloop(agent, *arguments):
    command = [sys.executable, "-m", "rackloop", *arguments]
    done = subprocess.run(command, env=agent.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def query(agent, expression, *labels):
    with Remote(agent.url, agent.token) as remote:
        grid = remote.grid(expression, STEPS)
    names = ["/".join(row[label] for label in labels) for row in grid.labels.rows()]
    frame = pd.DataFrame(np.where(grid.present, grid.values, np.nan).T, columns=names)
    return frame.dropna(axis=1, how="all").sort_index(axis=1)


@pytest.fixture(scope="module")
def readings():
    frame = pd.read_csv(shared(FILE))
    metrics = ["power_usage", "cpu1_temp", "cpu2_temp"]
    return frame.pivot(index="time", columns="node", values=metrics).reset_index(drop=True)


@pytest.fixture(scope="module")
def cpus(readings):
    sockets = [readings[f"cpu{socket}_temp"].add_suffix(f"/{socket}") for socket in (1, 2)]
    return pd.concat(sockets, axis=1).sort_index(axis=1)


@pytest.fixture(scope="module")
def summary(readings, module_agent, tmp_path_factory):
    """Of the example's backfill, which follows one with a lower threshold."""
    rackloop(module_agent, "import", shared(FILE), "--time", "time", "--label", "node")
    lower = tmp_path_factory.mktemp("config") / "lower.toml"
    lower.write_text(EXAMPLE.read_text().replace("above = 85", "above = 81"))
    earlier = rackloop(module_agent, "backfill", "--config", lower, *RANGE)
    summary = rackloop(module_agent, "backfill", "--config", EXAMPLE, *RANGE)
    assert summary != earlier
    return summary


def test_cluster_power(module_agent, summary, readings):
    expected = readings["power_usage"].sum(axis=1, min_count=1)
    assert 50 < expected.isna().sum() < 150
    np.testing.assert_array_equal(query(module_agent, "cluster:power:watts")[""], expected)
    assert f"1 series, {expected.count()} samples" in summary
    assert f"to {expected.max():,.0f}, mean {expected.mean():,.6g}" in summary


def test_hot_cpu_alerts(module_agent, summary, cpus):
    step = pd.DataFrame(dict.fromkeys(cpus, cpus.index))
    # Bad since the first reading above 85 after one that was not; gaps change nothing.
    bad = (cpus > 85).astype(float).where(cpus.notna()).ffill() == 1
    since = step.where(bad & ~bad.shift(fill_value=False)).ffill()
    last_raised = step.where((cpus > 85) & (step - since >= 2)).ffill()
    expected = last_raised > step.where(cpus < 80).ffill().fillna(-1)
    expected = expected.loc[:, expected.any()]
    firing = query(module_agent, 'ALERTS{alertname="HotCPU",alertstate="firing"}', "node", "socket")
    pd.testing.assert_frame_equal(firing.notna(), expected, check_names=False)
    times = (expected & ~expected.shift(fill_value=False)).sum().sum()
    assert f"fired {times} times, for {expected.shape[1]} series" in summary


def test_set_points(module_agent, summary, cpus):
    stored = query(module_agent, "rackloop_cooling_setpoint_celsius", "rack")
    fresh = cpus.ffill(limit=2)
    assert len(stored.columns) == 10
    for rack in stored:
        parts = fresh.filter(regex=f"^{rack}-")
        hot = ((parts > 73) | parts.isna()).mean(axis=1)
        cold = (parts > 88).any(axis=1) | (parts.notna().mean(axis=1) < 0.5)
        assert cold[0]
        expected = []
        for share, emergency in zip(hot, cold, strict=True):
            expected.append(35 if emergency else np.clip(expected[-1] + 2 - 10 * share, 35, 45))
        np.testing.assert_allclose(stored[rack], expected)
        assert f"{rack}: from 35 to {max(expected):g}, mean {np.mean(expected):g}" in summary


def test_the_suggested_queries_work(module_agent, summary):
    suggestions = summary.partition("Try:\n")[2].splitlines()
    assert len(suggestions) == 5
    for suggestion in suggestions[-2:]:
        assert rackloop(module_agent, *shlex.split(suggestion)[1:]).strip()
