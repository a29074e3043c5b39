"""Turns a plan into pipelines, bottom up, launching a kernel wherever one has to end."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from massively_duck.execute import appending, grouping, joining, ranking, thresholds
from massively_duck.execute.run import Run
from massively_duck.kernels.columns import column_reader
from massively_duck.kernels.dependencies import Dependencies, underlying_ref
from massively_duck.kernels.keys import hash_keys
from massively_duck.kernels.pipeline import MAX_ROWS, Extent, Pipeline, Reader, Row
from massively_duck.kernels.values import Value, boolean
from massively_duck.plan.cardinality import Estimator
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import Expr, Ref, refs
from massively_duck.plan.names import TableName
from massively_duck.plan.operators import Aggregate, Filter, Join, Node, Project, Scan, Shared, TopK, TopPerGroup, Union
from massively_duck.store.column import ZONE_ROWS, ResidentTable
from massively_duck.store.pruning import surviving_zones


class Partition(NamedTuple):
    """Only the groups of `aggregate` whose keys hash to `number` of `parts`."""

    aggregate: Aggregate
    number: int
    parts: int


class Lowering:
    def __init__(
        self, run: Run, tables: Mapping[TableName, ResidentTable], estimator: Estimator, partition: Partition | None
    ) -> None:
        self._run, self._tables, self._rows, self._partition = run, tables, estimator.rows, partition
        self._shared: dict[int, tuple[Pipeline, tuple[Ref, ...]]] = {}
        self.rows_scanned = self.bytes_scanned = 0
        self.consulted_zones = False

    def pipeline(self, node: Node) -> Pipeline:
        run = self._run
        match node:
            case Scan():
                return self._scan(node, ())
            case Filter(input=Scan() as scan):
                return self._scan(scan, node.predicates).where(*node.predicates)
            case Filter():
                return self.pipeline(node.input).where(*node.predicates)
            case Project():
                return _project(self.pipeline(node.input), node.columns)
            case Aggregate():
                return self._aggregate(node)
            case Join():
                build = self.pipeline(node.right)
                return joining.join(run, node, self.pipeline(node.left), build, self._rows(node.right))
            case Union():
                branches = [appending.Branch(self.pipeline(branch), branch.output) for branch in node.branches]
                return appending.store(run, branches, node.columns, self._rows(node))
            case Shared():
                return self._use_shared(node)
            case TopK():
                return thresholds.top_k(run, self.pipeline(node.input), node)
            case TopPerGroup():
                return ranking.top_per_group(run, self.pipeline(node.input), node, self._rows(node.input))
        raise NotAccelerated("unsupported_operator", f"Kernels do not run {type(node).__name__}.")

    def _scan(self, node: Scan, predicates: tuple[Expr, ...]) -> Pipeline:
        table = self._tables[node.table]
        if table.rows > MAX_ROWS:
            raise NotAccelerated("too_large", f"{node.table.table} has more than 2^32 rows.")
        columns = {ref: table.columns[name] for ref, name in node.columns}
        is_streamed = any(column.streamed for column in columns.values())
        scattered = frozenset(() if is_streamed else (ref for ref in columns if columns[ref].zone_map.is_scattered))
        zones = None
        if predicates and table.rows > ZONE_ROWS and self._may_prune(refs(*predicates), scattered):
            zones = surviving_zones(table, predicates, dict(node.columns))
            self.consulted_zones = True
        extent, rows = Extent(table.rows), table.rows
        if zones is not None:
            extent = Extent(table.rows, zones=self._run.constant(zones), zone_count=len(zones))
            rows = min(len(zones) * ZONE_ROWS, rows)
        self.rows_scanned += rows
        for column in columns.values():
            self.bytes_scanned += rows * (column.dtype.itemsize + (column.nulls is not None))
            self.bytes_scanned += column.chars.nbytes * rows // max(table.rows, 1) if column.chars else 0
        return Pipeline(
            extent,
            {ref: column_reader(column) for ref, column in columns.items()},
            dependencies=Dependencies.of_source(columns, [[ref] for ref, column in columns.items() if column.unique]),
            ascending=frozenset(ref for ref, column in columns.items() if column.ascending),
            scattered=scattered,
        )

    def _may_prune(self, tested: frozenset[Ref], scattered: frozenset[Ref]) -> bool:
        """A GPU scans its own memory in about the time that the host takes to find that no zone is ruled out."""
        return not (self._run.device.is_gpu and tested and tested <= scattered)

    def _aggregate(self, node: Aggregate) -> Pipeline:
        source, share = self.pipeline(node.input), 1.0
        if self._partition and self._partition.aggregate is node:
            source, share = source.where_holds(_in_partition(self._partition)), 1 / self._partition.parts
        return grouping.group(self._run, source, node, self._rows(node.input) * share, self._rows(node) * share)

    def _use_shared(self, node: Shared) -> Pipeline:
        """Each use reads the one pipeline through rows of its own, so two uses never share a column."""
        if node.id not in self._shared:
            source = self.pipeline(node.input)
            if source.steps and not isinstance(_below_projections(node.input), Aggregate):
                source = appending.materialise(self._run, source, node.input.output, self._rows(node.input))
            self._shared[node.id] = (source, node.input.output)
        source, originals = self._shared[node.id]

        def through(expr: Expr) -> Reader:
            def read(row: Row) -> Value:
                inner = row.code.remember(
                    (row, node.columns), lambda: Row(row.code, source, row.index, tiles=row.tiles)
                )
                return inner.evaluate(expr)

            return read

        renamed = dict(zip(node.columns, originals, strict=True))
        keys = [[ref] for ref, original in renamed.items() if source.dependencies.are_unique([original])]
        readers = {ref: through(original) for ref, original in renamed.items()}
        result = Pipeline(source.extent, readers, dependencies=Dependencies.of_source(node.columns, keys))
        for step in source.steps:
            assert isinstance(step, Expr)
            result = result.where_holds(through(step))
        return result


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


def _in_partition(partition: Partition) -> Reader:
    def read(row: Row) -> Value:
        code, hashed = row.code, hash_keys(row, row.evaluate_all(expr for _, expr in partition.aggregate.keys))
        count, number = code.scalar("count", "u64", partition.parts), code.scalar("number", "u64", partition.number)
        return boolean(code, f"(mix({hashed} + 1) % {count} == {number})")

    return read
