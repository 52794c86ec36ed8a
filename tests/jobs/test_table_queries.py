"""Filters, sorting and totals, against plain Python."""

import random
from collections import defaultdict

import msgspec
import pytest

from rackloop.core.clock import HOUR
from rackloop.core.errors import BadInput
from rackloop.core.hostlists import expand
from rackloop.core.job_queries import JobQuery
from rackloop.core.job_summary import Summary
from rackloop.storage.jobs import pages, selecting
from rackloop.storage.jobs.grouping import groups
from rackloop.storage.jobs.page import Page
from tests.jobs.tables import NOW, Registers, at, job, put, table_on

HOSTLISTS = ["n[1-12]", "n[08-10]", "n9", "n09", "g[1-2]c[01-02],io", "r1-ib", "r[1-3]-ib,n1234567"]
NAMES = ["cfd", "cfd-run", "ÿes", "a\0b", "aaa", "", None]


@pytest.fixture(scope="module")
def stored():
    """A table of many small pages, and its jobs in the order of their arrival."""
    rng, jobs = random.Random(5), []
    for number in range(300):
        submit = rng.randrange(5000)
        start = rng.choice([None, *[submit + rng.randrange(500)] * 5])
        end = rng.choice([None, *[(start or submit) + rng.randrange(4000)] * 4])
        nodes = start and rng.choice(HOSTLISTS)
        summary = Summary(
            computed_ns=1,
            energy_joules=rng.choice([None, 0.0, rng.uniform(1, 1e6)]),
            energy_source=rng.choice(["node", "rapl"]),
            coverage_ratio=rng.random(),
            findings=rng.choice([None, "idle", "idle_gpus", "busy,idle"]),
        )
        fields = {
            "state": "FAILED" if end else "RUNNING" if start else "PENDING",
            "user": rng.choice(["ada", "adam", "ÿ", None]),
            "cluster": rng.choice(["", "b"]),
            "name": rng.choice(NAMES),
            "nodes": nodes,
            "node_count": nodes and len(expand(nodes)),
            "cpus": rng.choice([None, 4, 64]),
            "summary": summary if start and end and number > 40 else None,
        }
        jobs.append(job(str(number), start, end, submit, **fields))
    backend = Registers()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pages, "PAGE_ROWS", 32)
        put(table_on(backend), *jobs)
    return table_on(backend), jobs


def hours(each):
    return each.start_ns and ((each.end_ns or NOW) - each.start_ns) / HOUR


def energy(each):
    return each.summary and each.summary.energy_joules


def on(hostlist):
    return lambda each: set(expand(each.nodes or "")) & set(expand(hostlist))


FILTERS = [
    ({}, lambda each: True),
    ({"user": "ada"}, lambda each: each.user == "ada"),
    ({"user": ("ÿ", "ad", "adam")}, lambda each: each.user in ("ÿ", "adam")),
    ({"cluster": ""}, lambda each: each.cluster == ""),
    ({"state": "PENDING"}, lambda each: each.state == "PENDING"),
    ({"started": False, "ended": True}, lambda each: each.end_ns and not each.start_ns),
    ({"summarised": False}, lambda each: not each.summary),
    *(({"name": n}, lambda each, n=n: n in (each.name or "")) for n in ("fd", "ÿ", "\0", "a")),
    *(({"host": h}, on(h)) for h in ("n9", "n09", "n10", "g2c01,r3-ib", "io", "n1234567")),
    ({"finding": "idle"}, lambda e: e.summary and e.summary.findings in ("idle", "busy,idle")),
    (
        {"since_ns": at(2000), "until_ns": at(2100)},
        lambda e: (e.start_ns or e.submit_ns) <= at(2100) and (e.end_ns or NOW) >= at(2000),
    ),
]


@pytest.mark.parametrize(("filters", "passes"), FILTERS, ids=[repr(each[0]) for each in FILTERS])
def test_filters(stored, filters, passes):
    table, jobs = stored
    expected = set(filter(passes, jobs))
    found = table.find(**filters)
    assert expected
    assert (set(found), len(found)) == (expected, len(expected))


def test_filters_that_nothing_passes(stored):
    for filters in ({"host": "n13,n009,g1c1,r1"}, {"account": "x"}, {"id": "x"}, {"host": ""}):
        assert stored[0].find(**filters) == []
        assert groups(stored[0].select(JobQuery(**filters)), "user") == []


@pytest.mark.parametrize(
    ("sort", "figure"),
    [
        ("time", lambda each: each.start_ns or each.submit_ns),
        ("energy", energy),
        ("cpus", lambda each: each.cpus),
        ("elapsed", hours),
        ("node_hours", lambda each: each.start_ns and round(hours(each) * each.node_count, 6)),
        ("wait_s", lambda each: (each.start_ns or each.end_ns or NOW) - each.submit_ns),
    ],
)
@pytest.mark.parametrize("descending", [False, True])
def test_sorting_puts_the_unknown_last(stored, sort, figure, descending, monkeypatch):
    monkeypatch.setattr(selecting, "_JOBS_AT_ONCE", 70)
    table, jobs = stored
    known = sorted((figure(each) for each in jobs if figure(each) is not None), reverse=descending)
    whole = table.find(sort=sort, descending=descending)
    assert list(map(figure, whole)) == known + [None] * (len(jobs) - len(known))
    for limit in (0, 1, 17, 290, 300):
        assert table.find(sort=sort, descending=descending, limit=limit) == whole[:limit]


def test_an_unknown_figure_gets_a_suggestion(stored):
    with pytest.raises(BadInput, match="did you mean 'energy'"):
        stored[0].find(sort="enrgy")


@pytest.mark.parametrize(("filters", "passes"), [FILTERS[0], FILTERS[4], FILTERS[-1]])
def test_totals(stored, filters, passes):
    table, jobs = stored
    by_user = defaultdict(list)
    for each in filter(passes, jobs):
        by_user[each.user].append(each)

    def total(values):
        known = [value for value in values if value is not None]
        return pytest.approx(sum(known)) if known else None

    found = groups(table.select(JobQuery(**filters)), "user")
    assert len(found) == len(by_user)
    for group in found:
        own = by_user[group.key]
        runs = [each for each in own if each.start_ns]
        measured = [each for each in runs if energy(each) is not None]
        node_hours = sum(hours(each) * each.node_count for each in runs)
        covered = sum(hours(e) * e.node_count * e.summary.coverage_ratio for e in measured)
        assert msgspec.structs.asdict(group) == {
            "key": group.key,
            "runs": len(runs),
            "waiting": sum(each.state == "PENDING" for each in own),
            "node_hours": total(hours(each) * each.node_count for each in runs),
            "core_hours": total(each.cpus and hours(each) * each.cpus for each in runs),
            "gpu_hours": None,
            "energy_joules": total(map(energy, runs)),
            "energy_sources": sorted({each.summary.energy_source for each in measured}),
            "measured_ratio": pytest.approx(covered / node_hours) if runs else None,
        }


@pytest.fixture(scope="module")
def years():
    """As a site's table grows: in order of time, with some jobs cancelled and the last running."""
    rng, jobs = random.Random(6), []
    for number in range(400):
        start = None if number % 7 == 3 else 100 * number + rng.choice([0, 100, 300])
        end = None if number >= 396 and start else 100 * number + rng.choice([400, 500, 2000])
        summary = Summary(computed_ns=1) if start and end and number < 390 else None
        state = "FAILED" if end else "RUNNING"
        jobs.append(job(str(900 + number), start, end, 100 * number, state=state, summary=summary))
    table = table_on(Registers())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pages, "PAGE_ROWS", 10)
        put(table, *jobs)
    return table, jobs


def test_pages_that_are_passed_over_change_no_answer(years):
    (table, jobs), rng = years, random.Random(7)
    for _ in range(150):
        stage = {key: rng.choice([None, None, True, False]) for key in ("started", "summarised")}
        since, until = (rng.choice([None, at(100 * rng.randrange(420))]) for _ in range(2))
        sort, descending = rng.choice(["time", "end"]), rng.random() < 0.5
        query = JobQuery(
            **stage, since_ns=since, until_ns=until, sort=sort, descending=descending,
            limit=rng.choice([0, 1, 10, 25]),
        )  # fmt: skip
        passing = [
            (each.end_ns if sort == "end" else each.start_ns or each.submit_ns, each)
            for each in (jobs[::-1] if descending else jobs)
            if stage["started"] in (None, bool(each.start_ns))
            if stage["summarised"] in (None, bool(each.summary))
            if (each.end_ns or NOW) >= (since or 0)
            if (each.start_ns or each.submit_ns) <= (until or NOW)
        ]
        passing.sort(key=lambda it: (it[0] is None, (it[0] or 0) * (-1 if descending else 1)))
        selection = table.select(query)
        assert selection.total == len(passing)
        found = [each for some in selection.jobs() for each in some]
        assert found == [each for _, each in passing[: query.limit]], query
    assert all(table.find(id=each.id) == [each] for each in jobs[::13])


@pytest.mark.parametrize(
    "filters",
    [
        {"started": True, "ended": False},
        {"started": True, "ended": True, "summarised": False, "since_ns": 0},
        {"started": True, "ended": True, "sort": "end_ns", "descending": True, "limit": 5},
        {"descending": True, "limit": 5},
        {"since_ns": at(20_000), "until_ns": at(20_100)},
        {"id": "1234"},
    ],
    ids=str,
)
def test_routine_questions_decode_few_of_the_forty_pages(years, filters, monkeypatch):
    table, decoded, column = years[0], set(), Page.column
    table.load()
    monkeypatch.setattr(Page, "column", lambda it, name: decoded.add(id(it)) or column(it, name))
    assert table.find(**filters)
    assert len(decoded) <= 4
