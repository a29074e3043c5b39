"""Thresholds that a few more rows than the first of an order pass, overall or in each partition."""

from __future__ import annotations

from collections.abc import Sequence

from massively_duck.execute.run import Run
from massively_duck.kernels.code import Code, Weight
from massively_duck.kernels.keys import pack_keys
from massively_duck.kernels.pipeline import Extent, Pipeline, Row
from massively_duck.kernels.row_program import RowProgram
from massively_duck.kernels.sorting import Digit, null_digit, order_digits
from massively_duck.kernels.values import Value, boolean
from massively_duck.plan.expressions import SortKey
from massively_duck.plan.operators import TopK, TopPerGroup

# With four buckets for each row wanted, about an eighth more rows than wanted pass the threshold.
_LEAST_BUCKETS, _MOST_BUCKETS, _BUCKETS_A_ROW = 2**10, 2**14, 4

# DuckDB sorts this many rows in about the time that the two extra kernels take.
_FEW_ROWS = 2**11

# In partitions, thresholds are worth their passes for so few places, and where a bucket stands for so many rows.
_MOST_CONTENDED_PLACES, _ROWS_A_BUCKET = 16, 2


def top_k(run: Run, source: Pipeline, node: TopK) -> Pipeline:
    buckets = max(_LEAST_BUCKETS, 1 << (_BUCKETS_A_ROW * node.count).bit_length())
    if buckets > _MOST_BUCKETS or (source.extent.rows <= _FEW_ROWS and not source.expands) or not node.order:
        return source
    best, threshold = run.allocate(8 * buckets, fill=0), run.allocate(8, fill=0)
    program = RowProgram(run, source)
    code = program.code
    code.include("order")
    writer = program.writer(
        "BucketWriter", "top", code.pointer("buckets", "u64", best, buckets), code.scalar("count", "u32", buckets)
    )
    code.line(f"{writer}.offer(row, {_priority(program.row, node.order)});")
    run.launch(program, "best_of_buckets")

    code = run.new_code()
    code.include("order")
    arguments = (
        code.pointer("buckets", "u64", best, buckets),
        code.scalar("count", "u32", buckets),
        code.scalar("wanted", "u32", node.count),
        code.pointer("threshold", "u64", threshold, 1),
    )
    kernel, values = code.kernel("threshold", [f"find_threshold({', '.join(arguments)});"])
    # Sized as a scan would be that gave each bucket a warp.
    run.launch_kernel(kernel, values, rows=buckets * run.shape.threads)

    def reaches_threshold(row: Row) -> Value:
        return boolean(
            row.code, f"({_priority(row, node.order)} >= *{row.code.pointer('threshold', 'u64', threshold, 1)})"
        )

    return source.where_holds(reaches_threshold)


def _priority(row: Row, order: Sequence[SortKey]) -> str:
    """The first 64 bits of the row's place in the order, greatest for the first row."""
    code, digits = row.code, list[Digit]()
    for key in order:
        if sum((radix - 1).bit_length() for _, radix in digits) >= 64:
            break
        value = row.evaluate(key.expr)
        found = order_digits(code, value, key.descending, key.nulls_first)
        digits += found or [
            *null_digit(value, key.nulls_first),
            (f"{'~' * key.descending}text_rank({value.text})", 2**64),
        ]
    text, free = "0", 64
    for digit, radix in digits:
        bits = max((radix - 1).bit_length(), 1)
        if free:
            taken = min(bits, free)
            free -= taken
            drop, lift = code.scalar("shift", "u32", bits - taken), code.scalar("shift", "u32", free)
            text = code.let("u64", f"{text} | (u64){digit} >> {drop} << {lift}", "place")
    return f"~{text}"


def contenders(run: Run, source: Pipeline, node: TopPerGroup, rows: float) -> tuple[Pipeline, float]:
    """The rows that reach their partition's threshold, and about how many they are. All, where few would be spared."""
    trial = Row(run.new_code(), source, "row")
    packed = pack_keys(trial.code, trial.evaluate_all(node.partition))
    buckets = 1 << (_BUCKETS_A_ROW * node.count - 1).bit_length()
    if packed is None or not node.order or not 0 < node.count <= _MOST_CONTENDED_PLACES:
        return source, rows
    partitions = packed[1].count
    if (
        rows < max(_ROWS_A_BUCKET * partitions * buckets, _FEW_ROWS)
        or 8 * partitions * buckets > run.largest_table_bytes
    ):
        return source, rows
    best, thresholds = run.allocate(8 * partitions * buckets, fill=0), run.allocate(8 * partitions)

    def partition_of(row: Row) -> str:
        found = pack_keys(row.code, row.evaluate_all(node.partition))
        assert found is not None
        return found[0]

    def declare_buckets(code: Code) -> tuple[str, str]:
        code.include("hash")
        code.include("partition_buckets")
        return code.pointer("buckets", "u64", best, partitions * buckets), code.scalar("count", "u32", buckets)

    program = RowProgram(run, source)
    arguments = (*declare_buckets(program.code), partition_of(program.row), _priority(program.row, node.order))
    program.code.line(f"offer_to_partition({', '.join(arguments)});")
    run.launch(program, "best_of_partitions")

    program = RowProgram(run, Pipeline(Extent(partitions), {}))
    code = program.code
    code.weigh(Weight.HEAVY)
    (first, count), wanted = declare_buckets(code), code.scalar("wanted", "u32", node.count)
    threshold = f"partition_threshold({first} + (u64)row * {count}, {count}, {wanted})"
    code.line(f"{code.pointer('thresholds', 'u64', thresholds, partitions)}[row] = {threshold};")
    run.launch(program, "partition_thresholds")

    def reaches_threshold(row: Row) -> Value:
        row.code.weigh(Weight.GUARDED)
        threshold = f"{row.code.pointer('thresholds', 'u64', thresholds, partitions)}[{partition_of(row)}]"
        return boolean(row.code, f"({_priority(row, node.order)} >= {threshold})")

    return source.where_holds(reaches_threshold), partitions * node.count
