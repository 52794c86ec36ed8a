"""Inputs whose work once grew with the square of their size, or with what they expand to."""

import random

import pytest

from rackloop.collectors.slurm.sacct_text import BarSplitter
from rackloop.core.clock import DAY, MINUTE, SECOND
from rackloop.core.errors import BadInput
from rackloop.core.hostlists import expand
from rackloop.core.jobs import Job
from rackloop.storage.jobs import draft, hosts, merging, namesakes

T = 1_700_000_000 * SECOND
TITLES = ["JobID", "JobName", "User", "Comment", "Start", "State"]


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *each: calls.append(None) or original(*each))
    return calls


def test_a_line_that_fits_no_row_is_read_once(monkeypatch):
    looks = counted(monkeypatch, BarSplitter, "_takes")
    lines = ["1|a|u"] * 2000 + ["2|a|b|u||Unknown|FAILED"]
    *misfits, last = BarSplitter(TITLES).rows(enumerate(lines))
    assert misfits == [(number, None) for number in range(2000)]
    assert last == (2000, ["2", "a", "b", "u|", "Unknown", "FAILED"])
    assert len(looks) < 2000 * 3 * len(TITLES)


@pytest.mark.parametrize(("bars", "fits"), [(200, True), (201, False)])
def test_a_row_may_have_so_many_bars_of_its_own(bars, fits):
    [(_, cells)] = BarSplitter(["JobID", "JobName", "State"]).rows([(1, f"1|{'|' * bars}|FAILED")])
    assert cells == (["1", "|" * bars, "FAILED"] if fits else None)


def test_a_range_of_hosts_is_not_spelt_out(monkeypatch):
    spelt = counted(monkeypatch, hosts, "_key")
    assert hosts.host_ranges("wide[1-100000]")[:, 1].sum() == 100_000
    assert len(spelt) == 6


def test_scattered_hosts_of_one_shape_are_hashed_once(monkeypatch):
    spelt = counted(monkeypatch, hosts, "_key")
    numbers = ",".join(f"{number:04}" for number in range(0, 9000, 3))
    assert len(hosts.host_ranges(f"scattered[{numbers}]")) == 3000
    assert len(spelt) == 1


@pytest.mark.parametrize(
    "hostlist",
    [
        *("n[8-101],n9,m", "n12[09998-10003]x", "r[1-2]n[7-11,3]-ib0", "[999998-1000001]"),
        *("n[1-300]x07y", "n[8-12]0", "n[8-12]1234567", "n[8-12]123456"),
        *("n[5,07,9,11,011,3,98-102]", "n1[1000003,999999,1000001,2000000]"),
    ],
)
def test_ranges_give_the_keys_of_their_hosts(hostlist):
    assert hosts.host_keys(hostlist).tolist() == sorted(map(hosts._key, expand(hostlist)))


def test_a_message_quotes_only_the_start_of_a_hostlist():
    for fault in ("[", "[x]", "n[1-1000000]"):
        with pytest.raises(BadInput) as refusal:
            expand("n1," * 1000 + fault)
        assert len(str(refusal.value)) < 200


def merged(jobs):
    merging_into = draft.Draft([], [], None)
    for job in jobs:
        if not merging_into.holds(job):
            merging_into.add(job)
    return [run.job for run in merging_into.runs]


def test_a_run_is_not_compared_with_every_other_of_its_id(monkeypatch):
    compared = counted(monkeypatch, merging, "same_run")
    jobs = [Job(id="nightly", start_ns=T + n * DAY, end_ns=T + n * DAY + 1) for n in range(2000)]
    assert len(merged(jobs)) == 2000
    assert len(compared) < 2000


SHAPES = {
    "ends": lambda n, at: Job(id="a", end_ns=at),
    "one end": lambda n, at: Job(id="a", submit_ns=at - 9999 * DAY, end_ns=T),
    "starts, then ends": lambda n, at: Job(id="a", **{"end_ns" if n > 500 else "start_ns": at}),
    "within one": lambda n, at: Job(id="a", restarts=n, start_ns=at, end_ns=T + 9999 * DAY),
    "raw ids": lambda n, at: Job(id="2" if n % 2 else "1_1", raw_id="2", start_ns=at, end_ns=at),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_report_is_compared_with_a_few_runs_whatever_times_it_has(monkeypatch, shape):
    compared = counted(monkeypatch, merging, "same_run")
    assert len(merged([SHAPES[shape](n, T + n * DAY) for n in range(1000)])) >= 500
    assert len(compared) < 1000 * 50


def test_the_index_of_an_ids_runs_changes_no_merge(monkeypatch):
    monkeypatch.setattr(namesakes, "_NEAREST", 150)
    rng = random.Random(1)

    def report():
        start_ns = T + rng.randrange(3000) * MINUTE + rng.randrange(4) * SECOND
        end_ns = start_ns + rng.choice([0, 1, 30, 200]) * MINUTE
        times = rng.choice([(start_ns, end_ns), (start_ns, None), (None, end_ns)])
        id, raw_id = rng.choice([("1_1", "2"), ("1_1", None), ("2", None)])
        more = {"restarts": rng.choice([None, 0, 1]), "start_ns": times[0], "end_ns": times[1]}
        submit_ns = rng.choice([None, None, start_ns - start_ns % (500 * MINUTE)])
        return Job(id=id, raw_id=raw_id, submit_ns=submit_ns, **more)

    for _ in range(10):
        jobs = [report() for _ in range(150)]
        monkeypatch.setattr(namesakes, "_FEW_RUNS", 0)
        indexed = merged(jobs)
        monkeypatch.setattr(namesakes, "_FEW_RUNS", len(jobs))
        assert indexed == merged(jobs)
