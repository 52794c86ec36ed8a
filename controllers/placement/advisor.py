"""Answering each question from the store, the job table and Slurm."""

import functools
import time
from collections.abc import Callable

from msgspec.structs import asdict, replace

from rackloop.analytics.job_models.predictor import JobPredictor
from rackloop.analytics.job_models.traits import first_letters
from rackloop.collectors.slurm.config import SlurmConfig
from rackloop.controllers.placement import conversion, efficiency, health, lending, sites
from rackloop.controllers.placement.config import PlacementConfig, SiteConfig
from rackloop.controllers.placement.frequencies import frequency_of
from rackloop.controllers.placement.inventory import Inventory
from rackloop.controllers.placement.questions import Convert, Nodes, Sites, Where
from rackloop.core.clock import MINUTE, SECOND, Clock
from rackloop.core.errors import BadInput, Unavailable
from rackloop.core.grid import Querier
from rackloop.core.hints import Hint
from rackloop.core.job_queries import JobQuery
from rackloop.core.jobs import Job

_FRESH_NS = 3 * MINUTE
_LONGEST_KEPT_NS = 10 * SECOND  # of Slurm's answer, so that many questions cost it no more than one
_LONGEST_WAIT_NS = 10 * SECOND
_MOST_CANDIDATES = 20_000
_MOST_LOANS = 100


class _Records:
    def __init__(self, querier: Querier, find: Callable[..., list[Job]]) -> None:
        self.grid, self._find = querier.grid, find

    def jobs(self, query: JobQuery) -> list[Job]:
        return self._find(**asdict(query))


class Advisor:
    """`find` takes the fields of JobQuery."""

    def __init__(
        self,
        config: PlacementConfig,
        slurm: SlurmConfig | None,
        querier: Querier,
        find: Callable[..., list[Job]],
        predictor: Callable[[], JobPredictor],
        clock: Clock,
    ) -> None:
        self.config, self.slurm = config, slurm
        self._querier, self._find, self._predictor, self._clock = querier, find, predictor, clock
        self._records = _Records(querier, find)
        self._kept: Inventory | Unavailable | None = None
        self._kept_until_ns = 0

    def convert(self, question: Convert) -> list[Hint]:
        if question.id is not None:
            question = conversion.completed(question, self._job(question.id, None))
        return conversion.convert(question, self.config)

    def where(self, question: Where) -> list[Hint]:
        if question.id is not None:
            job = self._job(question.id, question.cluster)
            question = replace(
                question, name=question.name or job.name, user=question.user or job.user
            )
        if not question.name:
            raise BadInput("give a job's name, or the id of a job that has one")
        find = functools.partial(
            self._find,
            user=question.user,
            cluster=question.cluster,
            started=True,
            ended=True,
            name=first_letters(question.name) or None,
            sort="end_ns",
            descending=True,
        )
        # Counted from its latest run, so that a program that has rested is still known.
        latest_ns = max((job.end_ns or 0 for job in find(limit=1)), default=0)
        candidates = find(since_ns=latest_ns - self.config.history, limit=_MOST_CANDIDATES)
        runs = efficiency.measured_runs(question.name, candidates)
        frequency = functools.partial(frequency_of, self._querier, self.config.frequency)
        asked = question.energy_weight
        weight = self.config.energy_weight if asked is None else asked
        return efficiency.rank_ways(question, runs, frequency, weight)

    def nodes(self, question: Nodes) -> list[Hint]:
        inventory = self._inventory(question)
        return health.rank_nodes(
            self._health(inventory, question), self.config, _drained(inventory)
        )

    def lend(self, question: Nodes) -> list[Hint]:
        if not (inventory := self._inventory(question)):
            raise BadInput("name the compute nodes, or give the agent [slurm] or [placement] hosts")
        return self._loans(inventory, self._health(inventory, question))

    def sites(self, question: Sites) -> list[Hint]:
        """Without any in the config, the agent's own Slurm is the one site."""
        configured, own = self.config.site, None
        try:
            own = self._ask_slurm()
        except Unavailable:
            if not configured:  # else the others are just what is needed now
                raise
        if own and not configured:
            configured = (SiteConfig(name=own.cluster or "", cluster=own.cluster),)
        if not configured:
            raise BadInput("the agent knows no site; add [[placement.site]] tables, or [slurm]")
        now_ns, states = self._clock(), []
        for site in configured:
            nodes = own.nodes if own and site.cluster == own.cluster else None
            states.append(
                sites.state_of(site, nodes, self._querier, self._find, self.config, now_ns)
            )
        return sites.rank_sites(question, states, self.config)

    def known_inventory(self) -> Inventory | None:
        try:
            return self._inventory(Nodes())
        except Unavailable:  # the job feed reports it, and sick nodes matter all the same
            return None

    def unasked(self, inventory: Inventory | None) -> list[Hint]:
        """Nodes to drain or avoid, and the longest loans."""
        seen = self._health(inventory, Nodes())
        loans = self._loans(inventory, seen) if inventory else []
        warnings = health.warnings(seen, self.config, _drained(inventory))
        return warnings + [hint for hint in loans if hint.evidence["lend"]][:_MOST_LOANS]

    def _loans(self, inventory: Inventory, seen: health.Health) -> list[Hint]:
        levels = seen.levels(self.config.warm_celsius).tolist()
        return lending.loans(
            inventory,
            self._find(cluster=inventory.cluster or self.config.cluster, ended=False),
            lambda jobs: self._predictor().predict(jobs),
            {host: level < health.AVOID for host, level in zip(seen.hosts, levels, strict=True)},
            self.config,
            self._clock(),
        )

    def _health(self, inventory: Inventory | None, question: Nodes) -> health.Health:
        hosts = inventory.chosen(question) if inventory else None
        slurm = inventory.cluster if inventory else self.slurm and self.slurm.cluster
        return health.read_health(
            self._records, self.config, hosts, self._clock(), _FRESH_NS, slurm or None
        )

    def _job(self, id: str, cluster: str | None) -> Job:
        if not (found := self._find(id=id, cluster=cluster)):
            raise BadInput(f"no job has the id {id!r}")
        return found[-1]

    def _inventory(self, question: Nodes) -> Inventory | None:
        if self.slurm:
            return self._ask_slurm()
        hostlist = self.config.hosts or question.hosts
        if hostlist is None and question.partition is None:
            return None
        return Inventory.of_hosts(hostlist or "")

    def _ask_slurm(self) -> Inventory | None:
        if self.slurm and time.monotonic_ns() >= self._kept_until_ns:
            timeout = min(self.slurm.timeout, _LONGEST_WAIT_NS)
            try:
                self._kept = Inventory.of_slurm(replace(self.slurm, timeout=timeout))
            except Unavailable as error:
                self._kept = error
            self._kept_until_ns = time.monotonic_ns() + min(self.slurm.interval, _LONGEST_KEPT_NS)
        if isinstance(self._kept, Unavailable):
            raise Unavailable(str(self._kept))
        return self._kept


def _drained(inventory: Inventory | None) -> set[str]:
    return {node.name for node in inventory.nodes if node.is_out_of_service} if inventory else set()
