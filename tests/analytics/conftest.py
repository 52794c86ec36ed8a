import pytest

from tests.analytics.local_agent import local_agent


@pytest.fixture
def local(tmp_path):
    with local_agent(tmp_path / "local") as agent:
        yield agent
