"""A real mosquitto on loopback, from the files that compose mounts."""

import getpass
import re
import signal
import socket
import subprocess
from pathlib import Path

import trustme

from rackloop.collectors.broker import Broker, BrokerAddress
from rackloop.collectors.mqtt_session import Session
from rackloop.collectors.mqtt_transport import MqttTransport
from tests.agent_process import PATIENCE_SECONDS, wait_until
from tests.shared_data import program

SHIPPED = Path(__file__).resolve().parents[2] / "compose" / "mosquitto"
# Lets the user `nodes` stand for any host, as docs/mqtt.md describes.
SHARED_ACCOUNT_ACL = """
user nodes
topic write rackloop/frames/+/+
topic read rackloop/confirmations/+/+
topic read rackloop/rejections/+/+
"""


def password_of(user):
    return f"secret-of-{user}"


class Mosquitto:
    """Has an account for the agents and for each of `users`, and keeps its ports over restarts.

    `url` is the plain listener and `tls_url` the one that `ca_file` vouches for. `settings` replace
    shipped ones, and `more_config` follows them. `more_acl` follows the shipped ACL, and
    `anonymous_acl` precedes it.
    """

    def __init__(self, folder, users=(), more_acl="", anonymous_acl="", more_config="", **settings):
        self.more_config = more_config
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.process = None
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            self.port, self.tls_port = a.getsockname()[1], b.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.tls_url = f"mqtts://127.0.0.1:{self.tls_port}"
        self.ca_file = self.folder / "ca.pem"
        self._write_secrets(["rackloop-agent", *users])
        acl = [anonymous_acl, (SHIPPED / "acl").read_text(), more_acl, ""]
        (self.folder / "acl").write_text("\n".join(acl))
        self.configure(**settings)

    def _write_secrets(self, users):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        leaf = authority.issue_cert("127.0.0.1")
        leaf.cert_chain_pems[0].write_to_path(self.folder / "broker.pem")
        leaf.private_key_pem.write_to_path(self.folder / "broker.key")
        passwords = self.folder / "passwords"
        passwords.write_text("".join(f"{user}:{password_of(user)}\n" for user in users))
        passwords.chmod(0o600)
        subprocess.run([program("mosquitto_passwd"), "-U", passwords], check=True)

    def configure(self, **settings):
        """Takes effect at the next start."""
        text = (SHIPPED / "mosquitto.conf").read_text()
        text = re.sub(r"/mosquitto/\w+/", f"{self.folder}/", text)
        text = text.replace("listener 8883", f"listener {self.tls_port} 127.0.0.1")
        text = text.replace("listener 1883", f"listener {self.port}")
        for name, value in settings.items():
            text, replaced = re.subn(rf"(?m)^{name} .*$", f"{name} {value}", text)
            assert replaced == 1, f"the shipped file does not set {name}"
        # Started by root, it would become a user who cannot read this folder.
        text = f"user {getpass.getuser()}\n{text}\n{self.more_config}\n"
        (self.folder / "mosquitto.conf").write_text(text)

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        """What the broker has printed since its last start."""
        return (self.folder / "mosquitto.log").read_text(errors="replace")

    def start(self):
        # Debian puts it where only root's PATH looks.
        daemon = "/usr/sbin/mosquitto" if Path("/usr/sbin/mosquitto").exists() else "mosquitto"
        command = [program(daemon), "-c", self.folder / "mosquitto.conf"]
        with (self.folder / "mosquitto.log").open("wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(self._is_ready, "the broker to start")
        return self

    def _is_ready(self):
        assert self.process.poll() is None, f"the broker ended:\n{self.log}"
        return " running" in self.log

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()

    def save(self):
        """Write its database now, as it does every minute."""
        (database := self.folder / "mosquitto.db").unlink(missing_ok=True)
        self.process.send_signal(signal.SIGUSR1)
        wait_until(database.exists, "the broker to save")

    def login(self, user):
        return Broker(BrokerAddress.parse(self.url), user, password_of(user))

    def session(self, user, receive=lambda message: None):
        """A new connection, which the caller closes."""
        return Session(self.login(user), receive, PATIENCE_SECONDS, keepalive_s=600)

    def transport(self, host, timeout_s=PATIENCE_SECONDS, user=None):
        """A pusher's way to the agents, which the caller closes."""
        return MqttTransport(self.login(user or host), host, timeout_s)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
