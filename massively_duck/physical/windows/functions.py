"""The window functions that are not aggregates. Each is arithmetic on positions and on counts of marks."""

from __future__ import annotations

from collections.abc import Callable

from massively_duck.codegen.coding import optional
from massively_duck.codegen.exact import computed
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import F64, FALSE, I64, TRUE, U32, Check, Term, both, either, eq, negated, select
from massively_duck.codegen.pipeline import Reader, Row
from massively_duck.codegen.scalar.conditionals import first_that_holds
from massively_duck.codegen.values import Real, Value
from massively_duck.physical.windows.frames import checked_offset, frame_of
from massively_duck.physical.windows.runs import EveryRow, Marks
from massively_duck.physical.windows.sorted_rows import SortedRows
from massively_duck.plan.expressions import Const
from massively_duck.plan.operators import WindowCall
from massively_duck.plan.types import BIGINT

Define = Callable[[SortedRows, WindowCall], Reader]


def _peers(rows: SortedRows, call: WindowCall) -> Marks:
    return rows.peers([key.expr for key in call.order])


def _number(rows: SortedRows, row: Row, term: Term, null: Term = FALSE) -> Value:
    return computed(row.ir, BIGINT, term, null, 1, max(rows.extent.rows, 1))


def _size(rows: SortedRows, row: Row) -> Term:
    return row.ir.let(U32, rows.partitions.run_end(row) - rows.partitions.run_begin(row), "size")


def _rank(rows: SortedRows, call: WindowCall) -> Reader:
    peers = EveryRow() if call.function.name == "row_number" else _peers(rows, call)
    return lambda row: _number(rows, row, peers.run_begin(row) - rows.partitions.run_begin(row) + 1)


def _dense_rank(rows: SortedRows, call: WindowCall) -> Reader:
    peers = _peers(rows, call)
    return lambda row: _number(rows, row, peers.through(row) - peers.before(row, rows.partitions.run_begin(row)))


def _relative_rank(rows: SortedRows, call: WindowCall) -> Reader:
    peers = _peers(rows, call)

    def read(row: Row) -> Value:
        if call.function.name == "cume_dist":
            place, whole = peers.run_end(row), _size(rows, row)
        else:
            place, whole = peers.run_begin(row), intrinsic("greater", _size(rows, row) - 1, 1)
        share = (place - rows.partitions.run_begin(row)).to(F64) / whole.to(F64)
        return Real(call.function.type, row.ir.let(F64, share), FALSE)

    return read


def _ntile(rows: SortedRows, call: WindowCall) -> Reader:
    """The first tiles take one row more than the others."""
    (argument,) = call.function.args
    checked, wanted = rows.gather.row.evaluate(argument), rows.column(argument)
    rows.gather.ir.fail_if(both(negated(checked.null), checked.term < 1), Check.FUNCTION_ERROR)

    def read(row: Row) -> Value:
        ir, count, size = row.ir, wanted(row), _size(rows, row)
        asked = count.term.to(I64)
        tiles = ir.let(U32, select(either(asked < 1, asked > size), size, asked), "tiles")
        place, small = ir.let(U32, row.index - rows.partitions.run_begin(row), "at"), ir.let(U32, size / tiles, "size")
        large_tiles = ir.let(U32, size - small * tiles, "tiles")
        tile = select(place < large_tiles * (small + 1), place / (small + 1), (place - large_tiles) / small)
        return _number(rows, row, tile + 1, count.null)

    return read


def _candidates(rows: SortedRows, call: WindowCall) -> Marks:
    """The rows whose values the call may return."""
    value = rows.gather.row.evaluate(call.function.args[0])
    return rows.marks(negated(value.null) if call.ignore_nulls else TRUE)


def _shifted(rows: SortedRows, call: WindowCall) -> Reader:
    argument, *others = call.function.args
    distance = others[0] if others else Const(1, BIGINT)
    has_default = len(others) > 1 and not (isinstance(others[1], Const) and others[1].value is None)
    values, offsets, candidates = rows.column(argument), rows.column(distance), _candidates(rows, call)
    defaults = rows.column(others[1]) if has_default else None
    checked_offset(rows, distance)

    def read(row: Row) -> Value:
        ir, offset, partitions = row.ir, offsets(row), rows.partitions
        step = ir.let(I64, offset.term.to(I64) if call.function.name == "lead" else -offset.term.to(I64), "step")
        first, last = (candidates.before(row, edge(row)) for edge in (partitions.run_begin, partitions.run_end))
        own = select(step < 0, candidates.before(row, row.index).to(I64), candidates.through(row).to(I64) - 1)
        number = ir.let(I64, own + step, "number")
        stays = FALSE if isinstance(candidates, EveryRow) else ir.condition(eq(step, 0))  # Even at a NULL.
        is_inside = ir.condition(either(stays, both(number >= first, number < last)))

        def fetch() -> Value:
            position = candidates.position(ir, select(stays, 0, number.to(U32)))
            return values(row.at(ir.let(U32, select(stays, row.index, position), "at")))

        found = optional(ir, both(is_inside, negated(offset.null)), fetch)
        if defaults is None:
            return found
        return first_that_holds(row, [ir.condition(either(is_inside, offset.null))], [found, defaults(row)])

    return read


def _of_frame(rows: SortedRows, call: WindowCall) -> Reader:
    argument, *others = call.function.args
    place = others[0] if others else Const(1, BIGINT)
    values, places, candidates = rows.column(argument), rows.column(place), _candidates(rows, call)
    frame = frame_of(rows, call)
    checked_offset(rows, place)

    def read(row: Row) -> Value:
        ir, nth = row.ir, places(row)
        first, last = (candidates.before(row, edge(row)).to(I64) for edge in (frame.begin, frame.end))
        number = ir.let(I64, (last if call.function.name == "last_value" else first + nth.term.to(I64)) - 1, "number")
        is_inside = both(negated(nth.null), number >= first, number < last)
        return optional(ir, is_inside, lambda: values(row.at(candidates.position(ir, number.to(U32)))))

    return read


FUNCTIONS: dict[str, Define] = {
    **dict.fromkeys(("row_number", "rank"), _rank),
    "dense_rank": _dense_rank,
    **dict.fromkeys(("percent_rank", "cume_dist"), _relative_rank),
    "ntile": _ntile,
    **dict.fromkeys(("lag", "lead"), _shifted),
    **dict.fromkeys(("first_value", "last_value", "nth_value"), _of_frame),
}
# These give peers the same result, and read no frame.
OF_PEERS = frozenset({"rank", "dense_rank", "percent_rank", "cume_dist"})
