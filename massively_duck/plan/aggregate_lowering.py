"""Aggregates in terms of those that kernels have."""

from __future__ import annotations

from dataclasses import replace

from massively_duck.plan.expressions import AggregateCall, substitute
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Aggregate, Join, JoinKey, Node
from massively_duck.plan.types import BIGINT


def needs_lowering(node: Node) -> bool:
    return isinstance(node, Aggregate) and any(call.name == "mode" for _, call in node.aggregates)


def lower_aggregates(node: Node, numbering: Numbering) -> Node:
    """Only for a node below the cut, since DuckDB's own arg_max breaks ties in no set order."""
    return _lower_modes(node, numbering) if isinstance(node, Aggregate) and needs_lowering(node) else node


def _lower_modes(node: Aggregate, numbering: Numbering) -> Aggregate:
    """Joins each row to the count of its group and value; the mode is the value of the first row with the most."""
    shared = numbering.share(node.input)
    source: Node = shared
    aggregates = []
    for ref, call in node.aggregates:
        if call.name == "mode" and not call.distinct:
            again, renamed = numbering.copy(shared)
            exprs = tuple(dict.fromkeys((*(expr for _, expr in node.keys), *call.args)))
            columns, count = numbering.like(exprs), numbering.column(BIGINT)
            counting = AggregateCall("count_star", (), BIGINT, filter=call.filter and substitute(call.filter, renamed))
            keys = tuple((column, substitute(expr, renamed)) for column, expr in zip(columns, exprs, strict=True))
            matching = tuple(JoinKey(expr, column, True) for column, expr in zip(columns, exprs, strict=True))
            source = Join("left", source, Aggregate(again, keys, ((count, counting),)), matching)
            call = replace(call, name="arg_max", args=(*call.args, count))
        aggregates.append((ref, call))
    return Aggregate(source, node.keys, tuple(aggregates))
