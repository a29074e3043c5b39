"""Opens a GPU's primary context through the driver, on a thread that does not hold the GIL meanwhile.

CuPy would hold it for those 0.6 s, and could only begin once it had been imported. It finds the context open instead.
"""

from __future__ import annotations

import ctypes
import importlib.util
import re
import threading
from contextlib import suppress

_opening: dict[int, threading.Thread] = {}


def gpu_index(device: str) -> int | None:
    """The number of the GPU in a name such as `cuda` or `cuda:1`."""
    gpu = re.fullmatch(r"cuda(?::([0-9]+))?", device)
    return int(gpu[1] or 0) if gpu else None


def open_early(device: str) -> None:
    """Returns at once. It does nothing unless `device` will be a GPU."""
    index = 0 if device == "auto" else gpu_index(device)
    if index is not None and index not in _opening:
        # Not a daemon, since the driver's exit handlers must not run while it starts.
        thread = threading.Thread(target=_open, args=(index,), name="massively-duck-driver")
        with suppress(RuntimeError):
            thread.start()
            _opening[index] = thread


def wait(index: int) -> None:
    if index in _opening:
        _opening[index].join()


def _open(index: int) -> None:
    """CuPy meets any failure again, and that is reported."""
    from massively_duck.devices.toolkit import driver

    library, device, context = driver(), ctypes.c_int(), ctypes.c_void_p()
    if library is None or importlib.util.find_spec("cupy") is None:
        return
    if not library.cuInit(0) and not library.cuDeviceGet(ctypes.byref(device), index):
        library.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
