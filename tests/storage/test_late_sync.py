"""On a backend that syncs late, a power cut can undo any of the newest writes and leave others."""

import contextlib
import time
from unittest.mock import patch

import numpy as np
import pytest

from rackloop.core.clock import DAY
from rackloop.core.config import Duration
from rackloop.core.errors import Unavailable
from rackloop.core.series import INT
from rackloop.storage import walking
from rackloop.storage.backends.opening import open_backend, open_existing
from rackloop.storage.config import StoreConfig
from rackloop.storage.copying import Copier
from rackloop.storage.envelope import unwrap, wrap
from rackloop.storage.journal import Record
from rackloop.storage.manifest import MANIFEST, UNFINISHED, Manifest, read_manifest
from rackloop.storage.store import Store
from tests.agent_process import wait_until
from tests.storage.naive import NOW, NaiveStore, batch_of, contents


@pytest.fixture
def connect(tmp_path):
    return lambda: open_backend(StoreConfig(data=tmp_path / "data"))


class Late:
    """Notes each write after which a power cut could leave a manifest without its samples."""

    shared = False

    def __init__(self, backend, lag_s=0.1):
        self.backend, self.lag_s = backend, lag_s
        self.hazards, self.freed = [], set()
        self._written_s = {}
        self._manifests = [(0, read_manifest(backend))]

    def __getattr__(self, name):
        return getattr(self.backend, name)

    def sync_lag_s(self):
        return self.lag_s

    def possible_manifests(self):
        times_s, manifests = zip(*self._manifests, strict=True)
        return manifests[np.searchsorted(times_s, time.monotonic() - self.lag_s) - 1 :]

    def put_blobs(self, part, number, blobs):
        self.backend.put_blobs(part, number, blobs)
        self._written_s[part] = time.monotonic()

    def swap_register(self, name, version, value):
        began_s, swapped = time.monotonic(), self.backend.swap_register(name, version, value)
        if swapped and name == MANIFEST and value != UNFINISHED:
            manifest = unwrap(value, Manifest, name)
            self._manifests.append((time.monotonic(), manifest))
            if any(self._written_s.get(p.id, 0) > began_s - self.lag_s for p in manifest.parts):
                self.hazards.append("a part was published before it was on disk")
        return swapped

    def _free(self, call, arguments, is_needed):
        self.freed.add(call)
        if any(map(is_needed, self.possible_manifests())):
            self.hazards.append((call, *arguments))
        getattr(self.backend, call)(*arguments)

    def drop_part(self, part):
        self._free("drop_part", [part], lambda it: part in [each.id for each in it.parts])

    def drop_journal(self, journal):
        self._free("drop_journal", [journal], lambda it: journal in it.journals)

    def trim_journal(self, journal, below):
        def is_needed(manifest):
            return journal in manifest.journals and manifest.journals[journal].sealed < below

        self._free("trim_journal", [journal, below], is_needed)


def shared(backend):
    backend.shared = True
    return backend


def test_no_power_cut_can_take_what_was_sealed_or_replaced(site):
    naive, kept = NaiveStore(), {"retention": Duration(2 * DAY)}
    site.open(**kept).write(first := batch_of("m", [NOW - 1], [7]))
    naive.write(first)
    site.crash()
    store = site.open(Late, **kept)
    late, backend = store._backend, site.backend
    for step in range(2):
        store.write(batch := batch_of("m", NOW + 1000 * step + np.arange(1000), range(1000)))
        naive.write(batch)
        store.seal()
    site.now_ns += DAY
    store.tidy()
    assert contents(store) == naive.contents()
    assert site.count("rackloop_store_compactions_total") == 1
    site.now_ns += 3 * DAY

    def is_all_freed():
        store.tidy()
        manifest = read_manifest(backend)
        needed = sorted(part.id for part in manifest.parts), sorted(manifest.journals)
        return (sorted(backend.list_parts()), sorted(backend.list_journals())) == needed

    wait_until(is_all_freed)
    [journal] = backend.list_journals()
    assert [len([*backend.read_journal(journal, first)]) for first in (0, 1)] == [0, 1]
    assert late.freed == {"drop_part", "drop_journal", "trim_journal"}
    assert all(part.width_ns for part in read_manifest(backend).parts)
    assert late.hazards == []


@pytest.mark.parametrize("cause", ["a full head", "a deletion"])
def test_stopping_waits_for_no_disk_and_loses_nothing(site, cause):
    head = {"head_samples": 1000} if cause == "a full head" else {}
    store = site.open(lambda backend: Late(backend, lag_s=3600), **head)
    store.write(batch_of("m", NOW + np.arange(1000), range(1000)))
    if cause == "a deletion":
        store.start_deletion(np.array([0], np.int32), NOW - 2, NOW - 1)
    wait_until(site.backend.list_parts, "a seal that waits")
    assert len(contents(site.open())[b"m"]) == 1000


def test_samples_whose_series_a_power_cut_took_go_to_no_other(site):
    site.open().write(batch_of("kept", [NOW], [1]))
    site.backend.append_catalogue = lambda *_: True
    site.store.write(batch_of("lost", [NOW], [2]))
    site.crash()
    site.open(shared).write(batch_of("later", [NOW + 1], [3]))
    wait_until(lambda: read_manifest(site.backend).seals)
    site.crash()
    found = contents(site.open(shared))
    assert found == {b"kept": [(NOW, 1, INT)], b"later": [(NOW + 1, 3, INT)]}
    assert site.count("rackloop_store_damaged_total") == 1


def test_an_agent_that_outlives_a_power_cut_writes_nothing_after_a_gap(site):
    store = site.open(lambda backend: shared(Late(backend)))
    store.write(batch_of("m", [NOW], [1]))
    [journal] = site.backend.list_journals()
    site.backend.drop_journal(journal)
    outage = patch.object(site.backend, "register_version", side_effect=Unavailable("no power"))
    with outage, pytest.raises(Unavailable):
        store.catch_up()
    wait_until(lambda: not store._upkeep.sealer.failure)
    store.write(batch_of("m", [NOW + 1], [2]))
    assert contents(site.open(shared)) == {b"m": [(NOW + 1, 2, INT)]}


def test_records_that_outlast_the_listing_of_their_journal_hide_no_later_ones(site):
    store = site.open(shared)
    store.seal()
    stale = [wrap(Record())]
    site.backend.append_journal(read_manifest(site.backend).version + 1, 0, stale)
    store.write(batch_of("m", [NOW], [1]))
    assert contents(store) == contents(site.open(shared)) == {b"m": [(NOW, 1, INT)]}


def test_a_copy_is_on_disk_before_it_is_published_and_before_it_ends(tmp_path, backend):
    source, late = StoreConfig(data=tmp_path / "source"), Late(backend)
    with Store.open(source, clock=lambda: NOW) as store:
        store.write(batch_of("m", [NOW], [1]))
    with contextlib.closing(open_existing(source)) as origin:
        Copier(origin, late, "copy", walking.first_manifest(origin, "source")).run(lambda _: None)
    assert [len(manifest.parts) for manifest in late.possible_manifests()] == [1]
    assert late.hazards == []
