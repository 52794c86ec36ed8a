"""What perf_event_open and NVML's library answer."""

import contextlib
import os
import struct
from types import SimpleNamespace

import pynvml as nv
import pytest

from rackloop.collectors.source import Problem
from rackloop.collectors.sources import perf, perf_group
from tests.collectors.hpc_helpers import empty_machine, make, write_files
from tests.collectors.mock_nvml import MockGpu, MockLibrary
from tests.fuzz.harness import Target
from tests.fuzz.mutation import NUMBERS, corrupted, damaged
from tests.fuzz.scripted import packed

PERF_FILES = {
    "sys/devices/system/cpu/online": b"0\n",
    "sys/devices/system/cpu/modalias": b"cpu:type:x86,ven0000fam0006\n",
    "sys/bus/event_source/devices/msr/type": b"9\n",
    "sys/bus/event_source/devices/msr/events/aperf": b"event=0x01\n",
    "proc/sys/kernel/nmi_watchdog": b"1\n",
}


def perf_answer(enabled, running, *counts):
    return struct.pack(f"={3 + len(counts)}Q", len(counts), enabled, running, *counts)


@contextlib.contextmanager
def perf_reader(folder):
    """Gives a function from files, answers and events to readings. Every group gets each answer."""

    def read(files, answers, events=None):
        for path, content in (PERF_FILES | files).items():
            (folder / path).write_bytes(content)
        readings = []
        with contextlib.closing(make("perf", machine, events=events)) as source:
            for answer in answers:
                kernel.read = lambda descriptor, size, answer=answer: answer[:size]
                readings.append(packed(source.read()))
        return readings

    machine = empty_machine(folder)
    write_files(folder, dict.fromkeys(PERF_FILES, ""))
    kernel = SimpleNamespace(close=os.close)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(perf, "is_live", lambda machine: True)
        patch.setattr(perf_group, "os", kernel)
        patch.setattr(perf_group, "open_event", lambda *_: os.open(os.devnull, os.O_RDONLY))
        patch.setattr(perf_group, "enable", lambda leader: None)
        yield read


def fuzz_perf(folder):
    """Whatever came before, two sound answers in a row give a reading."""

    def mutate(seed, draw):
        _, answers, events = seed
        if draw.random() < 0.3:
            path, sound = draw.choice(list(PERF_FILES.items()))
            return {path: damaged(sound, [b"0-3,8"], draw)}, answers, events
        answers, at = list(answers), draw.randrange(len(answers) - 2)
        numbers = list(struct.unpack("=6Q", answers[at]))
        for _ in range(draw.choice([1, 2, 3])):
            numbers[draw.randrange(6)] = draw.choice(NUMBERS) % 2**64
        answers[at] = draw.choice([struct.pack("=6Q", *numbers), corrupted(answers[at], draw)])
        return {}, answers, events

    def read(given):
        assert any(read_perf(*given)[-2:])

    answers = [perf_answer(1000 * n, 400 * n, 7 * n, 10**9 * n, 0) for n in range(1, 6)]
    with perf_reader(folder) as read_perf:
        seeds = [({}, answers, events) for events in (None, ["cycles", "a=r1", "b=r2"])]
        yield Target(read, seeds, Problem, mutate=mutate)


class _Bytes(bytes):
    """Text of the driver's, which need not be UTF-8."""

    def encode(self):
        return bytes(self)


@contextlib.contextmanager
def nvml_reader(folder):
    """Gives a function from what differs in GPU 0 to a reading of it and of a sound GPU 1."""

    def read(fields):
        fields = {key: _Bytes(it) if isinstance(it, bytes) else it for key, it in fields.items()}
        if "instance" in fields:
            fields = {"mig": {0: MockGpu(**fields), 3: MockGpu(name="H100 MIG 1g.10gb")}}
        patch.setattr(nv, "nvmlLib", MockLibrary([MockGpu(**fields), MockGpu("GPU-1")]))
        patch.setattr(nv, "_nvmlGetFunctionPointer_cache", {})
        with contextlib.closing(make("nvml", machine)) as source:
            reading = source.read()
            return packed(reading), [str(problem) for problem in reading.problems]

    machine = empty_machine(folder)
    scope = "0::/system.slice/slurmstepd.scope"
    jobs = {f"{pid}/cgroup": f"{scope}/job_{pid // 10}/step_0/user" for pid in (11, 12, 21)}
    write_files(machine.procfs, jobs | {"driver/nvidia/version": "", "1/cgroup": "0::/"})
    with pytest.MonkeyPatch.context() as patch:
        yield read


def fuzz_nvml(folder):
    """An odd GPU costs no other its readings, and a job's share stays one."""

    def mutate(seed, draw):
        def number():
            return draw.choice([*NUMBERS, -40, 101, 2**32 - 1, 2**64 - 2])

        def pid():
            return draw.choice([11, 12, 21, 21, number()])

        fields = dict(seed)
        for _ in range(draw.choice([1, 2, 3])):
            match draw.randrange(5):
                case 0:
                    sound = b"H100 MIG 1c.3g.40gb"
                    text = damaged(sound, [sound], draw).partition(b"\0")[0]
                    fields[draw.choice(["name", "uuid", "bus"])] = text[:31]
                case 1:
                    fields[draw.choice(numeric)] = number()
                case 2:
                    fields["processes"] = {pid(): number() for _ in range(3)}
                case 3:
                    fields["samples"] = [(pid(), number(), 0) for _ in range(3)]
                case 4:
                    code = draw.choice([*range(1, 31), 999, 12345])
                    fields["errors"] = {**fields.get("errors", {}), draw.choice(calls): code}
        return fields

    def read(fields):
        found, _ = read_nvml(fields)
        assert sum('gpu="1"' in series for series in found) == 19
        assert all(0 <= value <= 1 for series, value in found.items() if "_ratio" in series)

    numeric = [name for name, value in vars(MockGpu()).items() if isinstance(value, int)]
    calls = ["*", "field", *(name[1:] for name in vars(MockLibrary) if name[1].isupper())]
    busy = {"busy": 80, "processes": {11: 5, 21: 7}, "samples": [(11, 30, 0), (21, 50, 0)]}
    with nvml_reader(folder) as read_nvml:
        seeds = [busy, {"processes": {11: 5}}, busy | {"instance": 2, "name": "H100 MIG 3g.40gb"}]
        yield Target(read, seeds, (), mutate=mutate)
