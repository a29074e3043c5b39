"""DuckDB's Python type objects as `SqlType`s."""

from __future__ import annotations

from typing import Any

from massively_duck.plan.derived import ColumnTypes
from massively_duck.plan.types import SqlType

_SPELLINGS = {"TIMESTAMP WITH TIME ZONE": "TIMESTAMPTZ"}


def sql_type(duckdb_type: Any) -> SqlType:
    if duckdb_type.id == "decimal":
        (_, width), (_, scale) = duckdb_type.children
        return SqlType("DECIMAL", width, scale)
    if duckdb_type.id == "enum":
        return SqlType("ENUM", labels=tuple(duckdb_type.children[0][1]))
    spelling = str(duckdb_type)
    return SqlType(_SPELLINGS.get(spelling, spelling))


def sql_columns(names: list[str], duckdb_types: list[Any]) -> dict[str, SqlType]:
    return ColumnTypes(zip(names, map(sql_type, duckdb_types), strict=True))
