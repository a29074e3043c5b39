"""Reads a source's columns onto a device: DuckDB exports, a pool of threads encodes and uploads."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import pyarrow as pa

from massively_duck.devices.device import Compiled
from massively_duck.devices.load_kernels import ENCODE
from massively_duck.sources.batches import QUEUE_SHARE
from massively_duck.sources.source import Source, Version
from massively_duck.storage.column import Column
from massively_duck.storage.column_pool import Read
from massively_duck.storage.encoding.copy_streams import CopyStreams
from massively_duck.storage.encoding.encode import ColumnEncoder
from massively_duck.storage.encoding.on_device import DeviceEncoder
from massively_duck.storage.encoding.placement import SpillingPlacement
from massively_duck.storage.loading.slabs import Slab
from massively_duck.storage.loading.tasks import POLL_SECONDS, LoadTask

# Batches are gathered into slabs of this size, so that each NumPy call outlasts the hand-over of the GIL around it.
# Those hand-overs bound a load on many cores: a call for each batch takes less CPU time, but longer.
SLAB_ROWS = 1 << 20
SLAB_BYTES = 64 << 20

# A kernel makes the same few calls for any number of rows, and needs no scratch on the host.
DEVICE_SLAB_ROWS = 1 << 22
DEVICE_SLAB_BYTES = 192 << 20

# For fewer rows than this, NumPy is done before the kernel that encodes is loaded.
ON_DEVICE_FROM_ROWS = 1 << 21

# The reader waits while so many full slabs are queued. With each thread's scratch, this bounds host memory.
QUEUED_SLABS = 6

# Encoding is bound by memory bandwidth and the GIL, and each thread holds scratch for a slab.
MAX_THREADS = 16

# Fewer values than this are encoded in less time than a thread takes to start.
POOLED_FROM_VALUES = 1 << 16

Progress = Callable[[int, int], None]
"""Told the rows read so far and the rows expected."""


class Loader:
    """Carries out one `Read`. Its threads end with the `with` block."""

    def __init__(self, placement: SpillingPlacement, copy_streams: CopyStreams, task: LoadTask) -> None:
        self._placement, self._copy_streams, self._task = placement, copy_streams, task
        self._host = placement.device.budget.host
        self._size_slabs(SLAB_ROWS, SLAB_BYTES)
        self._pool: ThreadPoolExecutor | None = None
        self._queued: deque[tuple[Future[None], int]] = deque()
        self._queued_bytes = self._slabs_seen = 0
        self._kernel: Future[Compiled] | None = None
        self._encoders: dict[str, ColumnEncoder] = {}

    def __enter__(self) -> Loader:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
        # An exception's traceback keeps this alive, and must not keep the chunks too.
        self._encoders.clear()
        self._queued.clear()
        self._placement.drop_block()

    def read(self, source: Source, version: Version, read: Read, progress: Progress) -> int:
        """Encodes the source's rows as chunks, and returns how many rows it has in all."""
        expected, types, rows = source.estimated_rows(), source.columns, read.skip
        device = self._placement.device
        if device.is_gpu and expected - rows >= ON_DEVICE_FROM_ROWS and device.capabilities.encodes_columns:
            self._kernel = device.compile(ENCODE)
            self._size_slabs(DEVICE_SLAB_ROWS, DEVICE_SLAB_BYTES)
        for name, old in read.columns.items():
            self._encoders[name] = ColumnEncoder(types[name], self._placement, self._copy_streams, expected, old)
        with source.read(version, list(read.columns), read.skip) as reading:
            self._task.reading = reading
            try:
                for slab in self._slabs(reading):
                    self._encode(slab, rows)
                    rows += slab.rows
                    progress(rows, max(rows, expected))
            finally:
                self._task.reading = None
        self._wait_until_queued(-1)
        return rows

    @property
    def bytes_a_row(self) -> float:
        """Of the rows encoded so far."""
        return sum(encoder.bytes_a_row for encoder in self._encoders.values())

    def finish(self, name: str) -> Column:
        return self._encoders.pop(name).finish(self._run)

    def _size_slabs(self, rows: int, nbytes: int) -> None:
        room = int(self._host.memory * QUEUE_SHARE)
        self._slab_rows, self._slab_bytes = rows, min(nbytes, room // 2)
        self._most_queued = min(QUEUED_SLABS * nbytes, room)

    def _slabs(self, batches: Iterable[pa.RecordBatch]) -> Iterator[Slab]:
        gathered: list[pa.RecordBatch] = []
        rows = nbytes = 0
        self._task.check()
        for batch in batches:
            self._task.check()
            if batch.num_rows:
                gathered.append(batch)
                rows += batch.num_rows
                nbytes += batch.get_total_buffer_size()
            if rows >= self._slab_rows or nbytes >= self._slab_bytes:
                slab, gathered, rows, nbytes = Slab(gathered, list(self._encoders)), [], 0, 0
                yield slab
        if gathered:
            yield Slab(gathered, list(self._encoders))

    def _encode(self, slab: Slab, start: int) -> None:
        if slab.rows * len(self._encoders) >= POOLED_FROM_VALUES:
            self._threads()
        self._slabs_seen += 1
        if self._slabs_seen == 2 and self._placement.device.is_gpu:
            self._placement.expect_many_chunks()
            # The kernel that joins the chunks compiles while they are read.
            self._threads().submit(self._placement.device.warm_up)
        for name, encoder in self._encoders.items():
            add = partial(self._add, encoder, start)
            if self._pool is None:
                slab.lend(name, add)
            else:
                self._queued.append((self._pool.submit(slab.lend, name, add), slab.nbytes[name]))
                self._queued_bytes += slab.nbytes[name]
        self._wait_until_queued(self._most_queued)

    def _add(self, encoder: ColumnEncoder, start: int, array: pa.ChunkedArray) -> None:
        encoder.add(start, array, self._device_encoder())

    def _device_encoder(self) -> DeviceEncoder | None:
        """None until its kernel is there, and if that fails to compile."""
        kernel = self._kernel
        if kernel is None or not kernel.done() or kernel.exception() is not None:
            return None
        return DeviceEncoder(kernel.result(), self._placement, self._copy_streams)

    def _wait_until_queued(self, most_bytes: int) -> None:
        while self._queued and (self._queued_bytes > most_bytes or self._queued[0][0].done()):
            future, nbytes = self._queued.popleft()
            self._queued_bytes -= nbytes
            self._await(future)

    def _await(self, future: Future[Any]) -> Any:
        while not future.done():
            self._task.check()
            wait([future], POLL_SECONDS)
        return future.result()

    def _run(self, do: Callable[[Any], Any], jobs: Sequence[Any]) -> list[Any]:
        self._task.check()
        if len(jobs) <= 2:
            return list(map(do, jobs))
        futures = [self._threads().submit(do, job) for job in jobs]
        return [self._await(future) for future in futures]

    def _threads(self) -> ThreadPoolExecutor:
        if self._pool is None:
            self._pool = ThreadPoolExecutor(min(self._host.cores, MAX_THREADS), "massively-duck-encode")
        return self._pool
