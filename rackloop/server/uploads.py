"""Reading the bodies of writes, within limits on their size, their time and their total."""

import asyncio
import io
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from isal import igzip, isal_zlib

from rackloop.core.clock import SECOND
from rackloop.core.limits import BODY_BYTES
from rackloop.server.gate import GRANT
from rackloop.server.responses import Refused

HELD_BYTES = 2 * BODY_BYTES  # all bodies together, from their first byte to their answer
PROGRESS_BYTES = 64 << 10  # what an upload must send in each timeout, so that it cannot trickle
_GUNZIP_BYTES = 1 << 20  # between two turns of the event loop
_GZIP_MAGIC = b"\x1f\x8b"


class Upload(NamedTuple):
    body: bytes
    host: str  # the host that the sender's token is bound to, or ""


UploadHandler = Callable[[web.Request, Upload], Awaitable[web.Response]]


class Uploads:
    def __init__(self, timeout_ns: int) -> None:
        self.timeout_seconds = timeout_ns / SECOND
        self.held_bytes = 0

    def route(self, path: str, handler: UploadHandler, snappy: bool = False) -> web.RouteDef:
        """A POST route whose handler gets the whole body: gunzipped, or with `snappy` as sent."""
        return web.post(path, self._reading(handler, snappy))

    def _reading(self, handler: UploadHandler, snappy: bool) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            reader = _BodyReader(self)
            try:
                body = await reader.read(request, snappy)
                return await handler(request, Upload(body, request[GRANT].host))
            finally:
                reader.release()

        return handle


class _BodyReader:
    """Holds bytes against the total as they arrive, so that a mere promise reserves nothing."""

    def __init__(self, uploads: Uploads) -> None:
        self._uploads = uploads
        self._size = 0

    async def read(self, request: web.Request, snappy: bool) -> bytes:
        encoding = request.headers.get("Content-Encoding", "").lower()
        if encoding not in (("", "snappy") if snappy else ("", "identity", "gzip", "x-gzip")):
            wanted = "snappy" if snappy else "gzip or plain"
            raise Refused(415, "bad_encoding", f"cannot decode {encoding!r}; send {wanted}")
        if request.content.is_eof():
            # A small body comes with its headers, and needs no timer.
            body = self._hold(request.content.read_nowait())
        else:
            check_size(request.content_length or 0)
            body = await self._receive(request.content)
        # Some senders forget the header, and no format that we take starts as gzip does.
        if encoding.endswith("gzip") or body.startswith(_GZIP_MAGIC):
            return await self._gunzip(body)
        return body

    def release(self) -> None:
        self._uploads.held_bytes -= self._size
        self._size = 0

    async def _receive(self, content: StreamReader) -> bytes:
        loop, seconds = asyncio.get_running_loop(), self._uploads.timeout_seconds
        pieces, milestone = [], PROGRESS_BYTES
        try:
            async with asyncio.timeout(seconds) as timer:
                # Reading on after the end would raise if the sender has hung up by then.
                while not content.at_eof():
                    pieces.append(self._hold(await content.readany()))
                    if self._size >= milestone:
                        milestone = self._size + PROGRESS_BYTES
                        timer.reschedule(loop.time() + seconds)
        except TimeoutError:
            # Not 408, after which Telegraf would drop its batch.
            why = f"the upload stalled: under {PROGRESS_BYTES >> 10} KiB came in {seconds:g} s"
            raise Refused(503, "stalled", why) from None
        except (OSError, HttpProcessingError, web.RequestPayloadError):
            raise Refused(400, "incomplete", "the body broke off; nothing was stored") from None
        return b"".join(pieces)

    async def _gunzip(self, packed: bytes) -> bytes:
        self.release()
        pieces = []
        try:
            with igzip.GzipFile(fileobj=io.BytesIO(packed)) as file:  # type: ignore[no-untyped-call]
                while piece := file.read(_GUNZIP_BYTES):
                    pieces.append(self._hold(piece))
                    if len(piece) == _GUNZIP_BYTES:
                        await asyncio.sleep(0)
        except (OSError, EOFError, isal_zlib.error) as error:  # type: ignore[misc]
            raise Refused(400, "bad_gzip", f"bad gzip body, nothing was stored: {error}") from None
        return b"".join(pieces)

    def _hold(self, piece: bytes) -> bytes:
        self._size += len(piece)
        self._uploads.held_bytes += len(piece)
        check_size(self._size)
        if self._uploads.held_bytes > HELD_BYTES:
            why = f"over {HELD_BYTES >> 20} MiB of bodies are being written at once; try again"
            raise Refused(503, "overload", why)
        return piece


def check_size(size: int) -> None:
    if size > BODY_BYTES:
        raise Refused(
            413,
            "too_large",
            f"the body is over {BODY_BYTES >> 20} MiB (when decompressed); send it in parts",
        )
