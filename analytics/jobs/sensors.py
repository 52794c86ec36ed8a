"""Reading signals from the store, for a window and some nodes."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rackloop.analytics.jobs.config import JobSettings
from rackloop.analytics.jobs.curves import COUNTER_FIELDS, GAUGE_FIELDS, Curves
from rackloop.analytics.jobs.measured import Layer, Measured
from rackloop.analytics.jobs.recipes import Recipe, Term, one_of, recipe_of
from rackloop.analytics.jobs.spans import Window
from rackloop.analytics.signals import GPU_POWER, POWER, Source
from rackloop.core.arrays import Floats, Ids, Ints, Mask
from rackloop.core.clock import DAY, LATEST, MINUTE, SECOND
from rackloop.core.grid import LOOKBACK_NS, Grid, Steps
from rackloop.core.labels import LabelTable
from rackloop.storage.gaps import CONTEXT_NS, LONGEST_STEP_NS
from rackloop.storage.jobs.table import JobTable
from rackloop.storage.promql import nodes
from rackloop.storage.promql.budget import Budget
from rackloop.storage.promql.engine import Engine
from rackloop.storage.promql.relabelling import label_replace
from rackloop.storage.promql.rewriting import push_down
from rackloop.storage.promql.windows import Points
from rackloop.storage.store import Store
from rackloop.storage.summaries import WIDTHS_NS, Summaries

SAMPLING_NS = 10 * SECOND  # of an expression that is no sum of stored series
TARIFF_NS = 5 * MINUTE  # between two looks at the price
TARIFF_LOOKBACK_NS = 65 * MINUTE
MOST_SAMPLES = 1 << 25  # of one read

_NO_SERIES = np.zeros(0, np.int32)
# Debian's Slurm can run several nodes on one host, and then names them in the cgroups' paths.
_ON_NODE = 'label_replace({}, "host", "$1", "slurm_node", "(.+)")'.format
_EVIDENCE = {
    "GPU power": GPU_POWER,
    "capped": "rackloop_power_capped",
    "own cpu": _ON_NODE("rate(job_cpu_seconds_total[2m])"),
    "own gpu": "sum(avg by (gpu) (job_gpu_utilization_ratio))",
    "own memory": _ON_NODE("job_memory_used_bytes"),
}


class Places(NamedTuple):
    """Where a signal is wanted."""

    wanted: Mask
    label: str  # whose values narrow the selection, if any does
    values: Sequence[str]  # of each place
    find: Callable[[LabelTable], Ints]  # each series' place, or -1


class Sensors:
    """For one piece of work. `samples` counts those that it has read."""

    def __init__(
        self, store: Store, engine: Engine, table: JobTable, settings: JobSettings, budget: Budget
    ) -> None:
        self.store, self._table, self.settings, self.budget = store, table, settings, budget
        self.samples = 0
        self.engine = engine
        signals = settings.signals
        sources = {name: signals.sources(name) for name in (POWER, "cpu", "gpu", "memory")}
        sources |= {name: [Source("", text)] for name, text in _EVIDENCE.items()}
        sources["facility"] = signals.sources("facility")
        self.names = {name: [each.name for each in own] for name, own in sources.items()}
        self.recipes = {
            name: [recipe_of(each, engine.parse) for each in own] for name, own in sources.items()
        }
        self.exists = functools.cache(store.catalogue.has)

    def measure(
        self, signal: str, window: Window, places: Places, coarse: bool = False
    ) -> Measured:
        """If `coarse`, from rollups, which are quicker to read."""
        return self.by_recipes(self.recipes[signal], window, places, coarse)

    def by_recipes(
        self, recipes: Sequence[Recipe], window: Window, places: Places, coarse: bool
    ) -> Measured:
        layers, measured = list[Layer](), Measured(window, [], len(recipes))
        for source, recipe in enumerate(recipes):
            if own := self._layers(source, recipe, window, places, coarse):
                layers += own
                measured = Measured(window, list(layers), len(recipes))
                covered = measured.covers(window.whole(np.arange(len(places.wanted))))
                places = places._replace(wanted=places.wanted & ~covered)
        return measured

    def resolution_ns(self, window: Window) -> int:
        """0 unless the window's readings have expired."""
        days = self.store.days(window.start_ns, window.start_ns)
        return days[0].resolution_ns if days else 0

    def sealed_samples(self, window: Window) -> int:
        """Of all series on the window's day; 0 if it is too recent to tell, or has expired."""
        days = self.store.days(window.start_ns, LATEST)
        if len(days) < 3 or days[0].start_ns > window.start_ns or days[0].resolution_ns:
            return 0
        return days[0].samples

    def tariffs(self, window: Window) -> Floats:
        """The price and the intensity of a joule in each TARIFF_NS of the day; NaN if unknown."""
        steps = Steps(window.midnight_ns, TARIFF_NS, DAY // TARIFF_NS)
        tariffs = np.full((2, steps.size), np.nan)
        jobs = self.settings.jobs
        for row, given in zip(tariffs, (jobs.price, jobs.intensity), strict=True):
            if isinstance(given, str):
                grid = self._grid(self.engine.parse(given), steps, TARIFF_LOOKBACK_NS)
                known = grid.present & np.isfinite(grid.values)
                counts = known.sum(axis=0)
                np.divide(grid.values.sum(axis=0, where=known), counts, row, where=counts > 0)
            elif given is not None:
                row.fill(given)
        tariffs /= 3.6e6
        return tariffs

    def power_labels(self, window: Window | None = None) -> Iterator[LabelTable]:
        """Of the series behind the power signal that may have readings then.

        Without a window, all but those of earlier jobs.
        """
        for term in (term for recipe in self.recipes[POWER] for term in recipe):
            if term.matchers and not term.optional:
                if window:
                    reach_ns = max(LONGEST_STEP_NS, term.longest_ns)
                    span = window.start_ns - reach_ns, window.end_ns + reach_ns
                    series = self.store.select(term.matchers, *span)
                    series = series[self.store.active(series, *span)]
                else:
                    series = self.store.catalogue.select(term.matchers, near=list)
                yield self._labels(term, series)
            elif term.sampled and window:
                steps = Steps.between(window.start_ns, window.end_ns + MINUTE, MINUTE)
                yield self._grid(term.sampled, steps).labels

    @functools.cached_property
    def twins(self) -> dict[str, str]:
        """The host names that several clusters may use, each with its cluster if only one reports.

        A label that is no job's cluster may be another name for any of them.
        """
        if not (labelled := self.store.catalogue.ordinary.label_values("cluster")):
            return {}
        if len(of_jobs := self._table.clusters()) < 2:
            of_jobs = set()
        if len(labelled) < 2 and not of_jobs:
            return {}
        homes: dict[str, str] = {}
        for labels in self.power_labels():
            pairs = labels.only(["cluster", "host"])
            for row in pairs.take(pairs.groups()[1]).rows():
                if (
                    len(row) == 2
                    and homes.setdefault(row["host"], row["cluster"]) != row["cluster"]
                ):
                    homes[row["host"]] = ""
        return {host: home for host, home in homes.items() if not home or home in of_jobs}

    def _layers(
        self, source: int, recipe: Recipe, window: Window, places: Places, coarse: bool
    ) -> list[Layer]:
        """None at all if a term that it needs has no series."""
        layers = []
        for term in recipe:
            wanted = np.flatnonzero(places.wanted)
            if term.is_constant:
                ones = _ones(window, wanted)
                layers.append(Layer(source, term, LabelTable(0, {}), wanted, ones, _NO_SERIES))
            elif len(wanted) and (term.sampled or self.exists(term.matchers)):
                layer = Layer(source, term, *self._read(term, window, places, coarse))
                layers.append(layer)
                if not term.optional:
                    found = layer.places[np.diff(layer.curves.offsets) > 1]
                    there = np.bincount(found, minlength=len(places.wanted)) > 0
                    places = places._replace(wanted=there)
            elif not term.optional:
                return []
        return layers if places.wanted.any() else []

    def _read(
        self, term: Term, window: Window, places: Places, coarse: bool
    ) -> tuple[LabelTable, Ints, Curves, Ids]:
        self.budget.check()
        narrowing = []
        if places.label and all(places.label != each[0] for each in term.renamings):
            values = {places.values[place] for place in np.flatnonzero(places.wanted).tolist()}
            narrowing = [one_of(places.label, values)]
        if term.sampled:
            first_ns = window.start_ns // SAMPLING_NS * SAMPLING_NS
            steps = Steps.between(first_ns, window.end_ns + SAMPLING_NS - 1, SAMPLING_NS)
            grid = self._grid(functools.reduce(push_down, narrowing, term.sampled), steps)
            labels = grid.labels
        else:
            reach_ns = DAY + term.longest_ns
            span = window.start_ns - reach_ns, window.end_ns + reach_ns
            series = self.store.select([*term.matchers, *narrowing], *span)
            labels = self._labels(term, series)
        found = places.find(labels)
        rows = np.flatnonzero((found >= 0) & places.wanted[found])
        if term.sampled:
            curves = Curves.of(Points.of(grid, rows), longest_ns=SAMPLING_NS, by_pace=False)
            series = _NO_SERIES
        else:
            series = series[rows]
            curves = self._curves(term, series, window, coarse)
        self.samples += len(curves.times)
        return labels.take(rows), found[rows], curves, series

    def _curves(self, term: Term, series: Ids, window: Window, coarse: bool) -> Curves:
        start_ns = window.start_ns - max(CONTEXT_NS, term.longest_ns)
        end_ns = window.end_ns + max(LONGEST_STEP_NS, term.longest_ns)
        if not (width_ns := self.resolution_ns(window) or coarse * WIDTHS_NS[0]) or not len(series):
            runs = self.store.read(series, start_ns, end_ns, MOST_SAMPLES)
            return Curves.of(Points.of_runs(runs), term.is_counter, term.longest_ns)
        start_ns, end_ns = (
            (start_ns // width_ns - 1) * width_ns,
            (end_ns // width_ns + 1) * width_ns,
        )
        fields = COUNTER_FIELDS if term.is_counter else GAUGE_FIELDS
        pieces = self.store.summaries(series, start_ns + 1, end_ns, width_ns, fields, MOST_SAMPLES)
        rollups = Summaries.of(pieces, len(series), fields)
        return Curves.of_rollups(rollups, width_ns, term.is_counter, term.longest_ns)

    def _labels(self, term: Term, series: Ids) -> LabelTable:
        labels = self.store.catalogue.labels(series)
        for renaming in term.renamings:
            labels = _renamed(labels, renaming)
        return labels

    def _grid(self, query: nodes.Node, steps: Steps, lookback_ns: int = LOOKBACK_NS) -> Grid:
        return self.engine.answer(query, steps, lookback_ns, self.budget).as_grid(steps)


def _renamed(labels: LabelTable, renaming: Sequence[str]) -> LabelTable:
    """Each distinct value is renamed once, and series that become alike stay apart."""
    target, _, source, _ = renaming
    pairs = labels.only([source, target])
    groups, firsts = pairs.groups()
    numbers = LabelTable.from_rows([{"\0": str(number)} for number in range(len(firsts))])
    distinct = pairs.take(firsts).with_column("\0", numbers.column("\0"))
    nothing = np.zeros((len(firsts), 0))
    grid = label_replace(Grid(distinct, Steps(0, 1, 0), nothing, nothing > 0), *renaming)
    return labels.with_column(target, grid.labels.column(target).take(groups))


def _ones(window: Window, places: Ints) -> Curves:
    times = np.tile([window.midnight_ns, window.midnight_ns + DAY], len(places))
    joined = np.tile([False, True], len(places))
    return Curves(2 * np.arange(len(places) + 1), times, np.ones(len(times)), joined)
