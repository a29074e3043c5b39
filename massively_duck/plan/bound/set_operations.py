"""EXCEPT and INTERSECT as groupings and joins, in which NULL equals NULL."""

from __future__ import annotations

from collections.abc import Sequence

from massively_duck.plan.expressions import AggregateCall, Const, Expr, Ref, SortKey
from massively_duck.plan.logic import call
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Aggregate, Join, Node, Window, WindowCall
from massively_duck.plan.properties import is_unique
from massively_duck.plan.traverse import filtered, select
from massively_duck.plan.types import BIGINT


def set_operation(left: Node, right: Node, intersects: bool, numbering: Numbering) -> Node:
    """The distinct rows of `left` that `right` has, or lacks."""
    joined = Join("semi" if intersects else "anti", left, right, (), _same(left.output, right.output))
    return joined if is_unique(left, left.output_set) else Aggregate(joined, _keys(left, numbering), ())


def bag_operation(left: Node, right: Node, intersects: bool, numbering: Numbering) -> Node:
    """With ALL: the copies of a row are numbered, and as many as `right` has are kept, or dropped."""
    copy, copies, keys = numbering.column(BIGINT), numbering.column(BIGINT), _keys(right, numbering)
    any_order = (SortKey(left.output[0], False, False),)
    numbered = Window(left, ((copy, WindowCall(AggregateCall("row_number", (), BIGINT), left.output, any_order)),))
    counted = Aggregate(right, keys, ((copies, AggregateCall("count_star", (), BIGINT)),))
    joined = Join("left", numbered, counted, (), _same(left.output, [ref for ref, _ in keys]))
    limit = copies if intersects else call("coalesce", [copies, Const(0, BIGINT)], BIGINT)
    return select(filtered(joined, [call("<=" if intersects else ">", [copy, limit])]), left.output)


def _keys(node: Node, numbering: Numbering) -> tuple[tuple[Ref, Expr], ...]:
    return tuple(zip(numbering.like(node.output), node.output, strict=True))


def _same(left: Sequence[Ref], right: Sequence[Ref]) -> tuple[Expr, ...]:
    return tuple(call("is_not_distinct", pair) for pair in zip(left, right, strict=True))
