"""The guard with as many targets, and as long a backlog, as it is said to take."""

import zlib

import msgspec
import numpy as np

from rackloop.controllers.guarding import audit
from rackloop.controllers.power.config import MOST_NODES
from rackloop.core import control
from rackloop.core.control import FENCE, Held, Holdings, Override
from rackloop.core.limits import DOCUMENT_BYTES
from tests.controllers.guard_rig import MemoryAgent, order
from tests.controllers.test_guard import Dials, Toy


def test_the_holdings_of_the_largest_power_loop_fit_in_a_document():
    hosts = [f"x{1000 + n // 64}c{n // 8 % 8}s{n % 8}b0n0" for n in range(MOST_NODES)]
    held = {host: Held(f"power of {host}", 500.0 + n % 97) for n, host in enumerate(hosts)}
    holdings = Holdings(held, dict.fromkeys(hosts, Override(400.0, 2**60, "owner")))
    document = FENCE.pack(1, 1) + control.deflated(msgspec.json.encode(holdings))
    assert len(document) < DOCUMENT_BYTES
    assert Holdings.decode(document) == holdings


def test_compressed_holdings_and_claims_are_taken_over(monkeypatch):
    monkeypatch.setattr(control, "DOCUMENT_BYTES", 0)
    agent, dials = MemoryAgent(), Dials(a=40, b=41)
    first = agent.guard(Toy(dials))
    assert order(first, "arm", "a,b").outcome == "done"
    assert b"dial a" in zlib.decompress(agent.documents[control.CLAIMS])
    assert (
        "holds the dial a" in order(agent.guard(Toy(dials, name="rival")), "arm", "a").faults["a"]
    )
    first.close()
    assert order(agent.guard(Toy(dials)), "release", "a,b").outcome == "done"
    assert dials.values == {"a": 40, "b": 41}


def test_the_oldest_waiting_decisions_make_room(monkeypatch):
    monkeypatch.setattr(audit, "_MOST_WAITING_ROWS", 25)
    agent = MemoryAgent()
    agent.away, record = True, audit.Audit(agent, "toy", 1)
    for time_ns in range(1, 6):
        sheet = audit.Sheet("toy", time_ns, list("abcdefghij"))
        sheet.add("setting", np.arange(10.0))
        record.note(audit.DECISIONS, time_ns, sheet.grids)
        record.flush()
    assert [grid.steps.start_ns for _, grid in record._waiting] == [4, 5]
