"""Answers of perf_event_open and NVML that once cost a source all its readings."""

import pytest

from rackloop.collectors.source import Problem
from tests.fuzz.counters import nvml_reader, perf_answer, perf_reader

ONLINE = "sys/devices/system/cpu/online"
CYCLES = 'node_perf_cpucycles_total{cpu="0"}'


@pytest.fixture
def perf(tmp_path):
    with perf_reader(tmp_path) as read:
        yield read


@pytest.fixture
def nvml(tmp_path):
    with nvml_reader(tmp_path) as read:
        yield read


def of_first_gpu(found, name):
    return [value for series, value in found.items() if name in series and 'gpu="0"' in series]


@pytest.mark.parametrize("fallen", [(5, 20, 200), (30, 5, 200), (90, 20, 1)])
def test_a_group_that_counts_backwards_is_opened_again_and_counts_on(perf, fallen):
    answers = [perf_answer(10, 10, 100), perf_answer(*fallen), perf_answer(10, 10, 7)]
    assert perf({}, answers, ["cycles"]) == [{CYCLES: 100}, {}, {CYCLES: 107}]


def test_an_estimate_beyond_64_bits_wraps(perf):
    answers = [perf_answer(20, 10, 2**63 + 1), perf_answer(30, 20, 2**63 + 6)]
    assert perf({}, answers, ["cycles"]) == [{CYCLES: 2}, {CYCLES: 7}]


def test_every_cpu_of_a_long_list_is_counted(perf):
    online = ",".join(map(str, range(0, 256, 2))).encode()
    [reading] = perf({ONLINE: online}, [perf_answer(1, 1, 1)], ["cycles"])
    assert len(reading) == 128


@pytest.mark.parametrize("path", [ONLINE, "sys/bus/event_source/devices/msr/type"])
def test_a_garbled_file_is_named(perf, path):
    with pytest.raises(Problem, match="garbled"):
        perf({path: b"0,\xd2"}, [b""])


@pytest.mark.parametrize("field", ["name", "uuid", "bus"])
def test_a_gpus_text_that_is_not_utf8_is_escaped(nvml, field):
    found, problems = nvml({field: b"H\xf8"})
    assert (of_first_gpu(found, r'"H\\xf8"'), problems) == (of_first_gpu(found, ""), [])
    assert len(found) == 38


def test_a_temperature_may_be_below_zero(nvml):
    assert of_first_gpu(nvml({"celsius": -4})[0], "GPU_TEMP") == [-4]


def test_a_utilisation_that_is_no_percentage_gives_no_sample(nvml):
    found, [problem] = nvml({"busy": 2**32 - 1, "processes": {11: 5}})
    assert not of_first_gpu(found, "_UTIL") + of_first_gpu(found, "_ratio")
    assert "GPU_UTIL of GPU 0" in problem


def test_a_job_with_a_process_of_impossible_size_has_no_memory_sample(nvml):
    found, _ = nvml({"processes": {11: 2**64 - 2, 12: 9, 21: 5}})
    assert of_first_gpu(found, "job_gpu_memory") == [5]
