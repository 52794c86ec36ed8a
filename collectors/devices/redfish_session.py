"""Talking to one Redfish service: its one session, its resources and its collections."""

import asyncio
import contextlib
import re
import time
from typing import Any

from yarl import URL

from rackloop.collectors.devices.web import BadReply, Reply, Web, WebLogin, shown
from rackloop.collectors.source import Problem, Target
from rackloop.core.errors import BadInput

Resource = dict[str, Any]

ROOT = "/redfish/v1/"
MOST_MEMBERS = 10_000

_MOST_PAGES = 1_000
_LOGIN_S = 90.0
_EXPAND_AGAIN_S = 600.0
# After each refusal in a row. BMCs lock an account after a few failures within minutes.
_PAUSES_S = (300, 1200, 3600, 6 * 3600)
_SUMMARY = ("Id", "Name", "Description", "href")  # what may come with a mere link
_JSON = {"Accept": "application/json", "OData-Version": "4.0"}


def inner(value: object, *names: str) -> Resource:
    """The object under those names, or an empty one where it is null, absent or malformed."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def entries(value: object) -> list[Resource]:
    """The objects of an array. Some firmware gives a lone one without its array."""
    values = value if isinstance(value, list) else [value]
    return [each for each in values if isinstance(each, dict)]


def text(resource: Resource, name: str) -> str:
    value = resource.get(name)
    return value if isinstance(value, str) else ""


def link(resource: Resource, *names: str) -> str:
    return text(inner(resource, *names), "@odata.id")


def is_expanded(member: Resource) -> bool:
    return any(name[:1] != "@" and name not in _SUMMARY for name in member)


class RedfishSession:
    """For one task at a time. Logs in when first used, and again when the session has expired."""

    def __init__(self, config: WebLogin, target: Target) -> None:
        self._config = config
        self._web = Web(config, target)
        if self._web.url.path_qs.rstrip("/") not in ("", ROOT.rstrip("/")):
            raise BadInput("the address of a Redfish service has no path")
        self._credentials: dict[str, str] | None = None
        self._own_url: URL | None = None  # of the session, for deleting it
        self._login: asyncio.Task[None] | None = None
        self._expansion = ""
        self._plain_until_s: dict[str, float] = {}  # collections that would not expand
        self._refusals = 0
        self._paused_until_s = 0.0
        self._refusal = ""

    async def get(self, uri: str) -> Resource:
        resource, _ = await self.get_with_etag(uri)
        return resource

    async def get_with_etag(self, uri: str) -> tuple[Resource, str]:
        reply = await self.request("GET", uri)
        if reply.status == 403 and error_id(reply) == "PasswordChangeRequired":
            what = f"the password of {self._config.user!r} must be changed before it can be used"
            raise Problem(what, "set a new one in the BMC")
        resource = reply.check().json()
        if not isinstance(resource, dict):
            raise BadReply(f"{shown(reply.url)} sent JSON that is no Redfish resource")
        if "error" in resource:
            name = error_id(reply)
            status = 404 if name in ("ResourceMissingAtURI", "ResourceNotFound") else 0
            raise BadReply(f"{shown(reply.url)} answered with the error {name}", status=status)
        return resource, _sendable(reply.headers.get("ETag") or text(resource, "@odata.etag"))

    async def members(self, uri: str) -> list[Resource]:
        """Those of every page. Each is whole if the service expands them, or else only a link."""
        if not self._expansion or time.monotonic() < self._plain_until_s.get(uri, 0):
            return await self._pages(uri)
        with contextlib.suppress(BadReply):
            return await self._pages(f"{uri}{'&' if '?' in uri else '?'}{self._expansion}")
        self._plain_until_s[uri] = time.monotonic() + _EXPAND_AGAIN_S
        return await self._pages(uri)

    async def request(self, method: str, uri: str, payload: object = None, etag: str = "") -> Reply:
        url = self._web.resolve(uri)
        is_new = self._credentials is None
        headers = _JSON | await self._log_in() | ({"If-Match": etag} if etag else {})
        reply = await self._web.request(method, url, headers, payload)
        if reply.status != 401:
            self._refusals = 0
            return reply
        if self._config.password is None:
            raise Problem(f"{shown(url)} asks for a login", "set user and password")
        had_session = "X-Auth-Token" in (self._credentials or {})
        await self._log_out()
        if had_session and not is_new:
            return await self.request(method, uri, payload, etag)
        raise self._pause(reply)

    async def close(self) -> None:
        try:
            with contextlib.suppress(Problem):
                await self._finish_login()
            with contextlib.suppress(Problem):
                await self._log_out()
        finally:
            if self._login:
                self._login.cancel()
            await self._web.close()

    async def _pages(self, uri: str) -> list[Resource]:
        members: dict[object, Resource] = {}  # pages may overlap when a collection changes
        first = uri.partition("?")[0]
        for _ in range(_MOST_PAGES):
            page = await self.get(uri)
            if not isinstance(page.get("Members"), list) and page.get("Members@odata.count") != 0:
                raise BadReply(f"{first} is no Redfish collection", "check the address")
            for member in entries(page.get("Members")):
                key = (link(member), text(member, "Id"), text(member, "Name"))
                members[key if key[0] else len(members)] = member
            if len(members) > MOST_MEMBERS:
                raise BadReply(f"{first} has more than {MOST_MEMBERS:,} members")
            previous = uri
            uri = text(page, "Members@odata.nextLink") or text(page, "@odata.nextLink")
            if uri in ("", previous) or not page.get("Members"):
                return list(members.values())
        raise BadReply(f"{first} has more than {_MOST_PAGES:,} pages")

    async def _log_in(self) -> dict[str, str]:
        if time.monotonic() < self._paused_until_s:
            raise self._refused()
        if self._credentials is None and not self._login:
            root = await self._read_root()
            service = link(root, "SessionService").rstrip("/")
            sessions = link(root, "Links", "Sessions") or (service and f"{service}/Sessions")
            if sessions and self._config.password:
                self._login = asyncio.create_task(self._open_session(self._web.resolve(sessions)))
            else:
                self._credentials = self._config.credentials()
        await self._finish_login()
        return self._credentials or {}

    async def _finish_login(self) -> None:
        # A login outlives a cancelled poll. Cut off, it would open a session that nobody knows.
        if login := self._login:
            await asyncio.wait([login])
            self._login = None
            login.result()

    async def _read_root(self) -> Resource:
        reply = await self._web.request("GET", self._web.resolve(ROOT), _JSON)
        # Recorded trees often lack it, and some proxies guard it.
        root = {} if reply.status in (401, 403, 404) else inner(reply.check().json())
        offer = inner(root, "ProtocolFeaturesSupported", "ExpandQuery")
        which = "." if offer.get("NoLinks") else "*" if offer.get("ExpandAll") else ""
        levels = "($levels=1)" if offer.get("Levels") else ""
        self._expansion = which and f"$expand={which}{levels}"
        return root

    async def _open_session(self, url: URL) -> None:
        assert self._config.password
        login = {"UserName": self._config.user, "Password": self._config.password.text}
        try:
            async with asyncio.timeout(_LOGIN_S):
                reply = await self._web.request("POST", url, _JSON, login)
        except TimeoutError:
            raise Problem(f"{shown(url)} does not answer the login") from None
        if reply.status < 300 and (token := _sendable(reply.headers.get("X-Auth-Token", ""))):
            self._credentials = {"X-Auth-Token": token}
            with contextlib.suppress(BadReply, ValueError):
                # Only its path: a BMC may call itself by a name that the address does not use.
                place = URL(reply.headers.get("Location") or link(inner(reply.json())))
                self._own_url = self._web.resolve(place.raw_path) if place.path.strip("/") else None
        elif reply.status < 300 or reply.status in (404, 405, 501):
            self._credentials = self._config.credentials()
        elif reply.status >= 500 or reply.status == 429 or "Limit" in error_id(reply):
            what = f"{shown(url)} opens no session ({reply.status_text}, {error_id(reply)})"
            raise Problem(what, "the BMC may be starting, or have no session free")
        else:
            raise self._pause(reply)

    async def _log_out(self) -> None:
        if self._own_url and self._credentials:
            await self._web.request("DELETE", self._own_url, _JSON | self._credentials)
        self._credentials = self._own_url = None

    def _pause(self, reply: Reply) -> Problem:
        self._paused_until_s = time.monotonic() + _PAUSES_S[min(self._refusals, len(_PAUSES_S) - 1)]
        self._refusals += 1
        user = self._config.user
        self._refusal = f"{shown(reply.url)} refused the login of {user!r} ({reply.status_text})"
        return self._refused()

    def _refused(self) -> Problem:
        remedy = "check user and password; to spare the account, they are seldom tried again"
        return Problem(self._refusal, remedy)


def _sendable(value: str) -> str:
    """Empty if no header can hold it."""
    return value if value.isprintable() else ""


def error_id(reply: Reply) -> str:
    """Such as ResourceMissingAtURI. The message itself may quote a password."""
    with contextlib.suppress(BadReply):
        error = inner(reply.json(), "error")
        details = entries(error.get("@Message.ExtendedInfo"))
        name = (text(details[0], "MessageId") if details else "") or text(error, "code")
        if found := re.fullmatch(r"[\w.]*\.(\w{1,60})", name):
            return found[1]
    return "unnamed"
