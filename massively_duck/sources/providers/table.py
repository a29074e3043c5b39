"""DuckDB's own tables, temporary ones included."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from typing import NamedTuple

import duckdb

from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.names import TableName, folded, quote_name
from massively_duck.plan.types import SqlType
from massively_duck.sources.connection import CountedConnection
from massively_duck.sources.export import Export, declining_if_unreadable, keeps_order
from massively_duck.sources.file_stamp import FileStamp
from massively_duck.sources.freshness.poller import AttachedDatabase
from massively_duck.sources.providers.checksum import ROWS, Checksums, checksum_query, take_checksums
from massively_duck.sources.providers.database_file import is_whole, opened_file
from massively_duck.sources.providers.lineage import Lineage, WriteTimes
from massively_duck.sources.providers.provider import Caller, ProviderContext, TableProvider
from massively_duck.sources.selection import Selection
from massively_duck.sources.source import TEMPORARY, Fingerprint, Kind, Reading, SourceChanged, Version
from massively_duck.sources.types import sql_columns

# Rough costs of a checksum, to weigh it against running the query: a statement, and hashing one value on one core.
CHECKSUM_STATEMENT_MS = 1.0
CHECKSUM_VALUE_MS = 5e-6

_SIZE = """SELECT estimated_size FROM system.main.duckdb_tables()
WHERE database_name = $1 AND schema_name = $2 AND table_name = $3"""


class Access(NamedTuple):
    """How one connection reads a table."""

    from_item: str
    kept_checksums: Checksums | None = None  # Only of rows that cannot change, so that each is taken once.


class Table(TableProvider):
    """Its version follows from the write log and the poller, or where they cannot tell, from a checksum."""

    kind: Kind = "table"

    def __init__(
        self,
        context: ProviderContext,
        name: TableName,
        path: Sequence[str],
        database: AttachedDatabase,
        columns: Mapping[str, SqlType],
    ) -> None:
        """`path` is the name in SQL, which for a temporary table is less unique than `name`."""
        super().__init__(context, name, path[-1], columns)
        self.path = tuple(path)
        self.from_item = ".".join(map(quote_name, path))
        self.database = database
        self.is_temporary = path[0] == TEMPORARY
        self.background = self.background and not self.is_temporary
        self.has_rowid = all(column.lower() != "rowid" for column in columns)
        self.bare_name = folded(path[-1])
        self.lineage = Lineage(self.write_times())
        self.threads = 1
        self.checked_under: object = None  # The catalog's version in which `columns` were last found right.
        self._clock = -1
        self._read_lineage: int | None = None
        self._rows: tuple[WriteTimes, int] | None = None

    def access(self, connection: CountedConnection) -> Access:
        return Access(self.from_item)

    def write_times(self) -> WriteTimes:
        log = self.context.freshness.log
        if self.database.read_only:
            return WriteTimes(0, 0, 0)
        invalidated = max(log.anything, self.database.invalidated)
        return WriteTimes(log.rewritten.get(self.bare_name, 0), log.appended.get(self.bare_name, 0), invalidated)

    @property
    def is_monitored(self) -> bool:
        """Whether every change to it is noticed without a checksum."""
        return self.context.freshness.poller.covers(self.database)

    @property
    def is_attached(self) -> bool:
        return self.is_temporary or self.context.freshness.poller.attached.get(self.path[0]) is self.database

    @property
    def is_being_written(self) -> bool:
        return self.context.freshness.log.is_being_written(self.bare_name) and not self.database.read_only

    def last_version(self) -> Version:
        log = self.context.freshness.log
        if self._clock != log.clock:
            with log.lock:
                self.lineage.advance(self.write_times())
                self._clock = log.clock
        return self.lineage.version

    def exists(self, connection: CountedConnection) -> bool:
        return self.is_attached and connection.kind_of(self.path) == "table"

    def has_dead_copies(self) -> bool:
        """Whether columns were read that can never be used again. True only once for each such lineage."""
        if self._read_lineage in (None, self.last_version().lineage):
            return False
        self._read_lineage = None
        return True

    def estimated_rows(self, caller: Caller) -> int:
        times = self.write_times()
        if self._rows is None or self._rows[0] != times:
            with self._connection(caller, for_export=False) as connection:
                found = connection.rows(_SIZE, [self.path[0], self.path[-2], self.path[-1]])
            self._rows = times, found[0][0] if found else 0
        return self._rows[1]

    def fingerprint(self, version: Version) -> Fingerprint | None:
        """While its file has not been written during this program, all its versions hold the same rows."""
        file = None if self.is_temporary else self._file
        return Fingerprint((file[0], self.path[1:]), file[1]) if file and is_whole(*file) else None

    def adopt(self, version: Version, rows: int | None) -> None:
        super().adopt(version, rows)
        self._read_lineage = version.lineage

    @cached_property
    def _file(self) -> tuple[str, FileStamp] | None:
        with closing(self.context.freshness.open_cursor()) as connection:
            return opened_file(self.database, connection)

    def needs_checksum(self, columns: Collection[str]) -> bool:
        lineage = self.lineage
        if not self.is_monitored:
            return True
        return len(lineage.trusted) != len(lineage.claimed) and lineage.needs_checksum({ROWS, *columns})

    def proof_ms(self, columns: Collection[str], caller: Caller) -> float:
        if not self.needs_checksum(columns):
            return 0.0
        cost_ms = CHECKSUM_STATEMENT_MS + self.estimated_rows(caller) * len(columns) * CHECKSUM_VALUE_MS / self.threads
        # A monitored table's checksum serves every query until the next invalidation, so no one query pays for it.
        return CHECKSUM_STATEMENT_MS if self.is_monitored else cost_ms

    @contextmanager
    def read(self, version: Version, selection: Selection, skip: int, caller: Caller) -> Iterator[Reading]:
        columns, poller = selection.stored, self.context.freshness.poller
        with self._connection(caller) as connection:
            from_item = self.access(connection).from_item
            try:
                (current,) = committed_versions([(self, columns)], connection, recheck=False)
            except NotAccelerated as refusal:
                raise SourceChanged(refusal.detail) from None
            times, monitored = self.lineage.times, self.is_monitored
            if current != version or self.last_version() != version:
                raise self._changed()
            self._read_lineage = version.lineage
            if not self.is_temporary:
                connection.rows("BEGIN")  # One snapshot for the checksum and the rows. Closing the cursor ends it.
            self._check_types(connection, from_item, columns)
            # A shared connection alone does not justify scanning the whole table again after each append.
            wants_checksums = not monitored or (
                poller.expects_foreign_writes and not self.database.read_only and not skip
            )
            found = checksums_of([(self, columns)], connection)[0] if wants_checksums else None
            query = self._export_query(connection, from_item, selection, skip)
            with self._export(connection, selection, query) as export:
                yield export
        # A foreign write meanwhile is noticed by each query's own validation, which comes after this.
        with self.context.freshness.log.lock:
            if self.last_version() != version or self.is_being_written:
                raise self._changed()
            if monitored and self.lineage.times == times:
                self.lineage.checksums = {**(found or {}), **self.lineage.checksums}
            elif found is None or not self.lineage.agrees_with(found):
                raise self._changed()

    @contextmanager
    def query(self, selection: Selection, select: str, caller: Caller) -> Iterator[Reading]:
        with self._connection(caller) as connection:
            if self.is_being_written:
                raise self._changed()
            from_item = self.access(connection).from_item
            self._check_types(connection, from_item, selection.stored)
            query = f"FROM ({selection.sql(from_item, self.columns)}) {select}"
            with self._export(connection, selection, query) as export:
                yield export

    @contextmanager
    def _export(self, connection: CountedConnection, selection: Selection, query: str) -> Iterator[Reading]:
        is_ours = not self.is_temporary
        with (
            selection.settings_on(connection, is_ours=is_ours),
            closing(Export(connection, query, self.label, streamed=is_ours)) as export,
        ):
            yield export

    @contextmanager
    def _connection(self, caller: Caller, for_export: bool = True) -> Iterator[CountedConnection]:
        if not self.is_temporary:
            with self.loading_cursor() if for_export else closing(self.context.freshness.open_cursor()) as connection:
                yield connection
            return
        with caller.lock:
            if caller.connection is None:
                raise SourceChanged(f"{self.label} can be read only during a query on it.")
            yield caller.connection

    def _check_types(self, connection: CountedConnection, from_item: str, columns: Collection[str]) -> None:
        try:
            found = sql_columns(*connection.bind(f"FROM {from_item}"))
        except duckdb.CatalogException:
            raise self._changed() from None
        if any(found.get(column) != self.columns[column] for column in columns):
            raise self._changed()

    def _export_query(self, connection: CountedConnection, from_item: str, selection: Selection, skip: int) -> str:
        has_rowid = self.has_rowid and not selection.is_unnested
        query = selection.sql(from_item, self.columns, has_rowid)
        if skip and has_rowid:
            # Without gaps in the row ids DuckDB can go straight to the new rows.
            ((before,),) = connection.rows(f"SELECT system.main.count_star() FROM {from_item} WHERE rowid < {skip}")
            if before == skip:
                query, skip = f"{query} WHERE rowid >= {skip}", 0
        if not keeps_order(connection):
            if not has_rowid:
                raise NotAccelerated(
                    "unordered", f"{self.label} cannot be read in order: set preserve_insertion_order."
                )
            query += " ORDER BY rowid"
        return f"{query} OFFSET {skip}" if skip else query

    def _changed(self) -> SourceChanged:
        return SourceChanged(f"{self.label} changed while it was being loaded.")


Needs = Sequence[tuple[Table, Collection[str]]]


def checksums_of(needs: Needs, connection: CountedConnection) -> list[Checksums]:
    """The checksums of these columns as `connection` sees them, all on one snapshot."""
    kept = [table.access(connection).kept_checksums for table, _ in needs]
    found = [_picked(checksums, columns) for checksums, (_, columns) in zip(kept, needs, strict=True)]
    unknown = [place for place, checksums in enumerate(found) if not checksums]
    if unknown:
        for place, checksums in zip(unknown, _new_checksums([needs[at] for at in unknown], connection), strict=True):
            found[place] = checksums
            if (earlier := kept[place]) is not None:
                earlier.update(checksums)
    return found


def _picked(kept: Checksums | None, columns: Collection[str]) -> Checksums:
    """Empty unless all are there."""
    wanted = {ROWS, *columns}
    return {column: kept[column] for column in wanted} if kept and wanted <= kept.keys() else {}


def _new_checksums(needs: Needs, connection: CountedConnection) -> list[Checksums]:
    queries = [
        (checksum_query(table.access(connection).from_item, table.typed(columns), table.has_rowid), tuple(columns))
        for table, columns in needs
    ]
    with declining_if_unreadable(", ".join(table.label for table, _ in needs)):
        return take_checksums(connection, queries)


def committed_versions(
    needs: Needs, connection: CountedConnection, *, recheck: bool = True, record: bool = False
) -> list[Version]:
    """The committed version of each table, as of the last poll or later.

    `connection` must see committed data. `recheck` is false where a checksum that is already on record will do,
    and `record` asks for one to be put on record.
    """
    lock = needs[0][0].context.freshness.log.lock
    versions: list[Version] = []
    unproven = []
    with lock:
        for table, columns in needs:
            if table.is_being_written:
                raise NotAccelerated("write_in_flight", f"Another cursor is writing to {table.label} at this moment.")
            version, lineage, wanted = table.last_version(), table.lineage, {ROWS, *columns}
            if table.is_monitored:
                proven = not lineage.needs_checksum(wanted) and (not record or wanted <= lineage.checksums.keys())
            else:
                proven = not recheck and wanted <= lineage.checksums.keys()
            if not proven:
                unproven.append((len(versions), lineage.times))
            elif table.is_monitored:
                lineage.claim(wanted)
            versions.append(version)
    if not unproven:
        return versions

    found = checksums_of([needs[position] for position, _ in unproven], connection)
    if any(needs[position][0].is_monitored for position, _ in unproven):
        needs[0][0].context.freshness.refresh(
            wait=True
        )  # A checksum taken after an unnoticed write must not vouch for older copies.
    with lock:
        for (position, times), checksums in zip(unproven, found, strict=True):
            table = needs[position][0]
            table.last_version()
            if table.lineage.times == times and not table.is_being_written:
                table.lineage.reconcile(checksums)
            elif not table.lineage.agrees_with(checksums):
                raise NotAccelerated("source_changed", f"{table.label} changed while it was being checked.")
            versions[position] = table.lineage.version
    return versions
