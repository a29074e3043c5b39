"""Builds lists, strings and maps only for the groups that pass a HAVING or reach a LIMIT.

SELECT k, sum(v) s, list(x ORDER BY y) FROM t GROUP BY k ORDER BY s LIMIT 3
->   SELECT k, any_value(s) s, list(x ORDER BY y)
     FROM t JOIN (the top 3 by s of SELECT k, sum(v) s FROM t GROUP BY k) USING (k) GROUP BY k ORDER BY s LIMIT 3
"""

from __future__ import annotations

from dataclasses import replace
from itertools import takewhile

from massively_duck.plan.expressions import AggregateCall, Expr, refs, substitute
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Aggregate, Filter, Join, JoinKey, Node, Project, TopK
from massively_duck.plan.partial_aggregates import Split, is_collected, split_aggregate
from massively_duck.plan.remainder import Limit
from massively_duck.plan.top_n import RowsWanted, limited_rows, with_rows
from massively_duck.plan.traverse import filtered


def split_for_wanted_groups(top: Limit | Filter, rows_wanted: RowsWanted, numbering: Numbering) -> Split | None:
    """The split stands for `top`. None unless it chooses among an aggregate's groups by what kernels compute."""
    rows, order = limited_rows(top) if isinstance(top, Limit) and top.count else (top, ())
    chain, node = list[Filter | Project](), rows
    while isinstance(node, Filter | Project):
        chain.append(node)
        node = node.input
    if not (isinstance(node, Aggregate) and node.keys and any(is_collected(call) for _, call in node.aggregates)):
        return None
    conditions: list[Expr] = []
    for step in chain:
        if isinstance(step, Filter):
            conditions += step.predicates
        else:
            defined = dict(step.columns)
            conditions = [substitute(condition, defined) for condition in conditions]
            order = tuple(replace(key, expr=substitute(key.expr, defined)) for key in order)
    plain = tuple((ref, call) for ref, call in node.aggregates if not is_collected(call))
    shared = numbering.share(node.input)
    groups: Node = Aggregate(shared, node.keys, plain)
    known = groups.output_set
    early = [condition for condition in conditions if refs(condition) <= known]
    order = tuple(takewhile(lambda key: refs(key.expr) <= known, order)) if early == conditions else ()
    if not early and not order:
        return None
    groups = filtered(groups, early)
    if order and isinstance(top, Limit) and top.count:
        groups = TopK(groups, order, rows_wanted(top.count, top.offset))
    groups, renamed = numbering.copy(groups)
    wanted = Join("inner", shared, groups, tuple(JoinKey(expr, renamed[ref], True) for ref, expr in node.keys))
    # A sum of floats is carried along, since a second one could differ from the one that chose the group.
    carried = {ref: AggregateCall("any_value", (renamed[ref],), ref.type) for ref, _ in plain}
    calls = tuple((ref, carried.get(ref, call)) for ref, call in node.aggregates)
    split = split_aggregate(Aggregate(wanted, node.keys, calls), numbering)
    return split and Split(split.rows, lambda result: with_rows(top, node, split.finish(result)))
