"""The buffer pool of resident columns: which are held, and which are evicted when room is needed."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from massively_duck.plan.derived import stored_table
from massively_duck.plan.names import TableName
from massively_duck.sources.source import Source, SourceChanged, Version
from massively_duck.storage.column import Column, ResidentTable

# What a use is worth in milliseconds before anyone has credited it, so that use alone also orders eviction.
BENEFIT_OF_A_HIT = 0.01


@dataclass(slots=True, eq=False)
class HeldColumn:
    """A resident column, with the record of use that orders eviction."""

    version: Version
    column: Column
    hits: int = 0
    benefit_ms: float = 0.0
    floor: float = 0.0  # `ColumnPool.floor` when it was last used.

    def allocated(self, streamed: bool) -> int:
        return sum(buffer.nbytes for buffer in self.column.buffers if buffer.streamed == streamed)

    @property
    def worth(self) -> float:
        benefit = self.benefit_ms + BENEFIT_OF_A_HIT * (self.hits + 1)
        return self.floor + benefit / max(self.column.nbytes, 1)


@dataclass(slots=True, eq=False)
class HeldTable:
    """Columns of one lineage. `version` is the newest, and a column catches up with it when it is next needed."""

    label: str
    version: Version
    rows: int
    columns: dict[str, HeldColumn] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Read:
    """Columns to read after row `skip`. Each maps to its first `skip` rows, or to None if that is 0."""

    skip: int
    columns: Mapping[str, Column | None]


class ColumnPool:
    """The resident columns of one database, and their pins.

    It evicts by GreedyDual-Size: least benefit per byte first, above a floor that rises so that old benefit fades.
    Whoever touches the attributes holds `lock`.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.tables: dict[TableName, HeldTable] = {}
        self.pins: dict[TableName, frozenset[str]] = {}
        self.claims: dict[object, tuple[TableName, Collection[str]]] = {}  # What each running load needs.
        self.generation = 0
        self.floor = 0.0
        self._leases: weakref.WeakSet[ResidentTable] = weakref.WeakSet()

    def lease(self, name: TableName, version: Version, columns: Collection[str]) -> ResidentTable | None:
        """These columns, if they are all at `version`. None of them is evicted while the result is alive."""
        with self.lock:
            table = self.tables.get(name)
            if table is None or table.version != version:
                return None
            found = {}
            for column in columns:
                held = table.columns.get(column)
                if held is None or (held.version is not table.version and held.version != version):
                    return None
                found[column] = held.column
            for column in columns:
                held = table.columns[column]
                held.hits += 1
                held.floor = self.floor
            lease = ResidentTable(name, table.rows, found)
            self._leases.add(lease)
            return lease

    def reads(self, name: TableName, version: Version, columns: Collection[str]) -> list[Read]:
        """The reads that bring these columns to `version`, shortest first."""
        with self.lock:
            table = self.tables.get(name)
            if table is not None and table.version != version and not version.extends(table.version):
                table = None
            reads: dict[int, dict[str, Column | None]] = {}
            for column in sorted(columns):
                held = None if table is None else table.columns.get(column)
                if held is None:
                    reads.setdefault(0, {})[column] = None
                elif held.version != version:
                    reads.setdefault(held.column.rows, {})[column] = held.column
            if not reads and (table is None or table.version != version):
                reads[0 if table is None else table.rows] = {}
            return [Read(skip, reads[skip]) for skip in sorted(reads, reverse=True)]

    def forget_other_lineage(self, source: Source, version: Version) -> None:
        """Drops the source's columns if they cannot be brought to `version` by appending rows."""
        with self.lock:
            table = self.tables.get(source.name)
            if table is not None and table.version.extends(version):
                raise SourceChanged(f"Rows have since been appended to {source.label}.")
            if table is not None and table.version.lineage != version.lineage:
                del self.tables[source.name]
                self.generation += 1

    def publish(self, source: Source, version: Version, rows: int, columns: dict[str, Column]) -> None:
        """Makes newly loaded columns visible to queries."""
        with self.lock:
            table = self.tables.setdefault(source.name, HeldTable(source.label, version, rows))
            if table.version == version and table.rows != rows:
                self.drop(source.name)
                raise SourceChanged(f"Two reads of {source.label} gave {table.rows:,} and {rows:,} rows.")
            table.version, table.rows = version, rows
            for name, column in columns.items():
                held = table.columns.setdefault(name, HeldColumn(version, column, floor=self.floor))
                held.version, held.column = version, column
            self.generation += 1

    def drop_columns(self, name: TableName, columns: Collection[str]) -> None:
        with self.lock:
            table = self.tables.get(name)
            for column in columns:
                if table is not None:
                    table.columns.pop(column, None)
            self.generation += 1

    def drop(self, name: TableName | None = None) -> None:
        """Drops one table and those unnested from it, or all."""
        with self.lock:
            for table in [table for table in self.tables if name in (None, table, stored_table(table))]:
                del self.tables[table]
            self.generation += 1

    def unlock_after_fork(self) -> None:
        self.lock = threading.RLock()
        self.claims = {}

    def entries(self) -> Iterator[tuple[TableName, str, HeldColumn]]:
        for name, table in self.tables.items():
            for column, held in table.columns.items():
                yield name, column, held

    def is_pinned(self, name: TableName, column: str) -> bool:
        return column in self.pins.get(name, ())

    def pinned_bytes(self) -> int:
        with self.lock:
            pinned = [held for name, column, held in self.entries() if self.is_pinned(name, column)]
            return sum(held.allocated(False) + held.allocated(True) for held in pinned)

    def make_room(self, nbytes: int, ceiling: int, *, streamed: bool = False, evict: bool = True) -> bool:
        """Whether `nbytes` more fit under `ceiling`. It evicts only if that makes them fit."""
        with self.lock:
            excess = sum(held.allocated(streamed) for _, _, held in self.entries()) + nbytes - ceiling
            if excess <= 0:
                return True
            if not evict or sum(held.allocated(streamed) for _, _, held in self._evictable(streamed)) < excess:
                return False
            self.evict(excess, streamed)
            return True

    def evict(self, nbytes: int, streamed: bool = False) -> None:
        """Frees at least `nbytes`, or as much as it may."""
        with self.lock:
            for name, column, held in sorted(self._evictable(streamed), key=lambda entry: entry[2].worth):
                if nbytes <= 0:
                    break
                nbytes -= held.allocated(streamed)
                self.floor = max(self.floor, held.worth)
                del self.tables[name].columns[column]
                self.generation += 1

    def _evictable(self, streamed: bool) -> list[tuple[TableName, str, HeldColumn]]:
        needed = {(lease.name, column) for lease in self._leases for column in lease.columns}
        needed.update((name, column) for name, columns in self.claims.values() for column in columns)
        return [
            (name, column, held)
            for name, column, held in self.entries()
            if held.allocated(streamed) and (name, column) not in needed and not self.is_pinned(name, column)
        ]
