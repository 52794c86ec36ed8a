"""One agent for every test here that leaves it running, each with metric names of its own."""

import pytest

from tests.agent_process import AgentProcess
from tests.server.calls import READING_ADDRESS, TOKENS

CONFIG = f"""
[access]
read_networks = ["{READING_ADDRESS}"]
write_networks = ["127.0.0.4/30"]
names = ["Monitor.example"]

[[access.token]]
name = "reader"
file = "reader.token"
scopes = ["read"]

[[access.token]]
name = "writer"
env = "WRITER_TOKEN"
scopes = ["write"]

[[access.token]]
name = "steerer"
file = "steerer.token"
scopes = ["control"]

[[access.token]]
name = "node"
file = "node.token"
scopes = ["write"]
host = "n1"
"""


@pytest.fixture(scope="session")
def site_agent(tmp_path_factory):
    # The folder's name is markup, which the home page must show as text.
    agent = AgentProcess(tmp_path_factory.mktemp("site") / "<b>data", CONFIG)
    agent.env["WRITER_TOKEN"] = TOKENS["writer"]
    for name in ("reader", "steerer", "node"):
        (agent.home / f"{name}.token").write_text(f"{TOKENS[name]}\n")
    with agent:
        yield agent
    assert "Traceback" not in agent.log
