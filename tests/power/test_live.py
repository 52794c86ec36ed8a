"""The loop in its guard, reading from a real agent and changed through its API."""

import contextlib
import itertools
import json
import time

import numpy as np
import pytest

from rackloop.cli.control_budget import budget
from rackloop.client import power
from rackloop.client.connection import AgentError, Connection
from rackloop.client.jobs import put_jobs
from rackloop.controllers.actuator import Limits, Readback
from rackloop.controllers.guarding.agent import RemoteAgent
from rackloop.controllers.guarding.guarded import GuardedLoop
from rackloop.controllers.power.loop import PowerLoop
from rackloop.controllers.power.sensing import Sensing
from rackloop.core.clock import HOUR, MINUTE, SECOND
from rackloop.core.control import Request
from rackloop.core.errors import BadInput, Unavailable
from rackloop.core.jobs import Job
from rackloop.core.power import Cut, Reservation
from tests.power.world import power_config
from tests.server.calls import call, query, write

ROWS = {f"n{row}": row for row in range(4)}


class Nodes:
    """They take caps from 100 to 400 W."""

    def __init__(self):
        self.caps = dict.fromkeys(ROWS, 400.0)

    def limits(self, targets):
        return Limits(*np.outer([100, 400, 400, 400], np.ones(len(targets))), {})

    def read(self, targets):
        return Readback(np.array([self.caps[target] for target in targets]), {})

    def write(self, targets, values, stamp):
        self.caps.update(zip(targets, values.tolist(), strict=True))
        return self.read(targets)

    release = write

    def close(self):
        pass


@pytest.fixture
def site(module_agent, monkeypatch):
    monkeypatch.setenv("RACKLOOP_URL", module_agent.url)
    monkeypatch.setenv("RACKLOOP_TOKEN", module_agent.token)
    with RemoteAgent(None, 180, 180) as remote:
        yield remote


def test_readings_are_means_over_the_period_of_live_sensors(module_agent, site, monkeypatch):
    end_ns = time.time_ns() // MINUTE * MINUTE - 5 * HOUR
    lines = [
        f"host_power_watts,{tags} value={watts + back} {end_ns - back * SECOND}"
        for tags, watts, last in [
            ("host=n0,rack=x", 200, 0),
            ("host=n1,cluster=ours", 300, 0),
            ("host=n1,cluster=theirs", 900, 0),
            ("host=n2,rack=y", 250, 200),
        ]
        for back in range(last, 900, 10)
    ]
    lines.append(f"DCGM_FI_DEV_GPU_UTIL,host=n1,gpu=0 value=80 {end_ns}")
    assert write(module_agent, "\n".join(lines)).status == 204
    sensing = Sensing(power_config(hosts="n[0-3]", budget_watts=1, cluster="ours"), ROWS)
    sensing.scene(site, end_ns - 200 * SECOND)
    scene = sensing.scene(site, end_ns)
    np.testing.assert_equal(scene.power_watts, [225, 325, np.nan, np.nan])
    np.testing.assert_equal(scene.stress, [np.nan, 0.8, np.nan, np.nan])
    assert (scene.racks, scene.job.tolist()) == (["x", "", "y", ""], [-1, 0, -1, -1])

    def away(query):
        raise Unavailable("away")

    monkeypatch.setattr(site, "jobs", away)
    assert sensing.scene(site, end_ns).partial


def test_an_operator_and_a_scheduler_change_the_budget_of_a_running_loop(
    module_agent, site, capsys
):
    agent, nodes, start_ns = module_agent, Nodes(), time.time_ns() // SECOND * SECOND - MINUTE
    config = power_config(
        hosts="n[0-3]",
        budget_watts=1000,
        interval="1s",
        policy="tagged",
        shadow=["fair"],
        reboots=0,
        rack=[{"name": "front", "hosts": "n[0-1]"}],
    )
    ticks = itertools.count(start_ns, SECOND)

    def period(*lines):
        time_ns = next(ticks)
        readings = [f"host_power_watts,host={host} value={w}" for host, w in nodes.caps.items()]
        write(agent, "\n".join(f"{line} {time_ns}" for line in [*readings, *lines]))
        guarded.tick(time_ns)
        assert (guarded.error, guarded.problems) == (None, {})
        return list(nodes.caps.values())

    def values(expression):
        return [float(each["value"][1]) for each in query(agent, expression)]

    guarded = GuardedLoop(PowerLoop(config, nodes), site, term_ns=HOUR)
    with contextlib.closing(guarded), Connection() as connection:
        budget()
        assert "No power loop" in capsys.readouterr().out
        jobs = [Job(id="1", nodes="n[0-1]", start_ns=start_ns, comment="tag=MEM")]
        put_jobs(connection, [*jobs, Job(id="2", nodes="n[2-3]", start_ns=start_ns)])
        event = {"eventType": "start", "jobInformation": {"id": 2, "tag": "CPU", "nodes": "n[2,3]"}}
        assert call(agent, "POST", f"{power.PATH}/events", json.dumps(event)).status == 204
        assert period() == [400] * 4
        assert values("rackloop_power_capped") == [0] * 4

        assert guarded.order(Request(action="arm", targets="n[0-3]")).outcome == "done"
        caps = period()
        assert caps[0] < 250 < caps[2] and 990 < sum(caps) <= 1000
        assert values("rackloop_power_cap_watts") == caps
        assert values('rackloop_power_capped{host="n0"}') == [1]
        assert values('rackloop_control_shadow{policy="fair"}') == [250] * 4

        budget("0.8kW", lasts="1h")
        assert 790 < sum(period()) <= 800
        with pytest.raises(BadInput, match="with its unit"):
            budget("8")
        budget("150W", rack="front")
        assert "cannot go below 200 W" in capsys.readouterr().err
        assert period()[:2] == [100, 100]
        budget()
        shown = capsys.readouterr().out
        assert "Cut: rack front to 150 W, until it is lifted" in shown and ", enforced" in shown
        budget(lift=True, rack="front")
        budget(lift=True)

        power.reserve(connection, Reservation(job="3", watts=300, until_ns=start_ns + HOUR))
        assert 690 < sum(period()) <= 700
        cluster, rack = power.power_status(connection).budgets
        assert (cluster.budget_watts, cluster.reserved_watts) == (1000, 300)
        assert (cluster.allocated_watts, cluster.least_watts) == (sum(nodes.caps.values()), 400)
        assert (rack.name, rack.budget_watts) == ("front", 800)
        put_jobs(connection, [Job(id="3", nodes="n3", start_ns=start_ns)])
        assert sum(period()) > 990
        power.unreserve(connection, "3")
        assert power.power_status(connection).requests.reservations == ()

        assert period("rackloop_cooling_lost,rack=front value=1")[:2] == [100, 100]
        assert period()[:2] == [100, 100]
        assert period("rackloop_cooling_lost,rack=front value=0")[0] > 100

        with pytest.raises(AgentError, match="did you mean 'front'"):
            power.cut_budget(connection, Cut(watts=5, scope="rack", name="frnt"))
        with pytest.raises(AgentError, match="already passed"):
            power.cut_budget(connection, Cut(watts=5, until_ns=start_ns))


@pytest.mark.parametrize("body", ["{}", '{"watts": 0}', '{"watts": 5, "rack": "a"}', "5 kW"])
def test_a_bad_cut_is_refused(module_agent, body):
    assert call(module_agent, "POST", f"{power.PATH}/cut", body).status == 400


@pytest.mark.parametrize(
    ("watts", "options"),
    [
        ("30mW", {}),
        ("5", {"rack": ""}),
        ("0", {}),
        ("5", {"lift": True}),
        (None, {"lasts": "1h"}),
        (None, {"rack": "a"}),
    ],
)
def test_the_command_refuses_what_it_could_misread(site, watts, options):
    with pytest.raises(BadInput):
        budget(watts, **options)
