"""Three Cassandra nodes, two agents and a broker under numbered writes, and what must hold."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from urllib.parse import urlencode

from rackloop.client.connection import Connection
from rackloop.collectors.transport import HttpTransport
from rackloop.core.clock import SECOND
from rackloop.core.errors import Unavailable
from rackloop.storage.backends.cassandra import CassandraBackend
from rackloop.storage.manifest import read_manifest
from tests.agent_process import PATIENCE_SECONDS, AgentProcess
from tests.fleet.load import TIMEOUT_S, LineWriter, Pusher, Repeating, ask, succeeded, time_of
from tests.server.calls import figure
from tests.services.cassandra import CassandraCluster
from tests.services.mosquitto import Mosquitto, password_of

MQTT_HOSTS, HTTP_HOSTS = ["mqtt1", "mqtt2"], ["http1", "http2"]

_RULE = "sources"
_CONFIG = """
[agent]
mqtt = "{broker}"

[store]
url = "{store}"
lease = "3s"
head_samples = 1000
cassandra.replication = 3

[[rule]]
name = "{rule}"
expr = "count(number)"
interval = "1s"
lookback = "1d"
"""


class Fleet:
    """Runs within a `with` statement. All the while, watchers look for partial answers.

    Without `restartable` it starts sooner, but a killed Cassandra node cannot come back.
    """

    def __init__(self, folder, restartable=True):
        self.folder = folder
        self._restartable = restartable
        self.answers_checked = 0
        self._threads = []
        self._markers = itertools.count()

    def __enter__(self):
        with ExitStack() as stack:
            self._start_services(stack)
            self._start_load(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _start_services(self, stack):
        broker = Mosquitto(self.folder / "broker", MQTT_HOSTS, max_queued_messages=5)
        self.broker = stack.enter_context(broker)
        cluster = CassandraCluster(self.folder / "cassandra", 3, restartable=self._restartable)
        self.cassandra = stack.enter_context(cluster)
        self._store_url = self.cassandra.url()
        config = _CONFIG.format(broker=broker.url, store=self._store_url, rule=_RULE)
        self.agents = [AgentProcess(self.folder / name, config) for name in ("a", "b")]
        for agent in self.agents:
            agent.token = agent.env["RACKLOOP_TOKEN"] = self.agents[0].token
            agent.env["RACKLOOP_MQTT_PASSWORD"] = password_of("rackloop-agent")
            stack.callback(lambda agent=agent: agent.process and agent.kill())
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.start_agent, self.agents))

    def _start_load(self, stack):
        def pusher(host, transports):
            return stack.enter_context(Pusher(host, transports, self.folder / host))

        def over_mqtt(host):
            return {"broker": stack.enter_context(closing(self.broker.transport(host, TIMEOUT_S)))}

        def over_http():
            links = [Connection(a.url, a.token, timeout_s=TIMEOUT_S) for a in self.agents]
            return {link.url: HttpTransport(stack.enter_context(link)) for link in links}

        self.sources = [
            LineWriter("lines1", self.agents),
            LineWriter("lines2", self.agents[::-1]),
            *(pusher(host, over_mqtt(host)) for host in MQTT_HOSTS),
            *(pusher(host, over_http()) for host in HTTP_HOSTS),
        ]
        steps = [source.step for source in self.sources]
        steps += [partial(self._watch, each, itertools.cycle(self.sources)) for each in self.agents]
        self._threads = [stack.enter_context(Repeating(step, 0.2)) for step in steps]

    def start_agent(self, agent):
        """As a service manager would, since an agent exits if the store is too slow at first."""
        for _ in range(3):
            try:
                return agent.start()
            except AssertionError:
                if "cassandra://" not in agent.log:
                    raise
        return agent.start()

    def wait_for(self, condition, what):
        """Poll gently, and stop at once if a source or a watcher has found a fault."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            for thread in self._threads:
                if thread.failure:
                    raise thread.failure
            if result := condition():
                return result
            assert time.monotonic() < deadline, f"gave up waiting for {what}"
            time.sleep(0.1)

    def answer(self, agent, path, body=None):
        """Repeats the request until it succeeds."""
        return self.wait_for(lambda: succeeded(got := ask(agent, path, body)) and got, path)

    def keeper(self, agents):
        keepers = (agent for agent in agents if figure(agent, "rackloop_store_keeper"))
        return next(keepers, None)

    def others(self, agent):
        return [other for other in self.agents if other is not agent]

    def recover(self, agents):
        """Wait until these agents do all that a fleet does. Returns the seconds until each."""
        began, began_ns = time.monotonic(), time.time_ns()
        issued = [(source, source.issued) for source in self.sources]
        conditions = {
            "writes": lambda: all(succeeded(ask(each, "/write", "probe v=1")) for each in agents),
            "keeper": lambda: self.keeper(agents),
            "rule": lambda: max(self._rule_times(agents[0]), default=0) > began_ns,
            "spools": lambda: all(source.acknowledged > count for source, count in issued),
        }
        seconds = {}

        def all_done():
            for name, condition in conditions.items():
                if name not in seconds and condition():
                    seconds[name] = time.monotonic() - began
            return len(seconds) == len(conditions)

        self.wait_for(all_done, "the fleet to recover")
        return {name: seconds[name] for name in conditions}

    def wait_for_a_seal(self, agents):
        def seals():
            return sum(figure(agent, "rackloop_store_seals_total") for agent in agents)

        before = seals()
        self.wait_for(lambda: seals() > before, "a seal")

    def check(self, agents):
        """Returns how many samples were compared."""
        for writer, reader in itertools.permutations(agents, 2):
            marker = f"marker{next(self._markers)}"
            self.answer(writer, "/write", f"{marker} value=1")
            assert self.answer(reader, _export(marker)).body, "a write is not seen elsewhere"
        self.wait_for(lambda: self._count_rule_owners(agents), "an owner of the rule")
        for agent in agents:
            times = self._rule_times(agent)
            gaps = [pair for pair in itertools.pairwise(times) if pair[1] - pair[0] != SECOND]
            assert not gaps, f"the rule has gaps: {gaps}"
            assert not figure(agent, "rackloop_store_damaged_total"), agent.log
            assert "Traceback" not in agent.log, agent.log
        return sum(self._compare(source, agent) for source in self.sources for agent in agents)

    def check_for_leaks(self):
        """Returns the manifest, once nothing is left of dead agents and unfinished work."""

        def tidy_manifest():
            with suppress(Unavailable):
                parts, journals = backend.list_parts(), backend.list_journals()
                manifest = read_manifest(backend)
                if (
                    set(parts) == {part.id for part in manifest.parts}
                    and set(journals) == set(manifest.journals)
                    and len(journals) <= len(self.agents)
                    and any(part.level for part in manifest.parts)
                ):
                    return manifest
            return None

        with closing(CassandraBackend(self._store_url, self.cassandra.config)) as backend:
            return self.wait_for(tidy_manifest, "a compacted store without leftovers")

    def _compare(self, source, agent):
        acknowledged = source.acknowledged
        found = _samples(self.answer(agent, _export(f'number{{host="{source.host}"}}')))
        numbers = [int(value.removesuffix("u")) for _, value in found]
        where = f"{source.host} at {agent.data_dir.name}"
        assert numbers[:acknowledged] == list(range(acknowledged)), f"samples lost of {where}"
        assert numbers == sorted(set(numbers)), f"samples repeated of {where}"
        assert numbers[-1] < source.issued, f"samples invented of {where}"
        assert [time_ns for time_ns, _ in found] == list(map(time_of, numbers))
        return acknowledged

    def _watch(self, agent, sources):
        source = next(sources)
        if acknowledged := source.acknowledged:
            query = {
                "query": f'count_over_time(number{{host="{source.host}"}}[1d])',
                "time": f"{time_of(acknowledged - 1) / SECOND:.3f}",
            }
            if succeeded(answer := ask(agent, f"/api/v1/query?{urlencode(query)}")):
                counts = [row["value"][1] for row in answer.json["data"]["result"]]
                assert counts == [str(acknowledged)], f"{counts} of {acknowledged} {source.host}"
                self.answers_checked += 1

    def _rule_times(self, agent):
        return [time_ns for time_ns, _ in _samples(self.answer(agent, _export(_RULE)))]

    def _count_rule_owners(self, agents):
        # The first is asked again, since the lease may pass on between two questions.
        *tokens, again = (
            self.answer(agent, "/api/rackloop/leases", "").json.get(_RULE)
            for agent in (*agents, agents[0])
        )
        owners = sum(token is not None for token in tokens)
        assert owners <= 1 or again != tokens[0], "the rule has two owners"
        return owners


def _export(selector):
    return f"/api/rackloop/export?{urlencode({'match[]': selector})}"


def _samples(answer):
    """The times and values in an export of one series."""
    rows = (line.rpartition("value=")[2].split() for line in answer.body.decode().splitlines())
    return [(int(time_ns), value) for value, time_ns in rows]
