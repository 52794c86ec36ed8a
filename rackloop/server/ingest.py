"""The write path. One thread decodes all waiting requests and commits them together."""

import asyncio
import itertools
import queue
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rackloop.collectors.wire.frames import Confirmation, Delivery
from rackloop.collectors.wire.line_protocol import LineOptions, LineParser
from rackloop.core.batch import Batch
from rackloop.core.clock import Clock
from rackloop.core.counters import Counters
from rackloop.core.receipt import Receipt
from rackloop.core.samples import Admitted, Samples
from rackloop.server.ingest_frames import FrameDecoder, UnknownSchemas
from rackloop.server.small_writes import SmallWrites
from rackloop.storage.admission import admit, admit_batch
from rackloop.storage.leases import Lease
from rackloop.storage.outage import Outage
from rackloop.storage.store import Store

_GROUP_SAMPLES = 1 << 18


class _Request(NamedTuple):
    decode: Callable[[], Admitted]
    lease: Lease | None
    outcome: "asyncio.Future[Receipt]"
    asked_s: float


_Outcome = tuple[_Request, Receipt | Exception]


class Ingest:
    """Each call returns once its samples are durable, or raises Unavailable."""

    def __init__(self, store: Store, counters: Counters, clock: Clock) -> None:
        self._store = store
        self._counters = counters
        self._clock = clock
        self._parser = LineParser(store.catalogue.register)
        self.small_writes = SmallWrites(self.submit, self._parse, clock)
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
        return await self.submit(lambda: self._parse(body, options, self._clock()))

    def _parse(self, body: bytes, options: LineOptions, now_ns: int) -> Admitted:
        return self._parser.parse(body, options, now_ns, self._store.oldest_ns)

    async def batch(self, batch: Batch, host: str = "") -> Receipt:
        def decode() -> Admitted:
            catalogue, oldest_ns = self._store.catalogue, self._store.oldest_ns
            return admit_batch(batch, host, catalogue, self._clock(), oldest_ns)

        return await self.submit(decode)

    async def frames(self, delivery: Delivery, host: str = "") -> Confirmation:
        def decode() -> Admitted:
            samples, key_of = self._frames.decode(delivery, host)
            return admit(samples, key_of, self._clock(), self._store.oldest_ns)

        sequences = [frame.sequence for frame in delivery.frames] or [0]
        confirmed = delivery.spool, sequences[0], sequences[-1]
        try:
            with self._frames.awaiting(delivery, host):
                receipt = await self.submit(decode)
        except UnknownSchemas as unknown:
            return Confirmation(*confirmed, missing=unknown.digests)
        refused = "; ".join(refusal.message for refusal in receipt.refusals)
        return Confirmation(*confirmed, refused=refused)

    def submit(
        self, decode: Callable[[], Admitted], lease: Lease | None = None
    ) -> "asyncio.Future[Receipt]":
        """`decode` runs on the ingest thread. With `lease`, nothing is stored unless it is ours."""
        outcome = asyncio.get_running_loop().create_future()
        self._requests.put(_Request(decode, lease, outcome, time.monotonic()))
        return outcome

    def _serve(self) -> None:
        while (first := self._requests.get()) is not None:
            outcomes = self._serve_group(first)
            first.outcome.get_loop().call_soon_threadsafe(_answer, outcomes)
            del first, outcomes  # their bodies

    def _serve_group(self, first: _Request) -> list[_Outcome]:
        outcomes: list[_Outcome] = []
        by_lease: dict[Lease | None, list[tuple[_Request, Admitted]]] = {}
        size, began_s = 0, time.monotonic()
        for request in itertools.chain([first], self._waiting()):
            try:
                with self._outage.attempt(request.asked_s):
                    admitted = request.decode()
            except Exception as error:
                outcomes.append((request, error))
                continue
            by_lease.setdefault(request.lease, []).append((request, admitted))
            size += admitted.receipt.stored + 1
            if size >= _GROUP_SAMPLES:
                break
        for lease, group in by_lease.items():
            outcomes += self._commit(group, lease, began_s)
        return outcomes

    def _waiting(self) -> Iterator[_Request]:
        while not self._requests.empty():
            if (request := self._requests.get()) is None:
                self._requests.put(None)
                return
            yield request

    def _commit(
        self, group: list[tuple[_Request, Admitted]], lease: Lease | None, began_s: float
    ) -> list[_Outcome]:
        samples = Samples.join([admitted.samples for _, admitted in group])
        events = [admitted.events for _, admitted in group if admitted.events]
        try:
            with self._outage.attempt(began_s):
                self._store.commit(samples, itertools.chain(*events) if events else (), lease)
        except Exception as error:
            return [(request, error) for request, _ in group]
        self._count([admitted.receipt for _, admitted in group])
        return [(request, admitted.receipt) for request, admitted in group]

    def _count(self, receipts: list[Receipt]) -> None:
        self._counters.add("rackloop_samples_total", sum(receipt.stored for receipt in receipts))
        for receipt in receipts:
            for cause, count in receipt.refused.items():
                self._counters.add("rackloop_refused_total", count, cause=cause)


def _answer(outcomes: list[_Outcome]) -> None:
    for request, outcome in outcomes:
        if request.outcome.cancelled():
            continue
        if isinstance(outcome, Exception):
            # Its frames refer back to it, and would keep the body until a full collection.
            traceback.clear_frames(outcome.__traceback__)
            request.outcome.set_exception(outcome)
        else:
            request.outcome.set_result(outcome)
