"""A GPU of any maker, through wgpu. Nothing touches wgpu or the GPU until it is first needed."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from massively_duck.devices.device import Compiled, Device, Launch, Shape, Stream
from massively_duck.devices.kernel import Argument, Kernel, pack_arguments
from massively_duck.devices.memory import Allocation, Budget, Buffer, OutOfDeviceMemory
from massively_duck.devices.webgpu import stream_shaders
from massively_duck.devices.webgpu.adapters import PACES, THREADS, Adapter
from massively_duck.devices.webgpu.context import Context, open_context
from massively_duck.devices.webgpu.known_answers import certify
from massively_duck.devices.webgpu.launch import ShaderLaunch
from massively_duck.devices.webgpu.shader import Shader
from massively_duck.devices.webgpu.stream import WebGpuStream


class WebGpu(Device):
    is_gpu = True

    def __init__(self, index: int, adapter: Adapter, is_portable: bool, memory_limit: int | None) -> None:
        super().__init__()
        self.name = f"webgpu:{index}{':portable' * is_portable}"
        self.adapter = adapter.portable if is_portable else adapter
        self.capabilities = self.adapter.capabilities
        # WebGPU does not tell how much memory there is, and its kernels cannot read the host's.
        self.budget = Budget(memory_limit)
        self.budget.pinnable = 0
        self._found, self._is_portable, self._pace = adapter, is_portable, PACES[adapter.kind]
        self._context: Context | None = None
        self._starting = threading.Lock()

    @property
    def context(self) -> Context:
        return self._context or self.start()

    def start(self) -> Context:
        """Opens the adapter, and tests it unless that has been done."""
        with self._starting:
            if self._context is None:
                tested = copy.copy(self)  # The test's few kilobytes must not count against memory_limit.
                tested._context, tested.budget = open_context(self._found, self._is_portable), Budget(2**62)
                self.capabilities = self.capabilities._replace(doubles=certify(tested, self.adapter))
                self._context = tested._context
            return self._context

    @property
    def description(self) -> str:
        return self.adapter.description + ", with Metal's features only" * self._is_portable

    @property
    def shape(self) -> Shape:
        return self.adapter.shape

    def allocate(self, nbytes: int, *, streamed: bool = False) -> Buffer:
        context, most = self.context, self.capabilities.array_bytes
        if streamed or nbytes > most:
            raise OutOfDeviceMemory(
                f"{nbytes:,} bytes do not fit in one of the adapter's buffers, which hold {most:,}."
            )
        self.budget.take(nbytes)
        allocation = Allocation(None, nbytes, self.budget)
        try:
            allocation.memory = memory = context.allocate(nbytes)
        except OutOfDeviceMemory:
            self.budget.set_limit(self.budget.used - nbytes // 2)  # Now it is known, and later loads make room.
            raise
        return Buffer(memory.number << 32, nbytes, self.name, allocation)

    def new_array(self, rows: int, dtype: np.dtype[Any]) -> tuple[Any, Buffer]:
        raise TypeError("No array library lies in WebGPU's memory, so results are brought to the host.")

    def adopt_array(self, array: NDArray[Any]) -> Any:
        return array

    def staging(self, nbytes: int) -> NDArray[np.uint8]:
        return np.empty(nbytes, np.uint8)

    def view(self, buffer: Buffer) -> NDArray[np.uint8] | None:
        return None

    def stream(self) -> Stream:
        return WebGpuStream(self, self.context, self._pace)

    def warm_up(self) -> None:
        self.start()
        shaders = stream_shaders.fill, stream_shaders.fill_lines, stream_shaders.recode
        for compiling in [self.compile(each(self.capabilities)) for each in shaders]:
            compiling.result()

    def trim(self) -> None:
        if self._context is not None and self._context.process == os.getpid():
            self._context.free_dropped()

    def release(self) -> None:
        super().release()
        self.trim()

    def resident_blocks(self, compiled: Compiled, threads: int, shared_bytes: int) -> int:
        return self._pace.blocks * THREADS // threads

    def is_on_disk(self, kernel: Kernel) -> bool:
        """Only the driver knows: it keeps its own cache."""
        return False

    def _make(self, kernel: Kernel) -> Compiled:
        assert isinstance(kernel, Shader)
        context = self.context
        with self._compiler_slot():
            return Compiled(kernel, 0, context.pipeline(kernel), built=True)

    def prepare(
        self, compiled: Compiled, arguments: Sequence[Argument], blocks: int, threads: int, shared_bytes: int = 0
    ) -> Launch:
        """A shader declares its own workgroup memory."""
        return ShaderLaunch(compiled, blocks, threads, pack_arguments(compiled.kernel, arguments, self.name), arguments)
