"""Real Cassandra nodes on loopback, from the jars that `make services` fetches."""

import contextlib
import itertools
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization

from rackloop.storage.backends.cassandra_session import Session
from rackloop.storage.config import CassandraConfig
from tests.agent_process import PATIENCE_SECONDS, reserve_port, wait_until
from tests.shared_data import missing, program

CONFIG = Path(__file__).resolve().parents[2] / "compose" / "cassandra" / "cassandra.yaml"
JARS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").joinpath(
    "rackloop-services", "cassandra"
)
SUPERUSER = "cassandra"  # the name and the password that a new cluster starts with

_EXPORTS = """
    java.base/jdk.internal.misc java.base/jdk.internal.ref java.base/jdk.internal.util
    java.base/sun.nio.ch java.base/java.lang.ref java.sql/java.sql jdk.unsupported/sun.misc
    java.management.rmi/com.sun.jmx.remote.internal.rmi java.rmi/sun.rmi.registry
    java.management/com.sun.jmx.remote.security java.rmi/sun.rmi.server
"""
_OPENS = """
    java.base/java.io java.base/java.nio java.base/java.math java.base/java.lang
    java.base/java.lang.module java.base/java.lang.reflect java.base/java.util
    java.base/java.util.concurrent java.base/java.util.concurrent.atomic java.base/sun.nio.ch
    java.base/jdk.internal.loader java.base/jdk.internal.ref java.base/jdk.internal.reflect
    java.base/jdk.internal.math java.base/jdk.internal.module java.base/jdk.internal.util.jar
    jdk.management/com.sun.management.internal
"""
_MODULES = [
    *(f"--add-exports={package}=ALL-UNNAMED" for package in _EXPORTS.split()),
    *(f"--add-opens={package}=ALL-UNNAMED" for package in _OPENS.split()),
]
_QUICK_JVM = [
    "-Xmx768m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:MetaspaceSize=128m",  # or loading the classes brings several full collections
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
    "-Dcassandra.memtable_row_overhead_computation_step=100",  # of 100,000, at each start
    "-Dcassandra.sstable_activity_tracking=false",
    "-Dcassandra.approximate_time_precision_ms=50",  # a thread wakes that often
]
# Touching the heap at the start keeps its page faults out of what is measured.
_BENCHMARK_JVM = [
    "-Xms4g",
    "-Xmx4g",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=300",
    "-XX:+AlwaysPreTouch",
]
_LOGBACK = """<configuration>
  <appender name="out" class="ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%-5level %date %logger{0} %msg%n</pattern></encoder>
  </appender>
  <logger name="org.apache.cassandra.db" level="WARN"/>
  <logger name="org.apache.cassandra.io" level="WARN"/>
  <root level="INFO"><appender-ref ref="out"/></root>
</configuration>"""


class Node:
    """One JVM. Its address, ports and data outlast restarts."""

    def __init__(self, cluster, host, jmx_port):
        self.cluster, self.host, self.jmx_port = cluster, host, jmx_port
        self.folder = cluster.folder / host
        self.folder.mkdir(parents=True)
        self.process = None

    @property
    def pid(self):
        return self.process.pid

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def log(self):
        """What the node has printed since its last start."""
        return (self.folder / "log").read_text(errors="replace")

    def launch(self):
        """Start without waiting."""
        (self.folder / "cassandra.yaml").write_text(self._config())
        properties = {
            "config": (self.folder / "cassandra.yaml").as_uri(),
            "storagedir": self.folder,
            "jmx.local.port": self.jmx_port,
            "skip_wait_for_gossip_to_settle": 0,
            "ring_delay_ms": 1000,
            # Also the pause between tries, which fail for as long as a node is away.
            "superuser_setup_delay_ms": 0 if self.cluster.secure else 3_600_000,
            "shutdown_announce_in_ms": 0,
            "test.flush_local_schema_changes": json.dumps(self.cluster.restartable),
            "unsafesystem": json.dumps(not self.cluster.restartable),
        }
        command = self._java(
            *(_BENCHMARK_JVM if self.cluster.benchmark else _QUICK_JVM),
            f"-javaagent:{next(JARS.glob('jamm-*.jar'))}",
            "-Djdk.attach.allowAttachSelf=true",
            "-Dio.netty.tryReflectionSetAccessible=true",
            "-Dcassandra-foreground=yes",
            *(f"-Dcassandra.{name}={value}" for name, value in properties.items()),
            "org.apache.cassandra.service.CassandraDaemon",
        )
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def start(self):
        """Return once the node takes clients and all running nodes see each other."""
        self.launch()
        self.cluster.wait_until_ready()

    def stop(self):
        """SIGTERM: the node flushes, and tells the others that it leaves."""
        self.process.terminate()
        self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    @contextlib.contextmanager
    def paused(self):
        """The node keeps its connections and answers nothing."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def nodetool(self, *arguments):
        tool = ["org.apache.cassandra.tools.NodeTool", "-h", "127.0.0.1", "-p", str(self.jmx_port)]
        command = self._java(*_QUICK_JVM, f"-Duser.home={self.folder}", *tool, *arguments)
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def disk_bytes(self, keyspace, table="*"):
        """The size of the SSTables with their indexes. The commit log is not counted."""
        total = 0
        for path in (self.folder / "data" / keyspace).glob(f"{table}-*/*"):
            with contextlib.suppress(FileNotFoundError):  # compacted away meanwhile
                total += path.stat().st_size if path.is_file() else 0
        return total

    def is_ready(self):
        assert self.running, f"Cassandra ended:\n{self.log[-5000:]}"
        log = self.log
        states = dict(re.findall(r"InetAddress /([\d.]+):\d+ is now (UP|DOWN)", log))
        peers = [node for node in self.cluster.nodes if node.running and node is not self]
        return "Startup complete" in log and all(states.get(peer.host) == "UP" for peer in peers)

    def knows_the_ring(self):
        url = f"cassandra://{self.host}:{self.cluster.port}/unused"
        with contextlib.closing(Session(url, self.cluster.config)) as session:
            return len(session.local_nodes) == len(self.cluster.nodes)

    def _java(self, *arguments):
        return [
            program("java"),
            *_MODULES,
            "-Djava.net.preferIPv4Stack=true",
            f"-Dlogback.configurationFile={self.cluster.folder / 'logback.xml'}",
            f"--class-path={JARS}/*",
            *arguments,
        ]

    def _config(self):
        cluster = self.cluster
        seeds = ",".join(node.host for node in cluster.nodes)
        text = CONFIG.read_text().replace("/var/lib/cassandra", str(self.folder))
        text = re.sub(r"seeds: [\w.-]+", f'seeds: "{seeds}"', text)
        changes = {
            "listen_address": self.host,
            "rpc_address": self.host,
            "storage_port": cluster.storage_port,
            "native_transport_port": cluster.port,
            **cluster.settings,
        }
        for name, value in changes.items():
            text = re.sub(rf"(?m)^{name}:.*\n", "", text) + f"{name}: {json.dumps(value)}\n"
        return text


class CassandraCluster:
    """Nodes on 127.0.0.1, 127.0.0.2 and so on, for use in a `with` statement.

    `secure` demands a password and TLS, which `config` then names. `benchmark` gives the JVM
    its optimising compiler and usual collector. Without `restartable`, creating tables is much
    quicker, but a killed node forgets them. `settings` go into cassandra.yaml.
    """

    def __init__(
        self, folder, nodes=1, *, secure=False, benchmark=False, restartable=True, settings=None
    ):
        if not (JARS / "pom.xml").exists():
            missing("Cassandra is not installed; run `make services`")
        self.folder = Path(folder).resolve()
        self.benchmark, self.restartable = benchmark, restartable
        self._held = contextlib.ExitStack()
        self.port, self.storage_port = reserve_port(self), reserve_port(self)
        self.nodes = [Node(self, f"127.0.0.{n + 1}", reserve_port(self)) for n in range(nodes)]
        self.secure, self.config = secure, CassandraConfig()
        self._session = None
        self.settings = {**(self._security() if secure else {}), **(settings or {})}
        self._keyspace_numbers = itertools.count()
        (self.folder / "logback.xml").write_text(_LOGBACK)

    def url(self, keyspace=None):
        """The value for `--store`; without a name, of a keyspace that nobody has used."""
        hosts = ",".join(f"{node.host}:{self.port}" for node in self.nodes)
        return f"cassandra://{hosts}/{keyspace or f'test{next(self._keyspace_numbers)}'}"

    def cql(self, statement, *values):
        """The rows of a statement, run as the superuser."""
        if self._session is None:
            self._session = Session(self.url("unused"), self.config)
            self._held.callback(self._session.close)
        return self._session.run(statement, *values, timeout=PATIENCE_SECONDS)

    def wait_until_ready(self):
        running = [node for node in self.nodes if node.running]
        wait_until(lambda: all(node.is_ready() for node in running), "Cassandra to start")
        if self.secure:
            wait_until(lambda: any("default superuser" in node.log for node in running))

    def __enter__(self):
        try:
            for node in self.nodes:
                node.launch()
            self.wait_until_ready()
            for node in self.nodes:
                wait_until(node.knows_the_ring, "the nodes to learn each other's tokens")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with self._held:
            for node in self.nodes:
                if node.running:
                    node.kill()

    def _security(self):
        ca_file, password_file = self.folder / "ca.pem", self.folder / "password"
        password_file.write_text(SUPERUSER)
        self.config = CassandraConfig(
            username=SUPERUSER, password_file=password_file, tls=True, tls_ca=ca_file
        )
        authority = trustme.CA()
        authority.cert_pem.write_to_path(ca_file)
        issued = authority.issue_cert(*(node.host for node in self.nodes))
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
        pkcs8 = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        keystore = self.folder / "node.pem"
        keystore.write_bytes(pkcs8 + issued.cert_chain_pems[0].bytes())
        factory = {"class_name": "org.apache.cassandra.security.PEMBasedSslContextFactory"}
        return {
            "authenticator": "PasswordAuthenticator",
            "authorizer": "CassandraAuthorizer",
            "client_encryption_options": {
                "enabled": True,
                "optional": False,
                "ssl_context_factory": factory,
                "keystore": str(keystore),
                "truststore": str(ca_file),
            },
        }
