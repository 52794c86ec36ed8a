"""The sections [agent] and [access]."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec

from rackloop.collectors.broker import Broker, BrokerAddress
from rackloop.collectors.wire import topics
from rackloop.core.clock import SECOND
from rackloop.core.config import Duration, Section
from rackloop.core.errors import BadInput

DEFAULT_LISTEN = "127.0.0.1:8086"
MQTT_USER = "rackloop-agent"


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        found = re.fullmatch(r"(?:\[([^\]]+)\]|([^:/\s]+)):([0-9]{1,5})", text)
        if not found or int(found[3]) > 65535:
            raise BadInput(
                f"{text!r} is not an address to listen on; "
                f"write one like {DEFAULT_LISTEN}, 0.0.0.0:8086 or [::]:8086"
            )
        return cls(found[1] or found[2], int(found[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class AgentConfig(Section, frozen=True):
    listen: str = DEFAULT_LISTEN  # HOST:PORT; "[::]:8086" takes IPv6 and IPv4
    tls_certificate: Path | None = None  # a PEM file with its chain, which turns TLS on
    tls_key: Path | None = None  # its key, not encrypted
    upload_timeout: Duration = Duration(30 * SECOND)  # the longest wait for 64 KiB of a body
    mqtt: str | None = None  # a broker to take frames and subscriptions from
    mqtt_password_file: Path | None = None  # otherwise RACKLOOP_MQTT_PASSWORD
    mqtt_relays: tuple[str, ...] = ()  # pushers that may report for hosts other than their own

    def broker(self) -> Broker | None:
        return Broker.load(self.mqtt, MQTT_USER, self.mqtt_password_file) if self.mqtt else None

    def __post_init__(self) -> None:
        Address.parse(self.listen)
        if (self.tls_certificate is None) != (self.tls_key is None):
            raise ValueError("TLS needs both tls_certificate and tls_key")
        if self.upload_timeout <= 0:
            raise ValueError("upload_timeout must be more than 0s")
        if self.mqtt is not None:
            BrokerAddress.parse(self.mqtt)
        for relay in self.mqtt_relays:
            topics.check_name(relay)


class TokenConfig(Section, frozen=True):
    """A token besides the owner's. The secret itself stays out of the config file."""

    name: str  # under which its orders are recorded
    # None implies another.
    scopes: Annotated[list[Literal["read", "write", "control"]], msgspec.Meta(min_length=1)]
    file: Path | None = None  # the file that holds the secret
    env: str | None = None  # or the variable that does
    host: str = ""  # if set, the only `host` that this token may write

    def __post_init__(self) -> None:
        if (self.file is None) == (self.env is None):
            raise ValueError(f"token {self.name!r} needs either file or env for its secret")


class AccessConfig(Section, frozen=True):
    token: list[TokenConfig] = msgspec.field(default_factory=list)
    read_networks: list[str] = msgspec.field(default_factory=list)  # read without a token
    write_networks: list[str] = msgspec.field(default_factory=list)  # write without a token
    # What those networks call the agent, besides an address, localhost and this machine's name.
    names: list[str] = msgspec.field(default_factory=list)

    def __post_init__(self) -> None:
        for network in (*self.read_networks, *self.write_networks):
            ipaddress.ip_network(network)
        for name in self.names:
            if not re.fullmatch(r"[\w-]+(\.[\w-]+)*\.?", name, re.ASCII):
                raise ValueError(f"names holds {name!r}; write a host name, without scheme or port")
