"""The schemas of deliveries that wait together are registered together."""

import asyncio
import contextlib
import threading

import numpy as np
import pytest

from rackloop.collectors.wire.frames import Delivery, Frame, Schema, Vector
from rackloop.core.counters import Counters
from rackloop.core.errors import BadInput
from rackloop.core.receipt import Receipt
from rackloop.core.samples import Admitted, Samples
from rackloop.core.series import series_key
from rackloop.server.ingest import Ingest
from rackloop.storage.backends.sqlite import SqliteBackend
from rackloop.storage.config import StoreConfig
from rackloop.storage.store import Store
from tests.storage.naive import NOW


@pytest.fixture
def store(tmp_path):
    with Store.open(StoreConfig(data=tmp_path), clock=lambda: NOW) as store:
        yield store


def schema_of(*hosts):
    return Schema([series_key("m", {"host": host}) for host in hosts], bytes(len(hosts)))


def deliver_at_once(store, *senders):
    """Each has its schemas, and the host that it is bound to."""
    ingest, queued = Ingest(store, Counters(), lambda: NOW), threading.Event()

    def delivery(schemas):
        vectors = [Vector(each.digest(), bytes(8 * len(each.keys))) for each in schemas]
        return Delivery("spool", [Frame(1, NOW, vectors)], schemas)

    async def deliver():
        first = ingest.submit(lambda: queued.wait() and Admitted(Samples.empty(), Receipt()))
        calls = (ingest.frames(delivery(schemas), host) for schemas, host in senders)
        outcomes = asyncio.gather(first, *calls, return_exceptions=True)
        asyncio.get_running_loop().call_soon(queued.set)
        return (await outcomes)[1:]

    with contextlib.closing(ingest):
        return asyncio.run(deliver())


def test_a_fleet_costs_one_sync_of_the_catalogue(store, monkeypatch):
    syncs, append = [], SqliteBackend.append_catalogue
    monkeypatch.setattr(SqliteBackend, "append_catalogue", lambda *a: syncs.append(1) or append(*a))
    hosts = [f"n{number:02}" for number in range(50)]
    answers = deliver_at_once(store, *(([schema_of(host), schema_of()], host) for host in hosts))
    assert not any(answer.refused or answer.missing for answer in answers)
    assert (store.catalogue.label_values("host"), len(syncs)) == (hosts, 1)


def test_each_keeps_its_own_host_and_its_own_faults(store):
    *answers, unsound = deliver_at_once(
        store,
        ([schema_of("a")], "a"),
        ([schema_of("a")], "b"),
        ([schema_of("c", "d")], "c"),
        ([schema_of("e", "f")], ""),
        ([schema_of("g"), Schema([b"m"], b"")], ""),
    )
    assert [bool(answer.refused) for answer in answers] == [False, True, True, False]
    assert 'host="d"' in answers[2].refused
    assert type(unsound) is BadInput
    assert store.catalogue.label_values("host") == [*"acef"]


def test_only_deliveries_with_nothing_to_refuse_or_to_learn_are_stored_as_one(store):
    own, foreign, unknown = schema_of("n1"), schema_of("n1", "n2"), schema_of("n3")

    def delivery(schema, time_ns, schemas=(), values=None):
        vector = Vector(schema.digest(), bytes(8 * (values or len(schema.keys))))
        return Delivery("spool", [Frame(1, time_ns, [vector])], list(schemas))

    async def deliver():
        await ingest.frames(delivery(own, NOW, [own, foreign]), "n1")
        return await ingest.plain_frames(
            [
                (delivery(own, NOW + 1), "n1"),
                (delivery(own, NOW + 2), "n2"),
                (delivery(foreign, NOW + 3), "n1"),
                (delivery(unknown, NOW + 4), "n3"),
                (delivery(own, NOW + 5, [own]), "n1"),
                (delivery(own, NOW + 6, values=2), "n1"),
                (delivery(own, 2 * NOW), "n1"),
                (delivery(own, NOW + 7), "n1"),
            ]
        )

    with contextlib.closing(Ingest(store, Counters(), lambda: NOW)) as ingest:
        assert asyncio.run(deliver()) == {0, 7}
    store.catch_up()
    assert (store.read(np.arange(1, dtype=np.int32), 0, 2 * NOW).times - NOW).tolist() == [0, 1, 7]
