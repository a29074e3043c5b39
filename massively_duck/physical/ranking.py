"""The first rows of each partition, with their ranks."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from massively_duck.codegen.arguments import Derived
from massively_duck.codegen.dependencies import Dependencies
from massively_duck.codegen.exact import computed
from massively_duck.codegen.ir import FALSE, TRUE, U32, Term, negated, zero
from massively_duck.codegen.keys import Digit, order_digits, same_keys, sort_digits
from massively_duck.codegen.pipeline import Extent, Pipeline, Reader, Row
from massively_duck.codegen.row_program import RowProgram
from massively_duck.codegen.searches import Test, run_start
from massively_duck.codegen.values import Value, boolean
from massively_duck.physical.appending import materialise
from massively_duck.physical.builder import PlanBuilder
from massively_duck.physical.slots import Demand, Slots
from massively_duck.physical.sorting import Sorter
from massively_duck.physical.thresholds import contenders
from massively_duck.plan.expressions import Expr, Parameter, Ref, SortKey
from massively_duck.plan.operators import TopPerGroup


def _partition_digits(plan: PlanBuilder, site: Hashable, program: RowProgram, keys: Sequence[Expr]) -> list[Digit]:
    """Partitions need only be kept together, so strings without codes go by their slot in a hash table."""
    digits, texts = list[Digit](), list[Expr]()
    for key in keys:
        found = order_digits(program.ir, program.row.evaluate(key))
        if found is None:
            texts.append(key)
        digits += found or []
    if not texts:
        return digits
    rows = program.pipeline.extent.rows
    slots = Slots(plan, (site, "partitions"), program, texts, Demand(rows, rows, rows, words=1))
    slot = slots.locate(program)
    assert slots.table is not None
    slots.table.allocate(stride=1)
    return [(slot, slots.count), *digits]


def window_digits(
    plan: PlanBuilder, site: Hashable, program: RowProgram, partition: Sequence[Expr], order: Sequence[SortKey]
) -> list[Digit]:
    """Digits that bring each partition's rows together, in order."""
    digits = _partition_digits(plan, site, program, partition)
    for key in order:
        digits += sort_digits(program.row, key.expr, key.descending, key.nulls_first)
    return digits


def _as_places(count: int) -> int:
    return min(count, 2**32 - 1)


def top_per_group(plan: PlanBuilder, site: Hashable, source: Pipeline, node: TopPerGroup, rows: float) -> Pipeline:
    """Sorts by partition and order. A row's number is then its distance from its partition's first position."""
    source, rows = contenders(plan, source, node, rows)
    if source.steps:
        source = materialise(plan, (site, "input"), source, node.input.output, rows)
    program = RowProgram(plan, source)
    digits = window_digits(plan, site, program, node.partition, node.order)
    sorter = Sorter(program, digits or [(zero(U32), 1)], with_order=True)
    step = plan.launch(program, "sort_keys", "sort keys")
    sorter.sort(plan)

    def sorted_row(position: Row) -> Row:
        return position.fetch(source, sorter.row_at(position.ir, position.index))

    def same(position: Row, exprs: Sequence[Expr]) -> Test:
        compare = same_keys(sorted_row(position), exprs)
        return lambda other: compare(sorter.row_at(position.ir, other))

    def place(position: Row) -> Term:
        """Peers share the place of the first of them."""
        if node.function == "row_number":
            return position.index
        ir, peers = position.ir, [*node.partition, *(key.expr for key in node.order)]
        return ir.remember((position, "place"), lambda: run_start(ir, position.index, same(position, peers)))

    count = node.count
    most = source.extent.rows if isinstance(count, Parameter) else min(count, source.extent.rows)
    places = Derived(count, _as_places) if isinstance(count, Parameter) else max(most, 0)

    def is_wanted(position: Row) -> Value:
        ir, here = position.ir, place(position)
        wanted, in_partition = ir.scalar("wanted", U32, places), same(position, node.partition)
        is_early = ir.mutable(TRUE, "is")
        with ir.only_if(here >= wanted):
            ir.assign(is_early, negated(in_partition(here - wanted)))
        return boolean(ir, is_early)

    def rank(position: Row) -> Value:
        number = place(position) - run_start(position.ir, position.index, same(position, node.partition)) + 1
        return computed(position.ir, node.rank.type, number, FALSE, 1, max(most, 1))

    def column(ref: Ref) -> Reader:
        return lambda position: sorted_row(position).evaluate(ref)

    readers = {**{ref: column(ref) for ref in node.input.output}, node.rank: rank}
    extent, dependencies = Extent(source.extent.rows, source.extent.counted), Dependencies.of_source(node.output, [])
    labels = f"sorted rows of {step}", f"first {'rows' if isinstance(count, Parameter) else count} of each partition"
    return Pipeline(extent, readers, labels, dependencies=dependencies).where_holds(is_wanted)
