"""rackloop job."""

from pathlib import Path

from rackloop.cli.options import Url, Utc, time_range
from rackloop.cli.output_file import open_output
from rackloop.cli.terminal import counted, note, print_as_json, print_lines
from rackloop.client.connection import AgentError, Connection
from rackloop.client.job_reports import PATIENCE_S, job_page, job_report
from rackloop.core.clock import system_clock
from rackloop.core.errors import BadInput


def job(
    id: str,
    /,
    *,
    cluster: str | None = None,
    since: str | None = None,
    until: str | None = None,
    json: bool = False,
    html: Path | None = None,
    utc: Utc = False,
    url: Url = None,
) -> None:
    """Report what one job used: energy, power, CPUs, GPUs and memory, over all its runs.

    Examples:

    ```
    rackloop job 4711
    rackloop job 810_3 --cluster alpha
    rackloop job 4711 --html job-4711.html
    rackloop job 4711 --json | jq .energy_joules
    ```

    Parameters
    ----------
    id
        A job, an array or heterogeneous job, or one of their tasks or components.
    cluster
        Where several have a job with this id. Default: that of the latest.
    since
        Where an id was reused: only runs that had not ended by then. They count whole.
    until
        Only runs that had begun by then.
    json
        For programs, with every node's figures.
    html
        Save it as one file that any browser opens offline, with its charts.
    """
    if json and html:
        raise BadInput("give either --json or --html")
    since_ns, until_ns = time_range(since, until, system_clock(), utc)
    with Connection(url, timeout_s=PATIENCE_S) as connection:
        try:
            if html:
                _save(html, job_page(connection, id, cluster, since_ns, until_ns))
                return
            report = job_report(connection, id, cluster, since_ns, until_ns)
        except AgentError as error:
            if error.status != 404 or b"no job has" not in error.body:
                raise
            narrowed = " that passes these filters" if cluster or since or until else ""
            raise BadInput(
                f"the agent knows no job {id}{narrowed}; `rackloop jobs` lists those that it does"
            ) from None
    if json:
        print_as_json(report)
    else:
        from rackloop.cli.job_text import job_lines

        print_lines(job_lines(report, utc))
    if report.other_jobs:
        others = counted(report.other_jobs, "other job")
        note(f"This is the latest job {id}; --cluster or --until finds {others} with that id.")


def _save(path: Path, page: bytes) -> None:
    with open_output(path) as file:
        file.write(page)
    note(f"Saved the report as {path}.")
