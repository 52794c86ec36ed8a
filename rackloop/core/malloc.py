"""How much free memory glibc's malloc keeps. With another C library, nothing here has an effect."""

import contextlib
import ctypes

from rackloop.core.clock import MINUTE, Clock

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # of malloc.h
_KEPT_NS = 10 * MINUTE


def keep_free_memory() -> None:
    """Fresh pages cost a query more than its arithmetic. Call it before any thread starts."""
    with contextlib.suppress(AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        # The highest values to which glibc would raise these two by itself.
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        # Otherwise each thread has a heap, which stays as large as its largest task ever made it.
        mallopt(_M_ARENA_MAX, 1)


class Trimmer:
    """By itself, malloc gives back only what lies above the last block in use."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._trimmed_ns = clock()

    def trim_if_due(self) -> None:
        if abs((now_ns := self._clock()) - self._trimmed_ns) >= _KEPT_NS:
            self._trimmed_ns = now_ns
            with contextlib.suppress(AttributeError):
                ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))
