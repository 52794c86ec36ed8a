"""What devices reply over HTTP, from servers on loopback or with no network at all."""

import gzip

from rackloop.collectors.devices.web import Reply, Web
from rackloop.collectors.source import Problem
from rackloop.collectors.source import Target as Place
from tests.devices.web_stand_ins import Last, Server, reply
from tests.fuzz.harness import Target
from tests.fuzz.messages import as_json
from tests.fuzz.mutation import changed, deepened
from tests.fuzz.scripted import maker, polled

ROOT = "/redfish/v1/"


def _link(path):
    return {"@odata.id": ROOT + path}


def _trees():
    """Of the older and the newer schemas, by path."""
    status = {"Status": {"State": "Enabled", "Health": "OK"}, "PhysicalContext": "Chassis"}
    entry = {"Name": "A", "MemberId": "0"} | status
    excerpt = {"DataSourceUri": f"{ROOT}Sensors/s", "Reading": 45.5, "DeviceName": "D"}
    sensor = {"Id": "s", "Name": "Fan", "ReadingType": "Power", "ReadingUnits": "kW", "Reading": 3}
    links = {"ComputerSystems": [_link("Systems/1")], "Contains": [_link("board")]}
    both = {
        "": {"ProtocolFeaturesSupported": {"ExpandQuery": {"NoLinks": True, "Levels": True}}},
        "Chassis": {"Members": [_link("box")], "Members@odata.nextLink": f"{ROOT}more"},
        "more": {"Members": [_link("board")], "Members@odata.count": 2},
        "board": {"ChassisType": "Card", "Links": {"ContainedBy": _link("box")}},
    }
    older = {
        "Thermal": {
            "Temperatures": [entry | {"ReadingCelsius": 21}, entry | {"ReadingCelsius": "22"}],
            "Fans": [entry | {"Reading": 40, "ReadingUnits": "Percent"}],
        },
        "Power": {
            "PowerControl": [entry | {"PowerConsumedWatts": 300.5}],
            "Voltages": [entry | {"ReadingVolts": 12.1}],
            "PowerSupplies": [entry | {"PowerInputWatts": 310, "LastPowerOutputWatts": 290}],
        },
    }
    newer = {
        "ThermalSubsystem": {"Fans": _link("fans"), "ThermalMetrics": _link("heat")},
        "PowerSubsystem": {"PowerSupplies": _link("supplies")},
        "EnvironmentMetrics": {"FanSpeedsPercent": [excerpt], "EnergykWh": {"Reading": 2}},
        "Sensors": {"Members": [_link("Sensors/s"), sensor | {"ReadingUnits": "%", "Id": "t"}]},
        "Controls": {"Members": [{"ControlType": "Power", "Sensor": {"Reading": 9}} | status]},
    }
    below = {
        "fans": {"Members": [entry | {"SpeedPercent": excerpt | {"SpeedRPM": 900}}]},
        "heat": {"TemperatureSummaryCelsius": {"Intake": {"Reading": 24}}},
        "supplies": {"Members": [entry | {"Metrics": _link("supply")}]},
        "supply": {"InputPowerWatts": {"Reading": 380}},
        "Sensors/s": sensor | status,
    }
    for own, more in ((older, {}), (newer, below)):
        box = {"ChassisType": "RackMount", "Links": links} | {name: _link(name) for name in own}
        yield both | own | more | {"box": box}


def fuzz_redfish(_folder):
    def read(resources):
        async def exchange(_method, url, *_, **__):
            found = resources.get(url.path.removeprefix(ROOT))
            return Reply(url, 404 if found is None else 200, {}, deepened(as_json(found)))

        device = make()
        [web] = [each for each in vars(device._session).values() if isinstance(each, Web)]
        web._exchange = exchange
        polled(device, 2)

    make = maker("redfish")
    yield Target(read, list(_trees()), Problem)


_OUTLETS = {"name": "pdu", "outlets": [{"id": "a", "watts": 1.5}, {"id": 2, "watts": "7 W"}]}
_WATTS = {"name": "w", "path": "$.outlets[*].watts", "key_labels": ["n"], "scale": 0.1}
_WATTS["label_paths"] = {"id": "@.id", "pdu": "$.name"}
_BUSY = {"name": "busy", "path": "$..[?@.watts > 1].watts", "key_labels": ["n"]}


def _served(kind, seeds, mutate=None, **keys):
    def read(response):
        server.answer = Last(response)
        server.requests.clear()
        polled(make())

    with Server(b"") as server:
        make = maker(kind, Place("d1", server.url, 60), **keys)
        yield Target(read, seeds, Problem, mutate=mutate)


def fuzz_json_devices(_folder):
    def mutate(_, draw):
        return reply(deepened(as_json(changed(_OUTLETS, draw))))

    yield from _served("json", [reply(_OUTLETS)], mutate, sensor=[_WATTS, _BUSY])


def fuzz_http_replies(_folder):
    body = b'# TYPE a counter\na{b="c"} 18446744073709551615\nup 1 1700000000000\n'
    chunked = (
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nup 1\r\n1\r\n\n\r\n0\r\n\r\n"
    )
    zipped = reply(gzip.compress(body, mtime=0), headers={"Content-Encoding": "gzip"})
    plain = reply(body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})
    yield from _served("prometheus", [plain, zipped, chunked])
