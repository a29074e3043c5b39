"""The first rows of each partition, with their ranks."""

from __future__ import annotations

from collections.abc import Sequence

from massively_duck.execute.appending import materialise
from massively_duck.execute.run import Run
from massively_duck.execute.thresholds import contenders
from massively_duck.kernels.arithmetic import computed
from massively_duck.kernels.code import FALSE
from massively_duck.kernels.dependencies import Dependencies
from massively_duck.kernels.hash_tables import Sizing
from massively_duck.kernels.keys import same_keys
from massively_duck.kernels.pipeline import Extent, Pipeline, Reader, Row
from massively_duck.kernels.row_program import RowProgram
from massively_duck.kernels.slots import Demand, Slots, source_row
from massively_duck.kernels.sorting import Digit, Sorter, order_digits, refuse_text
from massively_duck.kernels.values import Value, boolean
from massively_duck.plan.expressions import Expr, Ref
from massively_duck.plan.operators import TopPerGroup


def _partition_digits(program: RowProgram, keys: Sequence[Expr], sizing: Sizing) -> list[Digit]:
    """Partitions need only be kept together, so strings without codes go by their slot in a hash table."""
    digits, texts = list[Digit](), list[Expr]()
    for key in keys:
        found = order_digits(program.code, program.row.evaluate(key))
        if found is None:
            texts.append(key)
        digits += found or []
    if not texts:
        return digits
    rows = program.pipeline.extent.rows
    slots = Slots(program, texts, sizing, Demand(rows, rows, rows, words=1))
    slot = slots.locate(program)
    assert slots.table is not None
    slots.table.allocate(stride=1)
    return [(slot, slots.count), *digits]


def top_per_group(run: Run, source: Pipeline, node: TopPerGroup, rows: float) -> Pipeline:
    """Sorts by partition and order. A row's number is then its distance from its partition's first position."""
    source, rows = contenders(run, source, node, rows)
    if source.steps:
        source = materialise(run, source, node.input.output, rows)
    sizing = Sizing(run)
    for _ in run.attempts():
        program = RowProgram(run, source)
        digits = _partition_digits(program, node.partition, sizing)
        for key in node.order:
            found = order_digits(program.code, program.row.evaluate(key.expr), key.descending, key.nulls_first)
            if found is None:
                raise refuse_text()
            digits += found
        sorter = Sorter(program, digits or [("0", 1)], with_order=True)
        run.launch(program, "sort_keys")
        if sizing.settled():
            break
    sorter.sort(run)

    def sorted_row(position: Row) -> Row:
        return source_row(position, source, sorter.row_at(position.code, position.index))

    def same(position: Row, exprs: Sequence[Expr]) -> str:
        position.code.include("order")
        return same_keys(sorted_row(position), exprs, sorter.row_at(position.code, "{}"))

    def place(position: Row) -> str:
        """Peers share the place of the first of them."""
        if node.function == "row_number":
            return position.index
        peers = same(position, [*node.partition, *(key.expr for key in node.order)])
        return position.code.let("u32", f"run_start({position.index}, {peers})", "place")

    count = min(node.count, source.extent.rows)

    def is_wanted(position: Row) -> Value:
        here, wanted = place(position), position.code.scalar("wanted", "u32", max(count, 0))
        return boolean(position.code, f"({here} < {wanted} || !{same(position, node.partition)}({here} - {wanted}))")

    def rank(position: Row) -> Value:
        text = f"{place(position)} - run_start({position.index}, {same(position, node.partition)}) + 1"
        return computed(position.code, node.rank.type, text, FALSE, 1, max(count, 1))

    def column(ref: Ref) -> Reader:
        return lambda position: sorted_row(position).evaluate(ref)

    readers = {**{ref: column(ref) for ref in node.input.output}, node.rank: rank}
    extent = Extent(source.extent.rows, source.extent.counted)
    return Pipeline(extent, readers, dependencies=Dependencies.of_source(node.output, [])).where_holds(is_wanted)
