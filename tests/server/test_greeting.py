"""What a starting agent prints holds for its user."""

import contextlib
import datetime
import os
import socket
import ssl
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
import trustme

from rackloop.client.connection import Connection
from rackloop.core.errors import RackloopError
from rackloop.server.listening import local_url


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.mark.parametrize(
    ("bound", "names", "expected"),
    [
        ("0.0.0.0", ["localhost", "mon1.example.org"], "mon1.example.org"),
        ("::", ["monitor.example.org"], "monitor.example.org"),
        ("0.0.0.0", ["example.org", "*.example.org"], "mon1.example.org"),
        ("192.0.2.7", ["monitor.example.org", "192.0.2.7"], "192.0.2.7"),
        ("127.0.0.1", ["mon1.example.org", "localhost"], "localhost"),
        ("127.0.0.1", ["mon1.example.org"], "127.0.0.1"),
    ],
)
def test_the_address_is_one_that_the_certificate_names(
    authority, tmp_path, monkeypatch, bound, names, expected
):
    monkeypatch.setattr(socket, "gethostname", lambda: "mon1")
    authority.issue_cert(*names).private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    listener = SimpleNamespace(getsockname=lambda: (bound, 8086))
    assert local_url(listener, tmp_path / "pem") == f"https://{expected}:8086"


@pytest.mark.parametrize(
    ("name", "until", "is_trusted", "remedy"),
    [
        ("127.0.0.1", 2999, False, "RACKLOOP_CA"),
        ("monitor.example.org", 2999, True, "a name that its certificate lists"),
        ("127.0.0.1", 2001, True, "renew"),
    ],
)
def test_a_refused_certificate_comes_with_its_own_remedy(
    authority, tmp_path, monkeypatch, name, until, is_trusted, remedy
):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name, not_after=datetime.datetime(until, 1, 1)).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("RACKLOOP_CA", str(tmp_path / "ca.pem") if is_trusted else "")

    def shake_hands():
        with contextlib.suppress(OSError):
            context.wrap_socket(listener.accept()[0], server_side=True).close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (server := threading.Thread(target=shake_hands, daemon=True)).start()
        url = f"https://127.0.0.1:{listener.getsockname()[1]}"
        with Connection(url, "token") as connection, pytest.raises(RackloopError, match=remedy):
            connection.request("GET", "/ping")
        server.join()


def test_no_quick_start_is_promised_without_a_cache(tmp_path):
    (tmp_path / "file").touch()
    program = "from rackloop.server.greeting import CompileNotice; CompileNotice().on_start(None)"
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "file"), "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, "-c", program]
    said = subprocess.check_output(command, env=env, text=True, stderr=subprocess.STDOUT)
    assert f"every start must while {tmp_path}/file/rackloop cannot be written" in said
