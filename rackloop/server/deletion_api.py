"""Deleting the samples of some series within a range of time."""

import asyncio
import logging

import msgspec
from aiohttp import web

from rackloop.client.deletion import PATH, Plan, Request, State
from rackloop.core.clock import EARLIEST, LATEST
from rackloop.core.errors import BadInput
from rackloop.core.series import format_series, key_labels
from rackloop.core.timetext import format_time
from rackloop.server.gate import GRANT
from rackloop.server.responses import json_response
from rackloop.storage.catalogue import Extent
from rackloop.storage.promql.parse import selector_matchers
from rackloop.storage.store import Store
from rackloop.storage.summaries import WIDTHS_NS

log = logging.getLogger(__name__)

_EXAMPLES = 5


def routes(store: Store) -> list[web.RouteDef]:
    async def submit(request: web.Request) -> web.Response:
        try:
            wish = msgspec.json.decode(await request.read(), type=Request)
        except ValueError as error:
            raise BadInput(f"not a request to delete: {error}") from None
        return json_response(await asyncio.to_thread(_submit, store, wish, request[GRANT].name))

    async def state(request: web.Request) -> web.Response:
        number = int(request.match_info["number"])
        return json_response(State(await asyncio.to_thread(store.deletion_is_done, number)))

    return [
        web.post(PATH, submit),
        web.get(PATH + "/{number:[0-9]{1,18}}", state, allow_head=False),
    ]


def _submit(store: Store, request: Request, token_name: str) -> Plan:
    matchers = selector_matchers(request.selector)
    store.catch_up()
    known = Extent(*request.known_series or store.catalogue.extent)
    if not store.catalogue.has(matchers):
        raise BadInput(f"no series matches {request.selector}; `rackloop sensors` lists them")
    start_ns, end_ns = _range(store, request)
    series = store.select(matchers, start_ns, end_ns + WIDTHS_NS[-1])  # a bucket goes as a whole
    series = series[known.covers(series)]
    if not len(series):
        raise BadInput(f"no series that matches {request.selector} has samples in that range")
    examples = [format_series(key_labels(key)) for key in store.catalogue.keys(series[:_EXAMPLES])]
    plan = Plan(len(series), examples, start_ns, end_ns, known)
    if not request.dry_run:
        plan.number = store.start_deletion(series, start_ns, end_ns)
        log.info(
            "token %r deletes %r (%d series) from %s to %s",
            *(token_name, request.selector, len(series), *map(format_time, (start_ns, end_ns))),
        )
    return plan


def _range(store: Store, request: Request) -> tuple[int, int]:
    """Cut to what is stored, so that a late end cannot take samples that are yet to come."""
    span = store.span()
    if span is None:
        raise BadInput("the store holds no samples")
    start_ns = max(span[0], EARLIEST if request.start_ns is None else request.start_ns)
    end_ns = min(span[1], LATEST if request.end_ns is None else request.end_ns)
    if start_ns > end_ns:
        stored = " to ".join(map(format_time, span))
        raise BadInput(f"nothing is stored in that range; the history runs from {stored}")
    return start_ns, end_ns
