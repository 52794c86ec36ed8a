"""Signing a browser in, by a token or by the link that is printed at the start.

The link may reach a log, so it holds no token. Either way the browser gets a cookie, which loads
the pages, and a secret that only reads, which they keep where no other origin gets it.
"""

import hmac
from collections.abc import Callable

from aiohttp import web

from rackloop.core.clock import HOUR, Clock
from rackloop.server.access import Access, Grant, Scope, cookie_name
from rackloop.server.responses import json_response
from rackloop.server.tokens import new_secret

LIFETIME_NS = HOUR


class SignIn:
    def __init__(
        self, access: Access, clock: Clock, simulated: Callable[[], bool] = lambda: False
    ) -> None:
        self._access = access
        self._clock = clock
        self._simulated = simulated
        self._code = new_secret()
        self._expires_ns = clock() + LIFETIME_NS
        self._used = False

    @property
    def link_path(self) -> str:
        return f"/sign-in?code={self._code}"

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/sign-in", self._by_link, allow_head=False),
            # Another origin can send neither this method nor an Authorization header.
            web.delete("/sign-in", self._sign_out),
        ]

    def reader_routes(self) -> list[web.RouteDef]:
        return [web.post("/sign-in", self._by_token)]

    async def _by_link(self, request: web.Request) -> web.Response:
        # Without a valid code the home page asks for a token, unless the browser is signed in.
        response = web.Response(status=303, headers={"Location": "/", "Cache-Control": "no-store"})
        if self._redeem(request.query.get("code", "")):
            secret = self._access.issue(Grant.of("browser", Scope.READ))
            _set_cookie(request, response, self._access.cookie_for(secret))
            response.headers["Location"] = f"/#/?reader={self._access.reader_for(secret)}"
            if self._simulated():
                token = self._access.issue(Grant.of("visitor", Scope.READ, Scope.CONTROL))
                response.headers["Location"] += f"&token={token}"
        return response

    async def _by_token(self, request: web.Request) -> web.Response:
        response = web.Response(status=204)
        if token := request.headers.get("Authorization", "").partition("Bearer ")[2].strip():
            response = json_response({"reader": self._access.reader_for(token)})
            _set_cookie(request, response, self._access.cookie_for(token))
        return response

    async def _sign_out(self, request: web.Request) -> web.Response:
        response = web.Response(status=204)
        response.del_cookie(cookie_name(request))
        return response

    def _redeem(self, code: str) -> bool:
        if self._used or self._clock() > self._expires_ns:
            return False
        self._used = hmac.compare_digest(code.encode(errors="replace"), self._code.encode())
        return self._used


def _set_cookie(request: web.Request, response: web.Response, secret: str) -> None:
    response.set_cookie(
        cookie_name(request), secret, httponly=True, samesite="Lax", secure=request.secure
    )
