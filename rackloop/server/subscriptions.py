"""Other tools' messages from the broker: one leased agent reads, commits, then acknowledges.

It holds one turn's messages at a time. When the store is slow or down it stops reading, and the
broker queues the rest.
"""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence

from rackloop.collectors.broker import Broker
from rackloop.collectors.pauses import Pauses
from rackloop.collectors.wire.messages import Decoded, refuse
from rackloop.core.clock import Clock
from rackloop.core.counters import Counters
from rackloop.core.errors import RackloopError, Unavailable
from rackloop.core.receipt import Receipt
from rackloop.server import subscription_notes as notes
from rackloop.server.ingest import Ingest
from rackloop.server.mqtt_stream import LARGEST_BYTES, Stream, Turn
from rackloop.server.subscription_config import SubscriptionConfig
from rackloop.server.subscription_decoding import BROKER_DROPS, Admission, Router, filters_of
from rackloop.storage.leases import Lease, LeaseLost
from rackloop.storage.store import Store

log = logging.getLogger(__name__)

_LEASE = "subscriptions"
_TURN_S = 0.05  # messages gather this long, and then share one commit
_IDLE_S = 0.25
_LONGEST_PAUSE_S = 2.0


class _TenureOver(Exception):
    """The lease has passed, or the agent is stopping."""


class _Reader:
    """Make it on the event loop, and run it on a thread of its own."""

    def __init__(
        self,
        configs: Sequence[SubscriptionConfig],
        broker: Broker,
        store: Store,
        ingest: Ingest,
        counters: Counters,
        clock: Clock,
    ) -> None:
        self._configs, self._broker, self._store = configs, broker, store
        self._ingest, self._counters, self._clock = ingest, counters, clock
        self._loop = asyncio.get_running_loop()
        self._filters = filters_of(configs)
        self._admission = Admission(store.catalogue)
        self._pauses = Pauses(_LONGEST_PAUSE_S)
        self._lease: Lease | None = None
        self._stream: Stream | None = None
        self._gauges: dict[str, int] = {}
        self._fault = ""  # as last logged
        self._explained: set[str] = set()  # causes
        self.stopping = threading.Event()
        for gauge in ("leader", "up"):
            self._set(gauge, 0)

    def run(self) -> None:
        while not self.stopping.is_set():
            try:
                self._lease = self._held()
                if self._lease:
                    self._serve_tenure()
            except _TenureOver:
                pass
            except Exception as error:  # even a bug must not end the thread
                self._report(error)
                self.stopping.wait(self._pauses.longer())
            self._set("leader", 0)
            self.stopping.wait(_IDLE_S)

    def _held(self) -> Lease | None:
        try:
            token = self._store.hold([_LEASE]).get(_LEASE)
        except Unavailable as error:
            self._report(error)
            return None
        return None if token is None else Lease(_LEASE, token)

    def _wait(self, seconds: float) -> None:
        if self.stopping.wait(seconds) or self._held() != self._lease:
            raise _TenureOver

    def _serve_tenure(self) -> None:
        self._set("leader", 1)
        self._note, described = notes.recall(self._store, self._clock())
        self._router = Router(self._configs, described, self._counters)
        del described
        self._renewal: Iterator[Decoded] = iter(())  # what is left of one
        had_session = bool(self._note.noted_ns)
        if not {*self._filters} <= {*self._note.filters}:
            self._begin_renewal()
            self._commit(self._renewal)
        while True:
            try:
                self._stream = stream = Stream(self._broker, self._note.client_id)
                self._count_connection(lost=had_session and not stream.resumed)
                had_session = True
                stream.follow([*self._filters, BROKER_DROPS], self._note.filters)
                self._take_turns(stream)
            except Unavailable as error:
                self._report(error)
            finally:
                self._set("up", 0)
                if self._stream:
                    self._stream.leave()
                self._stream = None
            self._wait(self._pauses.longer())
            self._renew_some_notes()
            self._commit(self._renewal)

    def _count_connection(self, lost: bool) -> None:
        self._counters.add("rackloop_subscription_connections_total")
        self._counters.add("rackloop_subscription_sessions_lost_total", lost)
        if lost:
            log.warning("the broker has forgotten the subscriptions, and any messages for them")

    def _take_turns(self, stream: Stream) -> None:
        while True:
            turn = stream.read(_IDLE_S)
            began_s = time.monotonic()
            self._take(turn)
            stream.acknowledge(turn)
            self._renew_some_notes()
            if not stream.unanswered and not self._gauges["up"]:
                self._confirm_subscriptions(stream)
            self._wait(0 if turn.full else began_s + _TURN_S - time.monotonic())

    def _confirm_subscriptions(self, stream: Stream) -> None:
        if denied := [each for each in stream.denied if each != BROKER_DROPS]:
            refusal = f"the broker {self._broker.address} denies {', '.join(denied)}; see its ACL"
            return self._report(Unavailable(refusal))
        log.info("subscribed to %s at %s", ", ".join(self._filters), self._broker.address)
        self._fault = ""
        self._pauses.reset()
        return self._set("up", 1)

    def _take(self, turn: Turn) -> None:
        faults = Receipt()
        for topic in turn.too_large:
            refuse(faults, (topic, b""), "too_large", f"a message may have {LARGEST_BYTES} bytes")
        try:
            for messages, retained in (turn.retained, True), (turn.messages, False):
                if messages:
                    self._commit(self._router.decode(messages, self._clock(), faults, retained))
        except _TenureOver:
            # The broker repeats the others.
            if (at_qos_0 := len(turn.messages) - len(turn.ids)) > 0:
                self._counters.add("rackloop_refused_total", at_qos_0, cause="unavailable")
            raise
        for cause, count in faults.refused.items():
            self._counters.add("rackloop_refused_total", count, cause=cause)
        self._explain(faults)
        if (drops := self._router.drops.latest) is not None:
            if drops and not self._gauges.get("broker_dropped_total"):
                log.warning("the broker has dropped messages; see its max_queued_messages")
            self._set("broker_dropped_total", drops)

    def _renew_some_notes(self) -> None:
        """A piece at a time: millions would take longer than the broker can queue messages."""
        if piece := next(self._renewal, None):
            self._commit([piece])
        elif notes.is_due(self._note, self._store.config.retention, self._clock()):
            self._begin_renewal()

    def _begin_renewal(self) -> None:
        filters = sorted({*self._note.filters, *self._filters})
        self._note = notes.SessionNote(self._note.client_id, filters, self._clock())
        self._renewal = notes.renewal(self._note, self._router.dcdb.metadata)

    def _commit(self, pieces: Iterable[Decoded]) -> None:
        """Returns once they are durable. Nothing else may end it but the end of the tenure."""
        for decoded in pieces:
            while decoded.samples.size and not self._try_commit(decoded):
                self._set("up", 0)
                self._wait(self._pauses.longer())

    def _try_commit(self, decoded: Decoded) -> bool:
        async def submit() -> Receipt:
            return await self._ingest.submit(
                lambda: self._admission.admit(decoded, self._clock(), self._store.oldest_ns),
                self._lease,
            )

        outcome = asyncio.run_coroutine_threadsafe(submit(), self._loop)
        while True:
            # Without the broker the commit is still wanted: a QoS 0 message will not come again.
            with contextlib.suppress(Unavailable):
                if self._stream:
                    self._stream.keep_alive()
            try:
                self._explain(outcome.result(1))
            except TimeoutError:
                continue
            except LeaseLost:
                raise _TenureOver from None
            except Unavailable as error:
                self._report(error)
                return False
            return True

    def _explain(self, receipt: Receipt) -> None:
        for refusal in receipt.refusals:
            if refusal.cause not in self._explained:
                self._explained.add(refusal.cause)
                log.warning(
                    "refused as %s, and from now on only counted: %s",
                    refusal.cause,
                    refusal.message,
                )

    def _report(self, error: Exception) -> None:
        if str(error) != self._fault:
            is_bug = not isinstance(error, RackloopError)
            log.warning("subscriptions wait until this passes: %s", error, exc_info=is_bug)
        self._fault = str(error)

    def _set(self, gauge: str, value: int) -> None:
        self._counters.set(f"rackloop_subscription_{gauge}", value)
        self._gauges[gauge] = value


@contextlib.asynccontextmanager
async def subscribing(
    configs: Sequence[SubscriptionConfig],
    broker: Broker,
    store: Store,
    ingest: Ingest,
    counters: Counters,
    clock: Clock,
) -> AsyncIterator[None]:
    reader = _Reader(configs, broker, store, ingest, counters, clock)
    thread = threading.Thread(target=reader.run, name="subscriptions", daemon=True)
    thread.start()
    try:
        yield
    finally:
        reader.stopping.set()
        await asyncio.to_thread(thread.join)
