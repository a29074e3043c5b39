"""What the planner may ask about the data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from massively_duck.plan.expressions import ParameterValues
from massively_duck.plan.immutable import immutable
from massively_duck.plan.names import TableName


@immutable
class ColumnStatistics:
    """`low` and `high` are physical values. `unique` and `nullable=False` are proofs; `distinct` is an estimate."""

    low: int | float | None = None
    high: int | float | None = None
    distinct: int | None = None
    nullable: bool = True
    unique: bool = False


class Statistics(Protocol):
    @property
    def values(self) -> ParameterValues:
        """The parameters' values in the run that is being planned. They may guide estimates, and prove nothing."""

    def rows(self, table: TableName) -> int: ...

    def column(self, table: TableName, name: str) -> ColumnStatistics: ...


@immutable
class CopiedStatistics:
    """Implements `Statistics` with plain numbers, so that whoever keeps it keeps no column or dictionary alive."""

    row_counts: Mapping[TableName, int]
    columns: Mapping[tuple[TableName, str], ColumnStatistics]
    values: ParameterValues = ()

    def rows(self, table: TableName) -> int:
        return self.row_counts[table]

    def column(self, table: TableName, name: str) -> ColumnStatistics:
        return self.columns.get((table, name)) or ColumnStatistics()
