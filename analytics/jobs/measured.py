"""One signal at many places, instant by instant, from the first source that has readings."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rackloop.analytics.jobs.curves import Curves
from rackloop.analytics.jobs.recipes import Term
from rackloop.analytics.jobs.spans import Spans, Window, cut, overlaps, ranges, ratio, sums
from rackloop.core.arrays import Floats, Ids, Ints, Mask, offsets_of
from rackloop.core.clock import MICROSECOND
from rackloop.core.labels import LabelTable


class Layer(NamedTuple):
    """The series of one term of one source."""

    source: int
    term: Term
    labels: LabelTable
    places: Ints
    curves: Curves
    series: Ids  # none unless they are stored ones


class Strands(NamedTuple):
    """The signal during a span is the sum of its strands: weighted series, each for some time."""

    layer: Layer
    spans: Ints
    series: Ints
    starts: Ints
    ends: Ints
    weights: Floats

    def integrals(self) -> Floats:
        return self.layer.curves.integrals(self.series, self.starts, self.ends)


class _Members(NamedTuple):
    """A layer's series that have readings in each tile, tile by tile."""

    offsets: Ints
    series: Ints
    weights: Floats
    parts: Floats  # by tile: how many things are added up


class Measured:
    """Time is cut into tiles, during each of which the same series have readings."""

    def __init__(self, window: Window, layers: Sequence[Layer], sources: int) -> None:
        self.window, self.layers, self.sources = window, layers, sources
        stretches = [_stretches(window, layer) for layer in layers]
        tiles = cut(np.zeros(0, np.int64), *(edges for _, own in stretches for edges in own))
        members = [_members(*each, tiles) for each in zip(layers, stretches, strict=True)]
        complete = np.zeros((sources, tiles.size), np.bool_)
        complete[[layer.source for layer in layers]] = True
        for layer, own in zip(layers, members, strict=True):
            complete[layer.source] &= layer.term.optional | (own.parts > 0)
        chosen = complete.argmax(axis=0)
        parts = np.zeros(tiles.size)
        for layer, own in zip(layers, members, strict=True):
            parts += own.parts * (chosen == layer.source)
        self._known = np.flatnonzero(complete.any(axis=0))
        self._members = members
        self.tiles = tiles.take(self._known)  # those in which a source has readings
        self._chosen, self._parts = chosen[self._known], parts[self._known]

    def strands(self, spans: Spans) -> Iterator[Strands]:
        which, tile, common = overlaps(spans, self.tiles)
        starts, ends = self.window.times(common.starts), self.window.times(common.ends)
        for layer, members in zip(self.layers, self._members, strict=True):
            own = np.flatnonzero(self._chosen[tile] == layer.source)
            if len(own):
                known = self._known[tile[own]]
                pair, member = ranges(members.offsets[known], members.offsets[known + 1])
                rows, series = own[pair], members.series[member]
                weights = members.weights[member]
                yield Strands(layer, which[rows], series, starts[rows], ends[rows], weights)

    def integrals(self, spans: Spans) -> Floats:
        """For each source and span."""
        totals = np.zeros((self.sources, spans.size))
        for each in self.strands(spans):
            areas = each.integrals() * each.weights
            totals[each.layer.source] += sums(each.spans, areas, spans.size)
        return totals.clip(0)

    def seconds(self, spans: Spans) -> Floats:
        """Of each span, those with readings."""
        which, _, common = overlaps(spans, self.tiles)
        return sums(which, common.seconds, spans.size)

    def most_parts(self, spans: Spans) -> Floats:
        """For each source and span, the most things that were added up at once."""
        which, tile, _ = overlaps(spans, self.tiles)
        most = np.zeros((self.sources, spans.size))
        np.maximum.at(most, (self._chosen[tile], which), self._parts[tile])
        return most

    def complete_seconds(self, spans: Spans, due: Floats) -> Floats:
        """For each source and span. Time counts by the share of the `due` parts that it has."""
        which, tile, common = overlaps(spans, self.tiles)
        cells, size = self._chosen[tile] * spans.size + which, self.sources * spans.size
        seconds = common.seconds * self._parts[tile] / due.ravel()[cells]
        return sums(cells, seconds, size).reshape(self.sources, spans.size)

    def means(self, spans: Spans) -> Floats:
        """NaN without readings."""
        return ratio(self.integrals(spans).sum(axis=0), self.seconds(spans))

    def covers(self, spans: Spans) -> Mask:
        which, _, common = overlaps(spans, self.tiles)
        lengths = sums(which, (common.ends - common.starts).astype(np.float64), spans.size)
        return lengths == spans.ends - spans.starts  # type: ignore[no-any-return]

    def add_values(
        self, spans: Spans, weights: Floats, origins: Ints, steps: Ints, out: Floats
    ) -> None:
        """As `Curves.add_values`, with a weight, an origin and a step for each span."""
        for layer, rows, series, starts, ends, own in self.strands(spans):
            own = own * weights[rows]
            layer.curves.add_values(series, starts, ends, own, origins[rows], steps[rows], out)


def _stretches(window: Window, layer: Layer) -> tuple[Ints, Spans]:
    series, starts, ends = layer.curves.stretches()
    spans = window.spans(layer.places[series], starts + (MICROSECOND - 1), ends)
    kept = spans.starts < spans.ends
    return series[kept], spans.take(kept)


def _members(layer: Layer, stretches: tuple[Ints, Spans], tiles: Spans) -> _Members:
    which, tile, _ = overlaps(stretches[1], tiles)
    order = tile.argsort(kind="stable")
    tile, series, term = tile[order], stretches[0][which[order]], layer.term
    shares = np.ones(len(tile))
    if term.copies_by is not None:
        originals = layer.labels.only(term.copies_by).groups()[0]
        keys = tile * layer.labels.size + originals[series]
        _, inverse, copies = np.unique(keys, return_inverse=True, return_counts=True)
        shares /= copies[inverse]
    parts = sums(tile, shares, tiles.size)
    if not term.is_sum:
        shares, parts = shares / parts[tile], parts.clip(max=1)
    offsets = offsets_of(np.bincount(tile, minlength=tiles.size))
    return _Members(offsets, series, shares * term.factor, parts)
