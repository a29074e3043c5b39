"""What the planner may know about resident tables."""

from __future__ import annotations

from collections.abc import Mapping

from massively_duck.plan.names import TableName
from massively_duck.plan.statistics import ColumnStatistics
from massively_duck.store.column import ResidentTable


class TableStatistics:
    """`plan.statistics.Statistics` over resident tables. Of a column that is not resident it knows nothing.

    It copies the figures, because holding a table would keep its columns from being evicted.
    """

    def __init__(self, tables: Mapping[TableName, ResidentTable]) -> None:
        self._rows = {name: table.rows for name, table in tables.items()}
        self._columns = {
            name: {label: column.statistics for label, column in table.columns.items()}
            for name, table in tables.items()
        }

    def rows(self, table: TableName) -> int:
        return self._rows[table]

    def column(self, table: TableName, name: str) -> ColumnStatistics:
        return self._columns[table].get(name) or ColumnStatistics()
