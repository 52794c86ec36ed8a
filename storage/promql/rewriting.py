"""Adding label matchers to a query's tree."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from rackloop.core.labels import Matcher
from rackloop.storage.promql import nodes

# The labels of their result are not those of their operand.
_OPAQUE = ("absent", "absent_over_time", "scalar", "vector")


def map_operands(node: nodes.Node, change: Callable[[nodes.Node], nodes.Node]) -> nodes.Node:
    match node:
        case nodes.Subquery() | nodes.Virtual():
            return replace(node, operand=change(node.operand))
        case nodes.Call():
            return replace(node, arguments=tuple([change(each) for each in node.arguments]))
        case nodes.Aggregation():
            parameter = node.parameter and change(node.parameter)
            return replace(node, operand=change(node.operand), parameter=parameter)
        case nodes.Binary():
            return replace(node, left=change(node.left), right=change(node.right))
    return node


def narrow(node: nodes.Node, matchers: Sequence[Matcher]) -> nodes.Node:
    """Every selector of stored series gets the matchers too."""
    if isinstance(node, nodes.Selector | nodes.RangeSelector):
        return replace(node, matchers=(*node.matchers, *matchers))
    return map_operands(node, lambda operand: narrow(operand, matchers))


def push_down(node: nodes.Node, matcher: Matcher) -> nodes.Node:
    """Read less, where that changes none of the result's series that satisfy the matcher."""
    match node:
        case nodes.Selector() | nodes.RangeSelector():
            return narrow(node, [matcher])
        case nodes.Call("label_join" | "label_replace", [_, written, *_]):
            passes = written != nodes.String(matcher.label)
        case nodes.Call("add_by_node" | "or_by_node"):
            passes = matcher.label == "host"
        case nodes.Call(function=function):
            passes = function not in _OPAQUE and not (
                function.startswith("histogram_") and matcher.label == "le"
            )
        case nodes.Aggregation():
            passes = _keeps(node.grouping, matcher.label) and node.operator != "count_values"
        case nodes.Binary():
            passes = _keeps(node.matching, matcher.label)
        case _:
            passes = True
    return map_operands(node, lambda operand: push_down(operand, matcher)) if passes else node


def _keeps(grouping: nodes.Grouping, label: str) -> bool:
    return (label in grouping.labels) != grouping.exclude
