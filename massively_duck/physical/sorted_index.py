"""A join's build side in the order of its keys and then of one value, for ASOF and range joins.

A probe finds its candidates by binary search. They are consecutive, and a link is a position among them plus one.
"""

from __future__ import annotations

from collections.abc import Sequence

from massively_duck.codegen.arguments import Scratch
from massively_duck.codegen.dependencies import Dependencies
from massively_duck.codegen.ir import ROW, U32, U64, Effect, Term, both, eq, load, ne, negated, select
from massively_duck.codegen.keys import sort_digits
from massively_duck.codegen.pipeline import Extent, Pipeline, Reader, Row
from massively_duck.codegen.relations import less
from massively_duck.codegen.row_program import RowProgram
from massively_duck.codegen.searches import Test, first_where
from massively_duck.codegen.temporaries import Temporary
from massively_duck.physical.builder import PlanBuilder
from massively_duck.physical.join_index import keys_of
from massively_duck.physical.sorting import Sorter
from massively_duck.plan.expressions import Expr, Ref
from massively_duck.plan.intervals import Bound
from massively_duck.plan.operators import Join


class SortedIndex:
    """The candidates are the rows with the probe's keys that meet `start`, and `end` if there is one, nearest first.

    Along the order, `end` must hold from some row of each key onwards. Without one only the nearest is wanted.
    """

    def __init__(
        self, plan: PlanBuilder, join: Join, probe: Pipeline, build: Pipeline, start: Bound, end: Bound | None = None
    ) -> None:
        """`build` has no steps."""
        self.rows, self.has_repeats = build.extent.rows, end is not None
        self._start, self._end, self._built = start, end, [key.right for key in join.keys]
        program = RowProgram(plan, build)
        self.keys = keys_of(plan, join, probe, program.row)
        number, is_live = self._key(program.row, self._built, [start.built])
        digits = sort_digits(program.row, start.built, ">" in start.name)
        sorter = Sorter(program, [(number, self.keys.count), *digits], is_live, with_order=True)
        self.label = f"sorted rows of {plan.launch(program, 'sort_keys', 'sort keys')}"
        sorter.sort(plan)

        def column(ref: Ref) -> Reader:
            return lambda position: position.fetch(build, sorter.row_at(position.ir, position.index)).evaluate(ref)

        columns = {ref: column(ref) for ref in join.right.output}
        extent, dependencies = Extent(self.rows, build.extent.counted), Dependencies.of_source(join.right.output, [])
        self.sorted = Pipeline(extent, columns, (self.label,), dependencies=dependencies)
        self._numbers = Scratch(8 * self.rows, fill=0xFF)  # No key has that number.
        self._values = self._gather(plan)

    def contains(self, row: Row, exprs: Sequence[Expr]) -> Term:
        return row.ir.condition(ne(self.first_link(row, exprs), 0))

    def first_link(self, row: Row, exprs: Sequence[Expr], *, surely: bool = False) -> Term:
        first, after = self._candidates(row, exprs)
        return row.ir.let(U32, select(after > first, after, 0), "link")

    def next_link(self, row: Row, exprs: Sequence[Expr], link: Term) -> Term:
        return select(link > self._candidates(row, exprs)[0] + 1, link - 1, 0)

    def _key(self, row: Row, exprs: Sequence[Expr], compared: Sequence[Expr]) -> tuple[Term, Term]:
        number, possible = self.keys.compute(row, exprs)
        return number, row.ir.condition(both(possible, *(negated(value.null) for value in row.evaluate_all(compared))))

    def _gather(self, plan: PlanBuilder) -> dict[Expr, Temporary]:
        """Copies what the searches read into the sorted order."""
        program, stored = RowProgram(plan, self.sorted), {}
        ir, row = program.ir, program.row
        number, is_live = self._key(row, self._built, [self._start.built])
        for expr in dict.fromkeys(bound.built for bound in (self._start, self._end) if bound):
            value = row.evaluate(expr)
            stored[expr] = Temporary(value, value.nullable, self.rows)
            stored[expr].write(ir, ROW, value)
        with ir.only_if(is_live):
            ir.store(ir.array("numbers", U64, self._numbers, self.rows), ROW, number)
        plan.launch(program, "gather", "gather in sorted order")
        return stored

    def _candidates(self, row: Row, exprs: Sequence[Expr]) -> tuple[Term, Term]:
        """The first position, and the one after the last."""
        return row.ir.remember((row, self, "candidates"), lambda: self._search(row, exprs))

    def _search(self, row: Row, exprs: Sequence[Expr]) -> tuple[Term, Term]:
        ir, start, end = row.ir, self._start, self._end
        ir.treat_as(Effect.HEAVY)
        key, possible = self._key(row, exprs, [bound.sought for bound in (start, end) if bound])
        numbers = ir.array("numbers", U64, self._numbers, self.rows)

        def first_from_key(count: Term, reached: Test) -> Term:
            def is_reached(at: Term) -> Term:
                number = ir.let(U64, load(numbers, at), "number")
                result = ir.mutable(number > key, "reached")
                with ir.only_if(eq(number, key)):
                    ir.assign(result, reached(at))
                return result

            return first_where(ir, count, is_reached)

        count = ir.let(U32, select(possible, ir.scalar("rows", U32, self.rows), 0), "count")
        after = first_from_key(count, lambda at: negated(self._holds(row, start, at)))
        if end is not None:
            return first_from_key(after, lambda at: self._holds(row, end, at)), after
        if self.keys.ranges is None:  # Other keys may have the same hash.
            return first_where(ir, after, lambda at: load(numbers, at) >= key), after
        first = ir.mutable(after, "first")
        with ir.only_if(after):
            ir.assign(first, select(eq(load(numbers, after - 1), key), after - 1, after))
        return ir.let(U32, first, "first"), after

    def _holds(self, row: Row, bound: Bound, at: Term) -> Term:
        built = row.read(self._values[bound.built].read, self.rows, at)
        lesser, greater = (built, row.evaluate(bound.sought))[:: 1 if "<" in bound.name else -1]
        holds = negated(less(row, greater, lesser)) if "=" in bound.name else less(row, lesser, greater)
        return both(negated(built.null), holds)
