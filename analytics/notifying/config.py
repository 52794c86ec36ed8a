"""The `[alerts]` section, and all that the notifier is started with."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated

import msgspec

from rackloop.analytics.notifying.matching import parse_matchers, predicate
from rackloop.analytics.notifying.receiver_config import ReceiverConfig, kind_of
from rackloop.core.clock import DAY, HOUR, MINUTE, SECOND
from rackloop.core.config import Config, Duration, Section
from rackloop.core.errors import BadInput

STORE_UNREACHABLE = "StoreUnreachable"
AGENT_DOWN = "AgentDown"


class InhibitConfig(Section, frozen=True):
    source: str  # matchers of the alerts that inhibit
    target: str  # and of those that they inhibit
    equal: tuple[str, ...] = ()  # labels in which the two must agree
    linger: Duration = Duration(5 * MINUTE)  # after the source has ended

    def __post_init__(self) -> None:
        for side in (self.source, self.target):
            if not [*map(predicate, parse_matchers(side))]:
                raise ValueError("`source` and `target` each need a matcher")
        if self.linger > DAY:
            raise ValueError("`linger` must be at most 1d")


class AlertsConfig(Section, frozen=True):
    group_by: tuple[str, ...] = ("alertname", "severity")  # alerts that agree share a notice
    # A group is told once it has not grown for this long.
    group_wait: Duration = Duration(30 * SECOND)
    group_interval: Duration = Duration(5 * MINUTE)  # the least time between its notices
    repeat_interval: Duration = Duration(4 * HOUR)  # between reminders; 0s: none
    mails_per_hour: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 20  # for each receiver
    unreachable_after: Duration = Duration(MINUTE)  # until StoreUnreachable is raised
    inhibit: tuple[InhibitConfig, ...] = ()
    # Of HostSilent, while the broker, the store or the agent is away.
    default_inhibition: bool = True

    @property
    def inhibitions(self) -> tuple[InhibitConfig, ...]:
        causes = f'alertname=~"BrokerDown|{STORE_UNREACHABLE}|{AGENT_DOWN}"'
        default = InhibitConfig(causes, 'alertname=~"HostSilent|NamesakeSilent"')
        return (*self.inhibit, default) if self.default_inhibition else self.inhibit

    def __post_init__(self) -> None:
        if max(self.group_wait, self.group_interval, self.unreachable_after) > DAY:
            raise ValueError("`group_wait`, `group_interval` and `unreachable_after` end at 1d")
        if self.unreachable_after < SECOND:
            raise ValueError("`unreachable_after` must be at least 1s")
        if 0 < self.repeat_interval < max(self.group_interval, SECOND):
            raise ValueError('`repeat_interval` must be at least `group_interval` and 1s, or "0s"')


@dataclass(frozen=True)
class Notifying:
    alerts: AlertsConfig
    receivers: list[ReceiverConfig]
    config: Config  # the tables that these came from, and the checks


def load_notifying(config: Config) -> Notifying | None:
    """None if nobody is to be told."""
    alerts = config.section("alerts", AlertsConfig)
    receivers = config.variants("notify", "type", kind_of)
    for title, count in Counter(receiver.title for receiver in receivers).items():
        if count > 1:
            raise BadInput(f"two [[notify]] tables are called {title!r}; give one another `name`")
    own = config.only("alerts", "notify", "check")
    return Notifying(alerts, receivers, own) if receivers else None
