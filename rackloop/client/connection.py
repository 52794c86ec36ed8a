"""HTTP to one agent, on the standard library alone so that commands and pushers stay small."""

import http.client
import json
import os
import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Self
from urllib.parse import urlencode, urlsplit

from rackloop.client.credentials import find_token, token_path
from rackloop.core.certificates import remedy_for
from rackloop.core.errors import BadInput, RackloopError, Unavailable

DEFAULT_URL = "http://127.0.0.1:8086"
_HUNG_UP = (ConnectionError, ssl.SSLEOFError)
_CHUNK_BYTES = 1 << 20

Params = Mapping[str, str | int | Sequence[str] | None]  # None leaves a parameter out


class AgentUnavailable(Unavailable):
    """The agent cannot be reached (`status` is None), or it answered 503."""

    def __init__(
        self, message: str, status: int | None = None, retry_after_s: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after_s = retry_after_s


class AgentError(RackloopError):
    """The agent answered with a failure that repeating will not cure."""

    def __init__(self, message: str, status: int, body: bytes) -> None:
        super().__init__(message)
        self.status = status
        self.body = body


class Connection:
    """One kept-alive connection, for one thread at a time. It follows no proxy or redirect."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        ca: Path | None = None,
        timeout_s: float = 150,
    ) -> None:
        url = url or os.environ.get("RACKLOOP_URL") or DEFAULT_URL
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._http, self._prefix = _endpoint(self.url, ca, timeout_s)
        self._token = token or find_token()
        if self._token and not (self._token.isascii() and self._token.isprintable()):
            raise BadInput("the token holds a character that is not printable ASCII")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def request(
        self,
        method: str,
        path: str,
        params: Params | None = None,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        """The body of a 2xx answer; anything else raises AgentUnavailable or AgentError."""
        with self._exchange(method, path, params, body, headers or {}) as response:
            return response.read()

    def post_form(self, path: str, form: Params) -> bytes:
        with self.open_form(path, form) as response:
            return response.read()

    def open_form(
        self, path: str, form: Params
    ) -> AbstractContextManager[http.client.HTTPResponse]:
        """Parameters go in the body, where a long query fits. Read the answer to its end."""
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return self._exchange("POST", path, None, _encode(form).encode(), headers)

    def stream(self, path: str, params: Params | None = None) -> Iterator[bytes]:
        """A GET's body as it arrives. One that breaks off raises AgentUnavailable."""
        with self._exchange("GET", path, params, None, {}) as response:
            while chunk := response.read1(_CHUNK_BYTES):
                yield chunk
            if response.length:
                raise http.client.IncompleteRead(b"")

    @contextmanager
    def _exchange(
        self,
        method: str,
        path: str,
        params: Params | None,
        body: bytes | None,
        headers: Mapping[str, str],
    ) -> Iterator[http.client.HTTPResponse]:
        target = self._prefix + path + (f"?{_encode(params)}" if params else "")
        if self._token:
            headers = {"Authorization": f"Bearer {self._token}", **headers}
        try:
            with self._send(method, target, body, headers) as response:
                if not 200 <= response.status < 300:
                    raise self._refusal(response)
                yield response
        except BaseException as error:
            self.close()  # half an exchange may be left on it
            if isinstance(error, OSError | http.client.HTTPException):
                raise AgentUnavailable(self._explain(error)) from None
            raise

    def _send(
        self, method: str, target: str, body: bytes | None, headers: Mapping[str, str]
    ) -> http.client.HTTPResponse:
        if not (reused := self._http.sock is not None):
            self._http.connect()
        try:
            with suppress(*_HUNG_UP):  # a proxy may refuse a body, and not wait for its end
                self._http.request(method, target, body, headers)
            return self._http.getresponse()
        except _HUNG_UP:
            if not reused:
                raise
        # The agent closed the connection while it lay idle.
        self.close()
        return self._send(method, target, body, headers)

    def _refusal(self, response: http.client.HTTPResponse) -> RackloopError:
        status, body = response.status, response.read()
        try:
            message = str(json.loads(body)["error"])
        except (ValueError, KeyError, TypeError):
            message = f"{self.url} answered {status} {response.reason}"
            if 300 <= status < 400 or status == 404:
                message += "; is that the address of a rackloop agent?"
        if status == 503:
            wait = response.getheader("Retry-After", "")
            return AgentUnavailable(message, status, float(wait) if wait.isdecimal() else None)
        if status == 401:
            fault = "does not know this token" if self._token else "needs a token"
            message = (
                f"the agent at {self.url} {fault}; set RACKLOOP_TOKEN, or put the token in "
                f"{token_path()}, where an agent's first start writes it"
            )
        return AgentError(message, status, body)

    def _explain(self, error: Exception) -> str:
        match error:
            case ConnectionRefusedError():
                return (
                    f"no agent answers at {self.url}; start one with `rackloop up`, "
                    "or name another with --url or RACKLOOP_URL"
                )
            case ssl.SSLCertVerificationError():
                return (
                    f"the certificate of {self.url} is not trusted ({error.verify_message}); "
                    f"{remedy_for(error)}"
                )
            case ssl.SSLError(reason="WRONG_VERSION_NUMBER" | "RECORD_LAYER_FAILURE"):
                return f"{self.url} does not speak TLS; try http://"
            case TimeoutError():
                return f"no answer from {self.url} within {self._http.timeout:g} s"
            case http.client.IncompleteRead():
                return f"the answer from {self.url} broke off"
            case ConnectionError() | http.client.HTTPException():
                hint = "; if it uses TLS, write https://" if self.url.startswith("http:") else ""
                return f"{self.url} closed the connection without an answer{hint}"
        return f"cannot reach {self.url}: {getattr(error, 'strerror', None) or error}"


def _endpoint(
    url: str, ca: Path | None, timeout_s: float
) -> tuple[http.client.HTTPConnection, str]:
    """A connection not yet opened, and the path under which the agent lives."""
    # Checked first, because later messages quote the address.
    if "@" in url or "?" in url:
        raise BadInput("the agent's address takes no password or parameters; set RACKLOOP_TOKEN")
    try:
        parts = urlsplit(url)
        plain = url.isascii() and url.isprintable() and " " not in url
        if parts.scheme not in ("http", "https") or not parts.hostname or not plain:
            raise ValueError
        address = (parts.hostname, parts.port or (80 if parts.scheme == "http" else 443))
    except ValueError:
        raise BadInput(f"{url!r} is not an agent's address; write one like {DEFAULT_URL}") from None
    if parts.scheme == "http":
        return http.client.HTTPConnection(*address, timeout=timeout_s), parts.path
    authority = ca or os.environ.get("RACKLOOP_CA") or None
    try:
        context = ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise BadInput(f"cannot read certificates from {authority}: {error.strerror}") from None
    return http.client.HTTPSConnection(*address, timeout=timeout_s, context=context), parts.path


def _encode(params: Params) -> str:
    given = {name: value for name, value in params.items() if value is not None}
    return urlencode(given, doseq=True, errors="surrogateescape")
