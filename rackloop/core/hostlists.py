"""Slurm's hostlists, such as `n[01-32],io1`."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from rackloop.core.errors import BadInput

MOST_HOSTS = 1_000_000
_LONGEST_NAME = 255  # as in DNS; it bounds what a short list can expand to
_QUOTED = 100  # characters

# Atomic, since Python before 3.11.5 misreads a possessive `(?:...)++`.
_TERM = re.compile(r"(?>[^\[\],\s]|\[[^\[\]]*\])++")
_BRACKETS = re.compile(r"\[([^\]]*)\]")
_RANGE = re.compile(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*")
_COUNT = re.compile(r"\s*([0-9]{1,9})(?:\(x([0-9]{1,9})\))?\s*")
_EMPTY = ("None assigned", "(null)")  # what Slurm prints for a job without nodes


class Term(NamedTuple):
    """What stands between two commas: its texts, and the brackets that part them."""

    texts: list[str]
    brackets: list[list[tuple[range, int]]]  # ranges, and the widths that numbers are padded to

    def names(self) -> Iterator[str]:
        choices = [[self.texts[0]]]
        for ranges, text in zip(self.brackets, self.texts[1:], strict=True):
            choices.append([str(n).zfill(width) + text for each, width in ranges for n in each])
        return map("".join, itertools.product(*choices))


def expand(hostlist: str, most: int = MOST_HOSTS) -> list[str]:
    """The names in the order written, so that two lists pair up; ClusterShell would sort them."""
    return [name for term in terms_of(hostlist, most) for name in term.names()]


def terms_of(hostlist: str, most: int = MOST_HOSTS) -> list[Term]:
    if hostlist.strip() in _EMPTY:
        return []
    if _TERM.sub("", hostlist).strip(", \t\r\n"):
        raise BadInput(f"the brackets of the hostlist {_quoted(hostlist)} do not match")
    terms, hosts = [], 0
    for found in _TERM.finditer(hostlist):
        pieces = _BRACKETS.split(found[0])
        term = Term(pieces[::2], [_ranges(piece, hostlist) for piece in pieces[1::2]])
        widths = (max(width for _, width in ranges) for ranges in term.brackets)
        if term.brackets and sum(map(len, term.texts)) + sum(widths) > _LONGEST_NAME:
            raise BadInput(
                f"{_quoted(found[0])} gives names of more than {_LONGEST_NAME} characters"
            )
        hosts += math.prod(sum(len(numbers) for numbers, _ in each) for each in term.brackets)
        if hosts > most:
            raise BadInput(f"the hostlist {_quoted(hostlist)} names more than {most:,} hosts")
        terms.append(term)
    return terms


def counts_by_host(text: str, hosts: int) -> list[int] | None:
    """`8(x2),4` as 8, 8, 4. None unless it gives a positive count for each of so many hosts."""
    terms = [_COUNT.fullmatch(term) for term in text.split(",")]
    counts = [(int(term[1]), int(term[2] or 1)) for term in terms if term and int(term[1])]
    if len(counts) < len(terms) or sum(times for _, times in counts) != hosts:
        return None
    return [count for count, times in counts for _ in range(times)]


def _ranges(text: str, hostlist: str) -> list[tuple[range, int]]:
    ranges = []
    for piece in text.split(","):
        found = _RANGE.fullmatch(piece)
        numbers = range(int(found[1]), int(found[2] or found[1]) + 1) if found else None
        if not (found and numbers):
            raise BadInput(
                f"{_quoted(piece)} in the hostlist {_quoted(hostlist)} is not a range like 01-32"
            )
        ranges.append((numbers, len(found[1])))
    return ranges


def _quoted(text: str) -> str:
    return repr(text[:_QUOTED]) + "…" * (len(text) > _QUOTED)
