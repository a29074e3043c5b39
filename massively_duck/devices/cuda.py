"""An NVIDIA GPU, through CuPy. Nothing touches CuPy or the GPU until it is first needed."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from massively_duck.devices import nvrtc
from massively_duck.devices.device import Compiled, Device, Launch, Meanwhile, Shape, Stream
from massively_duck.devices.host import host_view
from massively_duck.devices.kernel import Array, Kernel, Parameter
from massively_duck.devices.memory import (
    Allocation,
    Budget,
    Buffer,
    DeviceError,
    DeviceLost,
    DeviceMissing,
    OutOfDeviceMemory,
)

# Of the memory that is free when the context starts; the GPU may be shared.
DEFAULT_MEMORY_SHARE = 0.6

# CUDA's error codes. After a sticky one, every call in the process fails.
_OUT_OF_MEMORY = 2
_STICKY = frozenset({3, 4, 46, 214, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 999})

_RECODE = Kernel(
    "recode",
    (Path(__file__).with_name("recode.cuh"),),
    (
        Parameter("target", "u8", pointer=True),
        Parameter("source", "u8", pointer=True),
        Parameter("nulls", "u8", pointer=True),
        Parameter("table", "u32", pointer=True),
        *(Parameter(name, "u64") for name in ("table_rows", "rows", "multiply", "add")),
        *(Parameter(name, "u32") for name in ("target_width", "source_width")),
    ),
    "KERNEL(recode, THREADS) { recode_rows(a); }\n",
)


class _Context:
    """Makes a GPU current for a `with` block, restores the caller's own, and translates CuPy's errors."""

    def __init__(self, index: int) -> None:
        try:
            import cupy

            self.cupy, self.runtime, self.driver = cupy, cupy.cuda.runtime, cupy.cuda.driver
            self.index, self.process = index, os.getpid()
            self._outer = threading.local()
            with self:
                self.free_bytes = self.runtime.memGetInfo()[0]
                self.properties = self.runtime.getDeviceProperties(index)
        except Exception as error:
            raise DeviceMissing(f"CuPy could not open cuda:{index}: {error}. Run massively-duck doctor.") from error

    def __enter__(self) -> _Context:
        if self.process != os.getpid():
            raise DeviceLost("A forked process cannot use its parent's GPU; start it with spawn instead.")
        try:
            outer = self.runtime.getDevice()
            self.runtime.setDevice(self.index)
        except self.runtime.CUDARuntimeError as error:
            raise DeviceLost(f"The CUDA context is lost ({error}); restart the process to use the GPU.") from error
        self._outer.__dict__.setdefault("stack", []).append(outer)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        outer = self._outer.stack.pop()
        if outer != self.index:
            self.runtime.setDevice(outer)
        if error is None:
            return
        from_cuda = isinstance(error, self.runtime.CUDARuntimeError | self.driver.CUDADriverError)
        status = getattr(error, "status", None) if from_cuda else None
        if isinstance(error, MemoryError) or status == _OUT_OF_MEMORY:
            raise OutOfDeviceMemory(f"The GPU is out of memory ({error}); lower memory_limit.") from error
        if status in _STICKY:
            raise DeviceLost(f"The CUDA context is lost ({error}); restart the process to use the GPU.") from error
        if from_cuda:
            raise DeviceError(f"CUDA failed: {error}.") from error


class _CudaStream(Stream):
    def __init__(self, device: Cuda) -> None:
        self._device, self._context = device, device.context
        with self._context as context:
            self._stream = context.cupy.cuda.Stream(non_blocking=True)
            self._started, self._ended = context.cupy.cuda.Event(), context.cupy.cuda.Event()
        self._handle = self._stream.ptr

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
        with self._context as context:
            context.driver.launchKernel(launch.compiled.entry, *grid, self._handle, launch.arguments, 0)

    def sort(self, keys: Buffer, dtype: np.dtype[Any], rows: int, order: Buffer | None = None) -> None:
        from cupy.cuda import thrust

        if rows == 0:
            return
        keys = keys.slice(0, rows * dtype.itemsize)
        # Thrust's radix sort keeps a second copy of all that it moves.
        scratch = keys.nbytes + (0 if order is None else 8 * rows)
        self._device.budget.take(scratch)
        try:
            with self._context as context, self._stream, context.cupy.cuda.using_allocator(self._device.pool.malloc):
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
        self.launch(device.prepare(device.compile(_RECODE).result(), arguments, blocks, device.shape.threads))

    def synchronize(self) -> None:
        with self._context:
            self._stream.synchronize()

    def run_timed(self, work: Callable[[], None], meanwhile: Meanwhile = None) -> float:
        with self._context as context:
            self._started.record(self._stream)
            work()
            self._ended.record(self._stream)
            if meanwhile is not None:
                meanwhile()
            self._ended.synchronize()
            return float(context.cupy.cuda.get_elapsed_time(self._started, self._ended))

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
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

        def launch_graph() -> None:
            with self._context:
                graph.launch(self._stream)

        return launch_graph


class Cuda(Device):
    is_gpu = True

    def __init__(self, index: int, memory_limit: int | None) -> None:
        super().__init__()
        self.name = f"cuda:{index}"
        # Without a limit of the user's, the real one is set when the context starts.
        self.budget = Budget(2**62 if memory_limit is None else memory_limit)
        self._index, self._limited = index, memory_limit is not None
        self._context: _Context | None = None
        self._starting = threading.Lock()

    @property
    def context(self) -> _Context:
        if self._context is None:
            with self._starting:
                if self._context is None:
                    self._start()
        assert self._context is not None
        return self._context

    def _start(self) -> None:
        context = _Context(self._index)
        # Pools of our own, so that releasing them leaves the user's CuPy arrays alone.
        self.pool = context.cupy.cuda.MemoryPool()
        self._pinned_pool = context.cupy.cuda.PinnedMemoryPool()
        if not self._limited:
            self.budget.limit = int(context.free_bytes * DEFAULT_MEMORY_SHARE)
        self._context = context

    @property
    def description(self) -> str:
        properties = self.context.properties
        return f"{properties['name'].decode()}, {properties['totalGlobalMem'] / 2**30:.0f} GiB"

    @functools.cached_property
    def shape(self) -> Shape:
        properties = self.context.properties
        sizes = (properties[name] for name in ("multiProcessorCount", "sharedMemPerBlockOptin", "l2CacheSize"))
        return Shape(256, 1024, 8, *sizes)

    def allocate(self, nbytes: int, *, streamed: bool = False) -> Buffer:
        context = self.context
        if streamed:
            with context:
                pinned = context.cupy.cuda.PinnedMemory(max(nbytes, 1))
            return Buffer(pinned.ptr, nbytes, self.name, pinned, streamed=True)
        self.budget.take(nbytes)
        allocation = Allocation(None, nbytes, self.budget)
        with context:
            if self.pool.total_bytes() + nbytes > self.budget.limit:
                self.pool.free_all_blocks()
            allocation.memory = memory = self.pool.malloc(max(nbytes, 1))
        return Buffer(memory.ptr, nbytes, self.name, allocation)

    def staging(self, nbytes: int) -> NDArray[np.uint8]:
        with self.context:
            return np.frombuffer(self._pinned_pool.malloc(max(nbytes, 1)), np.uint8, nbytes)

    def view(self, buffer: Buffer) -> NDArray[np.uint8] | None:
        return host_view(buffer) if buffer.streamed else None

    def stream(self) -> Stream:
        return _CudaStream(self)

    def warm_up(self) -> None:
        self.compile(_RECODE).result()

    @property
    def _is_open(self) -> bool:
        return self._context is not None and self._context.process == os.getpid()

    def trim(self) -> None:
        if self._is_open:
            with self.context:
                self.pool.free_all_blocks()

    def release(self) -> None:
        super().release()
        if self._is_open:
            with self.context:
                self.pool.free_all_blocks()
                self._pinned_pool.free_all_blocks()

    def resident_blocks(self, compiled: Compiled, threads: int, shared_bytes: int) -> int:
        with self.context as context:
            each = context.driver.occupancyMaxActiveBlocksPerMultiprocessor(compiled.entry, threads, shared_bytes)
        return max(int(each), 1) * self.shape.multiprocessors

    @property
    def _arch(self) -> str:
        return "sm_{major}{minor}".format(**self.context.properties)

    def _target(self) -> str:
        return f"{self._arch} {nvrtc.version()} {nvrtc.OPTIONS}"

    def _build(self, source: str) -> bytes:
        return nvrtc.compile_cubin(source, self._arch)

    def _load(self, binary: bytes, name: str) -> tuple[int, object]:
        with self.context as context:
            module = context.cupy.cuda.Module()
            module.load(binary)
            entry = module.get_function(name).ptr
            attribute = context.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            context.driver.funcSetAttribute(entry, attribute, self.shape.shared_bytes)
        return entry, module
