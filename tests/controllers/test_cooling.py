import math
import random

import pytest

from tests.controllers import naive

SETPOINT = "rackloop_cooling_setpoint_celsius"


def loop(more="", expr="cpu"):
    component = f"component = [{{ expr = '{expr}', hot = 70, critical = 90 }}]"
    return f"[[cooling]]\nname = 'water'\n{component}\n{more}\n"


def decisions(local, last, rack="", first=0):
    settings = local.table(SETPOINT, first, last, by="rack")[rack]
    reasons = local.table(f'rackloop_cooling_reason{{rack="{rack}"}}', first, last, by="reason")
    why = [[reason for reason, row in reasons.items() if row[n]] for n in range(len(settings))]
    return [(setting, *reason) for setting, reason in zip(settings, why, strict=True)]


def put_rack(local, *components, **labels):
    for number, readings in enumerate(components):
        local.put("cpu", readings, host=f"n{number}", **labels)


def test_corrections_are_proportional_and_a_critical_reading_goes_cold_at_once(local):
    cool = [60] * 7
    put_rack(local, [60, 70, 71, 71, 90, 91, 60], [60, 60, 60, 71, 60, 60, 60], cool, cool, cool)
    local.run(loop(), 0, 6)
    assert decisions(local, 6) == [
        (40, "start"),
        (42, "raise"),
        (42, "hold"),
        (40, "lower"),
        (40, "hold"),
        (35, "critical"),
        (37, "raise"),
    ]


def test_stepped_sends_the_middle_of_a_bin_but_the_very_minimum_in_an_emergency(local):
    put_rack(local, [60, 60, 60, 60, 95, 60, 60])
    local.run(loop("strategy = 'stepped'"), 0, 6)
    assert local.table(SETPOINT, 0, 6) == {"": [40, 40, 43.75, 43.75, 35, 35, 38.75]}


def test_a_critical_reading_between_ticks_and_after_a_cool_one_is_found_in_the_window(local):
    local.put("cpu", [60, 60, 60], host="a")
    local.put("cpu", [95], first=0.5, host="a")
    expr = 'label_replace(cpu{host=~"\\\\w"}, "rack", "r$1", "host", "(\\\\w)")'
    local.run(loop("window = '1m'", expr), 0, 2)
    assert decisions(local, 2, "ra") == [(40, "start"), (35, "critical"), (37, "raise")]


def test_dead_sensors_count_as_hot_after_three_intervals_and_then_the_rack_goes_cold(local):
    put_rack(local, [60], [60] * 3, [60] * 3, [60] * 9)
    local.run(loop(), 0, 5)
    assert decisions(local, 5)[2:] == [
        (44, "raise"),
        (43.5, "lower"),
        (43, "lower"),
        (35, "coverage"),
    ]
    local.run(loop(), 600, 600)
    assert decisions(local, 600, first=600) == [(35, "coverage")]


def test_the_inventory_counts_what_never_reported_and_can_retire_a_rack(local):
    put_rack(local, [60] * 2, [60] * 2, rack="r1")
    put_rack(local, [60], rack="r3")
    local.run(loop("inventory = { r1 = 4, r2 = 4 }"), 0, 1)
    assert local.table(SETPOINT, 0, 1, "rack") == {"r1": [40, 37], "r2": [35, 35], "r3": [40, 42]}
    local.run(loop("inventory = { r1 = 2, r2 = 0, r3 = 0 }"), 3, 3)
    assert local.table(SETPOINT, 3, 3, "rack") == {"r1": [39]}


def test_grouping_by_another_label_ends_the_old_loops(local):
    put_rack(local, [60] * 2, rack="r1", row="A")
    local.run(loop(), 0, 0)
    local.run(loop("by = 'row'"), 1, 1)
    assert local.table(SETPOINT, 0, 1, by="row") == {"": [40, None], "A": [None, 40]}


def test_without_any_component_there_is_no_loop(local):
    local.run(loop(), 0, 3)
    assert local.table(SETPOINT, 0, 3) == {}


@pytest.mark.parametrize("bins", [None, 3])
@pytest.mark.parametrize("window", [0, 2, 5])
def test_racks_agree_with_a_naive_twin(local, window, bins):
    chance, size = random.Random(window), 120
    thresholds = {"cpu": (70, 90), "gpu": (60, math.inf)}
    values, weights = [None, 50, 60, 65, 70, 80, 91], [150, 80, 20, 20, 10, 20, 1]
    racks = {}
    for rack, hosts in (("r1", 1), ("r2", 4), ("r3", 7)):
        racks[rack] = []
        for host in range(hosts):
            for metric in thresholds:
                readings = [50 if not host else None, *chance.choices(values, weights, k=size - 1)]
                local.put(metric, readings, rack=rack, host=f"n{host}")
                racks[rack].append((readings, *thresholds[metric]))
    config = f"""
    [[cooling]]
    name = "water"
    window = "{window}m"
    hot_fraction = 0.3
    min_coverage = 0.6
    {f'strategy = "stepped"{chr(10)}bins = {bins}' if bins else ""}
    component = [{{ expr = "cpu", hot = 70, critical = 90 }}, {{ expr = "gpu", hot = 60 }}]
    """
    for first, last in ((0, 30), (31, 31), (32, size - 1)):
        local.run(config, first, last)

    def ticks(components):
        most = 0
        for time in range(size):
            seen = []
            for readings, hot, critical in components:
                fresh, inside = (
                    [r for r in readings[max(0, time - span + 1) : time + 1] if r is not None]
                    for span in (3, window)
                )
                seen.append((bool(fresh), inside + fresh[-1:], hot, critical))
            most = max(most, sum(fresh for fresh, *_ in seen))
            yield most, seen

    reasons = set()
    for rack, components in racks.items():
        expected = list(naive.set_points(ticks(components), 0.3, 0.6, bins))
        assert decisions(local, size - 1, rack) == [(pytest.approx(t), why) for t, why in expected]
        reasons |= {why for _, why in expected}
    assert len(reasons) == 6
