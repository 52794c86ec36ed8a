"""Runs and their totals, as tables and as CSV."""

import sys
from collections.abc import Container, Iterable, Sequence
from itertools import islice, starmap
from operator import attrgetter
from types import NoneType
from typing import Any

from msgspec.structs import astuple

from rackloop.cli.terminal import GAP, cut, print_lines, printable, room, table_lines, widest
from rackloop.cli.units import humanised, known_unit, with_symbols
from rackloop.collectors.tables.formulas import guard
from rackloop.core.clock import HOUR, MINUTE, SECOND
from rackloop.core.job_queries import Group, without_unit
from rackloop.core.job_summary import Summary
from rackloop.core.jobs import Job
from rackloop.core.timetext import format_clock_time, format_duration, format_time

_NONE = "-"
_WIDEST_LIST = 24  # of hosts or tasks, on a terminal
_NARROWEST_NAME = 12
_ROWS_AT_ONCE = 500
_FULL_COVERAGE = 0.995  # shown as 100%
_JOULES_A_WATT_HOUR = 3600
_OWN_FIELDS = [name for name in Job.__struct_fields__ if name != "summary"]
_HOURS = {"node_hours": "node_count", "core_hours": "cpus", "gpu_hours": "gpus"}
_SHOWN_ANYWAY = ("time", "start_ns", "elapsed_s", "energy_joules")


def print_runs(jobs: Sequence[Job], sort: str, now_ns: int, utc: bool) -> None:
    """Columns in which nothing is known are left out."""

    def texts(name: str) -> list[str]:
        return [_field(job, name) or _NONE for job in jobs]

    def figures(name: str) -> list[str]:
        return _cells(name, [_figure(job, name, now_ns) for job in jobs], utc)

    ids, nodes = texts("id"), texts("nodes")
    if room():
        nodes = [cut(each, _WIDEST_LIST) for each in nodes]
    columns = {
        "job": ids,
        "cluster": texts("cluster") if len({job.cluster for job in jobs}) > 1 else [],
        **{name: texts(name) for name in ("user", "account", "partition", "state")},
        "start": figures("start_ns"),
        "elapsed": [
            f"~{cell}" if job.end_estimated else cell
            for job, cell in zip(jobs, figures("elapsed_s"), strict=True)
        ],
        "nodes": nodes,
        "energy": figures("energy_joules"),
        "coverage": figures("coverage_ratio") if any(map(_is_partly_measured, jobs)) else [],
        "source": texts("energy_source"),
    }
    names = [*Summary.__struct_fields__, *_OWN_FIELDS, *_SHOWN_ANYWAY, "wait_s", *_HOURS]
    name = sort if sort in names else {without_unit(each): each for each in names}.get(sort)
    if name and name not in _SHOWN_ANYWAY:
        columns[sort := without_unit(name)] = figures(name)
    columns |= {"findings": texts("findings"), "name": texts("name")}
    columns = {title: cells for title, cells in columns.items() if set(cells) - {_NONE}}
    if (width := room()) and "name" in columns:
        used = sum(widest([title, *cells]) + len(GAP) for title, cells in [*columns.items()][:-1])
        columns["name"] = [cut(each, max(width - used, _NARROWEST_NAME)) for each in texts("name")]
    _print(columns, right={"elapsed", "energy", "coverage", sort})


def _is_partly_measured(job: Job) -> bool:
    """Its energy is then less than it used."""
    return bool(job.summary and 0 < (job.summary.coverage_ratio or 0) < _FULL_COVERAGE)


def print_groups(groups: Sequence[Group], by: str) -> None:
    names = ["runs", "waiting", *_HOURS, "energy_joules", "measured_ratio"]
    figures = {
        without_unit(name): _cells(name, [getattr(group, name) for group in groups])
        for name in names
    }
    columns = {
        by: [group.key or _NONE for group in groups],
        **figures,
        "source": [", ".join(group.energy_sources) or _NONE for group in groups],
    }
    kept = {title: cells for title, cells in columns.items() if title == by or set(cells) - {_NONE}}
    _print(kept, right=set(figures))


def _print(columns: dict[str, list[str]], right: set[str]) -> None:
    places = {place for place, title in enumerate(columns) if title in right}
    print_lines(table_lines(list(columns), list(columns.values()), places))


def _field(job: Job, name: str) -> str | None:
    return getattr(job if name in _OWN_FIELDS else job.summary, name, None)


def _figure(job: Job, name: str, now_ns: int) -> float | None:
    if name == "wait_s":
        return job.submit_ns and ((job.start_ns or job.end_ns or now_ns) - job.submit_ns) / SECOND
    if name != "elapsed_s" and name not in _HOURS:
        return getattr(job if name in _OWN_FIELDS else job.summary, name, None)
    if job.start_ns is None:
        return None
    elapsed_ns = max(0, (job.end_ns or now_ns) - job.start_ns)
    if name == "elapsed_s":
        return elapsed_ns / SECOND
    count: int | None = getattr(job, _HOURS[name])
    return count and count * elapsed_ns / HOUR


def _cells(name: str, values: Sequence[float | None], utc: bool = False) -> list[str]:
    """In the unit that the name ends in."""
    ending = name.rpartition("_")[2]
    known = [value for value in values if value is not None]
    if ending == "ns":
        cells = [format_clock_time(int(value) // SECOND * SECOND, utc) for value in known]
    elif ending in ("s", "seconds"):
        cells = list(map(_duration, known))
    elif ending == "ratio":
        cells = [f"{value:.0%}" for value in known]
    elif ending == "hours":
        cells = [f"{value:,.1f}" for value in known]
    elif ending == "joules":
        watt_hours = [str(value / _JOULES_A_WATT_HOUR) for value in known]
        cells = with_symbols(*humanised(watt_hours, known_unit("Wh")))
    elif unit := known_unit(ending):
        cells = with_symbols(*humanised(list(map(str, known)), unit))
    else:
        cells = [f"{value:,}" if isinstance(value, int) else f"{value:,.2f}" for value in known]
    remaining = iter(cells)
    return [_NONE if value is None else next(remaining) for value in values]


def _duration(seconds: float) -> str:
    duration_ns = max(0, round(seconds)) * SECOND
    return format_duration(duration_ns - duration_ns % MINUTE * (duration_ns >= HOUR))


def print_runs_csv(jobs: Sequence[Job]) -> None:
    names = [*_OWN_FIELDS, *Summary.__struct_fields__]
    own, no_summary = attrgetter(*_OWN_FIELDS), (None,) * len(Summary.__struct_fields__)
    rows = (own(job) + (astuple(job.summary) if job.summary else no_summary) for job in jobs)
    times = {place for place, name in enumerate(names) if name.endswith("_ns")}
    print_csv([name.removesuffix("_ns") for name in names], rows, times)


def print_csv(
    titles: Sequence[str], rows: Iterable[Iterable[object]], times: Container[int] = ()
) -> None:
    """A column at a time, which is twice as fast as the csv module. `times` are their places."""
    on_terminal, rows = sys.stdout.isatty(), iter(rows)

    def quoted(text: str) -> str:
        """Every text is: a spreadsheet may split at a semicolon, and find a formula behind."""
        return '"' + guard(printable(text) if on_terminal else text).replace('"', '""') + '"'

    def cells(place: int, column: Sequence[Any]) -> Iterable[str]:
        if place in times:
            return [f'"{format_time(each)}"' if each else '""' for each in column]
        kinds = set(map(type, column))
        if kinds <= {int, float, bool, NoneType}:
            return ['""' if each is None else repr(each) for each in column]
        if list in kinds:
            column = list(map(",".join, column))
        return map({each: quoted(each or "") for each in set(column)}.__getitem__, column)

    print(",".join(titles))
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        columns = starmap(cells, enumerate(zip(*some, strict=True)))
        print("\n".join(map(",".join, zip(*columns, strict=True))))
