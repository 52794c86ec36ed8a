import gzip
import re
from pathlib import Path

import pytest

from benchmarks.node_exporter import NodeExporter, parse_exposition
from benchmarks.node_trees import write_node_tree
from rackloop.collectors.config import PusherConfig
from rackloop.collectors.contract import check_source
from rackloop.collectors.packing import Packer
from rackloop.collectors.probes import open_probes
from rackloop.collectors.pusher import read_once
from rackloop.collectors.source import Machine, Problem
from rackloop.collectors.sources import source_type
from rackloop.core.exposition import exposition
from tests.shared_data import program, shared

FILES = {
    "stat": "stat",
    "meminfo": "meminfo",
    "vmstat": "vmstat",
    "loadavg": "loadavg",
    "net": "net/dev",
    "disks": "diskstats",
}
NET_HEADING = "Inter-| Receive | Transmit\n face |bytes ...\n"
# What node_exporter derives from the six files, leaving out its udev and sysfs metrics.
FROM_THE_SAME_FILES = re.compile(
    r"node_(cpu_(guest_)?seconds_total|boot_time|context_switches|forks|intr|procs_|load\d"
    r"|memory_(?!numa)|vmstat_|disk_(?!.*info|ata_)|network_(receive|transmit)_\w+_total)"
)


@pytest.fixture
def reader(tmp_path):
    """`reader(source)(text)` gives what the source makes of a file with that text."""
    (tmp_path / "net").mkdir()

    def open_source(name):
        source, packer = source_type(name)(None, Machine(tmp_path, tmp_path)), Packer({})

        def read(text):
            (tmp_path / FILES[name]).write_text(text)
            return parse_exposition(exposition(packer.pack(source.read()).values()))

        return read

    return open_source


def scrape(procfs):
    config = PusherConfig(procfs=procfs, host="n1", sources=tuple(FILES))
    text = exposition(read_once(config, open_probes(config)))
    return only_procfs(parse_exposition(re.sub(r'\{host="n1"\}|,host="n1"', "", text)))


def only_procfs(values):
    return {series: value for series, value in values.items() if FROM_THE_SAME_FILES.match(series)}


def cpu(number, mode):
    return f'node_cpu_seconds_total{{cpu="{number}",mode="{mode}"}}'


def test_the_recorded_tree_gives_node_exporters_recorded_output():
    recorded = gzip.decompress(shared("node_exporter/e2e-output.txt.gz").read_bytes()).decode()
    expected = only_procfs(parse_exposition(recorded))
    # The tree has no net/dev.
    expected = {series: value for series, value in expected.items() if "_network_" not in series}
    assert len(expected) > 300
    assert scrape(shared("node_exporter/proc")) == pytest.approx(expected, rel=1e-15)


def test_a_large_node_reads_the_same_as_in_node_exporter(tmp_path):
    program("prometheus-node-exporter")
    write_node_tree(tmp_path)
    (tmp_path / "devices/system/cpu").mkdir(parents=True)
    with NodeExporter(tmp_path, tmp_path) as exporter:
        expected = only_procfs(parse_exposition(exporter.scrape().decode()))
    assert len(expected) > 1500
    assert scrape(tmp_path) == pytest.approx(expected, rel=1e-15)


@pytest.mark.parametrize("name", FILES)
def test_the_contract_is_kept(name, tmp_path):
    write_node_tree(tmp_path, 4)
    check_source(source_type(name), procfs=tmp_path)


def test_every_source_reads_this_machine():
    values = scrape(Path("/proc"))
    assert values["node_memory_MemTotal_bytes"] > 0
    assert 'node_network_receive_bytes_total{device="lo"}' in values
    assert {"node_load1", "node_vmstat_pgfault", "node_boot_time_seconds"} <= set(values)


def test_iowait_going_backwards_never_shows(reader):
    read = reader("stat")
    before = read("cpu0 500 0 100 9000 700 0 0 0 0 0\n")
    after = read("cpu0 560 0 110 9031 699 0 0 0 0 0\n")
    assert after[cpu(0, "iowait")] == before[cpu(0, "iowait")] == 7
    assert after[cpu(0, "user")] == 5.6
    assert all(after[series] >= before[series] for series in before)
    assert read("cpu0 570 0 110 9040 699 0 0 0 0 0\n")[cpu(0, "iowait")] == 7
    assert read("cpu0 580 0 110 9050 701 0 0 0 0 0\n")[cpu(0, "iowait")] == 7.01


@pytest.mark.parametrize(("idle", "expected"), [(8701, (90, 5)), (8700, (87, 0.1))])
def test_only_an_idle_fall_of_three_seconds_is_a_reset(reader, idle, expected):
    read = reader("stat")
    read("cpu0 500 0 0 9000\ncpu1 500 0 0 9000\n")
    after = read(f"cpu0 499 0 0 9000\ncpu1 10 0 0 {idle}\n")
    assert (after[cpu(1, "idle")], after[cpu(1, "user")]) == expected
    assert after[cpu(0, "user")] == 5


def test_a_cpu_that_goes_offline_leaves_the_others_their_history(reader):
    read = reader("stat")
    read("cpu0 100 0 0 100\ncpu1 900 0 0 900\ncpu2 300 0 0 300\n")
    after = read("cpu0 100 0 0 100\ncpu2 299 0 0 301\n")
    assert cpu(1, "user") not in after
    assert after[cpu(2, "user")] == 3
    assert read("cpu0 100 0 0 100\ncpu1 5 0 0 5\ncpu2 300 0 0 302\n")[cpu(1, "user")] == 0.05


@pytest.mark.parametrize(("columns", "known"), [(4, 4), (8, 8), (10, 10), (12, 10)])
def test_cpu_columns_are_neither_invented_nor_shifted(reader, columns, known):
    row = " ".join(str(100 * column) for column in range(columns))
    values = reader("stat")(f"cpu0 {row}\ncpu1 {row}\n")
    assert len(values) == 2 * known
    assert values[cpu(1, "idle")] == 3


def test_interfaces_come_and_go_and_keep_every_digit(tmp_path):
    (tmp_path / "net").mkdir()
    source, packer = source_type("net")(None, Machine(tmp_path, tmp_path)), Packer({})
    for device in ("eth0", "eth0:1", "ib0"):
        (tmp_path / "net/dev").write_text(f"{NET_HEADING}  {device}:{2**64 - 1}{' 1' * 15}\n")
        values = packer.pack(source.read()).values()
        assert len(values) == 16
        assert values[f"node_network_receive_bytes_total\0device\0{device}".encode()] == 2**64 - 1


def test_a_diskless_node_has_no_disk_series(reader):
    assert reader("disks")("") == {}


@pytest.mark.parametrize(
    ("source", "text"),
    [
        *((source, "nonsense\n") for source in ("stat", "meminfo", "vmstat", "loadavg", "disks")),
        *((source, "") for source in ("stat", "meminfo", "vmstat", "loadavg")),
        ("stat", "cpu0 1 2 3 4\ncpu1 1 2\n"),
        ("net", f"{NET_HEADING}eth0: 1 2 3\n"),
        ("disks", "8 0 sda 1 2 3\n"),
        *(("disks", f"8 0 sda{f' {odd}' * 11}\n") for odd in ("x", -1, 2**64)),
        ("loadavg", "0.10 nan 0.30"),
    ],
)
def test_a_garbled_file_is_a_failure_and_not_zeros(reader, source, text):
    with pytest.raises(Problem, match=r"/(\w*stats?|meminfo|loadavg|net/dev) is garbled: "):
        reader(source)(text)
