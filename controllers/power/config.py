"""The `[power]` table."""

from collections import Counter
from collections.abc import Iterable, Sequence
from zoneinfo import ZoneInfo

from rackloop.controllers.actuators.config import CapActuatorConfig
from rackloop.controllers.controller import LoopSection
from rackloop.controllers.power.schedule import WindowConfig, check_watts
from rackloop.core.clock import HOUR, SECOND
from rackloop.core.config import Section, suggest
from rackloop.core.hostlists import expand
from rackloop.core.timetext import format_duration
from rackloop.core.zones import zone_named

# What each policy degrades to. After the last, caps are held.
SIMPLER = {"learned": "demand", "demand": "fair", "tagged": "fair", "fair": None}
MOST_NODES = 100_000  # whose ledger fits in one document
_CALLS = 5  # of the actuator in a period, at most
_LEAST_PATIENCE_NS = 20 * SECOND  # that the guard has with a period

Watts = float | dict[str, float]  # for every node, or by hostlist


class GroupConfig(Section, frozen=True, kw_only=True):
    """A `[[power.partition]]` table."""

    name: str  # its label in series and commands
    hosts: str  # a hostlist
    budget_watts: float | None = None  # within the cluster's
    schedule: Sequence[WindowConfig] = ()

    def __post_init__(self) -> None:
        if not self.name or not self.name.isprintable():
            raise ValueError("`name` must be printable text")
        check_watts("budget_watts", self.budget_watts)


class RackConfig(GroupConfig, frozen=True, kw_only=True):
    """A `[[power.rack]]` table."""

    # Without cooling; by default every node gets its lowest cap.
    uncooled_watts: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_watts("uncooled_watts", self.uncooled_watts)


class PowerConfig(LoopSection, frozen=True, kw_only=True):
    name: str = "power"
    hosts: str  # a hostlist of up to 100,000 nodes
    budget_watts: float  # the most that their caps may add up to
    policy: str = "demand"  # fair, tagged, demand or learned
    soft: bool = False  # EAR's soft mode of `demand`
    suspend: float = 0.9  # of the budget: the measured power at which the soft mode begins to cap
    resume: float = 0.4  # of the budget: the power at which it ends
    floor: float = 0.85  # of a job's speed under `fair`, below which `learned` plans none
    shadow: Sequence[str] = ()  # other policies, whose caps are recorded and never sent
    reboots: int = 1  # how many nodes may reboot at once without breaking a budget
    schedule: Sequence[WindowConfig] = ()
    timezone: str | None = None  # of the schedules; by default the controller's
    rack: Sequence[RackConfig] = ()
    partition: Sequence[GroupConfig] = ()
    lowest_watts: Watts | None = None  # below which no cap is set; by default each node's own
    # What a node that has never answered may draw; by default the most that any has reported.
    highest_watts: Watts | None = None
    most_rise_watts: float | None = None  # of one cap in one period
    cluster: str | None = None  # of the nodes; needed where another cluster uses the same names
    actuator: CapActuatorConfig | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_watts("budget_watts", self.budget_watts)
        check_watts("most_rise_watts", self.most_rise_watts)
        if (self.most_rise_watts or 1) < 1:
            raise ValueError("`most_rise_watts` must be at least 1")
        if self.interval > HOUR:
            raise ValueError("`interval` must be at most 1h")
        waits_ns = _CALLS * self.actuator.timeout if self.actuator else 0
        if waits_ns > max(self.interval, _LEAST_PATIENCE_NS):
            raise ValueError(
                "one dead node could use up every period; lower the actuator's `timeout`, or "
                f'give interval = "{format_duration(waits_ns)}" or more'
            )
        if self.reboots < 0:
            raise ValueError("`reboots` cannot be negative")
        self.zone()
        self._check_policies()
        self._check_hosts()

    def zone(self) -> ZoneInfo | None:
        return zone_named(self.timezone)

    def watts_by_host(self, key: str) -> dict[str, float]:
        given: Watts | None = getattr(self, key)
        tables = given if isinstance(given, dict) else {} if given is None else {self.hosts: given}
        return {host: watts for hosts, watts in tables.items() for host in expand(hosts)}

    def _check_policies(self) -> None:
        for name in (self.policy, *self.shadow):
            if name not in SIMPLER:
                hint = suggest(name, SIMPLER) or f"; there are {', '.join(sorted(SIMPLER))}"
                raise ValueError(f"there is no policy {name!r}{hint}")
        _require_distinct((self.policy, *self.shadow), "`policy` and `shadow`")
        if self.soft and self.policy != "demand":
            raise ValueError('`soft` needs policy = "demand"')
        if not 0 <= self.resume < self.suspend <= 1:
            raise ValueError("`resume` must be below `suspend`, and both from 0 to 1")
        if not 0 <= self.floor <= 1:
            raise ValueError("`floor` must be from 0 to 1; write 85% as 0.85")

    def _check_hosts(self) -> None:
        hosts = expand(self.hosts)
        if not 0 < len(hosts) <= MOST_NODES:
            raise ValueError(f"`hosts` must name from 1 to {MOST_NODES:,} nodes")
        _require_distinct(hosts, "`hosts`")
        hostlists = {}
        for key, groups in (("rack", self.rack), ("partition", self.partition)):
            _require_distinct((group.name for group in groups), f"[[power.{key}]]")
            hostlists[f"[[power.{key}]]"] = [group.hosts for group in groups]
        for key in ("lowest_watts", "highest_watts"):
            if isinstance(table := getattr(self, key), dict):
                hostlists[f"`{key}`"] = list(table)
            for watts in set(self.watts_by_host(key).values()):
                check_watts(key, watts)
        for where, texts in hostlists.items():
            members = [host for text in texts for host in expand(text)]
            _require_distinct(members, where)
            if strangers := set(members).difference(hosts):
                raise ValueError(f"{where} has {min(strangers)!r}, which `hosts` lacks")
        highest = self.watts_by_host("highest_watts")
        for host, watts in self.watts_by_host("lowest_watts").items():
            if watts > highest.get(host, watts):
                raise ValueError(f"`lowest_watts` exceeds `highest_watts` for {host!r}")


def _require_distinct(names: Iterable[str], where: str) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise ValueError(f"{name!r} is named twice in {where}")
