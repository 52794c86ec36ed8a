"""The entry point: lists the commands, loads only the one that runs, and reports its failure."""

import io
import keyword
import logging
import os
import signal
import sys
from typing import Any, TextIO

from cyclopts import App, Parameter

from rackloop.cli.mistakes import explained, usage_panel
from rackloop.cli.options import with_watch_interval
from rackloop.cli.terminal import note
from rackloop.core.errors import RackloopError
from rackloop.core.garbage import collect_seldom, skip_last_collection

# The summaries stand here so that `rackloop --help` loads no command.
COMMANDS = {
    "up": "Monitor this machine: an agent, a local pusher and the default rules.",
    "demo": "Run a simulated machine with all loops armed, and break things.",
    "agent": "Receive and store samples, answer queries and run rules.",
    "push": "Read this machine's sensors and send them to an agent.",
    "doctor": "Say what a pusher finds here, what it cannot read, and the remedy.",
    "query": "Evaluate a PromQL expression, now or over a range of time.",
    "sensors": "List the metrics that exist, or the series of one.",
    "jobs": "List, group or import batch jobs, or follow Slurm.",
    "job": "Report what one job used.",
    "report": "Account for a month's energy.",
    "alerts": "Show and silence alerts, or test their delivery.",
    "operators": "List, pause or run rules, checks and other operators.",
    "model": "Train, evaluate, list or activate models.",
    "control": "Run, inspect, arm or disarm the control loops.",
    "hint": "Advise on scheduling, with reasons and evidence.",
    "app": "From inside a job: mark its phases, and ask for advice.",
    "map": "Share an allocation's slots out between programs.",
    "simulate": "Compare control policies on a simulated machine.",
    "dashboards": "Give Grafana the data source and the dashboards.",
    "import": "Load history from files or from InfluxDB.",
    "export": "Write stored samples out exactly, as line protocol, CSV or Parquet.",
    "status": "Show what an agent holds and how it is doing.",
    "store": "Back up, move or verify a store, or delete samples from it.",
    "check": "Check a configuration file.",
    "backfill": "Run rules, checks and controllers over stored history.",
    "completion": "Print the script that completes commands and metric names in a shell.",
}


def build_app(arguments: list[str]) -> App:
    app = App(
        name="rackloop",
        help="""Monitoring and operational data analytics for HPC centres.

        **Examples**

        ```
        rackloop up
        rackloop sensors
        rackloop query node_load1 --since 1h --format plot
        ```
        """,
        version=_version,
        error_formatter=usage_panel,
        default_parameter=Parameter(negative=(), show_default=_shown_default),
    )
    for position, (name, summary) in enumerate(COMMANDS.items()):
        module = f"{name}_" if keyword.iskeyword(name) else name
        target = f"rackloop.cli.{module}:{module}"
        if name not in arguments[:2]:
            app.command(target, name=name, help=summary, sort_key=position)
            continue
        app.command(target, name=name)
        # cyclopts takes "Examples:" for a section of Google's docstring style, and drops it.
        app[name].help = app[name].help.replace("Examples:", "**Examples**")
    return app


def _shown_default(value: object) -> Any:
    """That a flag is off, or a text empty, goes without saying."""
    return None if value is False or value in (None, "", ()) else str(value)


def main() -> None:
    collect_seldom()
    skip_last_collection()
    # The matrices here are small, and idle BLAS threads spin on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every locale has ° or a plot's dots
    try:
        try:
            arguments = with_watch_interval(sys.argv[1:])
            build_app(arguments)(arguments)
        finally:
            sys.stdout.flush()  # so that a closed pipe or a full disk shows here
    except BrokenPipeError:
        _discard(sys.stdout)
        _discard(sys.stderr)
        sys.exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except RackloopError as error:
        note(f"rackloop: {explained(error)}")
        sys.exit(1)
    except OSError as error:
        _discard(sys.stdout)
        place = f"{error.filename}: " if error.filename else ""
        note(f"rackloop: {place}{error.strerror or error}")
        sys.exit(1)


def _discard(output: TextIO) -> None:
    """Python flushes it once more at exit, and would complain again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())


def _version() -> str:
    from importlib.metadata import version

    return version("rackloop")
