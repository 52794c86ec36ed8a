"""The agent process: puts the parts together, and takes them apart in the opposite order."""

import asyncio
import contextlib
import logging
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import uvloop
from aiohttp import web

from rackloop.core.clock import Clock, system_clock
from rackloop.core.counters import Counters
from rackloop.core.errors import RackloopError
from rackloop.core.garbage import collect_as_a_server
from rackloop.server import (
    admission_api,
    alerts_api,
    application_api,
    control_api,
    deletion_api,
    documents_api,
    export_api,
    greeting,
    hints_api,
    influx_api,
    job_reports_api,
    jobs_api,
    models_api,
    native_api,
    operators_api,
    pages,
    placement_api,
    power_api,
    prometheus_api,
    senders_api,
    slurm_service,
)
from rackloop.server.access import OWNER, Access, Scope
from rackloop.server.children import Child
from rackloop.server.config import Address
from rackloop.server.context import Context, Guest
from rackloop.server.forwarding import forwarding
from rackloop.server.gate import Gate
from rackloop.server.ingest import Ingest
from rackloop.server.listening import answer_on, listen, local_url, serving, tls_context
from rackloop.server.mqtt import Subscriber
from rackloop.server.mqtt_frames import taking_frames
from rackloop.server.own_series import storing_own_series
from rackloop.server.reloading import reloaded
from rackloop.server.services import Service, Services, off_the_loop
from rackloop.server.settings import Settings
from rackloop.server.sharing import caught_up
from rackloop.server.sign_in import SignIn
from rackloop.server.status import Status
from rackloop.server.subscriptions import subscribing
from rackloop.server.tokens import owner_secret
from rackloop.server.tuning import tune_process
from rackloop.server.uploads import Uploads
from rackloop.storage import warm_up
from rackloop.storage.jobs.table import JobTable
from rackloop.storage.promql import engine
from rackloop.storage.relabelling import Relabelling
from rackloop.storage.store import Store

log = logging.getLogger(__name__)

QUERY_THREADS = 4
_IDLE_S, _IDLE_CPU_S = 0.5, 0.05
# Each has `routes(context)` and `services(context)`.
_FEATURES = (
    jobs_api,
    slurm_service,
    operators_api,
    pages,
    job_reports_api,
    alerts_api,
    models_api,
    control_api,
    power_api,
    hints_api,
    application_api,
    admission_api,
    placement_api,
)


def run(
    load: Callable[[], Settings],
    with_pusher: bool = False,
    clock: Clock = system_clock,
    guest: Guest | None = None,
) -> None:
    """Serve until SIGTERM or SIGINT. SIGHUP loads the settings again."""
    settings = load()
    tune_process()
    # Until the loop takes the signals over, either of them abandons the start.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as parts:
        uvloop.run(_Agent(settings, with_pusher, clock, parts).serve(load, guest))


async def _finishes(work: asyncio.Task[None], signals: asyncio.Queue[int]) -> bool:
    """Before a signal to stop comes."""

    async def stopped() -> None:
        while await signals.get() == signal.SIGHUP:
            pass

    stop = asyncio.create_task(stopped())
    await asyncio.wait([work, stop], return_when=asyncio.FIRST_COMPLETED)
    if not stop.cancel():
        return False
    work.result()
    return True


class _Agent:
    """Making one does what can fail or take long, the quickest checks first."""

    def __init__(
        self, settings: Settings, with_pusher: bool, clock: Clock, parts: contextlib.ExitStack
    ) -> None:
        self.clock, self.parts = clock, parts
        self.with_pusher = with_pusher
        self.access = Access(settings.access)
        self.tls = tls = tls_context(settings.agent)
        self.broker = broker = settings.agent.broker()
        listener = parts.enter_context(listen(Address.parse(settings.agent.listen)))
        self.listeners = {listener: tls}
        self.url = local_url(listener, settings.agent.tls_certificate)
        self.access.add(owner_secret(), OWNER)

        # A plain port for the children, since a certificate need not be valid for loopback.
        inner = parts.enter_context(listen(Address("127.0.0.1", 0)))
        self.inner_listeners = {inner: None}

        self.counters = Counters()
        with greeting.noting_compilation() as notice:
            with alerts_api.telling_of_failure(settings):
                self.store = parts.enter_context(Store.open(settings.store, self.counters, clock))
            if settings.relabel:
                self.store.catalogue.relabel = Relabelling(settings.relabel)
            warm_up.writing()
            self.ingest = Ingest(self.store, self.counters, clock)
            parts.callback(self.ingest.close)
            self.ingest.warm_up()
        self.engine = engine.Engine(self.store)
        self.engine.virtual = settings.virtual
        self.queries = ThreadPoolExecutor(QUERY_THREADS, "query")
        parts.callback(self.queries.shutdown, wait=False, cancel_futures=True)
        # Otherwise an agent with an empty store leaves that to the first query, if one comes.
        self.preload_queries = bool(
            notice.given
            or with_pusher
            or settings.operator_intervals_ns
            or settings.loop_intervals_ns
        )
        self.has_history = self.store.span() is not None

        self.sign_in = SignIn(self.access, clock, lambda: self.context.simulated)
        self.uploads = Uploads(settings.agent.upload_timeout)
        self.mqtt = Subscriber(broker, self.counters) if broker else None
        self.context = Context(
            settings,
            self.store,
            JobTable(self.store.documents, clock),
            self.engine,
            self.ingest,
            self.uploads,
            self.queries,
            self.counters,
            clock,
            self.access,
            local_url(inner),
        )
        self.pusher = self._pusher() if with_pusher else None
        self.status = Status(
            settings, self.store, self.counters, self.uploads, self.context.children, self.mqtt
        )

    async def serve(self, load: Callable[[], Settings], guest: Guest | None) -> None:
        signals: asyncio.Queue[int] = asyncio.Queue()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
        gate = Gate(self._routes(*[guest] if guest else []), self.access, self.counters)
        labels = {"host": self.context.settings.pusher.host_label}
        if self.store.shared:  # two of its agents may be on one host
            labels["port"] = self.url.rpartition(":")[2]
        async with contextlib.AsyncExitStack() as running:
            # Closed under the loop's signal handlers, so that a second signal cuts no seal short.
            running.enter_context(self.parts.pop_all())
            own_series = storing_own_series(self.status, self.ingest, labels, self.clock)
            await running.enter_async_context(own_series)
            runner = await running.enter_async_context(serving(gate, self.inner_listeners))
            if guest:
                self._preload()
                preparation = await running.enter_async_context(guest.running(self.context))
                if not await _finishes(preparation, signals):
                    return
            await answer_on(runner, self.listeners)
            if self.mqtt:
                relays = self.context.settings.agent.mqtt_relays
                frames = taking_frames(self.mqtt, self.ingest, relays, self.counters)
                await running.enter_async_context(frames)
            services = self._services()
            running.push_async_callback(services.stop)
            await services.follow(self.context.settings)
            # The pusher is the last to start, so it stops first, while it can still deliver.
            if self.pusher:
                await running.enter_async_context(self.pusher.running(self.context.children))
            collect_as_a_server()
            greeting.greet(self.context.settings, self.url, self.sign_in.link_path)
            if guest:
                guest.greet(self.url)
            if self.with_pusher:
                announcement = greeting.announce_first_reading(self.store, self.url, self.clock)
                running.callback(asyncio.create_task(announcement).cancel)
            if self.preload_queries:
                self._preload()
            elif self.has_history:
                running.callback(asyncio.create_task(self._preload_when_idle()).cancel)
            while await signals.get() == signal.SIGHUP:
                await self._reload(load, services)

    def _preload(self) -> None:
        self.queries.submit(warm_up.reading)
        self.queries.submit(engine.warm_up)

    async def _preload_when_idle(self) -> None:
        """After a restart, the senders' backlogs come first."""
        while True:
            used_s = time.process_time()
            await asyncio.sleep(_IDLE_S)
            if time.process_time() - used_s < _IDLE_CPU_S:
                return self._preload()

    async def _reload(self, load: Callable[[], Settings], services: Services) -> None:
        if settings := await reloaded(self.context.settings, load, self.access, self.tls):
            self.context.settings = self.status.settings = settings
            self.engine.virtual = settings.virtual
            try:
                await services.follow(settings)
            except RackloopError as error:
                log.error("part of the new config is not in force: %s", error)
            if self.pusher:
                self.pusher.hang_up()
            log.info("reloaded the config")

    def _services(self) -> Services:
        context, broker = self.context, self.broker
        store, ingest, counters, clock = self.store, self.ingest, self.counters, self.clock
        services = [
            Service(
                lambda now: now.forwards,
                lambda own: off_the_loop(forwarding(own, store, counters, clock)),
            ),
            *(service for feature in _FEATURES for service in feature.services(context)),
        ]
        if broker:
            subscriptions = Service(
                lambda now: now.subscriptions,
                lambda own: subscribing(own, broker, store, ingest, counters, clock),
            )
            services.insert(0, subscriptions)
        return Services(services)

    def _routes(self, *guests: Guest) -> dict[Scope, list[web.RouteDef]]:
        store, clock, queries = self.store, self.clock, self.queries
        routes = {
            Scope.OPEN: [*influx_api.ping_routes(), *self.sign_in.routes()],
            Scope.ANY: [*influx_api.start_up_routes()],
            Scope.WRITE: [
                *influx_api.write_routes(self.ingest, self.uploads),
                *native_api.write_routes(self.ingest, self.uploads),
                *senders_api.write_routes(self.ingest, self.uploads, store, clock),
            ],
            Scope.READ: [
                *caught_up(prometheus_api.routes(self.engine, store, clock, queries), store),
                *caught_up(export_api.routes(store, clock, queries), store),
                *self.status.routes(),
                *self.sign_in.reader_routes(),
            ],
            Scope.CONTROL: [
                *deletion_api.routes(store),
                *documents_api.routes(store.documents, self.uploads),
            ],
        }
        added = [feature.routes(self.context) for feature in _FEATURES]
        for more in added + [guest.routes(self.context) for guest in guests]:
            for scope, own in more.items():
                routes.setdefault(scope, []).extend(own)
        return routes

    def _pusher(self) -> Child:
        settings = self.context.settings
        arguments = ["rackloop", "push", "--to", self.context.inner_url]
        if settings.pusher.disk_megabytes != 0 and not settings.pusher.spool:
            arguments += ["--spool", str(settings.store.data / "spool")]
        if settings.config.path:
            arguments += ["--config", str(settings.config.path.absolute())]
        return Child("pusher", arguments, self.context.child_env("pusher", Scope.WRITE))
