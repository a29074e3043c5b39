"""Rows in a window's order, and the arrays over them that its functions read."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

from massively_duck.codegen.arguments import Scratch
from massively_duck.codegen.folds import Monoid
from massively_duck.codegen.ir import TRUE, U32, U64, Let, Term, either, eq, load, negated, select
from massively_duck.codegen.keys import same_keys
from massively_duck.codegen.pipeline import Pipeline, Reader, Row
from massively_duck.codegen.row_program import RowProgram
from massively_duck.codegen.temporaries import Temporary
from massively_duck.physical import folding
from massively_duck.physical.builder import PlanBuilder
from massively_duck.physical.sorting import striped_program
from massively_duck.physical.windows.runs import EveryRow, FirstRow, FlaggedRows, Marks
from massively_duck.plan.expressions import Expr, Ref, refs
from massively_duck.storage.column import padded

T = TypeVar("T")
# Writes a position among the sorted rows, for a row.
Place = Callable[[Row], Term]
# Reads a state's fields at a row.
StateReader = Callable[[Row], list[Term]]


class SortedRows:
    """Collects what functions ask for, and computes it in `finish`.

    One kernel, `gather`, reads the source through the sort's order and writes every column, flag and state in that
    order. Scans follow, then one kernel for the frames' bounds, and then the segment trees.
    """

    def __init__(self, plan: PlanBuilder, source: Pipeline, partition: Sequence[Expr]) -> None:
        """`source` is sorted, and has no steps."""
        self._plan, self._source, self._partition = plan, source, partition
        self.extent = source.extent
        self.gather = striped_program(plan, source)
        self._columns: dict[Expr, Reader] = {}
        self._flagged: list[FlaggedRows] = []
        self._scans: list[Callable[[], None]] = []
        self._trees: list[Callable[[], None]] = []
        self._known: dict[Hashable, object] = {}
        self._is_finished = False

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._known:
            assert not self._is_finished
            self._known[key] = make()
        return self._known[key]  # type: ignore[return-value]

    def column(self, expr: Expr) -> Reader:
        if not refs(expr):
            return lambda row: row.evaluate(expr)
        if expr not in self._columns:
            value = self.gather.row.evaluate(expr)
            kept = Temporary(value, value.nullable, self.extent.rows)
            kept.write(self.gather.ir, self.gather.row.index, value)
            self._columns[expr] = kept.read
        return self._columns[expr]

    # Marks

    def marks(self, holds: Term) -> Marks:
        """The rows at which a condition of `gather` holds."""
        if holds == TRUE:
            return EveryRow()

        def flag() -> Marks:
            self._flagged.append(FlaggedRows(self.gather.row, self.extent, holds))
            return self._flagged[-1]

        return self.once(("marks", holds), flag)

    @cached_property
    def partitions(self) -> Marks:
        return self._changes(self._partition)

    def peers(self, order: Sequence[Expr]) -> Marks:
        keys = (*self._partition, *order)
        if not order:
            return self.partitions
        return (
            EveryRow() if self._source.dependencies.are_unique(keys) else self.once(keys, lambda: self._changes(keys))
        )

    def _changes(self, keys: Sequence[Expr]) -> Marks:
        if not keys:
            return FirstRow(self.extent)
        for key in keys:
            if isinstance(key, Ref):  # Later operators mostly read it again, and it is at hand now.
                self.column(key)
        row = self.gather.row
        is_same = same_keys(row, keys)(select(eq(row.index, 0), 0, row.index - 1))
        return self.marks(row.ir.condition(either(eq(row.index, 0), negated(is_same))))

    # States

    def running(self, monoid: Monoid, fields: Sequence[Term], *, by_partition: bool) -> StateReader:
        """The merge of the states up to a row, from its partition's first row or from the very first."""

        def scan() -> StateReader:
            states = self._leaves(monoid, fields, padded(self.extent.rows))
            heads = self.partitions.flags if by_partition else None
            self._scans.append(partial(folding.scan, self._plan, self.extent, monoid, states, heads))
            return partial(_read_state, monoid, states)

        return self.once((monoid, *fields, by_partition), scan)

    def sliding(
        self, monoid: Monoid, fields: Sequence[Term], bounds: tuple[Scratch, Scratch], widest: int
    ) -> StateReader:
        """The merge of the states between a row's bounds."""

        def fold() -> StateReader:
            rows = self.extent.rows
            states, results = (
                self._leaves(monoid, fields, folding.tree_nodes(rows)),
                Scratch(monoid.size * padded(rows)),
            )
            arrays = {"begins": bounds[0], "ends": bounds[1], "results": results}
            self._trees.append(partial(folding.fold_ranges, self._plan, self.extent, monoid, states, widest, **arrays))
            return partial(_read_state, monoid, results)

        return self.once((monoid, *fields, bounds), fold)

    def _leaves(self, monoid: Monoid, fields: Sequence[Term], room: int) -> Scratch:
        ir, states = self.gather.ir, Scratch(monoid.size * room)
        for place, field in enumerate(fields):
            ir.store(ir.array("states", monoid.kind, states), _field_index(monoid, self.gather.row.index, place), field)
        return states

    @cached_property
    def _bounds(self) -> RowProgram:
        return striped_program(self._plan, replace(self._source, labels=()))

    def stored(self, place: Place) -> Scratch:
        """A position for each row, which may depend on columns and marks."""
        row, positions = self._bounds.row, Scratch(4 * padded(self.extent.rows))
        row.ir.store(row.ir.array("bounds", U32, positions, self.extent.rows), row.index, place(row))
        return positions

    def finish(self, results: Mapping[Ref, Reader]) -> Pipeline:
        plan, source = self._plan, self._source
        trial = Row.trial(plan, source)
        for reader in results.values():
            reader(trial)  # So that it asks for all that it needs.
        self._is_finished = True
        if not all(isinstance(statement, Let) for statement in self.gather.ir.body):
            plan.launch(self.gather, "window_gather", "window's inputs")
        for flagged in self._flagged:
            flagged.launch(plan)
        for scan in self._scans:
            scan()
        if "_bounds" in vars(self):
            plan.launch(self._bounds, "window_bounds", "bounds of frames")
        for tree in self._trees:
            tree()
        gathered = {expr: reader for expr, reader in self._columns.items() if isinstance(expr, Ref)}
        dependencies = source.dependencies.adding([source.dependencies.row], [ref.id for ref in results])
        return replace(source.with_columns({**gathered, **results}), dependencies=dependencies).labelled("window")


def _field_index(monoid: Monoid, position: Term, place: int) -> Term:
    return position if monoid.fields == 1 else position.to(U64) * monoid.fields + place


def _read_state(monoid: Monoid, states: Scratch, row: Row) -> list[Term]:
    if monoid.fields == 1:
        return [row.load("states", monoid.kind, states)]
    array = row.ir.array("states", monoid.kind, states)
    return [load(array, _field_index(monoid, row.index, place)) for place in range(monoid.fields)]
