"""Filtering and sorting the table, a page at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from rackloop.core.arrays import Bytes, Ints, Mask, offsets_of
from rackloop.core.job_queries import Choice, JobQuery
from rackloop.core.jobs import Job, parent_id
from rackloop.storage.jobs.columns import EDGE, MISSING
from rackloop.storage.jobs.fields import SUMMARY
from rackloop.storage.jobs.figures import figure
from rackloop.storage.jobs.hosts import host_keys
from rackloop.storage.jobs.lineage import lineages
from rackloop.storage.jobs.outline import STAGES, Outline, Span, stages_in
from rackloop.storage.jobs.page import Page

_JOBS_AT_ONCE = 50_000
_ENDS_AN_ID = np.isin(np.arange(256), list(EDGE + b"_+"))  # or its parent's, by byte

Filter = Callable[[Page], Mask]
Rows = list[tuple[Page, Ints]]  # none of them empty

_SPANS: dict[str, Callable[[Outline], Span]] = {  # of the figures that outlines bound
    "time": attrgetter("begins"),
    "end": attrgetter("ends"),
    "end_ns": attrgetter("ends"),
}


class _Share(NamedTuple):
    page: Page
    size: int  # never 0
    rows: Ints | None = None  # None for all that are in the query's stages


@dataclass(frozen=True)
class Selection:
    """It stays as it is, whatever happens to the table."""

    shares: list[_Share]
    query: JobQuery
    now_ns: int
    other_jobs: int

    @property
    def total(self) -> int:
        return sum(share.size for share in self.shares)

    @property
    def pages(self) -> list[Page]:
        return [share.page for share in self.shares]

    def rows(self) -> Iterator[tuple[Page, Ints]]:
        in_stage = _in_stage(self.query)
        for page, size, rows in self.shares:
            if rows is None:
                rows = np.arange(size) if size == page.rows else in_stage(page).nonzero()[0]
            yield page, rows

    def leading(self) -> "Selection":
        """Without the pages that are known to have none of the first `limit` rows."""
        limit, span_of = self.query.limit, _SPANS.get(self.query.sort)
        if limit is None or span_of is None or limit >= self.total:
            return self
        ranks = [span_of(page.outline).ranks(self.query.descending) for page in self.pages]
        best, worst = np.array(ranks).T
        order = worst.argsort()
        enough = np.array([share.size for share in self.shares])[order].cumsum().searchsorted(limit)
        return replace(self, shares=list(compress(self.shares, best <= worst[order[enough]])))

    def jobs(self) -> Iterator[list[Job]]:
        """Sorted and limited, some at a time."""
        if not (chosen := list(self.leading().rows())):
            return
        order = self._order(chosen)
        offsets = offsets_of(np.array([len(rows) for _, rows in chosen]))
        for first in range(0, len(order), _JOBS_AT_ONCE):
            places = order[first : first + _JOBS_AT_ONCE]
            ascending = np.sort(places)
            bounds = ascending.searchsorted(offsets)
            jobs = []
            for number in np.flatnonzero(np.diff(bounds)).tolist():
                page, rows = chosen[number]
                own = ascending[bounds[number] : bounds[number + 1]]
                jobs += page.jobs(rows[own - offsets[number]])
            yield [jobs[place] for place in ascending.searchsorted(places).tolist()]

    def _order(self, chosen: Rows) -> Ints:
        """Ties stay in the order of their arrival, or its reverse."""
        values_of, limit = figure(self.query.sort), self.query.limit
        values = np.concatenate([values_of(page, self.now_ns)[rows] for page, rows in chosen])
        if self.query.descending:
            values = -values[::-1]
        values[np.isnan(values)] = np.inf
        if limit is not None and limit < len(values):
            last = np.partition(values, limit)[limit]
            places = np.flatnonzero(values < last)
            places = np.concatenate([places, np.flatnonzero(values == last)[:limit]])
            order = places[values[places].argsort(kind="stable")][:limit]
        else:
            order = values.argsort(kind="stable")
        return len(values) - 1 - order if self.query.descending else order


def select(pages: list[Page], query: JobQuery, now_ns: int) -> Selection:
    figure(query.sort)
    if query.id is None:
        return Selection(list(_shares(pages, query)), query, now_ns, 0)
    (word,) = _encoded(query.id)
    likely = (page for page in pages if page.outline.may_begin_an_id(word))
    found = ((page, _bears(query.id, page).nonzero()[0]) for page in likely)
    bearers = [(page, rows) for page, rows in found if len(rows)]
    filters = [_in_stage(query), *_time_filters(query), *_field_filters(query)]
    passes = [_mask(page, filters)[rows] for page, rows in bearers]
    other_jobs = 0
    if bearers and not query.every_job:
        passing = np.concatenate(passes)
        runs = [job for page, rows in bearers for job in page.jobs(rows)]
        jobs = [places for places in lineages(runs) if passing[places].any()]
        for places in jobs[:-1]:
            passing[places] = False
        other_jobs = len(jobs[:-1])
        passes = np.split(passing, np.cumsum([len(each) for each in passes[:-1]], dtype=int))
    kept = ((page, rows[mask]) for (page, rows), mask in zip(bearers, passes, strict=True))
    shares = [_Share(page, len(rows), rows) for page, rows in kept if len(rows)]
    return Selection(shares, query, now_ns, other_jobs)


def _shares(pages: Iterable[Page], query: JobQuery) -> Iterator[_Share]:
    """A page is decoded only for what its outline leaves open."""
    stages, in_stage = stages_in(query), _in_stage(query)
    by_time, by_field = list(_time_filters(query)), list(_field_filters(query))
    for page in pages:
        outline = page.outline
        if not (outline.may_overlap(query) and (size := outline.count(stages))):
            continue
        filters = by_field if outline.all_overlap(query) else by_time + by_field
        if not filters:
            yield _Share(page, size)
        elif len(rows := _mask(page, filters + [in_stage] * (size < page.rows)).nonzero()[0]):
            yield _Share(page, len(rows), rows)


def _mask(page: Page, filters: list[Filter]) -> Mask:
    mask = np.ones(page.rows, np.bool_)
    for each in filters:
        mask &= each(page)
        if not mask.any():
            break
    return mask


def _in_stage(query: JobQuery) -> Filter:
    wanted = np.isin(np.arange(STAGES), stages_in(query))
    return lambda page: wanted[page.stages]


def _time_filters(query: JobQuery) -> Iterator[Filter]:
    if (since_ns := query.since_ns) is not None:
        yield lambda page: ((ends := page.ends) >= since_ns) | (ends == MISSING)
    if (until_ns := query.until_ns) is not None:
        yield lambda page: page.begins <= until_ns


def _field_filters(query: JobQuery) -> Iterator[Filter]:
    """The cheapest first."""
    for name in ("user", "account", "state", "partition", "cluster"):
        if (choice := getattr(query, name)) is not None:
            yield partial(Page.where, name=name, codes_in=partial(_equal, _encoded(choice)))
    if query.finding is not None:
        listed = partial(_listed, set(_encoded(query.finding)))
        yield partial(Page.where, name=SUMMARY + "findings", codes_in=listed)
    if query.host is not None:
        yield partial(_has_host, host_keys(query.host))
    if query.name:
        yield partial(Page.where, name="name", codes_in=partial(_holding, *_encoded(query.name)))


def _encoded(choice: Choice) -> list[bytes]:
    texts = [choice] if isinstance(choice, str) else choice or ()
    return [text.encode(errors="replace") for text in texts]


def _equal(words: list[bytes], joined: bytes) -> list[int]:
    places = [joined.find(EDGE + word + EDGE) for word in words]
    return [joined.count(EDGE, 0, place) + 1 for place in places if place >= 0]


def _listed(items: set[bytes], joined: bytes) -> list[int]:
    words = enumerate(joined.split(EDGE)[1:-1], 1)
    return [code for code, word in words if not items.isdisjoint(word.split(b","))]


def _holding(part: bytes, joined: bytes) -> Ints:
    text = np.frombuffer(joined, np.uint8)
    return np.flatnonzero(text == EDGE[0]).searchsorted(_places(part, text))


def _places(part: bytes, text: Bytes) -> Ints:
    """Of every find. bytes.find would cost a call for each, and is slow among digits."""
    places = np.flatnonzero(text == part[-1]) - (len(part) - 1)
    places = places[places.searchsorted(0) :]
    for offset, byte in enumerate(part[:-1]):
        if not len(places := places[text[places + offset] == byte]):
            break
    return places


def _bears(id: str, page: Page) -> Mask:
    (word,) = _encoded(id)

    def own(joined: bytes, children: bool) -> list[int]:
        text = np.frombuffer(joined, np.uint8)
        starts = _places(EDGE + word, text[:-1])
        starts = starts[_ENDS_AN_ID[text[starts + len(word) + 1]]]
        if not len(starts):
            return []
        words, codes = joined.split(EDGE), np.flatnonzero(text == EDGE[0]).searchsorted(starts) + 1
        return [
            code
            for code in codes.tolist()
            if words[code] == word or (children and parent_id(words[code].decode()) == id)
        ]

    by_id = page.where("id", partial(own, children=True))
    return by_id | page.where("raw_id", partial(own, children=False))


def _has_host(keys: Ints, page: Page) -> Mask:
    mask = np.zeros(page.rows, np.bool_)
    if page.hosts:
        mask[page.hosts.rows_with(keys)] = True
    return mask
