"""Counts the work in a plan, in units that `rates` puts a price on for each engine."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from massively_duck.codegen.aggregates.registry import AGGREGATES
from massively_duck.codegen.scalar.floats import LIBRARY_FUNCTIONS, MAX_TABULATED
from massively_duck.physical.grouping import AGGREGATES_A_PASS, BITS_A_ROW
from massively_duck.physical.sorted_joins import SORTED_FROM_ROWS
from massively_duck.plan.cardinality import ROUNDINGS, Estimator
from massively_duck.plan.expressions import AggregateCall, Call, Expr, Ref, refs
from massively_duck.plan.intervals import interval_of
from massively_duck.plan.operators import (
    Aggregate,
    AsofJoin,
    Filter,
    Join,
    Node,
    Project,
    Scan,
    Shared,
    TopK,
    TopPerGroup,
    Window,
)
from massively_duck.plan.remainder import Sort
from massively_duck.plan.traverse import expressions
from massively_duck.routing.cost.rates import ROW_GROUP_ROWS
from massively_duck.routing.cost.table_facts import TableFacts
from massively_duck.sources.source import Source
from massively_duck.storage.column import ZONE_ROWS
from massively_duck.storage.pruning import zone_verdict

# A table of groups or join keys fits the caches up to the first size, and misses them on every row from the second.
# On 60M rows DuckDB took as long for 2,500 groups as for 7, three times that for 100K and seven times for 2M.
CACHED_KEYS, UNCACHED_KEYS = 4096, 2_000_000

# DuckDB takes a whole table's count from its statistics, and after a checkpoint its extremes too: 2.6 ms where a sum
# over the same 60M rows took 8.1.
SHARE_SCANNED_FOR_EXTREMES = 0.3

# What a narrowed value is taken to need before it is loaded.
ASSUMED_BYTES = 3

# A join explodes if it yields this many times its inputs' rows.
EXPLOSION = 100

# A binary search costs about this share of sorting its row.
SORTS_A_SEARCH = 0.5

# What a grouping does again in each further pass over its input. Join tables and sorts are made once.
_PER_PASS = (
    *("byte", "streamed_byte", "operation", "function", "fp64", "library_call", "error_bound"),
    *("probed_row", "key", "missed_row"),
)

FROM_STATISTICS = frozenset({"count", "count_star", "min", "max"})
# A GPU divides doubles, and computes their functions, in a series of additions and multiplications.
FP64_PER_DIVISION, FP64_PER_FUNCTION = 10, 30


@dataclass(slots=True)
class Work:
    """`units` are the work of either engine. Kernels also do the `repeated` ones, in `rescans` further passes."""

    units: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    repeated: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    rescans: int = 0
    largest_scan: float = 0.0  # In rows. It bounds how many cores can help.
    pipelines: int = 0
    result_cells: float = 0.0
    exploded_rows: float = 0.0

    @property
    def kernel_units(self) -> dict[str, float]:
        return {unit: amount + self.repeated.get(unit, 0.0) for unit, amount in self.units.items()}


def miss_share(keys: float) -> float:
    """The share of look-ups that miss the caches, in a hash table of this many keys."""
    if keys <= CACHED_KEYS:
        return 0.0
    return min(math.log(keys / CACHED_KEYS) / math.log(UNCACHED_KEYS / CACHED_KEYS), 1.0)


def count_reading(units: defaultdict[str, float], source: Source, columns: Iterable[str], rows: float) -> None:
    """DuckDB's work to read these columns, for a query or for a load."""
    types = source.columns
    values = sum(2 if types[name].name == "VARCHAR" else 1 for name in columns)
    units["parquet_value" if source.kind == "parquet" else "value"] += rows * values
    if source.kind == "csv":
        units["csv_field"] += rows * len(types)


def count_work(root: Node, facts: TableFacts) -> Work:
    counter = _Counter(facts)
    counter.visit(root)
    counter.work.result_cells = min(counter.rows(root), counter.most_groups) * len(root.output)
    return counter.work


class _Counter:
    def __init__(self, facts: TableFacts) -> None:
        self.work = Work()
        self.units = self.work.units
        self._estimator = Estimator(facts.statistics)
        self.rows = self._estimator.rows
        # Only loading tells how many groups there are. Hoping for few risks a load that the rent has already paid for.
        self.most_groups = math.inf if facts.is_complete else CACHED_KEYS
        self._facts = facts
        self._shared: set[int] = set()

    def visit(self, node: Node) -> None:
        match node:
            case Scan():
                self._scan(node, 1.0)
                return
            case Filter(input=Scan() as scan):
                rows = self._scan(scan, self._unpruned_share(scan, node.predicates))
                self._evaluate(node.predicates, rows)
                return
            case Aggregate(input=Scan() as scan) if self._in_statistics(node, scan):
                rows = self._scan(scan, 1.0, duckdb_share=SHARE_SCANNED_FOR_EXTREMES)
                self.units["update"] += (
                    rows * SHARE_SCANNED_FOR_EXTREMES * sum(bool(c.args) for _, c in node.aggregates)
                )
                self.work.pipelines += 1
                return
            case Shared() if node.id in self._shared:
                return
            case Shared():
                self._shared.add(node.id)
            case Filter() | Project():
                self._evaluate(expressions(node), self.rows(node.input))
            case Aggregate():
                self._aggregate(node)
                return
            case Join():
                self._join(node)
            case AsofJoin():
                self._sorted_join(self.rows(node.left), self.rows(node.right))
                self.units["windowed_row"] += self.rows(node.left) + self.rows(node.right)
            case TopK():
                self.units["operation"] += self.rows(node.input) * len(node.order)
                self.work.pipelines += 1
            case TopPerGroup() | Sort():
                self.units["sorted_row"] += self.rows(node.input)
                self.work.pipelines += 2
            case Window():
                rows = self.rows(node.input)
                orders = {(call.partition, call.order) for _, call in node.calls if call.order}
                self.units["sorted_row"] += rows * len(orders)
                self.units["windowed_row"] += rows * max(len(orders), 1)
                self.units["grouped_update"] += rows * len(node.calls)
                self.units["probed_row"] += rows * len({call.partition for _, call in node.calls if not call.order})
                self._evaluate(expressions(node), rows)
                self.work.pipelines += 2 * len(orders) + len(node.calls)
        for child in node.inputs:
            self.visit(child)

    def _in_statistics(self, node: Aggregate, scan: Scan) -> bool:
        def is_kept(call: AggregateCall) -> bool:
            plain = call.filter is None and not call.distinct and all(isinstance(arg, Ref) for arg in call.args)
            return plain and call.name in FROM_STATISTICS

        in_table = self._facts.sources[scan.table].kind == "table"
        return in_table and not node.keys and all(is_kept(call) for _, call in node.aggregates)

    def _unpruned_share(self, scan: Scan, predicates: tuple[Expr, ...]) -> float:
        """Our zones stand in for DuckDB's row groups, which prune alike."""
        table = self._facts.tables.get(scan.table)
        if table is None or table.rows <= ROW_GROUP_ROWS or any(name not in table.columns for _, name in scan.columns):
            return 1.0
        zones = zone_verdict(table.layout, predicates, dict(scan.columns), self._facts.statistics.values).some
        return min(int(zones.sum()) * ZONE_ROWS / table.rows, 1.0)

    def _scan(self, scan: Scan, share: float, duckdb_share: float = 1.0) -> float:
        source = self._facts.sources[scan.table]
        all_rows = self._facts.statistics.rows(scan.table)
        rows = all_rows * share
        names = [name for _, name in scan.columns]
        count_reading(self.units, source, names, (all_rows if source.kind in ("csv", "frame") else rows) * duckdb_share)
        self.units["table_row"] += all_rows
        for name in names:
            column = self._facts.resident(scan.table, name)
            if column is None:
                width, streamed = float(ASSUMED_BYTES), self._facts.would_stream(scan.table)
            else:
                chars = 0.0 if column.chars is None else column.chars.nbytes / max(column.rows, 1)
                width, streamed = column.dtype.itemsize + (column.nulls is not None) + chars, column.data.streamed
            self.units["streamed_byte" if streamed else "byte"] += rows * width
        self.work.largest_scan = max(self.work.largest_scan, rows)
        return rows

    def _evaluate(self, exprs: Iterable[Expr], rows: float) -> None:
        pending = list(exprs)
        for expr in pending:
            self._call_library(expr, rows, is_decided_on=False)
        while pending:
            expr = pending.pop()
            if isinstance(expr, Call):
                # Operators are spelled with symbols; named functions and anything on text cost DuckDB far more.
                on_text = bool(expr.args) and expr.args[0].type.name == "VARCHAR" and expr.name not in ("=", "in")
                is_light = not on_text and (not expr.name.isidentifier() or expr.name in _LIGHT_FORMS)
                is_instruction = expr.type.is_float and expr.name in _FLOAT_INSTRUCTIONS
                self.units["operation" if is_light or is_instruction else "function"] += rows
                if any(value.type.name == "DOUBLE" for value in (expr, *expr.args)):
                    steps = FP64_PER_DIVISION if expr.name == "/" else 1 if is_light else FP64_PER_FUNCTION
                    self.units["fp64"] += rows * steps
                pending += expr.args

    def _call_library(self, expr: Expr, rows: float, is_decided_on: bool) -> bool:
        """Counts logarithms and their kin, and the error bounds that decisions need. True if `expr` is inexact."""
        if not isinstance(expr, Call):
            return False
        is_call = expr.name in LIBRARY_FUNCTIONS and self._has_many_values(expr)
        decides = not expr.type.is_float or expr.name in ROUNDINGS
        inexact_args = [self._call_library(arg, rows, is_decided_on or decides) for arg in expr.args]
        if is_call:
            self.units["library_call"] += rows
        if (is_inexact := is_call or any(inexact_args)) and (is_decided_on or decides):
            self.units["error_bound"] += rows
        return is_inexact and not decides

    def _has_many_values(self, call: Call) -> bool:
        """Whether its columns are known to have too many for a value table."""
        columns = refs(call)
        counts = ((self._estimator.span(ref) or 0.0) * 10**ref.type.scale + 1 for ref in columns)
        return any(ref.type.is_float for ref in columns) or math.prod(counts) > MAX_TABULATED

    def _aggregate(self, node: Aggregate) -> None:
        rows, groups = self.rows(node.input), min(self.rows(node), self.most_groups)
        before, keys = dict(self.units), [key for _, key in node.keys]
        self.visit(node.input)
        if node.keys:
            self.units["key"] += rows * sum(2 if ref.type.name == "VARCHAR" else 1 for ref, _ in node.keys)
            self.units["missed_row"] += rows * miss_share(groups)
            self._hash_if_sparse(node.input, keys)
        if rescans := max(len(node.aggregates) - 1, 0) // AGGREGATES_A_PASS:
            self.work.rescans += rescans
            for unit in _PER_PASS:
                self.work.repeated[unit] += rescans * (self.units.get(unit, 0.0) - before.get(unit, 0.0))
        self._evaluate(expressions(node), rows)
        self.work.pipelines += 1
        updates = 0
        for _, call in node.aggregates:
            definition = AGGREGATES[call.name]
            is_distinct, sums = call.distinct and not definition.ignores_distinct, definition.updates
            if definition.sorts:
                self.units["selected_row"] += rows
                if node.keys and call.args[0].type.name == "DOUBLE":
                    self.units["two_word_row"] += rows
            elif is_distinct:
                self.units["distinct_row"] += rows
                self._hash_if_sparse(node.input, [*keys, *call.args])
            self.work.pipelines += is_distinct or definition.sorts
            updates += sums
            if any(arg.type.name in ("FLOAT", "DOUBLE") for arg in call.args) or (
                sums > 1 and not definition.sorts and call.type.name == "DOUBLE"
            ):
                self.units["fp64"] += rows * sums
        self.units["grouped_update" if node.keys else "update"] += rows * updates
        if node.keys:
            self.units["group_cell"] += groups * len(node.output)

    def _hash_if_sparse(self, node: Node, keys: Sequence[Expr]) -> None:
        """Counts the rows whose keys are known to lie too far apart for a dense table, or even a bitmap."""
        rows = self.rows(node)
        if math.prod((self._estimator.span(key) or 0.0) + 1 for key in keys) > BITS_A_ROW * rows:
            self.units["hashed_row"] += rows * miss_share(self._estimator.distinct(node, keys))

    def _join(self, node: Join) -> None:
        left, right, matches = self.rows(node.left), self.rows(node.right), self.rows(node)
        built, probed = min(left, right), max(left, right)
        self.work.pipelines += 1
        self.units["built_row"] += built
        if node.keys:
            self.units["probed_row"] += (probed + matches) * (1 + miss_share(built))
        elif built >= SORTED_FROM_ROWS and interval_of(node):
            self._sorted_join(probed, built)
            self.units["probed_row"] += matches
        else:
            self.units["probed_row"] += left * right
        self._evaluate(node.residual, matches)
        if matches > EXPLOSION * (left + right):
            self.work.exploded_rows = max(self.work.exploded_rows, matches)

    def _sorted_join(self, probed: float, built: float) -> None:
        """DuckDB sorts both sides, where kernels search the one that they sort."""
        self.work.pipelines += 2
        self.units["sorted_row"] += built + probed * SORTS_A_SEARCH


_FLOAT_INSTRUCTIONS = frozenset({"abs", "floor", "ceil", "ceiling", "trunc", "sqrt", "radians", "degrees"})
_LIGHT_FORMS = frozenset({"and", "or", "not", "in", "case", "coalesce", "cast", "is_null", "is_not_null"})
