"""Which operators read which others' output."""

import contextlib
import graphlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from rackloop.analytics import expressions
from rackloop.analytics.operator import Operator, reads_own_output
from rackloop.core.errors import BadInput
from rackloop.core.labels import Matcher
from rackloop.core.series import NAME
from rackloop.storage.promql import nodes
from rackloop.storage.promql.parse import parse
from rackloop.storage.promql.rewriting import map_operands
from rackloop.storage.promql.virtual import VirtualSensors


class Plan:
    """Operators, each after those it reads. Raises BadInput for a cycle or a repeated name."""

    def __init__(self, operators: Sequence[Operator], virtual: VirtualSensors | None = None):
        self.by_name: dict[str, Operator] = {}
        for operator in operators:
            if self.by_name.setdefault(operator.name, operator) is not operator:
                raise BadInput(
                    f"the name {operator.name!r} is used twice; each table needs its own"
                )
        reads = _reads(operators, virtual or VirtualSensors())
        # By reader: those whose step it waits for, and those in a cycle that run after it.
        self.sources: dict[str, list[str]] = dict(reads)
        self.feedback: dict[str, list[str]] = {name: [] for name in reads}
        self._tangled = _after_cycles(reads)
        self._break_cycles(reads)
        try:
            order = list(graphlib.TopologicalSorter(self.sources).static_order())
        except graphlib.CycleError as error:
            cycle = " reads ".join(map(repr, reversed(error.args[1])))
            raise BadInput(f"an operator cannot depend on its own output, but {cycle}") from None
        self.operators = [self.by_name[name] for name in order]

    def upstream(self, name: str) -> set[str]:
        """All that it reads, also through others."""
        return _reachable(name, self.sources, self.feedback)

    def is_in_cycle(self, name: str) -> bool:
        """With other operators."""
        return name in self._tangled and name in self.upstream(name)

    def stages(self) -> list[list[Operator]]:
        """In order. Those that form a cycle share a stage, and must take each step together."""
        # A bit for itself and for each operator upstream; only feedback takes further passes.
        above = {operator.name: 1 << number for number, operator in enumerate(self.operators)}
        before = None
        while above != before:
            before = dict(above)
            for name in above:
                for source in self.sources[name] + self.feedback[name]:
                    above[name] |= above[source]
        stages: dict[int, list[Operator]] = defaultdict(list)
        for operator in self.operators:
            stages[above[operator.name]].append(operator)
        return [stages[key] for key in sorted(stages, key=int.bit_count)]

    def _break_cycles(self, reads: Mapping[str, list[str]]) -> None:
        """As in a Prometheus group, a rule in a cycle sees this step of those listed before it."""
        place = {name: number for number, name in enumerate(reads)}
        allowed = [name for name in reads if reads_own_output(self.by_name[name])]
        self.sources |= {name: [] for name in allowed}
        links = [(reader, source) for reader in allowed for source in reads[reader]]
        for reader, source in sorted(links, key=lambda link: place[link[0]] < place[link[1]]):
            if source != reader:
                closes = source in self._tangled and reader in _reachable(source, self.sources)
                (self.feedback if closes else self.sources)[reader].append(source)


def stored_selectors(expression: str, virtual: VirtualSensors) -> list[Sequence[Matcher]]:
    """A virtual sensor reads whatever its expression does."""
    found: list[Sequence[Matcher]] = []

    def visit(node: nodes.Node) -> nodes.Node:
        if isinstance(node, nodes.Selector | nodes.RangeSelector):
            found.append(node.matchers)
        return map_operands(node, visit)

    visit(virtual.expand(parse(expression)))
    return found


def _reads(operators: Sequence[Operator], virtual: VirtualSensors) -> dict[str, list[str]]:
    outputs = [(each.name, output) for each in operators for output in each.outputs]
    by_metric = defaultdict(list)
    for name, output in outputs:
        by_metric[output[NAME]].append((name, output))

    def owners(matchers: Sequence[Matcher]) -> Iterable[str]:
        metrics = [matcher.value for matcher in matchers if matcher[:2] == (NAME, "=")]
        candidates = by_metric[metrics[0]] if metrics else outputs
        return (name for name, output in candidates if expressions.may_select(matchers, output))

    def sources(operator: Operator) -> list[str]:
        selectors = (each for text in operator.inputs for each in stored_selectors(text, virtual))
        return list(dict.fromkeys(name for matchers in selectors for name in owners(matchers)))

    return {operator.name: sources(operator) for operator in operators}


def _after_cycles(reads: Mapping[str, list[str]]) -> set[str]:
    """Those that are in a cycle with others, or that read one."""
    sorter = graphlib.TopologicalSorter({name: {*each} - {name} for name, each in reads.items()})
    with contextlib.suppress(graphlib.CycleError):
        sorter.prepare()
    left = set(reads)
    while ready := sorter.get_ready():
        sorter.done(*ready)
        left.difference_update(ready)
    return left


def _reachable(start: str, *links: Mapping[str, list[str]]) -> set[str]:
    found: set[str] = set()
    frontier = {start}
    while frontier:
        frontier = {other for name in frontier for each in links for other in each[name]} - found
        found |= frontier
    return found
