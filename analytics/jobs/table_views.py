"""Runs from the job table with only the fields that are needed, which is several times as fast."""

from collections.abc import Collection, Sequence
from typing import Any

from rackloop.core.job_queries import JobQuery
from rackloop.core.jobs import Job
from rackloop.storage.jobs.fields import jobs_of
from rackloop.storage.jobs.table import JobTable

EXTENT = ("id", "cluster", "start_ns", "end_ns", "nodes")
ALLOCATION = (*EXTENT, "raw_id", "cpus", "cpus_per_node", "gpus")

_MOST_HOSTS = 2000


def started_runs(table: JobTable, fields: Sequence[str], **filters: Any) -> list[Job]:
    runs = []
    for page, rows in table.select(JobQuery(started=True, **filters)).rows():
        columns = {name: column for name in fields if (column := page.column(name))}
        runs += jobs_of({name: each.values(page.rows, rows) for name, each in columns.items()})
    return runs


def among(hosts: Collection[str]) -> str | None:
    """A filter for runs on these hosts, or none where it would cost more than it saves."""
    return ",".join(hosts) if len(hosts) <= _MOST_HOSTS else None
