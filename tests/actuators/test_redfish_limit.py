"""The Redfish actuator against simulated BMCs."""

import contextlib
import gc
import itertools
import json
import ssl
import threading

import numpy as np
import pytest
import trustme

from rackloop.controllers.actuator import Stamp
from rackloop.controllers.actuators.redfish import RedfishConfig
from rackloop.core.clock import MILLISECOND
from rackloop.core.config import Duration, Secret
from tests.agent_process import wait_until
from tests.devices.test_redfish import tree
from tests.devices.web_stand_ins import PASSWORD, Bmc, Server, dead_address, reply

NAN = np.array([np.nan])


class CappingBmc(Bmc):
    """It wants the resource's ETag. With a Control, it takes only the mode Manual."""

    def __init__(self, style, watts=None, **other_chassis):
        self.style, self.patches, self.on_patch = style, 0, lambda: None
        if style == "Power":
            self.limit = {"LimitInWatts": watts}
            entry = {"PowerConsumedWatts": 300, "PowerCapacityWatts": 900, "PowerLimit": self.limit}
            parts = {"Power": {"PowerControl": [entry]}}
        else:
            control = {"ControlType": "Power", "PhysicalContext": "Chassis", "SetPoint": watts}
            control |= {"AllowableMin": 200, "AllowableMax": 900}
            parts = {
                "Controls": {"L": control | {"ControlMode": "Manual" if watts else "Disabled"}}
            }
        super().__init__(tree(**{"1": {"ChassisType": "RackMount", **parts}}, **other_chassis))
        self.resource = self.resources[
            "Chassis/1/" + ("Power" if style == "Power" else "Controls/L")
        ]
        self.resource["@odata.etag"] = '"0"'

    @property
    def watts(self):
        if self.style == "Power":
            return self.limit["LimitInWatts"]
        return self.resource["SetPoint"] if self.resource["ControlMode"] == "Manual" else None

    def __call__(self, request):
        if request.method != "PATCH":
            return super().__call__(request)
        assert request.headers["X-Auth-Token"] in self.sessions
        if answer := self.on_patch():
            return answer
        body = json.loads(request.body)
        if request.headers["If-Match"] not in (self.resource.get("@odata.etag"), "*"):
            return reply(b"", 412)
        if body.get("ControlMode") == "Automatic":
            return reply(b"", 400)
        if self.style == "Power":
            self.limit |= body["PowerControl"][-1]["PowerLimit"]
        else:
            self.resource |= body
        self.patches += 1
        self.resource["@odata.etag"] = f'"{self.patches}"'
        return reply(b"", 204)


@contextlib.contextmanager
def steering(bmc, others=None, timeout_ms=60_000, **keys):
    with Server(bmc) as server:
        config = RedfishConfig(
            address={"n1": server.url, **(others or {})},
            user="monitor",
            password=Secret(PASSWORD),
            timeout=Duration(timeout_ms * MILLISECOND),
            **keys,
        )
        with contextlib.closing(config.open()) as actuator:
            yield actuator


def write(actuator, watts, sequence=1):
    readback = actuator.write(["n1"], np.array([float(watts)]), Stamp(1, sequence))
    return readback.values[0], readback.faults.get("n1", "")


@pytest.mark.parametrize("original", [None, 600, 850])
@pytest.mark.parametrize("style", ["Power", "Controls"])
def test_a_limit_is_set_and_restored_by_another_controller(style, original):
    bmc = CappingBmc(style, original)
    with steering(bmc, highest_watts=800) as actuator:
        limits = actuator.limits(["n1"])
        assert (limits.original, limits.reset, bmc.patches) == ([original or 800], [800], 0)
        assert write(actuator, 400.6) == write(actuator, 400.6) == (400, "")
        assert (bmc.watts, bmc.patches) == (400, 1)
    with steering(bmc, highest_watts=800) as actuator:
        assert "not known" in actuator.release(["n1"], NAN, Stamp(2, 1)).faults["n1"]
        assert not actuator.release(["n1"], limits.original, Stamp(2, 2)).faults
    assert bmc.watts == original and not bmc.sessions


def test_a_tag_that_no_header_can_hold_is_not_sent_back():
    bmc = CappingBmc("Power")
    body, sent = {"PowerControl": bmc.resource["PowerControl"], "@odata.etag": "1\r\n"}, []

    def answer(request):
        if request.method == "PATCH":
            sent.append(request.headers.get("If-Match"))
            return reply(b"", 400)
        return reply(body) if request.path.endswith("/Power") else bmc(request)

    with steering(answer) as actuator:
        assert "the BMC refused the limit" in write(actuator, 400)[1]
    assert sent == [None]


def test_bounds_and_order_hold():
    with steering(CappingBmc("Controls"), lowest_watts=250, highest_watts=1000) as actuator:
        assert write(actuator, 10, 1) == (250, "clamped to 250 W")
        assert write(actuator, 950, 3) == (900, "clamped to 900 W")
        assert write(actuator, 300, 2) == (900, "refused, since a newer command has been sent")
        assert write(actuator, np.nan, 4)[1].startswith("refused")


def test_a_tag_that_changed_meanwhile_is_fetched_again():
    bmc = CappingBmc("Power")
    bmc.on_patch = lambda: bmc.resource.update({"@odata.etag": '"new"'})
    with steering(bmc) as actuator:
        assert write(actuator, 400) == (400, "")


@pytest.mark.parametrize(
    ("status", "counted", "words"),
    [
        (403, 400, "refused"),
        (200, 700, "holds 400 W"),
        (202, 700, "may yet"),
        (500, 700, "may yet"),
    ],
)
def test_a_raise_that_did_not_show_counts_unless_it_was_refused(status, counted, words):
    bmc = CappingBmc("Power", 400)
    bmc.on_patch = lambda: reply({}, status)
    with steering(bmc) as actuator:
        value, fault = write(actuator, 700)
        assert value == counted and words in fault
        assert actuator.read(["n1"]).values == [counted]


def test_hung_and_dead_bmcs_hold_up_no_other():
    over, hung = threading.Event(), CappingBmc("Power")
    hung.before = lambda request: over.wait()
    with Server(hung) as server, dead_address() as dead:
        others = {"n2": server.url, "n3": dead}
        with steering(CappingBmc("Power"), others, timeout_ms=500) as actuator:
            for sequence in range(50):  # on a loaded machine, even a sound one can be late
                readback = actuator.write(
                    ["n1", *others, "n4"], np.full(4, 400.0), Stamp(1, sequence)
                )
                if "n1" not in readback.faults:
                    break
            over.set()
    np.testing.assert_equal(readback.values, [400, np.nan, np.nan, np.nan])
    assert sorted(readback.faults) == ["n2", "n3", "n4"]


@pytest.mark.parametrize("style", ["Power", "Controls"])
@pytest.mark.parametrize("watts", [None, 600])
def test_a_probe_finds_an_account_that_may_only_read_and_changes_nothing(style, watts):
    with steering(bmc := CappingBmc(style, watts)) as actuator:
        assert actuator.probe(["n1"], Stamp(1, 1)).faults == {}
        assert (bmc.patches, bmc.watts) == (1, watts)
        bmc.on_patch = lambda: reply(b"", 403)
        assert "403" in actuator.probe(["n1"], Stamp(1, 2)).faults["n1"]


def test_a_tag_that_every_reading_changes_does_not_keep_the_limit_out():
    bmc, tags = CappingBmc("Power"), itertools.count()
    bmc.on_patch = lambda: bmc.resource.update({"@odata.etag": f'"reading {next(tags)}"'})
    with steering(bmc) as actuator:
        assert write(actuator, 400) == (400, "")


def test_a_bmc_that_demands_a_precondition_and_gives_no_tag():
    bmc = CappingBmc("Power")
    del bmc.resource["@odata.etag"]

    def demanding(request):
        is_bare = request.method == "PATCH" and "If-Match" not in request.headers
        return reply(b"", 428) if is_bare else bmc(request)

    with steering(demanding) as actuator:
        assert write(actuator, 400) == (400, "")


@pytest.mark.parametrize("original", [0, 900])
def test_a_bmc_that_refuses_null_is_released_to_its_highest(original):
    bmc = CappingBmc("Power", original)

    def only_numbers(request):
        return reply(b"", 400) if b"null" in request.body else bmc(request)

    with steering(only_numbers) as actuator:
        assert (actuator.probe(["n1"], Stamp(1, 0)).faults, bmc.watts) == ({}, original)
        assert write(actuator, 400) == (400, "")
        assert actuator.release(["n1"], NAN, Stamp(1, 2)).faults == {}
    assert bmc.watts == 900


def test_a_limit_that_is_kept_but_not_applied_does_not_count():
    bmc = CappingBmc("Power", 500)
    bmc.resource["PowerControl"][0]["Status"] = {"State": "Disabled"}
    with steering(bmc) as actuator:
        assert "enable power capping" in actuator.probe(["n1"], Stamp(1, 0)).faults["n1"]
        value, fault = write(actuator, 400)
        assert value == 900 and "does not apply" in fault
        actuator.release(["n1"], NAN, Stamp(1, 2))
    assert bmc.watts == 500


def test_a_gap_in_the_array_does_not_shift_the_entry():
    bmc, bodies = CappingBmc("Power"), []
    bmc.resource["PowerControl"].insert(0, None)
    with steering(lambda request: bodies.append(request.body) or bmc(request)) as actuator:
        assert write(actuator, 400) == (400, "")
    assert b'{"PowerControl": [{}, {"PowerLimit": {"LimitInWatts": 400}}]}' in bodies


def test_the_limit_that_openbmc_keeps_in_environment_metrics():
    limit = {"AllowableMin": 300, "AllowableMax": 900, "ControlMode": "Disabled", "SetPoint": 500}
    parts = {
        "EnvironmentMetrics": {"PowerLimitWatts": limit},
        "Power": {"PowerControl": [{"PowerLimit": {"LimitException": "NoAction"}}]},
    }
    bmc = Bmc(tree(chassis={"ChassisType": "RackMount", **parts}))

    def openbmc(request):
        if request.method != "PATCH":
            return bmc(request)
        assert request.path.endswith("/EnvironmentMetrics")
        limit.update(json.loads(request.body)["PowerLimitWatts"])
        return reply(b"", 204)

    with steering(openbmc) as actuator:
        assert write(actuator, 100) == (300, "clamped to 300 W")
        assert (limit["ControlMode"], limit["SetPoint"]) == ("Automatic", 300)
        assert actuator.release(["n1"], NAN, Stamp(1, 2)).values == [900]
    assert limit["ControlMode"] == "Disabled"


def test_a_bmc_too_slow_to_search_in_one_call_is_searched_in_several():
    bmc = CappingBmc("Power", **{f"card{n}": {"ChassisType": "Card"} for n in range(4)})
    cards, over = itertools.count(), threading.Event()
    bmc.before = lambda request: "card" in request.path and next(cards) % 3 == 2 and over.wait()
    with steering(bmc, timeout_ms=300) as actuator:
        try:
            wait_until(lambda: actuator.read(["n1"]).values == [900])
        finally:
            over.set()


def test_a_bmc_with_another_fingerprint_leaves_no_socket_open():
    context, over = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), threading.Event()
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)

    class Deaf(Server):
        def finish_request(self, connection, address):
            with context.wrap_socket(connection, server_side=True):
                over.wait()

    with Deaf(None, context) as server:
        config = RedfishConfig(address=server.url, fingerprint="00" * 32)
        with contextlib.closing(config.open()) as actuator:
            fault = actuator.read(["n1"]).faults["n1"]
        del actuator
        gc.collect()  # an open transport would warn
        over.set()
    assert "another fingerprint" in fault
