"""The write path. One thread decodes all waiting requests and commits them together."""

import asyncio
import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rackloop.collectors.wire.frames import Confirmation, Delivery
from rackloop.collectors.wire.line_protocol import LineOptions, LineParser
from rackloop.core.batch import Batch
from rackloop.core.clock import Clock
from rackloop.core.counters import Counters
from rackloop.core.receipt import Receipt
from rackloop.core.samples import Admitted, Event, Samples
from rackloop.server.ingest_frames import FrameDecoder, UnknownSchemas
from rackloop.storage.admission import admit, admit_batch
from rackloop.storage.outage import Outage
from rackloop.storage.store import Store

_GROUP_SAMPLES = 1 << 18


class _Request(NamedTuple):
    decode: Callable[[], Admitted]
    outcome: "asyncio.Future[Receipt]"
    asked_s: float


class Ingest:
    """Each call returns once its samples are durable, or raises Unavailable."""

    def __init__(self, store: Store, counters: Counters, clock: Clock) -> None:
        self._store = store
        self._counters = counters
        self._clock = clock
        self._parser = LineParser(store.catalogue.register)
        self._frames = FrameDecoder(store.catalogue)
        self._outage = Outage()
        self._requests: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="ingest", daemon=True)
        self._thread.start()

    def warm_up(self) -> None:
        """Compile or load the parser. The line's only series is refused, so nothing is stored."""
        self._parser.parse(b"warm,up=1,up=2 value=1", LineOptions(), self._clock(), 0)

    def close(self) -> None:
        self._requests.put(None)
        self._thread.join()

    async def lines(self, body: bytes, options: LineOptions) -> Receipt:
        return await self._submit(
            lambda: self._parser.parse(body, options, self._clock(), self._store.oldest_ns)
        )

    async def batch(
        self, batch: Batch, host: str = "", lease: tuple[str, int] | None = None
    ) -> Receipt:
        """With `lease`, a name and a token, only while this agent holds it."""

        def decode() -> Admitted:
            if lease:
                self._store.leases.confirm(*lease)
            catalogue, oldest_ns = self._store.catalogue, self._store.oldest_ns
            return admit_batch(batch, host, catalogue, self._clock(), oldest_ns)

        return await self._submit(decode)

    async def frames(self, delivery: Delivery, host: str = "") -> Confirmation:
        def decode() -> Admitted:
            samples, key_of = self._frames.decode(delivery, host)
            return admit(samples, key_of, self._clock(), self._store.oldest_ns)

        sequences = [frame.sequence for frame in delivery.frames] or [0]
        confirmed = delivery.spool, sequences[0], sequences[-1]
        try:
            receipt = await self._submit(decode)
        except UnknownSchemas as unknown:
            return Confirmation(*confirmed, missing=unknown.digests)
        refused = "; ".join(refusal.message for refusal in receipt.refusals)
        return Confirmation(*confirmed, refused=refused)

    def _submit(self, decode: Callable[[], Admitted]) -> "asyncio.Future[Receipt]":
        request = _Request(decode, asyncio.get_running_loop().create_future(), time.monotonic())
        self._requests.put(request)
        return request.outcome

    def _serve(self) -> None:
        while (first := self._requests.get()) is not None:
            outcomes = self._commit_group(first)
            first.outcome.get_loop().call_soon_threadsafe(_answer, outcomes)
            del first, outcomes  # their bodies

    def _commit_group(self, request: _Request) -> list[tuple[_Request, Receipt | Exception]]:
        failed: list[tuple[_Request, Receipt | Exception]] = []
        decoded: list[tuple[_Request, Receipt]] = []
        pieces: list[Samples] = []
        events: list[Iterable[Event]] = []
        size, began_s = 0, time.monotonic()
        while True:
            try:
                with self._outage.attempt(request.asked_s):
                    parsed = request.decode()
            except Exception as error:
                failed.append((request, error))
            else:
                decoded.append((request, parsed.receipt))
                pieces.append(parsed.samples)
                events += [parsed.events] if parsed.events else []
                size += parsed.receipt.stored + 1
            if size >= _GROUP_SAMPLES or self._requests.empty():
                break
            if (following := self._requests.get()) is None:
                self._requests.put(None)
                break
            request = following
        if not decoded:
            return failed
        try:
            with self._outage.attempt(began_s):
                self._store.commit(Samples.join(pieces), itertools.chain(*events) if events else ())
        except Exception as error:
            return [*failed, *((request, error) for request, _ in decoded)]
        self._count([receipt for _, receipt in decoded])
        return [*failed, *decoded]

    def _count(self, receipts: list[Receipt]) -> None:
        self._counters.add("rackloop_samples_total", sum(receipt.stored for receipt in receipts))
        for receipt in receipts:
            for cause, count in receipt.refused.items():
                self._counters.add("rackloop_refused_total", count, cause=cause)


def _answer(outcomes: list[tuple[_Request, Receipt | Exception]]) -> None:
    for request, outcome in outcomes:
        if request.outcome.cancelled():
            continue
        if isinstance(outcome, Exception):
            request.outcome.set_exception(outcome)
        else:
            request.outcome.set_result(outcome)
