"""Some thousand rows of the table: the value of one document. A page never changes."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from rackloop.core.arrays import Ints, Mask
from rackloop.core.errors import Damaged
from rackloop.core.jobs import Job
from rackloop.storage.jobs.columns import EDGE, MISSING, Column, nothing, present
from rackloop.storage.jobs.fields import KINDS, SUMMARISED, columns_of, jobs_of
from rackloop.storage.jobs.hosts import HostIndex
from rackloop.storage.jobs.outline import ENDED, HAS_SUMMARY, STARTED, Outline

_ALL = slice(None)


class Page(msgspec.Struct, frozen=True, dict=True):
    rows: int = 0
    columns: dict[str, Column] = {}  # those that a later release wrote are kept as they are
    hosts: HostIndex | None = None
    full: bool = False  # for good; only then may the next page exist

    @classmethod
    def decode(cls, name: str, value: bytes) -> "Page":
        try:
            return msgspec.msgpack.decode(value, type=cls) if value else cls()
        except ValueError as error:
            raise Damaged(f"the document {name!r} is not a page of jobs: {error}") from None

    @classmethod
    def keeping(cls, jobs: list[Job]) -> "Page":
        """For a page that is read whole again and again: it keeps its jobs as they are, too."""
        page = cls().changed(dict(enumerate(jobs)))
        vars(page)["kept"] = np.fromiter(jobs, object, len(jobs))
        return page

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    def check(self) -> None:
        """Raises what its codecs do, if any of it does not decode."""
        for column in self.columns.values():
            column.values(self.rows, _ALL)
        if self.hosts:
            self.hosts.rows_with(np.zeros(1, np.int64))

    def column(self, name: str) -> Column | None:
        column = self.columns.get(name)
        return column if column and column.kind == KINDS[name].__name__ else None

    def numbers(self, name: str) -> NDArray[Any]:
        """Of a text, its codes."""
        column = self.column(name)
        return column.numbers(self.rows) if column else nothing(KINDS[name].__name__, self.rows)

    def words(self, name: str) -> list[bytes]:
        column = self.column(name)
        return column.words() if column else [b""]

    def values(self, name: str) -> list[Any]:
        column = self.column(name)
        return column.values(self.rows, _ALL) if column else [None] * self.rows

    def jobs(self, chosen: Ints | slice = _ALL) -> list[Job]:
        if (kept := vars(self).get("kept")) is not None:
            return list(kept[chosen])
        columns = {name: column for name in KINDS if (column := self.column(name))}
        return jobs_of({name: each.values(self.rows, chosen) for name, each in columns.items()})

    def where(self, name: str, codes_in: Callable[[bytes], Ints | list[int]]) -> Mask:
        """The rows with the codes that `codes_in` finds among a text's joined words."""
        column = self.column(name)
        if not (column and len(codes := codes_in(column.joined_words()))):
            return np.zeros(self.rows, np.bool_)
        wanted = np.zeros(self.rows + 1, np.bool_)
        wanted[codes] = True
        mask: Mask = wanted[column.numbers(self.rows)]
        return mask

    def rows_named(self, ids: set[bytes], hashed: Ints) -> Ints:
        """Those with one of these as id or raw id. `hashed` is their `hashes`."""
        few, many = sorted((hashed, self._id_hashes), key=len)
        if not (many.take(many.searchsorted(few), mode="clip") == few).any():
            return np.empty(0, np.int64)

        def among(joined: bytes) -> list[int]:
            return [code for code, word in enumerate(joined.split(EDGE)) if word and word in ids]

        return np.flatnonzero(self.where("id", among) | self.where("raw_id", among))

    def changed(self, jobs: Mapping[int, Job]) -> "Page":
        """With these rows replaced, or added in order. Only columns that differ are encoded."""
        rows = max(self.rows, max(jobs, default=-1) + 1)
        columns, hosts = dict(self.columns), self.hosts
        kept = np.array([row for row in jobs if row < self.rows], np.int64)
        for name, values in columns_of(list(jobs.values())).items():
            column = self.column(name)
            before = column.values(self.rows, kept) if column else [None] * len(kept)
            if (*before, *[None] * (len(jobs) - len(kept))) == values:
                continue
            whole = self.values(name) + [None] * (rows - self.rows)
            if name == "nodes":
                moved = {row: job.nodes for row, job in jobs.items() if job.nodes != whole[row]}
                hosts = HostIndex.of(moved, hosts)
            for row, value in zip(jobs, values, strict=True):
                whole[row] = value
            columns[name] = Column.of(KINDS[name], whole)
        return Page(rows, columns, hosts, self.full)

    # These are not kept: they decode in microseconds, and would add a third to the memory.
    @property
    def starts(self) -> Ints:
        return self.numbers("start_ns")

    @property
    def ends(self) -> Ints:
        return self.numbers("end_ns")

    @property
    def begins(self) -> Ints:
        """The start, else the submission, else the end."""
        times = self.starts
        for instead in ("submit_ns", "end_ns"):
            if times.min(initial=0) == MISSING:
                times = np.where(times == MISSING, self.numbers(instead), times)
        return times

    @property
    def stages(self) -> Ints:
        has_summary = present(self.numbers(SUMMARISED))
        stages: Ints = present(self.starts) * STARTED + present(self.ends) * ENDED
        return stages + has_summary * HAS_SUMMARY

    @cached_property
    def outline(self) -> Outline:
        return Outline.of(self.stages, self.begins, self.ends, self._ids())

    @cached_property
    def open_rows(self) -> Ints:
        return np.flatnonzero(self.ends == MISSING)

    @cached_property
    def _id_hashes(self) -> Ints:
        return hashes(set(self._ids()))

    def _ids(self) -> list[bytes]:
        are_alike = self.column("id") == self.column("raw_id")
        return self.words("id")[1:] + ([] if are_alike else self.words("raw_id")[1:])


def hashes(words: Iterable[bytes]) -> Ints:
    return np.sort(np.fromiter(map(hash, words), np.int64))
