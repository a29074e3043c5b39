"""Thresholds that a few more rows than the first of an order pass, overall or in each partition."""

from __future__ import annotations

from collections.abc import Sequence

from massively_duck.codegen.arguments import Derived, Scratch, unchanged
from massively_duck.codegen.builder import Builder
from massively_duck.codegen.error_bounds import exact_bound
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import ROW, U32, U64, Term, load, zero
from massively_duck.codegen.keys import Digit, null_digit, order_digits, pack_keys
from massively_duck.codegen.pipeline import Extent, Pipeline, Row
from massively_duck.codegen.row_program import RowProgram, plain_program
from massively_duck.codegen.values import Value, boolean
from massively_duck.physical.builder import PlanBuilder
from massively_duck.physical.sampling import sampled
from massively_duck.plan.expressions import Parameter, SortKey
from massively_duck.plan.operators import TopK, TopPerGroup

# With four buckets for each row wanted, about an eighth more rows than wanted pass the threshold.
_LEAST_BUCKETS, _MOST_BUCKETS, _BUCKETS_A_ROW = 2**10, 2**14, 4
# DuckDB sorts this many rows in about the time that the two extra kernels take.
_FEW_ROWS = 2**11
# A sample gives a lower threshold in less time. That pays where the rows are many, and those that then pass still few.
_SAMPLED_FROM_ROWS, _SAMPLED_ONE_IN = 2**23, 16
# In partitions, thresholds are worth their passes for so few places, and where a bucket stands for so many rows.
_MOST_CONTENDED_PLACES, _ROWS_A_BUCKET = 16, 2


def _buckets_for(wanted: int) -> int:
    """0 if so many rows are wanted that no threshold is looked for."""
    buckets = max(_LEAST_BUCKETS, 1 << (_BUCKETS_A_ROW * wanted).bit_length())
    return buckets if buckets <= _MOST_BUCKETS else 0


def _suits_a_sample(wanted: int) -> bool:
    return wanted * _SAMPLED_ONE_IN <= _FEW_ROWS


def top_k(plan: PlanBuilder, source: Pipeline, node: TopK) -> Pipeline:
    if source.extent.rows <= _FEW_ROWS and not source.expands:
        return source
    count = node.count
    buckets = plan.assume(count, _buckets_for) if isinstance(count, Parameter) else _buckets_for(count)
    if not buckets:
        return source
    best, threshold = Scratch(8 * buckets, fill=0), Scratch(8, fill=0)

    def declare_buckets(ir: Builder) -> tuple[Term, Term]:
        return ir.array("buckets", U64, best, buckets), ir.scalar("count", U32, buckets)

    # A bare scan reads whole tiles, however few of their rows are wanted. And only a whole order can cut many ties.
    samples = bool(source.steps) and node.whole_order and source.extent.rows >= _SAMPLED_FROM_ROWS
    if samples:
        samples = plan.assume(count, _suits_a_sample) if isinstance(count, Parameter) else _suits_a_sample(count)
    program = RowProgram(plan, sampled(source, _SAMPLED_ONE_IN) if samples else source)
    sink = program.sink("buckets", "top", *declare_buckets(program.ir))
    program.ir.do(intrinsic("offer_row", sink, ROW, _priority(program.row, node.order)))
    plan.launch(program, "best_of_buckets", f"best row of {buckets:,} buckets")

    ir = Builder(plan.failure_flag)
    wanted = ir.scalar("wanted", U32, Derived(count, unchanged) if isinstance(count, Parameter) else count)
    ir.do(intrinsic("find_threshold", *declare_buckets(ir), wanted, ir.array("threshold", U64, threshold, 1)))
    # Sized as a scan would be that gave each bucket a warp.
    plan.launch_program(
        *plain_program(ir, "threshold"), buckets * plan.target.shape.threads, "threshold of the top rows"
    )

    def reaches_threshold(row: Row) -> Value:
        return boolean(
            row.ir, _priority(row, node.order, at_best=True) >= load(row.ir.array("threshold", U64, threshold, 1), 0)
        )

    return source.where_holds(reaches_threshold).labelled("above threshold")


def _priority(row: Row, order: Sequence[SortKey], at_best: bool = False) -> Term:
    """The first 64 bits of the row's place in the order, greatest for the first row.

    An approximate key counts at its worst, or `at_best`, so that no row that DuckDB might put first is left out.
    """
    if not order:
        return ~row.index.to(U64)
    ir, digits = row.ir, list[Digit]()
    for key in order:
        if sum((radix - 1).bit_length() for _, radix in digits) >= 64:
            break
        value = exact_bound(ir, row.evaluate(key.expr), is_upper=key.descending == at_best)
        found = order_digits(ir, value, key.descending, key.nulls_first)
        if found is None:
            rank = intrinsic("text_rank", value.term)
            found = [*null_digit(value, key.nulls_first), (~rank if key.descending else rank, 2**64)]
        digits += found
    place, free = zero(U64), 64
    for digit, radix in digits:
        bits = max((radix - 1).bit_length(), 1)
        if free:
            taken = min(bits, free)
            free -= taken
            drop, lift = ir.scalar("shift", U32, bits - taken), ir.scalar("shift", U32, free)
            place = ir.let(U64, place | digit.to(U64) >> drop << lift, "place")
    return ~place


def contenders(plan: PlanBuilder, source: Pipeline, node: TopPerGroup, rows: float) -> tuple[Pipeline, float]:
    """The rows that reach their partition's threshold, and about how many they are. All, where few would be spared."""
    if isinstance(node.count, Parameter):
        return source, rows
    trial = Row.trial(plan, source)
    packed = pack_keys(trial.ir, trial.evaluate_all(node.partition))
    if packed is None or not node.order or not 0 < node.count <= _MOST_CONTENDED_PLACES:
        return source, rows
    partitions, buckets = packed[1].count, 1 << (_BUCKETS_A_ROW * node.count - 1).bit_length()
    is_too_large = 8 * partitions * buckets > plan.target.largest_table_bytes
    if is_too_large or rows < max(_ROWS_A_BUCKET * partitions * buckets, _FEW_ROWS):
        return source, rows
    best, thresholds = Scratch(8 * partitions * buckets, fill=0), Scratch(8 * partitions)

    def partition_of(row: Row) -> Term:
        found = pack_keys(row.ir, row.evaluate_all(node.partition))
        assert found is not None
        return found[0]

    def declare_buckets(ir: Builder) -> tuple[Term, Term]:
        return ir.array("buckets", U64, best, partitions * buckets), ir.scalar("count", U32, buckets)

    program = RowProgram(plan, source)
    offer = *declare_buckets(program.ir), partition_of(program.row), _priority(program.row, node.order)
    program.ir.do(intrinsic("offer_to_partition", *offer))
    plan.launch(program, "best_of_partitions", f"best rows of {partitions:,} partitions")

    program = RowProgram(plan, Pipeline(Extent(partitions), {}))
    ir = program.ir
    (first, count), wanted = declare_buckets(ir), ir.scalar("wanted", U32, node.count)
    found = intrinsic("partition_threshold", first, ROW, count, wanted)
    ir.store(ir.array("thresholds", U64, thresholds, partitions), ROW, found)
    plan.launch(program, "partition_thresholds", "threshold of each partition")

    def reaches_threshold(row: Row) -> Value:
        threshold = load(row.ir.array("thresholds", U64, thresholds, partitions), partition_of(row))
        return boolean(row.ir, _priority(row, node.order, at_best=True) >= threshold)

    return source.where_holds(reaches_threshold).labelled("above threshold"), partitions * node.count
