"""rackloop map."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby

from rackloop.cli.terminal import print_lines, print_table, table_lines
from rackloop.controllers.mapping import launch_files
from rackloop.controllers.mapping.allocation import Node, allocated_nodes, nodes_of_shape
from rackloop.controllers.mapping.grammar import parse_request
from rackloop.controllers.mapping.layout import Layout
from rackloop.core.errors import BadInput

_BACKGROUNDS = (117, 215, 114, 217, 183, 187, 152, 229)  # of xterm's 256, all under black text


def map(
    request: str,
    /,
    *programs: str,
    shape: str | None = None,
    hosts: str | None = None,
    json: bool = False,
    multi_prog: bool = False,
    hostfile: bool = False,
    rankfile: bool = False,
) -> None:
    """Share an allocation's slots out between programs.

    Each term is a job: E takes one slot of each node, numa or slot; a number takes that many; and
    those with A share the rest, dealt over nodes or NUMA domains or else in one piece.

    Examples:

    ```
    rackloop map 'Enode,A,A' --shape 4x2x4
    rackloop map 'Anuma,Anuma' --shape 2x2x8 --json
    rackloop map 'Enode,A' ./io './solver in.dat' --multi-prog > ranks.conf
    ```

    Parameters
    ----------
    request
        Terms such as Enode, 2numa, 16 or A, between commas.
    programs
        For --multi-prog: each job's program, quoted together with its arguments.
    shape
        Nodes, NUMA domains and slots, such as 4x2x8. Default: the Slurm job that this runs in.
    hosts
        The names of the shape's nodes, as a hostlist.
    json
        Nested lists of the shape, with each slot's job or null.
    multi_prog
        The file for `srun --multi-prog`.
    hostfile
        The host of each rank in that file, which srun needs if some slots stay free.
    rankfile
        The rankfile for Open MPI's `mpirun`.
    """
    if json + multi_prog + hostfile + rankfile > 1:
        raise BadInput("give one of --json, --multi-prog, --hostfile and --rankfile")
    if programs and not multi_prog:
        raise BadInput(f"{programs[0]!r} is taken for a program, which only --multi-prog needs")
    if hosts is not None and shape is None:
        raise BadInput("--hosts names the nodes of a --shape")
    terms = parse_request(request)
    layout = Layout(
        terms, allocated_nodes(os.environ) if shape is None else nodes_of_shape(shape, hosts)
    )
    if json:
        _print_json(layout)
    elif multi_prog:
        lines = launch_files.multi_prog(layout, programs)
        sys.stdout.buffer.write(os.fsencode("\n".join(lines) + "\n"))
    elif hostfile:
        print_lines(launch_files.hostfile(layout))
    elif rankfile:
        print_lines(launch_files.rankfile(layout))
    else:
        print_lines([*_drawing(layout), ""])
        _print_legend(layout)


def _print_json(layout: Layout) -> None:
    cells = {term.job: str(term.job) for term in layout.terms} | {None: "null"}
    nodes = (_spelt(node, jobs, cells, ",") for node, jobs in layout.by_node())
    print("[[", "],[".join(nodes), "]]", sep="")


def _spelt(node: Node, jobs: list[int | None], cells: Mapping[int | None, str], gap: str) -> str:
    """Each domain in brackets. A list for each of millions would take gigabytes."""
    pieces = [gap] * (2 * len(jobs) - 1)
    pieces[::2] = [cells[job] for job in jobs]
    pieces[2 * node.slots - 1 :: 2 * node.slots] = [f"]{gap}["] * (node.domains - 1)
    return f"[{''.join(pieces)}]"


def _drawing(layout: Layout) -> Iterator[str]:
    """A row for each run of nodes that look alike."""
    width = len(str(len(layout.terms) - 1))
    cells = {term.job: f"{term.job:>{width}}" for term in layout.terms} | {None: ".".rjust(width)}
    if sys.stdout.isatty():
        for job in range(len(layout.terms)):
            cells[job] = f"\x1b[30;48;5;{_BACKGROUNDS[job % len(_BACKGROUNDS)]}m{cells[job]}\x1b[0m"
    names, pictures = [], []
    for (_, jobs), alike in groupby(layout.by_node(), lambda row: (row[0].slots, row[1])):
        first, *others = (node for node, _ in alike)
        names.append(f"{first.name} to {others[-1].name}" if others else first.name)
        pictures.append(_spelt(first, jobs, cells, " "))
    padded = table_lines(None, [names, ["|"] * len(names)])
    return (f"{name} {picture}" for name, picture in zip(padded, pictures, strict=True))


def _print_legend(layout: Layout) -> None:
    slots = Counter(layout.jobs)
    nodes = Counter(job for _, jobs in layout.by_node() for job in set(jobs))
    names = {term.job: (str(term.job), term.text) for term in layout.terms} | {None: (".", "free")}
    rows = [(*names[job], f"{slots[job]:,}", f"{nodes[job]:,}") for job in names if slots[job]]
    print_table(["job", "term", "slots", "nodes"], rows, right=(0, 2, 3))
