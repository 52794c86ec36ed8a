"""Starting and stopping an agent, and the starts that must fail."""

import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.agent_process import PATIENCE_SECONDS, AgentProcess, wait_until
from tests.server.calls import answer_on, begin_write, figure, query, rackloop, stored, write

T = 1_700_000_000_000_000_000


def is_listening(agent):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", agent.port)) == 0


def failed_start(agent, *arguments):
    """The one line with which an agent in `agent`'s surroundings gives up."""
    result = rackloop("agent", *arguments, env=agent.env)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    return line


def test_sigterm_finishes_the_write_in_flight_and_a_restart_has_everything(agent):
    lines = [f"kept value=1i {T}", f"kept value=2i {T + 1}"]
    assert write(agent, f"{lines[0]}\nbad").status == 400
    with begin_write(agent, len(lines[1])) as connection:
        connection.send(lines[1][:5].encode())
        wait_until(lambda: figure(agent, "rackloop_upload_bytes"), "the upload to begin")
        agent.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not is_listening(agent), "the port to close")
        agent.process.send_signal(signal.SIGINT)
        connection.send(lines[1][5:].encode())
        assert answer_on(connection).status == 204
    assert agent.process.wait(PATIENCE_SECONDS) == 0
    assert "Traceback" not in agent.log

    agent.start()
    assert stored(agent, "kept") == lines
    [count] = query(agent, 'rackloop_refused_total{cause="no_fields"}')
    assert count["value"][1] == "1"


def test_a_port_in_use(site_agent, tmp_path):
    line = failed_start(site_agent, "--listen", f"127.0.0.1:{site_agent.port}", "--data", tmp_path)
    assert f"127.0.0.1:{site_agent.port}: address already in use" in line
    assert list(tmp_path.iterdir()) == []


def test_a_second_writer_is_refused_and_the_first_goes_on(site_agent):
    line = failed_start(site_agent, "--listen", "127.0.0.1:0", "--data", site_agent.data_dir)
    assert str(site_agent.data_dir) in line
    assert write(site_agent, "undisturbed v=1").status == 204


def test_a_folder_that_cannot_be_written(site_agent, tmp_path):
    (tmp_path / "file").touch()
    folder = tmp_path / "file" / "data"
    assert str(folder) in failed_start(site_agent, "--listen", "127.0.0.1:0", "--data", folder)


@pytest.mark.parametrize("address", ["8086", "127.0.0.1:99999"])
def test_an_address_that_is_none(site_agent, address):
    assert "127.0.0.1:8086" in failed_start(site_agent, "--listen", address)


def test_a_first_start_makes_a_private_token_that_commands_find(tmp_path):
    env = AgentProcess(tmp_path / "unused").env
    del env["RACKLOOP_TOKEN"], env["RACKLOOP_URL"]
    command = [sys.executable, "-m", "rackloop", "agent", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = ""
            while "Try:" not in printed and (line := process.stdout.readline()):
                printed += line
            [url] = re.findall(r"listening on (\S+)", printed)
            assert rackloop("status", "--url", url, env=env).returncode == 0
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    token = Path(env["XDG_CONFIG_HOME"], "rackloop", "token")
    assert token.stat().st_mode & 0o777 == 0o600
    assert list(token.parent.iterdir()) == [token]
    assert str(token) in printed
    assert token.read_text().strip() not in printed
    assert f"Data:  {env['XDG_DATA_HOME']}" in printed


@pytest.mark.parametrize("command", ["agent", "up", "check"])
def test_help_shows_examples(command):
    assert f" rackloop {command}" in rackloop(command, "--help").stdout.partition("Examples")[2]
