"""Running the operators in a child process, and the routes by which it and people reach them."""

import asyncio
from collections.abc import Mapping

import msgspec
from aiohttp import web

from rackloop.analytics.local import Local
from rackloop.collectors.wire.counting import check_json, check_msgpack
from rackloop.controllers.loading import operator_config
from rackloop.core import numbered
from rackloop.core.errors import BadInput
from rackloop.core.operator_state import Health
from rackloop.server.access import Scope
from rackloop.server.context import Context, Routes
from rackloop.server.gate import GRANT
from rackloop.server.operator_states import OperatorStates
from rackloop.server.prometheus_form import Form
from rackloop.server.responses import Refused, json_response
from rackloop.server.services import Service
from rackloop.server.sharing import caught_up
from rackloop.server.uploads import Upload
from rackloop.storage.leases import Lease, LeaseLost

_PATH = "/api/rackloop/operators"
_OPERATOR = "operator "  # before an operator's name, in the name of its lease


def routes(context: Context) -> Routes:
    api, upload = _Api(context), context.uploads.route
    return {
        Scope.READ: [
            web.get(_PATH, api.tables),
            web.get(f"{_PATH}/states", api.listing),
            web.get(f"{_PATH}/pauses", api.pauses),
            *caught_up([web.post(f"{_PATH}/readings", api.readings)], context.store),
        ],
        Scope.WRITE: [
            web.post("/api/rackloop/leases", api.leases),
            upload(f"{_PATH}/series", api.register),
            upload(f"{_PATH}/samples", api.store),
            upload(f"{_PATH}/health", api.note_health),
        ],
        Scope.CONTROL: [
            web.post(f"{_PATH}/pause", api.set_paused),
            web.post(f"{_PATH}/resume", api.set_paused),
        ],
    }


def services(context: Context) -> list[Service]:
    module, scopes = "rackloop.controllers.worker", (Scope.READ, Scope.WRITE)
    return [
        Service(
            lambda now: now.operator_intervals_ns and operator_config(now.config),
            lambda config: context.worker("operators", module, config, *scopes),
        )
    ]


class _Api:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._local = Local(context.store, context.engine, context.clock)
        self._states = OperatorStates(context)

    async def tables(self, request: web.Request) -> web.Response:
        return json_response(operator_config(self._context.config_in_effect).tables)

    async def listing(self, request: web.Request) -> web.Response:
        return json_response(await asyncio.to_thread(self._states.listing))

    async def pauses(self, request: web.Request) -> web.Response:
        return json_response(await asyncio.to_thread(self._states.pauses))

    async def set_paused(self, request: web.Request) -> web.Response:
        names, paused = request.query.getall("name", []), request.path.endswith("/pause")
        changed = await asyncio.to_thread(self._states.set_paused, names, paused)
        return json_response({"changed": changed})

    async def note_health(self, request: web.Request, upload: Upload) -> web.Response:
        _require_unbound(request)
        check_json(upload.body)
        try:
            news = msgspec.json.decode(upload.body, type=dict[str, Health])
        except ValueError as error:
            raise BadInput(f"not a report on operators: {error}") from None
        await asyncio.to_thread(self._states.note, news)
        return web.Response(status=204)

    async def leases(self, request: web.Request) -> web.Response:
        """Only the configured operators can be asked for."""
        _require_unbound(request)
        names = {_OPERATOR + name: name for name in self._context.operator_intervals_ns}
        held = await asyncio.to_thread(self._context.store.hold, names)
        return json_response({names[name]: token for name, token in held.items()})

    async def readings(self, request: web.Request) -> web.Response:
        form = Form(await request.read(), "")
        question = form.text("query"), form.integer("start_ns"), form.integer("end_ns")
        body = await asyncio.get_running_loop().run_in_executor(
            self._context.queries, lambda: self._local.readings(*question).encode()
        )
        return web.Response(body=body)

    async def register(self, request: web.Request, upload: Upload) -> web.Response:
        _require_unbound(request)
        check_msgpack(upload.body)
        series = await asyncio.to_thread(
            lambda: self._local.register(numbered.decode_labels(upload.body))
        )
        return web.Response(body=series.tobytes())

    async def store(self, request: web.Request, upload: Upload) -> web.Response:
        _require_unbound(request)
        check_msgpack(upload.body)
        samples, leases = numbered.decode_samples(upload.body)
        lease = self._oldest(leases) if leases else None
        receipt = await self._context.ingest.submit(lambda: self._local.admit(samples), lease)
        return json_response(receipt)

    def _oldest(self, leases: Mapping[str, int]) -> Lease:
        """Others take an agent's leases all at once, so the store need only confirm this one."""
        held = self._context.store.leases.held()
        for name, token in leases.items():
            if held.get(_OPERATOR + name) != token:
                raise LeaseLost(f"this agent no longer holds the lease of the operator {name!r}")
        name = min(leases, key=leases.__getitem__)
        return Lease(_OPERATOR + name, leases[name])


def _require_unbound(request: web.Request) -> None:
    if request[GRANT].host:
        raise Refused(
            403, "other_host", "a token that is bound to a host cannot act as an operator"
        )
