"""Small writes that wait for the ingest thread together are decoded as one."""

import contextlib
import functools
import threading
from asyncio import Future
from collections.abc import Callable, Hashable
from typing import Generic, Protocol, TypeVar

from rackloop.collectors.wire.line_protocol import LineOptions
from rackloop.core.clock import Clock
from rackloop.core.errors import BadInput
from rackloop.core.receipt import Receipt
from rackloop.core.samples import Admitted

Options = TypeVar("Options", bound=Hashable)

SMALL_BYTES = 16 << 10
_MOST_BODIES = 256


class Apart(Exception):
    """Each of the writes needs an answer or a time of its own."""


class Desk(Protocol):
    """What takes writes: `Ingest`."""

    def submit(self, decode: Callable[[], Admitted]) -> Future[Receipt]: ...

    def count_joined(self) -> None: ...


class SmallWrites(Generic[Options]):
    def __init__(self, desk: Desk, decode: Callable[[list[bytes], Options], Admitted]) -> None:
        """`decode` is given bodies with equal options. For several, it may raise Apart."""
        self._desk, self._decode = desk, decode
        self._open: dict[Options, tuple[list[bytes], Future[Receipt]]] = {}
        self._lock = threading.Lock()

    async def write(self, body: bytes, options: Options, may_join: bool) -> Receipt:
        """Unless something was refused, the receipt of a joined write may count others' samples."""
        if may_join:
            with contextlib.suppress(Apart):
                return await self._join(body, options)
        return await self._desk.submit(functools.partial(self._decode, [body], options))

    def _join(self, body: bytes, options: Options) -> Future[Receipt]:
        with self._lock:
            bodies, outcome = self._open.get(options, ([], None))
            if outcome and len(bodies) < _MOST_BODIES:
                bodies.append(body)
                self._desk.count_joined()
                return outcome
            bodies = [body]
            outcome = self._desk.submit(functools.partial(self._decode_joined, bodies, options))
            # In an outage it fails without being decoded.
            outcome.add_done_callback(lambda _: self._close(bodies, options))
            self._open[options] = bodies, outcome
        return outcome

    def _close(self, bodies: list[bytes], options: Options) -> None:
        with self._lock:
            if options in self._open and self._open[options][0] is bodies:
                del self._open[options]

    def _decode_joined(self, bodies: list[bytes], options: Options) -> Admitted:
        self._close(bodies, options)
        if len(bodies) == 1:
            return self._decode(bodies, options)
        try:
            admitted = self._decode(bodies, options)
        except BadInput:
            raise Apart from None
        if admitted.receipt.refused:
            raise Apart
        return admitted


class LineWrites:
    def __init__(
        self, desk: Desk, parse: Callable[[bytes, LineOptions, int], Admitted], clock: Clock
    ) -> None:
        """`parse` is given the time for lines without one."""
        self._parse, self._clock = parse, clock
        self._writes = SmallWrites(desk, self._decode)

    async def write(self, body: bytes, options: LineOptions) -> Receipt:
        """Of any size."""
        # A string could run on into the next body, and a byte order mark counts only at the start.
        may_join = len(body) <= SMALL_BYTES and body.isascii() and b'"' not in body
        return await self._writes.write(body, options, may_join)

    def _decode(self, bodies: list[bytes], options: LineOptions) -> Admitted:
        now_ns = self._clock()
        admitted = self._parse(b"\n".join(bodies), options, now_ns)
        if len(bodies) > 1:
            unstamped = admitted.samples.series[admitted.samples.times == now_ns].tolist()
            if len(set(unstamped)) < len(unstamped):
                raise Apart
        return admitted
