"""Who may do what: tokens, signed-in browsers and named networks."""

import base64
import enum
import hashlib
import ipaddress
import secrets
from typing import NamedTuple

from aiohttp import web

from rackloop.core.errors import BadInput
from rackloop.server.config import AccessConfig
from rackloop.server.host_names import HostNames
from rackloop.server.responses import Refused
from rackloop.server.tokens import new_secret, read_secret


class Scope(enum.StrEnum):
    """What a route demands."""

    OPEN = "open"
    ANY = "any"  # a grant of whichever scope
    PAGES = "pages"  # the pages' own files, which hold no data; it comes with READ
    READ = "read"
    WRITE = "write"
    CONTROL = "control"
    JOB = "job"  # a job's credential, which the route checks against the job table


class Grant(NamedTuple):
    name: str
    scopes: frozenset[Scope]
    host: str = ""  # if set, the only `host` that may be written

    @classmethod
    def of(cls, name: str, *scopes: Scope, host: str = "") -> "Grant":
        pages = [Scope.PAGES] if Scope.READ in scopes else []
        return cls(name, frozenset({Scope.ANY, *pages, *scopes}), host)


OWNER = Grant.of("owner", Scope.READ, Scope.WRITE, Scope.CONTROL)
_NOBODY = Grant("nobody", frozenset())


class Access:
    def __init__(self, config: AccessConfig) -> None:
        self._key = secrets.token_bytes(32)
        self._added: dict[bytes, Grant] = {}  # beside those of the config
        self.reconfigure(config)

    def reconfigure(self, config: AccessConfig) -> None:
        """Nothing changes if it raises."""
        grants = dict(self._added)
        for token in config.token:
            grant = Grant.of(token.name, *map(Scope, token.scopes), host=token.host)
            self._enter(grants, read_secret(token), grant)
        self._grants = grants
        self._networks = [
            (ipaddress.ip_network(network), Grant.of(network, scope))
            for scope, networks in (
                (Scope.READ, config.read_networks),
                (Scope.WRITE, config.write_networks),
            )
            for network in networks
        ]
        if self._networks:  # it asks the name service
            self._names = HostNames(config.names)

    def add(self, secret: str, grant: Grant) -> None:
        self._enter(self._grants, secret, grant)
        self._enter(self._added, secret, grant)

    def _enter(self, grants: dict[bytes, Grant], secret: str, grant: Grant) -> None:
        holder = grants.setdefault(self._digest(secret), grant)
        if holder is not grant:
            raise BadInput(f"the tokens {holder.name!r} and {grant.name!r} have the same secret")
        if Scope.READ in grant.scopes:
            grants[self._digest(self.reader_for(secret))] = Grant.of(grant.name, Scope.READ)
            grants[self._digest(self.cookie_for(secret))] = Grant.of(grant.name, Scope.PAGES)

    def reader_for(self, secret: str) -> str:
        """A secret that can only read, while that one can and until the agent stops."""
        return hashlib.blake2s(self._digest(secret), key=self._key, person=b"reader").hexdigest()

    def cookie_for(self, secret: str) -> str:
        """One that reads no data, since browsers send a cookie to every port of its host."""
        return hashlib.blake2s(self._digest(secret), key=self._key, person=b"cookie").hexdigest()

    def issue(self, grant: Grant) -> str:
        """A new secret that lasts until the agent stops."""
        secret = new_secret()
        self.add(secret, grant)
        return secret

    def authorise(self, request: web.BaseRequest, scope: Scope) -> Grant:
        """The grant that gives `request` this scope. Raises Refused if none does."""
        if scope in (Scope.OPEN, Scope.JOB):
            return _NOBODY
        scheme, _, value = request.headers.get("Authorization", "").partition(" ")
        scheme = scheme.lower()
        deliberate = scheme in ("bearer", "token")
        # A browser lends its address, cookies and remembered password to every page that it
        # shows. It also names the page's origin in every POST, which gives those away.
        if not deliberate and "Origin" in request.headers and scope in (Scope.WRITE, Scope.CONTROL):
            raise Refused(403, "cross_origin", "a web page needs a Bearer token to write")
        if deliberate:
            secret = value.strip()
        elif scheme == "basic":
            secret = _basic_password(value)
        else:
            secret = request.query.get("p") or request.cookies.get(cookie_name(request), "")

        grant = self._grants.get(self._digest(secret))
        if grant and scope in grant.scopes:
            return grant
        if by_network := self._network_grant(request, scope):
            if request.method != "POST" or "Origin" in request.headers:  # else it is no browser
                self._names.require(request.headers.get("Host", ""))
            return by_network
        if grant:
            raise Refused(403, "forbidden", f"the token {grant.name!r} lacks the {scope} scope")
        if secret:
            raise Refused(401, "bad_token", "this agent does not know that token")
        raise Refused(401, "no_token", "a token is needed, as in 'Authorization: Bearer TOKEN'")

    def _digest(self, secret: str) -> bytes:
        # Only keyed digests are compared, so the time that takes says nothing about a secret.
        return hashlib.blake2s(secret.encode(errors="replace"), key=self._key).digest()

    def _network_grant(self, request: web.BaseRequest, scope: Scope) -> Grant | None:
        if not self._networks or not request.remote:
            return None
        address = ipaddress.ip_address(request.remote)
        # A listener on [::] sees IPv4 clients as ::ffff:a.b.c.d.
        address = getattr(address, "ipv4_mapped", None) or address
        for network, grant in self._networks:
            if scope in grant.scopes and address in network:
                return grant
        return None


def cookie_name(request: web.BaseRequest) -> str:
    """Browsers share cookies between the ports of a host, so the name tells agents apart."""
    _, port, *_ = request.get_extra_info("sockname") or ("", 0)
    return f"rackloop_{port}"


def _basic_password(encoded: str) -> str:
    try:
        return base64.b64decode(encoded).decode().partition(":")[2]
    except ValueError:
        return encoded
