"""Two clusters, alpha and beta, that use the same names for nodes and racks."""

import contextlib

import numpy as np
import pytest

from rackloop.collectors.actuators.config import ActuatorConfig, PowerBounds
from rackloop.collectors.actuators.listener import listening
from rackloop.collectors.actuators.node import Node
from rackloop.collectors.config import PusherConfig
from rackloop.controllers.actuator import Stamp
from rackloop.controllers.actuators.nodes import NodesConfig
from rackloop.controllers.cooling.job_starts import schedule_by_cluster
from rackloop.controllers.cooling.loop import CoolingLoop
from rackloop.controllers.loading import virtual_sensors
from rackloop.controllers.placement.config import PlacementConfig
from rackloop.controllers.placement.frequencies import frequency_of
from rackloop.controllers.placement.health import read_health
from rackloop.controllers.power.config import PowerConfig
from rackloop.controllers.power.loop import PowerLoop
from rackloop.controllers.power.sensing import Sensing
from rackloop.controllers.scheduling import sensing as admission
from rackloop.controllers.scheduling.config import AdmissionConfig
from rackloop.controllers.scheduling.running import Inventory
from rackloop.core.clock import MINUTE, SECOND
from rackloop.core.commands import node_key
from rackloop.core.config import Config, Duration, Secret
from rackloop.core.errors import BadInput
from rackloop.core.grid import Steps
from rackloop.core.jobs import Job
from rackloop.core.labels import LabelTable
from tests.actuators.trees import SECRET, free_port, package_watts, write_node
from tests.analytics.local_agent import START, minute
from tests.controllers.guard_rig import MemoryAgent, order
from tests.controllers.test_cooling_loop import ARMABLE, Rack, config_of, text
from tests.controllers.test_guard import Dials
from tests.power.test_live import Nodes
from tests.power.world import power_config

REDFISH, IPMI = "redfish_node_power_watts", "ipmi_dcmi_power_consumption_watts"


@pytest.fixture
def site(local):
    local.engine.virtual = virtual_sensors(Config())
    return MemoryAgent(local)


def put(site, name, host="n0", first=0, **by_cluster):
    for cluster, value in by_cluster.items():
        labels = {"host": host, "rack": "r1", "cluster": cluster.replace("none", "")}
        site.series.put(name, [value], first, **labels)


def job(cluster, nodes="n0"):
    return Job(id="1", cluster=cluster, nodes=nodes, start_ns=START - MINUTE)


@pytest.mark.parametrize(
    ("first", "second", "signal"),
    [
        ({"alpha": 300}, {"alpha": 1, "beta": 900}, {"alpha": 300, "beta": 900}),
        ({"none": 300}, {"alpha": 1}, {"": 300}),
        ({"alpha": 300}, {"none": 1}, {"alpha": 300}),
    ],
)
def test_each_namesake_falls_back_by_itself_and_one_node_counts_once(site, first, second, signal):
    put(site, REDFISH, **first)
    put(site, IPMI, **second)
    for selector in ("signal:power_watts", 'signal:power_watts{host="n0"}'):
        found = site.series.table(selector, 0, 0, by="cluster")
        assert found == {cluster: [watts] for cluster, watts in signal.items()}
    narrowed = site.series.table('signal:power_watts{source="ipmi_dcmi"}', 0, 0, by="cluster")
    assert list(narrowed) == list(signal.keys() & {"beta"})


@pytest.mark.parametrize(
    ("cpus", "gpus", "signal"),
    [
        ({"alpha": 100}, {"none": 500}, {"alpha": 600}),
        ({"none": 100}, {"alpha": 500}, {"": 600}),
        ({"alpha": 100}, {"alpha": 500, "none": 500}, {"alpha": 600}),
        ({"alpha": 100}, {"beta": 500}, {"alpha": 100, "beta": 500}),
        ({"none": 100, "beta": 200}, {"beta": 500}, {"": 100, "beta": 700}),
        ({"alpha": 100}, {}, {"alpha": 100}),
    ],
)
def test_gpus_count_though_only_some_sensors_name_the_cluster(site, cpus, gpus, signal):
    put(site, "rapl_power_watts", **cpus)
    put(site, "DCGM_FI_DEV_POWER_USAGE", **gpus)
    found = site.series.table('signal:power_watts{host="n0"}', 0, 0, by="cluster")
    assert found == {cluster: [watts] for cluster, watts in signal.items()}


def test_the_power_signal_outlasts_a_new_name_of_the_rack(site):
    put(site, "rapl_power_watts", none=100)
    for rack in ("old", "new"):
        site.series.put("DCGM_FI_DEV_POWER_USAGE", [500], host="n0", rack=rack)
    assert site.series.table("signal:power_watts", 0, 0, by="host") == {"n0": [600]}


@pytest.mark.parametrize(
    ("given", "readings", "jobs", "watts"),
    [
        ("alpha", {"alpha": 300, "beta": 900}, [], 300),
        ("alpha", {"alpha": 300, "none": 900}, [], 300),
        ("alpha", {"none": 300, "beta": 900}, [], 300),
        (None, {"alpha": 300}, [job("slurm's name for it")], 300),
        (None, {"none": 300}, [job("alpha"), job("beta", "n1")], 300),
        (None, {"alpha": 300, "beta": 900}, [], None),
        (None, {"none": 300, "beta": 900}, [], None),
        (None, {"none": 300}, [job("alpha"), job("beta")], None),
        (None, {"alpha": 300}, [job("alpha", "n1"), job("beta")], None),
    ],
)
def test_power_reads_its_own_node_or_none(site, given, readings, jobs, watts):
    put(site, REDFISH, **readings)
    site.job_table = jobs
    sensing = Sensing(
        power_config(hosts="n[0-1]", budget_watts=1, cluster=given), {"n0": 0, "n1": 1}
    )
    scene = sensing.scene(site, START)
    assert (None if scene.partial else scene.power_watts[0]) == watts
    assert bool(sensing.doubt) == (watts is None)


def test_in_doubt_the_power_loop_says_why_holds_and_cannot_be_armed(site):
    nodes = Nodes()
    config = power_config(hosts="n[0-3]", budget_watts=1000, policy="fair", reboots=0)
    guarded = site.guard(PowerLoop(config, nodes))
    put(site, REDFISH, alpha=300, beta=900)
    guarded.tick()
    doubt = "alpha and beta both have a node n0; give [power] a `cluster`"
    assert guarded.problems == {"choice of nodes": doubt}
    assert site.series.table("rackloop_power_holding", 0, 0) == {"": [1]}
    assert site.series.table("rackloop_control_warning", 0, 0, by="cause") == {
        "choice of nodes": [1]
    }
    assert order(guarded, "arm", "n[0-3]").faults == {"": doubt}
    site.advance(600)
    guarded.tick()
    assert guarded.problems == {} and order(guarded, "arm", "n[0-3]").outcome == "done"


@pytest.mark.parametrize(
    ("lost", "uncooled"), [({"beta": 1}, set()), ({"alpha": 1}, {"r1"}), ({"none": 1}, {"r1"})]
)
def test_another_cluster_s_lost_rack_caps_no_node(site, lost, uncooled):
    put(site, REDFISH, alpha=300)
    put(site, "rackloop_cooling_lost", "", **lost)
    sensing = Sensing(power_config(hosts="n0", budget_watts=1), {"n0": 0})
    assert sensing.scene(site, START).uncooled == uncooled


@pytest.mark.parametrize(
    ("readings", "jobs", "watts", "is_in_doubt"),
    [
        ({"alpha": 300, "beta": 900}, [], "300.0", False),
        ({"another name": 300}, [], "300.0", False),
        ({"none": 300, "beta": 900}, [job("beta")], "300.0", False),
        ({"beta": 900}, [job("beta")], "nan", True),
        ({"x": 300, "y": 900}, [], "nan", True),
    ],
)
def test_admission_reads_the_nodes_of_its_own_slurm(site, readings, jobs, watts, is_in_doubt):
    put(site, REDFISH, **readings)
    site.job_table = jobs
    config = AdmissionConfig(hosts="n0", idle_watts=100, rated_watts=999, budget_watts=500)
    scene = admission.Sensing(config, Inventory(config), {}).scene(site, START, "", "alpha")
    assert (str(scene.readings.watts[0]), bool(scene.doubt)) == (watts, is_in_doubt)


def test_placement_ranks_the_nodes_of_its_own_slurm_or_asks_which(site):
    put(site, "ipmi_temperature_celsius", alpha=40, beta=99)
    site.series.put("ALERTS", [1], alertname="Leak", alertstate="firing", host="n0", cluster="beta")
    seen = read_health(site, PlacementConfig(), ["n0"], START, MINUTE, "alpha")
    assert (seen.headroom.tolist(), seen.troubles) == ([45], {})
    with pytest.raises(BadInput, match=r"both have a node n0; give \[placement\] a `cluster`"):
        read_health(site, PlacementConfig(), ["n0"], START, MINUTE)


def test_a_run_s_frequency_is_that_of_its_own_node(site):
    for cluster, hertz in (("alpha", 2e9), ("beta", 3e9)):
        site.series.put(
            "node_cpu_scaling_frequency_max_hertz", [hertz] * 13, host="n0", cluster=cluster
        )
    run = Job(id="1", cluster="alpha", nodes="n0", start_ns=START, end_ns=minute(12))
    assert frequency_of(site, PlacementConfig().frequency, run) == 2e9


def fill_racks(local, **celsius):
    for cluster, reading in celsius.items():
        for host in range(4):
            local.put("cpu", [reading] * 2, rack="r1", host=f"n{host}", cluster=cluster)


def test_a_cool_rack_does_not_vouch_for_its_hot_namesake(local):
    fill_racks(local, alpha=80, beta=50)
    rack = Rack(local, [])
    assert rack.run(1) == [35]
    assert rack.steps()[0].reason == "coverage"
    assert "rack r1 has components of alpha and beta" in rack.guarded.problems["choice of nodes"]


def test_a_rack_may_hold_nodes_of_two_clusters(local):
    fill_racks(local, alpha=50, beta=50)
    assert Rack(local, [], ARMABLE.replace("r1 = 4", "r1 = 8")).run(1) == [42]


def test_a_cooling_loop_keeps_to_its_cluster_and_names_it_when_cooling_is_lost(site, local):
    fill_racks(local, alpha=50, beta=95)
    unit = Dials(r1=40)
    guarded = site.guard(CoolingLoop(config_of(text(ARMABLE + "cluster = 'alpha'")), unit))
    order(guarded, "arm", "r1")
    guarded.tick()
    assert (unit.values["r1"], guarded.problems) == (42, {})
    lost = local.grid("rackloop_cooling_lost", Steps.at(START))
    assert lost.labels.texts("cluster") == ["alpha"]


def test_a_node_that_is_off_is_not_taken_for_its_namesake_in_another_rack(local):
    local.put("cpu", [50], rack="r2", host="n3", cluster="beta")
    local.put("off", [1], rack="r1", host="n3", cluster="alpha")
    rack = Rack(local, [[50]] * 3, ARMABLE + "off = 'off'")
    rack.unit.values["r2"] = 40
    assert rack.run(1) == [42]


@pytest.mark.parametrize(
    ("labels", "jobs", "busy"),
    [
        (["alpha", "beta"], [job("beta")], [False, True]),
        (["alpha"], [job("alpha", "n1"), job("beta")], [False]),
        (["alpha", ""], [job("slurm's name for it")], [True, True]),
    ],
)
def test_a_part_is_not_precooled_for_its_namesake_s_job(labels, jobs, busy):
    parts = LabelTable.from_rows([{"host": "n0", "cluster": label} for label in labels])
    assert (schedule_by_cluster(jobs, parts, START).running >= 0).tolist() == busy


@pytest.mark.parametrize(("cluster", "watts"), [("alpha", 400), ("beta", 200), (None, 200)])
def test_a_node_takes_no_cap_that_is_meant_for_its_namesake(tmp_path, cluster, watts):
    write_node(tmp_path)
    own = ActuatorConfig(
        key=Secret(node_key(SECRET, "n1").hex()),
        listen=f"127.0.0.1:{free_port()}",
        state=tmp_path / "state",
        power=PowerBounds(lowest_watts=200, rest_watts=100, parts=("rapl",)),
    )
    pusher = PusherConfig(procfs=tmp_path, sysfs=tmp_path, labels={"cluster": "beta"})
    table = NodesConfig(secret=Secret(SECRET), address=own.listen, timeout=Duration(12 * SECOND))
    loop = PowerLoop(PowerConfig(hosts="n1", budget_watts=1, cluster=cluster, actuator=table))
    with listening(Node(own, pusher), own.address), contextlib.closing(loop.open_actuator()) as to:
        faults = to.write(["n1"], np.array([300.0]), Stamp(1, 1)).faults
    assert sum(package_watts(tmp_path)) == watts
    assert ("its namesake in 'beta'" in faults.get("n1", "")) == (cluster == "alpha")
