"""The live cooling loop under its guard, on a real store and an injected clock."""

import tomllib

import numpy as np
import pytest

from rackloop.analytics import evaluation
from rackloop.analytics.models.operator import Model
from rackloop.controllers.cooling.config import CoolingConfig
from rackloop.controllers.cooling.loop import CoolingLoop
from rackloop.controllers.cooling.predictive import Predictive
from rackloop.controllers.guarding.decisions import read_decisions
from rackloop.controllers.power.sensing import Sensing
from rackloop.core.clock import HOUR, MINUTE, SECOND
from rackloop.core.config import Config
from rackloop.core.errors import BadInput
from rackloop.core.jobs import Job
from tests.analytics.local_agent import minute, minutes
from tests.controllers.guard_rig import MemoryAgent, order
from tests.controllers.test_guard import Dials
from tests.models.sites import fill, table_of, text_of, trained_on
from tests.power.world import power_config

PART = "expr = 'cpu', hot = 70, critical = 90"
ARMABLE = "condensation_floor = 20\ninventory = { r1 = 4 }\n"
FORECAST = f"{PART}, forecast = 'forecast'"


def text(more=ARMABLE, part=PART):
    return f"[[cooling]]\nname = 'water'\ncomponent = [{{ {part} }}]\n{more}"


def config_of(text):
    return Config(tomllib.loads(text)).sections("cooling", CoolingConfig)[0]


class Rack:
    """Its unit holds 40 at first. Each node has the same readings on `sockets` sensors."""

    def __init__(self, local, nodes, more=ARMABLE, part=PART, sockets=1, armed=True):
        for number, readings in enumerate(nodes):
            for socket in range(sockets):
                local.put("cpu", readings, rack="r1", host=f"n{number}", socket=str(socket))
        self.local, self.agent, self.unit = local, MemoryAgent(local), Dials(r1=40)
        self.config = config_of(text(more, part))
        self.start()
        if armed:
            assert order(self.guarded, "arm", "r1").outcome == "done"

    def start(self):
        self.guarded = self.agent.guard(CoolingLoop(self.config, self.unit))

    def run(self, minutes):
        held = []
        for _ in range(minutes):
            self.guarded.tick()
            assert self.agent.away or self.guarded.error is None
            held.append(self.unit.values["r1"])
            self.agent.advance(60)
        return held

    def decisions(self, limit=1000):
        return read_decisions(self.local, "water", set(), minute(0), minute(999), limit)

    def steps(self):
        return [each for each in self.decisions() if each.proposed is not None]


@pytest.mark.parametrize("more", ["", "strategy = 'stepped'", "window = '2m'"])
def test_live_it_decides_as_a_backfill_does(local, more):
    chance = np.random.default_rng(8)
    nodes = chance.choice([60, 65, 75, 91], (5, 40), p=[0.5, 0.3, 0.19, 0.01]).tolist()
    Rack(local, [*nodes, [60] * 5], more, armed=False).run(40)
    local.run(text(more).replace("water", "past"), 0, 39)
    by_loop = local.table("rackloop_cooling_setpoint_celsius", 0, 39, by="loop")
    assert by_loop["water"] == by_loop["past"] and len(set(by_loop["past"])) > 3


def test_it_goes_on_from_the_unit_s_setting_and_never_below_the_floor(local):
    more = "condensation_floor = 36.5\ninventory = { r1 = 4 }"
    rack = Rack(local, [[60, 60, 95, 60], *[[60] * 4] * 3], more)
    assert rack.run(4) == pytest.approx([41.7, 43.4, 36.5, 38.2])
    assert "outside" in order(rack.guarded, "override", "r1", value=36, lasts_ns=HOUR).faults[""]
    rack.guarded.close()
    assert rack.unit.values["r1"] == 36.5


def test_it_steers_on_forecasts_and_goes_cold_on_a_critical_one_or_a_critical_reading(local):
    for host in range(4):
        forecasts = [75, 60, 60 if host else 95, 60, 60]
        local.put("forecast", forecasts, rack="r1", host=f"n{host}", socket="0", model="m")
    rack = Rack(local, [[60, 75, 60, 60, 95]] * 4, part=FORECAST)
    assert rack.run(5) == [35, 37, 35, 37, 35]
    assert [it.reason for it in rack.steps()] == ["lower", "raise", "critical", "raise", "critical"]


def test_a_forecast_for_a_whole_node_makes_its_parts_hot_but_never_cool(local):
    for host in range(2):
        local.put("forecast", [75, 60, 60], rack="r1", host=f"n{host}", model="m")
    assert Rack(local, [[60, 60, 75]] * 2, part=FORECAST, sockets=2).run(3) == [35, 37, 35]


def test_a_forecast_neither_revives_a_dead_sensor_nor_is_missed_when_it_ends(local):
    for host, forecasts in enumerate([[60] * 4] * 3 + [[60]]):
        local.put("forecast", forecasts, rack="r1", host=f"n{host}", socket="0")
    rack = Rack(local, [[60]] * 3 + [[60] * 4], part=FORECAST)
    assert rack.run(4) == [42, 44, 45, 35]
    last = rack.steps()[-1]
    assert (last.inputs["coverage_ratio"], last.inputs["forecast_ratio"]) == (0.25, 0)


def test_a_forecast_that_cannot_be_evaluated_leaves_the_readings(local):
    part = f"{PART}, forecast = 'cpu + on (rack) cpu'"
    assert Rack(local, [[60]] * 4, part=part).run(1) == [42]


@pytest.mark.parametrize("reading", [0, -273, -np.inf, np.nan])
def test_a_dead_sensor_s_reading_is_not_cool(local, reading):
    assert Rack(local, [[reading]] * 4).run(1) == [35]


@pytest.mark.parametrize("more", ["", "window = '2m'"])
@pytest.mark.parametrize(("ahead", "held", "counted"), [(2, 42, None), (60, 35, 3)])
def test_old_readings_do_not_pass_for_fresh_where_clocks_differ(local, more, ahead, held, counted):
    rack = Rack(local, [[60]] + [[60] * ahead + [95]] * 3, ARMABLE + more)
    rack.agent.sees_ahead = True
    assert rack.run(1) == [held]
    assert rack.steps()[0].inputs.get("clock_ahead") == counted


def test_a_rack_stays_capped_when_the_step_that_found_its_cooling_lost_hangs(local, monkeypatch):
    rack = Rack(local, [[95] * 9] * 4, ARMABLE + "lost_after = '1m'")
    rack.run(3)
    monkeypatch.setattr(CoolingLoop, "step", lambda *_: rack.guarded.call_off("too slow"))
    rack.guarded.tick()
    sensing = Sensing(power_config(hosts="n0", budget_watts=1), {"n0": 0})
    assert sensing.scene(rack.agent, rack.agent.time_ns).uncooled == {"r1"}


def test_it_steers_on_the_forecasts_of_a_trained_model(local):
    fill(local, 0, 300, time_of=lambda step: minute(step - 400))
    table = table_of(text_of("forecast"))
    active = trained_on(local, table, -400, -101)
    # The power jumps at minute 3, and the temperature follows it a minute later.
    local.put("watts", [40] * 3 + [95] * 2, rack="r1", host="hot")
    local.put("temp", [40] * 4 + [62], rack="r1", host="hot")
    list(evaluation.backfill(Model(table, lambda *_: active), local, minutes(0, 4)))
    part = "expr = 'temp{host=\"hot\"}', forecast = 'model:forecast', hot = 60, critical = 150"
    rack = Rack(local, [], "condensation_floor = 20\ninventory = { r1 = 1 }", part)
    assert rack.run(4) == [42, 44, 45, 37]
    assert rack.steps()[-1].inputs["forecast_ratio"] == 1


def test_nodes_that_are_known_to_be_off_do_not_count(local):
    more = "condensation_floor = 20\ninventory = { r1 = 8 }\noff = 'up == 0'"
    for host, states in enumerate([[0] * 5, *[[1, 0, 0, 0, 1]] * 3]):
        local.put("up", states, rack="r1", host=f"n{host}")
    rack = Rack(local, [[60] * 5, [60], [60], [60]], more, sockets=2)
    assert rack.run(5) == [42, 44, 45, 45, 35]
    assert [each.inputs["components"] for each in rack.steps()] == [8, 8, 8, 2, 8]


@pytest.mark.parametrize("trouble", ["silent", "stuck", "critical", "inlet"])
def test_cooling_is_lost_after_lasting_trouble_and_stays_so_through_a_restart(local, trouble):
    hot = {"critical": 95, "stuck": 75}.get(trouble, 60)
    local.put("inlet", [55 if trouble == "inlet" else 40] * 4 + [40] * 5, rack="r1")
    rack = Rack(local, [[hot] * 4 + [60] * 5] * 4, ARMABLE + "inlet = 'inlet'\nlost_after = '2m'")
    if trouble in ("silent", "stuck"):
        getattr(rack.unit, trouble).add("r1")
    rack.run(4)
    rack.unit.silent = rack.unit.stuck = set()
    rack.guarded.close()
    rack.start()
    rack.run(4)
    assert local.table("rackloop_cooling_lost", 0, 7, by="rack") == {"r1": [0, 0, 1, 1, 1, 1, 0, 0]}


@pytest.mark.parametrize(("peak", "lost"), [(60, [0] * 11), (95, [0] * 4 + [1] * 6 + [0])])
def test_without_flow_the_water_stays_cold_and_a_critical_rack_stays_capped(local, peak, lost):
    local.put("flow", [80] * 2 + [0] * 6 + [80] * 3, rack="r1")
    local.put("flow", [0] * 11, rack="r2")
    local.run(
        "[[check]]\nname = 'CoolantFlowLow'\nexpr = 'flow'\nbelow = 9\ninterval = '1m'", 0, 10
    )
    rack = Rack(local, [[60] * 4 + [peak] + [60] * 6] * 4, ARMABLE + "lost_after = '2m'")
    assert rack.run(11)[:8] == [42, 44] + [35] * 6
    assert local.table("rackloop_cooling_lost", 0, 10, by="rack") == {"r1": lost}


@pytest.mark.parametrize("policy", ["proportional", "predictive"])
def test_a_rack_without_cooling_gets_the_coldest_water_though_caps_keep_it_cool(local, policy):
    local.put("inlet", [55] * 4 + [36] * 6, rack="r1")
    more = f"inlet = 'inlet'\nlost_after = '2m'\npolicy = '{policy}'\ninterval = '1m'"
    rack = Rack(local, [[62] * 4 + [43] * 6] * 4, ARMABLE + more)
    order(rack.guarded, "override", "r1", value=44, lasts_ns=6 * MINUTE)
    assert rack.run(4) == [35] * 4
    rack.guarded.close()
    rack.start()
    assert rack.run(3) == [35] * 3
    assert {each.reason for each in rack.steps()} == {"lost"}
    assert rack.run(1)[0] > 35


@pytest.mark.parametrize("ending", ["closed", "killed"])
def test_the_series_of_a_former_controller_end_with_the_next_one_s_first_step(local, ending):
    rack = Rack(local, [[95] + [60] * 3] * 4)
    rack.unit.stuck.add("r1")
    rack.run(1)
    if ending == "closed":
        rack.guarded.close()
    rack.unit.stuck = set()
    rack.start()
    rack.run(3)
    for metric in ("rackloop_control_reason", "rackloop_cooling_reason"):
        assert local.table(f"count({metric})", 0, 3) == {"": [1] * 4}
    assert local.table("rackloop_control_fault", 3, 3) == {}


def test_an_unarmed_rack_s_cooling_is_never_lost(local):
    Rack(local, [[95] * 9] * 4, armed=False).run(9)
    assert local.table("rackloop_cooling_lost", 8, 8, by="rack") == {"r1": [0]}


def test_corrections_do_not_pile_up_behind_an_override(local):
    rack = Rack(local, [[60] * 9] * 4)
    order(rack.guarded, "override", "r1", value=36, lasts_ns=4 * MINUTE)
    assert rack.run(6) == [36, 36, 36, 36, 38, 40]
    assert rack.steps()[1].changed_by == "override"


def test_predictive_steers_beside_the_rule_which_takes_over_if_it_fails(local, monkeypatch):
    rack = Rack(local, [[72] * 3] * 4, ARMABLE + "policy = 'predictive'\ninterval = '1m'")
    rack.agent.job_table = [Job(id="1", planned_start_ns=minute(9), planned_nodes="n1")]
    [first] = rack.run(1)
    assert 35 < first < 38
    assert rack.steps()[0].shadows == {"proportional": 35}
    monkeypatch.setattr(Predictive, "decide", lambda *_: 1 / 0)
    assert rack.run(1) == [35]
    assert local.table("rackloop_cooling_policy_failed", 0, 1) == {"": [0, 1]}


def test_the_rule_keeps_to_its_pace_when_it_stands_in_every_20_seconds(local, monkeypatch):
    monkeypatch.setattr(Predictive, "decide", lambda *_: 1 / 0)
    rack = Rack(local, [[60] * 3] * 4, ARMABLE + "policy = 'predictive'")
    for _ in range(3):
        rack.guarded.tick()
        rack.agent.advance(20)
    assert rack.unit.values["r1"] == pytest.approx(42)


def test_a_backfill_goes_on_from_a_live_step_and_leaves_the_audit(local):
    rack = Rack(local, [[60] * 4] * 4)
    rack.agent.advance(7)
    rack.run(3)
    audit = rack.decisions()
    local.run(text(part=PART.replace("70", "50")), 1, 2)
    assert local.table("rackloop_cooling_setpoint_celsius", 0, 2) == {"": [42, 35, 35]}
    assert rack.decisions() == audit


def test_each_policy_has_its_own_default_interval():
    tables = ("", "policy = 'predictive'", "policy = 'predictive'\ninterval = '1m'")
    assert [config_of(text(each)).interval / SECOND for each in tables] == [60, 20, 60]


def test_every_decision_is_stored_even_those_made_without_the_store(local):
    rack = Rack(local, [[60] * 3] * 4, ARMABLE + "shadow = false")
    rack.run(1)
    rack.agent.away = True
    rack.run(1)
    rack.agent.away = False
    rack.run(1)
    facts = [(it.reason, it.by, it.setting, it.sent, it.readback) for it in rack.decisions()]
    assert facts == [
        ("raise", None, 42, 42, 42),
        ("arm", "program", 40, None, None),
        ("cut_off", None, None, 35, 35),
        ("raise", None, 37, 37, 37),
    ]
    [last] = rack.decisions(limit=1)
    assert last.inputs == {
        "hot_ratio": 0,
        "coverage_ratio": 1,
        "forecast_ratio": 0,
        "components": 4,
        "hottest": 60,
        "found": 35,
    }


@pytest.mark.parametrize(
    ("more", "part", "message"),
    [
        ("inventory = { r1 = 4 }", PART, "condensation_floor"),
        ("condensation_floor = 20", PART, "inventory"),
        (ARMABLE, "expr = 'cpu', hot = 70", "critical"),
    ],
    ids=["floor", "inventory", "critical"],
)
def test_arming_needs(local, more, part, message):
    rack = Rack(local, [[60]], more, part, armed=False)
    assert message in order(rack.guarded, "arm", "r1").faults["r1"]
    assert rack.unit.writes == []


UNIT = "actuator = { type = 'snmp', address = 'cdu', oid = '1.3.6.1.0', user = 'u'"
MISTAKES = {
    "condensation_floor = 45": "below `maximum`",
    "max_rise = 0": "max_rise",
    "off = 'up['": "number 1",
    UNIT + ", scale = 0 }": "scale must be above 0",
    UNIT + ", scale = 10 }": "coarser",
    UNIT + ", offset = 0.5 }": "multiple",
    UNIT + ", comunity = 'x' }": "did you mean 'community'",
    UNIT.replace("1.3.6.1.0", "setPoint.0") + " }": "numeric OID",
}


@pytest.mark.parametrize("more", MISTAKES, ids=MISTAKES.values())
def test_a_mistake_is_named(more):
    with pytest.raises(BadInput, match=MISTAKES[more]):
        config_of(text(more))


@pytest.mark.parametrize("expr", ["cpu", 'label_replace(cpu, "a", "b", "", "")'])
def test_a_critical_reading_between_two_ticks_sends_the_coldest_once(local, expr):
    rack = Rack(local, [[60] * 3] * 4, part=PART.replace("cpu", expr))
    local.put("cpu", [95], first=0.5, rack="r1", host="n2", socket="0")
    assert rack.run(3) == [42, 35, 37]
