"""Write a fixture in the present formats: python -m tests.formats.make tests/formats/N.tar.xz

A fixture is never made again. A change of any format adds another, and the old ones stay.
"""

import argparse
import itertools
import json
import shutil
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

import msgspec
import numpy as np

from rackloop.analytics.models.shelves import Shelves
from rackloop.analytics.notifying import silences
from rackloop.collectors.packing import Packer
from rackloop.collectors.source import Reading, Sensor
from rackloop.collectors.spool import Spool
from rackloop.controllers.cooling.lessons import JOB_FIGURES, LAGS, Lessons
from rackloop.controllers.heartbeats import Heartbeat, Unit
from rackloop.controllers.scheduling.energy import Meter
from rackloop.controllers.scheduling.observation import Memory
from rackloop.controllers.scheduling.report import Report, Row
from rackloop.core import applications, control, power
from rackloop.core.batch import Batch
from rackloop.core.clock import DAY, EARLIEST, HOUR, LATEST, MINUTE, SECOND
from rackloop.core.config import Duration
from rackloop.core.hints import Hint, Posted
from rackloop.core.jobs import PENDING, Job, JobUpdate
from rackloop.core.keys import Keys
from rackloop.core.labels import Matcher
from rackloop.core.models import Packed
from rackloop.core.operator_state import Health, Pause
from rackloop.core.samples import Event, Samples
from rackloop.core.series import FLOAT, INT, NAME, UINT, series_key
from rackloop.storage.config import StoreConfig
from rackloop.storage.job_volumes import VOLUME
from rackloop.storage.promql.parse import selector_matchers
from tests.actuators.conftest import Bench
from tests.analytics.local_agent import local_agent
from tests.formats import contents, rarities
from tests.formats.contents import FILLER, START_NS
from tests.models.sites import TABLES, fill, text_of, trained_on
from tests.soak.room import Room
from tests.soak.site import Site

TEXT = 'Größe "日本"'


def write_probes(store, start_ns, size):
    """A series for each way in which a block holds a run. Returns what `series_of` must give."""
    random, written = np.random.default_rng(start_ns // SECOND), {}
    even = start_ns + 10 * SECOND * np.arange(1, size + 1)
    ragged = even + random.integers(0, SECOND, size)
    shapes = {
        "constant": (even, np.full(size, 7)),
        "counter": (even, random.integers(0, 4096, size).cumsum() % 200_000),
        "parabola": (even, np.arange(size) ** 2 * 1000 + random.integers(0, 2, size)),
        "decimal": (ragged, random.normal(50, 1, size).round(2)),
        "stepped": (ragged, random.integers(0, 9, size) * 4096),
        "float": (even, random.normal(size=size)),
        "special": (even, np.resize([np.nan, np.inf, -np.inf, -0.0, 5e-324], size)),
        "signed": (even, np.resize(np.array([-(2**63), 2**63 - 1]), size)),
        "unsigned": (even, np.resize(np.array([0, 2**64 - 1], np.uint64), size)),
    }
    for shape, (times, values) in shapes.items():
        samples = Samples.of(np.zeros(size, int), times, values)
        if shape == "stepped":
            samples.kinds[::3] = UINT
        assert not store.write(Batch([series_key("probe", {"shape": shape})], samples)).refused
        written[f'probe{{shape="{shape}"}}'] = np.stack([times, samples.kinds, samples.bits], 1)
    event = Event(0, int(even[0]), f"{TEXT} {start_ns}")
    store.write(Batch([series_key("note", {"text": TEXT})], Samples.empty(), [event]))
    return written


def write_store(folder):
    """A day that has expired, one that is rolled up, and one with parts and a journal."""
    room, config = Room(START_NS, 3), StoreConfig(data=folder, retention=Duration(2 * DAY))
    # Holdings and claims are then compressed, as those of 60,000 nodes are.
    with mock.patch.object(control, "DOCUMENT_BYTES", 0), Site(room, config, "1m") as site:
        store = site.store
        write_probes(store, START_NS + HOUR // 2, 240)
        site.arm()
        for _ in range(3):
            site.period()
        fillers = [series_key(FILLER, {"job_id": "0", "n": str(n)}) for n in range(VOLUME)]
        store.catalogue.register(Keys.of(fillers))
        room.now_ns = START_NS + 3 * DAY + 2 * HOUR
        written = [write_probes(store, START_NS + 2 * DAY, 120)]
        store.write(
            Batch([series_key("deleted")], Samples.of(*np.array([[0], [room.now_ns], [1]])))
        )
        deleted = store.catalogue.select([Matcher(NAME, "=", "deleted")])
        store.start_deletion(deleted, EARLIEST, LATEST)
        store.tidy()
        room.now_ns += HOUR
        store.tidy()
        written.append(write_probes(store, START_NS + 3 * DAY, 120))
        room.is_overheating = True
        for minute in range(6):
            site.period()
            if minute == 3:
                store.seal()
        written.append(write_probes(store, START_NS + 3 * DAY + HOUR, 20))
        of_a_job = [series_key("probe", {"job_id": "810_3"})]
        store.write(Batch(of_a_job, Samples.of(*np.array([[0], [room.now_ns], [1]]))))
        site.summariser.work()
        override = control.Request(action="override", targets="r2", value=37, lasts_ns=DAY)
        site.guards[0].order(override, by="operator")
        write_documents(store.documents, room.now_ns)
        waiting = Job(id="9_[1-4]", state=PENDING, submit_ns=room.now_ns, name=TEXT, cpus=8)
        site.agent.table.update(JobUpdate([waiting]))
        write_models(store.documents, folder.parent)
        rarities.write(store, folder.parent, room.now_ns)
        doomed = store.catalogue.select(selector_matchers(rarities.DOOMED))
        store._upkeep.seal = lambda: None  # as in a crash
        assert site.notices.total() == 1
    (folder / "lock").unlink()
    rarities.write_backup(folder.parent, doomed)
    probes = {name: np.vstack([each[name] for each in written]).tolist() for name in written[0]}
    return probes, room.now_ns


def write_documents(documents, now_ns):
    """Those that the site's own work does not make."""
    until_ns, json_of = now_ns + DAY, msgspec.json.encode
    terms = (("alertname", "=~", "Disk.*"),)
    silence = silences.Silence(
        id="s", matchers=terms, hosts="n[1-2]", end_ns=until_ns, comment=TEXT
    )
    report = applications.Report("rank0", frozenset(["io_intensive"]), {"io_intensive": 0.5})
    heard = {"rank0": applications.Heard("n1", now_ns, until_ns, report)}
    admission = Report(
        time_ns=now_ns,
        memory=Memory(tight=True, first_since_ns={"9": now_ns}, trials={"9": (now_ns, 4)}),
        meter=Meter(**dict(zip(Meter.__struct_fields__, itertools.count(1)))),
        begins_ns={"9": until_ns},
        requeued=[("8", 300.0, True)],
        rows=[Row("9", "power", 4, 4, 2, 700, 100.0, now_ns, 3)],
    )
    cut = power.Cut(watts=2500, until_ns=until_ns)
    hint = Hint(kind="drain", subject="n1", advice="drain", reason=TEXT, evidence={"celsius": 90})
    reservation = power.Reservation(job="9", watts=100, until_ns=until_ns)
    water, parts, peaks, heat = (
        np.arange(rows)[:, None] + rows / 4 for rows in (LAGS, LAGS, 1, JOB_FIGURES)
    )
    lessons = Lessons(
        ["r1"], water, 2 * parts, [TEXT], peaks, np.array([-7]), heat, now_ns / SECOND
    )
    values = {
        "alert silences": silences.with_silence(b"", silence, now_ns),
        "applications": msgspec.msgpack.encode(
            [applications.Application("", "1", now_ns, "regions", heard, {"n2"})]
        ),
        "control lessons water": control.FENCE.pack(1, 1) + lessons.encode(),
        "control memory admission": control.FENCE.pack(1, 1) + admission.encode(),
        "hints/site": json_of(Posted(until_ns, [hint])),
        "operator health": json_of({"Hot": Health(SECOND, True, "failed", now_ns, "agent:8086")}),
        "operator pauses": json_of({"Other": Pause(True, now_ns)}),
        "power events": json_of({"1": power.TaggedStart(now_ns, "CPU", "n[1-2]")}),
        "power requests": json_of(power.Requests((cut,), (reservation,))),
    }
    for name, value in values.items():
        assert documents.swap(name, 0, value)


def write_models(documents, folder):
    (folder / "models.toml").write_text("".join(map(text_of, TABLES)))
    with tempfile.TemporaryDirectory() as history, local_agent(Path(history)) as agent:
        fill(agent, 0, 150, hosts=2)
        for name, table in contents.tables_of(folder).items():
            version, trained = trained_on(agent, table, 0, 149)
            Shelves(documents).add(name, Packed(version, trained.encode()))
            Shelves(documents).activate(name, 1)


def write_spool(folder):
    """Two runs, and sensors that change within one."""
    sensors = [Sensor("a", FLOAT), Sensor("b", INT, {"text": TEXT}), Sensor("c", UINT)]
    for run in range(2):
        packer = Packer({"host": "n1"})
        with closing(Spool(folder, 1 << 20, 1 << 20)) as spool:
            for tick, count in enumerate((3, 3, 2)):
                values = [0.1 + run, -(2**63), 2**64 - 1][:count]
                time_ns = START_NS + run * MINUTE + tick * SECOND
                spool.append(time_ns, [packer.pack(Reading(sensors[:count], values))])


def write_node_files(folder):
    """A node that died under a cap and a frequency limit, and a watchdog with an armed unit."""
    with tempfile.TemporaryDirectory() as root:
        bench = Bench(Path(root)).start()
        assert not bench.send("set", 300, stamp=(5, 1)).fault
        assert not bench.send("set", 2e9, "frequency", stamp=(5, 1)).fault
        shutil.copytree(Path(root, "state"), folder / "state")
        bench.node.close()
    beat = Heartbeat("cooling", (5, 9), 35.0, {"r1": Unit("unit of r1", True)})
    (folder / "watchdog.json").write_bytes(msgspec.json.encode({"cooling": beat}))


def read_back(folder, now_ns):
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(folder, copy, dirs_exist_ok=True)
        with contents.opened(Path(copy), now_ns) as store:
            shelves = Shelves(store.documents)
            return {
                "now_ns": now_ns,
                "series": contents.series_of(store),
                "rollups": contents.rollups_of(store),
                "documents": contents.documents_of(store),
                "rarities": contents.plain(rarities.contents_of(store, Path(copy), now_ns)),
                "outputs": {kind: contents.outputs_of(shelves.fetch(kind, 1)) for kind in TABLES},
                "frames": contents.frames_of(Path(copy, "spool")),
                "files": contents.files_of(Path(copy)),
            }


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    if (archive := parser.parse_args().archive).exists():
        parser.error(f"{archive} exists, and must stay as it is")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        probes, now_ns = write_store(folder / "store")
        write_spool(folder / "spool")
        write_node_files(folder)
        expected = read_back(folder, now_ns)
        assert {name: expected["series"][name] for name in probes} == probes
        (folder / "expected.json").write_text(json.dumps(expected))
        with tarfile.open(archive, "w:xz") as packed:
            packed.add(folder, ".", filter=anonymous)


if __name__ == "__main__":
    main()
