"""Pushers' deliveries from the broker: bounded, bound to their host, answered after the commit."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Collection
from concurrent.futures import Future, wait
from typing import NamedTuple

import msgspec

from rackloop.collectors.wire import topics
from rackloop.collectors.wire.counting import decoded_bytes
from rackloop.collectors.wire.frames import FRESH_FRAMES, Confirmation, Delivery, Rejection
from rackloop.core.counters import Counters
from rackloop.core.errors import BadInput, Unavailable
from rackloop.server.ingest import Ingest
from rackloop.server.mqtt import Subscriber
from rackloop.server.mqtt_stream import LARGEST_BYTES

log = logging.getLogger(__name__)

QUEUE_BYTES = 64 << 20  # as decoded, which can be twenty times what was sent
BACKLOG_BYTES = 8 << 20  # backlog is taken only below this, so fresh frames never wait long
_OVERHEAD_BYTES = 2048  # what a waiting delivery costs besides its contents
_AT_ONCE = 512  # deliveries that are decoded as one
_PATIENCE_S = 2.0  # a commit that takes longer is not waited for to make room

_DELIVERY = msgspec.msgpack.Decoder(Delivery)


class _Taken(NamedTuple):
    host: str
    delivery: Delivery
    size: int


class _Storing(NamedTuple):
    size: int
    began_s: float


class FrameListener:
    """Make it on the event loop."""

    def __init__(
        self, subscriber: Subscriber, ingest: Ingest, relays: Collection[str], counters: Counters
    ) -> None:
        self._subscriber, self._ingest, self._counters = subscriber, ingest, counters
        self._relays = frozenset(relays)
        self._loop = asyncio.get_running_loop()
        self._taken: list[_Taken] = []
        self._storing: dict[Future[None], _Storing] = {}
        self._held_bytes = 0
        self._stopping = False

    def take(self, topic: str, payload: bytes) -> None:
        host = topics.host_of(topic)
        if not host:  # which would mean "any host" to the store
            return self._reject(host, "bad_request", "the topic names no host")
        size = decoded_bytes(payload) + _OVERHEAD_BYTES
        if size > QUEUE_BYTES:
            return self._reject(host, "too_large", f"a message may decode to {QUEUE_BYTES} bytes")
        if not self._make_room(size):
            return self._reject_as_full(host, QUEUE_BYTES, "the queue's limit")
        try:
            delivery = _DELIVERY.decode(payload)
        except (ValueError, RecursionError) as error:
            return self._reject(host, "bad_request", f"not a delivery of frames: {error}")
        if self._stopping:
            return self._reject(host, "unavailable", "it is stopping")
        if len(delivery.frames) > FRESH_FRAMES and self._held_bytes >= BACKLOG_BYTES:
            return self._reject_as_full(host, BACKLOG_BYTES, "the limit for taking backlog")
        self._held_bytes += size
        return self._taken.append(_Taken(host, delivery, size))

    def refuse_large(self, topic: str) -> None:
        message = f"a message may have {LARGEST_BYTES} bytes"
        self._reject(topics.host_of(topic), "too_large", message)

    def flush(self) -> bool:
        for finished in [future for future in self._storing if future.done()]:
            self._held_bytes -= self._storing.pop(finished).size
        if taken := self._taken:
            self._taken = []
            future = asyncio.run_coroutine_threadsafe(self._store_all(taken), self._loop)
            self._storing[future] = _Storing(sum(each.size for each in taken), time.monotonic())
        return bool(self._storing)

    async def finish(self) -> None:
        """Turn further deliveries away, and answer those that were taken."""
        self._stopping = True
        await asyncio.gather(*map(asyncio.wrap_future, list(self._storing)))

    def _make_room(self, size: int) -> bool:
        """A burst is read faster than it is stored, and had better wait in the broker."""
        while self._held_bytes + size > QUEUE_BYTES and self.flush():
            oldest, (_, began_s) = next(iter(self._storing.items()))
            if not wait([oldest], began_s + _PATIENCE_S - time.monotonic()).done:
                break
        return self._held_bytes + size <= QUEUE_BYTES

    async def _store_all(self, taken: list[_Taken]) -> None:
        starts = range(0, len(taken), _AT_ONCE)
        await asyncio.gather(*(self._store_some(taken[at : at + _AT_ONCE]) for at in starts))

    async def _store_some(self, taken: list[_Taken]) -> None:
        deliveries = [(each.delivery, self._bound_host(each.host)) for each in taken]
        try:
            stored = await self._ingest.plain_frames(deliveries)
        except Exception as error:
            for each in taken:
                self._reject_for(each.host, error)
            return
        others = []
        for number, (host, delivery, _) in enumerate(taken):
            if number in stored:
                self._confirm(host, Confirmation.of(delivery))
            else:
                others.append(self._store(host, delivery))
        await asyncio.gather(*others)

    async def _store(self, host: str, delivery: Delivery) -> None:
        try:
            self._confirm(host, await self._ingest.frames(delivery, self._bound_host(host)))
        except Exception as error:
            self._reject_for(host, error)

    def _bound_host(self, host: str) -> str:
        return "" if host in self._relays else host

    def _confirm(self, host: str, answer: Confirmation) -> None:
        topic = topics.confirmations(host, self._subscriber.name)
        self._subscriber.post(topic, msgspec.msgpack.encode(answer))

    def _reject_for(self, host: str, error: Exception) -> None:
        if isinstance(error, Unavailable):
            self._reject(host, "unavailable", str(error))
        elif isinstance(error, BadInput):
            self._reject(host, "bad_request", str(error))
        else:
            log.error("cannot store a delivery from %s", host, exc_info=error)
            self._reject(host, "internal", "an internal error; see the agent's log")

    def _reject_as_full(self, host: str, most_bytes: int, limit: str) -> None:
        message = f"too many deliveries are waiting: {limit} is {most_bytes >> 20} MiB"
        self._reject(host, "overload", message)

    def _reject(self, host: str, cause: str, message: str) -> None:
        self._counters.add("rackloop_refused_total", cause=cause)
        topic = topics.rejections(host, self._subscriber.name)
        self._subscriber.post(topic, msgspec.msgpack.encode(Rejection(cause, message)))


@contextlib.asynccontextmanager
async def taking_frames(
    subscriber: Subscriber, ingest: Ingest, relays: Collection[str], counters: Counters
) -> AsyncIterator[None]:
    listener = FrameListener(subscriber, ingest, relays, counters)
    subscriber.listen(topics.frames(topics.ANY, subscriber.name), listener)
    subscriber.start()
    try:
        yield
    finally:
        await listener.finish()
        await asyncio.to_thread(subscriber.stop)
