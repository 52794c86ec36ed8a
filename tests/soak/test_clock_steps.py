"""The agent's clock is set wrong under running operators and armed loops, and then right again."""

import numpy as np
import pytest

from rackloop.controllers.cooling.losses import Losses
from rackloop.core.clock import DAY, HOUR, MINUTE
from rackloop.core.config import Duration
from rackloop.core.grid import Steps
from rackloop.storage.config import StoreConfig
from tests.analytics.local_agent import batch_of
from tests.soak.room import Room
from tests.soak.site import Site

NOON = 20_000 * DAY + 12 * HOUR
YEAR = 365 * DAY


def run(site, periods):
    for _ in range(periods):
        site.period()
        assert sum(site.room.caps.values.values()) <= 2600
    site.summariser.work()


@pytest.mark.parametrize("error_ns", [HOUR // 4, YEAR, -HOUR // 4, -YEAR])
def test_all_is_safe_meanwhile_and_goes_on_afterwards(tmp_path, error_ns):
    room = Room(NOON, longest_job_minutes=6)
    with Site(room, StoreConfig(data=tmp_path), "1m") as site:
        site.arm()
        run(site, 3)
        assert min(room.units.values.values()) >= 40
        site.error_ns = error_ns
        run(site, 3)
        assert room.units.values == {"r1": 35, "r2": 35}
        site.error_ns, room.is_overheating = 0, True
        run(site, 3)
        assert [(guard.error, guard.faults) for guard in site.guards] == [(None, {})] * 2
        assert room.units.values["r2"] > 35
        assert site.notices == {"[critical] Hot: 1 firing on n1": 1}
        total = site.agent.grid(
            "sum(rack:power:watts) - sum(host_power_watts)", Steps.at(room.now_ns)
        )
        assert total.values.tolist() == [[0]]


def test_alerts_that_a_fast_clock_raised_are_gone_when_their_time_comes(tmp_path):
    room = Room(NOON)
    with Site(room, StoreConfig(data=tmp_path), "1m") as site:
        room.is_overheating = True
        site.period()
        site.error_ns = 10 * MINUTE  # the last reading counts for five more steps
        site.period()
        site.error_ns, room.is_overheating = 0, False
        for _ in range(3):
            site.period()
        assert not site.agent.grid("ALERTS", Steps.at(room.now_ns)).present.any()


def test_a_leap_of_the_clock_expires_nothing_until_it_has_lasted_a_day(tmp_path):
    def kept():
        return len(site.agent.readings("host_power_watts", 0, NOON + HOUR).times)

    def seal_and_tidy():
        site.agent.write(room.advance(MINUTE))
        site.store.seal()
        site.store._upkeep.tidier._work()  # as in the background, but now

    room = Room(NOON)
    retentions = dict.fromkeys(["retention", "retention_5m", "retention_1h"], Duration(30 * DAY))
    with Site(room, StoreConfig(data=tmp_path, **retentions), "1m") as site:
        site.agent.write(room.advance(HOUR))
        room.now_ns += YEAR
        seal_and_tidy()
        assert kept() == 8 * 60
    with site:
        room.now_ns += 23 * HOUR
        seal_and_tidy()
        assert kept() == 8 * 60
        room.now_ns += HOUR
        seal_and_tidy()
        assert kept() == 0


def test_a_day_that_was_sealed_under_a_fast_clock_is_still_rolled_up(tmp_path):
    room = Room(NOON)
    with Site(room, StoreConfig(data=tmp_path), "1m") as site:
        site.agent.write(room.advance(HOUR))
        site.error_ns = YEAR
        with site.store._upkeep._tidying:
            site.store.seal()
            site.error_ns = DAY
        site.store.tidy()
        assert site.store.gauges()["rackloop_store_hourly_rollups"] == 1


def test_a_job_that_was_summarised_under_a_fast_clock_still_takes_late_readings(tmp_path):
    def peak_watts():
        site.summariser.work()
        return site.agent.table.find(id="1")[0].summary.peak_power_watts

    with Site(Room(NOON, longest_job_minutes=2), StoreConfig(data=tmp_path), "1m") as site:
        for _ in range(3):
            site.period()
        site.error_ns = YEAR
        before = peak_watts()
        site.error_ns = 0
        late = batch_of("host_power_watts", [5000], [NOON + 2 * MINUTE], host="n1", rack="r1")
        site.agent.write(late)
        assert peak_watts() > before


def test_trouble_that_began_under_a_fast_clock_counts_as_lost_cooling():
    losses, yes = Losses(5 * MINUTE), np.array([True])
    for time_ns in (NOON + YEAR, NOON, NOON + 5 * MINUTE):
        assert not losses.lost
        losses.update(time_ns, ["r1"], yes, yes, ~yes)
    assert losses.lost == {"r1"}
