"""Stored estimators. One that loads must answer, and read nothing outside its arrays."""

import functools
import io
import json
import zipfile

import numpy as np
import pandas as pd

from rackloop import analytics
from rackloop.analytics.models.layout import Layout, Source
from rackloop.analytics.models.trained import Trained
from rackloop.core.errors import Damaged
from tests.fuzz.harness import Target
from tests.fuzz.mutation import NUMBERS, VALUES, changed, corrupted

READINGS = np.random.default_rng(0).integers(0, 3, (60, 3)).astype(float)


@functools.cache
def stored(kind):
    estimator = {
        "classifier": lambda: analytics.Classifier("c", window=2, trees=1),
        "forecast": lambda: analytics.Forecaster("a", "2s", trees=1),
        "anomaly": lambda: analytics.AnomalyDetector(states=4),
        "signature": lambda: analytics.CSTransformer(2, 3),
    }[kind]()
    frame = pd.DataFrame(READINGS, pd.date_range("2026", periods=60, freq="s"), list("abc"))
    layout = Layout([Source([], {name: {} for name in frame})])
    return Trained(estimator.fit(frame), layout, np.zeros(3), np.full(3, 2.0), 1.0).encode()


def unpacked(packed):
    """The schema, and the arrays by their files' names."""
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    schema = json.loads(files.pop("schema.json"))
    return schema, {name: np.load(io.BytesIO(content)) for name, content in files.items()}


def repacked(schema, arrays):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("schema.json", json.dumps(schema, default=repr))
        for name, array in arrays.items():
            with archive.open(name, "w") as file:
                np.save(file, array)
    return packed.getvalue()


def nodes_of(schema, loader):
    if isinstance(schema, dict | list):
        if isinstance(schema, dict) and schema.get("__loader__") == loader:
            yield schema
        for each in schema.values() if isinstance(schema, dict) else schema:
            yield from nodes_of(each, loader)


def _odd_array(array, draw):
    if draw.random() < 0.3 and array.ndim and not array.dtype.names:
        return draw.choice([array[1:], array[..., :0], array[None], array.astype("f4"), array.T])
    field = array[draw.choice(array.dtype.names)] if array.dtype.names else array
    if field.size:
        place = draw.randrange(min(field.size, draw.choice([3, 30, field.size])))
        field.flat[place] = np.array(draw.choice([*NUMBERS, 2, 3, 40])).astype(field.dtype)
    return array


class Packed(bytes):
    def __repr__(self):
        return f"<an estimator of {len(self)} bytes>"


def _damage(packed, draw):
    schema, arrays = unpacked(packed)
    match draw.randrange(8):
        case 0:
            return Packed(corrupted(packed, draw))
        case 1:
            schema = changed(schema, draw)
        case 2 | 3 | 4:
            node = draw.choice(list(nodes_of(schema, "JsonNode")))
            node["content"] = json.dumps(draw.choice(draw.choice([NUMBERS, VALUES])), default=repr)
            node["__id__"] += draw.random() < 0.8
        case _:
            name = draw.choice(list(arrays))
            arrays[name] = _odd_array(arrays[name], draw)
    return Packed(repacked(schema, arrays))


def fuzz_estimators(_folder):
    def read(packed):
        trained = Trained.decode(packed)
        with np.errstate(all="ignore"):
            outputs = trained.outputs(READINGS.reshape(2, 30, 3), 30)
        assert all(each.shape == (2, 30) for each in outputs.values())

    kinds = "classifier", "forecast", "anomaly", "signature"
    yield Target(read, [stored(kind) for kind in kinds], Damaged, mutate=_damage)
