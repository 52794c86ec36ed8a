"""An agent's store, operators, jobs, notifier and armed loops through a month, in one process.

In the first third they are restarted and reloaded each day. The rest is one unbroken run.
"""

import gc
import logging
import math
import random
import sys
import time
from collections import Counter

import numpy as np
import psutil

from benchmarks.soak_gauges import MB, Gauges, heap_megabytes
from benchmarks.soak_traffic import FIRST_JOB, JOB_SENSORS, OF_JOBS, STEADY, Traffic
from rackloop.analytics.evaluation import aligned_steps
from rackloop.analytics.storing import MARK
from rackloop.core.clock import DAY, HOUR, MINUTE
from rackloop.core.config import Duration
from rackloop.core.grid import Steps
from rackloop.core.labels import Matcher
from rackloop.core.series import NAME
from rackloop.storage.config import StoreConfig
from rackloop.storage.job_volumes import VOLUME
from tests.soak.room import Room
from tests.soak.site import Site

START_NS = 20_000 * DAY
PERIOD_NS = 30 * MINUTE
RAW_DAYS, LATE_DAYS = 3, 2
JOBS_A_PERIOD = 6  # with series of their own; they fill a volume in four and a half days
KEYSPACE = "soak"
# Series, hourly rollups and jobs' aggregates are kept for good.
GROWING = {"series", "series of jobs", "store files, MB", "blobs in Cassandra, MB"}
BUSIEST = "volumes in memory, after a query"  # which depends on the jobs that chance picks
QUERIES = [
    ("sum(rate(soak_steady[1h]))", 30 * DAY),
    ("count(soak_churning)", DAY),
    ('max by (job_id) (job:power_watts{stat="sum"})', DAY),
    (f"count(count_over_time({OF_JOBS}[1h]))", 6 * HOUR),
    ('quantile_over_time(0.9, soak_steady{sensor=~"HOUR.*"}[1h])', 2 * DAY),
]


class Complaints(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.seen = Counter()

    def emit(self, record):
        self.seen[record.getMessage()] += 1


class Month:
    def __init__(self, folder, cluster):
        self.folder, self.cluster, self.room = folder, cluster, Room(START_NS)
        kept = {"retention": Duration(RAW_DAYS * DAY), "retention_5m": Duration(5 * DAY)}
        url = cluster and cluster.url(KEYSPACE)
        self.site = Site(self.room, StoreConfig(data=folder, url=url, **kept), "30m")
        self.traffic, self.gauges = Traffic(self, steady=100, churning=50), Gauges()
        # Of each day that can no longer change: the count and the sum.
        self.totals = {STEADY: [], OF_JOBS: []}
        self.old_jobs = []  # one of each such day: its id, the day's end, and those totals
        self.answers = Counter()  # about old jobs, by whether they were right
        self._random = random.Random(3)
        self.compared = self.failed_periods = self.periods_over_budget = 0

    def write(self, batch):
        return self.site.agent.write(batch)

    def readings(self, *question):
        return self.site.agent.readings(*question)

    def live_a_day(self, day, is_disturbed):
        site, room, hourly = self.site, self.room, []
        for hour in range(24):
            room.is_overheating = hour == 12
            for _ in range(HOUR // PERIOD_NS):
                self._period()
            hourly.append((heap_megabytes(), self._volumes_in_memory()))
            site.summariser.work()
            site.runner.report()
            expression, span_ns = QUERIES[hour % len(QUERIES)]
            expression = expression.replace("HOUR", str(hour))
            site.agent.grid(expression, aligned_steps(HOUR, room.now_ns - span_ns, room.now_ns))
            if hour % 3 == 0 and self.old_jobs:
                self._ask_about_an_old_job(day + hour / 24)
            if is_disturbed and hour == day % 24:
                site.__exit__()
                site.__enter__()
            elif is_disturbed and hour == 23 - day % 24:
                site.reload()
            if hour % 6 == 5:
                self._measure(day + (hour + 1) / 24)
        heap, volumes = np.min(hourly, axis=0)
        self.gauges.note(day + 1, "a day's lowest: malloc's heap in use, MB", heap)
        self.gauges.note(day + 1, "a day's lowest: volumes in memory", volumes)
        self._measure_the_backend(day + 1)
        self._close_the_books(day)

    def _period(self):
        site, now_ns = self.site, self.room.now_ns
        self.traffic.tick(np.arange(now_ns + MINUTE, now_ns + PERIOD_NS + 1, MINUTE), replaced=10)
        self.traffic.late(now_ns, LATE_DAYS * DAY - HOUR, MINUTE)
        self.traffic.start_jobs(now_ns + np.array([1, 2]) * PERIOD_NS // 2, JOBS_A_PERIOD)
        if now_ns % (4 * HOUR) == 0:
            recent = LATE_DAYS * DAY // PERIOD_NS * JOBS_A_PERIOD
            among = None if now_ns % (3 * DAY) == 0 else recent
            self.traffic.late_for_a_job(now_ns, LATE_DAYS * DAY - HOUR, PERIOD_NS // 2, among)
        assert not site.period().refused
        self.failed_periods += any(guard.error or guard.faults for guard in site.guards)
        self.periods_over_budget += sum(self.room.caps.values.values()) > 2600

    def _measure(self, day):
        gc.collect()
        self.gauges.note_process(day, "process", psutil.Process())
        self.gauges.note(day, "Python's objects, thousands", sys.getallocatedblocks() / 1000)
        figures = self.site.store.gauges()
        days = self.site.store.days(0, self.room.now_ns)
        self.gauges.note(day, "parts of raw days", sum(len(each.raw) for each in days))
        for name in ("series", "journals"):
            self.gauges.note(day, name, figures[f"rackloop_store_{name}"])
        self.gauges.note(day, "series of jobs", figures["rackloop_store_job_series"])

    def _volumes_in_memory(self):
        catalogue = self.site.store.catalogue
        return math.ceil((catalogue.size_in_memory - catalogue.extent.ordinary) / VOLUME)

    def _ask_about_an_old_job(self, day):
        job, end_ns, totals = self._random.choice(self.old_jobs)
        found = self._daily_totals(f'{OF_JOBS}{{job_id="{job}"}}', Steps.at(end_ns))
        self.answers[found == [totals]] += 1
        self.gauges.note(day, BUSIEST, self._volumes_in_memory())

    def _measure_the_backend(self, day):
        if not self.cluster:
            self.gauges.note_store(day, self.folder)
            return
        for table in ("journals", "blobs"):
            rows = self.cluster.cql(f"SELECT bytes FROM {KEYSPACE}.{table}")
            megabytes = sum(len(blob or b"") for (blob,) in rows) / MB
            self.gauges.note(day, f"{table} in Cassandra, MB", megabytes)

    def _close_the_books(self, day):
        """Compare all raw samples, and keep only the totals of the oldest day."""
        end_ns = START_NS + (day + 1 - LATE_DAYS) * DAY
        self.compared += self.traffic.compare(end_ns - DAY + 1)
        if end_ns > START_NS:
            self._keep_totals(end_ns)
        self.traffic.forget(end_ns)

    def _keep_totals(self, end_ns):
        for metric, totals in self.totals.items():
            sensors, times, values = self.traffic.expected(metric)
            of_day = (end_ns - DAY < times) & (times <= end_ns)
            totals.append([of_day.sum(), values[of_day].sum()])
            if metric == OF_JOBS:
                jobs = FIRST_JOB + sensors // JOB_SENSORS
                job = self._random.choice(jobs[of_day])
                own = values[of_day & (jobs == job)]
                self.old_jobs.append((job, end_ns, [len(own), own.sum()]))

    def _daily_totals(self, selector, steps):
        grids = (
            self.site.agent.grid(f"sum({what}_over_time({selector}[1d]))", steps)
            for what in ("count", "sum")
        )
        return np.concatenate([grid.values for grid in grids]).T.tolist()

    def _right_days(self, metric):
        totals = self.totals[metric]
        found = self._daily_totals(metric, Steps(START_NS + DAY, DAY, len(totals)))
        return sum(one == other for one, other in zip(found, totals, strict=True)), len(totals)

    def reconcile(self):
        """Prints what was counted. Returns what is amiss."""
        agent, room, days = self.site.agent, self.room, len(self.old_jobs) + LATE_DAYS
        job_series = self.site.store.catalogue.select([Matcher(NAME, "=", OF_JOBS)])
        selector = f'{MARK}{{operator=~"{"|".join(agent.held)}"}}[{days + 1}d]'
        marks = agent.grid(f"count_over_time({selector})", Steps.at(room.now_ns))
        periods = days * DAY // PERIOD_NS
        jobs = agent.table.find(ended=True)
        joules = sum(job.summary.energy_joules or 0 for job in jobs if job.summary)
        raw_days = [day for day in self.site.store.days(0, room.now_ns - 1) if day.raw]
        counts = {
            "days whose count and sum are right": self._right_days(STEADY),
            "the same for the series of jobs": self._right_days(OF_JOBS),
            "series of jobs": (len(job_series), self.traffic.job_series),
            "right answers about old jobs": (self.answers[True], self.answers.total()),
            "operators' steps": (int(marks.values.sum()), len(agent.held) * periods),
            "loops' periods without a fault": (periods - self.failed_periods, periods),
            "periods within the power budget": (periods - self.periods_over_budget, periods),
            "jobs summarised": (sum(bool(job.summary) for job in jobs), room.jobs_ended),
            "their energy, per mille": (round(1000 * joules / room.ended_joules), 1000),
            "notices": (self.site.notices.total(), 2 * days),
            "days of raw samples": (len(raw_days), RAW_DAYS),
        }
        print(f"{self.traffic.written:,} samples written, {self.compared:,} compared: exact")
        for name, (count, expected) in counts.items():
            print(f"{name}: {count:,} of {expected:,}")
        totals = self.site.counters.totals().items()
        print(", ".join(f"{key.decode()} {total:,.0f}" for key, total in totals))
        return [name for name, (count, expected) in counts.items() if count != expected]


def run(folder, days, cluster=None):
    """Returns what is amiss."""
    month, complaints, began_s = Month(folder, cluster), Complaints(), time.process_time()
    logging.getLogger().addHandler(complaints)
    with month.site as site:
        site.arm()
        for day in range(days):
            month.live_a_day(day, is_disturbed=day < days // 3)
        site.store.tidy()
        edges = [round(days * share) for share in (0.4, 0.6, 0.8, 1)]
        amiss = month.gauges.report(edges, "days", {*GROWING, BUSIEST}) + month.reconcile()
    logging.getLogger().removeHandler(complaints)
    print(f"{days} days took {time.process_time() - began_s:.0f} CPU-seconds.\n")
    return amiss + list(complaints.seen)
