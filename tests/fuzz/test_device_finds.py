"""Replies that once gave a wrong value, or cost more than their own."""

import pytest

from rackloop.collectors.source import Problem
from tests.devices.polling import Poller, relay, table
from tests.fuzz.devices import (
    bacnet_results,
    ipmi_script,
    read_bacnet,
    read_ipmi,
    read_snmp,
    snmp_script,
)
from tests.services import ipmi
from tests.services.ipmi import BmcSensor, IpmiSim

INLET, DCMI = 'ipmi_temperature_celsius{id="1",name="Inlet"}', "ipmi_dcmi_power_consumption_watts"


def test_the_cube_root_of_a_negative_reading():
    found = read_ipmi(ipmi_script(BmcSensor("R", 0, form=ipmi.SIGNED, formula=11), b"\xe5\x40"))
    assert (found[INLET], found['ipmi_temperature_celsius{id="2",name="R"}']) == (21, -3)


def test_a_reply_of_another_group_than_dcmi_is_no_power():
    script = ipmi_script(BmcSensor("R", 0), b"\1\x40")
    assert read_ipmi(script)[DCMI] == 300
    script[3] = script[3].replace(b"\xdc", b"\3")
    assert DCMI not in read_ipmi(script)


def test_a_stray_unsigned_packet_leaves_an_ipmi_session_alone(tmp_path):
    strays, login = [], f'user = "{ipmi.USER}"\npassword = {{ env = "P" }}\ntimeout = "20s"'
    with (
        IpmiSim(tmp_path, [BmcSensor("Inlet", 21)]) as bmc,
        relay(bmc.port, lambda reply: [*strays, reply]) as port,
        Poller(table("ipmi", port, login), P=ipmi.PASSWORD) as poller,
    ):
        assert poller.read()[INLET] == 21
        strays.append(b"\6\0\xff\7\0\0\0\0\x7f" + bytes(5))
        assert poller.read()[INLET] == 21


@pytest.mark.parametrize(
    ("value", "flags"),
    [
        (b"\x21\5", b"\x81\0"),
        (b"\x21\5", b"\x82\7\x40"),  # a fault, among the bits that it calls unused
        (b"\x25\x20" + b"\1" * 32, b"\x82\4\0"),
        (b"\x14", b"\x82\4\0"),
        (b"\x43\1\2\3", b"\x82\4\0"),
    ],
    ids=["no flags", "one flag", "long integer", "boolean 4", "short real"],
)
def test_a_malformed_bacnet_object_gives_nothing_and_costs_no_other(value, flags):
    assert read_bacnet([bacnet_results(b"\x21\5")]) == {"a": 5, "b": 23.5}
    assert read_bacnet([bacnet_results(value, flags)]) == {"b": 23.5}


def test_a_32_bit_counter_beyond_its_range_is_no_gain():
    script = snmp_script()
    series = 'a{index="1",name="inlet"}'
    assert read_snmp(script[:5] + snmp_script(counter=b"\x0c")[5:])[series] == 3
    found = read_snmp(script[:5] + snmp_script(counter=b"\1\x10\0\0\0")[5:])
    assert (series in found, found["b"]) == (False, 21)


@pytest.mark.parametrize(
    "odd",
    [{"index": b"\xff" * 3000 + b"\1"}, {"index": b"\1" * 3000}, {"boots": b"\1" * 9}],
    ids=["large index", "long index", "boots"],
)
def test_snmp_numbers_beyond_the_protocols_limits_are_garble(odd):
    with pytest.raises(Problem, match="garbled"):
        read_snmp(snmp_script(**odd))


def test_an_snmp_status_beyond_32_bits_is_garble():
    script = snmp_script()
    script[1][2][1] = b"\1" * 3000
    with pytest.raises(Problem, match="garbled"):
        read_snmp(script)
