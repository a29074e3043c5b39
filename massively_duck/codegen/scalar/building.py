"""Functions that make new strings, in a heap that lasts for the run. A value table is tried first."""

from __future__ import annotations

from collections.abc import Iterator

from massively_duck.codegen.dictionaries import as_text, evaluate_for_comparing
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import FALSE, I64, U8, U32, U64, Term, either, select, zero
from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.scalar.value_tables import look_up
from massively_duck.codegen.values import Text, Value
from massively_duck.plan.expressions import Call, Expr
from massively_duck.plan.types import VARCHAR, SqlType


def allocate(row: Row, size: Term, is_empty: Term) -> Term:
    """A string of `size` bytes that are yet to be written."""
    ir, heap = row.ir, row.context.text_heap(row.pipeline.extent.rows)
    room = ir.array("heap", U8, heap.memory), ir.scalar("heap", U32, heap.capacity, of=heap.used)
    used = ir.array("used", U64, heap.used, 1)
    return ir.once(intrinsic("allocate_text", *room, used, select(is_empty, zero(U64), size.to(U64))), "built")


def can_be_written(sql_type: SqlType) -> bool:
    """Whether kernels cast this type to VARCHAR."""
    return sql_type.is_integer and sql_type.name not in ("UBIGINT", "HUGEINT")


def _texts(row: Row, exprs: tuple[Expr, ...]) -> list[Text]:
    as_strings = (expr if expr.type == VARCHAR else Call("cast", (expr,), VARCHAR) for expr in exprs)
    return [as_text(row, evaluate_for_comparing(row, expr)) for expr in as_strings]


def _pieces(call: Call) -> Iterator[Expr]:
    for arg in call.args:
        yield from _pieces(arg) if isinstance(arg, Call) and arg.name == call.name and arg.type == VARCHAR else (arg,)


def _concatenate(row: Row, call: Call) -> Value | None:
    if call.type != VARCHAR:
        return None
    if (tabulated := look_up(row, call)) is not None:
        return tabulated
    ir, pieces, starts = row.ir, _texts(row, tuple(_pieces(call))), [zero(U64)]
    for piece in pieces:
        starts.append(ir.let(U64, starts[-1] + intrinsic("text_size", piece.term), "start"))
    null = ir.condition(either(*(piece.null for piece in pieces))) if call.name == "||" else FALSE
    built = allocate(row, starts.pop(), null)
    for start, piece in zip(starts, pieces, strict=True):
        ir.do(intrinsic("write_text", built, start, piece.term))
    return Text(VARCHAR, built, null)


def _replace(row: Row, call: Call) -> Value:
    if (tabulated := look_up(row, call)) is not None:
        return tabulated
    ir, texts = row.ir, _texts(row, call.args)
    subject, old, new = (text.term for text in texts)
    size, removed, added = (intrinsic("text_size", text.term).to(I64) for text in texts)
    null = ir.condition(either(*(text.null for text in texts)))
    count = ir.let(U32, intrinsic("count_occurrences", subject, old), "count")
    built = allocate(row, size + (added - removed) * count, either(null, count < 1))
    ir.do(intrinsic("write_replaced", built, subject, old, new))
    return Text(VARCHAR, ir.let(built.type, select(either(null, count > 0), built, subject)), null)


def _cast(row: Row, call: Call) -> Value | None:
    if call.type != VARCHAR or not can_be_written(call.args[0].type):
        return None
    if (tabulated := look_up(row, call)) is not None:
        return tabulated
    number = row.evaluate(call.args[0])
    built = allocate(row, intrinsic("integer_size", number.term), number.null)
    row.ir.do(intrinsic("write_integer", built, number.term))
    return Text(VARCHAR, built, number.null)


FUNCTIONS = {"||": _concatenate, "concat": _concatenate, "replace": _replace, "cast": _cast, "try_cast": _cast}
