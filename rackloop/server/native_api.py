"""rackloop's own ways to write: frames from pushers, batches from clients, and imports."""

import asyncio
import math

import msgspec
from aiohttp import web

from rackloop.collectors.wire.counting import check_msgpack
from rackloop.collectors.wire.frames import FRESH_FRAMES, Delivery
from rackloop.collectors.wire.line_protocol import LineOptions
from rackloop.core.batch import Batch
from rackloop.core.errors import BadInput
from rackloop.server.ingest import Ingest
from rackloop.server.responses import json_response
from rackloop.server.uploads import Upload, Uploads

_DELIVERY = msgspec.msgpack.Decoder(Delivery)
TURN_S = 0.02


class Turns:
    """A commit costs far more than a delivery, so a fleet's deliveries gather to share one."""

    def __init__(self) -> None:
        self._turn_s = -math.inf

    def wait_s(self, now_s: float) -> float:
        """Until the next turn; 0 after a quiet one."""
        if now_s >= self._turn_s:
            self._turn_s = max(now_s, self._turn_s + TURN_S)
        return self._turn_s - now_s


def write_routes(ingest: Ingest, uploads: Uploads) -> list[web.RouteDef]:
    turns = Turns()

    async def frames(request: web.Request, upload: Upload) -> web.Response:
        check_msgpack(upload.body)
        try:
            delivery = _DELIVERY.decode(upload.body)
        except ValueError as error:
            raise BadInput(f"not a delivery of frames: {error}") from None
        if len(delivery.frames) <= FRESH_FRAMES:  # a backlog's sender waits for each answer
            await asyncio.sleep(turns.wait_s(asyncio.get_running_loop().time()))
        confirmation = msgspec.msgpack.encode(await ingest.frames(delivery, upload.host))
        return web.Response(body=confirmation, content_type="application/msgpack")

    async def batch(request: web.Request, upload: Upload) -> web.Response:
        check_msgpack(upload.body)
        receipt = await ingest.batch(Batch.decode(upload.body), upload.host)
        return json_response(receipt)

    async def import_lines(request: web.Request, upload: Upload) -> web.Response:
        options = LineOptions(
            db=request.query.get("db", ""),
            precision=request.query.get("precision") or None,
            host=upload.host,
            partial=request.query.get("partial") == "1",
            special_floats=True,
        )
        return json_response(await ingest.lines(upload.body, options))

    return [
        uploads.route("/api/rackloop/frames", frames),
        uploads.route("/api/rackloop/batch", batch),
        uploads.route("/api/rackloop/import", import_lines),
    ]
