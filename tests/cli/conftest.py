"""Running the command as a user does."""

import subprocess
import sys

import pytest


@pytest.fixture(scope="module")
def rackloop(module_agent):
    """Runs a command against the module's agent, and checks its exit status."""

    def run(*arguments, status=0, stdin=b"", agent=module_agent):
        done = subprocess.run(
            [sys.executable, "-m", "rackloop", *map(str, arguments)],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            env=agent.env | {"TZ": "UTC", "COLUMNS": "100"},
            capture_output=True,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
