"""Finds out what this machine has, and opens a device by name."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import logging
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from massively_duck.devices import cxx, nvrtc
from massively_duck.devices.cache import cache_folder
from massively_duck.devices.cpu import Cpu, Emulator
from massively_duck.devices.cuda import Cuda
from massively_duck.devices.device import Device
from massively_duck.devices.host import HostMemory
from massively_duck.devices.memory import DeviceMissing

logger = logging.getLogger(__name__)

_DRIVER_REMEDY = "Install the NVIDIA driver, or choose device='cpu'."
_HOST_DEVICES: dict[str, Callable[[int | None], Device]] = {"cpu": Cpu, "emulator": Emulator, "none": HostMemory}


class Finding(NamedTuple):
    what: str
    found: bool
    detail: str
    remedy: str


@functools.cache
def _driver_version() -> int | None:
    """The newest CUDA that the driver runs, as 13000 for 13.0. Asking starts nothing."""
    version = ctypes.c_int()
    try:
        failed = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuDriverGetVersion(
            ctypes.byref(version)
        )
    except OSError:
        return None
    return None if failed else version.value


def _cupy_remedy() -> str:
    major = 12 if (_driver_version() or 13000) < 13000 else 13
    return f"Install this package's cuda{major} extra: pip install '.[cuda{major}]' in its checkout."


def _gpu_obstacle() -> str | None:
    if _driver_version() is None:
        return f"No NVIDIA driver was found. {_DRIVER_REMEDY}"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU. Unset it, or choose device='cpu'."
    if importlib.util.find_spec("cupy") is None:
        return f"CuPy is not installed. {_cupy_remedy()}"
    return None


def open_device(name: str, memory_limit: int | None) -> Device:
    """A named device is checked at once. `auto` only looks for what is installed, so connecting stays quick."""
    if name == "auto":
        return _best_device(memory_limit)
    if name in _HOST_DEVICES:
        return _HOST_DEVICES[name](memory_limit)
    gpu = re.fullmatch(r"cuda(?::([0-9]+))?", name)
    if gpu is None:
        raise ValueError(f"device must be auto, cuda, cuda:N, cpu, emulator or none, not {name!r}")
    obstacle = _gpu_obstacle()
    if obstacle:
        raise DeviceMissing(obstacle)
    device = Cuda(int(gpu[1] or 0), memory_limit)
    logger.info("Kernels run on %s", device.description)
    return device


def _best_device(memory_limit: int | None) -> Device:
    obstacle = _gpu_obstacle()
    if obstacle is None:
        return Cuda(0, memory_limit)
    # Someone with a driver and no CuPy most likely wants the GPU.
    logger.log(logging.WARNING if "CuPy" in obstacle else logging.INFO, "The GPU is not used. %s", obstacle)
    if cxx.find_compiler():
        return Cpu(memory_limit)
    return HostMemory(memory_limit, f"There is no usable GPU and no C++ compiler, so no kernels run. {cxx.REMEDY}")


def survey() -> list[Finding]:
    driver, compiler, cache = _driver_version(), cxx.find_compiler(), cache_folder()
    cupy = importlib.util.find_spec("cupy") is not None
    driver_detail = f"for CUDA {driver // 1000}.{driver % 1000 // 10}" if driver else "not found"
    cache_remedy = "Set MASSIVELY_DUCK_CACHE to a folder that only you can write."
    findings = [
        Finding("NVIDIA driver", driver is not None, driver_detail, _DRIVER_REMEDY),
        Finding("CuPy", cupy, "installed" if cupy else "not found", _cupy_remedy()),
    ]
    try:
        findings.append(Finding("NVRTC", True, "{}.{}".format(*nvrtc.version()), ""))
    except DeviceMissing:
        findings.append(Finding("NVRTC", False, "not found", _cupy_remedy()))
    try:
        findings.append(Finding("GPU", True, open_device("cuda", None).description, ""))
    except DeviceMissing as error:
        findings.append(Finding("GPU", False, "not usable", str(error)))
    return [
        *findings,
        Finding("C++ compiler", compiler is not None, compiler or "not found", cxx.REMEDY),
        Finding("Cache", cache is not None, str(cache or "no private folder"), cache_remedy),
    ]
