"""The part of InfluxDB's HTTP API, versions 1 and 2, that senders use."""

import re

from aiohttp import web

from rackloop.collectors.wire.line_protocol import LineOptions
from rackloop.core.errors import BadInput
from rackloop.core.receipt import Receipt
from rackloop.server.ingest import Ingest
from rackloop.server.responses import error_response, json_response
from rackloop.server.uploads import Upload, Uploads
from rackloop.server.version import VERSION

# Clients choose features by this version, so it is the API's and not ours.
_PING_HEADERS = {
    "X-Influxdb-Version": "1.8.0",
    "X-Influxdb-Build": "rackloop",
    "X-Rackloop-Version": VERSION,
}
_QUOTED_REFUSALS = 10
_STATEMENT = re.compile(r"""(?:"(?:\\.|[^"\\])*+"?|[^;"]++)++""")
_SETUP = re.compile(r"(?:create\s+database|(?:create|alter)\s+retention\s+policy)\s+\S", re.I)


def ping_routes() -> list[web.RouteDef]:
    return [web.get("/ping", _ping)]


def start_up_routes() -> list[web.RouteDef]:
    """What senders call before they write. Nothing here reads or changes data."""
    return [
        web.get("/health", _health),
        web.get("/ready", _ready),
        web.get("/query", _query),
        web.post("/query", _query),
    ]


def write_routes(ingest: Ingest, uploads: Uploads) -> list[web.RouteDef]:
    async def write(request: web.Request, upload: Upload) -> web.Response:
        query = request.query
        options = LineOptions(
            db=query.get("db") or query.get("bucket", ""),
            precision=query.get("precision") or None,
            host=upload.host,
        )
        return answer_to(request, await ingest.line_writes.write(upload.body, options))

    return [uploads.route("/write", write), uploads.route("/api/v2/write", write)]


def answer_to(request: web.Request, receipt: Receipt, success: int = 204) -> web.Response:
    if receipt.refused:
        return error_response(request, 400, _partial_write(receipt))
    return web.Response(status=success)


def _partial_write(receipt: Receipt) -> str:
    quoted = receipt.refusals[:_QUOTED_REFUSALS]
    problems = [
        refusal.message if refusal.line is None else f"line {refusal.line}: {refusal.message}"
        for refusal in quoted
    ]
    causes = ", ".join(f"{count} {cause}" for cause, count in sorted(receipt.refused.items()))
    # Telegraf looks for these first two words.
    return f"partial write: stored {receipt.stored}, refused {causes}; {'; '.join(problems)}"


async def _ping(request: web.Request) -> web.Response:
    return web.Response(status=204, headers=_PING_HEADERS)


async def _health(request: web.Request) -> web.Response:
    return json_response({"name": "rackloop", "status": "pass", "version": VERSION, "checks": []})


async def _ready(request: web.Request) -> web.Response:
    return json_response({"status": "ready"})


async def _query(request: web.Request) -> web.Response:
    try:
        text = request.query.get("q") or (await request.post()).get("q")
    except (ValueError, LookupError) as error:
        raise BadInput(f"cannot read the form: {error}") from None
    found = _STATEMENT.findall(text) if isinstance(text, str) else []
    statements = [statement.strip() for statement in found if statement.strip()]
    if not statements:
        raise BadInput('missing required parameter "q"')
    if not all(_SETUP.match(statement) for statement in statements):
        raise BadInput(
            "InfluxQL is not supported, apart from CREATE DATABASE and CREATE or ALTER RETENTION "
            "POLICY, which do nothing; query with PromQL at /api/v1/query"
        )
    return json_response({"results": [{"statement_id": n} for n in range(len(statements))]})
