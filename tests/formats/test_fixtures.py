"""Every version must open what any earlier one has stored. `make.py` wrote the archives."""

import io
import json
import shutil
import tarfile
import zipfile
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from rackloop.analytics.models.shelves import Shelves
from rackloop.core import models
from rackloop.core.clock import DAY
from rackloop.core.control import CLAIMS, FENCE, HOLDINGS, Request
from rackloop.core.keys import Keys
from rackloop.core.labels import Matcher
from rackloop.core.series import NAME
from rackloop.storage.backends.sqlite import ReadOnlySqliteBackend
from rackloop.storage.config import StoreConfig
from rackloop.storage.verifying import verify_store
from tests.actuators.conftest import Bench
from tests.actuators.trees import package_watts, policy_megahertz
from tests.formats import contents, rarities
from tests.models.sites import TABLES
from tests.soak.room import HOSTS, Room
from tests.soak.site import Site
from tests.storage.test_copying import copy

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
with_rarities = pytest.mark.parametrize(
    "folder", ARCHIVES[2:], indirect=True, ids=lambda path: path.name
)


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def folder(request, tmp_path):
    with tarfile.open(request.param) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (path := tmp_path / member.name).parent.mkdir(exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    return tmp_path


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.fixture
def store(folder, expected):
    with contents.opened(folder, expected["now_ns"]) as store:
        yield store


def narrowed(found, expected):
    """Without the fields that later versions have added."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return {key: narrowed(found[key], expected[key]) for key in found if key in expected}
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return list(map(narrowed, found, expected))
    return found


def test_there_is_a_fixture():
    assert ARCHIVES[0].name == "1.tar.xz"


def test_the_store_is_whole(folder):
    with closing(ReadOnlySqliteBackend(folder / "store")) as backend:
        assert verify_store(backend, "the fixture", lambda *_: None).faults == []


def test_samples_events_and_rollups_are_exact_also_once_they_are_rewritten(folder, expected):
    for later_ns in (0, 2 * DAY):
        with contents.opened(folder, expected["now_ns"] + later_ns) as store:
            if later_ns:
                store.tidy()
            else:
                figures = store.gauges()
                assert figures["rackloop_store_head_samples"] > 0 < figures["rackloop_store_parts"]
            assert contents.series_of(store) == expected["series"]
            assert contents.rollups_of(store) == expected["rollups"]


def test_the_series_of_jobs_are_found_by_their_job_and_by_their_key(store):
    catalogue, size = store.catalogue, store.catalogue.size
    series = catalogue.select([Matcher("job_id", "!=", ""), Matcher(NAME, "!=", contents.FILLER)])
    jobs = np.array(catalogue.labels(series).texts("job_id"))
    assert len(jobs)
    for job in set(jobs.tolist()):
        found = catalogue.select(
            [Matcher("job_id", "=", job), Matcher(NAME, "!=", contents.FILLER)]
        )
        assert found.tolist() == series[jobs == job].tolist()
    assert catalogue.register(Keys.of(catalogue.keys(series))).tolist() == series.tolist()
    assert catalogue.size == size


def test_jobs_and_documents_are_exact(store, expected):
    assert narrowed(contents.documents_of(store), expected["documents"]) == expected["documents"]


@with_rarities
def test_what_only_large_or_troubled_sites_store_is_exact(folder, store, expected):
    found = contents.plain(rarities.contents_of(store, folder, expected["now_ns"]))
    assert narrowed(found, expected["rarities"]) == expected["rarities"]
    assert zlib.decompress(store.documents.read(f"{HOLDINGS}power").value[FENCE.size :])
    assert zlib.decompress(store.documents.read(CLAIMS).value)


@with_rarities
def test_a_backup_is_restored_with_its_pending_deletion_and_is_refreshed(folder, expected):
    store, backup = (StoreConfig(data=folder / name) for name in ("store", "backup"))
    assert not copy(backup, StoreConfig(data=folder / "restored/store")).faults
    with contents.opened(folder / "restored", expected["now_ns"]) as restored:
        restored.tidy()
        assert contents.series_of(restored) == expected["series"] | {rarities.DOOMED: []}
    refreshed = copy(store, backup)
    assert (refreshed.new_parts, refreshed.faults) == (0, [])


def test_loops_stay_armed_and_no_notice_is_sent_again(folder, expected):
    room = Room(expected["now_ns"])
    room.jobs_started, room.is_overheating = 100, True
    room.caps.values = dict.fromkeys(HOSTS, 250.0)
    with Site(room, StoreConfig(data=folder / "store"), "1m") as site:
        site.period()
        assert [(guard.error, guard.faults) for guard in site.guards] == [(None, {})] * 2
        assert room.units.values["r2"] == 37  # the override
        assert sum(room.caps.values.values()) <= 2500 - 100  # the cut, and the reservation
        assert not site.notices
        for guard in site.guards:
            assert guard.order(Request(action="release")).outcome == "done"
        assert {*room.units.values.values(), *room.caps.values.values()} == {40, 400}


def test_the_spool_is_delivered_whole(folder, expected):
    assert contents.frames_of(folder / "spool") == expected["frames"]
    assert not any((folder / "spool").iterdir())


def test_a_node_and_a_watchdog_remember(folder, expected):
    assert narrowed(contents.files_of(folder), expected["files"]) == expected["files"]
    bench = Bench(folder / "node")
    shutil.copytree(folder / "state", bench.root / "state")
    with closing(bench.start().node):
        assert package_watts(bench.root) == [100, 100]
        assert bench.send("set", 400, stamp=(4, 1)).fault
        for control, original in (("power", 500), ("frequency", 3e9)):
            assert not bench.send("release", original, control, stamp=(6, 1)).fault
        assert package_watts(bench.root) == [200, 200]
        assert policy_megahertz(bench.root) == [3000] * 4


@pytest.mark.parametrize("kind", TABLES)
def test_a_model_answers_as_it_did(folder, store, expected, kind):
    packed = Shelves(store.documents).fetch(kind, 1)
    obstacle = packed.version.obstacle(contents.tables_of(folder)[kind].definition())
    if kind == "classifier" and packed.version.software != models.software(holds_scikit_learn=True):
        assert "scikit-learn" in obstacle
        return
    assert obstacle == ""
    outputs = contents.outputs_of(packed)
    for name, values in expected["outputs"][kind].items():
        assert np.isfinite(values).all()
        np.testing.assert_allclose(outputs[name], values, 1e-5, 1e-6)  # CPUs round differently


@pytest.mark.parametrize("kind", TABLES)
def test_another_scikit_learn_refuses_only_what_holds_its_objects(store, monkeypatch, kind):
    version, estimator = Shelves(store.documents).fetch(kind, 1)
    holds_objects = b'"sklearn.' in zipfile.ZipFile(io.BytesIO(estimator)).read("schema.json")
    monkeypatch.setattr(models, "software", models.software.__wrapped__)
    monkeypatch.setattr(models, "release_of", lambda _: "99")
    assert bool(version.obstacle("")) == holds_objects == (kind == "classifier")
