"""Posting JSON. No proxy or redirect is followed, so a secret goes only where it was meant to."""

import base64
import contextlib
import http.client
import ssl
from collections.abc import Mapping, Sequence
from urllib.parse import parse_qsl, urlsplit

from rackloop.analytics.notifying.channel import Answer, Deferred, Refused, Unreachable
from rackloop.analytics.notifying.notices import plain, shortened
from rackloop.analytics.notifying.payload import payload
from rackloop.analytics.notifying.receiver_config import WebhookConfig
from rackloop.analytics.notifying.state import Notice
from rackloop.core.certificates import remedy_for
from rackloop.core.clock import SECOND

_OF_THE_RECEIVER = (401, 403, 429, 502, 503, 504)
_READ_BYTES = 1 << 16
_SHORTEST_SECRET = 6


class Webhook:
    def __init__(self, config: WebhookConfig) -> None:
        self._config = config

    def send(self, notice: Notice, only: Sequence[str] = ()) -> Answer:
        body = payload(notice, self._config.title)
        return post(self._config, "", body, {"Idempotency-Key": notice.id})


def post(config: WebhookConfig, below: str, body: bytes, headers: Mapping[str, str]) -> Answer:
    """`below` is a path that the URL's is to end with."""
    url, timeout_s = urlsplit(config.target), config.timeout / SECOND
    path = url.path.rstrip("/").removesuffix(below) + below if below else url.path or "/"
    headers = {"Content-Type": "application/json", "User-Agent": "rackloop", **headers}
    if authorisation := _authorisation(config):
        headers["Authorization"] = authorisation
    connection = http.client.HTTPConnection(url.netloc, timeout=timeout_s)
    if url.scheme == "https":
        tls = config.tls_context()
        connection = http.client.HTTPSConnection(url.netloc, timeout=timeout_s, context=tls)
    try:
        with contextlib.closing(connection):
            connection.request("POST", path + (url.query and f"?{url.query}"), body, headers)
            with connection.getresponse() as response:
                status = response.status
                said = b"" if status < 300 else response.read(_READ_BYTES)
    except ssl.SSLCertVerificationError as error:
        cause = _without_secrets(config, error.verify_message)
        raise Unreachable(
            f"the certificate of {config.place} is not trusted ({cause}); "
            f"{remedy_for(error, 'as `ca`')}"
        ) from None
    except (OSError, http.client.HTTPException) as error:
        cause = _without_secrets(config, str(getattr(error, "strerror", None) or error))
        raise Unreachable(f"{config.place}: {cause}") from None
    text = f"{config.place} answered {status} {http.client.responses.get(status, '')}".strip()
    if status < 300:
        return Answer(text)
    if said.strip():
        text += f": {_without_secrets(config, said.decode(errors='replace'))}"
    if status in _OF_THE_RECEIVER:
        raise Unreachable(text)
    raise (Deferred if status >= 500 or status == 408 else Refused)(text)


def _authorisation(config: WebhookConfig) -> str:
    if config.password:
        login = f"{config.user}:{config.password.text}".encode()
        return f"Basic {base64.b64encode(login).decode()}"
    return f"Bearer {config.token.text}" if config.token else ""


def _without_secrets(config: WebhookConfig, text: str) -> str:
    """Servers quote the request in their errors."""
    url = urlsplit(config.target)
    pieces = [url.path, url.query, *url.path.split("/"), *dict(parse_qsl(url.query)).values()]
    secrets = [piece for piece in pieces if len(piece) >= _SHORTEST_SECRET]
    secrets += [_authorisation(config).partition(" ")[2]]
    secrets += [config.password.text] if config.password else []
    secrets += [url.hostname or ""] if config.secret_url else []
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "...")
    return shortened(" ".join(plain(text).split()), 300)
