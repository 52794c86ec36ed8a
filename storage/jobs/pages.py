"""The table's documents, as this agent last saw them.

Runs are in numbered pages, in the order of their arrival. Only the last page takes new rows, so of
two agents that add the same run, one fails its compare-and-set and finds the other's. Waiting jobs
come and go, and are spread over a fixed number of pages by their id.
"""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from rackloop.core.jobs import Job
from rackloop.storage.documents import Document, Documents
from rackloop.storage.jobs.namesakes import Run
from rackloop.storage.jobs.page import Page, hashes

PREFIX = "jobs/"
RUNS, WAITING = f"{PREFIX}runs/", f"{PREFIX}waiting/"
PAGE_ROWS = 2048
PAGE_BYTES = 1 << 20  # a quarter of a document, so that its rows have room to grow
_WAITING_PAGES = 16
_NO_ROWS = np.empty(0, np.int64)


class Overtaken(Exception):
    """Another agent has changed the page. It has been read again."""


def waiting_page(id: str) -> str:
    """Neighbouring ids share one, so that a poll changes few."""
    return f"{WAITING}{zlib.crc32(id[:-3].encode(errors='replace')) % _WAITING_PAGES}"


class Pages:
    """For one thread at a time."""

    def __init__(self, documents: Documents) -> None:
        self._documents = documents
        self._versions: dict[str, int] = {}
        self._pages: dict[str, Page] = {}
        self._names: list[str] = []  # in order

    def __getitem__(self, name: str) -> Page:
        return self._pages.get(name) or Page()

    def refresh(self) -> bool:
        """Whether anything was new."""
        before = dict(self._versions)
        for name, document in self._documents.newer((RUNS, WAITING), before):
            self._take(name, document)
        return self._versions != before

    def _take(self, name: str, document: Document) -> None:
        self._pages[name] = Page.decode(name, document.value)
        self._versions[name] = document.version

    def named(self, prefix: str) -> list[str]:
        if len(self._names) < len(self._pages):
            self._names = sorted(self._pages, key=lambda name: (len(name), name))
        return [name for name in self._names if name.startswith(prefix)]

    def runs_of(self, ids: set[str], all_open: bool) -> Iterator[Run]:
        """Those with one of these as id or raw id, and if wanted all that have not ended."""
        words = {id.encode(errors="replace") for id in ids}
        hashed, in_order = hashes(words), sorted(words)
        for name in self.named(RUNS):
            page = self._pages[name]
            rows = page.open_rows if all_open else _NO_ROWS
            if page.outline.may_have_any(in_order):
                rows = np.union1d(rows, page.rows_named(words, hashed))
            if len(rows):
                for row, job in zip(rows.tolist(), page.jobs(rows), strict=True):
                    yield Run(job, job, name, row)

    def write(self, name: str, page: Page) -> None:
        version = self._versions.get(name, 0)
        if not self._documents.swap(name, version, page.encode()):
            self._take(name, self._documents.read(name))
            raise Overtaken
        self._pages[name], self._versions[name] = page, version + 1

    def last(self) -> str:
        """The page that takes new runs."""
        number = int((self.named(RUNS) or ["0"])[-1].removeprefix(RUNS))
        return f"{RUNS}{number + self[f'{RUNS}{number}'].full}"

    def append(self, jobs: Sequence[Job]) -> None:
        most = PAGE_ROWS  # learnt from what fitted, since each attempt encodes the whole page
        while jobs:
            name = self.last()
            page = self[name]
            # Hostlists cost most, so no more are indexed than have a chance to fit.
            some = jobs[: min(most, PAGE_ROWS - page.rows)]
            lengths = np.cumsum([len(job.nodes or "") for job in some])
            count = int(lengths.searchsorted(PAGE_BYTES, "right")) or 1
            while True:
                longer = page.changed(dict(enumerate(jobs[:count], page.rows)))
                if (size := len(longer.encode())) <= PAGE_BYTES or count == 1:
                    break
                count //= 2
            is_full = longer.rows >= PAGE_ROWS or size > PAGE_BYTES
            self.write(name, replace(longer, full=is_full))
            jobs, most = jobs[count:], 2 * (longer.rows if is_full else count)
