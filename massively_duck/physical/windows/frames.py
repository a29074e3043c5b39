"""A window call's frame: the positions at which it begins and ends for each sorted row."""

from __future__ import annotations

from functools import cached_property

from massively_duck.codegen.arguments import Scratch
from massively_duck.codegen.exact import within
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import I64, U32, Check, Term, both, either, negated, select
from massively_duck.codegen.pipeline import Reader, Row
from massively_duck.codegen.relations import less
from massively_duck.codegen.searches import first_where
from massively_duck.codegen.values import Integer, Value, as_integer
from massively_duck.physical.windows.runs import EveryRow, Marks
from massively_duck.physical.windows.sorted_rows import Place, SortedRows
from massively_duck.plan.expressions import Call, Expr
from massively_duck.plan.operators import FrameBound, WindowCall

# With a position added, such an offset stays within 64 bits. DuckDB's own overflows decide what larger ones mean.
_OFFSET_LIMITS = (-(2**62), 2**62)


def checked_offset(rows: SortedRows, expr: Expr) -> Integer:
    """A number of rows, as `gather` sees it."""
    return within(rows.gather.ir, as_integer(rows.gather.row.evaluate(expr)), _OFFSET_LIMITS)


def range_bound(call: WindowCall, bound: FrameBound) -> Call:
    """The value of the sort key at which a RANGE frame with an offset begins or ends."""
    assert bound.offset is not None
    (key,) = call.order
    return Call("+" if key.descending == (bound.words == "PRECEDING") else "-", (key.expr, bound.offset), key.expr.type)


def frame_of(rows: SortedRows, call: WindowCall) -> Frame:
    return rows.once((call.order, call.unit, call.start, call.end), lambda: Frame(rows, call))


class Frame:
    """`begin` is never after `end`, which is the position past the frame's last row. Both lie within the partition."""

    def __init__(self, rows: SortedRows, call: WindowCall) -> None:
        self._rows, self._call = rows, call
        start, end = call.start, call.end
        self.is_running = start.words == "UNBOUNDED PRECEDING"
        self.holds_its_row = start.offset is None and end.offset is None
        self.widest = rows.extent.rows
        self._begin, self._end = self._edge(start, is_end=False), self._edge(end, is_end=True)
        self._is_searched = call.unit == "RANGE" and not self.holds_its_row
        if call.unit == "ROWS" and "UNBOUNDED" not in start.words + end.words:
            offsets = (checked_offset(rows, bound.offset) for bound in (start, end) if bound.offset)
            self.widest = 1 + sum(max(-offset.low, offset.high) for offset in offsets)

    def begin(self, row: Row) -> Term:
        return row.ir.let(U32, row.load("bounds", U32, self.bounds[0])) if self._is_searched else self._begin(row)

    def end(self, row: Row) -> Term:
        return row.ir.let(U32, row.load("bounds", U32, self.bounds[1])) if self._is_searched else self._ordered_end(row)

    @cached_property
    def bounds(self) -> tuple[Scratch, Scratch]:
        return self._rows.stored(self._begin), self._rows.stored(self._ordered_end)

    def _ordered_end(self, row: Row) -> Term:
        if self.holds_its_row or self.is_running:
            return self._end(row)
        return row.ir.let(U32, intrinsic("greater", self._begin(row), self._end(row)), "end")

    @property
    def _peers(self) -> Marks:
        return self._rows.peers([key.expr for key in self._call.order])

    def _edge(self, bound: FrameBound, is_end: bool) -> Place:
        rows, unit = self._rows, self._call.unit
        if bound.words.startswith("UNBOUNDED"):
            return rows.partitions.run_end if is_end else rows.partitions.run_begin
        steps = EveryRow() if unit == "ROWS" else self._peers
        if bound.offset is None:
            return steps.run_end if is_end else steps.run_begin
        place = self._searched(bound, is_end) if unit == "RANGE" else self._counted(bound, steps, is_end)
        return lambda row: row.ir.remember((row, place), lambda: place(row))

    def _counted(self, bound: FrameBound, steps: Marks, is_end: bool) -> Place:
        """So many rows or groups of peers away."""
        assert bound.offset is not None
        rows, partitions = self._rows, self._rows.partitions
        checked, offset = checked_offset(rows, bound.offset), rows.column(bound.offset)
        rows.gather.ir.fail_if(checked.null, Check.FUNCTION_ERROR)
        if checked.low < 0:
            rows.gather.ir.fail_if(checked.term < 0, Check.FUNCTION_ERROR)

        def place(row: Row) -> Term:
            own, distance = steps.through(row).to(I64) - int(not is_end), offset(row).term.to(I64)
            wanted = row.ir.let(I64, own - distance if bound.words == "PRECEDING" else own + distance)
            first, last = (steps.before(row, edge(row)).to(I64) for edge in (partitions.run_begin, partitions.run_end))
            return steps.position(row.ir, select(wanted < first, first, select(wanted > last, last, wanted)).to(U32))

        return place

    def _searched(self, bound: FrameBound, is_end: bool) -> Place:
        """Where the sort key reaches a value. For a NULL that is the edge of the row's peers."""
        rows, partitions, peers, (key,) = self._rows, self._rows.partitions, self._peers, self._call.order
        target, precedes_row = range_bound(self._call, bound), bound.words == "PRECEDING"
        keys: Reader = rows.column(key.expr)
        targets = rows.column(target)

        def precedes(row: Row, x: Value, y: Value) -> Term:
            return less(row, y, x) if key.descending else less(row, x, y)

        own, other = rows.gather.row.evaluate_all((key.expr, target))
        is_backward = precedes(rows.gather.row, *((own, other) if precedes_row else (other, own)))
        rows.gather.ir.fail_if(both(negated(other.null), is_backward), Check.FUNCTION_ERROR)

        def place(row: Row) -> Term:
            ir, wanted = row.ir, targets(row)
            low = row.index if is_end and not precedes_row else partitions.run_begin(row)
            high = row.index if precedes_row and not is_end else partitions.run_end(row)

            def reached(distance: Term) -> Term:
                found = keys(row.at(ir.let(U32, low + distance, "at")))
                is_past = precedes(row, wanted, found) if is_end else negated(precedes(row, found, wanted))
                return both(negated(found.null), is_past) if key.nulls_first else either(found.null, is_past)

            found = low + first_where(ir, high - low, reached)
            if wanted.nullable:
                found = select(wanted.null, peers.run_end(row) if is_end else peers.run_begin(row), found)
            return ir.let(U32, found, "at")

        return place
