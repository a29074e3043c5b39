"""What is proven about a node's rows."""

from __future__ import annotations

from collections.abc import Set as AbstractSet

from massively_duck.plan.aggregates import COUNTS
from massively_duck.plan.expressions import FALSE, Call, Const, Expr, Parameter, Ref, refs
from massively_duck.plan.logic import join_conditions, rejects_nulls, unwidened
from massively_duck.plan.operators import (
    ONE_ROW,
    Aggregate,
    AsofJoin,
    Filter,
    Join,
    Leaf,
    Node,
    Project,
    Scan,
    Shared,
    TableFunction,
    TopPerGroup,
    Union,
)
from massively_duck.plan.remainder import Limit, Sort
from massively_duck.plan.statistics import Statistics


def is_unique(node: Node, columns: AbstractSet[Expr], statistics: Statistics | None = None) -> bool:
    """Whether no two rows agree on these columns. With none, whether there is at most one row."""
    match node:
        case Scan() if statistics:
            known = (statistics.column(node.table, name) for ref, name in node.columns if ref in columns)
            return any(column.unique and not column.nullable for column in known)
        case Aggregate():
            return all(ref in columns for ref, _ in node.keys)
        case Project():
            return is_unique(node.input, {unwidened(expr) for ref, expr in node.columns if ref in columns}, statistics)
        case Shared():
            inner = zip(node.columns, node.input.output, strict=True)
            return is_unique(node.input, {source for ref, source in inner if ref in columns}, statistics)
        case Limit(count=0 | 1):
            return True
        case TopPerGroup(function="row_number", count=1) if columns >= set(node.partition):
            return True
        case TableFunction(name="range" | "generate_series"):
            return bool(node.columns) and node.columns[0] in columns
        case Filter() | Sort() | Limit() | AsofJoin() | Join(kind="semi" | "anti" | "mark" | "single"):
            return is_unique(node.inputs[0], columns, statistics)
    return node == ONE_ROW


def matches_at_most_once(join: Join) -> bool:
    build = join.right.output_set
    fixed = set()
    for condition in join_conditions(join):
        if isinstance(condition, Call) and condition.name in ("=", "is_not_distinct"):
            sides = (condition.args, condition.args[::-1])
            fixed |= {unwidened(mine) for mine, other in sides if build.isdisjoint(refs(other))}
    return is_unique(join.right, fixed)


def has_one_row(node: Node) -> bool:
    if isinstance(node, Project | Shared):
        return has_one_row(node.input)
    return isinstance(node, Aggregate) and not node.keys


def is_empty(node: Node) -> bool:
    if isinstance(node, Filter) and FALSE in node.predicates:
        return True
    return isinstance(node, Filter | Project | Shared) and is_empty(node.input)


class NeverNull:
    """Finds the columns of a node that hold no NULL. It looks at each node once, however often it is asked."""

    def __init__(self, statistics: Statistics) -> None:
        self._statistics = statistics
        self._found: dict[int, tuple[Node, set[Ref]]] = {}  # Holding the node keeps its address from being reused.

    def columns(self, node: Node) -> set[Ref]:
        if id(node) not in self._found:
            self._found[id(node)] = node, _never_null(node, list(map(self.columns, node.inputs)), self._statistics)
        return self._found[id(node)][1]


def _never_null(node: Node, inputs: list[set[Ref]], statistics: Statistics) -> set[Ref]:
    if isinstance(node, Scan):
        return {ref for ref, name in node.columns if not statistics.column(node.table, name).nullable}
    match node:
        case Leaf():
            return set()
        case Filter():
            return inputs[0] | _rejected(node.predicates)
        case Project():
            return {ref for ref, expr in node.columns if has_value(expr, inputs[0])}
        case Aggregate():
            keys = {ref for ref, expr in node.keys if has_value(expr, inputs[0])}
            return keys | {ref for ref, aggregate in node.aggregates if aggregate.name in COUNTS}
        case Join(kind="inner" | "semi"):
            return inputs[0] | inputs[1] | _rejected(tuple(join_conditions(node)))
        case Shared() | Union():
            branches = list(zip(node.inputs, inputs, strict=True))
            places = enumerate(node.columns)
            return {ref for i, ref in places if all(branch.output[i] in known for branch, known in branches)}
    return inputs[0]


def has_value(expr: Expr, never_null_columns: AbstractSet[Ref]) -> bool:
    expr = unwidened(expr)
    if isinstance(expr, Const):
        return expr.value is not None
    return isinstance(expr, Parameter) or expr in never_null_columns


def _rejected(predicates: tuple[Expr, ...]) -> set[Ref]:
    return {ref for predicate in predicates for ref in refs(predicate) if rejects_nulls(predicate, {ref})}
