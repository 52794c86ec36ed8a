"""The numbers that runs are sorted and totalled by: their own, their summary's and a few more."""

from collections.abc import Callable
from functools import partial

import numpy as np

from rackloop.core.arrays import Floats, Ints
from rackloop.core.clock import HOUR, SECOND
from rackloop.core.config import suggest
from rackloop.core.errors import BadInput
from rackloop.core.job_queries import without_unit
from rackloop.storage.jobs.columns import MISSING
from rackloop.storage.jobs.fields import KINDS, SUMMARY
from rackloop.storage.jobs.page import Page

Figure = Callable[[Page, int], Floats]  # of a page at some time; NaN where it is unknown


def floats(page: Page, name: str) -> Floats:
    numbers = page.numbers(name)
    return numbers if numbers.dtype.kind == "f" else _floats(numbers)


def _floats(numbers: Ints) -> Floats:
    values = numbers.astype(np.float64)
    values[numbers == MISSING] = np.nan
    return values


def elapsed_ns(page: Page, now_ns: int) -> Floats:
    starts, ends = page.starts, page.ends
    if len(page.open_rows):
        ends = np.where(ends == MISSING, np.maximum(starts, now_ns), ends)
    elapsed = (ends - starts).astype(np.float64)
    elapsed[starts == MISSING] = np.nan
    return elapsed


def _wait_s(page: Page, now_ns: int) -> Floats:
    starts = page.starts
    left = np.where(starts == MISSING, page.ends, starts)
    return (np.where(left == MISSING, now_ns, left) - floats(page, "submit_ns")) / SECOND


def _hours(name: str, page: Page, now_ns: int) -> Floats:
    return floats(page, name) * elapsed_ns(page, now_ns) / HOUR


def _stored(name: str, page: Page, now_ns: int) -> Floats:
    return floats(page, name)


FIGURES: dict[str, Figure] = {
    "time": lambda page, _: _floats(page.begins),
    "elapsed_s": lambda page, now_ns: elapsed_ns(page, now_ns) / SECOND,
    "wait_s": _wait_s,
    "node_hours": partial(_hours, "node_count"),
    "core_hours": partial(_hours, "cpus"),
    "gpu_hours": partial(_hours, "gpus"),
    **{
        name.removeprefix(SUMMARY): partial(_stored, name)
        for name, kind in reversed(KINDS.items())  # a job's own field wins a name
        if kind in (int, float)
    },
}
_BY_SHORT_NAME = {without_unit(name): each for name, each in FIGURES.items()}


def figure(name: str) -> Figure:
    if found := FIGURES.get(name) or _BY_SHORT_NAME.get(name):
        return found
    known = ", ".join(sorted(_BY_SHORT_NAME))
    raise BadInput(f"{name!r} is not one of the figures ({known}){suggest(name, _BY_SHORT_NAME)}")
