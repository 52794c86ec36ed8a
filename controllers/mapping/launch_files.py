"""A layout as the files that srun and mpirun read."""

import shlex
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, starmap

from rackloop.controllers.mapping.allocation import Node
from rackloop.controllers.mapping.layout import Layout
from rackloop.core.errors import BadInput

_SRUN_FILE_BYTES = 60_000
_SRUN_LINE_BYTES = 4000


def multi_prog(layout: Layout, programs: Sequence[str]) -> list[str]:
    """Ranks count the slots that have a job, so srun's block distribution binds them in order."""
    if len(programs) != len(layout.terms):
        raise BadInput(
            f"give one program for each of the {len(layout.terms)} terms, not {len(programs)}; "
            "quote a program together with its arguments"
        )
    commands = list(map(_quoted, programs))
    ranges: list[list[str]] = [[] for _ in programs]
    first = size = 0
    for job, alike in groupby(job for job in layout.jobs if job is not None):
        last = first + len(list(alike)) - 1
        ranges[job].append(f"{first}-{last}" if last > first else str(first))
        _check_size(size := size + len(ranges[job][-1]))
        first = last + 1
    lines = [line for pair in zip(ranges, commands, strict=True) for line in _lines(*pair)]
    _check_size(len("\n".join(lines).encode(errors="surrogateescape")))
    return lines


def hostfile(layout: Layout) -> Iterator[str]:
    """The host of each rank of `multi_prog`."""
    if layout.nodes[0].name.startswith("+"):
        raise BadInput("a hostfile needs the nodes' names; give them with --hosts")
    return (node.name for _, node, _ in layout.taken())


def rankfile(layout: Layout) -> Iterator[str]:
    """Ranks go job by job, as mpirun gives them to `-n 4 first : -n 28 second`."""
    # In arrays, since sorting a tuple for each of millions of slots would take a gigabyte.
    by_job = [(list[Node](), array("i")) for _ in layout.terms]
    for job, node, slot in layout.taken():
        nodes, slots = by_job[job]
        nodes.append(node)
        slots.append(slot)
    for rank, (node, slot) in enumerate(chain.from_iterable(starmap(zip, by_job))):
        first = slot * node.cores
        cores = f"{first}-{first + node.cores - 1}" if node.cores > 1 else first
        yield f"rank {rank}={node.name} slot={cores}"


def _check_size(size: int) -> None:
    if size >= _SRUN_FILE_BYTES:
        raise BadInput(
            f"this file would be too long, since srun reads {_SRUN_FILE_BYTES:,} bytes at the "
            "most; launch with --rankfile instead"
        )


def _quoted(program: str) -> str:
    """srun knows single quotes and backslashes, and outside them replaces %t and %o."""
    try:
        words = shlex.split(program)
    except ValueError as error:
        raise BadInput(f"the program {program!r}: {error}") from None
    if not words or any("\n" in word for word in words):
        raise BadInput(f"the program {program!r} is empty or has a line break")
    return " ".join(
        word if word == shlex.quote(word) and "%" not in word else _in_quotes(word)
        for word in words
    )


def _in_quotes(word: str) -> str:
    return "'" + word.replace("'", r"'\''") + "'"


def _lines(ranges: list[str], command: str) -> Iterator[str]:
    room = _SRUN_LINE_BYTES - len(command.encode(errors="surrogateescape"))
    if (at_once := room // (max(map(len, ranges)) + 1)) < 1:
        raise BadInput(f"srun reads no program as long as {command[:40]!r}...; use a script")
    for first in range(0, len(ranges), at_once):
        yield f"{','.join(ranges[first : first + at_once])} {command}"
