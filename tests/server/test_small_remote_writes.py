"""Remote writes that are decoded together fare exactly as they would alone."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import make_mocked_request

from rackloop.collectors.wire.remote_write import RemoteWriteDecoder
from rackloop.core.counters import Counters
from rackloop.core.errors import BadInput
from rackloop.core.labels import Matcher
from rackloop.server import senders_api
from rackloop.server.ingest import Ingest
from rackloop.server.uploads import Upload
from rackloop.storage.config import StoreConfig
from rackloop.storage.store import Store
from tests.wire.remote_write_twin import HEADERS, pack, request, series

MS = 1_700_000_000_000
NOW = MS * 10**6


@pytest.fixture
def store(tmp_path):
    with Store.open(StoreConfig(data=tmp_path), clock=lambda: NOW) as store:
        yield store


def one(name, time_ms=MS, version=1, metadata=None, **labels):
    return request(version, [series({"__name__": name} | labels, (time_ms, 1.0))], metadata)


def write(store, *bodies, version=1, hosts=None):
    """All arrive while the ingest thread is busy. Returns their answers."""

    async def at_once():
        routes = SimpleNamespace(route=lambda _path, handler, **_: handler)
        handle, *_ = senders_api.write_routes(ingest, routes, store, lambda: NOW)
        asked = make_mocked_request("POST", "/api/v1/write", HEADERS[version])
        await handle(asked, Upload(b"", ""))  # loads the kernels
        senders = zip([b"", *bodies], ["none", *(hosts or [""] * len(bodies))], strict=True)
        calls = (handle(asked, Upload(pack(body), host)) for body, host in senders)
        return (await asyncio.gather(*calls, return_exceptions=True))[1:]

    with closing(Ingest(store, Counters(), lambda: NOW)) as ingest:
        return asyncio.run(at_once())


def statuses(answers):
    return [getattr(answer, "status", type(answer)) for answer in answers]


def names(store):
    store.catch_up()
    every = store.select([Matcher("__name__", "!=", "")], 0, NOW)
    return store.catalogue.label_values("__name__", every[store.active(every, 0, NOW)])


def test_a_crowd_is_decoded_at_once(store, monkeypatch):
    sizes, decode = [], RemoteWriteDecoder.decode

    def counting(decoder, bodies, *rest):
        sizes.append(len(bodies))
        return decode(decoder, bodies, *rest)

    monkeypatch.setattr(RemoteWriteDecoder, "decode", counting)
    assert statuses(write(store, *map(one, "abcde"))) == [204] * 5
    assert (names(store), sizes[-1]) == ([*"abcde"], 5)


def test_a_refusal_goes_to_its_own_sender_and_costs_no_description(store):
    described = one("a", metadata={"a": ("gauge", "Some help.", "")})
    assert statuses(write(store, described, one("b", 2 * MS), one("c"))) == [204, 400, 204]
    assert names(store) == ["a", "c", "rackloop_metric_metadata"]


def test_two_halves_of_a_request_do_not_make_a_whole(store):
    whole = one("b")
    answers = write(store, one("a"), whole[:9], whole[9:], one("c"))
    assert (statuses(answers), names(store)) == ([204, BadInput, BadInput, 204], ["a", "c"])


def test_each_is_bound_to_its_own_host(store):
    answers = write(store, one("a", host="n1"), one("b", host="n1"), hosts=["n1", "n2"])
    assert (statuses(answers), names(store)) == ([204, 400], ["a"])


def test_version_2_is_told_its_own_count(store):
    answers = write(store, one("a", version=2), one("b", version=2), version=2)
    counts = [each.headers["X-Prometheus-Remote-Write-Samples-Written"] for each in answers]
    assert (counts, names(store)) == (["1", "1"], ["a", "b"])
