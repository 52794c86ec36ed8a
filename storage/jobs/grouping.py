"""Totals of the selected runs, for each user, account and so on."""

import itertools
from collections import defaultdict

import numpy as np

from rackloop.core.arrays import Floats, Ints, grown
from rackloop.core.clock import HOUR
from rackloop.core.job_queries import Group, GroupKey
from rackloop.storage.jobs.columns import MISSING
from rackloop.storage.jobs.fields import SUMMARY
from rackloop.storage.jobs.figures import elapsed_ns, floats
from rackloop.storage.jobs.page import Page
from rackloop.storage.jobs.selecting import Selection

_ROWS, _WAITING, _HOURS, _NODE_HOURS, _CORE_HOURS, _GPU_HOURS, _ENERGY, _MEASURED = range(8)
_SOURCE = SUMMARY + "energy_source"


def groups(selection: Selection, by: GroupKey) -> list[Group]:
    totals = _Totals()
    for page, rows in selection.rows():
        totals.add(page, rows if len(rows) < page.rows else slice(None), by, selection.now_ns)
    return [totals.group(key) for key, place in totals.places.items() if totals.counts[place].any()]


class _Totals:
    """A page at a time, since that fits the processor's cache."""

    def __init__(self) -> None:
        self.places: dict[bytes, int] = defaultdict(itertools.count().__next__)
        self.sums = np.zeros((0, _MEASURED + 1))  # by place and figure
        self.counts = np.zeros((0, _MEASURED + 1), np.int64)  # of the rows that have the figure
        self._sources: dict[bytes, Ints] = {}  # how many runs have each, by place

    def add(self, page: Page, rows: Ints | slice, by: str, now_ns: int) -> None:
        words = page.words(by)
        places = np.fromiter(map(self.places.__getitem__, words), np.int64, len(words))
        places, size = places[page.numbers(by)[rows]], len(self.places)
        self.sums, self.counts = grown(self.sums, size), grown(self.counts, size)
        every = np.bincount(places, minlength=size)
        self.counts[:size, _ROWS] += every

        def add(figure: int, values: Floats) -> None:
            own, counts = places, every
            if np.isnan(values.sum()):
                known = values == values
                own, values = places[known], values[known]
                counts = np.bincount(own, minlength=size)
            self.sums[:size, figure] += np.bincount(own, values, size)
            self.counts[:size, figure] += counts

        hours = elapsed_ns(page, now_ns)[rows] / HOUR
        node_hours = floats(page, "node_count")[rows] * hours
        add(_HOURS, hours)
        add(_NODE_HOURS, node_hours)
        for figure, name in ((_CORE_HOURS, "cpus"), (_GPU_HOURS, "gpus")):
            if page.column(name):
                add(figure, floats(page, name)[rows] * hours)
        if len(page.open_rows):
            add(_WAITING, np.isnan(hours) & (page.ends[rows] == MISSING))
        if page.column(SUMMARY + "energy_joules"):
            energy = floats(page, SUMMARY + "energy_joules")[rows]
            has_energy = energy == energy
            add(_ENERGY, energy)
            coverage = np.fmin(floats(page, SUMMARY + "coverage_ratio")[rows], 1)  # 1 for NaN
            add(_MEASURED, node_hours * coverage * has_energy)
            sources = page.numbers(_SOURCE)[rows] * has_energy
            for code, source in enumerate(page.words(_SOURCE)[1:], 1):
                counts = self._sources[source] = grown(self._sources.get(source, every[:0]), size)
                counts[:size] += np.bincount(places[sources == code], minlength=size)

    def group(self, key: bytes) -> Group:
        place = self.places[key]
        counts = self.counts[place].tolist()
        pairs = zip(self.sums[place].tolist(), counts, strict=True)
        sums = [total if count else None for total, count in pairs]
        sources = [each for each, runs in self._sources.items() if runs[place : place + 1].any()]
        node_hours = sums[_NODE_HOURS]
        return Group(
            key=key.decode() or None,
            runs=counts[_HOURS],
            waiting=int(sums[_WAITING] or 0),
            node_hours=node_hours,
            core_hours=sums[_CORE_HOURS],
            gpu_hours=sums[_GPU_HOURS],
            energy_joules=sums[_ENERGY],
            energy_sources=sorted({name for each in sources for name in each.decode().split("+")}),
            measured_ratio=(sums[_MEASURED] or 0) / node_hours if node_hours else None,
        )
