"""Each job's share of a GPU, by way of the cgroups of the processes on it."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import pynvml

from rackloop.collectors.source import Machine
from rackloop.collectors.sources.job_cgroups import job_id_of_process

_RECENT_S = 2  # the driver takes a sample at least each second
_MOST_BYTES = 1 << 50  # more is no size, and could overflow a job's sum


class Process(NamedTuple):
    job_id: str | None
    memory_bytes: int | None


def processes_on(machine: Machine, handle: Any) -> dict[int, Process]:
    return {
        each.pid: Process(job_id_of_process(machine, each.pid), _bytes(each.usedGpuMemory))
        for each in pynvml.nvmlDeviceGetComputeRunningProcesses_v3(handle)
    }


def _bytes(said: int | None) -> int | None:
    return said if said is not None and said < _MOST_BYTES else None


def memory_by_job(processes: Mapping[int, Process]) -> dict[str, int]:
    memory: Counter[str] = Counter()
    for job_id, memory_bytes in processes.values():
        if job_id:
            memory[job_id] += memory_bytes or 0
    unknown = {each.job_id for each in processes.values() if each.memory_bytes is None}
    return {job_id: memory[job_id] for job_id in sorted(memory) if job_id not in unknown}


def percent_by_job(handle: Any, processes: Mapping[int, Process], busy: float) -> dict[str, float]:
    """`busy` is the whole GPU's utilisation, which is that of a job that has it alone."""
    owners = {each.job_id for each in processes.values()}
    jobs = sorted(filter(None, owners))
    if len(owners) == 1 or not busy or not jobs:
        return dict.fromkeys(jobs, busy)
    since_us = int((time.time() - _RECENT_S) * 1e6)
    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(handle, since_us)
    except pynvml.NVMLError_NotFound:
        return {}
    by_process = defaultdict(list)
    for sample in samples:
        if sample.pid and sample.smUtil:
            by_process[sample.pid].append(sample.smUtil)
    shares: dict[str | None, float] = defaultdict(float)
    for pid, percents in by_process.items():
        shares[processes[pid].job_id if pid in processes else None] += sum(percents) / len(percents)
    # An idle process has no sample. Nor has one whose work an MPS server outside the job does.
    is_explained = bool(shares) and None not in shares
    return {job: min(100, shares[job]) for job in jobs if job in shares or is_explained}
