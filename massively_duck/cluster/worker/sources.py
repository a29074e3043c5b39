"""A worker's sources: slices of files that it reads itself, and rows that it has been sent."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext

import pyarrow as pa

from massively_duck.cluster.arrow_sql import ArrowSql
from massively_duck.cluster.messages import FileSlice, Shard
from massively_duck.cluster.reasons import NOT_HELD
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.names import TableName, quote_name
from massively_duck.plan.types import SqlType
from massively_duck.sources.export import Export, declining_if_unreadable, set_up_for_export
from massively_duck.sources.file_stamp import stamp_of
from massively_duck.sources.providers.listing import File, FileListing
from massively_duck.sources.selection import Selection, with_own_types
from massively_duck.sources.source import FileScan, Kind, Reading, SourceChanged, Version
from massively_duck.sources.types import sql_columns
from massively_duck.storage.loading.loader import SLAB_ROWS

# A shard's rows never change. Other rows come under another name.
ONLY_VERSION = Version(0)


class ShardSource:
    """Implements `Source`. It reads the shard's files, or else the `rows` that came with it."""

    from_item, background = "", True
    kind: Kind = "frame"

    def __init__(self, shard: Shard, database: ArrowSql, rows: pa.Table | None = None) -> None:
        self.name: TableName = shard.name
        self.label = shard.label
        self.columns: Mapping[str, SqlType] = shard.columns
        self._shard, self._database, self._rows = shard, database, rows

    def estimated_rows(self) -> int:
        return self._shard.estimated_rows

    def last_version(self) -> Version:
        return ONLY_VERSION

    def proof_ms(self, columns: Collection[str]) -> float:
        return 0.0

    def prove(self, columns: Collection[str]) -> Version:
        return ONLY_VERSION

    def fingerprint(self, version: Version) -> None:
        return None

    def file_scan(self, version: Version) -> None:
        return None

    def adopt(self, version: Version, rows: int) -> None:
        pass

    def read(self, version: Version, columns: Collection[str], skip: int = 0) -> AbstractContextManager[Reading]:
        if self._shard.scan is not None:
            return self._export(self._shard.scan, Selection(self._shard.table, columns))
        if self._rows is None or not set(columns) <= set(self._rows.column_names):
            raise NotAccelerated(NOT_HELD, f"Its part of {self.label} has been evicted; raise memory_limit.")
        return nullcontext(_Batches(self._rows.select(list(columns)) if columns else self._rows))

    def query(self, columns: Collection[str], select: str) -> AbstractContextManager[Reading]:
        raise NotAccelerated("source", "A worker makes no predictions.")

    @contextmanager
    def _export(self, scan: FileScan, selection: Selection) -> Iterator[Reading]:
        listing = _as_the_client_sees(scan)
        with self._database.cursor(scan.settings) as cursor, listing.unchanged(self.label):
            set_up_for_export(cursor)
            with declining_if_unreadable(self.label):
                found = sql_columns(*cursor.bind(f"FROM {scan.from_item}"))
            if any(found.get(name) != self.columns[name] for name in selection.stored):
                raise SourceChanged(f"{self.label} has other columns on a worker.")
            # DuckDB skips files and row groups for each of these conditions, but not for their disjunction.
            conditions = list(map(_condition, self._shard.slices)) or ["false"]
            rows = " UNION ALL ".join(f"SELECT {scan.items} FROM {scan.from_item} WHERE {each}" for each in conditions)
            if bucket := self._shard.bucket:
                hashed = f"(hash({quote_name(bucket.column)}) >> 32) % {bucket.buckets}"
                rows = f"FROM ({rows}) WHERE {hashed} = {bucket.number}"
            query = selection.sql(with_own_types(f"({rows})", scan.format), self.columns)
            with (
                selection.settings_on(cursor, is_ours=True),
                closing(Export(cursor, query, self.label)) as export,
            ):
                yield export


class _Batches:
    def __init__(self, rows: pa.Table) -> None:
        self._rows = rows

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        yield from self._rows.to_batches(SLAB_ROWS)

    def interrupt(self) -> None:
        """Its reader looks for an interrupt after each batch."""


def _condition(piece: FileSlice) -> str:
    groups = " AND file_row_group_number BETWEEN {} AND {}".format(*piece.row_groups) if piece.row_groups else ""
    return f"file_index BETWEEN {piece.first} AND {piece.last}{groups}"


def _as_the_client_sees(scan: FileScan) -> FileListing:
    """Another machine has other inodes for the same files, so they are compared by size and time of writing."""
    files = []
    for path, size, written_ns in scan.files:
        try:
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
        except OSError as error:
            detail = f"{path} cannot be read: {error.strerror}. Every worker needs the files at the same paths."
            raise NotAccelerated("worker_cannot_read", detail) from None
        if (status.st_size, status.st_mtime_ns) != (size, written_ns):
            raise NotAccelerated("source_changed", f"{path} is not the file that the client sees.")
        files.append(File(path, path, stamp_of(status)))
    return FileListing(tuple(files), "", (), True)
