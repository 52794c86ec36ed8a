import logging
import threading
from contextlib import closing

import pytest

from rackloop.collectors.sampler import Sampler
from rackloop.collectors.source import Reading, Sensor
from rackloop.core.series import INT, series_key
from tests.agent_process import wait_until


class Calling:
    def __init__(self, name, function, labels=None):
        self.sensors = [Sensor(name, INT, labels or {})]
        self.function = function

    def read(self):
        return Reading(self.sensors, [self.function()])


def merged(batches):
    return {
        key: value for batch in batches for each in batch for key, value in each.values().items()
    }


def success(source):
    return series_key("rackloop_source_success", {"source": source})


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: None, lambda: 2**64])
def test_a_failure_is_a_metric_and_one_log_line(fault, caplog):
    caplog.set_level(logging.INFO)
    flaky = Calling("flaky", fault)
    with closing(Sampler({"a": flaky, "b": Calling("sound", lambda: -7)}, {}, 60)) as sampler:
        for _ in range(3):
            values = merged(sampler.sample())
            assert (values[success("a")], values[success("b")], values[b"sound"]) == (0, 1, -7)
            assert b"flaky" not in values
            assert series_key("rackloop_source_duration_seconds", {"source": "a"}) in values
        flaky.function = lambda: 5
        assert merged(sampler.sample())[b"flaky"] == 5
    failed, recovered = caplog.messages
    assert failed.startswith("source a failed: ")
    assert recovered == "source a works again"


def test_others_are_handed_over_while_a_slow_source_still_reads():
    done = threading.Event()
    sources = {"a": Calling("slow", done.wait), "b": Calling("quick", lambda: 2)}
    with closing(Sampler(sources, {}, 60)) as sampler:
        batches = sampler.sample()
        first = merged([next(filter(None, batches))])
        assert (b"quick" in first, b"slow" in first) == (True, False)
        done.set()
        assert merged(batches)[b"slow"] == 1


def test_a_hung_source_is_not_asked_again_and_its_late_answer_is_discarded(caplog):
    freed = threading.Event()
    calls = []

    def hang():
        calls.append(None)
        freed.wait()
        return len(calls)

    with closing(Sampler({"a": Calling("hung", hang)}, {}, 0.2)) as sampler:
        assert [merged(sampler.sample())[success("a")] for _ in range(3)] == [0, 0, 0]
        assert wait_until(lambda: len(calls)) == 1
        assert len(caplog.messages) == 1
        freed.set()
        assert wait_until(lambda: merged(sampler.sample()).get(b"hung")) >= 2


def test_a_sensors_own_label_wins_over_the_pushers():
    sources = {"bmc": Calling("watts", lambda: 3, {"host": "n2"})}
    with closing(Sampler(sources, {"host": "n1", "rack": "r"}, 60)) as sampler:
        assert merged(sampler.sample())[series_key("watts", {"host": "n2", "rack": "r"})] == 3
