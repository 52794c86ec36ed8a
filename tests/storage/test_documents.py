import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from rackloop.client.connection import AgentError, Connection
from rackloop.client.documents import change_document, read_document
from rackloop.core.errors import BadInput, Unavailable
from rackloop.storage.documents import Documents, Listed
from rackloop.storage.envelope import unwrap
from tests.agent_process import PATIENCE_SECONDS, wait_until
from tests.storage.test_faults import Failing


def test_a_swap_needs_the_current_version(backend):
    documents = Documents(backend)
    assert documents.read("a") == (0, b"")
    assert [documents.swap("a", 0, value) for value in (b"x", b"y")] == [True, False]
    assert documents.change("a", lambda value: value + b"z") == b"xz"
    documents.swap("b", 0, b"")
    assert list(documents.newer("a", {"a": 1})) == [("a", (2, b"xz"))]
    assert list(documents.newer("", {"a": 2, "b": 1})) == []
    with pytest.raises(BadInput, match="over the limit"):
        documents.swap("a", 2, bytes(5 << 20))


def test_a_swap_whose_agent_died_before_listing_it_is_listed_by_the_next(backend):
    documents, swaps = Documents(backend), iter([False, True])
    documents.swap("a", 0, b"1")
    with pytest.raises(Unavailable):
        Documents(Failing(backend, lambda _: next(swaps))).swap("a", 1, b"2")
    assert not documents.swap("a", 1, b"2")
    assert documents.versions() == {"a": 2}


def test_children_change_documents_through_the_agent(agent):
    with Connection(agent.url, agent.token) as one, Connection(agent.url, agent.token) as other:

        def overtaken(value):
            change_document(other, "a", lambda value: value or b"first ")
            return value + b"second"

        assert change_document(one, "a", overtaken) == b"first second"
        assert read_document(other, "a") == (2, b"first second")
        with pytest.raises(AgentError, match="printable"):
            read_document(one, "a\n")


def test_threads_that_come_together_share_a_swap_of_the_list(backend):
    names, arrived = "abcdefgh", threading.Barrier(8, timeout=PATIENCE_SECONDS)
    documents, lists = Documents(spied := Mock(wraps=backend)), []
    for name in names:
        documents.swap(name, 0, b"1")

    def swap_register(name, version, value):
        if name == "documents":
            lists.append(version)
            wait_until(lambda: len(lists) > 1 or len(documents._unlisted) + listed(value) == 8)
        swapped = backend.swap_register(name, version, value)
        if name != "documents":
            arrived.wait()
        return swapped

    def listed(value):
        return sum(each.version == 2 for each in unwrap(value, dict[str, Listed], "").values())

    spied.swap_register = swap_register
    with ThreadPoolExecutor(len(names)) as threads:
        assert all(threads.map(lambda name: documents.swap(name, 1, b"2"), names))
    assert Documents(backend).versions() == dict.fromkeys(names, 2)
    assert len(lists) <= 2
