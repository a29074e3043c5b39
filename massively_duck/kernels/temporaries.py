"""Columns that one kernel writes for a later one to read."""

from __future__ import annotations

from dataclasses import replace

import pyarrow as pa

from massively_duck.devices.kernel import SIZES
from massively_duck.kernels.code import FALSE, Code
from massively_duck.kernels.coding import carried, restored
from massively_duck.kernels.columns import column_reader
from massively_duck.kernels.dictionaries import entries_column
from massively_duck.kernels.pipeline import Extent, Pipeline, Reader, Row
from massively_duck.kernels.row_program import RowProgram
from massively_duck.kernels.supplies import Supplies
from massively_duck.kernels.values import Value
from massively_duck.plan.expressions import Call, Ref
from massively_duck.store.column import padded


class Temporary:
    """Room for `rows` values in the range of `like`. A string is kept as a view of bytes that lie elsewhere."""

    def __init__(self, code: Code, like: Value, nullable: bool, rows: int) -> None:
        self._like, self._rows = like, padded(rows)
        self._ctype = carried(code, like)[0]
        self._data = code.supplies.allocate(SIZES[self._ctype] * self._rows)
        self._nulls = code.supplies.allocate(self._rows) if nullable else None

    def write(self, code: Code, position: str, value: Value) -> None:
        code.line(
            f"{code.pointer('output', self._ctype, self._data, self._rows)}[{position}] = {carried(code, value)[1]};"
        )
        if self._nulls is not None:
            code.line(f"{code.pointer('nulls', 'u8', self._nulls, self._rows)}[{position}] = {value.null};")

    def read(self, row: Row) -> Value:
        null = FALSE if self._nulls is None else row.code.condition(f"({row.load('nulls', 'u8', self._nulls)} != 0)")
        return restored(row.code, replace(self._like, null=null), row.load("column", self._ctype, self._data), null)


def map_entries(supplies: Supplies, call: Call, ref: Ref, dictionary: pa.Array) -> Reader:
    entries = entries_column(supplies, dictionary)
    program = RowProgram(supplies, Pipeline(Extent(entries.rows), {ref: column_reader(entries)}))
    value = program.row.evaluate(call)
    results = Temporary(program.code, value, value.nullable, entries.rows)
    results.write(program.code, program.row.index, value)
    supplies.launch(program, "map_dictionary")
    return results.read
