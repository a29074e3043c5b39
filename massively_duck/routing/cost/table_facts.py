"""What the cost model knows of a query's tables: statistics of the resident columns, and row counts of the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from massively_duck.plan.expressions import ParameterValues
from massively_duck.plan.names import TableName
from massively_duck.plan.statistics import CopiedStatistics
from massively_duck.sources.source import Source, Version
from massively_duck.storage.column import Column, ResidentTable
from massively_duck.storage.residency import Missing, Residency

Columns = Mapping[TableName, frozenset[str]]


@dataclass(slots=True)
class TableFacts:
    """It holds columns, so it lives only while an estimate is made."""

    sources: Mapping[TableName, Source]
    tables: Mapping[TableName, ResidentTable]  # The wanted columns that are resident, though perhaps out of date.
    missing: Mapping[TableName, Missing]  # Of the tables that need a load.
    pins: Mapping[TableName, frozenset[str] | None]
    statistics: CopiedStatistics
    is_complete: bool  # Every column has statistics.

    def resident(self, table: TableName, name: str) -> Column | None:
        held = self.tables.get(table)
        return None if held is None else held.columns.get(name)

    def would_stream(self, table: TableName) -> bool:
        """Whether the table's missing columns would not fit on the device."""
        return table in self.missing and self.missing[table].streamed


def resident_columns(wanted: Columns, residency: Residency) -> dict[TableName, ResidentTable]:
    """Those of the wanted columns that are held at their table's full length. They serve estimates, never answers."""
    tables = {}
    for name, columns in wanted.items():
        if (held := residency.peek(name)) is not None:
            whole = {key: each for key, each in held.columns.items() if key in columns and each.rows == held.rows}
            tables[name] = ResidentTable(name, held.rows, whole)
    return tables


def table_facts(
    wanted: Columns,
    versions: Sequence[Version],
    sources: Mapping[TableName, Source],
    residency: Residency,
    values: ParameterValues,
) -> TableFacts:
    tables, missing, row_counts = resident_columns(wanted, residency), {}, {}
    for (name, columns), version in zip(wanted.items(), versions, strict=True):
        lacking = residency.missing(sources[name], version, columns)
        if name in tables and not lacking.columns and not lacking.rows:
            row_counts[name] = tables[name].rows
        else:
            row_counts[name], missing[name] = sources[name].estimated_rows(), lacking
    known = {(name, key): column.layout.statistics for name in tables for key, column in tables[name].columns.items()}
    is_complete = all((name, key) in known for name, columns in wanted.items() for key in columns)
    pins = {name: residency.pinned(name) for name in wanted}
    return TableFacts(sources, tables, missing, pins, CopiedStatistics(row_counts, known, values), is_complete)
