"""One forward: it takes the store's feed, and pays that feed's debts from the stored samples."""

import contextlib
import itertools
import logging
import time
from collections.abc import Iterator

import numpy as np

from rackloop.collectors.influx.api import Influx, InfluxError
from rackloop.collectors.pauses import Pauses
from rackloop.core.arrays import Ids, Mask
from rackloop.core.clock import SECOND, Clock
from rackloop.core.counters import Counters
from rackloop.core.errors import Damaged, Unavailable
from rackloop.core.samples import Event, Samples
from rackloop.server.export import read_in_slices
from rackloop.server.forward_config import ForwardConfig
from rackloop.server.forward_output import Output
from rackloop.storage.chore import Chore
from rackloop.storage.feed import Feed
from rackloop.storage.promql.parse import selector_matchers
from rackloop.storage.slots import Slots
from rackloop.storage.store import Store

log = logging.getLogger(__name__)

PERIOD_S = 1.0
_SAVING_S = 5.0
_LONGEST_PAUSE_S = 10.0
_TIMEOUT_S = 60
_GROUP_SERIES = 1024


class Forwarder:
    def __init__(
        self, config: ForwardConfig, store: Store, counters: Counters, clock: Clock
    ) -> None:
        self._config = config
        self._store = store
        self._counters = counters
        self._clock = clock
        self._matchers = [selector_matchers(selector) for selector in config.select]
        self._start_ns = config.start_ns
        self._slots = Slots()
        self._chosen: Mask = np.zeros(1, np.bool_)  # by slot
        self.lease = f"forward {config.title}"
        self.chore = Chore(self.lease, self._work, PERIOD_S, counters)
        self._influx = Influx(config.target(), _TIMEOUT_S)
        self._output = Output(
            config.title, self._influx, store.catalogue, counters, self.chore.leave_if_stopping
        )
        self._tenure: tuple[int, Feed] | None = None
        self._payments: Iterator[None] | None = None
        self._pauses = Pauses(_LONGEST_PAUSE_S)
        self._resume_s = self._saved_s = 0.0
        self._failure = ""

    def report(self) -> None:
        """Bring the gauges up to date. An agent that does not forward has no lag."""
        token, tenure = self._store.leases.held().get(self.lease), self._tenure
        lag_ns = 0
        if tenure and tenure[0] == token:
            lag_ns = max(0, self._clock() - tenure[1].position.complete_ns)
        elif token is not None:
            self.chore.wake()
            return
        gauges = {
            "rackloop_forward_active": int(token is not None),
            "rackloop_forward_lag_seconds": lag_ns // SECOND,
        }
        for name, value in gauges.items():
            self._counters.set(name, value, forward=self._config.title)
        self._counters.add("rackloop_forward_failures_total", 0, forward=self._config.title)

    def stop(self) -> None:
        self.chore.stop()
        self._influx.close()
        if self._tenure and self._tenure[0] == self._store.leases.held().get(self.lease):
            with contextlib.suppress(Unavailable):  # an older position does as well
                self._tenure[1].save()

    def _work(self) -> None:
        feed = self._feed()
        if feed is None or time.monotonic() < self._resume_s:
            return
        try:
            for samples, events in feed.news():
                self._send(feed, samples, events)
            # New samples and debts take turns, so that dashboards are current after an outage.
            until_s = time.monotonic() + PERIOD_S
            while feed.position.owed and time.monotonic() < until_s:
                self._pay_some(feed)
                self.chore.wake()
        except (InfluxError, Unavailable) as error:
            self._counters.add("rackloop_forward_failures_total", forward=self._config.title)
            if str(error) != self._failure:
                log.warning("%s is waiting, and loses nothing: %s", self.lease, error)
            self._failure = str(error)
            self._resume_s = time.monotonic() + self._pauses.longer()
        else:
            if self._failure:
                log.info("%s goes on", self.lease)
            self._failure = ""
            self._pauses.reset()
        self._save_if_due(feed)

    def _feed(self) -> Feed | None:
        token = self._store.leases.held().get(self.lease)
        if token is None:
            return None
        if self._tenure is None or self._tenure[0] != token:
            config = self._config
            terms = repr([config.url, config.bucket, sorted(config.select), self._start_ns])
            feed = self._store.feed(config.title, terms, with_history=config.start is not None)
            self._tenure, self._payments = (token, feed), None
            log.info("%s sends to %s from this agent", self.lease, config.url)
        return self._tenure[1]

    def _save_if_due(self, feed: Feed) -> None:
        if time.monotonic() - self._saved_s >= _SAVING_S:
            feed.save()
            self._saved_s = time.monotonic()

    def _are_chosen(self, series: Ids) -> Mask:
        if self._slots.is_crowded:
            self._slots, self._chosen = Slots(), self._chosen[:1]
        slots = self._slots.take(series)
        if len(new := self._slots.series[len(self._chosen) :]):
            found = [self._store.catalogue.matching(new, matchers) for matchers in self._matchers]
            self._chosen = np.append(self._chosen, np.any(found, axis=0))
        return self._chosen[slots]

    def _send(self, feed: Feed, samples: Samples, events: list[Event]) -> None:
        self.chore.leave_if_stopping()
        if self._feed() is not feed:
            raise Unavailable("this agent no longer holds its lease")
        self._save_if_due(feed)
        events = [event for event in events if event.time_ns >= self._start_ns]
        chosen = self._are_chosen(np.array([event.series for event in events], np.int32))
        self._output.send(
            samples.take(self._are_chosen(samples.series) & (samples.times >= self._start_ns)),
            list(itertools.compress(events, chosen)),
        )

    def _pay_some(self, feed: Feed) -> None:
        # After a failure, the range is begun again.
        payments, self._payments = self._payments or self._pay(feed), None
        for _ in payments:
            self._payments = payments
            break

    def _pay(self, feed: Feed) -> Iterator[None]:
        """Delivers one debt. It pauses only with nothing in hand, which could become outdated."""
        debt = feed.next_debt()
        assert debt
        start_ns, end_ns = max(debt[0], self._start_ns), debt[1]
        found = [self._store.select(matchers, start_ns, end_ns) for matchers in self._matchers]
        series = np.unique(np.concatenate(found))
        for first in range(0, len(series), _GROUP_SERIES):
            for samples in self._stored(series[first : first + _GROUP_SERIES], start_ns, end_ns):
                self._send(feed, samples, [])
                yield
        events = []
        with self._skipping_damage():
            events = self._store.events(series, start_ns, end_ns)
        self._send(feed, Samples.empty(), events)
        feed.settle()

    def _stored(self, series: Ids, start_ns: int, end_ns: int) -> Iterator[Samples]:
        """Damage costs only the series that it touches."""
        with self._skipping_damage():
            try:
                for some, runs in read_in_slices(self._store, series, start_ns, end_ns):
                    yield Samples(series[some].repeat(np.diff(runs.offsets)), *runs[1:])
            except Damaged:
                if len(series) == 1:
                    raise
                for half in np.array_split(series, 2):
                    yield from self._stored(half, start_ns, end_ns)

    @contextlib.contextmanager
    def _skipping_damage(self) -> Iterator[None]:
        try:
            yield
        except Damaged as error:
            self._counters.add("rackloop_forward_failures_total", forward=self._config.title)
            self._output.log_once(str(error), f"leaves out what it cannot read: {error}")
