"""Answers in the JSON of Prometheus's API."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from rackloop.core.clock import SECOND
from rackloop.core.grid import Grid, Steps
from rackloop.core.labels import Column, LabelTable
from rackloop.core.limits import LABELS
from rackloop.storage.promql.budget import Budget
from rackloop.storage.promql.engine import Answer, Matrix
from rackloop.storage.promql.point_text import POINT_BYTES, spell_points
from rackloop.storage.promql.vectors import single_row
from rackloop.storage.promql.windows import Points

TRUNCATED = "results truncated due to limit"


def success(data: object, warnings: Sequence[str] = (), infos: Sequence[str] = ()) -> bytes:
    notes = {name: texts for name, texts in (("warnings", warnings), ("infos", infos)) if texts}
    return msgspec.json.encode({"status": "success", "data": data, **notes})


def listing(items: Sequence[object], limit: int | None) -> bytes:
    return success(items[:limit], [TRUNCATED] if limit and len(items) > limit else [])


def query_result(
    answer: Answer, steps: Steps, instant: bool, limit: int | None, budget: Budget
) -> bytes:
    value, warnings = answer.value, answer.warnings
    if isinstance(value, str):
        kind, result = "string", [msgspec.json.encode([steps.start_ns / SECOND, value])]
    elif instant and isinstance(value, np.ndarray):
        kind, result = "scalar", [bytes(spell_points(Points.of(single_row(value, steps)))[0])]
    else:
        table = value if isinstance(value, Matrix) else answer.as_grid(steps)
        kind = "vector" if instant and isinstance(table, Grid) else "matrix"
        # A vector keeps the order that sort() or topk() gave it.
        rows = np.arange(table.labels.size) if kind == "vector" else table.labels.order()
        if limit and len(rows) > limit:
            rows, warnings = rows[:limit], [*warnings, TRUNCATED]
        if isinstance(table, Grid):
            _admit(budget, len(rows), int(np.count_nonzero(table.present[rows])))
            texts = spell_points(Points.of(table, rows))
        else:
            _admit(budget, table.labels.size, len(table.points.times))
            every_text = spell_points(table.points)
            texts = [every_text[row] for row in rows.tolist()]
        result = _series(table.labels.take(rows), texts, kind == "vector")
    # The result goes in where the NUL is, so that its text is copied only once.
    data = {"resultType": kind, "result": msgspec.Raw(b"\0")}
    opening, closing = success(data, warnings, answer.infos).split(b"\0")
    return b"".join([opening, *result, closing])


def _admit(budget: Budget, series: int, points: int) -> None:
    budget.check()
    # The text exists by itself, in the whole answer, and perhaps gzipped.
    budget.admit(series, points // max(series, 1), point_bytes=2 * POINT_BYTES)


def _series(labels: LabelTable, texts: list[memoryview], one_point: bool) -> list[bytes]:
    """The pieces of the list of series, made from each distinct label's JSON."""
    if not texts:
        return [b"[]"]
    metrics: Iterable[bytes]
    if 0 < len(labels.columns) <= 2 * LABELS:
        columns = [_pairs(label, column) for label, column in sorted(labels.columns.items())]
        metrics = map(b"".join, zip(*columns, strict=True))
    else:  # most cells are empty
        metrics = (msgspec.json.encode(row)[:-1] for row in labels.rows())
    middle, ending = (b'},"value":', b"}") if one_point else (b'},"values":[', b"]}")
    between = ending + b',{"metric":{'
    pieces: list[Any] = [ending + b"]"] * (2 * len(texts) + 1)
    pieces[:-1:2] = [between + metric[1:] + middle for metric in metrics]
    pieces[1::2] = texts
    pieces[0] = b"[" + pieces[0].removeprefix(ending + b",")
    return pieces


def _pairs(label: str, column: Column) -> Iterator[bytes]:
    """For each row a comma, the label and its value; or nothing."""
    codes, values = column.compact() if len(column.values) > len(column.codes) + 1 else column
    key = b",%b:" % msgspec.json.encode(label)
    pairs = [key + text for text in map(msgspec.json.encode, values)]
    pairs[0] = b""
    return map(pairs.__getitem__, codes.tolist())
