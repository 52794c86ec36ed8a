"""Reading Parquet: rackloop's own exports exactly, and other tables as their CSV would be read."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rackloop.client import titles
from rackloop.client.frame_batch import frame_batch
from rackloop.client.readings import MISSING, column_readings
from rackloop.collectors.tables.cells import CHUNK_CELLS, Cells, Numbers
from rackloop.collectors.tables.layout import Header, Layout, assign
from rackloop.collectors.tables.options import TableOptions
from rackloop.collectors.tables.reader import Chunk, TableReader, parse_tags
from rackloop.collectors.tables.staging import Piece
from rackloop.core.arrays import Ints
from rackloop.core.errors import BadInput
from rackloop.core.series import INT

_FEWEST_ROWS = 2048  # each column of each chunk has a fixed cost
_EXPORTED_CELLS = 8 * CHUNK_CELLS
_BUFFER_BYTES = 1 << 16
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


@contextmanager
def open_parquet(file: IO[bytes]) -> Iterator[Any]:
    """Failures of decoding, inside the block too, become BadInput."""
    try:
        schema = pq.read_schema(file)
        yield pq.ParquetFile(
            file,
            read_dictionary=[field.name for field in schema if _is_string(field.type)],
            # Otherwise a whole row group, however large, is held in memory.
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise BadInput(f"it is not Parquet, or it is damaged or cut short: {cause}") from None


def is_exported(parquet: Any) -> bool:
    """By its columns, which outlast a pass through pandas or DuckDB."""
    return {titles.TIME, titles.METRIC, *titles.READINGS} <= set(parquet.schema_arrow.names)


def exported_pieces(parquet: Any, options: TableOptions) -> Iterator[Piece]:
    if options != TableOptions(tag=options.tag, prefix=options.prefix):
        raise BadInput("rackloop exported it, so it takes only --db, --tag and --prefix")
    names = [name for name in parquet.schema_arrow.names if not _UNNAMED_INDEX.fullmatch(name)]
    for name in names:
        if names.count(name) > 1:
            raise BadInput(f"two columns are called {name!r}")
        if not _suits_export(name, kind := parquet.schema_arrow.field(name).type):
            raise BadInput(f"it has the columns of an export, but column {name} holds {kind}")
    labels = [name for name in names if name not in (titles.TIME, *titles.READINGS)]
    tags = parse_tags(options.tag, set(map(titles.title_label, labels)))
    for lines, rows in _row_batches(parquet, _EXPORTED_CELLS):
        chosen = rows.select(names).replace_schema_metadata()
        chosen.validate(full=True)  # the reader hands a dictionary's indices over unchecked
        frame = chosen.to_pandas(types_mapper=_NULLABLE.get)
        if options.prefix:
            frame[titles.METRIC] = options.prefix + frame[titles.METRIC].astype("str")
        yield Piece(frame_batch(frame, labels, tags), int(lines[0]), int(lines[-1]))


def table_reader(parquet: Any, options: TableOptions, unit_ns: int | None) -> TableReader:
    schema = parquet.schema_arrow
    if _title_levels(schema) > 1:
        raise BadInput("its columns have several levels of titles; stack them, or join them")
    # An index without a name only numbers the rows, unless it holds times or text.
    cells = [
        ""
        if _UNNAMED_INDEX.fullmatch(field.name) and pa.types.is_integer(field.type)
        else field.name or f"column_{position + 1}"
        for position, field in enumerate(schema)
    ]
    dated = [cell for cell, field in zip(cells, schema, strict=True) if _is_date(field.type)]
    layout = assign(Header(0, ",", cells), options, dated)
    return TableReader(layout, _chunks(parquet, layout), options, unit_ns)


def _title_levels(schema: Any) -> int:
    try:
        return len(schema.pandas_metadata["column_indexes"])
    except (TypeError, LookupError, ValueError, RecursionError):  # pandas did not write it
        return 1


def _suits_export(title: str, kind: Any) -> bool:
    """Another program may have changed the types, within reason."""
    if title == titles.TIME:
        return bool(pa.types.is_timestamp(kind))
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if pa.types.is_null(kind) or (_is_number(kind) and not pa.types.is_duration(kind)):
        return True
    tests = (_is_string, pa.types.is_string_view, pa.types.is_decimal)
    return title != titles.VALUE_NAN and any(test(kind) for test in tests)


def _row_batches(parquet: Any, cells: int) -> Iterator[tuple[Ints, Any]]:
    """With the numbers of their rows, from 1."""
    first = 1
    for rows in parquet.iter_batches(max(_FEWEST_ROWS, cells // len(parquet.schema_arrow))):
        if rows.num_rows:
            yield np.arange(first, first + rows.num_rows), rows
        first += rows.num_rows


def _chunks(parquet: Any, layout: Layout) -> Iterator[Chunk]:
    typed = {field.position for field in layout.fields if not field.is_text}
    time = layout.times[0] if len(layout.times) == 1 else None
    used = {*layout.times, *layout.labels.values(), *(field.position for field in layout.fields)}
    for lines, rows in _row_batches(parquet, CHUNK_CELLS):
        chunk: list[Cells | Numbers] = []
        for position, (title, array) in enumerate(zip(layout.header.cells, rows, strict=False)):
            if position not in used:
                chunk.append(Cells(title, [], lines[:0], lines))
            elif position == time and _is_date(array.type):
                chunk.append(_dates(title, array, lines))
            elif (position == time or position in typed) and _is_number(array.type):
                column = pd.Series(pd.arrays.ArrowExtensionArray(array), name=title, copy=False)
                chunk.append(Numbers(title, *column_readings(column, {}), lines))
            else:
                chunk.append(_cells(title, array, lines))
        yield chunk


def _dates(title: str, array: Any, lines: Ints) -> Numbers:
    zone = getattr(array.type, "tz", None)
    try:
        times = array.cast(pa.timestamp("ns", zone)).cast(pa.int64()).fill_null(0).to_numpy()
    except pa.ArrowInvalid:
        raise BadInput(f"column {title} has a time outside the years 1678 to 2261") from None
    kinds = np.where(array.is_null(), MISSING, INT).astype(np.uint8)
    return Numbers(title, times, kinds, lines, "utc" if zone else "local")


def _cells(title: str, array: Any, lines: Ints) -> Cells:
    """Decimals come this way too, since their text rounds correctly."""
    if pa.types.is_dictionary(array.type):
        array.validate(full=True)
    try:
        if pa.types.is_floating(array.type):
            array = pc.if_else(pc.is_nan(array), None, array)
        encoded = array.dictionary_encode()
        texts = encoded.dictionary.cast(pa.large_string()).to_pylist()
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        raise BadInput(
            f"column {title} holds {array.type}, which is neither numbers nor text; "
            "leave it out with --skip"
        ) from None
    texts = [text or "" for text in texts] + [""]
    codes = encoded.indices.cast(pa.int64()).fill_null(len(texts) - 1).to_numpy()
    # A dictionary may have entries that these rows do not use.
    return Cells(title, texts, codes, lines, "row").take(np.ones(len(lines), np.bool_))


def _is_string(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _is_date(kind: Any) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def _is_number(kind: Any) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_duration)
    return any(test(kind) for test in tests)
