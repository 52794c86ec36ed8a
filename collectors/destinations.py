"""What a pusher's `to` means: its transports, and its turn to use them."""

import ipaddress
from urllib.parse import urlsplit

from rackloop.client.connection import Connection
from rackloop.collectors.broker import Broker, is_broker
from rackloop.collectors.config import PusherConfig
from rackloop.collectors.failover import stable_share
from rackloop.collectors.transport import HttpTransport, Transport
from rackloop.core.clock import MILLISECOND, SECOND

_SPREAD_SHARE = 0.2  # of the interval
# Deliveries that arrive together share a commit, so hosts go in groups rather than one by one.
_SLOT_NS = 50 * MILLISECOND


def open_transports(config: PusherConfig) -> dict[str, Transport]:
    """By address. Nothing is connected before the first delivery."""
    transports: dict[str, Transport] = {}
    host, timeout_s = config.host_label, config.timeout / SECOND
    for url in config.addresses:
        if is_broker(url):
            # Imported here, so that only a pusher that uses paho pays for it.
            from rackloop.collectors.mqtt_transport import MqttTransport

            broker = Broker.load(url, host, config.mqtt_password_file)
            transports[str(broker.address)] = MqttTransport(broker, host, timeout_s)
        else:
            connection = Connection(url, timeout_s=timeout_s)
            transports[connection.url] = HttpTransport(connection)
    return transports


def delivery_offset_s(config: PusherConfig) -> float:
    """How long after each tick this host delivers, since a whole fleet ticks at once."""
    spread_ns: float | None = config.spread
    if spread_ns is None:
        local = all(map(_is_local, config.addresses))
        spread_ns = 0 if local else _SPREAD_SHARE * config.interval
    return stable_share(config.host_label) * spread_ns // _SLOT_NS * _SLOT_NS / SECOND


def _is_local(url: str) -> bool:
    try:
        host = urlsplit(url if "://" in url else f"//{url}").hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
