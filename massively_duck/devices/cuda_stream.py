"""A CUDA stream: copies, launches and sorts that run in order on one GPU."""

from __future__ import annotations

import ctypes
import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from massively_duck.devices.cuda_context import CudaContext
from massively_duck.devices.device import Device, Launch, Stream
from massively_duck.devices.kernel import Array
from massively_duck.devices.load_kernels import RECODE
from massively_duck.devices.memory import Buffer, DeviceError, DeviceLost

_NOT_READY = 600  # cudaErrorNotReady

# A wait spins for this long, as CUDA's own does. Then it naps for a small share of the time that it has lasted.
_SPIN_SECONDS, _NAP_SHARE, _LONGEST_NAP_SECONDS = 0.01, 0.005, 0.01


@functools.cache
def _stop_words(cupy: Any) -> Any:
    """A pool of their own, so that a stream holds none of the columns' blocks and dropping one waits for nothing."""
    return cupy.cuda.MemoryPool()


class CudaStream(Stream):
    def __init__(self, device: Device, context: CudaContext, pool: Any) -> None:
        """`pool` is the device's memory pool, from which a sort takes its scratch space."""
        self._device, self._context, self._pool = device, context, pool
        with context:
            self._stream = context.cupy.cuda.Stream(non_blocking=True)
            self._started, self._ended = context.cupy.cuda.Event(), context.cupy.cuda.Event()
            self._stop_word = _stop_words(context.cupy).malloc(4)  # See `Stop` in prelude.cuh.
            self._side = context.cupy.cuda.Stream(non_blocking=True)  # It writes that word while kernels run.
        self._ones = device.staging(4)
        self._ones[:] = 1
        self._handle = self._stream.ptr
        # The driver takes a list of pointers to a kernel's arguments, which are its `Args` and the stop word's address.
        self._stop_address = ctypes.c_void_p(self._stop_word.ptr)
        self._arguments = (ctypes.c_void_p * 2)(None, ctypes.addressof(self._stop_address))
        self._stop_is_clear = False
        # What keeps the queued kernels loaded.
        self._queued: set[object] = set()

    def _clear_stop(self) -> None:
        if not self._stop_is_clear:
            with self._context as context:
                self._side.synchronize()
                context.runtime.memsetAsync(self._stop_word.ptr, 0, 4, self._handle)
            self._stop_is_clear = True

    def _is_busy(self) -> bool:
        """False after a fault too, which the next wait reports."""
        return bool(self._context.runtime.streamQuery(self._handle) == _NOT_READY)

    def _stop(self) -> None:
        runtime = self._context.runtime
        # Repeated, since the word's last clearing may itself still be queued.
        while self._is_busy():
            self._stop_is_clear = False
            # A fill is a kernel, and would wait for room beside the one that is to be stopped.
            runtime.memcpyAsync(self._stop_word.ptr, self._ones.ctypes.data, 4, runtime.memcpyDefault, self._side.ptr)
            self._side.synchronize()
            time.sleep(0.001)

    def _poll_until_idle(self, check_interrupt: Callable[[], None]) -> None:
        """Waits in Python, since a wait in CUDA hears neither Ctrl-C nor an interrupt."""
        started = time.perf_counter()
        try:
            while self._is_busy():
                waited = time.perf_counter() - started
                if waited < _SPIN_SECONDS:
                    self._side.synchronize()  # It is idle, so this only lets other threads have the GIL.
                else:
                    check_interrupt()
                    time.sleep(min(waited * _NAP_SHARE, _LONGEST_NAP_SECONDS))
        except BaseException:
            self._stop()
            raise

    def _copy(self, target: int, source: int, nbytes: int) -> None:
        if nbytes:
            with self._context as context:
                context.runtime.memcpyAsync(target, source, nbytes, context.runtime.memcpyDefault, self._handle)

    def upload(self, buffer: Buffer, array: NDArray[Any]) -> None:
        array = np.ascontiguousarray(array)
        self._copy(buffer.slice(0, array.nbytes).address, array.ctypes.data, array.nbytes)

    def read_into(self, array: NDArray[np.uint8], buffer: Buffer) -> None:
        if array.nbytes < buffer.nbytes:
            raise ValueError(f"{array.nbytes} bytes cannot hold {buffer.nbytes}")
        self._copy(array.ctypes.data, buffer.address, buffer.nbytes)

    def copy(self, target: Buffer, source: Buffer) -> None:
        self._copy(target.slice(0, source.nbytes).address, source.address, source.nbytes)

    def fill(self, buffer: Buffer, byte: int) -> None:
        if buffer.nbytes:
            with self._context as context:
                context.runtime.memsetAsync(buffer.address, byte, buffer.nbytes, self._handle)

    def launch(self, launch: Launch) -> None:
        grid = (launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes)
        self._clear_stop()
        self._queued.add(launch.compiled.owner)
        self._arguments[0] = launch.arguments
        with self._context as context:
            context.driver.launchKernel(
                launch.compiled.entry, *grid, self._handle, ctypes.addressof(self._arguments), 0
            )

    def sort(self, keys: Buffer, dtype: np.dtype[Any], rows: int, order: Buffer | None = None, cores: int = 1) -> None:
        from cupy.cuda import thrust

        if rows == 0:
            return
        keys = keys.slice(0, rows * dtype.itemsize)
        if self._check_interrupt is not None:
            self.synchronize()  # Or Thrust would wait for the kernels before it, deaf to interrupts.
        # Thrust's radix sort keeps a second copy of all that it moves.
        scratch = keys.nbytes + (0 if order is None else 8 * rows)
        self._device.budget.take(scratch)
        try:
            with self._context as context, self._stream, context.cupy.cuda.using_allocator(self._pool.malloc):
                if order is None:
                    thrust.sort(dtype, keys.address, 0, (rows,))
                else:
                    thrust.argsort(dtype, order.slice(0, 8 * rows).address, keys.address, 0, (rows,))
        finally:
            self._device.budget.give_back(scratch)

    def recode(
        self,
        target: Buffer,
        target_dtype: np.dtype[Any],
        source: Buffer,
        source_dtype: np.dtype[Any],
        rows: int,
        *,
        multiply: int = 1,
        add: int = 0,
        table: Buffer | None = None,
        nulls: Buffer | None = None,
    ) -> None:
        if rows == 0:
            return
        device, widths = self._device, (np.dtype(target_dtype).itemsize, np.dtype(source_dtype).itemsize)
        table_rows = table.nbytes // 4 if table else 0
        arrays = (
            Array(target, rows * widths[0]),
            Array(source, rows * widths[1]),
            Array(nulls, rows) if nulls else None,
        )
        lookup = Array(table, table_rows) if table and table_rows else None
        arguments = (*arrays, lookup, table_rows, rows, int(multiply) % 2**64, int(add) % 2**64, *widths)
        blocks = min(-(-rows // device.shape.threads), 8 * device.shape.multiprocessors)
        self.launch(device.prepare(device.compile(RECODE).result(), arguments, blocks, device.shape.threads))

    def synchronize(self) -> None:
        with self._context:
            if self._check_interrupt is not None:
                self._poll_until_idle(self._check_interrupt)
            self._stream.synchronize()
        self._queued.clear()

    def start_timed(self, work: Callable[[], None]) -> None:
        with self._context:
            self._clear_stop()
            try:
                self._started.record(self._stream)
                work()
                self._ended.record(self._stream)
            except BaseException:
                self._stop()
                raise

    def wait_timed(self) -> float:
        self.synchronize()
        return float(self._context.cupy.cuda.get_elapsed_time(self._started, self._ended))

    def stop(self) -> None:
        with self._context:
            self._stop()
            self._stream.synchronize()
        self._queued.clear()

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        self._clear_stop()  # Or the clearing would become part of the graph.
        try:
            with self._context:
                self._stream.begin_capture()
                try:
                    work()
                finally:
                    graph = self._stream.end_capture()
        except DeviceLost:
            raise
        except DeviceError:
            return work  # Any thread in the process spoils a capture by waiting for the whole device.

        kernels = frozenset(self._queued)

        def launch_graph() -> None:
            self._clear_stop()
            self._queued |= kernels
            with self._context:
                graph.launch(self._stream)

        return launch_graph
