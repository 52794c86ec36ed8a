"""What the kernel and its drivers say, in a generated tree with one file damaged."""

import contextlib
from pathlib import Path

from benchmarks.node_trees import sysfs_files, write_files, write_node_tree
from rackloop.collectors.source import Machine, Problem
from rackloop.collectors.sources import source_type
from rackloop.collectors.sources.job_cgroups import job_id_of_process
from rackloop.core.config import Config
from tests.collectors.test_parallel_file_systems import MOUNT, TIMED, answer
from tests.fuzz.harness import Target
from tests.fuzz.mutation import damaged
from tests.fuzz.scripted import packed

_FILES = {  # by source, a part of its files' paths
    **{name: f"proc/{name}" for name in ("stat", "meminfo", "vmstat", "loadavg", "pressure")},
    **{name: name for name in ("hwmon", "thermal", "cpufreq", "topology", "infiniband", "lustre")},
    **{"net": "proc/net/dev", "disks": "diskstats", "rapl": "rapl", "throttling": "throttle"},
}


def _source(kind, folder, **keys):
    config = Config().convert({"type": kind} | keys, source_type(kind).Config, kind)
    return source_type(kind)(config, Machine(folder / "proc", folder / "sys"))


def fuzz_kernel_files(folder):
    def mutate(seed, draw):
        path = draw.choice(files[kind := seed[0]])
        sound = (folder / path).read_bytes()
        return kind, path, damaged(sound, [sound], draw)

    def read(given):
        kind, path, content = given
        sound = (folder / path).read_bytes()
        (folder / path).write_bytes(content)
        try:
            with contextlib.closing(_source(kind, folder)) as source:
                packed(source.read())
                (folder / path).write_bytes(sound)
                packed(source.read())
        except Problem as problem:
            assert "garbled" not in str(problem) or path in str(problem)
            raise
        finally:
            (folder / path).write_bytes(sound)

    write_node_tree(folder / "proc", 2)
    write_files(folder / "sys", sysfs_files(2))
    pressure = "some avg10=0.00 avg60=0.00 avg300=0.00 total=12\nfull avg10=0.00 total=3"
    write_files(folder / "proc/pressure", dict.fromkeys(("cpu", "io", "memory"), pressure))
    write_files(folder / "proc/fs/lustre/llite", {f"{MOUNT}/stats": TIMED.replace("UNIT", "usec")})
    paths = sorted(str(each.relative_to(folder)) for each in folder.rglob("*") if each.is_file())
    files = {kind: [path for path in paths if part in path] for kind, part in _FILES.items()}
    seeds = [(kind, own[0], (folder / own[0]).read_bytes()) for kind, own in files.items()]
    yield Target(read, seeds, Problem, mutate=mutate)


def fuzz_mmpmon(folder):
    def read(content):
        source._ask = lambda: content.decode(errors="replace")
        packed(source.read())

    source = _source("gpfs", folder, command=["never-run"])
    yield Target(read, [(answer("a") + answer("b")).encode()], Problem)


_V1, _V2 = "slurm/uid_5/job_7", "system.slice/slurmstepd.scope/s0123456789ABC"
_CGROUPS = {
    f"cpuacct/{_V1}/cpuacct.usage": "5000",
    f"cpuset/{_V1}/cpuset.cpus": "0-3,8",
    f"memory/{_V1}/memory.stat": "total_active_file 10\ntotal_inactive_file 20",
    **{f"memory/{_V1}/memory.{name}_in_bytes": "90" for name in ("usage", "max_usage", "limit")},
    f"{_V2}/cpu.stat": "usage_usec 5000\nuser_usec 4000",
    f"{_V2}/cpuset.cpus": "0-3,8",
    f"{_V2}/memory.stat": "active_file 10\ninactive_file 20",
    f"{_V2}/memory.events": "oom 1\noom_kill 1",
    **{f"{_V2}/memory.{name}": "90" for name in ("current", "peak", "max")},
    f"{_V2}/step_0/slurm/cgroup.procs": "41\n42",
}
_PROCESSES = {"42/cmdline": "slurmstepd: [8.0]", "42/cgroup": f"0::/{_V2}/step_0/slurm"}


def fuzz_cgroups(folder):
    """A damaged file costs only its own job."""

    def mutate(seed, draw):
        return seed[0], damaged(seed[1], [seed[1]], draw)

    def read(given):
        path, content = given
        (folder / path).write_bytes(content)
        try:
            source = _source("jobs", folder)
            found = packed(source.read())
            job_id_of_process(source.machine, 42)
        finally:
            (folder / path).write_bytes(sound[path])
        other = 8 if _V1 in path else 7
        assert found[f'job_memory_used_bytes{{job_id="{other}"}}'] == 60

    write_files(folder / "sys/fs/cgroup", _CGROUPS)
    write_files(folder / "proc", _PROCESSES)
    files = filter(Path.is_file, sorted(folder.rglob("*")))
    sound = {str(path.relative_to(folder)): path.read_bytes() for path in files}
    yield Target(read, list(sound.items()), (), mutate=mutate)
