"""What `rackloop query` asks of an agent: over which times, and with what said beside it."""

import functools
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from rackloop.cli.expression import Expression, Selector
from rackloop.cli.options import time_range
from rackloop.cli.result_units import result_units
from rackloop.cli.terminal import counted, some_of
from rackloop.cli.units import Unit, convert, convertible, known_unit, symbol_of
from rackloop.client.connection import AgentError, Connection
from rackloop.client.job_scope import JobScope
from rackloop.client.prometheus import Answer, Series, host_matcher, query_instant, query_range
from rackloop.client.sensors import label_values
from rackloop.client.steps import default_step
from rackloop.core.clock import DAY, MILLISECOND
from rackloop.core.errors import BadInput
from rackloop.core.job_queries import JobQuery
from rackloop.core.series import NAME, format_series
from rackloop.core.timetext import (
    format_clock_time,
    format_duration,
    format_time,
    parse_time,
)

MOST_STEPS = 150
# From 5m on they are multiples of 5m, and from 1h on of 1h, which is what rollups serve.


class Span(NamedTuple):
    """Both ends count."""

    start_ns: int | None  # None for one moment
    end_ns: int | None  # None for the agent's present
    step_ns: int = 0  # 0 for one moment, or raw samples


class Result(NamedTuple):
    answer: Answer
    span: Span
    units: list[Unit | None]  # of each series
    notes: list[str]
    raw: bool  # stored samples, to be shown with every digit
    converted: bool  # to the unit that the user asked for
    sorted: bool  # by the expression


class Question(NamedTuple):
    expression: str
    since: str | None = None
    until: str | None = None
    step_ns: int | None = None
    raw: bool = False
    hosts: list[str] | None = None
    unit: Unit | None = None
    utc: bool = False
    most_steps: int = MOST_STEPS
    job: JobScope | None = None

    def about_job(
        self, connection: Connection, id: str, cluster: str | None, now_ns: int
    ) -> "Question":
        """Over the job's whole time, unless it asks for a part or for one moment."""
        since_ns, until_ns = time_range(self.since, self.until, now_ns, self.utc)
        job = JobScope(
            JobQuery(id=id, cluster=cluster, since_ns=since_ns, until_ns=until_ns), self.hosts
        )
        job.load(connection)
        job.with_aggregates = _selects_aggregates(connection, Expression(self.expression), job)
        is_moment = self.since is None and self.until and not (self.step_ns or self.raw)
        if is_moment or (since_ns or 0) > job.start_ns:
            return self._replace(job=job)
        return self._replace(job=job, since=format_time(job.start_ns))

    def span(self, now_ns: int) -> Span:
        until = self.until if self.since is None else self.until or "now"
        start_ns, end_ns = time_range(self.since, until, now_ns, self.utc)
        if self.job and start_ns is not None and end_ns is not None:
            end_ns = max(start_ns, min(end_ns, self.job.end_ns))
        if self.since is None or start_ns is None or end_ns is None or self.raw:
            return Span(start_ns, end_ns)
        step_ns = self.step_ns or default_step(end_ns - start_ns, self.most_steps)
        if self.step_ns and start_ns == parse_time(self.since, now_ns - 1, self.utc):
            return Span(start_ns, end_ns, step_ns)  # the user has chosen the steps' times
        last_ns = end_ns - end_ns % min(step_ns, DAY)
        if last_ns < start_ns:
            return Span(end_ns, end_ns, step_ns)
        return Span(start_ns + (last_ns - start_ns) % step_ns, last_ns, step_ns)

    def ask(self, connection: Connection, span: Span) -> Result:
        if self.job:
            self.job.load(connection)
        answer = self._answer(connection, span)
        expression = Expression(self.expression)
        raw = self.raw or expression.gives_samples
        if raw:
            from rackloop.cli.exact import restore_integers

            restore_integers(connection, answer)
        units = result_units(connection, expression, answer.labels)
        if self.unit and answer.labels:
            pairs = zip(answer.series, units, strict=True)
            answer.replace([_converted(*pair, self.unit, expression) for pair in pairs])
            units = [self.unit] * len(units)
        notes = [*answer.warnings, *self._about_hosts(connection, expression, answer)]
        if self.job and self.job.other_jobs:
            notes.append(
                f"This is the latest of {self.job.other_jobs + 1} jobs with that id. "
                "`rackloop jobs --id` lists them, and --until or --cluster picks another."
            )
        return Result(answer, span, units, notes, raw, bool(self.unit), expression.sorts)

    def why_empty(self, connection: Connection, span: Span, now_ns: int) -> str:
        from rackloop.cli.why_empty import why_empty

        start_ns, end_ns = span.start_ns, now_ns if span.end_ns is None else span.end_ns
        hosts, about = self.hosts, ""
        if job := self.job:
            selectors = Expression(self.expression).selectors()
            of_any_job = (_has(connection, each, 'host=""', 'job_id!=""') for each in selectors)
            hosts = None if job.with_aggregates or any(of_any_job) else job.hosts
            start, end = (
                format_clock_time(min(t, now_ns), self.utc) for t in (job.start_ns, job.end_ns)
            )
            about = f"The job's runs lie from {start} to {end}. "
        reason = why_empty(connection, self.expression, start_ns, end_ns, span.step_ns, hosts)
        return f"No result. {about}{reason}"

    def _answer(self, connection: Connection, span: Span) -> Answer:
        start_ns, end_ns, step_ns = span
        job = self.job
        if start_ns is None or end_ns is None:
            if job and end_ns is not None:
                return job.instant(connection, self.expression, end_ns)
            return query_instant(connection, self.expression, end_ns, self.hosts)
        if not self.raw:
            if job:
                return job.over_range(connection, self.expression, start_ns, end_ns, step_ns)
            return query_range(connection, self.expression, start_ns, end_ns, step_ns, self.hosts)
        # A window leaves out its start, and is whole milliseconds. The newline ends a comment.
        length_ns = ((end_ns - start_ns) // MILLISECOND + 1) * MILLISECOND
        window = f"{self.expression}\n[{format_duration(length_ns)}]"
        try:
            if job:
                answer = job.samples(connection, window, end_ns)
            else:
                answer = query_instant(connection, window, end_ns, self.hosts)
        except AgentError as error:
            if not str(error).startswith("parse error"):
                raise
            raise BadInput(
                f'--raw takes a selector such as name{{host="n1"}}, not {self.expression[:200]!r}'
            ) from None
        if any(each.times[0] < start_ns for each in answer.series):
            answer.replace([_from(each, start_ns) for each in answer.series])
        return answer

    def _about_hosts(
        self, connection: Connection, expression: Expression, answer: Answer
    ) -> Iterator[str]:
        """A host that is mistyped or silent would otherwise just be missing from a list or sum."""
        shown = {labels.get("host") for labels in answer.labels}
        if not (absent := [host for host in self.hosts or () if host not in shown]):
            return
        known = set(label_values(connection, "host", f'{{{host_matcher(absent)},job_id=""}}'))
        if unheard := [host for host in absent if host not in known]:
            known.update(label_values(connection, "host", f"{{{host_matcher(unheard)}}}"))
        if unknown := [host for host in absent if host not in known]:
            yield f"The store has nothing of {counted(len(unknown), 'host')}: {some_of(unknown)}."
        silent = [host for host in absent if host in known]
        if silent and shown and None not in shown and not expression.filters:
            yield f"No result for {counted(len(silent), 'host')}: {some_of(silent)}."


def _selects_aggregates(connection: Connection, expression: Expression, job: JobScope) -> bool:
    """Letting those in lets in a facility's meter too, which must not slip into a job's sum."""
    has = functools.partial(_has, connection)
    selectors, own = expression.selectors(), job.id_matcher
    if not any(has(each, 'host=""', own) for each in selectors):
        return False
    for each in selectors:
        if has(each, 'host=""', 'job_id=""') and (has(each, own) or has(each, 'host!=""')):
            raise BadInput(
                f"{each.text()} also has series of no host and no job; beside a job's aggregate, "
                'add host!="" or job_id!="" to it'
            )
    return True


def _has(connection: Connection, selector: Selector, *terms: str) -> bool:
    return bool(label_values(connection, NAME, selector.text(*terms)))


def _from(series: Series, start_ns: int) -> Series:
    first = bisect_left(series.times, start_ns)
    return Series(series.labels, series.times[first:], series.values[first:])


def _converted(series: Series, source: Unit | None, target: Unit, expression: Expression) -> Series:
    labels = series.labels
    # DCDB's sensors carry their unit as a label. Elsewhere that label may name a device, so it
    # is believed only here, where the user has said what kind of unit to expect.
    if not source and expression.only_selects and (source := known_unit(labels.get("unit", ""))):
        labels = labels | {"unit": symbol_of(target)}
    if not source or not convertible(source, target):
        name = format_series(series.labels) if labels else "the result"
        has = f"is in {symbol_of(source)}" if symbol_of(source) else "has no known unit"
        raise BadInput(f"cannot convert to {symbol_of(target)}: {name} {has}")
    return Series(labels, series.times, convert(series.values, source, target))
