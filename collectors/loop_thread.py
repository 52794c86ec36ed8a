"""An event loop for talking to many devices, on a thread of its own."""

import asyncio
import threading
from asyncio.sslproto import SSLProtocol
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from rackloop.collectors.descriptors import allow_most_descriptors

T = TypeVar("T")

CLOSING_S = 3.0  # that a device gets to log out

_MOST_LOOK_UPS = 128
_TLS_BUFFER_BYTES = 1 << 15


class LoopThread:
    def __init__(self, name: str) -> None:
        allow_most_descriptors()  # a device takes a socket
        # asyncio fills 256 KiB for each TLS connection. uvloop would not, but it looks names up on
        # four threads, which a few that hang would fill.
        SSLProtocol.max_size = _TLS_BUFFER_BYTES
        self._loop = asyncio.new_event_loop()
        # Names are looked up on threads. A few that hang would fill the usual pool.
        self._loop.set_default_executor(ThreadPoolExecutor(_MOST_LOOK_UPS, "look-up"))
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def call_soon(self, work: Callable[[], None]) -> None:
        self._loop.call_soon_threadsafe(work)

    def run(self, work: Coroutine[None, None, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def close(self, log_out: Callable[[], Awaitable[object]]) -> None:
        """`log_out` is the loop's last work, and ends within CLOSING_S."""
        if not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._finish(log_out), self._loop)
            self._thread.join(CLOSING_S + 1)

    async def _finish(self, log_out: Callable[[], Awaitable[object]]) -> None:
        try:
            await log_out()
        finally:
            # aiohttp forgets a connection with the wrong fingerprint while its TLS is still
            # closing, and asyncio has no public list of transports.
            for transport in list(self._loop._transports.values()):  # type: ignore[attr-defined]
                transport.abort()
            await asyncio.sleep(0)
            self._loop.stop()

    def _serve(self) -> None:
        # The runner, on leaving, cancels what libraries have left running.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()
