"""What controllers, agents and commands tell each other about a loop."""

import math
import struct
import zlib
from typing import Literal

import msgspec

from rackloop.core import hostlists
from rackloop.core.clock import DAY
from rackloop.core.errors import BadInput, Unavailable
from rackloop.core.limits import DOCUMENT_BYTES

Action = Literal["arm", "disarm", "release", "override", "resume"]

# Before a loop's name, in the names of its documents.
STATE, HOLDINGS, MEMORY = "control state ", "control holdings ", "control memory "
LESSONS = "control lessons "
CLAIMS = "control claims"
FENCE = struct.Struct("<qq")  # begins all but states and claims: the writer's epoch, and a count

LONGEST_OVERRIDE_NS = 7 * DAY
FAULTS_SHOWN = 20
_ORDERS_KEPT = 20
_MOST_INFLATED_BYTES = 128 << 20
_LONGEST_HOSTLIST, _LONGEST_NOTE = 100_000, 500


class Request(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """What someone asks of a loop."""

    action: Action
    targets: str = ""  # a hostlist; empty: all that it applies to
    value: float | None = None  # of an override
    lasts_ns: int | None = None
    forget: bool = False  # release without writing
    note: str = ""

    def __post_init__(self) -> None:
        if len(self.targets) > _LONGEST_HOSTLIST or len(self.note) > _LONGEST_NOTE:
            raise BadInput(
                f"a hostlist has at most {_LONGEST_HOSTLIST:,} characters, a note {_LONGEST_NOTE}"
            )
        if self.forget and self.action != "release":
            raise BadInput("only a release can forget")
        if self.action != "override":
            if (self.value, self.lasts_ns) != (None, None):
                raise BadInput("only an override has a value and a duration")
        elif self.value is None or not math.isfinite(self.value):
            raise BadInput("an override needs a finite value")
        elif not 0 < (self.lasts_ns or 0) <= LONGEST_OVERRIDE_NS:
            raise BadInput("an override must last more than 0s and at most 7d")


class Order(Request, kw_only=True):
    """A request on its way. A loop's owner carries them out in turn."""

    number: int = 0
    by: str = ""
    time_ns: int = 0
    outcome: Literal["waiting", "done", "partial", "refused"] = "waiting"
    count: int = 0  # of the targets for which it is done
    failed: int = 0
    faults: dict[str, str] = {}  # of the first targets that failed; under "", of the whole order


class Held(msgspec.Struct, frozen=True):
    """A target that has been armed and not released."""

    device: str
    original: float
    armed: bool = True


class Override(msgspec.Struct, frozen=True):
    value: float
    until_ns: int
    by: str


class Holdings(msgspec.Struct, frozen=True):
    held: dict[str, Held] = {}
    overrides: dict[str, Override] = {}
    whole: bool = False  # armed for whichever targets come

    @classmethod
    def decode(cls, document: bytes) -> "Holdings":
        return msgspec.json.decode(inflated(document[FENCE.size :]), type=cls)


class LoopState(msgspec.Struct, kw_only=True):
    """A loop's lease, its orders and what its owner reports. It is small, and changes often."""

    epoch: int = 0
    holder: str = ""  # a process; empty if the lease is free
    owner: str = ""  # the same for people
    beat: int = 0
    beat_ns: int = 0  # for people: the lease compares no clocks
    term_ns: int = 0
    interval_ns: int = 0
    unit: str = ""
    mode: str = "observe"  # or "shadow" or "armed"
    has_watchdog: bool | None = None  # None if the loop has no use for one
    inputs: list[str] = []
    sensed: list[str] = []  # those of them by which it tells dead sensors
    orders: list[Order] = []  # all that wait, and the latest others
    step_ns: int | None = None  # of the last decision
    problems: dict[str, str] = {}  # by cause
    faults: dict[str, str] = {}  # of the first targets that have one

    @classmethod
    def decode(cls, document: bytes) -> "LoopState":
        return msgspec.json.decode(document or b"{}", type=cls)

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    def waiting(self) -> list[Order]:
        return [order for order in self.orders if order.outcome == "waiting"]


class LoopStatus(msgspec.Struct, kw_only=True):
    """A loop as people are shown it."""

    name: str
    mode: str
    owner: str | None  # None if no controller runs it
    epoch: int
    interval_ns: int
    unit: str
    has_watchdog: bool | None
    step_ns: int | None
    armed: str  # hostlists; "*" if it is armed as a whole
    disarmed: str  # and not yet released
    originals: dict[str, float]
    overrides: dict[str, Override]
    problems: dict[str, str]
    faults: dict[str, str]
    orders: list[Order]


class Decision(msgspec.Struct, kw_only=True):
    """One target at one time."""

    time_ns: int
    loop: str
    target: str
    reason: str = ""
    by: str | None = None  # who ordered it, unless the loop or its guard did
    armed: bool = False
    proposed: float | None = None
    setting: float | None = None  # what the guard let pass
    changed_by: str | None = None  # the guard's rule, if the two differ
    sent: float | None = None
    readback: float | None = None
    fault: str | None = None
    inputs: dict[str, float] = {}
    shadows: dict[str, float] = {}


def deflated(json: bytes) -> bytes:
    """As it is, unless it names so many targets that no document would hold it."""
    return json if FENCE.size + len(json) <= DOCUMENT_BYTES else zlib.compress(json, 1)


def inflated(stored: bytes) -> bytes:
    if stored.startswith(b"x"):  # as zlib's streams do, and no JSON
        return zlib.decompressobj().decompress(stored, _MOST_INFLATED_BYTES)
    return stored or b"{}"


def with_order(document: bytes, request: Request, by: str, time_ns: int) -> bytes:
    """A loop's state with one more order, which is its last."""
    if request.targets and not hostlists.expand(request.targets):
        raise BadInput(f"the hostlist {request.targets!r} names nothing")
    state = LoopState.decode(document)
    if len(waiting := state.waiting()) >= _ORDERS_KEPT:
        raise Unavailable(f"{len(waiting)} orders are waiting already; does a controller run?")
    number = state.orders[-1].number + 1 if state.orders else 1
    order = Order(**msgspec.structs.asdict(request), number=number, by=by, time_ns=time_ns)
    state.orders = [*state.orders[-_ORDERS_KEPT:], order]
    return state.encode()
