"""Work that a thread repeats in the background."""

import logging
import threading
from collections.abc import Callable

from rackloop.core.counters import Counters
from rackloop.core.errors import RackloopError

log = logging.getLogger(__name__)

_RETRY_S = 1.0


class _Stopping(Exception):
    pass


class Chore:
    """Runs `work` every `period_s` and when woken. A failure is counted, logged and retried."""

    def __init__(
        self, name: str, work: Callable[[], None], period_s: float, counters: Counters
    ) -> None:
        self._work = work
        self._period_s = period_s
        self._counters = counters
        self._woken = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._repeat, name=name, daemon=True)
        self.failure = ""  # of the last run

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def leave_if_stopping(self) -> None:
        """For long work to call now and then."""
        if self._stopping:
            raise _Stopping

    def stop(self) -> None:
        self._stopping = True
        self.wake()
        self._thread.join()

    def _repeat(self) -> None:
        name = self._thread.name
        while True:
            self._woken.wait(max(self._period_s, _RETRY_S) if self.failure else self._period_s)
            self._woken.clear()
            try:
                self.leave_if_stopping()
                self._work()
                self.failure = ""
            except _Stopping:
                return
            except Exception as error:
                self._counters.add("rackloop_store_failures_total", task=name)
                if str(error) != self.failure:
                    unexpected = not isinstance(error, RackloopError)
                    log.error(
                        "%s failed, and will be retried: %s", name, error, exc_info=unexpected
                    )
                self.failure = str(error) or repr(error)
