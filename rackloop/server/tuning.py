"""Process-wide defaults that do not suit a server."""

import contextlib
import resource
import sys

from rackloop.core.garbage import collect_only_newer
from rackloop.core.malloc import keep_free_memory


def tune_process() -> None:
    collect_only_newer()
    keep_free_memory()

    # While one thread is busy, Python's 5 ms would be added to every compiled call of another.
    sys.setswitchinterval(0.0005)

    # Every pusher keeps a connection open, and the usual soft limit is 1,024 files.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
