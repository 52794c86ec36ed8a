"""Estimators, Parquet files and answers of InfluxDB that once crashed, hung or were misread."""

import json

import msgspec
import numpy as np
import pyarrow as pa
import pytest

from rackloop.analytics.models import trained
from rackloop.analytics.models.trained import Trained
from rackloop.collectors.influx.api import Chunk
from rackloop.collectors.influx.lines import ChunkLines, Field
from rackloop.core.errors import BadInput, Damaged, RackloopError
from tests.fuzz.models import nodes_of, repacked, stored, unpacked
from tests.fuzz.parquet import EXPORTED, TIMES, WIDE, read_parquet, written


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("left_child", 0),
        ("left_child", -2),
        ("right_child", 2**40),
        ("feature", 12),
        ("feature", -2),
    ],
)
def test_a_tree_that_points_outside_itself_or_in_a_circle_is_refused(field, value):
    schema, arrays = unpacked(stored("classifier"))
    [nodes] = [each for each in arrays.values() if each.dtype.names]
    nodes[field][0] = value
    with pytest.raises(Damaged, match=r"unsound \w+ in a tree"):
        Trained.decode(repacked(schema, arrays))


@pytest.mark.parametrize("disguised", [False, True])
def test_a_tree_of_many_outputs_is_never_built(disguised):
    schema, arrays = unpacked(stored("classifier"))
    [tree] = nodes_of(schema, "TreeNode")
    features, _, outputs = tree["__reduce__"]["args"]["content"]
    (features if disguised else outputs).update(content=json.dumps(10**8), __id__=outputs["__id__"])
    with pytest.raises(Damaged, match=r"several outputs|same id"):
        Trained.decode(repacked(schema, arrays))


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        ("signature", "order_", np.array([0, 1, 2**40])),
        ("signature", "edges_", np.array([[0, 2**40]])),
        ("signature", "minimum_", np.zeros(1)),
        ("signature", "rows_needed_", 10**9),
        ("forecast", "column_", -1),
        ("forecast", "companions_", np.array([1, 3])),
        ("forecast", "windows_", np.array([4])),
        ("anomaly", "scales_", np.ones(1)),
        ("anomaly", "threshold_", np.nan),
        ("classifier", "classes_", [0, 1]),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_estimator_whose_parts_do_not_fit_is_refused(kind, name, value):
    model = Trained.decode(stored(kind))
    setattr(model.estimator, name, value)
    with pytest.raises(Damaged, match="cannot be used: it has unsound"):
        Trained.decode(model.encode())


def test_an_estimator_cannot_take_many_times_what_it_unpacks_to(monkeypatch):
    schema, arrays = unpacked(stored("signature"))
    first, second, *_ = (node for node in nodes_of(schema, "NdArrayNode") if "file" in node)
    second["file"] = first["file"]
    with pytest.raises(Damaged, match="a file more than once"):
        Trained.decode(repacked(schema, arrays))
    monkeypatch.setattr(trained, "_MOST_MARKS", 10)
    with pytest.raises(Damaged, match="more than 10 commas"):
        Trained.decode(stored("signature"))


def test_an_estimator_that_unpacks_to_too_much_is_refused(monkeypatch):
    monkeypatch.setattr(trained, "_MOST_BYTES", len(stored("signature")))
    with pytest.raises(Damaged, match="unpacks to more"):
        Trained.decode(stored("signature"))


@pytest.mark.parametrize("columns", [WIDE, EXPORTED], ids=["wide", "exported"])
def test_an_index_beyond_its_parquet_dictionary_is_damage(columns):
    columns = columns | {"node": pa.array(["n1", "n2"])}
    sound = written(columns, compression="none")
    page = b"\x12\0\0\2\0\0\0n1\2\0\0\0n2"  # after the count of its entries
    assert b"\x15\4\x15\0" + page in sound
    with pytest.raises(BadInput, match="damaged"):
        read_parquet(sound.replace(b"\x15\4\x15\0" + page, b"\x15\2\x15\0" + page))


@pytest.mark.parametrize(
    ("title", "column"),
    [
        ("rack", [{"a": 1}, None]),
        ("rack", TIMES),
        ("text", TIMES),
        ("value_nan", ["no", "no"]),
        ("time", pa.array([2**31 - 1, 0], pa.date32())),
    ],
    ids=["nested label", "dated label", "dated text", "text for a flag", "days"],
)
def test_an_export_with_a_column_of_another_type_is_refused(title, column):
    with pytest.raises(BadInput, match=f"column {title} holds"):
        read_parquet(written(EXPORTED | {title: pa.array(column)}))


def test_an_export_with_a_column_twice_is_refused():
    with pytest.raises(BadInput, match="two columns are called 'host'"):
        read_parquet(written(EXPORTED | {"": EXPORTED["host"]}, [*EXPORTED, "host"]))


@pytest.mark.parametrize("columns", [WIDE, EXPORTED], ids=["wide", "exported"])
@pytest.mark.parametrize("about", ["7", "{", '{"column_indexes": 2}'])
def test_odd_notes_of_pandas_change_nothing(columns, about):
    expected = read_parquet(written(columns))
    assert read_parquet(written(columns, metadata={"pandas": about})) == expected


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("float", b"[[1],[2,3,4]]"),
        ("float", b'[[1,"2,3,4"]]'),
        ("string", b"[[1,2]]"),
        ("string", b'[[1,"a"],[]]'),
        ("string", b"[7]"),
    ],
)
def test_influx_rows_that_do_not_fit_their_columns_are_refused(kind, values):
    chunk = Chunk(columns=["time", "a"], values=msgspec.Raw(values))
    with pytest.raises(RackloopError, match="do not fit"):
        ChunkLines("m", [Field("a", kind)])(chunk)
