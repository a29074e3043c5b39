"""Rewrites an aggregate whose calls do not merge as a join of aggregates whose calls do.

SELECT k, count(DISTINCT x), sum(y) FROM t GROUP BY k
->   (SELECT k, count(x) FROM (SELECT DISTINCT k, x FROM t) GROUP BY k)
     JOIN (SELECT k, sum(y) FROM t GROUP BY k) USING (k)
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace

from massively_duck.cluster.planning.merging import merge_of
from massively_duck.plan.expressions import AggregateCall, Ref
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Aggregate, Join, JoinKey, Node
from massively_duck.plan.traverse import operands, select


def by_families(node: Aggregate, numbering: Numbering, of_quantile: Callable[[Aggregate], Node]) -> Node:
    """DISTINCT calls with the same operands are a family, each quantile is one, and so are all calls that merge."""
    families: dict[Hashable, list[tuple[Ref, AggregateCall]]] = {}
    for ref, call in node.aggregates:
        family = operands(replace(call, order=())) if call.distinct else None if merge_of(call) else ref
        families.setdefault(family, []).append((ref, call))
    rows = numbering.share(node.input) if len(families) > 1 else node.input

    def rewritten(part: Node) -> Node:
        assert isinstance(part, Aggregate)
        call = part.aggregates[0][1]
        return _of_distinct_rows(part, numbering) if call.distinct else part if merge_of(call) else of_quantile(part)

    first, *others = (Aggregate(rows, node.keys, tuple(calls)) for calls in families.values())
    joined = rewritten(first)
    for other in others:
        part, renamed = numbering.copy(other, {ref: ref for ref, _ in other.aggregates})
        keys = tuple(JoinKey(key, renamed[key], nulls_equal=True) for key, _ in node.keys)
        joined = Join("inner", joined, rewritten(part), keys)
    return select(joined, node.output)


def _of_distinct_rows(node: Aggregate, numbering: Numbering) -> Node:
    """The filter is a key too, so that a group stays though none of its rows pass."""
    exprs = (*(expr for _, expr in node.keys), *operands(replace(node.aggregates[0][1], order=())))
    columns = {expr: numbering.column(expr.type) for expr in dict.fromkeys(exprs)}

    def over_columns(call: AggregateCall) -> AggregateCall:
        wanted = call.filter and columns[call.filter]
        if call.name == "count_tuples":
            return AggregateCall("count_star", (), call.type, filter=wanted)
        return replace(call, args=tuple(columns[arg] for arg in call.args), distinct=False, filter=wanted, order=())

    distinct = Aggregate(node.input, tuple((ref, expr) for expr, ref in columns.items()), ())
    keys = tuple((ref, columns[expr]) for ref, expr in node.keys)
    return Aggregate(distinct, keys, tuple((ref, over_columns(call)) for ref, call in node.aggregates))
