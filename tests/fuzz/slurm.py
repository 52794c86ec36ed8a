"""What Slurm's commands and slurmrestd answer, with neither of them there."""

import re
from unittest import mock

import msgspec

from rackloop.collectors.slurm import commands, nodes
from rackloop.collectors.slurm.commands import Commands
from rackloop.collectors.slurm.config import SlurmConfig
from rackloop.controllers.mapping import launch_files
from rackloop.controllers.mapping.allocation import allocated_nodes
from rackloop.controllers.mapping.grammar import parse_request
from rackloop.controllers.mapping.layout import Layout
from rackloop.core.errors import BadInput, Unavailable
from tests.fuzz.harness import Target

T = 1_773_480_600
JOB = {
    "SLURM_JOB_NODELIST": "n[1-2]",
    "SLURM_TASKS_PER_NODE": "4,2",
    "SLURM_JOB_CPUS_PER_NODE": "16(x2)",
}


def answering(answer):
    return mock.patch.object(Commands, "run", lambda *_: answer)


def fuzz_sinfo(_folder):
    def read(answer):
        with answering(answer):
            layout = Layout(parse_request("Enuma,A"), allocated_nodes(JOB))
        ranks = list(launch_files.rankfile(layout))
        assert len(ranks) == 6
        assert all(re.fullmatch(r"rank \d=n\d slot=\d+(-\d+)?", rank) for rank in ranks)

    yield Target(read, [b"n1 16 2 4\nn2 32 2 8\nn2 32 2 8\n"], (BadInput, Unavailable))


def _check(found, reservations):
    """Callers put the numbers into arrays, and the texts into sets and replies."""
    msgspec.convert(found, list[nodes.Node])
    msgspec.convert(reservations, list[nodes.Reservation])
    numbers = [number for node in found for number in (node.weight, *node.hardware[:3])]
    numbers += [time_ns for each in reservations for time_ns in (each.start_ns, each.end_ns)]
    assert all(0 <= number < 2**63 for number in numbers)


def fuzz_scontrol(_folder):
    def read(answer):
        slurm = Commands(SlurmConfig())
        with answering(answer):
            _check(nodes.nodes_by_commands(slurm), nodes.reservations_by_commands(slurm))
            slurm.resize_time("7")
            slurm.describe()

    seed = (
        f"ClusterName  = c\nSlurmUser  = slurm(64030)\nPrivateData  = none\n   ResizeTime={T}\n"
        "NodeName=n1 CPUTot=8 AvailableFeatures=a,ib Gres=gpu:h100:2(S:0,1),nic:1 RealMemory=1000 "
        "State=IDLE+DRAIN Weight=1 Partitions=p,q Reason=State=DOWN\n"
        f"ReservationName=r 1 StartTime={T} EndTime={T + 9} Duration=00:00:09 Nodes=n[1-2] A=b\n"
    )
    yield Target(read, [seed.encode()], Unavailable)


def fuzz_slurmrestd_nodes(_folder):
    def read(answer):
        if isinstance(answer, list) and all(isinstance(record, dict) for record in answer):
            _check(nodes.nodes_of_json(answer), nodes.reservations_of_json(answer))

    node = {"name": "n1", "state": ["IDLE"], "partitions": ["p"], "weight": 1, "features": "a,b"}
    node |= {"cpus": 8, "real_memory": {"number": 1000}, "gres": "gpu:2", "state_flags": ["DRAIN"]}
    reservation = {"start_time": {"number": T}, "end_time": T + 9, "node_list": "n[1-2]"}
    yield Target(read, [[node | reservation]], Unavailable)


def fuzz_sacct(_folder):
    def read(answer):
        with answering(answer), mock.patch.object(commands, "_new_mark", lambda: "|"):
            return Commands(SlurmConfig()).history(T, T).jobs

    seed = (
        f"7_1|8|CANCELLED by 5|{T}|{T}|{T + 9}|n[1-2]|cpu=8,mem=4G,gres/gpu=2|cpu=8|60|0:9|1500|"
        "ada|chem|p|normal|100|a name|tag=CPU|\n"
    ).encode()
    assert len(read(seed)) == 1
    yield Target(read, [seed], Unavailable)
