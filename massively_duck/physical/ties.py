"""The first rows of an order, where far too many pass a threshold of 64 bits: they are sorted and cut on the device."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from massively_duck.codegen.ir import TRUE, U32, Term, both, either, negated
from massively_duck.codegen.pipeline import Pipeline, Row, internal_ref
from massively_duck.codegen.relations import less, not_distinct
from massively_duck.codegen.values import Value, boolean
from massively_duck.physical.builder import PlanBuilder
from massively_duck.physical.ranking import top_per_group
from massively_duck.physical.sampling import is_sampled, sampled
from massively_duck.physical.sorting import row_count
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import Parameter, SortKey
from massively_duck.plan.operators import TopK, TopPerGroup
from massively_duck.plan.types import BIGINT

# DuckDB takes longer to receive and sort more rows than this than the device takes to sort them.
_MANY_TIES = 2**15
# A cut must drop most rows to be worth its sort.
_ROWS_FOR_EACH_KEPT = 4
# A sample holds one row in so many, and about as many then pass its pivot for each row that is wanted.
_SAMPLED_ONE_IN = 256
# Fewer rows are sorted in the time that a second round of sorts takes to launch.
_SAMPLED_FROM_ROWS = 2**17


def without_ties(plan: PlanBuilder, site: Hashable, source: Pipeline, node: TopK) -> Pipeline:
    """`source` has the rows that pass the threshold. It is left as it is until a run has shown them to be many."""
    sample_site = site, "sample"
    counted = {"result": 1, (site, "input"): 1, (sample_site, "input"): _SAMPLED_ONE_IN}
    passed = max((plan.feedback.count(each) or 0) * weight for each, weight in counted.items())
    if not node.whole_order or passed <= _MANY_TIES:
        return source
    count = plan.assume(node.count, _power_of_two) if isinstance(node.count, Parameter) else node.count
    if passed <= _ROWS_FOR_EACH_KEPT * count:
        return source
    first = TopPerGroup(node.input, "row_number", (), node.order, count, replace(internal_ref(), type=BIGINT))
    roll_back = plan.checkpoint()
    try:
        if passed <= max(_SAMPLED_FROM_ROWS, _ROWS_FOR_EACH_KEPT * _SAMPLED_ONE_IN * count):
            return top_per_group(plan, site, source, first, passed)
        sample = top_per_group(plan, sample_site, sampled(source, _SAMPLED_ONE_IN), first, passed / _SAMPLED_ONE_IN)
        survivors = _up_to_pivot(source, sample, node.order, count)
        return top_per_group(plan, site, survivors, first, _SAMPLED_ONE_IN * count)
    except NotAccelerated:
        roll_back()
        return source


def _power_of_two(count: int) -> int:
    return 1 << count.bit_length()


def _up_to_pivot(source: Pipeline, sample: Pipeline, order: Sequence[SortKey], count: int) -> Pipeline:
    """The pivot is row `count` of the sorted sample. Of the rows that tie with it, the sample's own are enough."""

    def is_kept(row: Row) -> Value:
        ir = row.ir
        last, kept = ir.scalar("pivot", U32, count - 1), ir.mutable(TRUE, "is")
        with ir.only_if(last < row_count(ir, sample.extent)):
            pivot, precedes = row.of(sample, last), is_sampled(row, _SAMPLED_ONE_IN)
            for key in reversed(order):
                own, other = row.evaluate(key.expr), pivot.evaluate(key.expr)
                ties = both(precedes, not_distinct(row, own, other))
                precedes = ir.condition(either(_precedes(row, key, own, other), ties))
            ir.assign(kept, precedes)
        return boolean(ir, kept)

    return source.where_holds(is_kept).labelled("up to the sample's pivot")


def _precedes(row: Row, key: SortKey, x: Value, y: Value) -> Term:
    by_null = both(x.null, negated(y.null)) if key.nulls_first else both(y.null, negated(x.null))
    by_value = less(row, y, x) if key.descending else less(row, x, y)
    return either(by_null, both(negated(x.null), negated(y.null), by_value))
