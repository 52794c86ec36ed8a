"""The cells of a table as readings, and readings as a batch."""

import numbers
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from rackloop.core.arrays import Bytes, Ints
from rackloop.core.batch import Batch
from rackloop.core.errors import BadInput
from rackloop.core.samples import Event, Samples
from rackloop.core.series import FLOAT, INT, TEXT, UINT

MISSING = TEXT + 1  # the kind of a cell that gives no sample

_TYPES = {
    "f": (FLOAT, np.float64),
    "i": (INT, np.int64),
    "b": (INT, np.int64),
    "u": (UINT, np.uint64),
}
# The plain types come first, since asking an abstract one is slow.
_WHOLE, _REAL = (int, np.bool_, numbers.Integral), (float, Decimal, numbers.Real)


def array_readings(values: Any) -> tuple[Ints, Bytes]:
    """Bits and kinds of a numpy array of numbers or booleans, whatever its shape."""
    kind, dtype = _TYPES[values.dtype.kind]
    values = values.astype(dtype, copy=False)
    kinds = np.full(values.shape, kind, np.uint8)
    if kind == FLOAT:
        kinds[np.isnan(values)] = MISSING
    return values.view(np.int64), kinds


def is_numeric(dtype: Any) -> bool:
    return dtype.kind in _TYPES


def column_readings(column: "pd.Series[Any]", texts: dict[int, str]) -> tuple[Ints, Bytes]:
    """Bits and kinds of a column of any type. The bits of a TEXT cell are its key in `texts`."""
    if column.dtype.kind == "m":
        return array_readings(pd.TimedeltaIndex(column).to_numpy() / np.timedelta64(1, "s"))
    if is_numeric(column.dtype):
        if isinstance(column.dtype, np.dtype):
            return array_readings(column.to_numpy())
        filled = column.fillna(False if column.dtype.kind == "b" else 0)
        bits, kinds = array_readings(filled.to_numpy(_TYPES[column.dtype.kind][1]))
        kinds[column.isna().to_numpy()] = MISSING
        return bits, kinds

    contents = pd.api.types.infer_dtype(column) if column.dtype == object else None
    if contents == "floating":
        return array_readings(column.to_numpy(np.float64, na_value=np.nan))
    cells: Any
    if contents not in (None, "integer"):  # 1, 1.0 and True are not one value
        codes, cells = np.where(column.isna(), -1, np.arange(len(column))), column.fillna(0)
    else:
        codes, cells = pd.factorize(column)
    found = [_reading(cell, texts, column.name) for cell in cells.tolist()] + [(0, MISSING)]
    bits, kinds = np.array(found, np.int64).T[:, codes]
    if (kinds == TEXT).any() and (kinds < TEXT).any():
        text = texts[bits[np.argmax(kinds == TEXT)]]
        raise BadInput(
            f"the column {column.name!r} has numbers and also text such as {text[:80]!r}; "
            "convert it with pd.to_numeric or astype(str)"
        )
    return bits, kinds.astype(np.uint8)


def _reading(cell: object, texts: dict[int, str], title: object) -> tuple[int, int]:
    if isinstance(cell, str):
        texts[hash(cell)] = str(cell)
        return hash(cell), TEXT
    if isinstance(cell, _WHOLE):
        if not -(2**63) <= (whole := int(cell)) < 2**64:
            raise BadInput(f"the column {title!r} has an integer that 64 bits cannot hold")
        return (whole, INT) if whole < 2**63 else (whole - 2**64, UINT)
    if isinstance(cell, _REAL):
        return int(np.float64(cell).view(np.int64)), FLOAT
    raise BadInput(
        f"the column {title!r} holds a {type(cell).__name__}, which is neither a number nor text; "
        "convert it or leave it out"
    )


def cells_batch(
    subjects: Ints,
    times: Ints,
    bits: Ints,
    kinds: Bytes,
    texts: Mapping[int, str],
    key: Callable[[int, int], bytes],
) -> Batch:
    """`bits` and `kinds` are indexed by field, then by row, and each row has a subject and a time.

    `key` names the series of a subject and a field.
    """
    codes, distinct = pd.factorize(subjects)
    slots = np.arange(len(bits))[:, None] * len(distinct) + codes
    present = kinds != MISSING
    rows = Samples(*_chosen(present, slots, np.broadcast_to(times, bits.shape), bits, kinds))
    used = np.zeros(len(bits) * len(distinct), np.bool_)
    used[rows.series] = True
    fields, places = np.divmod(np.flatnonzero(used), max(1, len(distinct)))
    keys: dict[bytes, int] = {}
    series = np.zeros(len(used), np.int32)
    series[used] = [
        keys.setdefault(each, len(keys))
        for each in map(key, distinct[places].tolist(), fields.tolist())
    ]
    rows = rows._replace(series=series[rows.series])
    if not (is_text := rows.kinds == TEXT).any():
        return Batch(list(keys), rows)
    # By time, since the agent drops a text that repeats the one before it.
    said = rows.take(is_text)
    said = said.take(np.argsort(said.times, kind="stable"))
    words = map(texts.__getitem__, said.bits.tolist())
    events = list(map(Event, said.series.tolist(), said.times.tolist(), words))
    return Batch(list(keys), rows.take(~is_text), events)


def _chosen(wanted: Any, *columns: Any) -> list[Any]:
    return [c.ravel() for c in columns] if wanted.all() else [c[wanted] for c in columns]
