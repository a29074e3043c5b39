"""Places each operator of a fragment, and puts an exchange wherever one needs rows that lie apart."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from massively_duck.cluster.planning.families import WORD_BITS, by_families, in_bitmaps, of_distinct_rows
from massively_duck.cluster.planning.joins import bring_together, hashed_after
from massively_duck.cluster.planning.merging import IGNORE_REPEATS, merge_of
from massively_duck.cluster.planning.partials import Partials
from massively_duck.cluster.planning.placed import Exchanges, Placed, Spread, row_bytes
from massively_duck.cluster.planning.selection import BUCKETS, Selection, can_select
from massively_duck.cluster.planning.stages import DUCKDB_ONLY, Runner, Sharded, Stage
from massively_duck.plan.aggregates import COUNTS
from massively_duck.plan.cardinality import Estimator
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import AggregateCall, Call, Expr, Ref, refs, walk
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.obstacles import HEAVY
from massively_duck.plan.operators import (
    Aggregate,
    AsofJoin,
    Filter,
    Join,
    Leaf,
    Node,
    Project,
    Scan,
    Shared,
    TopK,
    TopPerGroup,
    Union,
    Window,
    WindowCall,
)
from massively_duck.plan.properties import has_one_row
from massively_duck.plan.row_order import has_set_order
from massively_duck.plan.statistics import Statistics
from massively_duck.plan.traverse import contains, expressions, rewrite, select, with_inputs
from massively_duck.plan.types import HUGEINT

# Partial results of up to this size a partition are merged in one place, which takes DuckDB about as long as the tasks
# of a repartition would.
GATHERED_BYTES = 4 << 20

# Moving fewer rows than this takes less time than a quantile's two passes.
SELECTED_FROM_ROWS = 1 << 20

# A bitmap's row is wider than a distinct value's, and pays once a word is expected to hold this many of them.
BITS_A_WORD = 2


def distribute(root: Node, statistics: Statistics, sharded: Sharded, partitions: int, gathers: bool) -> list[Stage]:
    """The last stage gives the fragment's rows. Every partition has the whole of the tables that are not `sharded`.

    `root` has been specialised. With `gathers`, groups that are expected to be few are merged in one place.
    """
    root = rewrite(root, _with_settled_calls)
    planner = _Planner(root, statistics, sharded, partitions, gathers)
    planner.exchanges.finish(planner.place(root))
    stages, last = planner.exchanges.stages, planner.exchanges.stages[-1]
    inputs = [stages[number] for number in last.inputs.values()]
    is_small = sum(stage.estimated_bytes for stage in inputs) <= GATHERED_BYTES * partitions
    is_small &= gathers or all(has_one_row(stage.root) for stage in inputs)
    if last.is_single and last.runner != "kernels" and inputs and is_small:
        stages[-1] = replace(last, on_client=True)
    return stages


def _with_settled_calls(node: Node) -> Node:
    """Averages have been split by now. DISTINCT is left on just the calls that gain from dropping repeats first."""

    def settled(call: AggregateCall) -> AggregateCall:
        distinct = call.name == "approx_count_distinct" or (call.distinct and call.name not in IGNORE_REPEATS)
        return replace(call, split="never", distinct=distinct)

    if not isinstance(node, Aggregate):
        return node
    return replace(node, aggregates=tuple((ref, settled(call)) for ref, call in node.aggregates))


class _Planner:
    def __init__(self, root: Node, statistics: Statistics, sharded: Sharded, partitions: int, gathers: bool) -> None:
        self._numbering, self._estimator = Numbering(root), Estimator(statistics)
        self._sharded, self._partitions, self._gathers = sharded, partitions, gathers
        self._shared: dict[int, Placed] = {}
        self._most_rows: dict[int, float] = {}  # In one partition, by `id`, of aggregates that the estimator misjudges.
        self.exchanges = Exchanges(self._numbering)

    def place(self, node: Node) -> Placed:
        placed = self._place(node)
        return placed.becoming(select(placed.node, node.output), placed.rows)

    def _place(self, node: Node) -> Placed:
        rows = self._estimator.rows(node)
        match node:
            case Scan() if node.table in self._sharded:
                ranged = {ref: (node.table, name) for ref, name in node.columns if name in self._sharded[node.table]}
                return Placed(node, rows, "split", (), "kernels", dict(ranged.items()))
            case Scan():
                return Placed(node, rows, "copied", runner="kernels")
            case Leaf():
                return Placed(node, rows, "copied")
            case Filter() | Project():
                source = self.place(node.input)
                return self._apply(node, source, source.rows * rows / self._estimator.rows(node.input))
            case TopK():
                source = self.place(node.input)
                return self._apply(node, source, min(source.rows, rows * self._parts(source)))
            case Shared():
                return self._use(node)
            case Union():
                return self._union(node, rows)
            case Join() | AsofJoin():
                return self._join(node, rows)
            case Aggregate():
                return self._aggregate(node, rows)
            case TopPerGroup():
                return self._top_per_group(node, rows)
            case Window():
                return self._window(node)
        raise NotAccelerated("unsupported_operator", f"A cluster does not run {type(node).__name__}.")

    def _parts(self, placed: Placed) -> int:
        return self._partitions if placed.spread == "split" else 1

    def _apply(self, node: Node, source: Placed, rows: float) -> Placed:
        """An operator of one input, on each partition by itself."""
        if runner := _runner_of(node):
            source = self._run_by(source, runner)
        if source.spread == "copied" and not _is_repeatable(node):
            source = replace(source, spread="single")
        defined = node.columns if isinstance(node, Project) else node.keys if isinstance(node, Aggregate) else ()
        return source.becoming(with_inputs(node, [source.node]), rows, defined)

    def _run_by(self, placed: Placed, runner: Runner) -> Placed:
        return replace(placed if placed.runner in (None, runner) else self.exchanges.materialise(placed), runner=runner)

    def _in_one_stage(self, inputs: Sequence[Placed]) -> tuple[list[Placed], Runner | None]:
        runner = max((placed.runner for placed in inputs if placed.runner), key="kernels".__eq__, default=None)
        return [self._run_by(placed, runner) if runner else placed for placed in inputs], runner

    def _grouped_by(self, placed: Placed, keys: Sequence[Expr]) -> Placed:
        if placed.groups_lie_together(keys):
            return placed
        if keys and (placed.nbytes > GATHERED_BYTES * self._partitions or not self._gathers):
            return self.exchanges.repartition(placed, keys)
        return self.exchanges.gather(placed)

    def _use(self, node: Shared) -> Placed:
        """A scan is cheap to repeat. Anything else is computed once, since floats and ties might come out otherwise."""
        if node.id not in self._shared:
            placed = self.place(node.input)
            is_kept = placed.spread != "copied" and contains(placed.node, (*HEAVY, TopK, AsofJoin))
            self._shared[node.id] = self.exchanges.materialise(placed) if is_kept else placed
        placed = self._shared[node.id]
        return placed.renamed(
            *self._numbering.copy(placed.node, dict(zip(placed.node.output, node.columns, strict=True)))
        )

    def _union(self, node: Union, rows: float) -> Placed:
        branches = list(map(self.place, node.branches))
        spreads = {branch.spread for branch in branches}
        if "split" in spreads:
            branches = [each if each.spread == "split" else self.exchanges.repartition(each, ()) for each in branches]
        branches, runner = self._in_one_stage(branches)
        united = replace(node, branches=tuple(branch.node for branch in branches))
        return Placed(united, rows, _widest(spreads), (), runner)

    def _join(self, node: Join | AsofJoin, rows: float) -> Placed:
        sides = bring_together(node, self.place(node.left), self.place(node.right), self.exchanges, self._partitions)
        (left, right), runner = self._in_one_stage(sides)
        spread = _widest({left.spread, right.spread, "single" if isinstance(node, AsofJoin) else "copied"})
        ranged = {**left.ranged, **(right.ranged if isinstance(node, Join) and node.kind == "inner" else {})}
        joined = replace(node, left=left.node, right=right.node)
        return Placed(
            joined, rows, spread, hashed_after(node, left, right) if spread == "split" else (), runner, ranged
        )

    def _aggregate(self, node: Aggregate, groups: float) -> Placed:
        calls, keys = [call for _, call in node.aggregates], [expr for _, expr in node.keys]
        before = len(self.exchanges.stages), self._shared.copy()
        source = self.place(node.input)
        merges = [merge_of(call, source.groups_lie_together([*keys, *call.args])) for call in calls]
        unmerged = [call for call, merge in zip(calls, merges, strict=True) if merge is None]
        are_apart = unmerged and not source.groups_lie_together(keys)
        if are_apart and all(call.distinct or self._selects(node, call, groups) for call in unmerged):
            self.exchanges.stages[before[0] :], self._shared = [], before[1]  # The families place the input anew.
            return self.place(by_families(node, self._numbering, self._selection, self._of_distinct))
        groups = min(groups, source.rows, self._most_rows.get(id(node), groups))
        if source.groups_lie_together(keys):
            return self._apply(node, source, groups)
        read = refs(*expressions(node))
        operands = source.becoming(select(source.node, [ref for ref in source.node.output if ref in read]), source.rows)
        if not unmerged:
            partials = Partials(node, self._numbering)
            results = [merge(partials, call) for call, merge in zip(calls, merges, strict=True) if merge]
            partial, rows = partials.partial_over(source.node), min(source.rows, groups * self._partitions)
            if not keys or rows * row_bytes(partial.output) < max(operands.nbytes, GATHERED_BYTES):
                return self._merge(partials, self._apply(partial, source, rows), results, groups)
        return self._apply(node, self._grouped_by(operands, keys), groups)

    def _merge(self, partials: Partials, partial: Placed, results: list[Expr], groups: float) -> Placed:
        moved = self._grouped_by(replace(partial, hashed=(), ranged={}), partials.keys)
        final = partials.final_over(moved.node, results)
        merged = moved.becoming(final, groups, list(zip(final.output, partials.keys, strict=False)))
        return replace(merged, runner=_runner_of(final))

    def _selects(self, node: Aggregate, call: AggregateCall, groups: float) -> bool:
        """Whether counting in buckets moves far fewer rows than there are."""
        is_large = self._estimator.rows(node.input) > max(groups * BUCKETS * self._partitions, SELECTED_FROM_ROWS)
        return is_large and can_select(call) and bool(self._estimator.span(call.args[0]))

    def _selection(self, node: Aggregate) -> Node:
        rows, groups = self._estimator.rows(node.input), self._estimator.rows(node)
        selection = Selection(node, self._estimator.span(node.aggregates[0][1].args[0]) or 1.0, self._numbering)
        self._most_rows[id(selection.buckets)] = groups * BUCKETS
        self._most_rows[id(selection.narrowed)] = 3 * groups + rows / BUCKETS / self._partitions
        return selection.root

    def _of_distinct(self, node: Aggregate) -> Node:
        """Integers that are dense enough are counted in bitmaps, of which a word stands for many rows."""
        (value, *others), keys = node.aggregates[0][1].args, [expr for _, expr in node.keys]
        is_counted = all(call.name == "count" for _, call in node.aggregates) and not others
        pairs = self._estimator.distinct(node.input, [*keys, value])
        if is_counted and value.type.is_integer and value.type != HUGEINT and (span := self._estimator.span(value)):
            most_words = self._estimator.rows(node) * (span / WORD_BITS + 2)
            if most_words * BITS_A_WORD < min(pairs, self._estimator.rows(node.input) / self._partitions):
                root, words = in_bitmaps(node, self._numbering)
                self._most_rows[id(words)] = most_words
                return root
        return of_distinct_rows(node, self._numbering)

    def _top_per_group(self, node: TopPerGroup, rows: float) -> Placed:
        """A row that is among the first of all is among the first of its partition."""
        source = self.place(node.input)
        if not source.groups_lie_together(node.partition):
            early = replace(node, rank=self._numbering.column(node.rank.type))
            kept = self._apply(early, source, min(source.rows, rows * self._partitions))
            source = self._grouped_by(kept.becoming(select(kept.node, node.input.output), kept.rows), node.partition)
        return self._apply(node, source, rows)

    def _window(self, node: Window) -> Placed:
        """Calls that have a partition key in common share an exchange."""
        placed, pending = self.place(node.input), list(node.calls)
        if placed.spread == "split" and has_set_order(node):
            raise NotAccelerated("unsupported_order", "A window keeps the rows in the order of their table.")
        while pending:
            pending.sort(key=lambda pair: (not placed.groups_lie_together(pair[1].partition), not pair[1].partition))
            placed = self._grouped_by(placed, min(_narrower(pending), key=len))
            ready = tuple(pair for pair in pending if placed.groups_lie_together(pair[1].partition))
            placed = self._apply(Window(placed.node, ready), placed, placed.rows)
            pending = [pair for pair in pending if pair not in ready]
        return placed


def _widest(spreads: Collection[Spread]) -> Spread:
    return "split" if "split" in spreads else "single" if "single" in spreads else "copied"


def _narrower(calls: Sequence[tuple[Ref, WindowCall]]) -> list[tuple[Expr, ...]]:
    """The first call's partition keys, and those of the others that are some of them."""
    first = calls[0][1].partition
    return [first, *(call.partition for _, call in calls if call.partition and set(call.partition) <= set(first))]


def _calls(node: Node) -> list[AggregateCall]:
    if isinstance(node, Window):
        return [call.function for _, call in node.calls]
    return [call for _, call in node.aggregates] if isinstance(node, Aggregate) else []


def _runner_of(node: Node) -> Runner | None:
    """DuckDB would not notice that floats cancel, and might round an average or a moment in another way."""
    for call in _calls(node):
        may_cancel = call.name == "sum" and call.type.is_float and call.may_cancel
        if may_cancel or call.name == "avg" or (call.name == "quantile_cont" and call.type.is_timestamp):
            return "kernels"
    parts = (part for expr in expressions(node) for part in walk(expr))
    return "duckdb" if any(isinstance(part, Call) and part.name in DUCKDB_ONLY for part in parts) else None


def _is_repeatable(node: Node) -> bool:
    """Whether every worker would get the same rows, to the last bit."""
    if not isinstance(node, Aggregate):
        return isinstance(node, Filter | Project)
    is_exact = all(call.name in COUNTS or call.name in ("sum", "min", "max") for call in _calls(node))
    return is_exact and not any(ref.type.is_float or ref.type.name == "INTERVAL" for ref in node.output)
