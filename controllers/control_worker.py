"""The agent's child process that runs control loops."""

import ctypes
import signal
import sys
import threading

from rackloop.client.worker import run_worker
from rackloop.controllers.config import ControlConfig
from rackloop.controllers.guarding.service import run_loops
from rackloop.controllers.loading import load_loops
from rackloop.core.config import Config
from rackloop.core.garbage import collect_seldom

_PR_SET_PDEATHSIG = 1


def work(config: Config, stop: threading.Event) -> None:
    if sys.platform == "linux":
        # Other children are killed with the agent. This one must first leave its targets safe.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
    collect_seldom()  # as `rackloop control run` does
    run_loops(load_loops(config), config.section("control", ControlConfig), stop)


if __name__ == "__main__":
    run_worker("control", work)
