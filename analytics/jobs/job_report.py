"""Everything about one job, worked out now."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from rackloop.analytics.jobs.sensors import Sensors
from rackloop.analytics.jobs.summarising import batches, stands, summarise
from rackloop.analytics.signals import POWER
from rackloop.core.clock import SECOND
from rackloop.core.job_queries import JobQuery
from rackloop.core.job_reports import JobReport, RunReport
from rackloop.core.jobs import Job
from rackloop.storage.jobs.table import JobTable

_DETAILED_RUNS = 8


def job_report(
    sensors: Sensors, table: JobTable, query: JobQuery, now_ns: int, oldest_ns: int
) -> JobReport | None:
    """Readings before `oldest_ns` may have expired."""
    selection = table.select(query)
    runs = [run for some in selection.jobs() for run in some]
    if not runs:
        return None
    placed = [run for run in runs if run.start_ns and run.nodes]
    reports = {run: RunReport(run) for run in runs}
    for batch in batches(sensors, placed, now_ns):
        fresh = summarise(sensors, table, batch, now_ns, len(placed) <= _DETAILED_RUNS)
        for run, report in zip(batch, fresh, strict=True):
            is_stored = stands(run.summary, report.job.summary, (run.start_ns or 0) < oldest_ns)
            reports[run] = _as_stored(run, report) if is_stored else report
    return _total(list(reports.values()), sensors, query.id or "", now_ns, selection.other_jobs)


def _as_stored(run: Job, fresh: RunReport) -> RunReport:
    """The fresh traces are all that is left to show."""
    assert run.summary
    source, joules = run.summary.energy_source or "", run.summary.energy_joules or 0
    names = filter(None, (run.summary.findings or "").split(","))
    found = {name: fresh.findings.get(name, "") for name in names}
    return replace(fresh, job=run, energy_sources={source: joules}, findings=found, nodes=[])


def _total(
    reports: list[RunReport], sensors: Sensors, id: str, now_ns: int, other_jobs: int
) -> JobReport:
    started = [report.job for report in reports if report.job.start_ns]
    measured = [run for run in started if _figure(run, "energy_joules") is not None]

    def seconds(run: Job) -> float:
        return max(0, (run.end_ns or now_ns) - (run.start_ns or 0)) / SECOND

    def total(name: str) -> float | None:
        """None unless every run that has energy has this too."""
        values = [value for run in measured if (value := _figure(run, name)) is not None]
        return math.fsum(values) if measured and len(values) == len(measured) else None

    def weighted(name: str, runs: Iterable[Job], by_nodes: bool) -> float:
        return math.fsum(
            (_figure(run, name) or 0) * seconds(run) * ((run.node_count or 1) if by_nodes else 1)
            for run in runs
        )

    node_seconds = math.fsum(seconds(run) * (run.node_count or 1) for run in started)
    busy_seconds = (
        _union_ns([(run.start_ns or 0, run.end_ns or now_ns) for run in measured]) / SECOND
    )
    in_turn = math.isclose(busy_seconds, math.fsum(map(seconds, measured)))
    peaks = [peak for run in measured if (peak := _figure(run, "peak_power_watts")) is not None]
    sources = {
        name for report in reports for each in report.energy_sources for name in each.split("+")
    }
    in_order = [name for name in sensors.names[POWER] if name in sources]
    return JobReport(
        id=id,
        cluster=reports[0].job.cluster,
        time_ns=now_ns,
        energy_joules=total("energy_joules"),
        energy_source="+".join([*in_order, *sorted(sources - {*in_order})]) or None,
        extrapolated_joules=total("extrapolated_joules"),
        mean_power_watts=(
            weighted("mean_power_watts", measured, False) / busy_seconds if busy_seconds else None
        ),
        peak_power_watts=max(peaks) if peaks and in_turn else None,
        coverage_ratio=(
            round(weighted("coverage_ratio", started, True) / node_seconds, 9)
            if node_seconds
            else None
        ),
        cost=total("cost"),
        currency=sensors.settings.jobs.currency,
        co2_grams=total("co2_grams"),
        other_jobs=other_jobs,
        runs=reports,
    )


def _figure(run: Job, name: str) -> float | None:
    return getattr(run.summary, name, None)


def _union_ns(spans: list[tuple[int, int]]) -> int:
    length_ns = reached_ns = 0
    for start_ns, end_ns in sorted(spans):
        length_ns += max(0, end_ns - max(start_ns, reached_ns))
        reached_ns = max(reached_ns, end_ns)
    return length_ns
