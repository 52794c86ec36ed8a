"""A follower of the agent's own job table. Run as a module, it is the child that learns for it."""

import pickle
import subprocess
import sys
from functools import partial

import numpy as np
from msgspec.structs import replace

from rackloop.analytics.job_models.following import LATEST, MOST_RUNS, Follower, Learnt, learnt
from rackloop.core.errors import Unavailable
from rackloop.storage.jobs.fields import SUMMARY
from rackloop.storage.jobs.outline import stages_in
from rackloop.storage.jobs.page import Page
from rackloop.storage.jobs.selecting import Selection
from rackloop.storage.jobs.table import JobTable

_MOST_IN_THE_AGENT = 5_000  # runs; more would keep the interpreter from ingest for too long
_PATIENCE_S = 300
_STAGES = stages_in(LATEST)


def follower_of(table: JobTable) -> Follower:
    return Follower(table.find, tally=_Tally(table), begin=partial(_begin, table))


class _Tally:
    """A page never changes, so each is counted once."""

    def __init__(self, table: JobTable) -> None:
        self._table = table
        self._counted: dict[int, tuple[Page, int]] = {}  # the page keeps its id from being reused

    def __call__(self) -> int:
        self._counted = {
            id(page): self._counted.get(id(page)) or (page, _weight(page))
            for page in self._table.select(LATEST).pages
        }
        return sum(count for _, count in self._counted.values())


def _weight(page: Page) -> int:
    rows = np.flatnonzero(np.isin(page.stages, _STAGES))
    figures = map(page.numbers, (SUMMARY + "mean_power_watts", "scheduler_energy_joules"))
    return len(rows) + int(np.isfinite(np.fmax(*figures)[rows]).sum())


def _begin(table: JobTable) -> Learnt:
    selection = table.select(LATEST)
    if selection.total <= _MOST_IN_THE_AGENT:
        return _learn(selection)
    selection = table.select(replace(LATEST, limit=MOST_RUNS)).leading()
    # Both pickles pass only between this process and its child. The pages travel compressed.
    command, pages = [sys.executable, "-P", "-m", __name__], pickle.dumps(selection)
    try:
        child = subprocess.run(
            command, input=pages, stdout=subprocess.PIPE, check=True, timeout=_PATIENCE_S
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise Unavailable(f"the earlier jobs could not be learnt: {error}") from None
    result: Learnt = pickle.loads(child.stdout)
    return result


def _learn(selection: Selection) -> Learnt:
    return learnt([job for some in selection.jobs() for job in some][::-1])


if __name__ == "__main__":
    pickle.dump(_learn(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
