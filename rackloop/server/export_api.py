"""Stored data as it was written: as text, as columns, and the list of sensors."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor

import numpy as np
from aiohttp import web

from rackloop.client import columns, download, sensors
from rackloop.core.arrays import Ids
from rackloop.core.clock import EARLIEST, LATEST, Clock
from rackloop.core.errors import BadInput, RackloopError
from rackloop.core.labels import Matcher
from rackloop.core.series_ids import JOB_LABEL
from rackloop.server.export import column_pieces, export_pieces
from rackloop.server.inventory import latest_readings, metrics
from rackloop.server.prometheus_form import Form
from rackloop.server.responses import json_response
from rackloop.storage.promql.parse import selector_matchers
from rackloop.storage.store import Store

log = logging.getLogger(__name__)

_CONTENT_TYPES = {"line": "text/plain; charset=utf-8", "csv": "text/csv; charset=utf-8"}
_LISTED_SERIES = 1000
_JOB_LABEL = f"\0{JOB_LABEL}\0".encode()


def routes(store: Store, clock: Clock, executor: Executor) -> list[web.RouteDef]:
    async def export(request: web.Request) -> web.StreamResponse:
        file_format = request.query.get("format", "line")
        if file_format not in _CONTENT_TYPES:
            raise BadInput(f"unknown format {file_format!r}; use line or csv")
        start_ns = _integer(request, "start_ns", EARLIEST)
        end_ns = _integer(request, "end_ns", LATEST)

        def pieces() -> Iterator[bytes]:
            series = _matching(store, request.query.getall("match[]", []), start_ns, end_ns)
            series = _sorted(series, list(map(_job_first, store.catalogue.keys(series))))
            yield from export_pieces(store, series, start_ns, end_ns, file_format)

        return await _stream(request, pieces(), _CONTENT_TYPES[file_format], _last_line, executor)

    async def read_columns(request: web.Request) -> web.StreamResponse:
        body = await request.read()

        def pieces() -> Iterator[bytes]:
            form = Form(body, request.rel_url.raw_query_string)
            filters = [each for text in form.texts("filter") for each in selector_matchers(text)]
            start_ns, end_ns = form.integer("start_ns", EARLIEST), form.integer("end_ns", LATEST)
            series = _matching(store, form.texts("match[]"), start_ns, end_ns, filters)
            yield from column_pieces(store, series, start_ns, end_ns, form.texts("with"))

        return await _stream(
            request, pieces(), columns.CONTENT_TYPE, columns.encode_failure, executor
        )

    async def list_sensors(request: web.Request) -> web.Response:
        def answer() -> web.Response:
            if "match[]" not in request.query:
                return json_response(metrics(store))
            limit = max(0, _integer(request, "limit", _LISTED_SERIES))
            selections = map(selector_matchers, request.query.getall("match[]"))
            found, are_partial = zip(*map(store.select_recent, selections), strict=True)
            series = _united(found)
            series = _sorted(series, store.catalogue.keys(series))
            listing = latest_readings(store, series, limit, clock())
            listing.lacks_old_jobs = any(are_partial)
            return json_response(listing)

        return await asyncio.get_running_loop().run_in_executor(executor, answer)

    return [
        web.get(download.PATH, export, allow_head=False),
        web.post(columns.PATH, read_columns),
        web.get(sensors.PATH, list_sensors),
    ]


async def _stream(
    request: web.Request,
    pieces: Iterator[bytes],
    content_type: str,
    failure: Callable[[str], bytes],
    executor: Executor,
) -> web.StreamResponse:
    """One piece is in memory at a time, and a slow client holds no thread."""
    loop = asyncio.get_running_loop()
    # Before the headers, while a failure can still have its own status.
    piece = await loop.run_in_executor(executor, next, pieces, None)
    response = web.StreamResponse(headers={"Content-Type": content_type})
    try:
        await response.prepare(request)
        while piece is not None and request.transport:
            await response.write(piece)
            piece = await loop.run_in_executor(executor, next, pieces, None)
    except ConnectionError:
        pass  # the client has seen enough
    except Exception as error:
        explained = isinstance(error, RackloopError)
        log.error("an export failed: %s", error, exc_info=not explained)
        cause = " ".join(str(error).split()) if explained else "internal error; see the agent's log"
        await response.write(failure(cause.encode(errors="replace").decode()))
        # Without its last chunk, no HTTP client takes the answer for complete.
        if request.transport:
            request.transport.close()
    return response


def _last_line(cause: str) -> bytes:
    return download.FAILURE + cause.encode() + b"\n"


def _matching(
    store: Store,
    selectors: Sequence[str],
    start_ns: int,
    end_ns: int,
    filters: Sequence[Matcher] = (),
) -> Ids:
    """The series that match any selector and all filters."""
    if not selectors:
        raise BadInput("give a selector in match[]")
    found = [
        store.select([*selector_matchers(text), *filters], start_ns, end_ns) for text in selectors
    ]
    return _united(found)


def _united(found: Sequence[Ids]) -> Ids:
    return found[0] if len(found) == 1 else np.unique(np.concatenate(found))


def _sorted(series: Ids, keys: Sequence[bytes]) -> Ids:
    """So that equal stores answer alike."""
    return series[sorted(range(len(keys)), key=keys.__getitem__)]


def _job_first(key: bytes) -> bytes:
    """In the order of their hosts, a metric's series would lead through all volumes for each."""
    before, label, rest = key.partition(_JOB_LABEL)
    if not label:
        return key
    return b"%b%b%b\0%b" % (before.partition(b"\0")[0], label, rest.partition(b"\0")[0], key)


def _integer(request: web.Request, name: str, default: int) -> int:
    try:
        return int(request.query.get(name) or default)
    except ValueError:
        raise BadInput(f"{name} must be a whole number") from None
