"""What a fixture holds, as this version reads it, in plain values."""

import tomllib
from contextlib import closing

import msgspec
import numpy as np

from rackloop.analytics.models.config import model_tables
from rackloop.analytics.models.shelves import Shelves
from rackloop.analytics.models.trained import Trained
from rackloop.analytics.notifying import silences
from rackloop.analytics.notifying.saving import SavedState
from rackloop.collectors.actuators.record import RecordFile
from rackloop.collectors.packing import values_of
from rackloop.collectors.spool import Spool
from rackloop.controllers.cooling.lessons import Lessons
from rackloop.controllers.heartbeats import Heartbeat
from rackloop.controllers.power.ledger import Ledger
from rackloop.controllers.scheduling.report import Report
from rackloop.core import applications, control, power
from rackloop.core.clock import DAY, EARLIEST, LATEST
from rackloop.core.config import Config
from rackloop.core.hints import Posted
from rackloop.core.labels import Matcher
from rackloop.core.operator_state import Health, Pause
from rackloop.core.series import NAME, format_series, key_labels
from rackloop.storage.config import StoreConfig
from rackloop.storage.jobs.table import JobTable
from rackloop.storage.store import Store
from rackloop.storage.summaries import WIDTHS_NS, Field
from tests.soak.room import HOSTS

START_NS = 20_000 * DAY
FILLER = "filler"  # the metric that fills a volume of job series, and has no samples


def opened(folder, now_ns):
    return Store.open(StoreConfig(data=folder / "store"), clock=lambda: now_ns)


def plain(value):
    return msgspec.json.decode(msgspec.json.encode(value))


def series_of(store):
    """By series: samples as time, kind and bits, and then events."""
    ids = store.catalogue.select([Matcher(NAME, "!=", FILLER)])
    names = [format_series(key_labels(key)) for key in store.catalogue.keys(ids)]
    runs = store.read(ids, EARLIEST, LATEST)
    rows = np.split(np.stack([runs.times, runs.kinds, runs.bits], axis=1), runs.offsets[1:-1])
    found = {name: own.tolist() for name, own in zip(names, rows, strict=True)}
    for series, time_ns, text in store.events(ids, EARLIEST, LATEST):
        found[names[series]].append([time_ns, text])
    return found


def rollups_of(store):
    """Of the first day, whose samples have expired: by width and field, each bucket's bits."""
    ids, found = store.catalogue.select([]), {}
    for width_ns in WIDTHS_NS:
        for field in Field:
            pieces = store.summaries(ids, START_NS, START_NS + DAY, width_ns, [field], 10**6)
            buckets = [
                [int(series), time_ns, bits]
                for rows, (offsets, times, values, _) in pieces
                for series, time_ns, bits in zip(
                    rows.repeat(np.diff(offsets)), times.tolist(), values.tolist(), strict=True
                )
            ]
            found[f"{width_ns} {field.value}"] = sorted(buckets)
    return found


def _json(kind):
    return lambda value: msgspec.json.decode(value, type=kind)


def _ledger(value):
    ledger = Ledger(HOSTS, value[control.FENCE.size :])
    return [each.tolist() for each in (ledger.granted, ledger.held, ledger.uncapped)]


def _lessons(value):
    lessons = Lessons.decode(value[control.FENCE.size :])
    return [each.tolist() if isinstance(each, np.ndarray) else each for each in lessons]


_DECODERS = {
    "alert silences": silences.decode_silences,
    "applications": lambda value: list(applications.decode_applications(value).values()),
    "control holdings cooling": control.Holdings.decode,
    "control holdings power": control.Holdings.decode,
    "control lessons water": _lessons,
    "control memory admission": lambda value: Report.decode(value[control.FENCE.size :]),
    "control memory power": _ledger,
    "control state cooling": control.LoopState.decode,
    "control state power": control.LoopState.decode,
    "hints/site": _json(Posted),
    "operator health": _json(dict[str, Health]),
    "operator pauses": _json(dict[str, Pause]),
    "power events": power.decode_events,
    "power requests": power.Requests.decode,
}


def documents_of(store):
    documents = store.documents
    values = {name: documents.read(name).value for name in _DECODERS}
    found = {name: _DECODERS[name](value) for name, value in values.items() if value}
    found["notifier state"] = SavedState(documents).load()
    found["jobs"] = JobTable(documents, lambda: START_NS).find()
    found["versions"] = {kind: Shelves(documents).read(kind) for kind in Shelves(documents).names()}
    return plain(found)


def frames_of(folder):
    """It empties the spool."""
    found = []
    with closing(Spool(folder, 1 << 20, 1 << 20)) as spool:
        while parcel := spool.oldest(2):
            delivery = parcel.with_schemas()
            schemas = {schema.digest(): schema for schema in delivery.schemas}
            for frame in delivery.frames:
                for vector in frame.vectors:
                    for key, value in values_of(schemas[vector.schema], vector).items():
                        name = format_series(key_labels(key))
                        found.append([frame.sequence, frame.time_ns, name, repr(value)])
            spool.trim(parcel)
        assert not spool.damaged_bytes
    return found


def files_of(folder):
    found = {path.name: RecordFile(path).saved for path in (folder / "state").glob("*.json")}
    found["watchdog"] = _json(dict[str, Heartbeat])((folder / "watchdog.json").read_bytes())
    return plain(found)


def tables_of(folder):
    config = Config(tomllib.loads((folder / "models.toml").read_text()))
    return {table.name: table for table in model_tables(config)}


def outputs_of(packed):
    trained = Trained.decode(packed.estimator)
    rows = trained.estimator.rows_needed_ + 11
    shares = np.arange(rows * len(trained.lowest)).reshape(1, rows, -1) * 7 % 11 / 10
    readings = trained.lowest + shares * (trained.highest - trained.lowest)
    return {name: each.tolist() for name, each in trained.outputs(readings, 12).items()}
