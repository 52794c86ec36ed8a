"""The web pages: their files, and what they need to know of the agent before they ask for data."""

import asyncio
import functools
import mimetypes

import msgspec
from aiohttp import web
from isal import igzip

from rackloop.dashboards.catalogue import DASHBOARDS
from rackloop.dashboards.panels import Dashboard
from rackloop.dashboards.web import documents, files
from rackloop.server.access import Scope
from rackloop.server.context import Context, Routes
from rackloop.server.gate import GRANT
from rackloop.server.prometheus_api import accepts_gzip
from rackloop.server.responses import Refused, json_response
from rackloop.server.services import Service
from rackloop.storage.promql.parse import AGGREGATIONS, FUNCTIONS

_PAGE_HEADERS = {
    # Each document carries the rest of its policy itself.
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
}
_ASSET_HEADERS = {
    "Cache-Control": "private, max-age=31536000, immutable",
    "Vary": "Accept-Encoding",
    "X-Content-Type-Options": "nosniff",
}


class Site(msgspec.Struct):
    """The answer to GET /api/rackloop/pages."""

    simulated: bool
    now_ns: int  # a browser's own clock may be wrong
    oldest_ns: int | None
    only_host: str | None  # if the store knows just one
    may_control: bool
    dashboards: dict[str, Dashboard]
    functions: list[str]


def routes(context: Context) -> Routes:
    async def home(request: web.Request) -> web.Response:
        """Its scope is checked here, so that the refusal can be a form."""
        try:
            context.access.authorise(request, Scope.PAGES)
        except Refused as refusal:
            page, status = documents.sign_in_form(context.simulated), refusal.status
            headers = _PAGE_HEADERS | {"WWW-Authenticate": "Bearer"}
        else:
            page, status, headers = documents.application(), 200, _PAGE_HEADERS
        return web.Response(text=page, status=status, content_type="text/html", headers=headers)

    async def site(request: web.Request) -> web.Response:
        span = await asyncio.to_thread(context.store.span)
        hosts = await asyncio.to_thread(context.store.catalogue.ordinary.label_values, "host")
        return json_response(
            Site(
                simulated=context.simulated,
                now_ns=context.clock(),
                oldest_ns=span[0] if span else None,
                only_host=hosts[0] if len(hosts) == 1 else None,
                may_control=Scope.CONTROL in request[GRANT].scopes,
                dashboards=DASHBOARDS,
                functions=sorted([*FUNCTIONS, *AGGREGATIONS]),
            )
        )

    return {
        Scope.OPEN: [web.get("/", home)],
        Scope.PAGES: [web.get("/assets/{number}/{name}", _asset)],
        Scope.READ: [web.get("/api/rackloop/pages", site)],
    }


def services(context: Context) -> list[Service]:
    return []


async def _asset(request: web.Request) -> web.Response:
    name, number = request.match_info["name"], request.match_info["number"]
    if name not in files.paths() or number != str(files.checksum()):
        raise web.HTTPNotFound
    gzipped = accepts_gzip(request.headers.get("Accept-Encoding", ""))
    return web.Response(
        body=await asyncio.to_thread(_content, name, gzipped),
        headers=_ASSET_HEADERS | ({"Content-Encoding": "gzip"} if gzipped else {}),
        content_type=mimetypes.types_map[files.paths()[name].suffix],
        charset="utf-8",
    )


@functools.cache
def _content(name: str, gzipped: bool) -> bytes:
    content = files.paths()[name].read_bytes()
    return igzip.compress(content) if gzipped else content
