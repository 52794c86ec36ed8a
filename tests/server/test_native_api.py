"""The endpoints under /api/rackloop/, and the agent's own figures."""

import struct
import subprocess

import msgspec
import numpy as np
import pytest

from rackloop.collectors.wire.frames import Confirmation, Delivery, Frame, Schema, Vector
from rackloop.core.batch import Batch
from rackloop.core.samples import Samples
from rackloop.core.series import INT, series_key
from rackloop.server.native_api import TURN_S, Turns
from tests.server.calls import TOKENS, call, query, status, stored, write
from tests.shared_data import program

T = 1_700_000_000_000_000_000


@pytest.fixture
def agent(site_agent):
    return site_agent


def deliver(agent, delivery, **options):
    answer = call(
        agent, "POST", "/api/rackloop/frames", msgspec.msgpack.encode(delivery), **options
    )
    return msgspec.msgpack.decode(answer.body, type=Confirmation)


def test_frames_are_confirmed_once_their_schema_is_known(agent):
    schema = Schema([series_key("framed", {"host": "n1"})], bytes([INT]))
    frames = [Frame(7, T, [Vector(schema.digest(), struct.pack("<q", -3))])]
    assert deliver(agent, Delivery("s", frames)).missing == [schema.digest()]
    assert deliver(agent, Delivery("s", frames, [schema])) == Confirmation("s", 7, 7)
    assert stored(agent, "framed") == [f"framed,host=n1 value=-3i {T}"]


def test_a_bound_token_cannot_deliver_another_host_s_frames(agent):
    schema = Schema([series_key("misframed", {"host": "n2"})], bytes([INT]))
    frames = [Frame(1, T, [Vector(schema.digest(), bytes(8))])]
    assert deliver(agent, Delivery("t", frames, [schema]), token=TOKENS["node"]).refused
    assert stored(agent, "misframed") == []


def test_a_batch_is_answered_with_its_receipt_refusals_included(agent):
    keys = [series_key("batched", {"host": host}) for host in ("n1", "n2")]
    body = Batch(keys, Samples.of(np.arange(2), np.full(2, T), np.array([0.1, 0.2]))).encode()
    answer = call(agent, "POST", "/api/rackloop/batch", body, token=TOKENS["node"])
    assert answer.status == 200
    assert (answer.json["stored"], answer.json["refused"]) == (1, {"other_host": 1})
    assert stored(agent, "batched") == [f"batched,host=n1 value=0.1 {T}"]


@pytest.mark.parametrize("name", ["frames", "batch"])
@pytest.mark.parametrize("body", [b"", b"cpu value=1", b"\x93\xa1\xff\x90\x90", b"\x91" * 100_000])
def test_what_is_not_a_message_is_refused(agent, name, body):
    answer = call(agent, "POST", f"/api/rackloop/{name}", body)
    assert answer.status == 400
    assert answer.json["error"].startswith("not a ")


def test_import_takes_special_floats_and_leaves_an_unfinished_line(agent):
    whole = "imported value=-Inf 1700000000\nimported value=\n"
    path = "/api/rackloop/import?db=old&precision=s&partial=1"
    receipt = call(agent, "POST", path, whole + "imported value=1 17").json
    assert (receipt["stored"], receipt["lines_read"], receipt["bytes_read"]) == (1, 2, len(whole))
    assert [refusal["line"] for refusal in receipt["refusals"]] == [2]
    assert stored(agent, "imported") == [f"imported,db=old value=-Inf {T}"]


def test_status_follows_the_store(agent):
    before = status(agent)
    write(agent, f"counted,n=1 v=1 {T}\ncounted,n=2 v=1 {T}\ncounted")
    after = status(agent)
    assert after["series"] >= before["series"] + 2
    assert after["refused"]["no_fields"] == before["refused"].get("no_fields", 0) + 1
    assert after["span"][0] <= T < after["span"][1]
    assert (after["data"], after["retention"]) == (str(agent.data_dir), None)
    assert after["children"] == after["operators"] == []
    assert after["gauges"]


def test_the_agent_stores_its_own_figures_with_its_host(agent):
    found = query(agent, '{__name__=~"rackloop_.+", host!=""}')
    names = {series["metric"]["__name__"] for series in found}
    assert {"rackloop_uptime_seconds", *status(agent)["gauges"]} <= names


def test_promtool_reads_the_metrics(agent):
    text = call(agent, "GET", "/metrics").body
    check = [
        program("promtool"),
        "check",
        "metrics",
    ]
    result = subprocess.run(check, input=text, capture_output=True)
    # It names each metric that it could read, for the lack of a description.
    remarks = dict(line.split(" ", 1) for line in result.stderr.decode().splitlines())
    assert "rackloop_uptime_seconds" in remarks
    assert set(remarks.values()) == {"no help text"}


def test_a_lone_delivery_does_not_wait_and_a_crowd_shares_turns():
    turns = Turns()
    arrivals = [0, 5, 5.1, 5.9, 6.5, 9]  # in turns
    taken = [each + turns.wait_s(each * TURN_S) / TURN_S for each in arrivals]
    assert taken == pytest.approx([0, 5, 6, 6, 7, 9])
