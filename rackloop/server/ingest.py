"""The write path. One thread decodes all waiting requests and commits them together."""

import asyncio
import itertools
import queue
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from rackloop.collectors.wire.frames import Confirmation, Delivery
from rackloop.collectors.wire.line_protocol import LineOptions, LineParser
from rackloop.core.batch import Batch
from rackloop.core.clock import Clock
from rackloop.core.counters import Counters
from rackloop.core.limits import FUTURE_NS
from rackloop.core.receipt import Receipt
from rackloop.core.samples import Admitted, Samples
from rackloop.server.gathering import Gathering
from rackloop.server.ingest_frames import FrameDecoder, UnknownSchemas
from rackloop.server.small_writes import LineWrites
from rackloop.storage.admission import admit, admit_batch
from rackloop.storage.leases import Lease
from rackloop.storage.outage import Outage
from rackloop.storage.store import Store

_GROUP_SAMPLES = 1 << 18
_WORTH_A_COMMIT = 1 << 15  # samples; senders of more are not waited for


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
        self.line_writes = LineWrites(self, self._parse, clock)
        self._frames = FrameDecoder(store.catalogue)
        self._outage = Outage()
        self._requests: queue.SimpleQueue[list[_Request] | None] = queue.SimpleQueue()
        self._gathering = Gathering[_Request](self._requests.put)
        self._thread = threading.Thread(target=self._serve, name="ingest", daemon=True)
        self._thread.start()

    def warm_up(self) -> None:
        """Compile or load the parser. The line's only series is refused, so nothing is stored."""
        self._parser.parse(b"warm,up=1,up=2 value=1", LineOptions(), self._clock(), 0)

    def close(self) -> None:
        self._gathering.flush()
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

        confirmation = Confirmation.of(delivery)
        try:
            with self._frames.awaiting(delivery, host):
                receipt = await self.submit(decode)
        except UnknownSchemas as unknown:
            return replace(confirmation, missing=unknown.digests)
        refused = "; ".join(refusal.message for refusal in receipt.refusals)
        return replace(confirmation, refused=refused)

    async def plain_frames(self, deliveries: list[tuple[Delivery, str]]) -> set[int]:
        """Stores those that need no closer look, and returns their numbers. Each has its host."""
        stored: set[int] = set()

        def decode() -> Admitted:
            span = self._store.oldest_ns, self._clock() + FUTURE_NS
            samples, numbers = self._frames.decode_plain(deliveries, *span)
            stored.update(numbers)
            return Admitted(samples, Receipt(stored=samples.size))

        await self.submit(decode)
        return stored

    def submit(
        self, decode: Callable[[], Admitted], lease: Lease | None = None
    ) -> "asyncio.Future[Receipt]":
        """`decode` runs on the ingest thread. With `lease`, nothing is stored unless it is ours."""
        outcome = asyncio.get_running_loop().create_future()
        self._gathering.add(_Request(decode, lease, outcome, time.monotonic()))
        return outcome

    def count_joined(self) -> None:
        """Another write has become part of one that was submitted."""
        self._gathering.count_write()

    def _serve(self) -> None:
        while (requests := self._requests.get()) is not None:
            loop, waiting = requests[0].outcome.get_loop(), deque(requests)
            del requests  # each body goes with its answer
            while waiting:
                loop.call_soon_threadsafe(self._answer, *self._serve_group(waiting), not waiting)

    def _serve_group(self, waiting: deque[_Request]) -> tuple[list[_Outcome], int]:
        """Takes as many as fit a commit. Returns their outcomes and their size."""
        outcomes: list[_Outcome] = []
        by_lease: dict[Lease | None, list[tuple[_Request, Admitted]]] = {}
        size, began_s = 0, time.monotonic()
        while waiting and size < _GROUP_SAMPLES:
            request = waiting.popleft()
            try:
                with self._outage.attempt(request.asked_s):
                    admitted = request.decode()
            except Exception as error:
                outcomes.append((request, error))
                continue
            by_lease.setdefault(request.lease, []).append((request, admitted))
            size += admitted.receipt.stored + 1
        for lease, group in by_lease.items():
            outcomes += self._commit(group, lease, began_s)
        return outcomes, size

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

    def _answer(self, outcomes: list[_Outcome], size: int, is_last: bool) -> None:
        if is_last:
            self._gathering.answered(await_senders=size < _WORTH_A_COMMIT)
        for request, outcome in outcomes:
            if request.outcome.cancelled():
                continue
            if isinstance(outcome, Exception):
                # Its frames refer back to it, and would keep the body until a full collection.
                traceback.clear_frames(outcome.__traceback__)
                request.outcome.set_exception(outcome)
            else:
                request.outcome.set_result(outcome)
