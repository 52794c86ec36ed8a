"""Which operators read which others' output."""

import graphlib
from collections.abc import Sequence

from rackloop.analytics import expressions
from rackloop.analytics.operator import Operator
from rackloop.core.errors import BadInput


def sources(operator: Operator, operators: Sequence[Operator]) -> list[Operator]:
    """Those of `operators` whose output `operator` may read."""
    selectors = [found for text in operator.inputs for found in expressions.selectors(text)]
    return [
        other
        for other in operators
        if any(
            expressions.may_select(matchers, output)
            for matchers in selectors
            for output in other.outputs
        )
    ]


def in_dependency_order(operators: Sequence[Operator]) -> list[Operator]:
    """Each operator after those that it reads. Raises BadInput for a cycle or a repeated name."""
    by_name: dict[str, Operator] = {}
    sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for operator in operators:
        if by_name.setdefault(operator.name, operator) is not operator:
            raise BadInput(f"the name {operator.name!r} is used twice; each table needs its own")
        sorter.add(operator.name, *(source.name for source in sources(operator, operators)))
    try:
        return [by_name[name] for name in sorter.static_order()]
    except graphlib.CycleError as error:
        cycle = " reads ".join(map(repr, reversed(error.args[1])))
        raise BadInput(f"an operator cannot depend on its own output, but {cycle}") from None
