"""Rule files and silences at their limits."""

import pytest

from rackloop.analytics import ordering, rule_files
from rackloop.analytics.notifying import muting
from rackloop.analytics.notifying.silences import Silence
from rackloop.core.errors import BadInput
from rackloop.core.sized_cache import SizedCache
from rackloop.server.settings import Settings

MULTIPLYING = "- &a0 [x]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(20))


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("[" * 51, "it is nested more than 50 deep"),
        (MULTIPLYING, "with its aliases spelt out it has more than 500,000 values"),
        ("#" * ((16 << 20) + 1), "it is larger than 16 MiB"),
    ],
    ids=["depth", "aliases", "bytes"],
)
def test_a_rule_file_is_measured_before_it_is_loaded(tmp_path, text, why):
    (path := tmp_path / "rules.yml").write_text(text)
    with pytest.raises(BadInput) as refusal:
        list(rule_files.read_rules(path, "1m"))
    assert str(refusal.value) == f"{path}: {why}"


def test_only_operators_in_or_after_a_cycle_are_searched_for_one():
    reads = {"a": ["a"], "b": ["a"], "c": ["b", "d"], "d": ["c"], "e": ["d"]}
    assert ordering._after_cycles(reads) == {"c", "d", "e"}


def test_a_long_chain_of_rules_is_not_walked_from_each(tmp_path, monkeypatch):
    rules = "".join(f"  - {{record: r{n}, expr: r{n + 1} + 1}}\n" for n in range(100))
    (tmp_path / "rules.yml").write_text(f"groups:\n- name: g\n  rules:\n{rules}")
    (path := tmp_path / "rackloop.toml").write_text('rules.files = ["rules.yml"]')
    walks = []
    monkeypatch.setattr(ordering, "_reachable", lambda start, *_: walks.append(start) or set())
    Settings.load(path)
    assert not [name for name in walks if name[1:].isdigit()]


def test_the_hosts_of_silences_are_kept_up_to_a_total(monkeypatch):
    monkeypatch.setattr(muting._hosts, "_most", 250)
    for rack in range(10):
        muting.check_silence(Silence(hosts=f"r{rack}n[1-100]", end_ns=2), 1)
    assert sum(map(len, muting._hosts.values())) <= 250


def test_a_sized_cache_works_each_result_out_once_while_it_has_room():
    asked = []
    cache = SizedCache(lambda key: asked.append(key) or key * 2, lambda _, value: len(value), 4)
    assert [cache[key] for key in "abac"] == ["aa", "bb", "aa", "cc"]
    assert (asked, list(cache)) == (["a", "b", "c"], ["c"])
