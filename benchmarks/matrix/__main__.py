"""Time every feature through every interface, on both backends and at three sizes.

python -m benchmarks.matrix [--backend Cassandra] [--size usual 10x] [--only 'HTTP.*jobs'] [--all]
"""

import argparse
import contextlib
import functools
import logging
import re
import shutil
import sys
import tempfile
import traceback
from collections import defaultdict
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.matrix import calls, commands, pages, report, routes, streams
from benchmarks.matrix.cells import Meter
from benchmarks.matrix.rig import SETUP, Rig
from benchmarks.matrix.site import SIZES, Site
from tests.services.cassandra import CassandraCluster

# Routes come first, so that their first calls are the agent's. The last ones change the store.
CELLS = [
    *(*routes.CELLS, *calls.CELLS, *streams.CELLS, *commands.CELLS, *pages.CELLS),
    *(*commands.LAST, *calls.LAST, *routes.LAST),
]


def measure(rig, meter, cells):
    """Yields each cell with its cost, or with None if it fails. Without its setup, all ends."""
    for cell in [*SETUP, *cells]:
        try:
            if cell not in SETUP:
                rig.keep_fresh()
            yield cell, meter.measure(cell, rig)
        except Exception:
            print(f"{cell.interface}: {cell.name} failed:", file=sys.stderr)
            traceback.print_exc(limit=-2)
            if cell in SETUP:
                sys.exit((rig.folder / "log").read_text()[-3000:])
            yield cell, None


def run(stack, options):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rackloop-bench-")))
    chosen = [it for it in CELLS if re.search(options.only, f"{it.interface} {it.name}")]
    results, peaks, failures = defaultdict(dict), {}, 0

    @functools.cache
    def browser():
        chromium = stack.enter_context(sync_playwright()).chromium
        return chromium.launch(executable_path=shutil.which("chromium"))

    for backend in options.backend:
        cells = [it for it in chosen if it.uses_store or backend == options.backend[0]]
        cluster = None
        if backend == "Cassandra":
            cluster = stack.enter_context(CassandraCluster(folder / "node", restartable=False))
        for size in options.size:
            (own := folder / f"{backend}-{size}").mkdir()
            meter = Meter(cluster and cluster.nodes[0].pid)
            with Rig(own, Site(SIZES[size]), cluster and cluster.url(), browser) as rig:
                rig.open()
                meter.pids_apart.add(rig.broker.pid)
                for cell, cost in measure(rig, meter, cells):
                    failures += cost is None
                    if cost:
                        results[cell.interface, cell.name][backend, size] = cost
                    if options.all:
                        print(backend, size, cell.interface, cell.name, cost, file=sys.stderr)
            peaks[backend, size] = rig.peak_bytes
            shutil.rmtree(own)
    print(*report.table(results, peaks, options.all), *report.gaps(results), sep="\n")
    return failures


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--backend", nargs="+", choices=report.BACKENDS, default=report.BACKENDS)
    parser.add_argument("--size", nargs="+", choices=SIZES, default=[*SIZES])
    parser.add_argument("--only", default="", help="a pattern for the interface and the name")
    parser.add_argument("--all", action="store_true", help="a row for every cell, and progress")
    logging.disable(logging.WARNING)
    with contextlib.ExitStack() as stack:
        failures = run(stack, parser.parse_args())
    sys.exit(f"{failures} cells failed" if failures else 0)


if __name__ == "__main__":
    main()
