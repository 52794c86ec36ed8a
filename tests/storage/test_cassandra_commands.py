"""Choosing Cassandra on the command line and in the config file."""

import json
import socket
import subprocess
import sys
import time

import pytest

from rackloop.core.errors import BadInput
from rackloop.storage.config import PASSWORD_VARIABLE, CassandraUrl
from tests.agent_process import AgentProcess, wait_until
from tests.controllers.cooling_unit import BASE, WRITER, CoolingUnit
from tests.server.calls import call, write

WITHOUT_EVENT_LOOP = """
import sys
sys.modules["asyncore"] = sys.modules["cassandra.io.libevwrapper"] = None
import rackloop.server.agent
from rackloop.storage.backends.opening import open_backend
from rackloop.storage.config import StoreConfig
from pathlib import Path
open_backend(StoreConfig(data=Path(sys.argv[1]))).close()
print("SQLite works")
open_backend(StoreConfig(url=sys.argv[2]))
"""


@pytest.fixture
def dead_url():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"cassandra://127.0.0.1:{holder.getsockname()[1]}/rackloop"


@pytest.fixture
def agent(tmp_path):
    """Not started."""
    return AgentProcess(tmp_path / "data")


def rackloop(agent, *arguments):
    command = [sys.executable, "-m", "rackloop", *arguments]
    return subprocess.run(command, env=agent.env, capture_output=True, text=True)


def test_a_url_names_hosts_and_a_keyspace():
    hosts = (("db1", 9042), ("db2.example.org", 9142), ("::1", 9042))
    url = "cassandra://db1,db2.example.org:9142,[::1]/site_2"
    assert CassandraUrl.parse(url) == (hosts, "site_2")


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("/var/lib/rackloop", "write one like"),
        ("cassandra://db1", "write one like"),
        ("cassandra://db1,/k", "write one like"),
        ("cassandra://db1:99999/k", "write one like"),
        ("cassandra://db1/my-site", "cannot name a keyspace"),
        ("cassandra://db1/system_auth", "cannot name a keyspace"),
        ("cassandra://me:hunter2@db1/k", r"\[store.cassandra\]"),
        ("cassandra://db1/k?password=hunter2", r"\[store.cassandra\]"),
    ],
)
def test_a_bad_url_is_explained(url, message):
    with pytest.raises(BadInput, match=message) as refusal:
        CassandraUrl.parse(url)
    assert "hunter2" not in str(refusal.value)


def test_only_cassandra_needs_the_drivers_event_loop(tmp_path, dead_url):
    command = [sys.executable, "-c", WITHOUT_EVENT_LOOP, tmp_path, dead_url]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "SQLite works\n"
    assert "libev, or run: pip install pyasyncore" in done.stderr


@pytest.mark.parametrize("command", ["agent", "up"])
def test_an_agent_that_starts_before_cassandra_says_so(agent, dead_url, command):
    done = rackloop(agent, command, "--store", dead_url, "--listen", "127.0.0.1:0")
    [line] = done.stderr.splitlines()
    assert done.returncode
    assert f"cannot reach {dead_url}" in line
    assert "Connection refused" in line


def test_check_reads_the_password_and_does_not_show_it(agent, tmp_path, dead_url):
    config = tmp_path / "rackloop.toml"
    config.write_text(
        f'[store]\nurl = "{dead_url}"\n[store.cassandra]\nusername = "me"\ntls = true'
    )
    assert f"set password_file or {PASSWORD_VARIABLE}" in rackloop(agent, "check", config).stderr
    agent.env[PASSWORD_VARIABLE] = "hunter2"
    report = rackloop(agent, "check", config).stdout
    assert f"keeps samples in {dead_url}" in report
    assert "as me, with TLS" in report
    assert "hunter2" not in report


def test_an_agent_keeps_nothing_of_its_own(agent, tmp_path, cassandra_url):
    agent.config_text = f'[store]\nurl = "{cassandra_url}"'
    (tmp_path / "lines").write_text("power,host=n1 value=250i 1700000000000000000\n")
    with agent:
        assert cassandra_url in agent.log
        assert rackloop(agent, "import", tmp_path / "lines").returncode == 0
        agent.kill()
    assert not agent.data_dir.exists()
    with agent:
        status = json.loads(rackloop(agent, "status", "--format", "json").stdout)
        assert status["data"] == cassandra_url
        assert rackloop(agent, "export", "power").stdout == (tmp_path / "lines").read_text()


LOOP = """
[store]
url = "{url}"

[control]
lease = "4s"

[[cooling]]
name = "water"
interval = "1s"
inventory = {{ r1 = 1 }}
condensation_floor = 20
component = [{{ expr = "celsius", hot = 70, critical = 90 }}]

[cooling.actuator]
type = "snmp"
address = "{address}"
oid = "{base}.1.0"
scale = 0.1
community = {{ env = "COMMUNITY" }}
"""


def test_a_second_agent_takes_an_armed_loop_over_and_restores_its_original(tmp_path, cassandra_url):
    def control(agent, *arguments):
        done = rackloop(agent, "control", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def status(agent):
        return call(agent, "GET", "/api/rackloop/control/loops").json[0]

    def steers(agent, condition):
        def holds():
            write(agent, "celsius,rack=r1,host=n1 value=60")
            time.sleep(0.2)
            return condition()

        wait_until(holds)

    with CoolingUnit(tmp_path / "unit", {1: "integer 400"}) as unit:
        config = LOOP.format(url=cassandra_url, address=unit.address, base=BASE)
        first, second = (AgentProcess(tmp_path / name, config) for name in ("first", "second"))
        first.env["COMMUNITY"] = second.env["COMMUNITY"] = WRITER
        with first:
            steers(first, lambda: status(first)["step_ns"])
            with second:
                control(second, "arm", "water", "r1")
                steers(second, lambda: unit.get(1) == 450)
                before = status(second)
                first.kill()
                killed_ns = time.time_ns()
                steers(second, lambda: status(second)["epoch"] > before["epoch"])
                unit.set(1, 350)
                steers(second, lambda: unit.get(1) > 350)
                assert status(second)["originals"] == before["originals"] == {"r1": 40}
                control(second, "release", "water", "--all")
                assert unit.get(1) == 400
                audit = json.loads(control(second, "decisions", "water", "--since=1h", "--json"))
    assert [each["reason"] for each in audit if each["by"]] == ["arm", "release"]
    raises = [each["time_ns"] for each in audit if each["reason"] == "raise" and each["armed"]]
    assert raises[0] < killed_ns < raises[-1]
