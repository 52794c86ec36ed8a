"""Which alerts are silenced or inhibited. One that has ended is judged as of its end."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from rackloop.analytics.notifying.config import InhibitConfig
from rackloop.analytics.notifying.matching import Index, parse_matchers, predicate
from rackloop.analytics.notifying.silences import Silence
from rackloop.analytics.notifying.state import Alert
from rackloop.core import hostlists
from rackloop.core.clock import LATEST
from rackloop.core.errors import BadInput
from rackloop.core.labels import Matcher
from rackloop.core.sized_cache import SizedCache

_Span = tuple[int, int, str]  # from when until when a source inhibits, and its name

_hosts: SizedCache[str, list[str]] = SizedCache(
    hostlists.expand, lambda hostlist, hosts: len(hostlist) + len(hosts), hostlists.MOST_HOSTS
)


def check_silence(silence: Silence, now_ns: int) -> None:
    matches_all = all([predicate(Matcher(*term))("") for term in silence.matchers])  # noqa: C419
    if silence.hosts and not _hosts[silence.hosts]:
        raise BadInput("the hostlist names no host")
    if matches_all and not silence.hosts:
        raise BadInput(
            "a silence needs a hostlist, or a matcher that an absent label fails; "
            'to silence everything, give alertname=~".+"'
        )
    if silence.end_ns <= max(silence.start_ns, now_ns):
        raise BadInput("a silence must end after its start, and in the future")


def silenced(
    alerts: Sequence[Alert], index: Index, silences: Iterable[Silence], now_ns: int
) -> dict[int, list[str]]:
    """By row, the ids of its silences."""
    found = defaultdict(list)
    first_ns = min((alert.ended_ns or now_ns for alert in alerts), default=LATEST)
    for silence in silences:
        if silence.start_ns <= now_ns and silence.end_ns > first_ns:
            among = index.having("host", _hosts[silence.hosts]) if silence.hosts else None
            is_active = silence.is_active(now_ns)
            for row in index.select((Matcher(*term) for term in silence.matchers), among):
                if is_active or silence.is_active(alerts[row].ended_ns or now_ns):
                    found[row].append(silence.id)
    return dict(found)


def inhibited(
    alerts: Sequence[Alert],
    index: Index,
    rules: Iterable[InhibitConfig],
    sources: Sequence[Alert],
    now_ns: int,
) -> dict[int, str]:
    """By row, the name of an alert among `sources` that inhibits it.

    As in Alertmanager, alerts that match both sides of a rule do not inhibit each other.
    """
    found = {}
    source_index = Index([each.labels for each in sources])
    for rule in rules:
        source, target = parse_matchers(rule.source), parse_matchers(rule.target)
        if not (rows := source_index.select(source)):
            continue
        two_sided = source_index.select(target, rows)
        # By the values of `equal`, and by whether the target is a source too.
        spans: dict[tuple[object, ...], set[_Span]] = defaultdict(set)
        for row in rows:
            cause = sources[row]
            until_ns = cause.ended_ns + rule.linger if cause.ended_ns else LATEST
            for is_source in (False,) if row in two_sided else (False, True):
                spans[is_source, *_equal(rule, cause)].add((cause.since_ns, until_ns, cause.name))
        targets = index.select(target)
        also_sources = index.select(source, targets)
        names: dict[tuple[object, ...], str | None] = {}
        for row in targets:
            alert = alerts[row]
            kind, time_ns = (row in also_sources, *_equal(rule, alert)), alert.ended_ns or now_ns
            if (kind, time_ns) not in names:
                names[kind, time_ns] = _covering(spans.get(kind, ()), time_ns)
            if name := names[kind, time_ns]:
                found[row] = name
    return found


def _equal(rule: InhibitConfig, alert: Alert) -> list[str]:
    return [alert.labels.get(label, "") for label in rule.equal]


def _covering(spans: Iterable[_Span], time_ns: int) -> str | None:
    return min((name for start, end, name in spans if start <= time_ns < end), default=None)
