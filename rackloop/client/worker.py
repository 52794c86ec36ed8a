"""The start and end of one of the agent's child processes.

It reads the agent's config on stdin, and finds the agent by RACKLOOP_URL and RACKLOOP_TOKEN.
"""

import logging
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from rackloop.core.config import Config
from rackloop.core.errors import RackloopError
from rackloop.core.garbage import skip_last_collection


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # From another thread, since the interrupted one may be holding the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


def run_worker(name: str, work: Callable[[Config, threading.Event], None]) -> None:
    """`work` is to return when the event is set."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    skip_last_collection()
    stop = stop_on_signals()
    try:
        given = sys.stdin.buffer.read()
        tables, path = msgspec.json.decode(given, type=tuple[dict[str, Any], str | None])
        work(Config(tables, Path(path) if path else None), stop)
    except (RackloopError, msgspec.DecodeError) as error:
        sys.exit(f"rackloop {name}: {error}")
