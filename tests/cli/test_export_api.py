"""The agent's side of export and sensors, on a store in this process."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

import rackloop
from rackloop.cli.export import export as export_command
from rackloop.client import columns
from rackloop.client.connection import Connection
from rackloop.core.batch import Batch
from rackloop.core.clock import EARLIEST, LATEST, SECOND, system_clock
from rackloop.core.errors import Damaged, RackloopError
from rackloop.core.labels import Matcher
from rackloop.core.samples import Event, Samples
from rackloop.core.series import STALE_BITS, series_key
from rackloop.server import event_groups, export, export_api, inventory
from rackloop.storage import key_table
from rackloop.storage.config import StoreConfig
from rackloop.storage.store import Store

T0 = 1_710_410_400 * SECOND
LENGTHS = [3, 200, 1, 40, 7]


@pytest.fixture
def store(tmp_path):
    """Series n has LENGTHS[n] samples, and then a staleness marker."""
    with Store.open(StoreConfig(data=tmp_path / "data")) as store:
        for number, length in enumerate(LENGTHS):
            steps = np.arange(length + 1)
            samples = Samples.of(0 * steps, T0 + steps * SECOND, steps + 0.5)
            samples.bits[-1] = STALE_BITS
            store.write(Batch([series_key("x", {"n": str(number)})], samples))
        yield store


def against(store, call):
    """The result of `call` on the address of the routes, once they have finished."""

    async def run(executor):
        app = web.Application()
        app.add_routes(export_api.routes(store, system_clock, executor))
        async with TestServer(app) as server:
            return await asyncio.to_thread(call, str(server.make_url("")))

    with ThreadPoolExecutor(1) as executor:
        return asyncio.run(run(executor))


@pytest.mark.parametrize(("read_samples", "piece_samples"), [(5, 3), (64, 7), (10**6, 10**6)])
def test_slicing_changes_no_frame(store, monkeypatch, read_samples, piece_samples):
    monkeypatch.setattr(export, "READ_SAMPLES", read_samples)
    monkeypatch.setattr(export, "_PIECE_SAMPLES", piece_samples)
    # Born last and sorted first, around a series that has only a marker.
    late = Samples.of(np.array([0, 1, 2]), np.full(3, T0), np.full(3, 0.5))
    late.bits[1] = STALE_BITS
    store.write(Batch([series_key("x", {"n": n}) for n in ("-1", "gone", "-2")], late))

    def read(url):
        with rackloop.connect(url, "unused") as client:
            return client.read("x")

    frame = against(store, read)
    lengths = {"-1": 1, "-2": 1} | {str(n): length for n, length in enumerate(LENGTHS)}
    assert list(zip(frame.n, frame.time.astype("int64"), frame.value, strict=True)) == [
        (n, T0 + step * SECOND, step + 0.5) for n, size in lengths.items() for step in range(size)
    ]
    assert list(frame.n.cat.categories) == list(lengths)


def test_a_read_ends_when_its_client_leaves(store, monkeypatch):
    ended = threading.Event()

    def endless(*_):
        try:
            yield columns.encode_labels(store.catalogue.labels(store.catalogue.select([])))
            yield from itertools.repeat(b"")
        finally:
            ended.set()

    def leave(url):
        with Connection(url, "unused") as connection, pytest.raises(KeyboardInterrupt):  # noqa: SIM117
            with columns.reading(connection, "x", None, None, ["samples"]):
                raise KeyboardInterrupt
        return ended.wait(60)

    monkeypatch.setattr(export_api, "column_pieces", endless)
    assert against(store, leave)


@pytest.mark.parametrize("read_samples", [5, 64, 10**6])
def test_slicing_changes_nothing(store, monkeypatch, read_samples):
    monkeypatch.setattr(export, "READ_SAMPLES", read_samples)
    monkeypatch.setattr(export, "_GROUP_SERIES", 3)
    monkeypatch.setattr(export, "_PIECE_BYTES", 1000)
    pieces = list(export.export_pieces(store, store.catalogue.select([]), EARLIEST, LATEST, "line"))
    assert max(map(len, pieces)) <= 1000
    assert b"".join(pieces).decode().splitlines() == [
        f"x,n={number} value={step}.5 {T0 + step * SECOND}"
        for number, length in enumerate(LENGTHS)
        for step in range(length)
    ]


@pytest.mark.parametrize(("read_bytes", "reads"), [(1, 4), (7000, 2), (10**6, 1)])
def test_texts_are_exported_in_order_in_few_reads(store, monkeypatch, read_bytes, reads):
    monkeypatch.setattr(event_groups, "_READ_BYTES", read_bytes)
    monkeypatch.setattr(export, "_GROUP_SERIES", 2)
    keys = [series_key("state", {"n": str(number)}) for number in range(8)]
    nothing = Samples.of(*np.zeros((3, 0), int))
    for step, text in [(0, "up"), (1, "lost"), (2, "up"), (1, "down")]:
        store.seal()
        store.write(Batch(keys, nothing, [Event(n, T0 + step, f"{text}{n}") for n in range(8)]))
    texts = store.catalogue.select([Matcher("__name__", "=", "state")])[::-1]
    numbers = store.catalogue.select([Matcher("__name__", "=", "x")])[:2]
    series = np.concatenate([texts[:4], numbers, texts[4:]])
    monkeypatch.setattr(store, "events", spy := Mock(wraps=store.events))
    lines = b"".join(export.export_pieces(store, series, EARLIEST, LATEST, "line")).decode()
    assert [line for line in lines.splitlines() if line.startswith("state")] == [
        f'state,n={number} value="{text}{number}" {T0 + step}'
        for number in reversed(range(8))
        for step, text in enumerate(["up", "down", "up"])
    ]
    assert spy.call_count == reads


def test_the_newest_readings_are_found_with_small_reads(store, monkeypatch):
    monkeypatch.setattr(inventory, "_READ_SAMPLES", 1)
    listing = inventory.latest_readings(store, store.catalogue.select([]), 4, system_clock())
    assert [sensor.value for sensor in listing.sensors] == [f"{n - 1}.5" for n in LENGTHS[:4]]
    assert (listing.matched, listing.span) == (5, (T0, T0 + 199 * SECOND))


@pytest.mark.parametrize("cells", [1, 7, 10**6])
def test_metrics_are_counted_across_tables(store, monkeypatch, cells):
    monkeypatch.setattr(key_table, "_COUNTED_CELLS", cells)
    keys = [series_key("x", {"gpu": "0"}), series_key("a")]
    store.write(Batch(keys, Samples.of(np.arange(2), np.full(2, T0), np.ones(2))))
    found = [(each.name, each.series, each.labels) for each in inventory.metrics(store)]
    assert found == [("a", 1, []), ("x", 6, ["gpu", "n"])]


@pytest.mark.parametrize("name", ["x.lp", "x.parquet"])
def test_damage_midway_is_named_and_leaves_no_short_file(store, monkeypatch, tmp_path, name):
    monkeypatch.setattr(export, "_FIRST_SERIES", 2)
    monkeypatch.setattr(export, "_GROUP_SERIES", 2)
    monkeypatch.setenv("RACKLOOP_TOKEN", "unused")
    sound_read = store.read

    def read(series, *arguments):
        if 3 in series:
            raise Damaged("block 17 fails its checksum")
        return sound_read(series, *arguments)

    monkeypatch.setattr(store, "read", read)
    output = tmp_path / "out" / name
    output.parent.mkdir()
    output.write_text("an older export")

    with pytest.raises(RackloopError, match=r"is incomplete: block 17 fails its checksum$"):
        against(store, lambda url: export_command("x", output=output, url=url))
    assert [path.read_text() for path in output.parent.iterdir()] == ["an older export"]
