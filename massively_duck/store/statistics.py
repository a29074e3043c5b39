"""What the planner may know about resident tables."""

from __future__ import annotations

from collections.abc import Mapping

from massively_duck.plan.operators import TableName
from massively_duck.plan.statistics import ColumnStatistics
from massively_duck.store.column import ResidentTable


class TableStatistics:
    """`plan.statistics.Statistics` over resident tables. Of a column that is not resident it knows nothing."""

    def __init__(self, tables: Mapping[TableName, ResidentTable]) -> None:
        self._tables = tables

    def rows(self, table: TableName) -> int:
        return self._tables[table].rows

    def column(self, table: TableName, name: str) -> ColumnStatistics:
        column = self._tables[table].columns.get(name)
        return ColumnStatistics() if column is None else column.statistics
