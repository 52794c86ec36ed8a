"""A real pusher and a real agent, each killed in turn."""

import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress

import pytest

from rackloop.client.connection import Connection
from rackloop.collectors.segment import records
from tests.agent_process import PATIENCE_SECONDS, wait_until

INTERVAL_NS = 200_000_000
TICKS = "rackloop_pusher_ticks_total"


@pytest.fixture
def start_pusher(module_agent, tmp_path):
    """Starts pushers on one spool, under a host name that only this test uses."""
    started = []

    def start():
        command = [sys.executable, "-m", "rackloop", "push", "--interval", f"{INTERVAL_NS}ns"]
        command += ["--spool", tmp_path, "--host", tmp_path.name]
        started.append(subprocess.Popen(command, env=module_agent.env))
        return started[-1]

    yield start
    for pusher in started:
        pusher.kill()
        pusher.wait()


def stored(agent, host):
    """Each series' (time, value) pairs as exported."""
    with Connection(agent.url, agent.token) as connection:
        selector = {"match[]": f'{{host="{host}"}}'}
        text = connection.request("GET", "/api/rackloop/export", selector).decode()
    series = defaultdict(list)
    for line in text.splitlines():
        name, field, time = line.split(" ")
        value = float(field.removeprefix("value=").rstrip("iu"))
        series[name.replace(f",host={host}", "")].append((int(time), value))
    return series


def spooled_times(folder):
    times = set()
    for path in folder.iterdir():
        with suppress(FileNotFoundError):  # confirmed in the meantime
            times.update(record.frame.time_ns for record, _ in records(path.read_bytes()))
    return times


def spool_more(folder, count):
    known = spooled_times(folder)
    wait_until(lambda: len(spooled_times(folder) - known) >= count, "more ticks")


def assert_every_tick_is_whole(series):
    times = [time for time, _ in series[TICKS]]
    assert times == sorted(set(times))
    assert all(time % INTERVAL_NS == 0 for time in times)
    for source, name in {"loadavg": "node_load1", "stat": "node_forks_total"}.items():
        health = series[f"rackloop_source_success,source={source}"]
        # A starved machine can time a source out, and its health series then says so.
        assert [time for time, _ in series[name]] == [time for time, success in health if success]
        assert len(series[name]) > len(times) / 2


def test_every_tick_arrives_once_after_the_agent_was_killed(module_agent, start_pusher, tmp_path):
    pusher = start_pusher()
    wait_until(lambda: stored(module_agent, tmp_path.name), "the first samples")
    module_agent.kill()
    spool_more(tmp_path, 5)
    module_agent.start()
    spooled = spooled_times(tmp_path)
    pusher.send_signal(signal.SIGTERM)
    assert pusher.wait(PATIENCE_SECONDS) == 0

    series = stored(module_agent, tmp_path.name)
    assert_every_tick_is_whole(series)
    assert [count for _, count in series[TICKS]] == list(range(1, len(series[TICKS]) + 1))
    assert spooled <= {time for time, _ in series[TICKS]}
    assert series["rackloop_pusher_failed_deliveries_total"][-1][1] > 0
    assert list(tmp_path.iterdir()) == []


def test_a_killed_pushers_backlog_arrives_after_its_restart(module_agent, start_pusher, tmp_path):
    module_agent.stop()
    first = start_pusher()
    spool_more(tmp_path, 5)
    first.kill()
    first.wait()
    backlog = spooled_times(tmp_path)
    module_agent.start()
    second = start_pusher()

    def caught_up():
        times = {time for time, _ in stored(module_agent, tmp_path.name)[TICKS]}
        return backlog < times

    wait_until(caught_up, "the backlog and a fresh tick")
    second.send_signal(signal.SIGINT)
    assert second.wait(PATIENCE_SECONDS) == 0
    assert_every_tick_is_whole(stored(module_agent, tmp_path.name))
