"""HTTP answers in JSON. Failures always are: Telegraf repeats a write for ever otherwise."""

from collections.abc import Mapping

import msgspec
from aiohttp import web

# InfluxDB 2's names for statuses.
_CODES = {
    400: "invalid",
    401: "unauthorized",
    403: "forbidden",
    404: "not found",
    405: "method not allowed",
    413: "request too large",
    415: "unsupported media type",
    503: "unavailable",
}
_HEADERS = {
    401: {"WWW-Authenticate": 'Basic realm="rackloop: any user name, a token as the password"'},
    503: {"Retry-After": "1"},
}
_END_CHARACTERS = 8192


class Refused(Exception):
    """A request turned away whole; `cause` is its label in rackloop_refused_total."""

    def __init__(self, status: int, cause: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.cause = cause


def json_response(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> web.Response:
    body = msgspec.json.encode(content)
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")


def error_response(request: web.BaseRequest, status: int, message: str) -> web.Response:
    """In the shape that the clients of the requested path expect."""
    if len(message) > 2 * _END_CHARACTERS:  # it quotes the request
        message = f"{message[:_END_CHARACTERS]}…{message[-_END_CHARACTERS:]}"
    # A message may quote a URL or header that was not UTF-8.
    message = message.encode(errors="replace").decode()
    code = _CODES.get(status, "internal error")
    if request.path.startswith("/api/v2/"):
        content = {"code": code, "message": message}
    elif request.path.startswith("/api/v1/"):
        kind = "bad_data" if status == 400 else code.replace(" ", "_")
        content = {"status": "error", "errorType": kind, "error": message}
    else:
        content = {"error": message}
    # The pages have their own form, in place of the browser's box for a password.
    if status == 401 and "X-Requested-With" in request.headers:
        return json_response(content, status, {"WWW-Authenticate": "Bearer"})
    return json_response(content, status, _HEADERS.get(status))
