"""Look for leaks and losses under churn, late data, queries, reloads and restarts.

python -m benchmarks.soak                   # a month on the injected clock, then 30 real minutes
python -m benchmarks.soak month --days 90
python -m benchmarks.soak month --cassandra # on one local node, which `make services` fetches
python -m benchmarks.soak demo --minutes 600

It fails if memory, open files or the journal rise by over a tenth, or if a count is off.
"""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

from benchmarks import soak_demo, soak_month
from rackloop.core.garbage import collect_as_a_server
from rackloop.server.tuning import tune_process
from tests.services.cassandra import CassandraCluster


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=["month", "demo"], help="default: both")
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--cassandra", action="store_true", help="instead of SQLite")
    parser.add_argument("--keep", type=Path, help="a new folder for the stores and logs")
    options, amiss = parser.parse_args(), []
    if options.cassandra and options.part != "month":
        parser.error("only the month runs on Cassandra; say: month --cassandra")
    tune_process()  # as an agent does, and like it before Cassandra's driver starts any thread
    collect_as_a_server()
    with contextlib.ExitStack() as stack:
        if folder := options.keep:
            folder.mkdir()
        else:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rackloop-soak-")))
        cluster = None
        if options.cassandra:
            cluster = stack.enter_context(CassandraCluster(folder / "cassandra", restartable=False))
        if options.part != "demo":
            amiss += soak_month.run(folder / "month", options.days, cluster)
        if options.part != "month":
            amiss += soak_demo.run(folder / "demo", options.minutes)
    if amiss:
        sys.exit(f"Amiss: {'; '.join(amiss)}")
    print("Everything stayed flat, and every count is right.")


if __name__ == "__main__":
    main()
