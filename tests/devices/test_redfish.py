import json
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from rackloop.collectors.contract import check_source
from rackloop.collectors.devices import redfish, redfish_session
from tests.agent_process import wait_until
from tests.devices.web_stand_ins import (
    LOGIN,
    PASSWORD,
    SESSIONS,
    Bmc,
    Polling,
    Server,
    failure,
    probes_for,
    read,
    real_server,
    reply,
)
from tests.shared_data import shared

INLET = {'redfish_temperature_celsius{chassis="1",sensor="Inlet"}': 21}


def link(path):
    return {"@odata.id": f"/redfish/v1/{path}"}


def collection(path, members):
    resources = {f"{path}/{name}": {"Id": name, **each} for name, each in members.items()}
    return {path: {"Members": [link(each) for each in resources]}, **resources}


def tree(**chassis):
    """Resources, from chassis that hold their subordinate ones in place of links."""
    resources = {}
    for name, own in chassis.items():
        for key in own.keys() - {"ChassisType", "Links"}:
            path = f"Chassis/{name}/{key}"
            is_collection = key in ("Sensors", "Controls")
            resources |= collection(path, own[key]) if is_collection else {path: own[key]}
            own[key] = link(path)
    return resources | collection("Chassis", chassis)


def one_chassis(**subordinate):
    thermal = {"Temperatures": [{"Name": "Inlet", "ReadingCelsius": 21}]}
    return tree(**{"1": {"ChassisType": "RackMount", "Thermal": thermal} | subordinate})


def table(server, **keys):
    return {"type": "redfish", "address": server.url, **LOGIN, **keys}


def values(resources):
    """Without the prefix and the chassis `1`. The second poll skips what the first has learned."""
    with Server(Bmc(resources)) as server, Polling(table(server)) as polling:
        first, second = polling.tick(), polling.tick()
    assert first == second
    return {k.removeprefix("redfish_").replace('chassis="1",', ""): v for k, v in first.items()}


@pytest.fixture
def clock(monkeypatch):
    """The devices' own; the event loop keeps the real one."""
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr(redfish, "time", clock)
    monkeypatch.setattr(redfish_session, "time", clock)
    return clock


# Recorded trees


def sushy_static(folder):
    command = Path(sys.executable).with_name("sushy-static")
    return real_server(lambda port: [command, "-i", "127.0.0.1", "-p", str(port), "-m", folder])


def from_the_files(folder):
    fields = {
        "ReadingCelsius": "temperature_celsius",
        "Reading": "fan_speed_percent",
        "ReadingVolts": "voltage_volts",
        "LastPowerOutputWatts": "power_supply_output_watts",
        "LineInputVoltage": "power_supply_input_volts",
    }
    found = Counter()
    for path in [*folder.glob("Chassis/*/Thermal/*"), *folder.glob("Chassis/*/Power/*")]:
        arrays = json.loads(path.read_text())
        for array in ("Temperatures", "Fans", "Voltages", "PowerSupplies"):
            for entry in arrays.get(array, []):
                status, names = entry.get("Status", {}), (path.parts[-3], entry["Name"])
                if status.get("State") == "Absent":
                    continue
                for field in fields.keys() & entry.keys():
                    if entry[field] is not None:
                        found[f"redfish_{fields[field]}", *names, entry[field]] += 1
                if status.get("Health") == "OK":
                    found["redfish_health", *names, 0] += 1
    return found


@pytest.mark.parametrize(
    ("model", "node_watts", "problems"),
    [("DL325", {"1": 97}, 0), ("EX425", {"Node0": 239, "Node1": 240}, 5)],
)
def test_recorded_trees_through_sushy_static(model, node_watts, problems):
    folder = shared(f"redfish-cray-hpe/{model}")
    with sushy_static(folder) as server, Polling(table(server)) as polling:
        samples = polling.samples()
    found = Counter((s["__name__"], s["chassis"], s.get("sensor"), value) for s, value in samples)
    nodes = Counter(("redfish_node_power_watts", name, None, w) for name, w in node_watts.items())
    assert found == from_the_files(folder) + nodes
    assert len(samples) > 70
    # The EX425's record lacks the members of four Sensors collections, and one Power resource.
    assert polling.health["d1", "problems"] == problems


def test_a_recorded_tree_of_errors_gives_no_sample(caplog):
    with sushy_static(shared("redfish-cray-hpe/Intel")) as server:
        line = failure(table(server), caplog)
    assert "Chassis/RackMount answered with the error ResourceMissingAtURI" in line


def test_the_command_and_the_contract(tmp_path):
    with sushy_static(shared("redfish-cray-hpe/DL325")) as server:
        check_source(redfish.Redfish, {"hosts": "n1", "address": server.url})
        config = tmp_path / "rackloop.toml"
        source = f'type = "redfish"\nhosts = "n1"\naddress = "{server.url}"'
        config.write_text(f"[pusher]\nsources = []\n[[source]]\n{source}")
        command = [sys.executable, "-m", "rackloop", "push", "--once", "--config", config]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert 'redfish_node_power_watts{chassis="1",host="n1"} 97\n' in done.stdout
    assert done.stderr == ""


# Readings


def test_field_report_absent_readings(caplog):
    thermal = json.loads(
        '{"Temperatures":[{"Name":"CPU2","ReadingCelsius":null,"Status":{"Health":null}},'
        '{"Name":"Inlet","ReadingCelsius":0}]}'
    )
    assert values(one_chassis(Thermal=thermal)) == {'temperature_celsius{sensor="Inlet"}': 0}
    assert not caplog.messages


def test_states_health_and_malformed_entries():
    fans = [
        {"Name": "gone", "Reading": 0, "Status": {"State": "Absent", "Health": "OK"}},
        {"Name": "off", "Reading": 0, "Status": {"State": "Disabled"}},
        {"FanName": "stuck\n", "Reading": 0, "Status": {"State": "Enabled", "Health": "Critical"}},
        {"Name": "text", "Reading": "40", "ReadingUnits": "Percent", "Status": "OK"},
        {"Name": ["odd"], "Reading": "N/A", "Status": {"State": [], "Health": {}}},
        {"Name": "truth", "Reading": False},
        None,
    ]
    assert values(one_chassis(Thermal={"Fans": fans, "Temperatures": 5})) == {
        'fan_speed_rpm{sensor="stuck"}': 0,
        'health{kind="fan",sensor="stuck"}': 2,
        'fan_speed_percent{sensor="text"}': 40,
    }


@pytest.mark.parametrize(("watts", "expected"), [(100, [21, 100]), (0, [21])])
def test_a_disabled_power_limit_leaves_the_meter_running(watts, expected):
    control = {"PowerConsumedWatts": watts, "Status": {"State": "Disabled"}}
    assert sorted(values(one_chassis(Power={"PowerControl": [control]})).values()) == expected


def test_namesakes_are_told_apart_and_keep_their_labels():
    twins = [{"Name": "PSU", "MemberId": str(n), "PowerInputWatts": 50 + n} for n in range(2)]
    series = 'redfish_power_supply_input_watts{{chassis="1",id="{}",sensor="PSU"}}'.format
    bmc = Bmc(one_chassis(Power={"PowerSupplies": twins}))
    with Server(bmc) as server, Polling(table(server)) as polling:
        assert polling.tick() == INLET | {series(0): 50, series(1): 51}
        del twins[0]
        assert polling.tick() == INLET | {series(1): 51}


def test_units_of_sensors():
    sensors = {
        "a": {"ReadingType": "EnergykWh", "Reading": 1.1},
        "b": {"ReadingUnits": "Cel", "Reading": -3},
        "c": {"ReadingType": "Power", "ReadingUnits": "kW", "Reading": 1.5},
        "d": {"ReadingType": "Heat", "ReadingUnits": "kW", "Reading": 2},
        "e": {"ReadingType": "Percent", "Reading": 45, "SpeedRPM": 2200},
        "f": {"ReadingType": "Rotational", "PhysicalContext": "Pump", "Reading": 900},
        "g": {"ReadingType": "Humidity", "ReadingUnits": "%", "Reading": 30},
        "h": {"ReadingType": "Altitude", "ReadingUnits": "m", "Reading": 12},
        "i": {"ReadingType": "Current", "Reading": 1, "Enabled": False},
    }
    assert values(tree(**{"1": {"Sensors": sensors}})) == {
        'energy_joules_total{sensor="a"}': 3_960_000,
        'temperature_celsius{sensor="b"}': -3,
        'power_watts{sensor="c"}': 1500,
        'heat_watts{sensor="d"}': 2000,
        'fan_speed_percent{sensor="e"}': 45,
        'fan_speed_rpm{sensor="e"}': 2200,
        'pump_speed_rpm{context="Pump",sensor="f"}': 900,
        'humidity_percent{sensor="g"}': 30,
        'sensor_reading{sensor="h",unit="m"}': 12,
    }


def test_a_sensor_in_two_places_comes_once_and_is_fetched_once():
    readings = {"CPU 1": 50, "Inlet": 20, "Late": None, "Dark": None}
    old = [{"Name": name, "ReadingCelsius": value} for name, value in readings.items()]
    old += [
        {"Name": "Linked", "ReadingCelsius": 30, **link("Chassis/1/Sensors/s3")},
        {"Name": "Gone", "ReadingCelsius": 0, "Status": {"State": "Absent"}},
    ]
    new = {"s1": ("cpu_1", 51), "Inlet": ("Front", 21), "s3": ("Other", 31), "s4": ("Late", 40)}
    new |= {"s5": ("Dark", None), "s6": ("Gone", 0), "s7": ("Only here", 60)}
    sensors = {k: {"Name": n, "Reading": v, "ReadingUnits": "Cel"} for k, (n, v) in new.items()}
    bmc = Bmc(one_chassis(Thermal={"Temperatures": old}, Sensors=sensors))
    expected = {"CPU 1": 50, "Inlet": 20, "Linked": 30, "Late": 40, "Only here": 60}
    with Server(bmc) as server, Polling(table(server)) as polling:
        for _ in range(2):
            server.requests.clear()
            samples = polling.samples()
            assert [(s["sensor"], v) for s, v in samples if "id" not in s] == [
                (name, expected[name]) for name in ("CPU 1", "Inlet", "Late", "Linked", "Only here")
            ]
        fetched = [request.path.rpartition("/")[2] for request in server.requests]
        assert fetched == ["Thermal", "Sensors", "s4", "s5", "s7"]
        old[3]["ReadingCelsius"] = 25
        assert polling.tick()['redfish_temperature_celsius{chassis="1",sensor="Dark"}'] == 25


def test_the_newer_subsystems():
    def excerpt(name, reading, **more):
        uri = f"/redfish/v1/Chassis/1/Sensors/{name}"
        return {"DataSourceUri": uri, "Reading": reading, **more}

    fans, supplies = "Chassis/1/ThermalSubsystem/Fans", "Chassis/1/PowerSubsystem/PowerSupplies"
    chassis = {
        "ThermalSubsystem": {"Fans": link(fans), "ThermalMetrics": link("heat")},
        "PowerSubsystem": {"PowerSupplies": link(supplies)},
        "EnvironmentMetrics": {
            "PowerWatts": excerpt("total", 374),
            "TemperatureCelsius": excerpt("cpu", 39),
            "FanSpeedsPercent": [excerpt("fan", 45)],
            "EnergykWh": {"Reading": 2},
        },
        "Sensors": {
            "total": {"Name": "Total", "ReadingUnits": "W", "Reading": 375},
            "cpu": {"Name": "CPU", "ReadingUnits": "Cel", "Reading": 39},
            "fan": {"Name": "Fan speed", "ReadingUnits": "%", "Reading": 45},
            "in": {"Name": "PSU in", "ReadingUnits": "W", "Reading": 380},
        },
    }
    resources = tree(**{"1": chassis})
    resources |= collection(fans, {"f": {"Name": "F", "SpeedPercent": excerpt("fan", 45)}})
    supply = {"Name": "P", "Metrics": link("supply"), "Status": {"Health": "Warning"}}
    resources |= collection(supplies, {"p": supply})
    resources["supply"] = {"InputPowerWatts": excerpt("in", 380)}
    resources["heat"] = {
        "TemperatureReadingsCelsius": [excerpt("air", 24, DeviceName="Intake"), excerpt("cpu", 39)],
        "TemperatureSummaryCelsius": {"Intake": excerpt("air", 24), "Exhaust": {"Reading": 40}},
    }
    assert values(resources) == {
        'node_power_watts{chassis="1"}': 374,
        'power_supply_input_watts{sensor="P"}': 380,
        'health{kind="power_supply",sensor="P"}': 1,
        'fan_speed_percent{sensor="F"}': 45,
        'temperature_celsius{sensor="CPU"}': 39,
        'temperature_celsius{sensor="Intake"}': 24,
        'temperature_celsius{sensor="Exhaust"}': 40,
        'energy_joules_total{sensor="EnergykWh"}': 7_200_000,
    }


def box(kind, *watts, system=None, within=None, contexts=("", "CPUSubsystem")):
    links = {"ComputerSystems": [link(f"Systems/{system}")]} if system else {}
    links |= {"ContainedBy": link(f"Chassis/{within}")} if within else {}
    controls = [
        {"PowerConsumedWatts": each, "PhysicalContext": context, "MemberId": str(each)}
        for each, context in zip(watts, contexts, strict=False)
    ]
    power = {"Power": {"PowerControl": controls}} if watts else {}
    return {"ChassisType": kind, "Links": links, **power}


def total(watts, context="Chassis"):
    return {"ReadingType": "Power", "PhysicalContext": context, "Reading": watts}


@pytest.mark.parametrize(
    ("chassis", "expected"),
    [
        ({"a": box("RackMount", 300, 120)}, {"a": 300}),
        ({"a": box("RackMount", None, 120)}, {}),
        ({"a": box("RackMount", 120, 300, contexts=("CPU", "Chassis"))}, {"a": 300}),
        ({"a": box("RackMount", 120, contexts=["Memory"])}, {}),
        ({"a": box("RackMount", 900, system=1), "gpu": box("Module", 300, system=2)}, {"a": 900}),
        ({"a": box("RackMount", 900), "b": box("RackMount", 300, within="a")}, {"a": 900}),
        ({k: box("RackMount", 900, system=1) for k in "ab"}, {"a": 900}),
        ({"e": box("Enclosure", 900, system=1), "a": box("Sled", 300, within="e")}, {"a": 300}),
        ({"e": box("Enclosure", 900, system=1), "a": box("Blade", None, system=1)}, {}),
        ({"e": box("Enclosure", 9), "a": box("Blade", 3), "b": box("Blade", 4)}, {"a": 3, "b": 4}),
        ({"e": box("Enclosure", 900)}, {}),
        ({"a": box("Rack", 300, system=1)}, {"a": 300}),
        ({"a": box("RackMount"), "board": box("Card", 148, within="a")}, {"board": 148}),
        ({"a": box("RackMount")} | {k: box("Card", 70, within="a") for k in "xy"}, {}),
        ({"a": {"Sensors": {"all": total(300), "cpu": total(120, "CPU")}}}, {"a": 300}),
        ({"a": {"Sensors": {"this": total(300), "or_this": total(120)}}}, {}),
    ],
)
def test_the_power_of_nodes_can_be_summed(chassis, expected):
    with Server(Bmc(tree(**chassis))) as server, Polling(table(server)) as polling:
        for _ in range(2):
            samples = polling.samples()
            assert {s["chassis"]: v for s, v in samples if "node" in s["__name__"]} == expected
            assert polling.health["d1", "success"] == 1


@pytest.mark.parametrize(("status", "is_node"), [(404, True), (503, False)])
def test_an_enclosure_does_not_stand_in_for_a_chassis_that_is_out_of_reach(status, is_node):
    resources = tree(e=box("Enclosure", 900, system=1), a=box("Blade", 300, system=1))
    resources["Chassis/a"] = reply(b"", status)
    assert ('node_power_watts{chassis="e"}' in values(resources)) == is_node


# Discovery


def test_pages_and_chassis_that_come_later(clock):
    resources = tree(a=box("Blade", 1), b=box("Blade", 2), c=box("Blade", 4))
    a, b, c = resources["Chassis"]["Members"]
    resources["Chassis"] = {"Members": [a], "Members@odata.nextLink": "/redfish/v1/Chassis?$skip=1"}
    resources["Chassis?$skip=1"] = {"Members": [b]}
    with Server(Bmc(resources)) as server, Polling(table(server)) as polling:
        assert sum(polling.tick().values()) == 3
        resources["Chassis?$skip=1"] = {"Members": [c]}
        clock.now += 301
        assert sum(polling.tick().values()) == 5


@pytest.mark.parametrize("next_link", ["Members@odata.nextLink", "@odata.nextLink"])
def test_a_member_on_two_pages_counts_once(next_link):
    path = "Chassis/1/Sensors"
    a, b = ({"Name": n, "ReadingUnits": "W", "Reading": 5, **link(f"{path}/{n}")} for n in "ab")
    resources = tree(**{"1": {"Sensors": {}}})
    resources[path] = {"Members": [a], next_link: f"/redfish/v1/{path}?$skip=1"}
    resources[f"{path}?$skip=1"] = {"Members": [a, b]}
    assert values(resources) == {'power_watts{sensor="a"}': 5, 'power_watts{sensor="b"}': 5}


@pytest.mark.parametrize(("works", "requests"), [(True, 2), (False, 22)])
def test_expand_is_used_where_it_is_offered_and_works(works, requests):
    sensors = {f"s{n}": {"ReadingUnits": "V", "Reading": n} for n in range(20)}
    bmc = Bmc(one_chassis(Sensors=sensors), expands=works)
    bmc.root = Bmc({}, expands=True).root
    with Server(bmc) as server, Polling(table(server)) as polling:
        assert len(polling.tick()) == 21
        server.requests.clear()
        assert len(polling.tick()) == 21
        assert len(server.requests) == requests
        assert read(table(server, sensors=False)) == INLET


@pytest.mark.parametrize("fault", [reply(b"", 500), reply("{broken"), reply([]), None])
def test_a_faulty_resource_spares_the_others(fault, caplog):
    bmc = Bmc(one_chassis(Power=fault))
    with Server(bmc) as server, Polling(table(server)) as polling:
        assert polling.tick() == polling.tick() == INLET
        assert polling.health["d1", "problems"] == 1
        bmc.resources["Chassis/1/Power"] = {"PowerControl": [{"PowerConsumedWatts": 5}]}
        assert polling.tick() == INLET | {'redfish_node_power_watts{chassis="1"}': 5}
    [line] = caplog.messages
    assert "Chassis/1/Power" in line


def test_a_link_to_another_origin_is_not_followed(caplog):
    with Server(reply({})) as other:
        resources = one_chassis()
        resources["Chassis/1"]["Power"] = {"@odata.id": other.url.removeprefix("http:")}
        bmc = Bmc(resources)
        with Server(bmc) as server:
            assert read(table(server)) == INLET
            assert "not followed" in caplog.messages[0]
            bmc.root["Links"]["Sessions"]["@odata.id"] = other.url + SESSIONS
            assert "not followed" in failure(table(server), caplog)
    assert other.connections == 0


def test_slow_sensors_do_not_cost_the_other_readings(monkeypatch, caplog):
    bmc, ending = Bmc(one_chassis(Sensors={"s": {}})), threading.Event()
    bmc.before = lambda request: request.path.endswith("/s") and ending.wait()
    monkeypatch.setattr(redfish, "_SHARE_OF_TIMEOUT", 0.002)
    with Server(bmc) as server, Polling(table(server)) as polling:
        wait_until(lambda: polling.tick() == INLET)
        ending.set()
    assert "does not give every reading in time" in caplog.messages[-1]


# Sessions


def test_field_report_slow_bmcs_and_session_leaks(caplog):
    slow, quick, answering = Bmc(one_chassis()), Bmc(one_chassis()), threading.Semaphore(0)
    slow.before = lambda request: request.path.endswith("Thermal") and answering.acquire()
    of_b = {'redfish_temperature_celsius{chassis="1",host="b",sensor="Inlet"}': 21}
    with Server(slow) as a, Server(quick) as b:

        def polls_of_a():
            return sum(request.path.endswith("Thermal") for request in a.requests)

        with Polling(table(a), table(b, hosts="b")) as polling:
            state_of_a, state_of_b = polling.sampler.states
            for poll in range(1, 4):
                polling.tick(wait_s=0)
                wait_until(lambda poll=poll: polls_of_a() == poll)
                wait_until(lambda: state_of_b.answer or not state_of_b.busy)
                assert [polling.tick() for _ in range(4)] == [of_b] * 4
                assert polls_of_a() == poll
                answering.release()
                wait_until(lambda: state_of_a.answer)
            answering.release()
            assert polling.tick() == of_b | INLET
            assert polling.health["d1", "skipped_total"] == 12
            assert (slow.logins, len(slow.sessions), a.connections) == (1, 1, 1)
    assert slow.sessions == quick.sessions == {}
    assert not caplog.messages


def test_the_default_timeout_suits_a_bmc_that_takes_a_minute():
    assert redfish.RedfishConfig(type="redfish", hosts="d1").timeout >= 60 * 10**9
    with pytest.raises(ValueError, match="has no path"):
        probes_for({"type": "redfish", "address": "d1/redfish/v1/Chassis"})


def test_an_expired_session_is_renewed_within_the_poll(caplog):
    bmc = Bmc(one_chassis())
    with Server(bmc) as server, Polling(table(server)) as polling:
        for _ in range(3):
            assert polling.tick() == polling.tick() == INLET
            bmc.sessions.clear()
    assert (bmc.logins, caplog.messages) == (3, [])


@pytest.mark.parametrize("polls_again", [True, False])
def test_a_login_that_outlasts_its_poll_leaks_no_session(polls_again):
    bmc, asked, answering = Bmc(one_chassis()), threading.Event(), threading.Event()
    bmc.before = lambda request: request.method == "POST" and (asked.set() or answering.wait())
    with Server(bmc) as server, Polling(table(server, timeout="100ms")) as polling:
        wait_until(lambda: polling.tick() == {} and asked.is_set())
        assert polling.tick() == polling.tick() == {}
        answering.set()
        if polls_again:
            wait_until(lambda: polling.tick() == INLET)
    assert (bmc.logins, bmc.sessions) == (1, {})


@pytest.mark.parametrize("is_advertised", [False, True])
def test_basic_authentication_where_there_are_no_sessions(is_advertised):
    bmc = Bmc(one_chassis(), sessions=False)
    bmc.root = Bmc({}, sessions=is_advertised).root
    with Server(bmc) as server, Polling(table(server)) as polling:
        assert polling.tick() == polling.tick() == INLET
    assert sum(request.method == "POST" for request in server.requests) == is_advertised


@pytest.mark.parametrize("sessions", [True, False])
def test_a_wrong_password_is_seldom_tried_again(sessions, clock, caplog):
    bmc = Bmc(one_chassis(), sessions=sessions)
    bmc.password = "another"
    with Server(bmc) as server, Polling(table(server)) as polling:
        for clock.now in range(0, 3600, 60):
            assert polling.tick() == {}
        assert (bmc.refusals, polling.health["d1", "success"]) == (3, 0)
        bmc.password, clock.now = PASSWORD, 7200
        assert polling.tick() == INLET
    [line] = caplog.messages
    assert "refused the login of 'monitor'" in line
    assert PASSWORD not in line


def test_a_bmc_that_rejects_its_own_sessions_is_not_filled_with_them(caplog):
    bmc = Bmc(one_chassis(Power=reply(b"", 401)))
    with Server(bmc) as server:
        assert "Power refused the login" in failure(table(server), caplog)
    assert (bmc.logins, bmc.sessions) == (2, {})


def test_a_full_session_table_is_not_taken_for_a_wrong_password(caplog):
    bmc = Bmc(one_chassis())
    bmc.most_sessions = 0
    with Server(bmc) as server, Polling(table(server)) as polling:
        assert polling.tick() == {}
        bmc.most_sessions = 1
        assert polling.tick() == INLET
    assert "SessionLimitExceeded" in caplog.messages[0]


def test_a_password_that_must_be_changed_first_is_named(caplog):
    refusal = reply({"error": {"code": "Base.1.8.PasswordChangeRequired"}}, 403)
    with Server(Bmc({"Chassis": refusal})) as server:
        assert "'monitor' must be changed" in failure(table(server), caplog)


def test_see_other_is_followed_without_sending_the_password_again():
    bmc = Bmc(one_chassis(), sessions=False)
    bmc.root = Bmc({}).root

    def redirecting(request):
        is_login = request.path == SESSIONS
        return reply(b"", 303, {"Location": "/redfish/v1/"}) if is_login else bmc(request)

    with Server(redirecting) as server:
        assert read(table(server)) == INLET
    assert sum(request.method == "POST" for request in server.requests) == 1


def test_a_bmc_that_wants_a_login_says_so(caplog):
    with Server(Bmc(one_chassis())) as server:
        line = failure({"type": "redfish", "address": server.url}, caplog)
    assert "set user and password" in line
