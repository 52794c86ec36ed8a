"""The parts of the Dockerfile that need no engine."""

import sys

from tests.agent_process import AgentProcess
from tests.deploy.stack import CHECKOUT, output


def test_the_build_context_has_what_the_package_links_to():
    admitted = (CHECKOUT / ".dockerignore").read_text().split("\n!")
    links = [path for path in (CHECKOUT / "rackloop").iterdir() if path.is_symlink()]
    assert links and all(link.resolve().name in admitted for link in links)


def test_an_agent_compiles_nothing_after_the_build_step(tmp_path):
    output(sys.executable, CHECKOUT / "deploy/compile_kernels.py")
    with AgentProcess(tmp_path / "data") as agent:
        assert "compiling" not in agent.log
