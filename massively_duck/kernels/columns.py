"""Reading a stored column in a row program."""

from __future__ import annotations

from typing import TYPE_CHECKING

from massively_duck.kernels.code import FALSE, Weight
from massively_duck.kernels.values import Integer, Real, Text, Value, float_ctype, from_code, unsigned_ctype
from massively_duck.store.column import CHARS_PADDING, Column

if TYPE_CHECKING:
    from massively_duck.kernels.pipeline import Reader, Row


def column_reader(column: Column) -> Reader:
    return lambda row: read_column(row, column)


def read_column(row: Row, column: Column) -> Value:
    code, stored = row.code, f"u{8 * column.dtype.itemsize}"
    null = FALSE if column.nulls is None else code.condition(f"({row.load('nulls', 'u8', column.nulls)} != 0)")
    if column.chars is not None:
        code.include("text")
        code.weigh(Weight.HEAVY)
        offsets = code.pointer("offsets", stored, column.data, column.rows + 1)
        chars = code.pointer("chars", "u8", column.chars, CHARS_PADDING)
        return Text(column.type, code.let("Str", f"text_at({offsets}, {chars}, {row.index})"), null)
    if column.type.is_float:
        ctype = float_ctype(column.type)
        return Real(column.type, code.let(ctype, row.load("column", ctype, column.data)), null)
    like = Integer(
        column.type, "", null, column.low, max(column.high, column.low), column.step, None, column.dictionary
    )
    if stored == "u128":
        wide = code.let(like.ctype, row.load("column", "i128", column.data))
        return Integer(column.type, wide, null, like.low, like.high)
    if column.ascending and column.unique and like.span + 1 == column.rows > 1:
        # Every code occurs once and in order, so there is nothing to read.
        return from_code(code, like, row.index, null)
    return from_code(
        code, like, code.let(unsigned_ctype(like.span), row.load("column", stored, column.data), "code"), null
    )
