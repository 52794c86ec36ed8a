"""Writing many hosts as one hostlist."""

import re
import string
from collections import defaultdict
from collections.abc import Iterable, Mapping

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

# ClusterShell would read other characters as its operators.
_FOLDABLE = re.compile(r"(?!.*\d{10})[A-Za-z0-9][\w.-]{0,253}", re.ASCII)
_DIGITS = re.compile(r"[0-9]+")
_TOGETHER = 200  # lists of the last number, for which folding takes more than linear time


def fold(hosts: Iterable[str]) -> str:
    """Names that a hostlist cannot hold come last, as they are."""
    shapes: dict[tuple[str, ...], list[str]] = defaultdict(list)
    others = []
    for host in sorted(set(hosts), key=_natural_order):
        if _FOLDABLE.fullmatch(host):
            shapes[tuple(_DIGITS.split(host))].append(host)
        else:
            others.append(host)
    terms = []
    for shape, names in shapes.items():
        rows = _by_last_number(names, shape[-1]) if len(shape) > 1 else names
        for first in range(0, len(rows), _TOGETHER):
            some = rows[first : first + _TOGETHER]
            terms.append(str(NodeSet.fromlist(some, resolver=RESOLVER_NOGROUP)))
    return ",".join(terms + others)


def _by_last_number(names: list[str], ending: str) -> list[str]:
    """Such as `r1n[01,02,03]`, which ClusterShell reads many times as fast as its names."""
    numbers = defaultdict(list)
    for name in names:
        body = name.removesuffix(ending)
        start = body.rstrip(string.digits)
        numbers[start].append(body.removeprefix(start))
    return [f"{start}[{','.join(own)}]{ending}" for start, own in numbers.items()]


def label_order(labels: Mapping[str, str]) -> tuple[str, list[str]]:
    """A sort key that goes by host first, and puts n2 before n10."""
    return _natural_order(labels.get("host", "")), [*labels.values()]


def _natural_order(text: str) -> str:
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), text)
