"""What a plan reads: the columns that its fragments need, and the tables that are left to DuckDB."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from massively_duck.plan.names import TableName
from massively_duck.sources.providers.provider import TableProvider
from massively_duck.sources.providers.table import Table
from massively_duck.sources.selection import with_own_types

if TYPE_CHECKING:
    from massively_duck.plan.query import QueryPlan


class Scans(NamedTuple):
    needs: Mapping[TableProvider, frozenset[str]]
    leftovers: tuple[Table, ...]  # Those of the remainder that can be written to.
    from_items: Mapping[TableName, str]  # How the remainder's SQL reads each of its sources.

    @classmethod
    def of(cls, plan: QueryPlan, providers: Mapping[TableName, TableProvider]) -> Scans:
        needs: dict[TableProvider, frozenset[str]] = {}
        for fragment in plan.fragments:
            for name, columns in fragment.columns.items():
                needs[providers[name]] = needs.get(providers[name], frozenset()) | columns
        leftovers = [providers[name] for name in plan.leftover_tables]
        tables = tuple(provider for provider in leftovers if isinstance(provider, Table))
        return cls(needs, tables, {each.name: with_own_types(each.from_item, each.kind) for each in leftovers})
