"""What every request passes: the check of its scope, and the turning of failures into answers."""

import asyncio
import logging
from collections.abc import Iterable, Mapping

from aiohttp import web
from aiohttp.typedefs import Handler

from rackloop.core.counters import Counters
from rackloop.core.errors import BadInput, RackloopError, TooLarge, Unavailable
from rackloop.server.access import Access, Grant, Scope
from rackloop.server.responses import Refused, error_response

log = logging.getLogger(__name__)

GRANT = web.RequestKey("grant", Grant)
FORM_BYTES = 4 << 20  # a body that is not a write, such as a query


class Gate:
    """An application whose routes can only be added together with their scope."""

    def __init__(
        self,
        routes: Mapping[Scope, Iterable[web.AbstractRouteDef]],
        access: Access,
        counters: Counters,
    ) -> None:
        self._access = access
        self._counters = counters
        self._in_flight = 0
        self._draining = False
        self.app = web.Application(middlewares=[self._pass], client_max_size=FORM_BYTES)
        self._scopes: dict[web.AbstractRoute, Scope] = {}
        for scope, group in routes.items():
            self.app.add_routes(group)
            # Asked of the router, which also has the HEAD that comes with each GET.
            for route in self.app.router.routes():
                self._scopes.setdefault(route, scope)

    async def drain(self, seconds: float) -> None:
        """Turn new requests away, and wait this long at most for the others to finish."""
        # aiohttp's own shutdown stops reading first, which would cut uploads off.
        self._draining = True
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        while self._in_flight and loop.time() < deadline:
            await asyncio.sleep(0.01)

    @web.middleware
    async def _pass(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        match = request.match_info
        scope = Scope.ANY if match.http_exception else self._scopes[match.route]
        self._in_flight += 1
        try:
            request[GRANT] = self._access.authorise(request, scope)
            if self._draining:
                raise Unavailable("the agent is stopping")
            return await handler(request)
        except Exception as error:
            if request.writer.output_size:
                raise  # half an answer is out, and only a broken connection can say so
            return self._answer(request, scope, error)
        finally:
            self._in_flight -= 1

    def _answer(self, request: web.Request, scope: Scope, error: Exception) -> web.Response:
        message = str(error)
        match error:
            case Refused():
                status, cause = error.status, error.cause
            case TooLarge():
                status, cause = 413, "too_large"
            case web.HTTPRequestEntityTooLarge():
                status, cause = 413, "too_large"
                message = f"the body of this request may have {FORM_BYTES >> 20} MiB"
            case BadInput():
                status, cause = 400, "bad_request"
            case RecursionError() if request.body_exists:
                status, cause, message = 400, "bad_request", "the body is nested too deeply"
            case Unavailable():
                status, cause = 503, "unavailable"
            case web.HTTPException():
                status, cause = error.status, "bad_request"
                message = f"{request.method} {request.path}: {error.reason.lower()}"
            case RackloopError():
                status, cause = 500, "internal"
            case ConnectionError():
                status, cause = 400, "incomplete"
            case _:
                # The path only: the query string may hold a token.
                log.error("%s %r failed", request.method, request.path, exc_info=error)
                status, cause, message = 500, "internal", "internal error; see the agent's log"
        if scope is Scope.WRITE or isinstance(error, Refused):
            self._counters.add("rackloop_refused_total", cause=cause)
        return error_response(request, status, message)
