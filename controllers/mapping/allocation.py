"""The nodes that are shared out: those of a given shape, or of the Slurm job that this runs in."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from rackloop.core.errors import BadInput
from rackloop.core.hostlists import MOST_HOSTS, counts_by_host, expand

MOST_SLOTS = 10_000_000

_SHAPE = re.compile(r"\s*[x*\u00d7]\s*".join(["([0-9]{1,18})"] * 3), re.IGNORECASE)
_HARDWARE = re.compile(r"^(\S+)" + r" +([1-9][0-9]{0,8})" * 3 + " *$", re.MULTILINE)


class Node(NamedTuple):
    name: str
    domains: int
    slots: int  # in each domain
    cores: int = 1  # of each slot


def nodes_of_shape(shape: str, hostlist: str | None) -> list[Node]:
    """Without a hostlist they are +n0, +n1 and so on, as Open MPI calls an allocation's nodes."""
    found = _SHAPE.fullmatch(shape.strip())
    count, domains, slots = map(int, found.groups()) if found else (0, 0, 0)
    if not 0 < count * domains * slots <= MOST_SLOTS or count > MOST_HOSTS:
        raise BadInput(
            f"{shape[:60]!r} is not a shape like 4x2x8: nodes, NUMA domains in each, and slots in "
            f"each of those, for 1 to {MOST_SLOTS:,} slots on up to {MOST_HOSTS:,} nodes"
        )
    names = [f"+n{number}" for number in range(count)] if hostlist is None else expand(hostlist)
    if len(names) != count or len(set(names)) != count:
        raise BadInput(f"the shape needs {count:,} different hosts, which {hostlist!r} is not")
    return [Node(name, domains, slots) for name in names]


def allocated_nodes(environ: Mapping[str, str]) -> list[Node]:
    """A slot is a task, and a domain is a socket of a node that the job has whole."""
    if not (hostlist := environ.get("SLURM_JOB_NODELIST")):
        raise BadInput("this is not inside a Slurm job; give a shape, such as --shape 4x2x8")
    hosts = expand(hostlist)
    tasks = _counts(environ, "SLURM_TASKS_PER_NODE", hosts)
    cpus = _counts(environ, "SLURM_JOB_CPUS_PER_NODE", hosts)
    hardware = _hardware(hostlist)
    nodes = []
    for host, slots, own in zip(hosts, tasks, cpus, strict=True):
        if host not in hardware:
            raise BadInput(f"sinfo does not list the CPUs, sockets and cores of the node {host}")
        whole, sockets, cores = hardware[host]
        domains = sockets if own >= whole and not slots % sockets else 1
        own_cores = sockets * cores * own // whole
        nodes.append(Node(host, domains, slots // domains, max(1, own_cores // slots)))
    return nodes


def _counts(environ: Mapping[str, str], name: str, hosts: list[str]) -> list[int]:
    counts = counts_by_host(environ.get(name, ""), len(hosts))
    if not counts or sum(counts) > MOST_SLOTS:
        raise BadInput(
            f"{name} is {environ.get(name)!r}, which does not fit the job's {len(hosts):,} nodes; "
            "run this in the job's script, and not under srun"
        )
    return counts


def _hardware(hostlist: str) -> dict[str, tuple[int, ...]]:
    """Each node's CPUs, sockets, and cores in a socket."""
    from rackloop.collectors.slurm.commands import Commands
    from rackloop.collectors.slurm.config import SlurmConfig

    options = ("--all", "--Node", "--noheader", f"--nodes={hostlist}", "--format=%N %c %X %Y")
    shown = Commands(SlurmConfig()).run("sinfo", *options).decode(errors="replace")
    return {name: tuple(map(int, numbers)) for name, *numbers in _HARDWARE.findall(shown)}
