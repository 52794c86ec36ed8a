"""Models: the worker that trains them, and their routes."""

import asyncio

import msgspec
from aiohttp import web

from rackloop.analytics.models.config import ModelConfig, model_tables
from rackloop.analytics.models.shelves import Shelves
from rackloop.collectors.wire.counting import check_msgpack
from rackloop.controllers.loading import operator_config
from rackloop.core.config import Config
from rackloop.core.errors import BadInput
from rackloop.core.models import LONGEST_NAME, OWN, PATH, Listed, Packed
from rackloop.server.access import Scope
from rackloop.server.context import Context, Routes
from rackloop.server.responses import json_response
from rackloop.server.services import Service
from rackloop.server.settings import Settings
from rackloop.server.uploads import Upload

_LEASE = "model trainer"
_WORKER = "rackloop.controllers.model_worker"


def routes(context: Context) -> Routes:
    api, upload = _Api(context), context.uploads.route
    return {
        Scope.READ: [web.get(PATH, api.listing), web.get(f"{PATH}/version", api.fetch)],
        Scope.CONTROL: [
            upload(f"{PATH}/version", api.store),
            upload(f"{PATH}/problem", api.note_problem),
            web.post(f"{PATH}/activate", api.activate),
            web.post(f"{PATH}/lease", api.lease),
        ],
    }


def services(context: Context) -> list[Service]:
    scopes = Scope.READ, Scope.CONTROL
    return [Service(_to_retrain, lambda own: context.worker("models", _WORKER, own, *scopes))]


def _to_retrain(settings: Settings) -> Config | None:
    scheduled = any(table.retrain for table in model_tables(settings.config))
    return operator_config(settings.config) if scheduled else None


class _Api:
    """An estimator is only bytes here, so the agent never loads scikit-learn."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._shelves = Shelves(context.store.documents)
        self._tables: tuple[Settings | None, dict[str, ModelConfig]] = None, {}

    async def listing(self, request: web.Request) -> web.Response:
        only = [_name(request)] if "name" in request.query else []

        def listed() -> list[Listed]:
            names = only or sorted({*self._configured(), *self._shelves.names()})
            return [self._listed(name) for name in names]

        return json_response(await asyncio.to_thread(listed))

    async def fetch(self, request: web.Request) -> web.Response:
        name, number = _name(request), _number(request)
        body = await asyncio.to_thread(lambda: self._shelves.fetch(name, number).encode())
        return web.Response(body=body)

    async def store(self, request: web.Request, upload: Upload) -> web.Response:
        name = _name(request)
        check_msgpack(upload.body)
        try:
            packed = await asyncio.to_thread(Packed.decode, upload.body)
        except msgspec.DecodeError as error:
            raise BadInput(f"not a version of a model: {error}") from None
        version, table = packed.version, self._configured().get(name)
        if not {OWN, version.baseline} <= version.errors.keys():
            raise BadInput("a version needs its own error and that of its baseline")
        if obstacle := version.obstacle(table.definition() if table else ""):
            raise BadInput(f"the agent could not use this version of {name!r}: {obstacle}")
        return json_response(await asyncio.to_thread(self._shelves.add, name, packed))

    async def activate(self, request: web.Request) -> web.Response:
        name, number = _name(request), _number(request)
        listed = await asyncio.to_thread(self._listed, name)
        if not (listed.kind or listed.versions):
            raise BadInput(f"no model is named {name!r}")
        if obstacle := listed.obstacles.get(number):
            raise BadInput(f"version {number} of {name!r} cannot be used: {obstacle}")
        await asyncio.to_thread(self._shelves.activate, name, number)
        return web.Response(status=204)

    async def note_problem(self, request: web.Request, upload: Upload) -> web.Response:
        problem = upload.body.decode(errors="replace")
        await asyncio.to_thread(self._shelves.note_problem, _name(request), problem)
        return web.Response(status=204)

    async def lease(self, request: web.Request) -> web.Response:
        return json_response(bool(await asyncio.to_thread(self._context.store.hold, [_LEASE])))

    def _configured(self) -> dict[str, ModelConfig]:
        if (settings := self._context.settings) is not self._tables[0]:
            self._tables = settings, {each.name: each for each in model_tables(settings.config)}
        return self._tables[1]

    def _listed(self, name: str) -> Listed:
        shelf, table = self._shelves.read(name), self._configured().get(name)
        definition, versions = table.definition() if table else "", shelf.versions()
        return Listed(
            name=name,
            kind=table.kind if table else "",
            definition=definition,
            active=shelf.active,
            versions=versions,
            obstacles={it.number: why for it in versions if (why := it.obstacle(definition))},
            problem=shelf.problem,
        )


def _name(request: web.Request) -> str:
    name = request.query.get("name", "")
    if not (0 < len(name) <= LONGEST_NAME and name.isprintable()):
        raise BadInput(f"`name` must be 1 to {LONGEST_NAME} printable characters")
    return name


def _number(request: web.Request) -> int:
    number = request.query.get("version", "")
    if not (number.isascii() and number.isdecimal() and len(number) < 18):
        raise BadInput("`version` must be a whole number")
    return int(number)
