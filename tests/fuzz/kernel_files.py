"""What the kernel and its drivers say, in a generated tree with one file damaged."""

import contextlib
import struct

from benchmarks.node_trees import sysfs_files, write_files, write_node_tree
from rackloop.collectors.source import Machine, Problem
from rackloop.collectors.sources import source_type
from rackloop.core.config import Config
from rackloop.core.errors import BadInput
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
        except (ValueError, OverflowError, struct.error, BadInput) as error:
            # The kernel's own tables fail as a whole. A driver's file must cost only itself.
            if path.startswith("sys") or kind == "lustre":
                raise
            raise Problem(str(error)) from None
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
