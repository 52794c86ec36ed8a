"""The calls of Prometheus's HTTP API that say which metrics, labels and series exist."""

import re

import numpy as np

from rackloop.client.sensors import RECENT_JOBS
from rackloop.core.arrays import Ids
from rackloop.core.clock import EARLIEST, LATEST, MINUTE, Clock
from rackloop.core.errors import BadInput
from rackloop.core.grid import Steps
from rackloop.core.labels import Matcher
from rackloop.core.series import NAME
from rackloop.server.metadata import Metadata
from rackloop.server.prometheus_form import Call
from rackloop.server.prometheus_json import listing, success
from rackloop.storage.promql.engine import Engine
from rackloop.storage.promql.parse import selector_matchers
from rackloop.storage.promql.patterns import satisfies
from rackloop.storage.store import Store

_VIRTUAL_STEPS = 300  # at which a virtual sensor is evaluated, to see which series it has


class Listings:
    def __init__(self, engine: Engine, store: Store, clock: Clock) -> None:
        self._engine, self._store, self._clock = engine, store, clock
        self._catalogue = store.catalogue
        self._metadata = Metadata(store)

    def series(self, call: Call) -> bytes:
        if "match[]" not in call.form:
            raise BadInput('the parameter "match[]" is missing')
        limit = call.form.limit()
        series = self._selected(call)[: limit and limit + 1]
        call.budget.admit(len(series), 1, point_bytes=500)
        labels = self._catalogue.labels(series)
        return listing(labels.take(labels.order()).rows() + self._virtual_rows(call), limit)

    def labels(self, call: Call) -> bytes:
        names = self._catalogue.label_names(self._narrowed(call))
        virtual = {name for row in self._virtual_rows(call) for name in row}
        return listing(sorted(virtual.union(names)) if virtual else names, call.form.limit())

    def label_values(self, call: Call) -> bytes:
        label = _unescape_label(call.path["name"])
        values = self._catalogue.label_values(label, self._narrowed(call), call.budget.check)
        virtual = {row[label] for row in self._virtual_rows(call) if label in row}
        if label == NAME:
            virtual.update(self._virtual_names(call))
        return listing(sorted(virtual.union(values)) if virtual else values, call.form.limit())

    def metadata(self, call: Call) -> bytes:
        virtual = self._engine.virtual.configs
        names = sorted({*self._catalogue.label_values(NAME), *virtual})
        if "metric" in call.form:
            names = [name for name in names if name == call.form.text("metric")]
        limit = call.form.integer("limit", -1)  # here a negative one means all
        names = names[: limit if limit >= 0 else None]
        described = self._metadata.describe(names, virtual, self._clock())
        return success({name: [description] for name, description in described.items()})

    def _narrowed(self, call: Call) -> Ids | None:
        """The selected series, or None for all, which the catalogue answers without a scan."""
        narrowed = any(name in call.form for name in ("match[]", "start", "end", RECENT_JOBS))
        return self._selected(call) if narrowed else None

    def _selected(self, call: Call) -> Ids:
        """Of the stored series."""
        series = np.zeros(0, np.int32)
        start_ns, end_ns = call.form.time_ns("start", EARLIEST), call.form.time_ns("end", LATEST)
        is_timed = "start" in call.form or "end" in call.form
        for matchers in _selections(call):
            call.budget.check()
            if not self._engine.virtual.name_in(matchers):
                if RECENT_JOBS in call.form:
                    own, _ = self._store.select_recent(matchers)
                else:
                    own = self._store.select(matchers, start_ns, end_ns, call.budget.check)
                series = np.union1d(series, own) if len(series) else own
        return series[self._store.active(series, start_ns, end_ns)] if is_timed else series

    def _virtual_names(self, call: Call) -> list[str]:
        """For selections by name alone."""
        return [
            name
            for matchers in _selections(call)
            for name in self._engine.virtual.configs
            if all(each.label == NAME and satisfies(name, each) for each in matchers)
        ]

    def _virtual_rows(self, call: Call) -> list[dict[str, str]]:
        rows: dict[object, dict[str, str]] = {}
        for text in call.form.texts("match[]") if self._engine.virtual.configs else ():
            if self._engine.virtual.name_in(selector_matchers(text)):
                steps = self._steps(call)
                lookback_ns = max(steps.step_ns, 5 * MINUTE)
                query = self._engine.parse(text)
                answer = self._engine.answer(query, steps, lookback_ns, call.budget)
                rows |= {tuple(row.items()): row for row in answer.as_grid(steps).labels.rows()}
        return [rows[key] for key in sorted(rows, key=str)]

    def _steps(self, call: Call) -> Steps:
        """Over the range asked for, else now. On whole buckets, so that rollups serve them."""
        end_ns = min(call.form.time_ns("end", LATEST), self._clock())
        span_ns = max(0, end_ns - max(call.form.time_ns("start", end_ns), 0))
        if span_ns < 5 * MINUTE:
            return Steps.at(end_ns)
        step_ns = (span_ns // _VIRTUAL_STEPS // (5 * MINUTE) + 1) * 5 * MINUTE
        return Steps.between((end_ns - span_ns) // step_ns * step_ns, end_ns + step_ns, step_ns)


def _selections(call: Call) -> list[list[Matcher]]:
    return [selector_matchers(text) for text in call.form.texts("match[]")] or [[]]


def _unescape_label(name: str) -> str:
    """Undo the spelling that Grafana gives a UTF-8 name in a path: `U__a_2e_b` is `a.b`."""
    if not name.startswith("U__"):
        return name
    try:
        return re.sub(
            r"_([0-9a-fA-F]{1,6})_|__",
            lambda found: chr(int(found[1], 16)) if found[1] else "_",
            name.removeprefix("U__"),
        )
    except ValueError:
        return name
