"""DCDB's messages about sensors and jobs. They are JSON whose values are all strings."""

import math
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from rackloop.collectors.wire.messages import Name, Unreadable
from rackloop.core.limits import KEY_BYTES, LINE_BYTES

METADATA = "dcdb_metadata"
JOB = "dcdb_job"


class Metadata(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What a pusher said of one sensor, and the text of a `dcdb_metadata` event."""

    topic: str
    public_name: str = ""  # empty if it is the topic
    scale: float = 1.0
    unit: str = ""
    others: dict[str, str] = {}  # interval, monotonic and so on, under lower-case keys
    after_ns: int = 0  # the time of the last reading under the sensor's former metadata
    noted_ns: int = 0  # makes each event differ from the last, so that it is stored

    def __post_init__(self) -> None:
        # Millions of sensors have the same few, which would be half of their memory.
        msgspec.structs.force_setattr(self, "others", _shared(tuple(self.others.items())))
        msgspec.structs.force_setattr(self, "unit", sys.intern(self.unit))

    @property
    def labels(self) -> dict[str, str]:
        """Readings that mean different things get different series through these."""
        scale = "" if self.scale == 1 else repr(self.scale).removesuffix(".0")
        labels = {"public_name": self.public_name, "scale": scale, "unit": self.unit}
        return {label: value for label, value in labels.items() if value}

    @property
    def meaning(self) -> tuple[object, ...]:
        return self.public_name, self.scale, self.unit, self.others

    def event(self) -> tuple[Name, str]:
        return Name.of(METADATA, {"topic": self.topic}), msgspec.json.encode(self).decode()


@lru_cache(1024)
def _shared(items: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return dict(items)


class Job(msgspec.Struct, frozen=True, omit_defaults=True):
    """The text of a `dcdb_job` event. An end belongs to the latest start of its job and domain."""

    event: str  # start or end
    job_id: str
    user: str = ""
    start_ns: int = 0
    limit_ns: int = 0  # when a job that starts will have ended at the latest
    end_ns: int = 0
    hosts: list[str] = []
    nodes: list[str] = []  # as sent


def read_public_name(topic: str, payload: bytes) -> Metadata:
    try:
        public_name = _bounded(payload, KEY_BYTES).decode()
    except ValueError as error:
        raise Unreadable("bad_metadata", f"not a DCDB sensor's name ({error})") from None
    return Metadata(topic, "" if public_name == topic else public_name)


def read_metadata(topic: str, payload: bytes) -> Metadata:
    try:
        sent = msgspec.json.decode(_bounded(payload, KEY_BYTES), type=dict[str, str | float | bool])
        fields = {key.lower(): str(value) for key, value in sent.items()}
        scale = float(fields.pop("scale", 1))
        if not scale or not math.isfinite(scale):
            raise ValueError("the scale must be a finite number other than 0")
    except ValueError as error:
        raise Unreadable("bad_metadata", f"not a DCDB sensor's metadata ({error})") from None
    topic = fields.pop("pattern", "") or topic
    public_name, unit = fields.pop("publicname", topic), fields.pop("unit", "")
    return Metadata(topic, "" if public_name == topic else public_name, scale, unit, fields)


class _SentJob(msgspec.Struct):
    jobid: str | int
    domainid: str = "default"
    userid: str | int = ""
    starttime: int = 0
    endtime: int = 0
    nodes: list[str] = []


def read_job(payload: bytes, host_of: Callable[[str], str]) -> tuple[Name, str]:
    try:
        fields = msgspec.json.decode(_bounded(payload, LINE_BYTES // 2), type=dict[str, Any])
        # An empty list is sent as an empty string.
        given = {key.lower(): value for key, value in fields.items() if value != ""}
        sent = msgspec.convert(given, _SentJob, strict=False)
    except (ValueError, RecursionError) as error:
        raise Unreadable("bad_job", f"not a DCDB job message ({error})") from None
    job_id, user = str(sent.jobid), str(sent.userid)
    # An odd end time marks a start with a time limit. A stop can be odd by chance, but names
    # neither user nor nodes.
    if not sent.endtime or (sent.endtime % 2 and (user or sent.nodes)):
        limit_ns, hosts = max(sent.endtime - 1, 0), list(map(host_of, sent.nodes))
        job = Job("start", job_id, user, sent.starttime, limit_ns, hosts=hosts, nodes=sent.nodes)
    else:
        job = Job("end", job_id, end_ns=sent.endtime)
    return Name.of(JOB, {"domain": sent.domainid}), msgspec.json.encode(job).decode()


def _bounded(payload: bytes, most: int) -> bytes:
    if len(payload) > most:
        raise ValueError(f"it is over the limit of {most} bytes")
    return payload
