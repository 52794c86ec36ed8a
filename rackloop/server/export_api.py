"""Stored data as it was written: the export, and the list of sensors."""

import asyncio
import logging
from collections.abc import Iterator
from concurrent.futures import Executor

import numpy as np
from aiohttp import web

from rackloop.client import download, sensors
from rackloop.core.arrays import Ids
from rackloop.core.clock import EARLIEST, LATEST, Clock
from rackloop.core.errors import BadInput, RackloopError
from rackloop.server.errors import json_response
from rackloop.server.export import export_pieces
from rackloop.server.inventory import latest_readings, metrics
from rackloop.storage.promql.parse import selector_matchers
from rackloop.storage.store import Store

log = logging.getLogger(__name__)

_CONTENT_TYPES = {"line": "text/plain", "csv": "text/csv"}
_LISTED_SERIES = 1000


def routes(store: Store, clock: Clock, executor: Executor) -> list[web.RouteDef]:
    async def export(request: web.Request) -> web.StreamResponse:
        file_format = request.query.get("format", "line")
        if file_format not in _CONTENT_TYPES:
            raise BadInput(f"unknown format {file_format!r}; use line or csv")
        start_ns = _integer(request, "start_ns", EARLIEST)
        end_ns = _integer(request, "end_ns", LATEST)

        def pieces() -> Iterator[bytes]:
            yield from export_pieces(
                store, _selected(store, request), start_ns, end_ns, file_format
            )

        return await _stream(request, pieces(), _CONTENT_TYPES[file_format], executor)

    async def list_sensors(request: web.Request) -> web.Response:
        def answer() -> web.Response:
            if "match[]" not in request.query:
                return json_response(metrics(store))
            limit = max(0, _integer(request, "limit", _LISTED_SERIES))
            return json_response(latest_readings(store, _selected(store, request), limit, clock()))

        return await asyncio.get_running_loop().run_in_executor(executor, answer)

    return [web.get(download.PATH, export, allow_head=False), web.get(sensors.PATH, list_sensors)]


async def _stream(
    request: web.Request, pieces: Iterator[bytes], content_type: str, executor: Executor
) -> web.StreamResponse:
    """One piece is in memory at a time, and a slow client holds no thread."""
    loop = asyncio.get_running_loop()
    # Before the headers, while a failure can still have its own status.
    piece = await loop.run_in_executor(executor, next, pieces, None)
    response = web.StreamResponse(headers={"Content-Type": f"{content_type}; charset=utf-8"})
    try:
        await response.prepare(request)
        while piece is not None:
            await response.write(piece)
            piece = await loop.run_in_executor(executor, next, pieces, None)
    except ConnectionError:
        pass  # the client has seen enough
    except Exception as error:
        explained = isinstance(error, RackloopError)
        log.error("an export failed: %s", error, exc_info=not explained)
        cause = " ".join(str(error).split()) if explained else "internal error; see the agent's log"
        await response.write(download.FAILURE + cause.encode(errors="replace") + b"\n")
        # Without its last chunk, no HTTP client takes the answer for complete.
        if request.transport:
            request.transport.close()
    return response


def _selected(store: Store, request: web.Request) -> Ids:
    """The series that match any selector, sorted by key so that equal stores answer alike."""
    selectors = request.query.getall("match[]", [])
    if not selectors:
        raise BadInput("give a selector in match[]")
    found = [store.catalogue.select(selector_matchers(selector)) for selector in selectors]
    series = np.unique(np.concatenate(found))
    keys = store.catalogue.keys(series)
    return series[sorted(range(len(keys)), key=keys.__getitem__)]


def _integer(request: web.Request, name: str, default: int) -> int:
    try:
        return int(request.query.get(name) or default)
    except ValueError:
        raise BadInput(f"{name} must be a whole number") from None
