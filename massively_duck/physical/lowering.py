"""Turns a logical fragment into pipelines, bottom up, with a step wherever one has to end."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from massively_duck.codegen.arguments import Derived, unchanged
from massively_duck.codegen.dependencies import Dependencies, underlying_ref
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import U64, eq
from massively_duck.codegen.keys import hash_keys
from massively_duck.codegen.pipeline import Pipeline, Reader, Row
from massively_duck.codegen.values import Value, boolean
from massively_duck.physical import appending, grouping, joining, ranking, scans, sorted_joins, thresholds, ties
from massively_duck.physical.builder import Circumstances, PlanBuilder
from massively_duck.physical.delivery import deliver
from massively_duck.physical.plan import PhysicalPlan
from massively_duck.physical.windows.lowering import in_order, window
from massively_duck.plan.cardinality import Estimator
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import Expr, Parameter, Ref, parameters, with_values
from massively_duck.plan.garbage import with_deferred_collection
from massively_duck.plan.names import TableName
from massively_duck.plan.operators import (
    Aggregate,
    AsofJoin,
    Filter,
    Join,
    Node,
    Project,
    Scan,
    Shared,
    TableFunction,
    TopK,
    TopPerGroup,
    Union,
    Values,
    Window,
)
from massively_duck.plan.remainder import Sort
from massively_duck.plan.traverse import expressions, map_expressions, nodes, rewrite
from massively_duck.plan.types import BIGINT
from massively_duck.storage.column import TableLayout
from massively_duck.storage.statistics import TableStatistics

Layouts = Mapping[TableName, TableLayout]

# A plan that computes its groups in partitions takes the partition's number after the statement's own values.
_PARTITION = Parameter(-1, BIGINT)


@with_deferred_collection
def lower(root: Node, layouts: Layouts, given: Circumstances, partitions: int = 1) -> PhysicalPlan:
    """Raises `NotAccelerated` for whatever kernels cannot do with these columns. `root` has its joins in order."""
    try:
        try:
            return _Lowering(PlanBuilder(given, root), root, layouts, partitions).finish()
        except NotAccelerated:
            varying = parameters(*(expr for node in nodes(root) for expr in expressions(node)))
            if not varying:
                raise
        # A parameter's range is wider than any one constant's, and may be too wide for a value table.
        plan = PlanBuilder(given, root)
        for parameter in varying:
            plan.assume(parameter, unchanged)

        def fixed(expr: Expr) -> Expr:
            return expr if isinstance(expr, Parameter) else with_values(expr, given.values)

        return _Lowering(plan, rewrite(root, lambda node: map_expressions(node, fixed)), layouts, partitions).finish()
    except RecursionError:
        raise NotAccelerated("too_large", "An expression is nested too deeply to be written as a kernel.") from None


def top_aggregate(node: Node) -> Aggregate | None:
    """The grouping whose groups reach the root one by one, so that they can be computed a partition at a time."""
    while isinstance(node, Filter | Project | TopK):
        node = node.input
    return node if isinstance(node, Aggregate) and node.keys else None


class _Lowering:
    def __init__(self, plan: PlanBuilder, root: Node, layouts: Layouts, partitions: int) -> None:
        self._plan, self._root, self._layouts, self._partitions = plan, root, layouts, partitions
        self._estimator = Estimator(TableStatistics(layouts, plan.values))
        self._rows = self._estimator.rows
        self._sites = {id(node): number for number, node in enumerate(nodes(root))}
        self._shared: dict[int, tuple[Pipeline, tuple[Ref, ...]]] = {}

    def finish(self) -> PhysicalPlan:
        root = self._root
        rows = self._rows(root) / (1 if isinstance(root, TopK) else self._partitions)
        return self._plan.finish(deliver(self._plan, self._pipeline(root), root.output, rows))

    def _pipeline(self, node: Node) -> Pipeline:
        plan, site = self._plan, self._sites.get(id(node), ("shared", node.output))
        match node:
            case Scan():
                return scans.scan(plan, node, self._layouts[node.table], ())
            case Filter(input=Scan() as scan):
                scanned = scans.scan(plan, scan, self._layouts[scan.table], node.predicates)
                return scanned.where(*node.predicates).labelled("filter")
            case Filter():
                return self._pipeline(node.input).where(*node.predicates).labelled("filter")
            case Project():
                return _project(self._pipeline(node.input), node.columns)
            case Aggregate():
                source, share = self._pipeline(node.input), 1.0
                if self._partitions > 1 and node is top_aggregate(self._root):
                    source, share = source.where_holds(_in_partition(node, self._partitions)), 1 / self._partitions
                return grouping.group(
                    plan, site, source, node, self._rows(node.input) * share, self._rows(node) * share
                )
            case Join():
                build = self._pipeline(node.right)
                sides = plan, site, node, self._pipeline(node.left), build, self._estimator
                return sorted_joins.range_join(*sides) or joining.join(*sides)
            case AsofJoin():
                build = self._pipeline(node.right)
                return sorted_joins.asof_join(plan, site, node, self._pipeline(node.left), build, self._estimator)
            case Values() | TableFunction():
                return scans.generated(plan, node)
            case Union():
                branches = [appending.Branch(self._pipeline(branch), branch.output) for branch in node.branches]
                return appending.store(plan, site, branches, node.columns, self._rows(node))
            case Shared():
                return self._use_shared(node)
            case TopK():
                return ties.without_ties(plan, site, thresholds.top_k(plan, self._pipeline(node.input), node), node)
            case TopPerGroup():
                return ranking.top_per_group(plan, site, self._pipeline(node.input), node, self._rows(node.input))
            case Sort():
                return in_order(plan, site, self._pipeline(node.input), node, self._rows(node.input))
            case Window():
                return window(plan, site, self._pipeline(node.input), node, self._estimator)
        raise NotAccelerated("unsupported_operator", f"Kernels do not run {type(node).__name__}.")

    def _use_shared(self, node: Shared) -> Pipeline:
        """Each use reads the one pipeline through rows of its own, so two uses never share a column."""
        if node.id not in self._shared:
            source, columns = self._pipeline(node.input), node.input.output
            if source.steps and not isinstance(_below_projections(node.input), Aggregate):
                source = appending.materialise(self._plan, ("shared", node.id), source, columns, self._rows(node.input))
            self._shared[node.id] = (source, columns)
        source, originals = self._shared[node.id]

        def through(expr: Expr) -> Reader:
            return lambda row: row.ir.remember((row, node.columns), lambda: row.of(source, row.index)).evaluate(expr)

        renamed = dict(zip(node.columns, originals, strict=True))
        keys = [[ref] for ref, original in renamed.items() if source.dependencies.are_unique([original])]
        readers = {ref: through(original) for ref, original in renamed.items()}
        used = Pipeline(source.extent, readers, source.labels, dependencies=Dependencies.of_source(node.columns, keys))
        for step in source.steps:
            assert isinstance(step, Expr)
            used = used.where_holds(through(step))
        return used


def _below_projections(node: Node) -> Node:
    return _below_projections(node.input) if isinstance(node, Project) else node


def _project(source: Pipeline, columns: Iterable[tuple[Ref, Expr]]) -> Pipeline:
    def reader(expr: Expr) -> Reader:
        return lambda row: row.evaluate(expr)

    computed = {ref: expr for ref, expr in columns if ref != expr}
    dependencies = source.dependencies
    for ref, expr in computed.items():
        dependencies = dependencies.computing(ref, expr)
    ascending, scattered = (
        known | {ref for ref, expr in computed.items() if underlying_ref(expr) in known}
        for known in (source.ascending, source.scattered)
    )
    projected = source.with_columns({ref: reader(expr) for ref, expr in computed.items()})
    return replace(projected, dependencies=dependencies, ascending=ascending, scattered=scattered)


def _in_partition(aggregate: Aggregate, partitions: int) -> Reader:
    def read(row: Row) -> Value:
        ir, hashed = row.ir, hash_keys(row, row.evaluate_all(expr for _, expr in aggregate.keys))
        count, number = ir.scalar("count", U64, partitions), ir.scalar("number", U64, Derived(_PARTITION, unchanged))
        return boolean(ir, eq(intrinsic("mix", hashed + 1) % count, number))

    return read
