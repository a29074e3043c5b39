"""The first rows of an order, overall or in each partition."""

from __future__ import annotations

from collections.abc import Sequence

from massively_duck.execute.appending import materialise
from massively_duck.execute.run import Run
from massively_duck.kernels.arithmetic import computed
from massively_duck.kernels.code import FALSE, Code, Weight
from massively_duck.kernels.dependencies import Dependencies
from massively_duck.kernels.hash_tables import Sizing
from massively_duck.kernels.keys import pack_keys, same_keys
from massively_duck.kernels.pipeline import Extent, Pipeline, Reader, Row
from massively_duck.kernels.row_program import RowProgram
from massively_duck.kernels.slots import Demand, Slots, source_row
from massively_duck.kernels.sorting import Digit, Sorter, null_digit, order_digits, refuse_text
from massively_duck.kernels.values import Value, boolean
from massively_duck.plan.expressions import Expr, Ref, SortKey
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


def _contenders(run: Run, source: Pipeline, node: TopPerGroup, rows: float) -> tuple[Pipeline, float]:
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


def top_per_group(run: Run, source: Pipeline, node: TopPerGroup, rows: float) -> Pipeline:
    """Sorts by partition and order. A row's number is then its distance from its partition's first position."""
    source, rows = _contenders(run, source, node, rows)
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
