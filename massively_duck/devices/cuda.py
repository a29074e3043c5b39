"""An NVIDIA GPU, through CuPy. Nothing touches CuPy or the GPU until it is first needed."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from massively_duck.devices import nvrtc
from massively_duck.devices.cuda_context import CudaContext
from massively_duck.devices.cuda_modules import LoadedModule, unload_unused
from massively_duck.devices.cuda_stream import CudaStream
from massively_duck.devices.device import Compiled, CppDevice, Shape, Stream
from massively_duck.devices.host import host_view
from massively_duck.devices.load_kernels import ENCODE, RECODE
from massively_duck.devices.memory import (
    Allocation,
    Budget,
    Buffer,
    OutOfDeviceMemory,
)

# Of the memory that is free when the context starts; the GPU may be shared.
DEFAULT_MEMORY_SHARE = 0.6


class Cuda(CppDevice):
    is_gpu = True

    def __init__(self, index: int, memory_limit: int | None) -> None:
        super().__init__()
        self.name = f"cuda:{index}"
        # Without a limit of the user's, the real one is set when the context starts.
        self.budget = Budget(2**62 if memory_limit is None else memory_limit)
        self._index, self._limited = index, memory_limit is not None
        self._streamed = Budget(2**62)  # Only counts; the store keeps streamed columns under their ceiling.
        self._context: CudaContext | None = None
        self._starting = threading.Lock()

    @property
    def context(self) -> CudaContext:
        if self._context is None:
            with self._starting:
                if self._context is None:
                    self._start()
        assert self._context is not None
        return self._context

    def _start(self) -> None:
        context = CudaContext(self._index)
        # Pools of our own, so that releasing them leaves the user's CuPy arrays alone.
        self.pool = context.cupy.cuda.MemoryPool()
        self._pinned_pool = context.cupy.cuda.PinnedMemoryPool()
        if not self._limited:
            self.budget.set_limit(int(context.free_bytes * DEFAULT_MEMORY_SHARE))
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

    @property
    def expected_shape(self) -> Shape:
        """An H100's."""
        return Shape(256, 1024, 8, multiprocessors=132, shared_bytes=227 * 2**10, cache_bytes=50 * 2**20)

    def allocate(self, nbytes: int, *, streamed: bool = False) -> Buffer:
        context = self.context
        if streamed:
            return self._allocate_streamed(nbytes)
        self.budget.take(nbytes)
        allocation = Allocation(None, nbytes, self.budget)
        with context:
            if self.pool.total_bytes() + nbytes > self.budget.limit:
                self.pool.free_all_blocks()
            allocation.memory = memory = self.pool.malloc(max(nbytes, 1))
        return Buffer(memory.ptr, nbytes, self.name, allocation)

    def _allocate_streamed(self, nbytes: int) -> Buffer:
        pinned = self._pin(self.context.cupy.cuda.PinnedMemory, nbytes)
        if pinned is None:
            used = self._streamed.used
            self.budget.pinnable = min(self.budget.pinnable, used + nbytes - 1)
            raise OutOfDeviceMemory(
                f"The columns do not fit on the GPU, and the system refused to pin {nbytes:,} bytes of host memory, "
                f"beside {used:,}, from which to stream them. WSL2 allows about 1 GB."
            )
        self._streamed.take(nbytes)
        return Buffer(pinned.ptr, nbytes, self.name, Allocation(pinned, nbytes, self._streamed), streamed=True)

    def new_array(self, rows: int, dtype: np.dtype[Any]) -> tuple[Any, Buffer]:
        """From the user's own allocator, so that it outlives our pool."""
        with self.context as context:
            array = context.cupy.empty(rows, dtype)
            # The allocator reuses a freed block at once, counting on the order of the user's stream.
            context.cupy.cuda.get_current_stream().synchronize()
        return array, Buffer(array.data.ptr, array.nbytes, self.name, array)

    def adopt_array(self, array: NDArray[Any]) -> Any:
        with self.context as context:
            uploaded = context.cupy.empty(array.shape, array.dtype)
            uploaded.set(array)
            context.cupy.cuda.get_current_stream().synchronize()
        return uploaded

    def staging(self, nbytes: int) -> NDArray[np.uint8]:
        """Pageable if no more can be pinned, which only makes its copies slower."""
        pinned = self._pin(lambda size: self._pinned_pool.malloc(size), nbytes)
        return np.empty(nbytes, np.uint8) if pinned is None else np.frombuffer(pinned, np.uint8, nbytes)

    def _pin(self, allocate: Callable[[int], Any], nbytes: int) -> Any:
        """None if the system refuses, which CUDA reports as it does a full GPU."""
        context = self.context
        with suppress(OutOfDeviceMemory), context:
            return allocate(max(nbytes, 1))
        return None

    def view(self, buffer: Buffer) -> NDArray[np.uint8] | None:
        return host_view(buffer) if buffer.streamed else None

    def stream(self) -> Stream:
        return CudaStream(self, self.context, self.pool)

    def warm_up(self) -> None:
        with self.context:  # Another database may have compiled the kernel, and this one must start all the same.
            pass
        for compiling in [self.compile(RECODE), self.compile(ENCODE)]:
            compiling.result()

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

    def _target(self) -> str:
        return f"sm_{self.context.capability} {self.context.compiler} {nvrtc.OPTIONS}"

    def _build(self, source: str) -> bytes:
        return self.context.compiler.compile_cubin(source, self.context.capability)

    def _load(self, binary: bytes, name: str) -> tuple[int, object]:
        with self.context as context:
            unload_unused(self.name)
            module = context.cupy.cuda.Module()
            module.load(binary)
            entry = module.get_function(name).ptr
            attribute = context.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            context.driver.funcSetAttribute(entry, attribute, self.shape.shared_bytes)
        return entry, LoadedModule(self.name, module)
