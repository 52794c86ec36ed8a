"""The [store] and [store.cassandra] sections."""

import math
import re
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from rackloop.core import limits
from rackloop.core.clock import EARLIEST, HOUR, SECOND
from rackloop.core.config import Duration, Section
from rackloop.core.errors import BadInput
from rackloop.core.user_folders import user_folder

CASSANDRA_PORT = 9042
PASSWORD_VARIABLE = "RACKLOOP_CASSANDRA_PASSWORD"


def default_data_folder() -> Path:
    return user_folder("data")


class CassandraUrl(NamedTuple):
    hosts: tuple[tuple[str, int], ...]
    keyspace: str

    @classmethod
    def parse(cls, url: str) -> Self:
        if "@" in url or "?" in url:  # not repeated, since it may hold a password
            raise BadInput(
                "a store's URL takes neither user, password nor options; "
                "they belong in the config file's [store.cassandra]"
            )
        whole = re.fullmatch(r"cassandra://([^/]+)/([^/]+)", url)
        hosts = []
        for text in whole[1].split(",") if whole else [""]:
            host = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::([0-9]{1,5}))?", text)
            if not host or not 0 < (port := int(host[3] or CASSANDRA_PORT)) < 65536:
                raise BadInput(
                    f"{url!r} is not a store's URL; write one like cassandra://db1/rackloop "
                    f"or cassandra://db1:{CASSANDRA_PORT},db2:{CASSANDRA_PORT}/rackloop"
                )
            hosts.append((host[1] or host[2], port))
        assert whole
        if not re.fullmatch(r"(?!system(_|$))[a-z][a-z0-9_]{0,47}", whole[2]):
            raise BadInput(
                f"{whole[2]!r} cannot name a keyspace; use up to 48 small letters, digits and "
                "underscores, starting with a letter, and none of Cassandra's system names"
            )
        return cls(tuple(hosts), whole[2])


_MOST_SERIES = 100_000_000  # with the tenth for alerts, below the ids of jobs


class CassandraConfig(Section, frozen=True):
    replication: int | None = None  # of a new keyspace; by default 3, or all nodes if fewer
    datacenter: str = ""  # by default that of the URL's hosts
    username: str = ""  # by default no login
    password_file: Path | None = None  # otherwise RACKLOOP_CASSANDRA_PASSWORD
    tls: bool = False  # a node's certificate must then name it as the URL does
    tls_ca: Path | None = None  # by default the system's authorities
    timeout: Duration = Duration(5 * SECOND)  # for each request

    def __post_init__(self) -> None:
        if self.replication is not None and self.replication < 1:
            raise ValueError("replication must be at least 1")
        if self.password_file and not self.username:
            raise ValueError("password_file needs a username")
        if self.tls_ca and not self.tls:
            raise ValueError("tls_ca needs tls = true")
        if self.timeout < SECOND:
            raise ValueError("timeout must be at least 1s")


class StoreConfig(Section, frozen=True):
    # The folder; by default rackloop under XDG_DATA_HOME or ~/.local/share.
    data: Path = msgspec.field(default_factory=default_data_folder)
    url: str | None = None  # of a Cassandra keyspace, which then holds the store instead of `data`
    cassandra: CassandraConfig = msgspec.field(default_factory=CassandraConfig)
    # Of raw samples and text, at least 1h; by default nothing expires.
    retention: Duration | None = None
    retention_5m: Duration | None = None  # of the 5-minute rollups; at least as long
    retention_1h: Duration | None = None  # of the hourly ones; at least as long again
    max_series: int = limits.SERIES  # the most series without a job_id that it will ever hold
    head_samples: int = 12_000_000  # unsealed samples in memory; a large fleet gets more by itself
    lease: Duration = Duration(10 * SECOND)  # how long a silent agent keeps its share of the work

    def __post_init__(self) -> None:
        if self.url is not None:
            CassandraUrl.parse(self.url)
        if self.retention is not None and self.retention < HOUR:
            raise ValueError("retention must be at least 1h (m means minutes; 30 days is 30d)")
        kept = [self.retention, self.retention_5m, self.retention_1h]
        if (spans := [span or math.inf for span in kept]) != sorted(spans) or 0 in kept:
            raise ValueError(
                "retention, retention_5m and retention_1h must each be at least as long as the "
                "one before; one that is not set means for ever"
            )
        if not 0 < self.max_series <= _MOST_SERIES:
            raise ValueError(f"max_series must be from 1 to {_MOST_SERIES}")
        if self.lease < SECOND:
            raise ValueError("lease must be at least 1s")
        if self.head_samples < 1000:
            raise ValueError("head_samples must be at least 1000")

    @staticmethod
    def oldest_ns(now_ns: int, retention: int | None) -> int:
        return EARLIEST if retention is None else max(EARLIEST, now_ns - retention)

    @property
    def place(self) -> str:
        """Where the samples are, for people to read. It holds no secret."""
        return self.url or str(self.data)
