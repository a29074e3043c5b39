"""Columns and tables that DuckDB computes from a source's rows as they load.

Each is its own name, and carries its definition along. So whatever keys columns and tables by name, from a `Scan` to
the column cache, holds them as it holds any other, and only a source needs to tell them apart.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Mapping

from massively_duck.plan.names import TableName
from massively_duck.plan.types import SqlType

# The names and values of the settings that can change an expression's value.
ExpressionSettings = tuple[tuple[str, str], ...]

_DIGEST = re.compile(r" #[0-9a-f]{24}$")


class DerivedColumn(str):
    """An expression of one table's columns. Two are equal if they always hold the same values.

    `computed` is SQL over `sources`. `picked` makes the column of its result, which it calls `{0}`; the two are apart
    so that columns can share the work. `calls` are the functions that its load is priced for.
    """

    type: SqlType
    computed: str
    picked: str
    sources: Mapping[str, SqlType]
    settings: ExpressionSettings
    calls: tuple[str, ...]

    @classmethod
    def of(
        cls,
        label: str,
        sql_type: SqlType,
        computed: str,
        picked: str,
        sources: Mapping[str, SqlType],
        settings: ExpressionSettings,
        calls: tuple[str, ...],
    ) -> DerivedColumn:
        column = cls(unique_name(label, sql_type, computed, picked, sorted(sources.items()), settings))
        column.type, column.computed, column.picked = sql_type, computed, picked
        column.sources, column.settings, column.calls = sources, settings, calls
        return column


class UnnestedTable(TableName):
    """`parent` with each row repeated for the elements of some lists, which are further columns."""

    parent: TableName
    elements: tuple[DerivedColumn, ...]  # Each one's `computed` gives the list.

    @classmethod
    def of(cls, parent: TableName, elements: tuple[DerivedColumn, ...]) -> UnnestedTable:
        table = cls(parent.catalog, unique_name(parent.schema, elements), parent.table)
        table.parent, table.elements = parent, elements
        return table


class ColumnTypes(dict[str, SqlType]):
    """A source's own columns. It also gives the type of any that is derived from them."""

    def __missing__(self, name: str) -> SqlType:
        if isinstance(name, DerivedColumn):
            return name.type
        raise KeyError(name)


def unique_name(label: str, *definition: object) -> str:
    return f"{label} #{hashlib.sha256(ascii(definition).encode()).hexdigest()[:24]}"


def column_label(name: str) -> str:
    """What users call a column."""
    return _DIGEST.sub("", name) if isinstance(name, DerivedColumn) else name


def unnestings(table: TableName) -> list[UnnestedTable]:
    """The steps from a stored table to this one."""
    return [*unnestings(table.parent), table] if isinstance(table, UnnestedTable) else []


def elements_of(table: TableName) -> list[DerivedColumn]:
    return [element for step in unnestings(table) for element in step.elements]


def stored_table(table: TableName) -> TableName:
    return stored_table(table.parent) if isinstance(table, UnnestedTable) else table


def stored_columns(table: TableName, columns: Collection[str]) -> Collection[str]:
    """The stored table's columns on which these depend, and on which the table's rows do."""
    if not isinstance(table, UnnestedTable) and DerivedColumn not in map(type, columns):
        return columns
    found, pending = set[str](), [*columns, *elements_of(table)]
    for name in pending:
        if isinstance(name, DerivedColumn):
            pending += name.sources
        else:
            found.add(name)
    return frozenset(found)
