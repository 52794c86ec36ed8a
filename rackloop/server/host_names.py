"""The names under which the agent answers a named network without a token.

A page can point its own name at the agent's address (DNS rebinding), and a browser then lets it
read the answers. Only the Host header gives that away.
"""

import ipaddress
import re
import socket
from collections.abc import Iterable

from rackloop.server.responses import Refused

_HOST_AND_PORT = re.compile(r"(?:\[(.*)\]|([^:]*))(?::[0-9]*)?")


class HostNames:
    def __init__(self, configured: Iterable[str]) -> None:
        own = socket.gethostname(), socket.getfqdn()
        short = (name.partition(".")[0] for name in own)
        self._names = set(map(_plain, ("localhost", *own, *short, *configured)))

    def require(self, header: str) -> None:
        """Without the header it is no browser."""
        found = _HOST_AND_PORT.fullmatch(header)
        name = _plain(found[1] or found[2] or "" if found else header)
        if header and name not in self._names and not _is_address(name):
            raise Refused(
                403,
                "unknown_name",
                f"without a token, the agent does not answer to the name {name[:255]!r}; "
                "call it by its address, or add that to names in [access]",
            )


def _plain(name: str) -> str:
    return name.lower().removesuffix(".")


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
