"""One failure for all who queued behind it, so that they do not each wait out a time-out."""

import contextlib
import math
import time
from collections.abc import Iterator

from rackloop.core.errors import Unavailable
from rackloop.storage.leases import LeaseLost


class Outage:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._failed_s, self._message = -math.inf, ""

    def check(self, asked_s: float) -> None:
        """Raise if the store has failed since that moment of the monotonic clock."""
        if self._failed_s > asked_s:
            raise Unavailable(self._message)

    @contextlib.contextmanager
    def attempt(self, asked_s: float) -> Iterator[None]:
        self.check(asked_s)
        try:
            yield
        except Unavailable as error:
            if not isinstance(error, LeaseLost):
                self._failed_s, self._message = time.monotonic(), str(error)
            raise
