"""What devices reply over HTTP, from servers on loopback or with no network at all."""

import asyncio
import contextlib
import gzip
import math
from unittest import mock

from rackloop.collectors.devices.redfish_session import RedfishSession
from rackloop.collectors.devices.web import Reply, Web
from rackloop.collectors.source import Problem
from rackloop.collectors.source import Target as Place
from rackloop.controllers.actuators.redfish import RedfishConfig
from rackloop.controllers.actuators.redfish_limits import Limit
from rackloop.controllers.actuators.redfish_node import RedfishNode
from rackloop.core.commands import Command
from rackloop.core.config import Config
from tests.devices.web_stand_ins import Last, Server, reply
from tests.fuzz.harness import Target
from tests.fuzz.messages import as_json
from tests.fuzz.mutation import changed, damaged, deepened
from tests.fuzz.scripted import TARGET, maker, polled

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


def _limit_trees():
    """The three places of a limit."""
    control = {"SetPoint": 500, "ControlMode": "Automatic", "AllowableMin": 9, "AllowableMax": 800}
    kind = {"ControlType": "Power", "PhysicalContext": "Chassis"} | _link("Controls/1")
    power = {"PowerLimit": {"LimitInWatts": 500}, "PowerCapacityWatts": 800, "@odata.etag": "1"}
    for own in (
        {"Controls": {"Members": [_link("Controls/1")]}, "Controls/1": control | kind},
        {"EnvironmentMetrics": {"PowerLimitWatts": control, "@odata.etag": 'W/"1"'}},
        {"Power": {"PowerControl": [power | {"PowerConsumedWatts": 300}]}},
    ):
        box = {"ChassisType": "RackMount", "Links": {"ComputerSystems": [_link("Systems/1")]}}
        box |= {name: _link(name) for name in own}
        yield own | {"Chassis": {"Members": [_link("box")]}, "box": box}


_ERROR = {"error": {"code": "Base.1.Odd", "@Message.ExtendedInfo": [{"MessageId": "B.1.Limit"}]}}
_STATUSES = (200, 201, 202, 204, 301, 400, 401, 403, 404, 405, 412, 428, 429, 500, 501, 503)
_COMMANDS = [("probe", None), ("set", 400.0), ("release", None)]
_PASSWORD = "a-password"


def _obey(tree, answers):
    """What a node says to each command. `answers` has a status, headers and a body by method."""
    requests = []

    async def exchange(method, url, headers, _payload):
        requests.append(url)
        assert len(requests) < 200, "it goes on asking"
        assert all(value.isprintable() for value in headers.values())  # or aiohttp raises
        assert f"{url.host}:{url.port}" == TARGET.address
        found = tree.get(url.path.removeprefix(ROOT))
        status, own, body = answers.get(method) or (404 if found is None else 200, {}, found)
        return Reply(url, status, own, deepened(as_json(body)))

    async def obey():
        table = {"type": "redfish", "address": "{host}", "user": "u", "password": {"env": "P"}}
        with mock.patch.dict("os.environ", P=_PASSWORD):
            session = RedfishSession(Config().convert(table, RedfishConfig, "redfish"), TARGET)
        session._web._exchange = exchange
        node = RedfishNode(session, None, Limit(None, None, None))
        try:
            return [await node.obey(Command(*each, (1, 1))) for each in _COMMANDS]
        finally:
            await session.close()

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        for status in loop.run_until_complete(obey()):
            watts = status.value, status.lowest, status.highest, status.original
            assert all(each is None or 0 < each < math.inf for each in watts)
            assert _PASSWORD not in status.fault


def fuzz_redfish_login(_folder):
    def mutate(seed, draw):
        root, (status, headers, body) = seed
        name = draw.choice(list(headers))
        text = damaged(headers[name].encode(), [b"//[::1]:9/%zz"], draw)
        odd = headers | {name: text.decode(errors="surrogateescape")}
        return draw.choice(
            [
                (changed(root, draw), seed[1]),
                (root, (status, odd, body)),
                (root, (draw.choice(_STATUSES), headers, changed(_ERROR, draw))),
                (root, (status, {"X-Auth-Token": "t"}, changed(body, draw))),
            ]
        )

    tree, own = next(_limit_trees()), _link("Sessions/1")
    root = {"Links": {"Sessions": _link("Sessions")}, "SessionService": _link("Service")}
    login = 201, {"X-Auth-Token": "t", "Location": own["@odata.id"]}, own

    def read(given):
        _obey(tree | {"": given[0]}, {"POST": given[1]})

    yield Target(read, [(root, login)], Problem, mutate=mutate)


def fuzz_redfish_limits(_folder):
    def mutate(seed, draw):
        tree, patched = seed
        if draw.random() < 0.3:
            return tree, (draw.choice(_STATUSES), {}, changed(_ERROR, draw))
        path = draw.choice([*tree, *list(tree)[:-2] * 3])
        return tree | {path: changed(tree[path], draw)}, patched

    seeds = [(tree, (204, {}, {})) for tree in _limit_trees()]
    yield Target(lambda it: _obey(it[0], {"PATCH": it[1]}), seeds, Problem, mutate=mutate)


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
