"""The calls that go straight to wgpu's C library, past its Python classes.

Those wait through a second thread, cost several times as much a command, and cannot turn off the counter that wgpu adds
to every loop. Their handles are private, which is why the package needs wgpu 0.33.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Dispatch(NamedTuple):
    pipeline: Any
    bind_group: Any
    arguments_at: int
    blocks: int


class Copy(NamedTuple):
    source: Any
    start: int
    target: Any
    to: int
    nbytes: int


Command = Dispatch | Copy


@functools.cache
def _library() -> Any:
    """Its `lib` has the functions, and `libf` has them raising errors. Importing it takes a tenth of a second."""
    from wgpu.backends.wgpu_native import _api

    return _api


class NativeDevice:
    def __init__(self, device: Any, spin_seconds: float) -> None:
        """A wait polls for `spin_seconds` before it sleeps."""
        self._api = api = _library()
        self._device, self._handle, self._spin_seconds = device, device._internal, spin_seconds
        self._tickets = itertools.count(1)
        self._statuses: dict[int, int] = {}
        self._raised: dict[int, BaseException] = {}  # By thread.
        self._callbacks = {
            kind: api.ffi.callback(f"WGPU{kind}Callback", self._note, onerror=self._note_again)
            for kind in ("BufferMap", "QueueWorkDone")
        }

    def shader_module(self, source: str) -> Any:
        """Its loops all end. Counting their turns as well would cost registers and keep the driver from unrolling."""
        api, ffi = self._api, self._api.ffi
        text = ffi.new("char[]", code := source.encode())
        wgsl = ffi.new("WGPUShaderSourceWGSL *", [[ffi.NULL, api.lib.WGPUSType_ShaderSourceWGSL], [text, len(code)]])
        descriptor = ffi.new("WGPUShaderModuleDescriptor *", {"nextInChain": ffi.addressof(wgsl, "chain")})
        checks = api.lib.WGPUShaderRuntimeChecks_BoundsChecks
        handle = api.libf.wgpuDeviceCreateShaderModuleTrusted(self._handle, descriptor, checks)
        return api.GPUShaderModule("", handle, self._device)

    def encode(self, commands: Sequence[Command]) -> Any:
        """A command buffer, for one submission. It raises if the device is known to be lost.

        Dispatches in a row share a pass, and wgpu puts barriers between those that depend on each other.
        """
        api, lib, null = self._api, self._api.lib, self._api.ffi.NULL
        encoder = api.libf.wgpuDeviceCreateCommandEncoder(self._handle, null)
        try:
            for kind, alike in itertools.groupby(commands, type):
                (self._encode_pass if kind is Dispatch else self._encode_copies)(encoder, list(alike))
            return api.GPUCommandBuffer("", api.libf.wgpuCommandEncoderFinish(encoder, null), self._device)
        finally:
            lib.wgpuCommandEncoderRelease(encoder)

    def _encode_pass(self, encoder: Any, dispatches: list[Any]) -> None:
        lib = self._api.lib
        compute = lib.wgpuCommandEncoderBeginComputePass(encoder, self._api.ffi.NULL)
        for pipeline, bind_group, arguments_at, blocks in dispatches:
            lib.wgpuComputePassEncoderSetPipeline(compute, pipeline._internal)
            lib.wgpuComputePassEncoderSetBindGroup(compute, 0, bind_group._internal, 1, [arguments_at])
            lib.wgpuComputePassEncoderDispatchWorkgroups(compute, blocks, 1, 1)
        self._api.libf.wgpuComputePassEncoderEnd(compute)
        lib.wgpuComputePassEncoderRelease(compute)

    def _encode_copies(self, encoder: Any, copies: list[Any]) -> None:
        copy = self._api.libf.wgpuCommandEncoderCopyBufferToBuffer
        for source, start, target, to, nbytes in copies:
            copy(encoder, source._internal, start, target._internal, to, nbytes)

    def submit(self, encoded: Any) -> None:
        self._api.libf.wgpuQueueSubmit(self._device.queue._internal, 1, [encoded._internal])

    def wait_for_submitted(self) -> None:
        api = self._api
        ask = functools.partial(api.libf.wgpuQueueOnSubmittedWorkDone, self._device.queue._internal)
        self._wait(ask, "QueueWorkDone", api.lib.WGPUQueueWorkDoneStatus_Success)

    @contextlib.contextmanager
    def mapped(self, buffer: Any, nbytes: int) -> Iterator[NDArray[np.uint8]]:
        """The buffer's first bytes, once what was submitted has written them. An error leaves it unusable."""
        api, lib, handle = self._api, self._api.lib, buffer._internal
        ask = functools.partial(api.libf.wgpuBufferMapAsync, handle, lib.WGPUMapMode_Read, 0, nbytes)
        self._wait(ask, "BufferMap", lib.WGPUMapAsyncStatus_Success)
        yield np.frombuffer(api.ffi.buffer(api.libf.wgpuBufferGetConstMappedRange(handle, 0, nbytes), nbytes), np.uint8)
        api.libf.wgpuBufferUnmap(handle)

    def _wait(self, ask: Callable[[Any], None], kind: str, success: int) -> None:
        """Any thread's poll or submission may run the callback."""
        ffi, lib, ticket = self._api.ffi, self._api.lib, next(self._tickets)
        ask([ffi.NULL, lib.WGPUCallbackMode_AllowProcessEvents, self._callbacks[kind], ffi.cast("void *", ticket)])
        sleeps_from = time.perf_counter() + self._spin_seconds
        while ticket not in self._statuses:
            lib.wgpuDevicePoll(self._handle, time.perf_counter() >= sleeps_from, ffi.NULL)
        status = self._statuses.pop(ticket)
        if raised := self._raised.pop(threading.get_ident(), None):
            raise raised
        if status != success:
            raise RuntimeError(f"a wait ended with status {status}")

    def _note(self, status: int, _message: Any, ticket: Any, _unused: Any) -> None:
        self._statuses[int(self._api.ffi.cast("uintptr_t", ticket))] = status

    def _note_again(self, _kind: type, error: BaseException, traceback: Any) -> None:
        """Ctrl-C during a poll is raised in the callback. It cannot pass through wgpu, and must not lose the status."""
        self._raised[threading.get_ident()] = error
        given = traceback.tb_frame.f_locals
        self._note(given["status"], None, given["ticket"], None)
