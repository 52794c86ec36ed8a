"""The store's background work: following the journals, and the keeper's while that is ours."""

import logging
import threading
import time
from collections.abc import Callable

from msgspec.structs import replace

from rackloop.core.clock import Clock
from rackloop.core.counters import Counters
from rackloop.core.malloc import Trimmer
from rackloop.storage.backends.backend import Backend
from rackloop.storage.chore import Chore
from rackloop.storage.keeper import Keeper
from rackloop.storage.leases import Leases
from rackloop.storage.manifest import change_manifest
from rackloop.storage.replica import Replica
from rackloop.storage.retention import Retention

log = logging.getLogger(__name__)

KEEPER = "keeper"  # its lease

_SILENT_RENEWALS = 30  # after so many periods without a record, a journal is closed
_FAILING_RENEWALS = 5  # a keeper whose seals have failed for so many periods lets another try
_LONGEST_UNTIDY_S = 60.0


class Upkeep:
    def __init__(
        self,
        backend: Backend,
        replica: Replica,
        leases: Leases,
        new_keeper: Callable[[Callable[[], None]], Keeper],
        retention: Callable[[], Retention],
        counters: Counters,
        clock: Clock,
    ) -> None:
        self._backend = backend
        self._replica = replica
        self._leases = leases
        self._new_keeper = new_keeper
        self._retention = retention
        self._trimmer = Trimmer(clock)
        self._tenure: tuple[int, Keeper] | None = None
        self._failing_since_s: float | None = None
        self._claiming = threading.Lock()
        self._sealing = threading.RLock()
        self._tidying = threading.Lock()
        self.sealer = Chore("sealing", self._seal_or_resign, 0.5, counters)
        self.tidier = Chore("compaction", self.tidy, 10.0, counters)
        self.renewer = Chore("leases", leases.renew, leases.renewal_s, counters)
        leases.want([KEEPER], for_good=True)

    def start(self) -> None:
        for chore in (self.renewer, self.sealer, self.tidier):
            chore.start()
        self.renewer.wake()

    def stop(self) -> None:
        """Seal, if this agent is the keeper, and hand over."""
        self.sealer.stop()  # first, which also ends a seal that the tidier waits for
        self.tidier.stop()
        try:
            self._replica.leave()
            if keeper := self._keeper(at_once=True):
                self._close_silent_journals(keeper)
                if not self._backend.sync_lag_s():  # or it would wait; the journal has them too
                    self.seal()
                keeper.sweep()
        finally:
            self.renewer.stop()
        self._leases.release()

    def seal(self) -> None:
        """Put everything that was written so far into parts, or ask the keeper to."""
        if keeper := self._keeper(at_once=True):
            self._seal_everything(keeper)
        else:
            change_manifest(
                self._backend,
                lambda now: now if now.seal_wanted else replace(now, seal_wanted=True),
            )

    def tidy(self, retention: Retention | None = None) -> None:
        """Delete what was asked for, compact, roll up and expire, if this agent is the keeper."""
        with self._tidying:
            keeper = self._keeper(at_once=True)
            if keeper is None:
                return
            self._replica.catch_up()
            tidied_s = time.monotonic()

            def tidy_now_and_then() -> None:
                """Rewriting years takes days, in which seals go on making parts."""
                nonlocal tidied_s
                if time.monotonic() - tidied_s >= _LONGEST_UNTIDY_S:
                    keeper.tidy(retention or self._retention(), self.tidier.leave_if_stopping)
                    tidied_s = time.monotonic()

            for request in self._pending_deletions():
                self._seal_everything(keeper)
                keeper.delete(request, self.tidier.leave_if_stopping, tidy_now_and_then)
            keeper.tidy(retention or self._retention(), self.tidier.leave_if_stopping)
            self._replica.catch_up()

    def _seal_or_resign(self) -> None:
        """The cause of a failure may be this agent's own, such as its memory."""
        self._trimmer.trim_if_due()  # here, since this runs on every agent and all the time
        try:
            self._follow_and_seal()
        except Exception:
            if self._backend.shared and KEEPER in self._leases.held():
                self._count_failure()
            raise
        self._failing_since_s = None

    def _count_failure(self) -> None:
        now_s = time.monotonic()
        if self._failing_since_s is None:
            self._failing_since_s = now_s
        elif now_s - self._failing_since_s >= _FAILING_RENEWALS * self._leases.renewal_s:
            log.warning("this agent cannot seal, and lets another become the keeper")
            self._failing_since_s = None
            self._leases.resign(KEEPER)
            self.renewer.wake()

    def _follow_and_seal(self) -> None:
        self._replica.catch_up()
        keeper = self._keeper()
        if keeper is None:
            if not self._replica.heads.has_room:
                self.seal()  # the keeper may allow itself larger heads
            return
        self._close_silent_journals(keeper)
        with self._sealing:
            while (
                self._replica.heads.frozen
                or self._replica.heads.due
                or self._replica.picture.manifest.seal_wanted
            ):
                self.sealer.leave_if_stopping()
                self._seal_one_head(keeper)
        if self._pending_deletions():
            self.tidier.wake()

    def _seal_everything(self, keeper: Keeper) -> None:
        with self._sealing:
            self._replica.catch_up()
            if self._replica.heads.frozen:
                self._seal_one_head(keeper)
            if self._replica.heads.records or self._replica.picture.manifest.seal_wanted:
                self._seal_one_head(keeper)

    def _seal_one_head(self, keeper: Keeper) -> None:
        try:
            keeper.seal(self._replica.freeze(), self.sealer.leave_if_stopping)
        finally:
            self.tidier.wake()
        self._replica.catch_up()

    def _close_silent_journals(self, keeper: Keeper) -> None:
        silence_s = _SILENT_RENEWALS * self._leases.renewal_s if self._backend.shared else 0
        if silent := self._replica.silent_journals(silence_s):
            keeper.close_journals(silent)

    def _pending_deletions(self) -> list[int]:
        deletions = self._replica.picture.manifest.deletions
        return [request for request, deletion in deletions.items() if not deletion.failure]

    def _keeper(self, *, at_once: bool = False) -> Keeper | None:
        """`at_once` tries for the lease now, and does not wait for the next renewal."""
        with self._claiming:
            if at_once and KEEPER not in self._leases.held():
                self._leases.renew()
            token = self._leases.held().get(KEEPER)
            if token is None:
                return None
            superseded = (
                self._tenure and self._tenure[1].epoch < self._replica.picture.manifest.epoch
            )
            if self._tenure is None or self._tenure[0] != token or superseded:
                self._tenure = token, self._new_keeper(lambda: self._leases.confirm(KEEPER, token))
                if self._backend.shared:
                    log.info("this agent is now the keeper, which seals and compacts")
            return self._tenure[1]
