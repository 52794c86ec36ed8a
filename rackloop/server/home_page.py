"""The page at `/`: the agent's status and a box for a query."""

import asyncio
from collections.abc import Mapping
from html import escape

from aiohttp import web

from rackloop.core.clock import SECOND
from rackloop.core.timetext import format_duration, format_time
from rackloop.server.status import Report, Status

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
}
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>rackloop</title>
<style>
:root {{ color-scheme: light dark }}
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 46rem; margin: 2rem auto; padding: 1rem }}
th {{ text-align: left; font-weight: normal; opacity: .7; padding-right: 2rem }}
form {{ display: flex; gap: .5rem }}
input {{ flex: 1; font: 1em monospace; padding: .4rem }}
</style>
<h1>rackloop</h1>
<form action="/api/v1/query">
<input name="query" value="{query}" aria-label="PromQL query"> <button>Query</button>
</form>
<p>In a terminal, <code>rackloop sensors</code> lists what there is to query.
The agent's own figures are at <a href="/metrics">/metrics</a>.</p>
{tables}
</html>
"""


def routes(status: Status, example_query: str) -> list[web.RouteDef]:
    async def home(request: web.Request) -> web.Response:
        page = _render(await asyncio.to_thread(status.report), example_query)
        return web.Response(
            body=page.encode(errors="replace"), content_type="text/html", headers=_HEADERS
        )

    return [web.get("/", home)]


def _render(report: Report, example_query: str) -> str:
    span = [format_time(time_ns // SECOND * SECOND) for time_ns in report.span or ()]
    agent = {
        "Version": report.version,
        "Up for": format_duration(int(report.uptime_seconds) * SECOND),
        "Data": report.data,
        "Retention": report.retention or "for ever",
        "Series": f"{report.series:,}",
        "Samples": " to ".join(span) or "none yet",
    }
    children = {
        child.name: f"{'running' if child.pid else 'down'}, {child.restarts} restarts"
        for child in report.children
    }
    tables = [
        _table("Agent", agent),
        _table("Processes", children),
        _table("Operators", {each.name: f"every {each.interval}" for each in report.operators}),
        _table("Refused", {cause: f"{count:,}" for cause, count in report.refused.items()}),
    ]
    return _PAGE.format(query=escape(example_query), tables="".join(tables))


def _table(title: str, rows: Mapping[str, str]) -> str:
    cells = "".join(f"<tr><th>{escape(name)}<td>{escape(text)}\n" for name, text in rows.items())
    return f"<h2>{title}</h2>\n<table>\n{cells}</table>\n" if rows else ""
