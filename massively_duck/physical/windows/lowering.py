"""A window operator as steps, and a pipeline over its rows."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from massively_duck.codegen.pipeline import Pipeline, internal_ref
from massively_duck.physical.appending import materialise
from massively_duck.physical.builder import PlanBuilder
from massively_duck.physical.grouping import group
from massively_duck.physical.joining import join
from massively_duck.physical.windows.aggregates import AGGREGATES
from massively_duck.physical.windows.functions import FUNCTIONS
from massively_duck.physical.windows.orders import AS_THEY_ARE, Calls, Order, divide, order_of, sort
from massively_duck.physical.windows.sorted_rows import SortedRows
from massively_duck.plan.cardinality import Estimator
from massively_duck.plan.expressions import Expr, refs
from massively_duck.plan.operators import Aggregate, Join, JoinKey, Node, Window
from massively_duck.plan.remainder import Sort

_DEFINITIONS = FUNCTIONS | AGGREGATES
# A sort moves every row of its source, wanted or not. Under this share of wanted rows, they are written out first.
_SPARSE_SHARE = 0.25


def window(plan: PlanBuilder, site: Hashable, source: Pipeline, node: Window, estimator: Estimator) -> Pipeline:
    """`source` must be in `order_of(node.input)`, as it is when lowered. The rows come out in `order_of(node)`."""
    rows, present = estimator.rows(node.input), order_of(node.input)
    lookups, sorts = divide(node.calls, present)
    columns, input_site = list(node.input.output), (site, "input")
    if node.calls and _is_written_first(plan, input_site, source, rows):
        source, present = materialise(plan, input_site, source, columns, rows), None
    for number, (keys, calls) in enumerate(lookups.items()):
        source = _look_up(plan, (site, number), source, node.input, keys, calls, estimator)
        columns += (ref for ref, _ in calls)
        if source.expands:
            source, present = materialise(plan, (site, number, "rows"), source, columns, rows), None
    for number, (order, calls) in enumerate(sorts.items()):
        wanted = AS_THEY_ARE if present and present.serves(order) else order
        source = sort(plan, (site, "sort", number), input_site, source, wanted, columns, rows)
        source, present = _over_sorted_rows(plan, source, order, calls), order
        columns += (ref for ref, _ in calls)
    return source


def in_order(plan: PlanBuilder, site: Hashable, source: Pipeline, node: Sort, rows: float) -> Pipeline:
    """A query's last ORDER BY. The rows come out with no steps left, so the result keeps their order."""
    input_site, order = (site, "input"), Order((), tuple(key for key in node.order if refs(key.expr)))
    if _is_written_first(plan, input_site, source, rows):
        source = materialise(plan, input_site, source, node.output, rows)
    return sort(plan, (site, "sort"), input_site, source, order, node.output, rows)


def _is_written_first(plan: PlanBuilder, site: Hashable, source: Pipeline, rows: float) -> bool:
    return source.expands or (bool(source.steps) and plan.expected(site, rows) < _SPARSE_SHARE * source.extent.rows)


def _over_sorted_rows(plan: PlanBuilder, source: Pipeline, order: Order, calls: Calls) -> Pipeline:
    rows = SortedRows(plan, source, order.partition)
    return rows.finish({ref: _DEFINITIONS[call.function.name](rows, call) for ref, call in calls})


def _look_up(
    plan: PlanBuilder,
    site: Hashable,
    source: Pipeline,
    node: Node,
    keys: Sequence[Expr],
    calls: Calls,
    known: Estimator,
) -> Pipeline:
    """Aggregates of whole partitions need no sort: they are a grouping, to which each row is joined."""
    named = tuple((replace(internal_ref(), type=key.type), key) for key in keys)
    totals = Aggregate(node, named, tuple((ref, call.function) for ref, call in calls))
    groups = group(plan, site, source, totals, known.rows(node), known.rows(totals))
    matches = Join("left", node, totals, tuple(JoinKey(key, ref, nulls_equal=True) for ref, key in named))
    return join(plan, (site, "lookup"), matches, source, groups, known)
