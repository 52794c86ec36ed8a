"""Reading the sources on other threads, so that one that fails or hangs holds up no other."""

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from queue import Empty, SimpleQueue

from rackloop.collectors.packing import Packed, Packer
from rackloop.collectors.source import Reading, Sensor, Source
from rackloop.core.series import FLOAT, UINT

log = logging.getLogger(__name__)

# Waking a thread costs as much as reading a source. So one thread reads them all, quickest
# first, and only those that it has not begun after this long get a thread each.
_IN_TURN_S = 0.01
# How long finished readings wait for slow ones, in order to travel together.
_GATHER_S = 0.05


class Sampler:
    def __init__(
        self, sources: Mapping[str, Source], labels: Mapping[str, str], timeout_s: float
    ) -> None:
        self._readers = [_Reader(name, source, labels) for name, source in sources.items()]
        self._timeout_s = timeout_s
        self._threads = _Threads()

    @property
    def all_failing(self) -> bool:
        return all(reader.failing for reader in self._readers)

    def sample(self) -> Iterator[list[Packed]]:
        """Yield one vector for each source: usually all together, slow ones as they finish.

        While it waits it yields empty lists, which lets the caller give up.
        """
        deadline = time.monotonic() + self._timeout_s
        awaited = [reader for reader in self._readers if not reader.busy]
        gathered = [reader.overdue() for reader in self._readers if reader not in awaited]
        round_ = _Round(awaited)
        self._threads.run(round_.read)
        if not round_.wait(min(_IN_TURN_S, self._timeout_s / 4)):
            for _ in range(len(round_.unread)):
                self._threads.run(round_.read)
        while True:
            left_s = deadline - time.monotonic()
            round_.wait(min(left_s, _GATHER_S))
            finished = [reader for reader in awaited if reader in round_.outcomes]
            gathered += [reader.pack(round_.outcomes[reader]) for reader in finished]
            awaited = [reader for reader in awaited if reader not in finished]
            if not awaited or left_s <= _GATHER_S:
                yield gathered + [reader.overdue() for reader in awaited]
                return
            yield gathered
            gathered = []

    def close(self) -> None:
        self._threads.close()


class _Reader:
    """One source and its health. A hung thread cannot be killed, so a busy source is not asked."""

    def __init__(self, name: str, source: Source, labels: Mapping[str, str]) -> None:
        self.busy = False
        self.failing = False
        self.duration_s = 0.0
        self._name = name
        self._source = source
        self._asked_at = 0.0
        health = [
            Sensor("rackloop_source_success", UINT, {"source": name}),
            Sensor("rackloop_source_duration_seconds", FLOAT, {"source": name}),
        ]
        self._packer = Packer(labels, health)

    def reserve(self) -> None:
        self.busy, self._asked_at = True, time.monotonic()

    def read(self) -> Reading | Exception:
        began = time.monotonic()
        try:
            return self._source.read()
        except Exception as error:
            return error
        finally:
            self.duration_s = time.monotonic() - began
            self.busy = False

    def pack(self, outcome: Reading | Exception) -> Packed:
        if isinstance(outcome, Exception):
            return self._failed(outcome, self.duration_s)
        try:
            packed = self._packer.pack(outcome, 1, round(self.duration_s, 6))
        except Exception as error:
            return self._failed(error, self.duration_s)
        if self.failing:
            log.info("source %s works again", self._name)
        self.failing = False
        return packed

    def overdue(self) -> Packed:
        waited_s = time.monotonic() - self._asked_at
        return self._failed(TimeoutError(f"no reading after {waited_s:.3g} s"), waited_s)

    def _failed(self, error: Exception, duration_s: float) -> Packed:
        if not self.failing:
            log.warning("source %s failed: %s", self._name, str(error) or type(error).__name__)
        self.failing = True
        return self._packer.pack(Reading((), ()), 0, round(duration_s, 6))


class _Round:
    """One tick's reading. Each has outcomes of its own, so no late answer passes for fresh."""

    def __init__(self, readers: list[_Reader]) -> None:
        self.unread = deque(sorted(readers, key=lambda reader: reader.duration_s))
        self.outcomes: dict[_Reader, Reading | Exception] = {}
        self._size = len(readers)
        self._finished: SimpleQueue[None] = SimpleQueue()
        for reader in readers:
            reader.reserve()

    def read(self) -> None:
        """Take sources until none is left. Several threads may do so at once."""
        with contextlib.suppress(IndexError):
            while reader := self.unread.popleft():
                self.outcomes[reader] = reader.read()
        if len(self.outcomes) == self._size:
            self._finished.put(None)

    def wait(self, timeout_s: float) -> bool:
        """Whether every source has answered within that time."""
        if len(self.outcomes) < self._size:
            with contextlib.suppress(Empty):
                self._finished.get(timeout=max(0, timeout_s))
        return len(self.outcomes) == self._size


class _Threads:
    """A pool that grows as needed. Unlike ThreadPoolExecutor's, a hung thread blocks no exit."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._idle: SimpleQueue[None] = SimpleQueue()  # one item for each waiting thread

    def run(self, job: Callable[[], None]) -> None:
        try:
            self._idle.get_nowait()
        except Empty:
            threading.Thread(target=self._serve, name="reader", daemon=True).start()
        self._jobs.put(job)

    def close(self) -> None:
        self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            self._idle.put(None)
        self.close()  # passes the word on to the next thread
