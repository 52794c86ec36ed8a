"""A full disk and a damaged block, as a client sees them."""

import contextlib
import os
import random
import re
import resource
import shutil
import sqlite3
import subprocess

import pytest

from tests.agent_process import AgentProcess, wait_until
from tests.server.calls import call, export, query, refused, stored, write

T = 1_700_000_000_000_000_000


def noise(name, first, count):
    """Lines that do not compress."""
    numbers = random.Random(first)
    times = range(T + first, T + first + count)
    return [f"{name} value={numbers.getrandbits(63)}i {time_ns}" for time_ns in times]


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 16 MB, or None where this user may not mount one."""
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk]
    if (
        os.geteuid()
        or not shutil.which("mount")
        or subprocess.run(mount, capture_output=True).returncode
    ):
        yield None
    else:
        yield disk
        subprocess.run(["umount", disk], check=True)


@contextlib.contextmanager
def nearly_full(agent, disk):
    room = 1 << 20
    if disk:
        free = os.statvfs(disk)
        (disk / "ballast").write_bytes(bytes(free.f_bavail * free.f_frsize - room))
        yield
        (disk / "ballast").unlink()
    else:
        _, most = before = resource.prlimit(agent.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, (room, most))
        yield
        resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, before)


def test_a_full_disk_gives_503_and_recovers_with_nothing_lost(tmp_path, small_disk):
    agent, acknowledged = AgentProcess(tmp_path / "data"), []
    agent.data_dir = (small_disk or tmp_path) / "data"
    with agent:
        with nearly_full(agent, small_disk):
            for _ in range(100):
                lines = noise("filler", len(acknowledged), 10_000)
                answer = write(agent, "\n".join(lines))
                if answer.status != 204:
                    break
                acknowledged += lines
            assert (answer.status, answer.headers["Retry-After"]) == (503, "1")
            assert "disk" in answer.json["error"]
            assert refused(agent, "unavailable") == 1
            assert acknowledged
            assert stored(agent, "filler") == sorted(acknowledged)
        wait_until(lambda: write(agent, "\n".join(lines)).status == 204, "writes to work again")
        agent.kill()
        assert stored(agent.start(), "filler") == sorted(acknowledged + lines)


def test_a_damaged_block_is_named_and_the_rest_stays_readable(agent):
    sound = noise("sound", 0, 10)
    assert write(agent, "\n".join(noise("struck", 0, 5000) + sound)).status == 204
    agent.stop()
    with contextlib.closing(sqlite3.connect(agent.data_dir / "store.db")) as database, database:
        largest = "SELECT rowid, number, blob FROM blobs ORDER BY length(blob) DESC"
        row, number, blob = database.execute(largest).fetchone()
        damaged = blob[:1000] + bytes([blob[1000] ^ 1]) + blob[1001:]
        database.execute("UPDATE blobs SET blob = ? WHERE rowid = ?", (damaged, row))

    agent.start()
    when = T // 10**9 + 1
    asked = call(agent, "GET", f"/api/v1/query?query=struck&time={when}")
    for answer in (asked, export(agent, "struck")):
        assert answer.status == 500
        assert re.search(rf"block {number}\b", answer.json["error"])
    assert stored(agent, "sound") == sorted(sound)
    assert query(agent, "sound", time=when)
    assert write(agent, "struck value=1").status == 204
