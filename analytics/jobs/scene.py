"""Some nodes during one window: the runs on them, and each one's share of their power."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from rackloop.analytics.jobs.measured import Measured
from rackloop.analytics.jobs.placements import Nodes, Placements, look_up
from rackloop.analytics.jobs.sensors import TARIFF_NS, Places, Sensors
from rackloop.analytics.jobs.spans import Spans, Window, cut, multiples, overlaps, ratio, sums
from rackloop.analytics.signals import POWER
from rackloop.core.arrays import Floats, Ids, Ints, Mask
from rackloop.core.clock import SECOND
from rackloop.core.jobs import Job
from rackloop.core.labels import LabelTable
from rackloop.storage.gaps import CONTEXT_NS
from rackloop.storage.promql.windows import in_slices

T = TypeVar("T")

IDLE_WEIGHT = 0.3  # what a core or a GPU draws while it is only held, of what a busy one does
EVIDENCE_NS = TARIFF_NS  # use is compared over at most this long

_SLICE_SAMPLES = 1 << 21


class Scene:
    """A slot is a time in which one node had the same runs. A stay is one run's part in a slot."""

    def __init__(
        self,
        sensors: Sensors,
        window: Window,
        nodes: Nodes,
        runs: Sequence[Job],
        placements: Placements,
        tariffs: Floats,
    ) -> None:
        self.sensors, self.window, self.placements = sensors, window, placements
        self._nodes, self._runs, self._tariffs = nodes, runs, tariffs
        self.size = len(nodes.numbers)
        self.spans = window.spans(placements.nodes, placements.starts, placements.ends)
        every_node = np.arange(self.size)
        self.power = self.on_nodes(POWER, every_node)

        known = np.nan_to_num(tariffs, nan=np.inf)
        changes = np.flatnonzero((known[:, 1:] != known[:, :-1]).any(axis=0))
        times = window.midnight_ns + (changes + 1) * TARIFF_NS
        times = times[(window.start_ns < times) & (times < window.end_ns)]
        ticks = window.positions(every_node[:, None], times).ravel()
        self._settle(cut(*window.whole(every_node), *self.spans, ticks))
        self.shares = self.core_shares
        if self.is_shared.any():
            self._weigh_evidence()
        self.slot_joules = self.power.integrals(self.slots)  # for each source

    def on_nodes(self, signal: str, nodes: Ints, coarse: bool = False) -> Measured:
        def find(labels: LabelTable) -> Ints:
            codes, names = self._nodes.column(labels)
            return look_up(names, self._nodes.numbers)[codes]

        hosts = self._nodes.hosts()
        wanted = np.bincount(nodes, minlength=self.size) > 0
        return self.sensors.measure(
            signal, self.window, Places(wanted, "host", hosts, find), coarse
        )

    def own(self, signal: str, rows: Ints, coarse: bool = False) -> Measured:
        """What the runs of these placements used themselves. Its places are `own_places`."""
        ids, keys, places = self._own_keys

        def find(labels: LabelTable) -> Ints:
            (nodes, names), (jobs, texts) = self._nodes.column(labels), labels.column("job_id")
            node, job = look_up(names, self._nodes.numbers)[nodes], look_up(texts, ids)[jobs]
            key = np.where((node < 0) | (job < 0), -1, job * self.size + node)
            found = keys.searchsorted(key).clip(max=len(keys) - 1)
            return np.where(keys[found] == key, found, -1)

        wanted = np.bincount(places[rows], minlength=len(keys)) > 0
        values = np.array(list(ids), object)[keys // self.size].tolist()
        places_wanted = Places(wanted, "job_id", values, find)
        return self.sensors.measure(f"own {signal}", self.window, places_wanted, coarse)

    @property
    def own_places(self) -> Ints:
        """Of each placement. The runs of a requeued job may have the same."""
        return self._own_keys[2]

    @functools.cached_property
    def _own_keys(self) -> tuple[dict[str, int], Ints, Ints]:
        ids: dict[str, int] = {}
        runs = map(self._runs.__getitem__, self.placements.runs.tolist())
        numbers = np.array([ids.setdefault(run.raw_id or run.id, len(ids)) for run in runs], int)
        return ids, *np.unique(numbers * self.size + self.placements.nodes, return_inverse=True)

    def in_slot(self, of_stays: Floats | Mask) -> Floats:
        """For each stay, the sum over all in its slot."""
        return sums(self.slot_of, of_stays, self.slots.size)[self.slot_of]

    def by_placement(self, of_stays: Floats) -> Floats:
        return sums(self.holders, of_stays, self.spans.size)

    def joules(self) -> Floats:
        """For each source and placement."""
        shared_out = self.slot_joules[:, self.slot_of] * self.shares
        return np.array([self.by_placement(each) for each in shared_out])

    def charges(self) -> Floats:
        """The cost and the CO2 of each placement; NaN if any of its energy has no tariff."""
        joules = self.slot_joules.sum(axis=0)[self.slot_of] * self.shares
        periods = (self.window.times(self.stays.starts) - self.window.midnight_ns) // TARIFF_NS
        charges = np.where(joules > 0, joules * self._tariffs[:, periods], 0)
        return np.array([self.by_placement(each) for each in charges])

    def _settle(self, slots: Spans) -> None:
        self.slots = slots
        self.holders, self.slot_of, self.stays = overlaps(self.spans, slots)
        self.occupants = np.bincount(self.slot_of, minlength=slots.size)
        self.is_shared: Mask = self.occupants[self.slot_of] > 1
        cores = self.placements.cores[self.holders]
        self._cores = np.where(np.isnan(self.in_slot(cores)), 1, cores)
        self.core_shares = self._cores / self.in_slot(self._cores)

    def _weigh_evidence(self) -> None:
        sharers = np.unique(self.holders[self.is_shared])
        with_gpus = sharers[self.placements.gpus[sharers] > 0]
        own_cpu, own_gpu = self.own("cpu", sharers), self.own("gpu", sharers)
        nodes = self.placements.nodes
        with_processes = np.isin(self.own_places, own_gpu.tiles.places)
        gpu_power = self.on_nodes("GPU power", np.union1d(nodes[with_gpus], nodes[with_processes]))
        if not (own_cpu.tiles.size or gpu_power.tiles.size):
            return
        crowded = self.slots.take(self.occupants > 1)
        self._settle(cut(*self.slots, multiples(crowded, EVIDENCE_NS)))
        own_stays = self.stays.at(self.own_places[self.holders])

        busy = own_cpu.means(own_stays)
        weights = IDLE_WEIGHT * self._cores + (1 - IDLE_WEIGHT) * busy
        totals = self.in_slot(weights)  # NaN unless every run in the slot has readings
        cpu_shares = np.where(np.isnan(totals), self.core_shares, weights / totals)

        # A run without a process on a GPU has no series for it.
        busy = own_gpu.integrals(own_stays)[0] / self.stays.seconds
        held = np.nan_to_num(self.placements.gpus[self.holders])
        weights = IDLE_WEIGHT * held + (1 - IDLE_WEIGHT) * busy
        totals = self.in_slot(weights)
        gpu_part = ratio(gpu_power.means(self.slots), self.power.means(self.slots))[self.slot_of]
        gpu_part = np.nan_to_num(gpu_part).clip(max=1) * (totals > 0)
        self.shares = (1 - gpu_part) * cpu_shares + gpu_part * ratio(weights, totals, 0)


def scenes(
    sensors: Sensors,
    window: Window,
    nodes: Nodes,
    runs: Sequence[Job],
    placements: Placements,
    series_each: int,
    read: Callable[[Scene, Ints], T],
) -> Iterator[T]:
    """What `read` makes of the nodes, as many at a time as memory allows, and of their placements.

    It is asked again for fewer if it raises BadInput. `series_each` is a first guess.
    """
    names, tariffs = list(nodes.numbers), sensors.tariffs(window)
    within = np.flatnonzero(
        np.maximum(placements.starts, window.start_ns) < np.minimum(placements.ends, window.end_ns)
    )
    within = within[placements.nodes[within].argsort(kind="stable")]
    nodes_within = placements.nodes[within]

    def read_slice(chosen: Ids, _: int) -> tuple[T, int]:
        first, end, before = int(chosen[0]), int(chosen[-1]) + 1, sensors.samples
        rows = within[slice(*nodes_within.searchsorted([first, end]))]
        own, some = placements.take(rows), Nodes(nodes.twins)
        some.add(names[first:end])
        scene = Scene(sensors, window, some, runs, own._replace(nodes=own.nodes - first), tariffs)
        return read(scene, rows), sensors.samples - before + 8 * scene.stays.size

    samples_each = series_each * (window.end_ns - window.start_ns + CONTEXT_NS) // (10 * SECOND)
    if stored := sensors.sealed_samples(window):
        samples_each = min(samples_each, 1 + stored // max(1, len(names)))
    every_node = np.arange(len(names), dtype=np.int32)
    return in_slices(read_slice, every_node, samples_each, 1, sensors.budget, _SLICE_SAMPLES)
