"""From what runs used on each node to their summaries and findings."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from rackloop.analytics.jobs.figures import Figures
from rackloop.analytics.jobs.findings import findings
from rackloop.analytics.jobs.sensors import Sensors
from rackloop.analytics.jobs.totals import LONG_NS, Totals, trace_step_ns
from rackloop.analytics.signals import POWER
from rackloop.core.clock import DAY, HOUR, LATEST
from rackloop.core.job_reports import RunReport
from rackloop.core.job_summary import Summary
from rackloop.core.jobs import Job
from rackloop.storage.jobs.table import JobTable

_MOST_RUNS = 4096
_MOST_TRACE = 1 << 22
_THIN_DAY = 1 << 20  # samples, which cost less to read in vain than a batch for each hour does


def batches(sensors: Sensors, runs: Sequence[Job], now_ns: int) -> Iterator[list[Job]]:
    """Runs of like length and time together, so that little is read in vain. The latest first."""
    if not runs:
        return
    dense = {day.number for day in sensors.store.days(0, LATEST) if day.samples > _THIN_DAY}
    groups: dict[tuple[int, int], list[Job]] = defaultdict(list)
    for run in runs:
        start_ns, end_ns = run.start_ns or 0, run.end_ns or now_ns
        length_ns = next(
            (each for each in (HOUR, 3 * HOUR, LONG_NS) if end_ns - start_ns <= each), 4 * LONG_NS
        )
        if length_ns <= LONG_NS and end_ns // DAY not in dense:
            length_ns = DAY
        groups[end_ns // length_ns * length_ns, length_ns].append(run)
    for _, group in sorted(groups.items(), key=lambda pair: pair[0], reverse=True):
        batch, cells = list[Job](), 0
        for run in sorted(group, key=lambda run: run.nodes or ""):
            duration_ns = max(0, (run.end_ns or now_ns) - (run.start_ns or 0))
            batch.append(run)
            cells += duration_ns // trace_step_ns(duration_ns)
            if len(batch) == _MOST_RUNS or cells > _MOST_TRACE:
                yield batch
                batch, cells = [], 0
        if batch:
            yield batch


def summarise(
    sensors: Sensors, table: JobTable, batch: Sequence[Job], now_ns: int, detailed: bool = False
) -> list[RunReport]:
    """If `detailed`, with each node's figures and with traces."""
    figures = Figures(Totals(sensors, table, batch, now_ns, detailed))
    reports = []
    for number, run in enumerate(batch):
        joules = zip(sensors.names[POWER], figures.sources[number], strict=True)
        sources = {name: own for name, own in joules if own is not None}
        found = findings(run, figures.evidence[number])
        summary = Summary(
            computed_ns=now_ns,
            energy_source="+".join(sources) or None,
            findings=",".join(found) or None,
            resolution_s=figures.resolutions_s[number] or None,
            **{name: values[number] for name, values in figures.of_runs.items()},
        )
        details = (figures.nodes(number), figures.traces(number)) if detailed else ([], {})
        reports.append(RunReport(replace(run, summary=summary), sources, found, *details))
    return reports


def stands(stored: Summary | None, fresh: Summary | None, has_aged: bool) -> bool:
    """Whether a stored summary is better than a fresh one, since it saw readings that are gone."""
    if not (stored and fresh) or stored.energy_joules is None:
        return False
    if fresh.energy_joules is None:
        return has_aged or fresh.coverage_ratio is None  # the latter if it could not be worked out
    coarser = (fresh.resolution_s or 0) > (stored.resolution_s or 0)
    thinner = has_aged and (fresh.coverage_ratio or 0) < (stored.coverage_ratio or 0)
    same_company = math.isclose(fresh.share_ratio or 1, stored.share_ratio or 1, rel_tol=1e-6)
    return (coarser or thinner) and same_company
