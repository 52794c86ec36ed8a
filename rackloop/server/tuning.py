"""Process-wide defaults that do not suit a server."""

import contextlib
import ctypes
import resource
import sys

# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    # While one thread is busy, Python's 5 ms would be added to every compiled call of another.
    sys.setswitchinterval(0.0005)

    # Every pusher keeps a connection open, and the usual soft limit is 1,024 files.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    # Left alone, glibc returns each body's memory to the kernel and faults it in again for the
    # next, which nearly triples the cost of receiving it.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, 4 << 20)
        mallopt(M_TRIM_THRESHOLD, 16 << 20)
