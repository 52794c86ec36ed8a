"""Slurm's nodes and reservations, from scontrol or from slurmrestd."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from rackloop.collectors.slurm.commands import Commands
from rackloop.collectors.slurm.values import MEBIBYTE, gpus_in, is_absent
from rackloop.core.clock import SECOND
from rackloop.core.errors import Unavailable

_HARMLESS = {"IDLE", "PLANNED", "CLOUD", "DYNAMIC", "DYNAMIC_NORM"}
_BUSY = {"ALLOCATED", "MIXED", "COMPLETING"}
_OUT_OF_SERVICE = {"DOWN", "DRAIN", "FAIL", "FUTURE"}
_NODE_FIELDS = re.compile(
    r" (CPUTot|RealMemory|Gres|AvailableFeatures|State|Weight|Partitions)=(\S*)"
)
_RESERVATION = re.compile(
    r"^ReservationName=(.*?) StartTime=(\d{1,20}) EndTime=(?:(\d{1,20})|\S+) .*? Nodes=(\S*)",
    re.MULTILINE,
)
_NEVER_NS = 2**63 - 1


class Hardware(NamedTuple):
    cpus: int
    memory_bytes: int
    gpus: int
    features: tuple[str, ...]


class Node(NamedTuple):
    name: str
    states: tuple[str, ...] = ("IDLE",)  # in Slurm's words: the state, and then its flags
    partitions: tuple[str, ...] = ()
    weight: int = 1
    hardware: Hardware = Hardware(0, 0, 0, ())

    @property
    def is_idle(self) -> bool:
        """Up, powered, without a job, and neither drained nor reserved."""
        return _HARMLESS.issuperset(self.states)

    @property
    def takes_jobs(self) -> bool:
        """It is idle, or will be once its jobs have ended."""
        return _HARMLESS.issuperset(set(self.states) - _BUSY)

    @property
    def is_out_of_service(self) -> bool:
        return not _OUT_OF_SERVICE.isdisjoint(self.states)


class Reservation(NamedTuple):
    name: str
    start_ns: int
    end_ns: int
    nodes: str  # a hostlist


def nodes_by_commands(commands: Commands) -> list[Node]:
    """sinfo would be shorter, but it cuts a weight off after seven digits."""
    shown = commands.run("scontrol", "--all", "--oneliner", "show", "nodes")
    nodes = []
    for line in shown.decode(errors="replace").splitlines():
        if line.startswith("NodeName="):
            name = line.removeprefix("NodeName=").partition(" ")[0]
            # The first of each counts: free text, such as a reason, comes later.
            fields = dict(reversed(_NODE_FIELDS.findall(line)))
            try:
                hardware = _hardware(
                    fields["CPUTot"],
                    fields["RealMemory"],
                    fields["Gres"],
                    fields["AvailableFeatures"],
                )
                states, partitions = fields["State"].split("+"), fields.get("Partitions", "")
                weight = _number(fields["Weight"])
            except (KeyError, ValueError) as error:
                raise Unavailable(f"scontrol shows the node {name} oddly: {error}") from None
            nodes.append(Node(name, tuple(states), _words(partitions), weight, hardware))
    return nodes


@lru_cache(1 << 10)
def _hardware(cpus: str, memory: str, gres: str, features: str) -> Hardware:
    return Hardware(
        _number(cpus), _number(memory, MEBIBYTE), _number(gpus_in(gres)), _words(features)
    )


def reservations_by_commands(commands: Commands) -> list[Reservation]:
    shown = commands.run("scontrol", "--oneliner", "show", "reservations").decode(errors="replace")
    return [
        Reservation(name, _time_ns(start), _time_ns(end or 0) or _NEVER_NS, nodes)
        for name, start, end, nodes in _RESERVATION.findall(shown)
    ]


def nodes_of_json(records: Sequence[Mapping[str, Any]]) -> list[Node]:
    try:
        return [
            Node(
                _text(record["name"]),
                tuple(map(str.upper, _words(record["state"]) + _words(record.get("state_flags")))),
                _words(record.get("partitions")),
                _number(record["weight"]),
                Hardware(
                    _number(record["cpus"]),
                    _number(record["real_memory"], MEBIBYTE),
                    _number(gpus_in(record.get("gres") or "")),
                    _words(record.get("features")),
                ),
            )
            for record in records
        ]
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise Unavailable(f"slurmrestd shows a node oddly: {error!r}") from None


def reservations_of_json(records: Sequence[Mapping[str, Any]]) -> list[Reservation]:
    try:
        return [
            Reservation(
                _text(record["name"]),
                _time_ns(record["start_time"]),
                _time_ns(record["end_time"]) or _NEVER_NS,
                _text(record.get("node_list") or ""),
            )
            for record in records
        ]
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise Unavailable(f"slurmrestd shows a reservation oddly: {error!r}") from None


def _time_ns(seconds: Any) -> int:
    return min(max(int(_bare(seconds)), 0) * SECOND, _NEVER_NS)


def _number(value: Any, unit: int = 1) -> int:
    if not 0 <= (number := int(_bare(value)) * unit) < 2**63:
        raise ValueError("a number is negative, or has over 63 bits")
    return number


def _bare(number: Any) -> Any:
    """Later versions wrap some in an object."""
    return number["number"] if isinstance(number, dict) else number


def _text(value: Any) -> str:
    return msgspec.convert(value, str)


def _words(value: str | Sequence[str] | None) -> tuple[str, ...]:
    if isinstance(value, str):
        return () if is_absent(value) else tuple(value.split(","))
    return tuple(map(_text, value or ()))
