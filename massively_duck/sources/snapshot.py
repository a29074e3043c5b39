"""One query's view of its sources: the versions that it must see, proved all at once."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, closing

from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.derived import (
    UnnestedTable,
    column_label,
    elements_of,
    stored_columns,
    stored_table,
    unnestings,
)
from massively_duck.plan.names import TableName
from massively_duck.plan.types import SqlType
from massively_duck.sources.connection import CountedConnection
from massively_duck.sources.freshness.tracker import Tracker, Transaction
from massively_duck.sources.providers.provider import Caller, TableProvider
from massively_duck.sources.providers.table import Needs, Table, checksums_of, committed_versions
from massively_duck.sources.selection import Selection
from massively_duck.sources.source import FileScan, Fingerprint, Kind, Reading, Version

# A guess at the length of a list, until its elements have been loaded.
ELEMENTS_A_ROW = 3


class Snapshot:
    """Fixes the version of each of a query's sources when the first is asked for, since that may take a checksum."""

    def __init__(self, needs: Mapping[TableProvider, Collection[str]], tracker: Tracker) -> None:
        self.needs = needs
        self.caller = Caller(tracker.connection)
        self.versions: dict[TableProvider, Version] = {}
        self._began = 0
        self._monitored: list[Table] = []
        self._connection: CountedConnection | None = tracker.connection
        self._transaction = tracker.transaction

    def sources(self) -> dict[TableName, QuerySource]:
        return _Sources({provider.name: QuerySource(provider, self) for provider in self.needs})

    def close(self) -> None:
        self._connection = None
        self.caller.leave()

    def prove(self, provider: TableProvider, columns: Collection[str]) -> Version:
        if provider not in self.versions:
            if self._connection is None:
                raise NotAccelerated("source_changed", f"The query on {provider.label} has ended.")
            self._began = provider.context.freshness.log.clock
            needs, known = self.needs, self.needs.get(provider)
            if columns != known:  # An unnested table shares its provider, so the plan may need more than is asked for.
                needs = {**needs, provider: frozenset((*(known or ()), *columns))}
            tables = [(table, wanted) for table, wanted in needs.items() if isinstance(table, Table)]
            self._monitored = [table for table, _ in tables if table.is_monitored]
            if tables and self._transaction is not None:
                self._prove_in_transaction(tables, self._connection, self._transaction)
            elif tables:
                self._prove_committed(tables, self._connection)
            # Files were polled when the statement's plan was found to be current.
            self.versions.update({other: other.last_version() for other in needs if other not in self.versions})
        return self.versions[provider]

    def is_current(self) -> bool:
        """Whether every table is still at its proven version, so that the versions existed side by side."""
        return all(
            provider.last_version() == version and not (isinstance(provider, Table) and provider.is_being_written)
            for provider, version in self.versions.items()
        )

    def saw_no_foreign_write(self) -> bool:
        """Whether a load cannot have read newer rows than were proved. Unmonitored tables check their own loads."""
        monitored = self._monitored
        if not monitored:
            return True
        monitored[0].context.freshness.refresh(wait=True)
        return all(table.database.invalidated <= self._began or table.database.read_only for table in monitored)

    def _prove_committed(self, tables: Needs, connection: CountedConnection, record: bool = False) -> None:
        for (table, _), version in zip(tables, committed_versions(tables, connection, record=record), strict=True):
            self.versions[table] = version

    def _prove_in_transaction(self, tables: Needs, connection: CountedConnection, transaction: Transaction) -> None:
        """A table untouched since BEGIN is the same in any snapshot. Any other is compared by checksum."""
        try:
            for table, columns in tables:
                if table.kind == "frame":
                    self._prove_committed([(table, columns)], connection)
                else:
                    self._prove_table(table, columns, connection, transaction)
        except BaseException:
            self.versions.clear()
            raise

    def _prove_table(
        self, table: Table, columns: Collection[str], connection: CountedConnection, transaction: Transaction
    ) -> None:
        needs = [(table, columns)]
        if table.context.freshness.log.touches(transaction.writes, table.bare_name):
            raise NotAccelerated("transaction", f"This transaction may have written to {table.label}; commit it first.")
        if table.path[0] not in transaction.snapshots:
            connection.kind_of(table.path)
            transaction.snapshots.add(table.path[0])
            table.context.freshness.refresh(wait=True)

        def is_untouched() -> bool:
            return table.is_monitored and max(table.write_times()) <= transaction.began

        if table.is_temporary:
            if not is_untouched():
                raise NotAccelerated("transaction", f"{table.label} may hold uncommitted rows; commit them first.")
            self._prove_committed(needs, connection)
            return
        with closing(table.context.freshness.open_cursor()) as committed:
            self._prove_committed(needs, committed, record=not is_untouched())
        if is_untouched():
            return
        (seen,) = checksums_of(needs, connection)
        with table.context.freshness.log.lock:
            if table.last_version() != self.versions[table] or not table.lineage.agrees_with(seen):
                raise NotAccelerated("transaction", f"This transaction sees another version of {table.label}.")


class QuerySource:
    """A provider as one query sees it. Implements `Source`."""

    __slots__ = ("_provider", "_snapshot")

    def __init__(self, provider: TableProvider, snapshot: Snapshot) -> None:
        self._provider = provider
        self._snapshot = snapshot

    @property
    def name(self) -> TableName:
        return self._provider.name

    @property
    def label(self) -> str:
        return self._provider.label

    @property
    def from_item(self) -> str:
        return self._provider.from_item

    @property
    def kind(self) -> Kind:
        return self._provider.kind

    @property
    def columns(self) -> Mapping[str, SqlType]:
        return self._provider.columns

    @property
    def background(self) -> bool:
        return self._provider.background

    def estimated_rows(self) -> int:
        return self._provider.estimated_rows(self._snapshot.caller)

    def last_version(self) -> Version:
        return self._provider.last_version()

    def proof_ms(self, columns: Collection[str]) -> float:
        return self._provider.proof_ms(stored_columns(self.name, columns), self._snapshot.caller)

    def prove(self, columns: Collection[str]) -> Version:
        return self._snapshot.prove(self._provider, stored_columns(self.name, columns))

    def fingerprint(self, version: Version) -> Fingerprint | None:
        return self._provider.fingerprint(version)

    def file_scan(self, version: Version) -> FileScan | None:
        return self._provider.file_scan(version)

    def adopt(self, version: Version, rows: int) -> None:
        self._provider.adopt(version, rows)

    def read(self, version: Version, columns: Collection[str], skip: int = 0) -> AbstractContextManager[Reading]:
        self._provider.context.loaded[self._provider.name] = self._provider
        return self._provider.read(version, Selection(self.name, columns), skip, self._snapshot.caller)

    def query(self, columns: Collection[str], select: str) -> AbstractContextManager[Reading]:
        return self._provider.query(Selection(self.name, columns), select, self._snapshot.caller)

    def unnested(self, name: UnnestedTable) -> QuerySource:
        return _UnnestedSource(self._provider, self._snapshot, name)


class _UnnestedSource(QuerySource):
    """Appended rows only append elements, so it has its provider's versions."""

    __slots__ = ("_name",)

    def __init__(self, provider: TableProvider, snapshot: Snapshot, name: UnnestedTable) -> None:
        super().__init__(provider, snapshot)
        self._name = name

    @property
    def name(self) -> TableName:
        return self._name

    @property
    def label(self) -> str:
        return ", ".join([super().label, *map(column_label, elements_of(self._name))])

    def estimated_rows(self) -> int:
        return super().estimated_rows() * ELEMENTS_A_ROW

    def fingerprint(self, version: Version) -> Fingerprint | None:
        found = super().fingerprint(version)
        return found and Fingerprint((found.source, [step.elements for step in unnestings(self._name)]), found.state)

    def adopt(self, version: Version, rows: int) -> None:
        self._provider.adopt(version, None)


class _Sources(dict[TableName, QuerySource]):
    def __missing__(self, name: TableName) -> QuerySource:
        if isinstance(name, UnnestedTable):
            return self[stored_table(name)].unnested(name)
        raise KeyError(name)
