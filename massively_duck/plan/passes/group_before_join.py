"""Aggregates the optional side of a left join first, where each group is one row of the other side or few.

SELECT c.id, count(o.x) FROM c LEFT JOIN o ON o.c = c.id GROUP BY c.id
->   SELECT c.id, coalesce(n, 0) FROM c LEFT JOIN (SELECT c, count(x) n FROM o GROUP BY c) o ON o.c = c.id
"""

from __future__ import annotations

from collections.abc import Set as AbstractSet
from dataclasses import replace

from massively_duck.plan.aggregates import COUNTS
from massively_duck.plan.cardinality import Estimator
from massively_duck.plan.expressions import AggregateCall, Const, Expr, Ref, refs
from massively_duck.plan.logic import call, is_null_with
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Aggregate, Join, Node, Project
from massively_duck.plan.properties import is_unique
from massively_duck.plan.statistics import Statistics
from massively_duck.plan.traverse import operands, rewrite
from massively_duck.plan.types import HUGEINT

# One thread follows all the matches of a row, so with this many for each it pays to group twice.
_LONG_CHAIN = 64


def group_before_join(root: Node, statistics: Statistics) -> Node:
    numbering = Numbering(root)

    def regroup(node: Node) -> Node:
        if not (isinstance(node, Aggregate) and node.keys and isinstance(join := node.input, Join)):
            return node
        grouped_by, optional = {expr for _, expr in node.keys}, join.right.output_set
        if join.kind != "left" or join.residual or not join.keys or not optional.isdisjoint(refs(*grouped_by)):
            return node
        if not all(_reads_only(each, optional) for _, each in node.aggregates):
            return node
        is_final = is_unique(join.left, grouped_by, statistics)
        if not (is_final or (all(map(_merges, node.aggregates)) and _has_long_chains(join, statistics))):
            return node
        sides = [key.right for key in join.keys]
        groups = numbering.like(sides)
        partial = {ref: (numbering.column(ref.type), each) for ref, each in node.aggregates}
        build = Aggregate(join.right, tuple(zip(groups, sides, strict=True)), tuple(partial.values()))
        keys = tuple(replace(key, right=group) for key, group in zip(join.keys, groups, strict=True))
        results = tuple((ref, _or_unmatched(*value)) for ref, value in partial.items())
        joined = Join("left", join.left, build, keys)
        if is_final:
            return Project(joined, node.keys + results)
        merged = [_merged(value, each) for (_, value), (_, each) in zip(results, node.aggregates, strict=True)]
        totals = [numbering.column(each.type) for each in merged]
        casts = ((ref, call("cast", [total], ref.type)) for (ref, _), total in zip(results, totals, strict=True))
        regrouped = Aggregate(joined, node.keys, tuple(zip(totals, merged, strict=True)))
        return Project(regrouped, (*((ref, ref) for ref, _ in node.keys), *casts))

    return rewrite(root, regroup)


def _merges(aggregate: tuple[Ref, AggregateCall]) -> bool:
    _, each = aggregate
    is_exact_sum = each.name == "sum" and each.type.is_exact_number
    return not each.distinct and (is_exact_sum or each.name in ("count", "count_star", "min", "max"))


def _merged(partial: Expr, aggregate: AggregateCall) -> AggregateCall:
    name, result = ("sum", HUGEINT) if aggregate.name in COUNTS else (aggregate.name, aggregate.type)
    return AggregateCall(name, (partial,), result)


def _has_long_chains(join: Join, statistics: Statistics) -> bool:
    estimator = Estimator(statistics)
    return estimator.rows(join.right) > _LONG_CHAIN * estimator.rows(join.left)


def _reads_only(aggregate: AggregateCall, optional: AbstractSet[Ref]) -> bool:
    """Also whether its value for a row with no match is known."""
    if aggregate.name == "count_star":
        return aggregate.filter is None
    skips_padding = aggregate.name != "count_tuples" and all(is_null_with(arg, optional) for arg in aggregate.args)
    return skips_padding and refs(*operands(aggregate)) <= optional


def _or_unmatched(value: Ref, aggregate: AggregateCall) -> Expr:
    if aggregate.name not in COUNTS:
        return value
    return call("coalesce", [value, Const(int(aggregate.name == "count_star"), value.type)], value.type)
