"""The CUDA context of one GPU, through which every call to CuPy is made."""

from __future__ import annotations

import os
import threading
from types import TracebackType

from massively_duck.devices import nvrtc, primary_context, toolkit
from massively_duck.devices.memory import DeviceError, DeviceLost, DeviceMissing, OutOfDeviceMemory

# CUDA's error codes. After a sticky one, every call in the process fails.
_OUT_OF_MEMORY, _INSUFFICIENT_DRIVER = 2, 35
_STICKY = frozenset({3, 4, 46, 214, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 999})


class CudaContext:
    """Makes a GPU current for a `with` block, restores the caller's own, and translates CuPy's errors."""

    def __init__(self, index: int) -> None:
        """Raises `DeviceMissing`, with the cause and its remedy, unless kernels can run here."""
        self.index, self.process = index, os.getpid()
        self._outer = threading.local()
        primary_context.open_early(f"cuda:{index}")
        try:
            import cupy

            self.cupy, self.runtime, self.driver = cupy, cupy.cuda.runtime, cupy.cuda.driver
        except Exception as error:
            # CuPy wraps the cause in a page of advice.
            cause = str(error.__cause__ or error).strip().rstrip(".")
            raise DeviceMissing(f"CuPy could not be imported: {cause}. {toolkit.cupy_remedy()}") from error
        primary_context.wait(index)
        try:
            self.properties = self.runtime.getDeviceProperties(index)
            self.capability: int = 10 * self.properties["major"] + self.properties["minor"]
            if obstacle := toolkit.cupy_obstacle(self.capability, cupy.__version__):
                raise DeviceMissing(obstacle)
            self.compiler = nvrtc.pick(toolkit.driver_major(), self.capability)
            with cupy.cuda.Device(index):
                self.free_bytes = self.runtime.memGetInfo()[0]
        except DeviceMissing:
            raise
        except Exception as error:
            is_too_new = getattr(error, "status", None) == _INSUFFICIENT_DRIVER
            remedy = toolkit.cupy_remedy() if is_too_new else "Check it with nvidia-smi."
            raise DeviceMissing(f"CUDA could not open cuda:{index}: {error}. {remedy}") from error

    def __enter__(self) -> CudaContext:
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
