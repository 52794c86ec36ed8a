"""Running an operator on one of several agents: only the holder of its lease may write."""

from collections.abc import Mapping
from typing import Protocol

from rackloop.core.batch import Batch
from rackloop.core.grid import LOOKBACK_NS, Grid, Querier, Steps
from rackloop.core.receipt import Receipt


class SharedAgent(Querier, Protocol):
    def leases(self) -> Mapping[str, int]:
        """The token for each operator that this agent is to run."""

    def write(self, batch: Batch, lease: tuple[str, int] | None = None) -> Receipt: ...


class Tenure:
    """An agent whose writes count only while one lease is held."""

    def __init__(self, agent: SharedAgent, lease: tuple[str, int]) -> None:
        self._agent = agent
        self._lease = lease

    def grid(self, expression: str, steps: Steps, lookback_ns: int = LOOKBACK_NS) -> Grid:
        return self._agent.grid(expression, steps, lookback_ns)

    def write(self, batch: Batch) -> Receipt:
        return self._agent.write(batch, self._lease)
