"""The formats that a small, healthy site never writes: how to make them, and what they hold."""

import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rackloop.analytics.notifying.outage import Outage
from rackloop.analytics.notifying.saving import SavedState
from rackloop.analytics.notifying.sender import _decoded
from rackloop.analytics.notifying.state import Identity
from rackloop.core import control
from rackloop.core.applications import Holder
from rackloop.core.batch import Batch
from rackloop.core.clock import EARLIEST, LATEST, SECOND
from rackloop.core.samples import Event, Samples
from rackloop.core.series import series_key
from rackloop.server import slurm_service, subscription_notes
from rackloop.server.job_credentials import Claim, JobCredentials
from rackloop.storage.backends.opening import open_backend
from rackloop.storage.config import StoreConfig
from rackloop.storage.erasure import deletion_of
from rackloop.storage.manifest import change_manifest
from tests.alerts.desk import MAIL, notifying
from tests.storage.test_copying import copy

DOOMED = 'probe{shape="constant"}'  # in the backup, its deletion is under way


def _outage(folder):
    return Outage(notifying(MAIL), Identity("agent1", "127.0.0.1:8086", "/data"), folder / "outage")


def write(store, folder, now_ns):
    documents = store.documents
    in_pieces = SavedState(documents, piece_bytes=100)
    in_pieces.save(in_pieces.load())
    slurm_service._turn(store, "alpha", str(now_ns // SECOND))
    assert documents.swap("dcdb jobs", 0, b"%d" % now_ns)
    note = msgspec.json.encode(subscription_notes.SessionNote("rackloop0", ["a/#"], now_ns))
    session = [series_key(subscription_notes.SESSION)]
    store.write(Batch(session, Samples.empty(), [Event(0, now_ns, note.decode())]))
    credential = JobCredentials(documents).issue(Claim(Holder("1", "n1", "alpha"), now_ns))
    (folder / "credential").write_text(credential)
    outage = _outage(folder)
    outage.fire("the disk is gone", now_ns, now_ns)
    outage.tell([], now_ns)


def write_backup(folder, doomed):
    def ask(now):
        return replace(now, deletions={now.version: deletion_of(doomed, EARLIEST, LATEST)})

    with tempfile.TemporaryDirectory() as temporary:
        source = StoreConfig(data=shutil.copytree(folder / "store", Path(temporary, "store")))
        with closing(open_backend(source)) as backend:
            change_manifest(backend, ask)
        assert not copy(source, StoreConfig(data=folder / "backup")).faults
    (folder / "backup/lock").unlink()


def contents_of(store, folder, now_ns):
    documents, credential = store.documents, (folder / "credential").read_text()
    return {
        "claims": msgspec.json.decode(control.inflated(documents.read(control.CLAIMS).value)),
        "credential": JobCredentials(documents).verify(f"Bearer {credential}"),
        "dcdb jobs": int(documents.read("dcdb jobs").value),
        "outage": _outage(folder)._state,
        "receipts": _decoded(documents.read("notifier receipts smtp").value),
        "session": subscription_notes.recall(store, now_ns)[0],
        "slurm feed": slurm_service._turn(store, "alpha", None).position_s,
    }
