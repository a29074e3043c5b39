"""Reading a stored column in a row program."""

from __future__ import annotations

from typing import NamedTuple

import pyarrow as pa

from massively_duck.codegen.arguments import ColumnPart, Constant, Memory
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import FALSE, I128, TEXT, U8, U128, UNSIGNED, ne
from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.values import (
    NO_TERM,
    Grid,
    Integer,
    Real,
    Text,
    Value,
    float_kind,
    from_code,
    on_grid,
    unsigned_kind,
)
from massively_duck.devices.host import HostMemory, host_view
from massively_duck.plan.names import TableName
from massively_duck.plan.types import SqlType
from massively_duck.storage.column import CHARS_PADDING, Layout
from massively_duck.storage.encoding.encode import encode


class StoredColumn(NamedTuple):
    """An encoded column, and where a kernel finds its buffers."""

    layout: Layout
    data: Memory
    nulls: Memory | None
    chars: Memory | None

    @staticmethod
    def resident(table: TableName, name: str, layout: Layout) -> StoredColumn:
        return StoredColumn(layout, *(ColumnPart(table, name, part) for part in ("data", "nulls", "chars")))

    @staticmethod
    def constant(array: pa.Array, sql_type: SqlType, dictionary: bool) -> StoredColumn:
        """A column that is part of the plan."""
        host = HostMemory(2**62)
        column = encode(array, sql_type, host, host.stream(), dictionary=dictionary)
        nulls, chars = (None if each is None else Constant(host_view(each)) for each in (column.nulls, column.chars))
        return StoredColumn(column.layout, Constant(host_view(column.data)), nulls, chars)

    def _grid(self) -> Grid | None:
        low, high = self.layout.statistics.low, self.layout.statistics.high
        return None if low is None or high is None else Grid(float(low), float(high))

    def read(self, row: Row) -> Value:
        ir, column, stored, null = row.ir, self.layout, UNSIGNED[self.layout.dtype.itemsize], FALSE
        if column.nullable:
            assert self.nulls is not None
            null = ir.condition(ne(row.load("nulls", U8, self.nulls), 0))
        if column.is_text:
            offsets = ir.array("offsets", stored, self.data, column.rows + 1)
            chars = ir.array("chars", U8, self.chars, column.chars_used + CHARS_PADDING)
            return Text(column.type, ir.let(TEXT, intrinsic("text_at", offsets, chars, row.index)), null)
        if column.type.is_float:
            kind = float_kind(column.type)
            return on_grid(Real(column.type, ir.let(kind, row.load("column", kind, self.data)), null), self._grid)
        high = max(column.high, column.low)
        like = Integer(column.type, NO_TERM, null, column.low, high, column.step, None, column.dictionary)
        if stored is U128:
            return Integer(column.type, ir.let(like.kind, row.load("column", I128, self.data)), null, like.low, high)
        if column.ascending and column.unique and like.span + 1 == column.rows > 1:
            # Every code occurs once and in order, so there is nothing to read.
            return from_code(ir, like, row.index, null)
        return from_code(
            ir, like, ir.let(unsigned_kind(like.span), row.load("column", stored, self.data), "code"), null
        )
