"""rackloop store and rackloop status, as a user runs them."""

import contextlib
import json
import os
import pty
import sqlite3
import subprocess
import sys

import pytest

from rackloop.client.connection import AgentError, Connection
from rackloop.client.deletion import PATH, Request, is_done, submit
from tests.agent_process import AgentProcess, wait_until

START = 1_700_000_000
WRITER = "a-token-that-reads-and-writes"


@pytest.fixture(scope="module")
def module_agent(tmp_path_factory):
    home = tmp_path_factory.mktemp("store")
    (home / "token").write_text(WRITER)
    (home / "token").chmod(0o600)
    config = f'[[access.token]]\nname = "w"\nscopes = ["read", "write"]\nfile = "{home}/token"'
    with AgentProcess(home / "data", config) as agent:
        yield agent


@pytest.fixture
def owner(module_agent):
    with Connection(module_agent.url, module_agent.token) as connection:
        yield connection


def write(owner, name, hosts=("n1", "n2")):
    lines = [f"{name},host={host} value={n}i {START + n}" for host in hosts for n in range(3)]
    owner.request("POST", "/write", {"precision": "s"}, "\n".join(lines).encode())


def stored(owner, name):
    return owner.request("GET", "/api/rackloop/export", {"match[]": name}).count(b"\n")


def test_delete_a_range(rackloop, owner):
    write(owner, "ranged")
    done = rackloop("store", "delete", 'ranged{host="n1"}', "--since", START + 1, "--yes")
    assert done.stdout.startswith("Deleted the samples of 1 series from 2023-11-14T22:13:21Z")
    assert stored(owner, "ranged") == 4


def test_deleted_series_keep_their_names(rackloop, owner):
    write(owner, "gone")
    rackloop("store", "delete", "gone", "--yes")
    assert stored(owner, "gone") == 0
    assert rackloop("sensors", "gone").stdout.count("never") == 2
    names = "/api/v1/label/__name__/values"
    assert b'"gone"' in owner.request("GET", names)
    assert b'"gone"' not in owner.request("GET", names, {"start": START, "end": START + 9})


def test_delete_refuses(rackloop, owner, module_agent):
    write(owner, "kept")
    for arguments, words in [
        (["kept"], "add --yes"),
        (["absent", "--yes"], "no series matches absent"),
        (["rate(kept[5m])", "--yes"], "not a selector"),
        (["kept", "--until", START - 9, "--yes"], "nothing is stored in that range"),
    ]:
        assert words in rackloop("store", "delete", *arguments, status=1).stderr
    with pytest.raises(AgentError, match="unknown field `until`"):
        owner.request("POST", PATH, body=json.dumps({"selector": "kept", "until": 1}).encode())
    with pytest.raises(AgentError):
        submit(owner, Request("{}"))
    with (
        Connection(module_agent.url, WRITER) as writer,
        pytest.raises(AgentError, match="lacks the control scope"),
    ):
        submit(writer, Request("kept"))
    assert stored(owner, "kept") == 6


@pytest.mark.parametrize(("answer", "status", "left"), [(b"\n", 1, 6), (b"y\n", 0, 0)])
def test_delete_asks_and_loads_nothing_heavy(module_agent, owner, answer, status, left):
    write(owner, "asked")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    command = [sys.executable, "-X", "importtime", "-m", "rackloop", "store", "delete", "asked"]
    done = subprocess.run(command, env=module_agent.env, stdin=terminal, capture_output=True)
    os.close(keyboard)
    os.close(terminal)
    assert (done.returncode, stored(owner, "asked")) == (status, left)
    assert b"This deletes the samples of 2 series" in done.stderr
    assert b"numpy" not in done.stderr


def test_series_born_after_the_question_are_spared(owner):
    write(owner, "born")
    plan = submit(owner, Request("born", dry_run=True))
    write(owner, "born", ["n3"])
    plan = submit(owner, Request("born", known_series=plan.known_series))
    wait_until(lambda: is_done(owner, plan))
    assert stored(owner, "born") == 3


def test_copy_and_verify_beside_the_agent(rackloop, owner, module_agent, tmp_path):
    write(owner, "saved")
    rackloop("store", "delete", 'saved{host="n2"}', "--yes")  # which seals
    assert "Copied" in rackloop("store", "copy", module_agent.data_dir, tmp_path / "a").stdout
    assert "is whole" in rackloop("store", "verify", tmp_path / "a").stdout

    with contextlib.closing(sqlite3.connect(tmp_path / "a/store.db")) as database, database:
        database.execute("DELETE FROM blobs WHERE number = 0")
    assert 'saved{host="n1"}' in rackloop("store", "verify", tmp_path / "a", status=1).stdout
    done = rackloop("store", "copy", tmp_path / "a", tmp_path / "b", status=1)
    assert "is missing" in done.stdout
    assert "the rest was copied" in done.stderr


def test_a_mistyped_url_is_no_folder(rackloop, module_agent):
    done = rackloop("store", "copy", module_agent.data_dir, "cassandra:/db1/ks", status=1)
    assert "is not a store's URL" in done.stderr


def test_status_reads_well(rackloop, module_agent):
    rows = dict(line.split(maxsplit=1) for line in rackloop("status").stdout.splitlines())
    assert rows["store"].startswith(f"{module_agent.data_dir}, ")
    assert rows["store"].endswith("B on disk")
    assert rows["keeper"] == "this agent seals and compacts"
    assert "MQTT" not in rows
