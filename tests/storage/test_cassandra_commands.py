"""Choosing Cassandra on the command line and in the config file."""

import json
import socket
import subprocess
import sys

import pytest

from rackloop.core.errors import BadInput
from rackloop.storage.config import PASSWORD_VARIABLE, CassandraUrl
from tests.agent_process import AgentProcess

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
