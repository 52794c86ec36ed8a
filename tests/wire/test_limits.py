"""A write of tiny records is refused by their number, before they take memory."""

import msgspec
import numpy as np
import pytest

from rackloop.collectors.wire import counting, remote_write
from rackloop.collectors.wire.frames import Delivery, Frame, Schema, Vector
from rackloop.collectors.wire.line_protocol import LineOptions
from rackloop.core import limits
from rackloop.core.batch import Batch
from rackloop.core.errors import TooLarge
from rackloop.core.samples import Event, Samples
from rackloop.server.ingest_frames import FrameDecoder
from tests.wire.parsing import NOW
from tests.wire.remote_write_fuzz import Decoding
from tests.wire.remote_write_twin import request, series


@pytest.mark.parametrize(
    ("limit", "most", "line", "things"),
    [
        ("TEXTS", 5, 'm a="{}"', "5 string fields"),
        ("NEW_SERIES", 5, "m,t={} a=1", "5 new series"),
        ("NEW_KEY_BYTES", 5 * len("m,t=0 a="), "m,t={} a=1", "40 bytes in the names"),
    ],
)
def test_lines_are_taken_up_to_a_count(parse, monkeypatch, limit, most, line, things):
    monkeypatch.setattr(limits, limit, most)
    lines = [line.format(number) for number in range(6)]
    with pytest.raises(TooLarge, match=things):
        parse("\n".join(lines))
    assert parse.catalogue.size == 0
    assert len(parse("\n".join(lines[:5]))) == 5


def test_the_names_of_refused_lines_count_as_new_series(parse, monkeypatch):
    monkeypatch.setattr(limits, "NEW_SERIES", 1000)
    with pytest.raises(TooLarge, match="1,000 new series"):
        parse("".join(f"m{number} \n" for number in range(5000)))


def test_lines_of_too_many_samples_are_refused(parse):
    body = (b"m " + b"a=1," * 999 + b"a=1\n") * (limits.SAMPLES // 1000) + b"m a=1"
    with pytest.raises(TooLarge, match="8,000,000 samples"):
        parse.parser.parse(body, LineOptions(), NOW, 0)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("limit", ["SAMPLES", "NEW_SERIES"])
def test_a_remote_write_is_taken_up_to_a_count(monkeypatch, limit, version):
    monkeypatch.setattr(remote_write, limit, 5)
    decoding, sent = Decoding(), [series({"__name__": name}, (1, 1.0)) for name in "abcdef"]
    for _ in range(2):
        with pytest.raises(TooLarge, match="may have 5 "):
            decoding.rows(version, request(version, sent))
    assert len(decoding.rows(version, request(version, sent[:5]))) == 5


def test_every_kind_of_messagepack_value_counts_once(monkeypatch):
    sizes = [0, 1, 2, 4, 8, 16, 31, 32, 256, 65536]
    values = [None, True, 1.5, [], {}, msgspec.Raw(b"\xca\0\0\0\0")]
    values += [sign << bits for sign in (1, -1) for bits in (0, 7, 15, 31, 63)]
    values += [msgspec.Raw(head) for head in (b"\xdc\0\0", b"\xdd\0\0\0\0", b"\xde\0\0")]
    values += [msgspec.Raw(b"\xdf\0\0\0\0"), "x" * 31, "x" * 32, "x" * 256, "x" * 65536]
    values += [bytes(size) for size in sizes] + [msgspec.msgpack.Ext(1, bytes(n)) for n in sizes]
    body = msgspec.msgpack.encode({"all": values})
    monkeypatch.setattr(limits, "VALUES", len(values) + 3)
    counting.check_msgpack(body)
    counting.check_msgpack(body[:-65539])  # within a length
    with pytest.raises(TooLarge, match="MessagePack values"):
        counting.check_msgpack(body + b"\0")


def test_a_batch_travels_in_parts_that_the_counts_allow(monkeypatch):
    monkeypatch.setattr("rackloop.core.batch.TEXTS", 10)
    batch = Batch([b"a"], Samples.empty(), [Event(0, time_ns, "") for time_ns in range(16)])
    assert [len(Batch.decode(body).events) for body in batch.bodies(limits.BODY_BYTES)] == [8, 8]


def test_the_schemas_of_a_delivery_are_registered_together(parse, monkeypatch):
    calls, register = [], parse.catalogue.register_for
    monkeypatch.setattr(parse.catalogue, "register_for", lambda a: calls.append(a) or register(a))
    schemas = [Schema([b"a%d" % number, b"#bad"], bytes(2)) for number in range(50)]
    frame = Frame(1, NOW, [Vector(schema.digest(), bytes(16)) for schema in schemas])
    samples, key_of = FrameDecoder(parse.catalogue).decode(Delivery("s", [frame], schemas), "")
    assert len(calls) == 1
    assert np.array_equal(samples.series[::2], np.arange(50))
    assert [key_of(98), key_of(99)] == [b"a49", b"#bad"]
