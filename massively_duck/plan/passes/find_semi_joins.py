"""Makes a semi join of an inner one whose build side gives no column, where a row's repeats change nothing.

SELECT DISTINCT a.x FROM a JOIN b USING (k)   ->   SELECT DISTINCT a.x FROM a SEMI JOIN b USING (k)
"""

from __future__ import annotations

from dataclasses import replace

from massively_duck.plan.aggregates import IDEMPOTENT
from massively_duck.plan.cardinality import Estimator
from massively_duck.plan.expressions import AggregateCall, Ref, refs
from massively_duck.plan.operators import Aggregate, Filter, Join, Node, Project
from massively_duck.plan.statistics import Statistics
from massively_duck.plan.traverse import contains, expressions, rewrite, with_inputs

_IGNORE_REPEATS = IDEMPOTENT | {"approx_count_distinct"}


def find_semi_joins(root: Node, statistics: Statistics) -> Node:
    estimator = Estimator(statistics)

    def visit(node: Node) -> Node:
        if isinstance(node, Aggregate) and all(_ignores_repeats(call) for _, call in node.aggregates):
            return with_inputs(node, [_as_set(node.input, _read_by(node), estimator)])
        if isinstance(node, Join) and node.kind in ("semi", "anti"):
            return with_inputs(node, [node.left, _as_set(node.right, _read_by(node), estimator)])
        return node

    return rewrite(root, visit) if contains(root, Join) else root


def _ignores_repeats(call: AggregateCall) -> bool:
    return not call.order and (call.distinct or (call.name in _IGNORE_REPEATS and len(call.args) == 1))


def _read_by(node: Node) -> frozenset[Ref]:
    return frozenset(refs(*expressions(node)))


def _as_set(node: Node, needed: frozenset[Ref], estimator: Estimator) -> Node:
    """A node with the same distinct rows in the `needed` columns."""
    if isinstance(node, Project):
        return with_inputs(node, [_as_set(node.input, _read_by(node), estimator)])
    if not (isinstance(node, Filter) or (isinstance(node, Join) and node.kind in ("inner", "semi", "anti"))):
        return node
    if isinstance(node, Join) and needed.isdisjoint(node.right.output_set) and _only_repeats_rows(node, estimator):
        node = replace(node, kind="semi")
    return with_inputs(node, [_as_set(child, needed | _read_by(node), estimator) for child in node.inputs])


def _only_repeats_rows(join: Join, estimator: Estimator) -> bool:
    """A join to a table's key repeats no row, and its size is better estimated as it is."""
    is_plain = join.kind == "inner" and bool(join.keys) and not join.residual
    return is_plain and not estimator.looks_like_key(join.right, [key.right for key in join.keys])
