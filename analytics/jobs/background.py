"""Keeping the job table's summaries right, as runs end and as readings and neighbours turn up."""

import hashlib
import itertools
import logging
from collections.abc import Callable, Sequence

from msgspec.structs import asdict, replace

from rackloop.analytics.jobs import changes
from rackloop.analytics.jobs.changes import Change, ReadingChanges, RunChanges
from rackloop.analytics.jobs.config import JobSettings
from rackloop.analytics.jobs.lost_ends import LostEnds
from rackloop.analytics.jobs.sensors import Sensors
from rackloop.analytics.jobs.summarising import batches, stands, summarise
from rackloop.analytics.jobs.table_views import EXTENT, started_runs
from rackloop.analytics.jobs.watching import recipes_of_jobs, watched
from rackloop.analytics.signals import POWER
from rackloop.core.clock import HOUR, LATEST, Clock
from rackloop.core.counters import Counters
from rackloop.core.errors import BadInput, Damaged
from rackloop.core.job_queries import JobQuery
from rackloop.core.job_summary import Summary
from rackloop.core.jobs import Job, JobUpdate
from rackloop.storage.jobs.table import JobTable
from rackloop.storage.promql.budget import Budget
from rackloop.storage.promql.engine import Engine
from rackloop.storage.store import Store

log = logging.getLogger(__name__)

FEED = "job summaries"

_NEW_A_ROUND = 20_000
_OWED_A_ROUND = 1000
_RUNS_A_WRITE = 1024
_LATE_WORD_NS = HOUR  # how long after its end a run may have been taken to be running


class Summariser:
    """For one tenure of the lease. `pause` is called between short pieces of work."""

    def __init__(
        self,
        store: Store,
        engine: Engine,
        table: JobTable,
        settings: JobSettings,
        counters: Counters,
        clock: Clock,
        pause: Callable[[], object] = lambda: None,
    ) -> None:
        self._store, self._engine, self._table, self._settings = store, engine, table, settings
        self._counters, self._clock, self._pause = counters, clock, pause
        sensors, jobs = self._sensors(), settings.jobs
        # Under other terms, every stored summary is in doubt.
        terms = [recipes_of_jobs(sensors), sensors.names[POWER], jobs.price, jobs.intensity]
        digest = hashlib.blake2b(repr(terms).encode(), digest_size=16).hexdigest()
        self._feed = store.feed(FEED, digest, with_history=True)
        self._readings = ReadingChanges(store.catalogue, list(watched(sensors)))
        self._runs, self._lost_ends = RunChanges(table), LostEnds(table)
        # What happened to these while nobody was watching is not known.
        unsettled = started_runs(table, EXTENT, summarised=False, since_ns=self._since_ns())
        self._unheeded = [
            replace(run, end_ns=run.end_ns and run.end_ns + _LATE_WORD_NS) for run in unsettled
        ]
        self._problem = ""

    def work(self) -> bool:
        """One round. Returns whether more is waiting. After a failure, make a new summariser."""
        self._lost_ends.estimate(self._clock())
        for samples, _ in self._feed.news():
            self._readings.note(samples, self._clock())
            self._pause()
        found, overdue = self._take_debts()
        found += self._readings.take()
        since_ns, moved, self._unheeded = self._since_ns(), self._unheeded, []
        new = self._table.find(
            started=True,
            ended=True,
            summarised=False,
            since_ns=since_ns,
            descending=True,
            limit=_NEW_A_ROUND,
        )
        moved += self._runs.take()
        if self._table.select(JobQuery(summarised=True, since_ns=since_ns)).total:
            found += changes.of_runs([run for run in moved if (run.end_ns or LATEST) >= since_ns])
        self._store.catch_up()
        sensors, began_ns = self._sensors(), self._clock()
        # The neighbours first: if it breaks off, a run without a summary still leads to them.
        for runs in itertools.chain([overdue], changes.touched(self._table, found, began_ns)):
            stale = [run for run in runs if run.summary and run.summary.computed_ns != began_ns]
            self._summarise(sensors, stale, began_ns)
        stored = self._summarise(sensors, new, began_ns)
        self._feed.save()
        return stored == _NEW_A_ROUND or bool(self._feed.position.owed)

    def _take_debts(self) -> tuple[list[Change], list[Job]]:
        """The latest of the owed ranges, and the latest runs of one that has too many for a round.

        A deletion or a new price may bear on years of runs, for which new ones must not wait.
        """
        self._feed.owe([*self._feed.deletions(), *self._feed.position.owed])
        owed, room = list(self._feed.position.owed), _OWED_A_ROUND
        found: list[Change] = []
        while owed and room > 0:
            start_ns, end_ns = owed.pop()
            change = self._readings.around(start_ns, end_ns)
            query = JobQuery(
                started=True, summarised=True, since_ns=change.start_ns, until_ns=change.end_ns
            )
            if (total := self._table.select(query).total) > room:
                first_ns, runs = self._begun_last(query, room)
                # Cut so that its change ends just before these runs began.
                if (rest_ns := first_ns - 1 - (change.end_ns - end_ns)) > start_ns:
                    self._feed.owe([*owed, (start_ns, rest_ns)])
                    return found, runs
            found.append(change)
            room -= total
        self._feed.owe(owed)
        return found, []

    def _begun_last(self, query: JobQuery, count: int) -> tuple[int, list[Job]]:
        """A time, and all the runs that began from then on: that many, and any that tie."""
        runs = self._table.find(**asdict(query) | {"descending": True, "limit": count})
        first_ns = runs[-1].start_ns or 0
        ties = self._table.find(summarised=True, since_ns=first_ns, until_ns=first_ns)
        later = [run for run in runs if run.start_ns != first_ns]
        return first_ns, later + [run for run in ties if run.start_ns == first_ns]

    def _since_ns(self) -> int:
        """A run that ended before the first sample has nothing to tell."""
        return (self._store.span() or (LATEST,))[0]

    def _sensors(self) -> Sensors:
        budget = Budget(LATEST, abandoned=lambda: bool(self._pause()))
        return Sensors(self._store, self._engine, self._table, self._settings, budget)

    def _summarise(self, sensors: Sensors, runs: Sequence[Job], now_ns: int) -> int:
        news: list[Job] = []
        stored = 0
        for batch in batches(sensors, runs, now_ns):
            for run, fresh in zip(batch, self._summaries(sensors, batch, now_ns), strict=True):
                old, has_aged = run.summary, (run.start_ns or 0) < self._store.oldest_ns
                if not (old and (_alike(old, fresh) or stands(old, fresh, has_aged))):
                    extent = {name: getattr(run, name) for name in EXTENT}
                    # The table ignores an earlier one, and the clock may have been set back.
                    computed_ns = max(now_ns, old.computed_ns) if old else now_ns
                    news.append(Job(**extent, summary=replace(fresh, computed_ns=computed_ns)))
            self._counters.add("rackloop_job_summaries_total", len(batch))
            if len(news) >= _RUNS_A_WRITE:
                stored += self._write(news)
                news = []
        return stored + self._write(news)

    def _summaries(self, sensors: Sensors, batch: list[Job], now_ns: int) -> list[Summary]:
        """Empty ones where they cannot be worked out, so that the others can."""
        nothing = Summary(computed_ns=now_ns)
        try:
            reports = summarise(sensors, self._table, batch, now_ns)
        except (BadInput, Damaged) as error:
            self._counters.add("rackloop_job_summary_failures_total", len(batch))
            if str(error) != self._problem:
                log.error("job %s and others cannot be summarised: %s", batch[0].id, error)
            self._problem = str(error)
            return [nothing] * len(batch)
        return [report.job.summary or nothing for report in reports]

    def _write(self, runs: list[Job]) -> int:
        changed = 0
        for first in range(0, len(runs), _RUNS_A_WRITE):
            self._pause()
            changed += self._table.update(JobUpdate(runs[first : first + _RUNS_A_WRITE])).changed
        return changed


def _alike(old: Summary, fresh: Summary) -> bool:
    return replace(old, computed_ns=fresh.computed_ns) == fresh
