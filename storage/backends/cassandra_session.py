"""The connection to Cassandra: routing, time-outs, retries, and errors in rackloop's terms."""

import collections
import contextlib
import logging
import socket
import ssl
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import cassandra
from cassandra import ConsistencyLevel, policies
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import (
    EXEC_PROFILE_DEFAULT,
    Cluster,
    DefaultConnection,
    ExecutionProfile,
    NoHostAvailable,
)
from cassandra.connection import ConnectionException, DefaultEndPoint
from cassandra.protocol import ErrorMessage
from cassandra.query import tuple_factory

from rackloop.core.clock import SECOND
from rackloop.core.errors import BadInput, RackloopError, Unavailable
from rackloop.storage.backends.cassandra_secrets import client_tls, read_password
from rackloop.storage.config import CassandraConfig, CassandraUrl

Statement = Any  # the driver has no annotations
Rows = list[tuple[Any, ...]]

_REQUESTS_IN_FLIGHT = 8  # for each call; with the size of a request, this bounds its bytes
_SECOND_OPINION_S = 1.0  # after so long, a request that can be repeated also goes to another node
_RECONNECT_S = 0.5
_HEARTBEAT_S = 3
_FAILURES = (cassandra.DriverException, NoHostAvailable, ConnectionException, ErrorMessage, OSError)

# These log a traceback for every attempt to reach a dead node. Failed calls say what matters.
for _name in ("cluster", "connection", "pool", "policies"):
    logging.getLogger(f"cassandra.{_name}").setLevel(logging.CRITICAL)


class _Connection(DefaultConnection):  # type: ignore[misc]
    # The driver's 4 kB would cost a Python call for each.
    in_buffer_size = out_buffer_size = 1 << 18
    # The driver refuses requests while the socket's buffer is full, which one large record
    # achieves. They can queue, since what is in flight is bounded here.
    _socket_writable = property(lambda _: True, lambda *_: None)


class _RetryOnce(policies.RetryPolicy):  # type: ignore[misc]
    """On another node, and only what can be repeated. The driver's own repeats a doubtful CAS."""

    def _decide(self, query: Statement, *_: object, retry_num: int, **__: object) -> Any:
        repeat = query is not None and query.is_idempotent and retry_num == 0
        return self.RETRY_NEXT_HOST if repeat else self.RETHROW, None

    on_read_timeout = on_write_timeout = on_unavailable = on_request_error = _decide


class Session:
    """Any thread may call."""

    def __init__(self, url: str, config: CassandraConfig) -> None:
        self.url = url
        hosts, self.keyspace = CassandraUrl.parse(url)
        self.names_datacenter = bool(config.datacenter)
        self._timeout_s = config.timeout / SECOND
        self._local = policies.DCAwareRoundRobinPolicy(config.datacenter)
        password = read_password(config)
        names = _resolve(hosts)

        class Connection(_Connection):
            def _wrap_socket_from_context(self) -> Any:
                address = self.endpoint.address
                name = names.get((address, self.endpoint.port), address)
                return self.ssl_context.wrap_socket(self._socket, server_hostname=name)

        profile = ExecutionProfile(
            load_balancing_policy=policies.TokenAwarePolicy(self._local),
            retry_policy=_RetryOnce(),
            consistency_level=ConsistencyLevel.LOCAL_QUORUM,
            serial_consistency_level=ConsistencyLevel.LOCAL_SERIAL,
            request_timeout=self._timeout_s,
            row_factory=tuple_factory,
            speculative_execution_policy=policies.ConstantSpeculativeExecutionPolicy(
                _SECOND_OPINION_S, 1
            ),
        )
        self.cluster = Cluster(
            [DefaultEndPoint(*address) for address in names],
            port=hosts[0][1],
            execution_profiles={EXEC_PROFILE_DEFAULT: profile},
            auth_provider=password and PlainTextAuthProvider(config.username, password),
            ssl_context=client_tls(config),
            connection_class=Connection,
            # Version 5 adds checksums, computed in Python, and our bytes have their own.
            protocol_version=4,
            compression=False,
            reconnection_policy=policies.ConstantReconnectionPolicy(_RECONNECT_S, None),
            connect_timeout=self._timeout_s,
            control_connection_timeout=self._timeout_s,
            idle_heartbeat_interval=_HEARTBEAT_S,
            idle_heartbeat_timeout=self._timeout_s,
            status_event_refresh_window=0,
        )
        try:
            self._session = self.cluster.connect(wait_for_all_pools=True)
        except _FAILURES as error:
            self.close()
            raise self._explain_start(error, config) from error
        # A delete must outrank the write before it, whatever the clocks of two agents say.
        self._session.use_client_timestamp = False

    @property
    def datacenter(self) -> str:
        return str(self._local.local_dc)

    @property
    def local_nodes(self) -> list[Any]:
        return [n for n in self.cluster.metadata.all_hosts() if n.datacenter == self.datacenter]

    def prepare(self, cql: str, consistency: int | None = None) -> Statement:
        """`cql` has `{keyspace}` where the keyspace belongs."""
        with self.explaining():
            statement = self._session.prepare(cql.format(keyspace=f'"{self.keyspace}"'))
        statement.is_idempotent = " IF " not in cql
        statement.consistency_level = consistency
        return statement

    def run(self, statement: Statement, *values: object, **options: object) -> Rows:
        with self.explaining():
            return _rows(self._session.execute_async(statement, values or None, **options))

    def run_all(self, statements: Iterable[Statement]) -> Rows:
        return [row for rows in self.run_each(statements) for row in rows]

    def run_each(self, statements: Iterable[Statement]) -> Iterator[Rows]:
        """The rows of each statement. They are bound, and run a few at a time in any order."""
        in_flight: collections.deque[Any] = collections.deque()
        with self.explaining():
            for statement in statements:
                if len(in_flight) == _REQUESTS_IN_FLIGHT:
                    yield _rows(in_flight.popleft())
                in_flight.append(self._session.execute_async(statement))
            while in_flight:
                yield _rows(in_flight.popleft())

    def claim(self, write: Callable[[uuid.UUID], Statement], winner: Callable[[], object]) -> bool:
        """Run a conditional write, which stores the mark it is given, and say if it applied.

        One that timed out may have applied, or may yet. It is repeated until it has an answer,
        and if that is no, the mark of the `winner` tells whether it lost to itself.
        """
        mark, in_doubt = uuid.uuid4(), False
        deadline = time.monotonic() + self._timeout_s
        while True:
            try:
                applied = self.run(write(mark))[0][0]
            except Unavailable as error:
                # Others, such as a known lack of replicas, would only fail again at once.
                repeatable = (cassandra.Timeout, ConnectionException)
                if not isinstance(error.__cause__, repeatable) or time.monotonic() > deadline:
                    raise
                in_doubt = True
            else:
                return bool(applied or (in_doubt and winner() == mark))

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            raise Unavailable(f"{self.url}: {_describe(error)}") from error

    def close(self) -> None:
        self.cluster.shutdown()

    def _explain_start(self, error: Exception, config: CassandraConfig) -> RackloopError:
        causes = _causes(error).values()
        if any(isinstance(cause, cassandra.AuthenticationFailed) for cause in causes):
            if not config.username:
                return BadInput(f"{self.url} demands a login; set username in [store.cassandra]")
            # Also what a node says that cannot reach the replicas of the passwords.
            return BadInput(f"{self.url} refuses user {config.username!r}: {_describe(error)}")
        if "CERTIFICATE_VERIFY_FAILED" in (description := _describe(error)):
            return BadInput(f"{self.url} has a certificate that is not trusted: {description}")
        if config.datacenter and not causes:
            return BadInput(f"{self.url} has no live node in datacenter {config.datacenter!r}")
        return Unavailable(
            f"cannot reach {self.url}: {description}. Is Cassandra running there, "
            f"{'with' if config.tls else 'without'} TLS?"
        )


def _rows(request: Any) -> Rows:
    try:
        return list(request.result())
    finally:
        # The two refer to each other, which would keep all bytes sent and received in memory until
        # the garbage collector came by.
        request._timer = None


def _resolve(hosts: Sequence[tuple[str, int]]) -> dict[tuple[str, int], str]:
    """The name for each address and port. One host that resolves is enough."""
    names = {}
    for host, port in hosts:
        with contextlib.suppress(OSError, UnicodeError):
            for *_, address in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
                names[str(address[0]), port] = host
    if not names:
        raise Unavailable(f"cannot find Cassandra's host {' or '.join(name for name, _ in hosts)}")
    return names


def _causes(error: BaseException) -> dict[object, BaseException]:
    """By node. The driver gives a list of addresses instead when it had none to try."""
    causes = error.errors if isinstance(error, NoHostAvailable) else None
    return causes if isinstance(causes, dict) else {}


def _describe(error: BaseException) -> str:
    match error:
        case NoHostAvailable():
            causes = [f"{node}: {_describe(cause)}" for node, cause in _causes(error).items()]
            return "; ".join(causes) or "no node is up"
        case cassandra.Unavailable():
            return (
                f"only {error.alive_replicas} of {error.required_replicas} needed replicas are up"
            )
        case cassandra.Timeout():
            answers = f"{error.received_responses} of {error.required_responses}"
            return f"only {answers} needed replicas answered in time"
        case cassandra.OperationTimedOut():
            return "no answer in time"
        case OSError(strerror=str(text)) if not isinstance(error, ssl.SSLError):
            return text.rpartition("Last error: ")[2]
    # The driver wraps the server's words in those of the protocol.
    return str(error).rpartition("message=")[2] or type(error).__name__
