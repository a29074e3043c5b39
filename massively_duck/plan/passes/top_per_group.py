"""Turns a filter on a row's number within its window into top-n per group.

QUALIFY row_number() OVER (PARTITION BY k ORDER BY v) <= 2   ->   TopPerGroup(k, v, count=2)
"""

from __future__ import annotations

from typing import Literal

from massively_duck.plan.decline import NeedsConstant
from massively_duck.plan.expressions import Call, Const, Expr, Ref, parameters, refs
from massively_duck.plan.operators import Filter, Node, TopPerGroup, Window
from massively_duck.plan.traverse import contains, filtered, rewrite

_FUNCTIONS: dict[str, Literal["row_number", "rank"]] = {"row_number": "row_number", "rank": "rank"}


def find_top_per_group(root: Node) -> Node:
    return rewrite(root, _replace_window) if contains(root, Window) else root


def _replace_window(node: Node) -> Node:
    if not (isinstance(node, Filter) and isinstance(node.input, Window) and len(node.input.calls) == 1):
        return node
    rank, window = node.input.calls[0]
    name = window.function.name
    # Without an order, which rows come first is the order in which DuckDB reads them.
    if name not in _FUNCTIONS or not window.order or window.function.order:
        return node
    for predicate in node.predicates:
        count = _largest_rank(predicate, rank)
        if count >= 1 and isinstance(predicate, Call):
            top = TopPerGroup(node.input.input, _FUNCTIONS[name], window.partition, window.order, count, rank)
            is_implied = predicate.name != "=" or count == 1
            return filtered(top, [each for each in node.predicates if each != predicate or not is_implied])
    return node


def _largest_rank(predicate: Expr, rank: Ref) -> int:
    """0 if the predicate sets none."""
    match predicate:
        case Call("<" | "<=" | "=" as name, (column, Const(int(bound)))) if column == rank:
            return bound - (name == "<")
        case Call("<" | "<=" | "=", (column, count)) if column == rank and parameters(count) and not refs(count):
            raise NeedsConstant(*(parameter.index for parameter in parameters(count)))
    return 0
