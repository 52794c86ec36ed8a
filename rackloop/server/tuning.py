"""Process-wide defaults that do not suit a server."""

import contextlib
import ctypes
import resource
import sys

from rackloop.core.garbage import collect_only_newer

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of glibc's malloc.h


def tune_process() -> None:
    collect_only_newer()

    # While one thread is busy, Python's 5 ms would be added to every compiled call of another.
    sys.setswitchinterval(0.0005)

    # Fresh pages cost a query more than its arithmetic, so malloc should keep what is freed.
    # These are the highest values to which glibc would raise the two by itself.
    with contextlib.suppress(AttributeError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)

    # Every pusher keeps a connection open, and the usual soft limit is 1,024 files.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
