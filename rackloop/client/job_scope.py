"""PromQL narrowed to one job: each of its runs' own nodes, during that run's own time."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from rackloop.client.connection import Connection
from rackloop.client.jobs import list_jobs
from rackloop.client.prometheus import Answer, Series, host_matcher
from rackloop.core.clock import LATEST
from rackloop.core.errors import BadInput
from rackloop.core.hostlists import expand
from rackloop.core.job_queries import JobQuery
from rackloop.core.timetext import format_duration, format_time

_NOTHING = b'{"status":"success","data":{"resultType":"%b","result":[]}}'


class Run(NamedTuple):
    ids: set[str]  # aggregates bear its id, and the pusher's series its raw id
    hosts: set[str]
    start_ns: int
    end_ns: int  # LATEST while it runs


class JobScope:
    """`query` says which job, and `hosts` narrows it further.

    A selector can only be narrowed by matchers that all apply, so `with_aggregates` lets in every
    series without a host that belongs to no other job.
    """

    def __init__(
        self, query: JobQuery, hosts: Collection[str] | None = None, with_aggregates: bool = False
    ) -> None:
        self.query, self.with_aggregates = query, with_aggregates
        self._only = None if hosts is None else set(hosts)
        self._runs: list[Run] = []
        self.other_jobs = 0

    def load(self, connection: Connection) -> None:
        """Again before each query, since a job that is watched may end."""
        found, id = list_jobs(connection, self.query), self.query.id
        if not found.jobs:
            raise BadInput(self._why_none(connection))
        self.other_jobs = found.other_jobs
        self._runs = [
            Run(
                {job.id, job.raw_id or job.id},
                {
                    host
                    for host in expand(job.nodes or "")
                    if self._only is None or host in self._only
                },
                job.start_ns,
                job.end_ns or LATEST,
            )
            for job in found.jobs
            if job.start_ns is not None
        ]
        if not self._runs:
            raise BadInput(f"job {id} has not run; it is {found.jobs[-1].state}")
        if self._only is not None and not any(run.hosts for run in self._runs):
            raise BadInput(f"job {id} ran on none of those hosts")

    def _why_none(self, connection: Connection) -> str:
        id, cluster = self.query.id, self.query.cluster
        runs = list_jobs(connection, JobQuery(id=id, cluster=cluster, started=True)).jobs
        if not runs:
            return f"the agent knows no run of job {id}; `rackloop jobs` lists those that it does"
        start_ns = min(run.start_ns or LATEST for run in runs)
        end_ns = max(run.end_ns or LATEST for run in runs)
        end = "now" if end_ns == LATEST else format_time(end_ns)
        return f"job {id} did not run then; its runs lie from {format_time(start_ns)} to {end}"

    @property
    def start_ns(self) -> int:
        return min(run.start_ns for run in self._runs)

    @property
    def end_ns(self) -> int:
        return max(run.end_ns for run in self._runs)

    @property
    def hosts(self) -> list[str]:
        return sorted({host for run in self._runs for host in run.hosts})

    @property
    def id_matcher(self) -> str:
        return _among("job_id", {id for run in self._runs for id in run.ids}, False)

    def instant(self, connection: Connection, expression: str, time_ns: int) -> Answer:
        runs = next((runs for _, runs in self._stretches(range(time_ns, time_ns + 1))), [])
        return self._ask(connection, "query", runs, query=expression, time=format_time(time_ns))

    def samples(self, connection: Connection, window: str, end_ns: int) -> Answer:
        """Of a selector with a range, those that belong to a run."""
        answer = self._ask(connection, "query", self._runs, query=window, time=format_time(end_ns))
        owners: dict[tuple[str, str], list[Run]] = defaultdict(list)
        for run in self._runs:
            for key in [*(("host", host) for host in run.hosts), *(("id", id) for id in run.ids)]:
                owners[key].append(run)

        def own(series: Series) -> Series:
            host, id = series.labels.get("host", ""), series.labels.get("job_id")
            rows: set[int] = set()
            for run in owners["id", id] if id else owners["host", host]:
                if not host or host in run.hosts:
                    first = bisect_left(series.times, run.start_ns)
                    rows.update(range(first, bisect_right(series.times, run.end_ns)))
            kept = sorted(rows)
            times, values = series.times, series.values
            return Series(series.labels, [times[n] for n in kept], [values[n] for n in kept])

        answer.replace(list(map(own, answer.series)))
        return answer

    def over_range(
        self, connection: Connection, expression: str, start_ns: int, end_ns: int, step_ns: int
    ) -> Answer:
        """A query for each stretch of steps with the same runs, so that sums come out right."""
        steps = range(start_ns, end_ns + 1, step_ns)
        answers = [
            self._ask(
                connection,
                "query_range",
                runs,
                query=expression,
                start=format_time(own[0]),
                end=format_time(own[-1]),
                step=format_duration(step_ns),
            )
            for own, runs in list(self._stretches(steps)) or [(steps, [])]
        ]
        if len(answers) > 1:
            joined: dict[frozenset[tuple[str, str]], Series] = {}
            for labels, times, values in (each for answer in answers for each in answer.series):
                whole = joined.setdefault(frozenset(labels.items()), Series(labels, [], []))
                whole.times.extend(times)
                whole.values.extend(values)
            answers[0].replace(list(joined.values()))
            answers[0].warnings = list(dict.fromkeys(w for each in answers for w in each.warnings))
        return answers[0]

    def _stretches(self, steps: Sequence[int]) -> Iterator[tuple[Sequence[int], list[Run]]]:
        """A run has the step at its end too, unless another takes over just then."""
        starts = {run.start_ns for run in self._runs}
        spans = [
            (
                bisect_left(steps, run.start_ns),
                bisect_left(steps, run.end_ns + (run.end_ns not in starts)),
                run,
            )
            for run in self._runs
        ]
        for first, end in pairwise(sorted({place for span in spans for place in span[:2]})):
            if runs := [run for own, own_end, run in spans if own <= first < own_end]:
                yield steps[first:end], runs

    def _ask(self, connection: Connection, path: str, runs: list[Run], **form: str) -> Answer:
        if not runs:
            return Answer(_NOTHING % (b"vector" if path == "query" else b"matrix"))
        hosts = {host for run in runs for host in run.hosts}
        ids = {id for run in runs for id in run.ids}
        if hosts:
            terms = [_among("host", hosts, self.with_aggregates), _among("job_id", ids, True)]
        else:
            terms = ['host=""', _among("job_id", ids, False)]
        if hosts and self.with_aggregates:
            terms.append('__name__!=""')  # a selector needs one matcher that nothing empty passes
        form["extra_filters[]"] = f"{{{','.join(terms)}}}"
        return Answer(connection.post_form(f"/api/v1/{path}", form))


def _among(label: str, values: Collection[str], or_none: bool) -> str:
    matcher = label + host_matcher(sorted(values)).removeprefix("host")
    return f'{matcher[:-1]}|"' if or_none else matcher
