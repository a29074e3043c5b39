"""Columns that one kernel writes for a later one to read."""

from __future__ import annotations

from dataclasses import replace

from massively_duck.codegen.arguments import Scratch
from massively_duck.codegen.builder import Builder
from massively_duck.codegen.coding import carried, carried_kind, restored
from massively_duck.codegen.error_bounds import error_of
from massively_duck.codegen.ir import F64, FALSE, U8, Term, ne
from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.values import Real, Value
from massively_duck.storage.column import padded


class Temporary:
    """Room for `rows` values in the range of `like`. A string is kept as a view of bytes that lie elsewhere."""

    def __init__(self, like: Value, nullable: bool, rows: int) -> None:
        self._like, self._rows, self._kind = like, padded(rows), carried_kind(like)
        self._data = Scratch(self._kind.size * self._rows)
        self._nulls = Scratch(self._rows) if nullable else None
        self._errors = Scratch(8 * self._rows) if isinstance(like, Real) and like.error is not None else None

    def write(self, ir: Builder, position: Term, value: Value) -> None:
        ir.store(ir.array("output", self._kind, self._data, self._rows), position, carried(ir, value))
        if self._nulls is not None:
            ir.store(ir.array("nulls", U8, self._nulls, self._rows), position, value.null)
        if self._errors is not None:
            ir.store(ir.array("errors", F64, self._errors, self._rows), position, error_of(value))

    def read(self, row: Row) -> Value:
        null = FALSE if self._nulls is None else row.ir.condition(ne(row.load("nulls", U8, self._nulls), 0))
        error = None if self._errors is None else row.ir.let(F64, row.load("errors", F64, self._errors), "error")
        kept = row.load("column", self._kind, self._data)
        like = self._like if self._like.null is null else replace(self._like, null=null)
        return restored(row.ir, like, kept, null, error)
