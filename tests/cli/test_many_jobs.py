"""What commands say, and how many volumes they read, on a store with many volumes of jobs."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from rackloop.cli.why_empty import why_empty, why_unmatched
from rackloop.client import deletion
from rackloop.client.connection import Connection
from rackloop.client.download import download
from rackloop.client.sensors import label_values, list_sensors
from rackloop.core.clock import DAY, SECOND
from rackloop.server import deletion_api, export_api, prometheus_api
from rackloop.storage.config import StoreConfig
from rackloop.storage.promql.engine import Engine
from tests.storage.naive import NOW
from tests.storage.test_copying import open_store
from tests.storage.test_job_volumes import Reads, small_volumes, write  # noqa: F401

JOBS = 121  # in 30 full volumes


@web.middleware
async def as_owner(request, handler):
    request[deletion_api.GRANT] = SimpleNamespace(name="owner")
    return await handler(request)


@pytest.fixture
def ask(tmp_path):
    """Gives what a call on a connection returns, and the volumes that it read."""
    with open_store(StoreConfig(data=tmp_path)) as store:
        write(store, range(40), NOW - 9 * DAY)
        write(store, range(40, JOBS), NOW - 2 * DAY)
        store.seal()

    async def run(call, store, executor):
        app = web.Application(middlewares=[as_owner])
        app.add_routes(deletion_api.routes(store))
        app.add_routes(export_api.routes(store, lambda: NOW, executor))
        app.add_routes(prometheus_api.routes(Engine(store), store, lambda: NOW, executor))
        async with TestServer(app) as server:
            with Connection(str(server.make_url("")), "unused") as connection:
                return await asyncio.to_thread(call, connection)

    def ask(call):
        with open_store(StoreConfig(data=tmp_path)) as store, ThreadPoolExecutor(1) as executor:
            store.tidy()
            jobs = store.catalogue._jobs
            jobs._backend = reads = Reads(jobs._backend)
            return asyncio.run(run(call, store, executor)), set(reads.volumes)

    return ask


def test_listings_read_the_newest_volumes_or_those_of_their_job(ask):
    newest = set(range(22, 30))
    listing, volumes = ask(lambda it: list_sensors(it, "job_cpus", 1))
    assert (listing.matched, listing.lacks_old_jobs, volumes) == (2 * 33, True, newest)
    listing, volumes = ask(lambda it: list_sensors(it, 'job_cpus{job_id="5"}', 1))
    assert (listing.matched, listing.lacks_old_jobs, volumes) == (2, False, {1})
    assert ask(lambda it: label_values(it, "host")) == (["a", "b"], newest)
    assert ask(lambda it: label_values(it, "__name__")) == (["job:watts", "job_cpus"], set())


def test_exports_deletions_and_prometheus_s_listings_have_the_oldest_jobs_too(ask):
    def listed(path, **form):
        return len(json.loads(ask(lambda it: it.post_form(f"/api/v1/{path}", form))[0])["data"])

    for span in ({}, {"start": 0, "end": NOW // SECOND}):
        assert listed("series", **span, **{"match[]": "job_cpus"}) == 2 * JOBS
        assert listed("label/job_id/values", **span) == JOBS
    lines, _ = ask(lambda it: b"".join(download(it, "job_cpus", None, None, "line")))
    assert lines.count(b"job_cpus,") == 2 * JOBS
    plan, _ = ask(lambda it: deletion.submit(it, deletion.Request("job_cpus", dry_run=True)))
    assert plan.series == 2 * JOBS


def test_an_empty_result_is_not_blamed_on_what_was_not_searched(ask):
    text, _ = ask(lambda it: why_empty(it, "job_cpus > 999", None, NOW - 9 * DAY))
    assert text.startswith("Older jobs were not searched")
    text, _ = ask(lambda it: why_empty(it, "job_cpus", None, NOW))
    assert "for recent jobs; try --until" in text
    text, volumes = ask(lambda it: why_unmatched(it, 'job_cpus{job_id="5",host="c"}'))
    assert text == 'No series of job_cpus has host="c"; try a, b.'
    assert len(volumes) == 9
