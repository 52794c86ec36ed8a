"""The agent's side of export and sensors, on a store in this process."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from rackloop.cli.export import export as export_command
from rackloop.core.batch import Batch
from rackloop.core.clock import EARLIEST, LATEST, SECOND, system_clock
from rackloop.core.errors import Damaged, RackloopError
from rackloop.core.samples import Samples
from rackloop.core.series import STALE_BITS, series_key
from rackloop.server import export, export_api, inventory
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


def test_the_newest_readings_are_found_with_small_reads(store, monkeypatch):
    monkeypatch.setattr(inventory, "_READ_SAMPLES", 1)
    listing = inventory.latest_readings(store, store.catalogue.select([]), 4, system_clock())
    assert [sensor.value for sensor in listing.sensors] == [f"{n - 1}.5" for n in LENGTHS[:4]]
    assert (listing.matched, listing.span) == (5, (T0, T0 + 199 * SECOND))


@pytest.mark.parametrize("cells", [1, 7, 10**6])
def test_metrics_are_counted_across_tables(store, monkeypatch, cells):
    monkeypatch.setattr(inventory, "_TABLE_CELLS", cells)
    keys = [series_key("x", {"gpu": "0"}), series_key("a")]
    store.write(Batch(keys, Samples.of(np.arange(2), np.full(2, T0), np.ones(2))))
    found = [(each.name, each.series, each.labels) for each in inventory.metrics(store)]
    assert found == [("a", 1, []), ("x", 6, ["gpu", "n"])]


def test_damage_midway_is_named_and_leaves_no_short_file(store, monkeypatch, tmp_path):
    monkeypatch.setattr(export, "_GROUP_SERIES", 2)
    monkeypatch.setenv("RACKLOOP_TOKEN", "unused")
    sound_read = store.read

    def read(series, *arguments):
        if 3 in series:
            raise Damaged("block 17 fails its checksum")
        return sound_read(series, *arguments)

    monkeypatch.setattr(store, "read", read)
    output = tmp_path / "out" / "x.lp"
    output.parent.mkdir()
    output.write_text("an older export")

    async def run(executor):
        app = web.Application()
        app.add_routes(export_api.routes(store, system_clock, executor))
        async with TestServer(app) as server:
            await asyncio.to_thread(
                export_command, "x", output=output, url=str(server.make_url(""))
            )

    with ThreadPoolExecutor(1) as executor, pytest.raises(RackloopError) as caught:
        asyncio.run(run(executor))
    assert str(caught.value) == "the export is incomplete: block 17 fails its checksum"
    assert [path.read_text() for path in output.parent.iterdir()] == ["an older export"]
