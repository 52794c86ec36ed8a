"""Parquet files: damaged ones, and sound ones whose columns are odd."""

import decimal
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq

from rackloop.collectors.tables import parquet_reader
from rackloop.collectors.tables.options import TableOptions
from rackloop.collectors.tables.staging import StagedTable
from tests.fuzz.harness import Target
from tests.fuzz.mutation import FLOATS, NUMBERS, TEXTS, changed, corrupted

TIMES = pa.array([1_790_000_000_000, 1_790_000_010_000], pa.timestamp("ms", "UTC"))
EXPORTED = {
    "time": TIMES,
    "metric": pa.array(["m", "m"]).dictionary_encode(),
    "host": pa.array(["n1", None]),
    "value": pa.array([1.0, None]),
    "value_int": pa.array([1, None]),
    "value_uint": pa.nulls(2, pa.uint64()),
    "value_nan": pa.array([False, False]),
    "text": pa.array([None, "idle"]),
}
WIDE = {
    "time": TIMES,
    "node": pa.array(["n1", "n2"]),
    "a": pa.array([1.5, 2]),
    "b": pa.array([1, 2]),
}
LONG = {"timestamp": pa.array([1_790_000_000] * 2), "metric": pa.array(["a", "b"])}
LONG |= {"value": pa.array([1.5, 2])}
_WHOLE_TYPES = [
    *(pa.int64(), pa.duration("s"), pa.duration("ns"), pa.time64("us"), pa.date64()),
    *(pa.timestamp(unit, zone) for unit in ("ms", "ns") for zone in (None, "UTC", "No/Where")),
]


def _odd_column(draw):
    whole = [draw.choice([*NUMBERS[:-3], *NUMBERS[-2:-1], None]) for _ in range(2)]
    texts = pa.array(draw.choices([*TEXTS, None], k=2), pa.string())
    floats = pa.array(draw.choices(FLOATS, k=2))
    others = [
        *(texts, texts.dictionary_encode(), texts.cast(pa.large_string()), texts.cast(pa.binary())),
        *(floats, floats.cast(pa.float32()), floats.cast(pa.float16()), pa.nulls(2)),
        *(pa.array([b"\xff", b"a"]).view(pa.string()), pa.array([b"\xff", b"a"], pa.binary(1))),
        *(pa.array([[1], []]), pa.array([{"a": 1}, None]), pa.array([True, None])),
        *(pa.array([2**64 - 1, None], pa.uint64()), pa.array([-1, None], pa.int8())),
        *(pa.array([2**31 - 1, 0], pa.date32()), pa.array([decimal.Decimal("1.5"), None])),
        pa.array([bytes(16), None], pa.uuid()),
    ]
    numbers = pa.array(whole, pa.int64()).view(draw.choice(_WHOLE_TYPES))
    return numbers if draw.random() < 0.3 else draw.choice(others)


def written(columns, names=None, metadata=None, **options):
    table = pa.table(list(columns.values()), names or list(columns), metadata=metadata)
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def read_parquet(content):
    with parquet_reader.open_parquet(io.BytesIO(content)) as parquet:
        if parquet_reader.is_exported(parquet):
            pieces = parquet_reader.exported_pieces(parquet, TableOptions())
            return [piece.batch.encode() for piece in pieces]
        reader = parquet_reader.table_reader(parquet, TableOptions(), None)
        table = StagedTable(reader, io.BytesIO())
        for rows in reader:
            table.add(rows)
        if not table.piece_count:
            return []
        table.refuse_overwrites()
        reader.notes()
        return [piece.batch.encode() for piece in table.pieces()]


def fuzz_parquet_bytes(_folder):
    plain = {"compression": "none", "store_schema": False}
    seeds = [written(each, **options) for each in (EXPORTED, WIDE) for options in ({}, plain)]
    yield Target(read_parquet, seeds, mutate=corrupted)


class _File(bytes):
    def __repr__(self):
        return self.about


def fuzz_parquet_columns(_folder):
    def mutate(_, draw):
        columns, metadata = dict(draw.choice(tables)), None
        names = list(columns)
        match draw.randrange(6):
            case 0:
                names[draw.randrange(len(names))] = draw.choice([*TEXTS, *EXPORTED, "'a"])
            case 1:
                names.append(draw.choice([*TEXTS, *names, "__name__", "__index_level_0__"]))
                columns[None] = _odd_column(draw)
            case 2:
                about = json.dumps(changed(pandas, draw), default=repr)
                metadata = {"pandas": draw.choice([about, about, about[1:], "[]", "7"])}
            case _:
                columns[draw.choice(names)] = _odd_column(draw)
        try:
            file = _File(written(columns, names, metadata))
        except pa.ArrowException:
            return mutate(_, draw)
        file.about = f"{names} {[str(each.type) for each in columns.values()]} {metadata}"
        return file

    tables = EXPORTED, WIDE, LONG
    pandas = {"index_columns": ["time"], "column_indexes": [{"name": None}], "columns": [{}]}
    yield Target(read_parquet, list(map(written, tables)), mutate=mutate)
