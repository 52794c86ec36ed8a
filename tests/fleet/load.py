"""Sources of numbered samples. Number n has the value n, and lies n ms after the origin."""

import http.client
import threading
import time
from contextlib import closing, suppress

from rackloop.collectors.failover import Failover
from rackloop.collectors.packing import Packer
from rackloop.collectors.sender import Sender
from rackloop.collectors.source import Reading, Sensor
from rackloop.collectors.spool import Spool
from rackloop.core.clock import HOUR, MILLISECOND, SECOND
from rackloop.core.series import UINT
from tests.agent_process import PATIENCE_SECONDS
from tests.server.calls import answer_on

ORIGIN_NS = time.time_ns() // SECOND * SECOND - HOUR
TIMEOUT_S = 4  # after which a source tries the other agent

_LINES = 60  # in a request


def time_of(number):
    return ORIGIN_NS + number * MILLISECOND


def ask(agent, path, body=None, timeout_s=PATIENCE_SECONDS):
    """The answer, or None if no whole one came. Only a success or a 503 is acceptable."""
    with closing(agent.connect()) as connection, suppress(OSError, http.client.HTTPException):
        connection.timeout = timeout_s
        headers = {"Authorization": f"Bearer {agent.token}"}
        connection.request("GET" if body is None else "POST", path, body, headers)
        answer = answer_on(connection)
        assert answer.status in (200, 204, 503), f"{path}: {answer.status} {answer.body}"
        return answer
    return None


def succeeded(answer):
    return answer is not None and answer.status != 503


class Repeating:
    """Runs `step` on a thread within a `with` statement, and keeps what it raises."""

    def __init__(self, step, period_s):
        self.failure = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(step, period_s), daemon=True)

    def _run(self, step, period_s):
        try:
            while not self._stopping.wait(period_s):
                step()
        except Exception as error:
            self.failure = error

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()


class LineWriter:
    """Repeats a request until one of the agents, tried in order, acknowledges it."""

    def __init__(self, host, agents):
        self.host, self._agents = host, agents
        self.issued = self.acknowledged = 0  # all numbers below these

    def step(self):
        self.issued = self.acknowledged + _LINES
        numbers = range(self.acknowledged, self.issued)
        body = "".join(f"number,host={self.host} value={n}u {time_of(n)}\n" for n in numbers)
        if any(succeeded(ask(agent, "/write", body, TIMEOUT_S)) for agent in self._agents):
            self.acknowledged = self.issued


class Pusher:
    """The pusher's own spool, sender and failover, with numbers for readings."""

    def __init__(self, host, transports, folder):
        self.host = host
        self.issued = self.acknowledged = 0  # all numbers below these
        self._confirmed_times = set()
        self._packer = Packer({"host": host})
        self._failover = Failover(host, transports)
        self._spool = Spool(folder, 1 << 26, 1 << 22)
        self._sender = Sender(self._spool, self)

    def step(self):
        number, self.issued = self.issued, self.issued + 1
        reading = Reading([Sensor("number", UINT)], [number])
        self._spool.append(time_of(number), [self._packer.pack(reading)])
        self._sender.wake()

    def send(self, delivery):
        confirmation = self._failover.send(delivery)
        if not confirmation.missing:
            self._confirmed_times.update(frame.time_ns for frame in delivery.frames)
            while time_of(self.acknowledged) in self._confirmed_times:
                self.acknowledged += 1
        return confirmation

    def __enter__(self):
        self._sender.start()
        return self

    def __exit__(self, *_):
        self._sender.stop(PATIENCE_SECONDS)
        self._spool.close()
