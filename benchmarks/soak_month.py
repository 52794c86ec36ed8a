"""An agent's store, operators, jobs, notifier and armed loops through a month, in one process.

In the first third they are restarted and reloaded each day. The rest is one unbroken run.
"""

import gc
import logging
import sys
import time
from collections import Counter

import numpy as np
import psutil

from benchmarks.soak_gauges import Gauges
from benchmarks.soak_traffic import STEADY, Traffic
from rackloop.analytics.evaluation import aligned_steps
from rackloop.analytics.storing import MARK
from rackloop.core.clock import DAY, HOUR, MINUTE
from rackloop.core.config import Duration
from rackloop.core.grid import Steps
from rackloop.server.tuning import tune_process
from rackloop.storage.config import StoreConfig
from tests.soak.room import Room
from tests.soak.site import Site

START_NS = 20_000 * DAY
PERIOD_NS = 30 * MINUTE
RAW_DAYS, LATE_DAYS = 3, 2
# Series, hourly rollups and jobs' aggregates are kept for good.
GROWING = {"series", "store files, MB"}
QUERIES = [
    ("sum(rate(soak_steady[1h]))", 30 * DAY),
    ("count(soak_churning)", DAY),
    ('max by (job_id) (job:power_watts{stat="sum"})', DAY),
    ('quantile_over_time(0.9, soak_steady{sensor=~"HOUR.*"}[1h])', 2 * DAY),
]


class Complaints(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.seen = Counter()

    def emit(self, record):
        self.seen[record.getMessage()] += 1


class Month:
    def __init__(self, folder):
        self.folder, self.room = folder, Room(START_NS)
        kept = {"retention": Duration(RAW_DAYS * DAY), "retention_5m": Duration(5 * DAY)}
        self.site = Site(self.room, StoreConfig(data=folder, **kept), "30m")
        self.traffic, self.gauges = Traffic(self, steady=100, churning=50), Gauges()
        self.totals = []  # of each day that can no longer change: the count and the sum
        self.compared = self.failed_periods = self.periods_over_budget = 0

    def write(self, batch):
        return self.site.agent.write(batch)

    def readings(self, *question):
        return self.site.agent.readings(*question)

    def live_a_day(self, day, is_disturbed):
        site, room = self.site, self.room
        for hour in range(24):
            room.is_overheating = hour == 12
            for _ in range(HOUR // PERIOD_NS):
                self._period()
            site.summariser.work()
            site.runner.report()
            expression, span_ns = QUERIES[hour % len(QUERIES)]
            expression = expression.replace("HOUR", str(hour))
            site.agent.grid(expression, aligned_steps(HOUR, room.now_ns - span_ns, room.now_ns))
            if is_disturbed and hour == day % 24:
                site.__exit__()
                site.__enter__()
            elif is_disturbed and hour == 23 - day % 24:
                site.reload()
            if hour % 6 == 5:
                self._measure(day + (hour + 1) / 24)
        self._close_the_books(day)

    def _period(self):
        site, now_ns = self.site, self.room.now_ns
        self.traffic.tick(np.arange(now_ns + MINUTE, now_ns + PERIOD_NS + 1, MINUTE), replaced=10)
        self.traffic.late(now_ns, LATE_DAYS * DAY - HOUR, MINUTE)
        assert not site.period().refused
        self.failed_periods += any(guard.error or guard.faults for guard in site.guards)
        self.periods_over_budget += sum(self.room.caps.values.values()) > 2600

    def _measure(self, day):
        gc.collect()
        self.gauges.note_process(day, "process", psutil.Process())
        self.gauges.note(day, "Python's objects, thousands", sys.getallocatedblocks() / 1000)
        self.gauges.note_store(day, self.folder)
        figures = self.site.store.gauges()
        days = self.site.store.days(0, self.room.now_ns)
        self.gauges.note(day, "parts of raw days", sum(len(each.raw) for each in days))
        for name in ("series", "journals"):
            self.gauges.note(day, name, figures[f"rackloop_store_{name}"])

    def _close_the_books(self, day):
        """Compare all raw samples, and keep only the totals of the oldest day."""
        end_ns = START_NS + (day + 1 - LATE_DAYS) * DAY
        self.compared += self.traffic.compare(end_ns - DAY + 1)
        _, times, values = self.traffic.expected(STEADY)
        if end_ns > START_NS:
            own = values[(end_ns - DAY < times) & (times <= end_ns)]
            self.totals.append((len(own), own.sum()))
        self.traffic.forget(end_ns)

    def reconcile(self):
        """Prints what was counted. Returns what is amiss."""
        agent, room, days = self.site.agent, self.room, len(self.totals) + LATE_DAYS
        steps = Steps(START_NS + DAY, DAY, len(self.totals))
        found = [
            agent.grid(f"sum({what}_over_time({STEADY}[1d]))", steps).values[0]
            for what in ("count", "sum")
        ]
        selector = f'{MARK}{{operator=~"{"|".join(agent.held)}"}}[{days + 1}d]'
        marks = agent.grid(f"count_over_time({selector})", Steps.at(room.now_ns))
        periods = days * DAY // PERIOD_NS
        jobs = agent.table.find(ended=True)
        joules = sum(job.summary.energy_joules or 0 for job in jobs if job.summary)
        raw_days = [day for day in self.site.store.days(0, room.now_ns - 1) if day.raw]
        counts = {
            "days whose count and sum are right": (
                int((np.transpose(found) == self.totals).all(axis=1).sum()),
                len(self.totals),
            ),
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


def run(folder, days):
    """Returns what is amiss."""
    tune_process()
    month, complaints, began_s = Month(folder), Complaints(), time.process_time()
    logging.getLogger().addHandler(complaints)
    with month.site as site:
        site.arm()
        for day in range(days):
            month.live_a_day(day, is_disturbed=day < days // 3)
        site.store.tidy()
        edges = [round(days * share) for share in (0.4, 0.6, 0.8, 1)]
        amiss = month.gauges.report(edges, "days", GROWING) + month.reconcile()
    logging.getLogger().removeHandler(complaints)
    print(f"{days} days took {time.process_time() - began_s:.0f} CPU-seconds.\n")
    return amiss + list(complaints.seen)
