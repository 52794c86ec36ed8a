import math
import random

import pytest


def check(condition, expr="temp"):
    return f"[[check]]\nname = 'Hot'\nexpr = '{expr}'\n{condition}\n"


def naive_states(readings, above, clear, wait):
    state, since, letters = "-", None, ""
    for time, value in enumerate(readings):
        if value is not None and not math.isnan(value):
            if state == "F":
                if value <= above if clear is None else value < clear:
                    state = "-"
            elif value > above:
                since = time if state == "-" else since
                state = "F" if time - since >= wait else "p"
            else:
                state = "-"
        letters += state
    return letters


def naive_silence(readings, missing, wait):
    last, letters = None, ""
    for time, value in enumerate(readings):
        last = time if value is not None else last
        overdue = -1 if last is None else time - last - missing
        letters += "-" if overdue < 0 else "p" if overdue < wait else "F"
    return letters


def in_random_pieces(local, config, size, chance):
    """Each piece knows of those before it only through the store, as after a restart."""
    cuts = [0, *sorted(chance.sample(range(1, size), 4)), size]
    for first, end in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
        local.run(config, first, end - 1)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("clear", "wait"), [(None, 0), (75, 0), (None, 2), (75, 3)])
def test_thresholds_agree_with_a_naive_twin(local, sign, clear, wait):
    chance = random.Random(wait)
    choices = [None, None, math.nan, 70, 75, 78, 80, 81, 85, 90]
    hosts = {f"n{number}": chance.choices(choices, k=60) for number in range(8)}
    for host, readings in hosts.items():
        local.put("temp", [value and sign * value for value in readings], host=host)
    condition = f"{'above' if sign > 0 else 'below'} = {sign * 80}\nfor = '{wait}m'\n"
    condition += "lookback = '1m'\n" + (f"clear = {sign * clear}" if clear else "")
    in_random_pieces(local, check(condition), 60, chance)
    expected = {host: naive_states(readings, 80, clear, wait) for host, readings in hosts.items()}
    assert local.states(0, 59) == expected


@pytest.mark.parametrize(("missing", "wait"), [(1, 0), (3, 0), (2, 2)])
def test_silence_agrees_with_a_naive_twin(local, missing, wait):
    chance = random.Random(missing)
    hosts = {f"n{number}": chance.choices([None, None, 0], k=60) for number in range(8)}
    for host, readings in {**hosts, "steady": [1] * 60}.items():
        local.put("temp", readings, host=host)
    in_random_pieces(local, check(f"missing = '{missing}m'\nfor = '{wait}m'"), 60, chance)
    expected = {host: naive_silence(readings, missing, wait) for host, readings in hosts.items()}
    assert local.states(0, 59) == expected


def test_a_silent_sensor_keeps_its_alert_through_days_of_downtime(local):
    later = 5 * 24 * 60
    local.put("temp", [90], host="hot")
    local.put("temp", [70], first=later + 2, host="hot")
    for condition in ("above = 80", "missing = '2m'"):
        config = check(condition).replace("Hot", condition.split()[0])
        local.run(config, 0, 20)
        local.run(config, later, later + 2)
    assert local.states(later, later + 2, by="alertname") == {"above": "FF-", "missing": "FF-"}


def test_a_missing_check_that_never_saw_a_series_says_so(local):
    local.put("temp", [1, 1], first=4, host="a")
    local.run(check("missing = '2m'"), 0, 5)
    assert local.states(0, 5, by="missing") == {"everything": "ppFF--"}


def test_ignoring_a_retired_host_ends_its_alert_alone(local):
    for host in "ab":
        local.put("temp", [1], host=host)
    local.run(check("missing = '1m'"), 0, 2)
    local.run(check("missing = '1m'\nignore = [{ host = 'a' }]"), 3, 4)
    assert local.states(0, 4) == {"a": "-FF--", "b": "-FFFF"}


def test_an_alert_outlives_a_change_of_its_labels(local):
    local.put("temp", [90, 90, 78, 70], host="a")
    condition = "above = 80\nclear = 75\nfor = '1m'\n"
    local.run(check(condition + "labels = { team = 'cooling' }"), 0, 1)
    local.run(check(condition), 2, 3)
    assert local.states(0, 3, by="team") == {"cooling": "pF--", "": "--F-"}


def test_a_new_threshold_leaves_no_old_alert_even_of_a_silent_sensor(local):
    local.put("temp", [85], host="silent")
    local.put("temp", [85, 85, 85, 85, 95, 85, 85, 85, 85, 85], host="a")
    local.run(check("above = 80\nlookback = '1m'"), 0, 9)
    local.run(check("above = 90\nlookback = '1m'"), 2, 9)
    assert local.states(0, 9) == {"silent": "FF--------", "a": "FF--F-----"}


def test_repeating_a_backfill_changes_nothing(local):
    local.put("temp", [85, 85, 70, 85, None, 85, 70], host="a")
    config = check("above = 80\nfor = '1m'")
    local.run(config, 0, 6)
    first = local.everything(0, 7)
    local.run(config, 0, 6)
    local.run(config, 4, 5)
    assert local.everything(0, 7) == first
    assert local.states(0, 6) == {"a": "pF-pFF-"}
