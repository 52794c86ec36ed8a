"""Answers in the JSON of Prometheus's API."""

from collections.abc import Sequence

import msgspec
import numpy as np

from rackloop.core.clock import SECOND
from rackloop.core.grid import Grid, Steps
from rackloop.core.labels import LabelTable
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
            _admit(budget, len(rows), np.count_nonzero(table.present, axis=1)[rows].sum())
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
    budget.admit(series, int(points) // max(series, 1), point_bytes=2 * POINT_BYTES)


def _series(labels: LabelTable, texts: list[memoryview], one_point: bool) -> list[bytes]:
    """The pieces of the list of series, made from each distinct label's JSON."""
    if not texts:
        return [b"[]"]
    columns = [(label, column.compact()) for label, column in sorted(labels.columns.items())]
    pieces = np.empty((labels.size, len(columns) + 4), object)
    pieces[:, 0] = b'{"metric":{'
    filled = np.ones(pieces.shape, np.bool_)  # join takes 80 bytes even for an empty piece
    begun = np.zeros(labels.size, np.bool_)
    for place, (label, (codes, values)) in enumerate(columns, 1):
        pairs = [msgspec.json.encode({label: value})[1:-1] for value in values[1:]]
        spellings = np.array([b"", *pairs, b"", *(b"," + pair for pair in pairs)], object)
        pieces[:, place] = spellings[codes + begun * len(values)]
        filled[:, place] = codes > 0
        begun |= filled[:, place]
    pieces[:, -3] = b'},"value":' if one_point else b'},"values":['
    pieces[:, -2] = np.fromiter(texts, object, len(texts))
    pieces[:, -1] = b"}," if one_point else b"]},"
    pieces[0, 0], pieces[-1, -1] = b"[" + pieces[0, 0], pieces[-1, -1][:-1] + b"]"
    return list(pieces[filled])
