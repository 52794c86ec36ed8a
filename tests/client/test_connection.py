import socket
from types import SimpleNamespace

import pytest

from rackloop.client import upload
from rackloop.client.connection import AgentError, AgentUnavailable, Connection
from rackloop.client.credentials import find_token, token_path
from rackloop.core.errors import BadInput


@pytest.fixture
def connection(server):
    with Connection() as connection:
        yield connection


def test_the_environment_outranks_the_token_file(server, monkeypatch):
    token_path().parent.mkdir()
    token_path().write_text("filed\n")
    assert find_token() == "s3cret"
    monkeypatch.delenv("RACKLOOP_TOKEN")
    assert find_token() == "filed"
    token_path().unlink()
    assert find_token() is None


def test_it_keeps_alive_and_reconnects_when_stale(server, connection):
    server.answers += [(200, b"a", {}), (200, b"b", {"hang up": True}), (200, b"c", {})]
    assert [connection.request("POST", "/x", body=b"1") for _ in range(3)] == [b"a", b"b", b"c"]
    first, second, third = (request[0] for request in server.requests)
    assert first == second != third


def test_parameters_token_and_path_prefix(server):
    server.answers.append((204, b"", {}))
    with Connection(f"{server.url}/under/") as connection:
        connection.request("GET", "/x", {"m[]": ["a b", "c"], "n": 0, "absent": None})
    _, path, headers, _ = server.requests[0]
    assert path == "/under/x?m%5B%5D=a+b&m%5B%5D=c&n=0"
    assert headers["Authorization"] == "Bearer s3cret"


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (400, b'{"error": "bad selector"}', "^bad selector$"),
        (401, b"", "does not know this token; set RACKLOOP_TOKEN"),
        (302, b"", "302 Found; is that the address"),
        (500, b"[1]", "500"),
    ],
)
def test_refusals(server, connection, status, body, message):
    server.answers.append((status, body, {"Location": f"{server.url}/elsewhere"}))
    with pytest.raises(AgentError, match=message) as caught:
        connection.request("GET", "/x")
    assert (caught.value.status, caught.value.body, len(server.requests)) == (status, body, 1)
    assert "s3cret" not in str(caught.value)


def test_a_refusal_is_heard_from_a_proxy_that_hangs_up_on_the_body(server, connection):
    server.answers += [(413, b"", {"unread": True, "hang up": True}), (200, b"a", {})]
    with pytest.raises(AgentError, match="413"):
        connection.request("POST", "/x", body=bytes(32 << 20))
    assert connection.request("POST", "/x", body=b"1") == b"a"


def test_no_agent_there(server):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        with pytest.raises(AgentUnavailable, match="rackloop up"):
            Connection(f"127.0.0.1:{unlistening.getsockname()[1]}").request("GET", "/ping")


@pytest.mark.parametrize(
    ("url", "token"),
    [("http://me:s3cret@127.0.0.1", None), ("ftp://127.0.0.1", None), (None, "s3cret\nx")],
)
def test_bad_settings_are_refused_without_their_secrets(server, url, token):
    with pytest.raises(BadInput) as caught:
        Connection(url, token)
    assert "s3cret" not in str(caught.value)


def test_a_short_stream_is_an_error(server, connection):
    server.answers.append((200, b"half", {"Content-Length": 9, "hang up": True}))
    with pytest.raises(AgentUnavailable, match="broke off"):
        list(connection.stream("/x"))


def test_an_upload_waits_for_a_busy_agent_but_not_for_ever(server, connection, monkeypatch):
    pauses = []
    monkeypatch.setattr(upload, "time", SimpleNamespace(sleep=pauses.append))
    busy = (503, b'{"error": "disk full"}', {"Retry-After": 2})
    server.answers += [busy, busy, (200, b'{"stored": 3}', {})]
    assert upload.send_batch(connection, b"x").stored == 3
    assert (pauses, [request[3] for request in server.requests]) == ([2, 2], [b"x"] * 3)

    monkeypatch.setattr(upload, "PATIENCE_S", 1)
    server.answers += [busy, busy]
    with pytest.raises(AgentUnavailable, match="disk full"):
        upload.send_batch(connection, b"x")
