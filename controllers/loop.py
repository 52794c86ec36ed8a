"""What a control loop is, and the guard through which it does everything."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple, Protocol

from rackloop.analytics.operator import Reader
from rackloop.controllers.actuator import Actuator, Limits, Readback
from rackloop.controllers.controller import LoopSection
from rackloop.core.arrays import Floats, Ints, Mask
from rackloop.core.control import MEMORY
from rackloop.core.grid import Grid, Steps
from rackloop.core.job_queries import JobQuery
from rackloop.core.jobs import Job

FRESH_INTERVALS = 3  # after which a sensor without a reading counts as dead
WHOLE = "*"  # stands for the targets of a loop that is armed as a whole

_NONE: Mapping[str, Floats] = MappingProxyType({})


class Rails(NamedTuple):
    """What the guard holds a loop to, in the unit of its settings."""

    unit: str  # for people, such as "W"
    lowest: float
    highest: float
    most_rise: float = float("inf")  # in one period; falls are never held back
    safe: float | None = None  # sent when anything fails; None: hold what is there
    resolution: float = 0  # settings are multiples of this
    # Whether targets refuse an old stamp and say by `limits` if they would obey. Others are tried
    # with a write when they are armed, and read before every write to notice other writers.
    fenced: bool = True
    # Whether targets come and go. Such a loop is armed without a hostlist, if neither its
    # `objections` nor its actuator's `limits` find fault with WHOLE. Each target passes the
    # preflight, and has its original saved, before its first write.
    whole: bool = False
    # For an actuator that takes targets one by one. Each piece has a step's time to itself.
    released_at_once: int = sys.maxsize


class Proposal(NamedTuple):
    """One period's decision, as it is audited. A row for each target, armed or not."""

    targets: Sequence[str]
    setting: Floats  # NaN: no decision
    reason: Ints  # an index into `reasons`
    reasons: Sequence[str]
    inputs: Mapping[str, Floats] = _NONE  # by name, what it was decided on
    urgent: Mask | None = None  # these go before an override
    shadows: Mapping[str, Floats] = _NONE  # by name, what other policies would have set


class Site(Reader, Protocol):
    """What a loop reads through. A call that fails or takes too long raises."""

    def jobs(self, query: JobQuery) -> list[Job]: ...

    def document(self, name: str) -> bytes:
        """Empty if it was never written."""

    def change_document(self, name: str, edit: Callable[[bytes], bytes]) -> bytes:
        """Store what `edit` makes of the current value, by compare-and-set, and return it."""


class Guard(Protocol):
    """One period of one loop, which holds the lease. Once it is over or lost, calls raise.

    A loop that must record before it sends goes `vet`, `remember`, `send`. Without an actuator,
    `limits` and `read` give NaN and nothing is armed.
    """

    @property
    def time_ns(self) -> int:
        """The tick, a multiple of the interval."""

    @property
    def epoch(self) -> int:
        """Of this tenure. When it changes, another may have steered: `recall` again."""

    @property
    def site(self) -> Site: ...

    def armed(self, targets: Sequence[str]) -> Mask: ...

    def held(self) -> list[str]:
        """The targets whose originals are saved, also by earlier owners."""

    def overrides(self, targets: Sequence[str]) -> Floats:
        """What people have ordered for now; NaN elsewhere. `vet` puts these in by itself."""

    def limits(self, targets: Sequence[str]) -> Limits:
        """The original of a target that is held is the one that was saved."""

    def read(self, targets: Sequence[str]) -> Readback: ...

    def recall(self, kind: str = MEMORY) -> bytes:
        """What this or an earlier owner last remembered; empty at first.

        LESSONS is a second document, for what is large and may be lost.
        """

    def remember(self, memory: bytes, kind: str = MEMORY) -> None:
        """Durable when it returns. Raises if the store is away or a later owner has begun."""

    def vet(self, proposal: Proposal) -> Floats:
        """Audit it, once a period. Returns what may be sent, after overrides, bounds and the rate.

        Rows that are not armed get what they would be sent.
        """

    def send(self, targets: Sequence[str], values: Floats) -> Readback:
        """Write and read back, under a new stamp. May be called several times, lowering first.

        A row that is NaN or not armed is left out, and gives NaN. One that `vet` has not seen, or
        that is outside the rails, raises. An armed target that is sent nothing gets `rails.safe`.
        """

    def release(self, targets: Sequence[str]) -> Readback:
        """Give armed targets their originals back and forget them, such as jobs that are done."""

    def record(self, series: Sequence[Grid]) -> None:
        """Store these one-step grids with the audit, even if the period fails afterwards."""

    def warn(self, cause: str, text: str, bars_arming: bool = False) -> None:
        """Show a problem in the status, until a period that succeeds without it. "" is none."""


class Loop(Protocol):
    """Making one opens nothing. If `step` raises or hangs, the guard goes to the safe state."""

    @property
    def config(self) -> LoopSection: ...

    @property
    def rails(self) -> Rails: ...

    @property
    def inputs(self) -> list[str]:
        """The PromQL that it evaluates."""

    def open_actuator(self) -> Actuator | None:
        """None if its config names none. The guard closes it."""

    def device(self, target: str) -> str:
        """What a write to it changes, without secrets, such as "power of n01".

        One loop at most is armed on a device, and a target whose device changes is not armed.
        """

    def objections(self, targets: Sequence[str]) -> dict[str, str]:
        """By target, why its config does not let it be armed. Asks no device."""

    def step(self, guard: Guard) -> None: ...


@dataclass
class StandIn:
    """Stands for a loop where an operator is expected."""

    name: str
    interval_ns: int
    inputs: list[str] = field(default_factory=list)
    outputs: list[dict[str, str]] = field(default_factory=list)

    def evaluate(self, querier: Reader, steps: Steps, latest: Grid) -> list[Grid]:
        return []
