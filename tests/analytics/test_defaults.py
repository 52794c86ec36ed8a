import re
import tomllib
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from rackloop.analytics import evaluation
from rackloop.analytics.annotations import alert_details
from rackloop.analytics.rule_sets import with_rule_sets
from rackloop.controllers.loading import load_operators
from rackloop.core.batch import Batch
from rackloop.core.config import Config
from rackloop.core.errors import BadInput
from rackloop.core.series import NAME, series_key
from rackloop.storage.promql.parse import selector_matchers
from tests.analytics.local_agent import batch_of, local_agent, minute, minutes

DEFAULTS = Config(tomllib.loads((files("rackloop.analytics") / "defaults.toml").read_text()))
CHECKS = {table["name"]: table for table in DEFAULTS.tables["check"]}
OPERATORS = {operator.name: operator for operator in load_operators(DEFAULTS)}

TIMES = np.arange(-40, 241) / 2  # in minutes
FAULT = (TIMES > 0) & (TIMES <= 30)


def level(healthy, faulty):
    return np.where(FAULT, faulty, healthy).tolist()


def counter():
    return np.cumsum(FAULT).tolist()


def born(values):
    return [value or None for value in values]


# For each check, what raises it. Every series but the last of a case is the same on a healthy host.
CHIP = '{chip="c",sensor="temp1"}'
ARMED = 'rackloop_control_armed_targets{loop="w"}'
CASES = [
    ("HostSilent", {"rackloop_pusher_ticks_total": level(1, None)}),
    ("HostSilent", {"system_load1": level(1, None)}),
    (
        "NamesakeSilent",
        {'node_load1{cluster="a"}': level(1, 1), 'node_load1{cluster="b"}': level(1, None)},
    ),
    ("MemoryNearlyFull", {"host:memory_used:ratio": level(0.5, 0.99)}),
    ("SourceFailing", {'rackloop_source_success{source="ipmi"}': level(1, 0)}),
    (
        "PartHot",
        {
            f"node_hwmon_temp_crit_celsius{CHIP}": level(70, 70),
            f"node_hwmon_temp_celsius{CHIP}": level(60, 68),
        },
    ),
    (
        "PartHot",
        {
            'node_hwmon_chip_names{chip="c",chip_name="k10temp"}': level(1, 1),
            'node_hwmon_temp_crit_celsius{chip="d",sensor="temp1"}': level(0, 0),
            'node_hwmon_temp_celsius{chip="d",sensor="temp1"}': level(127, 127),
            f"node_hwmon_temp_celsius{CHIP}": level(85, 94),
        },
    ),
    ("GpuHot", {'DCGM_FI_DEV_GPU_TEMP{gpu="0",UUID="u"}': level(75, 88)}),
    ("BmcTemperatureCritical", {'ipmi_temperature_state{name="Inlet"}': level(0, 2)}),
    ("BmcTemperatureCritical", {'redfish_health{kind="temperature",sensor="CPU"}': level(0, 2)}),
    ("FanOrPumpFailed", {'ipmi_fan_speed_state{name="Fan 1"}': level(0, 2)}),
    ("FanOrPumpFailed", {'redfish_health{kind="pump",sensor="Pump"}': level(0, 2)}),
    ("CpuThrottling", {'node_cpu_package_throttles_total{package="0"}': counter()}),
    ("CpuThrottling", {'node_cpu_core_throttles_total{package="0",core="1"}': counter()}),
    ("GpuThrottling", {'DCGM_FI_DEV_CLOCK_THROTTLE_REASONS{gpu="0"}': level(0x117, 0x8)}),
    ("GpuThrottling", {'DCGM_FI_DEV_CLOCK_THROTTLE_REASONS{gpu="0"}': level(0x4, 0x24)}),
    ("CoolantLeak", {"coolant_leak": level(0, 1)}),
    ("CoolantLeak", {'ipmi_sensor_state{name="Liquid Leakage"}': level(0, 2)}),
    ("CoolantFlowLow", {"coolant_flow_liters_per_minute": level(80, 0)}),
    ("CoolantFlowLow", {'redfish_liquid_flow_liters_per_minute{sensor="In"}': level(2, 0.1)}),
    ("CoolantPressureLow", {"coolant_pressure_pascals": level(2e5, 5e4)}),
    ("CoolantPressureHigh", {"coolant_pressure_pascals": level(2e5, 6e5)}),
    ("BrokerDown", {"rackloop_mqtt_connected": level(1, 0)}),
    ("StoreDiskFull", {"rackloop_store_free_bytes": level(5e10, 1e8)}),
    (
        "SeriesLimitNear",
        {"rackloop_store_series": level(95, 95), "rackloop_store_max_series": level(200, 100)},
    ),
    ("JobSeriesLimitNear", {"rackloop_store_job_series": level(1.5e9, 1.7e9)}),
    ("StoreDamaged", {"rackloop_store_damaged_total": born((TIMES > 0).tolist())}),
    ("StoreUpkeepFailing", {'rackloop_store_failures_total{task="seal"}': born(counter())}),
    ("WritesRefused", {'rackloop_refused_total{cause="too_old"}': born(counter())}),
    ("SpoolBacklog", {"rackloop_pusher_backlog_bytes": level(2e4, 1e7 + 1e4 * TIMES)}),
    ("SpoolLostSamples", {"rackloop_pusher_dropped_samples_total": counter()}),
    ("SlurmUnanswered", {'rackloop_slurm_up{part="queue"}': level(1, 0)}),
    ("ForwardLagging", {'rackloop_forward_lag_seconds{forward="f"}': level(3, 900)}),
    ("OperatorFailing", {'rackloop_operator_success{operator="x"}': level(1, 0)}),
    (
        "ControlRefused",
        {'rackloop_control_fault{loop="w",target="r",cause="refused"}': level(None, 1)},
    ),
    (
        "ControlStrayWrite",
        {'rackloop_control_fault{loop="w",target="r",cause="stray"}': level(None, 1)},
    ),
    (
        "ControlTargetSilent",
        {'rackloop_control_fault{loop="w",target="r",cause="silent"}': level(None, 1)},
    ),
    ("ControlLoopFailing", {ARMED: level(1, 1), 'rackloop_control_success{loop="w"}': level(1, 0)}),
    (
        "ControllerDown",
        {
            ARMED: level(1, None),
            'rackloop_control_overdue_timestamp_seconds{loop="w"}': level(9e9, 1e9),
        },
    ),
    (
        "ControlWatchdogDown",
        {ARMED: level(1, 1), 'rackloop_control_watchdog_up{loop="w"}': level(1, 0)},
    ),
    (
        "ControlLoopImpaired",
        {ARMED: level(1, 1), 'rackloop_control_warning{loop="w",cause="c"}': level(0, 1)},
    ),
    ("CapStrayWrite", {'rackloop_actuator_corrections_total{control="power"}': counter()}),
    (
        "CoolingBlind",
        {
            'rackloop_control_armed{loop="w",target="r"}': level(0, 1),
            'rackloop_control_reason{loop="w",target="r",reason="coverage"}': level(1, 1),
        },
    ),
    ("CoolingLost", {'rackloop_cooling_lost{loop="w",rack="r"}': level(0, 1)}),
    ("PolicyFailed", {'rackloop_cooling_policy_failed{loop="w"}': level(0, 1)}),
    (
        "EnergyBudgetAtRisk",
        {
            'rackloop_admission_energy_budget_joules{loop="a"}': level(100, 100),
            'rackloop_admission_energy_projected_joules{loop="a"}': level(90, 110),
        },
    ),
    ("JobTooLarge", {'rackloop_admission_too_large_jobs{loop="a"}': level(0, 1)}),
    ("JobsPassAdmission", {'rackloop_admission_slipped_jobs{loop="a"}': level(0, 1)}),
    (
        "PowerOverBudget",
        {
            'rackloop_power_enforced{loop="p"}': level(1, 1),
            'rackloop_power_budget_watts{loop="p"}': level(100, 100),
            'rackloop_power_allocated_watts{loop="p"}': level(90, 110),
        },
    ),
    ("ChildRestarting", {'rackloop_child_restarts_total{child="pusher"}': counter()}),
]


def put(local, selector, values, times, **more):
    labels = {matcher.label: matcher.value for matcher in selector_matchers(selector)}
    samples = batch_of("unnamed", values, [*map(minute, times)]).samples
    assert not local.write(Batch([series_key(labels.pop(NAME), labels | more)], samples)).refused


def run(local, name, first, last):
    operator = OPERATORS[name]
    steps = evaluation.aligned_steps(operator.interval_ns, minute(first), minute(last))
    list(evaluation.backfill(operator, local, steps))


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """A host for each case, and beside it one that stays as that host began."""
    with local_agent(tmp_path_factory.mktemp("troubled")) as local:
        for number, (_, series) in enumerate(CASES):
            for selector, values in series.items():
                put(local, selector, values, TIMES, host=f"n{number}")
                if "flow" in selector or "pressure" in selector:
                    put(local, selector, values[:3], [-180, -120, -60], host=f"n{number}")
                put(local, selector, [values[0] or 0] * len(TIMES), TIMES, host=f"fine{number}")
        run(local, "host:reporting", -20, 120)
        for name in CHECKS:
            run(local, name, -5, 120)
        yield local


@pytest.mark.parametrize("number", range(len(CASES)), ids=[name for name, _ in CASES])
def test_a_default_fires_says_what_to_do_and_resolves(troubled, number):
    selector = f'ALERTS{{host="n{number}",alertstate="firing"}}'
    grid = troubled.grid(selector, minutes(-5, 120))
    [labels] = grid.labels.rows()
    assert labels["alertname"] == CASES[number][0]
    assert labels["severity"] in ("warning", "critical")
    assert re.fullmatch("0{6,}1+0+", "".join(str(int(each)) for each in grid.present[0]))
    summary = alert_details(DEFAULTS, labels).annotations(0.95)["summary"]
    assert not re.search(r"{{|  |^ ", summary)


def test_healthy_hosts_and_absent_series_raise_nothing(troubled, local):
    assert not troubled.grid('ALERTS{host!~"n.*"}', minutes(-5, 120)).labels.size
    for name in OPERATORS:
        run(local, name, 0, 3)
    assert local.states(0, 3) == {}


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("CoolantFlowLow", "coolant_flow_liters_per_minute"),
        ("CoolantFlowLow", "redfish_liquid_flow_liters_per_minute"),
        ("CoolantPressureLow", "coolant_pressure_pascals"),
    ],
)
def test_a_pump_that_was_off_for_most_of_the_record_is_seen_to_run_again(local, name, metric):
    put(local, metric, [80] * 2 + [-0.0] * 200 + [80] * 9, [-60, *range(210)], host="mended")
    put(local, metric, [0, -0.1] * 105, range(210), host="spare")
    run(local, name, 0, 209)
    firing = local.table('ALERTS{alertstate="firing"}', 199, 203, by="host")
    assert firing == {"mended": [1, 1, None, None, None]}


def test_a_flow_meter_that_is_gone_does_not_keep_its_rack_capped_for_ever(local):
    put(local, "coolant_flow_liters_per_minute", [80, 80, 0, 0], [-60, 0, 1, 2], host="old")
    run(local, "CoolantFlowLow", 0, 1455)
    assert local.table("ALERTS", 1430, 1430, by="host") == {"old": [1]}
    assert not local.table("ALERTS", 1455, 1455, by="host")


def test_every_default_has_a_case_and_a_row_in_the_manual():
    assert {name for name, _ in CASES} | {"StoreDiskFilling", "SubscriptionDown"} == set(CHECKS)
    manual = (Path(__file__).parents[2] / "docs/checks.md").read_text()
    for name, table in CHECKS.items():
        assert f"| `{name}` | {table['labels']['severity']} |" in manual


def test_a_cluster_that_gets_a_name_and_then_another_has_no_silent_host(local):
    for first, cluster in ((-20, ""), (10, "a"), (30, "b")):
        times = TIMES[(first <= TIMES) & ({-20: 10, 10: 30, 30: 60}[first] >= TIMES)]
        put(local, "node_load1", [1] * len(times), times, host="n1", cluster=cluster)
    for name in ("host:reporting", "HostSilent", "NamesakeSilent"):
        run(local, name, 0, 55)
    assert local.states(0, 55) == {}


def test_each_silent_namesake_is_named_until_it_is_back_and_a_renamed_one_never(local):
    spans = {"a": (-20, 60), "b": (-20, 5), "c": (-20, 20), "old": (-20, 35), "new": (35, 60)}
    for cluster, (first, last) in [*spans.items(), ("c", (50, 60))]:
        times = TIMES[(first <= TIMES) & (last > TIMES)]
        put(local, "node_load1", [1] * len(times), times, host="n1", cluster=cluster)
    for name in ("host:reporting", "NamesakeSilent"):
        run(local, name, -20, 59)
    assert local.table("ALERTS", 0, 59, by="cluster") == {
        "b": [None] * 7 + [1] * 53,
        "c": [None] * 22 + [1] * 28 + [None] * 10,
    }


def test_a_subscription_is_down_only_if_no_agent_has_it(local):
    put(local, "rackloop_subscription_up", level(1, 0), TIMES, host="leader")
    put(local, "rackloop_subscription_up", level(0, 0), TIMES, host="other")
    run(local, "SubscriptionDown", 0, 40)
    assert re.fullmatch("-p{5}F{25}-+", local.states(0, 40)[""])


def test_the_days_until_the_disk_is_full(local):
    times = np.arange(0, 48 * 60, 5)
    for host, days, added in (("soon", 10, 1e12), ("later", 100, 0)):
        free = 1e11 * (1 - times / 1440 / days) + added * (times > 12 * 60)
        put(local, "rackloop_store_free_bytes", free.tolist(), times, host=host)
    run(local, "StoreDiskFilling", 0, 24 * 60)
    [(host, states)] = local.states(0, 24 * 60).items()
    assert host == "soon"
    assert re.fullmatch("-{360}p+F+-+", states)
    details = alert_details(DEFAULTS, {"alertname": "StoreDiskFilling", "host": "soon"})
    [days] = local.table(details.expr, 720, 720)["soon"]
    assert "full in 9.5 days" in details.annotations(days)["summary"]


def test_series_that_grow_towards_the_limit_are_foreseen(local):
    week = 7 * 24 * 60
    for host, counts in (("growing", [30, 60]), ("steady", [59, 60])):
        put(local, "rackloop_store_series", counts, [0, week], host=host)
        put(local, "rackloop_store_max_series", [100, 100], [0, week], host=host)
    run(local, "SeriesLimitNear", week, week)
    assert local.states(week, week) == {"growing": "F"}


def test_the_default_rules(local):
    seconds = np.arange(0, 121, 10)
    for cpu, busy in (("0", 0.5), ("1", 0.1)):
        for mode, share in (("user", busy), ("iowait", 0.2), ("idle", 0.8 - busy)):
            values = (100 + share * seconds).tolist()
            put(local, "node_cpu_seconds_total", values, seconds / 60, host="a", cpu=cpu, mode=mode)
    put(local, "node_memory_MemTotal_bytes", [1000], [2], host="a")
    put(local, "node_memory_MemAvailable_bytes", [20], [2], host="a")
    for name, ratio in (("host:cpu_utilisation:ratio", 0.3), ("host:memory_used:ratio", 0.98)):
        run(local, name, 2, 2)
        assert local.table(name, 2, 2) == {"a": [pytest.approx(ratio)]}


def effective(text, up=False, folder=Path()):
    config = with_rule_sets(Config(tomllib.loads(text), folder / "rackloop.toml"), up)
    return {each["name"]: each for key in ("rule", "check") for each in config.tables.get(key, [])}


OWN = "[[rule]]\nname = 'own'\nexpr = '1'\n"
NOTIFY = "[[notify]]\ntype = 'command'\n"


@pytest.mark.parametrize(
    ("text", "up", "names"),
    [
        ("", False, set()),
        (OWN, False, {"own"}),
        ("", True, {*OPERATORS}),
        (OWN, True, {"own", *OPERATORS}),
        (OWN + NOTIFY, False, {"own", *OPERATORS}),
        ("rules.defaults = true", False, {*OPERATORS}),
        (f"rules.defaults = false\n{NOTIFY}", True, set()),
        ("rules.without = ['GpuHot']", True, {*OPERATORS} - {"GpuHot"}),
    ],
)
def test_when_the_defaults_run(text, up, names):
    assert set(effective(text, up)) == names


def test_a_table_or_a_file_s_rule_replaces_the_default_of_its_name(tmp_path):
    (tmp_path / "a.yml").write_text("groups: [{name: g, rules: [{alert: PartHot, expr: x}]}]")
    text = "rules = { files = ['a.yml'], retired = 'n1' }\n"
    text += "[[check]]\nname = 'GpuHot'\nwhen = 'y'\nretired = 'n2'"
    tables = effective(text, True, tmp_path)
    assert set(tables) == set(OPERATORS)
    assert tables["GpuHot"] == {"name": "GpuHot", "when": "y", "retired": "n2,n1"}
    assert tables["PartHot"]["when"] == "x"
    assert tables["HostSilent"]["retired"] == "n1"


def test_leaving_out_a_default_that_does_not_exist_is_an_error():
    with pytest.raises(BadInput, match="no default is 'HostSilnet'; did you mean 'HostSilent'"):
        effective("rules.without = ['HostSilnet']", up=True)
