"""A job's energy: its integral, its sources, and its split on shared nodes."""

import itertools

import numpy as np
import pytest
from pytest import approx

from rackloop.analytics.jobs import scene
from rackloop.core.clock import DAY
from rackloop.core.config import Duration
from rackloop.core.grid import Steps
from rackloop.core.jobs import Job, JobUpdate
from tests.jobs.energy_site import DAY_S, at, every, open_site

HOUR = every(10, 0, 3600)


@pytest.fixture
def site(tmp_path):
    with open_site(tmp_path) as own:
        yield own


def naive_integral(seconds, watts, start, end, longest):
    """The joules and seconds between two times, from steps of at most `longest`."""
    joules = covered = 0.0
    for (t0, w0), (t1, w1) in itertools.pairwise(zip(seconds, watts, strict=True)):
        a, b = max(t0, start), min(t1, end)
        if a < b and t1 - t0 <= longest:
            joules += (w0 + (w1 - w0) * ((a + b) / 2 - t0) / (t1 - t0)) * (b - a)
            covered += b - a
    return joules, covered


@pytest.mark.parametrize("step", [1, 10, 60, 300])
def test_the_edges_of_a_short_job_are_interpolated(site, step):
    seconds = every(step, 0, 1800)
    site.power("n1", seconds, 100 + seconds)
    site.run("1", "n1", 603.5, 623.5)
    summary = site.summary("1")
    assert summary.energy_joules == approx(20 * 713.5)
    assert summary.mean_power_watts == approx(713.5)
    assert summary.peak_power_watts == approx(723)
    assert (summary.coverage_ratio, summary.extrapolated_joules) == (1, 0)
    assert summary.energy_source == "host_power_watts"


def test_energy_agrees_with_integral_over_time(site):
    rng = np.random.default_rng(1)
    seconds = np.delete(every(10, -7200, 7200), [700, 800, 801, *range(900, 950)])
    site.power("n1", seconds, rng.uniform(80, 400, len(seconds)))
    site.run("1", "n1", -3600, 3600)
    integral = site.engine.grid("integral_over_time(host_power_watts[2h])", Steps.at(at(3600)))
    assert site.energy("1") == approx(integral.values[0, 0])


def test_a_gap_is_not_bridged_and_its_guess_stays_apart(site):
    site.power("n1", [*every(10, 0, 400), *every(10, 600, 1000)], 100)
    site.power("n2", every(10, 0, 1000), 300)
    site.run("1", "n[1-3]", 0, 1000)
    report = site.job("1")
    assert report.energy_joules == approx(800 * 100 + 1000 * 300)
    assert report.coverage_ratio == approx(0.6)
    assert report.mean_power_watts == approx(400)
    assert report.extrapolated_joules == approx(200 * 100 + 1000 * 200)
    assert [node.coverage_ratio for node in report.runs[0].nodes] == [0.8, 1, 0]
    assert report.runs[0].nodes[2].energy_joules is None


def test_sensors_that_report_only_while_a_job_runs(site):
    site.power("n1", every(1, 2, 18), 200, jobid="1")
    site.power("n1", every(1, 50, 70), 900, jobid="2")
    site.run("1", "n1", 0, 20)
    summary = site.summary("1")
    assert (summary.energy_joules, summary.mean_power_watts) == approx((3200, 200))
    assert (summary.coverage_ratio, summary.extrapolated_joules) == approx((0.8, 800))


def test_missing_is_not_zero_and_zero_is_not_missing(site):
    site.power("off", HOUR, 0)
    site.power("odd", every(10, 0, 40), [100, np.nan, 100, -1, 100])
    site.run("1", "n1", 0, 600)
    site.run("2", "off", 0, 600)
    site.run("3", "odd", 0, 40)
    site.run("4", "odd", 20, 20)
    assert (site.energy("1"), site.job("1").energy_source, site.job("1").coverage_ratio) == (
        None,
        None,
        0,
    )
    assert (site.energy("2"), site.job("2").energy_source) == (0, "host_power_watts")
    assert site.energy("3") == approx(4000)
    assert site.energy("4") is None
    assert site.job("5") is None


def test_the_first_source_with_readings_counts_instant_by_instant(site):
    for host in ("n1", "n2", "n3", "n4"):
        for socket, domain in itertools.product("01", ("package", "dram")):
            site.put("rapl_power_watts", HOUR, 25, host=host, socket=socket, domain=domain)
    for host in ("n1", "n2"):
        site.put("ipmi_dcmi_power_consumption_watts", HOUR, 400, host=host)
    site.power("n1", every(10, 0, 1000), 500)
    for host, gpu, instance in itertools.product(("n4", "n5"), "01", "12"):
        site.put("DCGM_FI_DEV_POWER_USAGE", HOUR, 300, host=host, gpu=gpu, GPU_I_ID=instance)
    for number in range(1, 6):
        site.run(str(number), f"n{number}", 0, 3000)
    sources = [site.job(str(number)).runs[0].energy_sources for number in range(1, 6)]
    assert sources == [
        approx({"host_power_watts": 500_000, "ipmi_dcmi": 800_000}),
        approx({"ipmi_dcmi": 1_200_000}),
        approx({"rapl_and_gpus_only": 300_000}),
        approx({"rapl_and_gpus_only": 2_100_000}),
        approx({"gpus_only": 1_800_000}),
    ]
    assert site.job("1").energy_source == "host_power_watts+ipmi_dcmi"


def test_a_silent_part_of_a_sum_lowers_the_coverage(site):
    site.put("rapl_power_watts", HOUR, 100, host="n1", socket="0")
    site.put("rapl_power_watts", every(10, 0, 500), 100, host="n1", socket="1")
    site.run("1", "n1", 0, 1000)
    summary = site.summary("1")
    assert (summary.energy_joules, summary.extrapolated_joules) == approx((150_000, 50_000))
    assert summary.coverage_ratio == 0.75


def sockets(site, seconds, numbers, **labels):
    for socket in numbers:
        site.put("rapl_power_watts", seconds, 100, host="n1", socket=socket, **labels)


@pytest.mark.parametrize("is_sealed", [False, True])
@pytest.mark.parametrize(("days", "coverage"), [(0, 0.5), (2, 0.5), (29, 0.5), (32, 1)])
def test_a_part_that_is_silent_throughout_is_missed_for_a_month(site, days, coverage, is_sealed):
    sockets(site, every(10, 0, 500) - days * DAY_S, "01")
    sockets(site, every(10, 1000, 2000), "0")
    site.put("rapl_power_watts", HOUR, 100, host="n2", socket="0")
    site.run("1", "n1", 1000, 2000)
    site.run("2", "n2", 1000, 2000)
    if is_sealed:
        site.age(1)
    stored = site.background()
    assert (stored["1"].coverage_ratio, stored["2"].coverage_ratio) == (coverage, 1)
    assert stored["1"].energy_joules == approx(100_000)
    assert stored["1"].extrapolated_joules == approx(100_000 / coverage - 100_000)
    assert site.report(0, DAY_S).jobs.coverage_ratio == (coverage + 1) / 2


@pytest.mark.parametrize(("working", "coverage"), [("01", 1), ("0", 0.75), ("", 0.5)])
def test_silent_gpus_are_missed_and_their_instances_are_not(site, working, coverage):
    sockets(site, [*HOUR - DAY_S, *HOUR], "01")
    for gpu, instance in itertools.product("01", "12"):
        site.put("DCGM_FI_DEV_POWER_USAGE", HOUR - DAY_S, 9, host="n1", gpu=gpu, GPU_I_ID=instance)
    for gpu in working:
        site.put("DCGM_FI_DEV_POWER_USAGE", HOUR, 9, host="n1", gpu=gpu)
    site.run("1", "n1", 0, 1000)
    assert site.summary("1").coverage_ratio == coverage


@pytest.mark.parametrize("label", ["cluster", "room"])
def test_parts_whose_labels_changed_are_not_missed(site, label):
    sockets(site, [*every(10, -9000, -5000), *every(10, -1990, 1000)], "01")
    sockets(site, every(10, -4990, -2000), "01", **{label: "alpha"})
    site.run("1", "n1", 0, 1000)
    assert site.summary("1").coverage_ratio == 1


def test_two_collectors_of_one_sensor_count_once(site):
    site.power("n1", HOUR, 200, db="a")
    site.power("n1", HOUR + 3, 200, db="b")
    site.run("1", "n1", 100, 200)
    assert site.energy("1") == approx(20_000)


@pytest.mark.parametrize(
    ("expression", "source", "joules"),
    [
        ("sum by (host) (psu_milliwatts) / 1000", "psu_milliwatts", 20 * 2 * 613.5),
        ("sum(psu_milliwatts{psu='1'} * 0.001) by (host) + 5", "psu_milliwatts", 20 * 618.5),
        ("rate(node_kwh_total[5m]) * 3.6e6", "node_kwh_total", 20 * 360),
        ('label_replace(watts, "host", "$1", "node", "(.*)-bmc")', "watts", 20 * 613.5),
        ("last_over_time(hourly[2h])", "hourly", 20 * 613.5),
        ("named", "named", 20 * 613.5),
        ("max by (host) (psu_milliwatts) / 1000", "psu_milliwatts", 20 * 613.5),
    ],
)
def test_a_sites_own_expression(site, expression, source, joules):
    virtual = '[[virtual]]\nname = "named"\nexpr = "psu_milliwatts / 1e3"'
    site.configure(f"[signals]\npower = '''{expression}'''\n{virtual}")
    for psu in "12":
        site.put("psu_milliwatts", HOUR, 1000 * HOUR, host="n1", psu=psu)
    site.put("node_kwh_total", HOUR, 7 + HOUR / 10_000, host="n1")
    site.put("watts", HOUR, HOUR, node="n1-bmc")
    site.put("watts", HOUR, 9999, node="n2-bmc")
    site.put("hourly", [0, 3600], [0, 3600], host="n1")
    site.run("1", "n1", 603.5, 623.5)
    report = site.job("1")
    assert (report.energy_joules, report.energy_source) == (approx(joules), source)


def test_a_counters_reset_is_a_gap_and_its_glitch_is_ignored(site):
    site.configure('[signals]\npower = "rate(joules_total[1m])"')
    counts = [5000, 6000, 0, 8000, 9000, 500, 1500]
    site.put("joules_total", every(10, 0, 60), counts, host="n1")
    site.run("1", "n1", 0, 60)
    summary = site.summary("1")
    assert (summary.energy_joules, summary.coverage_ratio) == approx((5000, 5 / 6))


def test_runs_of_requeued_array_and_heterogeneous_jobs_add_up(site):
    for host, watts in (("n1", 100), ("n2", 200)):
        site.power(host, HOUR, watts)
    site.run("7", "n1", 0, 100, state="REQUEUED", restarts=0)
    site.run("7", "n2", 200, 500, restarts=1)
    for id, host in (("8_1", "n1"), ("8_2", "n2")):
        site.run(id, host, 1000, 1100)
    site.table.update(JobUpdate([Job(id="8_[3-9]", submit_ns=at(900))]))
    site.run("9+0", "n1", 2000, 2100)
    site.run("9+1", "n2", 2000, 2100)
    requeued, array = site.job("7"), site.job("8")
    assert [run.job.summary.energy_joules for run in requeued.runs] == approx([10_000, 60_000])
    assert (requeued.energy_joules, requeued.mean_power_watts) == approx((70_000, 175))
    assert requeued.peak_power_watts == approx(200)
    assert (array.energy_joules, array.mean_power_watts) == approx((30_000, 300))
    assert (len(array.runs), array.peak_power_watts) == (3, None)
    assert (site.energy("8_2"), site.energy("9")) == approx((20_000, 30_000))


def test_a_running_job_counts_until_now(site):
    site.now_s = 1005
    site.power("n1", every(10, 0, 1000), 100)
    site.run("1", "n1", 500, None)
    assert (site.energy("1"), site.job("1").extrapolated_joules) == approx((50_000, 500))


def test_clusters_that_use_the_same_host_names_stay_apart(site):
    for cluster, watts in (("a", 100), ("b", 300)):
        site.power("n1", HOUR, watts, cluster=cluster)
        site.run("1", "n1", 0, 100, cluster=cluster)
    site.power("n2", HOUR, 50, cluster="another name for linux")
    site.run("2", "n2", 0, 100, cluster="linux")
    assert [site.job("1", cluster=each).energy_joules for each in "ab"] == approx([1e4, 3e4])
    assert site.energy("2") == approx(5000)


def test_a_cluster_without_sensors_takes_nothing_from_its_namesakes(site):
    site.power("n1", HOUR, 100, cluster="a")
    site.run("1", "n1", 0, 100, cluster="a")
    site.run("2", "n1", 0, 100, cluster="b")
    site.run("3", "n1", 200, 300)
    assert [site.energy(id) for id in "123"] == [approx(1e4), None, approx(1e4)]


def test_node_exporter_s_rapl_counts_each_package_and_dram_once(site):
    zones = [
        ("package", "intel-rapl:0", 80),
        ("core", "intel-rapl:0:0", 60),
        ("dram", "intel-rapl:0:1", 10),
        ("psys", "intel-rapl:1", 130),
        ("package", "intel-rapl-mmio:0", 80),
    ]
    for zone, folder, watts in zones:
        path = f"/sys/class/powercap/{folder}"
        site.put(f"node_rapl_{zone}_joules_total", HOUR, HOUR * watts, host="n1", path=path)
    site.run("1", "n1", 100, 200)
    assert site.job("1").runs[0].energy_sources == approx({"exporter_rapl_and_gpus_only": 9000})


def test_time_under_a_cap_is_the_mean_over_the_nodes(site):
    site.put("rackloop_power_capped", HOUR, 1, host="n1")
    site.put("rackloop_power_capped", HOUR, 0, host="n2")
    site.run("1", "n[1-2]", 100, 700)
    site.run("2", "n3", 100, 700)
    assert [site.summary(id).capped_seconds for id in "12"] == [approx(300), None]


def test_a_shared_node_is_split_by_cores_instant_by_instant(site):
    site.power("n1", HOUR, 400)
    site.power("n2", HOUR, 100)
    site.run("1", "n[1-2]", 0, 200, cpus=80, cpus_per_node="16,64")
    site.run("2", "n1", 100, 300, cpus=48)
    site.run("3", "n1", 250, 300)
    assert site.energy("1") == approx(400 * 100 + 100 * 100 + 100 * 200)
    assert site.energy("2") == approx(300 * 100 + 400 * 50 + 200 * 50)
    assert site.energy("3") == approx(200 * 50)
    assert site.summary("1").share_ratio == approx((100 + 25 + 200) / 400)
    assert site.summary("1").peak_power_watts == approx(500)


def test_cpu_time_is_better_evidence_than_cores(site):
    site.power("n1", HOUR, 260)
    for id, busy in (("11", 10), ("12", 0)):
        site.put("job_cpu_seconds_total", HOUR, busy * HOUR, host="n1", job_id=id)
        site.run(f"10_{id}", "n1", 0, 1000, cpus=10, raw_id=id)
    site.run("13", "n1", 900, 1000, cpus=20)
    assert site.energy("10_11") == approx(200 * 900 + 65 * 100)
    assert site.energy("10_12") == approx(60 * 900 + 65 * 100)


def test_the_gpus_power_goes_to_those_who_hold_and_use_them(site):
    site.power("n1", HOUR, 950)
    for gpu, watts in (("0", 550), ("1", 100)):
        site.put("DCGM_FI_DEV_POWER_USAGE", HOUR, watts, host="n1", gpu=gpu)
    site.put("job_gpu_utilization_ratio", HOUR, 1, host="n1", gpu="0", job_id="1")
    for id, gpus in (("1", 1), ("2", 1), ("3", 0)):
        site.run(id, "n1", 0, 1000, cpus=8, gpus=gpus)
    assert [site.energy(id) for id in "123"] == approx([600_000, 250_000, 100_000])


@pytest.mark.parametrize("seed", range(6))
def test_shares_never_sum_above_the_node(site, seed, monkeypatch):
    """Whatever the evidence, and however the jobs are asked for. Without any, as a naive split."""
    monkeypatch.setattr(scene, "_SLICE_SAMPLES", 1)
    rng, with_evidence = np.random.default_rng(seed), seed % 2
    hosts, readings, jobs = ["n0", "n1", "n2"], {}, {}
    for host in hosts:
        seconds = np.cumsum(rng.choice([2, 7.5, 14, 400], 600, p=[0.3, 0.3, 0.395, 0.005])) - 2500
        readings[host] = seconds, rng.uniform(50, 900, len(seconds))
        site.power(host, *readings[host])
        if with_evidence:
            site.put(
                "DCGM_FI_DEV_POWER_USAGE", seconds, rng.uniform(0, 700, 600), host=host, gpu="0"
            )
    for id in map(str, range(14)):
        start = round(rng.uniform(-2000, 1500), 3)
        end = start + rng.choice([20, 300, 1500])
        cores = {host: int(rng.integers(1, 64)) for host in hosts if rng.random() < 0.6} or {
            "n0": 1
        }
        jobs[id] = start, end, cores
        counts = ",".join(map(str, cores.values()))
        site.run(id, ",".join(cores), start, end, cpus_per_node=counts, gpus=int(rng.integers(3)))
        for host in cores if with_evidence and rng.random() < 0.9 else ():
            own = every(10, start + 4, end)
            labels = {"host": host, "job_id": id}
            site.put("job_cpu_seconds_total", own, rng.uniform(0, 600, len(own)).cumsum(), **labels)
            site.put("job_gpu_utilization_ratio", own, rng.random(len(own)), gpu="0", **labels)

    naive, busy = dict.fromkeys(jobs, 0.0), dict.fromkeys(hosts, 0.0)
    moments = sorted(time for start, end, _ in jobs.values() for time in (start, end))
    for host, (a, b) in itertools.product(hosts, itertools.pairwise(moments)):
        there = {id: own[host] for id, (s, e, own) in jobs.items() if host in own and s <= a < e}
        joules, _ = naive_integral(*readings[host], a, b, longest=15)
        busy[host] += joules * bool(there)
        for id, cores in there.items():
            naive[id] += joules * cores / sum(there.values())
    # The GPU's readings have the same gaps, so that no other source fills them.
    runs = {id: site.job(id).runs[0] for id in jobs}
    for host in hosts:
        own = [
            node.energy_joules or 0
            for run in runs.values()
            for node in run.nodes
            if node.host == host
        ]
        assert min(own) >= 0
        assert sum(own) == approx(busy[host], rel=1e-7)
    asked = {id: run.job.summary.energy_joules or 0 for id, run in runs.items()}
    assert {id: each.energy_joules or 0 for id, each in site.background().items()} == approx(asked)
    assert site.report(-DAY_S, DAY_S).job_energy_joules == approx(sum(asked.values()))
    assert (asked == approx(naive, rel=1e-7)) != with_evidence


def test_cost_and_co2_follow_their_tariffs(site):
    site.configure('[jobs]\nprice = "spot"\ncurrency = "EUR"\nintensity = 400')
    site.power("n1", every(10, 0, 4 * 3600), 2000)
    site.put("spot", [0, 3600], [0.1, 0.3])
    site.run("1", "n1", 1800, 7200)
    site.run("2", "n1", 7200, 4 * 3600)
    report = site.job("1")
    assert (report.cost, report.currency, report.co2_grams) == (approx(0.7), "EUR", approx(1200))
    assert (site.job("2").cost, site.job("2").co2_grams) == (None, approx(1600))


def test_rollups_stand_in_for_expired_readings(tmp_path):
    with open_site(tmp_path, retention=Duration(7 * DAY)) as site:
        seconds = np.array([*every(10, -7200, 3600), *every(10, 5400, 9000)])
        watts = 300 + 100 * np.sin(seconds / 2000)
        site.power("n1", seconds, watts)
        site.put("node_cpu_seconds_total", seconds, 7200 + seconds / 4, host="n1", mode="idle")
        site.run("1", "n1", -3333, 7777)
        exact = site.background()["1"]
        site.age(days=10)
        assert not site.store.read(np.zeros(1, np.int32), at(-DAY_S), at(DAY_S)).times.size

        site.run("2", "n1", 8000, 8020)
        short = site.summary("2")
        assert (short.mean_power_watts, short.resolution_s) == (approx(224, rel=0.02), 300)
        report = site.report(-DAY_S, DAY_S)
        assert report.resolution_s == 300
        assert report.job_energy_joules == approx(
            exact.energy_joules + short.energy_joules, rel=1e-3
        )

        # What was worked out from the readings stands, until a new neighbour makes it wrong.
        site.configure("[jobs]\nprice = 1")
        assert site.background()["1"] == exact == site.summary("1")
        site.run("3", "n1", -3333, 7777)
        halved = site.background()["1"]
        assert halved.energy_joules == approx(exact.energy_joules / 2, rel=1e-3)
        assert halved.coverage_ratio == approx(exact.coverage_ratio, abs=1e-3)


def test_odd_jobs_and_readings_spoil_nothing(site):
    site.power("n1", every(10, 0, 30), [1e308, 100, 100, -np.inf])
    site.put("DCGM_FI_DEV_GPU_UTIL", HOUR, 0, host="n1", gpu="GPU-1")
    site.run("1", "n1,n1", 10, 20, cpus=-4, gpus=-1, memory_bytes=-1, cpus_per_node="0(x2)")
    site.run(
        "2", "a.b(c|d+,n[1-2]", 100, 400, cpus=2**62, gpus=2**62, cpus_per_node="9(x999999999)"
    )
    site.run("3", "n2", -19_000 * DAY_S, 100)
    site.run("4", "n1", site.now_s + 100, None)
    site.run("5", "n1", 15, 15)
    assert [site.energy(id) for id in "12345"] == [approx(1000), None, None, None, None]
    assert site.background()["1"].energy_joules == approx(1000)
    assert site.report(-DAY_S, 6 * DAY_S).node_energy_joules == approx(1000)
