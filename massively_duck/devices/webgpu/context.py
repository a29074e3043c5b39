"""wgpu's device for one adapter, which all of a process's databases share: its memory, pipelines and errors."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from massively_duck.devices.memory import CompileFailed, DeviceError, DeviceLost, DeviceMissing, OutOfDeviceMemory
from massively_duck.devices.webgpu.adapters import DOUBLES, INTEGERS, PACES, WIDE_ATOMICS, Adapter, found_adapters
from massively_duck.devices.webgpu.native import NativeDevice
from massively_duck.devices.webgpu.shader import Shader

# No adapter wants its bindings to start at a greater multiple.
ALIGNMENT = 256
# Of the buffers that were dropped, so much outlasts the making of a new one. A plan's sorts ask for several sizes.
_POOLED_BYTES, _POOLED_BUFFERS = 2**29, 16


class Memory:
    """One of wgpu's buffers. It is given an address that is its `number` and then 32 bits of offset."""

    __slots__ = ("__weakref__", "_dropped", "buffer", "nbytes", "number")

    def __init__(self, number: int, buffer: Any, nbytes: int, dropped: deque[tuple[int, Any]]) -> None:
        self.number, self.buffer, self.nbytes, self._dropped = number, buffer, nbytes, dropped

    def __del__(self) -> None:
        # The collector may run this within a callback of wgpu's, or in a forked child.
        self._dropped.append((self.number, self.buffer))


class Pipeline(NamedTuple):
    handle: Any
    layout: Any


class Context:
    def __init__(self, adapter: Adapter, handle: Any) -> None:
        """It gets only the features and limits of `adapter`, so wgpu refuses a kernel that needs more."""
        self.process = os.getpid()
        self._description = adapter.description
        self._loss: str | None = None
        self._numbers = itertools.count(1)
        self._memories: WeakValueDictionary[int, Memory] = WeakValueDictionary()
        self._dropped: deque[tuple[int, Any]] = deque()
        features = [INTEGERS, *[DOUBLES] * adapter.doubles, *WIDE_ATOMICS * adapter.wide_atomics]
        limits = {
            "max-storage-buffers-per-shader-stage": adapter.bindings,
            "max-storage-buffer-binding-size": adapter.binding_bytes,
            "max-compute-workgroup-storage-size": adapter.shared_bytes,
            "max-compute-invocations-per-workgroup": adapter.most_threads,
        }
        with self.calling(DeviceMissing):
            self.device = handle.request_device_sync(required_features=features, required_limits=limits)
        self.native = NativeDevice(self.device, PACES[adapter.kind].spin_seconds)

    @contextlib.contextmanager
    def calling(self, failure: type[DeviceError] = DeviceError) -> Iterator[None]:
        """Turns wgpu's errors into ours. Once the device is lost nothing is sent to it, since wgpu would abort."""
        import wgpu

        if self._loss is not None:
            raise DeviceLost(self._loss)
        try:
            yield
        except (wgpu.GPUError, wgpu.GPUPipelineError, RuntimeError) as error:
            cause = " ".join(str(error).rpartition("Caused by:")[2].split())[:1000].rstrip(".")
            if "device is lost" in cause.lower():
                self._loss = f"{self._description} no longer answers."
                raise DeviceLost(self._loss) from None
            if isinstance(error, wgpu.GPUOutOfMemoryError) or "Not enough memory" in cause:
                raise OutOfDeviceMemory(f"{self._description} has no memory left; lower memory_limit.") from None
            raise failure(f"{self._description} failed: {cause}.") from None

    def allocate(self, nbytes: int) -> Memory:
        nbytes = -(-max(nbytes, 1) // ALIGNMENT) * ALIGNMENT
        number, buffer = self._take_dropped(nbytes) or (next(self._numbers), self._new_buffer(nbytes))
        memory = self._memories[number] = Memory(number, buffer, nbytes, self._dropped)
        return memory

    def _take_dropped(self, nbytes: int) -> tuple[int, Any] | None:
        """A new buffer must come from the driver and be cleared. An old one keeps its address and bind groups."""
        for dropped in self._dropped.copy():
            if dropped[1].size == nbytes:
                with contextlib.suppress(ValueError):  # Another thread has taken it.
                    self._dropped.remove(dropped)
                    return dropped
        return None

    def _new_buffer(self, nbytes: int) -> Any:
        def create(pooled_bytes: int) -> Any:
            self.free_dropped(pooled_bytes)
            with self.calling():
                return self.device.create_buffer(size=nbytes, usage="STORAGE|COPY_SRC|COPY_DST")

        try:
            return create(_POOLED_BYTES)
        except OutOfDeviceMemory:
            return create(0)

    def find(self, address: int) -> tuple[Memory, int]:
        """The memory that an address lies in, and the offset."""
        return self.memories([address >> 32])[0], address & 0xFFFFFFFF

    def memories(self, numbers: Iterable[int]) -> list[Memory]:
        try:
            return [self._memories[number] for number in numbers]
        except KeyError:
            raise DeviceError("A command was given memory that has been freed.") from None

    def free_dropped(self, kept_bytes: int = 0) -> None:
        """The oldest first. Bind groups may still name these buffers. wgpu waits for the work that was submitted."""
        sizes = [buffer.size for _, buffer in reversed(self._dropped.copy())][:_POOLED_BUFFERS]
        kept = sum(total <= kept_bytes for total in itertools.accumulate(sizes))
        with contextlib.suppress(IndexError, DeviceError), self.calling():
            while len(self._dropped) > kept:
                self._dropped.popleft()[1].destroy()

    def pipeline(self, shader: Shader) -> Pipeline:
        kinds = [{"type": "uniform", "has_dynamic_offset": True}]
        for binding in shader.bindings:
            kinds += [{"type": "storage" if binding.is_writable else "read-only-storage"}] * binding.pages
        entries = [{"binding": number, "visibility": "COMPUTE", "buffer": kind} for number, kind in enumerate(kinds)]
        with self.calling(CompileFailed):
            module = self.native.shader_module(shader.source)
            layout = self.device.create_bind_group_layout(entries=entries)
            handle = self.device.create_compute_pipeline(
                layout=self.device.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": module, "entry_point": "main"},
            )
        return Pipeline(handle, layout)


_contexts: dict[tuple[Adapter, bool], Context] = {}
_opening = threading.Lock()


def open_context(adapter: Adapter, is_portable: bool) -> Context:
    with _opening:
        context = _contexts.get((adapter, is_portable))
        if context is None:
            handle = found_adapters().get(adapter)
            if handle is None:
                raise DeviceMissing(f"{adapter.description} is no longer there. Run: massively-duck doctor")
            context = _contexts[adapter, is_portable] = Context(adapter.portable if is_portable else adapter, handle)
    if context.process != os.getpid():
        raise DeviceMissing("A forked process cannot use its parent's GPU. Start it with the 'spawn' method.")
    return context
