"""Finds a query's last ORDER BY and LIMIT, where they can be applied to a fragment's rows without DuckDB."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from massively_duck.plan.expressions import Expr, Parameter, Ref, SortKey
from massively_duck.plan.operators import Node, Project
from massively_duck.plan.remainder import FragmentResult, Limit, Sort

# Arrow would order these by their labels or their bytes.
_ORDERED_OTHERWISE = ("ENUM", "INTERVAL", "UUID")


class _Key(NamedTuple):
    column: int
    descending: bool
    nulls_first: bool


@dataclass(frozen=True, slots=True)
class Ordering:
    keys: tuple[_Key, ...]
    offset: int | Parameter
    count: int | Parameter | None
    picks: tuple[int, ...] = ()  # The position of each of the query's columns, if nothing else is left to compute.
    may_hide_errors: bool = False  # An expression might raise for a row that the limit drops.


def split_ordering(remainder: Node, output: tuple[Ref, ...]) -> tuple[Ordering, Node, tuple[Ref, ...]] | None:
    """An ordering of the one fragment's rows, and the remainder and output that are left once it has been applied."""
    node, limit, order = remainder, None, None
    projections: list[Project] = []
    while not isinstance(node, FragmentResult):
        if isinstance(node, Project):
            projections.append(node)
            order = order and tuple(replace(key, expr=_defined(key.expr, node)) for key in order)
        elif isinstance(node, Limit) and limit is None and order is None:
            limit = node
        elif isinstance(node, Sort) and order is None:
            order = node.order
        else:
            return None
        node = node.input
    only_renames = all(isinstance(expr, Ref) for each in projections for _, expr in each.columns)
    if not all(_is_plain(key) for key in order or ()):
        return None
    positions: dict[Expr, int] = {ref: position for position, ref in enumerate(node.output)}
    keys = tuple(_Key(positions[key.expr], key.descending, key.nulls_first) for key in order or ())
    ordering = Ordering(keys, limit.offset if limit else 0, limit.count if limit else None)
    if only_renames:
        picks = tuple(positions[_origin(ref, projections)] for ref in output)
        return replace(ordering, picks=picks), node, tuple(node.output[pick] for pick in picks)
    rest: Node = node
    for each in reversed(projections):
        rest = replace(each, input=rest)
    return replace(ordering, may_hide_errors=limit is not None), rest, output


def _defined(expr: Expr, projection: Project) -> Expr:
    return dict(projection.columns)[expr] if isinstance(expr, Ref) else expr


def _origin(expr: Expr, projections: list[Project]) -> Expr:
    for projection in projections:
        expr = _defined(expr, projection)
    return expr


def _is_plain(key: SortKey) -> bool:
    return isinstance(key.expr, Ref) and key.expr.type.name not in _ORDERED_OTHERWISE
