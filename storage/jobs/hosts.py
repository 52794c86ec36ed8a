"""Hostlists as ranges of integers, so that finding a host's jobs expands none of them."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, repeat

import msgspec
import numpy as np

from rackloop.core.arrays import Ints, spread
from rackloop.core.hostlists import MOST_HOSTS, Term, terms_of
from rackloop.core.sized_cache import SizedCache
from rackloop.storage.jobs.columns import pack, unpack

JOB_HOSTS = 100_000

_LAST_NUMBER = re.compile(r"([0-9]{1,6})([^0-9]*)$")
_NUMBER_BITS = 20
_RECENT_BYTES, _ENTRY_BYTES = 16 << 20, 400
_NO_RANGES = np.empty((0, 2), np.int64)


def _key(host: str) -> int:
    """Consecutive for n08, n09 and n10: a hash of the name's shape, then its last number."""
    shape, number = _parted(host)
    return int.from_bytes(_digest(shape), "little") >> (_NUMBER_BITS + 1) << _NUMBER_BITS | number


def _parted(host: str) -> tuple[str, int]:
    if not (found := _LAST_NUMBER.search(host)):
        return host, 0
    return f"{host[: found.start()]}[{len(found[1])}]{found[2]}", int(found[1])


def _digest(shape: str) -> bytes:
    return hashlib.blake2b(shape.encode(), digest_size=8).digest()


def host_keys(hostlist: str) -> Ints:
    """Sorted."""
    spans = chain.from_iterable(map(_spans, terms_of(hostlist, MOST_HOSTS)))
    firsts, lengths = np.fromiter(chain.from_iterable(spans), np.int64).reshape(-1, 2).T
    return np.sort(spread(firsts, lengths))


def host_ranges(hostlist: str) -> Ints:
    """A row with the first key and the length of each, for one job."""
    return _recent[hostlist]


_recent: SizedCache[str, Ints] = SizedCache(
    lambda hostlist: _merged(hostlist),
    lambda hostlist, ranges: len(hostlist) + ranges.nbytes + _ENTRY_BYTES,
    _RECENT_BYTES,
)


def _merged(hostlist: str) -> Ints:
    ranges: list[int] = []
    end = -1
    for first, length in sorted(chain.from_iterable(map(_spans, terms_of(hostlist, JOB_HOSTS)))):
        if first > end:
            ranges += first, 0
        end = max(end, first + length)
        ranges[-1] = end - ranges[-2]
    return np.array(ranges, np.int64).reshape(-1, 2)


def _spans(term: Term) -> Iterator[tuple[int, int]]:
    """First keys and lengths. If the last bracket holds the last number, its range stays one."""
    ending = term.texts[-1]
    if not term.brackets or _LAST_NUMBER.search(ending):
        yield from zip(_scattered_keys(term), repeat(1))
        return
    for opening in Term(term.texts[:-1], term.brackets[:-1]).names():
        yield from _bracket_spans(opening, term.brackets[-1], ending)


def _bracket_spans(
    opening: str, ranges: list[tuple[range, int]], ending: str
) -> Iterator[tuple[int, int]]:
    """Numbers of one shape share a hash, which would otherwise cost most of a scattered list."""
    alike, alike_width, offset = range(0), 0, 0
    for numbers, width in ranges:
        first = numbers.start
        while first < numbers.stop:
            if width != alike_width or first not in alike:
                # The shape changes with the count of digits, and with any but the last six.
                digits = f"{first:0{width}}"
                alike = range(first, min(10 ** len(digits), (first // 10**6 + 1) * 10**6))
                alike_width, offset = width, _key(opening + digits + ending) - first
            stop = min(numbers.stop, alike.stop)
            yield offset + first, stop - first
            first = stop


def _scattered_keys(term: Term) -> Iterable[int]:
    """In `n[1-9]-ib0`, all names have the same last number, and each a shape of its own."""
    ending = term.texts[-1]
    found = _LAST_NUMBER.search(ending)
    if not (term.brackets and found and found.start()):
        return map(_key, term.names())
    shape, number = _parted(ending)
    shapes = Term([*term.texts[:-1], shape], term.brackets).names()
    hashes = np.fromiter(map(_digest, shapes), "S8").view("<u8")
    keys: list[int] = np.sort(hashes >> (_NUMBER_BITS + 1) << _NUMBER_BITS | number).tolist()
    return keys


class HostIndex(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The ranges of a page's rows."""

    rows: bytes
    firsts: bytes
    lengths: bytes

    @classmethod
    def of(cls, hostlists: Mapping[int, str | None], others: "HostIndex | None") -> "HostIndex":
        """The hostlists are by row. The other rows' are not read again, since some take long."""
        each = [host_ranges(own) if own else _NO_RANGES for own in hostlists.values()]
        rows = np.fromiter(hostlists, np.int64)
        owners = rows.repeat([len(ranges) for ranges in each])
        table = np.column_stack([owners, np.concatenate([_NO_RANGES, *each])])
        if others:
            old = np.column_stack([*map(unpack, msgspec.structs.astuple(others))])
            table = np.concatenate([old[~np.isin(old[:, 0], rows)], table])
        return cls(*map(pack, table[table[:, 0].argsort(kind="stable")].T.copy()))

    def rows_with(self, sorted_keys: Ints) -> Ints:
        firsts = unpack(self.firsts)
        below, within = sorted_keys.searchsorted([firsts, firsts + unpack(self.lengths)])
        rows: Ints = unpack(self.rows)[below < within]
        return rows
