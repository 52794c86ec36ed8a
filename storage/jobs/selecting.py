"""Filtering and sorting the table, a page at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from rackloop.core.arrays import Bytes, Ints, Mask, offsets_of
from rackloop.core.job_queries import Choice, JobQuery
from rackloop.core.jobs import Job, parent_id
from rackloop.storage.jobs.columns import EDGE, MISSING, present
from rackloop.storage.jobs.fields import SUMMARISED, SUMMARY
from rackloop.storage.jobs.figures import begins, figure
from rackloop.storage.jobs.hosts import host_keys
from rackloop.storage.jobs.lineage import lineages
from rackloop.storage.jobs.page import Page

_JOBS_AT_ONCE = 50_000
_ENDS_AN_ID = np.isin(np.arange(256), list(EDGE + b"_+"))  # or its parent's, by byte

Filter = Callable[[Page], Mask]
Rows = list[tuple[Page, Ints]]  # none of them empty


@dataclass(frozen=True)
class Selection:
    """It stays as it is, whatever happens to the table."""

    rows: Rows
    query: JobQuery
    now_ns: int
    other_jobs: int

    @property
    def total(self) -> int:
        return sum(len(rows) for _, rows in self.rows)

    def jobs(self) -> Iterator[list[Job]]:
        """Sorted and limited, some at a time."""
        if not self.rows:
            return
        order = self._order()
        offsets = offsets_of(np.array([len(rows) for _, rows in self.rows]))
        for first in range(0, len(order), _JOBS_AT_ONCE):
            places = order[first : first + _JOBS_AT_ONCE]
            ascending = np.sort(places)
            bounds = ascending.searchsorted(offsets)
            jobs = []
            for number in np.flatnonzero(np.diff(bounds)).tolist():
                page, rows = self.rows[number]
                own = ascending[bounds[number] : bounds[number + 1]]
                jobs += page.jobs(rows[own - offsets[number]])
            yield [jobs[place] for place in ascending.searchsorted(places).tolist()]

    def _order(self) -> Ints:
        """Ties stay in the order of their arrival, or its reverse."""
        values_of, limit = figure(self.query.sort), self.query.limit
        values = np.concatenate([values_of(page, self.now_ns)[rows] for page, rows in self.rows])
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
    filters = list(_filters(query))
    if query.id is None:
        return Selection(_passing(pages, filters), query, now_ns, 0)
    bearers = _passing(pages, [partial(_bears, query.id)])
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
    chosen = zip(bearers, passes, strict=True)
    kept = [(page, rows[mask]) for (page, rows), mask in chosen if mask.any()]
    return Selection(kept, query, now_ns, other_jobs)


def _passing(pages: Iterable[Page], filters: list[Filter]) -> Rows:
    found = [(page, _mask(page, filters).nonzero()[0]) for page in pages]
    return [(page, rows) for page, rows in found if len(rows)]


def _mask(page: Page, filters: list[Filter]) -> Mask:
    mask = np.ones(page.rows, np.bool_)
    for each in filters:
        mask &= each(page)
        if not mask.any():
            break
    return mask


def _filters(query: JobQuery) -> Iterator[Filter]:
    """The cheapest first."""
    if query.ended is not None:
        yield lambda page: present(page.ends) == query.ended
    if query.started is not None:
        yield lambda page: present(page.starts) == query.started
    if (since_ns := query.since_ns) is not None:
        yield lambda page: (page.ends >= since_ns) | (page.ends == MISSING)
    if (until_ns := query.until_ns) is not None:
        yield lambda page: begins(page) <= until_ns
    if query.summarised is not None:
        yield lambda page: present(page.numbers(SUMMARISED)) == query.summarised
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
