"""The agent's sockets, their TLS, and the HTTP server on them."""

import contextlib
import errno
import ipaddress
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from rackloop.core.errors import BadInput
from rackloop.server.config import Address, AgentConfig
from rackloop.server.gate import Gate

BACKLOG = 4096  # pushers all call on the same tick
IDLE_SECONDS = 300
DRAIN_SECONDS = 10

Listeners = Mapping[socket.socket, ssl.SSLContext | None]


def listen(address: Address) -> socket.socket:
    """Callers queue on the socket from now on, and are answered once `serving` has it."""
    try:
        family, _, _, _, place = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
        both = address.host == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(place, family=family, backlog=BACKLOG, dualstack_ipv6=both)
    except (socket.gaierror, UnicodeError):
        raise BadInput(f"cannot listen on {address}: no such host") from None
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        if error.errno == errno.EADDRINUSE:
            reason += "; is another agent running? Choose another port with --listen"
        raise BadInput(f"cannot listen on {address}: {reason}") from None


def local_url(listener: socket.socket, certificate: Path | None = None) -> str:
    """How this machine reaches `listener`, by a name that its certificate lists."""
    host, port, *_ = listener.getsockname()
    is_everywhere = host in ("0.0.0.0", "::")
    if not certificate:
        return f"http://{Address('127.0.0.1' if is_everywhere else host, port)}"
    machine = socket.gethostname()
    short = machine.partition(".")[0]
    names = [name.replace("*", short) for name in _certified_names(certificate)]
    if ipaddress.ip_address(host).is_loopback:  # which no other name leads to
        choices = [*(name for name in (host, "localhost") if name in names), host]
    else:
        own = [name for name in names if name.partition(".")[0] == short or name == host]
        choices = [*own, *names, machine if is_everywhere else host]
    return f"https://{Address(choices[0], port)}"


def _certified_names(file: Path) -> list[str]:
    from cryptography import x509  # which only TLS needs

    try:
        certificate = x509.load_pem_x509_certificate(file.read_bytes())
        listed = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, x509.ExtensionNotFound):  # OpenSSL is more lenient, and has taken it
        return []
    addresses = listed.get_values_for_type(x509.IPAddress)
    return [*listed.get_values_for_type(x509.DNSName), *map(str, addresses)]


def tls_context(config: AgentConfig) -> ssl.SSLContext | None:
    if config.tls_certificate is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    load_certificate(context, config)
    return context


def load_certificate(context: ssl.SSLContext, config: AgentConfig) -> None:
    assert config.tls_certificate
    try:
        # The empty password keeps OpenSSL from asking on the terminal.
        context.load_cert_chain(config.tls_certificate, config.tls_key, password="")
    except OSError as error:
        unusable = isinstance(error, ssl.SSLError)
        reason = "they must be a matching pair in PEM, unencrypted" if unusable else error.strerror
        raise BadInput(
            f"cannot use the TLS certificate {config.tls_certificate} "
            f"and key {config.tls_key}: {reason}"
        ) from None


@contextlib.asynccontextmanager
async def serving(gate: Gate, listeners: Listeners) -> AsyncIterator[web.AppRunner]:
    """Answer requests, and on leaving finish those in flight."""
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    runner = web.AppRunner(
        gate.app,
        access_log=None,
        auto_decompress=False,  # `Uploads` does it, within the limits
        keepalive_timeout=IDLE_SECONDS,
        max_line_size=256 << 10,  # a job's longest hostlist, with every character escaped
        shutdown_timeout=1,
    )
    await runner.setup()
    try:
        await answer_on(runner, listeners)
        yield runner
    finally:
        for site in runner.sites:
            await site.stop()
        await gate.drain(DRAIN_SECONDS)
        await runner.cleanup()


async def answer_on(runner: web.AppRunner, listeners: Listeners) -> None:
    for listener, tls in listeners.items():
        await web.SockSite(runner, listener, ssl_context=tls, backlog=BACKLOG).start()


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with the offending line, which may hold a token."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError | ConnectionError)
