"""Fixtures for every test folder."""

import ctypes

import pytest

from rackloop.core.garbage import collect_only_newer, collect_seldom
from tests.agent_process import AgentProcess

# These mostly wait for real servers. Begun first, they wait while other tests compute.
SLOW_FILES = ("test_fleet", "test_cassandra_nodes", "test_live", "test_ingest_crashes", "test_real")
_PR_SET_TIMERSLACK = 29


def pytest_configure():
    collect_seldom()
    # Children inherit this. After each request, Cassandra polls in naps of microseconds, which at
    # the usual slack of 50 µs cost as much as the request.
    ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(500_000))


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.path.name.startswith(SLOW_FILES))
    collect_only_newer()


@pytest.fixture
def agent(tmp_path):
    """A running agent of this test's own."""
    with AgentProcess(tmp_path / "data") as process:
        yield process


@pytest.fixture(scope="module")
def module_agent(tmp_path_factory):
    """A running agent that the tests of one module share, since a start takes seconds."""
    with AgentProcess(tmp_path_factory.mktemp("agent") / "data") as process:
        yield process
