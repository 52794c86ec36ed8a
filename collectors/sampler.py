"""Reading all sources at once, so that one that fails or hangs holds up no other."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from queue import Empty, SimpleQueue

from rackloop.collectors.packing import Packed, Packer
from rackloop.collectors.source import Reading, Sensor, Source
from rackloop.core.series import FLOAT, UINT

log = logging.getLogger(__name__)

# How long finished readings wait for the others, in order to travel together.
_GATHER_S = 0.05


_Results = SimpleQueue[tuple["_Reader", Reading | Exception, float]]


class Sampler:
    def __init__(
        self, sources: Mapping[str, Source], labels: Mapping[str, str], timeout_s: float
    ) -> None:
        self._readers = [_Reader(name, source, labels) for name, source in sources.items()]
        self._timeout_s = timeout_s

    @property
    def failing(self) -> list[str]:
        """The sources whose last reading failed."""
        return [reader.name for reader in self._readers if reader.failing]

    def sample(self) -> Iterator[list[Packed]]:
        """Yield one vector for each source: usually all together, slow ones as they finish.

        While it waits it yields empty lists, which lets the caller give up.
        """
        results: _Results = SimpleQueue()  # a new one, so that no late answer passes for fresh
        deadline = time.monotonic() + self._timeout_s
        awaited = [reader for reader in self._readers if not reader.busy]
        gathered = [reader.overdue() for reader in self._readers if reader not in awaited]
        for reader in awaited:
            reader.begin(results)
        while True:
            until = min(deadline, time.monotonic() + _GATHER_S)
            try:
                while awaited:
                    reader, outcome, duration_s = results.get(
                        timeout=max(0, until - time.monotonic())
                    )
                    awaited.remove(reader)
                    gathered.append(reader.pack(outcome, duration_s))
            except Empty:
                if until < deadline:
                    yield gathered
                    gathered = []
                    continue
            yield gathered + [reader.overdue() for reader in awaited]
            return

    def close(self) -> None:
        for reader in self._readers:
            reader.close()


class _Reader:
    """One source and its thread. A hung thread cannot be killed, so it is not asked again."""

    def __init__(self, name: str, source: Source, labels: Mapping[str, str]) -> None:
        self.name = name
        self.busy = False
        self.failing = False
        self._began = 0.0
        health = [
            Sensor("rackloop_source_success", UINT, {"source": name}),
            Sensor("rackloop_source_duration_seconds", FLOAT, {"source": name}),
        ]
        self._packer = Packer(labels, health)
        self._requests: SimpleQueue[_Results | None] = SimpleQueue()
        threading.Thread(target=self._serve, args=[source], name=name, daemon=True).start()

    def begin(self, results: _Results) -> None:
        self.busy = True
        self._began = time.monotonic()
        self._requests.put(results)

    def close(self) -> None:
        self._requests.put(None)

    def overdue(self) -> Packed:
        waited_s = time.monotonic() - self._began
        return self._failed(TimeoutError(f"no reading after {waited_s:.3g} s"), waited_s)

    def pack(self, outcome: Reading | Exception, duration_s: float) -> Packed:
        if isinstance(outcome, Exception):
            return self._failed(outcome, duration_s)
        try:
            packed = self._packer.pack(outcome, 1, round(duration_s, 6))
        except Exception as error:
            return self._failed(error, duration_s)
        if self.failing:
            log.info("source %s works again", self.name)
        self.failing = False
        return packed

    def _failed(self, error: Exception, duration_s: float) -> Packed:
        if not self.failing:
            log.warning("source %s failed: %s", self.name, str(error) or type(error).__name__)
        self.failing = True
        return self._packer.pack(Reading((), ()), 0, round(duration_s, 6))

    def _serve(self, source: Source) -> None:
        while results := self._requests.get():
            began = time.monotonic()
            try:
                outcome: Reading | Exception = source.read()
            except Exception as error:
                outcome = error
            self.busy = False
            results.put((self, outcome, time.monotonic() - began))
