"""Hostlists as ranges of integers, so that finding a host's jobs expands none of them."""

import hashlib
import re
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from rackloop.core.arrays import Ints, offsets_of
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
    found = _LAST_NUMBER.search(host)
    shape = f"{host[: found.start()]}[{len(found[1])}]{found[2]}" if found else host
    digest = int.from_bytes(hashlib.blake2b(shape.encode(), digest_size=8).digest(), "little")
    return digest >> (_NUMBER_BITS + 1) << _NUMBER_BITS | (int(found[1]) if found else 0)


def host_keys(hostlist: str) -> Ints:
    """Sorted."""
    firsts, lengths = _merged(hostlist, MOST_HOSTS).T
    keys: Ints = np.arange(lengths.sum()) + (firsts - offsets_of(lengths)[:-1]).repeat(lengths)
    return keys


def host_ranges(hostlist: str) -> Ints:
    """A row with the first key and the length of each, for one job."""
    return _recent[hostlist]


_recent: SizedCache[str, Ints] = SizedCache(
    lambda hostlist: _merged(hostlist, JOB_HOSTS),
    lambda hostlist, ranges: len(hostlist) + ranges.nbytes + _ENTRY_BYTES,
    _RECENT_BYTES,
)


def _merged(hostlist: str, most: int) -> Ints:
    ranges: list[int] = []
    end = -1
    for first, length in sorted(span for term in terms_of(hostlist, most) for span in _spans(term)):
        if first > end:
            ranges += first, 0
        end = max(end, first + length)
        ranges[-1] = end - ranges[-2]
    return np.array(ranges, np.int64).reshape(-1, 2)


def _spans(term: Term) -> Iterator[tuple[int, int]]:
    """First keys and lengths. If the last bracket holds the last number, its range stays one."""
    ending = term.texts[-1]
    if not term.brackets or _LAST_NUMBER.search(ending):
        yield from ((_key(name), 1) for name in term.names())
        return
    for opening in Term(term.texts[:-1], term.brackets[:-1]).names():
        for numbers, width in term.brackets[-1]:
            first = numbers.start
            while first < numbers.stop:
                # The shape changes with the count of digits, and with any but the last six.
                digits = f"{first:0{width}}"
                stop = min(numbers.stop, 10 ** len(digits), (first // 10**6 + 1) * 10**6)
                yield _key(opening + digits + ending), stop - first
                first = stop


class HostIndex(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The ranges of a page's rows."""

    rows: bytes
    firsts: bytes
    lengths: bytes

    @classmethod
    def of(cls, hostlists: Sequence[str | None]) -> "HostIndex":
        each = [host_ranges(hostlist) if hostlist else _NO_RANGES for hostlist in hostlists]
        rows = np.arange(len(each)).repeat([len(ranges) for ranges in each])
        return cls(pack(rows), *map(pack, np.concatenate([_NO_RANGES, *each]).T.copy()))

    def rows_with(self, sorted_keys: Ints) -> Ints:
        firsts = unpack(self.firsts)
        below, within = sorted_keys.searchsorted([firsts, firsts + unpack(self.lengths)])
        rows: Ints = unpack(self.rows)[below < within]
        return rows
