"""python -m tests.fuzz [ROUNDS [SEED [TARGET...]]], with bounds checks and a cap on memory."""

import faulthandler
import os
import re
import resource
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

os.environ["NUMBA_BOUNDSCHECK"] = "1"  # before numba loads; such kernels are cached apart

from tests.fuzz.harness import fuzz
from tests.fuzz.targets import TARGETS

MEMORY_BYTES, SLOW_S = 4 << 30, 2


def main(rounds="5000", seed="1", *names):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    faulthandler.enable()
    found = 0
    for name in names or TARGETS:
        try:
            with (
                tempfile.TemporaryDirectory() as folder,
                contextmanager(TARGETS[name])(Path(folder)) as target,
            ):
                tally, finds = fuzz(target, int(seed), int(rounds), SLOW_S)
        except pytest.skip.Exception as reason:
            print(f"{name}: skipped, since {reason}")
            continue
        print(f"{name}: {tally['taken']} taken, {tally['refused']} refused, {len(finds)} finds")
        for place, (given, report) in finds.items():
            text = f"--- {place}\n{given!r}\n{report}"
            print(re.sub(r"(.{1,8}?)\1{30,}", lambda run: f"<{len(run[0])} of {run[1]}>", text))
        sys.stdout.flush()
        found += len(finds)
    return bool(found)


sys.exit(main(*sys.argv[1:]))
