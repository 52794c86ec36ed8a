"""What is pending and firing now: each check's latest step, however old."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rackloop.analytics.alerts import ALERTS
from rackloop.analytics.evaluation import last_steps
from rackloop.analytics.notifying.check_reading import live_checks, of_names, since_times
from rackloop.analytics.notifying.config import AlertsConfig
from rackloop.analytics.notifying.describing import Describer
from rackloop.analytics.notifying.folding import fold, label_order
from rackloop.analytics.notifying.listed import ListedAlert, ListedGroup
from rackloop.analytics.notifying.matching import Index
from rackloop.analytics.notifying.muting import inhibited, silenced
from rackloop.analytics.notifying.silences import Silence
from rackloop.analytics.notifying.state import Alert, Item
from rackloop.analytics.operator import Reader
from rackloop.core.clock import MILLISECOND
from rackloop.core.config import Config
from rackloop.core.labels import Matcher
from rackloop.core.series import NAME
from rackloop.core.timetext import format_time

_QUERIES = 1000
_SEVERITIES = {"critical": 0, "warning": 1}


def list_alerts(
    reader: Reader,
    config: Config,
    silences: Sequence[Silence],
    causes: Sequence[Alert],
    most: int | None,
    now_ns: int,
    matchers: Sequence[Matcher] = (),
) -> list[ListedGroup]:
    """The gravest first, each with at most so many alerts. `causes` have ended, and may inhibit."""
    settings = config.section("alerts", AlertsConfig)
    active = list(_active(reader, config, now_ns))
    alerts, is_firing = [alert for alert, _ in active], [firing for _, firing in active]
    index = Index([alert.labels for alert in alerts])
    sources = [*(alert for alert, firing in active if firing), *causes]
    silences_of = silenced(alerts, index, silences, now_ns)
    cause_of = inhibited(alerts, index, settings.inhibitions, sources, now_ns)

    members: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for row in sorted(index.select(matchers)):
        labels = alerts[row].labels
        members[tuple(labels.get(label, "") for label in settings.group_by)].append(row)
    for rows in members.values():
        rows.sort(key=lambda r: (not is_firing[r], label_order(alerts[r].labels)))
    items = {
        row: Item("ongoing", alerts[row].labels, alerts[row].since_ns, 0, alerts[row].fired_ns)
        for rows in members.values()
        for row in rows[:most]
    }
    Describer(config, reader, _QUERIES).describe([*items.values()])

    def listed(row: int) -> ListedAlert:
        item, muting = items[row], (silences_of.get(row, []), cause_of.get(row))
        details = format_time(item.since_ns), item.value, item.annotations, *muting
        return ListedAlert(item.labels, "firing" if is_firing[row] else "pending", *details)

    groups = [
        ListedGroup(
            labels={
                label: text for label, text in zip(settings.group_by, key, strict=True) if text
            },
            firing=sum(is_firing[row] for row in rows),
            pending=sum(not is_firing[row] for row in rows),
            silenced=len(silences_of.keys() & rows),
            inhibited=len(cause_of.keys() & rows),
            hostlist=fold(filter(None, (alerts[row].labels.get("host") for row in rows))),
            alerts=list(map(listed, rows[:most])),
        )
        for key, rows in sorted(members.items())
    ]
    return sorted(groups, key=_gravity)


def _gravity(group: ListedGroup) -> tuple[bool, int]:
    return not group.firing, _SEVERITIES.get(group.labels.get("severity", ""), len(_SEVERITIES))


def _active(reader: Reader, config: Config, now_ns: int) -> Iterator[tuple[Alert, bool]]:
    """With the step that it was seen at as `fired_ns`, and whether it fires."""
    checks_at: dict[int, list[str]] = defaultdict(list)
    for name, step_ns in last_steps(reader, live_checks(reader, config, now_ns), now_ns).items():
        checks_at[step_ns].append(name)
    for step_ns, names in checks_at.items():
        span = step_ns - MILLISECOND, step_ns
        for state in ("firing", "pending"):
            selector = f'{ALERTS}{{alertstate="{state}",{of_names("alertname", names)}}}'
            if rows := reader.readings(selector, *span).labels.without([NAME, "alertstate"]).rows():
                starts = since_times(reader, config, rows, state, *span)
                for labels, since_ns in zip(rows, starts, strict=True):
                    yield Alert(labels, min(since_ns, step_ns), step_ns), state == "firing"
