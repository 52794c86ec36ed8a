from importlib.resources import files

import numpy as np
import pytest

from tests.analytics.local_agent import batch_of, minute

DEFAULTS = (files("rackloop.analytics") / "defaults.toml").read_text()


def test_the_default_rules_and_checks_on_a_troubled_and_a_silent_host(local):
    seconds = np.arange(0, 601, 10)

    def put(name, values, size=None, **labels):
        times = [minute(second / 60) for second in seconds[:size]]
        local.write(batch_of(name, np.broadcast_to(values, len(times)), times, **labels))

    for cpu, busy in (("0", 0.5), ("1", 0.1)):
        for mode, share in (("user", busy), ("iowait", 0.2), ("idle", 0.8 - busy)):
            put("node_cpu_seconds_total", 100 + share * seconds, host="a", cpu=cpu, mode=mode)
    put("node_memory_MemTotal_bytes", 1000, host="a")
    put("node_memory_MemAvailable_bytes", 20, host="a")
    put("rackloop_source_success", 0, host="a", source="disks")
    put("rackloop_source_success", 1, host="a", source="stat")
    put("rackloop_pusher_ticks_total", 1, host="a")
    put("rackloop_pusher_ticks_total", 1, size=6, host="b")
    local.run(DEFAULTS, 0, 10)

    assert local.table("host:cpu_utilisation:ratio", 10, 10) == {"a": [pytest.approx(0.3)]}
    assert local.table("host:memory_used:ratio", 10, 10) == {"a": [pytest.approx(0.98)]}
    firing = local.table('count by (alertname) (ALERTS{alertstate="firing"})', 10, 10, "alertname")
    assert firing == {"MemoryNearlyFull": [1], "SourceFailing": [1], "HostSilent": [1]}
    assert local.table('ALERTS{alertname="HostSilent"}', 10, 10) == {"b": [1]}
