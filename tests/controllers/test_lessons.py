"""What predictive cooling has learnt outlasts its controller."""

import zlib

import numpy as np
import pytest

from rackloop.controllers.cooling.lessons import MAGIC, Lessons
from rackloop.controllers.cooling.predictive import Predictive
from rackloop.core.control import FENCE, LESSONS
from rackloop.core.errors import BadInput, Damaged
from tests.controllers import test_cooling_loop as live
from tests.controllers.test_predictive import Rack, rack_that_knows_jobs


def restarted(rack, days=0):
    lessons, rack.policy = rack.policy.model.lessons(), Predictive(35, 45, 0.2, 0.5)
    stored = lessons._replace(time_s=lessons.time_s - days * 86_400).encode()
    rack.policy.model.restore(Lessons.decode(stored))
    return rack


@pytest.mark.parametrize(("kind", "reason"), [(1, "precool"), (2, "hold")])
def test_a_successor_knows_which_jobs_are_hot_though_parts_were_missing(kind, reason):
    rack = rack_that_knows_jobs()
    rack.order = np.arange(9, 5, -1)
    rack.run()
    rack.order, rack.coming, rack.starts_in_s = np.arange(10), kind, 30
    restarted(rack).run(20)
    assert rack.reason == reason


@pytest.mark.parametrize(("days", "lag_s"), [(0, 400), (0.5, 400), (60, 90)])
def test_a_successor_knows_the_water_s_lag_unless_that_is_old(days, lag_s):
    rack = Rack(lag_s=400)
    for rack.rise[:] in (25, 30, 25):
        rack.run(40)
    restarted(rack, days).run()
    assert rack.policy.outlook.water_lag_s[0] == pytest.approx(lag_s, rel=0.15)


def test_damaged_lessons_are_refused():
    good = rack_that_knows_jobs().policy.model.lessons()
    stored = good.encode()
    wrong = [
        good._replace(peaks=good.peaks * np.inf),
        good._replace(parts=good.parts[1:]),
        good._replace(water_errors=good.water_errors[1:]),
        good._replace(kinds=good.kinds[::-1]),
        good._replace(time_s=np.nan),
        good._replace(heat=good.heat * np.nan),
    ]
    others = [b"{}", MAGIC + zlib.compress(b"\xc1"), stored[:-9] + bytes(9)]
    for document in [*(it.encode() for it in wrong), *others, *(stored[:n] for n in (0, 30, -1))]:
        with pytest.raises(Damaged):
            Lessons.decode(document)


@pytest.fixture
def rack(local):
    """Its parts were 25 degrees above their water, and are now 5."""
    more = live.ARMABLE + "policy = 'predictive'\ninterval = '1m'\ninlet = 'inlet'"
    local.put("inlet", [40] * 25, rack="r1")
    rack = live.Rack(local, [[65] * 11 + [45] * 14] * 4, more)
    rack.run(11)
    rack.guarded.close()
    return rack


def highest_rise_after_a_takeover(rack):
    rack.start()
    rack.run(11)
    return Lessons.decode(rack.agent.documents[LESSONS + "water"][FENCE.size :]).peaks.max()


def test_the_next_owner_goes_on_from_the_stored_lessons(rack):
    assert highest_rise_after_a_takeover(rack) == pytest.approx(25, abs=1)


def test_the_next_owner_learns_anew_if_they_are_damaged(rack, caplog):
    rack.agent.documents[LESSONS + "water"] = rack.agent.documents[LESSONS + "water"][:-5]
    assert highest_rise_after_a_takeover(rack) == pytest.approx(5, abs=1)
    assert "learns anew" in caplog.text


def test_it_steers_though_the_store_refuses_its_lessons(rack, monkeypatch):
    def change(name, edit, usual=rack.agent.change_document):
        if name.startswith(LESSONS):
            raise BadInput("too large")
        return usual(name, edit)

    monkeypatch.setattr(rack.agent, "change_document", change)
    rack.start()
    assert rack.run(12)[-1] == 45
