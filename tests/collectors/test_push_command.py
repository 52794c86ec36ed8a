import random
import subprocess
import sys
import threading
import zlib
from contextlib import closing
from unittest import mock

import pytest
from msgspec.structs import replace

from rackloop.cli.push import push
from rackloop.collectors import pusher as pusher_module
from rackloop.collectors.config import PusherConfig
from rackloop.collectors.orders import Orders, Plan
from rackloop.collectors.packing import Packed, Packer
from rackloop.collectors.probe_state import ProbeState
from rackloop.collectors.probes import Probe
from rackloop.collectors.pusher import open_spool, run_pusher
from rackloop.collectors.source import Reading, Sensor
from rackloop.core.clock import MILLISECOND
from rackloop.core.config import Duration
from rackloop.core.errors import BadInput, RackloopError
from rackloop.core.series import UINT
from tests.agent_process import wait_until
from tests.collectors.stand_ins import Calling, MemoryAgent, numbered


def test_once_prints_labelled_series_and_options_override_the_file(tmp_path, capsys):
    (tmp_path / "loadavg").write_text("0.5 1.00 2.25 1/100 42\n")
    config = tmp_path / "rackloop.toml"
    config.write_text('[pusher]\nhost = "a"\nprocfs = "."\nlabels = { rack = "r1" }\n')
    push(config=config, host="b", once=True)
    lines = capsys.readouterr().out.splitlines()
    assert 'node_load15{host="b",rack="r1"} 2.25' in lines
    assert 'rackloop_source_success{host="b",rack="r1",source="stat"} 0' in lines


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ('intervall = "5s"', "did you mean 'interval'"),
        ("interval = 5", "not a duration"),
        ('interval = "0s"', "between 10ms and 1d"),
        ('sources = ["meminf"]', "did you mean 'meminfo'"),
        ("to = []", "empty address"),
        ('to = "a:1,,b:1"', "empty address"),
        ('to = ["mqtt://broker/topic"]', "write a broker's address as"),
        ('to = "mqtts://n1:hunter2@broker"', "takes no password"),
        ('timeout = "0s"', "timeout must be more than"),
        ('spread = "10s"', "shorter than the interval"),
        ("sources = []", "sources is empty"),
        ('labels = { host = "x" }', "setting of its own"),
        ('labels = { __name__ = "x" }', "cannot be a label's name"),
        ('host = "a\\nb"', "control character"),
        ('host = ""', "must not be empty"),
        ("memory_megabytes = 0", "at least 1"),
        ("disk_megabytes = -1", "not be negative"),
        ('spool = "x"\ndisk_megabytes = 0', "rules out the disk"),
        ('procfs = "absent"', "is not a folder"),
        ('procfs = "."\nsysfs = "."', "no source could be read"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, setting, cause):
    config = tmp_path / "rackloop.toml"
    config.write_text(f"[pusher]\n{setting}\n")
    with pytest.raises(RackloopError, match=cause):
        push(config=config, once=True)


def test_options_are_checked_like_settings():
    with pytest.raises(BadInput, match="between 10ms and 1d"):
        push(interval="1ns", once=True)


def test_an_unusable_spool_folder_is_an_error_only_if_it_was_chosen(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    with pytest.raises(BadInput, match="cannot keep a spool in"):
        open_spool(PusherConfig(spool=tmp_path / "file/spool"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    spool = open_spool(PusherConfig())
    spool.append(1, numbered(1))
    assert spool.backlog_bytes > 0
    assert "in memory" in caplog.text


def test_the_default_spool_holds_the_ticks_of_many_devices_and_zips_no_schema_again(monkeypatch):
    sensors = [Sensor(f"sensor{number}", UINT) for number in range(2000)]
    reading = Reading(sensors, range(2000))
    devices = [Packer({"host": f"n{number}"}).pack(reading) for number in range(60)]
    monkeypatch.delattr(zlib, "compress")
    spool = open_spool(PusherConfig(disk_megabytes=0), len(devices))
    for tick in range(4):
        for frame in pusher_module._in_frames(devices):
            spool.append(tick, frame)
    assert (spool.dropped_samples, spool.backlog_bytes > 4 * 60 * 16_000) == (0, True)


def test_the_default_spool_bridges_half_an_hour_of_a_thousand_exporters(tmp_path):
    rng = random.Random(1)  # these names pack as well as node_exporter's, to 8 bytes
    sensors = [Sensor(f"sensor_{rng.getrandbits(44):x}", UINT) for _ in range(2000)]
    zipped, vector = Packer({"host": "n1"}).pack(Reading(sensors, range(2000)))
    devices = [Packed(zipped, replace(vector, schema=b"%16d" % n)) for n in range(1000)]
    with closing(open_spool(PusherConfig(disk_megabytes=0), len(devices))) as spool:
        for tick in range(4):
            for frame in pusher_module._in_frames(devices):
                spool.append(tick, frame)
        assert spool.dropped_samples == 0
        tick_bytes = spool.backlog_bytes / 4
    with closing(open_spool(PusherConfig(spool=tmp_path), len(devices))) as spool:
        assert 30e6 < tick_bytes < spool._disk_bytes / 180


def test_an_answer_that_comes_between_the_last_tick_and_the_stop_is_kept():
    config = PusherConfig(interval=Duration(50 * MILLISECOND), disk_megabytes=0, host="n1")
    agent, began, freed = MemoryAgent(), threading.Event(), threading.Event()
    source = Calling("slow", lambda: began.set() or freed.wait())

    class StoppingLate(Orders):
        def wait(self, timeout_s):
            if began.is_set():
                freed.set()
                wait_until(lambda: states[0].answer)
                self.stop()
            return super().wait(timeout_s)

    states, assign = [], ProbeState.assign
    with mock.patch.object(ProbeState, "assign", lambda *a: states.append(a[0]) or assign(*a)):
        probe = Probe("slow", source, {}, config.interval, 60)
        run_pusher(StoppingLate(Plan(config, [probe], agent)))
    assert [value for _, key, value in agent.samples if key == b"slow"] == [1]


def test_ticks_go_on_beside_a_hung_source_and_a_hung_agent():
    config = PusherConfig(interval=Duration(50 * MILLISECOND), disk_megabytes=0, host="n1")
    agent, answering, stop, reads = MemoryAgent(), threading.Event(), threading.Event(), []

    class Hung:
        def send(self, delivery):
            answering.wait()
            return agent.send(delivery)

    probes = [
        Probe(name, Calling(name, function), {"host": "n1"}, config.interval, 0.04)
        for name, function in [("hung", stop.wait), ("sound", lambda: reads.append(None) or 1)]
    ]
    orders = Orders(Plan(config, probes, Hung()))
    pusher = threading.Thread(target=run_pusher, args=[orders])
    pusher.start()
    try:
        wait_until(lambda: len(reads) >= 5)
    finally:
        answering.set()
        stop.set()
        orders.stop()
        pusher.join()
    counts = [value for _, key, value in agent.samples if b"ticks_total" in key]
    assert sorted(counts)[:4] == [1, 2, 3, 4]  # fresh frames overtake the backlog
    assert any(key == b"sound\0host\0n1" for _, key, _ in agent.samples)
    assert all(time % config.interval == 0 for time, _, _ in agent.samples)


def test_the_pusher_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "rackloop", "push", "--once"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in result.stderr.splitlines()}
    assert "msgspec" in loaded
    assert not loaded & {"numpy", "numba", "aiohttp", "pandas", "rich", "paho"}
    assert "actuators" not in result.stderr


def test_a_large_tick_is_cut_into_frames_that_each_fit_a_request(monkeypatch):
    monkeypatch.setattr(pusher_module, "_FRAME_SERIES", 2)
    readings = [each for number in range(5) for each in numbered(number)]
    assert list(pusher_module._in_frames(readings)) == [readings[:2], readings[2:4], readings[4:]]
