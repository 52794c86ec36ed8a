"""A node's actuator on a generated sysfs and a mock of NVIDIA's library."""

import errno
import math
import os
import random
import shutil
from pathlib import Path

import pynvml as nv
import pytest

from benchmarks.node_trees import write_files
from rackloop.collectors.actuators import part, survey
from rackloop.collectors.actuators.config import PowerBounds, load_actuator
from rackloop.collectors.actuators.node import FRESH_S
from rackloop.collectors.actuators.quantities import Power
from rackloop.collectors.actuators.record import RecordFile
from rackloop.core.commands import Command, Request, Status, node_key, seal
from rackloop.core.config import Config
from rackloop.core.errors import BadInput
from tests.actuators.trees import (
    POLICIES,
    SECRET,
    number_in,
    package_watts,
    policy_megahertz,
    write_node,
    zone,
)
from tests.collectors.mock_nvml import MockGpu, MockLibrary

LIMIT = "constraint_0_power_limit_uw"


@pytest.fixture
def kernel(monkeypatch):
    """By a part of a path, a function from the text written to the text kept."""
    rules, write = {}, Path.write_text

    def write_text(path, text):
        for fragment, rule in rules.items():
            text = rule(text) if fragment in str(path) else text
        return write(path, text)

    monkeypatch.setattr(Path, "write_text", write_text)
    return rules


def denied(_):
    raise PermissionError(errno.EACCES, "Permission denied")


@pytest.fixture
def gpus(monkeypatch, bench):
    library = MockLibrary([MockGpu(), MockGpu("GPU-1", limit_milliwatts=500_000)])
    monkeypatch.setattr(nv, "nvmlLib", library)
    monkeypatch.setattr(nv, "_nvmlGetFunctionPointer_cache", {})
    write_files(bench.root, {"driver/nvidia/version": ""})
    yield library.gpus
    bench.node.close()
    assert library.sessions == 0


def gpu_watts(gpus):
    return [gpu.limit_milliwatts / 1000 for gpu in gpus]


# Power


def test_asking_writes_nothing(bench, kernel):
    kernel[""] = lambda text: pytest.fail("a write")
    assert bench.read() == Status(500, 200, 500, 500, 500)
    assert bench.read("frequency") == Status(3e9, 1e9, 3e9, 3e9, 3e9)
    assert not (bench.root / "state").exists()


def test_a_cap_is_split_and_released(bench):
    assert bench.send("set", 361.7) == Status(361, 200, 500, 500, 500)
    assert package_watts(bench.root) == [130, 131]
    assert bench.send("release", None) == Status(500, 200, 500, 500, 500)
    assert package_watts(bench.root) == [200, 200]
    write_files(bench.root, {f"{zone(0)}/{LIMIT}": 150_000_000})
    assert bench.send("release", 500).value == 450  # it is somebody else's again


def test_a_split_adds_up_within_its_ranges():
    chance = random.Random(1)
    power = Power(PowerBounds(lowest_watts=1, rest_watts=70), None)
    for _ in range(500):
        sizes = [sorted(chance.choices(range(1, 700), k=2)) for _ in range(chance.randint(1, 10))]
        ranges, cap = dict(enumerate(sizes)), chance.uniform(0, 5000)
        limits = power.split(cap, ranges)
        lowest, highest = (70 + sum(column) for column in zip(*sizes, strict=True))
        assert 70 + sum(limits.values()) == min(max(int(cap), lowest), highest)
        assert all(low <= limits[name] <= high for name, (low, high) in ranges.items())


@pytest.mark.parametrize(("sent", "held"), [(1, 250), (1e300, 450)])
def test_the_nodes_own_bounds_hold(bench, sent, held):
    status = bench.start(lowest_watts=250, highest_watts=450).send("set", sent)
    assert (status.value, status.fault) == (held, f"clamped to {held} W")
    assert sum(package_watts(bench.root)) == held - 100


def test_a_cap_never_exceeds_the_original(bench):
    write_files(bench.root, {f"{zone(0)}/{LIMIT}": 120_125_000})
    assert bench.send("set", 500).fault == "clamped to 420 W"
    bench.send("release", 420.125)
    assert package_watts(bench.root) == [120.125, 200]


@pytest.mark.parametrize("value", [None, 0, -5, math.nan, math.inf])
def test_a_senseless_value_is_refused(bench, value):
    assert bench.send("set", value).fault.startswith("refused")
    assert package_watts(bench.root) == [200, 200]


def test_only_packages_are_written_and_by_their_names(bench):
    shutil.move(bench.root / zone(1), bench.root / zone(2))
    others = {
        zone(1): "psys",
        f"{zone(0)}:0": "dram",
        "class/powercap/intel-rapl-mmio:0": "package-0",
    }
    for folder, name in others.items():
        write_files(bench.root / folder, {"name": name, "energy_uj": 1, "enabled": 1, LIMIT: 7})
    assert bench.send("set", 300).value == 300
    assert [number_in(bench.root / folder / LIMIT) for folder in others] == [7, 7, 7]
    assert number_in(bench.root / zone(2) / LIMIT) == 100_000_000


def test_a_limit_that_was_off_counts_at_its_peak_and_is_off_again(bench):
    write_files(bench.root / zone(0), {"enabled": 0, "constraint_1_max_power_uw": 300_000_000})
    assert bench.read() == Status(600, 200, 500, 600, 600)
    assert bench.send("set", 300) == Status(300, 200, 500, 600, 600)
    assert number_in(bench.root / zone(0) / "enabled") == 1
    assert bench.send("release", 600).value == 600
    assert number_in(bench.root / zone(0) / "enabled") == 0


def test_a_lower_cap_sets_the_clamp_by_way_of_the_switch(bench, kernel):
    switched = []
    kernel["enabled"] = lambda text: switched.append(text) or text
    bench.send("probe", None)
    assert not switched
    bench.send("set", 300)
    assert switched == ["1\n"] * 2


@pytest.mark.parametrize(("enabled", "held"), [(0, 400), (1, 300)])
def test_a_short_term_limit_below_the_tdp_is_never_switched_on(bench, kernel, enabled, held):
    write_files(bench.root / zone(0), {"enabled": enabled, "constraint_1_power_limit_uw": 10**6})
    kernel[f"{zone(0)}/enabled"] = lambda text: pytest.fail("switched")
    status = bench.send("set", 300)
    assert (status.value, "short-term limit" in status.fault) == (held, not enabled)


def test_a_locked_package_is_reported_and_counted_in_full(bench, kernel):
    kernel[zone(0)] = denied
    status = bench.send("set", 300)
    assert status.value == 400 and "BIOS" in status.fault
    del kernel[zone(0)]
    assert bench.read() == Status(300, 200, 500, 500, 500)


def test_a_probe_finds_a_locked_package_and_changes_nothing(bench, kernel):
    write_files(bench.root / zone(1), {"enabled": 0, LIMIT: 120_125_000})
    assert bench.send("probe", None) == bench.read() == Status(500, 200, 500, 500, 500)
    assert package_watts(bench.root) == [200, 120.125]
    assert number_in(bench.root / zone(1) / "enabled") == 0
    assert not (bench.root / "state").exists()
    kernel[zone(0)] = denied
    assert "BIOS" in bench.send("probe", None).fault


def test_a_failed_raise_counts_since_it_is_tried_again(bench, kernel):
    bench.send("set", 300)
    kernel[LIMIT] = denied
    assert bench.send("set", 400).value == 400
    assert bench.send("release", None).value == 500
    assert package_watts(bench.root) == [100, 100]
    kernel.clear()
    assert bench.start().read() == Status(500, 200, 500, 500, 500)


def test_the_read_back_shows_what_firmware_kept(bench, kernel):
    kernel[zone(1)] = lambda text: str(max(int(text), 150_000_000))
    status = bench.send("set", 300)
    assert (status.value, status.fault) == (350, "package 1 holds 150 W instead of 100 W")


def test_a_denied_write_is_known_beforehand(bench, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, _: "powercap" not in str(path))
    assert "may not write" in bench.read().fault and not bench.read("frequency").fault


def test_a_stray_write_is_corrected(bench):
    bench.send("set", 300)
    write_files(bench.root / zone(1), {LIMIT: 190_000_000})
    bench.node.tend()
    assert package_watts(bench.root) == [100, 100]
    assert bench.node.controls["power"].counts["corrected"] == 1


def test_a_node_without_limits_says_so(bench):
    for socket in range(2):
        (bench.root / zone(socket) / LIMIT).unlink()  # as on AMD's CPUs
    status = bench.send("set", 300)
    assert status.value is None and "no CPU package has a RAPL limit" in status.fault


# Crashes and reboots


def test_the_cap_returns_at_boot_and_the_originals_survive(bench):
    write_node(bench.root, 180)
    bench.send("set", 300)
    bench.node.close()
    assert package_watts(bench.root) == [100, 100]
    write_node(bench.root, 180)
    bench.start()
    assert package_watts(bench.root) == [100, 100]
    assert bench.start().send("release", None).value == 460
    assert package_watts(bench.root) == [180, 180]


def test_originals_are_saved_before_the_first_write(bench, kernel):
    def crash(_):
        raise SystemExit

    kernel[zone(1)] = crash
    with pytest.raises(SystemExit):
        bench.send("set", 300)
    kernel.clear()
    assert package_watts(bench.root) == [100, 200]
    assert bench.start().send("release", None).value == 500


def test_without_a_place_for_originals_nothing_is_written(bench):
    (bench.root / "state").touch()
    assert "set state" in bench.read().fault
    status = bench.send("set", 300)
    assert status.value == 500 and "cannot save" in status.fault
    assert package_watts(bench.root) == [200, 200]


def test_a_full_disk_lets_a_cap_fall_but_the_saved_one_counts(bench):
    bench.send("set", 400)
    (draft := bench.root / "state/power.draft").mkdir()
    status = bench.send("set", 300)
    assert status.value == 400 and "cannot save" in status.fault
    assert package_watts(bench.root) == [100, 100]
    draft.rmdir()
    assert bench.read() == Status(300, 200, 500, 500, 500)


@pytest.mark.parametrize("is_capped_again", [False, True])
@pytest.mark.parametrize(("central", "watts"), [(480, 190), (9000, 200)])
def test_the_central_original_serves_a_lost_record(bench, is_capped_again, central, watts):
    bench.send("set", 300)
    (bench.root / "state/power.json").write_text('{"epoch": 1, "val')
    bench.start()
    if is_capped_again:
        bench.send("set", 280)
    assert not bench.send("release", central).fault
    assert package_watts(bench.root) == [watts, watts]


# Commands


def test_commands_are_taken_in_order(bench):
    assert not bench.send("set", 300, stamp=(5, 10)).fault
    assert not bench.send("set", 300, stamp=(5, 10)).fault
    for stamp in [(5, 10), (5, 9), (4, 99)]:
        status = bench.send("set", 400, stamp=stamp)
        assert status.value == 300 and status.fault.startswith("refused")
    assert bench.node.controls["power"].counts["order"] == 3
    assert bench.send("release", None, stamp=(6, 0)).value == 500


def test_the_epoch_outlives_a_release_and_a_reboot_but_not_its_key(bench):
    bench.send("release", None, stamp=(5, 1))
    status = bench.start().send("set", 300, stamp=(4, 9))
    assert (status.value, status.fault) == (500, "refused, since epoch 4 is older than 5")
    assert bench.start(secret="b" * 32).send("set", 300, stamp=(1, 1)).value == 300


def test_a_command_must_be_fresh_and_of_this_run(bench):
    def late_request():
        return Request(
            "power", Command("set", 300, (1, 1)), bench.exchange(Request("power")).ticket
        )

    request = late_request()
    bench.now_s += FRESH_S + 0.1
    assert bench.exchange(request).status is None
    request = late_request()
    assert bench.start().exchange(request).status is None
    assert package_watts(bench.root) == [200, 200]


def test_only_this_nodes_seal_is_answered(bench):
    request = Request("power", Command("set", 300, (1, 1)), bench.exchange(Request("power")).ticket)
    sound = seal(bench.key, bytes(16), request)
    others = [seal(node_key(SECRET, "n2"), bytes(16), request)]
    others.append(bench.node.answer(seal(bench.key, bytes(16), Request("power"))))
    for place in range(len(sound)):
        others += [sound[:place], sound[:place] + bytes([sound[place] ^ 1]) + sound[place + 1 :]]
    assert not any(map(bench.node.answer, others))
    assert bench.node.gate.counts["seal"] == len(others)
    assert package_watts(bench.root) == [200, 200]
    assert bench.node.answer(sound) and package_watts(bench.root) == [100, 100]


def test_a_control_that_the_node_did_not_enable_is_off(bench):
    assert (
        "[actuator.frequency]" in bench.start(frequency=False).send("set", 2e9, "frequency").fault
    )
    assert policy_megahertz(bench.root) == [3000] * 4


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({}, "enables nothing"),
        ({"power": {"lowest_watts": 100}}, "rest_watts"),
        ({"power": {"lowest_watts": 9, "highest_watts": 5, "rest_watts": 0}}, "at most highest"),
        ({"frequency": {"lowest_hertz": 1200}}, "1.2e9"),
        ({"frequency": {"lowest_herz": 1e9}}, "did you mean 'lowest_hertz'"),
        ({"frequency": {"lowest_hertz": 1e9}, "listen": "a b:c"}, "HOST:PORT"),
        ({"frequency": {"lowest_hertz": 1e9}, "key": {"env": "WRONG"}}, "64 hex digits"),
    ],
)
def test_a_mistake_in_the_config_is_named(monkeypatch, table, words):
    monkeypatch.setenv("KEY", "ab" * 32)
    monkeypatch.setenv("WRONG", SECRET)
    with pytest.raises(BadInput, match=words) as caught:
        load_actuator(Config({"actuator": {"key": {"env": "KEY"}} | table}))
    assert SECRET not in str(caught.value)


# GPUs


def test_gpus_and_packages_get_the_same_fraction_of_their_ranges(bench, gpus):
    assert bench.send("set", 1150) == Status(1150, 600, 1700, 1700, 1900)
    assert (package_watts(bench.root), gpu_watts(gpus)) == ([125, 125], [450, 350])
    bench.start().send("release", 1700)
    assert (package_watts(bench.root), gpu_watts(gpus)) == ([200, 200], [700, 500])


def test_a_driver_that_loads_late_keeps_its_share(bench, gpus):
    bench.send("set", 1150)
    write_node(bench.root)
    gpus[0].limit_milliwatts = 700_000
    shutil.rmtree(bench.root / "driver")
    status = bench.start().read()
    assert status.value == 1550 and "GPU 0 is gone" in status.fault
    write_files(bench.root, {"driver/nvidia/version": ""})
    assert bench.read() == Status(1150, 600, 1700, 1700, 1900)


def test_a_lost_gpu_counts_in_full_or_makes_the_sum_unknown(bench, gpus):
    gpus[0].errors["*"] = nv.NVML_ERROR_GPU_IS_LOST
    assert bench.read().value is None
    gpus[0].errors.clear()
    bench.send("set", 1150)
    gpus[0].errors["*"] = nv.NVML_ERROR_GPU_IS_LOST
    status = bench.send("set", 600)
    assert status.value == 1100 and "Xid 79" in status.fault
    bench.send("release", None)
    gpus[0].errors.clear()
    assert not bench.read().fault and gpu_watts(gpus) == [700, 500]


def test_gpus_need_a_capability(bench, gpus):
    write_files(bench.root, {"self/status": "CapEff:\t0000000000000000"})
    assert "CAP_SYS_ADMIN" in bench.read().fault
    assert bench.start(parts=["rapl"]).send("set", 300) == Status(300, 200, 500, 500, 500)
    assert gpu_watts(gpus) == [700, 500]


@pytest.mark.parametrize(("kind", "watts"), [("0x030200", None), ("0x060400", 500)])
def test_a_gpu_without_a_driver_does_not_pass_for_none(bench, kind, watts):
    write_files(bench.root / "bus/pci/devices/0000:17:00.0", {"vendor": "0x10de", "class": kind})
    status = bench.start().read()
    assert (status.value, "no driver" in status.fault) == (watts, watts is None)
    assert bench.start(parts=["rapl"]).read().value == 500


def test_parts_that_are_named_must_be_there(bench):
    status = bench.start(parts=["rapl", "nvml"]).read()
    assert (status.value, status.fault) == (None, "no NVIDIA driver is loaded")


# Frequency


def test_a_ceiling_keeps_each_policys_own_range_and_lapses(bench):
    write_files(bench.root / POLICIES, {"policy3/scaling_max_freq": 1_500_000})
    assert bench.send("set", 2e9, "frequency", lapse_s=30) == Status(2e9, 1e9, 3e9, 3e9, 3e9)
    assert policy_megahertz(bench.root) == [2000, 2000, 2000, 1500]
    assert bench.send("set", 1, "frequency", lapse_s=1e9).fault == "clamped to 1000 MHz"
    assert bench.node.until_lapse_s() == 3600
    bench.now_s += 3600
    bench.node.tend()
    assert policy_megahertz(bench.root) == [3000, 3000, 3000, 1500]
    assert bench.node.until_lapse_s() == math.inf


def test_a_thermal_limit_is_not_taken_for_the_original(bench):
    def cool_by(state, kilohertz):
        device = {"type": "Processor", "cur_state": state}
        write_files(bench.root / "class/thermal/cooling_device0", device)
        write_files(bench.root / POLICIES, {"policy3/scaling_max_freq": kilohertz})

    cool_by(2, 1_800_000)
    assert "slowing a hot CPU" in bench.send("set", 1.5e9, "frequency").fault
    assert policy_megahertz(bench.root) == [3000, 3000, 3000, 1800]
    cool_by(0, 3_000_000)
    assert not bench.send("set", 1.5e9, "frequency").fault
    bench.send("release", None, "frequency")
    assert policy_megahertz(bench.root) == [3000] * 4


class Requests:
    """Policy 0 as the kernel has it: the lowest of what was written and another's limit."""

    def __init__(self, bench, kernel, written, other):
        self._file = bench.root / POLICIES / "policy0/scaling_max_freq"
        self.written = written
        kernel["policy0/scaling_max_freq"] = self._take
        self.limit_to(other)

    def limit_to(self, kilohertz):
        self._other = kilohertz
        self._file.write_text(str(self.written))

    def _take(self, text):
        self.written = int(text)
        return str(min(self.written, self._other))


@pytest.mark.parametrize("ending", ["release", "crash"])
@pytest.mark.parametrize("ceiling", [1.5e9, 2.5e9])
@pytest.mark.parametrize(("site", "firmware"), [(3000, 1800), (3000, 800), (1600, 1800)])
def test_the_firmwares_limit_is_not_written_back(bench, kernel, site, firmware, ceiling, ending):
    policy = Requests(bench, kernel, 1000 * site, 1000 * firmware)
    assert not bench.send("set", ceiling, "frequency").fault
    assert policy_megahertz(bench.root)[0] == min(site, firmware, ceiling / 1e6)
    bench.send("release", None, "frequency") if ending == "release" else bench.start()
    policy.limit_to(3_000_000)
    assert policy_megahertz(bench.root) == [site, 3000, 3000, 3000]
    assert not RecordFile(bench.root / "state/frequency.json").saved.originals


@pytest.mark.parametrize("clue", ["bios_limit", "an earlier look"])
def test_a_sites_ceiling_that_the_firmware_hides_is_not_written_over(bench, kernel, clue):
    def limit_to(kilohertz):
        policy.limit_to(kilohertz)
        if clue == "bios_limit":
            steps = "3000000 2500000 1800000 1000000 "
            files = {"bios_limit": kilohertz, "scaling_available_frequencies": steps}
            write_files(bench.root / POLICIES / "policy0", files)

    policy = Requests(bench, kernel, 2_500_000, 3_000_000)
    if clue == "an earlier look":
        bench.read("frequency")
    limit_to(1_800_000)
    assert "refused" in bench.send("set", 1.5e9, "frequency").fault
    bench.send("release", None, "frequency")
    limit_to(3_000_000)
    assert not bench.send("set", 1.5e9, "frequency").fault
    bench.send("release", None, "frequency")
    assert policy_megahertz(bench.root) == [2500, 3000, 3000, 3000]


def test_a_crash_while_the_ceiling_is_lifted_does_not_lose_the_sites(bench, kernel):
    def die_after(text):
        del kernel["policy0"]
        write_files(bench.root / POLICIES, {"policy0/scaling_max_freq": int(text)})
        raise SystemExit

    write_files(bench.root / POLICIES, {"policy0/scaling_max_freq": 1_600_000})
    kernel["policy0"] = die_after
    with pytest.raises(SystemExit):
        bench.send("set", 1.2e9, "frequency")
    assert policy_megahertz(bench.root)[0] == 3000
    bench.start()
    assert policy_megahertz(bench.root) == [1600, 3000, 3000, 3000]


@pytest.mark.parametrize("switch", [{"boost": 0}, {"../intel_pstate/no_turbo": 1}])
def test_a_release_while_turbo_is_off_does_not_keep_it_out(bench, kernel, switch):
    write_files(bench.root / POLICIES, switch | {"policy0/cpuinfo_max_freq": 2_400_000})
    policy = Requests(bench, kernel, 3_000_000, 2_400_000)
    bench.send("set", 2e9, "frequency")
    bench.send("release", None, "frequency")
    policy.limit_to(3_000_000)
    assert policy_megahertz(bench.root)[0] == 3000


def test_a_released_ceiling_leaves_nothing_due(bench):
    bench.send("set", 2e9, "frequency", lapse_s=1)
    bench.send("release", None, "frequency")
    bench.now_s += 2
    bench.node.tend()
    assert bench.node.until_lapse_s() == math.inf


@pytest.mark.parametrize("ending", ["stop", "crash"])
def test_a_ceiling_outlives_no_pusher(bench, ending):
    bench.send("set", 2e9, "frequency")
    bench.node.close() if ending == "stop" else bench.start()
    assert policy_megahertz(bench.root) == [3000] * 4


def test_rounding_to_a_p_state_is_no_fault(bench, kernel):
    kernel["scaling_max_freq"] = lambda text: str(int(text) // 500_000 * 500_000)
    assert bench.send("set", 2.2e9, "frequency") == Status(2e9, 1e9, 3e9, 3e9, 3e9)
    assert bench.send("set", 2.7e9, "frequency").value == 2.5e9
    bench.node.tend()
    assert not bench.node.controls["frequency"].counts["corrected"]


def test_the_read_back_waits_for_the_kernels_worker(bench, kernel, monkeypatch):
    def work(_):
        del kernel["policy2"]
        write_files(bench.root / POLICIES, {"policy2/scaling_max_freq": 2_000_000})

    kernel["policy2"] = lambda text: "3000000"
    monkeypatch.setattr(survey, "time", type("Time", (), {"sleep": work}))
    assert bench.send("set", 2e9, "frequency") == Status(2e9, 1e9, 3e9, 3e9, 3e9)


def test_an_offline_cpu_is_restored_when_it_returns(bench, monkeypatch):
    def read(path, real=part.read_kernel_file):
        if "policy1" in str(path):
            raise OSError(errno.EBUSY, "busy")
        return real(path)

    bench.send("set", 2e9, "frequency")
    with monkeypatch.context() as offline:
        offline.setattr(part, "read_kernel_file", read)
        assert bench.send("set", 1.5e9, "frequency") == Status(1.5e9, 1e9, 3e9, 3e9, 3e9)
        assert not bench.send("release", None, "frequency").fault
    assert policy_megahertz(bench.root) == [3000, 2000, 3000, 3000]
    bench.node.tend()
    assert policy_megahertz(bench.root) == [3000] * 4
