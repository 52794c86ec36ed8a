"""Bearing with nodes that acknowledge a write before their disk has it, as they do by default."""

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from rackloop.core.errors import Unavailable
from rackloop.storage.backends.cassandra_session import Session

log = logging.getLogger(__name__)

_USUAL_PERIOD_MS = 10_000
_LAG_IN_PERIODS = 1.5  # a node whose syncs fall further behind stops acknowledging
# Cassandra 4 has only these names, and 5 still answers to them.
_PERIOD, _LAG = "commitlog_sync_period_in_ms", "periodic_commitlog_sync_lag_block_in_ms"


def find_sync_lag_s(session: Session) -> float:
    """The longest of any node that tells. If none does, they are taken to have the default."""
    lags_s = []
    for node in session.local_nodes:
        with contextlib.suppress(Unavailable):  # it is down, or this user may not look
            lags_s.append(_lag_s(session, node))
    lag_s = max(lags_s, default=_USUAL_PERIOD_MS * _LAG_IN_PERIODS / 1000)
    if not lags_s:
        log.warning(
            "cannot tell whether Cassandra syncs before it acknowledges, so each seal waits "
            "%g s; grant this user SELECT on system_views.settings",
            lag_s,
        )
    elif lag_s:
        log.warning(
            "Cassandra acknowledges writes up to %g s before its disk has them, so a power cut can "
            "lose the newest, and each seal waits that long; set commitlog_sync: batch there",
            lag_s,
        )
    return lag_s


def _lag_s(session: Session, node: Any) -> float:
    query = "SELECT name, value FROM system_views.settings WHERE name IN (%s, %s, %s)"
    rows = session.run(query, "commitlog_sync", _PERIOD, _LAG, host=node)
    settings = {row[0]: row[1] for row in rows}
    if settings.get("commitlog_sync") in ("batch", "group"):
        return 0.0
    period_ms = float(settings.get(_PERIOD) or _USUAL_PERIOD_MS)
    return float(settings.get(_LAG) or period_ms * _LAG_IN_PERIODS) / 1000


class UnsyncedChunks:
    """The newest chunks of the catalogue, which this agent writes again if a power cut took them.

    It would otherwise go on after a gap, and no series added from then on could be read again.
    """

    def __init__(
        self,
        lag_s: float,
        read: Callable[[int, int], bytes | None],
        append: Callable[[int, int, bytes], bool],
    ) -> None:
        self._lag_s, self._read, self._append = lag_s, read, append
        self._kept: deque[tuple[float, int, int, bytes]] = deque()  # first when it is on disk
        self._confirming = threading.Lock()

    def keep(self, log: int, position: int, chunk: bytes) -> None:
        if self._lag_s:
            self._kept.append((time.monotonic() + self._lag_s, log, position, chunk))

    def confirm(self) -> None:
        """Look for those that are due to be on disk. After a reboot, that is all of them."""
        with self._confirming:
            while self._kept and self._kept[0][0] <= time.monotonic():
                _, log, position, chunk = self._kept[0]
                found = self._read(log, position)
                if found is None:
                    self._append(log, position, chunk)
                    self.keep(log, position, chunk)
                elif found != chunk:
                    raise Unavailable(
                        "Cassandra has lost series that it had acknowledged, and another agent "
                        "has given their ids to others; restart this agent"
                    )
                self._kept.popleft()
