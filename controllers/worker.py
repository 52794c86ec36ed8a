"""The agent's child process that runs operators.

It reads the tables rule, check and cooling as one JSON object on stdin, and finds the agent by
RACKLOOP_URL, RACKLOOP_TOKEN and RACKLOOP_CA.
"""

import logging
import signal
import sys
import threading
from typing import Any

import msgspec

from rackloop.analytics.runner import Runner
from rackloop.client.remote import Remote
from rackloop.controllers.loading import load_operators
from rackloop.core.config import Config
from rackloop.core.errors import RackloopError


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    try:
        tables = msgspec.json.decode(sys.stdin.buffer.read(), type=dict[str, Any])
        operators = load_operators(Config(tables))
        with Remote() as agent:
            Runner(operators, agent).run(stop)
    except (RackloopError, msgspec.DecodeError) as error:
        sys.exit(f"rackloop operators: {error}")


if __name__ == "__main__":
    main()
