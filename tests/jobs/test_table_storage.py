"""The table's documents: what is written, by several agents, through faults, and in a copy."""

import contextlib
import itertools
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec.structs import replace

from rackloop.core.errors import BadInput, Damaged, Unavailable
from rackloop.core.jobs import Job, JobUpdate
from rackloop.storage.backends.opening import open_backend, open_existing
from rackloop.storage.config import StoreConfig
from rackloop.storage.documents import Documents
from rackloop.storage.jobs import hosts, pages
from rackloop.storage.jobs.columns import Column
from rackloop.storage.jobs.page import Page
from rackloop.storage.jobs.table import JobTable
from tests.jobs.tables import NOW, Registers, brief, job, put, table_on
from tests.storage.naive import NOW as SAMPLE_NS
from tests.storage.naive import batch_of
from tests.storage.test_copying import Watched, copy, once, open_store, sql, verify, watched_copy
from tests.storage.test_faults import Failing


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(pages, "PAGE_ROWS", 8)


def test_only_changed_pages_are_written(small_pages):
    table = table_on(backend := Registers())
    listing = [job(str(n), 10, submit=0, nodes="n1") for n in range(20)] + [job("w", submit=0)]
    assert put(table, *listing, listed=30) == 21
    backend.swaps.clear()
    assert put(table, *listing, listed=60) == put(table_on(backend), *listing) == 0
    assert backend.swaps == []
    assert put(table, job("9", end=70)) == 1
    assert backend.swaps == ["document jobs/runs/1", "documents"]


def test_waiting_jobs_that_come_and_go_leave_nothing_behind():
    table = table_on(backend := Registers())
    for poll in range(1, 100):
        put(table, job(f"810_[{poll}-999]", submit=0), job(str(1000 * poll)), listed=30 * poll)
    assert [each.id for each in table.find(id="810")] == ["810_[99-999]"]
    assert len(table.find()) == 2
    assert sum(len(value) for _, value in backend.values.values()) < 3000


def test_long_texts_close_a_page_early(monkeypatch):
    monkeypatch.setattr(pages, "PAGE_BYTES", 20_000)
    rng, backend = random.Random(1), Registers()
    jobs = [job(str(n), n, state="RUNNING", name=rng.randbytes(2000).hex()) for n in range(40)]
    put(table_on(backend), *jobs)
    assert table_on(backend).find() == jobs
    assert max(len(value) for _, value in backend.values.values()) < 25_000


def test_a_page_that_cannot_grow_refuses_only_its_largest_jobs(monkeypatch, small_pages):
    rng, table = random.Random(1), table_on(Registers())
    put(table, *(job(str(n), n) for n in range(9)))
    monkeypatch.setattr("rackloop.storage.documents.DOCUMENT_BYTES", 2000)
    long = rng.randbytes(2000).hex()
    update = [job("1", 1, comment=long), job("8", end=20), job("w", comment=long), job("9", 9)]
    refused = table.update(JobUpdate([*update, job("2", end=20), job("v")])).refused
    assert [(each.id, "over the limit" in each.reason) for each in refused] == [
        ("1", True),
        ("w", True),
    ]
    assert [each.id for each in table.find(ended=True)] == ["2", "8"]
    assert [each.id for each in table.find(started=False)] == ["v"]
    assert brief(table.find(id="9")) == [("9", 9, None, "RUNNING")]


def test_only_changed_hostlists_are_read_again(monkeypatch):
    table, read, ranges_of = table_on(Registers()), [], hosts.host_ranges
    put(table, *(job(str(n), n, nodes=f"n[{n},{n + 10}]") for n in range(4)))
    monkeypatch.setattr(hosts, "host_ranges", lambda text: read.append(text) or ranges_of(text))
    put(table, job("1", 1, nodes="n12"), job("2", end=9), job("4", 4, nodes="n1"))
    assert read == ["n12", "n1"]
    found = {host: [each.id for each in table.find(host=host)] for host in ("n1", "n11", "n12")}
    assert found == {"n1": ["4"], "n11": [], "n12": ["1", "2"]}


def test_columns_of_a_later_release_are_kept():
    table = table_on(backend := Registers())
    put(table, job("1", 10))

    def with_more(value):
        page = Page.decode("", value)
        more = {"colour": Column.of(str, ["red"]), "cpus": Column.of(str, ["of another kind"])}
        return replace(page, columns=page.columns | more).encode()

    Documents(backend).change("jobs/runs/0", with_more)
    put(table, job("1", end=20), job("2", 30))
    assert table.find() == [job("1", 10, 20, state="ENDED"), job("2", 30, state="RUNNING")]
    page = Page.decode("", Documents(backend).read("jobs/runs/0").value)
    assert page.columns["colour"].values(2, slice(None)) == ["red", None]


@pytest.mark.parametrize("takes_effect", [False, True])
def test_an_update_that_breaks_off_at_any_write_can_be_repeated(takes_effect, small_pages):
    waiting = [job(str(n), submit=0, user="ada") for n in range(12)]
    runs = [job(str(n), 10 + n) for n in range(12)]
    for failing in itertools.count():
        backend, writes = Registers(), itertools.count()
        put(table_on(backend), *waiting, *runs[:3])
        table = table_on(
            Failing(backend, lambda _, n=failing, w=writes: next(w) == n, takes_effect)
        )
        with contextlib.suppress(Unavailable):
            put(table, *runs)
            break
        assert {each.id for each in table_on(backend).find()} == {each.id for each in waiting}
        put(table if failing % 2 else table_on(backend), *runs)
        expected = [job(str(n), 10 + n, None, 0, user="ada", state="RUNNING") for n in range(12)]
        assert table_on(backend).find() == expected
    assert failing > 5


@pytest.mark.parametrize("order", [1, -1])
def test_a_waiting_job_and_its_run_that_cross_between_agents(order):
    backend, (one, other) = Registers(), [job("7", submit=0), job("7", 10)][::order]
    overtaken = Watched(backend, once("swap_register", lambda: put(table_on(backend), other)))
    put(table_on(overtaken), one)
    assert table_on(backend).find() == [job("7", 10, None, 0, state="RUNNING")]


@pytest.fixture(params=["sqlite", "cassandra"])
def place(request, tmp_path):
    url = request.getfixturevalue("reused_cassandra_url") if request.param == "cassandra" else None
    return StoreConfig(data=tmp_path / "data", url=url)


def test_agents_that_write_at_once_lose_and_double_nothing(place, small_pages):
    def report(table, side):
        for number in range(20):
            fields = {("user", "account")[side]: "x"}
            shared, own = job(str(number), 10 * number + side, **fields), job(f"{number}-{side}", 5)
            while True:
                with contextlib.suppress(Unavailable):  # a Paxos round may time out
                    put(table, shared, own)
                    break

    with contextlib.ExitStack() as stack:
        backends = [
            stack.enter_context(contextlib.closing(open_backend(place)))
            for _ in range(2 if place.url else 1)
        ]
        tables = [table_on(backends[0]), table_on(backends[-1])]
        with ThreadPoolExecutor() as threads:
            list(threads.map(report, tables, (0, 1)))
        runs = table_on(backends[0]).find()
        assert runs == tables[0].find() == tables[1].find()
    assert len({run.id for run in runs}) == len(runs) == 60
    assert sum(run.user == run.account == "x" for run in runs) == 20


def jobs_in(config):
    with contextlib.closing(open_existing(config)) as backend:
        return table_on(backend).find()


@pytest.fixture
def source(tmp_path, small_pages):
    """Its place, and its table, which has three pages of runs."""
    with open_store(config := StoreConfig(data=tmp_path / "source")) as store:
        store.write(batch_of("power", [SAMPLE_NS], [1]))
        table = JobTable(store.documents, lambda: NOW)
        put(table, *(job(str(n), n, nodes="n1") for n in range(20)), job("waits"))
        store.documents.swap("silences", 0, b"quiet")
        yield config, table


def test_a_copy_has_the_documents_and_a_refresh_moves_only_changed_ones(source, place, tmp_path):
    config, table = source
    assert copy(config, place).faults == verify(place).faults == []
    assert jobs_in(place) == table.find()
    reads = []
    journal_bytes = watched_copy(config, place, reading=reads.append).size
    assert journal_bytes < 100
    unchanged = reads.count("read_register")
    put(table, job("3", end=50))
    assert watched_copy(config, place, reading=reads.append).size > journal_bytes
    assert reads.count("read_register") == 2 * unchanged + 1

    copy(place, back := StoreConfig(data=tmp_path / "back"))
    with open_store(back) as store:
        assert store.documents.read("silences").value == b"quiet"
        put(restored := JobTable(store.documents, lambda: NOW), job("9", end=60))
        copy(back, place)
        assert jobs_in(place) == restored.find() != table.find()


def test_a_backup_with_more_documents_is_not_overwritten(source, tmp_path):
    older, newer = (StoreConfig(data=tmp_path / name) for name in ("older", "newer"))
    shutil.copytree(source[0].data, older.data)  # as a file system's snapshot, which has no date
    put(source[1], *(job(str(n), n) for n in range(20, 30)))
    copy(source[0], newer)
    with pytest.raises(BadInput, match="documents that the source lacks"):
        copy(older, newer)
    assert len(jobs_in(newer)) == 31


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("UPDATE registers SET value = x'0102030405' WHERE name = ?", "checksum"),
        ("DELETE FROM registers WHERE name = ?", "missing"),
    ],
)
def test_a_damaged_page_is_named_and_does_not_spoil_a_backup(source, tmp_path, statement, words):
    (config, table), backup = source, StoreConfig(data=tmp_path / "backup")
    copy(config, backup)
    put(table, job("9", end=50), job("1", end=50))
    sql(config, "store.db", statement, "document jobs/runs/1")
    for [fault] in (verify(config).faults, copy(config, backup).faults):
        assert "'jobs/runs/1'" in fault
        assert words in fault
    with pytest.raises(Damaged, match=words):
        jobs_in(config)
    assert [each.id for each in jobs_in(backup) if each.end_ns] == ["1"]
    assert len(jobs_in(backup)) == 21


def test_verify_decodes_every_column(tmp_path):
    with open_store(config := StoreConfig(data=tmp_path / "data")) as store:
        store.write(batch_of("power", [SAMPLE_NS], [1]))
        store.documents.swap("jobs/runs/0", 0, Page(1, {"cpus": Column("int", b"no")}).encode())
        store.documents.swap("jobs/runs/1", 0, b"no page")
    assert [fault[:26] for fault in verify(config).faults] == [
        "the document 'jobs/runs/0'",
        "the document 'jobs/runs/1'",
    ]


def test_a_page_that_keeps_its_jobs_gives_those_that_it_stores():
    jobs = [Job(id="1", name="", priority=0), Job(id="2", reason="Priority", cpus=4)]
    page = Page.keeping(jobs)
    assert page.jobs() == Page.decode("", page.encode()).jobs() == jobs
    assert page.jobs(np.array([1]))[0] is jobs[1]
    assert page.changed({0: jobs[1]}).jobs() == [jobs[1]] * 2
