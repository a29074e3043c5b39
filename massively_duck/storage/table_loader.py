"""Brings missing columns into the pool: from the column cache, from DuckDB, or from the host to the device."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial

from massively_duck.devices.device import Device
from massively_duck.devices.memory import OutOfDeviceMemory
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.derived import DerivedColumn
from massively_duck.plan.names import TableName
from massively_duck.sources.source import Source, SourceChanged, Version
from massively_duck.storage.column import ResidentTable
from massively_duck.storage.column_cache.reader import EntryReader
from massively_duck.storage.column_cache.store import ColumnCache
from massively_duck.storage.column_pool import ColumnPool, Read
from massively_duck.storage.encoding.copy_streams import CopyStream, CopyStreams
from massively_duck.storage.encoding.placement import SpillingPlacement, moved_to_device, streamed_ceiling
from massively_duck.storage.loading.loader import Loader, Progress
from massively_duck.storage.loading.tasks import LoadTask, LoadTasks
from massively_duck.storage.loading.threads import MAX_THREADS, EncodingThreads

# Columns leave this share of the budget to hash tables, build sides and results.
WORKING_SHARE = 0.2

# A few copies in flight fill a GPU's bus, and each copy stream pins a staging buffer.
GPU_COPY_STREAMS = 8

# Chunks and rounds of fewer bytes than this stay in a GPU's pool as working memory. More go back to the driver.
RELEASED_FROM_BYTES = 512 << 20

# A pin that does not fit reads on until it is this far over, so that it can usually say exactly what it needs.
PIN_OVERSHOOT_BYTES = 256 << 20

# A load in the background stops, to be priced again, if a column proves this many times dearer than was thought.
MOST_SURPRISE = 4.0
WEIGHTS_KEPT = 1024


class PinTooLarge(OutOfDeviceMemory):
    """`needed` is the `memory_limit`, in bytes, under which the pin would fit."""

    def __init__(self, label: str, needed: int, limit: int, *, estimated: bool = False) -> None:
        super().__init__(
            f"Pinning {label} needs {'about ' * estimated}{needed:,} bytes, other pins and working memory included, "
            f"and memory_limit is {limit:,}. Raise it, pin fewer columns, or unpin another table."
        )


class TableLoader:
    """Holds the copy streams, and keeps each load within the columns' share of the budget."""

    def __init__(self, device: Device, pool: ColumnPool, tasks: LoadTasks, column_cache: ColumnCache | None) -> None:
        self._device, self._pool, self._tasks, self._column_cache = device, pool, tasks, column_cache
        count = GPU_COPY_STREAMS if device.is_gpu else MAX_THREADS
        self._copy_streams = CopyStreams([CopyStream(device) for _ in range(count)])
        self._threads = EncodingThreads()
        self._unreleased_bytes = 0
        self.weights: Mapping[tuple[TableName, str], float] = {}  # Each column's last `coding_weight`.

    def _share(self) -> float:
        return 1 - WORKING_SHARE * self._device.runs_kernels

    def ceiling(self) -> int:
        return int(self._device.budget.limit * self._share())

    def too_large(self, source: Source, nbytes: int, *, estimated: bool = False) -> PinTooLarge:
        needed = math.ceil((self._pool.pinned_bytes() + nbytes + 1) / self._share())
        return PinTooLarge(source.label, needed, self._device.budget.limit, estimated=estimated)

    def run(
        self,
        task: LoadTask,
        source: Source,
        version: Version,
        columns: Collection[str],
        progress: Progress | None,
        pinning: bool = False,
    ) -> ResidentTable:
        try:
            check_columns(source, columns)
            with self._pool.lock:
                self._pool.claims[task] = (source.name, columns)
            with self._tasks.turn(task):
                if task.background and (together := {*columns, *self._with_waiting_columns(source)}) > set(columns):
                    # What fails may be another load's column, which that load will report.
                    with suppress(NotAccelerated, OutOfDeviceMemory):
                        self._load(task, source, version, together, progress, pinning)
                return self._load(task, source, version, columns, progress, pinning)
        finally:
            with self._pool.lock:
                self._pool.claims.pop(task, None)
            self._tasks.end(task)

    def _with_waiting_columns(self, source: Source) -> set[str]:
        """What all of the table's loads want. One export of them costs less than one for each.

        Derived columns are left out, since they may be for other settings, and so are those that must be priced again.
        """
        if self._device.is_gpu:
            self._copy_streams.open()  # More loads may come while it starts.
        with self._pool.lock:
            claims = [columns for name, columns in self._pool.claims.values() if name == source.name]
        tasks = self._tasks.background_loads(source.name)
        too_dear = {column for task in tasks for column in task.columns if self._surprises(task, (source.name, column))}
        return {column for columns in claims for column in columns if column in source.columns} - too_dear

    def _surprises(self, task: LoadTask, key: tuple[TableName, str]) -> bool:
        return self.weights.get(key, 1.0) > MOST_SURPRISE * task.priced_weights.get(key, 1.0)

    def _load(
        self,
        task: LoadTask,
        source: Source,
        version: Version,
        columns: Collection[str],
        progress: Progress | None,
        pinning: bool,
    ) -> ResidentTable:
        name = source.name
        self._pool.forget_other_lineage(source, version)
        key = self._load_cached(task, source, version, columns, pinning)
        reads = self._pool.reads(name, version, columns)
        exported = [column for read in reads for column in read.columns]
        while reads:
            # Popped, so that the columns that an append replaces are freed with it.
            self._load_read(reads.pop(0), task, source, version, progress, pinning)
        self._promote(name, columns)
        table = self._pool.lease(name, version, columns)
        if table is None:
            raise SourceChanged(f"{source.label} was dropped while it was being loaded.")
        if not (pinning or self._device.runs_kernels) and any(c.streamed for c in table.columns.values()):
            self._pool.drop_columns(name, [key for key, column in table.columns.items() if column.streamed])
            raise OutOfDeviceMemory(f"The columns of {source.label} do not fit in memory_limit; raise it.")
        if self._column_cache and key is not None and exported and key == self._column_cache.key(source, version):
            self._column_cache.write_later(key, source, {column: table.columns[column] for column in exported})
        return table

    def _load_cached(
        self, task: LoadTask, source: Source, version: Version, columns: Collection[str], pinning: bool
    ) -> str | None:
        """Loads the missing columns that the column cache holds. Returns the source's key there, if it has one."""
        if self._column_cache is None or (key := self._column_cache.key(source, version)) is None:
            return None
        wanted = [column for read in self._pool.reads(source.name, version, columns) for column in read.columns]
        reader = EntryReader(self._placement(pinning), self._copy_streams, task.check)
        if found := self._column_cache.read(key, source, wanted, reader):
            rows = next(iter(found.values())).rows
            source.adopt(version, rows)
            self._pool.publish(source, version, rows, found)
        return key

    def _placement(self, pinning: bool) -> SpillingPlacement:
        def make_room(nbytes: int, evict: bool) -> bool:
            # A GPU's default budget is known only once the device has started, which the export does not wait for.
            self._copy_streams.open()
            return self._pool.make_room(nbytes, self.ceiling(), evict=evict)

        def may_stream(nbytes: int) -> bool:
            ceiling = streamed_ceiling(self._device) if self._device.runs_kernels or pinning else self.ceiling()
            return self._pool.make_room(nbytes, ceiling, streamed=True)

        return SpillingPlacement(self._device, make_room, may_stream)

    def _load_read(
        self, read: Read, task: LoadTask, source: Source, version: Version, progress: Progress | None, pinning: bool
    ) -> None:
        placement = self._placement(pinning)

        def advance(rows: int, expected: int) -> None:
            task.share_read = rows / expected
            if pinning and placement.chunk_bytes > self.ceiling() + PIN_OVERSHOOT_BYTES:
                raise self.too_large(source, round(loader.bytes_a_row * (expected - read.skip)), estimated=True)
            if progress is not None:
                progress(rows, expected)

        threads = self._threads.pool(self._device.budget.host.cores)
        with threads as pool, Loader(placement, self._copy_streams, pool, task) as loader:
            rows = loader.read(source, version, read, advance, partial(self._note_weights, task, source))
            self._pool.publish(source, version, rows, {name: loader.finish(name) for name in read.columns})
        self._unreleased_bytes += placement.chunk_bytes + placement.round_bytes
        # Giving memory back makes the whole device wait, and the other loads would only take it again.
        if self._device.is_gpu and self._unreleased_bytes >= RELEASED_FROM_BYTES and len(self._pool.claims) == 1:
            self._unreleased_bytes = 0
            self._device.trim()

    def _note_weights(self, task: LoadTask, source: Source, weights: Mapping[str, float]) -> None:
        found = {(source.name, column): weight for column, weight in weights.items()}
        with self._pool.lock:
            self.weights = dict(list({**self.weights, **found}.items())[-WEIGHTS_KEPT:])
            is_surprise = any(self._surprises(task, key) for key in found)
            self._pool.generation += is_surprise
        if is_surprise and task.background and source.name not in self._pool.pins:
            raise NotAccelerated("not_resident", f"Loading {source.label} would cost far more than was expected.")

    def _promote(self, name: TableName, columns: Collection[str]) -> None:
        """Moves streamed columns to the device where there is room, as there often is once their chunks are gone."""
        with self._pool.lock:
            table = self._pool.tables.get(name)
            entries = [] if table is None else [held for key, held in table.columns.items() if key in columns]
        for held in entries:
            if held.column.streamed and self._pool.make_room(held.allocated(True), self.ceiling()):
                with suppress(OutOfDeviceMemory):
                    column = moved_to_device(held.column, self._device, self._copy_streams)
                    with self._pool.lock:
                        held.column = column
                        self._pool.generation += 1


def check_columns(source: Source, columns: Collection[str]) -> None:
    types = source.columns
    for name in sorted(columns):
        if name not in types and not isinstance(name, DerivedColumn):
            raise NotAccelerated("unknown_column", f"{source.label} has no column named {name!r}.")
        if not types[name].can_be_resident:
            detail = f"Column {name!r} of {source.label} has type {types[name].sql}, which cannot be resident."
            raise NotAccelerated("unsupported_type", detail)
