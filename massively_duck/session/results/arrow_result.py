"""Results for callers who want Arrow, which need not be copied through DuckDB only to be renamed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from massively_duck.engine.decoding import convert
from massively_duck.plan.types import SqlType

_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_CONVERTED = frozenset(
    {"BOOLEAN", "FLOAT", "DOUBLE", "DECIMAL", "VARCHAR", "DATE", "TIMESTAMP", "HUGEINT"}
    | {sign + name for sign in ("", "U") for name in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")}
)
# Arrow takes 1 to 2 µs to make a Python object, and a statement in DuckDB takes 300.
MOST_CONVERTED_VALUES = 128


class ArrowResult:
    """Stands in for DuckDB's result. `through_duckdb` makes the real one, for any other encoding."""

    def __init__(
        self, table: pa.Table, types: Sequence[SqlType], description: Any, through_duckdb: Callable[[], Any]
    ) -> None:
        self.description = description
        self._table = table
        self._types = types
        self._through_duckdb = through_duckdb

    def arrow_table(self, **options: Any) -> pa.Table:
        return self._through_duckdb().arrow_table(**options) if options else self._table

    def rows(self) -> list[tuple[Any, ...]] | None:
        """As `fetchall` gives them. None if DuckDB must convert them, or would be quicker."""
        if not converts_quickly(self._types, self._table.num_rows):
            return None
        try:
            columns = [column.to_pylist() for column in self._table.columns]
        except (OverflowError, ValueError):  # A date beyond Python's calendar.
            return None
        for position, kind in enumerate(self._types):
            if kind.name == "HUGEINT":  # It is exported as a decimal.
                columns[position] = [None if value is None else int(value) for value in columns[position]]
        return list(zip(*columns, strict=True))

    def close(self) -> None:
        self._table = None


def converts_quickly(types: Sequence[SqlType], rows: int) -> bool:
    """Whether Arrow turns so many rows of these types into the same Python objects as DuckDB does, and sooner."""
    return rows * len(types) <= MOST_CONVERTED_VALUES and all(kind.name in _CONVERTED for kind in types)


def as_exported(
    columns: Sequence[pa.ChunkedArray], types: Sequence[SqlType], schema: pa.Schema, batch_rows: int, threads: int
) -> pa.Table | None:
    """A fragment's columns as DuckDB would export them in `schema`, or None if only DuckDB can convert them."""
    if not all(map(_converts, columns, schema.types, types)):
        return None
    whole = pa.Table.from_arrays(convert(columns, schema.types, batch_rows, threads), schema=schema)
    return whole if 0 < whole.num_rows <= batch_rows else pa.Table.from_batches(whole.to_batches(batch_rows), schema)


def _converts(column: pa.ChunkedArray, target: pa.DataType, kind: SqlType) -> bool:
    if kind.name == "ENUM":
        return False  # Its dictionary must list every label, in order.
    return column.type == target or (kind.name == "VARCHAR" and target in _TEXT) or kind.name == "TIMESTAMPTZ"
