"""rackloop's MQTT topics. compose/mosquitto/acl says who may use which."""

from rackloop.core.errors import BadInput

ANY = "+"


def presence(agent: str) -> str:
    """Retained, and empty once the agent is gone."""
    return f"rackloop/agents/{agent}"


def frames(host: str, agent: str) -> str:
    return f"rackloop/frames/{host}/{agent}"


def confirmations(host: str, agent: str) -> str:
    return f"rackloop/confirmations/{host}/{agent}"


def rejections(host: str, agent: str) -> str:
    return f"rackloop/rejections/{host}/{agent}"


def host_of(topic: str) -> str:
    return topic.split("/")[2]


def agent_of(topic: str) -> str:
    return topic.rpartition("/")[2]


def check_name(name: str) -> None:
    if not name or not name.isprintable() or set(name) & set("/+#"):
        raise BadInput(f"{name!r} cannot name a host over MQTT; it needs text without /, + or #")
