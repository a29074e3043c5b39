"""Reads a source's columns onto a device: DuckDB exports, a pool of threads encodes and uploads."""

from __future__ import annotations

import importlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from massively_duck.devices.load_kernels import ENCODE
from massively_duck.devices.memory import Buffer
from massively_duck.sources.batches import QUEUE_SHARE
from massively_duck.sources.source import Source, Version
from massively_duck.storage.column import Column
from massively_duck.storage.column_pool import Read
from massively_duck.storage.encoding.copy_streams import CopyStreams
from massively_duck.storage.encoding.encode import ColumnEncoder
from massively_duck.storage.encoding.on_device import DeviceEncoder, is_encoded_on_device
from massively_duck.storage.encoding.parcels import Piece, parcels_of, send_parcel
from massively_duck.storage.encoding.placement import SpillingPlacement
from massively_duck.storage.encoding.strings import coding_weight
from massively_duck.storage.encoding.unpack import plain_strings
from massively_duck.storage.loading.rounds import ROUND_BYTES, Round
from massively_duck.storage.loading.slabs import Slab
from massively_duck.storage.loading.tasks import LoadTask, once_done

# Batches are gathered into slabs of this size, so that each NumPy call outlasts the hand-over of the GIL around it.
# Those hand-overs bound a load on many cores: a call for each batch takes less CPU time, but longer.
SLAB_ROWS = 1 << 20
SLAB_BYTES = 64 << 20

# For fewer rows than this, NumPy is as quick as the kernel that encodes.
ON_DEVICE_FROM_ROWS = 1 << 18

# The reader waits while so many full slabs are queued. With each thread's scratch, this bounds host memory.
QUEUED_SLABS = 6

# Fewer values than this are encoded in less time than a thread takes to start.
POOLED_FROM_VALUES = 1 << 16

T = TypeVar("T")

Progress = Callable[[int, int], None]
"""Told the rows read so far and the rows expected."""

Weighed = Callable[[dict[str, float]], None]
"""Told the `coding_weight` of each column of strings, before the host encodes many."""


class Loader:
    """Carries out one `Read`. None of its work outlasts the `with` block."""

    def __init__(
        self, placement: SpillingPlacement, copy_streams: CopyStreams, pool: ThreadPoolExecutor, task: LoadTask
    ) -> None:
        self._placement, self._copy_streams, self._pool, self._task = placement, copy_streams, pool, task
        room = int(placement.device.budget.host.memory * QUEUE_SHARE)
        self._slab_bytes, self._most_queued = min(SLAB_BYTES, room // 2), min(QUEUED_SLABS * SLAB_BYTES, room)
        self._submitted: set[Future[Any]] = set()
        self._queued: deque[tuple[Future[Any], int]] = deque()
        self._queued_bytes = self._slabs_seen = self._expected_rows = 0
        self._encoders: dict[str, ColumnEncoder] = {}
        self._uses_kernel = False
        self._round: Round | None = None

    def __enter__(self) -> Loader:
        return self

    def __exit__(self, *_: object) -> None:
        wait([future for future in self._submitted if not future.cancel()])
        # An exception's traceback keeps this alive, and must not keep the chunks too.
        self._encoders.clear()
        self._queued.clear()
        self._submitted.clear()
        self._round = None
        self._placement.drop_block()

    def read(self, source: Source, version: Version, read: Read, progress: Progress, weighed: Weighed) -> int:
        """Encodes the source's rows as chunks, and returns how many rows it has in all."""
        expected, types, rows = source.estimated_rows(), source.columns, read.skip
        device, self._expected_rows = self._placement.device, expected
        if device.is_gpu and expected - rows >= ON_DEVICE_FROM_ROWS and device.capabilities.encodes_columns:
            self._uses_kernel = True
            device.compile(ENCODE)
        if any(types[name].name == "VARCHAR" for name in read.columns):
            importlib.import_module("pyarrow.compute")  # Or all the threads, which other loads need, would wait for it.
        for name, old in read.columns.items():
            self._encoders[name] = ColumnEncoder(types[name], self._placement, self._copy_streams, expected, old)
        with source.read(version, list(read.columns), read.skip) as reading:
            self._task.reading = reading
            try:
                for batches in self._slabs(reading):
                    if not (rows or self._uses_kernel) and expected > SLAB_ROWS:
                        weighed(self._weights(batches[0]))
                    rows += self._encode(batches, rows)
                    batches.clear()
                    self._wait_until_queued(self._most_queued)
                    progress(rows, max(rows, expected))
            finally:
                self._task.reading = None
        self._end_round()
        self._wait_until_queued(-1)
        return rows

    @property
    def bytes_a_row(self) -> float:
        """Of the rows encoded so far."""
        return sum(encoder.bytes_a_row for encoder in self._encoders.values())

    def finish(self, name: str) -> Column:
        return self._encoders.pop(name).finish(self._run)

    def _weights(self, batch: pa.RecordBatch) -> dict[str, float]:
        names = [name for name, encoder in self._encoders.items() if encoder.type.name == "VARCHAR"]
        return {name: coding_weight(plain_strings(batch[name]), SLAB_ROWS, self._expected_rows) for name in names}

    def _slabs(self, batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
        gathered: list[pa.RecordBatch] = []
        rows = nbytes = 0
        self._task.check()
        for batch in batches:
            self._task.check()
            if batch.num_rows:
                gathered.append(batch)
                rows += batch.num_rows
                nbytes += batch.get_total_buffer_size()
            if rows >= SLAB_ROWS or nbytes >= self._slab_bytes:
                yield gathered
                gathered, rows, nbytes = [], 0, 0
        if gathered:
            yield gathered

    def _encode(self, batches: Sequence[pa.RecordBatch], start: int) -> int:
        """Shares out the work on a slab that begins at row `start`, and returns how many rows it has.

        Few of its calls let go of the GIL: on busy cores it takes a millisecond to get back, and the export waits.
        """
        table = pa.Table.from_batches(batches)
        self._slabs_seen += 1
        if self._slabs_seen == 2 and self._placement.device.is_gpu:
            self._placement.expect_many_chunks()
            # The kernel that joins the chunks compiles while they are read.
            self._submit(self._placement.device.warm_up)
        parcels = self._parcels(table, start)
        names = [name for name in self._encoders if self._round is None or name not in self._round.types]
        arrays = [table.column(name) for name in names]
        slab = Slab(table, [*arrays, *(parcel for parcel, _ in parcels)])
        is_small = self._slabs_seen == 1 and table.num_rows * len(names) < POOLED_FROM_VALUES
        for part, (name, array) in enumerate(zip(names, arrays, strict=True)):
            add = partial(slab.lend, part, partial(self._encoders[name].add, start))
            if is_small:
                add()
            else:
                self._queue(add, array.get_total_buffer_size())
        for part, (_, nbytes) in enumerate(parcels, len(names)):
            assert self._round is not None
            send = partial(slab.lend, part, partial(self._send, self._round.take(nbytes)))
            self._round.parcels.append(self._queue(send, nbytes))
        return int(table.num_rows)

    def _parcels(self, table: pa.Table, start: int) -> list[tuple[pa.Table, int]]:
        """A slab's columns for the kernel, with a round that has room for them. Empty if the device lacks it."""
        if not self._uses_kernel:
            return []
        columns = ((name, encoder.type, table.column(name)) for name, encoder in self._encoders.items())
        sent = {name: column for name, sql_type, column in columns if is_encoded_on_device(sql_type, column.type)}
        parcels = list(parcels_of(pa.Table.from_arrays(list(sent.values()), list(sent)))) if sent else []
        nbytes, rows = sum(size for _, size in parcels), table.num_rows
        if not parcels or (self._round is not None and self._round.has_room(nbytes)):
            return parcels
        self._end_round()
        self._await(self._placement.device.compile(ENCODE))
        # Past the expected rows, each round is as long as all before it.
        rows_left = self._expected_rows - start if start + rows <= self._expected_rows else start
        wanted = min(nbytes + nbytes * rows_left // rows * 9 // 8, ROUND_BYTES)
        if nbytes > ROUND_BYTES or (memory := self._placement.for_round(nbytes, wanted)) is None:
            return []
        self._round = Round(start, memory, {name: column.type for name, column in sent.items()})
        return parcels

    def _send(self, target: Buffer, parcel: pa.Table) -> list[list[Piece]]:
        with self._copy_streams.borrow() as copy_stream:
            return send_parcel(parcel, target, copy_stream)

    def _end_round(self) -> None:
        ended, self._round = self._round, None
        if ended is None:
            return
        for name in ended.types:
            # The pool starts its work in order, so the parcels that this waits for are under way.
            self._queue(partial(self._add_sent, ended, name), 0)

    def _add_sent(self, ended: Round, name: str) -> None:
        on_device = DeviceEncoder(self._placement.device.compile(ENCODE).result(), self._placement, self._copy_streams)
        self._encoders[name].add_sent(ended.start, ended.column(name), on_device)

    def _queue(self, work: Callable[[], T], nbytes: int) -> Future[T]:
        """`nbytes` is the host memory that is held until the work is done."""
        future = self._submit(work)
        self._queued.append((future, nbytes))
        self._queued_bytes += nbytes
        return future

    def _submit(self, work: Callable[[], T]) -> Future[T]:
        future = self._pool.submit(work)
        self._submitted.add(future)
        return future

    def _wait_until_queued(self, most_bytes: int) -> None:
        while self._queued and (self._queued_bytes > most_bytes or self._queued[0][0].done()):
            future, nbytes = self._queued.popleft()
            self._queued_bytes -= nbytes
            self._await(future)

    def _await(self, future: Future[T]) -> T:
        once_done(future, self._task.check)
        self._submitted.discard(future)
        return future.result()

    def _run(self, do: Callable[[Any], Any], jobs: Sequence[Any]) -> list[Any]:
        self._task.check()
        if len(jobs) <= 2:
            return list(map(do, jobs))
        futures = [self._submit(partial(do, job)) for job in jobs]
        return [self._await(future) for future in futures]
