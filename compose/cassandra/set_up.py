"""Usage: set_up.py URL SECRETS

Replaces the password that every new Cassandra starts with, and makes the keyspace and the agents'
account. It runs at each `docker compose up`, and finishes whatever an earlier run left undone.
"""

import contextlib
import os
import sys
import time
from pathlib import Path

from rackloop.core.errors import RackloopError
from rackloop.storage.backends.cassandra_schema import prepare_keyspace
from rackloop.storage.backends.cassandra_session import Session
from rackloop.storage.config import PASSWORD_VARIABLE, CassandraConfig

SUPERUSER = FACTORY_PASSWORD = "cassandra"
# A new node takes clients some ten seconds before it has made its superuser.
PATIENCE_S = 60


def log_in(url: str, ca: Path, passwords: list[str]) -> tuple[Session, str]:
    """The superuser's session, and which of the passwords it took."""
    config = CassandraConfig(username=SUPERUSER, tls=True, tls_ca=ca)
    deadline = time.monotonic() + PATIENCE_S
    while True:
        for password in passwords:
            os.environ[PASSWORD_VARIABLE] = password
            try:
                return Session(url, config), password
            except RackloopError:
                if time.monotonic() > deadline:
                    raise
        time.sleep(1)


def replace_password(session: Session, password: str) -> None:
    """Cassandra allows one change in five seconds, and may still take the old password."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        try:
            session.run(f"ALTER ROLE {SUPERUSER} WITH PASSWORD = %s", password)
            return
        except RackloopError:
            if time.monotonic() > deadline:
                raise
        time.sleep(1)


def set_up(url: str, secrets: Path) -> None:
    own = (secrets / "cassandra-superuser.password").read_text().strip()
    agents = (secrets / "cassandra-agent.password").read_text().strip()
    session, password = log_in(url, secrets / "ca.pem", [own, FACTORY_PASSWORD])
    with contextlib.closing(session):
        if password != own:
            replace_password(session, own)
        if not session.run("SELECT role FROM system_auth.roles WHERE role = 'rackloop'"):
            session.run("CREATE ROLE rackloop WITH LOGIN = true AND PASSWORD = %s", agents)
        prepare_keyspace(session, None)
        for right in ("SELECT", "MODIFY"):
            session.run(f'GRANT {right} ON KEYSPACE "{session.keyspace}" TO rackloop')


if __name__ == "__main__":
    try:
        set_up(sys.argv[1], Path(sys.argv[2]))
    except RackloopError as error:
        sys.exit(str(error))
