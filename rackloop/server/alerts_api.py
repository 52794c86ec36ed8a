"""Running the notifier in a child process, and the routes for alerts and silences."""

import asyncio
import contextlib
import logging
import math
import re
import secrets
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TypeVar

import msgspec
import numpy as np
from aiohttp import web

from rackloop.analytics.local import Local
from rackloop.analytics.notifying.config import Notifying, load_notifying
from rackloop.analytics.notifying.listed import PATH, ListedAlert, ListedGroup
from rackloop.analytics.notifying.matching import parse_matchers
from rackloop.analytics.notifying.muting import check_silence
from rackloop.analytics.notifying.saving import Overtaken, SavedState
from rackloop.analytics.notifying.silences import (
    DOCUMENT,
    Silence,
    decode_silences,
    with_ended,
    with_silence,
)
from rackloop.analytics.notifying.state import Identity
from rackloop.core.batch import Batch
from rackloop.core.clock import MILLISECOND, SECOND
from rackloop.core.config import Config
from rackloop.core.errors import BadInput, Damaged, RackloopError
from rackloop.core.labels import Matcher
from rackloop.core.samples import Samples
from rackloop.core.series import series_key
from rackloop.server.access import Scope
from rackloop.server.config import Address
from rackloop.server.context import Context, Routes
from rackloop.server.gate import GRANT
from rackloop.server.prometheus_form import Form
from rackloop.server.responses import json_response
from rackloop.server.services import Service
from rackloop.server.settings import Settings
from rackloop.server.sharing import caught_up
from rackloop.storage.leases import LeaseLost

log = logging.getLogger(__name__)

T = TypeVar("T")

_LEASE = "notifier"
_PACKAGE = "rackloop.analytics.notifying"
_TRIAL_S = 120


def routes(context: Context) -> Routes:
    api = _Api(context)
    listings = [web.get(PATH, api.listing), web.get("/api/v1/alerts", api.prometheus_listing)]
    return {
        Scope.READ: [
            *caught_up(listings, context.store),
            web.get(f"{PATH}/silences", api.silences),
        ],
        Scope.CONTROL: [
            web.post(f"{PATH}/silences", api.silence),
            web.post(f"{PATH}/unsilence", api.unsilence),
            web.post(f"{PATH}/test", api.test),
            web.post(f"{PATH}/lease", api.lease),
            web.post(f"{PATH}/figures", api.store_figures),
        ],
    }


def services(context: Context) -> list[Service]:
    def running(notifying: Notifying) -> AbstractAsyncContextManager[None]:
        tables = notifying.config.tables | {"agent": _identity(context.settings)}
        config = Config(tables, notifying.config.path)
        return context.worker("notifier", f"{_PACKAGE}.worker", config, Scope.READ, Scope.CONTROL)

    return [Service(lambda now: now.notifying, running)]


@contextlib.contextmanager
def telling_of_failure(settings: Settings) -> Iterator[None]:
    """Put round the opening of the store, before there is a notifier to tell anybody."""
    try:
        yield
    except RackloopError as error:
        is_in_use = isinstance(error.__context__, BlockingIOError)  # by an agent that works
        if not is_in_use and (notifying := load_notifying(settings.config)):
            from rackloop.analytics.notifying.notifier import tell_of_failed_start

            if not tell_of_failed_start(notifying, _identity(settings), str(error)):
                log.warning("waiting before the exit, or every restart would send another notice")
                time.sleep(notifying.alerts.group_interval / SECOND)
        raise


def _identity(settings: Settings) -> Identity:
    return Identity(settings.pusher.host_label, settings.agent.listen, settings.store.place)


class _Api:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._documents = context.store.documents

    async def listing(self, request: web.Request) -> web.Response:
        """With `silence`, only those silences count."""
        form = Form(b"", request.rel_url.raw_query_string)
        matchers = [each for text in form.texts("match") for each in parse_matchers(text)]
        return json_response(await self._groups(form.limit(), form.texts("silence"), matchers))

    async def prometheus_listing(self, request: web.Request) -> web.Response:
        alerts = [_for_prometheus(each) for own in await self._groups(None) for each in own.alerts]
        return json_response({"status": "success", "data": {"alerts": alerts}})

    async def _groups(
        self, most: int | None, ids: Sequence[str] = (), matchers: Sequence[Matcher] = ()
    ) -> list[ListedGroup]:
        context = self._context

        def work() -> list[ListedGroup]:
            from rackloop.analytics.notifying.listing import list_alerts  # loads ClusterShell

            causes = []
            with contextlib.suppress(Overtaken, Damaged):
                causes = [*SavedState(self._documents).load().causes.values()]
            local, config = Local(context.store, context.engine), context.settings.config
            silences = [each for each in self._silences() if each.id in ids or not ids]
            return list_alerts(local, config, silences, causes, most, context.clock(), matchers)

        return await asyncio.get_running_loop().run_in_executor(context.queries, work)

    async def silences(self, request: web.Request) -> web.Response:
        return json_response(await asyncio.to_thread(self._silences))

    def _silences(self) -> list[Silence]:
        return decode_silences(self._documents.read(DOCUMENT).value)

    async def silence(self, request: web.Request) -> web.Response:
        given, now_ns = await _body(request, Silence, "a silence"), self._context.clock()
        new = msgspec.structs.replace(
            given,
            id=given.id or secrets.token_hex(4),
            start_ns=given.start_ns or now_ns,
            author=given.author or request[GRANT].name,
        )

        def store() -> None:
            check_silence(new, now_ns)
            self._documents.change(DOCUMENT, lambda old: with_silence(old, new, now_ns))

        await asyncio.to_thread(store)
        log.info("the token %s set the silence %s", request[GRANT].name, new.id)
        return json_response(new)

    async def unsilence(self, request: web.Request) -> web.Response:
        ids, now_ns = request.query.getall("id", []), self._context.clock()
        if not ids:
            raise BadInput("name a silence by its `id`")
        change = self._documents.change
        await asyncio.to_thread(change, DOCUMENT, lambda old: with_ended(old, ids, now_ns))
        log.info("the token %s ended the silence %s", request[GRANT].name, ", ".join(ids))
        return web.Response(status=204)

    async def test(self, request: web.Request) -> web.Response:
        config = self._context.settings.config.only("alerts", "notify")
        if not self._context.settings.notifying:
            raise BadInput("the agent's config has no [[notify]] table; see docs/alerts.md")
        stdin = msgspec.json.encode([config.tables, config.path and str(config.path.absolute())])
        pipe, command = asyncio.subprocess.PIPE, (sys.executable, "-P", "-m", f"{_PACKAGE}.trial")
        process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
        try:
            trials, _ = await asyncio.wait_for(process.communicate(stdin), _TRIAL_S)
        except TimeoutError:
            raise RackloopError(f"a receiver did not answer within {_TRIAL_S} s") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
        if process.returncode:
            raise RackloopError("the test could not be run; the agent's log has the cause")
        return web.Response(body=trials, content_type="application/json")

    async def lease(self, request: web.Request) -> web.Response:
        def hold() -> int | None:
            store = self._context.store
            if not self._context.settings.notifying:
                return None
            with contextlib.suppress(LeaseLost):
                if token := store.hold([_LEASE]).get(_LEASE):
                    store.leases.confirm(_LEASE, token)
                return token
            return None

        return json_response(await asyncio.to_thread(hold))

    async def store_figures(self, request: web.Request) -> web.Response:
        """Written at once, since that is how the notifier learns whether the store takes writes."""
        figures = await _body(request, list[tuple[str, str, float]], "a list of figures")
        context, keys = self._context, []
        labels = {"host": context.settings.pusher.host_label}
        if context.store.shared:  # two of its agents may be on one host
            labels["port"] = str(Address.parse(context.settings.agent.listen).port)
        for name, receiver, _ in figures:
            if not re.fullmatch(r"[a-z_]+", name):
                raise BadInput(f"{name[:100]!r} cannot name a figure")
            keys.append(series_key(f"rackloop_notify_{name}", labels | {"receiver": receiver}))
        times = np.full(len(keys), context.clock() // MILLISECOND * MILLISECOND)
        values = np.array([value for *_, value in figures], np.float64)
        await context.ingest.batch(Batch(keys, Samples.of(np.arange(len(keys)), times, values)))
        return web.Response(status=204)


async def _body(request: web.Request, kind: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(await request.read(), type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadInput(f"not {what}: {error}") from None


def _for_prometheus(alert: ListedAlert) -> dict[str, object]:
    value = math.nan if alert.value is None else alert.value
    text = np.format_float_scientific(value, trim="-")
    return {
        "labels": alert.labels,
        "annotations": alert.annotations,
        "state": alert.state,
        "activeAt": alert.since,
        "value": {"nan": "NaN", "inf": "+Inf", "-inf": "-Inf"}.get(text, text),
    }
