import shutil
import stat
import sys

import pytest

from tests.deploy.stack import CHECKOUT, Stack, output, run


@pytest.fixture
def stack(tmp_path):
    return Stack(tmp_path)


def contents(stack):
    files = filter(lambda path: path.is_file(), stack.secrets.rglob("*"))
    return {str(path.relative_to(stack.secrets)): path.read_text() for path in files}


def changes(stack, *arguments):
    before = contents(stack)
    stack.make_secrets(*arguments)
    return {name for name, text in contents(stack).items() if before.get(name) != text}


def verify(stack, certificate, *checks):
    ca = stack.secrets / "pusher/ca.pem"
    output("openssl", "verify", "-x509_strict", "-CAfile", ca, *checks, stack.secrets / certificate)


def test_a_second_run_changes_nothing(stack):
    stack.make_secrets("n001", "--name", "monitor.example")
    assert changes(stack) == set()


def test_two_sites_share_no_secret(stack, tmp_path):
    ours, theirs = contents(stack), contents(Stack(tmp_path / "other"))
    assert {name for name in ours if ours[name] == theirs[name]} == {
        "originals/names",
        "originals/ca.ext",
    }


def test_containers_can_read_and_the_hosts_other_users_cannot(stack):
    assert stat.S_IMODE(stack.secrets.stat().st_mode) == 0o700
    for path in stack.secrets.rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o755 if path.is_dir() else 0o644)
    assert "secrets/" in (CHECKOUT / "compose/.gitignore").read_text().split()


def test_nodes_come_and_go(stack):
    added = {"mosquitto/passwords", "nodes/n001/mqtt.password", "nodes/n001/ca.pem"}
    assert changes(stack, "n001") == added
    assert "\nn001:" in contents(stack)["mosquitto/passwords"]
    shutil.rmtree(stack.secrets / "nodes/n001")
    assert changes(stack) == {"mosquitto/passwords"}
    assert "n001:" not in contents(stack)["mosquitto/passwords"]


def test_certificates_name_the_services_and_whatever_is_added(stack):
    changed = changes(stack, "--name", "monitor.example", "--name", "192.0.2.7")
    assert not [name for name in changed if name.endswith(("ca.pem", ".key", ".password"))]
    verify(stack, "cassandra/keystore.pem", "-verify_hostname", "cassandra")
    for certificate, service in ("agent/agent.pem", "agent"), ("mosquitto/broker.pem", "mosquitto"):
        verify(stack, certificate, "-verify_hostname", service)
        verify(stack, certificate, "-verify_hostname", "monitor.example", "-verify_ip", "192.0.2.7")


def test_a_certificate_is_renewed_before_it_expires(stack):
    key, certificate = (stack.secrets / f"originals/broker.{end}" for end in ("key", "pem"))
    output(
        "openssl", "x509", "-in", certificate, "-signkey", key, "-days", "9", "-out", certificate
    )
    assert changes(stack) == {"originals/broker.pem", "mosquitto/broker.pem"}
    verify(stack, "mosquitto/broker.pem")


def test_a_new_authority_signs_everything_again(stack):
    (stack.secrets / "originals/ca.key").unlink()
    assert "pusher/ca.pem" in changes(stack)
    verify(stack, "agent/agent.pem")


@pytest.mark.parametrize("argument", ["../n1", "n:1", "n[1-4]", "rackloop-agent", "--name=a,b"])
def test_a_bad_name_changes_nothing(stack, argument):
    before = contents(stack)
    done = run(sys.executable, stack.compose / "make_secrets.py", argument)
    assert done.returncode == 2 and argument.removeprefix("--name=") in done.stderr
    assert contents(stack) == before
