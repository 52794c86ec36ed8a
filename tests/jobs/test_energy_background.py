"""Stored summaries, and their correction."""

import itertools
from unittest.mock import Mock

import numpy as np
import pytest
from msgspec.structs import asdict
from pytest import approx

from rackloop.analytics.jobs import background, placements, scene, summarising
from rackloop.core.errors import Damaged
from rackloop.core.jobs import Job, JobUpdate, Queue
from tests.jobs.energy_site import DAY_S, at, every, open_site

HOUR = every(10, 0, 3600)


@pytest.fixture
def site(tmp_path):
    with open_site(tmp_path) as own:
        own.power("n1", HOUR, 100)
        yield own


def energies(site):
    return {id: summary and summary.energy_joules for id, summary in site.background().items()}


def test_ended_runs_are_summarised_once(site):
    site.run("1", "n1", 0, 100)
    site.run("2", "n2", 0, 100)
    site.run("3", "n1", 200, None)
    site.run("4", None, 0, 100)
    site.run("5", "n1", -DAY_S, -DAY_S + 100)
    assert energies(site) == approx({"1": 10_000, "2": None, "3": None, "4": None, "5": None})
    assert site.background()["1"] == site.summary("1").__replace__(computed_ns=site.clock() - 10**9)
    assert site.summarised() == 3


@pytest.mark.parametrize("meanwhile", ["nothing", "seal", "restart"])
def test_late_readings_correct_a_summary(site, meanwhile):
    site.run("1", "n[1-2]", 0, 100)
    site.run("2", "n3", -2 * DAY_S, -2 * DAY_S + 100)
    assert energies(site) == approx({"1": 10_000, "2": None})
    site.power("n2", HOUR, 200)
    site.power("n3", HOUR - 2 * DAY_S, 300)
    if meanwhile != "nothing":
        site.store.seal()
    if meanwhile == "restart":
        site.restart()
    assert energies(site) == approx({"1": 30_000, "2": 30_000})


def test_the_first_reading_after_the_end_completes_it_and_later_ones_cost_nothing(site):
    site.now_s = 3606
    site.run("1", "n1", 3505, 3605)
    assert energies(site) == approx({"1": 9500})
    site.power("n1", [3610], 100)
    assert energies(site) == approx({"1": 10_000})
    site.power("n1", [3620], 100)
    site.power("n2", HOUR, 100)
    site.put("temperature", HOUR, 40, host="n1")
    site.background()
    assert site.summarised() == 2


@pytest.mark.parametrize("restart", [False, True])
def test_neighbours_that_are_reported_late_correct_a_summary(site, restart):
    def now():
        if restart:
            site.restart()
        return energies(site)

    site.run("1", "n1", 1000, 2000, cpus=1)
    assert now() == approx({"1": 100_000})
    site.run("2", "n1", 500, None, cpus=3)
    assert now() == approx({"1": 25_000, "2": None})
    site.run("2", "n1", 500, 900, cpus=3)
    assert now() == approx({"1": 100_000, "2": 40_000})
    site.run("3", "n1", 1500, 2500, cpus=1)
    assert now() == approx({"1": 75_000, "2": 40_000, "3": 75_000})


def delete(site, start, end):
    """The readings of the first series."""
    request = site.store.start_deletion(np.zeros(1, np.int32), at(start), at(end))
    while not site.store.deletion_is_done(request):
        site.store.tidy()


@pytest.mark.parametrize("sealed", [True, False])
def test_deleting_a_false_reading_corrects_a_summary(site, sealed):
    site.power("n1", [505], 65_535)
    site.run("1", "n1", 0, 1000)
    site.background()
    if sealed:
        site.store.seal()
    assert energies(site)["1"] > 400_000
    delete(site, 501, 509)
    assert energies(site) == approx({"1": 100_000})


def test_deleting_all_its_readings_leaves_a_run_unmeasured(site):
    site.run("1", "n1", 100, 1000)
    site.store.seal()
    assert energies(site) == approx({"1": 90_000})
    delete(site, 50, 2000)
    assert site.energy("1") is None
    assert energies(site) == {"1": None}


def test_a_failure_spares_a_stored_summary(site, monkeypatch):
    def failing(*_):
        raise Damaged("block 7 is damaged")

    site.run("1", "n1", 100, 1000)
    site.background()
    monkeypatch.setattr(background, "summarise", failing)
    site.power("n1", [505], 100)
    assert energies(site) == approx({"1": 90_000})


@pytest.mark.parametrize(("thin_day", "expected"), [(1 << 20, [6]), (100, [1] * 6)])
def test_the_runs_of_a_day_with_few_samples_share_a_batch(site, monkeypatch, thin_day, expected):
    monkeypatch.setattr(summarising, "_THIN_DAY", thin_day)
    site.power("n1", every(10, 3610, 6 * 3600), 100)
    site.store.seal()
    for hour in range(6):
        site.run(str(hour), "n1", 3600 * hour + 100, 3600 * hour + 200)
    batches = summarising.batches(site.sensors(), site.table.find(), site.clock())
    assert [len(batch) for batch in batches] == expected
    assert list(energies(site).values()) == approx([10_000] * 6)


@pytest.mark.parametrize("is_sealed", [False, True])
def test_a_summary_is_the_same_in_a_days_batch_as_alone(site, is_sealed):
    rng, hosts = np.random.default_rng(is_sealed), ["n2", "n3", "n4"]
    sensors = ["host_power_watts", "rapl_power_watts", "DCGM_FI_DEV_POWER_USAGE"]
    for host, name in itertools.product(hosts, [*sensors, "DCGM_FI_DEV_GPU_UTIL"]):
        seconds = every(rng.choice([10, 60, 300]), -3600, 12 * 3600)
        seconds = seconds[np.sin(seconds / rng.uniform(300, 3000)) > -0.3]
        site.put(name, seconds, rng.uniform(0, 100, len(seconds)), host=host)
    for id in map(str, range(15)):
        start, nodes = rng.uniform(-2000, 10 * 3600), ",".join(rng.choice(hosts, 2, replace=False))
        site.run(id, nodes, start, start + rng.choice([20, 1500, 7000]), gpus=int(rng.integers(2)))
    if is_sealed:
        site.age(1)
    for id, stored in site.background().items():
        assert asdict(stored) == approx(asdict(site.summary(id)))


def test_the_nodes_of_an_old_day_with_few_samples_are_read_at_once(site, monkeypatch):
    site.power("n1", [DAY_S, 2 * DAY_S], 100)
    site.store.seal()
    site.run("1", "n[1-100]", 0, 10 * 3600)
    monkeypatch.setattr(scene, "Scene", spy := Mock(wraps=scene.Scene))
    assert energies(site) == approx({"1": 360_000})
    assert spy.call_count == 1


def test_wide_runs_do_not_pile_up_in_memory(site, monkeypatch):
    monkeypatch.setattr(placements, "_CACHED_HOSTS", 100)
    for number in range(10):
        site.run(str(number), f"n[1-{100 + number}]", 100 * number, 100 * number + 100)
    assert list(energies(site).values()) == approx([10_000] * 10)
    assert len(placements._allocations) == 1


def test_a_corrected_allocation_corrects_the_neighbours(site):
    for id in "12":
        site.run(id, "n1", 0, 1000, cpus=4)
    assert energies(site) == approx({"1": 50_000, "2": 50_000})
    site.run("2", "n1", 0, 1000, cpus=12)
    assert energies(site) == approx({"1": 25_000, "2": 75_000})


def test_other_signals_or_late_prices_renew_the_summaries(site):
    site.put("pdu", HOUR, 150, host="n1")
    site.run("1", "n1", 1000, 2000)
    site.background()
    site.store.seal()
    site.background()
    site.configure('[signals]\npower = "pdu"\n[jobs]\nprice = "spot"')
    summary = site.background()["1"]
    assert (summary.energy_joules, summary.energy_source) == (approx(150_000), "pdu")
    assert summary.cost is None
    site.put("spot", [0], 24)
    assert site.background()["1"].cost == approx(1)


def test_a_new_price_for_many_runs_holds_up_no_new_one(site, monkeypatch):
    monkeypatch.setattr(background, "_OWED_A_ROUND", 3)
    site.power("n1", every(300, 0, DAY_S - 300), 100)
    starts = [7200 * number for number in range(10)] + [36_000] * 4  # as an array's tasks start
    for number, start in enumerate(starts):
        site.run(str(number), "n1", start, start + 9000)
    site.store.seal()
    site.background()
    site.configure("[jobs]\nprice = 1")
    site.run("new", "n1", 84_000, 85_000)
    before = site.summarised()
    assert {id for id, it in site.background().items() if it.cost} == {"7", "8", "9", "new"}
    site.restart()
    for _ in range(3):
        summaries = site.background()
    assert all(it.cost for it in summaries.values())
    site.background()
    assert site.summarised() - before == len(summaries)


def test_an_import_beside_live_readings_leaves_the_runs_in_between_alone(site):
    site.run("1", "n1", 0, 100)
    site.background()
    site.power("n1", HOUR - 400 * DAY_S, 100)
    site.power("n1", [site.now_s], 100)
    site.background()
    assert site.summarised() == 1


def test_a_price_that_rose_at_some_time_spares_earlier_runs(site):
    site.run("1", "n1", 0, 900)
    site.run("2", "n1", 1800, 2700)
    site.configure(f'[jobs]\nprice = "0.28 + 0.04 * (time() >= bool {at(1800) // 10**9})"')
    costs = {id: it.cost for id, it in site.background().items()}
    assert costs == approx({"1": 0.025 * 0.28, "2": 0.025 * 0.32})


def test_a_batch_that_fails_holds_up_no_other(site, monkeypatch, caplog):
    def failing(sensors, table, batch, now_ns):
        if batch[0].id == "2":
            raise Damaged("block 7 is damaged")
        return summarise(sensors, table, batch, now_ns)

    summarise = background.summarise
    monkeypatch.setattr(background, "summarise", failing)
    site.run("1", "n1", 0, 100)
    site.run("2", "n1", DAY_S, DAY_S + 100)
    assert energies(site) == approx({"1": 10_000, "2": None})
    assert "job 2 and others cannot be summarised: block 7 is damaged" in caplog.text


def test_a_run_whose_end_is_lost_gives_back_the_energy_of_later_ones(site):
    site.now_s = 1000
    site.run("lost", "n1", 0, None, time_limit_s=1800)
    site.run("later", "n1", 500, 600)
    assert energies(site)["later"] == approx(5000)
    site.now_s = 3000
    assert energies(site) == approx({"lost": 50_000, "later": 10_000})
    assert site.table.find(id="lost")[0].end_estimated
    site.run("lost", "n1", 0, 550)
    assert energies(site) == approx({"lost": 52_500, "later": 7500})


def test_without_a_limit_only_a_week_and_a_later_run_end_one(site):
    site.run("lost", "n1", 0, None)
    site.run("later", "n1", 500, 600)
    site.run("alone", "n2", 0, None)
    site.run("limited", "n3", 0, None, time_limit_s=60)

    def ends():
        site.background()
        return [site.table.find(id=id)[0].end_ns for id in ("lost", "alone", "limited")]

    assert ends() == [None, None, at(60)]
    site.now_s = 8 * DAY_S
    assert ends() == [at(500), None, at(60)]


def test_a_run_that_a_queue_lists_may_outlast_its_limit(site):
    run = Job(id="1", nodes="n1", start_ns=at(0), time_limit_s=60)
    site.table.update(JobUpdate([run], Queue("", site.clock())))
    site.background()
    assert site.table.find()[0].end_ns is None


def test_on_cassandra_a_summary_is_stored_and_corrected_by_late_readings(tmp_path, cassandra_url):
    with open_site(tmp_path, url=cassandra_url) as site:
        site.power("n1", HOUR, 100)
        site.run("1", "n[1-2]", 0, 100)
        assert energies(site) == approx({"1": 10_000})
        site.power("n2", HOUR, 50)
        assert energies(site) == approx({"1": 15_000})
