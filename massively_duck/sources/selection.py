"""What one read takes from a source: some of its own columns, or ones derived from them, perhaps after unnesting."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

import duckdb

from massively_duck.plan.derived import DerivedColumn, elements_of, stored_columns, unnestings
from massively_duck.plan.names import TableName, quote_name, quote_text
from massively_duck.plan.types import SqlType
from massively_duck.sources.batches import export_list, exported
from massively_duck.sources.connection import CountedConnection
from massively_duck.sources.source import Kind, SourceChanged


class Selection:
    """`stored` are the source's own columns that it reads."""

    def __init__(self, table: TableName, columns: Collection[str]) -> None:
        self.columns = tuple(columns)
        self.stored = tuple(stored_columns(table, self.columns))
        self._steps, self._elements = unnestings(table), elements_of(table)
        self._derived = [name for name in columns if isinstance(name, DerivedColumn) and name not in self._elements]

    @property
    def is_unnested(self) -> bool:
        """Whether its rows are other than the source's."""
        return bool(self._steps)

    def sql(self, from_item: str, types: Mapping[str, SqlType], with_rowid: bool = False) -> str:
        """A SELECT that exports the columns. With `with_rowid`, clauses that are added to it may use `rowid`."""
        for step in self._steps:
            lists = ", ".join(f"unnest({element.computed}) AS {quote_name(element)}" for element in step.elements)
            from_item = f"(SELECT *, {lists} FROM {from_item})"
        if not self._derived:
            return f"SELECT {export_list({name: types[name] for name in self.columns})} FROM {from_item}"
        shared = {column.computed: quote_name(column) for column in self._derived}
        values: dict[str, str] = {
            column: column.picked.replace("{0}", shared[column.computed]) for column in self._derived
        }
        items = (
            f"{exported(values.get(name) or quote_name(name), types[name])} AS {quote_name(name)}"
            for name in self.columns
        )
        computed = ", ".join(f"{sql} AS {name}" for sql, name in shared.items())
        kept = "*, rowid" if with_rowid else "*"
        return f"SELECT {', '.join(items)} FROM (SELECT {kept}, {computed} FROM {from_item})"

    @contextmanager
    def settings_on(self, connection: CountedConnection, *, is_ours: bool) -> Iterator[None]:
        """Has the connection evaluate as the caller's would. That of a user is only checked."""
        wanted = {pair for column in (*self._derived, *self._elements) for pair in column.settings}
        if not wanted:
            yield
            return
        unmet = connection.unmet(wanted)
        try:
            for name, value in unmet if is_ours else ():
                connection.rows(f"SET SESSION {name} = {quote_text(value)}")
        except duckdb.InvalidInputException:
            raise _other_settings() from None
        if unmet and not is_ours:
            raise _other_settings()
        yield
        # A setting that the connection does not have for itself follows the database's.
        if connection.unmet(wanted):
            raise _other_settings()


def with_own_types(from_item: str, kind: Kind) -> str:
    """Keeps the casts in SQL of ours out of the CSV reader, into which DuckDB moves one through a single projection."""
    return f"(FROM (FROM {from_item}))" if kind == "csv" else from_item


def _other_settings() -> SourceChanged:
    return SourceChanged("A setting changed while a derived column was being loaded.")
