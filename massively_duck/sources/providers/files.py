"""Parquet and CSV files on a local disk, read by DuckDB's own readers and versioned by their metadata."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.names import TableName, quote_name, quote_text
from massively_duck.plan.types import SqlType
from massively_duck.sources.connection import CountedConnection
from massively_duck.sources.export import Export, declining_if_unreadable, first_line, keeps_order
from massively_duck.sources.providers.csv_rows import estimated_csv_rows
from massively_duck.sources.providers.growth import HIVE_KEY, added, leading, may_widen
from massively_duck.sources.providers.lineage import new_version
from massively_duck.sources.providers.listing import File, FileListing, list_files, literal_pattern
from massively_duck.sources.providers.provider import Caller, ProviderContext, TableProvider
from massively_duck.sources.selection import Selection, with_own_types
from massively_duck.sources.source import (
    FileFormat,
    FileScan,
    Fingerprint,
    Reading,
    ScannedFile,
    SourceChanged,
    Version,
)
from massively_duck.sources.types import sql_columns

# An estimate counts the rows of at most this many Parquet files, and scales by size for the rest.
MOST_COUNTED_FILES = 16

_NAME_COLUMN = "massively_duck_file"
# The virtual columns by which a part of the files is picked. A stored column of such a name hides one.
_POSITIONS = frozenset({"file_index", "file_row_group_number"})


class ReaderCall(NamedTuple):
    """How a query names some files: a call such as `read_parquet(…)`, or a bare path."""

    reader: str  # The table function that DuckDB looks up.
    format: FileFormat
    text: str  # The FROM item as the user wrote it.
    patterns: tuple[str, ...]
    options: str = ""  # The text after the first argument, from its comma on.
    name_column: str | None = None  # The column that the option `filename` adds.


class Files(TableProvider):
    """The files of one `ReaderCall`. Added files are an append where `growth` allows; any other change is not."""

    def __init__(self, context: ProviderContext, name: TableName, call: ReaderCall) -> None:
        super().__init__(context, name, ", ".join(call.patterns), {})
        self.kind = call.format
        self.duckdb_types: list[Any] = []
        self.from_item = call.text
        self.settings: tuple[str, ...] = ()  # The SET statements that make a new cursor read it as the caller would.
        self.read_under: tuple[tuple[str, str], ...] = ()  # The readers' settings on that cursor.
        self._call = call
        self._lock = threading.RLock()
        self._listing: FileListing | None = None  # In the order of the rows, so added files come last.
        self._listed: tuple[File, ...] = ()  # The same files in DuckDB's order.
        self._version = new_version()
        self._file_counts: list[int] = []  # Of each version in this lineage.
        self._files_by_rows: dict[int, int] = {}  # How many of the first files hold exactly so many rows.
        self._last_scan: tuple[object, Mapping[str, SqlType]] = None, {}
        self._estimate = 0, 0  # So many of the first files hold about so many rows.

    def last_version(self) -> Version:
        return self._version

    def proof_ms(self, columns: Collection[str], caller: Caller) -> float:
        return 0.0

    def fingerprint(self, version: Version) -> Fingerprint | None:
        with self._lock:
            listing, is_current = self._listing, self._version == version
        if listing is None or not is_current or "encryption" in self._call.options.lower():
            return None
        return Fingerprint((self._call, listing.working_folder, self.read_under), listing.files)

    def file_scan(self, version: Version) -> FileScan | None:
        with self._lock:
            listing, is_current = self._listing, self._version == version
        if listing is None or not is_current or "encryption" in self._call.options.lower():
            return None
        if not _POSITIONS.isdisjoint(map(str.lower, self.columns)):
            return None
        listing.wait_until_settled()
        if not listing.files_are_unchanged():
            return None
        items = "*"
        if listing.working_folder and (column := self._call.name_column):
            items = f"* REPLACE ({_name_as_written(listing, quote_name(column))})"
        files = tuple(ScannedFile(file.path, *file.stamp[1:3]) for file in listing.files)
        return FileScan(self._call.format, files, self._scan(listing), items, self.read_under)

    def path_columns(self) -> frozenset[str]:
        keys, name = _hive_keys(file.name for file in self._listed), self._call.name_column
        return keys | {name.lower()} if name else keys

    def adopt(self, version: Version, rows: int | None) -> None:
        super().adopt(version, rows)
        if rows is not None:
            self._note_rows(version, rows)

    def _note_rows(self, version: Version, rows: int) -> None:
        """So that a load of later files knows where to start."""
        with self._lock:
            if version.lineage == self._version.lineage:
                files = self._file_counts[version.appends]
                self._files_by_rows[rows] = files
                if files >= self._estimate[0]:
                    self._estimate = files, rows

    def exists(self, connection: CountedConnection) -> bool:
        listing = self._listing
        if listing is not None and any(os.path.exists(file.path) for file in listing.files):
            return True
        with closing(self._cursor()) as cursor:
            try:
                return bool(self._list(cursor).files)
            except NotAccelerated:
                return False

    def poll(self) -> Version:
        """The version on disk now. A new lineage may have other columns."""
        listing = self._listing
        if listing is not None and listing.is_current():
            return self._version
        with self._lock, closing(self._cursor()) as connection:
            listing = self._list(connection)
            known, self._listing = self._listing, None  # So after a failure the next poll starts a lineage.
            if known is not None and listing.files == self._listed:
                files = known.files
            elif known is not None and (extra := self._appended(listing, connection)):
                files, self._version = known.files + extra, Version(self._version.lineage, self._version.appends + 1)
                self._file_counts.append(len(files))
            else:
                files, self._version = listing.files, new_version()
                self._file_counts, self._files_by_rows, self._estimate = [len(files)], {}, (0, 0)
                listing.wait_until_settled()
                self._bind(connection)
            self._listed, self._listing = listing.files, listing.of(files)
            return self._version

    def _appended(self, listing: FileListing, connection: CountedConnection) -> tuple[File, ...]:
        """The new files, if nothing else has changed."""
        extra = added(self._listed, listing.files, self._call.format)
        if not extra:
            return ()
        listing.of(extra).unsettled_ns()  # Only a load has to wait.
        first = leading(listing.files, self._call.format)
        is_led_as_before = first == leading(self._listed, self._call.format)
        if is_led_as_before and not may_widen(extra, self._call.options):
            return extra
        listing.of(extra).wait_until_settled()
        # Widening is a maximum, so new files that do not take the leading ones past the whole leave the whole as it is.
        few = (self._scan(listing.of(first + extra)),) if is_led_as_before else ()
        for from_item in (*few, self.from_item):
            names, types = self._schema(connection, from_item)
            if names == list(self.columns) and list(map(str, types)) == list(map(str, self.duckdb_types)):
                return extra
        return ()

    def estimated_rows(self, caller: Caller) -> int:
        with self._lock:
            listing, (counted, rows) = self._listing, self._estimate
            if listing is not None and counted < len(listing.files):
                with declining_if_unreadable(self.label):
                    rows += self._rows_of(listing.of(listing.files[counted:]))
                self._estimate = len(listing.files), rows
            return rows

    def _rows_of(self, listing: FileListing) -> int:
        # By size, so that small and large files are both in the sample, and the largest always.
        by_size = sorted(listing.files, key=lambda file: -file.stamp[1])
        if self.kind == "csv":
            return estimated_csv_rows(by_size[0].path, _bytes_of(listing))
        sample = listing.of(tuple(by_size[:: -(-len(by_size) // MOST_COUNTED_FILES)]))
        with closing(self._cursor()) as connection:
            ((rows,),) = connection.rows(f"SELECT system.main.count_star() FROM {self._scan(sample)}")
        return int(rows * _bytes_of(listing) // max(_bytes_of(sample), 1))

    def read(
        self, version: Version, selection: Selection, skip: int, caller: Caller
    ) -> AbstractContextManager[Reading]:
        return self._export(version, selection, skip, "")

    def query(self, selection: Selection, select: str, caller: Caller) -> AbstractContextManager[Reading]:
        return self._export(self._version, selection, 0, select)

    @contextmanager
    def _export(self, version: Version, selection: Selection, skip: int, select: str) -> Iterator[Reading]:
        with self._lock:
            listing, held = self._listing, 0 if selection.is_unnested else self._files_by_rows.get(skip, 0)
            if listing is None or self._version != version:
                raise SourceChanged(f"{self.label} changed before it was loaded.")
            columns, types = self.columns, self.typed(selection.stored)
        with self.loading_cursor() as connection, ExitStack() as checks:
            self._apply_settings(connection)
            if not keeps_order(connection):
                raise NotAccelerated(
                    "unordered", f"{self.label} cannot be read in order: set preserve_insertion_order."
                )
            for opened, scan, offset in self._scans_after(listing, skip, held):  # noqa: B007
                opened.wait_until_settled()
                checks.enter_context(opened.unchanged(self.label))
                scanned = (opened.files, scan), self._columns_of(connection, opened, scan)
                if types.items() <= scanned[1].items():
                    break
            else:
                self._listing = None  # The columns are those of other files, so the next poll binds again.
                raise SourceChanged(f"{self.label} changed while it was being planned.")
            if listing.working_folder and (column := self._call.name_column) in types:
                scan = f"(SELECT * REPLACE ({_name_as_written(opened, quote_name(column))}) FROM {scan})"
            scan = with_own_types(scan, self._call.format)
            query = selection.sql(scan, columns) + (f" OFFSET {offset}" if offset else "")
            checks.enter_context(selection.settings_on(connection, is_ours=True))
            with closing(Export(connection, f"FROM ({query}) {select}" if select else query, self.label)) as export:
                yield (reading := _CountedReading(export))
        self._last_scan = scanned  # Only now is it certain that those files were the ones bound.
        if not (select or selection.is_unnested) and reading.rows is not None:
            self._note_rows(version, skip + reading.rows)

    def _columns_of(self, connection: CountedConnection, opened: FileListing, scan: str) -> Mapping[str, SqlType]:
        """As the last export found them, since reading a large file's footer takes as long as exporting a column."""
        scanned, columns = self._last_scan
        if scanned == (opened.files, scan):
            return columns
        with declining_if_unreadable(self.label):
            return sql_columns(*connection.bind(f"FROM {scan}"))

    def _scans_after(self, listing: FileListing, skip: int, held: int) -> Iterator[tuple[FileListing, str, int]]:
        """Ways to read the rows after `skip`, which fill `held` files if that is known. The cheapest comes first.

        Each is the files to open, a FROM item and an offset. It gives the right rows if it gives the right types.
        """
        column, files = self._call.name_column, listing.files
        if not 0 < held < len(files) or (column is None and "filename" in self._call.options.lower()):
            yield listing, self._scan(listing), skip
            return
        # DuckDB binds with the old files, and then drops them unread for a filter on the option's column.
        is_wanted = _position_among((file.path for file in files[held:]), quote_name(column or _NAME_COLUMN)) + " > 0"
        for opened in (listing.of(leading(files[:held], self._call.format) + files[held:]), listing):
            scan = self._scan(opened, "" if column else f", filename = '{_NAME_COLUMN}'")
            yield opened, f"(FROM {scan} WHERE {is_wanted})", 0

    def _scan(self, listing: FileListing, option: str = "") -> str:
        """Reads the listed files and no others, whatever the working folder is by then."""
        # One long string binds five times as fast as a list of them. No literal pattern holds the separator.
        joined = quote_text("**".join(literal_pattern(file.path) for file in listing.files))
        options = f"{self._call.options}\n{self._hive_option(listing)}{option}"
        return f"system.main.{self._call.reader}(system.main.string_split({joined}, '**'){options})"

    def _hive_option(self, listing: FileListing) -> str:
        """An absolute path must not make a partition of a `key=value` that only the working folder's path has."""
        keys = _hive_keys([listing.working_folder])
        if not keys:
            return ""
        written = _hive_keys(file.name for file in listing.files)
        if not written and "hive_" not in self._call.options.lower():
            return ", hive_partitioning = false"
        is_mixed = len({os.path.isabs(file.name) for file in listing.files}) > 1
        if is_mixed or not keys.isdisjoint([*written, *map(str.lower, self.columns)]):
            raise NotAccelerated(
                "source", f"The working folder's path reads as a partition of {self.label}; give an absolute path."
            )
        return ""

    def _bind(self, connection: CountedConnection) -> None:
        names, self.duckdb_types = self._schema(connection, self.from_item)
        self.columns = sql_columns(names, self.duckdb_types)

    def _schema(self, connection: CountedConnection, from_item: str) -> tuple[list[str], list[Any]]:
        try:
            return connection.bind(f"FROM {from_item}")
        except duckdb.InterruptException:
            raise
        except duckdb.Error as error:
            raise NotAccelerated("no_plan", f"DuckDB gave no plan: {first_line(error)}.") from None

    def _list(self, connection: CountedConnection) -> FileListing:
        with declining_if_unreadable(self.label):
            return list_files(connection, self._call.patterns, self._call.format)

    def _cursor(self) -> CountedConnection:
        connection = self.context.freshness.open_cursor()
        self._apply_settings(connection)
        return connection

    def _apply_settings(self, connection: CountedConnection) -> None:
        for setting in self.settings:
            connection.rows(setting)


class _CountedReading:
    """Knows how many rows it gave, once it has been read to its end."""

    def __init__(self, reading: Reading) -> None:
        self.rows: int | None = None
        self._reading = reading

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        rows = 0
        for batch in self._reading:
            rows += batch.num_rows
            yield batch
        self.rows = rows

    def interrupt(self) -> None:
        self._reading.interrupt()


def _bytes_of(listing: FileListing) -> int:
    return sum(file.stamp[1] for file in listing.files)


def _list_of(texts: Iterable[str]) -> str:
    return f"system.main.list_value({', '.join(map(quote_text, texts))})"


def _position_among(paths: Iterable[str], column: str) -> str:
    """Compares bytes, since under a default collation two files' names may be equal."""
    listed = ", ".join(f"system.main.encode({quote_text(path)})" for path in paths)
    return f"system.main.list_position(system.main.list_value({listed}), system.main.encode({column}))"


def _hive_keys(paths: Iterable[str]) -> frozenset[str]:
    return frozenset(key.lower() for path in paths for key in HIVE_KEY.findall(path))


def _name_as_written(listing: FileListing, column: str) -> str:
    """The select item that turns the absolute paths in `column` back into the names that the query would see."""
    names = {file.path: file.name for file in listing.files}
    if any(names[file.path] != file.name for file in listing.files):
        raise NotAccelerated("source", "One file is listed under both a relative and an absolute name.")
    position = _position_among(names, column)
    unlisted = f"system.main.error(system.main.concat({column}, ' was not listed'))"
    return f"coalesce(system.main.list_extract({_list_of(names.values())}, {position}), {unlisted}) AS {column}"
