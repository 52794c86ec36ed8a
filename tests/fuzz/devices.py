"""What devices reply. A reading fails with a named problem, or has only what the replies say."""

import asyncio
import contextlib
import itertools
import os
import socket
import struct
from types import SimpleNamespace
from unittest import mock

from rackloop.collectors.devices import snmp_messages as snmp
from rackloop.collectors.devices.ipmi_session import Reply
from rackloop.collectors.devices.snmp_security import User
from rackloop.collectors.source import Problem
from tests.fuzz.harness import Target
from tests.fuzz.mutation import garbled
from tests.fuzz.scripted import ScriptedLink, maker, polled
from tests.services import ipmi
from tests.services.ipmi import BmcSensor, IpmiSim

SECRET = {"env": "SECRET"}


def _with_secret(kind, **keys):
    with mock.patch.dict(os.environ, SECRET=ipmi.PASSWORD):
        return maker(kind, **keys)


def _joined(tree):
    return tree if isinstance(tree, bytes) else b"".join(map(_joined, tree))


def _with_length(tree, more=0):
    body = _joined(tree)[:60_000]
    return (len(body) + more).to_bytes(2) + body


def ipmi_script(sensor, reading):
    """The replies of a BMC that has an inlet at 21 degrees and this sensor, with their codes."""
    records = BmcSensor("Inlet", 0).record(1), sensor.record(2)
    listing = [b"\0\x51\2\0" + bytes(11)]
    for following, record in zip((b"\2\0", b"\xff\xff"), records, strict=True):
        listing.append([b"\0", following, record[:20], record[20:30], record[30:]])
    return [*listing, b"\0\xdc\x2c\1" + bytes(14) + b"\x40", b"\0\x15\x40\0", b"\0" + reading]


def read_ipmi(script, make=_with_secret("ipmi", user=ipmi.USER, password=SECRET)):  # noqa: B008
    async def command(*_, **__):
        if not (reply := _joined(next(replies, b""))):
            raise Problem("silence")
        return Reply(reply[0], reply[1:])

    device, replies = make(), iter(script)
    vars(device._session).update(command=command, open=lambda: asyncio.sleep(0))
    return polled(device)


def fuzz_ipmi_records(_folder):
    sensors = [BmcSensor("CPU", 0, form=ipmi.SIGNED, formula=formula) for formula in range(12)]
    seeds = [ipmi_script(sensor, b"\x20\x40\1") for sensor in sensors]
    whole = _joined(seeds[0][1][2:])
    pieces = [b"\0\2\0" + whole[:32], b"\0\2\0" + whole[32:]]
    seeds.append([seeds[0][0], b"\xca", b"\0\7\0", *pieces, b"\xc5", b"\0\x08\0"])
    seeds[-1] += [b"\0\xff\xff" + piece[3:] for piece in pieces] + seeds[0][3:]
    yield Target(read_ipmi, seeds, Problem, mutate=garbled)


def fuzz_ipmi_session(folder):
    """The datagrams of a real session. Its keys recur, since our random numbers are fixed."""

    def session(answer):
        device = make()
        device._session._link = ScriptedLink(device._session.address, answer)
        with mock.patch.object(os, "urandom", bytes):
            return polled(device)

    def record(request):
        link.send(request)
        script.append(link.recv(1 << 16))
        return script[-1]

    def read(given):
        replies = iter(given)
        assert session(lambda _: next(replies)) == sound

    make, script = _with_secret("ipmi", user=ipmi.USER, password=SECRET), []
    with (
        IpmiSim(folder, [BmcSensor("Inlet", 21)]) as bmc,
        socket.socket(type=socket.SOCK_DGRAM) as link,
    ):
        link.connect(("127.0.0.1", bmc.port))
        link.settimeout(30)
        sound = session(record)
    yield Target(read, [script], Problem, mutate=garbled)


class _Connection:
    """Both streams. A reply that is a list has a frame's ids and body, and gets its length."""

    at_eof = is_closing = close = bool

    def __init__(self, script):
        self._replies, self._unread, self.said = iter(script), b"", b""

    def write(self, _request):
        if isinstance(reply := next(self._replies, b""), list):
            reply = _joined(reply[:1]) + _with_length(reply[1:])
        self._unread += reply
        self.said += reply

    async def readexactly(self, size):
        if size > len(self._unread):
            raise asyncio.IncompleteReadError(self._unread, size)
        found, self._unread = self._unread[:size], self._unread[size:]
        return found


def fuzz_modbus(_folder):
    def read(script):
        async def connect(*_):
            return connection, connection

        connection = _Connection(script)
        with mock.patch.object(asyncio, "open_connection", connect):
            found, said = polled(make()), connection.said
        if "a" in found and "b" in found:
            a, b = struct.pack(">h", int(found["a"])), struct.pack(">f", found["b"])
            assert b"\1\3\6" + a + b in said or (b"\1\3\2" + a in said and b"\1\3\4" + b in said)

    points = [{"name": "a", "holding": 0, "data": "int16"}, {"name": "c", "coil": 3}]
    make = maker("modbus", sensor=[*points, {"name": "b", "holding": 1, "data": "float32"}])
    bodies = [[b"\1\1\1\1", b"\1\3\6\xff\xfe\x41\xbc\0\0"]]
    bodies.append([b"\1\x81\4", b"\1\x83\2", b"\1\3\2\xff\xfe", b"\1\3\4\x41\xbc\0\0"])
    seeds = [[[struct.pack(">HH", n, 0), it] for n, it in enumerate(own, 1)] for own in bodies]
    seeds.append([head + _with_length(body) for head, body in seeds[0]])
    yield Target(read, seeds, Problem, mutate=garbled)


def bacnet_results(value, flags=b"\x82\4\0"):
    """The reply to ReadPropertyMultiple, for this input and for another, which is at 23.5."""
    results = [
        [
            b"\x0c\0\0\0%c\x1e" % number,
            b"\x29\x55\x4e",
            said,
            b"\x4f\x29\x6f\x4e",
            bits,
            b"\x4f\x1f",
        ]
        for number, said, bits in ((1, value, flags), (2, b"\x44\x41\xbc\0\0", b"\x82\4\0"))
    ]
    return [b"\1\0\x30\1\x0e", *results]


_INPUTS = [{"name": name, "object": f"analog-input,{n}"} for n, name in enumerate("ab", 1)]


def read_bacnet(script, make=maker("bacnet", sensor=_INPUTS)):  # noqa: B008
    def answer(_):
        if isinstance(reply := next(replies), bytes):
            return reply
        return b"\x81\x0a" + _with_length(reply, 4)

    device, replies = make(), iter(script)
    device._link, device._invoke_id = ScriptedLink(device._link.address, answer), 0
    return polled(device)


def fuzz_bacnet(_folder):
    def read(script):
        for value in read_bacnet(script).values():
            assert abs(value) < 2**64 or any(
                tag in _joined(script) for tag in (b"\x44", b"\x55\x08")
            )

    values = b"\x44\x41\x20\0\0", b"\x22\1\2", b"\x31\xfe", b"\x11", b"\x91\1", b"\x73\00012"
    seeds = [[bacnet_results(value)] for value in (*values, b"\x55\x08" + bytes(8))]
    seeds.append([b"\x81\x0a" + _with_length(seeds[0], 4)])
    one_by_one = [
        [b"\1\0\x60\1\x09"],
        [b"\1\0\x30\2\x0c", b"\x0c\0\0\0\1\x19\x55\x3e", values[0], b"\x3f"],
        [b"\1\0\x50\3\x0c", b"\x91\2\x91\x20"],
        [b"\1\0\x71\4\4"],
        [b"\1\0\x30\5\x0c", b"\x0c\0\0\0\2\x19\x6f\x3e", b"\x82\4\x40", b"\x3f"],
    ]
    yield Target(read, [*seeds, one_by_one], Problem, mutate=garbled)


def _ber(tree):
    """A list is a tag and the content, and gets the right length."""
    if isinstance(tree, bytes):
        return tree
    return snmp.wrap((_joined(tree[:1]) or b"\0")[0], *map(_ber, tree[1:]))


def snmp_pdu(*bindings, tag=b"\xa2"):
    listed = [[b"\x30", [b"\6", oid], value] for oid, value in bindings]
    return [tag, [b"\2", b"\7"], [b"\2", b"\0"], [b"\2", b"\0"], [b"\x30", *listed]]


def snmp_script(index=b"\1", counter=b"\x09", boots=b"\1"):
    """The discovery of the engine, and then two polls of a column, its names and one value."""
    column, names, gauge = b"\x2b\1", b"\x2b\2", b"\x2b\3\0"
    unknown = snmp.encode_oid("1.3.6.1.6.3.15.1.1.4.0"), [b"\x41", b"\1"]
    engine = [b"\x30", [b"\4", b"engine"], [b"\2", boots], [b"\2", b"\5"], b"\4\0" * 3]
    header = [b"\x30", b"\2\1\7", b"\2\2\5\xdc", [b"\4", b"\0"], b"\2\1\3"]
    scoped = [b"\x30", b"\4\0\4\0", snmp_pdu(unknown, tag=b"\xa8")]
    rows = (column + index, [b"\x41", counter]), (column + b"\2", [b"\4", b"23 C"])
    uptime = snmp.encode_oid("1.3.6.1.2.1.1.3.0"), [b"\x43", b"\1\0"]
    poll = [snmp_pdu(*rows, (names, b"\5\0")), snmp_pdu((gauge, [b"\x42", b"\x15"]))]
    poll.append(snmp_pdu(uptime))
    named = snmp_pdu((names + b"\1", [b"\4", b"inlet"]), (gauge, b"\x82\0"))
    return [[b"\x30", b"\2\1\3", header, [b"\4", engine], scoped], *poll, named, *poll]


def _snmp_maker(auth, privacy):
    column = {"name": "a", "column": "1.3.1", "lookup": {"name": "1.3.2"}}
    keys = {"auth": auth, "password": SECRET}
    keys |= {"privacy": privacy, "privacy_password": SECRET} if privacy else {}
    return _with_secret("snmp", user="u", sensor=[column, {"name": "b", "oid": "1.3.3.0"}], **keys)


_LOGINS = ("sha256", "aes128"), ("md5", "des"), ("sha1", None)


def _sealed(config, script):
    """All but the discovery are signed and encrypted as they should be."""
    agent = User(config)
    agent._engine = agent._localise(b"engine")
    pdus = (SimpleNamespace(request_id=7, encode=_ber(it).__bytes__) for it in script[1:])
    return itertools.chain(map(_ber, script[:1]), map(agent.seal, pdus))


def _poll_snmp(device, datagrams):
    session, replies = device._session, iter(datagrams)
    session._link = ScriptedLink(session._link.address, lambda _: next(replies))
    with mock.patch("secrets.randbits", lambda _: 7):
        return polled(device, 2)


def read_snmp(script, login=_LOGINS[0]):
    device = _snmp_maker(*login)()
    return _poll_snmp(device, _sealed(device.config, script))


def fuzz_snmp_tables(_folder):
    def read(script):
        found = read_snmp(script, _LOGINS[len(_joined(script)) % 3])
        assert all(len(series) < 2000 for series in found)

    yield Target(read, [snmp_script()], Problem, mutate=garbled)


def fuzz_snmp_signatures(_folder):
    """Whatever happens to a signed reply on its way, no value changes."""

    def read(datagrams):
        found = None
        for make in makers:
            with contextlib.suppress(Problem):
                found = _poll_snmp(make(), datagrams)
                assert found.items() <= sound.items()
        if found is None:
            raise Problem("refused")

    makers, sound = [_snmp_maker(*login) for login in _LOGINS], read_snmp(snmp_script())
    seeds = [list(_sealed(make().config, snmp_script())) for make in makers]
    yield Target(read, seeds, Problem, mutate=garbled)
