"""Bodies: their encodings, their limits, and senders that stall or vanish."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from rackloop.core.limits import BODY_BYTES
from rackloop.server.uploads import HELD_BYTES
from tests.agent_process import AgentProcess, wait_until
from tests.server.calls import answer_on, begin_write, call, figure, refused, stored, write

T = 1_700_000_000_000_000_000
GZIP = {"Content-Encoding": "gzip"}
MEGABYTE_OF_COMMENTS = (b"#" * 1023 + b"\n") * 1024


@pytest.fixture
def agent(site_agent):
    yield site_agent
    wait_until(lambda: held(site_agent) == 0, "every body to be let go")


def held(agent):
    return figure(agent, "rackloop_upload_bytes")


def lines(name, count):
    return [f"{name} value={number}i {T + number}" for number in range(count)]


def text(lines):
    return "\n".join(lines).encode()


@pytest.mark.parametrize("headers", [{}, GZIP])
@pytest.mark.parametrize("body", [b"", b"\n", gzip.compress(b"")], ids=["none", "line", "gzip"])
def test_an_empty_body_is_a_success(agent, body, headers):
    expected = 400 if (body, headers) == (b"\n", GZIP) else 204
    assert write(agent, body, headers=headers).status == expected


def test_chunks_may_end_anywhere(agent):
    sent = lines("chunked", 30_000)
    body = text(sent)
    assert write(agent, (body[at : at + 997] for at in range(0, len(body), 997))).status == 204
    assert stored(agent, "chunked") == sorted(sent)


@pytest.mark.parametrize(("name", "headers"), [("members", GZIP), ("unannounced", {})])
def test_every_member_of_a_gzip_body_is_read(agent, name, headers):
    sent = lines(name, 60_000)
    body = text(sent)
    packed = b"".join(gzip.compress(part, 1) for part in (body[:1001], b"", body[1001:]))
    assert write(agent, packed, headers=headers).status == 204
    assert stored(agent, name) == sorted(sent)


@pytest.mark.parametrize(
    "damage",
    [
        lambda packed: packed[:1],
        lambda packed: packed[: len(packed) // 2],
        lambda packed: packed[:-1],
        lambda packed: packed[:-8] + bytes(4) + packed[-4:],
        lambda packed: packed[:10] + b"\xff" * 20 + packed[30:],
        lambda packed: packed + packed[:30],
        lambda packed: packed + b"plain value=1",
        gzip.decompress,
    ],
    ids=["byte", "half", "trailer", "checksum", "stream", "second member", "tail", "plain"],
)
def test_bad_gzip_stores_nothing(agent, damage):
    before = refused(agent, "bad_gzip")
    answer = write(agent, damage(gzip.compress(text(lines("torn", 1000)))), headers=GZIP)
    assert answer.status == 400
    assert "gzip" in answer.json["error"]
    assert stored(agent, "torn") == []
    assert refused(agent, "bad_gzip") == before + 1


def test_an_unknown_encoding_is_refused(agent):
    answer = write(agent, "squeezed v=1", headers={"Content-Encoding": "br"})
    assert answer.status == 415
    assert "gzip" in answer.json["error"]


def test_the_size_limit_applies_after_gunzip(agent):
    at_the_limit = gzip.compress(MEGABYTE_OF_COMMENTS) * (BODY_BYTES >> 20)
    assert write(agent, at_the_limit, headers=GZIP).status == 204
    before = refused(agent, "too_large")
    for body in (at_the_limit + gzip.compress(b"\n"), at_the_limit * 100):
        answer = call(agent, "POST", "/api/v2/write", body, GZIP)
        assert (answer.status, answer.json["code"]) == (413, "request too large")
    assert refused(agent, "too_large") == before + 2


def test_a_length_over_the_limit_is_refused_before_the_body(agent):
    with begin_write(agent, BODY_BYTES + 1) as connection:
        answer = answer_on(connection)
    assert answer.status == 413
    assert "64 MiB" in answer.json["error"]


def test_a_chunked_body_over_the_limit_is_refused(agent):
    assert write(agent, iter([MEGABYTE_OF_COMMENTS] * ((BODY_BYTES >> 20) + 1))).status == 413


def test_too_many_bytes_in_flight_give_503_until_they_are_gone(agent):
    count, line = HELD_BYTES // BODY_BYTES, f"crowded value=1i {T}"
    with ExitStack() as uploads:
        for _ in range(count):
            uploads.enter_context(begin_write(agent, BODY_BYTES)).send(bytes(BODY_BYTES - 1))
        wait_until(lambda: held(agent) == HELD_BYTES - count, "the bodies to arrive")
        answer = write(agent, line)
        assert (answer.status, answer.headers["Retry-After"]) == (503, "1")
        assert "over 128 MiB of bodies" in answer.json["error"]
        assert refused(agent, "overload") >= 1
        assert call(agent, "POST", "/api/v1/write", bytes(100)).status == 503
    wait_until(lambda: held(agent) == 0, "the bodies to be let go")
    assert write(agent, line).status == 204


def test_a_body_that_breaks_off_stores_nothing(agent):
    before = refused(agent, "incomplete")
    with begin_write(agent, 1000) as connection:
        connection.send(b"cut value=1\ncut value=12")
        wait_until(lambda: held(agent), "the start to arrive")
    wait_until(lambda: refused(agent, "incomplete") == before + 1, "the refusal")
    assert stored(agent, "cut") == []


def test_many_senders_at_once_are_all_stored(agent):
    sent = lines("together", 500)
    with ThreadPoolExecutor(50) as senders:
        assert set(senders.map(lambda line: write(agent, line).status, sent)) == {204}
    assert stored(agent, "together") == sorted(sent)


def test_a_stalled_upload_is_told_to_try_again(tmp_path):
    with AgentProcess(tmp_path / "data", '[agent]\nupload_timeout = "200ms"') as agent:
        with begin_write(agent, 1000) as connection:
            connection.send(b"stalled value=1\n")
            answer = answer_on(connection)
        assert answer.status == 503
        assert "stalled: under 64 KiB came in" in answer.json["error"]
        assert (refused(agent, "stalled"), held(agent)) == (1, 0)
