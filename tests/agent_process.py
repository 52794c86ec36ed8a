"""A real agent in its own process, for end-to-end tests."""

import http.client
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
import weakref
from pathlib import Path

# Long enough for a first start, which compiles the kernels, on a busy machine.
PATIENCE_SECONDS = 180


def wait_until(condition, what="the condition", seconds=PATIENCE_SECONDS):
    """Poll `condition`, less often as time passes, and return its first true result."""
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"gave up waiting for {what}"
        time.sleep(min(0.02 + waited / 10, 0.2))
    return result


def reserve_port(owner):
    """Bound but not listening, so a server may bind it too, and the kernel gives it to no other."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    weakref.finalize(owner, holder.close)
    return holder.getsockname()[1]


class AgentProcess:
    """Runs `rackloop agent` (or `up`) on a loopback port that it keeps across restarts.

    `url` is known before the start. `env` lets a client command find this agent and nothing of
    the user's; only the kernel cache is shared. For TLS, pass the client's `ssl.SSLContext`.
    """

    def __init__(self, data_dir, config_text="", *, command="agent", tls=None):
        self.data_dir = Path(data_dir)
        self.config_text = config_text
        self.command = command
        self.tls = tls
        self.home = self.data_dir.with_name(f"{self.data_dir.name}-home")
        self.home.mkdir(parents=True, exist_ok=True)
        self.port = reserve_port(self)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.token = secrets.token_urlsafe()
        self.env = {
            **{name: text for name, text in os.environ.items() if not name.startswith("RACKLOOP_")},
            "RACKLOOP_URL": self.url,
            "RACKLOOP_TOKEN": self.token,
            "XDG_CONFIG_HOME": str(self.home / "config"),
            "XDG_DATA_HOME": str(self.home / "data"),
            "XDG_STATE_HOME": str(self.home / "state"),
        }
        self.process = None

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        """What the agent has printed since its last start."""
        return (self.home / "agent.log").read_text(errors="replace")

    def start(self):
        """Return once the agent takes requests."""
        config = self.home / "rackloop.toml"
        config.write_text(self.config_text)
        arguments = [sys.executable, "-m", "rackloop", self.command, "--config", config]
        arguments += ["--data", self.data_dir, "--listen", f"127.0.0.1:{self.port}"]
        with (self.home / "agent.log").open("wb") as log:
            self.process = subprocess.Popen(
                arguments, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            wait_until(self._is_ready, "the agent to start")
        except BaseException:
            self.kill()
            raise
        return self

    def _is_ready(self):
        assert self.process.poll() is None, f"the agent ended:\n{self.log}"
        return "is listening on" in self.log

    def stop(self):
        """Send SIGTERM and expect a clean exit. Does nothing if the agent has already ended."""
        if self.process is None or self.process.poll() is not None:
            return
        self.process.send_signal(signal.SIGTERM)
        try:
            status = self.process.wait(PATIENCE_SECONDS)
        finally:
            self.kill()
        assert status == 0, f"the agent ended with {status}:\n{self.log}"

    def kill(self):
        """Send SIGKILL and wait for the end."""
        self.process.kill()
        self.process.wait()

    def connect(self):
        """A new `http.client` connection, which the caller closes."""
        address = ("127.0.0.1", self.port)
        if self.tls:
            return http.client.HTTPSConnection(*address, timeout=PATIENCE_SECONDS, context=self.tls)
        return http.client.HTTPConnection(*address, timeout=PATIENCE_SECONDS)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
