"""Adding a table's energy or power to the runs that are stored under its ids."""

from collections import defaultdict
from functools import cached_property

from msgspec.structs import replace

from rackloop.client.connection import Connection
from rackloop.client.jobs import find_jobs, list_jobs
from rackloop.collectors.slurm.listing import Listing
from rackloop.collectors.slurm.rows import energy_of
from rackloop.core.job_queries import JobQuery
from rackloop.core.jobs import Job

_MOST_FETCHED = 500_000  # runs, of about a kilobyte each; of a larger table, each id is asked for


class StoredRuns:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _runs_of(self, id: str) -> list[Job]:
        if self._total <= _MOST_FETCHED:
            return self._by_id.get(id, [])
        runs = find_jobs(self._connection, id=id, every_job=True, started=True, ended=True)
        return [run for run in runs if run.id == id]

    @cached_property
    def _total(self) -> int:
        return list_jobs(self._connection, JobQuery(started=True, ended=True, limit=0)).total

    @cached_property
    def _by_id(self) -> dict[str, list[Job]]:
        runs = defaultdict(list)
        for run in find_jobs(self._connection, started=True, ended=True):
            runs[run.id].append(run)
        return runs

    def with_figures(self, listing: Listing, cluster: str | None) -> list[Job]:
        """Rows that fit no run, or several, are added to the listing's faults."""
        updates = []
        for row in listing.jobs:
            watts = row.summary.mean_power_watts if row.summary else None
            if not (watts or row.scheduler_energy_joules):
                continue
            wanted = cluster or row.cluster
            runs = [run for run in self._runs_of(row.id) if wanted in ("", run.cluster)]
            if len(runs) == 1:
                run = runs[0]
                energy = row.scheduler_energy_joules or energy_of(watts, run.start_ns, run.end_ns)
                updates.append(replace(run, scheduler_energy_joules=energy, summary=None))
            elif runs:
                listing.faults.append(f"job {row.id[:80]}: {len(runs):,} runs have this id")
            else:
                listing.faults.append(f"job {row.id[:80]}: no ended run of it is stored")
        return updates
