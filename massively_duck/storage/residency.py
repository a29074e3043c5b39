"""The resident columns of one database, shared by all its cursors."""

from __future__ import annotations

import atexit
import logging
import os
import weakref
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from massively_duck.devices.device import Device
from massively_duck.plan.arrays import physical_dtype
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.derived import column_label, stored_table
from massively_duck.plan.names import TableName, folded
from massively_duck.plan.types import SqlType
from massively_duck.sources.source import Source, SourceChanged, Version
from massively_duck.storage.column import Column, Layout, ResidentTable
from massively_duck.storage.column_cache.store import Cached, ColumnCache
from massively_duck.storage.column_pool import ColumnPool
from massively_duck.storage.encoding.placement import streamed_ceiling
from massively_duck.storage.loading.loader import Progress
from massively_duck.storage.loading.progress import terminal_progress
from massively_duck.storage.loading.tasks import LoadTask, LoadTasks
from massively_duck.storage.table_loader import PinTooLarge, TableLoader, check_columns

logger = logging.getLogger(__name__)

# A pin starts again when a write gets in its way, so many times.
PIN_ATTEMPTS = 5

# Guesses at the bytes a row of a column that has never been loaded. Other types are taken to keep their width, up to 4.
_GUESSED_WIDTHS = {"VARCHAR": 4, "ENUM": 1, "DATE": 2, "DOUBLE": 8, "UUID": 16, "INTERVAL": 16}


@dataclass(frozen=True, slots=True)
class Missing:
    """What a load would read. `streamed` says that the columns would not all fit on the device."""

    columns: frozenset[str]
    rows: int
    estimated_bytes: int
    streamed: bool
    fits: bool = True  # On the device and in the host memory from which columns stream, taken together.
    cached: Cached = field(default_factory=Cached)
    weights: Mapping[str, float] = field(default_factory=dict)  # How many times longer than usual each takes to load.


class ResidentRow(NamedTuple):
    """One row of `resident()`."""

    table: str
    column: str
    encoding: str
    bytes: int
    location: str
    pinned: bool
    hits: int


class Residency:
    """Finds, loads, pins and frees columns. The layers above reach the pool and the loader only through it."""

    def __init__(self, device: Device, column_cache: Path | bool = False) -> None:
        self.device = device
        self.column_cache = ColumnCache.open(column_cache, device)
        self._pool = ColumnPool()
        self.tasks = LoadTasks()
        self._loader = self._new_loader()
        device.budget.reclaimers.append(self._pool.evict)
        _open.add(self)

    @property
    def generation(self) -> int:
        """Changes whenever what is held or pinned does."""
        return self._pool.generation

    def note_change(self) -> None:
        """Moves the generation on, for columns that have been loaded into other processes."""
        with self._pool.lock:
            self._pool.generation += 1

    @property
    def ceiling(self) -> int:
        """The bytes that columns on the device, and so pins, may take."""
        return self._loader.ceiling()

    def find(self, name: TableName, version: Version, columns: Collection[str]) -> ResidentTable | None:
        """The columns at this version, which are not evicted for as long as the result is kept."""
        return self._pool.lease(name, version, columns)

    def peek(self, name: TableName) -> ResidentTable | None:
        """Whatever is held, for estimates only: it may be stale, and its columns may differ in length."""
        with self._pool.lock:
            table = self._pool.tables.get(name)
            if table is None:
                return None
            return ResidentTable(name, table.rows, {column: held.column for column, held in table.columns.items()})

    def layouts(self, name: TableName, version: Version) -> dict[str, Layout]:
        """Of the columns that are held at this version."""
        with self._pool.lock:
            table = self._pool.tables.get(name)
            columns = {} if table is None else table.columns
            return {key: held.column.layout for key, held in columns.items() if held.version == version}

    def last_layout(self, name: TableName, column: str) -> Layout | None:
        """Of the column as it is held, at whatever version."""
        table = self._pool.tables.get(name)
        held = table and table.columns.get(column)
        return held.column.layout if held else None

    def missing(self, source: Source, version: Version, columns: Collection[str]) -> Missing:
        """Estimates what loading these columns at `version` would read and take."""
        reads = self._pool.reads(source.name, version, columns)
        known = self.peek(source.name)
        held = {} if known is None else known.columns
        if not reads:
            return Missing(frozenset(), 0, 0, any(held[name].streamed for name in columns if name in held))

        rows, types = source.estimated_rows(), source.columns
        widths = {name: _width(types[name], held.get(name)) for name in columns}
        new_rows = {name: max(rows - read.skip, 0) for read in reads for name in read.columns}
        pinned = self.pinned(source.name) or ()
        total = self._pool.pinned_bytes() + rows * sum(widths[n] for n in columns if n not in pinned or n not in held)
        return Missing(
            frozenset(new_rows),
            max(rows - reads[-1].skip, 0),
            round(sum(count * widths[name] for name, count in new_rows.items())),
            total > self._loader.ceiling(),
            total <= self._loader.ceiling() + streamed_ceiling(self.device),
            self.column_cache.look_up(source, version, new_rows) if self.column_cache else Cached(),
            {name: self._loader.weights.get((source.name, name), 1.0) for name in new_rows},
        )

    def load(
        self,
        source: Source,
        version: Version,
        columns: Collection[str],
        check_interrupt: Callable[[], None],
        progress: Progress | None = None,
    ) -> ResidentTable:
        """Reads what is missing. Raises `SourceChanged` if `version` is gone or the load is stopped."""
        return self._loader.run(self.tasks.begin(source.name, check_interrupt), source, version, columns, progress)

    def load_later(
        self,
        source: Source,
        version: Version,
        columns: Collection[str],
        then: Callable[[ResidentTable], None] | None = None,
        failed: Callable[[BaseException], None] | None = None,
    ) -> LoadTask:
        """Loads in the background. `then` runs on the same thread; `stop_loads` does not wait for it, `close` does."""
        task = self.tasks.begin(source.name, lambda: None, background=True)
        task.columns, task.priced_weights = frozenset(columns), self._loader.weights

        def work() -> None:
            try:
                table = self._loader.run(task, source, version, task.columns, None)
                if then is not None:
                    then(table)
            except Exception as error:
                logger.debug("The background load of %s ended: %r", source.label, error)
                if failed is not None:
                    failed(error)

        self.tasks.launch(task, work)
        return task

    def loading(self, name: TableName) -> bool:
        return bool(self.tasks.background_loads(name))

    def knows(self, name: TableName) -> bool:
        """Whether any of the table is held, pinned or being loaded."""
        pool = self._pool
        with pool.lock:
            if name in pool.tables or name in pool.pins:
                return True
            return name in map(stored_table, (*pool.tables, *(other for other, _ in pool.claims.values())))

    def stop_loads(self, *, background_only: bool = False) -> None:
        """Returns once no read that was open is open. A stopped `load` raises `SourceChanged`."""
        self.tasks.stop(lambda task: task.background or not background_only)

    def stop_background_loads_of(self, bare_names: Collection[str]) -> None:
        """As `stop_loads`, for the tables that have these names in any schema. The names are `folded`."""
        self.tasks.stop(
            lambda task: task.background and task.table is not None and folded(task.table.table) in bare_names
        )

    def pin(self, source: Source, columns: Collection[str] | None, check_interrupt: Callable[[], None]) -> None:
        """Loads columns, by default all that can be resident, and keeps them. Raises `PinTooLarge`."""
        if columns is None:
            columns = [name for name, sql_type in source.columns.items() if sql_type.can_be_resident]
        name, wanted = source.name, frozenset(columns)
        check_columns(source, wanted)
        with self._pool.lock:
            table = self._pool.tables.get(name)
            fresh = wanted - set(table.columns if table else ())
        try:
            with terminal_progress(source.label) as progress:
                loaded = self._load_for_pin(source, wanted, check_interrupt, progress)
            with self._pool.lock:
                pins = self._pool.pins.get(name, frozenset())
                if any(column.streamed for column in loaded.columns.values()):
                    added = [buffer.nbytes for new in wanted - pins for buffer in loaded.columns[new].buffers]
                    del loaded
                    raise self._loader.too_large(source, sum(added))
                self._pool.pins[name] = pins | wanted
                self._pool.generation += 1
        except PinTooLarge:
            self._pool.drop_columns(name, fresh)
            raise

    def unpin(self, name: TableName | None = None) -> None:
        """Frees one table, or all, pinned or not."""
        self.tasks.stop(lambda task: task.background and name in (None, task.table and stored_table(task.table)))
        with self._pool.lock:
            for table in list(self._pool.pins) if name is None else [name]:
                self._pool.pins.pop(table, None)
            self.drop(name)

    def pinned(self, name: TableName) -> frozenset[str] | None:
        return self._pool.pins.get(name)

    def credit(self, name: TableName, columns: Collection[str], ms: float) -> None:
        """Shares time that was saved among the columns that saved it."""
        with self._pool.lock:
            table = self._pool.tables.get(name)
            for column in columns:
                if table is not None and (held := table.columns.get(column)) is not None:
                    held.benefit_ms += max(ms, 0.0) / len(columns)

    def drop(self, name: TableName | None = None) -> None:
        """Forgets the rows of one table, or of all. Pins stay."""
        self._pool.drop(name)

    def rows(self) -> list[ResidentRow]:
        home = self.device.name if self.device.runs_kernels else "host"
        with self._pool.lock:
            return sorted(
                ResidentRow(
                    self._pool.tables[name].label,
                    column_label(column),
                    held.column.encoding,
                    held.column.nbytes,
                    "streamed" if held.column.streamed else home,
                    self._pool.is_pinned(name, column),
                    held.hits,
                )
                for name, column, held in self._pool.entries()
            )

    def settle(self) -> None:
        """Waits until the columns loaded so far are in the column cache."""
        if self.column_cache is not None:
            self.column_cache.settle()

    def close(self) -> None:
        self._end_threads()
        self.unpin()
        self._loader = self._new_loader()
        with suppress(ValueError):
            self.device.budget.reclaimers.remove(self._pool.evict)
        _open.discard(self)

    def _end_threads(self) -> None:
        self.tasks.close()
        if self.column_cache is not None:
            self.column_cache.close()

    def _new_loader(self) -> TableLoader:
        return TableLoader(self.device, self._pool, self.tasks, self.column_cache)

    def _load_for_pin(
        self, source: Source, columns: frozenset[str], check_interrupt: Callable[[], None], progress: Progress
    ) -> ResidentTable:
        def attempt() -> ResidentTable:
            version = source.prove(columns)
            task = self.tasks.begin(source.name, check_interrupt)
            return self._loader.run(task, source, version, columns, progress, pinning=True)

        for _ in range(PIN_ATTEMPTS - 1):
            with suppress(SourceChanged):
                return attempt()
        try:
            return attempt()
        except SourceChanged as error:
            raise NotAccelerated(
                "source_changed", f"{source.label} kept changing while it was being pinned."
            ) from error

    def _reset_after_fork(self) -> None:
        """In a forked child, where the parent's threads are gone and may have held any of the locks."""
        self._pool.unlock_after_fork()
        self.tasks, self.column_cache = LoadTasks(), None
        # The parent's streams and staging buffers must not be freed here.
        _inherited.append(self._loader)
        self._loader = self._new_loader()


def _width(sql_type: SqlType, known: Column | None) -> float:
    if known is not None and known.rows:
        return known.nbytes / known.rows
    return _GUESSED_WIDTHS.get(sql_type.name) or min(physical_dtype(sql_type).itemsize, 4)


_open: weakref.WeakSet[Residency] = weakref.WeakSet()
_inherited: list[TableLoader] = []


@atexit.register
def _stop_at_exit() -> None:
    for residency in list(_open):
        residency._end_threads()


def _after_fork() -> None:
    for residency in list(_open):
        residency._reset_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
