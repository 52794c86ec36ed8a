"""The link that signs a browser in. It is printed, and so may reach a log: it holds no token."""

import hmac

from aiohttp import web

from rackloop.core.clock import HOUR, Clock
from rackloop.server.access import Access, Grant, Scope, cookie_name
from rackloop.server.tokens import new_secret

LIFETIME_NS = HOUR


class SignIn:
    """Trades one code, once, for a cookie that can only read."""

    def __init__(self, access: Access, clock: Clock) -> None:
        self._access = access
        self._clock = clock
        self._code = new_secret()
        self._expires_ns = clock() + LIFETIME_NS
        self._used = False

    @property
    def link_path(self) -> str:
        return f"/sign-in?code={self._code}"

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/sign-in", self._sign_in, allow_head=False)]

    async def _sign_in(self, request: web.Request) -> web.Response:
        # Without a valid code the home page asks for a token, unless the browser is signed in.
        response = web.Response(status=303, headers={"Location": "/", "Cache-Control": "no-store"})
        if self._redeem(request.query.get("code", "")):
            secret = self._access.issue(Grant.of("browser", Scope.READ))
            response.set_cookie(
                cookie_name(request), secret, httponly=True, samesite="Lax", secure=request.secure
            )
        return response

    def _redeem(self, code: str) -> bool:
        if self._used or self._clock() > self._expires_ns:
            return False
        self._used = hmac.compare_digest(code.encode(errors="replace"), self._code.encode())
        return self._used
