"""Where and when stored summaries may have become wrong: readings and runs that changed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rackloop.analytics.jobs.placements import Nodes, hosts_in, look_up
from rackloop.analytics.jobs.sensors import TARIFF_LOOKBACK_NS
from rackloop.analytics.jobs.table_views import ALLOCATION, among
from rackloop.analytics.jobs.watching import Watched
from rackloop.core.arrays import Ints, Mask, grown
from rackloop.core.clock import DAY, HOUR, LATEST, MINUTE
from rackloop.core.job_queries import JobQuery
from rackloop.core.jobs import Job
from rackloop.core.samples import Samples
from rackloop.storage.gaps import LONGEST_STEP_NS
from rackloop.storage.jobs.page import Page
from rackloop.storage.jobs.table import JobTable
from rackloop.storage.reader import SeriesIndex
from rackloop.storage.slots import Slots

EVERYWHERE = ""

_IGNORED = 0
_MANY_RUNS = 20_000  # so many new ones are an import, which concerns all hosts
# Readings of unlike age are gathered apart, or an import beside live senders would bear on all the
# years in between.
_AGES_NS = np.array([HOUR, DAY, 30 * DAY])
_AGES = len(_AGES_NS) + 1


class Change(NamedTuple):
    host: str  # or EVERYWHERE
    start_ns: int
    end_ns: int


class ReadingChanges:
    """Gathers, for each host, the time that written samples bear on."""

    def __init__(self, catalogue: SeriesIndex, watched: Sequence[Watched]) -> None:
        self._catalogue, self._watched = catalogue, watched
        self._reach_ns = max([LONGEST_STEP_NS, *(each.reach_ns for each in watched)])
        self._hosts = Nodes({})
        self._hosts.add(["\0ignored", EVERYWHERE])
        self._forget_series()
        self._starts, self._ends = np.zeros((2, 0), np.int64)  # by host, then age

    def note(self, samples: Samples, now_ns: int) -> None:
        if self._slots.is_crowded:
            self._forget_series()
        slots = self._slots.take(samples.series)
        if self._slots.size > self._known:
            self._learn()
        hosts = self._host_of.take(slots)
        rows = np.flatnonzero(hosts != _IGNORED)
        hosts, slots, times = hosts.take(rows), slots.take(rows), samples.times.take(rows)
        # A reading completes the line from the one before. If it is late, that one is unknown.
        before = self._newest.take(slots)
        starts = np.maximum(times - self._reach_ns, np.where(before < times, before, 0))
        places = hosts * _AGES
        if times.min(initial=now_ns) < now_ns - _AGES_NS[0]:
            places += _AGES_NS.searchsorted(now_ns - np.maximum(times, 0))
        np.minimum.at(self._starts, places, starts)
        np.maximum.at(self._ends, places, times)
        np.maximum.at(self._newest, slots, times)

    def take(self) -> list[Change]:
        places, names = np.flatnonzero(self._starts < LATEST), list(self._hosts.numbers)
        starts, ends = self._starts[places].tolist(), self._ends[places].tolist()
        self._starts[:], self._ends[:] = LATEST, 0
        return [
            Change(names[place // _AGES], start_ns, end_ns + TARIFF_LOOKBACK_NS)
            for place, start_ns, end_ns in zip(places.tolist(), starts, ends, strict=True)
        ]

    def around(self, start_ns: int, end_ns: int) -> Change:
        """For readings of which nothing but the times is known."""
        end_ns = min(end_ns + TARIFF_LOOKBACK_NS, LATEST)
        return Change(EVERYWHERE, max(0, start_ns - self._reach_ns), end_ns)

    def _forget_series(self) -> None:
        self._slots, self._known = Slots(), 1
        self._host_of, self._newest = np.zeros(1, np.int32), np.zeros(1, np.int64)  # by slot

    def _learn(self) -> None:
        size, new = self._slots.size, self._slots.series[self._known :]
        self._host_of, self._newest = grown(self._host_of, size), grown(self._newest, size)
        for matchers, by_host, _ in sorted(self._watched, key=lambda each: not each.by_host):
            if len(rows := np.flatnonzero(self._catalogue.matching(new, matchers))):
                codes, names = self._catalogue.labels(new[rows]).column("host")
                self._host_of[self._known + rows] = np.array(self._hosts.add(names))[
                    codes * by_host
                ]
        more = len(self._hosts.numbers) * _AGES - len(self._starts)
        self._starts = np.append(self._starts, np.full(more, LATEST))
        self._ends = np.append(self._ends, np.zeros(more, np.int64))
        self._known = size


class RunChanges:
    """Compares the job table with how it was. Only pages whose runs have changed are decoded."""

    def __init__(self, table: JobTable) -> None:
        self._table = table
        self._pages = self._look()

    def take(self) -> list[Job]:
        """Each run that came or went, or else the time that it gained or lost."""
        before, now = self._pages, self._look()
        self._pages = now
        gone = _by_allocation(before[key] for key in before.keys() - now.keys())
        come = _by_allocation(now[key] for key in now.keys() - before.keys())
        old = _ends(page for key, page in gone.items() if key not in come)
        new = _ends(page for key, page in come.items() if key not in gone)
        changes = []
        for key in old.keys() | new.keys():
            id, cluster, start_ns, nodes, *_ = key
            ends = sorted((old.get(key, start_ns), new.get(key, start_ns)))
            if ends[0] < ends[1]:
                changes.append(
                    Job(id=id, cluster=cluster, nodes=nodes, start_ns=ends[0], end_ns=ends[1])
                )
        return changes

    def _look(self) -> dict[int, Page]:
        return {id(page): page for page in self._table.select(JobQuery(started=True)).pages}


def _by_allocation(pages: Iterable[Page]) -> dict[object, Page]:
    return {tuple(map(page.column, ALLOCATION)): page for page in pages}


def _ends(pages: Iterable[Page]) -> dict[tuple, int]:  # type: ignore[type-arg]
    """By everything else of a run that bears on its neighbours."""
    others = [name for name in ALLOCATION if name != "end_ns"]
    return {
        key: end_ns or LATEST
        for page in pages
        for key, end_ns in zip(
            zip(*map(page.values, others), strict=True), page.values("end_ns"), strict=True
        )
        if key[2] and key[3]
    }


def of_runs(runs: Sequence[Job]) -> list[Change]:
    return [
        Change(host, run.start_ns or 0, run.end_ns or LATEST)
        for run in runs
        for host in (hosts_in(run.nodes or "") if len(runs) <= _MANY_RUNS else [EVERYWHERE])
    ]


def touched(table: JobTable, changes: Iterable[Change], now_ns: int) -> Iterator[list[Job]]:
    """The summarised runs that the changes bear on, some at a time. A few may come twice."""
    by_age: dict[int, list[Change]] = defaultdict(list)
    for change in changes:
        by_age[(max(0, now_ns - change.start_ns) // MINUTE).bit_length() // 2].append(change)
    for _, own in sorted(by_age.items()):
        hosts = {change.host for change in own}
        query = JobQuery(
            started=True,
            summarised=True,
            since_ns=max(0, min(change.start_ns for change in own)),
            until_ns=min(LATEST, max(change.end_ns for change in own)),
            host=None if EVERYWHERE in hosts else among(hosts),
            descending=True,
        )
        for runs in table.select(query).jobs():
            yield [run for run, hit in zip(runs, _hits(runs, own, now_ns), strict=True) if hit]


def _hits(runs: Sequence[Job], changes: Sequence[Change], now_ns: int) -> Mask:
    nodes = Nodes({})
    nodes.add([EVERYWHERE])
    placements = nodes.place(runs, now_ns)
    hosts, starts, ends = zip(*changes, strict=True)
    where = look_up(hosts, nodes.numbers)
    times = np.array([starts, ends], np.int64)[:, where >= 0]
    where = where[where >= 0]
    hits = np.zeros(len(runs), np.bool_)
    for places in (placements.nodes, np.zeros_like(placements.nodes)):
        # Those that began before its end, less those that ended by its start.
        begun = _count_up_to(where, times[0], places, placements.ends - 1)
        over = _count_up_to(where, times[1], places, placements.starts)
        hits[placements.runs[begun > over]] = True
    return hits


def _count_up_to(places: Ints, times: Ints, asked_places: Ints, asked_times: Ints) -> Ints:
    """How many pairs of place and time sort no later than each that is asked about."""
    order = np.lexsort((np.append(times, asked_times), np.append(places, asked_places)))
    counts = np.empty(len(order), np.int64)
    counts[order] = np.cumsum(order < len(places))
    return counts[len(places) :]
