"""Which sorts a window's calls need, and those sorts."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from massively_duck.codegen.dependencies import underlying_ref
from massively_duck.codegen.ir import U32, load, zero
from massively_duck.codegen.keys import MAX_PACKED, Packing, pack_keys
from massively_duck.codegen.pipeline import Extent, Pipeline, Reader, Row
from massively_duck.codegen.row_program import RowProgram
from massively_duck.codegen.values import Text, Value, unsigned_kind
from massively_duck.physical.appending import materialise, open_output
from massively_duck.physical.builder import PlanBuilder
from massively_duck.physical.ranking import window_digits
from massively_duck.physical.sorting import Sorter
from massively_duck.physical.windows.support import is_of_partition, takes_frames
from massively_duck.plan.expressions import Expr, Ref, SortKey, refs, substitute
from massively_duck.plan.operators import Filter, Node, Project, Window, WindowCall

Calls = Sequence[tuple[Ref, WindowCall]]


class Order(NamedTuple):
    """Each partition's rows lie together, in the order of `keys`."""

    partition: tuple[Expr, ...]
    keys: tuple[SortKey, ...]

    @staticmethod
    def of(call: WindowCall) -> Order:
        keys = () if is_of_partition(call) else tuple(key for key in call.order if refs(key.expr))
        return Order(tuple(dict.fromkeys(key for key in call.partition if refs(key))), keys)

    def serves(self, other: Order) -> bool:
        return set(self.partition) == set(other.partition) and self.keys[: len(other.keys)] == other.keys


# A stable sort by nothing only drops the rows that a filter rejects.
AS_THEY_ARE = Order((), ())


def divide(calls: Calls, present: Order | None) -> tuple[dict[tuple[Expr, ...], Calls], dict[Order, Calls]]:
    """The calls that look up their partition's aggregate, by its keys; and the others, by the sorts that they share."""
    lookups: dict[tuple[Expr, ...], Calls] = {}
    sorts: dict[Order, Calls] = {}
    for ref, call in sorted(calls, key=lambda each: (is_of_partition(each[1]), -len(Order.of(each[1]).keys))):
        order = Order.of(call)
        shared = next((each for each in sorts if each.serves(order)), None)
        # Of strings, only a grouping finds the extremes whatever their encoding.
        if is_of_partition(call) and not (shared and takes_frames(call) and call.function.type.name != "VARCHAR"):
            lookups[order.partition] = [*lookups.get(order.partition, ()), (ref, call)]
        else:
            sorts[shared or order] = [*sorts.get(shared or order, ()), (ref, call)]
    return lookups, dict(sorted(sorts.items(), key=lambda each: not (present and present.serves(each[0]))))


def order_of(node: Node) -> Order | None:
    """The order in which a window leaves its rows, as far as the filters and projections above it keep the keys."""
    if isinstance(node, Window):
        return next(reversed(divide(node.calls, order_of(node.input))[1]), None)
    below = order_of(node.input) if isinstance(node, Filter | Project) else None
    if below is None or not isinstance(node, Project):
        return below
    renamed: dict[Ref, Expr] = {expr: ref for ref, expr in node.columns if isinstance(expr, Ref)}
    keys = tuple(replace(key, expr=substitute(key.expr, renamed)) for key in below.keys)
    return Order(tuple(substitute(key, renamed) for key in below.partition), keys)


def sort(
    plan: PlanBuilder,
    site: Hashable,
    rows_site: Hashable,
    source: Pipeline,
    order: Order,
    columns: Sequence[Ref],
    estimate: float,
) -> Pipeline:
    """The rows in this order, with no steps left. Their columns are read from the source when they are needed."""
    trial = Row.trial(plan, source)
    # A hash table of strings that fills drops rows, and the sort would put rejected ones in their place.
    if source.steps and any(isinstance(value, Text) for value in trial.evaluate_all(order.partition)):
        source = materialise(plan, rows_site, source, columns, estimate)
        trial = Row.trial(plan, source)
    keys = _deciding_keys(trial, order)
    if not (keys or source.steps) and all(_ascends(trial, key) for key in order.partition):
        return source
    if source.steps:
        (cursor,), extent = open_output(plan, rows_site, [source], estimate)
        program = cursor.program
    else:
        program, extent = RowProgram(plan, source), Extent(source.extent.rows, source.extent.counted)
    packed = pack_keys(program.ir, program.row.evaluate_all(order.partition)) if order.partition else None
    digits = [(packed[0], packed[1].count)] if packed else []
    digits += window_digits(plan, site, program, () if packed else order.partition, keys)
    if not digits or (source.steps and digits[0][1] > MAX_PACKED):  # No row may tie with the rejected ones.
        digits.insert(0, (zero(U32), 2))
    sorter = Sorter(program, digits, with_order=True)
    step = plan.launch(program, "sort_keys", "sort keys")
    sorter.sort(plan)

    def column(ref: Ref) -> Reader:
        return lambda row: row.fetch(source, sorter.row_at(row.ir, row.index)).evaluate(ref)

    readers = {ref: column(ref) for ref in columns}
    for place, key in enumerate(order.partition):
        if packed and isinstance(key, Ref) and not key.type.is_float:  # A float's code does not keep the sign of zero.
            readers[key] = partial(_unpacked, sorter, packed[1], place)
    return Pipeline(extent, readers, (f"sorted rows of {step}",), dependencies=source.dependencies)


def _unpacked(sorter: Sorter, packing: Packing, place: int, row: Row) -> Value:
    """A partition's key, from the sorted words, which spares a random read of the source."""
    ir, words = row.ir, sorter.leading(row.ir)
    word = load(words, row.index)
    packed = word if sorter.unit == 1 else word / ir.scalar("unit", words.type, sorter.unit, of=words)
    return packing.unpack(ir, place, ir.let(unsigned_kind(packing.count), packed, "key"))


def _ascends(row: Row, key: Expr) -> bool:
    return underlying_ref(key) in row.pipeline.ascending and not row.evaluate(key).nullable


def _deciding_keys(row: Row, order: Order) -> list[SortKey]:
    """The keys less the last ones that break no tie, or that the rows already follow: the sort is stable."""
    source, keys = row.pipeline, list(order.keys)
    while keys:
        last, others = keys[-1], [*order.partition, *(key.expr for key in keys[:-1])]
        if not ((_ascends(row, last.expr) and not last.descending) or source.dependencies.are_unique(others)):
            break
        keys.pop()
    return keys
