"""Aggregates in terms of those that kernels have."""

from __future__ import annotations

from dataclasses import replace

from massively_duck.plan.aggregates import IGNORE_ORDER
from massively_duck.plan.expressions import AggregateCall, Call, substitute
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Aggregate, Join, JoinKey, Node
from massively_duck.plan.types import BIGINT, BOOLEAN


def needs_lowering(node: Node) -> bool:
    return isinstance(node, Aggregate) and any(
        _is_mode(call) or _plain(call) is not call for _, call in node.aggregates
    )


def lower_aggregates(node: Node, numbering: Numbering) -> Node:
    """Only for a node below the cut, since DuckDB would break ties, add floats and estimate in another way."""
    if not (isinstance(node, Aggregate) and needs_lowering(node)):
        return node
    node = replace(node, aggregates=tuple((ref, _plain(call)) for ref, call in node.aggregates))
    return _lower_modes(node, numbering) if any(_is_mode(call) for _, call in node.aggregates) else node


def _plain(call: AggregateCall) -> AggregateCall:
    if call.name == "approx_quantile" and call.fraction is not None:
        return _exact_quantile(call)
    return replace(call, order=()) if call.order and call.name in IGNORE_ORDER else call


def _exact_quantile(call: AggregateCall) -> AggregateCall:
    """DuckDB's estimate leaves out NaN and infinite floats, and lies between two values if the type allows."""
    if not call.type.is_float:
        return replace(call, name="quantile_disc", order=())
    finite = Call("isfinite", call.args, BOOLEAN)
    wanted = finite if call.filter is None else Call("and", (call.filter, finite), BOOLEAN)
    return replace(call, name="quantile_cont", order=(), filter=wanted)


def _is_mode(call: AggregateCall) -> bool:
    return call.name == "mode" and not call.distinct


def _lower_modes(node: Aggregate, numbering: Numbering) -> Aggregate:
    """Joins each row to the count of its group and value; the mode is the value of the first row with the most."""
    shared = numbering.share(node.input)
    source: Node = shared
    aggregates = []
    for ref, call in node.aggregates:
        if _is_mode(call):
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
