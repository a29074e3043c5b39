"""Parquet and CSV files on a local disk, read by DuckDB's own readers and watched by their metadata."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

import duckdb

from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.names import TableName, quote_text
from massively_duck.store.export import export_list
from massively_duck.store.freshness.lineage import new_version
from massively_duck.store.freshness.link import Link
from massively_duck.store.freshness.watch import FileStamp, file_stamp
from massively_duck.store.source import FileFormat, Reading, SourceChanged, Version
from massively_duck.store.sources.export import Export, keeps_order
from massively_duck.store.sources.origin import Caller, Instance, Origin
from massively_duck.store.sources.types import sql_columns

# A file written twice within one tick of its clock keeps its times. Kernels tick at least every 10 ms, and file
# systems that keep whole seconds at least every 2 s.
FINE_TICK_NS = 12_000_000
COARSE_TICK_NS = 2_000_000_000

CSV_SAMPLE_BYTES = 1 << 16

_WILDCARD = re.compile(r"[*?\[]")


class Listing(NamedTuple):
    files: tuple[str, ...]
    # The files, and each folder whose own stamp shows that no file was added to it or removed.
    stamps: tuple[tuple[str, FileStamp | None], ...]
    is_complete: bool  # No file can have been added while these stamps hold.

    @property
    def file_stamps(self) -> tuple[tuple[str, FileStamp | None], ...]:
        return self.stamps[: len(self.files)]


class Files(Origin):
    def __init__(
        self,
        instance: Instance,
        name: TableName,
        kind: FileFormat,
        call: str,
        patterns: Sequence[str],
    ) -> None:
        """`call` is the FROM item as the user wrote it."""
        super().__init__(instance, name, ", ".join(patterns), {})
        self.kind = kind
        self.duckdb_types: list[Any] = []
        self.from_item = call
        self._patterns = tuple(patterns)
        self.settings: tuple[str, ...] = ()  # The SET statements that make a new cursor read it as the caller would.
        self._lock = threading.RLock()
        self._listing: Listing | None = None
        self._version = new_version()
        self._rows: int | None = None

    def last_version(self) -> Version:
        return self._version

    def proof_ms(self, columns: Collection[str], caller: Caller) -> float:
        return 0.0

    def look(self) -> Version:
        """The version on disk now. A new one may have other columns."""
        listing = self._listing
        if listing is not None and listing.is_complete and _holds(listing):
            return self._version
        with self._lock, closing(self._cursor()) as link:
            listing = self._list(link)
            if self._listing is None or listing.file_stamps != self._listing.file_stamps:
                self._listing, self._rows, self._version = None, None, new_version()
                _wait_for_tick(listing, self.label)
                names, self.duckdb_types = link.bind(f"FROM {self.from_item}")
                self.columns = sql_columns(names, self.duckdb_types)
            self._listing = listing
            return self._version

    def estimated_rows(self, caller: Caller) -> int:
        rows, listing = self._rows, self._listing
        if rows is None and listing is not None:
            if self.kind == "csv":
                rows = _csv_rows(listing)
            else:
                with closing(self._cursor()) as link:
                    ((rows,),) = link.rows(f"SELECT system.main.count_star() FROM {self.from_item}")
            self._rows = rows
        return rows or 0

    @contextmanager
    def read(self, version: Version, columns: Collection[str], skip: int, caller: Caller) -> Iterator[Reading]:
        self._expect(version)
        with self.loading_cursor() as link:
            self._apply_settings(link)
            if not keeps_order(link):
                raise NotAccelerated(
                    "unordered", f"{self.label} cannot be read in order: set preserve_insertion_order."
                )
            query = f"SELECT {export_list(self.typed(columns))} FROM {self.from_item}"
            with closing(Export(link, f"{query} OFFSET {skip}" if skip else query)) as export:
                yield export
        self._expect(version)

    def _expect(self, version: Version) -> None:
        with suppress(NotAccelerated, duckdb.IOException):
            if self.look() == version:
                return
        raise SourceChanged(f"{self.label} changed while it was being loaded.")

    def _cursor(self) -> Link:
        link = self.instance.open_cursor()
        self._apply_settings(link)
        return link

    def _apply_settings(self, link: Link) -> None:
        for setting in self.settings:
            link.rows(setting)

    def _list(self, link: Link) -> Listing:
        files: list[str] = []
        folders: dict[str, FileStamp | None] = {}
        is_complete = True
        for pattern in self._patterns:
            folder, file_name = os.path.split(pattern)
            if not _WILDCARD.search(pattern) and os.path.isfile(pattern):
                files.append(pattern)
                continue
            if os.path.isdir(pattern):
                pattern, is_complete = os.path.join(pattern, "**"), False
            elif _WILDCARD.search(folder) or "**" in file_name or pattern.startswith("~"):
                is_complete = False
            else:
                stamp = folders[folder or "."] = file_stamp(folder or ".")
                is_complete = is_complete and stamp is not None and _unsettled_ns(stamp) <= 0
            files += [file for (file,) in link.rows(f"FROM system.main.glob({quote_text(pattern)})")]
        if not files or not all(map(os.path.isfile, files)):
            raise NotAccelerated("source", f"{self.label} does not name ordinary files on a local disk.")
        return Listing(tuple(files), (*((file, file_stamp(file)) for file in files), *folders.items()), is_complete)


def _holds(listing: Listing) -> bool:
    return all(file_stamp(path) == stamp for path, stamp in listing.stamps)


def _unsettled_ns(stamp: FileStamp) -> int:
    """For how much longer a second write could leave this stamp as it is."""
    changed_ns = stamp[3]
    tick_ns = FINE_TICK_NS if changed_ns % 1_000_000_000 else COARSE_TICK_NS
    return min(changed_ns + tick_ns - time.time_ns(), tick_ns)


def _wait_for_tick(listing: Listing, label: str) -> None:
    wait_ns = max((_unsettled_ns(stamp) for _, stamp in listing.file_stamps if stamp is not None), default=0)
    if wait_ns > FINE_TICK_NS:
        raise NotAccelerated("source_changed", f"{label} was written too recently to tell whether it changes again.")
    if wait_ns > 0:
        time.sleep(wait_ns / 1e9)


def _csv_rows(listing: Listing) -> int:
    with open(listing.files[0], "rb") as file:
        sample = file.read(CSV_SAMPLE_BYTES)
    total_bytes = sum(stamp[1] for _, stamp in listing.file_stamps if stamp is not None)
    return total_bytes * sample.count(b"\n") // max(len(sample), 1)
