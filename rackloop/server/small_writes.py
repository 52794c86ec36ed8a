"""Small line-protocol writes that wait for the ingest thread together are parsed as one."""

import contextlib
import functools
import threading
from asyncio import Future
from collections.abc import Callable

from rackloop.collectors.wire.line_protocol import LineOptions
from rackloop.core.clock import Clock
from rackloop.core.errors import TooLarge
from rackloop.core.receipt import Receipt
from rackloop.core.samples import Admitted

_SMALL_BYTES = 16 << 10
_MOST_BODIES = 256


class _Apart(Exception):
    """Each of the writes needs an answer or a time of its own."""


class SmallWrites:
    def __init__(
        self,
        submit: Callable[[Callable[[], Admitted]], Future[Receipt]],
        parse: Callable[[bytes, LineOptions, int], Admitted],
        clock: Clock,
    ) -> None:
        """`parse` is given the time for lines without one."""
        self._submit, self._parse, self._clock = submit, parse, clock
        self._open: dict[LineOptions, tuple[list[bytes], Future[Receipt]]] = {}
        self._lock = threading.Lock()

    async def write(self, body: bytes, options: LineOptions) -> Receipt:
        """Of any size. Unless something was refused, the receipt may count others' samples too."""
        # A string could run on into the next body, and a byte order mark counts only at the start.
        if len(body) <= _SMALL_BYTES and body.isascii() and b'"' not in body:
            with contextlib.suppress(_Apart):
                return await self._join(body, options)
        return await self._submit(lambda: self._parse(body, options, self._clock()))

    def _join(self, body: bytes, options: LineOptions) -> Future[Receipt]:
        with self._lock:
            bodies, outcome = self._open.get(options, ([], None))
            if outcome is None or len(bodies) == _MOST_BODIES:
                bodies = []
                outcome = self._submit(functools.partial(self._decode, options, bodies))
                # In an outage it fails without being decoded.
                outcome.add_done_callback(lambda _: self._close(options, bodies))
                self._open[options] = bodies, outcome
            bodies.append(body)
        return outcome

    def _close(self, options: LineOptions, bodies: list[bytes]) -> None:
        with self._lock:
            if options in self._open and self._open[options][0] is bodies:
                del self._open[options]

    def _decode(self, options: LineOptions, bodies: list[bytes]) -> Admitted:
        self._close(options, bodies)
        now_ns = self._clock()
        try:
            admitted = self._parse(b"\n".join(bodies), options, now_ns)
        except TooLarge:
            raise _Apart from None
        if len(bodies) > 1:
            unstamped = admitted.samples.series[admitted.samples.times == now_ns].tolist()
            if admitted.receipt.refused or len(set(unstamped)) < len(unstamped):
                raise _Apart
        return admitted
