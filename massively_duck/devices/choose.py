"""Finds out what this machine has, and opens a device by name."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from massively_duck.devices import cxx, nvrtc, toolkit
from massively_duck.devices.cache import cache_folder
from massively_duck.devices.cpu import Cpu, Emulator
from massively_duck.devices.cuda import Cuda
from massively_duck.devices.device import Device
from massively_duck.devices.host import HostMemory
from massively_duck.devices.memory import DeviceError, DeviceMissing
from massively_duck.devices.primary_context import gpu_index
from massively_duck.devices.webgpu import adapters, preference
from massively_duck.machine import HostLimits

logger = logging.getLogger(__name__)

_HOST_DEVICES: dict[str, Callable[[int | None], Device]] = {"cpu": Cpu, "emulator": Emulator, "none": HostMemory}


class Finding(NamedTuple):
    what: str
    found: bool
    detail: str
    remedy: str


def open_device(name: str, memory_limit: int | None, host: HostLimits | None = None) -> Device:
    """A named device is checked at once. `auto` only looks at what is installed, so that no query waits for a GPU."""
    if name == "auto":
        device = _best_device(memory_limit)
    elif name == "host":  # The client of a cluster.
        device = Cpu(memory_limit) if cxx.find_compiler() else HostMemory(memory_limit)
    elif name in _HOST_DEVICES:
        device = _HOST_DEVICES[name](memory_limit)
    elif (index := gpu_index(name)) is not None:
        if obstacle := _gpu_obstacle():
            raise DeviceMissing(obstacle)
        device = Cuda(index, memory_limit)
        logger.info("Kernels run on %s", device.description)
    elif (named := adapters.parse_name(name)) is not None:
        from massively_duck.devices.webgpu.device import WebGpu  # Other devices should not wait for its import.

        index, is_portable = named
        device = gpu = WebGpu(index, adapters.adapter_at(index), is_portable, memory_limit)
        gpu.start()
        logger.info("Kernels run on %s", device.description)
    else:
        raise ValueError(f"device must be auto, cuda, cuda:N, webgpu, webgpu:N, cpu, emulator or none, not {name!r}")
    if host is not None:
        device.budget.host = host
    return device


def _gpus_are_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def _gpu_obstacle() -> str | None:
    if toolkit.driver_version() and _gpus_are_hidden():
        return "CUDA_VISIBLE_DEVICES hides every GPU. Unset it, or choose device='cpu'."
    return toolkit.driver_obstacle() or toolkit.cupy_obstacle()


def _best_device(memory_limit: int | None) -> Device:
    obstacle = _gpu_obstacle()
    if obstacle is None:
        return cast(Device, _GpuOrHost(Cuda(0, memory_limit), memory_limit))
    if not _gpus_are_hidden() and (preferred := preference.preferred_adapter()) and adapters.is_installed():
        from massively_duck.devices.webgpu.device import WebGpu

        return cast(Device, _GpuOrHost(WebGpu(*preferred, False, memory_limit), memory_limit))
    return _host_instead(obstacle, memory_limit)


def _host_instead(obstacle: str, memory_limit: int | None, *, is_wanted: bool = False) -> Device:
    # Someone with a driver most likely wants the GPU.
    is_wanted |= bool(toolkit.driver_version()) and not _gpus_are_hidden()
    logger.log(logging.WARNING if is_wanted else logging.INFO, "The GPU is not used. %s", obstacle)
    if cxx.find_compiler():
        return Cpu(memory_limit)
    return HostMemory(memory_limit, f"There is no usable GPU and no C++ compiler, so no kernels run. {cxx.REMEDY}")


class _GpuOrHost:
    """Stands for the GPU until it is first needed, and from then on for the host if the GPU did not start.

    Nothing can have been allocated or compiled by then, so only estimates are outdated by the change.
    """

    _NEED_NO_START = frozenset({"name", "is_gpu", "runs_kernels", "capabilities", "expected_shape", "trim", "release"})

    def __init__(self, gpu: Device, memory_limit: int | None) -> None:
        self._device = gpu
        self.budget = self._device.budget
        self._memory_limit = memory_limit
        self._has_started = False
        self._starting = threading.Lock()

    def __getattr__(self, name: str) -> Any:
        if self._has_started:
            value = getattr(self._device, name)
            if callable(value):
                setattr(self, name, value)  # Launching is too quick to pay for this detour each time.
            return value
        if name not in self._NEED_NO_START:
            self._start()
        return getattr(self._device, name)

    def _start(self) -> None:
        with self._starting:
            if self._has_started:
                return
            try:
                self._device.warm_up()
            except DeviceError as error:
                was_preferred = not isinstance(self._device, Cuda)
                if was_preferred:
                    preference.forget()
                host = _host_instead(str(error), self._memory_limit, is_wanted=was_preferred)
                self.budget.set_limit(self._memory_limit)
                host.budget = self.budget
                self._device = host
            self._has_started = True


def survey() -> list[Finding]:
    driver, compiler, cache = toolkit.driver_version(), cxx.find_compiler(), cache_folder()
    driver_detail = "for CUDA {}.{}".format(*driver) if driver else "not found"
    cupy_detail = ", ".join(f"{name} {version}" for name, version in toolkit.cupy_packages().items())
    driver_obstacle, cupy_obstacle = toolkit.driver_obstacle(), toolkit.cupy_obstacle()
    versions = ", ".join(map(str, nvrtc.installed()))
    cache_remedy = "Set MASSIVELY_DUCK_CACHE to a folder that only you can write."
    findings = [
        Finding("NVIDIA driver", not driver_obstacle, driver_detail, driver_obstacle or ""),
        Finding("CuPy", not cupy_obstacle, cupy_detail or "no package found", cupy_obstacle or ""),
        Finding("NVRTC", bool(versions), versions or "not found", toolkit.nvrtc_remedy(toolkit.driver_major())),
    ]
    try:
        gpu = open_device("cuda", None)
        gpu.warm_up()
        findings.append(Finding("GPU", True, gpu.description, ""))
    except DeviceError as error:
        findings.append(Finding("GPU", False, "not usable", str(error)))
    return [
        *findings,
        Finding("C++ compiler", compiler is not None, compiler or "not found", cxx.REMEDY),
        Finding("Cache", cache is not None, str(cache or "no private folder"), cache_remedy),
    ]
