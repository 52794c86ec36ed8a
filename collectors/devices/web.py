"""What the devices that speak HTTP share: TLS, credentials, and faults in plain words."""

import functools
import json
import os
import re
import socket
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from rackloop.collectors.devices.shared_keys import WithSharedKeys
from rackloop.collectors.source import DeviceConfig, Problem, Target
from rackloop.core.config import Secret
from rackloop.core.errors import BadInput
from rackloop.core.json_marks import MARKS, count_marks

MOST_REPLY_BYTES = 32 << 20  # after gunzip

_MOST_MARKS = 1_000_000
_MOST_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
# The sampler limits a whole reading. This tells a dead device from a slow one sooner.
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=20)
_KEEP_ALIVE_S = 3600
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


@dataclass(frozen=True, kw_only=True, init=False, repr=False, eq=False)
class WebLogin:
    __slots__ = ()

    user: str | None = None  # for a Redfish login, or Basic authentication
    password: Secret | None = None  # that user's
    ca: Path | None = None  # trusted instead of the system's authorities
    fingerprint: str | dict[str, str] | None = None  # the certificate's SHA-256, or one by host
    verify: bool = True  # false accepts any certificate, so an impostor would get the password

    def __post_init__(self) -> None:
        if (self.user is None) != (self.password is None):
            raise ValueError("user and password go together")
        if ":" in (self.user or ""):
            raise ValueError("user must not have a colon")
        if self.tls_choices > 1:
            raise ValueError("choose one of ca, fingerprint and verify = false")

    @property
    def tls_choices(self) -> int:
        return (self.ca is not None) + (self.fingerprint is not None) + (not self.verify)

    def credentials(self) -> dict[str, str]:
        """As headers."""
        if self.user is None or self.password is None:
            return {}
        return {"Authorization": aiohttp.encode_basic_auth(self.user, self.password.text)}


class WebConfig(DeviceConfig, WebLogin, metaclass=WithSharedKeys, frozen=True, kw_only=True):
    pass


class BearerConfig(WebConfig, frozen=True, kw_only=True):
    token: Secret | None = None  # sent as Bearer

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.token and self.password:
            raise ValueError("choose either token or user and password")
        if self.token and not re.fullmatch(r"[ -~]+", self.token.text):
            raise ValueError("token must be one line of ASCII")

    def credentials(self) -> dict[str, str]:
        if self.token:
            return {"Authorization": f"Bearer {self.token.text}"}
        return super().credentials()


class BadReply(Problem):
    """The device is there, but this one answer is of no use."""

    def __init__(self, what: str, remedy: str = "", status: int = 0) -> None:
        super().__init__(what, remedy)
        self.status = status


class Reply(NamedTuple):
    url: URL
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def status_text(self) -> str:
        return f"{self.status} {_PHRASES.get(self.status, '')}".strip()

    def check(self) -> "Reply":
        if 200 <= self.status < 300:
            return self
        remedy = "check the credentials" if self.status in (401, 403) else ""
        raise BadReply(f"{shown(self.url)} answered {self.status_text}", remedy, self.status)

    def check_count(self, count: Callable[[bytes], int], things: str) -> None:
        """Tiny lines or values would take thirty times their size."""
        if len(self.body) > _MOST_MARKS and count(self.body) > _MOST_MARKS:
            what = f"{shown(self.url)} sent a reply of more than {_MOST_MARKS:,} {things}"
            raise BadReply(what, "ask for less")

    def json(self) -> Any:
        self.check_count(count_marks, MARKS)
        # Not msgspec: firmware writes NaN, raw line feeds and Latin-1, and the rest is still good.
        try:
            return json.loads(self.body.decode("utf-8-sig", "replace"), strict=False)
        except (ValueError, RecursionError):
            what = f"{shown(self.url)} sent a reply that is not JSON"
            raise BadReply(what, "check the address") from None


class Web:
    """One kept-alive connection to one origin, and to no other."""

    def __init__(self, config: WebLogin, target: Target, scheme: str = "https") -> None:
        self.url = _url(target.address, scheme)
        if config.tls_choices and self.url.scheme != "https":
            raise BadInput("ca, fingerprint and verify are for https:// addresses")
        self._trust = _trust(config, target.host)
        self._session: aiohttp.ClientSession | None = None

    def resolve(self, link: str, base: URL | None = None) -> URL:
        """Refuses a link that leads elsewhere, since the credentials would go with it."""
        try:
            url = (base or self.url).join(URL(link))
            if _origin(url) == _origin(self.url) and "@" not in url.raw_authority:
                return url.with_fragment(None)
        except ValueError:
            raise BadReply(f"{shown(self.url)} sent a link that is no URL") from None
        what = f"{shown(self.url)} refers to {shown(url)}, which is not followed"
        raise BadReply(what, "if that is the device, give it as the address")

    async def request(
        self, method: str, url: URL, headers: Mapping[str, str], payload: object = None
    ) -> Reply:
        for _ in range(_MOST_REDIRECTS + 1):
            try:
                reply = await self._exchange(method, url, headers, payload)
            except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
                raise _explain(error, self.url) from None
            if reply.status not in _REDIRECTS or "Location" not in reply.headers:
                return reply
            url = self.resolve(reply.headers["Location"], url)
            if reply.status == HTTPStatus.SEE_OTHER:  # it has acted, and this is only the outcome
                method, payload = "GET", None
        raise BadReply(f"{shown(url)} redirects without end")

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def _exchange(
        self, method: str, url: URL, headers: Mapping[str, str], payload: object
    ) -> Reply:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._trust, keepalive_timeout=_KEEP_ALIVE_S),
            headers={"User-Agent": "rackloop", "Accept-Encoding": "gzip"},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=_TIMEOUT,
            trust_env=False,
        )
        async with self._session.request(
            method, url, headers=headers, json=payload, allow_redirects=False
        ) as response:
            chunks, size = [], 0
            while chunk := await response.content.readany():
                chunks.append(chunk)
                size += len(chunk)
                if size > MOST_REPLY_BYTES:
                    raise BadReply(f"{shown(url)} sent more than {MOST_REPLY_BYTES >> 20} MiB")
            return Reply(url, response.status, response.headers, b"".join(chunks))


def shown(url: URL) -> str:
    """Without the query, in which some devices take a key."""
    return f"{url.scheme}://{url.raw_authority.rpartition('@')[2]}{url.raw_path.rstrip('/')}"


def _origin(url: URL) -> tuple[object, ...]:
    return url.scheme, url.raw_host, url.port


def _url(address: str, scheme: str) -> URL:
    # The address is not quoted in these errors, since it may hold a secret.
    form = "an address is [http:// or https://]HOST[:PORT][/PATH], with IPv6 in brackets"
    try:
        url = URL(address if re.match(r"\w+://", address) else f"{scheme}://{address}")
    except ValueError:
        raise BadInput(form) from None
    if "@" in url.raw_authority:
        raise BadInput("credentials stay out of the address; use user and password")
    if url.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:%-]+", url.raw_host or ""):
        raise BadInput(form)
    return url


def _trust(config: WebLogin, host: str) -> ssl.SSLContext | aiohttp.Fingerprint | bool:
    if config.ca:
        try:
            return _context(config.ca, config.ca.stat().st_mtime_ns)
        except OSError as error:
            cause = "there are none" if isinstance(error, ssl.SSLError) else error.strerror
            raise BadInput(f"cannot read certificates from {config.ca}: {cause}") from None
    if config.fingerprint is None:
        return config.verify
    pins = config.fingerprint
    digits = (pins if isinstance(pins, str) else pins.get(host, "")).replace(":", "")
    if not re.fullmatch(r"[0-9a-fA-F]{64}", digits):
        raise BadInput(f"the fingerprint of {host} must be a SHA-256 digest, in 64 hex digits")
    return aiohttp.Fingerprint(bytes.fromhex(digits))


@functools.lru_cache(64)
def _context(ca: Path, _version: int) -> ssl.SSLContext:
    """Shared by all devices, since a bundle of authorities takes milliseconds and a megabyte."""
    return ssl.create_default_context(cafile=ca)


def _explain(error: Exception, url: URL) -> Problem:
    """Never with the library's text, which may quote the request or the reply."""
    device = shown(url.origin())
    match error:
        case aiohttp.ServerFingerprintMismatch():
            what = f"the certificate of {device} has another fingerprint, {error.got.hex()}"
            return Problem(what, "if it was replaced, set that one")
        case aiohttp.ClientConnectorCertificateError():
            why = getattr(error.certificate_error, "verify_message", "")
            what = f"the certificate of {device} is not trusted ({why})"
            return Problem(what, "set ca or fingerprint, or else verify = false")
        case aiohttp.ClientSSLError():
            what = f"no TLS with {device} ({getattr(error.os_error, 'reason', 'no cause given')})"
            return Problem(what, "if it speaks plain HTTP, begin the address with http://")
        case aiohttp.ClientConnectorError(os_error=socket.gaierror()):
            return Problem(f"the name {url.host} does not resolve", "check the address")
        case aiohttp.ClientConnectorError() | TimeoutError():
            why = os.strerror(error.errno) if error.errno else "no answer"
            return Problem(f"cannot connect to {device} ({why})", "check the address and network")
        case aiohttp.ClientPayloadError():
            return BadReply(f"the reply of {device} broke off or is damaged")
        case aiohttp.ClientResponseError() | aiohttp.http.HttpProcessingError():
            return Problem(f"{device} sent a reply that is not HTTP", "check the port and scheme")
    remedy = "if it uses TLS, begin the address with https://" if url.scheme == "http" else ""
    return Problem(f"{device} closed the connection without an answer", remedy)
