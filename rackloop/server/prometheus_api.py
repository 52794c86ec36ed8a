"""Prometheus's HTTP API, and the same queries answered as columns."""

import asyncio
import functools
import platform
import re
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from aiohttp import web
from isal import igzip

from rackloop.core.arrays import Ids
from rackloop.core.clock import EARLIEST, LATEST, Clock
from rackloop.core.errors import BadInput, RackloopError, Unavailable
from rackloop.core.grid import LOOKBACK_NS, Steps
from rackloop.core.series import NAME
from rackloop.server.errors import json_response
from rackloop.server.prometheus_form import Form
from rackloop.server.prometheus_json import listing, query_result, success
from rackloop.server.version import VERSION
from rackloop.storage.promql import nodes
from rackloop.storage.promql.budget import Budget, TimedOut
from rackloop.storage.promql.engine import Answer, Engine
from rackloop.storage.promql.parse import format_query, parse, selector_matchers
from rackloop.storage.reader import Reader

# Grafana chooses its calls by this version. It is the one whose PromQL tests we pass.
PROMETHEUS_VERSION = "3.5.0"
MAX_STEPS = 11_001

_GZIP_FROM_BYTES = 2048
_UNITS = re.compile(
    r"_(seconds|bytes|watts|joules|celsius|volts|amperes|hertz|rpm|ratio|percent)(?:_total)?$"
)


class _ExecutionError(BadInput):
    """The query is well formed, and cannot be evaluated on this data."""


class _Request(NamedTuple):
    form: Form
    path: dict[str, str]
    budget: Budget


_Work = Callable[[_Request], bytes]


def routes(engine: Engine, reader: Reader, clock: Clock, executor: Executor) -> list[web.RouteDef]:
    api = _Api(engine, reader, clock)
    works: dict[str, _Work] = {
        "query": api.query,
        "query_range": api.query_range,
        "series": api.series,
        "labels": api.labels,
        "label/{name}/values": api.label_values,
        "metadata": api.metadata,
        "format_query": lambda request: success(format_query(request.form.text("query"))),
        "status/buildinfo": lambda _: success(_build_info()),
        # Grafana asks for these of every data source, and shows an error unless they succeed.
        "rules": lambda _: success({"groups": []}),
        "query_exemplars": lambda _: success([]),
    }
    serve = functools.partial(_serve, engine, executor)
    return [
        web.post(
            "/api/rackloop/grid", functools.partial(serve, api.grid, "application/octet-stream")
        ),
        *(
            route(f"/api/v1/{path}", functools.partial(serve, work, "application/json"))
            for path, work in works.items()
            for route in (web.get, web.post)
        ),
    ]


async def _serve(
    engine: Engine, executor: Executor, work: _Work, content_type: str, request: web.Request
) -> web.Response:
    budget = Budget(engine.timeout_ns, engine.memory_bytes, lambda: request.transport is None)
    body = await request.read()
    query_string, path = request.rel_url.raw_query_string, dict(request.match_info)
    takes_gzip = _accepts_gzip(request.headers.get("Accept-Encoding", ""))

    def answer() -> tuple[bytes, dict[str, str]]:
        form = Form(body, query_string)
        budget.shorten(form.duration_ns("timeout", engine.timeout_ns))
        budget.check()
        content = work(_Request(form, path, budget))
        headers = {"Vary": "Accept-Encoding"}
        if takes_gzip and len(content) >= _GZIP_FROM_BYTES:
            return igzip.compress(content, 1), headers | {"Content-Encoding": "gzip"}
        return content, headers

    try:
        content, headers = await asyncio.get_running_loop().run_in_executor(executor, answer)
    except RackloopError as error:
        return _failure(error)
    return web.Response(body=content, headers=headers, content_type=content_type)


def _accepts_gzip(accepted: str) -> bool:
    return re.search(r"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))", accepted, re.IGNORECASE) is not None


def _failure(error: RackloopError) -> web.Response:
    match error:
        case _ExecutionError():
            status, kind = 422, "execution"
        case BadInput():
            status, kind = 400, "bad_data"
        case TimedOut():
            status, kind = 503, "timeout"
        case Unavailable():
            status, kind = 503, "unavailable"
        case _:
            status, kind = 500, "internal"
    message = str(error).encode(errors="replace").decode()
    content = {"status": "error", "errorType": kind, "error": message}
    return json_response(content, status, {"Retry-After": "1"} if kind == "unavailable" else None)


def _build_info() -> dict[str, str]:
    # No `features`: Grafana would take us for Mimir, and look for its ruler.
    return {
        "version": PROMETHEUS_VERSION,
        "revision": f"rackloop {VERSION}",
        "branch": "",
        "buildUser": "",
        "buildDate": "",
        "goVersion": f"python{platform.python_version()}",
    }


@dataclass(frozen=True)
class _Api:
    engine: Engine
    reader: Reader
    clock: Clock

    def query(self, request: _Request) -> bytes:
        # To the nanosecond, or a sample written within the same millisecond would be missed.
        steps = Steps.at(request.form.time_ns("time", self.clock()))
        return self._query(request, steps, instant=True)

    def query_range(self, request: _Request) -> bytes:
        form = request.form
        start_ns, end_ns = form.time_ns("start"), form.time_ns("end")
        if end_ns < start_ns:
            raise BadInput('invalid parameter "end": it must not be before "start"')
        steps = Steps.between(start_ns, end_ns, form.duration_ns("step"))
        if steps.size > MAX_STEPS:
            raise BadInput(
                f"exceeded maximum resolution of {MAX_STEPS - 1:,} points per timeseries; "
                "use a longer step"
            )
        return self._query(request, steps, instant=False)

    def grid(self, request: _Request) -> bytes:
        steps = Steps(*map(request.form.integer, Steps._fields))
        lookback_ns = request.form.integer("lookback_ns", LOOKBACK_NS)
        return self._answer(request, steps, lookback_ns, instant=False).as_grid(steps).encode()

    def series(self, request: _Request) -> bytes:
        if "match[]" not in request.form:
            raise BadInput('the parameter "match[]" is missing')
        limit = request.form.limit()
        series = self._selected(request)[: limit and limit + 1]
        request.budget.admit(len(series), 1, point_bytes=500)
        labels = self.reader.catalogue.labels(series)
        return listing(labels.take(labels.order()).rows(), limit)

    def labels(self, request: _Request) -> bytes:
        names = self.reader.catalogue.label_names(self._narrowed(request))
        return listing(names, request.form.limit())

    def label_values(self, request: _Request) -> bytes:
        label = _unescape_label(request.path["name"])
        values = self.reader.catalogue.label_values(label, self._narrowed(request))
        return listing(values, request.form.limit())

    def metadata(self, request: _Request) -> bytes:
        """Type and unit as a metric's name gives them away; writes carry neither."""
        names = self.reader.catalogue.label_values(NAME)
        if "metric" in request.form:
            names = [name for name in names if name == request.form.text("metric")]
        limit = request.form.integer("limit", -1)  # here a negative one means all
        described = {}
        for name in names[: limit if limit >= 0 else None]:
            unit = found[1] if (found := _UNITS.search(name)) else ""
            kind = "counter" if name.endswith("_total") else "unknown"
            described[name] = [{"type": kind, "help": "", "unit": unit}]
        return success(described)

    def _query(self, request: _Request, steps: Steps, instant: bool) -> bytes:
        limit = request.form.limit()
        lookback_ns = request.form.duration_ns("lookback_delta", LOOKBACK_NS)
        answer = self._answer(request, steps, lookback_ns, instant)
        return query_result(answer, steps, instant, limit, request.budget)

    def _answer(self, request: _Request, steps: Steps, lookback_ns: int, instant: bool) -> Answer:
        query = parse(request.form.text("query"))
        try:
            return self.engine.answer(query, steps, lookback_ns, request.budget, instant=instant)
        except BadInput as error:
            if not instant and isinstance(query, nodes.Range | nodes.String):
                raise
            raise _ExecutionError(error) from None

    def _narrowed(self, request: _Request) -> Ids | None:
        """The selected series, or None for all, which the catalogue answers without a scan."""
        narrowed = any(name in request.form for name in ("match[]", "start", "end"))
        return self._selected(request) if narrowed else None

    def _selected(self, request: _Request) -> Ids:
        form, catalogue = request.form, self.reader.catalogue
        selections = [selector_matchers(text) for text in form.texts("match[]")] or [[]]
        series = catalogue.select(selections[0])
        for matchers in selections[1:]:
            request.budget.check()
            series = np.union1d(series, catalogue.select(matchers))
        if "start" in form or "end" in form:
            start_ns, end_ns = form.time_ns("start", EARLIEST), form.time_ns("end", LATEST)
            series = series[self.reader.active(series, start_ns, end_ns)]
        return series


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
