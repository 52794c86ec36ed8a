"""The remote-write decoder against the protobuf package."""

import json
import os
import subprocess
import sys

import pytest

from rackloop.core.clock import HOUR, MINUTE
from rackloop.core.errors import BadInput
from tests.agent_process import PATIENCE_SECONDS
from tests.wire import remote_write_twin as twin
from tests.wire.remote_write_fuzz import NOW, Decoding
from tests.wire.remote_write_twin import encode, request, series

MS = NOW // 10**6
NAME, HOST = (
    encode("Series", labels=[encode("Label", name=name, value=value)])
    for name, value in [(b"__name__", b"m"), (b"host", b"n1")]
)


def sample(bits):
    return encode("Series", samples=[encode("Sample", bits=bits, time=MS)])


def test_random_and_damaged_requests_agree_with_protobuf_and_stay_in_bounds():
    done = subprocess.run(
        [sys.executable, "-m", "tests.wire.remote_write_fuzz", "1", "4000"],
        env={**os.environ, "NUMBA_BOUNDSCHECK": "1"},
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert done.returncode == 0, done.stderr
    tally = json.loads(done.stdout)
    assert min(tally["rows"], tally["taken"], tally["refused"]) > 500


def test_fields_may_come_in_any_order_however_often_they_are_repeated():
    decoding, unknown = Decoding(), b"\x78\x01"
    orders = [
        NAME + sample(1),
        NAME + HOST + sample(2),
        NAME + sample(3) + HOST,
        NAME + sample(3) + HOST + sample(4),
        sample(5) + HOST + NAME,
        unknown + NAME + unknown + HOST + sample(6) + unknown,
    ]
    for first in orders:
        for second in orders:
            body = encode("Request", series=[first, second] * 3)
            assert decoding.rows(1, body) == twin.Reading(1, body).rows


@pytest.mark.parametrize("version", [1, 2])
def test_a_request_cut_anywhere_is_refused_or_a_whole_number_of_series(version):
    decoding = Decoding()
    body = request(version, [series({"__name__": "m", "n": n}, (MS, 1.5)) for n in "abc"])
    for size in range(len(body)):
        if (expected := twin.Reading(version, body[:size]).rows) is None:
            with pytest.raises(BadInput, match="malformed"):
                decoding.rows(version, body[:size])
        else:
            assert decoding.rows(version, body[:size]) == expected


def test_a_value_of_another_wire_type_is_not_read_as_zero():
    as_float32 = encode("Series", samples=[b"\x0d\0\0\x80\x3f"])
    with pytest.raises(BadInput, match="malformed"):
        Decoding().rows(1, encode("Request", series=[NAME + as_float32]))


@pytest.mark.parametrize("version", [1, 2])
def test_a_request_larger_than_the_usual_room(version):
    many = [series({"__name__": "m", "n": f"{n}", "pad": "x" * 500}, (MS, n)) for n in range(9000)]
    body = request(version, many)
    assert Decoding().rows(version, body) == twin.Reading(version, body).rows


def test_symbols_cannot_multiply_a_request_beyond_the_limit():
    one = encode("Series2", refs=[1, 1], samples=[b""])
    with pytest.raises(BadInput, match="64 MiB"):
        Decoding().rows(2, encode("Request2", symbols=[b"", bytes(1 << 20)], series=[one] * 40))


def test_a_series_is_registered_once_an_hour():
    decoding = Decoding()
    body = twin.pack(request(1, [series({"__name__": "m"}, (MS, 1.0))]))
    for now_ns, registered in [(NOW, 1), (NOW + MINUTE, 1), (NOW + 2 * HOUR, 2)]:
        assert decoding.decoder.decode([body], 1, "", now_ns, 0).samples.size == 1
        assert len(decoding.keys) == registered


@pytest.mark.parametrize("version", [1, 2])
def test_metadata_is_handed_out_when_it_is_new_or_was_not_stored(version):
    decoder = Decoding().decoder

    def helps(text, now_ns=NOW):
        both = [series({"__name__": "m", "n": n}, (MS, 1.0)) for n in "ab"]
        body = twin.pack(request(version, both, {"m": ("gauge", text, "")}))
        batch = decoder.decode([body], version, "", now_ns, 0).metadata
        return [json.loads(event.text)["help"] for event in batch.events] if batch else []

    assert [helps("a"), helps("a"), helps(b"b\xff")] == [["a"], [], ["b\ufffd"]]
    decoder.descriptions.forget()
    assert [helps("a"), helps("a"), helps("a", NOW + 11 * MINUTE)] == [["a"], [], ["a"]]
    with pytest.raises(BadInput, match="limited"):
        helps("x" * (1 << 20))
