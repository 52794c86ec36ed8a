"""What arrives from the network, and what comes back from a disk."""

import contextlib
import gzip
import itertools
import json
import random
import struct
import time

import numpy as np

from rackloop.collectors import segment
from rackloop.collectors.devices import prometheus_text
from rackloop.collectors.devices import snmp_messages as snmp
from rackloop.collectors.devices.snmp_security import Community, User
from rackloop.collectors.influx.api import Influx
from rackloop.collectors.influx.bucket import Bucket
from rackloop.collectors.influx.history import History, Read
from rackloop.collectors.influx.lines import ChunkLines, Field
from rackloop.collectors.source import Problem
from rackloop.collectors.wire.dcdb import DcdbDecoder
from rackloop.collectors.wire.examon import ExamonDecoder
from rackloop.collectors.wire.frames import Vector
from rackloop.collectors.wire.line_messages import LineDecoder
from rackloop.collectors.wire.line_protocol import LineOptions, LineParser
from rackloop.collectors.wire.templates import Naming, Rule
from rackloop.controllers.actuators.snmp_config import SnmpConfig
from rackloop.core import commands
from rackloop.core.clock import EARLIEST, LATEST
from rackloop.core.config import Secret
from rackloop.core.errors import BadInput, Damaged, RackloopError, Unavailable
from rackloop.core.receipt import Receipt
from rackloop.core.samples import Samples
from rackloop.server.mqtt_stream import Stream, Turn
from rackloop.storage.block import encode_block
from rackloop.storage.block_decoding import decode_block
from rackloop.storage.envelope import wrap
from rackloop.storage.journal import make_records, read_record
from tests.fuzz.harness import Target
from tests.fuzz.mutation import corrupted
from tests.storage.naive import as_lists
from tests.storage.test_codecs import random_runs
from tests.wire import remote_write_twin as twin
from tests.wire.remote_write_fuzz import Decoding, some_series

NOW = 1_800_000_000 * 10**9
LINES = [
    b"cpu,host=n1,core=0 user=1.5,idle=7i,big=18446744073709551615u 1700000000000000000\n" * 2,
    b'a\\ b,t\\,u=v\\=w text="x \\" y\nz",on=true,value=-1.25e-7\r\n# note\n\nm value=NaN',
    b"load,hostname=n1,type=socket,type-id=1,cluster=c value=0.12345678901234567890 1700000000000",
]
NAMING = Naming([Rule.of("#", ["/site/{rack}/{host}/{metric}"], {"cluster": "c"})])
NEVER = ()  # for readers that note their refusals and raise nothing


def as_json(tree):
    return json.dumps(tree, default=repr).encode()


def fuzz_line_protocol(_folder):
    numbers = {}

    def register(keys, host):
        spans = zip(keys.offsets, keys.offsets[1:], keys.faults(host), strict=False)
        spelt = [(keys.text[start:end].tobytes(), fault) for start, end, fault in spans]
        return np.int32([-fault or numbers.setdefault(key, len(numbers)) for key, fault in spelt])

    def rows(parser, body, options):
        samples, receipt, events = parser.parse(body, options, NOW, EARLIEST)
        return [column.tolist() for column in samples], sum(receipt.refused.values()), list(events)

    def read(body):
        """What a parser remembers of earlier requests changes nothing."""
        options = LineOptions(db="d" * (len(body) % 2), special_floats=True)
        assert rows(seasoned, body, options) == rows(LineParser(register), body, options)

    seasoned = LineParser(register)
    yield Target(read, LINES, NEVER)


def _subscribed(decoder, messages):
    def read(message):
        topic, _, payload = message.partition(b"\t")
        for names, samples, _ in decoder.decode([(topic, payload)] * 2, NOW, Receipt()):
            assert len({len(column) for column in samples}) == 1
            assert all(0 <= each < len(names) for each in samples.series)

    return Target(read, [b"\t".join(each) for each in messages], NEVER)


def fuzz_mqtt_lines(_folder):
    yield _subscribed(LineDecoder(NAMING, None), [(b"/site/r1/n1/x", each) for each in LINES])


def fuzz_dcdb(_folder):
    sensor, reading = b"/site/r1/n1/power", struct.pack("<qq", 1, NOW)
    job = {"jobid": "7", "userid": "1", "starttime": "5", "endtime": "9", "nodes": ["/site/r1/n1"]}
    metadata = {"publicName": "p", "scale": "0.001", "unit": "W", "pattern": sensor.decode()}
    messages = [
        *((sensor, payload) for payload in (reading * 3, reading[:8])),
        (b"/DCDB_MAP/" + sensor, b"power"),
        (b"/DCDB_MAP/METADATA/" + sensor, as_json(metadata)),
        (b"/DCDB_JOBDATA/", as_json(job)),
        (b"/DCDB_CE/" + sensor + b"/:/main", reading),
    ]
    yield _subscribed(DcdbDecoder(NAMING), messages)


def fuzz_examon(_folder):
    topic = b"org/o/cluster/c/node/n1/plugin/ipmi/chnl/data/power"
    entry = {"name": "p", "value": 1.5, "timestamp": NOW // 10**6, "tags": {"node": "n1", "a": 1}}
    payloads = [b"45.5;1700000000.25", b"idle;1700000000", as_json(entry), as_json([entry] * 2)]
    payloads.append(gzip.compress(payloads[-1], mtime=0))
    yield _subscribed(ExamonDecoder(NAMING), [(topic, each) for each in payloads])


def fuzz_remote_write(_folder):
    def read(request):
        assert decoding.rows(*request) == twin.Reading(*request).rows

    decoding, draw = Decoding(), random.Random(1)
    series, about = [some_series(draw) for _ in range(4)], {b"a": (twin.TYPES[0], b"h", b"u")}
    seeds = [(version, twin.request(version, series, about)) for version in (1, 2)]
    yield Target(read, seeds, mutate=lambda seed, draw: (seed[0], corrupted(seed[1], draw)))


def fuzz_joined_remote_writes(_folder):
    def rows(*bodies):
        with contextlib.suppress(BadInput):
            return decoding.rows(1, *bodies)

    def read(bodies):
        """Together they give what they give alone, unless one of them is refused."""
        alone = [*map(rows, bodies)]
        assert rows(*bodies) == (None if None in alone else sorted(itertools.chain(*alone)))

    def mutate(bodies, draw):
        first, second, third = bodies
        cut = draw.choice([0, 0, draw.randrange(len(second))])
        return [draw.choice([first, corrupted(first, draw)]), second[:cut], second[cut:], third]

    decoding, draw = Decoding(), random.Random(1)
    seeds = [[twin.request(1, [some_series(draw)] * 2) for _ in range(3)] for _ in range(4)]
    yield Target(read, seeds, NEVER, mutate=mutate)


def fuzz_influx_answers(_folder):
    def read(line):
        influx = Influx.__new__(Influx)
        influx.bucket = Bucket(url="http://influx", name="b")
        history = History.__new__(History)
        history._influx = influx
        influx.query = lambda *_: (it for result in influx._results(line) for it in result.series)
        fields = (
            [Field("a", "string")]
            if b"idle" in line
            else [Field("a", "float"), Field("b", "integer")]
        )
        for chunk in history.chunks(Read("m", fields, 0, 1)):
            ChunkLines("m", fields)(chunk)

    numbers = {"columns": ["time", "a", "b"], "values": [[1, 1.5, 2], [2, None, 3]]}
    texts = {"columns": ["time", "a"], "values": [[1, "idle"], [2, None]]}
    series = [{"name": "m", "tags": {"host": "n1"}} | each for each in (numbers, texts)]
    seeds = [{"results": [{"series": [each], "partial": False}]} for each in series]
    yield Target(read, seeds, RackloopError, as_json)


def fuzz_mqtt_packets(_folder):
    def cut(pieces):
        stream, turn = Stream.__new__(Stream), Turn()
        vars(stream).update(_rest=b"", _missing=0, unanswered={}, denied=[], _end=Unavailable)
        for piece in pieces:
            stream._cut(piece, turn)
        return turn

    def read(data):
        """It does not matter where the network splits the bytes."""
        assert cut([data]) == cut(data[at : at + 7] for at in range(0, len(data), 7))

    publish = b"\x32\x0b\0\3a/b\0\1\0xyz" + b"\x31\x08\0\1t\2\1\1xy"
    yield Target(read, [publish * 2, b"\x90\4\0\1\0\x87\xd0\0" + publish], Unavailable)


def fuzz_exposition(_folder):
    def read(body):
        columns = prometheus_text.split(prometheus_text.sample_lines(body))
        assert all(prometheus_text.parse_series(each)[0] for each in columns.series)
        assert len(prometheus_text.parse_values(columns.values)[0]) == len(columns.series)

    seeds = [
        b'# TYPE a counter\na{b="c\\"\\n",d="e"} 18446744073709551615 1700000000000\nup +Inf\n',
        b'{"a.b", "c d"="e",} 1.5e3 # {trace="x"} 1\n',
    ]
    yield Target(read, seeds, prometheus_text.NotText)


def fuzz_snmp(_folder):
    def reply(tag, *values):
        oid = snmp.encode_oid("1.3.6.1.6.3.15.1.1.4.0")
        return snmp.Pdu(tag, 7, 0, 0, [(oid, snmp.Value(*each)) for each in values])

    def read(message):
        opened = (User(login) if message[4:5] == b"\3" else community).open(7, message)
        for oid, value in opened.bindings if opened else ():
            assert snmp.numbers_of(oid)
            assert isinstance(value.said, int | float | bytes | None)

    community, login = Community(Secret("c")), SnmpConfig(address="n1", oid="1.3.6.1", user="u")
    user = User(login)
    user._engine = user._localise(b"engine")
    user._booted_s = time.monotonic()
    values = (snmp.COUNTER64, b"\1" * 8), (snmp.OCTETS, b"23 C"), (snmp.OPAQUE, b"\x9f\x78\4abcd")
    seeds = [community.seal(reply(snmp.RESPONSE, *values))]
    seeds += [user.seal(reply(tag, values[0])) for tag in (snmp.RESPONSE, snmp.REPORT)]
    yield Target(read, seeds, (ValueError, IndexError, Problem))


def fuzz_node_commands(_folder):
    key, nonce = bytes(32), bytes(commands.NONCE_BYTES)
    request = commands.Request("power", commands.Command("set", 300.0, (1, 2)), b"ticket")
    sealed = commands.seal(key, nonce, request)

    def read(datagram):
        assert commands.unseal(key, datagram, commands.Request) in (None, request)
        # As from another version, which holds the key.
        head, body = sealed[:17], datagram[49:]
        digest = commands._digest(key, commands.Request, head + body)
        commands.unseal(key, head + digest + body, commands.Request)

    yield Target(read, [sealed], NEVER)


def fuzz_spool(_folder):
    written = segment.Segment(None)
    for number in range(4):
        written.append("spool", number, NOW, [(b"zipped", Vector(b"digest", bytes(16)))])
    sound = [record for record, _ in segment.records(written.content())]

    def read(content):
        assert all(record in sound for record, _ in segment.records(content))

    yield Target(read, [bytes(written.content())], NEVER)


def fuzz_journal(_folder):
    runs = random_runs(np.random.default_rng(1), 3)
    samples = Samples(np.arange(len(runs.times), dtype=np.int32) // 2, *runs[1:])

    def read(blob):
        assert all(map(np.array_equal, read_record(blob, "it").samples(), samples))

    yield Target(read, [wrap(*make_records(samples, [], 1, (1, 0)))], Damaged)


def fuzz_codecs(_folder):
    """A checksum guards the decoders of blocks and records, so here any samples go through."""

    def read(noise):
        random = np.random.default_rng(list(noise[:64]))
        series = np.arange(random.integers(1, 8), dtype=np.int32)
        runs = random_runs(random, len(series))
        odd = np.frombuffer(noise[: len(noise) // 8 * 8], np.int64)[: random.integers(5)]
        runs.bits[random.integers(len(runs.bits), size=len(odd))] = odd
        blob = encode_block(series, runs)
        piece = decode_block(blob, "it", series, series.astype(np.int64), EARLIEST, LATEST)
        assert as_lists(piece.runs) == as_lists(runs)
        samples = Samples(series.repeat(np.diff(runs.offsets)), *runs[1:])
        [record] = make_records(samples, [], 1, (1, 0))
        assert all(map(np.array_equal, record.samples(), samples))

    yield Target(read, [struct.pack("<qqdd", -(2**63), 2**63 - 1, 0.1, -0.0)], NEVER)
