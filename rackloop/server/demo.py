"""An agent with a simulated machine for a child, and the routes that break that machine."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import msgspec
from aiohttp import web
from msgspec.structs import replace

from rackloop.client.demo import BUDGET, PATH, PUMP, DemoStatus, Fault, Mail, Switch
from rackloop.core.config import Config, suggest
from rackloop.core.errors import BadInput, RackloopError
from rackloop.core.power import REQUESTS, Cut, Requests
from rackloop.core.timetext import format_duration
from rackloop.server import agent
from rackloop.server.access import Scope
from rackloop.server.config import Address
from rackloop.server.context import Context, Routes
from rackloop.server.demo_mailbox import Mailbox
from rackloop.server.gate import GRANT
from rackloop.server.greeting import command, say
from rackloop.server.listening import listen
from rackloop.server.responses import json_response
from rackloop.server.settings import Settings
from rackloop.server.uploads import Upload
from rackloop.simulator.live import site
from rackloop.storage.config import default_data_folder

_FAULTS = {
    PUMP: Fault(
        PUMP,
        "Fail a pump",
        "Mend the pump",
        f"The water of the rack {site.FAILING_RACK} warms up whatever its set point. Within "
        "two minutes the loops cap its nodes, and keep new jobs off them.",
    ),
    BUDGET: Fault(
        BUDGET,
        "Cut the budget",
        "Lift the cut",
        f"The power budget falls to {site.CUT_WATTS / 1000:g} kW. Within seconds the loops cap "
        "the nodes, and hold the jobs that do not fit.",
    ),
}
_MAIL_HEADERS = {
    "Content-Security-Policy": (
        "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",  # its address may hold a browser's secret
    "Cache-Control": "no-store",
}
_GLANCE_S = 0.05


def run(
    data: Path | None,
    address: str | None,
    history_ns: int,
    config: Callable[[int], Config] = site.site_config,
) -> None:
    """`config` is given the port of the mailbox, and is asked again on SIGHUP."""
    store = _store_folder(data)
    with listen(Address("127.0.0.1", 0)) as mail:
        port = mail.getsockname()[1]
        agent.run(
            lambda: Settings.load(config(port), store, address), guest=_Demo(mail, history_ns)
        )


def _store_folder(data: Path | None) -> Path:
    """One level down, where no real agent that is given the same folder finds armed loops."""
    data = data or default_data_folder().with_name("rackloop-demo")
    if (data / "store.db").exists():
        raise BadInput(f"{data} holds an agent's store; give the demo another folder with --data")
    return data / "simulated-store"


class _Demo:
    def __init__(self, mail: socket.socket, history_ns: int) -> None:
        self._history_ns = history_ns
        self._mailbox = Mailbox(mail, self._announce)
        self._url = ""
        self._pump_has_failed = False
        self._is_live = False  # the simulator asks for the faults once it has caught up

    def routes(self, context: Context) -> Routes:
        async def status(request: web.Request) -> web.Response:
            self._is_live |= request[GRANT].name == site.SIMULATOR
            cuts = await asyncio.to_thread(_cluster_cuts, context)
            active = {PUMP: self._pump_has_failed, BUDGET: bool(cuts)}
            faults = [replace(fault, active=active[name]) for name, fault in _FAULTS.items()]
            return json_response(DemoStatus(faults, self._mailbox.headings()))

        async def switch(request: web.Request, upload: Upload) -> web.Response:
            name, active = msgspec.structs.astuple(_switch_in(upload.body))
            if name == PUMP:
                self._pump_has_failed = active
            else:
                await asyncio.to_thread(_cut_budget, context, active)
            return await status(request)

        return {
            Scope.READ: [web.get(PATH, status), web.get(f"{PATH}/mail", self._mail)],
            Scope.CONTROL: [context.uploads.route(f"{PATH}/faults", switch)],
        }

    @contextlib.asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[asyncio.Task[None]]:
        context.simulated = True
        say(
            f"Simulating a machine's last {format_duration(self._history_ns)}, and training models."
        )
        await asyncio.to_thread(_cut_budget, context, False)
        simulator = context.worker(
            site.SIMULATOR,
            "rackloop.simulator.live.worker",
            context.settings.config,
            *(Scope.READ, Scope.WRITE, Scope.CONTROL),
            **{site.HISTORY_VARIABLE: str(self._history_ns), "OMP_NUM_THREADS": "1"},
        )
        async with self._mailbox.receiving(), simulator:
            preparation = asyncio.create_task(self._until_live(context))
            try:
                yield preparation
            finally:
                preparation.cancel()

    def greet(self, url: str) -> None:
        self._url = url
        say(
            "The machine is simulated, and no real device can be reached. Break it from the pages, "
            "or by:\n"
            f"  {command(url, 'demo', 'start', PUMP)}\n"
            f"  {command(url, 'demo', 'start', BUDGET)}"
        )

    async def _until_live(self, context: Context) -> None:
        while not self._is_live:
            if any(child.restarts for child in context.children):
                raise RackloopError("the simulator did not start; its error is above")
            await asyncio.sleep(_GLANCE_S)

    async def _mail(self, request: web.Request) -> web.Response:
        mail = self._mailbox.find(request.query.get("number", ""))
        if request.query.get("format") == "text":
            return web.Response(text=mail.text(), headers=_MAIL_HEADERS)
        return web.Response(text=mail.page(), content_type="text/html", headers=_MAIL_HEADERS)

    def _announce(self, mail: Mail) -> None:
        reading = command(self._url, "demo", "mail", str(mail.number))
        say(f"Mail, caught here: {mail.subject}\n  Read:  {reading}")


def _switch_in(body: bytes) -> Switch:
    try:
        switch = msgspec.json.decode(body, type=Switch)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"not a request to start or end a fault: {error}") from None
    if switch.name not in _FAULTS:
        hint = suggest(switch.name, _FAULTS) or f"; there are {' and '.join(_FAULTS)}"
        raise BadInput(f"there is no fault {switch.name!r:.60}{hint}")
    return switch


def _cluster_cuts(context: Context) -> list[Cut]:
    """Those of `rackloop control budget` count too."""
    requests = Requests.decode(context.store.documents.read(REQUESTS).value).at(context.clock())
    return [cut for cut in requests.cuts if cut.scope == "cluster"]


def _cut_budget(context: Context, active: bool) -> None:
    def edit(document: bytes) -> bytes:
        requests = Requests.decode(document)
        cuts = [cut for cut in requests.cuts if cut.scope != "cluster"]
        cuts += [Cut(watts=site.CUT_WATTS)] if active else []
        return msgspec.json.encode(replace(requests, cuts=tuple(cuts)))

    context.store.documents.change(REQUESTS, edit)
